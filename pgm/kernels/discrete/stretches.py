"""Runs many stretches of steps side by side, where one step is too small to fill the vectors.

A lane cannot know the message at the start of its stretch, so it guesses a flat one. A chain that
forgets soon makes the guess harmless, and only the first steps of each stretch are run twice. Each
guess is checked against the true message; if one fails, the caller runs the steps one by one.

The lanes share the fixed tables. A step whose lanes are in different phases runs once for each.
"""

from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.discrete.forward_backward import Inputs, Loaded, collect_counts, copy
from pgm.kernels.discrete.instructions import (
    BACKWARD,
    FIXED,
    FIXED_SIZE,
    LEAST_POSTERIOR,
    LEAST_STEP,
    MAX_ADJOINT,
    MESSAGE_FLOOR,
    PLAIN,
    ROOT,
    SEED,
    VARYING,
    VARYING_ADJOINT,
)
from pgm.kernels.discrete.sum_product import run_plain
from pgm.kernels.discrete.tiles import (
    STRETCHES,
    collect,
    collect_line,
    deal,
    lanes_before,
    mark_steps,
)
from pgm.kernels.simd import (
    LANES,
    address,
    any_below,
    counters,
    fma,
    load,
    maximum,
    shifted,
    splat,
    store,
    zero_below,
)

#: The largest relative error in any entry of a guessed message.
_TOLERANCE = 1e-12


class Lanes(NamedTuple):
    """Working arrays. All but `marks` have the lanes as their last axis.

    Attributes:
        frames: For each step and the one after, the incoming message and then the step's total.
        joined: Results summed over the phases of one step.
        shares: One in the lanes of the phase that is running, and zero in the others.
    """

    frames: FloatArray
    marks: BoolArray
    tile: FloatArray
    joined: FloatArray
    carried: FloatArray
    guessed: FloatArray
    shares: FloatArray
    weights: FloatArray


def new_lanes(given: Inputs, frames: FloatArray) -> Lanes:
    size, inputs = frames.shape[1] - 1, len(given.tables) + sum(given.watched.tolist())
    shapes = ((LANES, inputs), (size + inputs,), (size,), (size,), (), ())
    arrays = [np.empty((*shape, STRETCHES)) for shape in shapes]
    return Lanes(frames, np.empty(len(frames) - 1, dtype=bool), *arrays)


@subroutine
def _copy(source: Any, target: Any, entries: int) -> None:
    for at in range(0, entries * STRETCHES, STRETCHES):
        for lane in range(0, STRETCHES, LANES):
            store(target, at + lane, load(source, at + lane))


@subroutine
def _fill(target: Any, entries: int, value: float) -> None:
    for at in range(0, entries * STRETCHES, LANES):
        store(target, at, splat(value))


@subroutine
def _join(found: Any, shares: Any, joined: Any, entries: int) -> None:
    for at in range(0, entries * STRETCHES, LANES):
        store(joined, at, fma(load(found, at), load(shares, at % STRETCHES), load(joined, at)))


@subroutine
def _agree(found: Any, guessed: Any, entries: int, lanes: int) -> bool:
    for at in range(0, entries * STRETCHES, LANES):
        gap, allowed = load(found, at) - load(guessed, at), load(found, at) * splat(_TOLERANCE)
        if any_below(allowed, maximum(gap, splat(0.0) - gap), lanes - at % STRETCHES):
            return False
    return True


@subroutine
def _find_phases(given: Inputs, step: int, stretch: int, usual: int, phases: Any) -> None:
    for lane in range(STRETCHES):
        row = lane * stretch + step
        phases[lane] = min(given.steps[row], usual) if row < len(given.steps) else usual


@subroutine
def _take_phase(phases: Any, shares: Any) -> int:
    """Strike one phase from the lanes and return it, or -1 if none is left."""
    phase = -1
    for lane in range(STRETCHES):
        phase = max(phase, phases[lane])
    for lane in range(STRETCHES):
        shares[lane] = 1.0 if phases[lane] == phase else 0.0
        phases[lane] = -1 if phases[lane] == phase else phases[lane]
    return phase


@subroutine
def _load_phase(loaded: Loaded, phase: int) -> None:
    size, tables = loaded.header[FIXED_SIZE], shifted(address(loaded.buffer), loaded.header[FIXED])
    copy(shifted(address(loaded.fixed), phase * size), tables, size)


