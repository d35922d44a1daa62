"""Formulas in the probabilities of observed variables: their algebra, text and value on data."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import DataError
from pgm.graph.variables import Discrete
from pgm.infer.exact.workspace import Workspace
from pgm.queries.tables import Scope, Table, log_marginal

_MAX_ENTRIES = 1 << 24


@dataclass(frozen=True)
class Probability:
    """P(heads | given)."""

    heads: Scope
    given: Scope = ()

    @cached_property
    def free(self) -> Scope:
        return self.given + self.heads


@dataclass(frozen=True)
class Sum:
    """The sum of a product. With `averages`, a mean by P(over) of what the data can give."""

    over: Scope
    terms: "tuple[Term, ...]"
    averages: bool = False
    heads: Scope = ()

    @cached_property
    def free(self) -> Scope:
        return tuple(sorted({v for term in self.terms for v in term.free}.difference(self.over)))


@dataclass(frozen=True)
class Ratio:
    """A quotient of products, which sums to one over `heads`."""

    top: Sum
    bottom: Sum
    heads: Scope

    @cached_property
    def free(self) -> Scope:
        return tuple(sorted({*self.top.free, *self.bottom.free}))


Term: TypeAlias = Probability | Sum | Ratio


def summed(over: Collection[int], terms: Iterable[Term]) -> list[Term]:
    """The factors of a sum, less the conditionals that it turns into one."""
    left, over = list(terms), set(over)
    while spent := [
        term
        for term in left
        if term.heads
        and over.issuperset(term.heads)
        and all(other is term or {*term.heads}.isdisjoint(other.free) for other in left)
    ]:
        left.remove(spent[0])
        over -= {*spent[0].heads}
    inside = tuple(term for term in left if not over.isdisjoint(term.free))
    outside = [term for term in left if over.isdisjoint(term.free)]
    return [*outside, Sum(tuple(sorted(over)), inside)] if inside else outside


def divided(top: Sequence[Term], bottom: Sequence[Term], head: int) -> list[Term]:
    """The factors of a conditional of `head`, without those that cancel."""
    above, below = (
        [t for t in one if t not in other] for one, other in ((top, bottom), (bottom, top))
    )
    return [Ratio(Sum((), (*above,)), Sum((), (*below,)), (head,))] if below else above


def text(term: Term, names: Mapping[int, str], taken: Collection[int]) -> str:
    """A variable that is summed over gets a prime if it is `taken`, that is, in use outside."""
    if isinstance(term, Probability):
        heads, given = (", ".join(names[v] for v in own) for own in (term.heads, term.given))
        return f"P({heads} | {given})" if given else f"P({heads})"
    if isinstance(term, Ratio):
        return f"[{text(term.top, names, taken)}] / [{text(term.bottom, names, taken)}]"
    names = {**names, **{v: f"{names[v]}'" for v in term.over if v in taken}}
    terms = [Probability(term.over), *term.terms] if term.averages else term.terms
    parts = [text(own, names, {*taken, *term.over}) for own in terms]
    # A sum reaches to the end of its product.
    parts[:-1] = [f"({part})" if part.startswith("sum_") else part for part in parts[:-1]]
    opening = [f"sum_{{{', '.join(names[v] for v in term.over)}}}"] if term.over else []
    return " ".join([*opening, *parts])


class Value(NamedTuple):
    """A term's table, with zeros where it is `unknown`, and cases whose lack makes it so."""

    scope: Scope
    values: FloatArray
    unknown: BoolArray
    lacking: str = ""


class Cases(NamedTuple):
    """Weighted rows, with each variable's state numbers."""

    variables: Mapping[int, Discrete]
    codes: Mapping[int, IntArray]
    weights: FloatArray
    space: Workspace

    def value(self, term: Term) -> Value:
        """An unknown factor does no harm where another is zero."""
        if isinstance(term, Probability):
            counts = self._counts(term.free)
            totals = counts.sum(axis=tuple(range(-len(term.heads), 0)), keepdims=True)
            values = counts / np.where(totals > 0, totals, 1.0)
            return Value(term.free, values, np.broadcast_to(totals == 0, counts.shape))
        if isinstance(term, Ratio):
            top, bottom = self.value(term.top), self.value(term.bottom)
            up, down = (Table(own.scope, own.values).over(term.free) for own in (top, bottom))
            gaps = [Table(own.scope, own.unknown).over(term.free) for own in (top, bottom)]
            unknown = gaps[0] | gaps[1] | (down == 0)
            values = np.where(unknown, 0.0, up / np.where(unknown, 1.0, down))
            lacking = (
                top.lacking or bottom.lacking or self._states(bottom.scope, bottom.values == 0)
            )
            return Value(term.free, values, unknown, lacking)
        if term.averages:
            inner = self.value(Sum((), term.terms))
            axes = tuple(map(inner.scope.index, term.over))
            shares = Table(term.over, self._counts(term.over)).over(inner.scope) * ~inner.unknown
            total = shares.sum(axis=axes)
            values = (shares * inner.values).sum(axis=axes) / np.where(total > 0, total, 1.0)
            return Value(term.free, values, total == 0, inner.lacking)
        return self._sum(term)

    def _sum(self, term: Sum) -> Value:
        self._shape(term.free)
        parts = [self.value(own) for own in term.terms]
        values = np.exp(log_marginal([Table(*p[:2]) for p in parts], term.free, self.space))
        unknown, lacking = np.zeros(np.shape(values), dtype=bool), ""
        possible = [Table(part.scope, part.values + part.unknown) for part in parts]
        for own, part in zip(term.terms, parts, strict=True):
            if not part.unknown.any():
                continue
            tables = [*possible, Table(part.scope, part.unknown)]
            matters = log_marginal(tables, term.free, self.space) > -np.inf
            if matters.any() and not lacking:
                lacking = part.lacking
                if isinstance(own, Probability):
                    lacking = self._states(own.given, log_marginal(tables, own.given, self.space))
            unknown |= matters
        return Value(term.free, np.where(unknown, 0.0, values), unknown, lacking)

    def _shape(self, scope: Scope) -> list[int]:
        shape = [self.variables[v].size for v in scope]
        if math.prod(shape) > _MAX_ENTRIES:
            raise DataError(
                f"The formula needs cases for {math.prod(shape):,} joint states of "
                f"{', '.join(repr(self.variables[v].name) for v in scope)}. Merge some states."
            )
        return shape

    def _counts(self, scope: Scope) -> FloatArray:
        shape = self._shape(scope)
        cells = np.ravel_multi_index([self.codes[v] for v in scope], shape)
        return np.asarray(np.bincount(cells, self.weights, math.prod(shape)), float).reshape(shape)

    def _states(self, scope: Scope, scores: FloatArray | BoolArray) -> str:
        """The joint state that has the highest score, in words."""
        states = np.unravel_index(np.argmax(scores), np.shape(scores))
        own = [self.variables[v] for v in scope]
        return ", ".join(f"{v.name}={v.states[s]}" for v, s in zip(own, states, strict=True))
