"""Mixtures: one hidden class chooses the distribution of everything that is seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

import pgm

Given: TypeAlias = ArrayLike | pgm.Parameter | None

#: The structure of each covariance type, and whether the components share it.
COVARIANCE_TYPES = {
    "full": ("full", False),
    "diag": ("diag", False),
    "spherical": ("spherical", False),
    "tied": ("full", True),
}

#: The axes of each type's covariances: k for the components, and f for the columns.
COVARIANCE_AXES = {"full": "kff", "diag": "kf", "spherical": "k", "tied": "ff"}


def _chosen_by(given: Given, switches: Sequence[pgm.Discrete]) -> pgm.Parameter:
    return replace(given if isinstance(given, pgm.Parameter) else pgm.Parameter(given), by=switches)


def gaussians(
    covariance_type: str,
    means: Given = None,
    covariances: Given = None,
    weights: Given = None,
    tied_by: Sequence[pgm.Discrete] = (),
) -> pgm.LinearGaussian:
    """A Gaussian for each component, with covariances in one of scikit-learn's four forms.

    A "tied" covariance is still chosen by the switches `tied_by`.
    """
    if not isinstance(covariance_type, str) or covariance_type not in COVARIANCE_TYPES:
        raise pgm.ModelError(
            f"`covariance_type` is one of {list(COVARIANCE_TYPES)}, not {covariance_type!r}."
        )
    structure, tied = COVARIANCE_TYPES[covariance_type]
    if tied:
        covariances = _chosen_by(covariances, tied_by)
    return pgm.LinearGaussian(means, weights, covariances, structure=structure)


def gaussian_mixture(
    components: int,
    dim: int,
    covariance_type: str = "full",
    *,
    weights: Given = None,
    means: Given = None,
    covariances: Given = None,
) -> pgm.Graph:
    """z -> y, where the class `z` chooses the mean and covariance of the vector `y`."""
    z, y = pgm.Discrete("z", components), pgm.Real("y", dim)
    return pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(weights)),
            pgm.conditional(y, gaussians(covariance_type, means, covariances), switch=[z]),
        ]
    )


def joint_prior(prior: pgm.Prior | None, dim: int) -> pgm.Parameter:
    """A covariance with a prior for it and the mean. The default suits standardized data."""
    return pgm.Parameter(prior=prior or pgm.NormalInverseWishart(0.0, 0.1, dim + 2.0, 0.5))


def bayesian_gaussian_mixture(
    components: int,
    dim: int,
    covariance_type: str = "full",
    *,
    weight_prior: pgm.Prior | None = None,
    prior: pgm.Prior | None = None,
) -> pgm.Graph:
    """`gaussian_mixture` with priors under which spare components get no weight.

    Args:
        weight_prior: By default Dirichlet(1 / components).
        prior: A `pgm.NormalInverseWishart`. The default suits standardized data.
    """
    weights = pgm.Parameter(prior=weight_prior or pgm.Dirichlet(1 / max(components, 1)))
    return gaussian_mixture(
        components, dim, covariance_type, weights=weights, covariances=joint_prior(prior, dim)
    )


def latent_class(
    classes: int,
    items: Mapping[str, int | Iterable[Any]],
    *,
    weights: Given = None,
    probabilities: Mapping[str, Given] | None = None,
) -> pgm.Graph:
    """Discrete items that are independent given the class `z`.

    Args:
        classes: The number of classes. The class is `z_` if an item is named `z`, and so on.
        items: The states of each item, by name.
        weights: (classes,).
        probabilities: (classes, states) for any of the items.
    """
    name, given = "z", probabilities or {}
    while name in items:
        name += "_"
    for unknown in given.keys() - items.keys():
        raise pgm.ModelError(f"`probabilities` names {unknown!r}, which is not in {list(items)}.")
    z = pgm.Discrete(name, classes)
    answers = (
        pgm.conditional(pgm.Discrete(item, states), pgm.Table(given.get(item)), switch=[z])
        for item, states in items.items()
    )
    return pgm.Graph([pgm.conditional(z, pgm.Table(weights)), *answers])


def kernel_density(
    points: ArrayLike, variance: Given = None, weights: ArrayLike | None = None
) -> pgm.Graph:
    """A mixture with a Gaussian on each of the (n, dim) points, by default of equal `weights`.

    They share one `variance`, the square of the bandwidth, and nothing else is free.
    """
    centres = pgm.data.numbers("points", points)
    return gaussian_mixture(
        len(centres),
        centres.shape[1],
        "spherical",
        weights=pgm.Parameter(
            np.ones(len(centres)) / len(centres) if weights is None else weights, frozen=True
        ),
        means=pgm.Parameter(centres, frozen=True),
        covariances=_chosen_by(variance, []),
    )
