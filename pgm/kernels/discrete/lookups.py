"""Tables whose known variables are read from each row."""

from typing import NamedTuple

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.simd import address, shifted


class Lookups(NamedTuple):
    """One row for each table.

    Attributes:
        known: (tables, width, 3) each known variable, its lag and its stride; -1 pads.
        fields: The table's line in the term, its first and end step, its child, and whether that
            is known.
        ends: Where each table's `entries` start, then the total.
        entries: Its place in the log tables for each joint state of the other variables.
    """

    known: IntArray
    fields: IntArray
    ends: IntArray
    entries: IntArray


@borrowing_kernel
def look_up(
    lookups: Lookups,
    codes: IntArray,
    needed: BoolArray,
    steps: IntArray,
    first: int,
    tables: FloatArray,
    lines: FloatArray,
    offsets: IntArray,
    counting: bool,
) -> None:
    """Add the flat `tables` to the (entries, rows) `lines`, for the rows from `first` on.

    If `counting`, add `lines` to `tables` instead. A table whose child is not `needed` is then left
    out, as it always is if that child is known.
    """
    known, fields, ends, entries = lookups
    rows, stride, offset = len(offsets), codes.shape[1], address(offsets)
    for table in range(len(fields)):
        for row in range(rows):
            offset[row] = 0
        for at in range(known.shape[1]):
            variable, lag, step = known[table, at, 0], known[table, at, 1], known[table, at, 2]
            states = shifted(address(codes), max(variable, 0) * stride)
            for row in range(max(lag - first, 0), rows * (variable >= 0)):
                offset[row] += states[first + row - lag] * step
        line, early, late = fields[table, 0], fields[table, 1], fields[table, 2]
        child = fields[table, 3]
        always = child < 0 or not (counting or fields[table, 4])
        for row in range(rows):
            active = early <= address(steps)[row] < late and (always or needed[child, first + row])
            offset[row] = offset[row] if active else -1
        for entry in range(ends[table], ends[table + 1]):
            values = shifted(address(tables), entries[entry])
            target = shifted(address(lines), (line + entry - ends[table]) * rows)
            for row in range(rows):
                if offset[row] >= 0 and counting:
                    values[offset[row]] += target[row]
                elif offset[row] >= 0:
                    target[row] += values[offset[row]]
