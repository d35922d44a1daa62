"""Writes the offsets that instructions loop over.

Tensors come as `starts` into `axes`, a list of variables with the fastest last. A product is a row
(result, left, right) of tensor numbers. The first three rows of `work` receive offsets.
"""

from typing import Any

from pgm.arrays import IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.discrete.instructions import (
    BOTH,
    BROADCAST,
    DOT,
    END,
    GROUPS,
    KEPT,
    KIND,
    LOOPS,
    RUN,
    SCALAR,
    SUMMED,
    X,
    Y,
)

#: A dense instruction lists about this many entries for each turn of its outer loops...
BLOCK = 1024
#: ...in at most this many terms.
MAX_BLOCK_TERMS = 4096
#: A run stops growing at the upper length, which leaves outer loops for threads to share.
MIN_RUN, _LONG_RUN = 3, 4096


@subroutine
def find_loops(
    tensors: IntArray,
    starts: IntArray,
    axes: IntArray,
    sizes: IntArray,
    rank: IntArray,
    loops: IntArray,
) -> int:
    """Fill `loops` with (length, three strides, variable) by rank, and return how many."""
    count = 0
    for operand in range(3):
        stride = 1
        for at in range(starts[tensors[operand] + 1] - 1, starts[tensors[operand]] - 1, -1):
            variable, place = axes[at], 0
            if sizes[variable] == 1:
                continue
            while place < count and rank[loops[place, 4]] < rank[variable]:
                place += 1
            if place == count or loops[place, 4] != variable:
                for field in range(5):
                    for later in range(count, place, -1):
                        loops[later, field] = loops[later - 1, field]
                    loops[place, field] = 0
                loops[place, 0], loops[place, 4] = sizes[variable], variable
                count += 1
            loops[place, 1 + operand] = stride
            stride *= sizes[variable]
    return count


@subroutine
def list_offsets(loops: IntArray, count: int, work: IntArray) -> int:
    """List the three offsets of every turn of `count` loops, and return the number of turns."""
    turns = 1
    for operand in range(3):
        offsets, turns = work[operand], 1
        offsets[0] = 0
        for axis in range(count - 1, -1, -1):
            for state in range(1, loops[axis, 0]):
                shift, copy = state * loops[axis, 1 + operand], offsets[state * turns :]
                for turn in range(turns):
                    copy[turn] = offsets[turn] + shift
            turns *= loops[axis, 0]
    return turns


@subroutine
def _copy_loop(source: IntArray, axis: int, target: IntArray, place: int) -> None:
    for field in range(4):
        target[place, field] = source[axis, field]


@subroutine
def _take_run(loops: IntArray, count: int, row: IntArray) -> int:
    """Make the last loops the run, if at least two operands are contiguous along them."""
    row[RUN], row[KIND] = 1, SCALAR
    if count == 0:
        return count
    target, x, y = loops[count - 1, 1], loops[count - 1, 2], loops[count - 1, 3]
    if max(target, x, y) > 1 or target + x + y < 2:
        return count
    run, left = 1, count
    while left and run < _LONG_RUN:
        strides = loops[left - 1, 1], loops[left - 1, 2], loops[left - 1, 3]
        if strides != (target * run, x * run, y * run):
            break
        left -= 1
        run *= loops[left, 0]
    if run < MIN_RUN:
        return count
    row[RUN], row[KIND] = run, DOT if target == 0 else BOTH if x == y else BROADCAST
    if x == 0:
        row[X], row[Y] = row[Y], row[X]
        for axis in range(left):
            loops[axis, 2], loops[axis, 3] = loops[axis, 3], loops[axis, 2]
    return left


@subroutine
def _write_dense(
    loops: IntArray, count: int, row: IntArray, pool: IntArray, inner: IntArray, work: IntArray
) -> None:
    count = _take_run(loops, count, row)
    outputs = terms = 1
    # A few far-apart streams can be summed in registers; many would thrash the cache.
    streams = 64 if row[RUN] > 1 else 8
    for axis in range(count - 1, -1, -1):
        length = loops[axis, 0]
        fits = terms * length <= (streams if terms > 1 else MAX_BLOCK_TERMS)
        loops[axis, 4] = loops[axis, 1] == 0 and fits
        terms *= length if loops[axis, 4] else 1
    for axis in range(count - 1, -1, -1):
        length, listed = loops[axis, 0], outputs * terms
        if loops[axis, 4]:
            continue
        if listed * length > MAX_BLOCK_TERMS or listed * row[RUN] >= BLOCK * min(terms, 8):
            break
        loops[axis, 4] = True
        outputs, terms = (outputs * length, terms) if loops[axis, 1] else (outputs, terms * length)
    end, listed = row[LOOPS], 0
    for summed in (False, True):
        first = end
        for axis in range(count):
            if (loops[axis, 1] == 0) != summed:
                continue
            if loops[axis, 4]:
                _copy_loop(loops, axis, inner, listed)
                listed += 1
                continue
            joins = end > first
            for field in range(1, 4):
                joins = joins and pool[end - 4 + field] == loops[axis, field] * loops[axis, 0]
            pool[end - 4 * joins] = loops[axis, 0] * (pool[end - 4] if joins else 1)
            end += 4 * (not joins)
            for field in range(1, 4):
                pool[end - 4 + field] = loops[axis, field]
        row[SUMMED if summed else KEPT] = (end - first) // 4
    row[GROUPS], pool[end], pool[end + 1] = end, outputs, terms
    end += 2
    for turn in range(list_offsets(inner, listed, work)):
        if turn % terms == 0:
            pool[end] = work[0, turn]
            end += 1
        pool[end], pool[end + 1] = work[1, turn], work[2, turn]
        end += 2
    row[END] = end


@borrowing_kernel
def write_dense(
    products: IntArray,
    starts: IntArray,
    axes: IntArray,
    sizes: IntArray,
    rank: IntArray,
    code: IntArray,
    pool: IntArray,
    end: int,
    work: IntArray,
    loops: Any,
) -> int:
    """Complete a row of `code` for each product, and return the new end of the pool."""
    for number in range(len(products)):
        count = find_loops(products[number], starts, axes, sizes, rank, loops[0])
        code[number, LOOPS] = end
        _write_dense(loops[0], count, code[number], pool, loops[1], work)
        end = code[number, END]
    return end
