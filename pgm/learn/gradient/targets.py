"""Functions of a packed vector that the optimizers and samplers work on."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray
from pgm.errors import DataError, ImpossibleEvidenceError, ModelError, UnsupportedError
from pgm.graph.closed_form import free_entries
from pgm.graph.differences import DIFFERENCE_STEP
from pgm.graph.model import Model
from pgm.graph.parameters import Prior
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.transforms import ElementwiseTransform
from pgm.learn.gradient.weighted_rows import WeightedRows

#: What a point outside the model's range raises when it is unpacked or scored.
INFEASIBLE = (ModelError, ImpossibleEvidenceError, np.linalg.LinAlgError)
#: A step below this share of a coordinate is within a few roundings of it.
_SHORTEST_STEP = 4e-15
#: A step is too long if the log-likelihood of a case leaves its tangent by more than this.
_MAX_BEND = 1e-6
#: Beyond this a bend may have grown exponentially, and so overstates how far a step overshot.
_WILD_BEND = 100.0
_LEAST_STEP = 1e-300
_MAX_TRIALS = 8


class Target:
    """The log-likelihood of fixed weighted rows plus the log prior, which learning raises.

    Attributes:
        packing: Gives meaning to its argument.
        precisions: (size,) weight decay; the value includes -sum(precisions * vector**2) / 2.
        priors: Those of the blocks that move, by key.
    """

    def __init__(
        self, packing: Packing, rows: WeightedRows | None, precisions: FloatArray | None = None
    ) -> None:
        self.packing = packing
        self.precisions = np.zeros(packing.size) if precisions is None else precisions
        self._rows = rows
        blocks = packing.model.graph.blocks
        self.priors: dict[str, Prior] = {
            key: prior for key in packing.slices if (prior := blocks[key].prior) is not None
        }
        self._free = {key: free_entries(blocks[key]) for key in self.priors}
        for key, prior in self.priors.items():
            prior.check(blocks[key])

    @property
    def rows(self) -> WeightedRows | None:
        """None if they change with the parameters, as they do where something is hidden."""
        return self._rows

    def value_and_gradient(self, vector: ArrayLike) -> tuple[float, FloatArray]:
        """The value and its (size,) gradient.

        Outside the model's range, the value is minus infinity and the gradient zero.
        """
        point = self.packing.checked(vector)
        with np.errstate(all="ignore"):
            try:
                value, gradient = self.at_model(point, self.packing.unpack(point))
            except INFEASIBLE:
                return -np.inf, np.zeros(self.packing.size)
            if math.isfinite(value) and np.isfinite(gradient).all():
                return value, gradient
        return -np.inf, np.zeros(self.packing.size)

    def at_model(self, point: FloatArray, model: Model) -> tuple[float, FloatArray]:
        """The unchecked value and gradient, at a point whose model is at hand."""
        pull = self.precisions * point
        value, gradients = self._likelihood(model)
        value += self._add_priors(model, gradients) - float(pull.dot(point)) / 2
        return value, self.packing.pull_back(model, gradients) - pull

    def trial(self, vector: ArrayLike) -> tuple[float, FloatArray]:
        """As `value_and_gradient`, for a step from a point that has a value.

        The data were good there, so if they are refused now, the step went too far.
        """
        try:
            return self.value_and_gradient(vector)
        except (DataError, UnsupportedError):
            return -np.inf, np.zeros(self.packing.size)

    def height(self, point: FloatArray) -> float:
        """As `trial`, without the gradient."""
        with np.errstate(all="ignore"):
            try:
                model = self.packing.unpack(point)
                value = self._likelihood_alone(model) + self._add_priors(model, {})
            except (*INFEASIBLE, DataError, UnsupportedError):
                return -np.inf
            value -= float(self.precisions * point @ point) / 2
        return value if np.isfinite(value) else -np.inf

    def units(self, point: FloatArray, height: float, cases: float) -> FloatArray:
        """For each coordinate in the data's units, the length over which a case's fit changes."""
        units = np.ones(len(point))
        for slot in np.flatnonzero(~self.packing.is_log).tolist():
            curvature = differences(lambda at: self.trial(at)[0], point, slot, height, cases)[1]
            units[slot] = np.sqrt(cases / curvature) if curvature else 1.0
        return units

    def has_exact(self, ability: str) -> bool:
        """Whether the families' own "fisher" or "hessian_vector" gives that of the whole."""
        return (
            self._rows is not None
            and self._rows.all_have(ability)
            and not self.packing.model.graph.derived
            and all(
                isinstance(transform, ElementwiseTransform)
                for transform in self.packing.transforms.values()
            )
        )

    def outer_product(self, vector: ArrayLike) -> FloatArray:
        """The expected information plus the priors' curvature: about minus the Hessian."""
        assert self._rows is not None
        model = self.packing.unpack(vector)
        total = self.prior_curvature(vector)
        entries, places = self.packing.entries(model), cache(self.packing.places)
        for factor, number, information in self._rows.fishers(model):
            slots, slopes = (part[places(factor)[number]] for part in entries)
            free = np.flatnonzero(slots >= 0)
            part = information[np.ix_(free, free)] * np.outer(slopes[free], slopes[free])
            cells = (slots[free, None] * len(total) + slots[free]).ravel()
            np.add.at(total.reshape(-1), cells, part.ravel())
        return total

    def prior_curvature(self, vector: ArrayLike) -> FloatArray:
        """Minus the (size, size) Hessian of the log prior and the decay."""
        point = self.packing.checked(vector)
        total = np.diag(self.precisions)
        for key, prior in self.priors.items():
            part, slope = self.packing.slices[key], partial(self._prior_slope, key)
            is_elementwise = isinstance(self.packing.transforms[key], ElementwiseTransform)
            if is_elementwise and getattr(prior, "separable", False):
                # One difference then gives the whole diagonal.
                move = np.abs(point[part]).clip(1)
                total[part, part] -= np.diag(along(slope, point[part], move) / move)
            else:
                columns = [along(slope, point[part], unit) for unit in np.eye(len(point[part]))]
                total[part, part] -= symmetric(np.array(columns))
        return total

    def _prior_slope(self, key: str, coordinates: FloatArray) -> FloatArray:
        transform = self.packing.transforms[key]
        value = transform.unpack(coordinates)
        return transform.pull_back(value, self.priors[key].gradient(value))

    def _likelihood(self, model: Model) -> tuple[float, dict[str, FloatArray]]:
        assert self._rows is not None
        return self._rows.value_and_gradient(model)

    def _likelihood_alone(self, model: Model) -> float:
        assert self._rows is not None
        return self._rows.value(model)

    def _add_priors(self, model: Model, gradients: dict[str, FloatArray]) -> float:
        """Add the priors' gradients in place, and return their log density."""
        total = 0.0
        for key, prior in self.priors.items():
            value = model.parameters[key]
            total += prior.log_prob_of_free(value, self._free[key])
            gradients[key] = gradients.get(key, 0.0) + prior.gradient(value)
        return total


