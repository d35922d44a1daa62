"""The discrete part of one row: a case, or one step of a sequence.

All steps share one network. Early ones differ only in the values of its fixed tables, and a
variable that would lie before the start of a sequence is held in its first state.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.discrete.entries import ZEROS, sum_entries
from pgm.lower.network import Network, Tables
from pgm.lower.tape import Call, Tape
from pgm.scopes import (
    NONE,
    PAD,
    at,
    bounds,
    distinct,
    entry_offsets,
    matched,
    ranges,
    row_major,
    selected,
    stacked,
)
from pgm.threads import Recent


class Slot(NamedTuple):
    """A variable at a lag behind the current row."""

    variable: int
    lag: int = 0


@dataclass(frozen=True, eq=False)
class Scopes:
    """Several different scopes, as padded (scopes, width) variables and lags."""

    variables: IntArray
    lags: IntArray


@dataclass(eq=False)
class FixedTables:
    """The values of a step's fixed tables. No entry passes one.

    Attributes:
        logs: (phases, entries + 1) the tables end to end, and a last zero.
        tops: (phases, tables) what was subtracted from each; None if nothing was.
        log_bound: The log of a bound on every partial sum of products.
        call: That of the tape which they are on.
        kept: The forms in which programs have read them.
    """

    logs: FloatArray
    tops: FloatArray | None
    log_bound: float
    call: Call = operator.call
    kept: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def support(self) -> BoolArray | None:
        """The entries that are positive in some phase; None if all are."""
        if self.zeros is None:
            return None
        packed = np.frombuffer(self.zeros, np.uint8)
        return np.unpackbits(packed, count=self.logs.shape[1]).view(bool)

    @cached_property
    def zeros(self) -> bytes | None:
        """The same, packed."""
        packed: bytes | None = self.call(_packed_support, self.logs)
        return packed

    @cached_property
    def phases(self) -> list[FloatArray]:
        """The rows of `logs`, each always the same object."""
        return list(self.logs)

    @cached_property
    def shifts(self) -> FloatArray:
        """(phases,) all that was subtracted."""
        return np.array([*map(math.fsum, np.empty((1, 0)) if self.tops is None else self.tops)])


def _packed_support(logs: FloatArray) -> bytes | None:
    support = np.maximum.reduce(logs) > -np.inf
    return None if np.count_nonzero(support) == len(support) else np.packbits(support).tobytes()


class Step:
    """The hidden discrete variables of a row, and the tables that are the same in every row.

    Args:
        removed: The discrete variables that are read from the data, and so are not in it.

    Attributes:
        hidden: The others.
        slots: Its own variables, as slots of the network: `hidden`, then their earlier values.
        incoming, outgoing: The numbers among `slots` of the message from the step before, and of
            the one to the next.
        start: The message before a sequence.
        scopes: Those of the fixed tables, by number among `slots`.
        children: Each fixed table's child in the network, or -1.
        ends: Where each fixed table starts, then the total.
        looked_up: The tables that have a removed variable.
        everything: The numbers among `slots` of `hidden`.
        hands_all_on: Whether those are all in the outgoing message.
    """

    def __init__(self, network: Network, removed: BoolArray) -> None:
        self.network, self.removed, count = network, removed, len(network.sizes)
        self.kept: Recent[Any] = Recent(64)
        self.hidden = hidden = np.flatnonzero((network.sizes > 0) & ~removed)
        reach, held = network.reach[hidden], hidden[network.is_constant[hidden]]
        lags = range(reach.max(initial=0), 0, -1)
        lagged = np.concatenate([NONE, *(hidden[reach >= lag] + lag * count for lag in lags)])
        self.slots = np.concatenate([hidden, lagged])
        self._numbers = np.full((len(lags) + 1) * count + 1, PAD)
        self._numbers[self.slots] = np.arange(len(self.slots))
        self.sizes = network.sizes[self.slots % max(count, 1)]
        self.incoming = self._numbers[np.concatenate([held, lagged])]
        self.outgoing = self._numbers[np.concatenate([held, lagged - count])]
        self.message_size = math.prod(self.sizes[self.incoming].tolist())
        self.is_chained = bool(len(self.incoming)) or network.phases > 1
        varies = np.asarray(at(removed, network.tables.scopes, False).any(axis=1))
        self.looked_up = network.tables.take(varies)
        self._place_tables(network.tables.take(~varies))
        self.everything = np.arange(len(hidden))
        self.is_empty = not (len(self.slots) or self.entries)
        self.hands_all_on = len(hidden) == np.count_nonzero(self.outgoing < len(hidden))

    @classmethod
    def of(cls, network: Network, removed: BoolArray) -> "Step":
        step: Step = network.kept.get((cls, removed.tobytes()), lambda: cls(network, removed))
        return step

    def numbers(self, variables: IntArray, lags: IntArray | int = 0) -> IntArray:
        """The numbers among `slots` of padded variables at some lags."""
        slots = variables + lags * len(self.network.sizes)
        return self._numbers[np.where(variables == PAD, PAD, slots)]

    def entries_at(self, scopes: IntArray, states: IntArray) -> IntArray:
        """(tables, any): each table's own entry for each row of the (any, slots) `states`."""
        chosen = np.pad(states, ((0, 0), (0, 1)))[:, scopes]
        return np.asarray((chosen * row_major(at(self.sizes, scopes, 1))).sum(axis=2).T)

    @cached_property
    def start(self) -> FloatArray:
        start = np.zeros(self.message_size)
        start[:: math.prod(self.sizes[len(self.hidden) :].tolist())] = 1.0
        return start

    @cached_property
    def log_start(self) -> FloatArray:
        return np.where(self.start > 0, 0.0, -np.inf)

    def _place_tables(self, fixed: Tables) -> None:
        """A start shares the table of the transition that it stands in for, where it fits."""
        scopes, phases = self.numbers(fixed.scopes, fixed.lags), self.network.phases
        hosts = own = np.arange(len(scopes))
        if phases > 1:
            _, first, child = np.unique(fixed.children, return_index=True, return_inverse=True)
            fits = ((matched(scopes, scopes[first[child]]) > 0) | (scopes == PAD)).all(axis=1)
            hosts = np.where(fits & (fixed.children != PAD), first[child], own)
        is_host, shapes = hosts == own, fixed.shapes[hosts]
        self.scopes, self.children = scopes[is_host], fixed.children[is_host]
        entries = shapes.prod(axis=1)
        self.ends = bounds(entries[is_host])
        self.entries = int(self.ends[-1])
        free = np.log(self.sizes)
        if not self.is_chained:
            free[self.numbers(fixed.children[fixed.normalized & ~self.removed[fixed.children]])] = 0
        self._log_bound = float(free.sum())
        self._is_directed = bool((self.children != PAD).all())
        if phases == 1:
            self._links = np.column_stack([ranges(fixed.offsets, entries), np.arange(self.entries)])
            self._mask = ZEROS
            return
        sources = entry_offsets(
            shapes, matched(scopes[hosts], scopes, fixed.strides), fixed.offsets
        )
        targets = ranges(self.ends[np.cumsum(is_host)[hosts] - 1], entries)
        (first, end), steps = fixed.spans.repeat(entries, axis=0).T, np.arange(phases)[:, None]
        phase, entry = ((first <= steps) & (steps < end)).nonzero()
        self._links = np.column_stack([sources[entry], phase * (self.entries + 1) + targets[entry]])
        # Zeros there cost nothing, and leave a sparse transition sparse in every phase.
        shapes, lags, zeros = fixed.shapes[is_host], fixed.lags[is_host], 0 * self.children
        early = [
            np.flatnonzero(entry_offsets(shapes, lags > phase, zeros)) + phase * (self.entries + 1)
            for phase in range(lags.max(initial=0))
        ]
        self._mask = np.zeros(phases * (self.entries + 1))
        self._mask[np.concatenate([NONE, *early])] = -np.inf

    def bind(self, tape: Tape) -> FixedTables:
        if tape.is_recording:
            return self._bind(tape, self.network.listed(tape))
        tables: FixedTables = tape.model.kept.get(
            self, lambda: self._bind(tape, self.network.log_tables(tape.model))
        )
        return tables

    def _bind(self, tape: Tape, listed: FloatArray) -> FixedTables:
        logs = np.empty((self.network.phases, self.entries + 1))
        tape.call(sum_entries, listed[None], self._links, self._mask, logs.reshape(1, -1))
        if self._is_directed:
            return FixedTables(logs, None, self._log_bound, tape.call)
        tape.spoil()
        tops = np.maximum.reduceat(logs[:, :-1], self.ends[:-1], axis=1)
        tops = np.where((self.children == PAD) & (tops > -np.inf), tops, 0.0)
        logs[:, :-1] -= tops.repeat(np.diff(self.ends), axis=1)
        return FixedTables(logs, tops, self._log_bound)

    def counts(self, fixed: FloatArray) -> FloatArray:
        """Values laid out as `FixedTables.logs`, added up by entry of `Network.log_tables`."""
        found = np.empty(self.network.table_entries)
        sum_entries(fixed.reshape(1, -1), self._back_links, ZEROS, found[None])
        return found

    @cached_property
    def _back_links(self) -> IntArray:
        return self._links[:, ::-1].copy()

    def operands(self, scopes: tuple[tuple[Slot, ...] | Scopes, ...]) -> "Operands":
        operands: Operands = self.kept.get(scopes, lambda: Operands(self, scopes))
        return operands


class Operands:
    """The varying tables of a step: one for each different scope among those of some terms.

    Attributes:
        scopes: By number among the step's slots. With no terms there is one, of no variables.
        ends: Where each table starts, then the total.
        places: For each term, its entries among those.
        is_one_term: Whether those of the first term are all that there are.
    """

    def __init__(self, step: Step, terms: Sequence[tuple[Slot, ...] | Scopes]) -> None:
        parts = [
            step.numbers(own.variables, own.lags)
            if isinstance(own, Scopes)
            else step.numbers(*np.array(own, dtype=np.int64).reshape(-1, 2).T[:, None])
            for own in terms or [()]
        ]
        named = stacked(parts)
        self.scopes, numbers = distinct(selected(named, named != PAD))
        entries = at(step.sizes, self.scopes, 1).prod(axis=1)
        self.ends = bounds(entries)
        self.entries, self.is_one_term = int(self.ends[-1]), len(terms) == 1
        self.places: list[slice | IntArray] = [
            slice(*self.ends[[own[0], own[-1] + 1]].tolist())
            if (np.diff(own) == 1).all()
            else ranges(self.ends[own], entries[own])
            for own in np.split(numbers, np.cumsum([len(part) for part in parts[:-1]]))
        ][: len(terms)]
