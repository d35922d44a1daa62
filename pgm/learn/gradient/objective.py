"""What gradient learning maximizes, with its first and second derivatives."""

import copy
from collections.abc import Container, Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray, Seed
from pgm.data.encoding import encode
from pgm.display import format_bytes
from pgm.errors import BudgetError, DataError, ModelError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.learn.counting import ever_observed, hidden_names
from pgm.learn.gradient.decay import Decay, groups_of, precisions
from pgm.learn.gradient.designs import offsets
from pgm.learn.gradient.likelihood import Likelihood, given_numbers, soft_views
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.targets import (
    INFEASIBLE,
    Target,
    along,
    along_likelihood,
    differences,
    symmetric,
)
from pgm.learn.gradient.transforms import ElementwiseTransform
from pgm.learn.gradient.weighted_rows import WeightedRows
from pgm.learn.starts.initialization import initialize
from pgm.plan.memory import free_memory

Curvature: TypeAlias = Literal["hessian", "outer-product"]
_FAR_RANGES = 1e5


class Objective(Target):
    """The log-likelihood of data plus the log prior, as a function of one unconstrained vector.

    It serves any graph that `pgm.em` does. With hidden
    variables, each evaluation is one E-step; with potentials or `given`, two.

    Args:
        start: A model, or a graph whose unset parameters are started from the data.
        frame, lengths, weights: The data, as for `pgm.em`.
        given: Variables to condition on, which makes the likelihood conditional. Inputs always are.
        targets: (rows, states) probabilities for one discrete variable, scored by cross-entropy.
        decay: By group of keys, a number `alpha` that subtracts `alpha / 2 * sum(weights**2)`.
        keys: The blocks to learn. None means all.
        rng: For the start of a graph.
        max_memory: The budget of the E-step.

    Attributes:
        model: The start.
        vector: The start, packed.
        packing: Converts between models and vectors.
        decay: The strength of each group.
    """

    def __init__(
        self,
        start: Model | Graph,
        frame: Any,
        *,
        lengths: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        given: Iterable[str] = (),
        targets: Mapping[str, ArrayLike] | None = None,
        decay: Decay = None,
        keys: Iterable[str] | None = None,
        rng: Seed = None,
        max_memory: int | str | None = None,
    ) -> None:
        if not isinstance(start, Model | Graph):
            raise ModelError(
                f"Start from a pgm.Graph or pgm.Model, such as `fit.model`, not a "
                f"{type(start).__name__}."
            )
        graph = start.graph if isinstance(start, Model) else start
        data = encode(graph, frame, lengths=lengths, weights=weights)
        if not data.total_weight > 0:
            raise DataError("The data have no rows of positive weight. Give at least one.")
        views = soft_views(graph, data, targets) if targets else (data,)
        self._data = Likelihood(graph, views, tuple(given_numbers(graph, given)), max_memory)
        model = start if isinstance(start, Model) else initialize(graph, data, rng=rng)
        self._share = 1.0
        self._aim(Packing(model, keys), self._data.fixed_rows(model), decay)

    def _aim(self, packing: Packing, rows: WeightedRows | None, decay: Decay) -> None:
        self.model, self.vector = packing.model, packing.pack(packing.model)
        self.decay = groups_of(packing, decay)
        self._factors = packing.factors
        self._hold(rows)
        super().__init__(packing, self._rows, precisions(packing, self.decay))

    def _hold(self, rows: WeightedRows | None) -> None:
        """Keep the rows of complete data, and the value of the factors that do not move."""
        self._all_rows, self._rows = rows, rows and rows.of(self._factors)
        others = set(range(len(self.model.graph.factors))).difference(self._factors)
        self.fixed_value = rows.of(others).value(self.model) if rows else 0.0

    def at(
        self, model: Model, *, decay: Decay = None, keys: Iterable[str] | None = None
    ) -> "Objective":
        """The same data from another start, and with another `decay` or other `keys` if given.

        `model` has the same variables and factors, but may have other frozen entries or priors.
        """
        if not isinstance(model, Model) or (
            model.graph is not self.model.graph and _outline(model) != _outline(self.model)
        ):
            raise ModelError("This model has other factors than the objective's. Build a new one.")
        other = copy.copy(self)
        packing = Packing(model, self.packing.keys if keys is None else keys)
        other._aim(packing, self._all_rows, self.decay if decay is None else decay)
        return other

    @property
    def total_weight(self) -> float:
        """The weighted number of cases or sequences."""
        return self._data.total_weight

    @property
    def hidden(self) -> tuple[str, ...]:
        """The variables of which the data have nothing."""
        return hidden_names(self.model.graph, ever_observed(self._data.views[0]))

    @property
    def is_rough(self) -> bool:
        """Whether the latest value was estimated from draws, so that small gains mean nothing."""
        return self._data.is_rough

    def log_likelihood(self, model: Model) -> float:
        """The data's term alone, without priors or decay."""
        if self._all_rows is not None:
            return self._all_rows.value(model)
        return float(self._data.weights @ self._data.by_case(model))

    def value(self, vector: ArrayLike) -> float:
        return self.value_and_gradient(vector)[0]

    def gradient(self, vector: ArrayLike) -> FloatArray:
        """The (size,) gradient. Raises `ModelError` where there is none."""
        value, gradient = self.value_and_gradient(vector)
        if value == -np.inf:
            self._likelihood(self.packing.unpack(vector))
            raise ModelError(
                "These parameters give the data or the prior a density of zero, so there is no "
                "gradient. Start from other values, with no zero where the data have a case."
            )
        return gradient

    def hessian_vector(self, vector: ArrayLike, direction: ArrayLike) -> FloatArray:
        """The Hessian times `direction`, in the time of two or three gradients.

        It is exact for complete data and families that define `hessian_vector`. Otherwise it is a
        central difference of exact gradients, good to about nine digits.
        """
        point, move = self.packing.checked(vector), self.packing.checked(direction)
        if self._rows is None or not self.has_exact("hessian_vector"):
            return self._differences(point, [move])[0]
        model, slices = self.packing.unpack(point), self.packing.slices
        values = model.parameters
        transforms = {
            k: c for k, c in self.packing.transforms.items() if isinstance(c, ElementwiseTransform)
        }
        moves = {key: transform.spread(move[slices[key]]) for key, transform in transforms.items()}
        by_entry = {
            key: moves[key] * transform.slope(values[key]) for key, transform in transforms.items()
        }
        product = self.packing.pull_back(model, self._rows.hessian_vector(model, by_entry))
        if curved := [
            key
            for key, transform in transforms.items()
            if type(transform) is not ElementwiseTransform
        ]:
            gradients = self._rows.gradient(model)
            for key in gradients.keys() & curved:
                bent = gradients[key] * transforms[key].bend(values[key]) * moves[key]
                product[slices[key]] += transforms[key].gather(bent)
        for key in self.priors:
            part = slices[key]
            product[part] += along(partial(self._prior_slope, key), point[part], move[part])
        return product - self.precisions * move

    def hessian(self, vector: ArrayLike) -> FloatArray:
        """The (size, size) second derivatives, by `hessian_vector`."""
        self._check_matrix_fits()
        point, units = self.packing.checked(vector), np.eye(self.packing.size)
        if self.has_exact("hessian_vector"):
            columns = [self.hessian_vector(point, unit) for unit in units]
            return symmetric(np.reshape(columns, units.shape))
        changes = np.reshape(self._differences(point, units), units.shape)
        # The gradient by a coordinate that is far from zero, for its scale, is rounded coarsely.
        trust = 1 / (1 + point**2 * np.abs(np.diag(changes)) / self.row_weight)
        return symmetric(changes * trust) / symmetric(np.broadcast_to(trust, units.shape))

    def _differences(self, point: FloatArray, moves: Iterable[FloatArray]) -> list[FloatArray]:
        """The change of the gradient along each move."""
        if (height := self.value(point)) == -np.inf:
            self.gradient(point)
        cases, is_log = self.row_weight, self.packing.is_log
        return [
            along_likelihood(
                self.value_and_gradient, point, move, height, cases, not move[is_log].any()
            )
            for move in moves
        ]

    @property
    def row_weight(self) -> float:
        """The weighted number of rows, which are steps if the cases are sequences."""
        return self._share * self._data.views[0].rows * self.total_weight / self._data.cases

    def outer_product(self, vector: ArrayLike) -> FloatArray:
        """A positive semi-definite stand-in for minus the Hessian, plus the priors' curvature.

        It is the expected information for complete data and families that define `fisher`, and
        otherwise the sum over cases of the outer product of each one's gradient. Grouped rows
        are one case, so they give the Hessian with its eigenvalues made positive.
        """
        self._check_matrix_fits()
        if self.has_exact("fisher"):
            return super().outer_product(vector)
        point = self.packing.checked(vector)
        if self._data.views[0].groups:
            bends, axes = np.linalg.eigh(self.hessian(point))
            return np.asarray(axes * np.abs(bends) @ axes.T)
        weights = self._data.weights

        def by_case(at: FloatArray) -> tuple[float, FloatArray]:
            try:
                terms = self._data.by_case(self.packing.unpack(at))
            except INFEASIBLE:
                return -np.inf, np.zeros(len(weights))
            return float(weights @ terms), terms

        height = float(weights @ self._data.by_case(self.packing.unpack(point)))
        scores = np.empty((len(point), len(weights)))
        for row, unit in enumerate(np.eye(len(point))):
            scores[row] = along_likelihood(by_case, point, unit, height, self.row_weight)
        scores *= np.sqrt(weights)
        return scores @ scores.T + self.prior_curvature(point)

    def precision(self, vector: ArrayLike, curvature: Curvature) -> FloatArray:
        """Minus the Hessian, or its outer-product approximation."""
        if curvature not in ("hessian", "outer-product"):
            raise DataError(f"`curvature` is 'hessian' or 'outer-product', not {curvature!r}.")
        return -self.hessian(vector) if curvature == "hessian" else self.outer_product(vector)

    def offset_columns(self) -> list[str]:
        """The regressors so far from zero that rounding cannot tell their weights from a bias."""
        found = offsets(self.model.graph, self._factors, self._data.views[0])
        return [name for name, offset in found.items() if offset > _FAR_RANGES]

    def log_volume(
        self, vector: ArrayLike, keys: Container[str] | None = None
    ) -> tuple[float, FloatArray]:
        """What turns the value into a log density of the vector, and its gradient.

        A prior is a density over a block's entries, but decay is one over its coordinates already.
        With `keys`, it covers only those blocks.
        """
        total, gradient = 0.0, np.zeros(self.packing.size)
        for key, value in self.packing.blocks(vector).items():
            part = self.packing.slices[key]
            if (keys is None or key in keys) and not self.precisions[part].any():
                volume, gradient[part] = self.packing.transforms[key].log_volume(value)
                total += volume
        return total, gradient

    def minibatches(self, size: int, rng: np.random.Generator) -> list["Objective"]:
        """Objectives on random shares of the cases, whose mean is this one."""
        count = -(-self._data.cases // size)
        parts = []
        for cases in np.array_split(rng.permutation(self._data.cases), count):
            part = copy.copy(self)
            part._data, part._share = self._data.of_cases(np.sort(cases)), float(count)
            part._hold(part._data.fixed_rows(self.model))
            parts.append(part)
        return parts

    def at_model(self, point: FloatArray, model: Model) -> tuple[float, FloatArray]:
        value, gradient = super().at_model(point, model)
        for slot in self.packing.noiseless:
            gradient[slot] = differences(self.height, point, slot, value, self.row_weight)[0]
        return value, gradient

    def _likelihood_alone(self, model: Model) -> float:
        return self._share * self.log_likelihood(model)

    @property
    def mean_weight(self) -> float:
        """That of a case, by which gains are measured."""
        cases = self._data.weights.reshape(len(self._data.views), -1).any(axis=0)
        return self.total_weight / int(cases.sum())

    def _likelihood(self, model: Model) -> tuple[float, dict[str, FloatArray]]:
        if self._rows is None:
            value, gradients = self._data.value_and_gradient(model, self._factors)
        else:
            value, gradients = self._rows.value_and_gradient(model)
            value += self.fixed_value
        if self._share == 1:
            return value, gradients
        return self._share * value, {key: self._share * part for key, part in gradients.items()}

    def _check_matrix_fits(self) -> None:
        # Its factorization needs a few copies.
        needed = 4 * 8 * self.packing.size**2
        if needed > 1 << 28 and needed > free_memory():
            raise BudgetError(
                f"The curvature of {self.packing.size} parameters needs {format_bytes(needed)}. "
                "Choose fewer with `keys`, or use `hessian_vector`."
            )


def _outline(model: Model) -> list[tuple[Any, ...]]:
    """All of a graph but its parameters' values, priors, ties and frozen entries."""
    graph = model.graph
    blocks = [(key, block.shape) for key, block in graph.blocks.items()]
    factors = [(f.scope, type(f.family), repr(f.family.settings())) for f in graph.factors]
    return [*blocks, *factors]
