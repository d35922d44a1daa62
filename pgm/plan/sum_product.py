"""The planner's input: tables to multiply, and what to do with each variable."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.scopes import NONE, at, bounds, stacked


@dataclass(frozen=True, eq=False)
class SumProduct:
    """A product of tables, from which variables are eliminated.

    Its inputs are two flat arrays. The *fixed* one has the tables that are the same in every row,
    end to end, and a last unit. The *varying* one has the other tables, the indicators and the
    gates.

    Attributes:
        sizes: Each variable's number of states.
        scopes: (tables, width), padded. The varying tables come first.
        varying: How many tables differ from row to row.
        watched: Variables that get an indicator: a weight for each state. It carries their
            evidence, and its adjoint gives their marginal.
        gated: Fixed tables that get a gate, which can leave a row out of their counts.
        kept: The variables of the result, in order. All others are eliminated.
        summed: Variables that are always summed out. When a plan maximizes or draws, the others
            are chosen.
        order: The order of elimination, instead of a search. Otherwise `summed` come first.
        stages: By variable, for sums and maxima that alternate. Lower stages are eliminated first.
    """

    sizes: IntArray
    scopes: IntArray
    varying: int = 0
    watched: IntArray = field(default_factory=NONE.copy)
    gated: IntArray = field(default_factory=NONE.copy)
    kept: tuple[int, ...] = ()
    summed: IntArray = field(default_factory=NONE.copy)
    order: IntArray | None = None
    stages: IntArray = field(default_factory=NONE.copy)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        arrays = (self.sizes, self.scopes, self.watched, self.gated, self.summed, self.stages)
        order = None if self.order is None else self.order.tobytes()
        return (*(a.tobytes() for a in arrays), len(self.scopes), self.varying, self.kept, order)

    @cached_property
    def leaves(self) -> IntArray:
        """The scopes of the tables, the indicators and the gates."""
        return stacked([self.scopes, self.watched[:, None], np.empty((len(self.gated), 0), int)])

    @cached_property
    def shapes(self) -> IntArray:
        """By leaf."""
        return at(self.sizes, self.leaves, 1)

    @cached_property
    def is_varying(self) -> BoolArray:
        """By leaf."""
        numbers = np.arange(len(self.leaves))
        return (numbers < self.varying) | (numbers >= len(self.scopes))

    @cached_property
    def entries(self) -> IntArray:
        """By leaf."""
        return np.asarray(self.shapes.prod(axis=1))

    @cached_property
    def offsets(self) -> IntArray:
        """By leaf, where it starts in its input."""
        varying, fixed = (bounds(self.entries * (self.is_varying == v))[:-1] for v in (1, 0))
        return np.where(self.is_varying, varying, fixed)

    @cached_property
    def states(self) -> IntArray:
        """Where each indicator starts in the varying input, then where the gates do."""
        return bounds(self.sizes[self.watched]) + int(self.entries[: self.varying].sum())

    @cached_property
    def is_chosen(self) -> BoolArray:
        """By variable."""
        chosen = np.ones(len(self.sizes), dtype=bool)
        chosen[self.summed] = False
        return chosen
