"""Adding, removing and reversing an arc, and replacing a factor."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.families.gaussian import LinearGaussian
from pgm.families.table import Table
from pgm.graph.factors import Factor, conditional
from pgm.graph.graph import Graph
from pgm.graph.limits import MAX_ENTRIES
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Variable
from pgm.infer.exact.junction_tree import JunctionTree


@dataclass(frozen=True)
class _Node:
    """`values` has an axis for each switch, and then the child's probabilities; or for a real
    child its variance, its intercept and its weight on each input."""

    child: Any
    switches: tuple[Any, ...]
    inputs: tuple[Variable, ...]
    values: FloatArray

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
        return _Node(
            self.child, switches, inputs, np.broadcast_to(values, [*shape, values.shape[-1]])
        )

    @property
    def parents(self) -> tuple[Variable, ...]:
        return self.switches + self.inputs

    def factor(self) -> Factor:
        values = self.values
        if isinstance(self.child, Discrete):
            return conditional(self.child, Table(values), switch=self.switches)
        weights = values[..., None, 2:] if self.inputs else None
        family = LinearGaussian(values[..., 1:2], weights, values[..., None, :1])
        return conditional(self.child, family, switch=self.switches, inputs=self.inputs)


def _node(model: Model, name: str | Variable) -> _Node:
    graph = _checked(model).graph
    child = graph.variables[graph.variables.number(name)]
    own = [
        n
        for n, f in enumerate(graph.factors)
        if f.directed and graph.variables.number(child) in graph.scopes[n][:, -1]
    ]
    factor = graph.factors[own[0]] if len(own) == 1 and graph.is_directed else None
    if factor and not (factor.is_plate or graph.is_slice or graph.views):
        parents = factor.scope[:-1]
        if factor.is_table:
            stored = type(factor.family) is Table
            values = (
                model.sets(own[0])["probabilities"] if stored else np.exp(model.log_table(own[0]))
            )
            return _Node(child, parents, (), values.reshape(factor.sizes))
        reals = (*factor.signature.inputs, child)
        if factor.family.has("linear_gaussian") and all(getattr(v, "dim", 0) == 1 for v in reals):
            mean, weights, variance = factor.family.linear_gaussian(model.sets(own[0]))
            values = np.hstack([variance[:, 0], mean, weights[:, 0]]).reshape(
                *factor.switch_shape, -1
            )
            return _Node(child, parents[: len(factor.switches)], reals[:-1], values)
    raise UnsupportedError(
        f"Arcs are edited where a Bayesian network has one table or scalar linear Gaussian, unlike "
        f"at {child.name!r}. Give it a new conditional with pgm.edit.replace_factor."
    )


def _checked(model: Model) -> Model:
    if not isinstance(model, Model):
        raise DataError(f"Edits take a pgm.Model, not a {type(model).__name__}.")
    return model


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

    A factor may bring other parents, or a new variable. In a slice, the start stays as it is.
    """
    graph = _checked(model).to_graph()
    for factor in factors:
        if not isinstance(factor, Factor):
            raise ModelError(f"{factor!r} is not a factor. Use pgm.conditional or pgm.potential.")

    def subject(factor: Factor) -> tuple[bool, frozenset[str]]:
        return factor.directed, frozenset(child.name for child in factor.signature.children)

    waiting: dict[Any, list[Factor]] = {}
    for factor in factors:
        waiting.setdefault(subject(factor), []).append(factor)
    replaced, kept = set(waiting), []
    for old in graph.repeated:
        kept += waiting.pop(subject(old), []) if subject(old) in replaced else [old]
    return Model(
        Graph(
            kept + [factor for own in waiting.values() for factor in own],
            initial=graph.initial,
            variables=graph.variables.groups,
            name=graph.name,
            labels=graph.labels,
            positions=graph.positions,
        )
    )


def add_arc(model: Model, parent: str | Variable, child: str | Variable) -> Model:
    """The same distribution with one more arc, whose parent has no effect until it is fitted."""
    node = _node(model, child)
    source = model.variables[model.variables.number(parent)]
    arc = f"{source.name} -> {node.child.name}"
    if source in node.parents:
        raise ModelError(f"The arc {arc} is there already.")
    if not isinstance(source, Discrete) and (isinstance(node.child, Discrete) or source.width > 1):
        raise ModelError(f"{arc} needs another family. Give one with pgm.edit.replace_factor.")
    return replace_factor(model, node.given(*node.parents, source).factor())


def remove_arc(model: Model, parent: str | Variable, child: str | Variable) -> Model:
    """The model without an arc. The child's conditional is averaged over that parent.

    A discrete child keeps its joint with its other parents. A real one gets the mean and variance
    that it would have if the parent were independent of its other real parents.
    """
    source, node = _arc(model, parent, child)
    rest = [other for other in node.parents if other != source]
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
