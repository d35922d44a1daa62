"""Arrays whose axes have labels, such as a Series or a crosstab, and their order by position."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray, read_only
from pgm.containers.cells import as_array, factorize, floats, is_a, is_gap, plain
from pgm.containers.frames import columns_of, is_plain, matrix
from pgm.errors import DataError, UnknownNameError, nearest_names


class Level(NamedTuple):
    """One axis as it was given.

    Attributes:
        labels: Each once. None if it has only positions.
        codes: Each value's label or position; they broadcast against the values.
        counts: Whether the labels are an index of 0, 1, 2, ..., which may be mere positions.
    """

    name: str | None
    labels: Sequence[Any] | None
    codes: IntArray
    counts: bool = False


@dataclass(frozen=True, eq=False)
class Labelled:
    """A private copy of labelled numbers."""

    values: FloatArray
    levels: tuple[Level, ...]


class Axis:
    """One axis as it is needed.

    Args:
        labels: Those of its positions.
        names: What a given axis may be called, to be taken for this one.
        find: The position of a label, or None. By default, labels are compared as text.
        is_open: Whether its labels are only defaults. Foreign ones then go by position, and
            keep those positions wherever they come again.
    """

    def __init__(
        self,
        labels: Iterable[Any],
        names: Collection[str] = (),
        find: Callable[[Any], int | None] | None = None,
        is_open: bool = False,
    ) -> None:
        self.labels, self.names, self.is_open = list(map(str, labels)), names, is_open
        self.size = len(self.labels)
        positions = {label: at for at, label in enumerate(self.labels)}
        self.find = find or (lambda label: positions.get(str(label)))
        self._adopted: dict[Any, int] = {}

    @classmethod
    def unnamed(cls, size: int) -> "Axis":
        return cls(range(size), is_open=True)

    def positions(self, labels: Sequence[Any]) -> list[int] | None:
        """Where the labels are, if it has them all."""
        for find in self.find, self._adopted.get:
            found: list[Any] = list(map(find, labels))
            if None not in found:
                return found
        return None

    @property
    def adopted(self) -> list[Any]:
        """The foreign labels that it has taken, in order."""
        return list(self._adopted)

    def adopt(self, labels: Sequence[Any]) -> list[int]:
        self._adopted = self._adopted or {label: at for at, label in enumerate(labels)}
        return list(range(self.size))


def snapshot(value: Any, name: str = "value") -> Any:
    """A container as a read-only array or a `Labelled`, which later writes to it cannot reach."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        owner = value if value.base is None else value.base
        is_safe = isinstance(owner, np.ndarray) and owner.flags.owndata
        return value if is_safe and not owner.flags.writeable else read_only(value.copy())
    if value is None or isinstance(value, int | float | str | Labelled):
        return value
    if (found := labelled(value, name)) is not None:
        return found
    if isinstance(value, list | tuple):
        try:
            cells = np.array(value)
        except ValueError:
            return value  # Ragged, which its reader refuses in its own words.
        return read_only(cells) if cells.dtype.kind in "fiub" else value
    is_container = hasattr(value, "__array__") or hasattr(value, "toarray")
    return read_only(floats(name, value).copy()) if is_container else value


def labelled(value: Any, name: str) -> Labelled | None:
    """The numbers and labels of a container, or None if it has no labels."""
    if isinstance(value, Labelled):
        return value
    if not _has_labels(value):
        return None
    if isinstance(value, Mapping | list | tuple):
        return _nested(value, name)
    if is_a(value, "pandas", "Series"):
        return Labelled(floats(name, value).copy(), tuple(_index_levels(value.index, (-1,))))
    if (columns := columns_of(value)) is not None:
        return _table(value, columns)
    values = np.array(value, dtype=np.float64)
    if isinstance(value, np.ndarray):
        named = [(variable.name, variable.states) for variable in value.variables]  # type: ignore[attr-defined]
    else:
        named = [(d, list(value.indexes[d]) if d in value.indexes else None) for d in value.dims]
    named = [(None, None)] * (values.ndim - len(named)) + named
    codes: Any = np.indices(values.shape, sparse=True)
    return Labelled(values, tuple(Level(*n, c) for n, c in zip(named, codes, strict=True)))


