"""The discrete planner's input: tables to multiply, and variables to sum out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pgm.arrays import BoolArray


class Operand(NamedTuple):
    """One table of a network.

    Attributes:
        scope: Its variables, the fastest last.
        varying: Whether it differs from row to row. If not, the planner may reorder and pack it.
        wanted: Whether the backward pass must find its adjoint.
        support: Where a fixed table may be non-zero, if the plan is to drop the rest.
        gated: Whether a row can be left out of a fixed table's adjoint.
    """

    scope: tuple[int, ...]
    varying: bool = False
    wanted: bool = False
    support: BoolArray | None = None
    gated: bool = False


@dataclass(frozen=True, eq=False)
class Network:
    """A sum of products.

    Attributes:
        sizes: Each variable's number of states.
        operands: The tables.
        watched: Variables that get an indicator: a varying weight for each state. It carries their
            evidence, and its adjoint gives their marginal.
        kept: The variables of the result, in order. All others are summed out.
        marginals: Whether the indicators' adjoints are wanted.
    """

    sizes: Sequence[int]
    operands: Sequence[Operand]
    watched: Sequence[int] = ()
    kept: tuple[int, ...] = ()
    marginals: bool = True

    def entries(self, scope: Sequence[int] | frozenset[int]) -> int:
        return math.prod([self.sizes[variable] for variable in scope])
