"""The joint or conditional log-likelihood of data, with its gradient from the E-step."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray, IntArray
from pgm.data.columns import entries
from pgm.data.encoded import Data
from pgm.errors import DataError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics, pooled
from pgm.graph.variables import Discrete, Input
from pgm.infer.chosen_pass import ChosenPass
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace
from pgm.infer.normalization import (
    case_weights,
    has_potentials,
    inputs_alone,
    log_ratio,
    take_cases,
    uniform_log_z,
)
from pgm.learn.gradient.observed import is_complete, observed_rows
from pgm.learn.gradient.weighted_rows import NormalizedRows, WeightedRows
from pgm.plan.budget import Budget


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The sum over weighted cases of log p(all that is observed | the `given` variables).

    Attributes:
        views: The same cases, once; or for a soft target once for each of its states, weighted by
            that state's probability.
        given: The numbers of the variables that are conditioned on, besides the inputs.
        exact: Refuse hidden reals that have no exact integral.
    """

    graph: Graph
    views: tuple[Data, ...]
    given: tuple[int, ...] = ()
    max_memory: int | str | Budget | None = None
    exact: bool = False

    @property
    def cases(self) -> int:
        return len(self.views[0].bounds) - 1

    @property
    def total_weight(self) -> float:
        return sum(view.total_weight for view in self.views)

    @property
    def is_rough(self) -> bool:
        """Whether the latest gradient came from draws, as in `Expectations`."""
        passes = vars(self).get("_joints", ())
        return any(isinstance(own, ChosenPass) and own.is_rough for own in passes)

    @property
    def _is_normalized(self) -> bool:
        return not (self.given or has_potentials(self.graph))

    @cached_property
    def _uniform(self) -> FloatArray:
        """What each case's log Z overcounts where there is no normalizer to run."""
        return np.concatenate([uniform_log_z(self.graph, view) for view in self.views])

    def fixed_rows(self, model: Model) -> WeightedRows | None:
        """If nothing is hidden, the rows that every E-step would give."""
        graph = self.graph
        if not (is_complete(graph, self.views[0]) and self._is_normalized) or self._uniform.any():
            return None
        # A solver wants each set's rows in one piece, and not their moments.
        whole = [
            number
            for number, factor in enumerate(graph.factors)
            if factor.family.has("regress")
            and not (factor.is_table or graph.views or graph.sparse_inputs)
        ]
        parts: list[Mapping[int, Statistics]]
        parts = [{n: observed_rows(graph, view, n) for n in whole} for view in self.views]
        if len(whole) < len(graph.factors):
            found = (joint.expectations(model).statistics for joint in self._joints)
            parts = [{**others, **own} for others, own in zip(found, parts, strict=True)]
        return WeightedRows(graph, pooled(*parts))

    def value_and_gradient(
        self, model: Model, factors: Iterable[int]
    ) -> tuple[float, dict[str, FloatArray]]:
        """The gradient, by key, is that of the expected log-likelihood under the posterior."""
        first, *others = (joint.expectations(model) for joint in self._joints)
        clamped = sum(others, first)
        if self._is_normalized:
            gradients = WeightedRows(self.graph, clamped.statistics, factors).gradient(model)
            return clamped.log_likelihood - float(self.weights @ self._uniform), gradients
        free = self._normalizer[0].expectations
        rows = NormalizedRows(self.graph, clamped.statistics, free, factors)
        gradients = rows.gradient(model)
        return clamped.log_likelihood - rows.subtract_free(model, gradients), gradients

    @cached_property
    def weights(self) -> FloatArray:
        """The weight of each case of each view."""
        return np.concatenate([case_weights(view) for view in self.views])

    def by_case(self, model: Model) -> FloatArray:
        """The unweighted terms that go with `weights`; zero where the weight is."""
        terms = np.array([joint.log_likelihoods(model) for joint in self._joints])
        if self._is_normalized:
            return np.where(self.weights > 0, terms.ravel() - self._uniform, 0.0)
        normalizer, positions = self._normalizer
        terms = log_ratio(terms, normalizer.log_likelihoods(model)[positions])
        return np.where(self.weights > 0, terms.ravel(), 0.0)

    def of_cases(self, cases: IntArray) -> "Likelihood":
        return replace(self, views=tuple(take_cases(view, cases) for view in self.views))

    @cached_property
    def _joints(self) -> list[ExactPass | ChosenPass]:
        kind = ExactPass if self.exact else ChosenPass
        return [kind(self.graph, view, Workspace(self.max_memory)) for view in self.views]

    @cached_property
    def _normalizer(self) -> tuple[ChosenPass, IntArray]:
        """A pass over what is given alone, and each case's position in it."""
        weights = self.weights.reshape(len(self.views), -1).sum(axis=0)
        data = replace(self.views[0], weights=np.repeat(weights, np.diff(self.views[0].bounds)))
        known, positions = inputs_alone(self.graph, data, self.given)
        return ChosenPass(self.graph, known, Workspace(self.max_memory)), positions


def given_numbers(graph: Graph, given: Iterable[str]) -> Iterator[int]:
    """The numbers of these variables, or of all the members of these plates."""
    for item in [given] if isinstance(given, str) else given:
        plate = graph.variables.plate(getattr(item, "name", item))
        for number in [graph.variables.number(item)] if plate is None else plate:
            if not isinstance(graph.variables[number], Input):
                yield number


def soft_views(graph: Graph, data: Data, targets: Mapping[str, ArrayLike]) -> tuple[Data, ...]:
    """The data once for each state of the one variable that has soft targets."""
    if len(targets) > 1 or data.lengths is not None or data.groups:
        raise UnsupportedError(
            "Soft targets serve one variable, in rows that are cases of their own. Repeat each "
            "with hard targets, and pass their probabilities as `weights`."
        )
    [(name, given)] = targets.items()
    number = graph.variables.number(name)
    variable = graph.variables[number]
    shares = entries(variable, given)
    if not isinstance(variable, Discrete) or shares.shape != (data.rows, variable.size):
        raise DataError(
            f"The soft targets of {variable.name!r} have shape {shares.shape}. Give a discrete "
            f"variable a probability for each of its states in each of the {data.rows} rows."
        )
    bad = ~((shares >= 0).all(axis=1) & (np.abs(shares.sum(axis=1) - 1) < 1e-6))
    if bad.any():
        raise DataError(
            f"The soft targets of {variable.name!r}, row {bad.argmax()}: {shares[bad.argmax()]} "
            "are not probabilities that sum to 1. Normalize each row."
        )
    soft = {other: value for other, value in data.likelihoods.items() if other != number}
    views = []
    for state, share in enumerate(shares.T):
        codes = data.codes.copy()
        codes[number] = state
        views.append(Data(codes, data.values, soft, share * case_weights(data)))
    return tuple(view for view in views if view.total_weight > 0)
