"""What `pgm predict` and `pgm fit` need to know of a file's rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

import pgm
from pgm.arrays import IntArray
from pgm.errors import nearest_names

if TYPE_CHECKING:
    from pgm.formats.tables.chunks import Chunk

_MAX_LISTED = 10


def _column_names(variable: "pgm.Variable") -> set[str]:
    return {variable.name, *getattr(variable, "column_names", ())}


def model_columns(graph: "pgm.Graph", table: Any) -> dict[str, set[str]]:
    """The table's columns that the model reads, each with the variables that it holds."""
    variables = graph.variables
    known = {name: set[str]() for view in graph.views for name in view.via}
    for variable in variables:
        for name in _column_names(variable):
            known.setdefault(name, set()).add(variable.name)
    for field in table.schema:
        if pa.types.is_nested(field.type) and (members := variables.plate(field.name)):
            known[field.name] = {variables[number].name for number in members}
    return {name: known[name] for name in table.column_names if name in known}


def named_column(chunk: "Chunk", name: str, option: str) -> Any:
    names = chunk.table.column_names
    if name not in names:
        raise pgm.DataError(
            f"{chunk.file.name} has no column {name!r} for {option}. {nearest_names(name, names)}"
        )
    return chunk.table[name]


def sequence_lengths(graph: "pgm.Graph", chunk: "Chunk", column: str | None) -> IntArray | None:
    """The lengths of the runs of equal values in `column`."""
    if column is None:
        return None
    if not graph.is_slice:
        raise pgm.DataError("The model is not a sequence model. Leave out --sequence.")
    cells = named_column(chunk, column, "--sequence").to_pylist()
    labels = np.array(["" if cell is None else str(cell).strip() for cell in cells], dtype=object)
    if (labels == "").any():
        raise pgm.DataError(
            f"{chunk.place(int(np.argmax(labels == '')))}, column {column!r}: the cell is empty. "
            "Name the sequence in every row."
        )
    starts = np.flatnonzero([True, *(labels[1:] != labels[:-1])])[: len(labels)]
    seen = set()
    for start in starts.tolist():
        if labels[start] in seen:
            raise pgm.DataError(
                f"{chunk.place(start)}, column {column!r}: the sequence {labels[start]!r} starts "
                "again. Sort the rows so that each sequence is in one piece."
            )
        seen.add(labels[start])
    return np.diff([*starts, len(labels)])


def places(chunk: "Chunk", rows: IntArray) -> str:
    """Such as `cases.csv, lines 3, 8`."""
    listed = ", ".join(map(str, chunk.numbers[rows[:_MAX_LISTED]]))
    more = " and more" if len(rows) > _MAX_LISTED else ""
    return f"{chunk.file.name}, {chunk.unit}{'s' * (len(rows) > 1)} {listed}{more}"
