"""Kernel density estimation, as a mixture with one component for each point."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np

import pgm
from pgm_models.common.estimator import MAX_ITER, TOL, Floats, Frame, RandomState
from pgm_models.mixtures.estimators import GaussianComponents
from pgm_models.mixtures.graphs import kernel_density

#: Leave-one-out evidence is built for this many pairs of points at a time.
_PAIRS_PER_CHUNK = 1 << 22


class KernelDensity(GaussianComponents):
    """A spherical Gaussian on each training row. Scale the columns first if their units differ.

    Args:
        bandwidth: The kernels' standard deviation, or "loo" for the one that maximizes the
            leave-one-out likelihood. That takes time in the square of the rows.
        random_state: Seeds `sample`.

    Attributes:
        history_: With "loo", the leave-one-out log-likelihood after each update.
    """

    n_init = 1

    def __init__(
        self,
        bandwidth: float | str = "loo",
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        random_state: RandomState = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Put a kernel on each row. Only rows that are scored later may have gaps."""
        points = self._matrix(X, reset=True)
        remedy = "A kernel needs a whole row, with no NaN. Fill the gap, or use GaussianMixture."
        self._refuse_cells(points, np.isnan(points), remedy)
        rows, dim = points.shape
        if isinstance(self.bandwidth, int | float | np.number) and 0 < self.bandwidth < np.inf:
            variance = pgm.Parameter(self.bandwidth**2, frozen=True)
            self.model_, self.n_iter_ = pgm.Model(kernel_density(points, variance)), 0
            return self
        if self.bandwidth != "loo":
            raise pgm.DataError(
                f"`bandwidth` is a positive number or 'loo', not {self.bandwidth!r}."
            )
        if rows < 2:
            raise pgm.DataError("Cannot leave one out of n_samples=1 rows. Give a `bandwidth`.")
        scott = (points.var(axis=0).mean() or 1.0) * rows ** (-2 / (dim + 4))
        return self._run_em(kernel_density(points, scott), partial(_leaving_one_out, points))

    @property
    def bandwidth_(self) -> float:
        return float(np.sqrt(self._model.parameters["y.covariance"].item()))


def _leaving_one_out(points: Floats) -> Iterator[Frame]:
    """The points, each with soft evidence that rules out its own kernel."""
    count = len(points)
    step = max(_PAIRS_PER_CHUNK // count, 1)
    for first in range(0, count, step):
        rows = np.arange(first, min(first + step, count))
        others = np.where(rows[:, None] == np.arange(count), 0.0, count / (count - 1))
        yield {"y": points[rows], "z": others}
