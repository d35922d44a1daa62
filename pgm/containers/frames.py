"""The columns of any kind of data frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.containers.cells import as_array, floats, is_a
from pgm.errors import DataError


def columns_of(frame: Any) -> dict[Any, Any] | None:
    """The columns by label, or None if this is not a frame, a dict or a list of dicts."""
    if isinstance(frame, np.ndarray):
        return {name: frame[name] for name in frame.dtype.names} if frame.dtype.names else None
    if isinstance(frame, list | tuple):
        if not frame or not all(map(_is_record, frame)):
            return None
        rows = [row._asdict() if hasattr(row, "_asdict") else row for row in frame]
        names = dict.fromkeys(name for row in rows for name in row.keys())  # noqa: SIM118
        return {name: [row.get(name) for row in rows] for name in names}
    if isinstance(frame, Mapping) and not hasattr(frame, "toarray"):
        return dict(frame)
    if is_a(frame, "pandas", "DataFrame"):
        pairs = list(frame.items())
    elif is_a(frame, "pyarrow", "Table", "RecordBatch"):
        pairs = list(zip(frame.column_names, frame.columns, strict=True))
    elif is_a(frame, "polars", "DataFrame"):
        pairs = list(frame.to_dict().items())
    elif hasattr(frame, "columns"):
        import narwhals

        table = narwhals.from_native(frame, eager_only=True, pass_through=True)
        return columns_of(table.to_arrow()) if isinstance(table, narwhals.DataFrame) else None
    else:
        return None
    columns = dict(pairs)
    if len(columns) < len(pairs):
        twice = next(name for name, column in pairs if columns[name] is not column)
        raise DataError(f"The data have two columns named {twice!r}. Rename or drop one.")
    return columns


def _is_record(row: Any) -> bool:
    if isinstance(row, Mapping) or hasattr(row, "_asdict"):
        return True
    return is_a(row, "pandas", "Series") and not has_plain_index(row)


def row_count(columns: Mapping[Any, Any]) -> int:
    """The length that the columns share."""
    lengths = {name: _length(name, column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns differ in length: {lengths}. Make them equal.")
    return next(iter(lengths.values()), 0)


def _length(name: str, column: Any) -> int:
    if isinstance(column, Mapping | set | frozenset) and not hasattr(column, "toarray"):
        raise DataError(
            f"Column {name!r} is a {type(column).__name__}. Give a list with a cell for each row."
        )
    try:
        return len(as_array(column) if isinstance(column, str | bytes) else column)
    except TypeError:
        if hasattr(column, "toarray"):
            return int(column.shape[0])
        cells = as_array(column, name)
    if not cells.ndim:
        raise DataError(f"Column {name!r} is the single value {column!r}. Give one for each row.")
    return len(cells)


def matrix(columns: Mapping[Any, Any]) -> FloatArray:
    """Columns of one number a row, side by side in new memory."""
    values = np.empty((row_count(columns), len(columns)))
    for position, (name, column) in enumerate(columns.items()):
        cells = floats(name, column)
        if cells.size != len(values):
            raise DataError(f"Column {name!r} has several numbers a row. Give each its own column.")
        values[:, position] = cells.ravel()
    return values


def has_plain_index(value: Any) -> bool:
    """Whether the rows of a pandas object are just 0, 1, 2, ..."""
    return is_plain(value.index)


def is_plain(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def row_labels(value: Any) -> Any:
    """The index of a pandas object, or of the first one in a dict; otherwise None."""
    for part in value.values() if isinstance(value, dict) else [value]:
        if not isinstance(part, np.ndarray) and is_a(part, "pandas", "Series", "DataFrame"):
            return part.index
    return None


def in_row_order(column: Any, labels: Sequence[Any] | None, even_plain: bool = False) -> Any:
    """A pandas column whose index holds these labels in another order, put in theirs.

    Any other column goes by position. So does one whose index is plain and has no name, unless
    `even_plain`.
    """
    index = None if labels is None or isinstance(column, dict) else row_labels(column)
    if index is None or labels is None or len(index) != len(labels) or index is labels:
        return column
    only_counts = not even_plain and index.name is None and is_plain(index)
    if only_counts or not index.is_unique or index.nlevels != getattr(labels, "nlevels", 1):
        return column
    order = index.get_indexer(labels)
    in_place = np.arange(len(order))
    shuffled = (order != in_place).any() and (np.sort(order) == in_place).all()
    return column.iloc[order] if shuffled else column
