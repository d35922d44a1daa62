"""Runs the steps of sequences eight abreast, where one step is too small to fill a vector.

The rows are cut into eight stretches, one for each lane. A lane cannot know the message at the
start of its stretch, so it guesses: it takes what the previous stretch's last few steps make of a
flat message. A chain that forgets makes the guess exact to rounding. That is checked against the
true message, and if it fails the caller runs the steps one by one. See `rows` for the layout.
"""

from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.kernels.compiler import inlined, kernel, subroutine
from pgm.kernels.contract import run_plain
from pgm.kernels.instructions import (
    BACKWARD,
    FIXED,
    FIXED_ADJOINT,
    FIXED_SIZE,
    LEARNS,
    MAX_ADJOINT,
    ROOT,
    SEED,
    VARYING,
    VARYING_ADJOINT,
)
from pgm.kernels.rows import LEAST_POSTERIOR, LEAST_STEP, MESSAGE_FLOOR, Feed, Loaded
from pgm.kernels.simd import (
    LANES,
    address,
    any_below,
    counters,
    gather,
    load,
    scatter,
    shifted,
    splat,
    store,
    zero_below,
)

#: The largest relative error in any entry of a guessed message.
_TOLERANCE = 1e-12


@inlined
def _copy(source: Any, target: Any, entries: int) -> None:
    for at in range(0, entries * LANES, LANES):
        store(target, at, load(source, at))


@subroutine
def _change_phase(loaded: Loaded, counts: Any, lane: int, old: Any, new: int) -> None:
    """Move one lane's adjoints into the counts of its old phase, and load the new one's tables."""
    header, size = loaded.header, loaded.header[FIXED_SIZE]
    values = shifted(address(loaded.buffer), header[FIXED] + lane)
    adjoints = shifted(address(loaded.buffer), header[FIXED_ADJOINT] + lane)
    for entry in range(size * header[LEARNS]):
        if old >= 0:
            counts[old * size + entry] += values[entry * LANES] * adjoints[entry * LANES]
        adjoints[entry * LANES] = 0.0
    for entry in range(size):
        values[entry * LANES] = loaded.fixed[new, entry]


@inlined
def _fill(values: Any, feed: Feed, first: int, stretch: int, lanes: int) -> None:
    """Write the inputs of rows `first`, `first + stretch`, ..., from just after the message."""
    rows, at = len(feed.totals), len(feed.tables) * LANES
    for entry in range(len(feed.tables)):
        store(
            values,
            entry * LANES,
            gather(address(feed.tables), entry * rows + first, stretch, lanes, 1.0),
        )
    for variable in range(len(feed.watched)):
        for lane in range(LANES):
            seen = (
                address(feed.codes)[variable * rows + first + lane * stretch]
                if lane < lanes
                else -1
            )
            for state in range(address(feed.watched)[variable]):
                values[at + state * LANES + lane] = 1.0 if seen < 0 or seen == state else 0.0
        at += address(feed.watched)[variable] * LANES
    for gate in range(len(feed.gates)):
        store(values, at + gate * LANES, splat(1.0))


@subroutine
def _is_one_run(feed: Feed) -> bool:
    """Whether the rows are one stretch of one sequence, so that lanes differ only at its ends."""
    rows = len(feed.steps)
    return bool(feed.steps[rows - 1] - feed.steps[0] == rows - 1 and not feed.last[0])


@subroutine
def _agree(guessed: FloatArray, found: FloatArray, lane: int, other: int) -> bool:
    for entry in range(len(guessed)):
        if not abs(guessed[entry, lane] - found[entry, other]) <= _TOLERANCE * guessed[entry, lane]:
            return False
    return True


