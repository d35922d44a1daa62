"""Hugin's NET language, with discrete, conditional Gaussian, decision and utility nodes."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgm.families.gaussian import LinearGaussian
from pgm.formats import limits
from pgm.formats.networks import names
from pgm.formats.networks.builder import NetworkBuilder
from pgm.formats.networks.nodes import Node, spelled_nodes
from pgm.formats.networks.scanner import Scanner, Token, blanked, lexicon
from pgm.formats.source import NUMBER, Source, excerpt
from pgm.graph.model import Model

_COMMENT = r"%[^\n]*+"
_STRING = r'(?:[^"\\]++|\\.)*+'
_TOKENS = lexicon(comment=_COMMENT, string=_STRING, word=r'[^\s{}()=;|,"%]++')
_COMMENTS = re.compile(_COMMENT)
_ASIDE = re.compile(rf'"{_STRING}"|({_COMMENT})', re.DOTALL)
#: The part of a value up to its next parenthesis or possible end.
_RUN = re.compile(rf'(?:[^()=;{{}}"%]++|"{_STRING}"|{_COMMENT})*+', re.DOTALL)
#: Up to two levels of parentheses at once, which spares a large table a step for each row.
_ROWS = re.compile(r'(?:\((?:[^()=;{}"%]++|%[^\n]*+|\([^()=;{}"%]*+\))*+\)(?:\s++|%[^\n]*+)*+)++')
_ITEM = re.compile(rf'"({_STRING})"|{_COMMENT}|([^\s(),"%]++)', re.DOTALL)
_NORMAL = re.compile(rf"[\s()]*+normal\s*+\(([^(),]*+),\s*+({NUMBER})\s*+\)", re.IGNORECASE)
_NAME = r"[^\W\d][\w.]*+"
_TERM = re.compile(rf"\s*+([-+]?)\s*+(?:({NUMBER})(?:\s*+\*\s*+({_NAME}))?|({_NAME}))\s*+")
_STATE_KEYS = ("states", "state_values", "subtype")
_NODE_WORDS = re.compile("node|discrete|continuous|decision|utility|function|instance|temporal")

#: pgmpy sees a declaration after any word that ends in "node", and splits states at a space.
_PORTABLE_NAME = re.compile(
    r"(?!(?:net|class|instance|potential|data|experience|discrete|continuous|decision|utility"
    r"|function|temporal|normal|infinity|.*node)\Z)[A-Za-z_][A-Za-z0-9_]*"
)
_PORTABLE_STATE = re.compile(r'(?!.*(?:/[/*]|data=))(?:(?![(),"\\{}])[!-~])+')
_SPELLING = names.Spelling("Hugin NET", _PORTABLE_NAME.fullmatch, _PORTABLE_STATE.fullmatch)


class _Value(NamedTuple):
    """The unparsed text of an attribute, and its offset."""

    text: str
    at: int

    def items(self) -> list[str]:
        return [
            found[2] or re.sub(r'\\(["\\])', r"\1", found[1])
            for found in _ITEM.finditer(self.text)
            if found.lastindex
        ]


class _Potential(NamedTuple):
    child: str
    parents: list[str]
    attributes: dict[str, _Value]
    at: int


def parse(source: Source) -> Model:
    return _Reader(source).read()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.scanner = Scanner(source, _TOKENS)
        self.network = NetworkBuilder(source, weighted=True)
        self.potentials: list[_Potential] = []

    def read(self) -> Model:
        scanner, closer = self.scanner, "end"
        if scanner.peek().text == "class":
            scanner.next()
            self.network.name, closer = scanner.expect("word", "the class's name").text, "}"
            scanner.expect("{")
        while (token := scanner.next()).kind != closer:
            self._declaration(token)
            scanner.context = "the file"
        scanner.expect("end", "nothing after the one class that is read")
        if any(found[1] for found in _ASIDE.finditer(self.source.text)):
            self.network.unread.append("comments")
        for potential in self.potentials:
            self.network.variable(potential.child, potential.at)
            if self.network.kinds.get(potential.child) == "decision":
                self.network.unread += ["decisions' tables"] * ("data" in potential.attributes)
                self.network.add_decision(potential.child, potential.parents, potential.at)
            elif potential.child in self.network.states or potential.child in self.network.kinds:
                self._add_table(potential)
            else:
                self._add_gaussian(potential)
        return self.network.model()

    def _declaration(self, token: Token) -> None:
        scanner, keyword = self.scanner, token.text.lower()
        if token.kind == "word" and scanner.accept("="):
            self._skip({token.text: self._value()}, "node_size")
        elif keyword == "net":
            scanner.context = "the net block"
            attributes = self._attributes()
            if "name" in attributes:
                self.network.name = " ".join(attributes["name"].items())
            self._skip(attributes, "name", "node_size")
        elif keyword == "potential":
            self._potential(token.start)
        elif _NODE_WORDS.fullmatch(keyword):
            kind = scanner.next().text.lower() if keyword in ("discrete", "continuous") else keyword
            name = scanner.expect("word", "a node's name").text
            if kind not in ("node", "decision", "utility"):
                raise self.network.unknown_kind(name, kind, token.start)
            self._node(name, keyword == "continuous", token.start, kind)
        elif token.kind != ";":
            raise scanner.unexpected(token, "'net', 'node' or 'potential'")

    def _skip(self, attributes: dict[str, _Value], *known: str) -> None:
        self.network.skip({k: v.text.strip('"() \t\n') for k, v in attributes.items()}, known)

    def _attributes(self) -> dict[str, _Value]:
        scanner, attributes = self.scanner, {}
        scanner.expect("{")
        while not scanner.accept("}"):
            if not scanner.accept(";"):
                key = scanner.expect("word", "an attribute or '}'").text
                scanner.expect("=")
                attributes[key] = self._value()
        return attributes

    def _value(self) -> _Value:
        scanner, start, depth = self.scanner, self.scanner.at, 0
        while True:
            scanner.take(_RUN)
            if scanner.take(_ROWS):
                continue
            token = scanner.next()
            if token.kind == ";" and not depth:
                return _Value(self.source.text[start : token.start], start)
            depth += (token.kind == "(") - (token.kind == ")")
            # Inside a list anything goes: aGrUM leaves a state such as [0;1[ unquoted.
            if (
                token.kind in ("end", "{", "}", '"')
                or depth < 0
                or (token.kind == "=" and not depth)
            ):
                raise scanner.unexpected(token, "')'" if depth > 0 else "';'")
            if depth > limits.MAX_NESTING + len(self.network.variables):
                raise self.source.error(
                    token.start,
                    f"The nesting passes the limit of {limits.MAX_NESTING} levels. Check the "
                    "parentheses.",
                )

    def _node(self, name: str, continuous: bool, at: int, kind: str) -> None:
        self.scanner.context = f"the node {name!r}"
        lists = {key: value.items() for key, value in self._attributes().items()}
        notes = {key: " ".join(items) for key, items in lists.items() if key not in _STATE_KEYS}
        notes["position"] = f"({notes.get('position')})"
        self.network.declare(name, None if continuous else _states(lists), notes, at, kind)

    def _potential(self, at: int) -> None:
        scanner = self.scanner
        scanner.expect("(")
        child = scanner.expect("word", "a node's name").text
        scanner.context = f"the potential of {child!r}"
        parents = []
        if scanner.accept("|"):
            while scanner.peek().kind == "word":
                parents.append(scanner.next().text)
                scanner.accept(",")
        scanner.expect(")", "'|' and its parents, or ')'")
        self.potentials.append(_Potential(child, parents, self._attributes(), at))
        self._skip(self.potentials[-1].attributes, "data")

    def _data(self, potential: _Potential) -> _Value:
        if "data" not in potential.attributes:
            raise self.source.error(
                potential.at,
                f"The potential of {potential.child!r} has no data. Add them; if it is given by "
                "expressions, have Hugin generate its table before saving.",
            )
        text, at = potential.attributes["data"]
        return _Value(blanked(text, _COMMENTS), at)

    def _add_table(self, potential: _Potential) -> None:
        child, parents, attributes, at = potential
        if not attributes:
            self.network.add_arcs(child, parents, at)
            return
        text, start = self._data(potential)
        flat = text.replace("(", " ").replace(")", " ")
        values = self.source.numbers(flat, start, f"The table of {child!r}")
        if child in self.network.kinds:
            self.network.add_utility(child, parents, values, at)
            return

        def row_at(row: int) -> int:
            starts = [word.start() for word in re.finditer(r"\S+", flat)]
            return start + starts[row * len(self.network.states[child])]

        self.network.add_table(child, parents, values, at, row_at)

    def _add_gaussian(self, potential: _Potential) -> None:
        child, parents, _, at = potential
        network = self.network
        for parent in parents:
            network.variable(parent, at)
        switches = [parent for parent in parents if parent in network.states]
        inputs = [parent for parent in parents if parent not in network.states]
        shape, switches = network.shape(switches, at), network.axes(switches)
        text, start = self._data(potential)
        rows, end = [], 0
        while found := _NORMAL.match(text, end):
            network.reserve(child, [len(inputs) + 2], at)
            mean = self._linear(found[1], child, inputs, start + found.start(1))
            rows.append([float(found[2]), *mean])
            if rows[-1][0] < 0 or not all(map(math.isfinite, rows[-1])):
                raise self.source.error(
                    start + found.end(),
                    f"{child!r} has a negative variance or an infinite value. Correct it.",
                )
            end = found.end()
        if text[end:].strip("() \t\n") or len(rows) != math.prod(shape):
            raise self.source.error(
                start + end,
                f"{child!r} needs {math.prod(shape)} entries 'normal(mean, variance)', one for "
                f"each state of its discrete parents, but {len(rows)} can be read. Correct them.",
            )
        table = np.array(rows).reshape(*shape, 1, -1)
        family = LinearGaussian(table[..., 1], table[..., 2:] if inputs else None, table[..., :1])
        network.add(child, family, switches, inputs, at)

    def _linear(self, text: str, child: str, inputs: list[str], at: int) -> list[float]:
        """The intercept and the weights of a mean such as `3 - 0.5 * D`."""
        columns = {name: column for column, name in enumerate([None, *inputs])}
        weights, end = [0.0] * (1 + len(inputs)), 0
        while end == 0 or end < len(text):
            term = _TERM.match(text, end)
            if not term or (end and not term[1]) or (term[3] or term[4]) not in columns:
                raise self.source.error(
                    at,
                    f"The mean of {child!r} is {excerpt(text.strip())}. Write it as a sum of "
                    "numbers and of multiples of its continuous parents, such as 1 + 0.5 * x.",
                )
            weights[columns[term[3] or term[4]]] += float(term[2] or 1) * float(f"{term[1]}1")
            end = term.end()
        return weights


def _states(attributes: dict[str, list[str]]) -> list[str]:
    """The states' names. Hugin leaves them empty for numbered and interval nodes."""
    states, values = attributes.get("states", []), attributes.get("state_values", [])
    if attributes.get("subtype") == ["interval"]:
        values = names.intervals(values)
    elif attributes.get("subtype") == ["boolean"]:
        values = ["false", "true"]
    return names.filled(states, values)


