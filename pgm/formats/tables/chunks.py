"""Chunks of rows that know where they came from, and a Parquet file's."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pgm.arrays import IntArray
from pgm.errors import FormatError
from pgm.formats.text import File


@dataclass(frozen=True, eq=False)
class Chunk:
    """Rows of a file. `numbers` holds each one's line, or in Parquet its row, from 1."""

    table: Any
    file: File
    numbers: IntArray
    unit: str = "line"

    def place(self, row: int) -> str:
        return f"{self.file.name}, {self.unit} {self.numbers[row]}"

    def rows(self, start: int, stop: int | None = None) -> "Chunk":
        return replace(self, table=self.table[start:stop], numbers=self.numbers[start:stop])


def joined(chunks: Iterable[Chunk]) -> Chunk:
    parts = list(chunks)
    return replace(
        parts[0],
        table=pa.concat_tables([part.table for part in parts]),
        numbers=np.concatenate([part.numbers for part in parts]),
    )


def is_text(column: Any) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_parquet(file: File) -> bool:
    """Binary metadata follow Parquet's signature, which tells it from a column named PAR1."""
    return re.match(rb"PAR1(?![\t\r\n])[\0-\x1f]", next(file.blocks(), b"")) is not None


def parquet_chunks(file: File, cells: int) -> Iterator[Chunk]:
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
