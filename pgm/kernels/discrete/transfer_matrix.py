"""Steps that are a matrix and a weight for each state, one after another.

A message has `side` entries, and `stride` with its padding. `matrices` is (phases, 2, stride,
stride): each phase's matrix, and its transpose. `weights` is (side, rows). `frames` is (rows + 1,
side): the `message` before the rows, then that after each one. `lines` is (2, stride) scratch.

Each row waits for the one before, so little but the product lies on that path. A message of one
vector stays in a register, `head`: each loop is compiled once more for that stride, and for the
smallest sides.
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
    load,
    load_first,
    maximum,
    scatter,
    shifted,
    splat,
    spread,
    store,
    store_first,
    total,
    zero_below,
)

#: The sum of the message that is carried on stays between the first two, and is reset to the third.
#: Its floor then covers whatever underflow lost, and is negligible while the sum is at least one.
_LOW, _HIGH, _RESET = 1e84, 1 / LEAST_STEP, 1e98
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
def _keep(line: Any, lane: int, vector: Any, stride: int) -> None:
    if stride > LANES:
        store(line, lane, vector)


@inlined
def _kept(head: Any, line: Any, lane: int, stride: int) -> Any:
    return load(line, lane) if stride > LANES else head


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
def _forward(chain: Any, message: Any, totals: Any, side: int, stride: int) -> float:
    matrices, weights, steps, start, frames, lines = chain
    rows, small, floor = len(steps), False, splat(MESSAGE_FLOOR)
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
            _keep(spare, lane, mass, stride)
        head, line, spare, size = mass, spare, line, total(sums)
        totals[row] = share = size * inverse
        if not (size >= 1 and share <= MAX_ADJOINT):
            return -1.0
        inverse = 1 / size
        for lane in range(0, stride, LANES):
            # One Newton step makes it the quotient, so that a certain state has exactly one.
            whole = _kept(head, line, lane, stride)
            mass = whole * splat(inverse)
            mass = fma(fma(mass, splat(-size), whole), splat(inverse), mass) + floor
            small |= any_below(mass, splat(LEAST_POSTERIOR), side - lane)
            store_first(frame, lane, side - lane, mass)
        if not _LOW <= size <= _HIGH:
            for lane in range(0, stride, LANES):
                head = _kept(head, line, lane, stride) * splat(_RESET * inverse)
                _keep(line, lane, head, stride)
            inverse = 1 / _RESET
    _copy(frame, message, side)
    return 0.0 if small else 1.0


@borrowing_kernel
def pass_forward(chain: tuple[Any, ...], message: FloatArray, totals: FloatArray) -> float:
    """Fill `frames` and each row's `totals`, and move `message` on. Returns as `sweep_forward`.

    `chain` is (matrices, weights, steps, start, frames, lines).
    """
    side = len(message)
    if side == 2:
        return _forward(chain, address(message), address(totals), 2, LANES)
    if side == 3:
        return _forward(chain, address(message), address(totals), 3, LANES)
    if side == 4:
        return _forward(chain, address(message), address(totals), 4, LANES)
    if side <= LANES:
        return _forward(chain, address(message), address(totals), side, LANES)
    return _forward(chain, address(message), address(totals), side, chain[0].shape[3])


@inlined
def _outer(sums: Any, source: Any, count: int, pull: Any) -> Any:
    """Four `sums`, with `pull` times each of up to `count` entries of `source` added."""
    a, b, c, d = sums
    if count > 0:
        a = fma(splat(source[0]), pull, a)
    if count > 1:
        b = fma(splat(source[1]), pull, b)
    if count > 2:
        c = fma(splat(source[2]), pull, c)
    if count > 3:
        d = fma(splat(source[3]), pull, d)
    return a, b, c, d


@inlined
def _backward(
    chain: Any, message: Any, by_row: Any, pulls: Any, pairs: Any, side: int, stride: int
) -> bool:
    (matrices, weights, steps, start, frames, lines), (totals, last, row_weights) = chain, by_row
    rows, usual, large = len(steps), len(matrices) - 1, False
    line, pulled, own = address(lines), shifted(address(lines), stride), address(weights)
    _scale(message, 1.0, line, side)
    head = pull = load(line, 0)
    lower = upper = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for row in range(rows - 1, -1, -1):
        step, weight, before = address(steps)[row], row_weights[row], address(frames)
        before, phase = shifted(before, row * side), min(step, usual)
        if address(last)[row] != 0:
            head = splat(weight)
            for lane in range(0, stride, LANES):
                _keep(line, lane, head, stride)
        inverse, least = splat(1 / totals[row]), splat(LEAST_POSTERIOR * weight)
        for lane in range(0, stride, LANES):
            adjoint, at, rest = _kept(head, line, lane, stride), lane * rows + row, side - lane
            pull = adjoint * (gather(own, at, rows, rest) * inverse)
            mass = adjoint * load_first(before, side + lane, rest)
            scatter(own, at, rows, rest, zero_below(mass, least))
            large |= any_below(splat(MAX_ADJOINT * weight), adjoint, rest)
            _keep(pulled, lane, pull, stride)
        transposed = shifted(address(matrices), (2 * phase + 1) * stride * stride)
        for lane in range(0, stride, LANES):
            head = _times(pull, pulled, shifted(transposed, lane), side, stride)
            _keep(line, lane, head, stride)
        is_early = step < max(usual, 1)
        if is_early:
            source = before if step else address(start)
            for i in range(side):
                sums = shifted(pairs, (phase * stride + i) * stride)
                for lane in range(0, stride, LANES):
                    each = _kept(pull, pulled, lane, stride)
                    store(sums, lane, fma(splat(source[i]), each, load(sums, lane)))
        if stride > LANES:
            _scale(pulled, 1.0 - is_early, shifted(pulls, row * stride), side)
        elif not is_early:
            lower = _outer(lower, before, side, pull)
            upper = _outer(upper, shifted(before, 4), side - 4, pull)
    if stride == LANES:
        store(line, 0, head)
        for i, late in enumerate(lower + upper):
            at = (usual * LANES + i) * LANES
            store(pairs, at, load(pairs, at) + late)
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
    by_row = address(totals), last, address(row_weights)
    side = len(message)
    if side == 2:
        return _backward(chain, address(message), by_row, address(pulls), address(pairs), 2, LANES)
    if side == 3:
        return _backward(chain, address(message), by_row, address(pulls), address(pairs), 3, LANES)
    if side == 4:
        return _backward(chain, address(message), by_row, address(pulls), address(pairs), 4, LANES)
    if side <= LANES:
        return _backward(
            chain, address(message), by_row, address(pulls), address(pairs), side, LANES
        )
    return _backward(
        chain, address(message), by_row, address(pulls), address(pairs), side, chain[0].shape[3]
    )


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
def _best_forward(chain: Any, message: Any, totals: Any, side: int, stride: int) -> float:
    matrices, weights, steps, start, frames, lines = chain
    rows = len(steps)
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
            _keep(spare, lane, best, stride)
            store_first(frame, lane, side - lane, best)
        head, line, spare, totals[row] = best, spare, line, 0.0
        is_reset = high or not near or row + 1 == rows or not address(steps)[row + 1]
        if is_reset:
            top = -np.inf
            for j in range(side):
                top = frame[j] if frame[j] > top else top
            totals[row] = top
            for j in range(side):
                frame[j] = frame[j] - top if top > -np.inf else 0.0
    _copy(frame, message, side)
    return 1.0


@borrowing_kernel
def best_forward(chain: tuple[Any, ...], message: FloatArray, totals: FloatArray) -> float:
    """As `pass_forward`, in logarithms and with maxima for sums."""
    side = len(message)
    if side == 2:
        return _best_forward(chain, address(message), address(totals), 2, LANES)
    if side == 3:
        return _best_forward(chain, address(message), address(totals), 3, LANES)
    if side == 4:
        return _best_forward(chain, address(message), address(totals), 4, LANES)
    if side <= LANES:
        return _best_forward(chain, address(message), address(totals), side, LANES)
    return _best_forward(chain, address(message), address(totals), side, chain[0].shape[3])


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