@subroutine
def _run_forward(
    loaded: Loaded, given: Inputs, start: FloatArray, work: Lanes, mending: Any
) -> tuple[float, int]:
    """Run from the messages in the buffer. If `mending`, stop where they meet the saved ones.

    Returns what `sweep_forward` would, and the number of steps run, or -1 if they did not meet.
    """
    code, pool, header, buffer, fixed = loaded
    entries, size, rows, stretch = address(buffer), len(start), len(given.steps), len(work.marks)
    values, inputs, usual = shifted(entries, header[VARYING]), work.tile.shape[1], len(fixed) - 1
    phases, least = counters(), 1.0
    _load_phase(loaded, usual)
    _fill(shifted(values, (size + inputs) * STRETCHES), len(given.gates), 1.0)
    for step in range(stretch + 1):
        frame, lanes = shifted(address(work.frames), step * (size + 1) * STRETCHES), STRETCHES
        if step + (STRETCHES - 1) * stretch >= rows:
            lanes = lanes_before(rows, step, stretch)
        marked = step < stretch and work.marks[step]
        for lane in range(lanes * marked):
            if given.steps[lane * stretch + step] == 0:
                for entry in range(size):
                    values[entry * STRETCHES + lane] = start[entry]
        if mending and _agree(values, frame, size, lanes_before(rows + 1, step, stretch)):
            return least, step
        _copy(values, frame, size)
        if step == stretch:
            break
        if step % LANES == 0:
            deal(given, step, stretch, work.tile, 2 * LANES - 1)
        dealt = shifted(address(work.tile), step % LANES * inputs * STRETCHES)
        _copy(dealt, shifted(values, size * STRETCHES), inputs)
        root = shifted(entries, header[ROOT])
        if marked:
            _find_phases(given, step, stretch, usual, phases)
            _fill(address(work.joined), size, 0.0)
            for _ in range(STRETCHES):
                phase = _take_phase(phases, address(work.shares))
                if phase < 0:
                    break
                _load_phase(loaded, phase)
                run_plain(address(code), address(pool), entries, 0, header[BACKWARD])
                _join(root, address(work.shares), address(work.joined), size)
            _load_phase(loaded, usual)
            root = address(work.joined)
        else:
            run_plain(address(code), address(pool), entries, 0, header[BACKWARD])
        for lane in range(0, STRETCHES, LANES):
            total, smallest = splat(0.0), splat(-1.0)
            for at in range(lane, size * STRETCHES, STRETCHES):
                total = total + load(root, at)
            if any_below(total, splat(LEAST_STEP), lanes - lane) or any_below(
                splat(MAX_ADJOINT), total, lanes - lane
            ):
                return -1.0, step
            # An idle lane may have any total, and must stay finite.
            total = maximum(total, splat(LEAST_STEP))
            store(frame, size * STRETCHES + lane, total)
            inverse = splat(1.0) / total
            for at in range(lane, size * STRETCHES, STRETCHES):
                share = fma(load(root, at), inverse, splat(MESSAGE_FLOOR))
                smallest = maximum(splat(0.0) - share, smallest)
                store(values, at, share)
            if any_below(splat(-LEAST_POSTERIOR), smallest, lanes - lane):
                least = 0.0
    return least, -1


