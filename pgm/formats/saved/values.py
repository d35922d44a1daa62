"""Arrays as JSON, exact to the bit."""

import base64
import math
from typing import Any, TypeVar

import numpy as np

from pgm.arrays import Array

T = TypeVar("T")

_TYPES = {"float64": "<f8", "int64": "<i8", "int32": "<i4", "bool": "?"}
#: Up to this many entries an array is written as numbers, which people can read and compare.
_MAX_LISTED = 1000


def typed(value: object, kind: type[T]) -> T:
    """The value, which must be exactly of this JSON type."""
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def whole(value: object, end: int = 1 << 31) -> int:
    """A whole number from 0 to just below `end`."""
    number = typed(value, int)
    if not 0 <= number < end:
        raise ValueError(f"{number} is not from 0 to {end - 1}")
    return number


def dump_array(array: Array) -> dict[str, Any]:
    kind = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}.get(array.dtype.kind)
    if kind is None:
        raise TypeError(f"an array of {array.dtype} is not numeric")
    if kind == "int64" and array.size > _MAX_LISTED and np.abs(array).max() < 1 << 31:
        kind = "int32"
    entry: dict[str, Any] = {"type": kind, "shape": list(array.shape)}
    if array.size > _MAX_LISTED:
        return entry | {"base64": base64.b64encode(array.astype(_TYPES[kind]).tobytes()).decode()}
    listed = array.ravel().tolist()
    return entry | {"values": [x if math.isfinite(x) else repr(x) for x in listed]}


def load_array(entry: Any) -> Array:
    kind = _TYPES[entry["type"]]
    if "base64" in entry:
        flat = np.frombuffer(base64.b64decode(entry["base64"], validate=True), dtype=kind)
    else:
        allowed = {"f": (float, int, str), "i": (int,), "b": (bool,)}[np.dtype(kind).kind]
        if not set(map(type, typed(entry["values"], list))) <= set(allowed):
            raise TypeError(f"an array of {entry['type']} holds another kind of value")
        flat = np.array(entry["values"], dtype=kind)
    return flat.reshape([whole(size) for size in entry["shape"]])
