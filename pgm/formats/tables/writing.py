"""Writes tables as CSV in which text stays text, or as Parquet."""

import gzip
from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from pgm.errors import FormatError

#: What a spreadsheet would evaluate, and of that, the signed numbers and bare signs that are safe.
_FORMULA = r"(?s)^\s*[-+=@]."
_HARMLESS = r"^\s*([-+][\d\s.,]*([eE][-+]?\d+)?%?|[-+]+)\s*$"
#: A name with one of these endings promises another program a file that is not CSV.
_NOT_WRITTEN = (
    *(".xlsx", ".xlsm", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".xml", ".html"),
    *(".feather", ".arrow", ".npy", ".npz", ".pkl", ".h5", ".parquet.gz", ".pq.gz"),
    *(".bif", ".net", ".uai", ".xdsl", ".xmlbif", ".pgm"),
    *(".bz2", ".xz", ".zst", ".zip"),
)


def write_tables(tables: Iterable[Any], stream: IO[bytes], name: str, verbatim: bool) -> None:
    """Write like tables, at least one, in the format that `name` ends in; CSV by default.

    Unless `verbatim`, an apostrophe goes before CSV text that a spreadsheet would evaluate.
    """
    tables, ending = iter(tables), name.lower()
    if ending.endswith(_NOT_WRITTEN) or ending.removesuffix(".gz").endswith(_NOT_WRITTEN):
        raise FormatError(
            f"Cannot write rows in the format of {name}. End the name in .csv, .tsv, .csv.gz or "
            ".parquet."
        )
    first = next(tables)
    tables = chain([first], tables)
    if ending.endswith((".parquet", ".pq")):
        import pyarrow.parquet as parquet

        with parquet.ParquetWriter(stream, first.schema) as writer:
            for table in tables:
                writer.write_table(table)
        return
    delimiter = "\t" if ending.removesuffix(".gz").endswith(".tsv") else ","
    header = pa.table([[name] for name in first.column_names], names=first.column_names)
    blocks = (_lines(table, delimiter, verbatim) for table in chain([header], tables))
    if ending.endswith(".gz"):
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as packed:
            packed.writelines(blocks)
    else:
        stream.writelines(blocks)


def _lines(table: Any, delimiter: str, verbatim: bool) -> bytes:
    if not len(table):
        return b""
    cells = [
        _cells(name, column.combine_chunks(), delimiter, verbatim).fill_null("")
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    lines = pc.binary_join_element_wise(*cells, delimiter)
    # Other readers skip a blank line, which would lose a one-column row that is a gap.
    lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _cells(name: str, column: Any, delimiter: str, verbatim: bool) -> Any:
    if pa.types.is_dictionary(column.type):
        return _cells(name, column.dictionary, delimiter, verbatim).take(column.indices)
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        raise FormatError(
            f"CSV cannot hold the column {name!r}, of {column.type}. Write a .parquet file."
        ) from None
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    if not verbatim:
        formula = pc.and_not(
            pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _HARMLESS)
        )
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'["\r\n{delimiter}]'), quoted, text)
