"""Moves rows between `Inputs` and the lanes of a program that runs stretches side by side.

Lane `l` takes rows `l * stretch` onwards, and lanes past the last row idle. Rows move through a
(`LANES` steps, entries, `STRETCHES`) tile, so that each cache line of the inputs is touched once.
"""

from typing import Any

from pgm.arrays import BoolArray, FloatArray
from pgm.kernels.compiler import subroutine
from pgm.kernels.discrete.forward_backward import Inputs
from pgm.kernels.simd import LANES, address, prefetch, shifted, transpose

STRETCHES = 32


def stretch_length(rows: int) -> int:
    """An odd number of tiles, which spreads the lanes over the sets of the cache."""
    return (-(-rows // (STRETCHES * LANES)) | 1) * LANES


@subroutine
def lanes_before(row: int, step: int, stretch: int) -> int:
    """How many lanes are at a row before `row`."""
    return (row - step + stretch - 1) // stretch


@subroutine
def mark_steps(given: Inputs, phases: int, ends: Any, marks: BoolArray) -> None:
    """Mark the steps at which some lane starts, is in an early phase or, if `ends`, ends."""
    rows, stretch, early = len(given.steps), len(marks), max(phases - 1, 1)
    for step in range(stretch):
        marks[step] = ends and step == (rows - 1) % stretch
    for first in range(0, rows, stretch):
        steps, last = given.steps[first : first + stretch], given.last[first : first + stretch]
        for step in range(len(steps)):
            marks[step] |= (steps[step] < early) | (ends & last[step])


@subroutine
def _deal_line(
    line: Any, rows: int, step: int, stretch: int, tile: Any, stride: int, ahead: int
) -> None:
    for lane in range(0, STRETCHES, LANES):
        row = lane * stretch + step
        if row + (LANES - 1) * stretch + LANES <= rows:
            transpose(shifted(line, row), stretch, shifted(tile, lane), stride)
            for other in range(LANES):
                prefetch(line, row + other * stretch + ahead)
            continue
        for other in range(LANES):
            for later in range(LANES):
                at = row + other * stretch + later
                tile[later * stride + lane + other] = line[at] if at < rows else 1.0


@subroutine
def collect_line(tile: Any, stride: int, line: Any, rows: int, step: int, stretch: int) -> None:
    """Write one entry of a tile, whose steps are `stride` apart, back to its rows."""
    for lane in range(0, STRETCHES, LANES):
        row = lane * stretch + step
        if row + (LANES - 1) * stretch + LANES <= rows:
            transpose(shifted(tile, lane), stride, shifted(line, row), stretch)
            continue
        for other in range(LANES):
            for later in range(min(LANES, rows - row - other * stretch)):
                line[row + other * stretch + later] = tile[later * stride + lane + other]


@subroutine
def deal(given: Inputs, step: int, stretch: int, tile: FloatArray, ahead: Any) -> None:
    """Fill the tile with the tables and indicators of the steps from `step` on.

    The rows that lie `ahead` of those are prefetched.
    """
    rows, stride, target = len(given.steps), tile.shape[1] * STRETCHES, address(tile)
    for entry in range(len(given.tables)):
        _deal_line(
            shifted(address(given.tables), entry * rows), rows, step, stretch, target, stride, ahead
        )
        target = shifted(target, STRETCHES)
    for variable in range(len(given.watched)):
        codes = shifted(address(given.codes), variable * rows)
        for later in range(LANES):
            for lane in range(STRETCHES):
                row = lane * stretch + step + later
                seen, indicator = codes[row] if row < rows else -1, later * stride + lane
                for state in range(given.watched[variable]):
                    target[indicator + state * STRETCHES] = (
                        1.0 if (seen < 0) | (seen == state) else 0.0
                    )
        target = shifted(target, given.watched[variable] * STRETCHES)


@subroutine
def collect(tile: FloatArray, given: Inputs, step: int, stretch: int) -> None:
    """Write a tile of posteriors to the inputs' tables and marginals."""
    rows, stride, tables = len(given.steps), tile.shape[1] * STRETCHES, len(given.tables)
    for entry in range(tables + len(given.marginals)):
        if entry < tables:
            line = shifted(address(given.tables), entry * rows)
        else:
            line = shifted(address(given.marginals), (entry - tables) * rows)
        collect_line(shifted(address(tile), entry * STRETCHES), stride, line, rows, step, stretch)
