"""A graph over its data. A *cell* is a variable in a row, and a *line* a factor's copy there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, is_sparse, split_by
from pgm.data.encoded import Data, Values
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.graph.factors import Factor
from pgm.graph.graph import Graph
from pgm.graph.model import one_set
from pgm.graph.statistics import Batch, Moments, Rows
from pgm.kernels.discrete.relevance import mark_ancestors
from pgm.lower.network import Network
from pgm.scopes import bounds


class Cells:
    """All the data as one table of numbers, in which a discrete variable has one entry.

    Attributes:
        firsts: Where each variable's entries start, then the total.
        owners: By entry, its variable.
        table: (entries, rows) with NaN for gaps.
        is_leaf: By variable, whether only its own conditional names it.
        skips_gaps: By variable, whether it is a leaf whose missing entries its families leave out.
    """

    def __init__(self, graph: Graph, data: Data) -> None:
        self.graph, self.data, self.network = graph, data, Network.of(graph)
        self.sizes, self.widths = self.network.sizes, self.network.widths
        self.firsts = bounds(self.widths)
        self.owners = np.repeat(np.arange(len(self.sizes)), self.widths)
        self.table = table = np.full((self.firsts[-1], data.rows), np.nan)
        codes = data.codes[self.sizes > 0]
        table[self.firsts[:-1][self.sizes > 0]] = np.where(codes < 0, np.nan, codes)
        blocks: Any = data.values.blocks if isinstance(data.values, Values) else data.values
        for first, block in blocks.items() if data.rows else ():
            own = np.swapaxes(block.toarray() if is_sparse(block) else block, -1, -2).reshape(
                -1, data.rows
            )
            table[self.firsts[first] :][: len(own)] = own
        if data.rows and (held := self.network.is_constant[self.owners]).any():
            known = np.fmax.reduceat(table[held], data.bounds[:-1], axis=1)
            table[held] = known.repeat(np.diff(data.bounds), axis=1)
        self.is_leaf = self.network.is_child & ~self.network.is_constant
        self.is_leaf[[*self.network.undirected, *data.likelihoods]] = False
        self.skips_gaps = np.ones(len(self.sizes), dtype=bool)
        for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
            self.is_leaf[scopes[:, :-1]] = False
            self.skips_gaps[scopes[:, -1:]] &= factor.family.skips_gaps
        self.skips_gaps &= self.is_leaf

    def needed(self, also: BoolArray | None = None) -> BoolArray:
        """(variables, rows): the evidence, `also` some variables, and all their ancestors."""
        needed = self.data.observed()
        needed[self.network.undirected] = True
        if also is not None:
            needed[also] = True
        mark_ancestors(needed, self.network.arcs, self.data.steps)
        return needed

    def unknown(self, needed: BoolArray) -> BoolArray:
        """(entries, rows): the gaps that must be summed or integrated out."""
        gaps = np.isnan(self.table) & (needed & ~self.skips_gaps[:, None])[self.owners]
        return np.asarray(gaps)

    def by_variable(self, marks: BoolArray) -> BoolArray:
        """(variables, rows): whether any of its entries is marked."""
        if len(marks) == len(self.sizes):
            return marks
        return np.asarray(np.logical_or.reduceat(marks, self.firsts[:-1], axis=0))

    def entries(self, variables: IntArray) -> IntArray:
        """(n, width) the entries of like variables."""
        return np.asarray(self.firsts[variables, None] + np.arange(self.widths[variables[0]]))

    def lines(self, number: int, children: BoolArray) -> "Lines":
        """Where a factor applies. A conditional's child must be among the (variables, rows)."""
        graph, scopes = self.graph, self.graph.scopes[number]
        active = self.data.during(graph.spans[number], slice(0, self.data.rows))
        own = children[scopes[:, -1]] if graph.factors[number].directed else True
        copy, row = np.nonzero(np.broadcast_to(active & own, (len(scopes), len(active))))
        return Lines(self, number, copy, row)

    def refusal(self, marks: BoolArray, reason: str) -> UnsupportedError:
        """Names the first of some (entries, rows)."""
        entry, row = np.unravel_index(np.argmax(marks), marks.shape)
        name = self.graph.variables[int(self.owners[entry])].name
        return UnsupportedError(f"Column {name!r}, row {row}, is hidden, and {reason}")

    def of_kind(self, kind: type) -> BoolArray:
        """By entry, whether its variable is of this kind."""
        variables = self.graph.variables
        marks = [isinstance(prototype, kind) for prototype in variables.prototypes]
        return np.repeat(marks, np.diff(variables.starts))[self.owners]


