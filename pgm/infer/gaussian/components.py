"""Groups linear-Gaussian conditionals into sets that are independent given the discrete values."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from pgm.arrays import BoolArray
from pgm.errors import BudgetError, UnsupportedError
from pgm.graph.graph import Instance
from pgm.infer.terms import Setting, Slot
from pgm.plan.rows import slots

#: The most joint switch states, times conditionals, that one component may have.
MAX_BRANCH_ENTRIES = 1 << 25


@dataclass(frozen=True, eq=False)
class Component:
    """Conditionals that hidden real values join.

    Attributes:
        variables: Their children, parents first.
        scope: The discrete variables whose states are tried in turn. The rest are read from data.
        gapped: Those of `variables` that have a hidden cell.
        unavailable: For some variables, (rows,) where nothing observed depends on them and they
            have no exact posterior. Their conditionals are dropped there.
    """

    instances: tuple[Instance, ...]
    variables: tuple[int, ...]
    scope: tuple[Slot, ...]
    gapped: frozenset[int]
    spans_time: bool
    unavailable: Mapping[int, BoolArray]


_COMPONENTS: WeakKeyDictionary[Setting, list[Component]] = WeakKeyDictionary()


def components(setting: Setting) -> list[Component]:
    """The components of a setting, found once. Refuses those with no exact plan."""
    if setting not in _COMPONENTS:
        _COMPONENTS[setting] = Survey(setting).components()
    return _COMPONENTS[setting]


class Survey:
    """Where the data leave hidden what linear-Gaussian conditionals name, from `first_row` on."""

    def __init__(self, setting: Setting, first_row: int = 0) -> None:
        self.setting, self.graph, self.data = setting, setting.graph, setting.data
        self.sizes: list[int] = self.graph.variables.sizes.tolist()
        self.conditionals: dict[int, list[Instance]] = defaultdict(list)
        for number in sorted(self.graph.gaussian_factors):
            lags = tuple(variable.lag for variable in self.graph.factors[number].scope)
            for copy, row in enumerate(self.graph.scopes[number].tolist()):
                self.conditionals[row[-1]].append(Instance(number, copy, tuple(row), lags))
        self._gaps: dict[int, BoolArray | None] = {}
        self._rows = np.arange(self.data.rows) >= first_row
        self._active = {
            span: self._rows & self.data.during(span, slice(None)) for span in set(self.graph.spans)
        }

    def gaps(self, variable: int) -> BoolArray | None:
        """(rows,) where a variable is at least partly hidden, or None for nowhere."""
        if variable not in self._gaps:
            if self.sizes[variable]:
                gaps = self.data.codes[variable] < 0
            elif variable in self.data.values:
                cells = np.isnan(self.data.values[variable])
                gaps = cells.any(axis=1) if cells.any() else np.zeros(0, dtype=bool)
            else:
                gaps = np.ones(self.data.rows, dtype=bool)
            self._gaps[variable] = gaps if gaps.any() else None
        return self._gaps[variable]

    def hidden(self, instance: Instance, slot: Slot) -> BoolArray | None:
        """(rows,) where a conditional applies and one of its slots is hidden, or None."""
        gaps = self.gaps(slot.variable)
        if gaps is None:
            return None
        rows = self._active[self.graph.spans[instance.factor]]
        rows = rows & (np.roll(gaps, slot.lag) if slot.lag else gaps)
        return rows if rows.any() else None

    def _constant(self, variable: int) -> bool:
        return self.graph.is_slice and bool(self.graph.variables[variable].constant)

    def _hidden_reals(self, instance: Instance) -> Iterator[tuple[Slot, BoolArray]]:
        for slot in slots(instance):
            if not self.sizes[slot.variable] and (rows := self.hidden(instance, slot)) is not None:
                yield slot, rows

    def groups(self, together: Iterable[Sequence[int]] = ()) -> list[list[int]]:
        """The children that hidden values connect, or that go `together`, with parents first."""
        from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and tables need none.

        linked = DisjointSet(self.conditionals)
        for first, *others in together:
            for other in others:
                linked.merge(first, other)
        for child, instances in self.conditionals.items():
            for instance in instances:
                for slot, _ in self._hidden_reals(instance):
                    if slot.variable in self.conditionals:
                        linked.merge(child, slot.variable)
        groups = defaultdict(list)
        for variable in self.graph.order.tolist():
            if variable in linked:
                groups[linked[variable]].append(variable)
        return list(groups.values())

    def components(self) -> list[Component]:
        """One for each group, but fully observed groups with the same switches share one."""
        found, alike = [], defaultdict(list)
        for component in map(self.component, self.groups() if self.conditionals else []):
            if component.gapped:
                found.append(component)
            else:
                alike[frozenset(self._discrete(component.instances))].append(component)
        for parts in alike.values():
            instances = tuple(instance for part in parts for instance in part.instances)
            variables = tuple(variable for part in parts for variable in part.variables)
            found.append(replace(parts[0], instances=instances, variables=variables))
        return found

    def _discrete(self, instances: Sequence[Instance]) -> list[Slot]:
        named = (slot for instance in instances for slot in slots(instance))
        return list(dict.fromkeys(slot for slot in named if self.sizes[slot.variable]))

    def component(self, variables: Sequence[int], chained: bool = False) -> Component:
        """The plan of a group. If `chained`, it spans time whether these rows need that or not."""
        needed = self.setting.needed
        instances = [instance for child in variables for instance in self.conditionals[child]]
        scope = [s for s in self._discrete(instances) if not self.setting.given[s.variable]]
        # Each is a conditional, one of its slots, and the rows in which that is hidden. A link
        # reaches across rows; an obstacle leaves the conditional with no exact plan.
        obstacles: list[tuple[Instance, Slot, BoolArray]] = []
        links: list[tuple[Instance, Slot, BoolArray]] = []
        for instance in instances:
            for slot, rows in self._hidden_reals(instance):
                if slot.variable not in self.conditionals:
                    obstacles.append((instance, slot, rows))
                elif slot.lag or self._constant(slot.variable):
                    links.append((instance, slot, rows))
        links += self._flat_starts(variables)
        varying = [slot for slot in scope if not self._constant(slot.variable)]
        informed = any((rows & needed[i.variables[-1]]).any() for i, _, rows in links)
        spans_time = chained or informed or (bool(links) and not varying)
        if spans_time:
            read = varying
        else:
            obstacles += links
            read = self._idle_switches(instances, scope)
        scope = [slot for slot in scope if slot not in read]
        self._check_budget(instances, scope)
        for instance in instances if read else ():
            for slot in slots(instance):
                if slot in read and (hidden := self.hidden(instance, slot)) is not None:
                    obstacles.append((instance, slot, hidden))
        return Component(
            tuple(instances),
            tuple(variables),
            tuple(scope),
            frozenset(variable for variable in variables if self.gaps(variable) is not None),
            spans_time,
            self._unavailable(instances, obstacles),
        )

    def _flat_starts(self, variables: Sequence[int]) -> Iterator[tuple[Instance, Slot, BoolArray]]:
        """Hidden values with no conditional, which only later rows can settle."""
        for variable in variables if self.graph.is_slice else ():
            instances, gaps = self.conditionals[variable], self.gaps(variable)
            first = min(self.graph.spans[instance.factor].start for instance in instances)
            if (
                first
                and gaps is not None
                and (rows := gaps & self._rows & (self.data.steps < first)).any()
            ):
                yield instances[0], Slot(variable), rows

    def _entries(self, instances: Sequence[Instance], scope: Sequence[Slot]) -> int:
        return len(instances) * math.prod(self.sizes[slot.variable] for slot in scope)

    def _idle_switches(self, instances: Sequence[Instance], scope: list[Slot]) -> list[Slot]:
        """If the switches are too many, those that the likelihood can do without."""
        if self._entries(instances, scope) <= MAX_BRANCH_ENTRIES:
            return []
        used = {
            slot
            for instance in instances
            for slot in slots(instance)
            if (rows := self.hidden(instance, slot)) is not None
            and (rows & self.setting.needed[instance.variables[-1]]).any()
        }
        return [slot for slot in scope if slot not in used]

    def _check_budget(self, instances: Sequence[Instance], scope: Sequence[Slot]) -> None:
        if self._entries(instances, scope) > MAX_BRANCH_ENTRIES:
            names = [self.graph.variables[slot.variable].name for slot in scope]
            digits = sum(math.log10(self.sizes[slot.variable]) for slot in scope)
            raise BudgetError(
                f"The real variables joined to {self.graph.factors[instances[0].factor].name} "
                f"depend on {len(scope)} hidden discrete variables ({', '.join(names[:5])}"
                f"{', ...' * (len(names) > 5)}), so their posterior is a mixture of about "
                f"1e{digits:.0f} Gaussians. Observe more variables, or use pgm.Gibbs."
            )

    def _unavailable(
        self, instances: Sequence[Instance], obstacles: Sequence[tuple[Instance, Slot, BoolArray]]
    ) -> dict[int, BoolArray]:
        """The obstacles' rows and all that descends from them, none of which may be needed."""
        marked: dict[int, BoolArray] = {}

        def mark(child: int, rows: BoolArray) -> bool:
            rows = self._onwards(rows) if self._constant(child) else rows
            before = marked.get(child, np.zeros_like(rows))
            marked[child] = before | rows
            return bool((rows & ~before).any())

        for instance, slot, rows in obstacles:
            if (needed := rows & self.setting.needed[instance.variables[-1]]).any():
                raise self._refusal(instance, slot, int(np.argmax(needed)))
            mark(instance.variables[-1], rows)
        changed = bool(marked)
        while changed:
            changed = False
            for instance in instances:
                child = instance.variables[-1]
                for slot in slots(instance)[:-1]:
                    if slot.variable in marked:
                        rows = marked[slot.variable]
                        rows = self._onwards(rows) if slot.lag else rows
                        changed |= mark(child, rows & ~self.setting.needed[child])
        return marked

    def _onwards(self, rows: BoolArray) -> BoolArray:
        """`rows`, and every later row of their sequences."""
        numbers = np.arange(len(rows))
        return np.maximum.accumulate(np.where(rows, numbers, -1)) >= numbers - self.data.steps

    def _refusal(self, instance: Instance, slot: Slot, row: int) -> UnsupportedError:
        factor, name = self.graph.factors[instance.factor], self.graph.variables[slot.variable].name
        where = f"Column {name!r}, row {row - slot.lag} is hidden"
        if not self.sizes[slot.variable]:
            return UnsupportedError(
                f"{where}, and {factor.name} needs it. Only a variable whose conditionals are all "
                "linear-Gaussian can be integrated out. Give the value, or use pgm.Gibbs."
            )
        gaps = (
            f" ({self.graph.variables[real.variable].name!r}, row {np.argmax(rows) - real.lag})"
            for real, rows in self._hidden_reals(instance)
        )
        return UnsupportedError(
            f"{where}, and it switches {factor.name} on a chain of hidden real values"
            f"{next(gaps, '')}. The exact posterior is a mixture that grows at every step. Observe "
            "the switch or the real values, declare the switch constant, or use pgm.Gibbs."
        )
