"""Adding, removing and reversing an arc, and replacing a factor."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import ModelError, UnsupportedError
from pgm.families.gaussian import LinearGaussian
from pgm.families.table import Table
from pgm.graph.decisions import Decision, Utility, decision, utility
from pgm.graph.factors import Factor, conditional
from pgm.graph.limits import MAX_ENTRIES
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Variable
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.queries.arguments import require_model, require_one_case
from pgm.queries.rewriting import rebuilt, some_copies


@dataclass(frozen=True)
class _Node:
    """`values` has an axis for each switch, and then the child's probabilities; or for a real
    child its variance, its intercept and its weight on each input."""

    child: Any
    switches: tuple[Any, ...]
    inputs: tuple[Variable, ...]
    values: FloatArray
    kind: type = object

    def given(self, *parents: Variable) -> "_Node":
        """The same conditional with these parents, in this order. They include its own."""
        switches = tuple(v for v in dict.fromkeys(parents) if isinstance(v, Discrete))
        inputs = tuple(v for v in dict.fromkeys(parents) if not isinstance(v, Discrete))
        values: Any = self.values
        shape = [switch.size for switch in switches]
        if (entries := math.prod(shape) * values.shape[-1]) > MAX_ENTRIES:
            raise UnsupportedError(
                f"The table of {self.child.name!r} would have {entries:,} entries, over the limit "
                f"of {MAX_ENTRIES:,}. Remove another of its arcs first."
            )
        if not isinstance(self.child, Discrete):
            values = (
                values
                @ np.eye(2 + len(inputs))[[0, 1, *(2 + inputs.index(v) for v in self.inputs)]]
            )
        values = values.reshape(values.shape + (1,) * (len(switches) - len(self.switches)))
        places = [*map(switches.index, self.switches), len(switches)]
        values = np.moveaxis(values, range(len(places)), places)
        values = np.broadcast_to(values, [*shape, values.shape[-1]])
        return replace(self, switches=switches, inputs=inputs, values=values)

    @property
    def parents(self) -> tuple[Variable, ...]:
        return self.switches + self.inputs

    def factor(self) -> Factor:
        values = self.values
        if self.kind is Decision:
            return decision(self.child, self.switches)
        if self.kind is Utility:
            return utility(self.child.name, self.switches, values[..., 1])
        if isinstance(self.child, Discrete):
            return conditional(self.child, Table(values), switch=self.switches)
        weights = values[..., None, 2:] if self.inputs else None
        family = LinearGaussian(values[..., 1:2], weights, values[..., None, :1])
        return conditional(self.child, family, switch=self.switches, inputs=self.inputs)


def _node(model: Model, name: str | Variable) -> _Node:
    graph = require_model(model).graph
    require_one_case(graph, "Arcs are edited in a network of")
    child = graph.variables[number := graph.variables.number(name)]
    own = [n for n, scopes in enumerate(graph.scopes) if number in scopes[:, -1:]]
    if not graph.is_directed:
        problem = "the graph has potentials"
    elif len(own) != 1:
        problem = f"it has {len(own)} conditionals"
    elif (factor := graph.factors[own[0]]).is_plate:
        problem = "its conditional serves a whole plate"
    else:
        parents, family, sets = factor.scope[:-1], factor.family, model.sets(own[0])
        if isinstance(family, Decision):
            return _Node(child, parents, (), np.broadcast_to(0.0, factor.sizes), Decision)
        if factor.is_table:
            values = (
                sets["probabilities"] if type(family) is Table else np.exp(model.log_table(own[0]))
            )
            return _Node(child, parents, (), values.reshape(factor.sizes))
        reals = (*factor.signature.inputs, child)
        if family.has("linear_gaussian") and all(getattr(v, "dim", 0) == 1 for v in reals):
            mean, weights, variance = family.linear_gaussian(sets)
            values = np.hstack([variance[:, 0], mean, weights[:, 0]])
            values = values.reshape(*factor.switch_shape, -1)
            return _Node(child, parents[: len(factor.switches)], reals[:-1], values, type(family))
        problem = "it has neither a table nor a scalar linear Gaussian"
    raise UnsupportedError(
        f"The arcs of {child.name!r} cannot be edited, since {problem}. Give it a new conditional "
        "with pgm.edit.replace_factor."
    )


def _arc(model: Model, parent: str | Variable, child: str | Variable) -> tuple[Variable, _Node]:
    node = _node(model, child)
    source = model.variables[model.variables.number(parent)]
    if source not in node.parents:
        names = [variable.name for variable in node.parents]
        raise ModelError(
            f"There is no arc {source.name} -> {node.child.name}. Its parents are {names}."
        )
    return source, node


def replace_factor(model: Model, *factors: Factor) -> Model:
    """The model with these factors in place of those of the same child, or a potential's variables.

    A factor may bring other parents, or a new variable. A slice keeps the starts that it needs.
    """
    graph = require_model(model).to_graph()
    for factor in factors:
        if not isinstance(factor, Factor):
            raise ModelError(f"{factor!r} is not a factor. Use pgm.conditional or pgm.potential.")

    def subject(factor: Factor) -> tuple[bool, frozenset[str]]:
        return factor.directed, frozenset(child.name for child in factor.signature.children)

    waiting: dict[Any, list[Factor]] = {}
    for factor in factors:
        waiting.setdefault(subject(factor), []).append(factor)
    replaced, kept = set(waiting), []
    for old, scopes in zip(graph.repeated, graph.scopes, strict=False):
        if subject(old) in replaced:
            kept += waiting.pop(subject(old), [])
        elif old.directed and old.is_plate:
            names = (graph.variables[child].name for child in scopes[:, -1].tolist())
            stay = np.flatnonzero([(True, frozenset([name])) not in replaced for name in names])
            kept += [some_copies(old, stay)] if len(stay) else []
        else:
            kept.append(old)
    timeless = replaced - {subject(factor) for factor in factors if factor.lag}
    initial = [
        start
        for start in graph.initial
        if (
            subject(start)
            if isinstance(start, Factor)
            else (True, frozenset([start.variable.name]))
        )
        not in timeless
    ]
    return Model(rebuilt(graph, kept + [new for own in waiting.values() for new in own], initial))


def add_arc(model: Model, parent: str | Variable, child: str | Variable) -> Model:
    """The same distribution with one more arc, whose parent has no effect until it is fitted."""
    node = _node(model, child)
    source = model.variables[model.variables.number(parent)]
    arc = f"{source.name} -> {node.child.name}"
    if source in node.parents:
        raise ModelError(f"The arc {arc} is there already.")
    takes_reals = not isinstance(node.child, Discrete) and node.kind is not Utility
    if not isinstance(source, Discrete) and not (takes_reals and source.width == 1):
        raise ModelError(f"{arc} needs another family. Give one with pgm.edit.replace_factor.")
    return replace_factor(model, node.given(*node.parents, source).factor())


def remove_arc(model: Model, parent: str | Variable, child: str | Variable) -> Model:
    """The model without an arc. The child's conditional is averaged over that parent.

    A discrete child keeps its joint with its other parents. A real one gets the mean and variance
    that it would have if the parent were independent of its other real parents.
    """
    source, node = _arc(model, parent, child)
    rest = [other for other in node.parents if other != source]
    if node.kind is Decision:
        return replace_factor(model, decision(node.child, rest))
    node, prior = node.given(*rest, source), JunctionTree(model).query()
    if not isinstance(source, Discrete):
        belief, values = prior[source.name], node.values[..., :-1].copy()
        values[..., 0] += node.values[..., -1] ** 2 * belief.variance[0]
        values[..., 1] += node.values[..., -1] * belief.mean[0]
        return replace_factor(model, replace(node, inputs=node.inputs[:-1], values=values).factor())
    shares = _normalized(np.asarray(prior[[switch.name for switch in node.switches]]))
    values = np.einsum("...s,...sk->...k", shares, node.values)
    if not isinstance(node.child, Discrete):
        centre = np.array([1.0, *(prior[v.name].mean[0] for v in node.inputs)])
        values[..., 0] += (
            shares * ((node.values - values[..., None, :])[..., 1:] @ centre) ** 2
        ).sum(-1)
    return replace_factor(model, replace(node, switches=node.switches[:-1], values=values).factor())


def reverse_arc(model: Model, parent: str | Variable, child: str | Variable) -> Model:
    """The same distribution with an arc reversed. Each end gains the other's parents."""
    source, effect = _arc(model, parent, child)
    cause = _node(model, source)
    if {cause.kind, effect.kind} & {Decision, Utility}:
        raise ModelError(
            "Only an arc between chance nodes can be reversed. Remove it and add another."
        )
    if isinstance(source, Discrete) != isinstance(effect.child, Discrete):
        raise ModelError(
            f"{effect.child.name!r} is real, so it cannot be a parent of {source.name!r}."
        )
    shared = [other for other in (*cause.parents, *effect.parents) if other != source]
    cause, effect = cause.given(*shared), effect.given(*shared, source)
    if isinstance(source, Discrete):
        joint = cause.values[..., None] * effect.values
        first, second = joint.sum(axis=-2), _normalized(joint.swapaxes(-1, -2))
        switches, inputs = (*cause.switches, effect.child), cause.inputs
    else:
        slope, before, noise = (
            effect.values[..., -1:],
            cause.values[..., :1],
            effect.values[..., :1],
        )
        variance = noise + slope**2 * before
        mean = effect.values[..., 1:-1] + slope * cause.values[..., 1:]
        gain = slope * before / np.where(variance > 0, variance, 1.0)
        left = before * np.divide(noise, variance, out=np.ones_like(noise), where=variance > 0)
        first = np.concatenate([variance, mean], axis=-1)
        second = np.concatenate([left, cause.values[..., 1:] - gain * mean, gain], axis=-1)
        switches, inputs = cause.switches, (*cause.inputs, effect.child)
    nodes = (
        replace(cause, child=effect.child, values=first),
        _Node(source, switches, inputs, second),
    )
    return replace_factor(model, *(node.factor() for node in nodes))


def _normalized(weights: FloatArray) -> FloatArray:
    """Along the last axis. A row that cannot occur becomes uniform."""
    weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1.0)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
