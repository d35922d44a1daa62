"""The part of a graph that is drawn: plates folded or opened, and a large graph cut down."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.graph.factors import Factor
from pgm.graph.graph import Graph
from pgm.graph.variables import Plate, Selection, Variable


class Node(NamedTuple):
    """A variable, or a folded plate, `lag` steps back."""

    name: str
    lag: int = 0

    def __str__(self) -> str:
        return f"{self.name}[t-{self.lag}]" if self.lag else self.name


class Tie(NamedTuple):
    """A factor's nodes in the order of its scope, with None for any that is not drawn."""

    factor: Factor
    nodes: tuple[Node | None, ...]


@dataclass(frozen=True)
class Sketch:
    """Nodes with the variable or plate behind each, and the factors that join them.

    `cut` holds the nodes with a neighbour that is not drawn.
    """

    graph: Graph
    nodes: dict[Node, Variable | Plate]
    ties: list[Tie]
    cut: frozenset[Node] = frozenset()

    def position(self, name: str) -> int:
        """Where a node comes in an order with parents first."""
        return int(np.argmax(self.graph.order == numbers_of(self.graph, name)[0]))


def folded_sketch(graph: Graph) -> Sketch:
    """The whole graph, with one node for each plate."""
    variables = graph.variables
    nodes = {Node(group.name): group for group in variables.groups}
    ties = {}
    for factor, scopes in _repeated(graph):
        groups = np.searchsorted(variables.starts, scopes[0], side="right") - 1
        scope = tuple(
            Node(variables.groups[group].name, variable.lag)
            for group, variable in zip(groups, factor.scope, strict=True)
        )
        nodes |= {node: nodes[Node(node.name)] for node in scope}
        ties[scope, factor.directed] = Tie(factor, scope)
    return Sketch(graph, nodes, list(ties.values()))


def open_sketch(graph: Graph, shown: BoolArray) -> Sketch:
    """The `shown` variables, each with a node of its own."""
    variables = {number: graph.variables[number] for number in np.flatnonzero(shown).tolist()}
    nodes: dict[Node, Variable | Plate] = {Node(v.name): v for v in variables.values()}
    ties, cut = [], set()
    for factor, scopes in _repeated(graph):
        for row in scopes[shown[scopes].any(axis=1)].tolist():
            scope = tuple(
                Node(variables[number].name, member.lag) if number in variables else None
                for number, member in zip(row, factor.scope, strict=True)
            )
            nodes |= {node: nodes[Node(node.name)] for node in scope if node}
            ties.append(Tie(factor, scope))
            if None in scope:
                # A parent is cut off only from its child, not from its fellow parents.
                losers = scope[-1:] if factor.directed and scope[-1] else scope
                cut |= {node for node in losers if node}
    return Sketch(graph, nodes, ties, frozenset(cut))


def joins_a_plate_to_itself(graph: Graph) -> bool:
    """Whether folding would hide structure, as it would a grid's."""
    for factor in graph.repeated:
        plates = [(m.plate.name, m.lag) for m in factor.members if isinstance(m, Selection)]
        if len(set(plates)) < len(plates):
            return True
    return False


def neighbourhood(
    graph: Graph, centres: Sequence[int], radius: int | None, limit: int
) -> BoolArray:
    """The variables within `radius` factors of `centres`, nearest first, up to `limit`."""
    shown = np.zeros(len(graph.variables), dtype=bool)
    shown[list(centres)] = True
    for _ in range(limit if radius is None else min(radius, limit)):
        reached = shown.copy()
        for _, scopes in _repeated(graph):
            reached[scopes[shown[scopes].any(axis=1)]] = True
        new = np.flatnonzero(reached & ~shown)[: max(0, limit - int(shown.sum()))]
        if not len(new):
            break
        shown[new] = True
    return shown


def best_connected(graph: Graph) -> int:
    """The variable that is in most factors."""
    members = np.concatenate([[0], *(scopes.ravel() for _, scopes in _repeated(graph))])
    return int(np.bincount(members).argmax())


def numbers_of(graph: Graph, names: Iterable[str | Variable]) -> list[int]:
    """The numbers of named variables, and of all the members of named plates."""
    return graph.variables.numbers_of([names] if isinstance(names, str | Variable) else names)


def _repeated(graph: Graph) -> Iterator[tuple[Factor, IntArray]]:
    """The factors, with their scopes, leaving out a sequence's start and bare constants."""
    return ((f, s) for f, s in zip(graph.repeated, graph.scopes, strict=False) if s.size)
