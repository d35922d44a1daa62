"""The log-likelihood of an E-step's weighted rows, and its derivatives by block."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, is_sparse
from pgm.graph.factors import Factor
from pgm.graph.family import Family, Params
from pgm.graph.graph import Graph
from pgm.graph.model import Model, one_set
from pgm.graph.statistics import Batch, Counts, Expectations, Moments, Statistics
from pgm.graph.variables import Discrete
from pgm.learn.gradient.designs import Design, design, has_design

_SMALL_BATCH = 8192


def merged_batches(factor: Factor, statistics: Statistics) -> list[Batch]:
    """A factor's batches, with those of one set and one `x` joined if the family allows.

    A hidden discrete child gives a batch for each of its states. A family with `soft_targets`
    takes them as one, whose `y` is (n, states) probabilities.
    """
    batches = list(statistics.batches(factor))
    sparse = bool(batches) and is_sparse(batches[0].x)
    if not (
        (factor.family.soft_targets or sparse) and isinstance(factor.signature.child, Discrete)
    ):
        return batches
    if len({batch.set for batch in batches}) == len(batches):
        return batches
    alike: dict[tuple[Any, ...], list[Batch]] = {}
    for batch in batches:
        memory = (id(batch.x),) if sparse else (batch.x.ctypes.data, batch.x.shape, batch.x.strides)
        alike.setdefault((batch.set, *memory), []).append(batch)
    states = factor.sizes[-len(factor.children) :]
    return [_softened(group, states) for group in alike.values()]


def _softened(batches: list[Batch], states: tuple[int, ...]) -> Batch:
    first = batches[0]
    if len(batches) == 1:
        return first
    counts, rows = np.zeros((len(first.x), *states)), np.arange(len(first.x))
    for batch in batches:
        counts[rows, *np.atleast_2d(batch.y.T)] += batch.weights
    counts = counts.reshape(len(counts), math.prod(states))
    totals = counts.sum(axis=1)
    counts /= np.where(totals > 0, totals, 1.0)[:, None]
    return Batch(first.set, counts, first.x, totals)


def _with_weight(batch: Batch) -> Batch:
    """Without its rows of weight zero, whose log density may be minus infinity."""
    if np.count_nonzero(batch.weights) == len(batch.weights):
        return batch
    kept = batch.weights != 0
    return Batch(batch.set, batch.y[kept], batch.x[kept], batch.weights[kept])


class WeightedRows:
    """The expected log-likelihood of some factors, as a function of the parameters.

    Derivatives are by each entry of each block, by key. A block that no row reaches is absent.
    """

    def __init__(
        self,
        graph: Graph,
        statistics: Mapping[int, Statistics],
        factors: Iterable[int] | None = None,
    ) -> None:
        self.graph = graph
        self._batches: dict[int, list[Batch]] = {}
        #: The counts of factors whose family differentiates all its parameter sets at once.
        self._counts: dict[int, FloatArray] = {}
        self._moments: dict[int, Moments] = {}
        for number in statistics if factors is None else factors:
            factor, rows = graph.factors[number], statistics.get(number)
            if isinstance(rows, Counts) and factor.family.has("table_gradient"):
                self._counts[number] = rows.values
            elif isinstance(rows, Moments) and factor.family.has("moments_gradient"):
                self._moments[number] = rows
            elif rows is not None:
                batches = map(_with_weight, merged_batches(factor, rows))
                self._batches[number] = [batch for batch in batches if len(batch.weights)]

    def of(self, factors: Iterable[int]) -> "WeightedRows":
        """The rows of some of its factors."""
        part, kept = WeightedRows(self.graph, {}), set(factors)
        part._batches = {n: batches for n, batches in self._batches.items() if n in kept}
        part._counts = {n: counts for n, counts in self._counts.items() if n in kept}
        part._moments = {n: moments for n, moments in self._moments.items() if n in kept}
        return part

    @property
    def weight(self) -> float:
        """The total of its rows, other than those of tables."""
        total = sum(float(moments.weight.sum()) for moments in self._moments.values())
        return total + sum(float(b.weights.sum()) for own in self._batches.values() for b in own)

    def all_have(self, ability: str) -> bool:
        families = (self.graph.factors[number].family for number in self._batches)
        return not (self._counts or self._moments) and all(
            family.has(ability) for family in families
        )

    def value(self, model: Model) -> float:
        return (
            self._tables_value(model)
            + self._add_moments(model, {})
            + self._add_stacks(model, {})
            + sum(
                float(
                    batch.weights @ self.graph.factors[n].family.log_prob(params, batch.y, batch.x)
                )
                for n, params, batch in self.each(model, self._stacks)
            )
        )

    def gradient(self, model: Model) -> dict[str, FloatArray]:
        gradients = self._tables_gradient(model)
        self._add_moments(model, gradients)
        self._add_stacks(model, gradients)
        for number, params, batch in self.each(model, self._stacks):
            gradient = self._family(number).gradient(params, *batch[1:])
            self._add(gradients, number, batch.set, gradient)
        return gradients

    def value_and_gradient(self, model: Model) -> tuple[float, dict[str, FloatArray]]:
        total, gradients = self._tables_value(model), self._tables_gradient(model)
        total += self._add_moments(model, gradients) + self._add_stacks(model, gradients)
        for number, params, batch in self.each(model, self._stacks):
            value, gradient = self._family(number).value_and_gradient(params, *batch[1:])
            total += value
            self._add(gradients, number, batch.set, gradient)
        return total, gradients

    def hessian_vector(
        self, model: Model, direction: Mapping[str, FloatArray]
    ) -> dict[str, FloatArray]:
        """The derivative of `gradient` along `direction`, which is zero in any absent block."""
        products: dict[str, FloatArray] = {}
        for number, params, batch in self.each(model):
            along = {
                name: direction[key].reshape(-1, *params[name].shape)[row]
                if key in direction
                else np.zeros(params[name].shape)
                for name, key, row in places(self.graph, number, batch.set)
            }
            product = self._family(number).hessian_vector(params, along, *batch[1:])
            self._add(products, number, batch.set, product)
        return products

    def fishers(self, model: Model) -> Iterator[tuple[int, int, FloatArray]]:
        """Each batch's factor, parameter set and expected information."""
        for number, params, batch in self.each(model):
            yield number, batch.set, self._family(number).fisher(params, batch.x, batch.weights)

    def designs(self, model: Model, sampled: bool = False) -> list[Design]:
        """Those of the batches that have real regressors, from all their rows or from a sample."""
        factors = self.graph.factors
        others = {number for number in self._batches if not has_design(factors[number])}
        found = [
            design(factors[number], number, params, batch, sampled)
            for number, params, batch in self.each(model, others)
        ]
        for number, moments in self._moments.items():
            for batch in moments.batches(factors[number]) if has_design(factors[number]) else ():
                params = one_set(model.sets(number), batch.set)
                found.append(design(factors[number], number, params, batch))
        return [own for own in found if own]

    def sampled_designs(self, model: Model) -> list[Design]:
        return self.designs(model, sampled=True)

    def _tables_value(self, model: Model) -> float:
        return sum(
            float(np.vdot(counts, np.where(counts != 0, model.log_table(number), 0.0)))
            for number, counts in self._counts.items()
        )

    def _tables_gradient(self, model: Model) -> dict[str, FloatArray]:
        totals: dict[str, FloatArray] = {}
        for number, counts in self._counts.items():
            factor = self.graph.factors[number]
            by_set = counts.reshape(factor.set_count, *factor.sizes[len(factor.switches) :])
            if factor.when:
                applies = np.tile(factor.applies.ravel(), factor.parameter_copies)
                by_set = (by_set.T * applies).T
            parts = self._family(number).table_gradient(model.sets(number), factor, by_set)
            self._add_sets(totals, number, parts)
        return totals

    def _add_moments(self, model: Model, gradients: dict[str, FloatArray]) -> float:
        """Add the gradients of the factors that have moments in place, and return their value."""
        total = 0.0
        for number, moments in self._moments.items():
            value, parts = self._family(number).moments_gradient(model.sets(number), moments)
            self._add_sets(gradients, number, parts)
            total += value
        return total

    @cached_property
    def _stacks(self) -> dict[int, list[Array]]:
        """`y`, `x` and `weights` by set, where a call for each would cost more than its sums."""
        return {
            number: [np.array(part) for part in list(zip(*batches, strict=True))[1:]]
            for number, batches in self._batches.items()
            if len(batches) > 2
            and [batch.set for batch in batches] == [*range(self.graph.factors[number].set_count)]
            and len({(batch.y.shape, batch.x.shape) for batch in batches}) == 1
            and not is_sparse(batches[0].x)
            and batches[0].x.size + batches[0].y.size <= _SMALL_BATCH
            and self._family(number).has("stacked_gradient")
        }

    def _add_stacks(self, model: Model, gradients: dict[str, FloatArray]) -> float:
        total = 0.0
        for number, rows in self._stacks.items():
            family: Any = self._family(number)
            value, parts = family.stacked_gradient(model.sets(number), *rows)
            self._add_sets(gradients, number, parts)
            total += value
        return total

    def _add_sets(self, totals: dict[str, FloatArray], factor: int, parts: Params) -> None:
        for name, (key, rows) in self.graph.bindings[factor].items():
            block = self.graph.blocks[key]
            total = totals.setdefault(key, np.zeros(block.shape))
            if rows is None:
                total += parts[name].reshape(block.shape)
            elif total.size:
                np.add.at(total.reshape(-1, *block.set_shape), rows, parts[name])

    def each(self, model: Model, but: Container[int] = ()) -> Iterator[tuple[int, Params, Batch]]:
        for number, batches in self._batches.items():
            if number not in but:
                sets = model.sets(number)
                for batch in batches:
                    yield number, one_set(sets, batch.set), batch

    def _family(self, number: int) -> Family:
        return self.graph.factors[number].family

    def _add(self, totals: dict[str, FloatArray], factor: int, number: int, part: Params) -> None:
        blocks = self.graph.blocks
        for name, (key, rows) in self.graph.bindings[factor].items():
            block = blocks[key]
            if (total := totals.get(key)) is None:
                total = totals[key] = np.zeros(block.shape)
            if total.size:
                if block.selectors:
                    row = number if rows is None else rows[number]
                    total = total.reshape(-1, *block.set_shape)[row, ...]
                total += part[name]


