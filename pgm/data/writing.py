"""Puts states and numbers back into a user's columns, in the types that those have."""

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pgm.arrays import Array, IntArray
from pgm.containers.cells import as_array, factorize, is_a, is_gap, objects, spelled_number, whole
from pgm.containers.frames import columns_of
from pgm.data.columns import declared_categories, name_of
from pgm.graph.variables import Discrete


def state_cells(variable: Discrete, column: Any) -> Array:
    """Each state as this column would spell it. In a column of numbers, an interval is a number."""
    declared = declared_categories(column)
    distinct = factorize(column if declared is None else declared, variable.name)[0]
    seen: dict[int | None, list[Any]] = {}
    for cell in distinct:
        if not is_gap(cell) and cell != "":
            seen.setdefault(variable.find(cell), []).append(cell)
    seen.pop(None, None)
    is_text = any(isinstance(own[0], str) for own in seen.values())
    if is_text or (not seen and as_array(column).dtype.kind not in "fiub"):
        cells: list[Any] = list(variable.states)
    elif variable.intervals:
        ends = ([end for end in span[:2] if np.isfinite(end)] for span in variable.intervals)
        cells = list(map(_inside, variable.intervals, ends))
        if _holds_integers(column):
            cells = list(map(_whole_inside, variable.intervals, cells))
    else:
        cells = [_value(variable, state) for state in range(variable.size)]
        if any(isinstance(own[0], bool) for own in seen.values()):
            cells = [bool(cell) if cell in (0, 1) else str(cell) for cell in cells]
    if _holds_integers(column):
        # Rounding would make another state of a fraction.
        cells = [
            s if isinstance(c, float) else c for s, c in zip(variable.states, cells, strict=True)
        ]
    for state, own in seen.items():
        cells[state or 0] = sorted(own, key=None if variable.intervals else str)[len(own) // 2]
    return objects(cells)


def _value(variable: Discrete, state: int) -> Any:
    """A state's number, even beside one such as `3+`."""
    value = variable.values[state]
    if isinstance(value, str):
        with suppress(ValueError):
            number = whole(spelled_number(value))
            if not is_gap(number) and variable.find(number) == state:
                return number
    return value


def _whole_inside(interval: Any, point: float) -> float:
    return next(filter(interval.holds, (round(point), math.floor(point), math.ceil(point))), point)


def _inside(interval: Any, ends: list[float]) -> float:
    middle = sum(ends) / max(len(ends), 1)
    return next((at for at in (middle, middle + 1, middle - 1) if interval.holds(at)), middle)


def with_cells(column: Any, rows: IntArray, cells: Array) -> Any:
    """A copy with these rows replaced. It keeps its type if that can hold them."""
    is_numeric = not any(isinstance(cell, str) for cell in cells)
    if is_numeric and _holds_integers(column):
        cells = objects(map(round, cells))
    if is_a(column, "pandas", "Series"):
        return _with_pandas_cells(column, rows, cells)
    if is_a(column, "pandas", "Index"):
        return _with_pandas_cells(column.to_series(), rows, cells).array
    if isinstance(column, np.ndarray):
        if is_numeric and column.dtype.kind in "fiub":
            with suppress(OverflowError):
                return _put(column.copy(), rows, cells)
        return _put(as_array(column).astype(object), rows, cells)
    is_polars, is_arrow = is_a(column, "polars", "Series"), hasattr(column, "to_pylist")
    listed = column.to_list() if is_polars else column.to_pylist() if is_arrow else list(column)
    for row, cell in zip(rows.tolist(), cells, strict=True):
        listed[row] = cell
    if not is_polars and not is_arrow:
        return listed
    build = sys.modules["polars"].Series if is_polars else sys.modules["pyarrow"].array
    name, dtype = ([column.name], column.dtype) if is_polars else ([], column.type)
    is_blank = len(rows) == len(listed) and (not is_numeric or str(dtype).lower() == "null")
    is_closed = (declared := declared_categories(column)) is not None and {*cells} - {*declared}
    with suppress(TypeError, ValueError, OverflowError):
        return build(*name, listed, None if is_blank or is_closed else dtype)
    kinds = set(map(type, listed))
    kind = str if str in kinds else int if kinds <= {int, type(None)} else float
    return build(*name, [None if is_gap(cell) else kind(whole(cell)) for cell in listed])


def _put(array: Array, rows: IntArray, cells: Array) -> Array:
    array[rows] = cells.reshape(len(rows), *array.shape[1:])
    return array


def _with_pandas_cells(column: Any, rows: IntArray, cells: Array) -> Any:
    pd = sys.modules["pandas"]
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype.name == "category":
        known = set(column.cat.categories)
        column = column.cat.add_categories([c for c in dict.fromkeys(cells) if c not in known])
    elif column.dtype.kind in "fiub" and any(isinstance(cell, str) for cell in cells):
        column = column.astype(object)
    try:
        typed = pd.array(cells.tolist(), dtype=column.dtype)
    except (TypeError, ValueError, OverflowError):
        return _with_pandas_cells(column.astype(object), rows, cells).convert_dtypes()
    column = column.copy()
    column.iloc[rows] = typed
    return column


def _holds_integers(column: Any) -> bool:
    dtype: Any = getattr(column, "dtype", getattr(column, "type", ""))
    is_encoded = is_a(dtype, "pyarrow", "DictionaryType")
    return str(dtype.value_type if is_encoded else dtype).lower().startswith(("int", "uint"))


def with_columns(frame: Any, changed: Mapping[str, Any]) -> Any:
    """A new frame of the same kind, with the columns of these names replaced."""
    if is_a(frame, "pandas", "Series"):
        return with_columns(frame.to_frame(), changed)[frame.name]
    labels = list(columns_of(frame) or ())
    own = {label: changed[name_of(label)] for label in labels if name_of(label) in changed}
    if isinstance(frame, Mapping):
        return {**frame, **own}
    if isinstance(frame, list | tuple):
        rows = [dict(row._asdict() if hasattr(row, "_asdict") else row) for row in frame]
        return [row | {label: own[label][at] for label in own} for at, row in enumerate(rows)]
    if isinstance(frame, np.ndarray):
        fields = [own.get(label, frame[label]) for label in labels]
        kinds = [
            (label, field.dtype, field.shape[1:])
            for label, field in zip(labels, fields, strict=True)
        ]
        return np.asarray(np.rec.fromarrays(fields, np.dtype(kinds)))
    if is_a(frame, "polars", "DataFrame"):
        return frame.with_columns(*own.values())
    is_pandas = is_a(frame, "pandas", "DataFrame")
    frame = frame.copy() if is_pandas else frame
    for label, column in own.items():
        if is_pandas:
            frame.isetitem(labels.index(label), column)
        else:
            frame = frame.set_column(labels.index(label), label, column)
    if is_pandas and (names := changed.keys() - map(name_of, labels)):
        frame.index = _with_levels(frame.index, {name: changed[name] for name in names})
    return frame


def _with_levels(index: Any, changed: Mapping[str, Any]) -> Any:
    levels = [
        changed.get(str(name), index.get_level_values(at)) for at, name in enumerate(index.names)
    ]
    filled = sys.modules["pandas"].MultiIndex.from_arrays(levels, names=index.names)
    return filled if index.nlevels > 1 else filled.get_level_values(0)
