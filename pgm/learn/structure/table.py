"""A raw table as variables and encoded data, and as the rows that a search scores."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import Array, BoolArray, IntArray
from pgm.containers.frames import columns_of, row_labels
from pgm.data.columns import column_named, name_of, named_columns
from pgm.data.encoded import GAP, Data
from pgm.data.sequences import read_lengths, read_weights
from pgm.data.variables import Kinds
from pgm.errors import DataError, warn
from pgm.graph.variables import Discrete, Variable
from pgm.learn.structure.scoring import Sample

#: The search keeps a few numbers for each pair of variables.
MAX_VARIABLES = 5000
_NUMBER = re.compile(r"\s*[-+]?\d{1,15}(\.\d*)?\s*")


@dataclass(frozen=True)
class Table:
    """`descriptions` says what each column was taken for."""

    variables: tuple[Variable, ...]
    data: Data
    descriptions: dict[str, str]
    lags: int = 0

    @cached_property
    def nodes(self) -> list[Variable]:
        """The variables, then all of them one step back, and so on."""
        return [v.lagged(lag) if lag else v for lag in range(self.lags + 1) for v in self.variables]

    @cached_property
    def sizes(self) -> IntArray:
        return np.array([v.size if isinstance(v, Discrete) else 0 for v in self.variables])

    def column(self, number: int) -> Array:
        return self.data.codes[number] if self.sizes[number] else self.data.values[number][:, 0]

    def gaps(self, number: int) -> BoolArray:
        column = self.column(number)
        return np.asarray(column == GAP if self.sizes[number] else np.isnan(column))

    @cached_property
    def has_gaps(self) -> BoolArray:
        return np.array([self.gaps(number).any() for number in range(len(self.variables))])

    def sample(self) -> Sample:
        """Each row beside the rows before it. There must be no gaps."""
        data = self.data
        weights = np.ones(data.rows) if data.weights is None else data.weights
        rows = np.flatnonzero((weights > 0) & (data.steps >= self.lags))
        columns = list(map(self.column, range(len(self.variables))))
        if len(rows) < data.rows:
            columns = [own[rows - lag] for lag in range(self.lags + 1) for own in columns]
        sizes = np.tile(self.sizes, self.lags + 1)
        return Sample(sizes, columns, weights[rows], len(sizes) - len(self.sizes))

    def completed(self, columns: Iterable[Array], copies: int) -> "Table":
        """With these columns, in which the data come `copies` times and share their weight."""
        data = self.data
        weights = np.ones(data.rows) if data.weights is None else data.weights
        lengths = None if data.lengths is None else np.tile(data.lengths, copies)
        filled = _encoded(self.sizes, list(columns))
        filled = replace(filled, weights=np.tile(weights / copies, copies), lengths=lengths)
        return replace(self, data=filled)


def _encoded(sizes: IntArray, columns: list[Array]) -> Data:
    codes = np.full((len(columns), len(columns[0])), GAP, dtype=np.int32)
    for number in np.flatnonzero(sizes):
        codes[number] = columns[number]
    return Data(codes, {n: columns[n][:, None] for n in np.flatnonzero(sizes == 0).tolist()})


def read_table(
    frame: Any,
    *,
    discrete: Any = (),
    real: Any = (),
    ignore: Any = (),
    bins: Any = None,
    weights: Any = None,
    lengths: Any = None,
    lags: int = 0,
) -> Table:
    """The arguments are those of `pgm.learn_network`."""
    columns, rows = named_columns(frame)
    if not rows:
        raise DataError("The data have no rows. Give at least two.")
    if lengths is not None and not lags:
        raise DataError("`lengths` cuts the rows into sequences. Give `lags` too, or leave it out.")

    def named(argument: str, given: Any) -> set[str]:
        names = list(map(name_of, [given] if isinstance(given, str | int) else given or ()))
        for name in names:
            column_named(columns, argument, name)
        return set(names)

    if isinstance(bins, Mapping):
        bins = {name_of(name): edges for name, edges in bins.items()}
    measured = named("real", real) | named("bins", bins if isinstance(bins, dict) else ())
    kinds = Kinds(named("discrete", discrete), measured, bins)
    for name in measured & set(kinds.discrete):
        raise DataError(f"`discrete` names {name!r}, and so does `real` or `bins`. Choose one.")
    spent = named("ignore", ignore) | {name for name in (weights, lengths) if isinstance(name, str)}
    shell, labels = Data(np.empty((0, rows), dtype=np.int32)), row_labels(frame)
    if lags:
        sizes, labels = read_lengths(lengths, columns, rows)
        shell = replace(shell, lengths=sizes)
    if weights is not None:
        shell = replace(shell, weights=read_weights(weights, columns, shell, labels))
    by_row = np.ones(rows) if shell.weights is None else shell.weights
    if not by_row[shell.steps >= lags].any():
        raise DataError(
            f"No row has {lags} steps before it and a weight above 0. Lower `lags`."
            if lags
            else "Every weight is 0. Give some row a positive one."
        )
    # The levels of an index label the rows, unless they are asked for.
    own = {*map(name_of, columns_of(frame) or ()), *measured, *kinds.discrete} - spent - {""}
    if len(own) * (lags + 1) > MAX_VARIABLES:
        raise DataError(
            f"The search would have {len(own) * (lags + 1):,} variables, over the limit of "
            f"{MAX_VARIABLES:,}. Choose fewer columns or `lags`."
        )
    found = {name: kinds.read(name, columns[name], by_row) for name in columns if name in own}
    kept = [column for column in found.values() if column.variable]
    left = [f"{name!r} is {c.description}" for name, c in found.items() if not c.variable]
    remedy = "To keep one, list it in `discrete` or `real`."
    if not kept:
        raise DataError(f"No column is left to learn from. {'; '.join(left[:10])}. {remedy}")
    if left:
        more = f"; and so are {len(left) - 10} more" * (len(left) > 10)
        warn(f"{'; '.join(left[:10])}{more}. {remedy}")
    variables = tuple(column.variable for column in kept if column.variable)
    for variable in (v for v in variables if v.name not in kinds.discrete):
        if isinstance(variable, Discrete) and (doubt := _doubt(variable.states)):
            warn(
                f"Column {variable.name!r} has {doubt} If it is right as it is, list it in "
                "`discrete`."
            )
    table = Table(variables, shell, {name: c.description for name, c in found.items()}, lags)
    data = _encoded(table.sizes, [column.cells for column in kept])
    return replace(table, data=replace(data, weights=shell.weights, lengths=shell.lengths))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _doubt(states: Sequence[str]) -> str:
    """What looks like a slip among a column's states, with its remedy. `a` may differ from `A`."""
    spellings: dict[str | float, str] = {}
    for state in states:
        meaning = float(state) if _NUMBER.fullmatch(state) else _folded(state)
        if (first := spellings.setdefault(meaning, state)) != state:
            return f"both {first!r} and {state!r}, which are taken as two states. Spell them alike."
    words = [state for meaning, state in spellings.items() if isinstance(meaning, str)]
    if 0 < len(words) <= len(states) / 10:
        return (
            f"{words[0]!r} among its numbers, so each of its {len(states)} values is taken as a "
            "state. Make that cell a gap, and the column numeric."
        )
    return ""
