"""Weighted joint draws of the gaps in some data, and what follows from them."""

from functools import partial

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.graph.model import Model
from pgm.graph.statistics import Counts, Statistics
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.reals.cells import Cells, Lines, Part, drawn, flattened, weighted_rows


class Draws:
    """`count` values for each of some (entries, rows) gaps.

    A constant has the same ones all along its sequence, unless they are `by_row`.

    Attributes:
        numbers: (entries, rows) the row of `values` that holds a gap, or -1.
        values: (gaps + 1, count), NaN until drawn.
    """

    def __init__(self, cells: Cells, gaps: BoolArray, count: int, by_row: bool = False) -> None:
        self.cells, self.count, steps = cells, count, cells.data.steps
        held = cells.network.is_constant[cells.owners] & (not by_row)
        own = gaps & ~(held[:, None] & (steps > 0))
        self.numbers = np.where(own, np.cumsum(own).reshape(own.shape) - 1, -1)
        self.numbers[held] = self.numbers[held][:, np.arange(len(steps)) - steps]
        #: The entry and the row of each gap.
        self.gaps = np.nonzero(own)
        self.values = np.full((len(self.gaps[0]) + 1, count), np.nan)

    def __getitem__(self, index: tuple[IntArray, IntArray]) -> FloatArray:
        """(..., count) for an index into (entries, rows)."""
        numbers, seen = self.numbers[index], self.cells.table[index][..., None]
        if numbers.min(initial=0) >= 0:
            return self.values[numbers]
        return np.where(numbers[..., None] >= 0, self.values[numbers], seen)

    def column(self, lines: Lines, at: int) -> FloatArray:
        """(lines, count, width), or (lines, 1, width) if it has no gap."""
        index = lines.index(at)
        if self.numbers[index].max() < 0:
            return np.asarray(self.cells.table[index][:, None])
        return self[index].transpose(0, 2, 1)

    def parts(self, lines: Lines, child: bool = True) -> list[Part]:
        places = range(len(lines.factor.scope) - (not child))
        return flattened(lines, [self.column(lines, at) for at in places], (self.count,))

    def fill(self, model: Model, rng: np.random.Generator) -> None:
        """Draw what is still missing given its parents, a generation at a time."""
        cells, values = self.cells, self.values
        missing = np.isnan(values[:, 0])
        missing[-1] = False
        sizes = cells.sizes[cells.owners[self.gaps[0]]]
        free = missing[:-1] & (sizes > 0) & ~cells.network.is_child[cells.owners[self.gaps[0]]]
        values[:-1][free] = rng.integers(sizes[free, None], size=(free.sum(), self.count))
        children = cells.by_variable(missing[self.numbers])
        factors = enumerate(cells.graph.factors)
        waiting = [cells.lines(number, children) for number, f in factors if f.directed]
        while True:
            missing, waiting, moved = np.isnan(values).any(axis=1), [*filter(len, waiting)], False
            missing[-1] = False
            for at, lines in enumerate(waiting):
                ready = np.ones(len(lines), dtype=bool)
                for parent in range(len(lines.places) - 1):
                    ready &= ~missing[self.numbers[lines.index(parent)]].any(axis=1)
                if ready.any():
                    self._draw(model, lines[ready], rng)
                    waiting[at], moved = lines[~ready], True
            if not moved:
                break
        if missing.any():
            raise cells.refusal(missing[self.numbers], "has no distribution there. Give its value.")

    def _draw(self, model: Model, lines: Lines, rng: np.random.Generator) -> None:
        numbers = self.numbers[lines.index(-1)]
        new: FloatArray = np.full((len(lines) * self.count, numbers.shape[1]), np.nan)
        split = self.parts(lines, child=False)
        for where, values in drawn(lines.factor, model.sets(lines.number), split, rng):
            new[where] = values
        old = self.values[numbers]
        new = new.reshape(len(lines), self.count, -1).transpose(0, 2, 1)
        self.values[numbers] = np.where(np.isnan(old), new, old)

    def statistics(self, lines: Lines, weights: FloatArray) -> Statistics:
        """Those of some lines, whose draws have (lines, count) weights."""
        factor, data = lines.factor, self.cells.data
        if data.weights is not None:
            weights = weights * data.weights[lines.row, None]
        columns = [self.column(lines, at) for at in range(len(factor.scope))]
        if all(column.shape[1] == 1 for column in columns):
            weights = weights.sum(axis=1, keepdims=True)
        if not factor.is_table:
            return weighted_rows(
                factor, flattened(lines, columns, weights.shape[1:]), weights.ravel()
            )
        counts = np.zeros((factor.parameter_copies, *factor.sizes))
        states = (column[..., 0].astype(np.int64) for column in columns)
        index = np.broadcast_arrays(lines.copy[:, None] % len(counts), *states, weights)
        np.add.at(counts, tuple(index[:-1]), weights)
        return Counts(counts)

    def data(self, n: int, rng: np.random.Generator) -> Data:
        """The data `n` times over, filled with equally likely draws."""
        cells, data = self.cells, self.cells.data
        chosen = rng.permutation(max(n, self.count))[:n] % self.count
        table = np.where(
            self.numbers[:, None] >= 0,
            self.values[:, chosen][self.numbers].transpose(0, 2, 1),
            cells.table[:, None],
        ).reshape(len(cells.table), -1)
        codes = np.where(cells.sizes[:, None] > 0, table[cells.firsts[:-1]], -1).astype(np.int32)
        reals = np.flatnonzero(cells.sizes == 0).tolist()
        values = {v: table[cells.firsts[v] : cells.firsts[v + 1]].T for v in reals}
        return Data(
            codes, values, lengths=None if data.lengths is None else np.tile(data.lengths, n)
        )


