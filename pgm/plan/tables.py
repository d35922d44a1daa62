"""A discrete model as plain log tables, and their simplification under evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.graph.model import Model


@dataclass(frozen=True, eq=False)
class Tables:
    """Log tables over numbered variables.

    Attributes:
        normalized: For each table, whether it sums to at most one over its last variable, which no
            other such table has last.
    """

    sizes: Sequence[int]
    scopes: Sequence[tuple[int, ...]]
    logs: Sequence[FloatArray]
    normalized: Sequence[bool]

    @classmethod
    def of(cls, model: Model) -> "Tables":
        """One table for each copy of each factor of a discrete model."""
        graph = model.graph
        scopes: list[tuple[int, ...]] = []
        logs, normalized = [], []
        for number, factor in enumerate(graph.factors):
            table = model.log_table(number)
            scopes += map(tuple, graph.scopes[number].tolist())
            logs += [table[0 if factor.shared else copy, ...] for copy in range(factor.copies)]
            normalized += [factor.directed and not factor.when] * factor.copies
        return cls(graph.variables.sizes.tolist(), scopes, logs, normalized)

    @cached_property
    def offsets(self) -> IntArray:
        """Where each variable's states start in a flat list of all states, then the total."""
        return np.cumsum([0, *self.sizes])

    @cached_property
    def shifts(self) -> FloatArray:
        """What to subtract from each log table so that none of its entries passes zero."""
        tops = [
            0.0 if n else float(t.max()) for t, n in zip(self.logs, self.normalized, strict=True)
        ]
        return np.array([top if top > -np.inf else 0.0 for top in tops])

    @cached_property
    def log_bound(self) -> float:
        """The log of a bound on every partial sum of products of the shifted tables."""
        free = np.log(np.array(self.sizes, dtype=np.float64))
        free[[s[-1] for s, n in zip(self.scopes, self.normalized, strict=True) if n]] = 0.0
        return float(free.sum())

    @cached_property
    def zeros(self) -> bytes:
        """Which entries are zero."""
        return np.packbits(np.concatenate([*self.logs, [0.0]], axis=None) == -np.inf).tobytes()

    def flat(self, fixed: dict[int, int]) -> FloatArray:
        """The shifted logs, with some variables fixed, laid end to end and followed by a zero."""
        parts = [
            table[tuple(fixed.get(v, slice(None)) for v in scope)] if fixed else table
            for scope, table in zip(self.scopes, self.logs, strict=True)
        ]
        flat = np.concatenate([*parts, [0.0]], axis=None)
        flat[:-1] -= np.repeat(self.shifts, [np.size(part) for part in parts])
        return flat


def simplified(tables: Tables, allowed: BoolArray) -> tuple[Tables, IntArray] | None:
    """Equivalent tables over the states that remain possible, and those states' flat numbers.

    States with no support are removed, a variable with one state left leaves every scope, and a
    table that is a product along one axis is split. Returns None if nothing is possible.
    """
    domains = _possible_states(tables, allowed)
    if domains is None:
        return None
    scopes, logs, normalized = [], [], []
    for scope, table, proper in zip(tables.scopes, tables.logs, tables.normalized, strict=True):
        open_scope = tuple(variable for variable in scope if len(domains[variable]) > 1)
        table = table[np.ix_(*(domains[variable] for variable in scope))]
        parts = _split(open_scope, np.reshape(table, [len(domains[v]) for v in open_scope]))
        scopes += [part[0] for part in parts]
        logs += [part[1] for part in parts]
        normalized += [proper and len(parts) == 1 and scope[-1] in open_scope] * len(parts)
    states = [offset + domain for offset, domain in zip(tables.offsets, domains, strict=False)]
    reduced = Tables([len(domain) for domain in domains], scopes, logs, normalized)
    return reduced, np.concatenate([np.empty(0, dtype=np.int64), *states])


def _possible_states(tables: Tables, allowed: BoolArray) -> list[IntArray] | None:
    """Arc consistency: remove states until each has a positive entry in every table."""
    domains: list[IntArray] = [
        np.flatnonzero(part) for part in np.split(allowed, tables.offsets[1:-1])
    ]
    supports = {n: s for n, table in enumerate(tables.logs) if not (s := table > -np.inf).all()}
    holders: list[list[int]] = [[] for _ in domains]
    for number in supports:
        for variable in tables.scopes[number]:
            holders[variable].append(number)
    pending = set(supports)
    while pending:
        number = pending.pop()
        scope = tables.scopes[number]
        support = supports[number][np.ix_(*(domains[variable] for variable in scope))]
        if not support.any():
            return None
        for axis, variable in enumerate(scope):
            possible = support.any(axis=tuple(a for a in range(len(scope)) if a != axis))
            if not possible.all():
                domains[variable] = domains[variable][possible]
                pending.update(other for other in holders[variable] if other != number)
    return domains if all(map(len, domains)) else None


def _split(scope: tuple[int, ...], table: FloatArray) -> list[tuple[tuple[int, ...], FloatArray]]:
    """Factor out each variable on which the table depends only through a term of its own."""
    parts: list[tuple[tuple[int, ...], FloatArray]] = []
    for variable in scope:
        if len(scope) == 1:
            break
        slices = np.moveaxis(table, scope.index(variable), 0)
        finite = slices > -np.inf
        if not (finite == finite[0]).all():
            continue
        live = slices[:, finite[0]]
        gaps = live - live[0]
        # Within rounding, which the logs themselves have already suffered.
        if (np.abs(gaps - gaps[:, :1]) <= 1e-15 * (1 + np.abs(live) + np.abs(live[0]))).all():
            parts.append(((variable,), gaps[:, 0]))
            scope, table = tuple(v for v in scope if v != variable), slices[0]
    return [*parts, (scope, table)]
