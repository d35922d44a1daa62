"""Reads cases from CSV and Parquet files, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pgm.arguments import count_of
from pgm.data.names import mark_as_warned
from pgm.errors import DataError
from pgm.formats.tables.cells import Cells, guessed_types, with_labels, without_missing
from pgm.formats.tables.chunks import Chunk, is_parquet, joined, parquet_chunks
from pgm.formats.tables.delimited import lines
from pgm.formats.tables.footer import without_footer
from pgm.formats.tables.header import find_header
from pgm.formats.tables.names import Columns
from pgm.formats.tables.numbers import Numbers
from pgm.formats.tables.sums import without_sums
from pgm.formats.text import PathOrStream, opened
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Plate, Variable

Described: TypeAlias = Model | Graph | Iterable[Variable | Plate]

#: The size of a chunk, which bounds the memory of a stream however wide the file is.
CHUNK_CELLS = 500_000
#: The header and the separator are looked for in this many lines.
_OPENING_LINES = 100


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
        if self.delimiter is not None and not (
            isinstance(self.delimiter, str) and re.fullmatch(r'[^"\r\n\0]', self.delimiter)
        ):
            raise DataError(f"`delimiter` is one character such as ';', not {self.delimiter!r}.")
        if self.header_line is not None:
            count_of("header_line", self.header_line, 0)
        words = [self.missing] if np.ndim(self.missing) == 0 else self.missing
        object.__setattr__(self, "missing", tuple(map(str, words)))


def read_data(
    source: PathOrStream,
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
        source: A path or a binary stream, plain or compressed with gzip, bzip2, xz or Zstandard.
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
        [whole] = without_sums(
            [replace(whole, table=guessed_types(whole, numbers, dialect.missing))], {}
        )
        return whole.table


def stream_data(
    source: PathOrStream, model: Described, *, cells: int = CHUNK_CELLS, **options: Any
) -> Iterator[Any]:
    """Read a file of any size as tables of about `cells` cells. `options` are `read_data`'s."""
    if cells < 1:
        raise DataError(f"`cells` must be at least 1, not {cells}.")
    for chunk in read_chunks(source, model, Dialect(**options), cells):
        if len(chunk.table):
            yield chunk.table


def read_chunks(
    source: PathOrStream, model: Described, dialect: Dialect, cells: int = CHUNK_CELLS
) -> Iterator[Chunk]:
    """Typed chunks that know their lines. There is at least one, and any may be empty."""
    columns = _columns(model)
    with _untyped(source, columns, dialect, cells) as (chunks, numbers):
        yield from without_sums(_typed(chunks, columns, numbers, dialect), columns.variables)


def read_whole(source: PathOrStream, model: Described, dialect: Dialect) -> Chunk:
    """The file as one chunk, so that a number on its last line can settle the decimal mark."""
    columns = _columns(model)
    with _untyped(source, columns, dialect, CHUNK_CELLS) as (chunks, numbers):
        [whole] = without_sums(
            _typed([joined(chunks)], columns, numbers, dialect), columns.variables
        )
        return whole


def _columns(model: Described) -> Columns:
    graph = model.graph if isinstance(model, Model) else model
    variables = graph.variables.groups if isinstance(graph, Graph) else graph
    listed = list(variables) if isinstance(variables, Iterable) else []
    if not listed or not all(isinstance(variable, Variable | Plate) for variable in listed):
        raise DataError(f"`model` is a model, a graph or a list of variables, not {model!r}.")
    views = graph.views if isinstance(graph, Graph) else ()
    return Columns(listed, (name for view in views for name in view.via))


def _typed(
    chunks: Iterable[Chunk], columns: Columns, numbers: Numbers, dialect: Dialect
) -> Iterator[Chunk]:
    known, cells = columns.variables, None
    for chunk in chunks:
        if cells is None:
            present = {name: known[name] for name in chunk.table.column_names if name in known}
            cells = Cells(present, numbers, dialect.missing)
        typed = with_labels(cells.typed(chunk), columns.labels - known.keys(), dialect.missing)
        mark_as_warned(typed.table, columns.slips)
        yield typed


@contextmanager
def _untyped(
    source: PathOrStream, columns: Columns | None, dialect: Dialect, cells: int
) -> Iterator[tuple[Iterator[Chunk], Numbers]]:
    """The cells as stored, under their final column names, and the reader for their numbers."""
    with opened(source) as file:
        if is_parquet(file):
            chunks, delimiter, place = parquet_chunks(file, cells), "", file.name
        else:
            text = lines(file, dialect.encoding)
            opening = list(islice(text, _OPENING_LINES + (dialect.header_line or 0)))
            reader, header = find_header(
                file.name, opening, columns, dialect.delimiter, dialect.header_line
            )
            chunks = reader.chunks(file, chain(opening, text), header.cells, header.line, cells)
            delimiter, place = reader.delimiter, f"{file.name}, line {header.line}"
        first = next(chunks)
        names = _column_names(first.table.schema, columns, place)
        named = (replace(c, table=c.table.rename_columns(names)) for c in chain([first], chunks))
        numbers = Numbers(dialect.decimal, delimiter, dialect.missing)
        yield without_footer(named, columns.variables if columns else {}), numbers


def _column_names(schema: Any, columns: Columns | None, place: str) -> list[str]:
    lists = [field.name for field in schema if pa.types.is_nested(field.type)]
    names = columns.resolve(schema.names, place, lists) if columns else schema.names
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
