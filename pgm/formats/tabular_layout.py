"""Finds the separator and the header of a delimited file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from pgm.errors import DataError, FormatError
from pgm.formats.tabular_names import Columns, is_number

#: In order of preference: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;,|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\1*\s*', re.IGNORECASE)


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
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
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

    def header_of(records: list[_Record]) -> tuple[int, _Record]:
        scores = [columns.score(r.cells) if columns else 0 for r in records]
        best = 0 if header_line else scores.index(max(scores))
        return scores[best], records[best] if scores[best] or header_line else _first_full(records)

    headers = {mark: header_of(records) for mark, records in readings.items()}
    if " " not in (delimiter or "") and " " in headers and headers[" "][0] < 2:
        del headers[" "]
    chosen = max(headers, key=lambda mark: (headers[mark][0], _agreement(readings[mark])))
    header = headers[chosen][1]
    if not columns and not header_line:
        _check_names(name, header, is_first=header is readings[chosen][0])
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


def _first_full(records: list[_Record]) -> _Record:
    """The first row to name every column in use but the first, which may be a bare index."""
    width = _usual_width(records)
    regular = [record for record in records if len(record.cells) == width]
    used = set().union(*(record.filled for record in regular)) - {0}
    return next((r for r in records if used <= r.filled), regular[0])


def _check_names(name: str, header: _Record, is_first: bool) -> None:
    """With no model to name the columns, refuse to take a row of data for the header."""
    cells = [cell.strip() for cell in header.cells if cell.strip()]
    numbers = [cell for cell in cells if is_number(cell)]
    counting = numbers == [str(at) for at in range(len(numbers))]
    if numbers and not counting and (len(numbers) == len(cells) or not is_first):
        raise FormatError(
            f"{name}, line {header.line}: this looks like data, and no line above names all its "
            "columns. Add a header, or give the model, the `delimiter` or the `header_line`."
        )
