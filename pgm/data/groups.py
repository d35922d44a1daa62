"""Which group each row of a long table belongs to."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.containers.cells import factorize, is_gap, objects
from pgm.errors import DataError, nearest_names
from pgm.graph.grouping import View
from pgm.graph.variables import Variable

Per = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of a table's rows. Every group has a row in some view.

    Attributes:
        numbers: By view, (rows,) the number of each row's group.
        labels: By `per`, the (groups, columns) labels.
    """

    numbers: Mapping[View, IntArray]
    labels: Mapping[Per, Array]

    def own(self, per: Per) -> IntArray:
        """(rows,) the numbers in the groups' own columns."""
        return self.numbers[View(per, per)]

    def names(self, per: Per) -> list[Any]:
        """Each group's label, which is a tuple unless it is one column's."""
        labels = self.labels[per].tolist()
        return [own[0] for own in labels] if len(per) == 1 else list(map(tuple, labels))

    def describe(self, per: Per, group: int) -> str:
        pairs = zip(per, self.labels[per][group], strict=True)
        return ", ".join(f"{column} {label!r}" for column, label in pairs) or "the table"

    def columns(self) -> dict[str, Array]:
        """The labels of each row, by column."""
        return {
            name: np.array(self.labels[view.per][:, at].tolist(), dtype=object)[numbers]
            for view, numbers in self.numbers.items()
            for at, name in enumerate(view.via)
        }

    def take(self, rows: IntArray | slice) -> "Groups":
        """Those of some rows."""
        numbers, labels = dict[View, IntArray](), {}
        for per, known in self.labels.items():
            views = [view for view in self.numbers if view.per == per]
            used, own = np.unique([self.numbers[v][rows] for v in views], return_inverse=True)
            numbers.update(zip(views, own.reshape(len(views), -1), strict=True))
            labels[per] = known[used]
        return Groups(numbers, labels)

    @staticmethod
    def joined(parts: Sequence["Groups"]) -> "Groups":
        """Those of several tables end to end, which share no group."""
        labels, numbers = {}, {}
        for view in parts[0].numbers:
            own = [part.labels[view.per] for part in parts]
            shifts = zip(parts, np.cumsum([0, *map(len, own)]), strict=False)
            labels[view.per] = np.concatenate(own)
            numbers[view] = np.concatenate([part.numbers[view] + by for part, by in shifts])
        return Groups(numbers, labels)

    def gathered(self, variable: Variable, cells: FloatArray) -> FloatArray:
        """(groups, entries) from (rows, entries). Any of a group's rows may hold its value."""
        assert variable.per is not None
        numbers = self.own(variable.per)
        found = np.full((len(self.labels[variable.per]), cells.shape[1]), np.nan)
        np.fmax.at(found, numbers, cells)
        for row, _ in np.argwhere(cells < found[numbers])[:1]:
            raise DataError(
                f"Column {variable.name!r}, row {row}: it has one value for "
                f"{self.describe(variable.per, numbers[row])}, but another row gives another. "
                "Correct one, or change its `per`."
            )
        return found


def read_groups(views: Sequence[View], columns: Mapping[str, Any], rows: int) -> Groups:
    """Groups are numbered in the order of their labels, if those can be sorted."""
    numbers, labels = dict[View, IntArray](), {}
    for per in dict.fromkeys(view.per for view in views):
        own = [view for view in views if view.per == per]
        codes, found = np.zeros(len(own) * rows, np.int64), np.empty((min(rows, 1), 0), object)
        for names in zip(*(view.via for view in own), strict=True):
            distinct, places = _labels(names, columns, rows)
            used, codes = np.unique(codes * len(distinct) + places, return_inverse=True)
            outer, inner = np.divmod(used, max(len(distinct), 1))
            found = np.column_stack([found[outer], objects(distinct)[inner]])
        numbers.update(zip(own, codes.reshape(len(own), rows), strict=True))
        labels[per] = found
    return Groups(numbers, labels)


def group_numbers(columns: Mapping[str, Any], per: Sequence[str]) -> tuple[IntArray, list[Any]]:
    """The number of each row's group under some columns, and the groups' labels."""
    names = tuple(per)
    groups = read_groups([View(names, names)], columns, len(columns[names[0]]))
    return groups.own(names), groups.names(names)


def _labels(names: Per, columns: Mapping[str, Any], rows: int) -> tuple[list[Any], IntArray]:
    """The labels that some columns hold, and each cell's place among them."""
    parts = []
    for name in names:
        if name not in columns:
            raise DataError(
                f"The data need the column {name!r}, to say which group each row belongs to. "
                f"{nearest_names(name, columns)}"
            )
        distinct, inverse = factorize(columns[name], name)
        if len(inverse) != rows:
            raise DataError(f"Column {name!r} must hold one label in each of the {rows} rows.")
        blank = np.array([*map(is_blank, distinct), True])
        for row in np.flatnonzero(blank[inverse])[:1]:
            raise DataError(f"Column {name!r}, row {row} is empty. Give every row its group.")
        parts.append((distinct, inverse))
    # Equal labels of different types, such as 1 and 1.0, are one.
    known = list(dict.fromkeys(x for distinct, _ in parts for x in distinct if not is_blank(x)))
    with suppress(TypeError):
        known = sorted(known)
    places = {label: place for place, label in enumerate(known)}
    codes = [np.array([places.get(x, 0) for x in own], np.int64)[at] for own, at in parts]
    return known, np.concatenate(codes)


def is_blank(label: Any) -> bool:
    return is_gap(label) or label != label or (isinstance(label, str) and not label)
