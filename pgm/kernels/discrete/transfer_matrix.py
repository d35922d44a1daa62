"""Steps that are a matrix and a weight for each state, one after another.

A message has `side` entries, and `stride` with its padding. `matrices` is (phases, 2, stride,
stride): each phase's matrix, and its transpose. `weights` is (side, rows). `frames` is (rows + 1,
side): the `message` before the rows, then that after each one. `lines` is (3, stride) scratch.

Each row waits for the one before, so little but the product lies on that path. A message of one
vector stays in a register, `head`: each loop is compiled once more for that stride.
"""

from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined
from pgm.kernels.discrete.instructions import (
    LEAST_POSTERIOR,
    LEAST_STEP,
    MAX_ADJOINT,
    MESSAGE_FLOOR,
)
from pgm.kernels.simd import (
    LANES,
    address,
    any_below,
    fma,
    gather,
    keep_small,
    load,
    load_first,
    maximum,
    shifted,
    splat,
    spread,
    store,
    store_first,
    total,
    zero_below,
)

#: The sum of the message that is carried on stays between the first two, and is reset to the third.
#: So it is above one even after the least likely step, and its floor is as small as a frame's.
_LOW, _HIGH, _RESET = 1 / LEAST_STEP, 1e200, 1e190
#: How far the best log of a message may stray from zero.
_DRIFT = 256.0


@inlined
def _two_rows(head: Any, matrix: Any, i: int) -> Any:
    first = spread(head, i) * load(matrix, i * LANES)
    return fma(spread(head, i + 1), load(matrix, (i + 1) * LANES), first)


@inlined
def _times(head: Any, line: Any, matrix: Any, side: int, stride: int) -> Any:
    """The first vector of `line @ matrix`."""
    if stride == LANES:
        found = _two_rows(head, matrix, 0)
        if side > 2:
            found = found + _two_rows(head, matrix, 2)
        if side > 4:
            found = found + (_two_rows(head, matrix, 4) + _two_rows(head, matrix, 6))
        return found
    even = odd = splat(0.0)
    for i in range(0, side, 2):
        even = fma(splat(line[i]), load(matrix, i * stride), even)
        odd = fma(splat(line[i + 1]), load(matrix, (i + 1) * stride), odd)
    return even + odd


@inlined
def _scale(source: Any, factor: float, target: Any, side: int) -> None:
    """Copy a message, and pad it with zeros to a whole vector."""
    for lane in range(0, side, LANES):
        store(target, lane, load_first(source, lane, side - lane) * splat(factor))


@inlined
def _copy(source: Any, target: Any, side: int) -> None:
    for lane in range(0, side, LANES):
        store_first(target, lane, side - lane, load_first(source, lane, side - lane))


@inlined
def _forward(chain: Any, message: Any, totals: Any, stride: int) -> float:
    matrices, weights, steps, start, frames, lines = chain
    side, rows, small, floor = len(start), len(steps), False, splat(MESSAGE_FLOOR)
    line, spare, frame = address(lines), shifted(address(lines), stride), address(frames)
    _copy(message, frame, side)
    _scale(message, _RESET, line, side)
    head, inverse = load(line, 0), 1 / _RESET
    for row in range(rows):
        step, frame = address(steps)[row], shifted(frame, side)
        if not step:
            _scale(address(start), _RESET, line, side)
            head, inverse = load(line, 0), 1 / _RESET
        matrix = shifted(address(matrices), 2 * stride * stride * min(step, len(matrices) - 1))
        sums = mass = head
        for lane in range(0, stride, LANES):
            own = gather(address(weights), lane * rows + row, rows, side - lane)
            mass = fma(_times(head, line, shifted(matrix, lane), side, stride), own, floor)
            sums = sums + mass if lane else mass
            store(spare, lane, mass)
        head, line, spare, size = mass, spare, line, total(sums)
        totals[row] = share = size * inverse
        if not LEAST_STEP <= share <= MAX_ADJOINT:
            return -1.0
        inverse = 1 / size
        for lane in range(0, stride, LANES):
            mass = fma(load(line, lane), splat(inverse), floor)
            small |= any_below(mass, splat(LEAST_POSTERIOR), side - lane)
            store_first(frame, lane, side - lane, mass)
        if not _LOW <= size <= _HIGH:
            _scale(line, _RESET * inverse, line, side)
            head, inverse = load(line, 0), 1 / _RESET
    _copy(frame, message, side)
    return 0.0 if small else 1.0


