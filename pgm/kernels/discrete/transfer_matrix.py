"""Steps that are a matrix and a weight for each state, one after another.

`matrices` is (phases, 2, side, padded side): each phase's matrix, and its transpose. `weights` is
(side, rows). `frames` is (rows + 1, side): the message before the rows, then that after each one.
`line` is room for a padded message.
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
from pgm.kernels.simd import LANES, address, fma, load, maximum, shifted, splat, store

#: How far the best log of a message may stray from zero.
_DRIFT = 256.0


@inlined
def _apply(vector: Any, matrix: Any, target: Any, side: int, stride: int) -> None:
    for lane in range(0, stride, LANES):
        even, odd = splat(vector[0]) * load(matrix, lane), splat(0.0)
        for i in range(1, side - 1, 2):
            odd = fma(splat(vector[i]), load(matrix, i * stride + lane), odd)
            even = fma(splat(vector[i + 1]), load(matrix, (i + 1) * stride + lane), even)
        if side % 2 == 0:
            odd = fma(splat(vector[side - 1]), load(matrix, (side - 1) * stride + lane), odd)
        store(target, lane, even + odd)


@borrowing_kernel
def pass_forward(
    matrices: FloatArray,
    weights: FloatArray,
    steps: IntArray,
    start: FloatArray,
    frames: FloatArray,
    totals: FloatArray,
    line: FloatArray,
) -> float:
    """Fill `frames` and each row's `totals`. Returns as `sweep_forward`."""
    side, rows, stride, small = len(start), len(steps), len(line), False
    own, mass, before = address(weights), address(line), address(frames)
    for row in range(rows):
        step, after = address(steps)[row], shifted(before, side)
        matrix = shifted(address(matrices), 2 * side * stride * min(step, len(matrices) - 1))
        _apply(before if step else address(start), matrix, mass, side, stride)
        total = 0.0
        for j in range(side):
            after[j] = mass[j] * own[j * rows + row]
            total += after[j]
        if not LEAST_STEP <= total <= MAX_ADJOINT:
            return -1.0
        inverse = 1 / total
        for j in range(side):
            after[j] = fma(after[j], inverse, MESSAGE_FLOOR)
            small |= after[j] < LEAST_POSTERIOR
        address(totals)[row], before = total, after
    return 0.0 if small else 1.0


@borrowing_kernel
def pass_backward(
    matrices: FloatArray,
    weights: FloatArray,
    steps: IntArray,
    start: FloatArray,
    frames: FloatArray,
    totals: FloatArray,
    line: FloatArray,
    last: BoolArray,
    row_weights: FloatArray,
    pulls: FloatArray,
    early: FloatArray,
) -> bool:
    """Pass the adjoint in `line` back, and replace `weights` by the posteriors.

    A row adds `outer(its incoming message, its pull)` to the adjoint of its matrix. Starts and
    early phases do that here, in the (phases, side, side) `early`. The other rows leave theirs in
    the (rows, side) `pulls`. Returns as `sweep_backward`.
    """
    side, rows, stride, usual = len(start), len(steps), len(line), len(matrices) - 1
    own, adjoint, large = address(weights), address(line), False
    for row in range(rows - 1, -1, -1):
        step, weight = address(steps)[row], address(row_weights)[row]
        before, pull = shifted(address(frames), row * side), shifted(address(pulls), row * side)
        inverse, phase = 1 / address(totals)[row], min(step, usual)
        for j in range(side * address(last)[row]):
            adjoint[j] = weight
        for j in range(side):
            pull[j] = adjoint[j] * (inverse * own[j * rows + row])
            mass = adjoint[j] * before[side + j]
            own[j * rows + row] = mass if mass >= LEAST_POSTERIOR * weight else 0.0
            large |= not adjoint[j] <= MAX_ADJOINT * weight
        transposed = shifted(address(matrices), (2 * phase + 1) * side * stride)
        _apply(pull, transposed, adjoint, side, stride)
        if step < max(usual, 1):
            source = before if step else address(start)
            for j in range(side):
                for i in range(side):
                    address(early)[(phase * side + i) * side + j] += source[i] * pull[j]
                pull[j] = 0.0
    return not large


@borrowing_kernel
def best_forward(
    matrices: FloatArray,
    weights: FloatArray,
    steps: IntArray,
    start: FloatArray,
    frames: FloatArray,
    totals: FloatArray,
    line: FloatArray,
) -> float:
    """As `pass_forward`, in logarithms and with maxima for sums."""
    side, rows, stride = len(start), len(steps), len(line)
    own, mass, before = address(weights), address(line), address(frames)
    for row in range(rows):
        step, after = address(steps)[row], shifted(before, side)
        matrix = shifted(address(matrices), 2 * side * stride * min(step, len(matrices) - 1))
        source, top = before if step else address(start), -np.inf
        for lane in range(0, stride, LANES):
            best = splat(source[0]) + load(matrix, lane)
            for i in range(1, side):
                best = maximum(splat(source[i]) + load(matrix, i * stride + lane), best)
            store(mass, lane, best)
        for j in range(side):
            after[j] = mass[j] + own[j * rows + row]
            top = after[j] if after[j] > top else top
        address(totals)[row], before = 0.0, after
        # Subtracting only now and then lets the next row start without waiting for the maximum.
        if not abs(top) < _DRIFT or row + 1 == rows or not address(steps)[row + 1]:
            address(totals)[row] = top
            for j in range(side):
                after[j] = after[j] - top if top > -np.inf else 0.0
    return 1.0


@borrowing_kernel
def best_backward(
    matrices: FloatArray,
    steps: IntArray,
    start: FloatArray,
    frames: FloatArray,
    last: BoolArray,
    entry: int,
    earlier: IntArray,
    later: IntArray,
    paths: IntArray,
) -> None:
    """Fill the (rows, 1, slots) `paths` with the best states.

    `entry` is that of the message after the rows, unless a sequence ends there. `earlier` and
    `later` are the (side, slots) states that each entry of a row's two messages stands for.
    """
    side, stride, slots = len(start), matrices.shape[3], later.shape[1]
    for row in range(len(steps) - 1, -1, -1):
        step, before = address(steps)[row], shifted(address(frames), row * side)
        for j in range(side * address(last)[row]):
            entry = j if j == 0 or before[side + j] > before[side + entry] else entry
        own, path = shifted(address(later), entry * slots), shifted(address(paths), row * slots)
        phase, source = min(step, len(matrices) - 1), before if step else address(start)
        column, top = shifted(address(matrices), ((2 * phase + 1) * side + entry) * stride), -np.inf
        for i in range(side):
            score = source[i] + column[i]
            entry, top = (i, score) if score > top else (entry, top)
        for slot in range(slots):
            path[slot] = own[slot] + address(earlier)[entry * slots + slot]
