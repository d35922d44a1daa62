"""Finds which entries and terms can be non-zero, and writes instructions that list only those.

`live` has a flag for each entry of each tracked tensor, from `live_starts`. See `dense` for the
other arguments.
"""

import numpy as np

from pgm.arrays import Array, BoolArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.discrete.instructions import END, GROUPS, LOOPS
from pgm.kernels.planning.dense import find_loops, list_offsets


@subroutine
def _live_terms(
    tensors: IntArray,
    starts: IntArray,
    axes: IntArray,
    sizes: IntArray,
    rank: IntArray,
    live: Array,
    live_starts: IntArray,
    work: IntArray,
    loops: IntArray,
) -> int:
    """List in `work` the terms whose three entries are all live, and return how many."""
    turns = list_offsets(loops, find_loops(tensors, starts, axes, sizes, rank, loops), work)
    result, left = live[live_starts[tensors[0]] :], live[live_starts[tensors[1]] :]
    right, terms = live[live_starts[tensors[2]] :], 0
    for turn in range(turns):
        c, x, y = np.uint32(work[0, turn]), np.uint32(work[1, turn]), np.uint32(work[2, turn])
        work[0, terms], work[1, terms], work[2, terms] = c, x, y
        terms += result[c] & left[x] & right[y]
    return terms


@borrowing_kernel
def find_live(
    products: IntArray,
    starts: IntArray,
    axes: IntArray,
    sizes: IntArray,
    rank: IntArray,
    live: Array,
    live_starts: IntArray,
    work: IntArray,
    loops: IntArray,
    terms: IntArray,
) -> None:
    """Clear the flags of entries that are zero, then of those that only ever meet zeros.

    `terms` receives each product's number of live terms.
    """
    for step in range(2 * len(products)):
        forward = step < len(products)
        number = step if forward else 2 * len(products) - 1 - step
        tensors = products[number]
        count = _live_terms(tensors, starts, axes, sizes, rank, live, live_starts, work, loops)
        terms[number] = count
        for operand in range(0 if forward else 1, 1 if forward else 3):
            flags = live[live_starts[tensors[operand]] : live_starts[tensors[operand] + 1]]
            for entry in range(len(flags)):
                flags[entry] = 0
            for term in range(count):
                flags[work[operand, term]] = 1


@borrowing_kernel
def write_sparse(
    products: IntArray,
    starts: IntArray,
    axes: IntArray,
    sizes: IntArray,
    rank: IntArray,
    live: Array,
    live_starts: IntArray,
    work: IntArray,
    loops: IntArray,
    packed: BoolArray,
    widths: IntArray,
    code: IntArray,
    pool: IntArray,
    end: int,
) -> int:
    """Complete a row of `code` for each product, and return the new end of the pool.

    A `packed` tensor stores its live entries alone, and an entry takes `widths` places. Outputs
    with the same number of terms form a group, so that the processor predicts every loop.
    """
    tally, cursor, place = work[3], work[4], work[5]
    for number in range(len(products)):
        tensors = products[number]
        terms = _live_terms(tensors, starts, axes, sizes, rank, live, live_starts, work, loops)
        stored = 0
        for operand in range(2, -1, -1):
            tensor, stored = tensors[operand], 0
            for entry in range(live_starts[tensor + 1] - live_starts[tensor]):
                place[entry] = stored
                stored += live[live_starts[tensor] + entry] if packed[tensor] else 1
            for term in range(terms):
                work[operand, term] = place[work[operand, term]]
        for entry in range(stored):
            tally[entry] = 0
        longest = 0
        for term in range(terms):
            tally[work[0, term]] += 1
            longest = max(longest, tally[work[0, term]])
        for length in range(longest + 1):
            place[length] = 0
        for entry in range(stored):
            place[tally[entry]] += 1
        code[number, LOOPS] = code[number, GROUPS] = first = end
        for length in range(1, longest + 1):
            if place[length]:
                pool[end], pool[end + 1] = place[length], length
                place[length] = end + 2 - first
                end += 2 + pool[end] * (2 * length + 1)
        code[number, END], listing = end, pool[first:]
        for entry in range(stored):
            if tally[entry]:
                listing[place[tally[entry]]] = entry * widths[tensors[0]]
                cursor[entry] = place[tally[entry]] + 1
                place[tally[entry]] += 2 * tally[entry] + 1
        for term in range(terms):
            at = cursor[work[0, term]]
            listing[at] = work[1, term] * widths[tensors[1]]
            listing[at + 1] = work[2, term] * widths[tensors[2]]
            cursor[work[0, term]] = at + 2
    return end
