"""Data as the engines see it: numbers, by variable number."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, any_entry
from pgm.data.groups import Groups
from pgm.graph.timing import FOREVER
from pgm.scopes import bounds

GAP = -1


class Values(Mapping[int, FloatArray]):
    """(rows, dim) arrays by variable number, of which those of a plate are one array.

    Attributes:
        blocks: (members, rows, dim) arrays, by the number of the first member.
    """

    def __init__(self, blocks: Mapping[int, FloatArray]) -> None:
        self.blocks, self._firsts = blocks, sorted(blocks)

    def first_of(self, variable: int) -> int | None:
        """The key of the block that holds a variable."""
        first = self._firsts[bisect_right(self._firsts, variable) - 1] if self._firsts else None
        return (
            None if first is None or not 0 <= variable - first < len(self.blocks[first]) else first
        )

    def __getitem__(self, variable: int) -> FloatArray:
        if (first := self.first_of(variable)) is None:
            raise KeyError(variable)
        return np.asarray(self.blocks[first][variable - first])

    def __iter__(self) -> Iterator[int]:
        return (n for first, own in self.blocks.items() for n in range(first, first + len(own)))

    def __len__(self) -> int:
        return sum(map(len, self.blocks.values()))


class Likelihoods(Mapping[int, FloatArray]):
    """Soft evidence on like variables, as one (variables, rows, states) array of `weights`."""

    def __init__(self, numbers: list[int], weights: FloatArray) -> None:
        self._numbers, self.weights = numbers, weights

    @cached_property
    def _each(self) -> dict[int, FloatArray]:
        return dict(zip(self._numbers, self.weights, strict=True))

    def __getitem__(self, variable: int) -> FloatArray:
        return self._each[variable]

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


def by_block(
    values: Mapping[int, FloatArray], change: Callable[[FloatArray], FloatArray]
) -> Mapping[int, FloatArray]:
    """Apply a function that keeps any axes before (rows, dim)."""
    if isinstance(values, Values):
        return Values({first: change(block) for first, block in values.blocks.items()})
    return {variable: change(value) for variable, value in values.items()}


@dataclass(frozen=True, eq=False)
class Data:
    """Encoded cases, or the steps of sequences laid end to end. `pgm.encode` makes it.

    Attributes:
        codes: (variables, rows) int32 state numbers; -1 for a gap, or if not discrete.
        values: (rows, dim) arrays with NaN for gaps. A variable that is never seen is absent.
        likelihoods: (rows, states) soft evidence.
        weights: (rows,) row weights, the same along a sequence. None means 1.
        lengths: The sequences' lengths. None means that each row is a case.
        groups: For a grouped graph, those of the rows. They are then all one case.
    """

    codes: IntArray
    values: Mapping[int, FloatArray] = field(default_factory=dict)
    likelihoods: Mapping[int, FloatArray] = field(default_factory=dict)
    weights: FloatArray | None = None
    lengths: IntArray | None = None
    groups: Groups | None = None

    @property
    def rows(self) -> int:
        return int(self.codes.shape[1])

    @cached_property
    def bounds(self) -> IntArray:
        """The first row of each case or sequence, then the number of rows."""
        if self.lengths is None:
            return np.arange(0, self.rows + 1, max(self.rows, 1) if self.groups else 1)
        return np.array([0, self.rows]) if len(self.lengths) == 1 else bounds(self.lengths)

    @cached_property
    def steps(self) -> IntArray:
        """Each row's position in its sequence."""
        if self.lengths is None:
            return np.zeros(self.rows, dtype=np.int64)
        rows = np.arange(self.rows)
        return rows if len(self.lengths) == 1 else rows - self.bounds[:-1].repeat(self.lengths)

    @property
    def total_weight(self) -> float:
        """The weighted number of cases or sequences."""
        if self.weights is None:
            return float(len(self.bounds) - 1)
        return float(self.weights[self.bounds[:-1]].sum())

    def all_likelihoods(self) -> FloatArray:
        """The soft evidence, end to end."""
        soft = self.likelihoods
        parts = [soft.weights] if isinstance(soft, Likelihoods) else soft.values()
        return np.concatenate([np.empty(0), *parts], axis=None)

    def cases(self, first: int, end: int) -> "Data":
        """A view of a run of cases or sequences."""
        rows = slice(self.bounds[first], self.bounds[end])
        return Data(
            self.codes[:, rows],
            by_block(self.values, lambda value: value[..., rows, :]),
            {variable: value[rows] for variable, value in self.likelihoods.items()},
            None if self.weights is None else self.weights[rows],
            None if self.lengths is None else self.lengths[first:end],
            self.groups and self.groups.take(rows),
        )

    def followed_by(self, other: "Data") -> "Data":
        """The rows of both, as unweighted cases."""

        def joined(ours: Mapping[int, FloatArray], theirs: Any, filler: float) -> dict[int, Array]:
            return {
                variable: np.concatenate(
                    [
                        part.get(variable, np.broadcast_to(filler, (rows, value.shape[1])))
                        for part, rows in ((ours, self.rows), (theirs, other.rows))
                    ]
                )
                for variable, value in {**ours, **theirs}.items()
            }

        return Data(
            np.concatenate([self.codes, other.codes], axis=1),
            joined(self.values, other.values, np.nan),
            joined(self.likelihoods, other.likelihoods, 1.0),
        )

    def column(self, variable: int, lag: int, rows: slice) -> Array:
        """A variable's codes or values, `lag` rows before each of `rows`.

        Where that is before the start of a sequence the result is arbitrary; no factor applies.
        """
        source: Array = self.values[variable] if variable in self.values else self.codes[variable]
        if rows.start >= lag:
            return source[rows.start - lag : rows.stop - lag]
        return source.take(np.arange(rows.start - lag, rows.stop - lag), axis=0, mode="clip")

    def lines(self, variables: IntArray, lag: int, rows: slice, width: int) -> Array:
        """`column` for some like variables, end to end. `width` is 0 if they are discrete."""
        if width and variables[0] not in self.values and len(variables) == 1:
            return np.full((rows.stop - rows.start, width), np.nan)
        if len(variables) == 1:
            return self.column(int(variables[0]), lag, rows)
        own = np.arange(rows.start - lag, rows.stop - lag).clip(0)
        if not width:
            return np.ravel(self.codes[variables[:, None], own])
        if isinstance(values := self.values, Values):
            first = values.first_of(int(variables.min()))
            if first is not None and first == values.first_of(int(variables.max())):
                block = values.blocks[first][:, own if lag else rows]
                return block.take(variables - first, axis=0).reshape(-1, width)
        absent = np.full((self.rows, width), np.nan)
        return np.concatenate([self.values.get(v, absent)[own] for v in variables.tolist()])

    def observed(self) -> BoolArray:
        """(variables, rows): where there is any evidence at all."""
        seen = self.codes >= 0
        values = self.values
        for first, value in (values.blocks if isinstance(values, Values) else values).items():
            own = slice(first, first + len(value)) if value.ndim == 3 else first
            seen[own] = any_entry(value == value) if math.isnan(value.sum()) else True
        if self.likelihoods:
            seen[list(self.likelihoods)] = True
        return seen

    def during(self, span: range, rows: slice) -> BoolArray:
        """Which of `rows` are at a step within `span`."""
        steps = self.steps[rows]
        if not span.start and span.stop >= FOREVER:
            return np.ones(len(steps), dtype=bool)
        return (steps >= span.start) & (steps < span.stop)
