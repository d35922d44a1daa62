"""Places where EM stands still short of a maximum, and models from which to go on."""

from collections.abc import Iterator

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.graph.closed_form import free_entries
from pgm.graph.model import Model

#: Parameters within this share of each other are alike.
_ALIKE = 0.02
_MAX_STATES = 128
#: A probability below `_TINY` that an update multiplies by `_GROWING` is raised to `_RAISED`.
_TINY, _GROWING, _RAISED = 1e-5, 1.02, 1e-3


def is_symmetric(model: Model, seen: BoolArray, keys: list[str]) -> bool:
    """Whether two states of a hidden variable have like effects, or a hidden input has none."""
    graph, alike = model.graph, dict[str, BoolArray]()
    for number, factor in enumerate(graph.factors):
        hidden = np.asarray(~seen[graph.scopes[number]].all(axis=0))
        switches, bound = len(factor.switches), graph.bindings[number].values()
        if hidden[switches:-1].any() and any(_has_zero_column(model, b.key, keys) for b in bound):
            return True
        for at in np.flatnonzero(hidden[:switches]).tolist():
            name, states = factor.scope[at].name, factor.sizes[at]
            if name == factor.scope[-1].name or states > _MAX_STATES or hidden[-1]:
                continue
            same = alike.setdefault(name, ~np.eye(states, dtype=bool))
            if at in factor.when and not _has_twin(model, number):
                inside = np.isin(np.arange(states), factor.when[at])
                same &= inside[:, None] == inside
            for value, slack in _effects(model, number) if same.any() else ():
                shape = (factor.parameter_copies, *factor.switch_shape, -1)
                value, slack = (np.moveaxis(a.reshape(shape), at + 1, 0) for a in (value, slack))
                for state in np.flatnonzero(same.any(axis=1)):
                    close = np.abs(value - value[state]) <= slack + slack[state]
                    same[state] &= close.reshape(states, -1).all(axis=1)
    return any(same.any() for same in alike.values())


def _has_twin(model: Model, number: int) -> bool:
    """Whether another factor, which applies in other states, has the same effect on its child."""
    factors, ours = model.graph.factors, [*_effects(model, number)]
    for other in range(len(factors)):
        if other != number and factors[other].children == factors[number].children:
            theirs = [*_effects(model, other)]
            if [a.shape for a, _ in ours] == [b.shape for b, _ in theirs] and all(
                (abs(a - b) <= 2 * slack).all()
                for (a, slack), (b, _) in zip(ours, theirs, strict=True)
            ):
                return True
    return False


def _has_zero_column(model: Model, key: str, keys: list[str]) -> bool:
    block, value = model.graph.blocks[key], model.parameters[key]
    if key not in keys or block.constraint != "real" or len(block.set_shape) < 2:
        return False
    return bool((~value.any(axis=-2) & free_entries(block).any(axis=-2)).any())


def _effects(model: Model, number: int) -> Iterator[tuple[FloatArray, FloatArray]]:
    """A factor's parameters by set, each with the change in it that hardly matters."""
    family, sets = model.graph.factors[number].family, model.sets(number)
    if family.has("linear_gaussian"):
        mean, weights, covariance = family.linear_gaussian(sets)
        spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        yield mean, _ALIKE * spread
        yield covariance, _ALIKE * spread[:, :, None] * spread[:, None, :]
        sets = {"": weights}
    for value in sets.values():
        if value.size:
            yield value, _ALIKE * np.abs(value) + 1e-4


def revived(model: Model, updated: Model, keys: list[str]) -> Model | None:
    """With larger values for the probabilities that EM is raising from next to nothing."""
    values = {}
    for key in keys:
        block, old, new = model.graph.blocks[key], model.parameters[key], updated.parameters[key]
        if block.constraint not in ("simplex", "probability") or block.index is not None:
            continue
        rising = (old < _TINY) & (new > _GROWING * old)
        if block.constraint == "probability":
            falling = (1 - old < _TINY) & (1 - new > _GROWING * (1 - old) + 1e-15)
            if rising.any() or falling.any():
                values[key] = new + _RAISED * rising - _RAISED * falling
        elif rising.any():
            free = new * free_entries(block)
            mass, share = free.sum(axis=-1, keepdims=True), _RAISED * rising / new.shape[-1]
            values[key] = new + mass * share - free * share.sum(axis=-1, keepdims=True)
    return updated.with_parameters(values) if values else None
