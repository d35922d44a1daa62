"""Factors as terms over nodes and hidden states, for the exact discrete pass."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, split_by
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.infer.reals.cells import (
    Cells,
    Lines,
    Part,
    flattened,
    log_densities,
    on_whole_line,
    weighted_rows,
)
from pgm.infer.reals.quadrature.gaussian_nodes import gaussian_logs, gaussian_moments
from pgm.infer.reals.quadrature.nodes import Grid
from pgm.infer.terms import DiscreteTerm
from pgm.lower.step import Scopes
from pgm.scopes import distinct

#: Up to this many different lines, a dense product gathers them faster than a sparse one.
_DENSE_LINES = 256
#: A Gaussian's axes are kept apart if it has this many points for each pair of its entries.
_POINTS_PER_PAIR = 500


class Layout:
    """Which variable of the discrete pass stands for each gap.

    Attributes:
        grid, group, axis: By entry, its place among the grids; -1 if it has none.
        stand_in: By variable, that of its group, or itself.
        kind: By variable, 1 plus the number of its grid, or -1 if it is discrete.
    """

    def __init__(self, cells: Cells, grids: Sequence[Grid], unknown: BoolArray) -> None:
        self.cells, self.grids, self.unknown = cells, grids, unknown
        self.gaps = cells.by_variable(unknown)
        self.grid, self.group, self.axis = np.full((3, len(unknown)), -1)
        self.stand_in, self.kind = np.arange(len(cells.sizes)), -np.sign(cells.sizes)
        for number, grid in enumerate(grids):
            self.grid[grid.entries], self.kind[cells.owners[grid.entries]] = number, number + 1
            self.group[grid.entries], self.axis[grid.entries] = np.indices(grid.entries.shape)
            self.stand_in[cells.owners[grid.entries]] = grid.variables[:, None]

    def patterns(self, lines: Lines, predicts: bool) -> Iterator["Pattern"]:
        """Split lines by which places are hidden, and which of those share a grid."""
        scope, keys = lines.factor.scope, list[IntArray]()
        places = lines.places[: len(scope) - predicts] if len(lines) else []
        for at, (variables, rows) in enumerate(places):
            first = np.where(self.gaps[variables, rows], at, -1)
            for other in (o for o in range(at)[::-1] if scope[o].lag == scope[at].lag):
                same = self.stand_in[places[other][0]] == self.stand_in[variables]
                first = np.where(same & (first >= 0) & (keys[2 * other] >= 0), other, first)
            keys += [first, self.kind[variables] * (first >= 0)]
        varying = [key for key in keys if key.min() < key.max()]
        whole: list[Any] = [slice(None)] * bool(len(lines))
        for own in split_by(distinct(np.column_stack(varying))[1]) if varying else whole:
            key = [int(column[own][0]) for column in keys]
            yield Pattern(self, lines[own] if varying else lines, key[::2], key[1::2], predicts)


class Pattern:
    """Lines of one factor whose tables have the same axes.

    Args:
        firsts: Along the scope, the first place with the same axis, or -1 if it is observed.
        predicts: Whether the child is a missing leaf. The table is then one, and its posterior
            is that of the parents.
    """

    def __init__(
        self, layout: Layout, lines: Lines, firsts: list[int], kinds: list[int], predicts: bool
    ) -> None:
        self.layout, self.lines, self.predicts = layout, lines, predicts
        self._firsts, self._kinds, scope = firsts, kinds, lines.factor.scope
        self.hides_child = not predicts and bool(kinds) and kinds[-1] > 0
        self._axes = [at for at, first in enumerate(firsts) if first == at]
        self.dim = sum(layout.grids[kinds[at] - 1].dim for at in self._axes if kinds[at] > 0)
        copies = layout.stand_in[layout.cells.graph.scopes[lines.number][:, self._axes]]
        used, inverse = _renumbered(lines.copy)
        variables, numbers = distinct(copies[lines.copy[used]])
        lags = np.array([scope[at].lag for at in self._axes], dtype=np.int64)
        self.scope = Scopes(variables, lags + 0 * variables)
        #: Each line's column in a table of (states, scopes * rows).
        self.targets = numbers[inverse] * layout.cells.data.rows + lines.row

    def shape(self, order: int) -> tuple[int, ...]:
        sizes, grids = self.lines.factor.sizes, self.layout.grids
        return tuple(sizes[at] or grids[self._kinds[at] - 1].states(order) for at in self._axes)

    @cached_property
    def alike(self) -> tuple[IntArray, IntArray]:
        """On shared nodes: one line of each different table, and each line's number among them."""
        lines, key = self.lines, self.lines.copy
        for at in range(len(self._firsts)):
            for column in self.layout.cells.table[lines.index(at)].T:
                if lines.factor.sizes[at] and self._firsts[at] < 0:
                    key = key * lines.factor.sizes[at] + column.astype(np.int64)
                elif not np.isnan(column).all():
                    key = key * len(key) + np.unique(column, return_inverse=True)[1]
                key = _renumbered(key)[1]
        return _renumbered(key)

    def gathering(self, shared: bool) -> tuple[Lines, Any]:
        """The lines to evaluate, and the (those, scopes * rows) matrix that adds them up."""
        from scipy.sparse import coo_array

        own, numbers = self.alike if shared else (np.arange(len(self.lines)),) * 2
        shape = len(own), len(self.scope.variables) * self.layout.cells.data.rows
        matrix = coo_array((np.ones(len(numbers)), (numbers, self.targets)), shape)
        is_dense = len(own) <= _DENSE_LINES and math.prod(shape) <= max(16 * len(numbers), 4096)
        return self.lines[own], matrix.toarray() if is_dense else matrix.tocsr()

    def columns(self, lines: Lines, points: Sequence[FloatArray], order: int) -> list[FloatArray]:
        """Along the scope, values that broadcast to (lines, *shape, width)."""
        layout, shape, columns = self.layout, self.shape(order), []
        for at, (first, kind) in enumerate(zip(self._firsts, self._kinds, strict=True)):
            entries, rows = index = lines.index(at)
            column = layout.cells.table[index][:, None]
            if kind < 0:
                column = np.arange(lines.factor.sizes[at], dtype=np.float64)[None, :, None]
            elif kind:
                own = points[kind - 1]
                nodes = own[layout.group[entries], rows % own.shape[1], layout.axis[entries]]
                column = np.where(layout.unknown[index][:, None], nodes.mT, column)
            axes = [
                size if place == first else 1 for place, size in zip(self._axes, shape, strict=True)
            ]
            columns.append(column.reshape(len(column), *axes, -1))
        return columns


