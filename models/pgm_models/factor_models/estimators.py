"""Estimators for factor analysis, probabilistic PCA and mixtures of factor analysers."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

import pgm
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    CaseEstimator,
    Estimator,
    Floats,
    Frame,
    RandomState,
    component_count,
    generator,
    row_count,
    whole_number,
)
from pgm_models.common.fitted import Attribute
from pgm_models.factor_models.graphs import (
    factor_analysis,
    mixture_of_factor_analysers,
    probabilistic_pca,
)
from pgm_models.mixtures.estimators import GaussianComponents, MixtureEstimator
from pgm_models.mixtures.graphs import Given

#: A closed-form start leaves at least this share of a variance to the noise.
LEAST_NOISE = 1e-7
_ORTHOMAX = {"varimax": 1.0, "quartimax": 0.0}


def factor_count(count: Any, values: Floats, name: str = "n_components") -> int:
    if component_count(count, len(values), name) > values.shape[1]:
        raise pgm.DataError(
            f"`{name}` is {count}, but the data have only n_features={values.shape[1]} columns. "
            "Ask for fewer."
        )
    return int(count)


def scaled_rows(values: Floats, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    """The mean, and centred rows whose Gram matrix is the covariance. A gap counts as the mean."""
    graph = probabilistic_pca(1, values.shape[1])
    checked = pgm.encode(graph, {"y": values}, weights=weights).weights
    shares = np.ones((len(values), 1)) if checked is None else checked[:, None]
    if not shares.any():
        raise pgm.DataError("Every `sample_weight` is zero. Give some row a weight.")
    if not shares.all():
        values = np.where(shares > 0, values, np.nan)
    origin = np.nan_to_num(np.fmin.reduce(values))
    mass = (shares * ~np.isnan(values)).sum(axis=0)
    offset = np.nansum(shares * (values - origin), axis=0) / np.where(mass > 0, mass, 1.0)
    return origin + offset, np.nan_to_num(values - origin - offset) * np.sqrt(shares / shares.sum())


def principal_axes(rows: Floats) -> tuple[Floats, Floats]:
    """The variances along the axes, falling, and the axes with their largest entry positive."""
    _, spreads, axes = np.linalg.svd(np.linalg.qr(rows, mode="r"), full_matrices=False)
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    return spreads**2, axes * np.sign(largest)


def _isotropic_fit(rows: Floats, count: int) -> tuple[Floats, float]:
    """The loadings and the one noise variance that best explain some `scaled_rows`."""
    (variances, axes), dim = principal_axes(rows), rows.shape[1]
    # With a factor for every column, any noise below the least variance fits equally well.
    noise = variances[count:].sum() / (dim - count) if count < dim else variances[-1] / 2
    noise = max(noise, LEAST_NOISE * (variances[0] or 1.0) / dim)
    return axes[:count].T * np.sqrt((variances[:count] - noise).clip(0)), float(noise)


def _rotated(loadings: Floats, gamma: float) -> Floats:
    """The loadings after the orthogonal turn that maximizes the orthomax criterion."""
    turned, size = loadings, np.abs(loadings).max()
    for _step in range(1000):
        slope = turned**3 - gamma * turned * np.mean(turned**2, axis=0)
        left, _, right = np.linalg.svd(loadings.T @ slope)
        turned, before = loadings @ left @ right, turned
        if np.abs(turned - before).max() <= 1e-9 * size:
            break
    return turned


def _rotations(factors: int) -> int:
    return factors * (factors - 1) // 2


def _transposed(estimator: Any, value: Any) -> Floats:
    return pgm.data.floats("components_", value).T


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """An estimator that maps rows to their factors."""

    @property
    def _n_features_out(self) -> int:
        return int(self.model_.variables["x"].dim)

    def _scores(self, scores: Any) -> Floats:
        values = (
            pgm.data.floats("scores", scores)
            if isinstance(scores, np.ndarray | list)
            else pgm.data.numbers("scores", scores)
        )
        if values.ndim != 2 or values.shape[1] != self._n_features_out:
            raise pgm.DataError(
                f"The scores have shape {values.shape}. Give one column for each of the "
                f"{self._n_features_out} components."
            )
        return values


class _FactorModel(Projection, CaseEstimator):
    """y = mean_ + x @ components_ + independent noise."""

    #: (columns,).
    mean_ = Attribute("y.mean")
    #: (factors, columns) loadings.
    components_ = Attribute("y.weights", _transposed, _transposed)

    @property
    def n_parameters_(self) -> int:
        free = self.model_.graph.blocks["y.weights"].frozen is None
        count, dim = (
            super().n_parameters_ - free * _rotations(self._n_features_out),
            len(self.mean_),
        )
        # Spare factors cannot add to a free mean and covariance.
        return min(count, dim * (dim + 3) // 2)

    def get_covariance(self) -> Floats:
        """The (columns, columns) covariance that the model implies."""
        return np.asarray(self._engine.query()["y"].covariance)

    def get_precision(self) -> Floats:
        """Its inverse."""
        return np.asarray(np.linalg.inv(self.get_covariance()))

    def transform(self, X: Any) -> Floats:
        """(rows, factors) the posterior mean of each row's factors."""
        return np.asarray(self._engine.query_cases(self._frame(X))["x"].mean)

    def inverse_transform(self, X: Any) -> Floats:
        """(rows, columns) the mean of the data given these factors."""
        return np.asarray(self.mean_ + self._scores(X) @ self.components_)

    def impute(self, X: Any) -> Floats:
        """A copy of `X` with the posterior mean in each gap."""
        values = self._matrix(X)
        return np.where(np.isnan(values), self.inverse_transform(self.transform(X)), values)

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> Floats:
        """(n_samples, columns) draws."""
        rng = generator(self.random_state if random_state is None else random_state)
        draws = pgm.sample(self.model_, whole_number("n_samples", n_samples), rng=rng)
        return np.reshape(draws["y"], (n_samples, -1))


