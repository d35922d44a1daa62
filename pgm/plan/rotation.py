"""Improves a tree of products, with effort in proportion to the work that it could save."""

import math
from collections.abc import Sequence

import numpy as np

from pgm.kernels.rotation import anneal

#: Below this many terms, or this many for each product, there is too little to save.
_MIN_TERMS, _MIN_MEAN_TERMS = 20_000, 24
#: One rotation costs about as much as this many terms.
_MOVE_COST = 100
_MIN_SWEEPS, _MAX_SWEEPS, _MAX_MOVES = 100, 2000, 10_000_000
_HOT, _COLD = 0.1, 0.005


def rotated(
    sizes: Sequence[int],
    scopes: list[frozenset[int]],
    products: list[tuple[int, int, int]],
    effort: float,
) -> list[tuple[int, int, int]]:
    """Cheaper products with the same leaves and root. Updates the `scopes` of their results."""
    terms = sum(math.prod([sizes[v] for v in scopes[x] | scopes[y]]) for _, x, y in products)
    if not effort or not max(_MIN_TERMS, _MIN_MEAN_TERMS * len(products)) <= terms < 1e30:
        return products
    table = np.array(products)
    nodes, lengths = table[::-1, 0].copy(), np.array(sizes, dtype=np.float64)
    children = np.full((len(scopes), 2), -1)
    children[table[:, 0]] = table[:, 1:]
    padded = np.zeros((len(scopes) + 1, max(map(len, scopes)) + 4), dtype=np.int64)
    for tensor, scope in enumerate(scopes):
        padded[tensor, : len(scope) + 1] = (len(scope), *scope)

    state = np.array([1], dtype=np.int64)
    before = anneal(children, padded, lengths, nodes, 0, _HOT, _COLD, state)
    moves = effort * min(before / _MOVE_COST, _MAX_MOVES)
    sweeps = min(max(_MIN_SWEEPS, int(moves / len(nodes))), _MAX_SWEEPS)
    if anneal(children, padded, lengths, nodes, sweeps, _HOT, _COLD, state) >= before:
        return products
    for node, row in zip(nodes.tolist(), padded[nodes].tolist(), strict=True):
        scopes[node] = frozenset(row[1 : row[0] + 1])
    return [
        (node, *pair) for node, pair in zip(nodes.tolist(), children[nodes].tolist(), strict=True)
    ]
