"""Sums in vectors. Their order is fixed, so the interpreter can repeat it."""

from typing import Any

from pgm.kernels.compiler import subroutine
from pgm.kernels.simd import LANES, fma, load, load_first, splat, total


@subroutine
def sum_of(values: Any, count: int) -> float:
    """The sum of `count` entries from a pointer."""
    even, odd, whole = splat(0.0), splat(0.0), count - count % LANES
    for at in range(0, whole, LANES):
        even, odd = odd, even + load(values, at)
    result: float = total(even + odd + load_first(values, whole, count - whole))
    return result


@subroutine
def dot(left: Any, right: Any, count: int) -> float:
    """The sum of products of `count` entries from two pointers."""
    even, odd, whole = splat(0.0), splat(0.0), count - count % LANES
    for at in range(0, whole, LANES):
        even, odd = odd, fma(load(left, at), load(right, at), even)
    even = fma(
        load_first(left, whole, count - whole), load_first(right, whole, count - whole), even
    )
    result: float = total(even + odd)
    return result
