"""Data as the engines see it: numbers, by variable number."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.graph.arcs import arcs
from pgm.graph.timing import FOREVER

if TYPE_CHECKING:
    from pgm.graph.graph import Graph

GAP = -1


@dataclass(frozen=True, eq=False)
class Data:
    """Encoded cases, or the steps of sequences laid end to end. `pgm.encode` makes it.

    Attributes:
        codes: (variables, rows) int32 state numbers; -1 for a gap, or if not discrete.
        values: (rows, dim) arrays with NaN for gaps. A variable that is never seen is absent.
        likelihoods: (rows, states) soft evidence.
        weights: (rows,) row weights, the same along a sequence. None means 1.
        lengths: The sequences' lengths. None means that each row is a case.
    """

    codes: IntArray
    values: Mapping[int, FloatArray] = field(default_factory=dict)
    likelihoods: Mapping[int, FloatArray] = field(default_factory=dict)
    weights: FloatArray | None = None
    lengths: IntArray | None = None

    @property
    def rows(self) -> int:
        return int(self.codes.shape[1])

    @cached_property
    def bounds(self) -> IntArray:
        """The first row of each case or sequence, then the number of rows."""
        if self.lengths is None:
            return np.arange(self.rows + 1)
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def steps(self) -> IntArray:
        """Each row's position in its sequence."""
        if self.lengths is None:
            return np.zeros(self.rows, dtype=np.int64)
        return np.arange(self.rows) - np.repeat(self.bounds[:-1], self.lengths)

    @property
    def total_weight(self) -> float:
        """The weighted number of cases or sequences."""
        if self.weights is None:
            return float(len(self.bounds) - 1)
        return float(self.weights[self.bounds[:-1]].sum())

    def cases(self, first: int, end: int) -> "Data":
        """A view of a run of cases or sequences."""
        rows = slice(self.bounds[first], self.bounds[end])
        return Data(
            self.codes[:, rows],
            {variable: value[rows] for variable, value in self.values.items()},
            {variable: value[rows] for variable, value in self.likelihoods.items()},
            None if self.weights is None else self.weights[rows],
            None if self.lengths is None else self.lengths[first:end],
        )

    def followed_by(self, other: "Data") -> "Data":
        """The rows of both, as unweighted cases."""

        def joined(ours: Mapping[int, FloatArray], theirs: Any, filler: float) -> dict[int, Array]:
            return {
                variable: np.concatenate(
                    [
                        part.get(variable, np.full((rows, value.shape[1]), filler))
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

    def during(self, span: range, rows: slice) -> BoolArray:
        """Which of `rows` are at a step within `span`."""
        steps = self.steps[rows]
        if not span.start and span.stop >= FOREVER:
            return np.ones(len(steps), dtype=bool)
        return (steps >= span.start) & (steps < span.stop)


def relevant(graph: "Graph", data: Data) -> BoolArray:
    """(variables, rows): whether a value is at least partly observed, or has such a descendant.

    The conditional of any other value sums to one, so it is dropped for that row.
    """
    from pgm.kernels.relevance import mark_ancestors

    needed = data.codes >= 0
    for variable, value in data.values.items():
        needed[variable] = ~np.isnan(value).all(axis=1)
    needed[list(data.likelihoods)] = True
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        if not factor.directed:
            needed[scopes.ravel()] = True
    links = arcs(graph)
    if graph.is_slice:
        held = [(n, n, 1, 1, FOREVER) for n, v in enumerate(graph.variables) if v.constant]
        links = np.concatenate([links, np.array(held, dtype=np.int64).reshape(-1, 5)])
    rank = np.argsort(graph.order)
    mark_ancestors(needed, links[np.argsort(-rank[links[:, 0]], kind="stable")], data.steps)
    return needed