class DrawnBeliefs:
    """The marginals of equally likely draws."""

    def __init__(self, draws: Draws) -> None:
        self._draws, self._cells = draws, draws.cells

    def _of(self, entries: IntArray) -> FloatArray:
        """The (n * rows, width, count) values of (n, width) entries."""
        values = self._draws[entries[:, None], np.arange(self._cells.data.rows)[:, None]]
        return values.reshape(-1, entries.shape[1], self._draws.count)

    def probabilities(self) -> FloatArray:
        cells, offsets, draws = self._cells, self._cells.graph.state_offsets, self._draws
        table, codes = np.zeros((offsets[-1], cells.data.rows)), cells.table[cells.firsts[:-1]]
        for state in range(cells.sizes.max(initial=0)):
            own = np.flatnonzero(cells.sizes > state)
            numbers = draws.numbers[cells.firsts[own]]
            shares = (codes[own] == state).astype(np.float64)
            shares[numbers >= 0] = (draws.values[numbers[numbers >= 0]] == state).mean(axis=1)
            table[offsets[own] + state] = shares
        return table

    def joint(self, variables: tuple[int, ...]) -> Marginal:
        states = self._of(self._cells.firsts[None, list(variables)]).astype(np.int64)
        table = np.zeros((len(states), *self._cells.sizes[list(variables)]))
        np.add.at(table, (np.arange(len(table))[:, None], *states.transpose(1, 0, 2)), 1.0)
        return labelled(
            table / self._draws.count, [self._cells.graph.variables[v] for v in variables]
        )

    def moments(self, entries: IntArray) -> RealMarginal:
        values = self._of(entries)
        # Measured from one draw, an observed value stays exact.
        centred = values - values[..., :1]
        centred -= (shift := centred.mean(axis=-1, keepdims=True))
        covariance = centred @ centred.mT / self._draws.count
        mean = (values[..., :1] + shift)[..., 0]
        return RealMarginal(mean, covariance, quantiles=partial(self.quantiles, entries))

    def quantiles(self, entries: IntArray, levels: list[float]) -> list[FloatArray]:
        return list(np.quantile(self._of(entries), levels, axis=-1, method="inverted_cdf"))


def resampled(weights: FloatArray, start: float) -> IntArray:
    """Systematic resampling along each row of normalized weights."""
    rows, count = weights.shape
    ends = np.floor(np.cumsum(weights, axis=1) * count + start).clip(max=count).astype(np.int64)
    ends[:, -1] = count
    copies = np.diff(ends, axis=1, prepend=0).ravel()
    return np.tile(np.arange(count), rows).repeat(copies).reshape(rows, count)
