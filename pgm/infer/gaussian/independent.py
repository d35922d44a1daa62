"""The Gaussian term of rows that no hidden real value links."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.infer.gaussian.components import Component
from pgm.infer.gaussian.layout import Layout
from pgm.infer.gaussian.runs import find_runs
from pgm.infer.terms import Setting, Slot
from pgm.kernels import gaussian_cases as kernels
from pgm.kernels.gaussian_types import Equations, Front, Parameters, Triangle
from pgm.structure.ordering import find_order

#: About how many operations a kernel does before it returns, so that Ctrl-C is heard.
_WORK_PER_CALL = 1 << 28
#: One variable's moments come with all the others' if that takes no more numbers than this.
_ALL_MARGINALS = 1 << 20


class IndependentTerm:
    """A sparse elimination for each branch and kind of row."""

    def __init__(self, setting: Setting, component: Component, rows: slice) -> None:
        self.scope, self.variables = component.scope, component.variables
        self.layout = layout = Layout(setting, component, rows)
        self.runs = find_runs(layout.kinds, len(layout.values))
        self.values = self.runs.sorted(layout.values)
        ever = layout.ever_hidden.tolist()
        #: The columns that are hidden in some row, by variable.
        self.unknowns = {
            variable: columns
            for variable in self.variables
            if (columns := [c for c in layout.columns[Slot(variable)] if ever[c]])
        }
        self.system, self.triangle = self.plan(())

    def plan(self, joined: Sequence[int]) -> tuple[Equations, Triangle]:
        """An elimination in which the variables `joined` also share a clique."""
        numbers = {Slot(variable): number for number, variable in enumerate(self.unknowns)}
        columns = list(self.unknowns.values())
        cliques = [
            [numbers[slot] for slot in clique if slot in numbers]
            for clique in [*self.layout.cliques(), map(Slot, joined)]
        ]
        order = list(range(len(columns)))[::-1]
        if len(order) > 2:
            # A clique's cost grows with the sum of its dimensions, as a table's log size does.
            sizes = [1 + len(own) for own in columns]
            order = find_order(sizes, [c for c in cliques if c], effort=0).variables.tolist()
        steps = np.argsort(order).tolist()
        cliques = [[steps[number] for number in clique] for clique in cliques]
        ranked = np.array([c for number in order for c in columns[number]], dtype=np.int64)
        # Taken in this order, each equation soon finds a free pivot or runs out of unknowns.
        turns = np.argsort([min(clique, default=0) for clique in cliques[:-1]], kind="stable")
        triangle = _fill_in([len(columns[number]) for number in order], cliques)
        return self.layout.equations(ranked, turns), triangle

    def batches(self) -> Iterator[slice]:
        """The runs, a kernel call's worth at a time."""
        size = self.layout.equation_count + len(self.triangle.starts)
        work = self.layout.branches * size * (size * self.runs.lanes + len(self.triangle.ranks))
        step = max(1, _WORK_PER_CALL // work)
        return (slice(first, first + step) for first in range(0, len(self.runs.table), step))

    def bind(self, model: Model) -> "BoundIndependentTerm":
        return BoundIndependentTerm(self, self.layout.parameters(model))


def _fill_in(dims: Sequence[int], cliques: Sequence[Sequence[int]]) -> Triangle:
    """The triangle of eliminating blocks of `dims` scalars in turn."""
    neighbours: list[set[int]] = [set() for _ in dims]
    for clique in filter(None, cliques):
        neighbours[min(clique)].update(clique)
    firsts = np.cumsum([0, *dims]).tolist()
    starts, ranks = [0], []
    for block, later in enumerate(neighbours):
        later.discard(block)
        if later:
            neighbours[min(later)] |= later
        tail = [rank for other in sorted(later) for rank in range(*firsts[other : other + 2])]
        for rank in range(*firsts[block : block + 2]):
            ranks += [*range(rank, firsts[block + 1]), *tail]
            starts.append(len(ranks))
    return Triangle(np.array(starts), np.array(ranks, dtype=np.int64))


class BoundIndependentTerm:
    """See `BoundTerm`. It keeps no factorization: redoing one costs less than reading it back."""

    def __init__(self, term: IndependentTerm, parameters: Parameters) -> None:
        self._term, self._layout, self._runs, self._parameters = (
            term,
            term.layout,
            term.runs,
            parameters,
        )
        self._marginals: tuple[FloatArray, dict[int, tuple[FloatArray, FloatArray]]] | None = None

    def _solver(
        self, joined: Sequence[int] = (), lanes: int = 0
    ) -> tuple[Equations, Triangle, Parameters, Front]:
        term = self._term
        system, triangle = term.plan(joined) if len(joined) > 1 else (term.system, term.triangle)
        front = self._layout.front(triangle, lanes or self._runs.lanes)
        return system, triangle, self._parameters, front

    @property
    def log_table(self) -> FloatArray:
        layout, runs, solver = self._layout, self._runs, self._solver()
        table = np.empty((layout.branches, layout.count))
        atoms = np.zeros((len(runs.table), layout.branches), dtype=np.int32)
        for batch in self._term.batches():
            kernels.log_densities(
                *solver, self._term.values, runs.table[batch], table, atoms[batch]
            )
        return layout.checked(runs.restored(table), runs.by_row(atoms) if atoms.any() else None)

    def log_peaks(self) -> FloatArray | float:
        term, runs = self._term, self._runs
        self._layout.require_available(term.variables)
        if not term.unknowns:
            return 0.0
        peaks, solver = np.zeros((len(runs.table), self._layout.branches)), self._solver()
        for batch in term.batches():
            kernels.log_peaks(*solver, term.values, runs.table[batch], peaks[batch])
        return runs.by_row(peaks)

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        term, layout, runs = self._term, self._layout, self._runs
        totals = np.zeros(layout.total_size)
        weights, scratch = runs.sorted(weights), layout.scratch(runs.lanes)
        if term.unknowns:
            gather = partial(kernels.gather_posteriors, *self._solver())
        else:
            gather = partial(kernels.gather_points, term.system, self._parameters)
        for batch in term.batches():
            gather(term.values, runs.table[batch], weights, scratch, totals)
        return layout.statistics(layout.require_numbers(totals))

    def moments(
        self, variables: Sequence[int], posterior: FloatArray, filtered: bool
    ) -> tuple[FloatArray, FloatArray]:
        layout, unknowns = self._layout, self._term.unknowns
        columns = layout.own_columns(variables)
        if unknowns.keys().isdisjoint(variables):
            return layout.values[columns].T, np.zeros((layout.count, len(columns), len(columns)))
        if len(variables) > 1 or layout.count * len(layout.values) * len(columns) > _ALL_MARGINALS:
            return self._mix([variables], posterior, [v for v in variables if v in unknowns])[0]
        known = self._marginals
        if known is None or not np.array_equal(known[0], posterior):
            found = self._mix([[variable] for variable in unknowns], posterior)
            known = self._marginals = posterior.copy(), dict(zip(unknowns, found, strict=True))
        mean, covariance = known[1][variables[0]]
        return mean.copy(), covariance.copy()

    def _mix(
        self, groups: Sequence[Sequence[int]], posterior: FloatArray, joined: Sequence[int] = ()
    ) -> list[tuple[FloatArray, FloatArray]]:
        """The joint moments of each group of variables."""
        layout, runs = self._layout, self._runs
        columns: list[int] = []
        pairs: list[tuple[int, int]] = []
        places = []
        for group in groups:
            first, first_pair = len(columns), len(pairs)
            columns += [column for v in group for column in layout.columns[Slot(v)]]
            own = range(first, len(columns))
            pairs += [(i, j) for i in own for j in own]
            places.append((slice(first, len(columns)), slice(first_pair, len(pairs)), len(own)))
        means = np.zeros((layout.count, len(columns)))
        covariances = np.zeros((layout.count, len(pairs)))
        solver = *self._solver(joined), self._term.values
        asked = runs.sorted(posterior), np.array(columns), np.array(pairs)
        for batch in self._term.batches():
            kernels.mix_moments(*solver, runs.table[batch], *asked, means, covariances)
        means, covariances = (
            runs.restored(layout.require_numbers(means), 0),
            runs.restored(covariances, 0),
        )
        return [
            (means[:, own], covariances[:, square].reshape(-1, dim, dim))
            for own, square, dim in places
        ]

    def complete(
        self, states: IntArray, rng: np.random.Generator | None
    ) -> Mapping[int, FloatArray]:
        layout = self._layout
        values = np.tile(layout.values, len(states))
        if self._term.unknowns:
            runs = find_runs((layout.kinds * layout.branches + states).ravel(), len(values))
            table = runs.table.copy()
            table[:, 0], branches = np.divmod(table[:, 0], layout.branches)
            solver, values = self._solver(lanes=runs.lanes), runs.sorted(values)
            shape = len(self._term.triangle.starts) - 1, states.size
            noise = np.empty((0, 0)) if rng is None else rng.standard_normal(shape)
            kernels.draw_cells(*solver, values, table, branches, noise)
            values = runs.restored(layout.require_numbers(values))
        return layout.by_variable(values.T.reshape(*states.shape, len(values)))
