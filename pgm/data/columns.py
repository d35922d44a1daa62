"""Reads the columns of any data frame as states, numbers or soft evidence."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.containers.cells import as_array, factorize, floats, is_a, is_gap, refuse_times, whole
from pgm.containers.frames import columns_of, in_row_order, matrix, row_count, row_labels
from pgm.containers.labels import Axis, by_position, labelled
from pgm.data.encoded import GAP
from pgm.errors import DataError, DataTypeError, UnknownNameError, nearest_names
from pgm.graph.axes import axis_of
from pgm.graph.parameters import Parameter
from pgm.graph.variables import Discrete, Variable, Vector

__all__ = [
    "Axis",
    "as_array",
    "axis_of",
    "by_label",
    "categories",
    "columns_of",
    "entries",
    "floats",
    "in_row_order",
    "is_gap",
    "is_soft",
    "matrix",
    "named_columns",
    "numbers",
    "refuse_times",
    "row_count",
    "row_labels",
    "soft_evidence",
    "state_codes",
]  # fmt: skip


def named_columns(frame: Any) -> tuple[dict[str, Any], int]:
    """A frame's columns by name, with the named levels of its index, and its number of rows."""
    if type(frame) is dict and (rows := _rows_of_arrays(frame)) is not None:
        return frame.copy(), rows
    if is_a(frame, "pandas", "Series") and isinstance(frame.name, str):
        frame = frame.to_frame()
    found = columns_of(frame)
    if found is None and not (isinstance(frame, list | tuple) and not frame):
        raise DataTypeError(
            f"Cannot read data from a {type(frame).__name__}. Pass a pandas or Polars frame in "
            "memory, or a dict from variable names to arrays. pgm.read_data(path, model) reads a "
            "file."
        )
    columns = {name_of(key): column for key, column in (found or {}).items()}
    if len(columns) < len(found or ()):
        raise DataError(f"The data have two columns of one name: {list(found or ())}. Drop one.")
    if not isinstance(frame, Mapping):
        index = row_labels(frame)
        for name in () if index is None else index.names:
            if name is not None:
                columns.setdefault(str(name), index.get_level_values(name))
        return columns, len(frame)
    rows = row_count(columns)
    if (index := row_labels(columns)) is not None:
        # As in a frame made of them, so that the order of the keys cannot change the pairs.
        columns = {name: in_row_order(own, index, even_plain=True) for name, own in columns.items()}
    return columns, rows


def _rows_of_arrays(frame: dict[Any, Any]) -> int | None:
    """None unless these are plain arrays of one length, by name, which need no more reading."""
    rows = None
    for name, column in frame.items():
        is_plain = type(name) is str and type(column) is np.ndarray and column.ndim
        if not is_plain or rows not in (None, len(column)):
            return None
        rows = len(column)
    return rows


def name_of(key: Any) -> str:
    return key if type(key) is str else str(getattr(key, "name", key))


def column_named(columns: Mapping[str, Any], argument: str, name: str) -> Any:
    if name not in columns:
        raise DataError(f"`{argument}` names no column: {name!r}. {nearest_names(name, columns)}")
    return columns[name]


def by_label(name: str, given: Any, axes: Sequence[Axis], fill: float | None = None) -> Any:
    """An argument, or a `Parameter`, in the order of these axes if it has labels; else as it is.

    `fill` stands for labels that are left out, which are otherwise refused.
    """
    if isinstance(given, Parameter):
        return given.by_position(axes, f"`{name}`", fill) if given.has_labels else given
    found = labelled(given, name)
    return given if found is None else by_position(found, axes, f"`{name}`", fill)


def numbers(name: str, column: Any) -> FloatArray:
    """A column, or a frame, as (rows, entries) floats in new memory, with NaN for gaps."""
    if type(column) is not np.ndarray and (columns := columns_of(column)) is not None:
        return matrix(columns)
    return _by_row(name, column)


def _by_row(name: str, column: Any) -> FloatArray:
    values = np.array(floats(name, column), order="C", ndmin=1)
    return values.reshape(len(values), math.prod(values.shape[1:]))


def entries(variable: Variable, column: Any) -> FloatArray:
    """As `numbers`, with any labels of the entries read as the variable's, or as its states."""
    fill = 0.0 if isinstance(variable, Discrete) else np.nan
    return _by_row(variable.name, _ordered(variable, column, fill))


