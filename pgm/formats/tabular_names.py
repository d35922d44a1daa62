"""Finds the variable or state that a typed name means, where only one can be meant."""

import difflib
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pgm.errors import DataError, PgmWarning, UnknownNameError, nearest_names
from pgm.graph.variables import Discrete, Variable, Vector

GAPS = frozenset({"", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL"})

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def folded(text: str) -> str:
    """Text without its letter case, its stray spaces, or its choice among Unicode spellings."""
    visible = text.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


FOLDED_GAPS = frozenset(map(folded, GAPS))


def is_number(text: str) -> bool:
    return _PLAIN_NUMBER.fullmatch(text.strip()) is not None


def gap_numbers(missing: Iterable[str]) -> list[float]:
    """The words for a gap that are numbers, since a column of decimals has -999 as -999.0."""
    words = map(folded, missing)
    return [_value(word) for word in words if is_number(word) and not _GROUPED.fullmatch(word)]


def _value(number: str) -> float:
    return float(number.replace(",", "."))


class Spellings:
    """Names, to be found exactly or else without regard to case, spaces and quotes."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names := list(names))
        self._by_folded: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_folded[folded(name)].append(name)

    def matches(self, text: str) -> list[str]:
        """The names that `text` may mean; more than one is an ambiguity."""
        stripped = text.strip()
        # The apostrophe is how a spreadsheet, and our own writer, marks a formula as text.
        readings = (text, stripped, stripped.removeprefix("'"), stripped.strip("\"'"))
        for reading in readings:
            if reading in self._exact:
                return [reading]
        return next(filter(None, (self._by_folded.get(folded(r)) for r in readings)), [])

    def only_match(self, text: str) -> str | None:
        matches = self.matches(text)
        if len(matches) > 1:
            raise DataError(
                f"{text!r} could mean {' or '.join(map(repr, matches))}. Spell it exactly."
            )
        return matches[0] if matches else None


class States:
    """Reads cells as the states of one variable. `missing` lists more words for a gap."""

    def __init__(self, variable: Discrete, missing: Sequence[str] = ()) -> None:
        self.variable = variable
        self.gap_numbers = gap_numbers(missing)
        self._spellings = Spellings(variable.states)
        self._gaps = FOLDED_GAPS | set(map(folded, missing))

    def find(self, text: str) -> str | None:
        """The state that `text` names, or None for a gap."""
        state = self._spellings.only_match(text)
        if state is None:
            return None if folded(text) in self._gaps else self._by_value(text)
        if text.strip() in GAPS and state.strip() not in GAPS:
            raise DataError(
                f"{text!r} could mean a gap or the state {state!r}. Leave the cell empty, or spell "
                "the state exactly."
            )
        return state

    def _by_value(self, text: str) -> str | None:
        """A spreadsheet may have rewritten the state `1` as `1.0`, or `0.5` as `0,5`."""
        states, plain = self.variable.states, folded(text)
        if is_number(plain) and not _GROUPED.fullmatch(plain):
            value = _value(plain)
            equal = [state for state in states if is_number(state) and _value(state) == value]
            if len(equal) == 1:
                return equal[0]
            if not equal and value in self.gap_numbers:
                return None
        raise UnknownNameError(
            f"{self.variable.name!r} has no state {text!r}. {nearest_names(text.strip(), states)}"
        )


class Columns:
    """The columns that a model can use: one for each variable, or for each entry of a vector."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.variables: dict[str, Variable] = {}
        self._aliases: dict[str, str] = {}
        for variable in variables:
            self.variables[variable.name] = variable
            if isinstance(variable, Vector):
                for entry, name in enumerate(variable.column_names):
                    self.variables[name] = variable
                    if variable.dim > 1:
                        self._aliases |= {f"{variable.name}{mark}{entry}": name for mark in "_."}
        self._aliases |= {name: name for name in self.variables}
        self._spellings = Spellings(self._aliases)

    def score(self, cells: Sequence[str]) -> int:
        """How much a row looks like the header. Numbers count once, as data hold them too."""
        return self.words(cells) or int(any(map(self._spellings.matches, cells)))

    def words(self, cells: Sequence[str]) -> int:
        """How many columns a row names, not counting names that are numbers."""
        named = {folded(cell) for cell in cells if self._spellings.matches(cell)}
        return sum(not is_number(name) for name in named)

    def fit(self, header: Sequence[str], cells: Sequence[str]) -> bool:
        """Whether the cells could be a case under that header."""
        return len(cells) <= len(header) and all(
            _could_hold(self.variables[self._aliases[match]], cell)
            for name, cell in zip(header, cells, strict=False)
            for match in self._spellings.matches(name)[:1]
        )

    def resolve(self, header: Sequence[str], place: str) -> list[str]:
        """The header with the model's spelling for each column that it can use."""
        claimed = set(header) & set(self.variables)
        names = []
        for cell in header:
            try:
                match = self._spellings.only_match(cell)
            except DataError as error:
                raise DataError(f"{place}: the column {error}") from None
            name = cell if match is None else self._aliases[match]
            # Beside `age`, a column `Age` is another column; `age ` is the same one twice.
            names.append(cell if name in claimed and cell.strip() != name else name)
        unused = [name for name in names if name not in self.variables]
        if len(unused) == len(names):
            raise UnknownNameError(
                f"{place}: no column names a variable of the model. The first is {names[0]!r}. "
                f"{nearest_names(names[0], self.variables)}"
            )
        self._warn_of_slips(unused, set(names), place)
        return names

    def _warn_of_slips(self, unused: list[str], present: set[str], place: str) -> None:
        absent = {folded(name): name for name in self.variables if name not in present}
        for column in unused:
            for match in difflib.get_close_matches(folded(column), absent, n=1, cutoff=0.8):
                warnings.warn(
                    f"{place}: the column {column!r} names no variable, so it is not evidence. "
                    f"If it is {absent[match]!r}, rename it.",
                    PgmWarning,
                    stacklevel=2,
                )


def _could_hold(variable: Variable, cell: str) -> bool:
    if folded(cell) in FOLDED_GAPS or any(map(str.isdigit, cell)):
        return True
    return isinstance(variable, Discrete) and bool(Spellings(variable.states).matches(cell))
