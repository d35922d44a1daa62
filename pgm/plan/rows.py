"""The network of one row: a case, or one step of a sequence.

All steps share one network. Early ones differ only in the values of its fixed tables, and a
variable that would lie before the start of a sequence is held in its first state.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.graph.graph import Graph, Instance
from pgm.graph.model import Model
from pgm.graph.timing import FOREVER
from pgm.plan.network import Network, Operand


class Slot(NamedTuple):
    """A variable at a lag behind the current row."""

    variable: int
    lag: int = 0


def slots(instance: Instance) -> tuple[Slot, ...]:
    return tuple(map(Slot, instance.variables, instance.lags))


@dataclass
class _Host:
    """A fixed table, and the factors whose values it takes in turn."""

    scope: tuple[Slot, ...]
    shape: tuple[int, ...]
    #: Its child, or None if it is undirected.
    child: int | None
    guests: list[Instance] = field(default_factory=list)


class RowStructure:
    """The discrete variables and fixed tables of a row.

    Args:
        fixed: The factors that are the same table in every row.
        given: The discrete variables that are known in every row, and so not in the network.
        needed: (variables, rows), from `relevant`.
    """

    def __init__(
        self, graph: Graph, fixed: Sequence[Instance], given: BoolArray, needed: BoolArray
    ) -> None:
        self.graph, sizes = graph, graph.variables.sizes
        self.hidden: list[int] = np.flatnonzero((sizes > 0) & ~given).tolist()
        reach = np.zeros(len(sizes), dtype=np.int64)
        for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
            if factor.lag:
                np.maximum.at(reach, scopes, [[variable.lag for variable in factor.scope]])
        held = [Slot(v) for v in self.hidden if graph.is_slice and graph.variables[v].constant]
        lagged = [
            Slot(v, lag) for lag in range(graph.lag, 0, -1) for v in self.hidden if reach[v] >= lag
        ]
        self.slots = [*map(Slot, self.hidden), *lagged]
        self.number = {slot: number for number, slot in enumerate(self.slots)}
        self.sizes = [int(sizes[slot.variable]) for slot in self.slots]
        self.incoming = self._numbers([*held, *lagged])
        self.outgoing = self._numbers([*held, *(Slot(v, lag - 1) for v, lag in lagged)])
        self.start = np.zeros(math.prod(self.sizes[number] for number in self.incoming))
        self.start[:: math.prod(self.sizes[len(self.hidden) :])] = 1.0
        edges = [edge for span in graph.spans for edge in (span.start, span.stop) if edge < FOREVER]
        self.phases = max(edges, default=0) + 1
        self._hosts = self._find_hosts(fixed)
        self._ends = np.cumsum([0, *(math.prod(host.shape) for host in self._hosts)]).tolist()
        self._always, self._ever = np.asarray(needed.all(axis=1)), np.asarray(needed.any(axis=1))
        #: The children whose tables count in some rows only.
        self.gates = [h.child for h in self._hosts if h.child is not None and self._is_gated(h)]
        children = {
            host.child for host in self._hosts if not graph.factors[host.guests[0].factor].when
        }
        self.log_bound = sum(math.log(sizes[v]) for v in self.hidden if v not in children)

    def _numbers(self, scope: Sequence[Slot]) -> tuple[int, ...]:
        return tuple(self.number[slot] for slot in scope)

    def _is_gated(self, host: _Host) -> bool:
        return host.child is not None and self._ever[host.child] and not self._always[host.child]

    def _find_hosts(self, fixed: Sequence[Instance]) -> list[_Host]:
        """A start shares the table of the transition that it stands in for, where it fits."""
        hosts: list[_Host] = []
        by_child: dict[int | None, _Host] = {}
        for instance in fixed:
            factor, scope = self.graph.factors[instance.factor], slots(instance)
            child = instance.variables[-1] if factor.directed else None
            host = by_child.get(child)
            if host is None or not set(scope) <= set(host.scope):
                host = _Host(scope, factor.sizes, child)
                hosts.append(host)
                if child is not None:
                    by_child.setdefault(child, host)
            host.guests.append(instance)
        return hosts

    def network(
        self,
        terms: Sequence[tuple[Slot, ...]],
        watched: Sequence[int],
        *,
        chained: bool,
        posteriors: bool,
        marginals: bool,
        counts: bool,
    ) -> Network:
        """The network with these terms' scopes; if `chained`, it maps a message to the next."""
        operands = [Operand(self.incoming, varying=True, wanted=True)] if chained else []
        operands += [Operand(self._numbers(scope), True, posteriors) for scope in terms]
        for host in self._hosts:
            wanted = counts and (host.child is None or bool(self._ever[host.child]))
            gated = counts and self._is_gated(host)
            operands.append(Operand(self._numbers(host.scope), wanted=wanted, gated=gated))
        indicators = self._numbers([Slot(variable) for variable in watched])
        return Network(self.sizes, operands, indicators, self.outgoing, marginals)

    def bind(self, model: Model) -> tuple[FloatArray, FloatArray]:
        """For each phase, the fixed log tables end to end with a last zero, and their shift."""
        logs, shifts = np.zeros((self.phases, self._ends[-1] + 1)), np.zeros(self.phases)
        tables: dict[int, FloatArray] = {}
        for host, view in self._views(logs):
            for guest in host.guests:
                if guest.factor not in tables:
                    tables[guest.factor] = model.log_table(guest.factor)
                table = tables[guest.factor]
                table, span = table[guest.copy % len(table)], self.graph.spans[guest.factor]
                view[span.start : span.stop] += self._as_host(table, guest, host)
            if host.child is None:
                top = np.nan_to_num(view.reshape(self.phases, -1).max(axis=1), neginf=0.0)
                view -= top.reshape(-1, *[1] * len(host.shape))
                shifts += top
        return logs, shifts

    def counts(self, flat: FloatArray) -> Mapping[int, FloatArray]:
        """Each fixed factor's counts, from the (phases, entries) counts of the tables."""
        found: dict[int, FloatArray] = {}
        for host, view in self._views(flat):
            for guest in host.guests:
                factor, span = self.graph.factors[guest.factor], self.graph.spans[guest.factor]
                if guest.factor not in found:
                    found[guest.factor] = np.zeros((factor.parameter_copies, *factor.sizes))
                axes = [host.scope.index(slot) + 1 for slot in slots(guest)]
                others = [axis for axis in range(view.ndim) if axis not in axes]
                counts = view[span.start : span.stop].transpose(others + axes)
                counts = counts.sum(axis=tuple(range(len(others))))
                found[guest.factor][guest.copy % factor.parameter_copies] += counts
        return found

    @property
    def entries(self) -> int:
        return int(self._ends[-1])

    def _views(self, flat: FloatArray) -> list[tuple[_Host, FloatArray]]:
        return [
            (host, flat[:, start:end].reshape(self.phases, *host.shape))
            for host, start, end in zip(self._hosts, self._ends, self._ends[1:], strict=False)
        ]

    @staticmethod
    def _as_host(table: FloatArray, guest: Instance, host: _Host) -> FloatArray:
        if guest is host.guests[0]:
            return table
        axes = [host.scope.index(slot) for slot in slots(guest)]
        padded = np.reshape(table, np.shape(table) + (1,) * (len(host.scope) - len(axes)))
        return np.moveaxis(padded, range(len(axes)), axes)
