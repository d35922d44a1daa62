"""A graph as integer arrays. It is lowered once, and the graph keeps the result."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, read_only
from pgm.graph.arcs import arcs
from pgm.graph.decisions import require_no_decisions
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Counts
from pgm.graph.timing import FOREVER
from pgm.kernels.discrete.entries import take_logs
from pgm.lower.groups import Group, groups
from pgm.lower.parameters import ParameterLayout
from pgm.lower.tape import Tape
from pgm.scopes import NONE, PAD, at, bounds, row_major, selected, stacked
from pgm.threads import Recent

#: Looking up a larger table in every row costs more than an indicator would.
MAX_LOOKUP = 512


class Tables(NamedTuple):
    """Copies of factors that are listed as tables, one a row. Scopes are padded, and leave out
    variables of one state.

    Attributes:
        offsets: Where each starts in `Network.log_tables`.
        children: -1 for a potential.
        spans: The first and the end step at which each applies.
        normalized: Whether it sums to one over its child.
    """

    scopes: IntArray
    lags: IntArray
    shapes: IntArray
    strides: IntArray
    offsets: IntArray
    children: IntArray
    spans: IntArray
    normalized: BoolArray

    def take(self, rows: IntArray | BoolArray) -> "Tables":
        fields: Any = (field[rows] for field in self)
        return Tables(*fields)


class Network:
    """The variables of a graph, and its factors by how they are evaluated.

    A *slot* is a variable at some lag, numbered `variable + lag * len(sizes)`.

    Attributes:
        sizes: Each variable's number of states, or 0 if it is not discrete.
        tables: Every copy of the factors that are tables.
        others: The factors that are neither tables nor linear-Gaussian. The copies of each are one
            group, whose scopes are in `graph.scopes`.
        phases: How many kinds of step there are. The last goes on for ever.
        kept: What engines have derived from it.
        patterns: The same, for the data of each `presence`.
    """

    def __init__(self, graph: Graph, unlisted: frozenset[int] = frozenset()) -> None:
        """The `unlisted` factors count among `others`, though they could be tables."""
        require_no_decisions(graph)
        self.graph, self.sizes = graph, graph.variables.sizes
        self.parameters = ParameterLayout.of(graph)
        self.kept: Recent[Any] = Recent(16)
        self.patterns: Recent[Any] = Recent(16)
        numbers, factors = range(len(graph.factors)), graph.factors
        self._listed = [n for n in numbers if factors[n].is_table and n not in unlisted]
        self.others = sorted(set(numbers).difference(self._listed, graph.gaussian_factors))
        self.is_tabular = graph.is_discrete and len(self._listed) == len(factors)
        edges = [edge for span in graph.spans for edge in (span.start, span.stop) if edge < FOREVER]
        self.phases = max(edges, default=0) + 1
        listed = [factors[number] for number in self._listed]
        whole = [(factor.parameter_copies, *factor.sizes) for factor in listed]
        ends: list[int] = bounds(np.array([*map(math.prod, whole)])).tolist()
        self._parts = list(zip(self._listed, map(slice, ends, ends[1:]), whole, strict=True))
        self.table_entries = ends[-1]
        copies = np.array([factor.copies for factor in listed], dtype=np.int64)
        owners = np.repeat(np.arange(len(listed)), copies)
        members = stacked([graph.scopes[number] for number in self._listed])
        lags = 0 * members
        if graph.lag:
            lags = stacked([np.array([[v.lag for v in f.scope]], int) for f in listed], 0)[owners]
        own = at(self.sizes, members, 1) > 1
        scopes, lags = selected(members, own), selected(lags, own, 0)
        shapes = at(self.sizes, scopes, 1)
        kinds = [(f.shared, f.directed, f.directed and not f.when) for f in listed]
        shared, directed, normalized = np.array(kinds, dtype=bool).reshape(-1, 3)[owners].T
        sets = (np.arange(len(owners)) - bounds(copies)[owners]) * ~shared
        spans = [(graph.spans[number].start, graph.spans[number].stop) for number in self._listed]
        self.tables = Tables(
            scopes, lags, shapes, row_major(shapes),
            np.array(ends)[owners] + sets * shapes.prod(axis=1),
            np.where(directed, members[:, -1], PAD),
            np.array(spans, dtype=np.int64).reshape(-1, 2)[owners], normalized,
        )  # fmt: skip
        self.has_small_tables = bool(shapes.prod(axis=1).max(initial=0) <= MAX_LOOKUP)
        #: The variables that `others` name.
        self.others_name = np.concatenate(
            [NONE, *(np.unique(graph.scopes[n]) for n in self.others)]
        )

    @classmethod
    def of(cls, graph: Graph) -> "Network":
        network: Network = graph.kept.get(cls, lambda: cls(graph))
        return network

    @cached_property
    def _sources(self) -> tuple[IntArray | None, list[tuple[Group, Any]]]:
        """Each table entry's place among the parameters, and the entries that must be computed."""
        places, computed = np.full(self.table_entries, -1), {}
        for number, part, _ in self._parts:
            factor = self.graph.factors[number]
            if not factor.family.has("table_block"):
                computed[number] = part
                continue
            own = self.parameters.places(number, factor.family.table_block())
            if factor.when:
                own[~np.resize(factor.applies, len(own))] = -1
            places[part] = own.ravel()

        def entries(first: int, *rest: int) -> Any:
            return np.r_[tuple(map(computed.get, (first, *rest)))] if rest else computed[first]

        alike = [(group, entries(*group.numbers)) for group in groups(self.graph, computed)]
        return places if len(computed) < len(self._listed) else None, alike

    def log_tables(self, model: Model) -> FloatArray:
        """`model.log_table` of each table factor, end to end."""
        logs: FloatArray = model.kept.get(self, lambda: self.listed(Tape(model, self.parameters)))
        return logs

    def listed(self, tape: Tape) -> FloatArray:
        """The same, on a tape."""
        (places, computed), logs = self._sources, np.empty(self.table_entries)
        if places is not None:
            tape.call(take_logs, tape.vector, places, logs)
        for group, entries in computed:
            tape.call(_list_tables, tape, group, logs, entries)
        return read_only(logs.view())

    def by_factor(self, flat: FloatArray) -> dict[int, Counts]:
        """Counts laid out as `log_tables`, split by factor number."""
        return {number: Counts(flat[own].reshape(shape)) for number, own, shape in self._parts}

    @cached_property
    def is_constant(self) -> BoolArray:
        """By variable, whether it keeps its value along a sequence."""
        variables = self.graph.variables
        held = [self.graph.is_slice and variable.constant for variable in variables.prototypes]
        return np.repeat(np.array(held, dtype=bool), np.diff(variables.starts))

    @cached_property
    def widths(self) -> IntArray:
        """By variable, how many numbers make up its value."""
        variables = self.graph.variables
        widths = np.array([variable.width for variable in variables.prototypes], dtype=np.int64)
        return np.where(self.sizes > 0, 1, np.repeat(widths, np.diff(variables.starts)))

    @cached_property
    def reach(self) -> IntArray:
        """By variable, the longest lag at which a factor names it."""
        reach = np.zeros(len(self.sizes), dtype=np.int64)
        for factor, scopes in zip(self.graph.factors, self.graph.scopes, strict=True):
            if factor.lag:
                np.maximum.at(reach, scopes, [[variable.lag for variable in factor.scope]])
        return reach

    @cached_property
    def is_child(self) -> BoolArray:
        """By variable, whether it has a conditional."""
        marks = np.zeros(len(self.sizes), dtype=bool)
        for factor, scopes in zip(self.graph.factors, self.graph.scopes, strict=True):
            marks[scopes[:, -1:]] |= factor.directed
        return marks

    @cached_property
    def undirected(self) -> IntArray:
        """The variables that potentials name."""
        pairs = zip(self.graph.factors, self.graph.scopes, strict=True)
        return np.unique(np.concatenate([NONE, *(s.ravel() for f, s in pairs if not f.directed)]))

    @cached_property
    def arcs(self) -> IntArray:
        """Each (child, parent, lag, first step, end step), children first. A constant has one to
        its own past.
        """
        held = np.flatnonzero(self.is_constant)[:, None] * [1, 1, 0, 0, 0] + [0, 0, 1, 1, FOREVER]
        links: IntArray = np.concatenate([arcs(self.graph), held])
        return links[np.argsort(-np.argsort(self.graph.order)[links[:, 0]], kind="stable")]

    @cached_property
    def leaves(self) -> IntArray:
        """The variables that lack a child within the same step, at least in some steps."""
        always = (self.arcs[:, 2:] == [0, 0, FOREVER]).all(axis=1)
        return np.flatnonzero(np.bincount(self.arcs[always, 1], minlength=len(self.sizes)) == 0)


def _list_tables(tape: Tape, group: Group, logs: FloatArray, entries: Any) -> None:
    logs[entries] = group.log_tables(tape.model)