def _ordered(variable: Variable, column: Any, fill: float) -> Any:
    """A column that has an entry for each label in each row, with those in the variable's order."""
    if type(column) is np.ndarray and column.dtype != object and not column.dtype.names:
        return column
    owner = f"The data for {variable.name!r}"
    if getattr(column, "variables", None) and isinstance(column, np.ndarray) and column.ndim == 2:
        labels, values = column.variables[-1].states, np.asarray(column)  # type: ignore[attr-defined]
    elif not isinstance(column, list | tuple) and (columns := columns_of(column)) is not None:
        labels, values = list(columns), matrix(columns)
    else:
        is_list = isinstance(column, list | tuple)
        cells = column if is_list else as_array(column, variable.name)
        if not is_list and (cells.dtype != object or cells.ndim != 1):
            return cells
        if not any(
            hasattr(kind, "keys") or hasattr(kind, "states") for kind in set(map(type, cells))
        ):
            return cells
        axis = axis_of(variable)
        return [_cell(cell, axis, f"{owner}, row {row},", fill) for row, cell in enumerate(cells)]
    axis = axis_of(variable)
    if labels == list(range(axis.size)) and is_a(
        getattr(column, "columns", None), "pandas", "RangeIndex"
    ):
        return values
    if len(labels) == 1 and axis.find(labels[0]) is None:
        return values
    places = _cell(dict(zip(labels, range(len(labels)), strict=True)), axis, owner, -1).astype(int)
    if isinstance(variable, Vector) and (places < 0).any():
        raise DataError(
            f"{owner} have no column {axis.labels[places.argmin()]!r}. Add it, empty if it was "
            "never measured."
        )
    return np.column_stack([values, np.full(len(values), fill)])[:, places]


def _cell(cell: Any, axis: Axis, owner: str, fill: float) -> Any:
    found = labelled(cell, owner)
    return cell if found is None else by_position(found, [axis], owner, fill)


def soft_evidence(variable: Discrete, finding: Any) -> FloatArray:
    """A checked likelihood for each state. A state that its labels leave out has weight 0.

    A set of states gives each of them weight 1.
    """
    if isinstance(finding, set | frozenset):
        finding = dict.fromkeys(finding, 1.0)
    if isinstance(finding, Mapping) and not hasattr(finding, "toarray"):
        by_number = {variable.index(state): weight for state, weight in finding.items()}
        given = [by_number.get(state, 0.0) for state in range(variable.size)]
    elif type(finding) in (list, np.ndarray):
        given = finding
    else:
        given = _cell(finding, axis_of(variable), f"Soft evidence on {variable.name!r}", 0.0)
    try:
        weights = np.array(floats(variable.name, given))
    except DataError:
        weights = np.empty(0)
    if weights.size != variable.size or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(
            f"Soft evidence on {variable.name!r} needs {variable.size} finite numbers, none "
            f"negative or NaN: one for each of {list(variable.states)}. Got {finding!r}."
        )
    return weights.ravel()


def is_soft(finding: Any) -> bool:
    """Whether it is several numbers, and not one state."""
    if isinstance(finding, str | bytes):
        return False
    return hasattr(finding, "__len__") and getattr(finding, "ndim", 1) > 0


def discrete_column(variable: Discrete, column: Any) -> Array:
    """(rows,) state numbers, or (rows, states) likelihoods if any row has soft evidence."""
    if not isinstance(column, list | tuple):
        if (columns := columns_of(column)) is not None:
            if len(columns) == 1 and variable.find(*columns) is None:
                return discrete_column(variable, *columns.values())
            return _likelihoods(variable, column)
        if len(shape := getattr(column, "shape", ())) > 1 and math.prod(shape[1:]) > 1:
            return _likelihoods(variable, column)
        if len(shape) > 1 and variable.size > 1:
            return state_codes(variable, column)
    is_list = isinstance(column, list | tuple)
    try:
        if not (is_list and column and is_soft(column[0])):
            return state_codes(variable, column)
    except DataError:
        # Looking for soft evidence only now spares a plain column a pass over its cells.
        if not any(map(is_soft, column if is_list else as_array(column, variable.name))):
            raise
    cells = column if is_list else as_array(column, variable.name)
    if all(isinstance(cell, list | tuple) and len(cell) == 1 for cell in cells):
        return state_codes(variable, [cell[0] for cell in cells])
    codes = state_codes(variable, [None if is_soft(cell) else cell for cell in cells])[:, None]
    weights: FloatArray = ((codes == np.arange(variable.size)) | (codes == GAP)).astype(np.float64)
    for row, cell in enumerate(cells):
        try:
            if is_soft(cell) and not _is_empty(cell):
                weights[row] = soft_evidence(variable, cell)
        except DataError as error:
            raise type(error)(f"Column {variable.name!r}, row {row}: {error}") from None
    return weights


