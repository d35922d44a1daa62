"""Groups linear-Gaussian conditionals into sets that are independent given the discrete values."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from pgm.arrays import BoolArray, IntArray, any_entry
from pgm.errors import BudgetError, UnsupportedError
from pgm.infer.exact.gaussian.conditionals import Conditionals, distinct
from pgm.infer.exact.gaussian.system import System
from pgm.infer.terms import Setting
from pgm.lower.network import Network

#: The most joint switch states, times conditionals, that one component may have.
MAX_BRANCH_ENTRIES = 1 << 25
#: Up to this many rows, a term's fixed cost outweighs that of a pattern for every row.
_FEW_ROWS = 256

Plan = TypeVar("Plan")


class Component(NamedTuple):
    """Conditionals that are eliminated together.

    Attributes:
        unavailable: For some variables, (rows,) where nothing observed depends on them and they
            have no exact posterior. Their conditionals are dropped there.
    """

    system: System
    unavailable: Mapping[int, BoolArray]


def components(setting: Setting) -> list[Component]:
    """The components of a setting. Refuses those with no exact plan."""
    if Component not in setting.kept:
        setting.kept[Component] = _of_whole_data(setting) or Survey(setting).components()
    found: list[Component] = setting.kept[Component]
    return found


def _of_whole_data(setting: Setting) -> list[Component]:
    """Where no real value is hidden, they serve any rows of the same variables."""
    if setting.presence is None:
        return []

    def survey() -> list[Component]:
        own = Survey(setting)
        found = [] if own.names_hidden_reals else own.components()
        return [] if any(len(part.system.obstacles) for part in found) else found

    key = setting.presence, setting.given.tobytes(), setting.data.rows > _FEW_ROWS
    found: list[Component] = Network.of(setting.graph).patterns.get(key, survey)
    return found


class Survey:
    """Where the data leave hidden what linear-Gaussian conditionals name, from `first_row` on.

    Attributes:
        gaps: (variables, rows) where each is at least partly hidden.
        live: (edges,) whether it is real, and hidden in some row.
        informed: (edges,) whether it is a link that is hidden in a row that needs its conditional.
    """

    def __init__(self, setting: Setting, first_row: int = 0) -> None:
        self.setting, self._first_row, data = setting, first_row, setting.data
        self.table = table = Conditionals.of(setting.graph)
        self.gaps = data.codes < 0
        self._present = np.zeros(len(self.gaps), dtype=bool)
        for first, value in getattr(data.values, "blocks", data.values).items():
            own = slice(first, first + len(value)) if value.ndim == 3 else first
            cells, self._present[own] = np.isnan(value), True
            self.gaps[own] = any_entry(cells) if np.count_nonzero(cells) else False
        self._gapped = np.asarray(self.gaps.any(axis=1))
        self.live = self._gapped[table.variable] & table.real
        self.informed, self.names_hidden_reals = self.live & table.link, self.live.any()
        if (setting.graph.is_slice or first_row) and len(edges := self.live.nonzero()[0]):
            hidden = self.hidden(edges)
            self.live[edges] = hidden.any(axis=1)
            self.informed[edges] &= (hidden & self._needed(edges)).any(axis=1)
        self._many = data.rows - first_row > _FEW_ROWS
        self._ragged = self._gapped & ~self.gaps.all(axis=1) & self._many
        self._reusable = True

    def hidden(self, edges: IntArray) -> BoolArray:
        """(edges, rows) where each applies and its variable is hidden."""
        table, steps = self.table, self.setting.data.steps
        rows, lags = self.gaps[table.variable[edges]], table.lag[edges]
        for lag in set(lags.tolist()) - {0}:
            np.copyto(rows[:, lag:], rows[:, :-lag], where=(lags == lag)[:, None])
        if self.setting.graph.is_slice:
            start, stop = table.during[:, edges, None]
            rows &= (steps >= start) & (steps < stop)
        rows[:, : self._first_row] = False
        return np.asarray(rows)

    def _needed(self, edges: IntArray) -> BoolArray:
        return np.asarray(self.setting.needed[self.table.child[self.table.owner[edges]]])

    def kept(self, purpose: Hashable, plan: Callable[[], Plan]) -> Plan:
        """Systems, which are kept with the graph by the facts that decide them."""
        facts = self.setting.given, self._present, self._gapped, self._ragged, self.live
        key = purpose, self._many, np.concatenate([*facts, self.informed]).tobytes()
        found, reusable = self.table.kept.get(key, lambda: (plan(), self._reusable))
        return found if reusable or not self._reusable else plan()

    def components(self) -> list[Component]:
        """One for each group."""
        systems = self.kept(None, lambda: [self.system(members) for members in self.groups()])
        return [self.component(system) for system in systems]

    def groups(self, together: Iterable[Sequence[int]] = ()) -> list[IntArray]:
        """The conditionals that hidden values connect, or whose children go `together`.

        Groups with the same switches share one, unless they span time or would multiply each
        other's patterns. So a plate of independent members is one group.
        """
        table, count = self.table, len(self.gaps)
        children = table.child[table.owner]
        joins = self.live & table.modelled[table.variable] & (children != table.variable)
        tied = np.array([(own[0], v) for own in together for v in own], np.int64).reshape(-1, 2).T
        labels = _connect(count, np.hstack([[children[joins], table.variable[joins]], tied]))
        alone, gapped = np.zeros((2, count), dtype=bool)
        alone[labels[children[self.live & table.link]]] = alone[labels[tied[0]]] = True
        alone[labels[self._ragged]] = gapped[labels[self._gapped]] = True
        # A sum of random marks stands for a set of switches. A clash would only merge two groups.
        switches = ~table.real & (self._many | ~self.setting.given[table.variable])
        slots, marks = count * table.lags, gapped.astype(np.int64)
        if switches.any():
            pairs = np.unique(labels[children[switches]] * slots + table.slot[switches])
            random = np.random.default_rng(0).integers(1 << 62, size=slots)
            np.add.at(marks, pairs // slots, random[pairs % slots])
        keys = np.where(alone, count + np.arange(count), np.unique(marks, return_inverse=True)[1])
        keys = keys[labels[table.child]]
        order = np.argsort(keys, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []

    def system(
        self, members: IntArray, carried: IntArray | None = None, scope: IntArray | None = None
    ) -> System:
        """The plan of a group.

        Given the slots that are `carried`, and its `scope`, it spans time whether these rows need
        that or not.
        """
        table, edges = self.table, self.table.edges(members)
        variables, live = table.variable[edges], self.live[edges]
        discrete = edges[~table.real[edges] & ~self.setting.given[variables]]
        varying = discrete[~table.constant[table.variable[discrete]]]
        # An obstacle leaves its conditional with no exact plan where it is hidden.
        obstacles, links = live & ~table.modelled[variables], live & table.link[edges]
        spans_time = self.informed[edges].any() or (links.any() and not len(varying))
        if spans_time or carried is not None:
            read = varying
        else:
            obstacles |= links
            read = self._idle_switches(members, discrete)
        tried = distinct(table.slot[discrete[~np.isin(discrete, read)]])
        self._check_budget(members, tried)
        gapped = self._gapped[variables] & table.modelled[variables]
        if spans_time and carried is None:
            carried = table.slot[edges[gapped & table.link[edges]]]
        return System(
            table,
            members,
            tried if scope is None else scope,
            carried,
            present=self._present,
            gapped=carried is not None or bool(self._gapped[table.child[members]].any()),
            obstacles=np.concatenate([edges[obstacles], read]),
        )

    def _entries(self, members: IntArray, slots: IntArray) -> int:
        return len(members) * math.prod(self.table.sizes[slots // self.table.lags].tolist())

    def _idle_switches(self, members: IntArray, discrete: IntArray) -> IntArray:
        """If the switches are too many, the edges of those that the likelihood can do without."""
        slots = self.table.slot[discrete]
        if self._entries(members, distinct(slots)) <= MAX_BRANCH_ENTRIES:
            return discrete[:0]
        self._reusable = False
        used = (self.hidden(discrete) & self._needed(discrete)).any(axis=1)
        return np.asarray(discrete[~np.isin(slots, slots[used])])

    def _check_budget(self, members: IntArray, slots: IntArray) -> None:
        if self._entries(members, slots) > MAX_BRANCH_ENTRIES:
            table, variables = self.table, slots // self.table.lags
            names = [table.variables[variable].name for variable in variables[:5].tolist()]
            raise BudgetError(
                f"The real variables joined to {table.name(members[0])} depend on {len(slots)} "
                f"hidden discrete variables ({', '.join(names)}{', ...' * (len(slots) > 5)}), so "
                f"their posterior is a mixture of about "
                f"1e{np.log10(table.sizes[variables]).sum():.0f} Gaussians. Observe more "
                "variables, or use pgm.Gibbs."
            )

    def component(self, system: System) -> Component:
        """Mark the obstacles' rows and all that descends from them, none of which may be needed."""
        table, needed = self.table, self.setting.needed
        marked: dict[int, BoolArray] = {}
        if not len(system.obstacles):
            return Component(system, marked)

        def mark(child: int, rows: BoolArray) -> bool:
            rows = self._onwards(rows) if table.constant[child] else rows
            before = marked.get(child, np.zeros_like(rows))
            marked[child] = before | rows
            return bool((rows & ~before).any())

        hidden = self.hidden(system.obstacles)
        for at in np.flatnonzero(hidden.any(axis=1)):
            edge = system.obstacles[at]
            child = int(table.child[table.owner[edge]])
            if (rows := hidden[at] & needed[child]).any():
                raise self._refusal(edge, int(np.argmax(rows)))
            mark(child, hidden[at])
        changed, edges = bool(marked), table.edges(system.members)
        arcs = np.stack([table.variable[edges], table.lag[edges], table.child[table.owner[edges]]])
        while changed:
            changed = False
            for parent, lag, child in arcs.T.tolist():
                if parent in marked and (lag or parent != child):
                    rows = self._onwards(marked[parent]) if lag else marked[parent]
                    changed |= mark(child, rows & ~needed[child])
        return Component(system, marked)

    def _onwards(self, rows: BoolArray) -> BoolArray:
        """`rows`, and every later row of their sequences."""
        numbers, steps = np.arange(len(rows)), self.setting.data.steps
        return np.maximum.accumulate(np.where(rows, numbers, -1)) >= numbers - steps

    def _refusal(self, edge: int, row: int) -> UnsupportedError:
        table, owner = self.table, self.table.owner[edge]
        name = table.variables[int(table.variable[edge])].name
        where = f"Column {name!r}, row {row - table.lag[edge]} is hidden"
        if table.real[edge]:
            return UnsupportedError(
                f"{where}, and {table.name(owner)} needs it. Only a variable whose conditionals "
                "are all linear-Gaussian can be integrated out. Give the value, or use "
                "pgm.Quadrature, pgm.Gibbs or whichever pgm.engine chooses."
            )
        edges = table.edges(owner[None])
        edges = edges[self.live[edges]]
        gaps = (
            f" ({table.variables[int(table.variable[real])].name!r}, row "
            f"{np.argmax(rows) - table.lag[real]})"
            for real, rows in zip(edges, self.hidden(edges), strict=True)
        )
        return UnsupportedError(
            f"{where}, and it switches {table.name(owner)} on a chain of hidden real values"
            f"{next(gaps, '')}. The exact posterior is a mixture that grows at every step. Observe "
            "the switch or the real values, declare the switch constant, or use "
            "pgm.ParticleFilter, pgm.Gibbs or whichever pgm.engine chooses."
        )


def _connect(count: int, pairs: IntArray) -> IntArray:
    """Label `count` nodes by their connected components, given (2, any) pairs of neighbours."""
    # SciPy's routine takes longer to import than a small fit does to run.
    labels = np.arange(count)
    while ((ends := labels[pairs])[0] != ends[1]).any():
        np.minimum.at(labels, ends.max(axis=0), ends.min(axis=0))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels
