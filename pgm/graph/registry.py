"""Numbers a graph's variables, without making an object for each member of a plate."""

import bisect
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from pgm.arrays import IntArray, read_only
from pgm.errors import ModelError, UnknownNameError, nearest_names
from pgm.graph.limits import MAX_TOTAL_STATES, MAX_VARIABLES, too_large
from pgm.graph.variables import Discrete, Plate, Variable

_PLATE_MEMBER = re.compile(r"(.*)\[(0|[1-9][0-9]*)\]", re.DOTALL)


class Variables(Sequence[Variable]):
    """A graph's variables in order. Index it by number or by name.

    Attributes:
        groups: The lone variables and the plates, as declared.
        lone: The numbers of the lone variables, by name.
        starts: The number of each group's first variable, then the total.
        sizes: Each variable's number of states, or 0 if it is not discrete.
    """

    def __init__(self, declared: Iterable[Variable | Plate]) -> None:
        items = list(declared)
        self._plates = {item.name: item for item in items if isinstance(item, Plate)}
        unique: dict[str, Variable | Plate] = {}
        for item in items:
            if unique.get(item.name) is item:
                continue
            if isinstance(item, Variable) and (found := self._in_plate(item.name)):
                _require_same(found[0].member(found[1]), item)
                item = found[0]
            _require_same(unique.setdefault(item.name, item), item)
        self.groups = tuple(unique.values())
        counts = [len(group) if isinstance(group, Plate) else 1 for group in self.groups]
        self.starts: list[int] = [0, *accumulate(counts)]
        self._first: dict[str, int] = dict(zip(unique, self.starts, strict=False))
        self.lone = {k: n for k, n in self._first.items() if k not in self._plates}
        self.prototypes = tuple(g.prototype if isinstance(g, Plate) else g for g in self.groups)
        sizes = [v.size if isinstance(v, Discrete) else 0 for v in self.prototypes]
        if len(self) > MAX_VARIABLES:
            raise too_large(
                "The graph", len(self), "variables", MAX_VARIABLES, "Shrink its plates."
            )
        states = sum(
            n * (k or v.width) for n, k, v in zip(counts, sizes, self.prototypes, strict=True)
        )
        if states > MAX_TOTAL_STATES:
            unit = "states and entries of variables"
            raise too_large("The graph", states, unit, MAX_TOTAL_STATES, "Shrink its plates.")
        self.sizes: IntArray = read_only(np.array(sizes, dtype=np.int64).repeat(counts))

    def _in_plate(self, name: str) -> tuple[Plate, int] | None:
        match = _PLATE_MEMBER.fullmatch(name) if self._plates else None
        if match and match[1] in self._plates and int(match[2]) < len(self._plates[match[1]]):
            return self._plates[match[1]], int(match[2])
        return None

    def find(self, name: str) -> int | None:
        """The number of the variable with this name, or None."""
        number = self.lone.get(name)
        if number is None and (found := self._in_plate(name)):
            return self._first[found[0].name] + found[1]
        return number

    def numbers_of(self, names: Iterable[str | Variable | Plate]) -> list[int]:
        """The numbers of named variables, and of all the members of named plates."""
        keys = (str(getattr(name, "name", name)) for name in names)
        return [number for key in keys for number in self.plate(key) or [self.number(key)]]

    def number(self, variable: str | int | Variable) -> int:
        """The number of a variable, given itself or its name."""
        name = variable.name if isinstance(variable, Variable) else str(variable)
        number = self.find(name)
        if number is None:
            known = [f"{g.name}[0]" if isinstance(g, Plate) else g.name for g in self.groups]
            raise UnknownNameError(f"There is no variable {name!r}. {nearest_names(name, known)}")
        return number

    def plate(self, name: str) -> range | None:
        """The numbers of a plate's members, or None if no plate has this name."""
        if name not in self._plates:
            return None
        return range(self._first[name], self._first[name] + len(self._plates[name]))

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self]

    def __len__(self) -> int:
        return self.starts[-1]

    def __iter__(self) -> Iterator[Variable]:
        if not self._plates:
            return iter(self.prototypes)
        return chain.from_iterable(g if isinstance(g, Plate) else (g,) for g in self.groups)

    def __contains__(self, item: object) -> bool:
        return self.find(item.name if isinstance(item, Variable) else str(item)) is not None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return [self[number] for number in range(len(self))[key]]
        number = self.number(key) if isinstance(key, str) else range(len(self))[key]
        if not self._plates:
            return self.groups[number]
        position = bisect.bisect_right(self.starts, number) - 1
        group = self.groups[position]
        return group.member(number - self.starts[position]) if isinstance(group, Plate) else group

    def __repr__(self) -> str:
        return repr(list(self.groups))


def _require_same(first: Variable | Plate, second: Variable | Plate) -> None:
    if first is not second and first != second:
        raise ModelError(
            f"Two different variables are named {first.name!r}: {first!r} and {second!r}. "
            "Use one object for both, or rename one."
        )
