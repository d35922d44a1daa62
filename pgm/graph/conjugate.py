"""How a family offers a posterior over blocks whose prior is conjugate to it.

A posterior's numbers are a *state*: arrays by key, as a model's parameters are. So whatever keeps,
sends or extrapolates a model does the same for a posterior.
"""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.graph.closed_form import Group, by_row
from pgm.graph.family import Family, Params, Signature
from pgm.graph.parameters import Block, Constraint, Shape
from pgm.graph.scope import Scope
from pgm.graph.statistics import Statistics

State: TypeAlias = Mapping[str, FloatArray]
Found: TypeAlias = Mapping[int, Statistics]

#: A posterior that rests on this many rows stands for a point.
SHARP = 1e12


class Expected(NamedTuple):
    """A factor's log density, averaged over a posterior.

    It is that of `family` at `sets`, or else the factor's own at the state, plus `offset` and less
    |spread @ [1, x]|^2 / 2.

    Attributes:
        offset: (sets,), never above zero.
        spread: (sets, 1 + width, 1 + width).
    """

    family: Family | None = None
    sets: Params = MappingProxyType({})
    offset: FloatArray | None = None
    spread: FloatArray | None = None


class LogTable(Family):
    """A table that is given in logarithms, and whose rows may sum to less than one."""

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        return {"logs": Shape((signature.dim,), "log")}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        return np.asarray(params["logs"][y])

    def log_table(self, sets: Params, factor: Scope) -> FloatArray:
        return sets["logs"]


def setting_key(key: str, name: str) -> str:
    """Where a state holds a setting of a block's prior, if that is learned."""
    return f"{key}:prior.{name}"


def state_block(key: str, shape: tuple[int, ...], constraint: Constraint = "nonnegative") -> Block:
    owner, blank = f"The posterior's {key!r}", np.broadcast_to(0.0, shape)
    return Block(key, owner, (), shape, shape, constraint, blank)


class Conjugate:
    """The posterior of some of a group's blocks, planned once.

    Attributes:
        keys: Those blocks.
        blocks: What its state holds. Under `keys` there are arrays of those blocks' shapes.
    """

    def __init__(self, group: Group, *keys: str) -> None:
        self.group, self.keys = group, keys
        self.block = group.graph.blocks[keys[0]]
        self.blocks = {key: replace(group.graph.blocks[key], prior=None) for key in keys}

    def declare(self, name: str, shape: tuple[int, ...], kind: Constraint = "nonnegative") -> str:
        """Add an array to the state, and return its key."""
        key = f"{self.keys[0]}:{name}"
        self.blocks[key] = state_block(key, shape, kind)
        return key

    def setting(self, state: State, name: str, key: str | None = None) -> FloatArray:
        """One of the prior's settings: as learned, or else as given."""
        key = key or self.keys[0]
        given: Any = getattr(self.group.graph.blocks[key].prior, name)
        return state.get(setting_key(key, name), given)

    def sets(self, state: State, factor: int) -> Params:
        """As `Model.sets`."""
        graph = self.group.graph
        return {
            name: by_row(graph.blocks[key], state[key])[slice(None) if rows is None else rows]
            for name, (key, rows) in graph.bindings[factor].items()
        }

    def sharp(self, values: State) -> State:
        """The state of a posterior that is all but certain of these values."""
        raise NotImplementedError

    def updated(self, state: State, found: Found) -> State:
        """The best posterior for these statistics, given the rest of the state."""
        raise NotImplementedError

    def learned(self, state: State) -> State:
        """The settings of the prior that the state holds, and perhaps more, with a higher bound."""
        raise NotImplementedError

    def widened(self, state: State, found: Found) -> Found:
        """The statistics from which the group's other blocks learn, allowing for this posterior."""
        return found

    def expected(self, state: State) -> Mapping[int, Expected]:
        """By factor number."""
        raise NotImplementedError

    def divergence(self, state: State) -> float:
        """KL(posterior || prior)."""
        raise NotImplementedError

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        """Each entry's mean and variance, which are infinite where they do not exist."""
        raise NotImplementedError

    def point(self, state: State, key: str) -> FloatArray:
        """The mean, with a typical value where there is none."""
        return self.moments(state, key)[0]

    def quantile(self, state: State, key: str, share: float) -> FloatArray:
        """Each entry's; NaN where it has no closed form."""
        return np.full(self.group.graph.blocks[key].shape, np.nan)

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        """(count, *shape) joint draws of its blocks."""
        raise NotImplementedError

    def parameters(self, state: State, key: str) -> State:
        """The numbers that define it, by their usual names."""
        raise NotImplementedError
