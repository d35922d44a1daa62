"""Exact inference over rows of data: one case, many, or the steps of sequences."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, filled, is_sparse
from pgm.data.encoded import Data
from pgm.errors import ImpossibleEvidenceError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.exact.beliefs import RowBeliefs
from pgm.infer.exact.cases import choose_cases, solve_cases
from pgm.infer.exact.expectations import EStep
from pgm.infer.exact.factor_terms import FactorTerm, Group, groups, require_marginals, soft_terms
from pgm.infer.exact.gaussian import gaussian_entries, gaussian_terms, spans_time
from pgm.infer.exact.recursions.chains import choose_chain, solve_chain
from pgm.infer.exact.run import Chunk, Link, Rows, Run, Solved, Want, impossible_row
from pgm.infer.exact.table_terms import TableTerm, table_entries
from pgm.infer.exact.workspace import Workspace
from pgm.infer.grouped import TableBeliefs
from pgm.infer.terms import Setting, Term
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete.scaling import add_up
from pgm.kernels.discrete.tiles import STRETCHES, stretch_length
from pgm.lower.evidence import always_observed, needs_all, presence, relevant
from pgm.lower.network import MAX_LOOKUP, Network
from pgm.lower.plates import Plates
from pgm.lower.step import Step
from pgm.plan.plan import Plan
from pgm.scopes import at
from pgm.threads import in_order

#: A chunk's terms have about this many entries, so that they stay in the cache.
_CHUNK_ENTRIES = 1 << 18
#: It has at least this many rows to repay the interpreter, unless its terms would be huge.
_MIN_CHUNK, _MAX_CHUNK, _MAX_CHUNK_ENTRIES = 1024, 1 << 15, 1 << 22
#: Stretches take this many times more, since longer ones spend less on their guesses.
_LINKED_GROWTH = 4
#: An E-step is recorded only if its terms and messages have at most this many entries in all.
_MAX_RECORDED_ENTRIES = 1 << 20


class ExactPass:
    """Data lowered for a graph, which then answer for any parameters.

    Args:
        probe: Discrete variables whose joint posterior is wanted.
        general: Keep observed variables in the plan, so that it serves any other evidence too.
        reads: Let terms read the discrete variables that are always observed.
        needed: In place of `relevant`. Every variable that is always observed then leaves the plan.

    Attributes:
        plates: For a long table with groups. `graph` and `data` are then its plain ones.
    """

    plates: Plates | None = None
    step: Step
    _groups: list[Group]

    def __init__(
        self,
        graph: Graph,
        data: Data,
        workspace: Workspace | None = None,
        *,
        probe: tuple[int, ...] = (),
        general: bool = False,
        reads: bool = True,
        needed: BoolArray | None = None,
    ) -> None:
        if graph.views and data.rows > (data.groups is None):
            self.plates = Plates(graph, data)
            graph, data, general = self.plates.graph, self.plates.data, False
        self.graph, self.data, self._probe, self._general = graph, data, probe, general
        self.network = network = Network.of(graph)
        self.workspace = workspace = workspace.for_one_pass() if workspace else Workspace()
        # A general pass is the same for any evidence, unless its terms read some.
        kind = None if general and network.is_tabular else presence(data)
        key = probe, general, reads, needed is None
        read = partial(_read, network, data, *key)
        given, self.step, self._groups, seen = (
            read() if kind is None else network.patterns.get((kind, key), read)
        )
        step, whole = self.step, False
        if needed is None:
            whole = general and network.is_tabular
            if kind is not None and not whole:
                whole = network.patterns.get(kind, partial(needs_all, network, kind))
            needed = filled(data.codes.shape, True, bool) if whole else relevant(graph, data)
        self.setting = Setting(graph, data, given, needed, workspace.budget, kind)
        if step.message_size > workspace.budget.memory:
            entries = float(min(step.message_size, 10**300))
            raise workspace.budget.refusal(entries, len(step.incoming), 8 * entries, 1e-9 * entries)
        carried: Mapping[int, FloatArray] = {}
        self._soft = data.likelihoods
        if general and data.rows == 1 and not graph.is_slice and reads:
            self._soft, carried = carried, self._soft
        gaps = None if whole or needed.all() else needed
        lowered = graph if self.plates else None
        self.rows = Rows(data, step, workspace, seen, gaps, general, carried, lowered)

    @cached_property
    def pieces(self) -> list[list[Chunk]]:
        """Independent pieces of whole sequences, each cut into chunks."""
        return [[self.chunk(rows) for rows in piece] for piece in self._cut_rows()]

    def chunk(
        self, rows: slice, gaussians: Sequence[Term] | None = None, probe: tuple[int, ...] = ()
    ) -> Chunk:
        setting = self.setting
        if gaussians is None:
            gaussians = gaussian_terms(setting, rows) if self.graph.gaussian_factors else ()
        terms = [*gaussians, *[FactorTerm(setting, group, rows) for group in self._groups]]
        if len(self.step.looked_up.offsets):
            terms.append(TableTerm(setting, self.step, rows))
        if (probe := probe or self._probe) or self._soft:
            terms += soft_terms(self._soft, self.network.sizes, rows, probe)
        return Chunk(self.step, rows, terms)

    @property
    def term_entries(self) -> float:
        """How many entries the terms have for each row."""
        gaussian = gaussian_entries(self.setting) if self.graph.gaussian_factors else 0
        return sum([group.entries for group in self._groups]) + table_entries(self.step) + gaussian

    def _chunk_length(self, entries: float) -> int:
        """How many rows a chunk has, if the terms of each row have so many entries."""
        stretched = len(self.step.incoming) and not self.step.hands_all_on
        cached = (_LINKED_GROWTH if stretched else 1) * min(_CHUNK_ENTRIES / entries, _MAX_CHUNK)
        # The interpreter's cost, and its hold on other threads, grow with the number of terms.
        repaying = _MIN_CHUNK * min(max(len(self._groups) / 4, 1), 8)
        if len(self.step.looked_up.offsets):
            # Each chunk has counts of its own for all the tables.
            repaying = max(repaying, 2 * self.network.table_entries / entries)
        allowed = min(max(self.workspace.budget.memory / 64, _CHUNK_ENTRIES), _MAX_CHUNK_ENTRIES)
        length = max(int(min(max(cached, repaying), allowed / entries)) // 8 * 8, 8)
        # Long chunks almost fill their stretches.
        length = STRETCHES * stretch_length(length) if length >= 4096 else length
        # Strides near a multiple of the page size would put all tables in one cache set.
        return length - 8 * (length % 64 == 0)

    def _cut_rows(self) -> list[list[slice]]:
        rows, has_gaussians = self.data.rows, self.graph.gaussian_factors
        if rows <= 8:
            return [[slice(0, rows)]] if rows else []
        entries = self.term_entries + self.step.message_size
        if rows <= _MIN_CHUNK and rows * entries <= _CHUNK_ENTRIES:
            return [[slice(0, rows)]]
        length, whole = self._chunk_length(entries), has_gaussians and spans_time(self.setting)
        marks, bounds = np.arange(0, rows, length), self.data.bounds
        pieces = []
        for first, end in pairwise(
            dict.fromkeys([*bounds[bounds.searchsorted(marks)].tolist(), rows])
        ):
            is_one = whole or end - first < 2 * length
            starts = [first] if is_one else range(first, end - length // 4, length)
            pieces.append([slice(a, b) for a, b in pairwise([*starts, end])])
        return pieces

    def _solve(self, run: Run, visit: Callable[[Solved], Any]) -> list[Any]:
        return list(_visits(self.pieces, self.plates is not None, run, visit))

    @staticmethod
    def by_row(log_rows: Sequence[FloatArray]) -> FloatArray:
        return log_rows[0] if len(log_rows) == 1 else np.concatenate([np.empty(0), *log_rows])

    def by_case(self, log_rows: Sequence[FloatArray]) -> FloatArray:
        """Add up the rows of each sequence."""
        rows = self.by_row(log_rows)
        if self.data.lengths is None or not len(rows):
            return rows
        if len(self.data.lengths) == 1:
            return np.add.reduce(rows, keepdims=True)
        return np.asarray(np.add.reduceat(rows, self.data.bounds[:-1]))

    def log_likelihoods(self, model: Model) -> FloatArray:
        """log Z given each case or sequence; minus infinity for an impossible one."""

        def visit(solved: Solved) -> FloatArray:
            self.workspace.give_back(solved.inputs.tables)
            return solved.log_rows

        return self.by_case(self._solve(Run(self.rows, model, Want.LIKELIHOOD), visit))

    def expectations(self, model: Model) -> Expectations:
        """The exact E-step."""
        found = self._e_step(model)
        return self.plates.expectations(found) if self.plates else found

    @cached_property
    def _e_step(self) -> EStep:
        entries = self.data.rows * (self.term_entries + self.step.message_size)
        is_serial = self.workspace.threads == 1 or len(self.pieces) == 1
        room = min(self.workspace.budget.memory / 256, _MAX_RECORDED_ENTRIES)
        visits = partial(_visits, self.pieces, self.plates is not None)
        return EStep(self.rows, visits, is_serial and entries <= room)

    def by_table(self, model: Model, derivatives: bool) -> tuple[float, list[FloatArray] | None]:
        """For one case of a tabular graph: log Z, and each table's posterior or the derivative of
        log Z by its entries. None if Z is zero.
        """
        run, (chunk,) = Run(self.rows, model, Want.STATISTICS), self.pieces[0]
        solved, solver = run.start(chunk, op.LOG), run.solver(run.planner(chunk, Link.ALONE))
        log_z, found = solver.posteriors(run.goal, run.varying(solved.inputs, 0), derivatives)
        if found is None:
            return log_z, None
        fixed = found[-self.step.entries - 1 :]
        if derivatives and run.tables.tops is not None:
            fixed[:-1] *= np.exp(-run.tables.tops[0]).repeat(np.diff(self.step.ends))
        tables = self.network.by_factor(self.step.counts(fixed)).values()
        return log_z + float(solved.log_rows[0]), [table.values for table in tables]

    def plan(self, model: Model) -> Plan:
        """That of the first row's marginals."""
        run, chunk, step = Run(self.rows, model, Want.MARGINALS), self.pieces[0][0], self.step
        solver = run.solver(run.planner(chunk, run.link))
        if self.network.is_tabular and not step.is_chained:
            found = solver.simplified(run.varying(run.start(chunk, op.LOG).inputs, 0))
            solver = found[0] if found else solver
        return solver.planner.describe(
            partial(_slot_name, self.graph, step.slots), self.workspace.budget
        )

    def beliefs(self, model: Model, filtered: bool = False) -> RowBeliefs | TableBeliefs:
        """Every row's posterior, given its whole sequence or, if `filtered`, the rows up to it."""
        if self._groups:
            require_marginals(t for piece in self.pieces for chunk in piece for t in chunk.terms)
        run = Run(self.rows, model, Want.FILTERED if filtered else Want.MARGINALS)
        solved, joint = self._solve(run, _possible), partial(self.joint, model, filtered)
        found = RowBeliefs(self.setting, self.step, solved, filtered, joint)
        if self.plates is None:
            return found
        if filtered:
            raise UnsupportedError("Rows in groups have no order to filter in. Use `query_cases`.")
        return TableBeliefs(self.plates, found.probabilities()[:, 0], found.each, found.log_rows)

    def joint(self, model: Model, filtered: bool, variables: tuple[int, ...]) -> FloatArray:
        """The (rows, *states) posterior of some discrete variables."""
        if self.plates:
            raise UnsupportedError("Grouped data give the posterior of one variable at a time.")
        options: Any = {"probe": variables, "general": self._general}
        probed = ExactPass(self.graph, self.data, self.workspace, **options).beliefs(
            model, filtered
        )
        assert isinstance(probed, RowBeliefs)
        return probed.probed().reshape(self.data.rows, *self.network.sizes[list(variables)])

    def choices(
        self, run: Run, draws: int | None, rng: np.random.Generator
    ) -> Iterator[tuple[Solved, IntArray]]:
        """Each chunk, with its (rows, draws, slots) drawn or, if `draws` is None, best states."""
        for piece in self.pieces:
            if self.step.is_empty or (self.data.rows == 1 and not self.step.is_chained):
                found: Iterable[Any] = (choose_cases(run, chunk, draws, rng) for chunk in piece)
            else:
                found = choose_chain(run, piece, draws, rng)
            for solved, paths in found:
                yield _possible(solved), paths

    def complete(
        self, model: Model, draws: int | None, rng: np.random.Generator
    ) -> tuple[FloatArray, Data]:
        """Fill the gaps with posterior draws or, if `draws` is None, with the best assignment.

        Returns each case's log-likelihood, or log probability of the best, and the data repeated
        for each draw. Real values that are not needed may still be gaps.
        """
        want, count = (Want.BEST, 1) if draws is None else (Want.DRAWS, draws)
        data, hidden, log_rows = self.data, self.step.hidden, np.empty(self.data.rows)
        codes = np.repeat(data.codes[:, None], count, axis=1)
        values = {
            variable: np.tile(value, (count, 1))
            if is_sparse(value)
            else np.repeat(value[None], count, 0)
            for variable, value in data.values.items()
        }
        for solved, paths in self.choices(Run(self.rows, model, want), draws, rng):
            rows = solved.chunk.rows
            log_rows[rows] = solved.log_rows
            codes[hidden, :, rows] = paths[:, :, : len(hidden)].transpose(2, 1, 0)
            for term, bound, _ in solved.posteriors():
                if all(
                    v in values and not np.isnan(values[v][:, rows].sum()) for v in term.variables
                ):
                    continue
                states = self._joint_states(paths, term)
                for variable, value in bound.complete(
                    states, None if draws is None else rng
                ).items():
                    if variable not in values:
                        values[variable] = np.full((count, data.rows, value.shape[-1]), np.nan)
                    values[variable][:, rows] = value
        completed = Data(
            codes.reshape(len(codes), count * data.rows),
            {variable: value.reshape(-1, value.shape[-1]) for variable, value in values.items()},
            lengths=None if data.lengths is None else np.tile(data.lengths, count),
        )
        return self.by_case([log_rows]), self.plates.tables(completed) if self.plates else completed

    def _joint_states(self, paths: IntArray, term: Any) -> IntArray:
        states, scope = np.zeros(paths.shape[1::-1], np.int64), np.array(term.scope, np.int64)
        for number in self.step.numbers(*scope.reshape(-1, 2).T):
            states = states * self.step.sizes[number] + paths[:, :, number].T
        return states


