"""The moments of a mixture of Gaussians."""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.errors import DataError


def require_finite(moments: FloatArray, name: str) -> FloatArray:
    """Refuse second moments that overflowed, and so may be infinite or NaN in error."""
    if not np.isfinite(moments).all():
        raise DataError(
            f"The variances of {name} overflow, since its values or inputs spread over more than "
            "about 1e150. Rescale them, or make any sentinel among them a gap (NaN)."
        )
    return moments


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
        share, rest = (np.array([weights[live], before]) / self._masses[at])[..., None]
        gaps = means[live] - self.means[at]
        # From the heavier side, so that a far, light component leaves no rounding.
        self.means[at] = np.where(
            share < 0.5, self.means[at] + share * gaps, means[live] - rest * gaps
        )
        self.covariances[at[before == 0]] = 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            # Weighted first, since a light component's square alone may overflow.
            scaled = np.sqrt(share) * np.sqrt(rest) * gaps
            between = scaled[:, :, None] * scaled[:, None, :]
            mixed = rest[..., None] * self.covariances[at] + share[..., None] * added + between
        self.covariances[at] = require_finite(mixed, "a Gaussian mixture")
