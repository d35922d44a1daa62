"""The room that a system's Kalman filter needs, and the calls to its kernels."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.infer.exact.gaussian.system import System
from pgm.kernels.gaussian.arrays import Parameters
from pgm.kernels.gaussian.atoms import judge_atoms
from pgm.kernels.gaussian.kalman_filter import FACTS, Slice, Updates, run_filter
from pgm.kernels.gaussian.kalman_smoother import smooth_covariances, smooth_means
from pgm.kernels.simd import LANES

#: `mild` of `run_filter`, unless an exact zero decides a rank.
_MILD = 1e6


def _aligned(count: int, noises: int, stride: int) -> FloatArray:
    """Empty arrays in which, unless they are too few to repay it, no vector spans cache lines."""
    size = count * noises * stride
    if size < 2048:
        return np.empty((count, noises, stride))
    spare = np.empty(size + LANES)
    skip = -(spare.ctypes.data // 8) % LANES
    return spare[skip : skip + size].reshape(count, noises, stride)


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


class Kalman:
    """A filter and smoother. `shape` is that of an update's array."""

    def __init__(self, system: System) -> None:
        self.slice = Slice(system.table, system.columns, system.carried, system.states)
        self.carried = carried = len(system.carried)
        self.shape = carried + system.own + 1, -(-(system.states + carried) // LANES) * LANES
        self._mild = 0.0 if system.diffuse else _MILD

    def forward(
        self,
        parameters: Parameters,
        sets: IntArray,
        values: FloatArray,
        patterns: IntArray,
        steps: IntArray,
        message: FloatArray | None,
    ) -> Segment:
        """Filter some rows, given the message of the row before."""
        (noises, stride), states, empty = self.shape, self.slice.states, np.empty
        count, carried, singular = len(steps), self.carried, parameters.singular
        updates = Updates(
            empty((count + 2, FACTS + 2 * states), np.int64),
            empty((count + 2, 2)),
            _aligned(count + 2, noises, stride),
            empty((count + 2, noises), np.int8),
            empty((count + 2, carried, carried + 1)),
        )
        message = np.zeros((carried + 2, carried + 1)) if message is None else message.copy()
        chosen, table, means = empty(count, np.int64), empty(count), empty((count + 1, stride))
        residuals = empty((count * singular, states))
        made = run_filter(
            self.slice, parameters.values, parameters.cancelled, 0.0 if singular else self._mild,
            sets, values, patterns, steps, updates, empty((len(sets), 2), np.int64), empty(noises),
            empty(noises, np.int64), message, chosen, means, residuals, table,
        )  # fmt: skip
        if singular:
            judge_atoms(
                self.slice, parameters.values, sets, values, steps, updates, chosen, means,
                residuals, message[-1], empty(states), table,
            )  # fmt: skip
        return Segment(updates, made, chosen, means, table, message)

    def paths(
        self, segment: Segment, last: BoolArray, messages: FloatArray, noise: FloatArray
    ) -> FloatArray:
        """(paths, rows, padded columns) draws, or smoothed means if `noise` is empty."""
        paths, states = np.empty((len(messages), len(last), self.shape[1])), self.slice.states
        smooth_means(
            states, segment.updates, segment.chosen, last, segment.means, noise, messages, paths
        )
        return paths

    def covariances(
        self, segment: Segment, last: BoolArray, columns: range, roots: FloatArray, cancelled: float
    ) -> tuple[FloatArray, IntArray]:
        """The distinct covariances of some columns, and the one of each row."""
        covariances = np.empty((len(last) + LANES, len(columns), len(columns)))
        which, noises = np.empty(len(last), dtype=np.int64), self.shape[0]
        work = _aligned(1, *self.shape)[0]
        work.fill(0.0)
        count = smooth_covariances(
            self.slice.states, cancelled, segment.updates, segment.chosen, last, columns.start,
            roots, work, np.empty(noises), np.empty(noises, np.int64), covariances, which,
        )  # fmt: skip
        return covariances[:count], which
