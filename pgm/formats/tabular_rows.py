"""Cuts a delimited or Parquet file into chunks of rows that know where they came from."""

import csv
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from pgm.arrays import BoolArray, IntArray
from pgm.errors import FormatError, PgmWarning
from pgm.formats.tabular_layout import Layout
from pgm.formats.tabular_source import DataFile


@dataclass(frozen=True, eq=False)
class Chunk:
    """Rows of a file. `numbers` holds each one's line, or in Parquet its row, from 1."""

    table: Any
    file: DataFile
    numbers: IntArray
    unit: str = "line"

    def place(self, row: int) -> str:
        return f"{self.file.name}, {self.unit} {self.numbers[row]}"

    def rows(self, start: int, stop: int | None = None) -> "Chunk":
        return replace(self, table=self.table[start:stop], numbers=self.numbers[start:stop])


def parquet_chunks(file: DataFile, cells: int) -> Iterator[Chunk]:
    """Chunks of about `cells` cells, and always at least one."""
    import pyarrow.parquet as parquet

    try:
        reader = parquet.ParquetFile(file.content, buffer_size=1 << 16, pre_buffer=False)
        if not reader.metadata.num_rows:
            yield Chunk(reader.schema_arrow.empty_table(), file, np.arange(0), "row")
        first = 1
        size = max(1, cells // max(1, len(reader.schema_arrow)))
        for batch in reader.iter_batches(size, use_threads=False):
            yield Chunk(pa.table(batch), file, np.arange(first, first + len(batch)), "row")
            first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise FormatError(
            f"{file.name} is a damaged Parquet file ({error}). Save it again."
        ) from None


def delimited_chunks(file: DataFile, text: IO[str], layout: Layout, cells: int) -> Iterator[Chunk]:
    """Chunks of text cells, and always at least one."""
    for _ in islice(text, layout.header_line):
        pass
    line, size = layout.header_line, max(1, cells // len(layout.header))
    while True:
        block = list(islice(text, size))
        table = _plain_table(block, layout)
        if table is None:
            table, numbers = _irregular_table(file.name, block, text, layout, line)
        else:
            numbers = np.arange(line + 1, line + 1 + len(block))
        yield Chunk(table, file, numbers)
        line += len(block)
        if len(block) < size:
            return


def _plain_table(block: list[str], layout: Layout) -> Any:
    """The cells by Arrow's fast reader, or None unless each line is one unquoted, full row."""
    text = "".join(block)
    if layout.spaced or '"' in text or not layout.delimiter.isascii():
        return None
    names = list(map(str, range(len(layout.header))))
    content = text.encode()
    try:
        table = arrow_csv.read_csv(
            io.BytesIO(content),
            arrow_csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(content) + 1
            ),
            arrow_csv.ParseOptions(delimiter=layout.delimiter),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table.rename_columns(layout.header) if len(table) == len(block) else None


def _irregular_table(
    name: str, block: list[str], text: IO[str], layout: Layout, before: int
) -> tuple[Any, IntArray]:
    """The cells and their lines, row by row. `block` grows if a quoted cell runs past its end."""

    def further_lines() -> Iterator[str]:
        for line in text:
            block.append(line)
            yield line

    width, rows, numbers = len(layout.header), [], []
    reader = layout.reader(chain(block.copy(), further_lines()))
    while (start := reader.line_num) < len(block):
        try:
            cells = next(reader)
            if reader.line_num > start + 1:
                # A stray quote would silently swallow the rows that follow it.
                next(layout.reader(block[start : reader.line_num], strict=True))
        except csv.Error:
            raise FormatError(
                f"{name}, line {before + start + 1}: a quote opens here and is not closed, or a "
                f"cell passes {csv.field_size_limit():,} characters. Close or remove the quote."
            ) from None
        if len(cells) > width and reader.line_num == start + 1:
            cells = _despite_stray_space(block[start], layout) or cells
        if len(cells) != width:
            if len(cells) < width and width > 1 and not "".join(cells).strip():
                continue
            cells = _fitted(cells or [""], layout, f"{name}, line {before + start + 1}")
        rows.append(cells)
        numbers.append(before + start + 1)
    columns = zip(*rows, strict=True) if rows else [()] * width
    arrays = [pa.array(column, pa.string()) for column in columns]
    return pa.table(arrays, names=list(layout.header)), np.array(numbers, dtype=np.int64)


def _despite_stray_space(line: str, layout: Layout) -> list[str] | None:
    """The cells of a line in which a space before an opening quote hid it."""
    if ' "' not in line or line.count('"') % 2:
        return None
    cells: list[str] = next(replace(layout, spaced=True).reader([line]))
    return cells if len(cells) == len(layout.header) else None


def _fitted(cells: list[str], layout: Layout, place: str) -> list[str]:
    width = len(layout.header)
    if len(cells) >= width and not "".join(cells[width:]).strip():
        return cells[:width]
    remedy = (
        f"Put quotes around a cell that holds {layout.delimiter!r}."
        if len(cells) > width
        else "Give a cell for each column, empty for a gap, or remove the line."
    )
    start = layout.delimiter.join(cells)[:40]
    raise FormatError(
        f"{place}: {start!r} starts a row of {len(cells)} cell{'s' * (len(cells) > 1)}, but the "
        f"header on line {layout.header_line} has {width}. {remedy}"
    )


def without_padding(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Drops the empty rows that a spreadsheet leaves below its data.

    Any other empty row is a case of which nothing is known, and so is a lone last one.
    """
    held: list[Chunk] = []
    for chunk in chunks:
        end = _end_of_data(chunk.table)
        if end:
            yield from held
            held = []
        yield chunk.rows(0, end)
        if end < len(chunk.table):
            held.append(chunk.rows(end))
    count = sum(len(chunk.table) for chunk in held)
    if not held or held[0].table.num_columns == 1:
        return
    if count == 1:
        yield from held
        return
    warnings.warn(
        f"{held[0].place(0)}: the last {count} rows are empty, and are left out. Write NA in a row "
        "that is a case.",
        PgmWarning,
        stacklevel=2,
    )


def _end_of_data(table: Any) -> int:
    """The number of rows up to the last one that holds anything."""
    if len(table) and _filled(table[-1:]).all():
        return len(table)
    return int(np.max(np.flatnonzero(_filled(table)), initial=-1)) + 1


def _filled(table: Any) -> BoolArray:
    filled = np.zeros(len(table), dtype=bool)
    for column in table.columns:
        filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if filled.all():
            break
    return filled