@borrowing_kernel
def pass_forward(chain: tuple[Any, ...], message: FloatArray, totals: FloatArray) -> float:
    """Fill `frames` and each row's `totals`, and move `message` on. Returns as `sweep_forward`.

    `chain` is (matrices, weights, steps, start, frames, lines).
    """
    keep_small()
    if len(message) <= LANES:
        return _forward(chain, address(message), address(totals), LANES)
    return _forward(chain, address(message), address(totals), chain[0].shape[3])


@inlined
def _backward(chain: Any, message: Any, by_row: Any, pulls: Any, pairs: Any, stride: int) -> bool:
    (matrices, weights, steps, start, frames, lines), (totals, last, row_weights) = chain, by_row
    side, rows, usual, large = len(start), len(steps), len(matrices) - 1, False
    line, own = address(lines), address(weights)
    pulled, masses = shifted(line, stride), shifted(line, 2 * stride)
    _scale(message, 1.0, line, side)
    head = pull = load(line, 0)
    for row in range(rows - 1, -1, -1):
        step, weight, before = address(steps)[row], row_weights[row], address(frames)
        before, phase = shifted(before, row * side), min(step, usual)
        if address(last)[row] != 0:
            head = splat(weight)
            for lane in range(0, stride, LANES):
                store(line, lane, head)
        inverse = splat(1 / totals[row])
        for lane in range(0, stride, LANES):
            adjoint, rest = head if stride == LANES else load(line, lane), side - lane
            pull = adjoint * (gather(own, lane * rows + row, rows, rest) * inverse)
            mass = adjoint * load_first(before, side + lane, rest)
            store(pulled, lane, pull)
            store(masses, lane, zero_below(mass, splat(LEAST_POSTERIOR * weight)))
            large |= any_below(splat(MAX_ADJOINT * weight), adjoint, rest)
        transposed = shifted(address(matrices), (2 * phase + 1) * stride * stride)
        for lane in range(0, stride, LANES):
            head = _times(pull, pulled, shifted(transposed, lane), side, stride)
            store(line, lane, head)
        adds, source = stride == LANES or step < max(usual, 1), before if step else address(start)
        for i in range(side):
            own[i * rows + row], sums = masses[i], shifted(pairs, (phase * stride + i) * stride)
            for lane in range(0, stride * adds, LANES):
                store(sums, lane, fma(splat(source[i]), load(pulled, lane), load(sums, lane)))
        if stride > LANES:
            _scale(pulled, 1.0 - adds, shifted(pulls, row * stride), side)
    _copy(line, message, side)
    return not large


@borrowing_kernel
def pass_backward(
    chain: tuple[Any, ...],
    message: FloatArray,
    totals: FloatArray,
    last: BoolArray,
    row_weights: FloatArray,
    pulls: FloatArray,
    pairs: FloatArray,
) -> bool:
    """Pass the adjoint `message` back, and replace `weights` by the posteriors.

    A row adds `outer(its incoming message, its pull)` to the (phases, stride, stride) `pairs`, the
    adjoints of the matrices. Where a message is several vectors, the rows of the last phase leave
    that to BLAS, and their pulls in the (rows, stride) `pulls`. Returns as `sweep_backward`.
    """
    keep_small()
    by_row = address(totals), last, address(row_weights)
    if len(message) <= LANES:
        return _backward(chain, address(message), by_row, address(pulls), address(pairs), LANES)
    stride = pairs.shape[2]
    return _backward(chain, address(message), by_row, address(pulls), address(pairs), stride)


@inlined
def _best_of_two(head: Any, matrix: Any, i: int) -> Any:
    first = spread(head, i) + load(matrix, i * LANES)
    return maximum(spread(head, i + 1) + load(matrix, (i + 1) * LANES), first)