@dataclass(frozen=True, eq=False)
class Lines:
    """Some copies of a factor, each in some row."""

    cells: Cells
    number: int
    copy: IntArray
    row: IntArray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: Any) -> "Lines":
        return Lines(self.cells, self.number, self.copy[chosen], self.row[chosen])

    @property
    def factor(self) -> Factor:
        return self.cells.graph.factors[self.number]

    @cached_property
    def places(self) -> list[tuple[IntArray, IntArray]]:
        """Along the scope, each line's variable and row. A constant is in its first row."""
        scopes, steps = self.cells.graph.scopes[self.number], self.cells.data.steps
        return [
            (scopes[self.copy, at], self.row - (steps[self.row] if v.constant else v.lag))
            for at, v in enumerate(self.factor.scope)
        ]

    def index(self, at: int) -> tuple[IntArray, IntArray]:
        """That of a place in the scope, which takes (lines, width) from (entries, rows)."""
        variables, rows = self.places[at]
        return self.cells.entries(variables), rows[:, None]


class Part(NamedTuple):
    """Those of some values that share a parameter set, as its family takes them."""

    where: Any
    set: int
    y: Array
    x: FloatArray


def parts(factor: Factor, copy: Any, columns: Sequence[Array], count: int) -> list[Part]:
    """Split `count` values by set, less those where the factor does not apply.

    `columns` has (count, width) numbers for each place in the scope, or (1, width) for all. The
    child may be left out. `copy` is a number, or one for each.
    """
    first, end = len(factor.switches), len(factor.switches) + len(factor.inputs)
    own = [
        column[:, 0].astype(np.int64) if size else column
        for column, size in zip(columns, factor.sizes, strict=False)
    ]
    sets = copy * (not factor.shared)
    for states, size in zip(own[:first], factor.sizes, strict=False):
        sets = sets * size + states
    own = [c if len(c) == count else c.repeat(count, axis=0) for c in own[first:]]
    x = factor.design(own[: end - first], count)
    y = factor.target(own[end - first :], count) if len(columns) > end else x
    if np.size(sets) == 1 or (count and sets.min() == sets.max()):
        found = [Part(slice(None), int(np.ravel(sets)[0]), y, x)]
    else:
        small = sets.astype(np.min_scalar_type(factor.set_count))
        found = [Part(at, int(sets[at[0]]), y[at], x[at]) for at in split_by(small)]
    if not factor.when:
        return found
    return [part for part in found if factor.applies.take(part.set, mode="wrap")]


def flattened(lines: Lines, columns: Sequence[Array], shape: tuple[int, ...]) -> list[Part]:
    """`parts` of columns that broadcast to (lines, *shape, width)."""
    count = int(np.prod(shape))
    flat = [np.broadcast_to(c, (len(lines), *shape, c.shape[-1])) for c in columns]
    flat = [column.reshape(-1, column.shape[-1]) for column in flat]
    return parts(lines.factor, lines.copy.repeat(count), flat, len(lines) * count)


def log_densities(
    factor: Factor, sets: Mapping[str, FloatArray], split: Sequence[Part], count: int
) -> FloatArray:
    """Zero where the factor does not apply. A value outside the family's range has no density."""
    logs = np.zeros(count)
    with np.errstate(all="ignore"):
        for where, number, y, x in split:
            logs[where] = factor.family.log_prob(one_set(sets, number), y, x)
    if not logs.max(initial=0) < np.inf:
        if (logs == np.inf).any():
            raise ModelError(f"{factor.name} has an infinite density. Give it some variance.")
        logs[np.isnan(logs)] = -np.inf
    return logs


@contextmanager
def on_whole_line(factor: Factor, is_hidden: bool) -> Iterator[None]:
    """A family may refuse a value of its hidden child, which is then no fault of the data."""
    try:
        yield
    except DataError:
        if not is_hidden:
            raise
        raise UnsupportedError(
            f"The child of {factor.name} is hidden and has a limited range. Use pgm.ParticleFilter."
        ) from None


def drawn(
    factor: Factor, sets: Mapping[str, FloatArray], split: Sequence[Part], rng: np.random.Generator
) -> Iterator[tuple[Any, Array]]:
    """Where the factor applies, with (n, width) draws of its child."""
    for where, number, _, x in split:
        with np.errstate(all="ignore"):
            values = factor.family.sample(one_set(sets, number), x, rng)
        yield where, np.reshape(values, (len(x), -1))


def weighted_rows(factor: Factor, split: Sequence[Part], weights: FloatArray) -> Rows | Moments:
    """EM's statistics, less the values whose weight is lost in rounding."""
    if factor.family.has("linear_gaussian"):
        return _moments(factor, split, weights)
    batches = []
    for where, number, y, x in split:
        own = weights[where]
        if (kept := own > 1e-16 * own.max(initial=0)).any():
            batches.append(Batch(number, y[kept], x[kept], own[kept]))
    return Rows(tuple(batches))


def _moments(factor: Factor, split: Sequence[Part], weights: FloatArray) -> Moments:
    sets, size = factor.set_count, factor.signature.width + factor.signature.dim
    found = Moments(np.zeros(sets), np.zeros((sets, size)), np.zeros((sets, size, size)))
    for where, number, y, x in split:
        own, values = weights[where], np.vstack([x.T, y.T])
        if (total := own.sum()) > 0:
            found.weight[number], found.mean[number] = total, values @ own / total
            values -= found.mean[number, :, None]
            found.scatter[number] = (values * own) @ values.T
    return found
