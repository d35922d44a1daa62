"""Declared factors with their variables numbered, their steps found and their blocks keyed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgm.arrays import IntArray
from pgm.errors import ModelError
from pgm.graph.blocks import resolve_blocks
from pgm.graph.factors import Factor, Start
from pgm.graph.from_data import FromData
from pgm.graph.grouping import views
from pgm.graph.limits import MAX_VARIABLES, too_large
from pgm.graph.registry import Variables
from pgm.graph.scope import Member
from pgm.graph.timing import FOREVER, factor_spans, stationary_factors
from pgm.graph.variables import Plate, Selection, Variable


class Instance(NamedTuple):
    """One copy of a factor, with the numbers and lags of its scope."""

    factor: int
    copy: int
    variables: tuple[int, ...]
    lags: tuple[int, ...]


class FactorGraph:
    """The base of `Graph`, which is all that its checks and rewritings need of one.

    Attributes:
        factors: The repeated factors, then the initial ones.
        variables: Indexed by number or name.
        scopes: For each factor, the (copies, arity) numbers of its variables.
        spans: The steps at which each factor applies.
        blocks: The parameter blocks by key.
        bindings: For each factor, where its blocks are, by their names in its family.
        derived: For each stationary start's factor, the factor of its transition.
        views: The columns that put rows in groups; empty if no variable has `per`.
        reading: By factor number, the families that read parameters from the data.
    """

    def __init__(
        self, repeated: list[Factor], early: list[Factor | Start], declared: list[Variable | Plate]
    ) -> None:
        self.repeated = tuple(repeated)
        self.initial = tuple(early)
        starts = [item for item in early if isinstance(item, Start)]
        opening = [item for item in early if isinstance(item, Factor)]
        self.derived: dict[int, int] = {}
        for start in starts:
            if start.rule == "stationary":
                found, transition = stationary_factors(start.variable, repeated)
                for factor in found:
                    self.derived[len(repeated) + len(opening)] = transition
                    opening.append(factor)
        self.factors = (*repeated, *opening)
        self.variables = Variables([*declared, *groups_of(self.factors)])
        self.lag = max((factor.lag for factor in self.factors), default=0)
        if (spanned := (self.lag + 1) * len(self.variables)) > MAX_VARIABLES:
            owner = f"Over its lag of {self.lag}, the slice"
            raise too_large(owner, spanned, "variables", MAX_VARIABLES, "Look less far back.")
        self.is_slice = bool(
            self.lag or early or any(v.constant for v in self.variables.prototypes)
        )
        self.views = views(self.variables.prototypes, self.factors, self.is_slice)
        self.reading = {
            n: f.family for n, f in enumerate(self.factors) if isinstance(f.family, FromData)
        }
        self.spans = tuple(
            factor_spans(repeated, opening, starts)
            if self.is_slice
            else [range(FOREVER)] * len(repeated)
        )
        self.scopes = tuple(map(self._scope_numbers, self.factors))
        self.blocks, self.bindings = resolve_blocks(self.factors, len(repeated))

    def _scope_numbers(self, factor: Factor) -> IntArray:
        """The (copies, arity) numbers of a factor's variables."""
        if not factor.is_plate:
            row = [self.variables.number(variable) for variable in factor.scope]
            if len({(v.name, v.lag, v.via) for v in factor.scope}) < len(row):
                raise ModelError(f"{factor.name} names a variable twice. List each once.")
            return np.array([row], dtype=np.int64)
        numbers = np.empty((factor.copies, len(factor.members)), dtype=np.int64)
        for column, member in enumerate(factor.members):
            if isinstance(member, Selection):
                first = self.variables.number(member.plate.member(0))
                numbers[:, column] = first + member.positions
            else:
                numbers[:, column] = self.variables.number(member)
        places = [(v.lag, v.via) for v in factor.scope]
        slots = np.sort(numbers * len(places) + list(map(places.index, places)), axis=1)
        if (slots[:, 1:] == slots[:, :-1]).any():
            raise ModelError(f"A copy of {factor.name} names a variable twice. List each once.")
        return numbers

    def instances(self) -> Iterator[Instance]:
        """Every copy of every factor."""
        for number, factor in enumerate(self.factors):
            lags = tuple(variable.lag for variable in factor.scope)
            for copy, row in enumerate(self.scopes[number].tolist()):
                yield Instance(number, copy, tuple(row), lags)


def groups_of(factors: tuple[Factor, ...]) -> Iterator[Variable | Plate]:
    """The variables and plates that factors name, children first."""

    def group(member: Member) -> Variable | Plate:
        return member.plate if isinstance(member, Selection) else member.now

    yield from (group(child) for factor in factors for child in factor.children)
    yield from (group(parent) for factor in factors for parent in factor.switches + factor.inputs)
