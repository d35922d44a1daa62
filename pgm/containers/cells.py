"""A column of any container as a NumPy array, with NaN or None for every kind of null."""

import datetime
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.errors import DataError, DataTypeError

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.int64}
_NO_LIBRARY = frozenset({np.ndarray, dict, list, tuple, str, int, float, type(None)})


def is_a(value: Any, library: str, *kinds: str) -> bool:
    """`isinstance`, for a library that need not be installed or imported."""
    module = sys.modules.get(library)
    if module is None or type(value) in _NO_LIBRARY:
        return False
    return any(isinstance(value, getattr(module, kind, ())) for kind in kinds)


def is_gap(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def plain(cell: Any) -> Any:
    """One cell as Python's own value."""
    if isinstance(cell, np.ndarray) and not cell.ndim:
        cell = as_array(cell)[()]
    if isinstance(cell, np.float32 | np.float16):
        # The shortest decimal is what was meant: 0.1, not 0.10000000149.
        return float(str(cell))
    if isinstance(cell, np.generic) and not isinstance(cell, _TIMES):
        cell = cell.item()
    elif hasattr(type(cell), "as_py"):
        cell = cell.as_py()
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell


def whole(cell: Any) -> Any:
    """An int for a float that is one."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def spelled_number(text: str) -> int | float:
    """An int if it is written as one, since a float would round a long identifier."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def objects(cells: Iterable[Any]) -> Array:
    """One axis of cells, even if they are lists."""
    return np.fromiter(cells, dtype=object)


def as_array(column: Any, name: str = "") -> Array:
    """The cells, which may be the caller's own memory."""
    if isinstance(column, np.ndarray):
        return _from_numpy(column)
    if isinstance(column, list | tuple):
        try:
            # As objects, because NumPy would turn a NaN among strings into the text "nan".
            return np.array(column, dtype=object)
        except ValueError:
            return objects(column)
    if is_a(column, "polars", "Series"):
        column = _polars_to_arrow(column)
    if is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(column)
    if hasattr(column, "isna") and hasattr(column, "factorize"):
        return _from_pandas(column)
    if is_a(column, "scipy.sparse", "sparray", "spmatrix"):
        raise DataTypeError(
            f"{repr(name) if name else 'This'} is a sparse matrix, but dense data are required. "
            "Pass its `.toarray()`."
        )
    return _from_numpy(np.asarray(column, dtype=None if hasattr(column, "__array__") else object))


def _from_numpy(column: Array) -> Array:
    cells = np.asarray(column)
    if cells.dtype.kind == "T":
        cells = cells.astype(object)
    if type(column) is np.ndarray or not hasattr(column, "mask"):
        return cells
    if cells.dtype.kind in "fmM":
        gap = np.array("nan" if cells.dtype.kind == "f" else "NaT").astype(cells.dtype)
        return np.where(column.mask, gap, cells)
    return np.where(column.mask, np.array(None), cells) if column.mask.any() else cells


def _polars_to_arrow(column: Any) -> Any:
    if str(column.dtype) in ("Object", "Int128", "UInt128"):
        return objects(column.to_list())
    return column.to_arrow()


def _from_arrow(column: Any) -> Array:
    types = sys.modules["pyarrow"].types
    if types.is_dictionary(column.type):
        distinct, inverse = factorize(column)
        return objects([*distinct, None])[inverse]
    exact = types.is_integer(column.type) or types.is_boolean(column.type)
    timed = types.is_timestamp(column.type) or types.is_duration(column.type)
    if types.is_floating(column.type) or timed or (exact and not column.null_count):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return objects(column.to_pylist())


def _from_pandas(column: Any) -> Array:
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column.to_numpy())
    if column.dtype.name == "category":
        distinct, inverse = factorize(column)
        return objects([*distinct, None])[inverse]
    gaps = np.asarray(column.isna())
    if column.dtype.kind in "fiub" and not gaps.any():
        return np.asarray(column.to_numpy())
    if column.dtype.kind == "f" and hasattr(column.dtype, "numpy_dtype"):
        # In its own precision, by which `plain` tells what decimal was meant.
        return np.asarray(column.to_numpy(column.dtype.numpy_dtype, na_value=np.nan))
    return np.where(gaps, np.array(None), objects(column.tolist()))


