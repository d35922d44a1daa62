"""Strategies for bare graphs."""

from collections.abc import Sequence
from typing import Any, TypeVar

from hypothesis import strategies as st

from pgm.errors import DataError
from pgm.strategies.arrays import built

Item = TypeVar("Item")
Adjacency = dict[str, list[str]]


def subsets(items: Sequence[Item], most: int | None = None) -> st.SearchStrategy[list[Item]]:
    """Some of the items, each at most once, in any order."""
    if not items:
        return st.builds(list)
    positions = st.lists(st.integers(0, len(items) - 1), max_size=most, unique=True)
    return positions.map(lambda chosen: [items[position] for position in chosen])


def bounded_lists(
    items: st.SearchStrategy[Item], least: int, most: int, what: str
) -> st.SearchStrategy[list[Item]]:
    if not 1 <= least <= most:
        raise DataError(f"Need 1 <= min_{what} <= max_{what}, not {least} and {most}.")
    return st.lists(items, min_size=least, max_size=most)


def links(most: int) -> st.SearchStrategy[list[int]]:
    """Choices for `linked`, which stay valid whatever is deleted around them."""
    return st.lists(st.integers(0, 63), max_size=most)


def linked(choices: Sequence[int], candidates: Sequence[Item]) -> list[Item]:
    """Distinct candidates, each counted back from the last one left."""
    left = list(candidates)
    return [left.pop(-1 - choice % len(left)) for choice in choices if left]


def dags(*, min_nodes: int = 1, max_nodes: int = 8, max_parents: int = 3) -> st.SearchStrategy[Any]:
    """Acyclic `networkx.DiGraph`s on "x0", "x1", ..., whose nodes need not be in causal order."""
    import networkx as nx

    def build(nodes: list[tuple[int, list[int]]]) -> Adjacency:
        children, names = _unlinked([rank for rank, _ in nodes])
        for at, (_, choices) in enumerate(nodes):
            for parent in linked(choices, names[:at]):
                children[parent].append(names[at])
        return children

    node = st.tuples(st.integers(0, 7), links(max_parents))
    return built(bounded_lists(node, min_nodes, max_nodes, "nodes"), build).map(nx.DiGraph)


def chordal_graphs(
    *, min_nodes: int = 1, max_nodes: int = 8, max_clique: int = 4
) -> st.SearchStrategy[Any]:
    """Triangulated `networkx.Graph`s on "x0", "x1", ..., connected or not.

    Each node joins part of an earlier clique, which reaches every chordal graph.
    """
    import networkx as nx

    def build(nodes: list[tuple[int, int, list[int]]]) -> Adjacency:
        adjacent, names = _unlinked([rank for rank, _, _ in nodes])
        cliques: list[list[str]] = []
        for name, (_, clique, choices) in zip(names, nodes, strict=True):
            adjacent[name] = linked(choices, linked([clique], cliques or [[]])[0])
            cliques.append([*adjacent[name], name])
        return adjacent

    node = st.tuples(st.integers(0, 7), st.integers(0, 63), links(max_clique - 1))
    return built(bounded_lists(node, min_nodes, max_nodes, "nodes"), build).map(nx.Graph)


def _unlinked(ranks: list[int]) -> tuple[Adjacency, list[str]]:
    """Nodes in the order of their ranks, and their names in the order drawn."""
    names = [f"x{number}" for number in range(len(ranks))]
    return {name: [] for _, name in sorted(zip(ranks, names, strict=True))}, names
