"""Finds the separator and the header of a delimited file from its first lines."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from pgm.errors import DataError, FormatError, PgmWarning
from pgm.formats.tabular_names import Columns, is_number

#: In order of preference: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;,|"
_SEPARATOR = re.compile(r'[^"\r\n]')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\1*\s*', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\W?[\d.\s]*,\d+(e[+-]?\d+)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """`spaced` means that a space follows each separator. `header_line` counts from 1."""

    delimiter: str
    spaced: bool
    header: tuple[str, ...]
    header_line: int

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict
        )


class _Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        return {at for at, cell in enumerate(self.cells) if cell.strip()}


def find_layout(
    name: str,
    lines: Sequence[str],
    columns: Columns | None,
    delimiter: str | None,
    header_line: int | None,
) -> Layout:
    """The layout under which a row names most of the model's columns, or the rows agree best."""
    if delimiter is not None and not (
        isinstance(delimiter, str) and _SEPARATOR.fullmatch(delimiter)
    ):
        raise DataError(f"`delimiter` is one character such as ';', not {delimiter!r}.")
    if header_line is not None and not 1 <= header_line <= len(lines):
        raise DataError(f"{name} has no line {header_line}. `header_line` counts from 1.")
    announced = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
    candidates = delimiter or (announced[1] if announced else _SEPARATORS + " " * bool(columns))
    skipped = header_line - 1 if header_line else int(bool(announced))
    readings = {mark: _records(lines, mark, skipped) for mark in candidates}
    readings = {mark: records for mark, records in readings.items() if records}
    if not readings:
        raise FormatError(f"{name} has no header. It needs a line of column names, then the rows.")

    headers = {
        mark: _header(records[:1] if header_line else records, columns)
        for mark, records in readings.items()
    }
    if " " not in (delimiter or "") and " " in headers and headers[" "][0] < 2:
        del headers[" "]
    chosen = max(headers, key=lambda mark: (headers[mark][0], _agreement(readings[mark])))
    score, header = headers[chosen]
    # One column has no separators, so a spreadsheet leaves its decimal commas unquoted.
    is_one_column = score and len(header.cells) == 1 and "\t" in readings
    if is_one_column and any(map(_DECIMAL_COMMA.fullmatch, lines[header.line :])):
        chosen = "\t"
    if not columns and not header_line:
        _check_guess(name, header, [r for r in readings[chosen] if r.line < header.line])
    width = max(max(record.filled) for record in readings[chosen] if record.line >= header.line)
    spaced = chosen == " " or f"{chosen} " in lines[header.line - 1]
    return Layout(chosen, spaced, tuple(header.cells[: width + 1]), header.line)


def _records(lines: Sequence[str], delimiter: str, skipped: int) -> list[_Record]:
    """The rows that hold anything, each with its last line."""
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    records = []
    # A bad row is reported, with its line, when the body is read.
    with suppress(csv.Error):
        for cells in reader:
            records.append(_Record(skipped + reader.line_num, cells))
    return [record for record in records if record.filled]


def _usual_width(records: list[_Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width))


def _agreement(records: list[_Record]) -> float:
    """The share of rows with the usual number of cells, or 0 if nothing is separated."""
    width = _usual_width(records)
    return sum(len(r.cells) == width for r in records) / len(records) if width > 1 else 0.0


def _header(records: list[_Record], columns: Columns | None) -> tuple[int, _Record]:
    """The header, and how many of the model's columns it names.

    It is the first full row to name any, unless a row above that names as many and is no title.
    """
    full = _full_rows(records)
    if columns is None:
        return 0, full[0]
    end = next((r.line for r in full if columns.score(r.cells)), records[-1].line)
    best = max((r for r in records if r.line <= end), key=lambda r: columns.score(r.cells))
    if not columns.score(best.cells):
        return 0, full[0]
    below = next((r for r in full if r.line > best.line), None)
    if below and _is_title(best, below, columns):
        best = below
    return columns.score(best.cells), best


def _is_title(row: _Record, below: _Record, columns: Columns) -> bool:
    """A title may name a variable too, as `Asia` does. Then the next full row is no case."""
    stands_apart = len(row.filled) < len(below.filled) or below.line > row.line + 1
    return (
        stands_apart
        and columns.words(below.cells) >= columns.score(row.cells)
        and not columns.fit(row.cells, below.cells)
    )


def _full_rows(records: list[_Record]) -> list[_Record]:
    """The rows that fill every column in use but the first, which may be a bare index."""
    width = _usual_width(records)
    regular = [record for record in records if len(record.cells) == width]
    used = set().union(*(record.filled for record in regular)) - {0}
    return [record for record in records if used <= record.filled] or regular


def _check_guess(name: str, header: _Record, above: list[_Record]) -> None:
    """With no model to name the columns, a row of data must not pass for the header."""
    cells = [cell.strip() for cell in header.cells if cell.strip()]
    numbers = [cell for cell in cells if is_number(cell)]
    counting = numbers == [str(at) for at in range(len(numbers))]
    if numbers and not counting and (len(numbers) == len(cells) or above):
        raise FormatError(
            f"{name}, line {header.line}: this looks like data, and no line above names all its "
            "columns. Add a header, or give the model, the `delimiter` or the `header_line`."
        )
    if above and above[-1].line == header.line - 1 and 2 * len(above[-1].filled) > len(cells) > 2:
        warnings.warn(
            f"{name}, line {header.line}: this is taken as the header, since the line above leaves "
            "a column unnamed. If that is wrong, give the `header_line`.",
            PgmWarning,
            stacklevel=2,
        )
