"""How rows form cases and sequences: their lengths, their weights, and what is constant in them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.containers.cells import as_array, factorize, floats, is_a
from pgm.containers.frames import columns_of, in_row_order, row_labels
from pgm.data.columns import column_named, named_columns, numbers
from pgm.data.encoded import GAP, Data
from pgm.data.groups import is_blank
from pgm.errors import DataError, warn
from pgm.graph.graph import Graph
from pgm.graph.variables import Discrete

#: The backward pass divides a weight by a probability that may be as low as 1e-261.
_MAX_WEIGHT = 1e40


def sequence_lengths(name: str, column: Any) -> tuple[IntArray, list[Any]]:
    """The lengths and the labels of the sequences, from a column that labels each step."""
    distinct, inverse = factorize(column, name)
    # Equal labels of different types, such as 1 and 1.0, are one.
    seen: dict[Any, int] = {}
    same = [GAP if is_blank(label) else seen.setdefault(label, len(seen)) for label in distinct]
    codes = np.array([*same, GAP])[inverse]
    for row in np.flatnonzero(codes == GAP)[:1]:
        raise DataError(f"Column {name!r}, row {row} is empty. Label every step.")
    starts, labels = np.flatnonzero(np.diff(codes, prepend=GAP)), list(seen)
    for code in np.flatnonzero(np.bincount(codes[starts]) > 1)[:1]:
        raise DataError(
            f"The rows of the sequence {labels[code]!r} are not together. Sort the data by "
            f"{name!r}, and by time within each sequence."
        )
    return np.diff(starts, append=len(codes)), [labels[code] for code in codes[starts].tolist()]


def read_lengths(lengths: Any, columns: Mapping[str, Any], rows: int) -> tuple[IntArray, Any]:
    """Checked lengths, and the sequences' labels if they have any. None is one sequence."""
    if lengths is None:
        return np.array([rows] if rows else [], dtype=np.int64), None
    labels = None
    if isinstance(lengths, str):
        lengths, labels = sequence_lengths(lengths, column_named(columns, "lengths", lengths))
    elif (index := row_labels(lengths)) is not None and index.name in columns:
        # Sizes by group come sorted by label or by count, and not as the rows are.
        labels = sequence_lengths(index.name, columns[index.name])[1]
        lengths = lengths.reindex(labels) if len(labels) == len(index) else lengths
    try:
        is_mask = as_array(lengths).dtype == bool
        given = np.atleast_1d(floats("lengths", lengths))
    except DataError:
        is_mask, given = False, np.zeros(1)
    if given.ndim != 1 or is_mask or not ((given >= 1) & (given == np.floor(given))).all():
        raise DataError(
            f"`lengths` must list whole numbers of at least 1, or name a column, not {lengths!r}."
        )
    if given.sum() != rows:
        raise DataError(
            f"`lengths` add up to {given.sum():.0f}, but the data have {rows} rows. Give the "
            "length of every sequence."
        )
    return given.astype(np.int64), labels


def split_lengths(frame: Any, lengths: Any) -> tuple[Any, Any]:
    """Lengths that name a column, as numbers, and the frame without it. Others stay as they are."""
    name = lengths if isinstance(lengths, str) else getattr(row_labels(lengths), "name", None)
    if name is None:
        return frame, lengths
    own = columns_of(frame)
    columns, rows = ({}, 0) if own is None else named_columns(frame)
    if name is not lengths and (name not in columns or len(lengths) == rows):
        return frame, lengths
    sizes = read_lengths(lengths, columns, rows)[0]
    return {label: column for label, column in (own or {}).items() if str(label) != name}, sizes


