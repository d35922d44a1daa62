"""Reads text as numbers, with either decimal mark and with or without grouped thousands."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm.arrays import BoolArray, FloatArray
from pgm.formats.tabular_names import FOLDED_GAPS, folded, gap_numbers

#: Such as 1,234 or 1.234: a thousand and more, or one and a little.
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[decimal]} '’]\d{{3}})+)"  # noqa: RUF001
    return rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?$"


def _matching(cells: Any, pattern: str) -> BoolArray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False), dtype=bool)


@dataclass(frozen=True, eq=False)
class Parsed:
    """A column's `values`, NaN where it has a gap, is `unreadable` or is `ambiguous`."""

    values: FloatArray
    unreadable: BoolArray
    ambiguous: BoolArray


class Numbers:
    """Reads a file's numeric columns. One decimal mark holds for the whole file.

    Attributes:
        decimal: The mark, once it is given or a number has shown it.
    """

    def __init__(self, decimal: str | None, delimiter: str, missing: Sequence[str]) -> None:
        self.decimal = decimal
        # Semicolons go with decimal commas, so there it is 1.234 that could mean two things.
        self._presumed = "," if delimiter == ";" else "."
        self._gaps = pa.array(sorted(FOLDED_GAPS | set(map(folded, missing))))
        self._gap_numbers = gap_numbers(missing)

    def with_gaps(self, values: FloatArray) -> FloatArray:
        """NaN in place of each number that stands for a gap."""
        return np.where(np.isin(values, self._gap_numbers), np.nan, values)

    def cleaned(self, column: Any) -> Any:
        """The cells in one spelling, with null for a gap."""
        cells = pc.utf8_normalize(column.cast(pa.string()), "NFKC")
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        return pc.if_else(pc.is_in(cells, self._gaps), None, cells)

    def learn_mark(self, columns: Iterable[Any]) -> None:
        """Take the decimal mark of most numbers, in cleaned columns, that read only one way."""
        if self.decimal is not None:
            return
        votes = {".": 0, ",": 0}
        for cells in columns:
            point, comma = (_matching(cells, _pattern(mark)) for mark in votes)
            votes["."] += int((point & ~comma).sum())
            votes[","] += int((comma & ~point).sum())
        if any(votes.values()):
            self.decimal = max(votes, key=votes.__getitem__)

    def could_be_numbers(self, cells: Any) -> BoolArray:
        """Which cleaned cells are numbers under either mark."""
        return _matching(cells, f"{_pattern('.')}|{_pattern(',')}")

    def parse(self, cells: Any) -> Parsed:
        """Read a cleaned column."""
        decimal = self.decimal or self._presumed
        readable = _matching(cells, _pattern(decimal))
        ambiguous = np.zeros_like(readable)
        if self.decimal is None:
            grouped = _matching(cells, f"[{_OTHER_MARK[decimal]}]")
            ambiguous = grouped & _matching(cells, _EITHER_WAY)
        plain = pc.if_else(readable & ~ambiguous, cells, None)
        plain = pc.replace_substring_regex(plain, rf"[^-+e\d{decimal}]", "")
        values = pc.replace_substring(plain, decimal, ".").cast(pa.float64())
        given = np.asarray(cells.is_valid(), dtype=bool)
        numbers = self.with_gaps(np.asarray(values, dtype=np.float64))
        return Parsed(numbers, given & ~readable, ambiguous)
