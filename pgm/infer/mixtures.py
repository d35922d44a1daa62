"""Quantiles of an unobserved leaf, whose posterior is a mixture and may be far from Gaussian."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.arcs import arcs
from pgm.graph.model import Model, one_set

#: A mixture of another family than the Gaussian is drawn this often from each of its parts.
_DRAWS = 20_000


def leaf_quantiles(
    model: Model, posterior: Any, number: int, levels: Sequence[float]
) -> list[FloatArray] | None:
    """(rows, entries) for each level, if the variable has only switches of its own step as parents.

    It must have no child and be a gap in every row, as in a forecast.
    """
    graph = model.graph
    own = [i for i in graph.instances() if i.variables[-1:] == (number,)]
    if len(own) != 1 or number in arcs(graph)[:, 1] or any(own[0].lags):
        return None
    factor = graph.factors[own[0].factor]
    if factor.inputs or factor.when or factor.parameter_copies > 1:
        return None
    names, sets = (
        [graph.variables[v].name for v in own[0].variables[:-1]],
        model.sets(own[0].factor),
    )
    shape = posterior[graph.variables[number].name].mean.shape
    weights = np.asarray(posterior[names] if names else np.ones(shape[0])).reshape(shape[0], -1)
    if factor.family.has("linear_gaussian"):
        from scipy.special import ndtr

        mean, _, covariance = factor.family.linear_gaussian(sets)
        sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)).clip(1e-300)
        reach = -NormalDist().inv_cdf(1e-15) * sd
        least, most = (mean - reach).min(axis=0), (mean + reach).max(axis=0)

        def below(values: FloatArray) -> FloatArray:
            return np.asarray(ndtr((values[:, None] - mean) / sd))

    else:
        rng, x = np.random.default_rng(0), np.empty((_DRAWS, 0))
        parts = [factor.family.sample(one_set(sets, n), x, rng) for n in range(factor.set_count)]
        draws = np.sort(np.reshape(parts, (len(parts), _DRAWS, -1)), axis=1).astype(np.float64)
        least, most = draws.min(axis=(0, 1)) - 1, draws.max(axis=(0, 1))

        def below(values: FloatArray) -> FloatArray:
            ranks = [
                [part[:, at].searchsorted(values[:, at], "right") for part in draws]
                for at in range(shape[1])
            ]
            return np.asarray(np.transpose(ranks) / _DRAWS)

    found = []
    for level in levels:
        low, high = np.broadcast_to(least, shape), np.broadcast_to(most, shape)
        for _ in range(80):
            middle = (low + high) / 2
            is_past = np.einsum("rs,rse->re", weights, below(middle)) >= level
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        found.append(np.where(np.abs(high) < 1e-15 * (most - least), 0.0, high))
    return found
