"""Canonical correlation analysis."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm_models.common.estimator import MAX_ITER, TOL, Floats, RandomState
from pgm_models.common.supervised import distinct_rows, row_weights
from pgm_models.factor_models.estimators import LEAST_NOISE, Projection, factor_count, scaled_rows
from pgm_models.factor_models.graphs import cca


def _canonical(covariance: Floats, split: int) -> tuple[Floats, Floats, Floats]:
    """The canonical correlations of two blocks, and each block's (columns, pairs) directions."""
    whiteners = []
    for block in (covariance[:split, :split], covariance[split:, split:]):
        spreads = np.sqrt(np.where(np.diag(block) > 0, np.diag(block), 1.0))
        variances, axes = np.linalg.eigh(block / np.outer(spreads, spreads))
        whiteners.append(axes / np.sqrt(variances.clip(1e-12)) / spreads[:, None])
    cross = whiteners[0].T @ covariance[:split, split:] @ whiteners[1]
    left, correlations, right = np.linalg.svd(cross, full_matrices=False)
    first, second = whiteners[0] @ left, whiteners[1] @ right.T
    standardized = first * np.sqrt(np.diag(covariance)[:split, None])
    signs = np.where(standardized.max(axis=0) >= -standardized.min(axis=0), 1.0, -1.0)
    return correlations.clip(0, 1), first * signs, second * signs


class CCA(Projection):
    """Probabilistic canonical correlation analysis of two sets of columns, `X` and `y`.

    EM starts from the classical solution, which on complete data is already the maximum. NaN
    cells are integrated out.
    """

    _observed = "y0"

    def __init__(
        self,
        n_components: int = 1,
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 1,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _views(self, X: Any, y: Any, reset: bool = False) -> dict[str, Floats]:
        first = self._matrix(X, reset=reset)
        if y is None:
            raise pgm.DataError("CCA requires y to be passed, but the target y is None.")
        second = pgm.data.numbers("y", y)
        if len(second) != len(first):
            raise pgm.DataError(f"`X` has {len(first)} rows and `y` {len(second)}. Pair them up.")
        return {"y0": first, "y1": second}

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to two (rows, columns) arrays with NaN for gaps."""
        views = self._views(X, y, reset=True)
        count = min(factor_count(self.n_components, view) for view in views.values())
        graph = cca(count, [view.shape[1] for view in views.values()])
        data = pgm.encode(graph, views, weights=sample_weight)
        # With few rows the fit is degenerate, and rounding must not tell copies from weights.
        weights = row_weights(data.weights, data.rows)
        views["y0"], views["y1"], weights = distinct_rows(views["y0"], views["y1"], weights)
        mean, rows = scaled_rows(np.hstack([*views.values()]), weights)
        covariance, split = rows.T @ rows, self.n_features_in_
        variances = np.diag(covariance)
        covariance = covariance + np.diag(np.where(variances > 0, 1e-12 * variances, LEAST_NOISE))
        correlations, *directions = _canonical(covariance, split)
        roots, start = np.sqrt(correlations[:count].clip(0, 1 - LEAST_NOISE)), {}
        for name, at, own in zip(
            views, [slice(split), slice(split, None)], directions, strict=True
        ):
            loadings = covariance[at, at] @ own[:, :count] * roots
            start[f"{name}.mean"], start[f"{name}.weights"] = mean[at], loadings
            start[f"{name}.covariance"] = covariance[at, at] - loadings @ loadings.T
        return self._run_em(pgm.Model(graph, start), views, weights=weights)

    def _pairs(self) -> list[Floats]:
        implied = self._engine.query()["y0", "y1"].covariance
        return [
            part[..., : self._n_features_out] for part in _canonical(implied, self.n_features_in_)
        ]

    @property
    def correlations_(self) -> Floats:
        """(components,) the canonical correlations, falling."""
        return self._pairs()[0]

    @property
    def x_weights_(self) -> Floats:
        """(columns of X, components) directions whose variates have unit variance."""
        return self._pairs()[1]

    @property
    def y_weights_(self) -> Floats:
        """(columns of y, components)."""
        return self._pairs()[2]

    @property
    def n_parameters_(self) -> int:
        return super().n_parameters_ - self._n_features_out**2

    def transform(self, X: Any, y: Any = None) -> Floats | tuple[Floats, Floats]:
        """The canonical variates of `X`, or of both. A gap takes its mean given its own set."""
        views = {"y0": self._matrix(X)} if y is None else self._views(X, y)
        variates = [
            (
                self._engine.query_cases({name: view})[name].mean
                - self.model_.parameters[f"{name}.mean"]
            )
            @ own
            for (name, view), own in zip(views.items(), self._pairs()[1:], strict=False)
        ]
        return variates[0] if y is None else (variates[0], variates[1])

    def fit_transform(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Any:
        """Fit, and return the variates of both sets, as scikit-learn's CCA does."""
        return self.fit(X, y, sample_weight).transform(X, y)

    def predict(self, X: Any) -> Floats:
        """The mean of `y` given each row of `X`; (rows,) if `y` has one column."""
        means: Floats = self._engine.query_cases({"y0": self._matrix(X)})["y1"].mean
        return means[:, 0] if means.shape[1] == 1 else means

    def log_likelihood(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The total joint log density of the two sets."""
        return self._engine.expectations(self._views(X, y), weights=sample_weight).log_likelihood

    def score(self, X: Any, y: Any) -> float:
        """The mean joint log density of the rows."""
        return float(self._engine.log_likelihoods(self._views(X, y)).mean())
