"""Which columns belong to which variable, and which nearly do."""

import bisect
import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary, finalize

from pgm.errors import DataError, nearest_names, warn
from pgm.graph.registry import Variables
from pgm.graph.variables import Plate, Variable, Vector

_CLAIMS: WeakKeyDictionary[Variables, tuple[set[str], Counter[str]]] = WeakKeyDictionary()
_WARNED: dict[int, list[str]] = {}
#: How alike two names must be, by `difflib`, for one to pass for a slip.
_ALIKE = 0.8


def _claims(variables: Variables) -> tuple[set[str], Counter[str]]:
    """The names that are declared, and how many vectors could be spelled with each other one."""
    if variables not in _CLAIMS:
        vectors = [group for group in variables.groups if isinstance(group, Vector)]
        declared = {group.name for group in variables.groups}
        declared.update(name for vector in vectors for name in vector.columns)
        others = Counter(n for vector in vectors for own in vector.other_spellings for n in own)
        _CLAIMS[variables] = declared, others
    return _CLAIMS[variables]


def own_columns(
    variables: Variables, variable: Variable, present: Collection[str]
) -> Sequence[str]:
    """A variable's columns among those present. It never takes one that is another's."""
    if not isinstance(variable, Vector):
        return [variable.name] if variable.name in present else []
    names = variable.column_names
    if names[0] in present and all(name in present for name in names):
        return names
    if variable.name in present:
        return [variable.name]
    for other in variable.other_spellings:
        if all(name in present for name in other):
            declared, others = _claims(variables)
            if all(name not in declared and others[name] <= 1 for name in other):
                return other
    absent = [name for name in names if name not in present]
    if len(absent) < variable.dim:
        raise DataError(
            f"The data have only some columns of {variable.name!r}: {absent[0]!r} is absent. "
            "Add it, empty if it was never measured."
        )
    return []


def check_unused(unused: Sequence[str], hidden: Sequence[Variable | Plate], matched: bool) -> None:
    """Warn of columns that nearly name a hidden variable, and refuse data that name none."""
    if unused and hidden and not matched:
        meant, arrays = _spellings(hidden)
        column, name = [*_slips(tuple(unused), tuple(meant), arrays), (unused[0], unused[0])][0]
        raise DataError(
            f"No column of the data names a variable. One is {column!r}. "
            f"{nearest_names(name, meant)}"
        )
    warn_of_slips(unused, hidden)


def warn_of_slips(
    unused: Sequence[str], hidden: Sequence[Variable | Plate], place: str = ""
) -> list[str]:
    """Warn of the columns that nearly name a hidden variable, and return them."""
    if not unused or not hidden:
        return []
    meant, arrays = _spellings(hidden)
    slips = _slips(tuple(unused), tuple(meant), arrays)
    by_name: dict[str, list[str]] = {}
    for column, name in slips:
        by_name.setdefault(name, []).append(column)
    for name, columns in list(by_name.items())[:10]:
        listed = ", ".join(map(repr, columns[:5])) + ", ..." * (len(columns) > 5)
        spelling = f"'{name}[0]', '{name}[1]', ..." if name in arrays else repr(name)
        warn(
            f"{place + ': the' if place else 'The'} column{'s' * (len(columns) > 1)} {listed} "
            f"{'are' if columns[1:] else 'is'} ignored and the variable {meant[name]!r} is hidden. "
            f"If they are the same, rename to {spelling}."
        )
    return [column for column, _ in slips]


def mark_as_warned(frame: object, columns: list[str]) -> None:
    """Record that the user has been told of these columns of a frame, for as long as it lives."""
    if columns:
        _WARNED[id(frame)] = columns
        finalize(frame, _WARNED.pop, id(frame), None)


def warned_of(frame: object) -> list[str]:
    return _WARNED.get(id(frame), [])


def _spellings(hidden: Sequence[Variable | Plate]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The variable that each name stands for, and the variables that have several entries."""
    meant = {group.name: group.name for group in hidden}
    for group in hidden:
        meant.update(dict.fromkeys(getattr(group, "columns", ()), group.name))
    arrays = tuple(g.name for g in hidden if isinstance(g, Plate) or getattr(g, "dim", 1) > 1)
    return meant, arrays


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name


@lru_cache(maxsize=8)
def _slips(
    unused: tuple[str, ...], names: tuple[str, ...], arrays: tuple[str, ...]
) -> list[tuple[str, str]]:
    """Each column that nearly spells a name, or numbers an entry of an array, with that name."""
    by_key, by_stem = {_key(name): name for name in names}, {_key(name): name for name in arrays}
    forward, backward = sorted(by_key), sorted(key[::-1] for key in by_key)
    found = []
    for column in unused:
        key = _key(column)
        stems = (key[:end] for end in range(len(key.rstrip("0123456789")), len(key)))
        name = by_key.get(key) or next((by_stem[s] for s in stems if s in by_stem), None)
        if name is None:
            # A slip spares the start or the end of a name, so only its neighbours are compared.
            near = {*_around(forward, key), *(k[::-1] for k in _around(backward, key[::-1]))}
            name = next((by_key[k] for k in _alike(key, near)), None)
        if name is not None:
            found.append((column, name))
    return found


def _around(ordered: list[str], key: str) -> list[str]:
    at = bisect.bisect(ordered, key)
    return ordered[max(at - 3, 0) : at + 3]


def _alike(key: str, near: Iterable[str]) -> Iterator[str]:
    return iter(difflib.get_close_matches(key, list(near), n=1, cutoff=_ALIKE))
