"""The moments of a mixture of Gaussians."""

import numpy as np

from pgm.arrays import FloatArray, IntArray


class Mixture:
    """The moments of a mixture in each row, gathered a component at a time."""

    def __init__(self, rows: int, dim: int) -> None:
        self._masses = np.zeros(rows)
        self.means, self.covariances = np.zeros((rows, dim)), np.zeros((rows, dim, dim))

    def add(
        self,
        rows: slice,
        weights: FloatArray,
        means: FloatArray,
        covariances: FloatArray,
        which: IntArray,
    ) -> None:
        """Add a component whose covariance at each of `rows` is `covariances[which]`."""
        if not np.count_nonzero(self._masses[rows]):
            self._masses[rows], self.means[rows] = weights, means
            covariances.take(which, 0, self.covariances[rows], "clip")
            return
        live = np.flatnonzero(weights > 0)
        at, added = live + rows.start, covariances[which[live]]
        before = self._masses[at]
        self._masses[at] += weights[live]
        share, rest = weights[live] / self._masses[at], before / self._masses[at]
        gaps = means[live] - self.means[at]
        self.means[at] += share[:, None] * gaps
        added += rest[:, None, None] * (gaps[:, :, None] * gaps[:, None, :])
        self.covariances[at[before == 0]] = 0.0
        self.covariances[at] *= rest[:, None, None]
        self.covariances[at] += share[:, None, None] * added
