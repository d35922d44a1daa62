"""The gradient of a log density that has no formula for one."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import ModelError

#: The relative step of a central difference that balances truncation against rounding.
DIFFERENCE_STEP = 6e-6
#: Over a good step a row's log density changes by at least this, and bends by at most that.
_LEAST_CHANGE, _MOST_BEND = 1e-7, 1e-8
_MAX_TRIES = 12

LogProb = Callable[[Mapping[str, FloatArray]], FloatArray]


def numerical_gradient(
    log_prob: LogProb, params: Mapping[str, FloatArray], weights: FloatArray
) -> dict[str, FloatArray]:
    """That of `weights @ log_prob(params)`. It is zero for an entry on the edge of its range."""
    used, gradient = weights != 0, {name: np.zeros(value.shape) for name, value in params.items()}
    weights = weights[used]

    def moved(name: str, at: tuple[int, ...], step: float) -> FloatArray:
        value = np.array(params[name])
        value[at] += step
        try:
            return np.asarray(log_prob({**params, name: value})[used])
        except (ModelError, ValueError):
            return np.full(len(weights), np.nan)

    with np.errstate(all="ignore"):
        centre = log_prob(params)[used]
        for name, value in params.items() if len(weights) else ():
            for at in np.ndindex(value.shape):
                if np.isfinite(size := abs(float(value[at]))):
                    gradient[name][at] = _slope(partial(moved, name, at), centre, weights, size)
    return gradient


def _slope(
    moved: Callable[[float], FloatArray], centre: FloatArray, weights: FloatArray, size: float
) -> float:
    """An entry's size says little about its units, so the density itself chooses the step."""
    shares = np.abs(weights) / np.abs(weights).sum()
    step, slope, may_grow = DIFFERENCE_STEP * (size or 1.0), 0.0, True
    for _ in range(_MAX_TRIES):
        # A power of two adds without error.
        step = 2.0 ** np.floor(np.log2(max(step, 4e-15 * size)))
        up, down = moved(step), moved(-step)
        bend, change = shares @ np.abs(up + down - 2 * centre), shares @ np.abs(up - down)
        if not np.isfinite(bend):
            if slope:
                break
            step, may_grow = step / 64, False
            continue
        slope = float(weights @ (up - down) / (2 * step))
        if bend > _MOST_BEND + 1e-14 * (shares @ np.abs(centre)):
            # An exponential tail bends far more than a parabola would.
            step, may_grow = step * np.sqrt(0.01 * _MOST_BEND / min(bend, 100.0)), False
        elif may_grow and change < _LEAST_CHANGE:
            step *= 1e6 if change < 1e-13 else 30 * _LEAST_CHANGE / change
        else:
            break
    return slope