def _has_labels(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and not np.isscalar(value[0]) and any(map(_has_labels, value))
    if isinstance(value, np.ndarray):
        # Our own marginals name their variables.
        return bool(getattr(value, "variables", None) or value.dtype.names)
    if isinstance(value, Mapping):
        return not hasattr(value, "toarray")
    return (
        is_a(value, "pandas", "Series", "DataFrame")
        or is_a(value, "polars", "DataFrame")
        or is_a(value, "pyarrow", "Table", "RecordBatch")
        or is_a(value, "xarray", "DataArray")
    )


def _level(name: Any, column: Any, shape: tuple[int, ...]) -> Level:
    distinct, codes = factorize(column)
    used, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    labels = [distinct[at] if at >= 0 else None for at in used[order].tolist()]
    return Level(
        None if name is None else str(name), labels, np.argsort(order)[codes].reshape(shape)
    )


def _index_levels(index: Any, shape: tuple[int, ...]) -> Iterator[Level]:
    if is_a(index, "pandas", "RangeIndex") and index.name is None and is_plain(index):
        yield Level(None, None, np.arange(len(index)).reshape(shape))
        return
    for number, name in enumerate(index.names):
        level = _level(name, index.get_level_values(number), shape)
        yield level._replace(counts=index.nlevels == 1 and is_plain(index))


def _table(frame: Any, columns: dict[Any, Any]) -> Labelled:
    """Columns of text label the rows, as an index does."""
    keys = [
        name
        for name, column in columns.items()
        if any(isinstance(cell, str) for cell in as_array(column)[:1])
    ]
    rows = [_level(name, columns.pop(name), (-1, 1)) for name in keys]
    values = matrix(columns)
    if is_a(frame, "pandas", "DataFrame"):
        if not rows or any(frame.index.names):
            rows = [*_index_levels(frame.index, (-1, 1)), *rows]
        across = list(_index_levels(frame.columns.drop(keys) if keys else frame.columns, (1, -1)))
    else:
        rows = rows or [Level(None, None, np.arange(len(values))[:, None])]
        across = [Level(None, list(columns), np.arange(len(columns))[None])]
    return Labelled(values, (*rows, *across))


class _Position(int):
    """A place in a list, as opposed to a key that is a number."""


def _leaves(value: Any, name: str) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each number of nested containers, after the keys that lead to it."""
    if isinstance(value, Mapping):
        parts = [(k if isinstance(k, tuple) else (k,), part) for k, part in value.items()]
    elif not isinstance(value, list | tuple) and (inner := labelled(value, name)):
        keys = [
            [_Position(c) if level.labels is None else level.labels[c] for c in codes]
            for level in inner.levels
            for codes in [np.broadcast_to(level.codes, inner.values.shape).ravel().tolist()]
        ]
        yield from zip(zip(*keys, strict=True), inner.values.flat, strict=True)
        return
    elif isinstance(value, list | tuple) or np.ndim(value):
        parts = [((_Position(at),), part) for at, part in enumerate(value)]
    else:
        yield (), value
        return
    for key, part in parts:
        yield from ((key + rest, leaf) for rest, leaf in _leaves(part, name))


def _nested(value: Any, name: str) -> Labelled:
    leaves = list(_leaves(value, name))
    if len({tuple(type(key) is _Position for key in keys) for keys, _ in leaves}) != 1:
        raise DataError(f"{name!r} is empty or unevenly nested. Label all of its parts alike.")
    levels = []
    for keys in zip(*(keys for keys, _ in leaves), strict=True):
        if type(keys[0]) is _Position:
            levels.append(Level(None, None, np.array(keys, dtype=np.intp)))
        else:
            seen: dict[Any, int] = {}
            codes = [seen.setdefault(plain(getattr(k, "name", k)), len(seen)) for k in keys]
            levels.append(Level(None, list(seen), np.array(codes)))
    return Labelled(floats(name, [leaf for _, leaf in leaves]), tuple(levels))


def by_position(
    given: Labelled, axes: Sequence[Axis], owner: str, fill: float | None = None, repeats: int = 0
) -> Array:
    """The values with these axes, in their order.

    A given axis finds its own by name, else by its labels, else by its place. If none has labels,
    the values keep their shape.

    Args:
        owner: Starts each message.
        fill: For labels that were left out. None refuses that.
        repeats: How many leading axes may be left out, for the values to be repeated along them.
    """
    given = _without_idle_labels(given, axes)
    places = _places(given.levels, axes, owner)
    numbered = [n for n in range(len(given.levels)) if n not in places]
    sizes = [int(given.levels[n].codes.max(initial=-1)) + 1 for n in numbered]
    shape = [1] * len(axes) if places else sizes
    index: list[Any] = [0] * len(axes) if places else [level.codes for level in given.levels]
    for number, at in places.items():
        level, axis = given.levels[number], axes[at]
        labels = level.labels or ()
        found = axis.positions(labels) or axis.adopt(labels)
        shape[at], index[at] = axis.size, np.array(found)[level.codes]
    if places:
        free = [at for at, axis in enumerate(axes) if at not in places.values() and axis.size != 1]
        covered = _covered(free, sizes, axes, owner, repeats)
        if covered:
            flat = np.ravel_multi_index([given.levels[n].codes for n in numbered], sizes)
            spread = np.unravel_index(flat, [axes[at].size for at in covered])
            for at, codes in zip(covered, spread, strict=True):
                shape[at], index[at] = axes[at].size, codes
    values, seen = np.full(shape, np.nan if fill is None else fill), np.zeros(shape, dtype=bool)
    cells = tuple(np.broadcast_to(codes, given.values.shape) for codes in index)
    values[cells], seen[cells] = given.values, True
    if np.count_nonzero(seen) < given.values.size:
        raise DataError(f"{owner} has the same label twice. Give each entry once.")
    if not seen.all() and (fill is None or not places):
        first = np.argwhere(~seen)[0]
        absent = ", ".join(repr(axes[at].labels[first[at]]) for at in sorted(places.values()))
        raise DataError(f"{owner} has no entry for {absent or 'some position'}. Give it one.")
    return np.broadcast_to(values, [axis.size for axis in axes]) if places else values


def _without_idle_labels(given: Labelled, axes: Sequence[Axis]) -> Labelled:
    """Forget an index that only counts, and the heading of a frame's only column."""
    levels = []
    for level in given.levels:
        labels = level.labels or ()
        if level.counts or (len(labels) == 1 and given.values.ndim == 2 and level.codes.size == 1):
            known = [[axis.find(label) is not None for label in labels] for axis in axes]
            test = all if level.name is None else any
            is_column = level is given.levels[-1]
            if not any(map(test, known)) and (level.counts or is_column):
                level = level._replace(labels=None)
        levels.append(level)
    return replace(given, levels=tuple(levels))


def _covered(
    free: list[int], sizes: list[int], axes: Sequence[Axis], owner: str, repeats: int
) -> list[int]:
    """Which of the axes that no labels found are filled by the axes that have none."""
    given = [size for size in sizes if size != 1]
    for skipped in range(len(free) + 1):
        needed = [axes[at].size for at in free[skipped:]]
        if given in (needed, [np.prod(needed)]) and all(at < repeats for at in free[:skipped]):
            return free[skipped:]
    lacking = " and ".join(_described(axes[at]) for at in free) or "nothing"
    raise DataError(
        f"{owner} needs, beside its labelled axes, {lacking}; but the rest of it has shape "
        f"{tuple(given)}. Give it an axis for each."
    )


def _described(axis: Axis) -> str:
    return f"{axis.size} entries" + "".join(f" for {name!r}" for name in list(axis.names)[:1])


def _places(levels: Sequence[Level], axes: Sequence[Axis], owner: str) -> dict[int, int]:
    """The axis of each level that has labels."""
    numbers = [number for number, level in enumerate(levels) if level.labels is not None]
    if not numbers:
        return {}
    # Axes of one entry are often left out, so they do not count towards a place.
    wide = np.array([axis.size != 1 for axis in axes])
    from_end = wide[::-1].cumsum()[::-1]
    costs = np.full((len(numbers), max(len(axes), len(numbers))), np.inf)
    takes_place = [bool(level.codes.any()) for level in levels]
    for row, number in enumerate(numbers):
        costs[row, : len(axes)] = misfits = _misfits(levels[number], axes, owner)
        takes_place[number] = bool((misfits[wide] < np.inf).any())
    for row, number in enumerate(numbers):
        distances = (from_end - sum(takes_place[number:])) ** 2
        costs[row, : len(axes)] += distances / (len(axes) + len(levels)) ** 3
    chosen = costs.argmin(axis=1)
    if len(set(chosen.tolist())) < len(numbers):
        from scipy.optimize import linear_sum_assignment

        try:
            chosen = linear_sum_assignment(costs)[1]
        except ValueError:
            shown = " and ".join(str(list(levels[n].labels or ())[:5]) for n in numbers)
            raise DataError(
                f"{owner} has axes labelled {shown}, but needs "
                f"{' and '.join(str(axis.labels[:5]) for axis in axes)}. Correct the labels, or "
                "pass a NumPy array to go by position."
            ) from None
    return dict(zip(numbers, chosen.tolist(), strict=True))


def _misfits(level: Level, axes: Sequence[Axis], owner: str) -> FloatArray:
    """For each axis: 0 if it has the level's labels, 1 if it can adopt them, or else infinity."""
    labels = level.labels or ()
    named = [axis for axis in axes if level.name in axis.names] or axes
    known = [
        sum(
            axis.find(label) is not None
            for label in labels
            if isinstance(label, str) or not axis.is_open
        )
        for axis in named
    ]
    misfits = np.full(len(axes), np.inf)
    for at, axis in enumerate(axes):
        if axis in named and axis.positions(labels):
            misfits[at] = 0
        elif axis in named and axis.is_open and axis.size == len(labels) and not any(known):
            misfits[at] = 1
    if misfits.min(initial=np.inf) < np.inf:
        return misfits
    if not labels or not axes:
        raise DataError(f"{owner} is empty, or has labels where one number is needed.")
    nearest = named[len(named) - 1 - int(np.argmax(known[::-1]))]
    stray = next(label for label in labels if nearest.find(label) is None)
    whose = "".join(f" in {name!r}" for name in list(nearest.names)[:1])
    raise UnknownNameError(
        f"{owner} has {'a gap as a label' if is_gap(stray) else f'the label {stray!r}'}, which "
        f"matches nothing{whose}. {nearest_names(str(stray), nearest.labels)} To go by position, "
        "pass a list or a NumPy array."
    )
