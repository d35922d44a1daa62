"""EM's sequence of iterates: plain, or with SQUAREM's leaps (Varadhan and Roland, 2008)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.graph.model import Model
from pgm.graph.parameters import Block
from pgm.graph.statistics import Expectations

#: Early updates choose which optimum is reached, so they are left to plain EM.
PLAIN_UPDATES = 12
#: Two plain updates and a leap.
CYCLE = 3
_GROWTH = 4.0
#: One leap leaves a bounded parameter at least this share of its distance from the bound.
_MARGIN = 0.01


class Point(NamedTuple):
    """A model with its E-step, and its log-likelihood plus log prior."""

    model: Model
    expectations: Expectations
    objective: float


Evaluate = Callable[[Model], Point]
Maximize = Callable[[Point], Model]


def plain_iterates(model: Model, evaluate: Evaluate, maximize: Maximize) -> Iterator[Point]:
    while True:
        point = evaluate(model)
        yield point
        model = maximize(point)


def accelerated_iterates(model: Model, evaluate: Evaluate, maximize: Maximize) -> Iterator[Point]:
    """After every two updates, leap along their path and update from there, if that is no worse.

    So the objective never falls, and every iterate is the result of an M-step.
    """
    for number, point in enumerate(plain_iterates(model, evaluate, maximize)):
        yield point
        if number >= PLAIN_UPDATES and point.expectations.kind == "exact":
            break
    limit = _GROWTH
    while True:
        path = [(point.model, point.objective)]
        for _ in range(2):
            point = evaluate(maximize(point))
            path.append((point.model, point.objective))
            yield point
        models = [visited for visited, _ in path]
        length = min(_leap_length(models, [objective for _, objective in path]), limit)
        try:
            leapt = evaluate(_leap(models, length)) if length > 1 else point
            landed = evaluate(maximize(leapt))
        except (ModelError, DataError, UnsupportedError, np.linalg.LinAlgError):
            landed = None
        if landed is not None and landed.objective >= point.objective:
            point, limit = landed, limit * _GROWTH if length == limit else limit
        else:
            point, limit = evaluate(maximize(point)), max(length / _GROWTH, _GROWTH / 2)
        yield point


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
    return models[-1].with_parameters(values)


def _is_inside(block: Block, value: FloatArray, last: FloatArray) -> bool:
    if block.constraint in ("real", "log"):
        return True
    room = value - _MARGIN * last
    if block.constraint == "covariance":
        return bool(np.linalg.eigvalsh(room / _unit(block, last)).min() > -1e-14)
    below_one = block.constraint != "probability" or (1 - value >= _MARGIN * (1 - last)).all()
    return bool(below_one and (room >= 0).all())
