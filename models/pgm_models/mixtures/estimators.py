"""Gaussian mixtures, and what every estimator with one hidden class shares."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.common.assigned import Assignable, Block
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    CaseEstimator,
    Floats,
    RandomState,
    component_count,
    row_count,
)
from pgm_models.common.fitted import sealed
from pgm_models.common.penalties import pseudo_scatter
from pgm_models.common.supervised import nonnegative_number, row_weights
from pgm_models.mixtures.graphs import Given, gaussian_mixture


class MixtureEstimator(CaseEstimator):
    """A density whose graph starts with the class of each row."""

    @property
    def weights_(self) -> Floats:
        """(components,) the probability of each class."""
        return np.asarray(self.model_.sets(0)["probabilities"][0])

    def predict_proba(self, X: Any) -> Floats:
        """(rows, components) the posterior of each row's class."""
        return np.asarray(self._engine.query_cases(self._frame(X))[self.model_.variables[0].name])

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
        model, given = self.model_, dict(given)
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
        result.n_features_in_ = len(rest)
        if hasattr(self, "feature_names_in_"):
            result.feature_names_in_ = self.feature_names_in_[rest]
            result._labels_in = result.feature_names_in_.tolist()
        result.model_ = pgm.Model(
            gaussian_mixture(
                count, len(rest), weights=weights, means=means, covariances=covariances
            )
        )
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


def compact_covariances(estimator: Any, block: Floats) -> Floats:
    """In scikit-learn's shape, where a spherical variance has no axis of its own."""
    return block[..., 0] if estimator.covariance_type == "spherical" else block


PEER_STARTS = ("kmeans", "k-means++", "random", "random_from_data")


@dataclass(eq=False, repr=False)
class GaussianMixture(GaussianComponents, MixtureEstimator, Assignable):
    """A mixture of Gaussians, with scikit-learn's names. NaN cells are integrated out.

    Args:
        covariance_type: "full", "diag", "spherical" or "tied".
        tol: The least gain in the total log-likelihood for which EM goes on.
        reg_covar: Added to the diagonal of each covariance.
        n_init: The number of starts. None races several, as `pgm.em` does.
        init_params: Any of scikit-learn's. The starts are those of `pgm.em` whichever it is.
        weights_init: A start, or a `pgm.Parameter` with a prior or frozen entries; likewise
            `means_init` and `covariances_init`. What is not given starts from the data.
        precisions_init: The inverses of `covariances_init`, in its place.
        warm_start: Whether a fit goes on from the last one.
        verbose: Whether to show a progress bar.

    Attributes:
        weights_: (components,). It can be assigned or edited, as can the next two.
        means_: (components, columns).
        covariances_: (k, d, d) if full, (k, d) if diag, (k,) if spherical, and (d, d) if tied.
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float = TOL
    reg_covar: float = 0.0
    max_iter: int = MAX_ITER
    n_init: int | None = None
    init_params: str = "kmeans"
    weights_init: Given = None
    means_init: Given = None
    covariances_init: Given = None
    precisions_init: ArrayLike | None = None
    random_state: RandomState = None
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10
    n_jobs: int | None = None

    weights_ = Block("z.probabilities", "weights", "k")
    means_ = Block("y.mean", "means", "kf")
    covariances_ = Block("y.covariance", "covariances", "c", compact_covariances)
    _blocks = (weights_, means_, covariances_)

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        return gaussian_mixture(states, size, self.covariance_type, **given)

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) data with NaN for gaps. `y` is ignored."""
        if self.init_params not in PEER_STARTS:
            raise pgm.DataError(f"`init_params` is one of {PEER_STARTS}, not {self.init_params!r}.")
        ridge = nonnegative_number("reg_covar", self.reg_covar)
        last = self.model_ if self._kept else None
        last = last if self.warm_start else None
        frame = self._frame(X, reset=last is None)
        count, dim = component_count(self.n_components, row_count(frame)), self.n_features_in_
        starts = {block: self._start(block) for block in self._blocks}
        if self.precisions_init is not None:
            if self.covariances_init is not None:
                raise pgm.DataError("Give `covariances_init` or `precisions_init`, not both.")
            if starts[self._blocks[2]] is None:
                starts[self._blocks[2]] = self._inverted("precisions_init", self.precisions_init)
        if last is not None:
            starts = {b: self._valued(start, last.parameters[b.key]) for b, start in starts.items()}

        def priors(model: pgm.Model | None) -> dict[str, Any]:
            """Scatter in proportion to each component's rows, which adds `ridge` to their mean."""
            if not ridge:
                return {}
            model, rows = model or last, row_weights(sample_weight, row_count(frame)).sum()
            shares = model.parameters["z.probabilities"] if model else np.ones(count) / count
            unit = np.eye(dim) if self._has_matrices else np.ones(dim)
            shares = np.ones(()) if self.covariance_type == "tied" else shares
            scatter = np.multiply.outer(ridge * rows * shares, unit)
            return {"covariances": pseudo_scatter(self.covariance_type, 0.0, scatter)}

        template, ordered = partial(self._template, count, dim), self._ordered(starts)
        return self._fit_blocks(template, ordered, frame, priors, ridge > 0, weights=sample_weight)

    @property
    def lower_bound_(self) -> float:
        """The mean log-likelihood of the rows of `fit`."""
        return self._fitted_log_likelihood / self._fitted_rows

    @property
    def lower_bounds_(self) -> list[float]:
        """`history_` after each update, for each row."""
        return list(self.history_[1:] / self._fitted_rows)

    @property
    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def _inverted(self, name: str, given: Any) -> Floats:
        values = pgm.data.floats(name, given)
        if not self._has_matrices and (values > 0).all():
            return 1 / values
        with suppress(np.linalg.LinAlgError):
            if self._has_matrices and np.allclose(
                values, values.T if values.ndim < 3 else values.mT
            ):
                root = np.linalg.inv(np.linalg.cholesky(values))
                return np.asarray(root.mT @ root)
        raise pgm.DataError(f"`{name}` must be positive definite, in the shape of `covariances_`.")

    @property
    def precisions_(self) -> Floats:
        """The inverses of `covariances_`, in the same shape. Assigning them sets those."""
        return np.asarray(sealed(self._inverted("covariances_", self.covariances_)))

    @precisions_.setter
    def precisions_(self, value: ArrayLike) -> None:
        self.covariances_ = self._inverted("precisions_", value)

    @property
    def precisions_cholesky_(self) -> Floats:
        """The upper triangular U with `U @ U.T == precisions_`, or their square roots."""
        if not self._has_matrices:
            return np.asarray(sealed(np.sqrt(self.precisions_)))
        return np.asarray(sealed(np.triu(np.linalg.inv(np.linalg.cholesky(self.covariances_)).mT)))

    @precisions_cholesky_.setter
    def precisions_cholesky_(self, value: ArrayLike) -> None:
        root = pgm.data.floats("precisions_cholesky_", value)
        self.precisions_ = root @ root.mT if self._has_matrices else root**2
