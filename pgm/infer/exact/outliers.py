"""A gross outlier's log density, perhaps -1e17, rounds off every ordinary one that is added to it.

Measuring each table from its top mends that, unless the rest of the model overrules the top. Such
tops are removed. Entries that share an outlier with the top are measured again, each summand from
its own. Tables are (entries, rows) logs, divided by `ends`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import UnsupportedError
from pgm.kernels.discrete.instructions import FAR_LOG
from pgm.kernels.discrete.scaling import add_up
from pgm.scopes import NONE

#: Beyond this a logarithm costs others their seventh digit.
_LOST_LOG = 1e9
#: A bound on the relative rounding of a long sum, and the log of a ratio that is negligible.
ROUNDING, _NEGLIGIBLE_LOG = 1e-12, 100.0
_REMEDY = "If a value is a sentinel, such as 999999999, make it a gap (NaN)."


def is_far(total: Any) -> Any:
    """Whether a log total is possible, but so low that rounding may have swamped it."""
    return (total < -FAR_LOG) & (total > -np.inf)


def far_rows(totals: FloatArray) -> IntArray:
    return NONE if add_up(totals) >= -FAR_LOG else np.flatnonzero(is_far(totals))


def subtract_tops(tables: FloatArray, ends: IntArray) -> FloatArray:
    """Measure each table from its top, in place. Returns what each row lost."""
    tops = np.maximum.reduceat(tables, ends[:-1])
    tops[tops == -np.inf] = 0.0
    tables -= tops.repeat(np.diff(ends), axis=0)
    return np.asarray(tops.sum(axis=0))


def may_be_far(tables: FloatArray, ends: IntArray) -> bool:
    """False if no top is far, as the first entry of each table shows."""
    firsts = tables[0] if len(ends) == 2 else tables[ends[:-1]].ravel()
    return add_up(firsts) < -FAR_LOG and bool(firsts.min() < -FAR_LOG)


def unless_cancelled(totals: FloatArray, sizes: FloatArray) -> FloatArray:
    """Sums, or NaN where summands of these total `sizes` have left under three sure digits."""
    return np.where(sizes > 1e11 * np.maximum(np.abs(totals), 1), np.nan, totals)


def break_ties(
    tables: FloatArray,
    ends: IntArray,
    depths: FloatArray,
    ratios: Callable[[IntArray, IntArray], FloatArray],
    first_row: int,
) -> FloatArray:
    """Restore the digits of entries near their tops, which are zero. Returns what each row lost.

    Args:
        depths: What has been subtracted from each row.
        ratios: For some rows, their entries less those at the given (entries, rows) places.
            NaN says that rounding hides one, which is refused.
    """
    shifts, sizes, rows = np.zeros(len(depths)), np.diff(ends), np.flatnonzero(is_far(depths))
    # Rounding may have chosen a top that is itself far below the true one. Each round passes it.
    for _ in range(sizes.max()):
        is_near = tables[:, rows] > depths[rows] / 1024
        is_tied = (np.add.reduceat(is_near, ends[:-1]) > 1).any(axis=0)
        if not len(rows := rows[is_tied]):
            break
        own, places = tables[:, rows], np.arange(len(tables))[:, None]
        tops = np.maximum.reduceat(np.where(own == 0.0, places, 0), ends[:-1])
        tops = np.maximum(tops, ends[:-1, None]).repeat(sizes, axis=0)
        with np.errstate(invalid="ignore", over="ignore"):
            np.copyto(own, ratios(rows, tops), where=is_near[:, is_tied])
        for row in rows[np.isnan(own).any(axis=0)][:1]:
            raise UnsupportedError(
                f"Gross outliers in row {first_row + row} call for different states, and rounding "
                f"hides which are likelier. {_REMEDY}"
            )
        gained = subtract_tops(own, ends)
        tables[:, rows], shifts[rows] = own, shifts[rows] + gained
        rows = rows[gained > FAR_LOG]
    return shifts


def prune(
    tables: FloatArray,
    ends: IntArray,
    best: Callable[[FloatArray], IntArray],
    untie: Callable[[FloatArray], Any],
    row_of: Callable[[int, int], int],
    has_message: bool = False,
) -> FloatArray:
    """As `subtract_tops`, after removing the entries far above the best assignment's.

    Args:
        best: For such tables, the best assignment's (tables, rows) entry within each; -1 where
            nothing is possible.
        untie: Applies `break_ties` to the tables, given its `depths`.
        row_of: The row of the data that a table and a row of `tables` stand for.
        has_message: The first table is a message, whose far entries have lost their differences.

    Raises:
        UnsupportedError: If rounding hides whether a removed entry matters.
    """
    shifts, sizes = np.zeros(tables.shape[1]), np.diff(ends)

    def chosen(logs: FloatArray) -> BoolArray:
        within = np.arange(len(tables)) - ends[:-1].repeat(sizes)
        return np.asarray(best(logs).repeat(sizes, axis=0) == within[:, None])

    # Each round settles the largest outliers, whose rounding hides the smaller ones.
    while True:
        shifts += subtract_tops(tables, ends)
        shifts += untie(shifts)
        is_best = chosen(tables)
        own = np.add.reduceat(np.where(is_best, tables, 0.0), ends[:-1])
        if not (worst := own.min()) < -FAR_LOG:
            return shifts
        rivals = tables > own.repeat(sizes, axis=0) - worst / 1024
        if has_message and own[0, 0] < min(worst / 1024, -_LOST_LOG):
            rivals[: ends[1]] = ~is_best[: ends[1]]
        doubt = _NEGLIGIBLE_LOG - (ROUNDING * own).sum()
        if (tied := rivals & chosen(tables + doubt * rivals)).any():
            if worst >= -_LOST_LOG:
                return shifts
            entry, row = np.argwhere(tied)[0]
            raise _refusal(row_of(int(ends.searchsorted(entry, "right")) - 1, int(row)))
        tables[rivals] = -np.inf


def _refusal(row: int) -> UnsupportedError:
    return UnsupportedError(
        f"A gross outlier in or before row {row} calls for states that the model's zeros and the "
        f"other evidence overrule, and rounding hides which of the rest are likelier. {_REMEDY}"
    )
