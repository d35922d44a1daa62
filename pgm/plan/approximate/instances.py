"""The factors that the network does not list as tables, unrolled over the rows of the data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.graph.factors import MAX_DERIVED_TABLE, Factor
from pgm.graph.graph import Graph
from pgm.graph.statistics import Batch, Counts, Rows, Statistics
from pgm.graph.variables import Discrete, Variable
from pgm.lower.groups import Group, groups
from pgm.lower.network import Network
from pgm.plan.approximate.sites import Sites
from pgm.scopes import row_major

_MAX_ROW_ENTRIES = 1 << 24


def entry_count(variable: Variable) -> int:
    return 1 if isinstance(variable, Discrete) else variable.width


class Form(Enum):
    """How instances are evaluated."""

    TABLE = auto()  # by a table for each, over its hidden discrete variables
    UNIT = auto()  # by a linear predictor
    OPAQUE = auto()  # by the family's `log_prob` alone


class Listing(NamedTuple):
    """Values of a group's factors: a column for each variable of the scope, and each row's copy."""

    columns: list[Array]
    copy: IntArray


class SetRows(NamedTuple):
    """The rows `at` of some list, which use one parameter set, as a family takes them."""

    set: int
    at: IntArray
    y: Array
    x: FloatArray


@dataclass(frozen=True, eq=False)
class Instances:
    """The copies of a group of factors in rows of the data.

    Attributes:
        sites: (instances, arity) the first site of each variable of the scope.
        hidden: (instances, arity) whether any of its entries is hidden.
        needed: False for a conditional whose child has no observed descendant.
    """

    source: Group
    form: Form
    sites: IntArray
    hidden: BoolArray
    copy: IntArray
    case: IntArray
    needed: BoolArray

    def __len__(self) -> int:
        return len(self.copy)

    @property
    def factor(self) -> Factor:
        return self.source.factor

    @property
    def number(self) -> int:
        return self.source.numbers[0]

    @property
    def set_count(self) -> int:
        return self.factor.set_count * len(self.source.numbers)

    @cached_property
    def applies(self) -> BoolArray:
        """By parameter set, whether `when` holds."""
        return np.tile(self.factor.applies.ravel(), self.set_count // self.factor.applies.size)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The axes of each one's table, with 1 for a variable that is never hidden."""
        return tuple(np.where(self.hidden.any(axis=0), self.factor.sizes, 1).tolist())

    @property
    def strides(self) -> IntArray:
        """(1, arity), with 0 for a variable that is never hidden."""
        shape = np.array([self.shape], dtype=np.int64)
        return np.asarray(row_major(shape) * (shape > 1))

    @cached_property
    def scalars(self) -> IntArray:
        """(instances, entries of the whole scope): every site."""
        counts = [entry_count(variable) for variable in self.factor.scope]
        within = np.concatenate([np.arange(count) for count in counts])
        return np.asarray(np.repeat(self.sites, counts, axis=1) + within)

    def at_states(self, codes: Array, reals: FloatArray) -> Listing:
        """The values in (draws, sites) states, by draw and then instance."""
        columns = [self._column(axis, codes, reals) for axis in range(self.sites.shape[1])]
        return Listing(columns, np.tile(self.copy, len(codes)))

    def listed(self, sites: Sites) -> Listing:
        """The entries of the tables, by instance and then joint state."""
        (states, copy), entries = self._states, math.prod(self.shape)
        given = sites.codes[None], sites.reals[None]
        columns = [
            self._column(axis, *given).repeat(entries, axis=0) if own is None else own
            for axis, own in enumerate(states)
        ]
        return Listing(columns, copy)

    @cached_property
    def _states(self) -> tuple[list[Array | None], IntArray]:
        entries = np.arange(math.prod(self.shape))
        columns = [
            np.tile(entries // stride % size, len(self)) if size > 1 else None
            for size, stride in zip(self.shape, self.strides[0], strict=True)
        ]
        return columns, self.copy.repeat(len(entries))

    def _column(self, axis: int, codes: Array, reals: FloatArray) -> Array:
        variable, first = self.factor.scope[axis], self.sites[:, axis]
        if isinstance(variable, Discrete):
            return codes.take(first, axis=1).ravel().astype(np.int64)
        entries = first[:, None] + np.arange(variable.width)
        return reals.take(entries, axis=1).reshape(-1, variable.width)

    def set_numbers(self, columns: Sequence[Array], copy: IntArray) -> IntArray:
        """Each row's parameter set, from columns that begin with the switches."""
        for size, states in zip(self.factor.switch_shape, columns, strict=False):
            copy = copy * size + states
        return copy

    def rows(self, listing: Listing) -> tuple[IntArray, Array, FloatArray]:
        """Each row's parameter set, `y` and `x`."""
        factor, switches, columns = self.factor, len(self.factor.switches), listing.columns
        sets, split = self.set_numbers(*listing), switches + len(factor.inputs)
        x = factor.design(columns[switches:split], len(sets))
        return sets, factor.target(columns[split:], len(sets)), x

    def by_set(self, sets: IntArray, y: Array, x: FloatArray) -> Iterator[SetRows]:
        """Rows, split by parameter set. Those where `when` fails are left out."""
        order, counts = np.argsort(sets, kind="stable"), np.bincount(sets, None, self.set_count)
        ends = np.cumsum(counts)
        for number in np.flatnonzero(counts * self.applies).tolist():
            at = order[ends[number] - counts[number] : ends[number]]
            yield SetRows(number, at, y.take(at, axis=0), x.take(at, axis=0))

    def statistics(self, listing: Listing, weights: FloatArray) -> dict[int, Statistics]:
        """Weighted rows, or their counts if a table has fewer entries than that."""
        shape = self.factor.parameter_copies, *self.factor.sizes
        if self.factor.is_table and (entries := math.prod(shape)) <= len(weights):
            places = np.ravel_multi_index([listing.copy, *listing.columns], shape)
            counts: Array = np.bincount(places, weights, entries)
            return {self.number: Counts(counts.reshape(shape))}
        sets, y, x = self.rows(listing)
        kept = (weights > 0) & self.applies[sets]
        at = slice(None) if kept.all() else kept
        parts = (Batch(sets[at], y[at], x[at], weights[at]),) if kept.any() else ()
        return {self.number: Rows(parts)}


def network_for(graph: Graph, widest: int) -> Network:
    """The graph's network, in which no linear predictor of more than `widest` states is listed."""

    def narrowed() -> Network:
        with_inputs = ((n, f) for n, f in enumerate(graph.factors) if f.inputs and f.is_table)
        wide = frozenset(n for n, f in with_inputs if _is_wide_unit(f, f.sizes, widest))
        return Network(graph, wide) if wide else whole

    whole = Network.of(graph)
    network: Network = whole.kept.get((network_for, widest), narrowed)
    return network


def list_instances(
    network: Network, sites: Sites, widest: int, keep_barren: bool
) -> Iterator[Instances]:
    """A linear predictor is multiplied out only if its hidden inputs have at most `widest` states.

    With `keep_barren`, like lone factors are one group, and so have no statistics.
    """
    steps, open_variable = sites.data.steps, sites.hidden
    if not (unlisted := {*network.others, *sites.graph.gaussian_factors}):
        return
    if len(sites.reals):
        grid = sites.hidden.reshape(-1, sites.width)
        any_entry = np.logical_or.reduceat(grid, sites.first[:-1], axis=1)
        open_variable = any_entry[:, sites.variable].ravel()
    alike = partial(groups, network.graph, sorted(unlisted), keep_barren)
    for group in network.kept.get((Group, keep_barren), alike):
        factor, span, scopes = group.factor, group.span, group.scopes
        rows = np.flatnonzero((steps >= span.start) & (steps < span.stop))
        lags = np.array([variable.lag for variable in factor.scope], dtype=np.int64)
        members = sites.of(scopes, rows[:, None, None] - lags)
        members = members.reshape(len(rows) * len(scopes), len(lags))
        hidden = open_variable[members]
        copy = np.tile(
            np.arange(len(scopes)) * (not (factor.is_plate and factor.shared)), len(rows)
        )
        case = np.repeat(sites.case[rows], len(scopes))
        needed = sites.needed[members[:, -1]] if factor.directed else np.ones(len(copy), dtype=bool)
        continuous = hidden[:, np.array(factor.sizes) == 0].any(axis=1)
        for has_real in (False, True):
            chosen = (continuous == has_real) & (needed | keep_barren)
            if chosen.any():
                at = slice(None) if chosen.all() else chosen
                form = _form(factor, hidden[at], has_real, widest)
                parts = members[at], hidden[at], copy[at], case[at], needed[at]
                yield Instances(group, form, *parts)


def _form(factor: Factor, hidden: BoolArray, has_real: bool, widest: int) -> Form:
    if has_real:
        return Form.UNIT if factor.family.has("linear_gaussian") else Form.OPAQUE
    shape = np.where(hidden.any(axis=0), factor.sizes, 1).tolist()
    entries = math.prod(shape)
    fits = entries == 1 or (
        entries <= MAX_DERIVED_TABLE and entries * len(hidden) <= _MAX_ROW_ENTRIES
    )
    if _is_wide_unit(factor, shape, widest if fits else 0):
        return Form.UNIT
    return Form.TABLE if fits else Form.OPAQUE


def _is_wide_unit(factor: Factor, shape: Sequence[int], widest: int) -> bool:
    """Whether it has a linear predictor, whose inputs have more than `widest` joint states."""
    family, first = factor.family, len(factor.switches)
    has_link = (family.has("log_odds") or family.has("hazard")) and factor.sizes[-1] > 1
    is_linear = family.has("linear_gaussian") or (has_link and bool(factor.inputs))
    return is_linear and math.prod(shape[first : first + len(factor.inputs)]) > widest
