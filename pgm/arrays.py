"""Array types, and the random generator that every public function accepts."""

import math
from collections.abc import Callable
from ctypes import addressof, c_char
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = "int | np.random.Generator | None"


def filled(shape: Any, value: Any, dtype: Any = float) -> Any:
    """`np.full`, in a third of its time for a small array."""
    array = np.empty(shape, dtype)
    array.fill(value)
    return array


def aligned(*shape: int, make: Callable[[int], FloatArray] = np.zeros) -> FloatArray:
    """An array that starts at a cache line, so that no vector of a kernel straddles two."""
    spare = make(math.prod(shape) + 8)
    return np.ndarray(shape, float, spare, -addressof(c_char.from_buffer(spare.data)) % 64)


def any_entry(flags: BoolArray) -> BoolArray:
    """`flags.any(axis=-1)`, which is several times slower on a short axis."""
    return np.asarray(flags @ filled(flags.shape[-1], True, bool))


def is_moderate(values: FloatArray) -> bool:
    """A quick test that all are finite. It also fails for any beyond about 1e154."""
    return math.isfinite(np.vdot(values, values))


def read_only(array: Array) -> Array:
    """Mark an array that the caller owns as unwritable, and return it."""
    array.flags.writeable = False
    return array


def safe_log(values: Array) -> FloatArray:
    """The natural log, with minus infinity at zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values), dtype=np.float64)


def is_sparse(rows: object) -> bool:
    """Whether an input's values, or a family's `x`, are `SparseRows` and not an array."""
    return not isinstance(rows, np.ndarray)


def non_counts(values: FloatArray) -> BoolArray:
    """Where they are neither gaps nor whole numbers that an int64 holds, from zero up."""
    return (values < 0) | (values > np.floor(values)) | (values >= 2.0**63)


def split_by(numbers: IntArray) -> list[IntArray]:
    """The positions of each different number, the lowest number first."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []


def draw_states(probabilities: FloatArray, rng: np.random.Generator) -> IntArray:
    """One state for each row of (n, states) weights; a state of weight zero is never drawn."""
    cumulative = np.cumsum(probabilities, axis=1)
    thresholds = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
    return np.asarray((cumulative[:, :-1] <= thresholds).sum(axis=1))
