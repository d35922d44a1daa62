"""The term of all the tables that have a variable which is read from the data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pgm.arrays import FloatArray, read_only
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.infer.terms import DiscreteTerm, Setting
from pgm.kernels.discrete.lookups import Lookups, look_up
from pgm.lower.step import Scopes, Step
from pgm.scopes import PAD, at, bounds, distinct, entry_offsets, selected


def _plan(step: Step) -> tuple[Scopes, Lookups, int]:
    """The different scopes that the tables leave, their lookups, and their number of entries."""
    tables, count = step.looked_up, len(step.removed)
    known = at(step.removed, tables.scopes, False)
    free = ~known & (tables.scopes != PAD)
    slots, numbers = distinct(selected(tables.scopes + count * tables.lags, free))
    shapes = selected(tables.shapes, free, 1)
    scopes = Scopes(np.where(slots == PAD, PAD, slots % count), np.maximum(slots, 0) // count)
    lines = bounds(at(step.network.sizes, scopes.variables, 1).prod(axis=1))
    child_known = at(step.removed, tables.children, False)
    lookups = Lookups(
        np.stack(
            [selected(own, known) for own in (tables.scopes, tables.lags, tables.strides)], -1
        ),
        np.column_stack([lines[numbers], tables.spans, tables.children, child_known]),
        bounds(shapes.prod(axis=1)),
        entry_offsets(shapes, selected(tables.strides, free, 0), tables.offsets),
    )
    return scopes, lookups, int(lines[-1])


def table_entries(step: Step) -> int:
    """How many entries the term has for each row."""
    return int(step.kept.get(Lookups, lambda: _plan(step))[2]) if len(step.looked_up[0]) else 0


class TableTerm:
    variables: tuple[int, ...] = ()

    def __init__(self, setting: Setting, step: Step, rows: slice) -> None:
        self.scope, lookups, self._entries = step.kept.get(Lookups, lambda: _plan(step))
        self.network, self._count, data = step.network, rows.stop - rows.start, setting.data
        # The kernel needs whole lines, and copies only those of a view.
        own = (
            slice(None)
            if data.codes.flags.c_contiguous
            else slice(max(rows.start - setting.graph.lag, 0), rows.stop)
        )
        codes = np.ascontiguousarray(data.codes[:, own], dtype=np.int32)
        needed = np.ascontiguousarray(setting.needed[:, own])
        first = rows.start - (own.start or 0)
        self._rows = lookups, read_only(codes.view()), needed, data.steps[rows], first

    def run(self, tables: FloatArray, lines: FloatArray | None = None) -> FloatArray:
        """Look `tables` up in each row or, given the (entries, rows) `lines`, add those to them."""
        own = (
            np.zeros((self._entries, self._count)) if lines is None else np.ascontiguousarray(lines)
        )
        look_up(*self._rows, tables, own, np.empty(self._count, np.int64), lines is not None)
        return own

    def bind(self, model: Model) -> "BoundTables":
        return BoundTables(self, self.network.log_tables(model))


@dataclass(frozen=True, eq=False)
class BoundTables(DiscreteTerm):
    term: TableTerm
    logs: FloatArray

    @property
    def log_table(self) -> FloatArray:
        return self.term.run(self.logs)

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        counts = np.zeros(len(self.logs))
        self.term.run(counts, weights)
        return self.term.network.by_factor(counts)
