"""Strategies for bare graphs."""

from collections.abc import Sequence
from typing import Any, TypeVar

from hypothesis import strategies as st

Item = TypeVar("Item")


def subsets(
    items: Sequence[Item], most: int | None = None, least: int = 0
) -> st.SearchStrategy[list[Item]]:
    """Some of the items, each at most once, in any order."""
    if not items:
        return st.builds(list)
    positions = st.lists(st.integers(0, len(items) - 1), min_size=least, max_size=most, unique=True)
    return positions.map(lambda chosen: [items[position] for position in chosen])


@st.composite
def dags(draw: st.DrawFn, *, min_nodes: int = 1, max_nodes: int = 8, max_parents: int = 3) -> Any:
    """Acyclic `networkx.DiGraph`s on "x0", "x1", ..., whose nodes need not be in causal order."""
    import networkx as nx

    names = [f"x{number}" for number in range(draw(st.integers(min_nodes, max_nodes)))]
    graph = nx.DiGraph()
    graph.add_nodes_from(draw(st.permutations(names)))
    for number, child in enumerate(names):
        graph.add_edges_from((p, child) for p in draw(subsets(names[:number], max_parents)))
    return graph


@st.composite
def chordal_graphs(
    draw: st.DrawFn, *, min_nodes: int = 1, max_nodes: int = 8, max_clique: int = 4
) -> Any:
    """Triangulated `networkx.Graph`s on "x0", "x1", ..., connected or not.

    Each node joins part of an earlier clique, which reaches every chordal graph.
    """
    import networkx as nx

    names = [f"x{number}" for number in range(draw(st.integers(min_nodes, max_nodes)))]
    graph = nx.Graph()
    graph.add_nodes_from(draw(st.permutations(names)))
    cliques: list[list[str]] = [[]]
    for name in names:
        clique = draw(st.sampled_from(cliques[::-1]))
        dropped = draw(subsets(clique, least=max(len(clique) + 1 - max_clique, 0)))
        neighbours = [node for node in clique if node not in dropped]
        graph.add_edges_from((node, name) for node in neighbours)
        cliques.append([*neighbours, name])
    return graph