@subroutine
def _run_forward(
    loaded: Loaded,
    feed: Feed,
    start: FloatArray,
    carried: FloatArray,
    message: FloatArray,
    frames: FloatArray,
    begin: Any,
) -> float:
    """Run every stretch from its step `begin`. Returns as `sweep_forward`."""
    code, pool, header, buffer, fixed = loaded
    entries, size, rows, stretch = address(buffer), len(start), len(feed.totals), len(frames)
    values, root = shifted(entries, header[VARYING]), shifted(entries, header[ROOT])
    phases, least, steps, kept = counters(), 1.0, address(feed.steps), frames.shape[1]
    one_run = _is_one_run(feed)
    for lane in range(LANES):
        phases[lane] = -1
    _copy(address(carried), values, size)
    for step in range(begin, stretch):
        lanes = LANES if step + (LANES - 1) * stretch < rows else LANES - 1
        for lane in range(0 if one_run and step >= begin + len(fixed) else lanes):
            phase = min(steps[step + lane * stretch], len(fixed) - 1)
            if phase != phases[lane]:
                _change_phase(loaded, entries, lane, np.int64(-1), phase)
                phases[lane] = phase
            if steps[step + lane * stretch] == 0:
                for entry in range(size):
                    values[entry * LANES + lane] = start[entry]
        _fill(shifted(values, size * LANES), feed, step, stretch, lanes)
        run_plain(address(code), address(pool), entries, np.int64(0), header[BACKWARD])
        _copy(values, shifted(address(frames), step * kept * LANES), kept)
        total = splat(0.0)
        for at in range(0, size * LANES, LANES):
            total = total + load(root, at)
        if any_below(total, splat(LEAST_STEP), lanes) or any_below(
            splat(MAX_ADJOINT), total, lanes
        ):
            return -1.0
        scatter(address(feed.totals), step, stretch, lanes, total)
        inverse = splat(1.0) / total
        for at in range(0, size * LANES, LANES):
            share = load(root, at) * inverse + splat(MESSAGE_FLOOR)
            least = 0.0 if any_below(share, splat(LEAST_POSTERIOR), lanes) else least
            store(values, at, share)
        if step + (LANES - 1) * stretch == rows - 1:
            for entry in range(size):
                message[entry] = values[entry * LANES + LANES - 1]
    _copy(values, address(carried), size)
    return least


@kernel
def forward_abreast(
    loaded: Loaded,
    feed: Feed,
    start: FloatArray,
    message: FloatArray,
    frames: FloatArray,
    overlap: int,
) -> float:
    """As `sweep_forward`, with (stretch, kept, lanes) `frames`. Returns -2 if a guess was wrong."""
    size, stretch = len(start), len(frames)
    carried, guessed = np.ones((size, LANES)), np.empty((size, LANES))
    outgoing = np.empty(size)
    if _run_forward(loaded, feed, start, carried, outgoing, frames, stretch - overlap) < 0:
        return -1.0
    for entry in range(size):
        for lane in range(LANES):
            guessed[entry, lane] = carried[entry, lane - 1] if lane else message[entry]
    _copy(address(guessed), address(carried), size)
    least = _run_forward(loaded, feed, start, carried, outgoing, frames, np.int64(0))
    for lane in range(1, LANES):
        if (
            least >= 0
            and feed.steps[lane * stretch]
            and not _agree(guessed, carried, lane, lane - 1)
        ):
            return -2.0
    for entry in range(size):
        message[entry] = outgoing[entry]
    return least


