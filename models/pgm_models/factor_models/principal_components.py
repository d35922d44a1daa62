"""Principal component analysis."""

from numbers import Integral, Real
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm_models.common.estimator import Floats, RandomState
from pgm_models.common.fitted import Attribute
from pgm_models.factor_models.estimators import (
    Projection,
    factor_count,
    principal_axes,
    scaled_rows,
)
from pgm_models.factor_models.graphs import probabilistic_pca


class PCA(Projection):
    """The zero-noise limit of `ProbabilisticPCA`: a projection, with no likelihood and no gaps.

    Args:
        n_components: A count, or a share of the variance below 1 to be exceeded. None keeps all.
        svd_solver, random_state: As in scikit-learn, but the decomposition is always exact.

    Attributes:
        components_: (components, columns) orthonormal axes.
        explained_variance_: The variance along each, with divisor N - 1 as in scikit-learn.
        explained_variance_ratio_: Its share of the total.
        noise_variance_: The mean variance along the axes that were dropped.
    """

    _allows_gaps = False
    _allows_sparse = True

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the axes of (rows, columns) data. `y` is ignored."""
        values = self._matrix(X, reset=True)
        asked: Any = min(values.shape) if self.n_components is None else self.n_components
        mean, rows = scaled_rows(values, None)
        variances, axes = principal_axes(rows)
        shares = variances / (variances.sum() or 1.0)
        if isinstance(asked, Real) and not isinstance(asked, Integral) and 0 < float(asked) < 1:
            asked = min(np.searchsorted(shares.cumsum(), float(asked), "right") + 1, len(shares))
        count = self.n_components_ = factor_count(asked, values)
        variances = variances * len(values) / max(len(values) - 1, 1)
        self._axes, self._variances, self.n_samples_ = axes[:count], variances[:count], len(values)
        self.explained_variance_ratio_ = shares[:count]
        self.singular_values_ = np.sqrt(self._variances * (len(values) - 1))
        self.noise_variance_ = float(variances[count:].sum() / max(len(variances) - count, 1))
        loadings = self._axes.T * np.sqrt(self._variances)
        graph = probabilistic_pca(count, len(mean), loadings=loadings, means=mean, noise=0)
        self.model_, self.n_iter_ = pgm.Model(graph), 1
        return self

    def _as_axes(self, loadings: Floats) -> Floats:
        return self._axes

    def _as_loadings(self, axes: ArrayLike) -> Floats:
        values = np.array(pgm.data.floats("components_", axes))
        if values.shape != self._axes.shape or not np.isfinite(values).all():
            raise pgm.ModelError(f"`components_` needs finite numbers of shape {self._axes.shape}.")
        self._axes = values
        return np.asarray(values.T * np.sqrt(self._variances))

    mean_ = Attribute("y.mean")
    components_ = Attribute("y.weights", _as_axes, _as_loadings)

    @property
    def explained_variance_(self) -> Floats:
        return self._variances

    @property
    def _units(self) -> Floats | float:
        spreads = np.sqrt(self.explained_variance_)
        return np.where(spreads > 1e-12 * spreads[0], spreads, 1.0) if self.whiten else 1.0

    def transform(self, X: Any) -> Floats:
        """(rows, components) coordinates along the axes. Whitened, they are the model's `x`."""
        return np.asarray((self._matrix(X) - self.mean_) @ self.components_.T / self._units)

    def inverse_transform(self, X: Any) -> Floats:
        """(rows, columns) the points with these coordinates."""
        return np.asarray((self._scores(X) * self._units) @ self.components_ + self.mean_)

    @property
    def _with_noise(self) -> "pgm.JunctionTree":
        """The probabilistic PCA whose noise is `noise_variance_`."""
        model, noise = self.model_, self.noise_variance_
        loadings = self._axes.T * np.sqrt((self._variances - noise).clip(0))
        return pgm.JunctionTree(
            model.with_parameters({"y.weights": loadings, "y.covariance": noise})
        )

    def get_covariance(self) -> Floats:
        """The (columns, columns) covariance of the kept axes and `noise_variance_`."""
        return np.asarray(self._with_noise.query()["y"].covariance)

    def score_samples(self, X: Any) -> Floats:
        """Each row's log density under that covariance, as in scikit-learn."""
        return np.asarray(self._with_noise.log_likelihoods({"y": self._matrix(X)}))

    def score(self, X: Any, y: Any = None) -> float:
        """Their mean."""
        return float(self.score_samples(X).mean())

    def log_likelihood(self, X: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise pgm.UnsupportedError(
            "PCA has no likelihood: with no noise, a point off its subspace is impossible. Use "
            "ProbabilisticPCA."
        )
