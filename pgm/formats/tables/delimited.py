"""Feeds delimited text to Arrow's parser, cut into records so that each row keeps its line."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from pgm.display import format_bytes
from pgm.errors import FormatError
from pgm.formats.tables.chunks import Chunk
from pgm.formats.text import File

MAX_LINE = 16 << 20
MAX_COLUMNS = 250_000

_INSIDE_QUOTES = '[^"]*+(?:""[^"]*+)*+'


def lines(file: File, encoding: str | None) -> Iterator[str]:
    """The file's lines, each with its own line end."""
    last, count = "", 0
    for piece in file.text(encoding):
        *whole, last = io.StringIO(last + piece, newline="").readlines() or [""]
        count += len(whole)
        yield from whole
        if len(last) > MAX_LINE:
            raise FormatError(
                f"{file.name}, line {count + 1}: longer than {format_bytes(MAX_LINE)}, the limit. "
                "Put each row on a line of its own."
            )
    yield from filter(None, [last.rstrip("\x1a\0")])


@dataclass(frozen=True)
class Delimited:
    """A way to read the file `name`. `spaced` means that spaces follow each separator."""

    name: str
    delimiter: str
    spaced: bool

    @cached_property
    def _mark(self) -> str:
        """The separator that Arrow sees, which must be ASCII."""
        return self.delimiter if self.delimiter.isascii() else "\x1f"

    def records(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, str]]:
        """Each row's line number and text. A quoted cell may run over several lines."""
        mark, quoted = re.escape(self._mark), f'"{_INSIDE_QUOTES}"'
        unclosed = re.compile(
            f'(?:(?:{quoted}|(?!"))[^{mark}]*+{mark})*+"{_INSIDE_QUOTES}'
        ).fullmatch
        closes = re.compile(rf"{quoted} *(?:{mark}|\r?$)").match
        # Arrow takes a quote only as a cell's first character.
        given = re.escape(self.delimiter)
        spaces = " *" if self.spaced else rf"(?: +(?={quoted} *(?:{given}|\r?$)))?"
        start = re.compile(f'(^|{given}){spaces}("{_INSIDE_QUOTES}"?)?')
        always = self.spaced or self._mark != self.delimiter

        def tidied(line: str) -> str:
            return start.sub(lambda cell: (cell[1] and self._mark) + (cell[2] or ""), line)

        numbered = enumerate(lines, first)
        for number, line in numbered:
            if not always and '"' not in line:
                yield number, line.rstrip("\r\n")
                continue
            parts = [line := tidied(line) if always or ' "' in line else line]
            size = 0
            while '"' in line and unclosed(line):
                line = tidied('"' + (more := next(numbered, (0, ""))[1]))
                size += len(more)
                # A stray quote would silently swallow the rows that follow it.
                is_stray = re.match(quoted, line) and not closes(line)
                if not more or is_stray or size > MAX_LINE:
                    raise FormatError(
                        f"{self.name}, line {number}: a quote opens here and is not closed. Close "
                        "or remove it."
                    )
                parts.append(line[1:])
            yield number, "".join(parts).rstrip("\r\n")

    def cells(self, texts: Sequence[str]) -> list[Sequence[str]]:
        """The cells of a few records of any widths."""
        # Each call of Arrow's parser starts a thread, so it is kept for quotes.
        if has_quotes := any('"' in text for text in texts):
            _, others = self._parsed(texts, 1)
            widths = [others.get(row, 1) for row in range(len(texts))]
        else:
            widths = [1 + text.count(self._mark) for text in texts]
        if (most := max(widths, default=1)) > MAX_COLUMNS:
            raise FormatError(
                f"{self.name} has over {MAX_COLUMNS:,} columns, the limit. Put each row on a line "
                "of its own."
            )
        if not has_quotes:
            return [text.split(self._mark) for text in texts]
        padded = [text + self._mark * (most - n) for text, n in zip(texts, widths, strict=True)]
        rows = zip(*(column.to_pylist() for column in self._parsed(padded, most)[0]), strict=True)
        return [row[:width] for row, width in zip(rows, widths, strict=True)]

    def chunks(
        self, file: File, lines: Iterable[str], header: Sequence[str], header_line: int, cells: int
    ) -> Iterator[Chunk]:
        """The rows below the header as chunks of text cells, and always at least one."""
        width, size = len(header), max(1, cells // len(header))
        records = self.records(islice(lines, header_line, None), header_line + 1)
        if width > 1:
            records = (record for record in records if self._mark in record[1] or record[1].strip())
        while True:
            block = dict(islice(records, size))
            is_last = len(block) < size
            table, others = self._parsed(list(block.values()), width)
            if others:
                numbers = list(block)
                for row, count in others.items():
                    self._fit(block, numbers[row], count, width, header_line)
                table, _ = self._parsed(list(block.values()), width)
            yield Chunk(table.rename_columns(header), file, np.fromiter(block, np.int64))
            if is_last:
                return

    def _fit(self, block: dict[int, str], line: int, count: int, width: int, header: int) -> None:
        """Cut the empty cells off a long row, drop a short one that is empty, or refuse it."""
        cut, *surplus = block[line].rsplit(self._mark, count - (width if count > width else 1))
        if count > width and {cell.strip() for cell in surplus} <= {"", '""'}:
            block[line] = cut
        elif not block[line].replace(self._mark, "").strip(' \t"'):
            del block[line]
        else:
            remedy = (
                f"Put quotes around a cell that holds {self.delimiter!r}."
                if count > width
                else "Give a cell for each column, empty for a gap, or remove the line."
            )
            raise FormatError(
                f"{self.name}, line {line}: {block[line][:40]!r} starts a row of {count} "
                f"cell{'s' * (count > 1)}, but the header on line {header} has {width}. {remedy}"
            )

    def _parsed(self, texts: Sequence[str], width: int) -> tuple[Any, dict[int, int]]:
        """The records of `width` cells as a table, and the widths of the others by position."""
        names, others = list(map(str, range(width))), {}

        def note(row: Any) -> str:
            others[row.number - 2] = row.actual_columns
            return "skip"

        # Arrow refuses empty text, so a blank row goes first.
        content = "\n".join(["", *texts, ""]).encode(errors="replace")
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content)),
            arrow_csv.ParseOptions(
                delimiter=self._mark, newlines_in_values=True, ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )  # fmt: skip
        return table[1:], others