def _usual_step(point: FloatArray, direction: FloatArray) -> float:
    """Right for a function that bends over the size of the point, or over 1 if that is more."""
    reach = np.abs(direction / np.abs(point).clip(1)).max(initial=0.0)
    return float(DIFFERENCE_STEP / (reach or 1.0))


def balanced_step(length: float, size: float) -> float:
    """The step for a function that bends over `length`, at a coordinate of this `size`.

    It balances truncation against rounding, and as a power of two it adds without error.
    """
    step = DIFFERENCE_STEP * length * np.cbrt(max(size / length, 1.0))
    return float(2.0 ** np.floor(np.log2(max(step, _SHORTEST_STEP * size))))


def differences(
    function: Callable[[FloatArray], float],
    point: FloatArray,
    slot: int,
    height: float,
    cases: float,
) -> tuple[float, float]:
    """The slope and the size of the curvature of a log-likelihood along one coordinate.

    It is `height` at `point`. The step is found by trial, so the coordinate may have any units.
    """
    step, move = 1e-4 * (abs(point[slot]) or 1.0), np.zeros(len(point))
    found = 0.0, 0.0
    for _ in range(_MAX_TRIALS):
        move[slot] = step
        up, down = function(point + move), function(point - move)
        if not np.isfinite(bend := abs(up + down - 2 * height)):
            step /= 100
            continue
        found = (up - down) / (2 * step), bend / step**2
        if 1e-4 * _MAX_BEND < bend / cases < _MAX_BEND:
            break
        step *= np.sqrt(0.01 * _MAX_BEND / np.clip(bend / cases, 1e-16, _WILD_BEND))
    return found


def along(
    function: Callable[[FloatArray], FloatArray],
    point: FloatArray,
    direction: FloatArray,
    step: float | None = None,
) -> FloatArray:
    """A function's derivative along a direction, by a central difference."""
    step = step or _usual_step(point, direction)
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def along_likelihood(
    function: Callable[[FloatArray], tuple[float, FloatArray]],
    point: FloatArray,
    direction: FloatArray,
    height: float,
    cases: float,
    has_units: bool = False,
) -> FloatArray:
    """As `along`, for an array that comes with a log-likelihood, which is `height` at `point`.

    A coordinate has the units and the offset of the data, so its size does not say how long a step
    is short. The log-likelihood does: over a short step it is nearly straight.
    """
    step = _usual_step(point, direction)
    size = float(np.abs(point) @ np.abs(direction) / (direction @ direction or 1.0))
    growths = _MAX_TRIALS * has_units
    while True:
        (up, ahead), (down, behind) = (function(point + s * direction) for s in (step, -step))
        bend = abs(up + down - 2 * height) / cases
        if growths and bend < _SHORTEST_STEP * (1 + abs(height) / cases):
            step, growths = 64 * step, growths - 1
            continue
        if bend <= _MAX_BEND:
            break
        growths = 0
        shorter = balanced_step(step / np.sqrt(min(bend, _WILD_BEND) if bend < np.inf else 1), size)
        if not _LEAST_STEP < shorter <= step / 2:
            break
        step = shorter
    if not np.isfinite(bend):
        raise ModelError(
            "These parameters are on the edge of their range, where there is no curvature. Freeze "
            "those that are, or give them a prior."
        )
    return (ahead - behind) / (2 * step)


def symmetric(matrix: FloatArray) -> FloatArray:
    return (matrix + matrix.T) / 2
