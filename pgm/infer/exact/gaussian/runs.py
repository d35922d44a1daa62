"""Sorts rows so that like ones are neighbours, to be the lanes of one elimination."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgm.arrays import Array, IntArray

#: How many numbers of a run should stay in cache, and the bounds on its lanes.
_CACHED, _FEWEST_LANES, _MOST_LANES = 1 << 12, 256, 1024
#: Rows stay where they are if like ones already come in stretches of this mean length.
_LONG_STRETCH = 256


@dataclass(eq=False)
class Runs:
    """Runs of rows with equal keys.

    Attributes:
        table: (runs, 3) the key, first position and end position of each.
        order: The row at each position, or None if rows have not moved.
        lanes: The length of the longest.
    """

    table: IntArray
    order: IntArray | None
    lanes: int

    def sorted(self, array: Array) -> Array:
        """A contiguous array whose last axis, of rows, is by position."""
        return np.ascontiguousarray(array) if self.order is None else array.take(self.order, -1)

    def restored(self, array: Array, axis: int = -1) -> Array:
        """Undo `sorted`."""
        return array if self.order is None else array.take(self.positions, axis)

    @cached_property
    def positions(self) -> IntArray:
        """That of each row, if rows have moved."""
        assert self.order is not None
        positions = np.empty_like(self.order)
        positions[self.order] = np.arange(len(positions))
        return positions

    def by_row(self, array: Array) -> Array:
        """(any, rows) from (runs, any)."""
        return self.restored(np.repeat(array.T, self.table[:, 2] - self.table[:, 1], axis=1))


def _lanes(columns: int) -> int:
    """How many rows a run may have, for all of their `columns` to stay in cache."""
    return min(max(_CACHED // columns // 32 * 32, _FEWEST_LANES), _MOST_LANES)


def even_runs(rows: int, columns: int) -> Runs:
    """Those of rows whose keys are all zero."""
    lanes = _lanes(columns)
    if 0 < rows <= lanes + lanes // 2:
        return Runs(np.array([[0, 0, rows]]), None, rows)
    table = np.add.outer(np.arange(0, rows, lanes), [0, 0, lanes]).clip(max=[0, rows, rows])
    return Runs(table, None, lanes)


def find_runs(keys: IntArray, columns: int) -> Runs:
    if not np.count_nonzero(keys):
        return even_runs(len(keys), columns)
    lanes = _lanes(columns)
    order, starts = None, np.flatnonzero(np.diff(keys, prepend=-1))
    if len(starts) > 1 + len(keys) // _LONG_STRETCH:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
    lengths = np.diff(starts, append=len(keys))
    pieces = -(-lengths // lanes)
    within = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    bounds = np.append(np.repeat(starts, pieces) + lanes * within, len(keys))
    runs = np.stack([keys[bounds[:-1]], bounds[:-1], bounds[1:]], axis=1)
    return Runs(runs, order, min(lanes, int(lengths.max(initial=1))))
