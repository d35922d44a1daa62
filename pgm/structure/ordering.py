"""The search for a cheap elimination order."""

from collections.abc import Sequence

import numpy as np

from pgm.arrays import IntArray
from pgm.errors import DataError
from pgm.structure.elimination import Hypergraph, Order

__all__ = ["Order", "evaluate_order", "find_order"]


def evaluate_order(
    sizes: "Sequence[int] | IntArray",
    scopes: Sequence[Sequence[int]],
    variables: "Sequence[int] | IntArray",
    keep: Sequence[int] = (),
) -> Order:
    """The cost of eliminating `variables` in turn. The arguments are those of `find_order`."""
    graph = Hypergraph(sizes, scopes, keep)
    order = np.array(variables, dtype=np.int64)
    if not np.array_equal(np.sort(np.concatenate([order, graph.keep])), np.arange(graph.count)):
        raise DataError("The order must list every variable that is not kept, once each.")
    return graph.measure(order)


def find_order(
    sizes: "Sequence[int] | IntArray",
    scopes: Sequence[Sequence[int]],
    *,
    keep: Sequence[int] = (),
    effort: float = 1.0,
    seed: int = 0,
) -> Order:
    """An elimination order whose clique tree has few entries."""
    graph = Hypergraph(sizes, scopes, keep)
    ones = np.ones(graph.count)
    orders = [graph.measure(graph.greedy(weights, ones)[0]) for weights in (ones, graph.sizes)]
    return min(orders, key=lambda order: order.entries)
