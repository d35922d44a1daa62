"""Reads cases from CSV and Parquet files, as people and spreadsheets save them."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pgm.arguments import count_of
from pgm.errors import DataError, PgmWarning
from pgm.formats.tabular_cells import Cells, guessed_types, without_missing
from pgm.formats.tabular_layout import find_layout
from pgm.formats.tabular_names import Columns, folded
from pgm.formats.tabular_numbers import Numbers
from pgm.formats.tabular_rows import Chunk, delimited_chunks, parquet_chunks, without_padding
from pgm.formats.tabular_source import Source, checked_encoding, opened, text_lines
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Variable

Described: TypeAlias = Model | Graph | Iterable[Variable]

#: The size of a chunk, which bounds the memory of a stream however wide the file is.
CHUNK_CELLS = 500_000
#: The header and the separator are looked for in this many lines.
_OPENING_LINES = 100
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Dialect:
    """What the user says of a file; the arguments of `read_data`. The rest is detected."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DataError(f"`decimal` is '.' or ',', not {self.decimal!r}.")
        if self.header_line is not None:
            count_of("header_line", self.header_line, 0)
        words = [self.missing] if np.ndim(self.missing) == 0 else self.missing
        object.__setattr__(self, "missing", tuple(map(str, words)))


def read_data(
    source: Source,
    model: Described | None = None,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
    missing: Sequence[str] = (),
) -> Any:
    """Read a CSV or Parquet file as a `pyarrow.Table`, which every engine and `pgm.em` accept.

    Args:
        source: A path or a binary stream, plain or compressed with gzip, bzip2 or xz.
        model: A model, a graph or some variables. Their columns take the declared spelling of
            names and states, and are checked; other columns stay as they are. With None, a column
            of numbers becomes numbers, and any other stays text.
        delimiter: The separator. By default a comma, semicolon, tab or bar is detected.
        decimal: "." or ",". By default the numbers show it.
        encoding: By default UTF-8, UTF-16 or Windows-1252 is detected.
        header_line: The line of column names, from 1. By default title rows are passed over.
        missing: More words for a gap, beside the empty cell, `NA`, `?`, `N/A`, `NaN` and `NULL`.
            A number matches however it is written. A word that names a state is that state.
    """
    dialect = Dialect(delimiter, decimal, encoding, header_line, missing)
    if model is not None:
        return read_whole(source, model, dialect).table
    with _untyped(source, None, dialect, CHUNK_CELLS) as (chunks, numbers):
        whole = joined(chunks)
        if whole.unit == "row":
            return without_missing(whole.table, dialect.missing)
        return guessed_types(whole, numbers)


def stream_data(
    source: Source, model: Described, *, cells: int = CHUNK_CELLS, **options: Any
) -> Iterator[Any]:
    """Read a file of any size as tables of about `cells` cells. `options` are `read_data`'s."""
    if cells < 1:
        raise DataError(f"`cells` must be at least 1, not {cells}.")
    for chunk in read_chunks(source, model, Dialect(**options), cells):
        if len(chunk.table):
            yield chunk.table


def read_chunks(
    source: Source, model: Described, dialect: Dialect, cells: int = CHUNK_CELLS
) -> Iterator[Chunk]:
    """Typed chunks that know their lines. There is at least one, and any may be empty."""
    columns = _columns(model)
    with _untyped(source, columns, dialect, cells) as (chunks, numbers):
        typer = None
        for chunk in chunks:
            typer = typer or _typer(chunk, columns, numbers, dialect)
            yield typer.typed(chunk)


def read_whole(source: Source, model: Described, dialect: Dialect) -> Chunk:
    """The file as one chunk, so that a number on its last line can settle the decimal mark."""
    columns = _columns(model)
    with _untyped(source, columns, dialect, CHUNK_CELLS) as (chunks, numbers):
        whole = joined(chunks)
        return _typer(whole, columns, numbers, dialect).typed(whole)


def _columns(model: Described) -> Columns:
    variables = model.variables if isinstance(model, Model | Graph) else model
    listed = list(variables) if isinstance(variables, Iterable) else []
    if not listed or not all(isinstance(variable, Variable) for variable in listed):
        raise DataError(f"`model` is a model, a graph or a list of variables, not {model!r}.")
    return Columns(listed)


def _typer(chunk: Chunk, columns: Columns, numbers: Numbers, dialect: Dialect) -> Cells:
    known = columns.variables
    present = {name: known[name] for name in chunk.table.column_names if name in known}
    return Cells(present, numbers, dialect.missing)


@contextmanager
def _untyped(
    source: Source, columns: Columns | None, dialect: Dialect, cells: int
) -> Iterator[tuple[Iterator[Chunk], Numbers]]:
    """The cells as stored, under their final column names, and the reader for their numbers."""
    with ExitStack() as stack:
        file = stack.enter_context(opened(source))
        if file.is_parquet:
            chunks, delimiter, place = parquet_chunks(file, cells), "", file.name
        else:
            text = stack.enter_context(text_lines(file, checked_encoding(file, dialect.encoding)))
            count = _OPENING_LINES + (dialect.header_line or 0)
            opening = [line for _ in range(count) if (line := text.readline())]
            layout = find_layout(
                file.name, opening, columns, dialect.delimiter, dialect.header_line
            )
            text.seek(0)
            chunks = without_padding(delimited_chunks(file, text, layout, cells))
            delimiter, place = layout.delimiter, f"{file.name}, line {layout.header_line}"
        yield _renamed(chunks, columns, place), Numbers(dialect.decimal, delimiter, dialect.missing)


def _renamed(chunks: Iterator[Chunk], columns: Columns | None, place: str) -> Iterator[Chunk]:
    names: list[str] = []
    last = None
    for chunk in chunks:
        names = names or _column_names(chunk.table.column_names, columns, place)
        last = chunk.rows(-1) if len(chunk.table) else last
        yield replace(chunk, table=chunk.table.rename_columns(names))
    if last and names and not (columns and names[0] in columns.variables):
        _warn_of_total(last)


def _warn_of_total(row: Chunk) -> None:
    label = str(row.table[0][0].as_py())
    if folded(label).removesuffix(":") in _TOTALS:
        warnings.warn(
            f"{row.place(0)}: the row {label!r} is read as a case. If it is a sum, remove it.",
            PgmWarning,
            stacklevel=2,
        )


def _column_names(header: list[str], columns: Columns | None, place: str) -> list[str]:
    names = columns.resolve(header, place) if columns else header
    known = columns.variables if columns else {}
    # A first column with no name is an index, as pandas and R write it.
    names = [
        name if name in known else name.strip() or (f"column {at + 1}" if at else "")
        for at, name in enumerate(names)
    ]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{place}: {count} columns are named {name!r}. Rename or remove one.")
    return names


def joined(chunks: Iterable[Chunk]) -> Chunk:
    parts = list(chunks)
    return replace(
        parts[0],
        table=pa.concat_tables([part.table for part in parts]),
        numbers=np.concatenate([part.numbers for part in parts]),
    )
