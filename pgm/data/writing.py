"""Puts states and numbers back into a user's columns, in the types that those have."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm.arrays import Array, IntArray
from pgm.containers.cells import as_array, factorize, is_a, is_gap, objects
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
    else:
        is_boolean = any(isinstance(own[0], bool) for own in seen.values())
        cells = [bool(v) if is_boolean and v in (0, 1) else v for v in variable.values]
    for state, own in seen.items():
        cells[state or 0] = sorted(own, key=None if variable.intervals else str)[len(own) // 2]
    return objects(cells)


def _inside(interval: Any, ends: list[float]) -> float:
    middle = sum(ends) / max(len(ends), 1)
    return next((at for at in (middle, middle + 1, middle - 1) if interval.holds(at)), middle)


def with_cells(column: Any, rows: IntArray, cells: Array) -> Any:
    """A copy with these rows replaced. It keeps its type if that can hold them."""
    is_numeric = not any(isinstance(cell, str) for cell in cells)
    if is_numeric and _holds_integers(column):
        cells = objects(map(round, cells))
    if is_a(column, "pandas", "Series"):
        if column.dtype.name == "category":
            known = set(column.cat.categories)
            column = column.cat.add_categories([c for c in dict.fromkeys(cells) if c not in known])
        elif not is_numeric and column.dtype.kind in "fiub":
            column = column.astype(object)
        column = column.copy()
        column.iloc[rows] = sys.modules["pandas"].array(cells.tolist(), dtype=column.dtype)
        return column
    if isinstance(column, np.ndarray):
        keeps = is_numeric and column.dtype.kind in "fiub"
        column = column.copy() if keeps else as_array(column).astype(object)
        column[rows] = cells.reshape(len(rows), *column.shape[1:])
        return column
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
    return build(*name, listed, None if is_blank or is_closed else dtype)


def _holds_integers(column: Any) -> bool:
    dtype = getattr(column, "dtype", getattr(column, "type", ""))
    return str(dtype).lower().startswith(("int", "uint"))


def with_columns(frame: Any, changed: Mapping[str, Any]) -> Any:
    """A new frame of the same kind, with the columns of these names replaced."""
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
    return frame