def read_weights(weights: Any, columns: Mapping[str, Any], data: Data, labels: Any) -> FloatArray:
    """A checked weight for each row. `labels` are those of the cases or sequences."""
    if isinstance(weights, str):
        by_row = numbers(weights, column_named(columns, "weights", weights)).ravel()
        given = by_row[data.bounds[:-1]]
        if not np.array_equal(np.repeat(given, np.diff(data.bounds)), by_row, equal_nan=True):
            raise DataError(
                f"The weights in column {weights!r} change within a sequence. Give each sequence "
                "one weight."
            )
    else:
        index = row_labels(weights)
        if labels is None and index is not None and index.name in columns:
            # Weights by group come sorted by label, and not as the rows are.
            labels = as_array(columns[index.name], index.name)[data.bounds[:-1]]
        given = numbers("weights", in_row_order(weights, labels)).ravel()
        paired = in_row_order(weights, labels, even_plain=True)
        if paired is not weights and not np.array_equal(
            numbers("weights", paired).ravel(), given, equal_nan=True
        ):
            raise DataError(
                "`weights` has the index 0, 1, 2, and the data have those labels in another order, "
                "so either pairing could be meant. Name the weights' column, or pass `.to_numpy()`."
            )
    cases = len(data.bounds) - 1
    if len(given) != cases:
        unit = "row" if data.lengths is None else "sequence"
        raise DataError(f"`weights` has {len(given)} entries. Give one for each {unit}: {cases}.")
    bad = ~((given >= 0) & (given <= _MAX_WEIGHT))
    if bad.any():
        at = int(np.argmax(bad))
        if _MAX_WEIGHT < given[at] < np.inf:
            raise DataError(
                f"`weights`, row {at}: {given[at]} is above {_MAX_WEIGHT}, so counts could "
                "overflow. Divide all the weights by the largest."
            )
        raise DataError(f"`weights`, row {at}: {given[at]} is not a finite number from 0 up.")
    return given if data.lengths is None else np.repeat(given, data.lengths)


def check_dates(index: Any, lengths: Any) -> None:
    """Rows are steps in their order, so dates in a pandas index must not say otherwise."""
    if not is_a(index, "pandas", "DatetimeIndex", "PeriodIndex") or index.hasnans:
        return
    times, has_periods = index.asi8, is_a(index, "pandas", "PeriodIndex")
    within = np.ones(len(times), dtype=bool)
    within[np.cumsum(read_lengths(lengths, {}, len(times))[0]) - 1] = False
    within = np.flatnonzero(within)
    for row in within[np.diff(times)[within] < 0][:1]:
        raise DataError(
            f"The dates go back from {index[row]} to {index[row + 1]}, at row {row + 1}. Pass "
            "`.sort_index()`, or `lengths` for several sequences, or `.reset_index(drop=True)` to "
            "take the rows as they stand."
        )
    # Days may skip weekends, but no calendar skips a month.
    if has_periods or (index.is_normalized and _is_monthly(index)):
        gaps = np.diff(times if has_periods else 12 * index.year + index.month)[within]
        for row in within[gaps > gaps.min(initial=gaps.max(initial=0))][:1]:
            warn(
                f"The dates skip from {index[row]} to {index[row + 1]}, at row {row + 1}, which is "
                "taken as one step. To make gaps of the missing ones, `reindex` or `asfreq` first."
            )


def _is_monthly(index: Any) -> bool:
    return bool((index.day == 1).all() or (index.day == index.days_in_month).all())


def _has_constants(graph: Graph) -> bool:
    return any(variable.constant for variable in graph.variables.prototypes)


def spread_constants(graph: Graph, data: Data) -> Data:
    """Copy a constant variable's value, wherever it is given, to every step of its sequence."""
    if not data.rows or not graph.kept.get(spread_constants, lambda: _has_constants(graph)):
        return data
    codes, values = data.codes.copy(), dict(data.values)
    for number, variable in enumerate(graph.variables):
        if not variable.constant or not (isinstance(variable, Discrete) or number in values):
            continue
        cells = values.get(number, np.where(codes[number] < 0, np.nan, codes[number])[:, None])
        spread = np.repeat(np.fmax.reduceat(cells, data.bounds[:-1]), np.diff(data.bounds), axis=0)
        if (cells < spread).any():
            raise DataError(
                f"Column {variable.name!r}, row {np.argwhere(cells < spread)[0, 0]}: it is "
                "declared constant, but changes within this sequence. Check `lengths`."
            )
        if number in values:
            values[number] = spread
        else:
            codes[number] = np.nan_to_num(spread[:, 0], nan=GAP)
    return replace(data, codes=codes, values=values)
