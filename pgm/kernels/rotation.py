"""Simulated annealing over trees of products, by the rotation (A B) C -> (A C) B."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import kernel, subroutine

#: What a product costs before its first term, and what a stored entry costs, in terms.
_OVERHEAD, _STORAGE = 16.0, 1.5


@subroutine
def _union_size(
    scopes: IntArray, first: int, second: int, sizes: FloatArray, marks: IntArray
) -> float:
    size = 1.0
    for at in range(1, scopes[first, 0] + 1):
        marks[scopes[first, at]] = 1
        size *= sizes[scopes[first, at]]
    for at in range(1, scopes[second, 0] + 1):
        size *= 1.0 if marks[scopes[second, at]] else sizes[scopes[second, at]]
    for at in range(1, scopes[first, 0] + 1):
        marks[scopes[first, at]] = 0
    return size


@kernel
def anneal(
    children: IntArray,
    scopes: IntArray,
    sizes: FloatArray,
    nodes: IntArray,
    sweeps: int,
    hot: float,
    cold: float,
    state: IntArray,
) -> float:
    """Rotate in place, at a temperature that falls from `hot` to `cold`. Returns the cost.

    `children` is (tensors, 2), with -1 for a leaf. A row of `scopes` is a count and then variables;
    its last row is scratch. A move's energy is the log of the cost of the two products it changes.
    """
    marks, spare = np.zeros(len(sizes), np.int32), len(scopes) - 1
    terms, entries = np.zeros(len(scopes)), np.zeros(len(scopes))
    for node in nodes:
        terms[node] = _union_size(scopes, children[node, 0], children[node, 1], sizes, marks)
        entries[node] = _union_size(scopes, node, node, sizes, marks)
    for sweep in range(sweeps):
        temperature = hot * (cold / hot) ** (sweep / max(sweeps - 1, 1))
        for top in nodes:
            state[0] = state[0] * 6364136223846793005 + 1442695040888963407
            side, pick = (state[0] >> 62) & 1, (state[0] >> 61) & 1
            side = side if children[children[top, side], 0] >= 0 else 1 - side
            middle, c = children[top, side], children[top, 1 - side]
            if children[middle, 0] < 0:
                continue
            a, b = children[middle, pick], children[middle, 1 - pick]
            for tensor in (top, b):
                for at in range(1, scopes[tensor, 0] + 1):
                    marks[scopes[tensor, at]] = 1
            count, size = 0, 1.0
            for tensor in (a, c):
                for at in range(1, scopes[tensor, 0] + 1):
                    variable = scopes[tensor, at]
                    if marks[variable]:
                        marks[variable] = 0
                        count += 1
                        size *= sizes[variable]
                        scopes[spare, min(count, scopes.shape[1] - 1)] = variable
            for tensor in (top, b):
                for at in range(1, scopes[tensor, 0] + 1):
                    marks[scopes[tensor, at]] = 0
            if count >= scopes.shape[1]:
                continue
            scopes[spare, 0] = count
            lower = _union_size(scopes, a, c, sizes, marks)
            upper = _union_size(scopes, spare, b, sizes, marks)
            new = lower + upper + _STORAGE * size + _OVERHEAD
            old = terms[middle] + terms[top] + _STORAGE * entries[middle] + _OVERHEAD
            uniform = (((state[0] >> 29) & 0xFFFFFFFF) + 1) / 2.0**32
            if new > old and math.log(new / old) > -temperature * math.log(uniform):
                continue
            for at in range(count + 1):
                scopes[middle, at] = scopes[spare, at]
            children[middle, 1 - pick], children[top, 1 - side] = c, b
            terms[middle], terms[top], entries[middle] = lower, upper, size
    cost = 0.0
    for node in nodes:
        cost += terms[node] + _STORAGE * entries[node]
    return cost
