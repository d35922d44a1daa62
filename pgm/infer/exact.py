"""Exact inference over rows of data: cases, or the steps of sequences."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data, relevant
from pgm.data.encoding import Evidence, encode_evidence
from pgm.errors import ImpossibleEvidenceError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Counts, Expectations, pooled
from pgm.graph.variables import Input
from pgm.infer.ancestral import repeated
from pgm.infer.factor_terms import factor_terms, require_marginals, sort_factors
from pgm.infer.row_beliefs import RowBeliefs
from pgm.infer.row_programs import Chunk, RowPrograms, Want
from pgm.infer.sweeps import Solved, Sweep
from pgm.infer.terms import Setting, Slot
from pgm.kernels.stretches import STRETCHES, stretch_length
from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.plan import Plan
from pgm.plan.rows import RowStructure
from pgm.threads import in_order, thread_count

#: A chunk's terms have about this many entries, so that they stay in the cache.
_CHUNK_ENTRIES = 1 << 18
#: It has at least this many rows to repay the interpreter, unless its terms would be huge.
_MIN_CHUNK, _MAX_CHUNK, _MAX_CHUNK_ENTRIES = 1024, 1 << 15, 1 << 22
#: Linked steps take this many times more, since longer stretches spend less on their guesses.
_LINKED_GROWTH = 4
#: Looking up a larger table in every row costs more than an indicator would.
_MAX_LOOKUP = 512


class ExactPass:
    """Plans once for a graph and its data, then answers for any parameters.

    Args:
        probe: Discrete variables whose joint posterior is wanted.
        given: The discrete variables to read from the data instead of summing over. By default,
            those with no gaps.
    """

    def __init__(
        self,
        graph: Graph,
        data: Data,
        max_memory: float | str | Budget | None = None,
        n_jobs: int | None = 1,
        *,
        probe: tuple[int, ...] = (),
        given: BoolArray | None = None,
    ) -> None:
        self.graph, self.data, self._threads = graph, data, thread_count(n_jobs)
        budget = max_memory if isinstance(max_memory, Budget) else Budget.of(max_memory)
        given = _given(graph, data, probe) if given is None else given
        self.setting = Setting(graph, data, given, relevant(graph, data), budget)
        fixed, self._varying = sort_factors(graph, given)
        self._probe = probe
        self.structure = RowStructure(graph, fixed, given, self.setting.needed)
        self.programs = RowPrograms(self.setting, self.structure)
        self.pieces = [[self._chunk(rows) for rows in piece] for piece in self._cut_rows()]

    def _chunk(self, rows: slice) -> Chunk:
        terms = factor_terms(self.setting, self._varying, rows, self._probe)
        if self.graph.gaussian_factors:
            from pgm.infer.gaussian import gaussian_terms

            terms = [*gaussian_terms(self.setting, rows), *terms]
        return Chunk(rows, terms, self.graph.variables.sizes)

    def _chunk_length(self, entries: float) -> int:
        """How many rows a chunk has, if the terms of each row have so many entries."""
        growth = _LINKED_GROWTH if self.structure.incoming else 1
        cached = growth * min(_CHUNK_ENTRIES / entries, _MAX_CHUNK)
        # The interpreter's cost, and its hold on other threads, grow with the number of terms.
        repaying = _MIN_CHUNK * min(max(len(self._varying) / 4, 1), 8)
        allowed = min(max(self.setting.budget.memory / 64, _CHUNK_ENTRIES), _MAX_CHUNK_ENTRIES)
        length = max(int(min(max(cached, repaying), allowed / entries)) // 8 * 8, 8)
        # Long chunks almost fill their stretches.
        length = STRETCHES * stretch_length(length) if length >= 4096 else length
        # Strides near a multiple of the page size would put all tables in one cache set.
        return length - 8 * (length % 64 == 0)

    def _cut_rows(self) -> list[list[slice]]:
        """Independent pieces of whole sequences, each cut into chunks."""
        hidden = np.where(self.setting.given, 1.0, self.graph.variables.sizes.clip(1))
        entries, whole = sum(hidden[list(each.variables)].prod() for each in self._varying), False
        if self.graph.gaussian_factors:
            from pgm.infer.gaussian import gaussian_entries, spans_time

            entries, whole = entries + gaussian_entries(self.setting), spans_time(self.setting)
        length = self._chunk_length(max(entries, 1))
        bounds = self.data.bounds
        marks = np.arange(0, self.data.rows, length)
        cuts = [*dict.fromkeys([*bounds[np.searchsorted(bounds, marks)].tolist(), self.data.rows])]
        pieces = []
        for first, end in pairwise(cuts):
            starts = (
                [first]
                if whole or end - first < 2 * length
                else [*range(first, end - length // 4, length)]
            )
            pieces.append([slice(a, b) for a, b in zip(starts, [*starts[1:], end], strict=True)])
        return pieces

    def _sweep(self, model: Model, want: Want, visit: Callable[[Solved], Any]) -> list[Any]:
        sweep = Sweep(self.programs, model, want)

        def solve(piece: Sequence[Chunk]) -> list[Any]:
            if self.structure.incoming or self.structure.phases > 1:
                return sweep.chain(piece, visit)
            return [visit(sweep.cases(chunk)) for chunk in piece]

        return [found for piece in in_order(solve, self.pieces, self._threads) for found in piece]

    def by_case(self, log_rows: Sequence[FloatArray]) -> FloatArray:
        """Add up the rows of each sequence."""
        rows = np.concatenate([np.empty(0), *log_rows])
        if self.data.lengths is None or not len(rows):
            return rows
        return np.asarray(np.add.reduceat(rows, self.data.bounds[:-1]))

    def log_likelihoods(self, model: Model) -> FloatArray:
        """log Z given each case or sequence; minus infinity for an impossible one."""

        def visit(solved: Solved) -> FloatArray:
            self.programs.spare.give_back(solved.feed.tables)
            return solved.log_rows

        return self.by_case(self._sweep(model, Want.LIKELIHOOD, visit))

    def expectations(self, model: Model) -> Expectations:
        """The exact E-step."""

        def visit(solved: Solved) -> tuple[Expectations, FloatArray | float]:
            log_rows, weights = solved.log_rows, solved.feed.weights
            if self.data.weights is not None:
                log_rows = np.where(weights > 0, log_rows, 0.0) * weights
            total = float(log_rows.sum())
            if total == -np.inf:
                _require_possible(log_rows, solved.chunk.rows)
            parts = (bound.statistics(weights) for _, bound, weights in solved.posteriors())
            found = Expectations(total, pooled(*parts))
            self.programs.spare.give_back(solved.feed.tables)
            return found, 0.0 if solved.counts is None else solved.counts

        visited = self._sweep(model, Want.STATISTICS, visit)
        flat = np.zeros((self.structure.phases, self.structure.entries)) + sum(
            c for _, c in visited
        )
        counts = {factor: Counts(values) for factor, values in self.structure.counts(flat).items()}
        return reduce(add, (found for found, _ in visited), Expectations(0.0, counts))

    def beliefs(self, model: Model, filtered: bool = False) -> RowBeliefs:
        """Every row's posterior, given its whole sequence or, if `filtered`, the rows up to it."""
        require_marginals(term for piece in self.pieces for chunk in piece for term in chunk.terms)
        solved = self._sweep(model, Want.FILTERED if filtered else Want.MARGINALS, _possible)
        return RowBeliefs(self.setting, solved, filtered, partial(self._joint, model, filtered))

    def _joint(self, model: Model, filtered: bool, variables: tuple[int, ...]) -> FloatArray:
        budget, sizes = self.setting.budget, self.graph.variables.sizes[list(variables)]
        probing = ExactPass(self.graph, self.data, budget, self._threads, probe=variables)
        return probing.beliefs(model, filtered).probed().reshape(self.data.rows, *sizes)

    def complete(
        self, model: Model, draws: int | None, rng: np.random.Generator
    ) -> tuple[FloatArray, Data]:
        """Fill the gaps with posterior draws or, if `draws` is None, with the best assignment.

        Returns each case's log-likelihood, or log probability of the best, and the data repeated
        for each draw. Real values that are not needed may still be gaps.
        """
        want, count = (Want.BEST, 1) if draws is None else (Want.DRAWS, draws)
        sweep, data = Sweep(self.programs, model, want), self.data
        codes = np.repeat(data.codes[:, None], count, axis=1)
        values = {
            variable: np.repeat(value[None], count, 0) for variable, value in data.values.items()
        }

        log_rows, hidden = np.empty(data.rows), self.structure.hidden
        for solved, paths in (p for piece in self.pieces for p in sweep.choices(piece, count, rng)):
            rows = solved.chunk.rows
            log_rows[rows] = _possible(solved).log_rows
            codes[hidden, :, rows] = paths[:, :, : len(hidden)].transpose(2, 1, 0)
            for term, bound, _ in solved.posteriors():
                states = self._joint_states(paths, term.scope)
                for variable, value in bound.complete(
                    states, None if draws is None else rng
                ).items():
                    if variable not in values:
                        values[variable] = np.full((count, data.rows, value.shape[-1]), np.nan)
                    values[variable][:, rows] = value
        return self.by_case([log_rows]), Data(
            codes.reshape(len(codes), count * data.rows),
            {variable: value.reshape(-1, value.shape[-1]) for variable, value in values.items()},
            lengths=None if data.lengths is None else np.tile(data.lengths, count),
        )

    def _joint_states(self, paths: IntArray, scope: Sequence[Slot]) -> IntArray:
        states = np.zeros(paths.shape[1::-1], dtype=np.int64)
        for number in map(self.structure.number.__getitem__, scope):
            states = states * self.structure.sizes[number] + paths[:, :, number].T
        return states


