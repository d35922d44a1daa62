"""Gaussian mixtures, and what every estimator with one hidden class shares."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    CaseEstimator,
    Floats,
    Frame,
    RandomState,
    component_count,
    row_count,
)
from pgm_models.mixtures.graphs import COVARIANCE_AXES, Given, gaussian_mixture


class MixtureEstimator(CaseEstimator):
    """A density whose graph starts with the class of each row."""

    @property
    def weights_(self) -> Floats:
        """(components,) the probability of each class."""
        return np.asarray(self._model.sets(0)["probabilities"][0])

    def predict_proba(self, X: Any) -> Floats:
        """(rows, components) the posterior of each row's class."""
        return np.asarray(self._engine.query_cases(self._frame(X))[self._model.variables[0].name])

    def predict(self, X: Any) -> NDArray[np.intp]:
        """The most probable class of each row."""
        return np.asarray(self.predict_proba(X).argmax(axis=1))

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.intp]:
        return self.fit(X, sample_weight=sample_weight).predict(X)


class GaussianComponents(CaseEstimator):
    """The questions that a mixture of Gaussians answers."""

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[Floats, NDArray[np.intp]]:
        """(n_samples, columns) draws, and the component of each."""
        draws = self._draws(n_samples, random_state)
        return np.reshape(draws["y"], (n_samples, -1)), np.asarray(draws["z"]).astype(np.intp)

    def novelty(self, X: Any) -> Floats:
        """Minus the log density of each row. Compare it with a quantile on held-out data."""
        return -self.score_samples(X)

    def impute(self, X: Any) -> Floats:
        """A copy of `X` with the posterior mean in each gap."""
        frame = self._frame(X)
        means = self._engine.query_cases(frame)["y"].mean
        return np.asarray(np.where(np.isnan(frame["y"]), means, frame["y"]))

    def score_conditional(self, X: Any, columns: Sequence[int | str] | int | str) -> Floats:
        """For each row, the log density of these columns given its other cells."""
        values = self._frame(X)["y"]
        rest = values.copy()
        rest[:, self._positions(columns)] = np.nan
        score = self._engine.log_likelihoods
        return np.asarray(score({"y": values}) - score({"y": rest}))

    def condition(self, given: dict[int | str, float]) -> "GaussianMixture":
        """The mixture over the other columns, given the values of some by position or name.

        Where an inverse has several values, its components keep them apart; their mean does not.
        """
        model, given = self._model, dict(given)
        row = np.full(self.n_features_in_, np.nan)
        for position, (column, value) in zip(
            self._positions(list(given)), given.items(), strict=True
        ):
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise pgm.DataError(
                    f"`given` has {value!r} for the column {column!r}. Give a finite number, or "
                    "leave the column out."
                )
            row[position] = value
        rest = np.flatnonzero(np.isnan(row))
        if not len(rest):
            raise pgm.DataError("`given` names every column. Leave out at least one.")
        weights = np.asarray(self._engine.query({"y": row})["z"])
        # Equal weights let every component be asked about, even one that has none.
        count = len(weights)
        even = model.with_parameters({"z.probabilities": np.ones(count) / count})
        cases = {"z": np.arange(count), "y": np.tile(row, (count, 1))}
        parts = pgm.JunctionTree(even).query_cases(cases)["y"]
        means, covariances = parts.mean[:, rest], parts.covariance[:, rest][:, :, rest]
        result = GaussianMixture(count, random_state=self.random_state)
        result.model_ = pgm.Model(
            gaussian_mixture(
                count, len(rest), weights=weights, means=means, covariances=covariances
            )
        )
        result.n_features_in_ = len(rest)
        if hasattr(self, "feature_names_in_"):
            result.feature_names_in_ = self.feature_names_in_[rest]
        return result

    def _positions(self, columns: Sequence[int | str] | int | str) -> list[int]:
        names = self._column_names
        known: dict[Any, int] = {at: at % len(names) for at in range(-len(names), len(names))}
        known |= {name: at for at, name in enumerate(names)}
        listed = [columns] if isinstance(columns, int | str | np.integer) else columns
        for column in listed:
            if column not in known:
                raise pgm.UnknownNameError(
                    f"There is no column {column!r}. Give a position below {len(names)}, or one "
                    f"of {names}."
                )
        return [known[column] for column in listed]


class GaussianMixture(GaussianComponents, MixtureEstimator):
    """A mixture of Gaussians, with scikit-learn's names. NaN cells are integrated out.

    Args:
        covariance_type: "full", "diag", "spherical" or "tied".
        tol: The least gain in the total log-likelihood for which EM goes on.
        weights_init: A start, or a `pgm.Parameter` with a prior or frozen entries; likewise
            `means_init` and `covariances_init`. What is not given starts from the data.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 1,
        weights_init: Given = None,
        means_init: Given = None,
        covariances_init: Given = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.means_init = means_init
        self.covariances_init = covariances_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _graph(self, frame: Frame) -> pgm.Graph:
        count = component_count(self.n_components, row_count(frame))
        k, spread = pgm.data.Axis.unnamed(count), COVARIANCE_AXES.get(str(self.covariance_type), "")
        return gaussian_mixture(
            count,
            self.n_features_in_,
            self.covariance_type,
            weights=self._by_label("weights_init", self.weights_init, "k", k=k),
            means=self._by_label("means_init", self.means_init, "kf", k=k),
            covariances=self._by_label("covariances_init", self.covariances_init, spread, k=k),
        )

    @property
    def means_(self) -> Floats:
        """(components, columns)."""
        return self._model.sets(1)["mean"]

    @property
    def covariances_(self) -> Floats:
        """By type: (k, d, d) if full, (k, d) if diag, (k,) if spherical, and (d, d) if tied."""
        value = self._model.parameters[self._model.graph.bindings[1]["covariance"].key]
        return value[..., 0] if self.covariance_type == "spherical" else value

    @property
    def precisions_(self) -> Floats:
        """The inverses of `covariances_`, in the same shape."""
        matrices = self.covariance_type in ("full", "tied")
        return np.asarray(np.linalg.inv(self.covariances_) if matrices else 1 / self.covariances_)
