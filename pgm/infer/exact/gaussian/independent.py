"""The Gaussian term of rows that no hidden real value links."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, split_by
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.infer.exact.gaussian.components import Component
from pgm.infer.exact.gaussian.mixture import require_finite
from pgm.infer.exact.gaussian.observations import Observations
from pgm.infer.exact.gaussian.ordering import Ordering, find_ordering, localized
from pgm.infer.exact.gaussian.ratios import branch_ratios
from pgm.infer.exact.gaussian.runs import even_runs, find_runs
from pgm.infer.exact.gaussian.sequential import SequentialTerm
from pgm.infer.terms import BoundTerm, Repeated, Setting, Term
from pgm.kernels.compiler import direct
from pgm.kernels.discrete.scaling import add_up
from pgm.kernels.gaussian import cases as kernels
from pgm.kernels.gaussian.arrays import (
    BARREN,
    CORRELATED,
    NEEDED,
    Equations,
    Front,
    Parameters,
    Triangle,
)
from pgm.kernels.gaussian.elimination import eliminate
from pgm.kernels.gaussian.moments import Scratch
from pgm.kernels.gaussian.tiles import padded_lines
from pgm.lower.tape import Call, Tape
from pgm.scopes import ranges

#: About how many operations a kernel does before it returns, so that Ctrl-C is heard.
_WORK_PER_CALL = 1 << 28
#: One variable's moments come with all the others', unless they are few and take many numbers.
_FEW_VARIABLES, _MANY_NUMBERS = 8, 1 << 20
#: The most columns that are ever eliminated as one dense array.
_DENSE_COLUMNS = 256
#: More columns than this outgrow the cache, unless they are read in their order.
_CACHED_COLUMNS = 1 << 15


class IndependentTerm:
    """A sparse elimination for each branch and pattern of row."""

    def __init__(self, setting: Setting, component: Component, rows: slice) -> None:
        self.observations = seen = Observations(setting, component, rows)
        self.system = system = seen.system
        self.scope, self.variables = system.scope, system.variables
        self._dense = partial(SequentialTerm, setting, component, rows)
        if system.gapped:
            # An observed value stands in for its column's gaps, so that offsets are small.
            own = seen.values[: system.own]
            gaps = np.isnan(own)
            stand_ins = own[np.arange(len(own)), gaps.argmin(axis=1)]
            stand_ins[np.isnan(stand_ins)] = 0.0
            np.copyto(own, stand_ins[:, None], where=gaps)
        if seen.is_plain:
            self.runs, plan = even_runs(seen.count, system.width), system.kept.get(Term, self._plan)
        else:
            self.runs, plan = find_runs(seen.patterns, system.width), self._plan()
        self.values = self.runs.sorted(seen.values)
        self.unknown, self.ordering, self.equations = plan
        self.triangle = self.ordering.triangle
        #: `equations` and `values` for the passes whose results name no column.
        self.streamed = self.equations, self.values
        if system.width > _CACHED_COLUMNS:
            self.streamed = localized(*self.streamed)

    def _plan(self) -> tuple[BoolArray, Ordering, Equations]:
        system, unknown = self.system, np.asarray(self.observations.hidden.any(axis=0))
        ordering = system.kept.get(unknown.tobytes(), lambda: find_ordering(system, unknown))
        return unknown, ordering, self.equations_in(ordering)

    def equations_in(self, ordering: Ordering) -> Equations:
        system, seen = self.system, self.observations
        ranks = np.full((len(seen.hidden), system.width), -1)
        if system.gapped:
            np.copyto(ranks[:, : system.own], ordering.ranks[: system.own], where=seen.hidden)
        sets, roles = seen.sets.take(ordering.turns, 1), seen.roles.take(ordering.turns, 1)
        return Equations(
            ordering.table, system.columns, ordering.branch_sets, sets, roles, system.codes, ranks
        )

    def batches(self) -> Iterable[slice]:
        """The runs, a kernel call's worth at a time."""
        if len(self.runs.table) == 1:
            return (slice(None),)
        size = self.system.equation_count + len(self.triangle.starts)
        work = self.system.branches * size * (size * self.runs.lanes + len(self.triangle.ranks))
        step = max(1, _WORK_PER_CALL // work)
        return (slice(first, first + step) for first in range(0, len(self.runs.table), step))

    def bind(self, model: Model) -> BoundTerm:
        parameters = self.system.parameters(model, inverted=True)
        # Whitening correlated noises of very different sizes leaves tiny coefficients, on which a
        # fixed order may pivot. The filter's dense array whitens nothing.
        lopsided = parameters.stiff and CORRELATED in parameters.forms
        if lopsided and self.ordering.widest and self.system.states <= _DENSE_COLUMNS:
            return self._dense().bind(model)
        return BoundIndependentTerm(self, parameters)

    def recorded(self, tape: Tape) -> BoundTerm | None:
        parameters = self.system.on(tape, inverted=True)
        is_usual = not (parameters.singular or parameters.stiff)
        return BoundIndependentTerm(self, parameters, tape.call) if is_usual else None


class BoundIndependentTerm:
    """See `BoundTerm`. It keeps no factorization: redoing one costs less than reading it back."""

    def __init__(
        self, term: IndependentTerm, parameters: Parameters, call: Call = operator.call
    ) -> None:
        self._term, self._parameters, self._call = term, parameters, call
        self._gather: tuple[Call, tuple[Any, ...], list[IntArray]] | None = None
        self._system, self._seen, self._runs = term.system, term.observations, term.runs
        self._marginals: tuple[FloatArray, FloatArray, FloatArray, IntArray] | None = None

    def _solver(
        self, ordering: Ordering, lanes: int, equations: Equations | None = None
    ) -> tuple[Equations, Triangle, Parameters, Front]:
        term, triangle = self._term, ordering.triangle
        size, count = len(triangle.starts) - 1, self._system.equation_count
        front = Front(
            upper=np.zeros(len(triangle.ranks)),
            scales=np.zeros(size),
            filled=np.empty(size, dtype=np.int8),
            sides=np.empty((size, lanes)),
            residuals=padded_lines(count, lanes),
            spreads=np.empty(count),
            sizes=np.empty((count + size + 1, lanes * self._parameters.singular)),
            row=np.zeros(size),
            places=np.empty(self._system.largest, dtype=np.int64),
        )
        if equations is None:
            equations = term.equations if ordering is term.ordering else term.equations_in(ordering)
        return equations, triangle, self._parameters, front

    def _solution(self, ordering: Ordering) -> kernels.Solution:
        return kernels.Solution(
            np.empty((self._system.width, self._runs.lanes)),
            np.empty(len(ordering.triangle.ranks)),
            np.empty(ordering.root_size),
            np.empty(ordering.widest**2),
        )

    def _densities(self, least_role: int) -> tuple[FloatArray, IntArray, FloatArray]:
        term, runs = self._term, self._runs
        (equations, values), shape = term.streamed, (len(runs.table), self._system.branches)
        solver = self._solver(term.ordering, runs.lanes, equations)
        table = np.empty((shape[1], self._seen.count))
        atoms, peaks = np.zeros(shape, dtype=np.int32), np.empty(shape)
        # Plain rows of one system always give arguments of the same types.
        known = self._system.kept.get(direct, list) if self._seen.is_plain else []
        kernel = known[0] if known else kernels.log_densities
        for batch in term.batches():
            given = values, runs.table[batch], least_role, table, atoms[batch], peaks[batch]
            self._call(kernel, *solver, *given)
        if self._seen.is_plain and len(runs.table) and not known:
            known.append(direct(kernel))
        return table, atoms, peaks

    @property
    def log_table(self) -> FloatArray:
        (table, atoms, _), runs = self._densities(NEEDED), self._runs
        counted = runs.by_row(atoms) if self._parameters.singular and atoms.any() else None
        if runs.order is not None:
            table = self._call(table.take, runs.positions, 1, np.empty(table.shape), "clip")
        if counted is not None or self._system.gapped:
            self._call(self._seen.checked, table, counted)
        return table

    def log_ratios(self, rows: IntArray, tops: IntArray) -> FloatArray:
        term, runs, ratios = self._term, self._runs, np.empty(tops.shape)
        positions = rows if runs.order is None else runs.positions[rows]
        numbers = runs.table[:, 1].searchsorted(positions, "right") - 1
        for own in split_by(numbers):
            innovations = partial(self._innovations, int(runs.table[numbers[own[0]], 0]))
            values = term.values.take(positions[own], axis=1)
            ratios[:, own] = branch_ratios(innovations, values, len(tops), tops[0, own])
        return ratios

    def _innovations(
        self, pattern: int, values: FloatArray, branch: int
    ) -> tuple[float, FloatArray, FloatArray]:
        lanes = values.shape[1]
        solver = self._solver(self._term.ordering, lanes)
        count, constant, _ = eliminate(*solver, values, 0, lanes, pattern, branch, NEEDED)
        spreads, residuals = solver[3].spreads, solver[3].residuals[:, :lanes]
        spreads[count:], residuals[count:] = 0.0, 0.0
        return constant, spreads, residuals

    def repeated(self, table: FloatArray) -> Repeated | None:
        term, shape = self._term, (1, self._system.branches)
        if self._parameters.singular or self._seen.unavailable:
            return None
        sources = self._system.sources.tolist()
        cells = [(v, term.values[first:end, 0]) for v, _, first, end in sources]
        outputs = table, np.zeros(shape, dtype=np.int32), np.empty(shape)
        given = *self._solver(term.ordering, 1), term.values, self._runs.table, NEEDED
        kernels.log_densities(*given, *outputs)
        return Repeated(cells, partial(direct(kernels.log_densities), *given, *outputs))

    def log_peaks(self) -> FloatArray | float:
        self._seen.require_available(self._term.variables)
        return self._runs.by_row(self._densities(BARREN)[2]) if self._term.ordering.widest else 0.0

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        system, weights = self._system, self._runs.sorted(weights)
        kernel, given, batches = self._gather or self._gatherer()
        totals = np.zeros(system.total_size)
        for runs in batches:
            kernel(*given, runs, weights, totals)
        if self._gather is None:
            self._gather = direct(kernel), given, batches
        return system.statistics(self._checked(totals))

    def _checked(self, moments: FloatArray) -> FloatArray:
        if math.isfinite(add_up(moments.ravel())):
            return moments
        # If no square overflowed, a NaN comes from the elimination.
        if not (np.isinf(moments).any() or (np.abs(self._term.values) > 1e150).any()):
            self._system.require_numbers(moments)
        return require_finite(moments, self._system.name)

    def _gatherer(self) -> tuple[Call, tuple[Any, ...], list[IntArray]]:
        term, lanes, size = self._term, self._runs.lanes, self._system.largest
        (equations, values), lines = term.streamed, padded_lines(size + 4, lanes)
        room = values, Scratch(lines, np.empty((size, size)), np.empty(size), np.empty(size))
        batches = [self._runs.table[batch] for batch in term.batches()]
        if not term.ordering.widest:
            return kernels.gather_points, (equations, self._parameters, *room), batches
        solver = *self._solver(term.ordering, lanes, equations), self._solution(term.ordering)
        return kernels.gather_posteriors, (*solver, *room), batches

    def moments(
        self, variables: Sequence[int], posterior: FloatArray, filtered: bool
    ) -> tuple[FloatArray, FloatArray]:
        term, seen, known = self._term, self._seen, self._marginals
        columns = seen.own_columns(variables)
        shape = seen.count, len(columns), len(columns)
        if not term.unknown[columns].any():
            return seen.values[columns].T, np.zeros(shape)
        large = seen.count * self._system.own * self._system.largest > _MANY_NUMBERS
        if len(variables) > 1 or (large and len(term.variables) <= _FEW_VARIABLES):
            joint = len(variables) > 1
            ordering = (
                find_ordering(self._system, term.unknown, columns) if joint else term.ordering
            )
            means, covariances = self._mix(
                ordering, np.array(columns), np.array(shape[2:]), posterior
            )
            return self._system.require_numbers(means), covariances.reshape(shape)
        if known is None or not np.array_equal(known[0], posterior):
            known = self._marginals = self._all_marginals(posterior)
        _, means, covariances, places = known
        first, pair = places[:, columns[0]]
        return (
            self._system.require_numbers(means[:, first : first + shape[1]].copy()),
            covariances[:, pair : pair + shape[1] ** 2].reshape(shape).copy(),
        )

    def _all_marginals(
        self, posterior: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
        """The posterior, `_mix` of every variable with a gap, and by first column its places."""
        system, term = self._system, self._term
        firsts = np.flatnonzero(np.diff(system.owners[: system.own], prepend=-1))
        gapped = np.logical_or.reduceat(term.unknown, firsts)
        firsts, dims = firsts[gapped], np.diff(firsts, append=system.own)[gapped]
        places = np.zeros((2, system.own), dtype=np.int64)
        places[:, firsts] = np.cumsum(dims) - dims, np.cumsum(dims**2) - dims**2
        return (
            posterior.copy(),
            *self._mix(term.ordering, ranges(firsts, dims), dims, posterior),
            places,
        )

    def _mix(
        self, ordering: Ordering, columns: IntArray, dims: IntArray, posterior: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """By row, the means of `columns`, and the flat covariance of each group of `dims`."""
        term, runs = self._term, self._runs
        firsts, sizes = np.repeat(np.cumsum(dims) - dims, dims), np.repeat(dims, dims)
        pairs = np.stack([np.repeat(np.arange(len(columns)), sizes), ranges(firsts, sizes)], axis=1)
        means = np.zeros((self._seen.count, len(columns) + 1))
        covariances = np.zeros((self._seen.count, len(pairs)))
        solver = *self._solver(ordering, runs.lanes), self._solution(ordering), term.values
        asked = runs.sorted(posterior), columns, pairs, np.empty(len(pairs))
        for batch in term.batches():
            kernels.mix_moments(*solver, runs.table[batch], *asked, means, covariances)
        return runs.restored(means[:, :-1], 0), runs.restored(self._checked(covariances), 0)

    def complete(
        self, states: IntArray, rng: np.random.Generator | None
    ) -> Mapping[int, FloatArray]:
        term, seen, branches = self._term, self._seen, self._system.branches
        values = np.tile(seen.values, len(states))
        if term.ordering.widest:
            runs = find_runs((seen.patterns * branches + states).ravel(), len(values))
            table = runs.table.copy()
            table[:, 0], chosen = np.divmod(table[:, 0], branches)
            solver, values = self._solver(term.ordering, runs.lanes), runs.sorted(values)
            shape = len(term.triangle.starts) - 1, states.size
            noise = np.empty((0, 0)) if rng is None else rng.standard_normal(shape)
            kernels.draw_cells(
                *solver, np.empty((len(values), runs.lanes)), values, table, chosen, noise
            )
            values = runs.restored(self._system.require_numbers(values))
        return seen.by_variable(values.T.reshape(*states.shape, len(values)))
