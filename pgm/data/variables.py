"""Decides which variable each column of a raw table is."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np

from pgm.arguments import count_of
from pgm.arrays import Array, FloatArray
from pgm.containers.cells import as_array, factorize, floats, is_gap, refuse_times
from pgm.data.columns import categories, declared_categories, state_codes
from pgm.data.encoded import GAP
from pgm.errors import DataError, DataTypeError
from pgm.graph.intervals import interval_names
from pgm.graph.variables import Discrete, Real, Variable

#: Whole numbers with at most this many values are states.
_FEW_VALUES = 12
#: A column of more states than this is no use in a table of probabilities.
MAX_STATES = 1000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|idx|row|nr|no|code|unnamed: 0))$|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Column:
    """A variable with its states (-1 for a gap) or reals (NaN), or else why there is none."""

    description: str
    variable: Variable | None = None
    cells: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Kinds:
    """What the user says of the columns. `bins` is a number, or by column a number or the edges."""

    discrete: Collection[str] = ()
    real: Collection[str] = ()
    bins: int | Mapping[str, Any] | None = None

    def read(self, name: str, column: Any, weights: FloatArray) -> Column:
        if np.ndim(column if hasattr(column, "ndim") else ()) > 1:
            raise DataError(f"Column {name!r} has several numbers a row. Give each its own column.")
        if name in self.real or (isinstance(self.bins, Mapping) and name in self.bins):
            return self._measured(name, column, weights)
        distinct, inverse = factorize(column, name)
        counts = np.bincount(inverse + 1, weights, len(distinct) + 1)[1:]
        used = np.flatnonzero(counts)
        values = [v for v in map(distinct.__getitem__, used.tolist()) if not is_gap(v) and v != ""]
        is_given = np.array([not is_gap(value) and value != "" for value in distinct] + [False])
        rows = float(np.count_nonzero(is_given[inverse]))
        # Weights may stand for many rows, which an identifier would not.
        rows = max(rows, counts[is_given[:-1]].sum()) if len(values) <= 50 else rows
        is_declared = declared_categories(column) is not None
        if not values:
            return Column("left out: it is empty")
        if name not in self.discrete:
            if _is_time(name, values[0]):
                return Column("left out: it holds dates or durations")
            if len(set(values)) == 1:
                return Column("left out: it is constant")
            if not is_declared and all(map(_is_number, set(map(type, values)))):
                if (kind := _numeric_kind(name, floats(name, values), rows)) == "real":
                    return self._measured(name, column, weights)
                if kind == "identifier":
                    return Column("left out: it looks like an identifier")
            elif len(values) == rows > 4 or len(values) > max(rows / 2, 20):
                if 0 < len(words := [*filter(_is_word, values)]) <= len(values) / 10:
                    return Column(f"left out: it has {words[0]!r} among its numbers")
                return Column("left out: it looks like an identifier")
        states = categories(name, column if is_declared else distinct, declared=True)
        if len(states) > MAX_STATES:
            if name in self.discrete:
                raise DataError(
                    f"Column {name!r} has {len(states):,} values, over the limit of "
                    f"{MAX_STATES:,} states. Merge some, or give `bins`."
                )
            return Column(f"left out: it has {len(states):,} different values")
        variable = Discrete(name, states)
        codes = np.append(state_codes(variable, distinct), GAP)[inverse]
        return Column(
            f"discrete, {variable.size} state" + "s" * (variable.size > 1), variable, codes
        )

    def _measured(self, name: str, column: Any, weights: FloatArray) -> Column:
        values = np.array(floats(name, column))
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise DataError(
                f"Column {name!r}, row {row}: {values[row]} is not allowed. Use a finite number, "
                "or leave the cell empty."
            )
        seen = ~np.isnan(values) & (weights > 0)
        if not seen.any() or np.ptp(values[seen]) == 0:
            return Column(f"left out: it is {'constant' if seen.any() else 'empty'}")
        bins = self.bins.get(name) if isinstance(self.bins, Mapping) else self.bins
        if bins is None:
            return Column("real", Real(name), values)
        if as_array(column, name).dtype in (np.float32, np.float16):
            # As a query will read them: 0.7, and not 0.69999999, which is below an edge at 0.7.
            distinct, inverse = factorize(column, name)
            values = np.array(distinct)[inverse]
        if np.ndim(bins):
            edges = floats(f"bins[{name!r}]", bins)
            edges = edges[~np.isinf(edges)]
            if not 0 < len(edges) < MAX_STATES or not (np.diff(edges, prepend=-np.inf) > 0).all():
                raise DataError(f"The edges in `bins` for {name!r} must rise, unlike {bins!r}.")
        else:
            edges = _quantile_edges(values[seen], weights[seen], count_of("bins", bins, 2))
        codes = np.where(np.isnan(values), GAP, edges.searchsorted(values, side="right"))
        variable = Discrete(name, interval_names(edges.tolist()))
        return Column(f"discrete, {variable.size} intervals", variable, codes)


def _is_time(name: str, value: Any) -> bool:
    try:
        refuse_times(name, [value])
    except DataTypeError:
        return True
    return False


def _is_word(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return True
    return False


def _is_number(kind: type) -> bool:
    return kind is not bool and issubclass(kind, Number)


def _numeric_kind(name: str, values: FloatArray, rows: float) -> str:
    """What a column is, by its distinct numbers."""
    is_whole = bool(np.isfinite(values).all() and (values == np.round(values)).all())
    if is_whole and len(values) == rows > 4:
        is_run = np.ptp(values) == len(values) - 1 and (
            rows > _FEW_VALUES or values.min() in (0, 1)
        )
        if is_run or _ID_NAME.search(name):
            return "identifier"
    if is_whole and len(values) > _FEW_VALUES and re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$", name):
        return "identifier"
    is_few = len(values) <= min(_FEW_VALUES, max(rows / 2, 2)) if is_whole else len(values) == 2
    return "discrete" if is_few and np.isfinite(values).all() else "real"


def _quantile_edges(values: FloatArray, weights: FloatArray, bins: int) -> FloatArray:
    """Cuts into about equal shares, each at the roundest number between two values."""
    distinct, inverse = np.unique(values, return_inverse=True)
    shares = np.cumsum(np.bincount(inverse, weights))[:-1] / weights.sum()
    wanted = np.arange(1, min(bins, MAX_STATES)) / min(bins, MAX_STATES)
    cuts = np.unique(np.round(np.interp(wanted, shares, np.arange(len(shares)))).astype(int))
    edges = []
    for low, high in zip(distinct[cuts].tolist(), distinct[cuts + 1].tolist(), strict=True):
        tries = (
            float(f"{at:.{digits}g}") for digits in range(1, 17) for at in (high, (low + high) / 2)
        )
        edges.append(next((edge for edge in tries if low < edge <= high), high))
    return np.array(edges)
