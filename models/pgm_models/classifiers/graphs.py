"""A Bayes classifier as a graph: a class, and the features that it explains."""

from collections.abc import Iterable
from typing import Any

import pgm
from pgm_models.common.estimator import whole_number
from pgm_models.mixtures.graphs import Given


def bayes_classifier(
    classes: int | Iterable[Any],
    features: int | pgm.Variable,
    family: pgm.Family | None = None,
    *,
    components: int = 1,
    priors: Given = None,
    weights: Given = None,
) -> pgm.Graph:
    """y -> x, or y -> z -> x with a mixture for each class.

    Args:
        classes: The number of classes `y`, or their names.
        features: The number of columns of `x`, or the variable itself.
        family: The density of `x`. The default is `pgm.LinearGaussian()`.
        components: The states of `z`. With 1, there is no `z`.
        priors: (classes,).
        weights: (classes, components).
    """
    y, family = pgm.Discrete("y", classes), family or pgm.LinearGaussian()
    if not isinstance(features, pgm.Variable):
        is_count = isinstance(family, pgm.Bernoulli | pgm.Poisson)
        features = (pgm.Count if is_count else pgm.Real)("x", features)
    factors, switches = [pgm.conditional(y, pgm.Table(priors))], [y]
    if whole_number("components", components) > 1:
        switches.append(z := pgm.Discrete("z", components))
        factors.append(pgm.conditional(z, pgm.Table(weights), switch=[y]))
    return pgm.Graph([*factors, pgm.conditional(features, family, switch=switches)])