class FactorAnalysis(_FactorModel):
    """Factor analysis by maximum likelihood. NaN cells are integrated out.

    Args:
        n_components: The number of factors; by default those of `pattern`, or else one.
        pattern: A (columns, factors) mask that makes it confirmatory, as in `factor_analysis`.
        rotation: "varimax" or "quartimax" turns exploratory factors towards simple loadings.
        n_init: With None or 1, exploratory factors start at the principal axes of the correlations.
        loadings_init: A (columns, factors) start, or a `pgm.Parameter`; likewise the noise's.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        pattern: ArrayLike | None = None,
        rotation: str | None = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        loadings_init: Given = None,
        noise_variance_init: Given = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.pattern = pattern
        self.rotation = rotation
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.loadings_init = loadings_init
        self.noise_variance_init = noise_variance_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) data with NaN for gaps. `y` is ignored."""
        values = self._matrix(X, reset=True)
        if self.rotation not in (None, *_ORTHOMAX):
            raise pgm.DataError(f"`rotation` is one of {list(_ORTHOMAX)}, not {self.rotation!r}.")
        if self.rotation and (
            self.pattern is not None or isinstance(self.loadings_init, pgm.Parameter)
        ):
            raise pgm.DataError("A rotation would undo the constraints on the loadings. Drop it.")
        default = 1 if self.pattern is None else np.atleast_2d(self.pattern).shape[1]
        count = factor_count(default if self.n_components is None else self.n_components, values)
        k = pgm.data.Axis.unnamed(count)
        pattern = self._by_label("pattern", self.pattern, "fk", k=k)
        given = {
            "loadings": self._by_label("loadings_init", self.loadings_init, "fk", k=k),
            "noise": self._by_label("noise_variance_init", self.noise_variance_init, "f"),
        }
        if self.n_init in (None, 1) and all(
            part is None for part in (self.pattern, *given.values())
        ):
            mean, rows = scaled_rows(values, sample_weight)
            spreads = np.linalg.norm(rows, axis=0)
            spreads[spreads == 0] = spreads.max() or 1.0
            loadings, noise = _isotropic_fit(rows / spreads, count)
            given = {
                "means": mean,
                "loadings": loadings * spreads[:, None],
                "noise": noise * spreads**2,
            }
        graph = factor_analysis(count, values.shape[1], pattern=pattern, **given)
        self._run_em(graph, {"y": values}, weights=sample_weight)
        if self.rotation:
            self.components_ = _rotated(self.components_.T, _ORTHOMAX[self.rotation]).T
        return self

    #: (columns,).
    noise_variance_ = Attribute("y.covariance")

    @property
    def loglike_(self) -> list[float]:
        """`history_` after each update, under scikit-learn's name."""
        return list(self.history_[1:])

    @property
    def factor_covariance_(self) -> Floats:
        """(factors, factors); the identity unless there is a `pattern`."""
        return self.model_.parameters["x.covariance"]


class ProbabilisticPCA(_FactorModel):
    """Factor analysis with one noise variance. NaN cells are integrated out.

    EM starts from the principal axes, which on complete data are already the maximum. The start
    is not random, so `n_init` changes nothing.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) data with NaN for gaps. `y` is ignored."""
        values = self._matrix(X, reset=True)
        count, dim = factor_count(self.n_components, values), values.shape[1]
        mean, rows = scaled_rows(values, sample_weight)
        loadings, noise = _isotropic_fit(rows, count)
        graph = probabilistic_pca(count, dim, loadings=loadings, means=mean, noise=noise)
        return self._run_em(graph, {"y": values}, weights=sample_weight)

    @property
    def noise_variance_(self) -> float:
        return float(self.model_.parameters["y.covariance"][0])

    @property
    def explained_variance_(self) -> Floats:
        """(factors,) the leading eigenvalues of the implied covariance."""
        return np.asarray(np.linalg.svdvals(self.components_) ** 2 + self.noise_variance_)


class MixtureOfFactorAnalysers(GaussianComponents, MixtureEstimator):
    """A mixture of Gaussians, each with `n_factors` directions of its own plus diagonal noise.

    Args:
        tied_noise: Whether the components share their noise variances.
    """

    def __init__(
        self,
        n_components: int = 1,
        n_factors: int = 1,
        *,
        tied_noise: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_factors = n_factors
        self.tied_noise = tied_noise
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _graph(self, frame: Frame) -> pgm.Graph:
        return mixture_of_factor_analysers(
            component_count(self.n_components, row_count(frame)),
            factor_count(self.n_factors, frame["y"], "n_factors"),
            self.n_features_in_,
            tied_noise=self.tied_noise,
        )

    @property
    def means_(self) -> Floats:
        """(components, columns)."""
        return self.model_.parameters["y.mean"]

    @property
    def components_(self) -> Floats:
        """(components, factors, columns) loadings."""
        return self.model_.parameters["y.weights"].transpose(0, 2, 1)

    @property
    def noise_variance_(self) -> Floats:
        """(columns,) if it is tied, and else (components, columns)."""
        return self.model_.parameters["y.covariance"]

    @property
    def n_parameters_(self) -> int:
        components, factors, _ = self.components_.shape
        return int(super().n_parameters_ - components * _rotations(factors))
