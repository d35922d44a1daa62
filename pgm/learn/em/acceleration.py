"""Leaps along EM's path: SQUAREM (Varadhan and Roland, 2008)."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.graph.model import Model
from pgm.graph.parameters import Block
from pgm.learn.em.loop import Point, Steps

#: What a step that went too far raises.
TOO_FAR = (ModelError, DataError, UnsupportedError, np.linalg.LinAlgError)
#: Where each gain is below this share of the one before, little is left after a small one.
_BRISK = 0.3
_GROWTH, _SHORTEST_LEAP = 4.0, 1.5
#: One leap leaves a bounded parameter at least this share of its distance from the bound.
_MARGIN = 0.01


def squarem(
    point: Point, steps: Steps, tol: float, plain: int, allows: Callable[[Model, Model], bool]
) -> Iterator[Point]:
    """After `plain` updates, each third starts from a leap along the last two, if it is no worse.

    So the objective never falls, and every point is the result of an M-step. It ends when three
    updates gain less than `tol`, or when one does and the gains are shrinking fast.

    Args:
        allows: Whether the second model is as far above its variance floors as it must be.
    """
    path, heights, limit = [point], [point.objective], _GROWTH
    for number in count():
        if number >= plain and len(path) == 3:
            point, limit = _landing(path, steps, limit, allows)
            path = [point]
        else:
            point = steps.update(point)
            path = [*path[-2:], point]
        heights = [*heights[-3:], point.objective]
        yield point
        gain = heights[-1] - heights[-2]
        is_brisk = len(path) == 3 and gain <= _BRISK * (heights[-2] - heights[-3])
        if abs(gain) < tol and (is_brisk or heights[-1] - heights[0] < tol):
            return


def _landing(
    path: list[Point], steps: Steps, limit: float, allows: Callable[[Model, Model], bool]
) -> tuple[Point, float]:
    """The next point, and the limit on the next leap."""
    point, models = path[-1], [visited.model for visited in path]
    length = min(_leap_length(models, [visited.objective for visited in path]), limit)
    if length < _SHORTEST_LEAP:
        return steps.update(point), limit
    try:
        if allows(point.model, leapt := _leap(models, length)):
            landed = steps.update(steps.evaluate(leapt))
            if landed.objective >= point.objective:
                return landed, limit * _GROWTH if length == limit else limit
    except TOO_FAR:
        pass
    return steps.update(point), max(length / _GROWTH, _GROWTH / 2)


def _leap_length(models: list[Model], objectives: list[float]) -> float:
    """1 / (1 - r), where each update leaves the share r of the error: |step| / |its change|.

    Steps are measured in relative terms, so that the units of the data do not matter. Blocks
    without a bound have no such measure; if there are no others, r comes from the gains.
    """
    steps = changes = 0.0
    for key, block in models[0].graph.blocks.items():
        if block.constraint in ("real", "log"):
            continue
        first, second, third = (model.parameters[key] for model in models)
        unit = _unit(block, first + third)
        steps += float((((second - first) / unit) ** 2).sum())
        changes += float((((third - 2 * second + first) / unit) ** 2).sum())
    if changes > 0:
        return float(np.sqrt(steps / changes))
    earlier, later = np.diff(objectives)
    return float(1 / (1 - np.sqrt(later / earlier))) if 0 < later < earlier else 1.0


def _unit(block: Block, value: FloatArray) -> FloatArray:
    if block.constraint == "covariance":
        root = np.sqrt(np.diagonal(value, axis1=-2, axis2=-1))
        value = root[..., :, None] * root[..., None, :]
    elif block.constraint != "nonnegative":
        value = np.sqrt(value)
    return np.where(value > 0, value, 1.0)


def _leap(models: list[Model], length: float) -> Model:
    """The quadratic through three iterates keeps sums, ties and frozen entries; 1 gives the last.

    A block that would leave its range takes a shorter leap.
    """
    values = {}
    for key, block in models[0].graph.blocks.items():
        first, second, third = (model.parameters[key] for model in models)
        if not first.size or not np.isfinite(first + third).all():
            continue
        step, own = second - first, length
        change = third - second - step
        while own > 1.01:
            value = first + 2 * own * step + own**2 * change
            if _is_inside(block, value, third):
                simplex = block.constraint == "simplex" and block.frozen is None
                values[key] = value / value.sum(axis=-1, keepdims=True) if simplex else value
                break
            own = (own + 1) / 2
    last = models[-1]
    return last.with_parameters(values) if last.graph.derived else last.with_valid(values)


def _is_inside(block: Block, value: FloatArray, last: FloatArray) -> bool:
    if block.constraint in ("real", "log"):
        return True
    room = value - _MARGIN * last
    if block.constraint == "covariance":
        return bool(np.linalg.eigvalsh(room / _unit(block, last)).min() > -1e-14)
    below_one = block.constraint != "probability" or (1 - value >= _MARGIN * (1 - last)).all()
    return bool(below_one and (room >= 0).all())
