"""Kernel density estimation, as a mixture with one component for each point."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm_models.common.estimator import MAX_ITER, TOL, Floats, Frame, RandomState
from pgm_models.common.supervised import row_weights
from pgm_models.mixtures.estimators import GaussianComponents
from pgm_models.mixtures.graphs import kernel_density

#: Leave-one-out evidence is built for this many pairs of points at a time.
_PAIRS_PER_CHUNK = 1 << 22
#: A direction with less than this share of its columns' spread holds only rounding.
_FLAT = 1e-6


class KernelDensity(GaussianComponents):
    """A spherical Gaussian on each training row. Scale the columns first if their units differ.

    If nearly every row has an exact copy, the leave-one-out likelihood has no maximum, and the fit
    warns that the variance is at its floor. Give a `bandwidth` instead. Weights count as copies
    only if all are whole.

    Args:
        bandwidth: The kernels' standard deviation, or "loo" for the one that maximizes the
            leave-one-out likelihood. That takes time in the square of the rows, and leaves out
            directions in which they do not vary, such as a constant column. "scott" and
            "silverman" are scikit-learn's rules, which suit columns of unit variance.
        kernel: Only "gaussian".
        random_state: Seeds `sample`.

    Attributes:
        history_: With "loo", the leave-one-out log-likelihood after each update.
    """

    n_init = 1

    def __init__(
        self,
        bandwidth: float | str = "loo",
        *,
        kernel: str = "gaussian",
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        random_state: RandomState = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Put a kernel on each row. Only rows that are scored later may have gaps."""
        points = self._matrix(X, reset=True)
        remedy = "A kernel needs a whole row, with no NaN. Fill the gap, or use GaussianMixture."
        self._refuse_cells(points, np.isnan(points), remedy)
        if self.kernel != "gaussian":
            raise pgm.DataError(f"`kernel` can only be 'gaussian', not {self.kernel!r}.")
        weights = row_weights(sample_weight, len(points))
        points, weights = points[weights > 0], weights[weights > 0]
        (rows, dim), total, width = points.shape, weights.sum(), self.bandwidth
        are_copies = not (weights % 1).any()
        count = total if are_copies else rows
        if isinstance(width, str) and width in ("scott", "silverman"):
            width = (count * (1 if width == "scott" else (dim + 2) / 4)) ** (-1 / (dim + 4))
        if isinstance(width, int | float | np.number) and 0 < width < np.inf:
            graph = kernel_density(points, pgm.Parameter(width**2, frozen=True), weights / total)
            self.model_, self.n_iter_ = pgm.Model(graph), 0
            return self
        if width != "loo":
            raise pgm.DataError(
                f"`bandwidth` is a positive number, 'loo', 'scott' or 'silverman', not {width!r}."
            )
        if rows < 2:
            raise pgm.DataError("Cannot leave one out of n_samples=1 rows. Give a `bandwidth`.")
        spanned, shares = _in_own_span(points), weights / total
        variances = shares @ (spanned - shares @ spanned) ** 2
        scott = (variances.mean() or 1.0) * count ** (-2 / (len(variances) + 4))
        graph = kernel_density(spanned, scott, shares)
        chunks = partial(_leaving_one_out, spanned, weights, are_copies)
        before = self._kept
        try:
            return self._run_em(graph, chunks, weights="weight")
        finally:
            if self._kept is not before:
                variance = self.model_.parameters["y.covariance"].item()
                self.model_ = pgm.Model(kernel_density(points, variance, shares))

    @property
    def bandwidth_(self) -> float:
        return float(np.sqrt(self.model_.parameters["y.covariance"].item()))


def _in_own_span(points: Floats) -> Floats:
    """The points at the same distances, without the directions in which they do not vary.

    Along those the likelihood grows without bound as the kernels shrink.
    """
    if not (varies := np.ptp(points, axis=0) > 0).any():
        return points
    kept = points[:, varies]
    centred = kept - kept.mean(axis=0)
    rank = np.linalg.matrix_rank(centred / np.linalg.norm(centred, axis=0), tol=_FLAT)
    # Any n points lie in n - 1 directions, which the next one will leave.
    if rank == kept.shape[1] or rank >= len(np.unique(kept, axis=0)) - 1:
        return kept
    return np.asarray(centred @ np.linalg.svd(centred, full_matrices=False)[2][:rank].T)


def _leaving_one_out(points: Floats, weights: Floats, are_copies: bool) -> Iterator[Frame]:
    """The points, each with soft evidence that rules out its own kernel, or one copy of it."""
    count, shares = len(points), weights / weights.sum()
    step = max(_PAIRS_PER_CHUNK // count, 1)
    for first in range(0, count, step):
        rows = np.arange(first, min(first + step, count))
        others = np.ones((len(rows), count))
        others[rows - first, rows] = 1 - 1 / weights[rows] if are_copies else 0.0
        yield {"y": points[rows], "z": others / (others @ shares)[:, None], "weight": weights[rows]}
