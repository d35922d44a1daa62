"""Reads text as numbers, with either decimal mark and with or without grouped thousands."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm.arrays import BoolArray, FloatArray
from pgm.formats.tables.names import FOLDED_GAPS, folded, gap_numbers

#: Such as 1,234 or 1.234: a thousand and more, or one and a little.
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
#: Unicode would also turn exponents, fractions and footnote marks into digits.
_PLAIN_FORMS = r"^[\x00-\x7f\p{Zs}\x{2019}\x{2212}\x{ff01}-\x{ff5e}]*$"
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[decimal]} '’]\d{{3}})+"  # noqa: RUF001
    fraction = rf"([{decimal}]\d*)?"
    return rf"^[+-]?({grouped}{fraction}|(\d+{fraction}|[{decimal}]\d+)(e[+-]?\d+)?)$"


def _matching(cells: Any, pattern: str) -> BoolArray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False), dtype=bool)


class Numbers:
    """Reads a file's numeric columns. One decimal mark holds for the whole file.

    Attributes:
        decimal: The mark, once it is given or a number has shown it.
    """

    def __init__(self, decimal: str | None, delimiter: str, missing: Sequence[str]) -> None:
        self.decimal = decimal
        # Semicolons go with decimal commas, so there it is 1.234 that could mean two things.
        self._presumed = "," if delimiter == ";" else "."
        self._is_given, self._relied_on = decimal is not None, False
        self._delimiter, self._grouping = delimiter, set[str]()
        self._gaps = pa.array(sorted(FOLDED_GAPS | set(map(folded, missing))))
        self._gap_numbers = gap_numbers(missing)

    def with_gaps(self, values: FloatArray) -> FloatArray:
        """NaN in place of each number that stands for a gap."""
        with np.errstate(over="ignore"):
            gaps = np.array(self._gap_numbers, values.dtype)
        return np.where(np.isin(values, gaps), np.nan, values)

    def cleaned(self, column: Any) -> Any:
        """The cells in one spelling, with null for a gap."""
        cells = column.cast(pa.string())
        if not pc.all(pc.string_is_ascii(cells)).as_py():
            is_plain = pc.match_substring_regex(cells, _PLAIN_FORMS)
            cells = pc.if_else(is_plain, pc.utf8_normalize(cells, "NFKC"), cells)
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        return pc.if_else(pc.is_in(cells, self._gaps), None, cells)

    def learn_mark(self, columns: Iterable[Any]) -> None:
        """Take the decimal mark of most numbers, in cleaned columns, that read only one way."""
        if self._is_given:
            return
        votes = {".": 0, ",": 0}
        for cells in columns:
            fits = {mark: _matching(cells, _pattern(mark)) for mark in votes}
            for mark, other in _OTHER_MARK.items():
                sure = fits[mark] & ~fits[other]
                votes[mark] += int(sure.sum())
                if sure.any() and pc.any(pc.match_substring(cells.filter(sure), other)).as_py():
                    self._grouping.add(other)
        if self.decimal is None and any(votes.values()):
            # What an earlier chunk was read by must hold for the rest.
            self.decimal = self._presumed if self._relied_on else max(votes, key=votes.__getitem__)

    def could_be_numbers(self, cells: Any) -> BoolArray:
        """Which cleaned cells are numbers under either mark."""
        return _matching(cells, f"{_pattern('.')}|{_pattern(',')}")

    def parse(self, cells: Any, counts: bool) -> tuple[FloatArray, BoolArray, BoolArray]:
        """A cleaned column's values, and which of its cells are unreadable and which ambiguous.

        `counts` tells that the numbers are likely to be whole.
        """
        decimal = self.decimal or self._presumed
        other = _OTHER_MARK[decimal]
        readable = _matching(cells, _pattern(decimal))
        ambiguous = _matching(cells, _EITHER_WAY) & (not self._is_given)
        if ambiguous.any():
            grouped, whole = _matching(cells, f"[{other}]"), _matching(cells, "000$")
            if self.decimal is None:
                self._relied_on = True
                ambiguous &= grouped | (whole & (counts or _matching(cells, r"^\d+$").any()))
            else:
                # Until a number shows grouping, the other mark may be a second decimal mark.
                # Between commas, though, a quoted 1,234 is how a column of whole numbers is saved.
                is_grouping = other in self._grouping or (
                    other == self._delimiter and not _matching(cells, f"[{decimal}]").any()
                )
                ambiguous &= grouped & (not is_grouping) & (whole | (not counts))
        plain = pc.if_else(readable & ~ambiguous, cells, None)
        plain = pc.replace_substring_regex(plain, rf"[^-+e\d{decimal}]", "")
        values = pc.replace_substring(plain, decimal, ".").cast(pa.float64())
        given = np.asarray(cells.is_valid(), dtype=bool)
        numbers = self.with_gaps(np.asarray(values, dtype=np.float64))
        return numbers, given & ~readable, ambiguous
