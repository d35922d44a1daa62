"""The twin network: a model, and a copy of what an intervention changes, with the same noise."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.data.encoding import by_name
from pgm.errors import UnsupportedError
from pgm.families.gaussian import LinearGaussian
from pgm.families.noisy_or import NoisyOr
from pgm.families.table import Table as TableFamily
from pgm.graph.factors import Factor, conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter
from pgm.graph.rewriting import with_members
from pgm.graph.variables import Discrete, Variable, Vector
from pgm.queries.interventions import do
from pgm.queries.tables import Table

#: A table over both worlds' parents may have this many entries.
_MAX_ENTRIES = 1 << 22
#: For two pairs of bits, one from each world, and a third: whether that is their OR.
_OR = np.eye(4)[np.bitwise_or.outer(range(4), range(4))]

V = TypeVar("V", bound=Variable)


class Twins:
    """Both worlds as one model, in which the actual variables keep their names.

    Args:
        settings: The intervention.
        unchanged: The variables that it sets to the values that they had.
        facts: The variables that have evidence.

    Attributes:
        copies: By name, the counterfactual variables that can differ from the actual ones.
        doubts: For each of those, its ancestors whose mechanisms are not determined.
        flags: For such an ancestor, if it is a table, two binary variables. Its copy is uniform,
            and observing one of them as 1 weighs the copy by its least, or greatest, probability.
    """

    def __init__(
        self, model: Model, settings: Mapping[str, Any], unchanged: set[str], facts: set[str]
    ) -> None:
        self._actual, forced = _mechanisms(model), _mechanisms(do(model, settings))
        settings = by_name(model.graph, settings)
        self._names, self._added = set(model.variables.names), list[Factor]()
        self.copies, self.flags = dict[str, Any](), dict[str, list[Discrete]]()
        self.doubts = defaultdict[str, set[str]](set)
        order = [model.variables[number] for number in model.graph.order.tolist()]
        informed = facts | {v.name for factor in self._actual[""] for v in factor.scope}
        for variable in reversed(order):
            informed |= {*self._parents(variable)} if variable.name in informed else set()
        for variable in order:
            name, parents = variable.name, self._parents(variable)
            if name in unchanged or (
                name not in settings and self.copies.keys().isdisjoint(parents)
            ):
                continue
            self.copies[name] = self._fresh(variable)
            if name not in settings:
                self.doubts[name].update(*(self.doubts[parent] for parent in parents))
            if name in settings or name not in informed:
                # The evidence says nothing of its noise, which may as well be drawn anew.
                self._added += map(self._moved, forced[name])
            elif not (self._gaussian(variable) or self._noisy_or(variable)):
                self._table(variable)
        for factor in self._actual[""]:
            if not self.copies.keys().isdisjoint(v.name for v in factor.scope):
                raise UnsupportedError(
                    f"The intervention reaches {factor.name}, which does not say what causes what. "
                    "Use conditionals there."
                )
        factors = [factor for own in self._actual.values() for factor in own] + self._added
        self.model = Model(Graph(factors, variables=order))

    def _parents(self, variable: Variable) -> list[str]:
        return [*dict.fromkeys(v.name for f in self._actual[variable.name] for v in f.scope[:-1])]

    def _fresh(self, like: V) -> V:
        name = like.name
        while name in self._names:
            name += "'"
        self._names.add(name)
        fresh: Any = replace(like, name=name)
        return replace(fresh, columns=()) if isinstance(fresh, Vector) else fresh  # type: ignore[return-value]

    def _moved(self, factor: Factor) -> Factor:
        return with_members(factor, lambda v: self.copies.get(v.name, v))  # type: ignore[union-attr]

    def _add(self, child: Variable, table: Array, parents: Sequence[Variable]) -> None:
        self._added.append(conditional(child, TableFamily(table), switch=parents))

    def _both(self, parents: Sequence[Any]) -> list[Any]:
        """The parents, then the copies of those that have one."""
        return [*parents, *(self.copies[v.name] for v in parents if v.name in self.copies)]

    def _paired(self, parents: Sequence[Any], values: Array) -> Sequence[Array]:
        """Values by the parents' states, as each world reads them, with the axes of `_both`."""
        both = self._both(parents)
        states = dict(zip(both, np.indices([v.size for v in both], sparse=True), strict=True))
        worlds = parents, [self.copies.get(v.name, v) for v in parents]
        return np.broadcast_arrays(*(values[(*(states[v] for v in own),)] for own in worlds))

    def _gaussian(self, variable: Variable) -> bool:
        """The copy is the actual value plus the change in its mean."""
        added = []
        for factor in self._actual[variable.name]:
            switches, inputs = factor.scope[: len(factor.switches)], factor.signature.inputs
            moves = any(switches[at].name in self.copies for at in factor.when)
            if moves or not factor.family.has("linear_gaussian"):
                return False
            means, weights, covariances = (
                self._paired(switches, own.reshape(factor.switch_shape + own.shape[1:]))
                for own in factor.family.linear_gaussian(_sets(factor))
            )
            if not np.array_equal(covariances[0], covariances[1]):
                return False
            moved = (
                np.repeat([v.name in self.copies for v in inputs], [v.width for v in inputs]) > 0
            )
            identity = np.broadcast_to(np.eye(variable.width), covariances[0].shape)
            slopes = [identity, weights[1] * ~moved - weights[0], weights[1][..., moved]]
            family = LinearGaussian(means[1] - means[0], np.concatenate(slopes, -1), 0 * identity)
            child, regressors = self.copies[variable.name], [variable, *self._both(inputs)]
            twin = conditional(child, family, switch=self._both(switches), inputs=regressors)
            added.append(replace(twin, when=factor.when))
        self._added += added
        return True

    def _noisy_or(self, variable: Variable) -> bool:
        """A cause that suffices in one world does so in the other. A chain collects them all."""
        factor, *others = self._actual[variable.name]
        switches = factor.scope[: len(factor.switches)]
        if (
            others
            or type(factor.family) is not NoisyOr
            or len(self._both(switches)) > len(switches)
        ):
            return False
        sets = {k: own.reshape(*factor.switch_shape, -1) for k, own in _sets(factor).items()}
        pair, column = self._fresh(Discrete(variable.name, 4)), 0
        self._add(pair, sets["leak"] * [-1, 0, 0, 1] + [1, 0, 0, 0], switches)
        for cause, off in zip(factor.signature.inputs, factor.off_states, strict=False):
            strengths = np.insert(sets["strengths"][..., column : column + cause.width], off, 0, -1)
            fires = np.stack([1 - strengths, strengths], axis=-1)
            joint = np.einsum("...xa,...yb->...xyab", fires, fires)
            same = np.arange(cause.width + 1)
            joint[..., same, same, :, :] = fires[..., None] * np.eye(2)
            joint = joint if cause.name in self.copies else joint[..., same, same, :, :]
            table = np.tensordot(joint.reshape(*joint.shape[:-2], 4), _OR, 1)
            earlier, pair, column = pair, self._fresh(pair), column + cause.width
            self._add(pair, table, [*switches, *self._both([cause]), earlier])
        self._actual[variable.name], off = [], factor.off_states[-1]
        for child, bit in ((variable, 1), (self.copies[variable.name], 0)):
            self._add(child, np.eye(2)[(np.arange(4) >> bit & 1) ^ off], [pair])
        return True

    def _table(self, variable: Any) -> None:
        """Two rows of a table fix the margins of a joint, which gives Frechet's bounds on it."""
        name, factors = variable.name, self._actual[variable.name]
        parents: list[Any] = [*dict.fromkeys(v for factor in factors for v in factor.scope[:-1])]
        table = _listed(factors) if all(factor.is_table for factor in factors) else None
        if table is not None and np.isin(table, (0, 1)).all():
            self._added += map(self._moved, factors)
            return
        self.doubts[name].add(name)
        scope = [*self._both(parents), variable, self.copies[name]]
        if table is None or math.prod(v.size for v in scope) > _MAX_ENTRIES:
            self._added += map(self._moved, factors)
            return
        actual, other = self._paired(parents, table)
        actual, other = actual[..., None], other[..., None, :]
        rows = self._paired(parents, np.arange(table[..., 0].size).reshape(table.shape[:-1]))
        self._add(scope[-1], np.full(variable.size, 1 / variable.size), [])
        self.flags[name] = [self._fresh(Discrete(name, 2)) for _ in range(2)]
        joints = actual - (1 - other), np.minimum(actual, other)
        for flag, joint in zip(self.flags[name], joints, strict=True):
            bound = (joint / np.where(actual > 0, actual, 1.0)).clip(0, 1)
            bound[rows[0] == rows[1]] = np.eye(variable.size)
            self._add(flag, np.stack([1 - bound, bound], axis=-1), scope)


