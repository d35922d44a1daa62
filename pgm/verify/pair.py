"""Two models on one numbering of variables and states, and the question about them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import Array, IntArray
from pgm.graph.graph import Instance
from pgm.graph.model import Model
from pgm.reference.cases import plain_value
from pgm.reference.density import Values
from pgm.reference.tables import LogTable, Scope, log_tables
from pgm.verify.report import Counterexample

#: A conditional whose rows sum to one this closely drops out when its child is summed over.
_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Side:
    """One model, seen through the common numbering.

    Attributes:
        stands_for: For each of its variables, the common variables that it joins into one.
        sizes: The number of states of each common variable, or 0.
        widths: The number of entries of each one that is not discrete.
        orders: Its own state for each such joint state, where they differ.
    """

    model: Model
    stands_for: Sequence[Scope]
    sizes: Sequence[int]
    widths: Sequence[int]
    orders: Mapping[int, IntArray] = field(default_factory=dict)

    def own(self, common: Iterable[int]) -> list[int]:
        """Its variables that stand for any of these, in their order."""
        return list(dict.fromkeys(self._owners[v] for v in common if v in self._owners))

    @cached_property
    def _owners(self) -> dict[int, int]:
        return {common: own for own, scope in enumerate(self.stands_for) for common in scope}

    def common(self, own: Iterable[int]) -> list[int]:
        return [common for variable in own for common in self.stands_for[variable]]

    def own_values(self, values: Values) -> dict[int, Array]:
        result = {}
        for own in self.own(values):
            scope = self.stands_for[own]
            parts, shape = [values[v] for v in scope], [self.sizes[v] for v in scope]
            value = np.ravel_multi_index(parts, shape) if shape[0] else np.hstack(parts)
            result[own] = self.orders[own][value] if own in self.orders else value
        return result

    def common_values(self, values: Values) -> dict[int, Array]:
        result: dict[int, Array] = {}
        for own, value in values.items():
            scope = self.stands_for[own]
            value = np.argsort(self.orders[own])[value] if own in self.orders else value
            shape = [self.sizes[common] for common in scope]
            cuts = np.cumsum([self.widths[common] for common in scope[:-1]], dtype=np.int64)
            parts = np.unravel_index(value, shape) if shape[0] else np.hsplit(value, cuts)
            result.update(zip(scope, parts, strict=True))
        return result

    def tables(self, instances: Iterable[Instance]) -> list[LogTable]:
        """Discrete factors over the common variables and states."""
        return [self._tables[instance] for instance in instances]

    @cached_property
    def _tables(self) -> dict[Instance, LogTable]:
        instances, result = list(filter(self.is_table, self.instances)), {}
        for instance, (own, values) in zip(
            instances, log_tables(self.model, instances), strict=True
        ):
            for axis, variable in enumerate(own):
                if variable in self.orders:
                    values = values.take(self.orders[variable], axis)
            scope = tuple(v for at in own for v in self.stands_for[at] if self.sizes[v] > 1)
            result[instance] = LogTable(scope, values.reshape([self.sizes[v] for v in scope]))
        return result

    def needed(self, common: Iterable[int]) -> list[Instance]:
        """The factors that shape these variables' distribution: all but barren conditionals."""
        graph = self.model.graph
        instances = list(self.instances)
        parents: dict[int, list[int]] = {variable: [] for variable in range(len(graph.variables))}
        pending = self.own(common)
        for instance in instances:
            if graph.factors[instance.factor].directed:
                parents[instance.variables[-1]] += instance.variables[:-1]
            if self.slack[instance.factor] > _ROUNDING:
                pending += instance.variables
        while pending:
            pending += parents.pop(pending.pop(), ())
        return [i for i in instances if not i.variables or i.variables[-1] not in parents]

    @cached_property
    def instances(self) -> tuple[Instance, ...]:
        return tuple(self.model.graph.instances())

    @cached_property
    def slack(self) -> list[float]:
        """By factor, how far the sum over its child can be from 1. Files round their tables."""
        by_blocks: dict[Any, float] = {}
        result = []
        for number, factor in enumerate(self.model.graph.factors):
            keys = tuple(binding.key for binding in self.model.graph.bindings[number].values())
            if factor.directed and keys not in by_blocks:
                rows = [k for k in keys if self.model.graph.blocks[k].constraint == "simplex"]
                errors = (np.abs(self.model.parameters[k].sum(axis=-1) - 1).max() for k in rows)
                by_blocks[keys] = float(sum(errors))
            result.append(by_blocks[keys] if factor.directed else math.inf)
        return result

    def is_table(self, instance: Instance) -> bool:
        return self.model.graph.factors[instance.factor].is_table

    @cached_property
    def unmodelled(self) -> set[int]:
        """The common real and count variables that it gives no density: inputs, diffuse starts."""
        graph = self.model.graph
        children = {i.variables[-1] for i in self.instances if graph.factors[i.factor].directed}
        return set(self.common(set(np.flatnonzero(graph.variables.sizes == 0).tolist()) - children))


@dataclass(frozen=True, eq=False)
class Pair:
    """Two models, and the question about them. The common numbers start with the first model's.

    Attributes:
        linked: The variables that both have.
        free: Those whose distribution is compared.
        given: Those that it is conditional on.
    """

    first: Side
    second: Side
    linked: frozenset[int]
    free: tuple[int, ...]
    given: tuple[int, ...]

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second

    @property
    def sizes(self) -> Sequence[int]:
        return self.first.sizes

    @cached_property
    def compared(self) -> tuple[int, ...]:
        return tuple(sorted(self.free + self.given))

    @cached_property
    def needed(self) -> tuple[list[Instance], list[Instance]]:
        return self.first.needed(self.compared), self.second.needed(self.compared)

    def counterexample(self, point: Any, logs: Iterable[float], base: Any = None) -> Counterexample:
        """From values by common number, and the two log probabilities."""
        variables = self.first.model.variables

        def named(values: Any) -> dict[str, Any]:
            return {variables[v].name: plain_value(variables[v], values[v]) for v in self.compared}

        first, second = map(float, logs)
        given = tuple(variables[variable].name for variable in self.given)
        baseline = None if base is None else named(base)
        return Counterexample(named(point), (first, second), given, baseline)
