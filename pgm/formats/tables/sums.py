"""Finds a row of sums that has no label, by its numbers."""

from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm.arrays import FloatArray
from pgm.errors import DataError
from pgm.formats.tables.chunks import Chunk, is_text

#: A row of sums may have others below it, as of means.
_LAST_ROWS = 4
#: Sums are refused once their agreement by chance has odds of about ten to the minus this.
_UNLIKELY = 4.0


def without_sums(chunks: Iterable[Chunk], variables: Collection[str]) -> Iterator[Chunk]:
    """Passes typed chunks on, and refuses a text file that ends in the sums of its columns."""
    earlier, last = None, None
    for chunk in chunks:
        if chunk.unit == "line" and len(chunk.table):
            values = _numbers(chunk)
            if last is not None:
                earlier = _summary(last[1], earlier)
            last = chunk, values
        yield chunk
    if last is None or not last[1].size:
        return
    chunk, values = last
    for row in range(max(len(values) - _LAST_ROWS, 0), len(values)):
        if _are_sums(values[row], _summary(values[:row], earlier), chunk, row, variables):
            raise DataError(
                f"{chunk.place(row)}: the row holds the sums of those above, so it looks like a "
                "summary. Remove it, or if it is a case, pass the data as a frame or as Parquet."
            )


def _numbers(chunk: Chunk) -> FloatArray:
    """The (rows, numeric columns) values."""
    columns = [c for c in chunk.table.columns if c.type in (pa.float64(), pa.int64())]
    return np.array([c.to_numpy() for c in columns], float).reshape(-1, len(chunk.table)).T


def _summary(values: FloatArray, earlier: FloatArray | None) -> FloatArray:
    """Each column's sum, its largest magnitude, and how many of its values are not zero."""
    total, top, count = np.zeros((3, values.shape[1])) if earlier is None else earlier
    values = np.nan_to_num(values)
    with np.errstate(over="ignore", invalid="ignore"):
        total = total + values.sum(axis=0)
    top = np.maximum(top, np.abs(values).max(axis=0, initial=0))
    return np.array([total, top, count + (values != 0).sum(axis=0)])


def _are_sums(
    cells: FloatArray, above: FloatArray, chunk: Chunk, row: int, variables: Collection[str]
) -> bool:
    """Whether cells equal the sums above them, and hardly by chance, as 3 may below 1 and 2."""
    odds, matches = 0.0, 0
    for cell, total, top, count in zip(cells.tolist(), *above.tolist(), strict=True):
        # A spreadsheet adds unrounded numbers, which can be allowed for if no case is near the sum.
        if (
            count > 1
            and cell
            and abs(cell - total) <= abs(cell) * (1e-2 if abs(cell) > 5 * top else 1e-9)
        ):
            digits = len(Decimal(f"{cell:.12g}").normalize().as_tuple().digits)
            odds += max(abs(cell) / top - 2, 0) + digits * (count > 2)
            matches += 1
    if not matches or 2 * matches < np.count_nonzero(np.nan_to_num(cells)):
        return False
    if _lacks_its_label(chunk, row):
        # A variable may have a gap in a case, so that is a weaker sign.
        odds += _UNLIKELY / (2 if chunk.table.column_names[0] in variables else 1)
    return odds >= _UNLIKELY


def _lacks_its_label(chunk: Chunk, row: int) -> bool:
    """Whether the first column has text in every case above, but none in this row."""
    if not is_text(labels := chunk.table.column(0)):
        return False
    words = pc.utf8_trim_whitespace(labels.cast(pa.string()))
    filled = pc.not_equal(words, "").fill_null(False).to_numpy()
    # An empty row or two may set the sums apart.
    return bool(filled[: max(row - 2, 1)].all() and not filled[row])
