"""Arithmetic on many scopes at once.

Scopes are the rows of an integer array, filled out with `PAD`. A table's entries are row-major, so
the last variable of its scope is the fastest.
"""

from collections.abc import Sequence

import numpy as np

from pgm.arrays import Array, BoolArray, IntArray

PAD = -1
NONE: IntArray = np.empty(0, dtype=np.int64)


def stacked(parts: Sequence[IntArray], filler: int = PAD) -> IntArray:
    """The rows of several 2-D arrays, padded on the left to one width of at least 1."""
    width = max([1, *(part.shape[1] for part in parts)])
    rows, end = np.full((sum(map(len, parts)), width), filler), 0
    for part in parts:
        rows[end : end + len(part), width - part.shape[1] :] = part
        end += len(part)
    return rows


def selected(values: IntArray, keep: BoolArray, filler: int = PAD) -> IntArray:
    """The entries of each row that are marked `keep`, in order, padded on the left."""
    counts = keep.sum(axis=1)
    width = max(counts.max(initial=0), 1)
    rows = np.full((len(values), width), filler)
    rows[np.arange(width) >= width - counts[:, None]] = values[keep]
    return rows


def at(values: Array, scopes: IntArray, filler: float) -> Array:
    """Each variable's value, and `filler` for a pad."""
    padded = np.empty(len(values) + 1, dtype=values.dtype)
    padded[:-1], padded[-1] = values, filler
    return np.asarray(padded[scopes])


def bounds(counts: Array) -> IntArray:
    """Where each of some runs starts when they are laid end to end, then the total."""
    ends = np.zeros(len(counts) + 1, dtype=np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=ends[1:])
    return ends


def ranges(starts: IntArray, counts: IntArray) -> IntArray:
    """`counts` numbers from each of `starts`, laid end to end."""
    ends = bounds(counts)
    return np.asarray(np.arange(ends[-1]) + (starts - ends[:-1]).repeat(counts))


def row_major(shapes: IntArray) -> IntArray:
    """The strides of tables with these shapes."""
    strides = np.ones(shapes.shape, dtype=np.int64)
    strides[:, :-1] = shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
    return strides


def matched(variables: IntArray, scopes: IntArray, values: IntArray | int = 1) -> IntArray:
    """For each of `variables`, the value at its place in the same row of `scopes`, or else 0."""
    values = values * (scopes != PAD)
    if variables.size * scopes.shape[1] <= 4096:
        return np.asarray(((variables[..., None] == scopes[:, None]) @ values[..., None])[..., 0])
    found = np.zeros(variables.shape, dtype=np.int64)
    for column in range(scopes.shape[1]):
        found += (variables == scopes[:, column, None]) * values[:, column, None]
    return found


def entry_offsets(shapes: IntArray, strides: IntArray, bases: IntArray) -> IntArray:
    """`base + states @ strides` for each joint state of each shape, laid end to end."""
    owners, offsets = np.arange(len(bases)), bases
    for lengths, steps in zip(shapes.T, strides.T, strict=True):
        counts = lengths[owners]
        owners = owners.repeat(counts)
        offsets = offsets.repeat(counts) + ranges(0 * counts, counts) * steps[owners]
    return offsets


def distinct(scopes: IntArray) -> tuple[IntArray, IntArray]:
    """The different rows in the order of their first use, and each row's number among them."""
    if len(scopes) < 2 or (scopes == scopes[0]).all():
        return scopes[:1], np.zeros(len(scopes), dtype=np.int64)
    order = np.lexsort(scopes.T)
    opens = np.append(True, (scopes[order[1:]] != scopes[order[:-1]]).any(axis=1))
    firsts, numbers = order[opens], np.empty(len(scopes), dtype=np.int64)
    numbers[order] = firsts.argsort().argsort()[np.cumsum(opens) - 1]
    return scopes[np.sort(firsts)], numbers
