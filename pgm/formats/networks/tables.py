"""What every reader does to a table: its axes, its order, its rounding and its size."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from pgm.arrays import FloatArray
from pgm.formats import limits
from pgm.graph.limits import MAX_AXES

#: A row this far from summing to one is taken as rounded.
MAX_ROUNDING = 0.02 + 1e-12
#: How far below zero an entry may lie, as a share of the largest: 1 - sum in single precision.
_NEGATIVE_ROUNDING = 1e-5
#: A table over more variables than this loses its one-state parents, which select nothing.
_MAX_IDLE_AXES = 32

T = TypeVar("T")


def with_axes(scope: Sequence[T], size: Callable[[T], int]) -> list[T]:
    """The variables of a scope, child last, that have an axis in its table."""
    if len(scope) <= _MAX_IDLE_AXES:
        return list(scope)
    return [*(parent for parent in scope[:-1] if size(parent) > 1), scope[-1]]


def without_negative_rounding(rows: FloatArray) -> FloatArray:
    """The rows with zero for each entry that only rounding has taken below it."""
    if rows.min() >= 0:
        return rows
    least = -_NEGATIVE_ROUNDING * np.nan_to_num(rows, posinf=0.0).max(axis=-1, keepdims=True)
    return np.where((rows < 0) & (rows >= least), 0.0, rows)


def rescaled(table: FloatArray) -> FloatArray:
    """A conditional table whose rounded rows sum to one. A row further off is left as it is."""
    table = without_negative_rounding(table)
    totals = table.clip(max=2).sum(axis=-1, keepdims=True)
    return np.asarray(table / np.where(np.abs(totals - 1) <= MAX_ROUNDING, totals, 1.0))


def first_parent_fastest(table: FloatArray) -> FloatArray:
    """A table whose values came in aGrUM's order: the child fastest, and then the first parent."""
    *parents, states = table.shape
    return np.moveaxis(table.reshape(*reversed(parents), states).T, 0, -1)


def oversize(shape: Sequence[int], entries_so_far: int) -> str:
    """The end of a sentence that refuses a table of this shape, or "" if it is within limits."""
    if len(shape) > MAX_AXES:
        return f"has {len(shape)} variables, over the limit of {MAX_AXES}. Split it."
    if entries_so_far + math.prod(shape) > limits.MAX_TABLE_ENTRIES:
        return (
            f"has {math.prod(shape):,} entries, which takes the model over the limit of "
            f"{limits.MAX_TABLE_ENTRIES:,}. Give it fewer parents or states."
        )
    return ""
