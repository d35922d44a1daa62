"""The covariances within each clique of an eliminated system.

Takahashi's recursion would find a small variance as the difference of large ones. This one passes
a root of each clique's covariance down the elimination tree, so only standard deviations cancel.
"""

import math

from pgm.arrays import FloatArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.gaussian.arrays import Front, Triangle
from pgm.kernels.simd import address
from pgm.kernels.sums import dot


@subroutine
def _marginalize(
    triangle: Triangle, p: int, roots: FloatArray, block: FloatArray, cancelled: float
) -> None:
    """Find the root of p's separator, by rotating its rows of the parent's root into a triangle."""
    starts, ranks = triangle.starts, triangle.ranks
    first, count = starts[p] + 1, starts[p + 1] - starts[p] - 1
    top = starts[ranks[first]]
    size, member = starts[ranks[first] + 1] - top, 0
    for i in range(count):
        while ranks[top + member] != ranks[first + i]:
            member += 1
        row = triangle.roots[top + member] - member
        for k in range(size):
            block[i * size + k] = roots[row + k] if k >= member else 0.0
    for i in range(count - 1, -1, -1):
        diagonal = size - count + i
        for k in range(diagonal):
            if block[i * size + k] == 0:
                continue
            norm = math.hypot(block[i * size + k], block[i * size + diagonal])
            cos, sin = block[i * size + diagonal] / norm, block[i * size + k] / norm
            block[i * size + diagonal] = norm
            for j in range(i):
                left, right = block[j * size + k], block[j * size + diagonal]
                rest, kept = cos * left - sin * right, cos * right + sin * left
                block[j * size + k] = rest if abs(rest) > cancelled * abs(cos * left) else 0.0
                block[j * size + diagonal] = kept if abs(kept) > cancelled * abs(sin * left) else 0
        for k in range(count - i):
            roots[triangle.roots[first + i] + k] = block[i * size + diagonal + k]


@borrowing_kernel
def clique_covariances(
    triangle: Triangle,
    front: Front,
    roots: FloatArray,
    block: FloatArray,
    cancelled: float,
    covariances: FloatArray,
) -> None:
    """Fill `covariances` at the triangle's entries. `block` is room for the largest root."""
    starts, ranks = triangle.starts, triangle.ranks
    for p in range(len(front.filled) - 1, -1, -1):
        first, size = starts[p], starts[p + 1] - starts[p]
        if size > 1 and triangle.roots[first + 1] != starts[ranks[first + 1]]:
            _marginalize(triangle, p, roots, block, cancelled)
        own = roots[first:]
        for k in range(size):
            own[k] = block[k] = covariances[first + k] = 0.0
        if not front.filled[p]:
            continue
        own[0] = front.scales[p]
        for i in range(1, size):
            weight, row = front.upper[first + i], roots[triangle.roots[first + i] :]
            for k in range(size - i if weight != 0 else 0):
                own[i + k] -= weight * row[k]
                block[i + k] += abs(weight * row[k])
            own[i] = own[i] if abs(own[i]) > cancelled * block[i] else 0.0
        for i in range(size):
            if front.filled[ranks[first + i]]:
                row = roots[triangle.roots[first + i] :]
                covariances[first + i] = dot(address(own[i:]), address(row), size - i)
