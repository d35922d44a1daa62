"""The categories that a column of data holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm_models.base import DataTypeError


def cell_type(X: Any) -> Any:
    """The type to read `X` as: its own, or objects, since NumPy turns NaN among text into text."""
    return None if hasattr(X, "dtype") or hasattr(X, "dtypes") else object


def categories(name: str, cells: NDArray[Any]) -> list[Any]:
    """The distinct values, sorted, with whole numbers as ints. None, NaN and "" are gaps."""
    try:
        distinct = set(cells.tolist()) if cells.dtype == object else np.unique(cells).tolist()
    except TypeError:
        raise DataTypeError(
            f"Column {name!r} holds a list or dict, but each argument must be a string or a number."
        ) from None
    found = {str(value): value for value in map(_plain, distinct) if not is_gap(value)}
    for value in {"inf", "-inf"} & found.keys():
        if isinstance(found[value], float):
            row = cells.tolist().index(found[value])
            raise pgm.DataError(
                f"Column {name!r}, row {row}: {value} is not a category. Leave a gap empty."
            )
    if not found:
        raise pgm.DataError(f"Column {name!r} is empty, so it has no categories. Drop it.")
    return sorted(found.values(), key=lambda value: (isinstance(value, str), value))


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_gap(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value or value == ""
