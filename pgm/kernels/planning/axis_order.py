"""Moves variables in the order of axes, so that large products run along long vectors."""

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.planning.dense import MIN_RUN
from pgm.kernels.simd import LANES

#: A move that costs more is taken up to this share, which falls to none by the last move.
_TOLERANCE = 0.3


@subroutine
def _term_cost(variables: IntArray, holders: IntArray, sizes: IntArray, keys: FloatArray) -> float:
    """About the nanoseconds of one term. A run spans the last axes that the same tensors hold."""
    last, barrier, run = 0, -1e300, 1.0
    for at in range(len(variables)):
        if holders[at] and (not holders[last] or keys[variables[at]] > keys[variables[last]]):
            last = at
    for at in range(len(variables)):
        if holders[at] and holders[at] != holders[last]:
            barrier = max(barrier, keys[variables[at]])
    for at in range(len(variables)):
        if holders[at] and keys[variables[at]] > barrier:
            run *= sizes[variables[at]]
    if run < MIN_RUN:
        return 0.5
    return (0.5 * (1 + (run > LANES)) + 0.6 * ((run + LANES - 1) // LANES)) / run


@borrowing_kernel
def move_axes(
    variables: IntArray,
    holders: IntArray,
    terms: FloatArray,
    starts: IntArray,
    products: IntArray,
    sizes: IntArray,
    moves: IntArray,
    draws: FloatArray,
    keys: FloatArray,
) -> None:
    """Anneal `keys`, by which axes are sorted.

    Each product has a row of `variables`, and one of `holders` with a bit for each of its tensors
    that has the variable, or 0. A variable's `products` begin at its entry of `starts`. Each of the
    `moves` offers one variable a key near another's, by two uniform `draws`.
    """
    for move in range(len(moves)):
        own, old = moves[move, 0], keys[moves[move, 0]]
        new, change = keys[moves[move, 1]] + 96 * (draws[move, 0] - 0.5) ** 5, 0.0
        tolerance = 1 + _TOLERANCE * draws[move, 1] * (1 - move / len(moves))
        for at in range(starts[own], starts[own + 1]):
            product = products[at]
            for key, sign in ((new, 1.0), (old, -tolerance)):
                keys[own] = key
                cost = _term_cost(variables[product], holders[product], sizes, keys)
                change += sign * terms[product] * cost
        keys[own] = new if change <= 0 else old