def _visits(
    pieces: list[list[Chunk]], is_grouped: bool, run: Run, visit: Callable[[Solved], Any]
) -> Iterable[Any]:
    def solve(piece: Sequence[Chunk]) -> list[Any]:
        if run.step.is_chained and not run.step.is_empty:
            return solve_chain(run, piece, visit)[0]
        return [visit(solve_cases(run, chunk)) for chunk in piece]

    if is_grouped:
        try:
            return solve(pieces[0])
        except ImpossibleEvidenceError:
            raise ImpossibleEvidenceError(
                "The grouped rows are impossible together: they have probability zero under the "
                "model. `log_likelihoods` of each group's rows tells which."
            ) from None
    if len(pieces) == 1:
        return solve(pieces[0])
    return (found for piece in in_order(solve, pieces, run.workspace.threads) for found in piece)


def _read(
    network: Network, data: Data, probe: tuple[int, ...], general: bool, reads: bool, limited: bool
) -> tuple[BoolArray, Step, list[Group], IntArray]:
    """The variables that terms read, the step, its groups, and its variables with evidence.

    If `limited`, the variables of large tables stay in the plan.
    """
    given = always_observed(data) if reads else np.zeros(len(data.codes), dtype=bool)
    given[list(probe)] = False
    if limited and not (general or network.graph.is_slice or network.has_small_tables):
        scopes, shapes = network.tables.scopes, network.tables.shapes
        large = np.where(at(given, scopes, True), 1, shapes).prod(axis=1) > MAX_LOOKUP
        given[scopes[large][shapes[large] > 1]] = False
    step = Step.of(network, given & (not general))
    seen = step.everything
    if not general:
        seen = seen[data.codes.max(axis=1, initial=-1)[step.hidden] >= 0]
    return given, step, groups(network, given), seen


def _slot_name(graph: Graph, slots: IntArray, number: int) -> str:
    lag, variable = divmod(int(slots[number]), len(graph.variables))
    return str(graph.variables[variable].name + f"[t-{lag}]" * bool(lag))


def _possible(solved: Solved) -> Solved:
    if not solved.is_possible and add_up(solved.log_rows) == -np.inf:
        raise impossible_row(solved.chunk.rows.start + int(solved.log_rows.argmin()))
    return solved