@inlined
def _best(head: Any, line: Any, matrix: Any, side: int, stride: int) -> Any:
    """As `_times`, in logarithms and with maxima for sums."""
    if stride == LANES:
        found = _best_of_two(head, matrix, 0)
        if side > 2:
            found = maximum(_best_of_two(head, matrix, 2), found)
        if side > 4:
            rest = maximum(_best_of_two(head, matrix, 6), _best_of_two(head, matrix, 4))
            found = maximum(rest, found)
        return found
    even = odd = splat(-np.inf)
    for i in range(0, side, 2):
        even = maximum(splat(line[i]) + load(matrix, i * stride), even)
        odd = maximum(splat(line[i + 1]) + load(matrix, (i + 1) * stride), odd)
    return maximum(odd, even)


@inlined
def _best_forward(chain: Any, message: Any, totals: Any, stride: int) -> float:
    matrices, weights, steps, start, frames, lines = chain
    side, rows = len(start), len(steps)
    line, spare, frame = address(lines), shifted(address(lines), stride), address(frames)
    _copy(message, frame, side)
    head, is_reset = splat(0.0), True
    for row in range(rows):
        step = address(steps)[row]
        if is_reset:
            _scale(frame if step else address(start), 1.0, line, side)
            head = load(line, 0)
        matrix = shifted(address(matrices), 2 * stride * stride * min(step, len(matrices) - 1))
        best, frame, near, high = head, shifted(frame, side), False, False
        for lane in range(0, stride, LANES):
            own = gather(address(weights), lane * rows + row, rows, side - lane)
            best = _best(head, line, shifted(matrix, lane), side, stride) + own
            near |= any_below(splat(-_DRIFT), best, side - lane)
            high |= any_below(splat(_DRIFT), best, side - lane)
            store(spare, lane, best)
            store_first(frame, lane, side - lane, best)
        head, line, spare, totals[row] = best, spare, line, 0.0
        is_reset = high or not near or row + 1 == rows or not address(steps)[row + 1]
        if is_reset:
            top = -np.inf
            for j in range(side):
                top = line[j] if line[j] > top else top
            totals[row] = top
            for j in range(side):
                frame[j] = line[j] - top if top > -np.inf else 0.0
    _copy(frame, message, side)
    return 1.0


@borrowing_kernel
def best_forward(chain: tuple[Any, ...], message: FloatArray, totals: FloatArray) -> float:
    """As `pass_forward`, in logarithms and with maxima for sums."""
    keep_small()
    if len(message) <= LANES:
        return _best_forward(chain, address(message), address(totals), LANES)
    return _best_forward(chain, address(message), address(totals), chain[0].shape[3])


@borrowing_kernel
def best_backward(
    chain: tuple[Any, ...],
    last: BoolArray,
    entry: int,
    earlier: IntArray,
    later: IntArray,
    paths: IntArray,
) -> None:
    """Fill the (slots, rows) `paths` with the best states.

    `entry` is that of the message after the rows, unless a sequence ends there. `earlier` and
    `later` are the (slots, side) states that each entry of a row's two messages stands for.
    """
    keep_small()
    matrices, _, steps, start, frames, _ = chain
    side, stride, rows, end = len(start), matrices.shape[3], len(steps), len(steps)
    while end:
        row, step = end - 1, address(steps)[end - 1]
        before, phase = shifted(address(frames), row * side), min(step, len(matrices) - 1)
        for j in range(side * address(last)[row]):
            entry = j if j == 0 or before[side + j] > before[side + entry] else entry
        column = shifted(address(matrices), ((2 * phase + 1) * stride + entry) * stride)
        found = _best_entry(before if step else address(start), column, side, entry)
        # While the state stays, no row waits for the next, and its states are written together.
        while found == entry and row and step > phase:
            before = shifted(before, -side)
            if step == 1 or _best_entry(before, column, side, entry) != entry:
                break
            row, step = row - 1, step - 1
        for slot in range(len(paths)):
            state = later[slot, entry] + earlier[slot, found]
            for at in range(slot * rows + row, slot * rows + end):
                address(paths)[at] = state
        entry, end = found, row


@inlined
def _best_entry(source: Any, column: Any, side: int, entry: int) -> int:
    top = -np.inf
    for i in range(side):
        score = source[i] + column[i]
        entry, top = (i, score) if score > top else (entry, top)
    return entry
