"""Finds the variable or state that a typed name means, where only one can be meant."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from pgm.containers.cells import spelled_number
from pgm.data.names import warn_of_slips
from pgm.errors import DataError, UnknownNameError, nearest_names
from pgm.graph.variables import Discrete, Plate, Variable, Vector

GAPS = frozenset({"", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL"})

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
#: Exponents, footnote marks, fractions and circled digits, which Unicode would make plain digits.
#: A subscript after a letter, as in CO₂, does mean that digit.
_MARKS = re.compile(
    "([\u00b2\u00b3\u00b9\u00bc-\u00be\u1d2c-\u1d61\u2070-\u207f\u2150-\u215f\u2460-\u24ff\u3251-\u32bf]"
    "|(?<![^\\W\\d])[\u2080-\u2089])"
)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def folded(text: str) -> str:
    """Text without its letter case, its stray spaces, or its choice among Unicode spellings."""
    if not text.isascii():
        parts = _MARKS.split(text.replace("\ufeff", "").replace("\u200b", ""))
        parts[::2] = (unicodedata.normalize("NFKC", part) for part in parts[::2])
        text = "".join(parts)
    return " ".join(text.casefold().split())


FOLDED_GAPS = frozenset(map(folded, GAPS))


def is_number(text: str) -> bool:
    return _PLAIN_NUMBER.fullmatch(text.strip()) is not None


def gap_numbers(missing: Iterable[str]) -> list[float]:
    """The words for a gap that are numbers, since a column of decimals has -999 as -999.0."""
    words = map(folded, missing)
    return [float(w.replace(",", ".")) for w in words if is_number(w) and not _GROUPED.fullmatch(w)]


def _value(number: str) -> float:
    return spelled_number(number.replace(",", "."))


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
        self._of_value: dict[float, list[str]] = defaultdict(list)
        for state in filter(is_number, variable.states):
            self._of_value[_value(state)].append(state)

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
            equal = self._of_value.get(value, [])
            if _GROUPED.fullmatch(plain.replace(".", ",")):  # 12.000 may also be the state 12000
                equal = equal and equal + self._of_value.get(float(plain.replace(".", "")), [])
            if len(equal) == 1:
                return equal[0]
            if not equal and value in self.gap_numbers:
                return None
            if self.variable.intervals:
                return states[self.variable.index(value)]
        raise UnknownNameError(
            f"{self.variable.name!r} has no state {text!r}. {nearest_names(text.strip(), states)}"
        )


class Columns:
    """The columns that a model can use: one for each variable, or for each entry of a vector."""

    def __init__(self, declared: Sequence[Variable | Plate], labels: Iterable[str] = ()) -> None:
        """`labels` are columns that name groups, beside the variables' own."""
        self._plates = {plate.name: plate for plate in declared if isinstance(plate, Plate)}
        variables = [v for own in declared for v in (own if isinstance(own, Plate) else [own])]
        self.labels = {*labels, *(column for v in variables for column in v.per or ())}
        self.variables: dict[str, Variable] = {}
        self.slips: list[str] = []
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
        return sum(not is_number(name) for name in self.named(cells))

    def named(self, cells: Sequence[str]) -> set[str]:
        return {folded(cell) for cell in set(cells) if self._spellings.matches(cell)}

    def fit(self, header: Sequence[str], cells: Sequence[str]) -> bool:
        """Whether the cells could be a case under that header."""
        return len(cells) <= len(header) and all(
            _could_hold(self.variables[self._aliases[match]], cell)
            for name, cell in zip(header, cells, strict=False)
            for match in self._spellings.matches(name)[:1]
        )

    def resolve(self, header: Sequence[str], place: str, lists: Collection[str]) -> list[str]:
        """The header with the model's spelling for each column that it can use.

        `lists` are the columns with several values in a cell, which may be a whole plate's.
        """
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
        entries = self._bare_entries(set(names))
        names = [entries.get(name, name) for name in names]
        plates = self._plates.keys() & set(lists)
        unused = [name for name in names if name not in self.variables and name not in plates]
        if len(unused) == len(names) and self.labels.isdisjoint(names):
            raise UnknownNameError(
                f"{place}: no column names a variable of the model. The first is {names[0]!r}. "
                f"{nearest_names(names[0], self.variables)}"
            )
        present = {self.variables[name].name for name in names if name in self.variables}
        present.update(member.name for name in plates for member in self._plates[name])
        hidden = {v.name: v for v in self.variables.values() if v.name not in present}
        self.slips = warn_of_slips(unused, list(hidden.values()), place)
        return names

    def _bare_entries(self, names: set[str]) -> dict[str, str]:
        """`y[0]` for `y0`, as in a frame: if all entries are there, and are no other's."""
        vectors = {
            v.name: v for v in self.variables.values() if isinstance(v, Vector) and v.dim > 1
        }
        claims = Counter(name for v in vectors.values() for name in v.other_spellings[-1])
        free = {name for name in names if claims[name] == 1 and name not in self.variables}
        return {
            bare: name
            for v in vectors.values()
            if names.isdisjoint([v.name, *v.column_names]) and free >= {*v.other_spellings[-1]}
            for bare, name in zip(v.other_spellings[-1], v.column_names, strict=True)
        }


def _could_hold(variable: Variable, cell: str) -> bool:
    if folded(cell) in FOLDED_GAPS or any(map(str.isdigit, cell)):
        return True
    return isinstance(variable, Discrete) and bool(Spellings(variable.states).matches(cell))
