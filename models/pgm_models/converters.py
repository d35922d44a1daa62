"""Fitted models of scikit-learn and hmmlearn as graphs, read from their attributes alone."""

from typing import Any

import numpy as np

import pgm
from pgm.errors import warn

_HMM_KINDS = ("CategoricalHMM", "GaussianHMM", "GMMHMM", "PoissonHMM")


def from_sklearn(mixture: Any) -> pgm.Model:
    """The model of a fitted `GaussianMixture`: a component `z` and a vector `y`.

    A `BayesianGaussianMixture` gives the mixture at its point estimates, with a warning.
    """
    kind = _kind(mixture, ("GaussianMixture", "BayesianGaussianMixture"), "sklearn")
    weights, means, covariances = _fitted(mixture, "weights_", "means_", "covariances_")
    if kind == "BayesianGaussianMixture":
        warn(
            "This takes the point estimates of a BayesianGaussianMixture. Its own scores average "
            "over the parameters, so they will differ."
        )
    z = pgm.Discrete("z", len(weights))
    y = pgm.Real("y", means.shape[1], columns=tuple(getattr(mixture, "feature_names_in_", ())))
    family = _gaussian(means, covariances, mixture.covariance_type, tied_by=[])
    return pgm.Model(
        pgm.Graph([pgm.conditional(z, pgm.Table(weights)), pgm.conditional(y, family, switch=[z])])
    )


def from_hmmlearn(hmm: Any) -> pgm.Model:
    """The slice model of a fitted `CategoricalHMM`, `GaussianHMM`, `GMMHMM` or `PoissonHMM`.

    Its variables are the state `z`, the observation `y` and, for a `GMMHMM`, a `component`.
    """
    kind = _kind(hmm, _HMM_KINDS, "hmmlearn")
    start, transitions = _fitted(hmm, "startprob_", "transmat_")
    z = pgm.Discrete("z", len(start))
    factors = [pgm.conditional(z, pgm.Table(transitions), switch=[z.prev])]
    switches = [z]
    y: pgm.Variable
    family: pgm.Family
    if kind == "CategoricalHMM":
        (emissions,) = _fitted(hmm, "emissionprob_")
        y, family = pgm.Discrete("y", emissions.shape[1]), pgm.Table(emissions)
    elif kind == "PoissonHMM":
        (rates,) = _fitted(hmm, "lambdas_")
        y, family = pgm.Count("y", rates.shape[1]), pgm.Poisson(rates)
    elif kind == "GaussianHMM":
        # The public `covars_` has the wrong length after a spherical fit.
        means, covariances = _fitted(hmm, "means_", "_covars_")
        y = pgm.Real("y", means.shape[1])
        family = _gaussian(means, covariances, hmm.covariance_type, tied_by=[])
    else:
        weights, means, covariances = _fitted(hmm, "weights_", "means_", "covars_")
        switches.append(pgm.Discrete("component", weights.shape[1]))
        factors.append(pgm.conditional(switches[1], pgm.Table(weights), switch=[z]))
        y = pgm.Real("y", means.shape[2])
        family = _gaussian(means, covariances, hmm.covariance_type, tied_by=[z])
    factors.append(pgm.conditional(y, family, switch=switches))
    return pgm.Model(pgm.Graph(factors, initial=[pgm.conditional(z, pgm.Table(start))]))


def _kind(estimator: object, kinds: tuple[str, ...], package: str) -> str:
    for base in type(estimator).__mro__:
        if base.__name__ in kinds and base.__module__.startswith(package):
            return base.__name__
    raise pgm.ModelError(
        f"This {type(estimator).__name__} cannot be converted. Pass one of {package}'s "
        f"{', '.join(kinds)}."
    )


def _fitted(estimator: object, *names: str) -> list[Any]:
    for name in names:
        if not hasattr(estimator, name):
            raise pgm.ModelError(f"This {type(estimator).__name__} has no `{name}`. Fit it first.")
    return [np.asarray(getattr(estimator, name), dtype=np.float64) for name in names]


def _gaussian(
    means: Any, covariances: Any, structure: str, tied_by: list[pgm.Discrete]
) -> pgm.LinearGaussian:
    if structure == "spherical":  # hmmlearn may repeat the variance for each feature
        covariances = covariances.reshape(*means.shape[:-1], -1)[..., :1]
    elif structure != "diag":  # a fit in float32 is not quite symmetric
        covariances = (covariances + np.swapaxes(covariances, -1, -2)) / 2
    if structure == "tied":
        return pgm.LinearGaussian(means, covariance=pgm.Parameter(covariances, by=tied_by))
    return pgm.LinearGaussian(means, covariance=covariances, structure=structure)
