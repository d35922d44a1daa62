"""Finds the separator and the header of a delimited file from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pgm.errors import DataError, FormatError
from pgm.formats.tables.delimited import Delimited
from pgm.formats.tables.names import Columns, is_number

#: In order of preference: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;,|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\1*\s*', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\W?[\d.\s]*,\d+(e[+-]?\d+)?\s*", re.IGNORECASE)


class Record(NamedTuple):
    """A row's cells, and its last line, counted from 1."""

    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> set[int]:
        return {at for at, cell in enumerate(self.cells) if cell.strip()}


def find_header(
    name: str,
    lines: Sequence[str],
    columns: Columns | None,
    delimiter: str | None,
    header_line: int | None,
) -> tuple[Delimited, Record]:
    """The reading under which a row names most of the model's columns, or the rows agree best."""
    if not lines:
        raise FormatError(f"{name} is empty. It needs a line of column names, then the rows.")
    if header_line is not None and not 1 <= header_line <= len(lines):
        raise DataError(f"{name} has no line {header_line}. `header_line` counts from 1.")
    announced = _SEPARATOR_LINE.fullmatch(lines[0])
    candidates = delimiter or (announced[1] if announced else _SEPARATORS + " " * bool(columns))
    # All the marks that are in no line give one reading, so the first stands for them.
    absent = [mark for mark in candidates if not any(mark in line for line in lines)]
    candidates = "".join(mark for mark in candidates if mark not in absent[1:])
    skipped = header_line - 1 if header_line else int(bool(announced))
    unclosed: list[FormatError] = []
    readings = {
        mark: _records(Delimited(name, mark, True), lines, skipped, unclosed) for mark in candidates
    }
    readings = {mark: records for mark, records in readings.items() if records}
    if not readings and unclosed:
        raise unclosed[0]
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
    # An open quote hides the rows from the true separator, and any other then finds one column.
    if unclosed and not score and len(header.cells) == 1:
        raise unclosed[0]
    # One column has no separators, so a spreadsheet leaves its decimal commas unquoted.
    is_one_column = score and len(header.cells) == 1 and "\t" in readings
    if is_one_column and any(map(_DECIMAL_COMMA.fullmatch, lines[header.line :])):
        chosen = "\t"
    if not columns and not header_line:
        header = _checked_guess(name, header, readings[chosen])
    width = max(max(record.filled) for record in readings[chosen] if record.line >= header.line)
    spaced = chosen == " " or f"{chosen} " in lines[header.line - 1]
    return Delimited(name, chosen, spaced), Record(header.line, header.cells[: width + 1])


def _records(
    reader: Delimited, lines: Sequence[str], skipped: int, unclosed: list[FormatError]
) -> list[Record]:
    """The rows that hold anything, up to any open quote, which goes in `unclosed`."""
    ends, texts = [], []
    try:
        for line, text in reader.records(lines[skipped:], skipped + 1):
            ends.append(line + len(re.findall("\r\n?|\n", text)))
            texts.append(text)
    except FormatError as error:
        unclosed.append(error)
    return [record for record in map(Record, ends, reader.cells(texts)) if record.filled]


def _usual_width(records: list[Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width))


def _agreement(records: list[Record]) -> float:
    """The share of rows with the usual number of cells, or 0 if nothing is separated."""
    width = _usual_width(records)
    return sum(len(r.cells) == width for r in records) / len(records) if width > 1 else 0.0


def _header(records: list[Record], columns: Columns | None) -> tuple[int, Record]:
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
    if below and _is_title(best, below, records, columns):
        best = below
    return columns.score(best.cells), best


def _is_title(row: Record, below: Record, records: list[Record], columns: Columns) -> bool:
    """A title may name a variable too, as `Asia` does. Then the next full row is no case."""
    is_narrow, is_apart = len(row.filled) < len(below.filled), below.line > row.line + 1
    if columns.words(row.cells) or columns.words(below.cells):
        is_header = columns.words(below.cells) >= columns.score(row.cells)
        return (is_narrow or is_apart) and is_header and not columns.fit(row.cells, below.cells)
    # Names that are numbers fit any column, so only the rows' shapes can tell.
    named, above = columns.named(below.cells), columns.named(row.cells)
    is_apart &= any(record.line == below.line + 1 for record in records)
    is_header = len(set(below.cells)) == len(below.cells) and len(named) >= len(above)
    return is_header and (is_narrow or is_apart) and not (len(above) == len(row.filled) > 1)


def _full_rows(records: list[Record]) -> list[Record]:
    """The rows that fill every column in use but the first, which may be a bare index."""
    width = _usual_width(records)
    regular = [record for record in records if len(record.cells) == width]
    used = set().union(*(record.filled for record in regular)) - {0}
    return [record for record in records if used <= record.filled] or regular


def _checked_guess(name: str, header: Record, records: list[Record]) -> Record:
    """With no model to name the columns, a row of data must not pass for the header."""
    above = [record for record in records if record.line < header.line]
    cells = [cell.strip() for cell in header.cells if cell.strip()]
    numbers = list(filter(is_number, cells))
    is_data = numbers not in ([], [str(at) for at in range(len(numbers))])
    # The line above may be the header, with a column left unnamed.
    if above and above[-1].line == header.line - 1 and 2 * len(above[-1].filled) > len(cells) > 2:
        if (
            is_data
            and len(above[-1].cells) == len(header.cells)
            and not any(map(is_number, above[-1].cells))
        ):
            return above[-1]
        is_data |= not any(is_number(c) for r in records[len(above) :] for c in r.cells)
    elif not above:
        is_data &= len(numbers) == len(cells)
    if is_data:
        raise FormatError(
            f"{name}, line {header.line}: this looks like data, and no line above names all its "
            "columns. Add a header, or give the model, the `delimiter` or the `header_line`."
        )
    return header
