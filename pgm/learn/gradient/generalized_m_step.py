"""The generalized M-step, for any families that have a gradient."""

from collections.abc import Iterable, Mapping

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.second_order import levenberg_marquardt, with_scipy
from pgm.learn.gradient.targets import Target
from pgm.learn.gradient.weighted_rows import WeightedRows

#: Up to this many parameters, a step that uses curvature is worth its cost.
MAX_SECOND_ORDER = 100
#: A coordinate this large, or with this slope in each row, is in units that stall a line search.
#: So are coordinates that are all far below its reciprocal.
_ODD_SIZE = 100


def expected_gradient(model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
    """The derivative of the expected log-likelihood by each entry, by key, without priors.

    With an exact E-step's statistics at `model`, it is that of the log-likelihood itself. A block
    that no row reaches is absent.
    """
    return WeightedRows(model.graph, statistics).gradient(model)


def ascend(
    model: Model,
    keys: Iterable[str] | None,
    statistics: Mapping[int, Statistics] | WeightedRows,
    steps: int = 10,
) -> Model:
    """Move the blocks `keys` so that the expected log-likelihood plus log prior is no lower.

    It takes at most `steps` steps, and honours constraints, ties, frozen entries and the
    stationary starts that follow these blocks.
    """
    packing = Packing(model, keys)
    if not packing.size or steps < 1:
        return model
    if not isinstance(statistics, WeightedRows):
        statistics = WeightedRows(model.graph, statistics, packing.factors)
    target = Target(packing, statistics)
    start = best = packing.pack(model)
    height, gradient = target.value_and_gradient(start)
    tol = 1e-13 * min(max(abs(height), 1), 1e12)

    def keep_best(point: FloatArray, value: float) -> bool:
        nonlocal best, height
        if value > height:
            best, height = point, value
        return False

    if packing.size <= MAX_SECOND_ORDER and target.has_exact("fisher"):
        levenberg_marquardt(target, start, steps, tol, keep_best)
    else:
        units, cases = np.ones(packing.size), statistics.weight
        if cases and packing.size <= MAX_SECOND_ORDER and height > -np.inf:
            sizes = np.maximum(np.abs(start), np.abs(gradient) / cases)[~packing.is_log]
            is_tiny = 0 < np.abs(start[~packing.is_log]).max(initial=0.0) < _ODD_SIZE**-1.5
            if is_tiny or (sizes > _ODD_SIZE).any():
                units = target.units(start, height, cases)
        with_scipy(target, start, "L-BFGS-B", steps, tol, keep_best, units, persists=False)
    return model if best is start else packing.unpack(best)