@subroutine
def _run_backward(
    loaded: Loaded,
    feed: Feed,
    carried: FloatArray,
    message: FloatArray,
    frames: FloatArray,
    counts: FloatArray,
    end: int,
    record: Any,
) -> bool:
    """Run every stretch back from before its step `end`. Returns as `sweep_backward`."""
    code, pool, header, buffer, fixed = loaded
    entries, size, rows, stretch = address(buffer), len(message), len(feed.totals), len(frames)
    values, adjoints = shifted(entries, header[VARYING]), shifted(entries, header[VARYING_ADJOINT])
    seed, tables, kept = shifted(entries, header[SEED]), len(feed.tables), frames.shape[1]
    gates = shifted(values, (size + tables + feed.watched.sum()) * LANES)
    phases, steps, one_run = counters(), address(feed.steps), _is_one_run(feed)
    weight = splat(feed.weights[0])
    for lane in range(LANES):
        phases[lane] = len(fixed) - 1
        _change_phase(loaded, address(counts), lane, np.int64(-1), phases[lane])
    _copy(address(carried), adjoints, size)
    for step in range(end - 1, -1, -1):
        lanes = LANES if step + (LANES - 1) * stretch < rows else LANES - 1
        for lane in range(0 if one_run and len(fixed) <= step < stretch - LANES else lanes):
            row = step + lane * stretch
            phase = min(steps[row], len(fixed) - 1)
            if phase != phases[lane]:
                _change_phase(loaded, address(counts), lane, phases[lane] if record else -1, phase)
                phases[lane] = phase
            if feed.last[row] or row == rows - 1:
                for entry in range(size):
                    adjoints[entry * LANES + lane] = (
                        feed.weights[row] if feed.last[row] else message[entry]
                    )
        _copy(shifted(address(frames), step * kept * LANES), values, kept)
        if kept == size:
            _fill(shifted(values, size * LANES), feed, step, stretch, lanes)
            run_plain(address(code), address(pool), entries, np.int64(0), header[BACKWARD])
        if not one_run:
            weight = gather(address(feed.weights), step, stretch, lanes, 0.0)
        inverse = splat(1.0) / gather(address(feed.totals), step, stretch, lanes, np.inf)
        for at in range(0, size * LANES, LANES):
            if any_below(weight * splat(MAX_ADJOINT), load(adjoints, at), lanes):
                return False
            store(seed, at, load(adjoints, at) * inverse)
        for gate in range(len(feed.gates)):
            for lane in range(lanes):
                gates[gate * LANES + lane] = feed.gates[gate, step + lane * stretch]
        run_plain(address(code), address(pool), entries, header[BACKWARD], len(code))
        for entry in range((tables + len(feed.marginals)) * record):
            at = (size + entry) * LANES
            mass = zero_below(
                load(values, at) * load(adjoints, at), weight * splat(LEAST_POSTERIOR)
            )
            if entry < tables:
                scatter(address(feed.tables), entry * rows + step, stretch, lanes, mass)
            else:
                scatter(
                    address(feed.marginals), (entry - tables) * rows + step, stretch, lanes, mass
                )
    _copy(adjoints, address(carried), size)
    for lane in range(LANES * record):
        _change_phase(loaded, address(counts), lane, phases[lane], phases[lane])
    return True


@kernel
def backward_abreast(
    loaded: Loaded,
    feed: Feed,
    message: FloatArray,
    frames: FloatArray,
    counts: FloatArray,
    overlap: int,
) -> bool:
    """As `sweep_backward`, but False also if a guess was wrong."""
    size, stretch = len(message), len(frames)
    carried, guessed = np.empty((size, LANES)), np.zeros((size, LANES))
    for entry in range(size):
        for lane in range(LANES):
            carried[entry, lane] = feed.weights[min(lane * stretch + overlap, len(feed.totals)) - 1]
    if not _run_backward(loaded, feed, carried, message, frames, counts, overlap, np.bool_(False)):
        return False
    for entry in range(size):
        for lane in range(LANES - 1):
            guessed[entry, lane] = carried[entry, lane + 1]
    _copy(address(guessed), address(carried), size)
    if not _run_backward(loaded, feed, carried, message, frames, counts, stretch, np.bool_(True)):
        return False
    for lane in range(LANES - 1):
        if feed.steps[(lane + 1) * stretch] and not _agree(guessed, carried, lane, lane + 1):
            return False
    for entry in range(size):
        message[entry] = carried[entry, 0]
    return True
