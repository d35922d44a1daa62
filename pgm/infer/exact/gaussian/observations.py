"""What a run of rows gives a system: its values, and the pattern of each row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.display import format_bytes
from pgm.errors import BudgetError, UnsupportedError
from pgm.infer.exact.gaussian.components import Component
from pgm.infer.exact.gaussian.row_system import RowSystem
from pgm.infer.terms import Setting
from pgm.kernels.gaussian.arrays import BARREN, NEEDED, OFF

#: A log table, a posterior and a sorted copy of one.
_BYTES_PER_ENTRY = 24
_ALWAYS_ALLOWED = 1 << 23
_ROLES = np.array([OFF, BARREN, NEEDED], dtype=np.int8)


class Observations:
    """The rows of a component.

    Attributes:
        values: (columns, rows), with NaN in the cells to be solved for.
        patterns: (rows,) the pattern of each row.
        is_plain: Whether every row of every run has the same one pattern, with nothing hidden.
        hidden: (patterns, own columns).
        roles, sets: (patterns, conditionals), as in `Equations`.
    """

    hidden: BoolArray
    roles: Array
    sets: IntArray

    def __init__(self, setting: Setting, component: Component, rows: slice) -> None:
        if component.system.reading:
            component = component._replace(system=RowSystem(component.system, setting.data, rows))
        self.system, self.unavailable = system, _ = component
        self.data, self.rows, self.count = setting.data, rows, rows.stop - rows.start
        self._check_memory(setting.budget.memory)
        self.values = self._read()
        varies = system.gapped or system.timed or system.switches.size
        self.is_plain = not varies and system.row_sets is None
        if varies:
            self._find_patterns(setting)
        else:
            self.hidden, self.roles, self.sets = system.kept.get(Observations, self._one_pattern)
        if system.row_sets is not None:
            own, self.patterns = self.patterns, np.arange(self.count)
            self.hidden, self.roles = self.hidden[own], self.roles[own]
            self.sets = self.sets[own] + system.row_sets

    @cached_property
    def patterns(self) -> IntArray:
        return np.zeros(self.count, int)

    def _one_pattern(self) -> tuple[BoolArray, Array, IntArray]:
        shape = 1, len(self.system.members)
        roles, sets = np.full(shape, NEEDED, dtype=np.int8), np.zeros(shape, dtype=np.int64)
        return np.zeros((1, self.system.own), bool), roles, sets

    def _find_patterns(self, setting: Setting) -> None:
        system, rows = self.system, self.rows
        shape = len(system.members), self.count
        hidden: BoolArray = np.isnan(self.values[: system.own])
        needed, active = setting.needed[system.children, rows], np.ones(shape, dtype=bool)
        if system.timed:
            steps = self.data.steps[rows]
            active = (steps >= system.span[0]) & (steps < system.span[1])
        for variable, lacking in self.unavailable.items():
            active[system.children == variable] &= ~lacking[rows]
        owners, variables, lags, strides = system.switches
        states = self.data.codes[:0, rows]
        if len(owners):
            sources = np.maximum(np.arange(rows.start, rows.stop) - lags[:, None], 0)
            states = np.maximum(self.data.codes[variables[:, None], sources], 0)
        self.patterns, examples = _number_patterns(np.concatenate([hidden, needed, active]), states)
        self.hidden = hidden.T[examples]
        self.roles = _ROLES.take(active.T[examples] << needed.T[examples])
        self.sets = np.zeros(self.roles.shape, dtype=np.int64)
        if len(owners):
            np.add.at(self.sets.T, owners, strides[:, None] * states[:, examples])

    def _check_memory(self, allowed: float) -> None:
        branches = self.system.branches
        size = _BYTES_PER_ENTRY * branches * self.count
        if size > max(_ALWAYS_ALLOWED, allowed):
            raise BudgetError(
                f"The real variables joined to {self.system.name} are a mixture of {branches:,} "
                f"Gaussians in each of {self.count:,} rows, which needs {format_bytes(size)}. "
                "Raise max_memory, observe more switches, or use pgm.Gibbs."
            )

    def _read(self) -> FloatArray:
        system, data = self.system, self.data
        values = np.empty((system.width, self.count))
        if system.has_unread_columns:
            values.fill(np.nan)
        for variables, lag, first, end in system.source_runs:
            if len(variables) > 1:
                lines = data.lines(variables, lag, self.rows, (end - first) // len(variables))
                lines = lines.reshape(len(variables), self.count, -1).transpose(0, 2, 1)
                values[first:end] = lines.reshape(end - first, self.count)
                continue
            column = data.column(variable := int(variables[0]), lag, self.rows)
            real = variable in data.values
            values[first:end] = column.T if real else column == np.arange(end - first)[:, None] + 1
        # A gap that is not solved for is in a row where no conditional names it.
        if system.states < system.width:
            rest = values[system.states :]
            rest[np.isnan(rest)] = 0.0
        for variable, lacking in self.unavailable.items():
            own = system.column_ranges[variable]
            cells = values[own.start : own.stop]
            cells[np.isnan(cells) & lacking[self.rows]] = 0.0
        return values

    def require_available(self, variables: Sequence[int]) -> None:
        for variable in variables if self.unavailable else ():
            rows = self.unavailable.get(variable)
            if rows is not None and rows[self.rows].any():
                raise UnsupportedError(
                    f"{self.system.conditionals.variables[variable].name!r} has no exact posterior "
                    f"at row {self.rows.start + np.argmax(rows[self.rows])}: it depends on too "
                    "many hidden switches, or on a hidden value that cannot be integrated out. "
                    "Draw samples and average them, or use pgm.Gibbs."
                )

    def own_columns(self, variables: Sequence[int]) -> list[int]:
        """The columns of some variables at the current step. Refuses any that are unavailable."""
        self.require_available(variables)
        return [column for v in variables for column in self.system.column_ranges[v]]

    def by_variable(self, completed: FloatArray) -> dict[int, FloatArray]:
        """Split (draws, rows, columns) by variable, with NaN where one is unavailable."""
        found = {}
        for variable, columns in self.system.column_ranges.items():
            found[variable] = completed[..., columns.start : columns.stop]
            if variable in self.unavailable:
                found[variable][:, self.unavailable[variable][self.rows]] = np.nan
        return found

    def checked(self, table: FloatArray, atoms: IntArray | None) -> FloatArray:
        """A log table in which point masses beat densities; `atoms` counts them in each entry.

        A value that one branch predicts with no noise has probability zero under any other.
        """
        if atoms is not None and self.system.branches > 1:
            possible = table > -np.inf
            for slot, states in zip(self.system.scope, self.system.branch_states, strict=True):
                seen = self.data.column(*slot, self.rows)
                early = self.data.steps[self.rows] < slot.lag
                possible &= (seen < 0) | early | (seen == states[:, None])
            table[atoms < np.where(possible, atoms, 0).max(axis=0)] = -np.inf
        return self.system.require_numbers(table)


def _number_patterns(flags: BoolArray, states: IntArray) -> tuple[IntArray, IntArray]:
    """Number the distinct columns of two (any, rows) arrays, and find one row of each."""
    count = flags.shape[1]
    flags = flags[(flags != flags[:, :1]).any(axis=1)]
    if count < 2 or not len(flags) + len(states):
        return np.zeros(count, dtype=np.int64), np.zeros(min(count, 1), dtype=np.int64)
    if not len(states) and len(flags) < 16 and 1 << len(flags) <= 4 * count:
        # Few enough kinds to number without sorting.
        kinds = (1 << np.arange(len(flags))) @ flags
        rows = np.full(1 << len(flags), -1)
        rows[kinds] = np.arange(count)
        return (np.cumsum(rows >= 0) - 1)[kinds], rows[rows >= 0]
    # Neighbours are mostly alike along a sequence, which leaves little to sort.
    changes = np.ones(count, dtype=bool)
    changes[1:] = (flags[:, 1:] != flags[:, :-1]).any(0) | (states[:, 1:] != states[:, :-1]).any(0)
    starts = changes.nonzero()[0]
    small = states.T[starts].astype(np.min_scalar_type(states.max(initial=0)), order="C")
    parts = np.hstack([np.packbits(flags.T[starts], axis=1), small.view(np.uint8)])
    # Short keys sort fastest as integers.
    size = 1 << (parts.shape[1] - 1).bit_length()
    keys: Array = np.zeros((len(starts), size), dtype=np.uint8)
    keys[:, : parts.shape[1]] = parts
    keys = keys.view(f"u{size}" if size <= 8 else f"V{size}").ravel()
    _, examples, patterns = np.unique(keys, return_index=True, return_inverse=True)
    return patterns[np.cumsum(changes) - 1], starts[examples]
