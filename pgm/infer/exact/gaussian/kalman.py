"""The room that a system's Kalman filter needs, and the calls to its kernels."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, aligned
from pgm.infer.exact.gaussian.system import System
from pgm.kernels.gaussian.arrays import Parameters
from pgm.kernels.gaussian.atoms import judge_atoms
from pgm.kernels.gaussian.householder import BATCH
from pgm.kernels.gaussian.kalman_filter import run_filter
from pgm.kernels.gaussian.kalman_smoother import smooth_covariances, smooth_means
from pgm.kernels.gaussian.updates import (
    FACTS,
    FILTERED,
    FIRST,
    TEMPLATE,
    USES,
    WANTED,
    Slice,
    Updates,
)
from pgm.kernels.simd import LANES

NO_NOISE = np.empty((0, 0, 0))


def repays_tuning(rows: int, noises: int, vectors: int) -> bool:
    """Whether the code for mild steps is quicker, and worth compiling, for this much work."""
    return vectors > 1 and rows * noises * vectors >= 1 << 14


class Segment(NamedTuple):
    """The forward pass over some rows. See `run_filter`.

    The last line of `message` is the `carried_sizes` of `judge_atoms`.
    """

    updates: Updates
    made: int
    chosen: IntArray
    means: FloatArray
    log_densities: FloatArray
    message: FloatArray
    scratch: tuple[FloatArray, IntArray]


class Kalman:
    """A system's filter, for so many rows in all.

    Attributes:
        shape: That of an update's array.
        everything: All the columns that may be hidden.
        tuned: As in `run_filter`.
    """

    def __init__(self, system: System, rows: int) -> None:
        self.slice = Slice(system.table, system.columns, system.carried, system.states)
        self.carried = carried = len(system.carried)
        self.noises, vectors = carried + system.own, -(-(system.states + carried) // LANES)
        # Rows a power of two apart would crowd into a part of the cache.
        self.shape = self.noises + BATCH - 1, (vectors + (vectors % 8 == 0)) * LANES
        repaid = system.row_sets is None and repays_tuning(rows, self.noises, vectors)
        self.tuned = True if repaid else None
        self.everything, self._own = range(system.states), system.own
        self._marks: dict[range, IntArray] = system.kept.get(Kalman, dict)

    def updates(self, most: int) -> Updates:
        """Room for so many steps' updates."""
        size, (noises, stride) = FIRST + most, self.shape
        return Updates(
            np.empty((size, FACTS + 3 * self.slice.states), np.int64),
            np.empty((size, 2)),
            aligned(size, noises, stride, make=np.empty),
            np.empty((size, noises), np.int8),
            np.zeros((size, self.carried, self.carried + 1)),
        )

    def scratch(self, wanted: range) -> tuple[FloatArray, IntArray]:
        """The kernels' `room` and `marks`, for a pass that will smooth these columns."""
        if (marks := self._marks.get(wanted)) is None:
            marks, states = np.zeros((4, max(self.shape) + LANES), np.int64), self.slice.states
            marks[USES, : self._own] = marks[USES, self.slice.carried[:, 0] & -LANES] = FILTERED
            if wanted:
                marks[USES, wanted.start & -LANES : wanted.stop] = WANTED
                marks[USES, states & -LANES : states + self.carried] = WANTED
            self._marks[wanted] = marks
        return np.empty(marks.shape), marks.copy()

    def forward(
        self,
        parameters: Parameters,
        sets: IntArray,
        values: FloatArray,
        patterns: IntArray,
        steps: IntArray,
        message: FloatArray | None,
        updates: Updates,
        wanted: range,
        like: Segment | None = None,
    ) -> Segment:
        """Filter from the message of the row before, until the `updates` are full.

        `like` is a pass whose last template suits the first row, and which had the same `wanted`.
        """
        count, carried, singular = len(steps), self.carried, parameters.singular
        stride, states, empty = self.shape[1], self.slice.states, np.empty
        message = np.zeros((carried + 2, carried + 1)) if message is None else message.copy()
        chosen, table, means = empty(count, np.int64), empty(count), empty((count + 1, stride))
        residuals = empty((count * singular, states))
        if like is None:
            scratch = self.scratch(self.everything if singular else wanted)
        else:
            scratch = like.scratch[0].copy(), like.scratch[1].copy()
            for ours, theirs in zip(updates[:-1], like.updates, strict=False):
                ours[TEMPLATE] = theirs[TEMPLATE]
        done, made = run_filter(
            self.slice, parameters.values, parameters.cancelled, None if singular else self.tuned,
            0 if like else -1, sets, values, patterns, steps, updates,
            empty((len(sets), 2), np.int64), *scratch, message, chosen, means, residuals, table,
        )  # fmt: skip
        if done < count:
            chosen, table = chosen[:done], table[:done]
        if singular:
            judge_atoms(
                self.slice, parameters.values, sets, values, steps, updates, chosen, means,
                residuals, message[-1], empty(states), table,
            )  # fmt: skip
        return Segment(updates, made, chosen, means, table, message, scratch)


class Smoother:
    """A backward pass over some columns, which is given the segments from the last to the first."""

    def __init__(self, kalman: Kalman, columns: range, cancelled: float, paths: int = 1) -> None:
        self._kalman, self._columns, self._cancelled = kalman, columns, cancelled
        self._messages = np.zeros((paths, kalman.carried))
        size = kalman.carried
        self._roots, self._mild = np.zeros((2 + LANES, size, size)), True
        self._room, self._marks = kalman.scratch(columns)
        self._work = aligned(*kalman.shape)

    def paths(self, segment: Segment, last: BoolArray, noise: FloatArray = NO_NOISE) -> FloatArray:
        """(paths, rows, padded columns) draws, or smoothed means if there is no `noise`."""
        paths = np.empty((len(self._messages), len(last), self._kalman.shape[1]))
        smooth_means(
            self._kalman.slice.states, segment.updates, segment.chosen, last, segment.means, noise,
            self._marks, self._messages, paths,
        )  # fmt: skip
        return paths

    def covariances(self, segment: Segment, last: BoolArray) -> tuple[FloatArray, IntArray]:
        """The distinct covariances, and the one of each row."""
        size, which = len(self._columns), np.empty(len(last), dtype=np.int64)
        covariances = np.empty((len(last) + LANES, size, size))
        count, self._mild = smooth_covariances(
            self._kalman.slice.states, self._cancelled, segment.updates, segment.chosen, last,
            self._columns.start, self._kalman.tuned, self._mild, self._roots, self._work,
            self._room, self._marks, covariances, which,
        )  # fmt: skip
        return covariances[:count], which
