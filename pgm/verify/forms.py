"""What two factors that are no tables must share, to be the same distribution."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.graph.family import Family
from pgm.graph.graph import Instance
from pgm.verify.pair import Pair, Side

#: Parameters whose relative difference is this small differ by rounding alone.
LAST_DIGITS = 4 * float(np.finfo(np.float64).eps)


def by_value(part: Any) -> Any:
    """What compares equal for families of one kind and settings, whatever their values."""
    if isinstance(part, np.ndarray):
        return part.tolist()
    is_ours = type(part).__module__.startswith("pgm.families.") and hasattr(part, "__dict__")
    if is_ours or isinstance(part, Family):
        return type(part), {k: by_value(v) for k, v in vars(part).items() if k != "given"}
    return part


def gaussian_form(
    side: Side, instance: Instance, states: Mapping[int, Array], selected: IntArray
) -> tuple[FloatArray, FloatArray, dict[Any, FloatArray]]:
    """In each row: the mean, the covariance, and the slopes by common parent and lag.

    Discrete regressors, whose `states` are by position in the scope, only move the mean.
    """
    factor, slopes = side.model.graph.factors[instance.factor], {}
    parts = factor.family.linear_gaussian(side.model.sets(instance.factor))
    mean, weights, covariance = (part[selected] for part in parts)
    widths = np.cumsum([variable.width for variable in factor.signature.inputs], dtype=np.int64)
    for at, block in enumerate(np.split(weights, widths, axis=2)[:-1], len(factor.switches)):
        if at in states:
            padded = np.pad(block, [(0, 0), (0, 0), (1, 0)])
            mean = mean + padded[np.arange(len(selected)), :, states[at]]
        elif block.any():
            slopes[side.stands_for[instance.variables[at]], instance.lags[at]] = block
    return mean, covariance, slopes


def input_units(pair: Pair) -> dict[int, FloatArray]:
    """By compared real variable that has no density: a size of each entry at which it matters.

    Such a variable has no scale, so a tiny weight may only mean that its values are large.
    """
    flat = [v for v in pair.compared if all(v in side.unmodelled for side in pair.sides)]
    effects = {v: np.zeros(pair.first.widths[v]) for v in flat}
    for side, needed in zip(pair.sides, pair.needed, strict=True) if flat else ():
        for instance in needed:
            for own, effect in _effects(side, instance):
                for v, part in side.common_values({own: effect[None]}).items():
                    if v in effects:
                        effects[v] = np.maximum(effects[v], part[0])
    return {v: 1 / np.where(own > 0, own, 1.0).clip(1e-150, 1.0) for v, own in effects.items()}


def _effects(side: Side, instance: Instance) -> Iterator[tuple[int, FloatArray]]:
    """Each real regressor, and its entries' largest weights, on log odds or over the noise."""
    factor, sets = side.model.graph.factors[instance.factor], side.model.sets(instance.factor)
    if factor.family.has("linear_gaussian"):
        _, weights, covariance = factor.family.linear_gaussian(sets)
        spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        weights = weights / np.where(spread > 0, spread, 1.0)[..., None]
    elif factor.family.has("log_odds"):
        weights = factor.family.log_odds(sets)[1]
    else:
        return
    largest, inputs = np.abs(weights).max(axis=(0, 1), initial=0.0), factor.signature.inputs
    parts = np.split(largest, np.cumsum([parent.width for parent in inputs], dtype=np.int64))
    for own, part in zip(instance.variables[len(factor.switches) : -1], parts, strict=False):
        if not side.model.variables.sizes[own]:
            yield own, part
