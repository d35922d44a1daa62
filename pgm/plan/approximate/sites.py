"""Numbers every scalar of every row as a site, and lists each factor's instances as arrays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data, Values
from pgm.errors import UnsupportedError
from pgm.graph.factors import MAX_DERIVED_TABLE, Factor
from pgm.graph.graph import Graph
from pgm.graph.variables import Discrete, Variable
from pgm.lower.evidence import relevant
from pgm.lower.groups import Group, groups
from pgm.lower.network import Network
from pgm.scopes import bounds, ranges

_MAX_ROW_ENTRIES = 1 << 24


class Sites:
    """One site for each discrete variable, and each entry of another, in each row in turn.

    A constant variable lives in its sequence's first row. One with a single state is not hidden.

    Attributes:
        first: (variables + 1,) where each variable starts within a row, then a row's width.
        case: (rows,) each row's case or sequence.
        sizes: Each site's number of states, or 0 if it is not discrete.
        slot: Where each site starts in a flat list of all states, then the total.
        codes, reals: The observed values, and 0 elsewhere. `reals` is empty if all are discrete.
        needed: Whether a site is observed, or has an observed descendant.
    """

    def __init__(self, graph: Graph, data: Data, prune: bool) -> None:
        if data.groups:
            raise UnsupportedError("This method takes no grouped data. Use `query_cases`.")
        self.graph, self.data = graph, data
        self.network = network = Network.of(graph)
        widths, self._constant = network.widths, network.is_constant
        self.first = bounds(widths)
        self.width = int(self.first[-1])
        self.variable = np.repeat(np.arange(len(widths)), widths)
        self.case = np.repeat(np.arange(len(data.bounds) - 1), np.diff(data.bounds))
        self.sizes = np.tile(network.sizes[self.variable], data.rows)
        self.slot = bounds(self.sizes)
        codes = data.codes[self.variable].T
        hidden = (codes < 0) & ~np.outer(data.steps > 0, self._constant[self.variable])
        reals = np.zeros((0 if graph.is_discrete else data.rows, self.width))
        if blocks := data.values.blocks if isinstance(data.values, Values) else data.values:
            # A plate's block is (members, rows, dim), and a lone variable's is (rows, dim).
            parts = [
                b.swapaxes(0, 1).reshape(data.rows, len(b) * b.shape[2]) if b.ndim == 3 else b
                for b in blocks.values()
            ]
            firsts = self.first[np.fromiter(blocks, np.int64)]
            columns = ranges(firsts, np.array([part.shape[1] for part in parts]))
            values = np.concatenate(parts, axis=1)
            hidden[:, columns] &= np.isnan(values)
            reals[:, columns] = np.where(np.isnan(values), 0.0, values)
        self.codes = codes.clip(0).astype(np.uint32).ravel()
        self.reals = reals.ravel()
        self.hidden: BoolArray = hidden.ravel() & (self.sizes != 1)
        self.needed: BoolArray = np.ones(len(self.sizes), dtype=bool)
        if prune and network.is_child.any():
            self.needed = relevant(graph, data)[self.variable].T.ravel()

    def of(self, variables: IntArray, rows: IntArray) -> IntArray:
        """The first sites of `variables` in `rows`, which broadcast together."""
        if self._constant.any():
            rows = np.where(self._constant[variables], rows - self.data.steps[rows], rows)
        return np.asarray(rows * self.width + self.first[variables])

    def head(self, sites: IntArray) -> IntArray:
        """The first site of each one's variable."""
        columns = sites % max(self.width, 1)
        return np.asarray(sites - columns + self.first[self.variable[columns]])

    def case_of(self, sites: IntArray) -> IntArray:
        return self.case[sites // self.width]

    def every(self, variable: int) -> IntArray:
        """The (rows, entries) sites of one variable."""
        entries = np.arange(self.first[variable + 1] - self.first[variable])
        return self.of(np.array(variable), np.arange(self.data.rows))[:, None] + entries

    def named(self, name: str) -> IntArray:
        """The sites of a variable, (rows, entries), or of a plate, (rows, members, entries)."""
        members = self.graph.variables.plate(getattr(name, "name", name))
        if members is None:
            return self.every(self.graph.variables.number(name))
        first = self.every(members.start)
        return np.asarray(first[:, None] + first.shape[1] * np.arange(len(members))[:, None])

    def by_row(self, by_state: FloatArray) -> FloatArray:
        """A flat list of all states as (one row's states, rows)."""
        table = by_state.reshape(self.data.rows, int(self.graph.state_offsets[-1]))
        if self._constant.any():
            held = np.repeat(self._constant, self.graph.variables.sizes)
            table = np.where(held, table[self.data.bounds[self.case]], table)
        return table.T

    def indicators(self, codes: Array) -> FloatArray:
        """A flat list of all states, with 1 at those of `codes`."""
        flags = np.zeros(self.slot[-1])
        flags[(self.slot[:-1] + codes)[self.sizes > 0]] = 1.0
        return flags

    def label(self, site: int) -> str:
        """A site's variable and row, for messages."""
        row, column = divmod(int(site), self.width)
        name = repr(self.graph.variables[int(self.variable[column])].name)
        return f"{name} in row {row}" if self.data.rows > 1 else name


def entry_count(variable: Variable) -> int:
    return 1 if isinstance(variable, Discrete) else variable.width


class Form(Enum):
    """How instances are evaluated."""

    TABLE = auto()  # by the factor's own table
    ROW_TABLE = auto()  # by a table for each instance, over its hidden discrete variables
    UNIT = auto()  # by a linear predictor
    OPAQUE = auto()  # by the family's `log_prob` alone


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
    def numbers(self) -> tuple[int, ...]:
        return self.source.numbers

    @property
    def number(self) -> int:
        return self.numbers[0]

    @property
    def set_count(self) -> int:
        return self.factor.set_count * len(self.numbers)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The axes of its table: in a row table, 1 for a variable that is never hidden."""
        if self.form is Form.TABLE:
            return self.factor.sizes
        return tuple(np.where(self.hidden.any(axis=0), self.factor.sizes, 1).tolist())

    @cached_property
    def scalars(self) -> IntArray:
        """(instances, entries of the whole scope): every site."""
        counts = [entry_count(variable) for variable in self.factor.scope]
        within = np.concatenate([np.arange(count) for count in counts])
        return np.asarray(np.repeat(self.sites, counts, axis=1) + within)

    def columns(self, codes: Array, reals: FloatArray) -> list[Array]:
        """Each variable's values in (draws, sites) states; a row for each draw and instance."""
        return [
            codes[:, first].ravel().astype(np.int64)
            if isinstance(variable, Discrete)
            else reals[:, first[:, None] + np.arange(variable.width)].reshape(-1, variable.width)
            for variable, first in zip(self.factor.scope, self.sites.T, strict=True)
        ]

    def set_numbers(self, columns: Sequence[Array], copy: IntArray) -> IntArray:
        """Each row's parameter set, from columns that begin with the switches."""
        for size, states in zip(self.factor.switch_shape, columns, strict=False):
            copy = copy * size + states
        return copy

    def rows(self, columns: Sequence[Array], copy: IntArray) -> tuple[IntArray, Array, FloatArray]:
        """Each row's parameter set, `y` and `x`."""
        factor, switches = self.factor, len(self.factor.switches)
        sets = self.set_numbers(columns, copy)
        split = switches + len(factor.inputs)
        x = factor.design(columns[switches:split], len(sets))
        return sets, factor.target(columns[split:], len(sets)), x

    def by_set(self, sets: IntArray, y: Array, x: FloatArray) -> Iterator[SetRows]:
        """Rows, split by parameter set. Those where `when` fails are left out."""
        order, counts = np.argsort(sets, kind="stable"), np.bincount(sets)
        ends, applies = np.cumsum(counts), self.factor.applies.ravel()
        for number in np.flatnonzero(counts).tolist():
            if applies[number % len(applies)]:
                at = order[ends[number] - counts[number] : ends[number]]
                yield SetRows(number, at, y[at], x[at])

    def at_states(self, codes: Array, reals: FloatArray) -> Iterator[SetRows]:
        """The rows of (draws, sites) states, by draw and then instance."""
        return self.by_set(*self.rows(self.columns(codes, reals), np.tile(self.copy, len(codes))))

    def listed(self, sites: Sites) -> tuple[IntArray, Array, FloatArray]:
        """The rows of a row table, by instance and then joint state."""
        entries = math.prod(self.shape)
        observed = self.columns(sites.codes[None], sites.reals[None])
        states = np.unravel_index(np.arange(entries), self.shape)
        columns = [
            np.tile(listing, len(self)) if size > 1 else np.repeat(column, entries, axis=0)
            for size, listing, column in zip(self.shape, states, observed, strict=True)
        ]
        return self.rows(columns, np.repeat(self.copy, entries))


def list_instances(
    sites: Sites, widest: int, keep_barren: bool, merge: bool = False
) -> Iterator[Instances]:
    """Every factor's instances.

    A linear predictor is multiplied out only if its hidden inputs have at most `widest` states.
    `merge` is as for `groups`.
    """
    steps = sites.data.steps
    open_variable = sites.hidden
    if len(sites.reals):
        grid = sites.hidden.reshape(-1, sites.width)
        any_entry = np.logical_or.reduceat(grid, sites.first[:-1], axis=1)
        open_variable = any_entry[:, sites.variable].ravel()
    for group in groups(sites.network, merge):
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
    gaussian = factor.family.has("linear_gaussian")
    if has_real:
        return Form.UNIT if gaussian else Form.OPAQUE
    linear = gaussian or (
        any(map(factor.family.has, ("log_odds", "hazard")))
        and factor.sizes[-1] > 1
        and bool(factor.inputs)
    )
    inputs = slice(len(factor.switches), len(factor.switches) + len(factor.inputs))
    if factor.is_table and (not linear or math.prod(factor.sizes[inputs]) <= widest):
        return Form.TABLE
    shape = np.where(hidden.any(axis=0), factor.sizes, 1).tolist()
    entries = math.prod(shape)
    fits = entries == 1 or (
        entries <= MAX_DERIVED_TABLE and entries * len(hidden) <= _MAX_ROW_ENTRIES
    )
    if linear and (not fits or math.prod(shape[inputs]) > widest):
        return Form.UNIT
    return Form.ROW_TABLE if fits else Form.OPAQUE
