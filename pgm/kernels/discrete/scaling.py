"""Between logarithms and scaled weights, for many rows side by side."""

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.discrete.instructions import FAR_LOG
from pgm.kernels.simd import (
    LANES,
    address,
    exp,
    fma,
    load_first,
    log,
    maximum,
    prefetch,
    splat,
    store_first,
)
from pgm.kernels.sums import sum_of


@borrowing_kernel
def exponentiate(logs: FloatArray, ends: IntArray, tables: FloatArray, shifts: FloatArray) -> bool:
    """Write exp(logs) over each table's largest entry in each row, and add its log to `shifts`.

    Both arrays are (entries, rows), and `ends` divides the entries into tables. Returns whether a
    row's shift is then far, though possible.
    """
    source, target, total, rows = address(logs), address(tables), address(shifts), len(shifts)
    for table in range(len(ends) - 1):
        for row in range(0, rows, LANES):
            rest, top = rows - row, splat(-1e300)
            for entry in range(ends[table], ends[table + 1]):
                top = maximum(load_first(source, entry * rows + row, rest), top)
            for entry in range(ends[table], ends[table + 1]):
                at = entry * rows + row
                # The processor follows only a few streams by itself.
                prefetch(source, at + 8 * LANES)
                prefetch(target, at + 8 * LANES)
                store_first(target, at, rest, exp(load_first(source, at, rest) - top))
            store_first(total, row, rest, load_first(total, row, rest) + top)
    for row in range(rows if sum_of(total, rows) < -FAR_LOG else 0):
        if -1e300 < total[row] < -FAR_LOG:
            return True
    return False


@borrowing_kernel
def add_logs(totals: FloatArray, logs: FloatArray) -> None:
    """Add the logarithms of `totals` to `logs`. Those of zeros and subnormals are too high."""
    for row in range(0, len(totals), LANES):
        rest = len(totals) - row
        values = load_first(address(totals), row, rest)
        # The zero keeps a NaN from turning into a number.
        found = fma(values, splat(0.0), log(values))
        store_first(address(logs), row, rest, load_first(address(logs), row, rest) + found)


@borrowing_kernel
def exponentials(logs: FloatArray) -> None:
    """In place. NumPy takes a slow path for minus infinity."""
    for at in range(0, len(logs), LANES):
        rest = len(logs) - at
        store_first(address(logs), at, rest, exp(load_first(address(logs), at, rest)))


@borrowing_kernel
def add_up(values: FloatArray) -> float:
    return sum_of(address(values), len(values))
