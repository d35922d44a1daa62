"""What two factors that are no tables must share, to be the same distribution."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.graph.family import Family
from pgm.graph.graph import Instance
from pgm.verify.pair import Side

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