def _is_empty(cell: Any) -> bool:
    parts = as_array(list(cell.values()) if isinstance(cell, Mapping) else cell).ravel()
    return len(parts) > 0 and all(map(is_gap, parts))


def _likelihoods(variable: Discrete, column: Any) -> FloatArray:
    weights = entries(variable, column)
    weights[np.isnan(weights).all(axis=1)] = 1.0
    bad = ~(np.isfinite(weights) & (weights >= 0)).all(axis=1) | (weights.shape[1] != variable.size)
    for row in np.flatnonzero(bad)[:1]:
        try:
            soft_evidence(variable, weights[row].tolist())
        except DataError as error:
            raise DataError(f"Column {variable.name!r}, row {row}: {error}") from None
    return weights


def state_codes(variable: Discrete, column: Any, width: int = 1) -> IntArray:
    """The state number in each cell, or -1 for a gap. A row has `width` cells."""
    is_whole = (
        type(column) is np.ndarray and column.dtype.kind in "iu" and column.size > 8 * variable.size
    )
    if is_whole and column.min() >= 0 and (top := int(column.max())) <= variable.size:
        # Small whole numbers are their own positions, which spares a sort.
        distinct, inverse = list[Any](range(top + 1)), column.ravel()
    else:
        distinct, inverse = factorize(column, variable.name)
    codes = np.full(len(distinct) + 1, GAP, dtype=np.int32)
    unknown = np.zeros(len(codes), dtype=bool)
    for position, value in enumerate(distinct):
        if not is_gap(value):
            found = variable.find(value)
            if found is not None:
                codes[position] = found
            elif not isinstance(value, str) or value:
                unknown[position] = True
    # A categorical column may list categories that no row uses.
    for cell in np.flatnonzero(unknown[inverse])[:1] if unknown.any() else ():
        value = distinct[inverse[cell]]
        refuse_times(variable.name, [value])
        try:
            variable.index(value)
        except UnknownNameError as error:
            place = f"Column {variable.name!r}, row {cell // width}"
            raise UnknownNameError(f"{place}: {error}") from None
    return np.asarray(codes[inverse])


def declared_categories(column: Any) -> Any:
    """Those of a pandas categorical or a Polars Enum. A Polars Categorical's are not its own."""
    own = getattr(getattr(column, "dtype", None), "categories", None)
    return own if hasattr(own, "dtype") else None


def categories(name: str, column: Any, declared: bool = False) -> list[Any]:
    """A column's distinct values, sorted, with whole numbers as ints. Nulls and "" are gaps.

    With `declared`, a pandas categorical or a Polars Enum gives its own list instead.
    """
    own = declared_categories(column) if declared else None
    distinct, inverse = factorize(column if own is None else own, name)
    used, rows = np.unique(inverse, return_index=True)
    found = {}
    for row, position in sorted(zip(rows.tolist(), used.tolist(), strict=True)):
        value = None if position < 0 else whole(distinct[position])
        refuse_times(name, [value])
        if isinstance(value, complex):
            raise DataError(f"Complex data not supported: column {name!r} needs categories.")
        if isinstance(value, float) and math.isinf(value):
            raise DataError(
                f"Column {name!r}, row {row}: {value} is not a category. Leave a gap empty."
            )
        if not is_gap(value) and value != "":
            found[str(value)] = value
    if not found:
        raise DataError(f"Column {name!r} is empty, so it has no categories. Drop it.")
    if own is not None:
        return list(found.values())
    return sorted(
        found.values(), key=lambda value: (type(value).__name__ * _is_other(value), value)
    )


def _is_other(value: Any) -> bool:
    """Numbers sort together, and before all other kinds."""
    return not isinstance(value, int | float)