def _mechanisms(model: Model) -> defaultdict[str, list[Factor]]:
    """The conditionals by child, and the potentials under "", with no plates and no ties."""
    found = defaultdict[str, list[Factor]](list)
    sets = [model.sets(number) for number in range(len(model.graph.factors))]
    for number, copy, scope, _ in model.graph.instances():
        factor = model.graph.factors[number]
        members = {id(m): model.variables[v] for m, v in zip(factor.members, scope, strict=True)}
        shape = factor.parameter_copies, *factor.switch_shape
        parameters = {
            name: Parameter(own.reshape(shape + own.shape[1:])[copy % shape[0]])
            for name, own in sets[number].items()
        }
        single = with_members(factor, lambda member: members[id(member)])  # noqa: B023
        child = single.scope[-1].name if factor.directed else ""
        found[child].append(replace(single, parameters=parameters, shared=False))
    return found


def _sets(factor: Factor) -> dict[str, FloatArray]:
    """As `Model.sets`, for a factor of `_mechanisms`."""
    values = {name: np.asarray(own.value) for name, own in factor.parameters.items()}
    return {
        k: v.reshape(factor.set_count, *v.shape[len(factor.switches) :]) for k, v in values.items()
    }


def _listed(factors: Sequence[Factor]) -> FloatArray:
    """One child's factors as one table, over their parents in the order of first mention."""
    model = Model(Graph(factors))
    scopes = [tuple(own[0].tolist()) for own in model.graph.scopes]
    whole = [*dict.fromkeys(v for scope in scopes for v in scope[:-1]), scopes[0][-1]]
    logs = (Table(scope, model.log_table(n)[0]).over(whole) for n, scope in enumerate(scopes))
    return np.asarray(np.exp(reduce(np.add, logs)))
