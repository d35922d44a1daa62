"""The Bayesian Interchange Format, version 0.15, and the dialects that tools write."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.formats import limits
from pgm.formats.networks import names
from pgm.formats.networks.builder import NetworkBuilder
from pgm.formats.networks.nodes import spelled_nodes
from pgm.formats.networks.scanner import Scanner, blanked, lexicon
from pgm.formats.source import Source
from pgm.graph.model import Model

_COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
_WORD = r'(?:[^\s{}()\[\],;|"/]++|/(?![/*]))++'
_TOKENS = lexicon(comment=_COMMENT, string=r'[^"\n]*+', word=_WORD)
_COMMENTS = re.compile(_COMMENT, re.DOTALL)
_ASIDE = re.compile(rf'"[^"\n]*+"|({_COMMENT})', re.DOTALL)
_BLANK = rf"(?:\s++|{_COMMENT})*+"
#: What follows `network` or `variable` where it opens a block, and is not free text.
_NAMED_BLOCK = re.compile(
    rf'{_BLANK}(?:"([^"\n]*+)"|((?:[^{{}};\n/]|/(?![/*])){{0,1000}}+)){_BLANK}(?:\{{|\Z)', re.DOTALL
)
_NO_ROWS = re.compile(rf"{_BLANK}\}}", re.DOTALL)
_PROPERTY = re.compile(r'((?:[^;"]++|"[^"\n]*+"|")*+);')
_NUMBERS = re.compile(rf"(?:[^;(){{}}/]++|{_COMMENT}|/)*+", re.DOTALL)
_BODY = re.compile(rf'(?:[^}}"/]++|"[^"\n]*+"|{_COMMENT}|["/])*+', re.DOTALL)
#: Names of ordinary characters with commas between: the usual list, which needs no tokens.
_PLAIN_NAMES = re.compile(r"\s*+([\w.+-]++(?:\s*+[,|]\s*+[\w.+-]++)*+)\s*+([)}])")
_PLAIN_TYPE = re.compile(r"\s*+discrete\s*+\[\s*+([0-9]{1,9})\s*+\]\s*+\{")

#: The words that every reader takes. pgmpy sees the start of a row in a name such as `stable1`.
_PORTABLE_WORD = re.compile(
    r"(?!(?:network|variable|probability|property|type|discrete|default|table)\Z)"
    r"(?!.*(?:table|default)[0-9eE.-])[A-Za-z_][A-Za-z0-9_.-]*"
)
_PORTABLE_STATE = re.compile(rf"{_PORTABLE_WORD.pattern}|[0-9]{{1,9}}")
_SPELLING = names.Spelling(
    "BIF", _PORTABLE_WORD.fullmatch, _PORTABLE_STATE.fullmatch, ignore_case=True
)


class _Names(NamedTuple):
    """A list read two ways. Commas are optional, yet some tools leave spaces in names unquoted."""

    words: list[str]
    phrases: list[str]

    def counted(self, count: int) -> list[str]:
        return self.phrases if len(self.phrases) == count != len(self.words) else self.words


def parse(source: Source) -> Model:
    return _Reader(source).read()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.scanner = Scanner(source, _TOKENS)
        self.network = NetworkBuilder(source)

    def read(self) -> Model:
        scanner, network = self.scanner, self.network
        postponed = []
        while (token := scanner.next()).kind != "end":
            keyword = token.text.lower() if token.kind == "word" else ""
            if keyword == "probability" and scanner.accept("("):
                scanner.context = "the head of a probability block"
                head = self._names(")")
                scanner.expect("{")
                if any(all(name in network.variables for name in listed) for listed in head):
                    self._probability(head, token.start)
                else:
                    postponed.append((head, token.start, scanner.at))
                    scanner.take(_BODY)
            elif keyword in ("network", "variable") and (block := scanner.take(_NAMED_BLOCK)):
                name = block[1] if block[1] is not None else block[2].strip()
                if keyword == "variable":
                    self._variable(name, token.start)
                else:
                    network.name = name
                    if (body := scanner.take(_BODY)) and _COMMENTS.sub("", body[0]).strip():
                        network.unread.append("the network's properties")
            elif token.kind not in ("}", ";") and network.unread[-1:] != ["free text"]:
                network.unread.append("free text")
        if "/" in self.source.text and any(found[1] for found in _ASIDE.finditer(self.source.text)):
            network.unread.append("comments")
        for head, start, scanner.at in postponed:
            self._probability(head, start)
        return network.model()

    def _names(self, closer: str) -> _Names:
        scanner = self.scanner
        plain = _PLAIN_NAMES.match(self.source.text, scanner.at)
        if plain and plain[2] == closer:
            scanner.at = plain.end()
            words = plain[1].replace(",", " ").replace("|", " ").split()
            return _Names(words, words)
        found, first, depth = _Names([], []), None, 0
        while (token := scanner.next()).kind != closer or depth:
            if token.kind in ("end", ";", "{", "}", '"'):
                raise scanner.unexpected(token, f"a name or {closer!r}")
            if token.kind in (",", "|"):
                first = None
                continue
            if closer == ")":
                depth += (token.kind == "(") - (token.kind == ")")
            found.words.append(token.text)
            if (
                first is None
                or "string" in (first.kind, token.kind)
                or token.end - first.start > 999
            ):
                first = token
                found.phrases.append(token.text)
            else:
                found.phrases[-1] = self.source.text[first.start : token.end]
        return found

    def _property(self) -> dict[str, str]:
        found = self.scanner.take(_PROPERTY)
        if not found:
            raise self.source.error(
                self.scanner.at, f"A property in {self.scanner.context} never ends. Add a ';'."
            )
        return names.parse_property(found[1])

    def _variable(self, name: str, at: int) -> None:
        scanner = self.scanner
        scanner.context = f"the variable {name!r}"
        states: list[str] | None = None
        notes: dict[str, str] = {}
        while (token := scanner.next()).kind != "}":
            if token.text.lower() == "property":
                notes |= self._property()
            elif token.text.lower() == "type" and states is None:
                states = self._states(name, token.start)
            elif token.kind != ";":
                raise scanner.unexpected(token, "one 'type', a 'property' or '}'")
        self.network.declare(name, states or [], notes, at)

    def _states(self, name: str, at: int) -> list[str]:
        scanner = self.scanner
        if plain := scanner.take(_PLAIN_TYPE):
            count = plain[1]
        else:
            if (kind := scanner.next()).text.lower() != "discrete":
                raise scanner.unexpected(kind, "'discrete'")
            scanner.expect("[")
            token = scanner.next()
            if not re.fullmatch("[0-9]{1,9}", count := token.text):
                raise scanner.unexpected(token, "the number of states")
            scanner.expect("]")
            scanner.expect("{")
        states = self._names("}").counted(int(count))
        if len(states) != int(count):
            raise self.source.error(
                at, f"{name!r} announces {count} states and lists {len(states)}. Make them agree."
            )
        return states

    def _probability(self, head: _Names, at: int) -> None:
        known = self.network.variables
        listed = head.phrases if all(name in known for name in head.phrases) else head.words
        if not listed:
            raise self.source.error(at, "A probability block names no variable. Name its child.")
        child, *parents = listed
        shape = self.network.shape([*parents, child], at)
        start = self.scanner.at
        if self.scanner.take(_NO_ROWS):
            self.network.add_arcs(child, parents, at)
            return
        table = self._plain_rows(parents, shape)
        if table is None:
            table = self._entries(child, parents, shape, at)[0]

        def row_at(row: int) -> int:
            resume, self.scanner.at = self.scanner.at, start
            offsets = self._entries(child, parents, shape, at)[1]
            self.scanner.at = resume
            return int(offsets.flat[row])

        self.network.add_table(child, parents, table, at, row_at)

    def _plain_rows(self, parents: Sequence[str], shape: tuple[int, ...]) -> FloatArray | None:
        """The table in bulk, if the block is just a row `(a, b) 0.1, 0.9;` for every label.

        Large files are written so. Anything else, faults included, is left to `_entries`.
        """
        text, start = self.source.text, self.scanner.at
        end = text.find("}", start)
        *rows, rest = text[start : max(start, end)].split(";")
        if not parents or len(rows) != math.prod(shape[:-1]) or rest.strip():
            return None
        numbers = {}
        for row in rows:
            label, _, cells = row.partition(")")
            numbers[label.lstrip()] = cells
        states = [self.network.states[parent] for parent in parents]
        # Sparse tables repeat a few rows many times, and each is converted once.
        distinct: dict[str, int] = {}
        try:
            order = [
                distinct.setdefault(numbers[f"({label}"], len(distinct))
                for label in map(", ".join, product(*states))
            ]
            if not all(map(str.strip, distinct)):
                return None
            values = np.loadtxt(list(distinct), delimiter=",", comments=None, ndmin=2)
        except (KeyError, ValueError):
            return None
        if values.shape != (len(distinct), shape[-1]):
            return None
        self.scanner.at = end + 1
        return values[order]

    def _entries(
        self, child: str, parents: Sequence[str], shape: tuple[int, ...], at: int
    ) -> tuple[FloatArray, IntArray]:
        """The table of any block, and the offset at which each of its rows was given."""
        scanner = self.scanner
        scanner.context = f"the table of {child!r}"
        # Labelled rows override the table, and the table the default, wherever each comes.
        layers: dict[str, list[tuple[Any, FloatArray, int]]] = {"default": [], "table": [], "(": []}
        while (token := scanner.next()).kind != "}":
            keyword = token.text.lower()
            if keyword == "(":
                states = self._names(")").counted(len(parents))
                index = self.network.row_index(child, parents, states, token.start)
                layers["("].append((index, self._row(child, shape[-1], token.start), token.start))
            elif keyword == "default":
                layers[keyword] = [(..., self._row(child, shape[-1], token.start), token.start)]
            elif keyword == "table":
                values = self.network.shaped(self._numbers(), [child, *parents], child, token.start)
                layers[keyword] = [(..., np.moveaxis(values, 0, -1), token.start)]
            elif keyword == "property":
                self.network.skip(self._property())
            elif not parents and re.match(r"[0-9.]", keyword):  # aGrUM allows a root's bare row
                scanner.at = token.start
                layers["table"] = [(..., self._row(child, shape[-1], token.start), token.start)]
            elif token.kind != ";":
                raise scanner.unexpected(token, "a row such as '(yes) 0.2, 0.8;', 'table' or '}'")
        table, offsets = np.empty(shape), np.full(shape[:-1], -1)
        written = 0
        for layer in layers.values():
            for index, values, start in layer:
                # Rows with `*` could otherwise rewrite a vast table without end.
                written += table[index].size
                if written > 4 * limits.MAX_TABLE_ENTRIES:
                    raise self.source.error(
                        start, f"The rows of {child!r} overlap beyond the limit. List each once."
                    )
                table[index], offsets[index] = values, start
        self.network.require_rows(child, parents, offsets >= 0, at)
        return table, offsets

    def _row(self, child: str, size: int, at: int) -> FloatArray:
        values = self._numbers()
        if len(values) != size:
            raise self.source.error(
                at,
                f"A row of {child!r} has {len(values)} values for {size} states. Give one for "
                "each state, with a point in decimals.",
            )
        return values

    def _numbers(self) -> FloatArray:
        scanner, start = self.scanner, self.scanner.at
        scanner.take(_NUMBERS)
        text = blanked(self.source.text[start : scanner.at], _COMMENTS).replace(",", " ")
        scanner.expect(";")
        return self.source.numbers(text, start, f"T{scanner.context[1:]}")


def lines(model: Model) -> Iterator[str]:
    nodes = spelled_nodes(model, _SPELLING)
    title = names.network_title(model.graph.name, "BIF") or "unknown"
    word = title if _PORTABLE_WORD.fullmatch(title) else f'"{title}"'
    yield f"network {word} {{\n}}"
    for node in nodes:
        yield f"variable {node.name} {{"
        yield f"  type discrete [ {len(node.states)} ] {{ {', '.join(node.states)} }};"
        for key, text in node.properties().items():
            value = text if key == "position" else f'"{text}"'
            yield f"  property {key} = {value};"
        yield "}"
    for node in nodes:
        parents = [nodes[parent] for parent in node.parents]
        given = f" | {', '.join(parent.name for parent in parents)}" if parents else ""
        yield f"probability ( {node.name}{given} ) {{"
        labels = product(*(parent.states for parent in parents))
        for label, row in zip(labels, node.rows(", "), strict=True):
            yield f"  ({', '.join(label)}) {row};" if parents else f"  table {row};"
        yield "}"