def row_plan(graph: Graph, evidence: Evidence, budget: Budget) -> Plan:
    """The plan of a row with this evidence, in which every input is taken as given."""
    inputs = {v.name: np.zeros(v.dim) for v in graph.variables if isinstance(v, Input)}
    data = encode_evidence(graph, {**inputs, **evidence})
    if graph.is_slice:
        data = replace(repeated(data, graph.lag + 2), lengths=np.array([graph.lag + 2]))
    exact = ExactPass(graph, data, budget)
    order = exact.programs.order(exact.pieces[0][0].scopes)
    names = [graph.variables[v].name + f"[t-{lag}]" * bool(lag) for v, lag in exact.structure.slots]
    memory, seconds = 16 * order.entries, order.entries * SECONDS_PER_TERM
    fits = memory <= budget.memory and seconds <= budget.time
    return Plan(order, names, round(memory), order.entries, seconds, fits=fits)


def _given(graph: Graph, data: Data, probe: tuple[int, ...]) -> BoolArray:
    # The first row rules out most hidden variables, and saves reading the rest of them.
    given = (data.codes[:, :1] >= 0).all(axis=1) & (graph.variables.sizes > 0)
    given[given] = [data.codes[variable].min(initial=0) >= 0 for variable in np.flatnonzero(given)]
    given[[*probe, *data.likelihoods]] = False
    sizes = np.where(given, 1.0, graph.variables.sizes)
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        if factor.is_table and not graph.is_slice:
            given[scopes[sizes[scopes].prod(axis=1) > _MAX_LOOKUP]] = False
    return np.asarray(given)


def _possible(solved: Solved) -> Solved:
    _require_possible(solved.log_rows, solved.chunk.rows)
    return solved


def _require_possible(log_rows: FloatArray, rows: slice) -> None:
    if log_rows.min() == -np.inf:
        raise impossible_row(rows.start + int(np.argmin(log_rows)))


def impossible_row(row: int) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(
        f"The evidence in row {row} is impossible: it has probability zero under the model. "
        "Correct that row, or the table entries that rule it out."
    )