class NormalizedRows(WeightedRows):
    """Clamped rows less log Z, whose gradient is that of the rows of a `free` E-step."""

    def __init__(
        self,
        graph: Graph,
        clamped: Mapping[int, Statistics],
        free: Callable[[Model], Expectations],
        factors: Iterable[int] | None = None,
    ) -> None:
        self._free, self._factors = free, None if factors is None else list(factors)
        super().__init__(graph, clamped, self._factors)

    def all_have(self, ability: str) -> bool:
        return False

    def value(self, model: Model) -> float:
        return super().value(model) - self._free(model).log_likelihood

    def value_and_gradient(self, model: Model) -> tuple[float, dict[str, FloatArray]]:
        value, gradients = super().value_and_gradient(model)
        return value - self.subtract_free(model, gradients), gradients

    def subtract_free(self, model: Model, gradients: dict[str, FloatArray]) -> float:
        """Take the gradient of log Z from `gradients` in place, and return log Z."""
        free = self._free(model)
        rows = WeightedRows(self.graph, free.statistics, self._factors)
        for key, part in rows.gradient(model).items():
            gradients[key] = gradients.get(key, 0.0) - part
        return free.log_likelihood


def places(graph: Graph, factor: int, number: int) -> Iterator[tuple[str, str, int]]:
    """The name, key and row of each block of one of a factor's parameter sets."""
    for name, (key, rows) in graph.bindings[factor].items():
        yield name, key, number if rows is None else int(rows[number])