def factorize(column: Any, name: str = "") -> tuple[list[Any], IntArray]:
    """The distinct values, and each cell's position among them. A gap is a value, or else -1.

    A categorical column may list values that no cell has.
    """
    if is_a(column, "polars", "Series"):
        column = _polars_to_arrow(column)
    if is_a(column, "pyarrow", "Array", "ChunkedArray"):
        types = sys.modules["pyarrow"].types
        if types.is_dictionary(column.type) or "string" in str(column.type).partition("<")[0]:
            return _factorize_arrow(column)
    elif hasattr(column, "factorize") and column.dtype.name in ("category", "str", "string"):
        inverse, distinct = column.factorize()
        return [plain(value) for value in np.asarray(distinct)], inverse
    cells = as_array(column, name).ravel()
    if cells.dtype != object:
        distinct, inverse = np.unique(cells, return_inverse=True)
        exact = cells.dtype.kind in "iubU" or cells.dtype == np.float64
        return distinct.tolist() if exact else list(map(plain, distinct)), inverse
    # Keyed by type too, since True, 1 and 1.0 are equal in Python.
    seen: dict[tuple[type, Any], int] = {}
    listed = [plain(cell) if isinstance(cell, np.ndarray) else cell for cell in cells.tolist()]
    try:
        positions = [seen.setdefault((type(cell), cell), len(seen)) for cell in listed]
    except TypeError:
        raise DataTypeError(
            f"Column {name!r} holds a list or dict, but each argument must be a string or a number."
        ) from None
    return [plain(cell) for _, cell in seen], np.array(positions, dtype=np.intp)


def _factorize_arrow(column: Any) -> tuple[list[Any], IntArray]:
    # Each chunk may have a dictionary of its own, and a null may be an index or an entry.
    seen: dict[Any, int] = {}
    parts = [np.empty(0, dtype=np.intp)]
    for chunk in getattr(column, "chunks", [column]):
        encoded = chunk if hasattr(chunk, "indices") else chunk.dictionary_encode()
        own = [seen.setdefault(value, len(seen)) for value in _from_arrow(encoded.dictionary)]
        indices = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        parts.append(np.array([*own, -1])[indices])
    return list(map(plain, seen)), np.concatenate(parts)


def refuse_times(name: str, cells: Iterable[Any]) -> None:
    """A date has no origin and a duration no unit, so neither is a number yet."""
    for cell in cells:
        timed = isinstance(cell, _TIMES) and type(cell).__name__ != "NaTType"
        if timed or type(cell).__name__ in ("Period", "MonthDayNano"):
            raise DataTypeError(
                f"Column {name!r} holds dates or durations, such as {cell}. Turn them into numbers "
                "in a unit of your choice, as with (dates - start) / np.timedelta64(1, 'D'), or "
                "drop the column."
            )


def floats(name: str, column: Any) -> FloatArray:
    """Numbers in the container's shape, with NaN for gaps. They may be the caller's own memory."""
    cells = as_array(column, name)
    if cells.dtype.kind in "fiub":
        return cells.astype(np.float64, copy=False)
    if cells.dtype.kind == "c":
        raise DataError(f"Complex data not supported: split {name!r} into two real columns.")
    if cells.dtype == object and set(map(type, cells.flat)) <= _PLAIN_NUMBERS:
        try:
            return cells.astype(np.float64)
        except OverflowError:
            pass
    parsed = [
        _entries(name, at * len(cells) // cells.size if cells.ndim else 0, cell)
        for at, cell in enumerate(cells.flat)
    ]
    shape = max((entries.shape for entries in parsed if np.ndim(entries)), default=())
    for row, entries in enumerate(parsed if shape else ()):
        if np.shape(entries) != shape:
            if not np.isnan(entries).all() and not np.size(entries) == math.prod(shape) == 1:
                raise DataError(
                    f"Column {name!r}, row {row}: give {math.prod(shape)} numbers, as in other "
                    "rows."
                )
            parsed[row] = np.full(shape, np.ravel(entries)[0] if np.size(entries) else np.nan)
    return np.array(parsed, dtype=np.float64).reshape(cells.shape + shape)


def _entries(name: str, row: int, cell: Any) -> Any:
    cell = plain(cell)
    if is_gap(cell) or (isinstance(cell, str) and not cell.strip()):
        return np.nan
    refuse_times(name, [cell])
    if isinstance(cell, list | tuple) or hasattr(cell, "__array__") or hasattr(cell, "toarray"):
        return floats(name, cell)
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError) as error:
        kind = DataTypeError if isinstance(error, TypeError) else DataError
        raise kind(
            f"Column {name!r}, row {row}: {cell!r} is not a number. Correct it, or leave it "
            f"empty ({error})."
        ) from None
