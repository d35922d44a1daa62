"""Orders a tree's products, up and then down, and gives each result a place in one buffer."""

from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine

#: Tensors from this size up start on a cache line.
ALIGNED_FROM = 32
#: A tensor up to this size looks only at the latest holes, which keeps planning linear.
_SMALL = 4096

# A step computes a product's result, or the adjoint of its left or right operand, or chooses.
RESULT, LEFT, RIGHT, CHOICE = range(4)
# The fields of `Memory.state`.
TOP, PEAK, HOLES, STEPS = range(4)


class Memory(NamedTuple):
    """A first-fit heap of offsets, the tensors that are in it, and the steps so far.

    Attributes:
        holes: The (start, end) of each free stretch below the top, in order.
        stored: Each tensor's number of places.
        makers: Each tensor's product, or -1 for a leaf.
        offsets: (2, tensors) where each value and each adjoint is, or -1.
        steps: Each is (product, role, target, x, y).
    """

    state: IntArray
    holes: IntArray
    stored: IntArray
    makers: IntArray
    offsets: IntArray
    steps: IntArray


@subroutine
def _free(memory: Memory, start: int, end: int) -> None:
    state, holes = memory.state, memory.holes
    if start == end:
        return
    first = state[HOLES]
    while first and holes[first - 1, 0] > start:
        first -= 1
    last = first
    if last < state[HOLES] and holes[last, 0] == end:
        end, last = holes[last, 1], last + 1
    if first and holes[first - 1, 1] == start:
        start, first = holes[first - 1, 0], first - 1
    if end == state[TOP]:
        state[TOP], state[HOLES] = start, first
        return
    _move_holes(memory, last, first + 1)
    holes[first, 0], holes[first, 1] = start, end


@subroutine
def _move_holes(memory: Memory, source: int, target: int) -> None:
    holes, count = memory.holes, memory.state[HOLES] - source
    for turn in range(count if source != target else 0):
        at = turn if target < source else count - 1 - turn
        holes[target + at, 0], holes[target + at, 1] = holes[source + at, 0], holes[source + at, 1]
    memory.state[HOLES] = target + count


@subroutine
def _take(memory: Memory, size: int) -> int:
    state, holes, mask = memory.state, memory.holes, 7 if size >= ALIGNED_FROM else 0
    at = 0 if size > _SMALL else max(state[HOLES] - 8, 0)
    while at < state[HOLES] and ((holes[at, 0] + mask) & ~mask) + size > holes[at, 1]:
        at += 1
    first = holes[at, 0] if at < state[HOLES] else state[TOP]
    start = (first + mask) & ~mask
    if at < state[HOLES]:
        holes[at, 0] = start + size
        if holes[at, 0] == holes[at, 1]:
            _move_holes(memory, at + 1, at)
    else:
        state[TOP] = start + size
        state[PEAK] = max(state[PEAK], state[TOP])
    _free(memory, first, start)
    return int(start)


@subroutine
def _release(memory: Memory, offsets: IntArray, tensor: int) -> None:
    if memory.makers[tensor] >= 0 and offsets[tensor] >= 0:
        _free(memory, offsets[tensor], offsets[tensor] + memory.stored[tensor])
        offsets[tensor] = -1


@subroutine
def _add_step(memory: Memory, number: int, role: Any, target: Any, x: int, y: int) -> None:
    step = memory.steps[memory.state[STEPS]]
    step[0], step[1], step[2], step[3], step[4] = number, role, target, x, y
    memory.state[STEPS] += 1


@borrowing_kernel
def schedule_steps(
    memory: Memory,
    products: IntArray,
    saved: BoolArray,
    read_again: BoolArray,
    derived: BoolArray,
    chooses: BoolArray,
    pending: IntArray,
) -> int:
    """Schedule both passes, and return the end of the offsets that the pass up writes.

    By tensor: the pass up keeps those that are `saved`, the pass down needs the values of those
    that are `read_again`, and finds the adjoints of the `derived`. `chooses` is by product.
    """
    values, adjoints, makers = memory.offsets[0], memory.offsets[1], memory.makers
    count, frame_end = len(products), 0
    for turn in range(2 * count):
        down = turn >= count
        number = 2 * count - 1 - turn if down else turn
        # The products to run now, parents first: this one, or what it needs that was not saved.
        pending[0], end = number, 1
        for at in range(count * down):
            if at == end:
                break
            for side in range(1, 3):
                operand = products[pending[at], side]
                if values[operand] < 0 and (at > 0 or read_again[operand]):
                    pending[end] = makers[operand]
                    end += 1
        for at in range(end - 1, down - 1, -1):
            own = pending[at]
            result, left, right = products[own, 0], products[own, 1], products[own, 2]
            values[result] = _take(memory, memory.stored[result])
            _add_step(memory, own, np.int64(RESULT), values[result], values[left], values[right])
            for side in range(1, 3):
                operand = products[own, side]
                if not (saved[operand] or (down and read_again[operand])):
                    _release(memory, values, operand)
        if not down:
            frame_end = memory.state[PEAK]
            continue
        result = products[number, 0]
        for role in (CHOICE, LEFT, RIGHT):
            if role == CHOICE:
                if chooses[number]:
                    x, y = values[products[number, 1]], values[products[number, 2]]
                    _add_step(memory, number, role, np.int64(0), x, y)
                continue
            operand, other = products[number, role], products[number, 3 - role]
            if derived[operand]:
                if adjoints[operand] < 0:
                    adjoints[operand] = _take(memory, memory.stored[operand])
                _add_step(memory, number, role, adjoints[operand], adjoints[result], values[other])
            _release(memory, values, other)
        if number < count - 1:
            _release(memory, adjoints, result)
    return frame_end
