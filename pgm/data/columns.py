"""Reads the columns of any data frame, or of a dict of arrays, as states and numbers."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.data.encoded import GAP
from pgm.errors import DataError, UnknownNameError
from pgm.graph.variables import Discrete


def named_columns(frame: Any) -> tuple[dict[str, Any], int]:
    """A frame's columns by name, and its number of rows."""
    if isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        columns = {name: [row.get(name) for row in frame] for name in names}
        return {_name(name): column for name, column in columns.items()}, len(frame)
    if isinstance(frame, Mapping):
        columns = {_name(name): column for name, column in frame.items()}
        lengths = {name: _length(name, column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The columns differ in length: {lengths}. Make them equal.")
        return columns, next(iter(lengths.values()), 0)
    if _is_pandas(frame, "DataFrame"):
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise DataError(f"The data have two columns named {twice!r}. Rename or drop one.")
        return {str(name): column for name, column in frame.items()}, len(frame)
    import narwhals

    table = narwhals.from_native(frame, eager_only=True, pass_through=True)
    if not isinstance(table, narwhals.DataFrame):
        raise DataError(
            f"Cannot read data from a {type(frame).__name__}. Pass a pandas or Polars frame, or a "
            "dict from variable names to arrays. pgm.read_data(path, model) reads a file."
        )
    return {name: table[name] for name in table.columns}, len(table)


def state_codes(variable: Discrete, column: Any) -> IntArray:
    """The state number in each cell, or -1 for a gap."""
    distinct, inverse = _factorize(column)
    codes = np.full(len(distinct) + 1, GAP, dtype=np.int32)
    for position, value in enumerate(distinct):
        if is_gap(value) or (isinstance(value, str) and not value and "" not in variable.states):
            continue
        try:
            codes[position] = variable.index(value)
        except UnknownNameError as error:
            # A categorical column may list categories that no row uses.
            for row in np.flatnonzero(inverse == position)[:1]:
                raise UnknownNameError(f"Column {variable.name!r}, row {row}: {error}") from None
    return codes[inverse]


def numbers(name: str, column: Any) -> FloatArray:
    """A column as (rows, entries) floats, with NaN for gaps."""
    cells = as_array(column)
    try:
        values = np.asarray(cells, dtype=np.float64) if cells.dtype.kind != "c" else None
    except (TypeError, ValueError):
        values = None
    if values is None:
        values = _numbers_by_cell(name, cells)
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def as_array(column: Any) -> Array:
    if isinstance(column, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(column), None, column.data.astype(object))  # type: ignore[call-overload,no-any-return]
    if hasattr(column, "to_numpy"):
        return np.asarray(column.to_numpy())
    # As objects, because NumPy would turn a NaN among strings into the text "nan".
    return column if isinstance(column, np.ndarray) else np.array(column, dtype=object)


def is_gap(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _numbers_by_cell(name: str, cells: Array) -> FloatArray:
    parsed = []
    for row, cell in enumerate(cells.tolist()):
        try:
            listed = cell if isinstance(cell, list | tuple | np.ndarray) else [cell]
            parsed.append([np.nan if is_gap(entry) else float(entry) for entry in listed])
        except (TypeError, ValueError):
            raise DataError(
                f"Column {name!r}, row {row}: {cell!r} is not a number. Correct it, or leave it "
                "empty."
            ) from None
    width = max(map(len, parsed), default=1)
    for row, entries in enumerate(parsed):
        if len(entries) != width and not np.isnan(entries).all():
            raise DataError(f"Column {name!r}, row {row}: give {width} numbers, as in other rows.")
    return np.array([entries if len(entries) == width else [np.nan] * width for entries in parsed])


def _factorize(column: Any) -> tuple[list[Any], IntArray]:
    """The distinct values, and each cell's position among them; a gap may be -1."""
    if _is_pandas(column, "Series"):
        inverse, distinct = column.factorize()
        return distinct.tolist(), inverse
    if hasattr(column, "replace_strict") and hasattr(column, "to_arrow"):
        cells = column.to_arrow()
        cells = cells.combine_chunks() if hasattr(cells, "combine_chunks") else cells
        encoded = cells.dictionary_encode()
        inverse = encoded.indices.cast("int64").fill_null(GAP).to_numpy()
        return encoded.dictionary.to_pylist(), inverse
    cells = as_array(column).ravel()
    if cells.dtype != object:
        distinct, inverse = np.unique(cells, return_inverse=True)
        return distinct.tolist(), inverse
    # Keyed by type too, since True, 1 and 1.0 are equal in Python.
    seen: dict[tuple[type, Any], int] = {}
    inverse = np.array([seen.setdefault((type(cell), cell), len(seen)) for cell in cells], int)
    return [cell for _, cell in seen], inverse


def _is_pandas(value: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _name(key: Any) -> str:
    return str(getattr(key, "name", key))


def _length(name: str, column: Any) -> int:
    if isinstance(column, str) or not hasattr(column, "__len__"):
        raise DataError(f"Column {name!r} is the single value {column!r}. Give one for each row.")
    return len(column)