def _renumbered(numbers: IntArray) -> tuple[IntArray, IntArray]:
    """A position of each different number, and each one's rank among them."""
    if numbers.max() > 8 * len(numbers):
        return np.unique(numbers, return_index=True, return_inverse=True)[1:]
    places = np.full(numbers.max() + 1, -1)
    places[numbers] = np.arange(len(numbers))
    return places[places >= 0], (np.cumsum(places >= 0) - 1)[numbers]


class NodeTerm:
    """A pattern on given nodes. With `lines` and `matrix` from its `gathering`."""

    variables: tuple[int, ...] = ()

    def __init__(
        self, pattern: Pattern, lines: Lines, matrix: Any, points: Sequence[FloatArray], order: int
    ) -> None:
        self.pattern, self.scope, self.lines, self.matrix = pattern, pattern.scope, lines, matrix
        self.shape, self._columns = pattern.shape(order), pattern.columns(lines, points, order)
        self.states, self.rows = math.prod(self.shape), lines.cells.data.rows

    @cached_property
    def parts(self) -> list[Part]:
        """The family's arguments for each line at each joint state."""
        return flattened(self.lines, self._columns, self.shape)

    @cached_property
    def linear(self) -> tuple[IntArray, list[FloatArray]] | None:
        """The sets and entries of a plain linear-Gaussian factor, each along its own axes."""
        lines, graph = self.lines, self.lines.cells.graph
        factor, first = lines.factor, len(lines.factor.switches)
        if lines.number not in graph.gaussian_factors or lines.number in graph.reading:
            return None
        width = sum(column.shape[-1] for column in self._columns[first:])
        if len(lines) * self.states < _POINTS_PER_PAIR * width**2:
            return None
        if factor.when or any(factor.sizes[first:]) or np.isnan(self._columns[-1]).any():
            return None
        sets = (lines.copy * (not factor.shared)).reshape(-1, *[1] * len(self.shape))
        for states, size in zip(self._columns[:first], factor.sizes, strict=False):
            sets = sets * size + states[..., 0].astype(np.int64)
        return sets, [entry for own in self._columns[first:] for entry in np.moveaxis(own, -1, 0)]

    def logs(self, model: Model) -> FloatArray:
        """(lines, states)."""
        factor, sets, count = self.lines.factor, model.sets(self.lines.number), len(self.lines)
        if self.linear:
            # The family itself refuses a singular covariance.
            with contextlib.suppress(np.linalg.LinAlgError), np.errstate(over="ignore"):
                logs = gaussian_logs(factor.family.linear_gaussian(sets), *self.linear)
                return logs.reshape(count, -1)
        with on_whole_line(factor, self.pattern.hides_child):
            return log_densities(factor, sets, self.parts, count * self.states).reshape(count, -1)

    def bind(self, model: Model) -> "BoundNodes":
        return BoundNodes(self, model)

    def by_column(self, posterior: FloatArray) -> FloatArray:
        """(states, scopes * rows)."""
        own = posterior.reshape(-1, self.states, self.rows)
        return own.transpose(1, 0, 2).reshape(self.states, -1)


@dataclass(frozen=True, eq=False)
class BoundNodes(DiscreteTerm):
    term: NodeTerm
    model: Model

    @property
    def log_table(self) -> FloatArray:
        from scipy.sparse import csr_array

        term, matrix = self.term, self.term.matrix
        if term.pattern.predicts:
            return np.zeros((len(term.scope.variables) * term.states, term.rows))
        logs = term.logs(self.model)
        # A dense product would multiply minus infinity by zero.
        matrix = csr_array(matrix) if logs.min() == -np.inf else matrix
        table = (logs.T @ matrix).reshape(term.states, -1, term.rows)
        return np.asarray(table.transpose(1, 0, 2).reshape(-1, term.rows))

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        term = self.term
        by_line = term.matrix @ term.by_column(weights).T
        factor, number = term.lines.factor, term.lines.number
        if term.linear:
            by_line = by_line.reshape(-1, *term.shape)
            return {number: gaussian_moments(factor.set_count, *term.linear, by_line)}
        return {number: weighted_rows(factor, term.parts, by_line.ravel())}


class WeightTerm(DiscreteTerm):
    """A grid's quadrature weights. Its posterior is that of the nodes."""

    variables: tuple[int, ...] = ()

    def __init__(self, grid: Grid, scope: Scopes, order: int, rows: int) -> None:
        table = grid.log_weights(order)
        self.scope, self.log_table = scope, np.broadcast_to(table, (len(table), rows))

    def bind(self, model: Model) -> "WeightTerm":
        return self

    def statistics(self, weights: FloatArray) -> dict[int, Statistics]:
        return {}
