"""Writes DOT source in which users' names stay text."""

import json
import re
import textwrap
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from html import escape

from pgm.draw.palette import GREY, INK

_FONT = "Helvetica"
_LINE_LENGTH = 32
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


class Markup(str):
    """An HTML-like label of Graphviz, as opposed to a plain attribute value."""


def text(name: str) -> Markup:
    """Markup that is drawn as `name` was typed."""
    # Graphviz expands \N and its like in markup too, and some versions stop at a lone ].
    escaped = escape(_printable(name), quote=False).replace("\\", "\\\\").replace("]", "&#93;")
    return Markup(escaped.replace("\n", "<br/>") or " ")


def wrapped(name: str) -> Markup:
    """As `text`, with a long name broken at its spaces, as a survey's question must be."""
    if len(name) > _LINE_LENGTH and name.isprintable():
        parts = textwrap.wrap(name, _LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
        name = "\n".join(parts)
    return text(name)


def small(name: str) -> Markup:
    return Markup(f'<font point-size="10" color="{GREY}">{text(name)}</font>')


def lines(parts: Iterable[str]) -> Markup:
    return Markup("<br/>".join(parts))


def _printable(name: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], name)


def _quoted(value: object) -> str:
    if isinstance(value, Markup):
        return f"<{value}>"
    return json.dumps(_printable(str(value)), ensure_ascii=False)


def _listed(attributes: dict[str, object]) -> str:
    pairs = ", ".join(f"{name}={_quoted(value)}" for name, value in attributes.items())
    return f" [{pairs}]" if pairs else ""


class Dot:
    """A graph under construction. Nodes are known by any key, and named after `str(key)`."""

    def __init__(self, directed: bool) -> None:
        self._directed = directed
        self._lines: list[str] = []
        self._depth = 1
        self._ids: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._add("node" + _listed({"fontname": _FONT, "fontsize": 12, "color": INK}))
        self._add("edge" + _listed({"fontname": _FONT, "color": INK, "arrowsize": 0.8}))
        self.set(fontname=_FONT, fontsize=11, pad=0.15)

    def _add(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    def _id(self, key: Hashable) -> str:
        if key not in self._ids:
            name = str(key)
            while _quoted(name) in self._taken:
                name += "'"
            self._ids[key] = _quoted(name)
            self._taken.add(self._ids[key])
        return self._ids[key]

    def set(self, **attributes: object) -> None:
        """Set attributes of the graph, or of the open group."""
        self._add("graph" + _listed(attributes))

    def node(self, key: Hashable, **attributes: object) -> None:
        self._add(self._id(key) + _listed(attributes))

    def edge(self, tail: Hashable, head: Hashable, arrow: bool = False, **style: object) -> None:
        if self._directed and not arrow:
            style["dir"] = "none"
        link = "->" if self._directed else "--"
        self._add(f"{self._id(tail)} {link} {self._id(head)}{_listed(style)}")

    @contextmanager
    def group(self, boxed: bool, **attributes: object) -> Iterator[None]:
        self._add(f"subgraph {'cluster' if boxed else 'group'}_{len(self._lines)} {{")
        self._depth += 1
        self.set(**attributes)
        yield
        self._depth -= 1
        self._add("}")

    def source(self, caption: Iterable[str]) -> str:
        # The caption comes last, or the groups would inherit it.
        if notes := list(caption):
            self.set(label=lines(map(text, ["", *notes])), labelloc="b", fontcolor=GREY)
        return "\n".join([f"{'digraph' if self._directed else 'graph'} {{", *self._lines, "}\n"])
