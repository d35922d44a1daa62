"""The variational Gaussian mixture, with scikit-learn's names."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm_models.common.estimator import MAX_ITER, Floats, RandomState, component_count, generator
from pgm_models.common.fitted import sealed
from pgm_models.common.supervised import nonnegative_number, row_weights
from pgm_models.mixtures.estimators import (
    PEER_STARTS,
    GaussianComponents,
    MixtureEstimator,
    compact_covariances,
)
from pgm_models.mixtures.graphs import bayesian_gaussian_mixture

_WEIGHT_PRIORS = {"dirichlet_process": pgm.StickBreaking, "dirichlet_distribution": pgm.Dirichlet}
#: A default prior's least variance in any direction, as a share of the columns' own.
_RIDGE = 1e-6


@dataclass(eq=False, repr=False)
class BayesianGaussianMixture(GaussianComponents, MixtureEstimator):
    """A mixture of Gaussians that gives no weight to components that it does not need.

    It is fitted by `pgm.variational_bayes`, and NaN cells are integrated out. Predictions and
    scores are those of `model_`, the mixture with `weights_`, `means_` and `covariances_`.

    Args:
        n_components: The most that may be used.
        covariance_type: "full", "diag", "spherical" or "tied".
        tol: The least gain in the bound for which the fit goes on.
        reg_covar: Added to the diagonal of the default `covariance_prior`.
        init_params: Any of scikit-learn's. The starts are those of `pgm.em` whichever it is.
        weight_concentration_prior_type: "dirichlet_process" or "dirichlet_distribution".
        weight_concentration_prior: By default 1 / `n_components`.
        mean_precision_prior: The `strength` of a `pgm.NormalInverseWishart`, by default 1.
        mean_prior: Its `mean`, by default that of the data.
        degrees_of_freedom_prior: Its `dof`, by default the number of columns.
        covariance_prior: Its `scale`, by default the covariance of the data.

    Attributes:
        covariances_: The inverses of the expected precisions, shaped as in `GaussianMixture`.
        lower_bound_: On the log evidence, with the constants that scikit-learn leaves out.
        posterior_: That of the `pgm.learn.VariationalFit`.
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float = 1e-3
    reg_covar: float = 0.0
    max_iter: int = MAX_ITER
    n_init: int | None = 1
    init_params: str = "kmeans"
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: ArrayLike | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: ArrayLike | None = None
    random_state: RandomState = None
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10
    n_jobs: int | None = None

    def _set_priors(self, y: Floats, weights: Floats) -> None:
        """Each `..._prior_`: the argument, or else its default for these data."""
        seen = ~np.isnan(y) * weights[:, None] if np.isnan(y.sum()) else weights[:, None]
        totals, filled = seen.sum(axis=0).clip(1e-300), np.nan_to_num(y)
        centre = (filled * seen).sum(axis=0) / totals
        # Weights that are shares of one leave no row to spare, however their sum is rounded.
        scaled = (filled - centre) * np.sqrt(seen / np.maximum(totals - 1, totals.clip(max=1)))
        spread = scaled.T @ scaled
        # A constant column, or one that follows from others, would make the prior improper.
        varies = spread.diagonal() > (1e-14 * centre) ** 2
        least = _RIDGE * np.where(varies, spread.diagonal(), np.maximum(centre**2, 1.0))
        spread += np.diag(least + nonnegative_number("reg_covar", self.reg_covar))
        compact = {"diag": spread.diagonal(), "spherical": spread.diagonal().mean()}
        defaults = {
            "weight_concentration_prior": (1 / self.n_components, ""),
            "mean_precision_prior": (1.0, ""),
            "mean_prior": (centre, "f"),
            "degrees_of_freedom_prior": (y.shape[1], ""),
            "covariance_prior": (own := compact.get(self.covariance_type, spread), "f" * own.ndim),
        }
        for name, (default, axes) in defaults.items():
            given = getattr(self, name)
            given = self._by_label(name, given, axes) if axes and np.ndim(given) else given
            value = np.array(default) if given is None else pgm.data.floats(name, given)
            if not np.isfinite(value).all() or (not axes and (value.ndim or value <= 0)):
                kind = "finite" if axes else "one positive number"
                raise pgm.DataError(f"`{name}` must be {kind}, not {given!r}.")
            setattr(self, f"{name}_", sealed(value[()]))

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) data with NaN for gaps. `y` is ignored."""
        choices = {"init_params": PEER_STARTS, "weight_concentration_prior_type": _WEIGHT_PRIORS}
        for name, known in choices.items():
            if (given := getattr(self, name)) not in list(known):
                raise pgm.DataError(f"`{name}` is one of {list(known)}, not {given!r}.")
        last = self.model_ if self.warm_start and self._kept else None
        frame = self._frame(X, reset=last is None)
        count = component_count(self.n_components, len(frame["y"]))
        self._set_priors(frame["y"], row_weights(sample_weight, len(frame["y"])))
        mean, strength, dof, scale, concentration = (
            getattr(self, f"{name}_prior_")
            for name in (
                "mean", "mean_precision", "degrees_of_freedom", "covariance", "weight_concentration"
            )
        )  # fmt: skip
        graph = bayesian_gaussian_mixture(
            count,
            self.n_features_in_,
            self.covariance_type,
            weight_prior=_WEIGHT_PRIORS[self.weight_concentration_prior_type](concentration),
            prior=pgm.NormalInverseWishart(mean, strength, dof, scale),
        )
        with self._keeping_interrupted_fit():
            self._adopt(
                pgm.variational_bayes(
                    graph if last is None else pgm.Model(graph, last.parameters),
                    frame,
                    weights=sample_weight,
                    n_init=self.n_init,
                    max_iter=self.max_iter,
                    tol=self.tol,
                    rng=generator(self.random_state),
                    n_jobs=self.n_jobs,
                    progress=bool(self.verbose),
                )
            )
        return self

    def _adopt(self, fit: Any) -> None:
        super()._adopt(fit)
        self.posterior_, self.lower_bound_ = fit.posterior, fit.lower_bound
        self.lower_bounds_ = fit.history[1:].tolist()
        noise = fit.posterior["y.covariance"].parameters
        dof = noise["dof"] if self._has_matrices else noise["dof"][:, 0]
        self.model_ = fit.model.with_parameters({"y.covariance": (noise["scale"].T / dof).T})
        self.degrees_of_freedom_ = sealed(dof[()])
        self.mean_precision_ = sealed(fit.posterior["y.mean"].parameters["strength"])
        shares = fit.posterior["z.probabilities"].parameters
        self.weight_concentration_ = sealed(shares.get("concentration"))
        if "counts" in shares:
            rest = np.append(shares["b"], vars(self)["weight_concentration_prior_"])
            self.weight_concentration_ = sealed(1 + shares["counts"]), sealed(rest)

    @property
    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    @property
    def means_(self) -> Floats:
        """(components, columns)."""
        return self.model_.parameters["y.mean"]

    @property
    def covariances_(self) -> Floats:
        return compact_covariances(self, self.model_.parameters["y.covariance"])

    @property
    def precisions_cholesky_(self) -> Floats:
        """The upper triangular U with `U @ U.T == precisions_`, or their square roots."""
        if not self._has_matrices:
            return np.asarray(self.covariances_**-0.5)
        return np.triu(np.linalg.inv(np.linalg.cholesky(self.covariances_)).mT).astype(np.float64)

    @property
    def precisions_(self) -> Floats:
        """The expected precisions, in the shape of `covariances_`."""
        root = self.precisions_cholesky_
        return np.asarray(root @ root.mT if self._has_matrices else root**2)