@borrowing_kernel
def forward_stretches(
    loaded: Loaded, given: Inputs, start: FloatArray, message: FloatArray, work: Lanes
) -> tuple[float, int]:
    """As `sweep_forward`, with the steps that the chain took to forget, or -1 if it did not."""
    size, rows, stretch, frames = len(start), len(given.steps), len(work.marks), work.frames
    values, least, steps = shifted(address(loaded.buffer), loaded.header[VARYING]), 1.0, -1
    mark_steps(given, len(loaded.fixed), False, work.marks)
    for mending in (False, True):
        for entry in range(size):
            values[entry * STRETCHES] = message[entry]
            for lane in range(1, STRETCHES):
                guess = frames[stretch, entry, lane - 1] if mending else 1 / size
                values[entry * STRETCHES + lane] = guess
        found, steps = _run_forward(loaded, given, start, work, mending)
        least = min(least, found)
        if least < 0:
            return least, -1
    if steps < 0:
        return least, -1
    stride = (size + 1) * STRETCHES
    for step in range(0, stretch, LANES):
        totals = shifted(address(frames), step * stride + size * STRETCHES)
        collect_line(totals, stride, address(given.totals), rows, step, stretch)
    for entry in range(size):
        message[entry] = frames[(rows - 1) % stretch + 1, entry, (rows - 1) // stretch]
    return least, steps


@inlined
def _step_back(loaded: Loaded, given: Inputs, work: Lanes, step: int, shares: Any) -> bool:
    """Run one step both ways from the inputs in the buffer, for the lanes of `shares`."""
    code, pool, header, buffer, _ = loaded
    entries, size, stretch = address(buffer), len(work.carried), len(work.marks)
    gates = shifted(entries, header[VARYING] + len(work.joined) * STRETCHES)
    totals = shifted(address(work.frames), (step * (size + 1) + size) * STRETCHES)
    seed, carried = shifted(entries, header[SEED]), address(work.carried)
    for lane in range(0, STRETCHES, LANES):
        inverse, largest = load(shares, lane) / load(totals, lane), splat(0.0)
        for at in range(lane, size * STRETCHES, STRETCHES):
            largest = largest + load(carried, at)
            store(seed, at, load(carried, at) * inverse)
        if any_below(load(address(work.weights), lane) * splat(MAX_ADJOINT), largest, LANES):
            return False
    _fill(gates, len(given.gates), 1.0)
    run_plain(address(code), address(pool), entries, 0, header[BACKWARD])
    for gate in range(len(given.gates)):
        for lane in range(lanes_before(len(given.steps), step, stretch)):
            gates[gate * STRETCHES + lane] = given.gates[gate, lane * stretch + step]
    run_plain(address(code), address(pool), entries, header[BACKWARD], len(code))
    return True


@subroutine
def _run_backward(
    loaded: Loaded,
    given: Inputs,
    message: FloatArray,
    work: Lanes,
    counts: Any,
    end: int,
    record: Any,
) -> bool:
    """Run the carried adjoints back from before step `end`. Returns as `sweep_backward`."""
    header, entries, usual = loaded.header, address(loaded.buffer), len(loaded.fixed) - 1
    size, rows, stretch, inputs = (
        len(message),
        len(given.steps),
        len(work.marks),
        work.tile.shape[1],
    )
    values, shares, phases = shifted(entries, header[VARYING]), address(work.shares), counters()
    for lane in range(STRETCHES):
        row = lane * stretch + end - 1
        work.weights[lane] = given.weights[row] if row < rows else 0.0
        for entry in range(size * (row >= rows or not record)):
            work.carried[entry, lane] = work.weights[lane]
    _load_phase(loaded, usual)
    _fill(shares, 1, 1.0)
    for step in range(end - 1, -1, -1):
        if step % LANES == LANES - 1:
            deal(given, step - step % LANES, stretch, work.tile, -LANES)
        dealt = shifted(address(work.tile), step % LANES * inputs * STRETCHES)
        _copy(shifted(address(work.frames), step * (size + 1) * STRETCHES), values, size)
        _copy(dealt, shifted(values, size * STRETCHES), inputs)
        adjoints = shifted(entries, header[VARYING_ADJOINT])
        if work.marks[step]:
            for lane in range(lanes_before(rows, step, stretch)):
                row = lane * stretch + step
                weight = work.weights[lane] = given.weights[row]
                for entry in range(size * (given.last[row] or row == rows - 1)):
                    work.carried[entry, lane] = weight if given.last[row] else message[entry]
            _find_phases(given, step, stretch, usual, phases)
            _fill(address(work.joined), size + inputs, 0.0)
            for _ in range(STRETCHES):
                phase = _take_phase(phases, shares)
                if phase < 0:
                    break
                if phase != usual:
                    _change_phase(loaded, counts, usual, phase)
                if not _step_back(loaded, given, work, step, shares):
                    return False
                _join(adjoints, shares, address(work.joined), size + inputs)
                if phase != usual:
                    _change_phase(loaded, counts, phase, usual)
            _fill(shares, 1, 1.0)
            adjoints = address(work.joined)
        elif not _step_back(loaded, given, work, step, shares):
            return False
        _copy(adjoints, address(work.carried), size)
        if record:
            posteriors = (len(given.tables) + len(given.marginals)) * STRETCHES
            for lane in range(0, STRETCHES, LANES):
                least = load(address(work.weights), lane) * splat(LEAST_POSTERIOR)
                for at in range(lane, posteriors, STRETCHES):
                    mass = load(dealt, at) * load(adjoints, size * STRETCHES + at)
                    store(dealt, at, zero_below(mass, least))
            if step % LANES == 0:
                collect(work.tile, given, step, stretch)
    _change_phase(loaded, counts, usual, usual)
    return True


@subroutine
def _change_phase(loaded: Loaded, counts: Any, old: int, new: int) -> None:
    tally = shifted(counts, old * loaded.header[FIXED_SIZE])
    collect_counts(address(loaded.buffer), address(loaded.header), tally, PLAIN)
    _load_phase(loaded, new)


@borrowing_kernel
def backward_stretches(
    loaded: Loaded,
    given: Inputs,
    message: FloatArray,
    work: Lanes,
    counts: FloatArray,
    overlap: int,
) -> bool:
    """As `sweep_backward`, but False also if a guess from `overlap` steps was wrong."""
    size, rows, stretch = len(message), len(given.steps), len(work.marks)
    carried, guessed, end = work.carried, work.guessed, min(-(-overlap // LANES) * LANES, stretch)
    mark_steps(given, len(loaded.fixed), True, work.marks)
    for record in (False, True):
        for entry in range(counts.size):
            address(counts)[entry] = 0.0
        if not _run_backward(loaded, given, message, work, address(counts), end, record):
            return False
        for lane in range(STRETCHES):
            row = (lane + 1) * stretch
            for entry in range(size):
                if not record:
                    found = carried[entry, lane + 1] if row < rows else 0.0
                    carried[entry, lane] = guessed[entry, lane] = found
                elif row < rows and not given.last[row - 1]:
                    gap = abs(carried[entry, lane + 1] - guessed[entry, lane])
                    if not gap <= _TOLERANCE * guessed[entry, lane]:
                        return False
        end = stretch
    for entry in range(size):
        message[entry] = carried[entry, 0]
    return True