def lines(model: Model) -> Iterator[str]:
    nodes = spelled_nodes(model, _SPELLING, reals=True, diagrams=True)
    yield "net\n{\n    node_size = (80 40);"
    if title := names.network_title(model.graph.name, _SPELLING.title):
        yield f'    name = "{title}";'
    yield "}"
    for node in nodes:
        yield f"\n{node.kind or ('node' if node.states else 'continuous node')} {node.name}\n{{"
        if label := names.plain_text(node.label):
            yield f'    label = "{label}";'
        if node.position:
            yield f"    position = ({round(node.position[0])} {round(node.position[1])});"
        if node.states:
            quoted = " ".join(f'"{state}"' for state in node.states)
            yield f"    states = ({quoted});"
        yield from (f'    {key} = "{text}";' for key, text in node.remainders(label).items())
        yield "}"
    for node in nodes:
        parents = [nodes[parent].name for parent in node.parents + node.regressors]
        given = f" | {' '.join(parents)}" if parents else ""
        yield f"\npotential ({node.name}{given})\n{{"
        if node.kind == "utility":
            yield f"    data = {_nested(node.rows(), node.table.shape[:-1] or (1,))};"
        elif not node.kind:
            rows = [f"({row})" for row in node.rows()] if node.states else _normals(node, nodes)
            yield f"    data = {_nested(rows, node.table.shape[:-1])};"
        yield "}"


def _normals(node: Node, nodes: Sequence[Node]) -> list[str]:
    rows = []
    for variance, mean, *weights in node.table.reshape(-1, node.table.shape[-1]).tolist():
        terms = "".join(
            f" {'-' if weight < 0 else '+'} {abs(weight)!r} * {nodes[regressor].name}"
            for weight, regressor in zip(weights, node.regressors, strict=True)
        )
        rows.append(f"normal ({mean!r}{terms}, {variance!r})")
    return rows


def _nested(rows: list[str], shape: tuple[int, ...]) -> str:
    """The rows inside one level of parentheses for each parent."""
    for size in reversed(shape):
        groups = ("\n        ".join(rows[at : at + size]) for at in range(0, len(rows), size))
        rows = [f"({group})" for group in groups]
    return rows[0]
