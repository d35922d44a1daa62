"""One model's run over rows: the terms' values, and the programs that take them."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, filled, safe_log
from pgm.data.encoded import Data
from pgm.errors import ImpossibleEvidenceError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.exact.outliers import break_ties, may_be_far, subtract_tops, unless_cancelled
from pgm.infer.exact.solver import Solver
from pgm.infer.exact.workspace import Workspace
from pgm.infer.terms import BoundTerm, Term, less_tops, log_ratios, on_tape
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete.forward_backward import Inputs, Loaded
from pgm.kernels.discrete.scaling import exponentiate
from pgm.lower.step import Step
from pgm.lower.tape import Tape
from pgm.plan.planner import Planner, planner_for
from pgm.plan.program import Program
from pgm.plan.schedule import Goal
from pgm.plan.sum_product import SumProduct
from pgm.scopes import NONE, PAD, ranges, stacked

#: Zeros are dropped from a tree of this many entries, or from this many that are mostly zeros.
#: Otherwise one program serves all parameters.
_LARGE_TREE, _LEAST_SPARSE = 1 << 19, 64
_NO_ROWS = np.empty((0, 0))
#: The kernel that draws also maximizes, and then leaves its generator alone.
NO_DRAWS = np.random.default_rng(0)


class Want(Enum):
    LIKELIHOOD = "each row's log-likelihood"
    STATISTICS = "also the terms' posteriors and the fixed tables' counts"
    MARGINALS = "also the terms' posteriors and every variable's"
    FILTERED = "as MARGINALS, given each row and those before it alone"
    BEST = "the most probable assignment, hidden reals included"
    BEST_STATES = "the most probable states, hidden reals being integrated out"
    DRAWS = "posterior draws"

    __hash__ = object.__hash__  # That of an Enum runs in Python.


_GOALS = {
    Want.LIKELIHOOD: Goal.TOTAL,
    Want.STATISTICS: Goal.COUNTS,
    Want.MARGINALS: Goal.MARGINALS,
    Want.FILTERED: Goal.MARGINALS,
}


class Link(Enum):
    """How a row's product meets its neighbours."""

    ALONE = "not at all"
    CHAINED = "it takes a message, and its result is the next"
    CLOSED = "it takes a message from each side"

    __hash__ = object.__hash__


class Chunk:
    """A run of rows, and its terms."""

    def __init__(self, step: Step, rows: slice, terms: Sequence[Term]) -> None:
        self.rows, self.terms, self.count = rows, terms, rows.stop - rows.start
        self.operands = step.operands(tuple([term.scope for term in terms]))
        #: The inputs that no parameter changes, by what is wanted.
        self.evidence: dict[Want, tuple[Any, ...]] = {}


@dataclass(eq=False, slots=True)
class Solved:
    """A chunk's inputs, and what the passes have made of them.

    Attributes:
        log_rows: Each row's log-likelihood given the rows before it in its sequence.
        counts: Expected counts, laid out as `FixedTables.logs`.
        frames: What the forward pass saved for the backward one.
        note: Anything else that it left.
        is_possible: Whether the pass has shown that no row has probability zero.
    """

    chunk: Chunk
    bound: Sequence[BoundTerm]
    inputs: Inputs
    log_rows: FloatArray
    counts: FloatArray
    frames: FloatArray
    note: Any = None
    is_possible: bool = False

    def take(self, rows: IntArray) -> "Solved":
        """A copy of some rows, before any pass. It shares the counts."""
        picked: Any = [own.take(rows, axis=-1) if own.shape[-1] else own for own in self.inputs[1:]]
        inputs = Inputs(self.inputs.watched, *picked)
        return Solved(self.chunk, self.bound, inputs, self.log_rows[rows], self.counts, _NO_ROWS)

    def put(self, rows: IntArray, part: "Solved") -> None:
        """Keep the results of what `take` gave."""
        self.log_rows[rows] = part.log_rows
        self.inputs.tables[:, rows] = part.inputs.tables
        self.inputs.marginals[:, rows] = part.inputs.marginals

    def posteriors(self) -> Iterator[tuple[Term, Any, FloatArray]]:
        chunk, tables = self.chunk, self.inputs.tables
        for term, bound, place in zip(chunk.terms, self.bound, chunk.operands.places, strict=True):
            yield term, bound, tables[place]


@dataclass(eq=False, slots=True)
class Rows:
    """Data, as the discrete pass sees them.

    Attributes:
        seen: The step's hidden variables that need an indicator, by their number in it.
        needed: From `relevant`, if counts may be wanted.
        reused: Whether many calls are likely to bring other evidence for the same tables.
        soft: Soft evidence of a single row, which its indicators carry, to need no new plan.
        lowered: The plain graph of a long table, which models of the grouped one are put on.
    """

    data: Data
    step: Step
    workspace: Workspace
    seen: IntArray
    needed: BoolArray | None
    reused: bool
    soft: Mapping[int, FloatArray]
    lowered: Graph | None = None


class Run:
    """Threads may share it, unless it is recorded on a `tape`.

    `summed` are the step's variables that are never chosen.
    """

    def __init__(
        self,
        rows: Rows,
        model: Model,
        want: Want,
        summed: IntArray = NONE,
        tape: Tape | None = None,
    ) -> None:
        if rows.lowered is not None and model.graph is not rows.lowered:
            model = model.on(rows.lowered)
        self.rows, self.model, self.want, self.summed = rows, model, want, summed
        # The arrays of a tape are never spare for another run.
        self.workspace = rows.workspace.for_one_pass() if tape else rows.workspace
        self.tape = tape = tape or Tape(model, rows.step.network.parameters)
        self.step, self.tables, self.call = rows.step, rows.step.bind(tape), tape.call
        self.goal = _GOALS.get(want, Goal.CHOICES)
        self.watched = self.step.everything if self.goal is Goal.MARGINALS else rows.seen
        #: The fixed tables that count in some rows only, and those that never do.
        self.gated = self.idle = NONE
        if self.goal is Goal.COUNTS and rows.needed is not None:
            own = rows.needed[self.step.children] | (self.step.children == PAD)[:, None]
            ever, always = own.any(axis=1), own.all(axis=1)
            self.gated, self.idle = np.flatnonzero(ever & ~always), np.flatnonzero(~ever)

    def unsummed(self) -> "Run":
        """This run, but choosing every variable."""
        whole = copy(self)
        whole.summed = NONE
        return whole

    @property
    def link(self) -> Link:
        """That of a pass forwards."""
        return Link.CHAINED if self.step.is_chained else Link.ALONE

    def planner(self, chunk: Chunk, link: Link) -> Planner:
        step, operands = self.step, chunk.operands
        order = self.workspace.order if self.rows.reused else None

        def make() -> Planner:
            ends = [step.incoming[None]], [step.outgoing[None]] * (link is Link.CLOSED)
            varying = [operands.scopes] if link is Link.ALONE else [*ends[0], operands.scopes]
            count = sum(map(len, varying + ends[1]))
            product = SumProduct(
                step.sizes, stacked([*varying, *ends[1], step.scopes]), count, self.watched,
                self.gated + count, tuple(step.outgoing.tolist()) * (link is Link.CHAINED),
                self.summed, order,
            )  # fmt: skip
            return planner_for(product)

        lists = self.watched, self.gated, self.summed, NONE if order is None else order
        planner: Planner = step.kept.get((operands, link, *[own.tobytes() for own in lists]), make)
        return planner

    def program(self, planner: Planner, goal: Goal, width: int = 1) -> Program:
        drops = self.rows.reused or planner.greedy_entries > _LARGE_TREE or self.is_sparse
        return self.workspace.program(planner, goal, self.tables if drops else None, width)

    @property
    def is_sparse(self) -> bool:
        support = self.tables.support if self.step.entries >= _LEAST_SPARSE else None
        return support is not None and 2 * int(np.count_nonzero(support)) < len(support)

    def solver(self, planner: Planner, step: int = 0, threads: int | None = None) -> Solver:
        phase = min(step, len(self.tables.logs) - 1)
        return Solver(self.workspace, planner, self.tables, phase, threads)

    def load(self, program: Program, algebra: int) -> Loaded:
        key = (program, algebra == op.PLAIN)
        if (fixed := self.tables.kept.get(key)) is None:
            logs, places = self.tables.logs, program.fixed.places
            fixed = self.call(logs.take, places, 1, np.empty((len(logs), len(places))), "wrap")
            if algebra == op.PLAIN:
                self.call(np.exp, fixed, fixed)
            self.tables.kept[key] = fixed
        return Loaded(program.code, program.pool, program.header, program.new_buffer(), fixed)

    def _evidence(self, chunk: Chunk) -> tuple[Any, ...]:
        data, step, rows, want = self.rows.data, self.step, chunk.rows, self.want
        last, needed = filled(chunk.count, True, bool), self.rows.needed
        if want is not Want.FILTERED and data.lengths is not None:
            following = data.steps[rows.start + 1 : rows.stop + 1]
            np.logical_not(following, out=last[: len(following)])
        gates = np.empty((0, chunk.count), dtype=bool)
        if needed is not None and len(self.gated):
            gates = np.ascontiguousarray(needed[step.children[self.gated], rows])
        if want is Want.STATISTICS and data.weights is not None:
            weights = np.array(data.weights[rows])
        else:
            weights = filled(chunk.count * (self.goal is not Goal.CHOICES), 1.0)
        sizes, codes, states = NONE.copy(), np.empty((0, chunk.count), dtype=np.int32), 0
        if len(self.watched):
            sizes = step.sizes[self.watched]
            own = data.codes[:, rows].take(step.hidden[self.watched], axis=0)
            codes = own.astype(np.int32, copy=False)
            states = sum(sizes.tolist()) * (self.goal is Goal.MARGINALS)
        return sizes, codes, gates, data.steps[rows], last, weights, states

    def start(self, chunk: Chunk, algebra: int) -> Solved:
        """Bind the terms, and lay out the inputs in an algebra."""
        if self.want not in chunk.evidence:
            chunk.evidence[self.want] = self._evidence(chunk)
        sizes, codes, gates, steps, last, weights, states = chunk.evidence[self.want]
        operands, count, call = chunk.operands, chunk.count, self.call
        bound: Sequence[Any]
        if self.tape.is_recording:
            bound = [on_tape(term, self.tape) for term in chunk.terms]
        else:
            bound = [term.bind(self.model) for term in chunk.terms]
        logs, shifts = self._logs(chunk, bound), self._shifts(steps)
        is_own = self.goal is Goal.CHOICES or not operands.is_one_term
        tables = logs if is_own else self.workspace.array(operands.entries, count)
        if algebra == op.PLAIN:
            if call(exponentiate, logs, operands.ends, tables, shifts):
                self.tape.spoil()
                logs = self._logs(chunk, [term.bind(self.model) for term in chunk.terms])
                shifts = self._shifts(steps) + self._level(chunk, logs)
                exponentiate(logs, operands.ends, tables, shifts)
        else:
            if tables is not logs:
                call(tables.__setitem__, ..., logs)
            if not self.step.is_empty:
                self.tape.spoil()
                if may_be_far(tables, operands.ends):
                    shifts += self._level(chunk, tables)
        outputs = np.empty((states, count)), np.empty(count)
        inputs = Inputs(sizes, tables, codes, gates, steps, last, weights, *outputs)
        counts = self._zeros(self.tables.logs.shape) if self.goal is Goal.COUNTS else _NO_ROWS
        return Solved(chunk, bound, inputs, shifts, counts, _NO_ROWS)

    def _zeros(self, shape: Any) -> FloatArray:
        zeros = np.empty(shape)
        self.call(zeros.fill, 0.0)
        return zeros

    def _shifts(self, steps: IntArray) -> FloatArray:
        """What was subtracted from each row's fixed tables."""
        if self.tables.tops is None:
            return self._zeros(len(steps))
        return self.tables.shifts.take(steps, mode="clip")

    def _logs(self, chunk: Chunk, bound: Sequence[BoundTerm]) -> FloatArray:
        if chunk.operands.is_one_term:
            return self._log_table(bound[0])
        logs = self.workspace.array(chunk.operands.entries, chunk.count)
        self.call(logs.fill, 0.0)
        for term, place in zip(bound, chunk.operands.places, strict=True):
            self.call(_add_rows, logs, place, self._log_table(term))
        return logs

    def _level(self, chunk: Chunk, logs: FloatArray) -> FloatArray:
        """Measure a chunk's tables from their tops. Returns what each row lost."""
        depths = subtract_tops(logs, chunk.operands.ends)
        return depths + self.break_ties(chunk, logs, depths)

    def break_ties(
        self, chunk: Chunk, logs: FloatArray, depths: FloatArray, first: int = 0
    ) -> FloatArray:
        """`outliers.break_ties` for a chunk's rows from the `first` on."""
        if self.want is Want.LIKELIHOOD:  # A far total has no room for those digits.
            return np.zeros(len(depths))
        entries = np.arange(len(logs))

        def ratios(rows: IntArray, tops: IntArray) -> FloatArray:
            (total, sizes), rows = np.zeros((2, *tops.shape)), rows + first
            for term, place in zip(chunk.terms, chunk.operands.places, strict=True):
                bound, own = term.bind(self.model), entries[place]
                # A table's entries are neighbours in its term, as they are here.
                within = tops[own] - own[:, None] + entries[: len(own), None]
                total[own] += (part := log_ratios(bound, rows, within))
                sizes[own] += np.abs(part)
                if self.want is Want.BEST and np.ndim(peaks := bound.log_peaks()):
                    total[own] += less_tops(np.take(peaks, rows, axis=1), within)
            return unless_cancelled(total, sizes)

        return break_ties(logs, chunk.operands.ends, depths, ratios, chunk.rows.start + first)

    def _log_table(self, term: BoundTerm) -> FloatArray:
        table = np.ascontiguousarray(term.log_table, dtype=np.float64)
        return table + term.log_peaks() if self.want is Want.BEST else table

    def varying(self, inputs: Inputs, row: int, *messages: FloatArray) -> FloatArray:
        """A row's varying input for a `Solver`, from inputs in logs, with the messages that its
        link takes.
        """
        codes, sizes = inputs.codes[:, row].repeat(inputs.watched), inputs.watched
        indicators = np.where((codes < 0) | (codes == ranges(0 * sizes, sizes)), 0.0, -np.inf)
        for variable, likelihood in self.rows.soft.items():
            start = self.model.graph.state_offsets[variable]
            indicators[start : start + likelihood.shape[1]] += safe_log(likelihood[0])
        tables = [*messages[:1], inputs.tables[:, row], *messages[1:]]
        return np.concatenate([*tables, indicators, np.zeros(len(inputs.gates))])

    def record(
        self, inputs: Inputs, row: int, found: FloatArray, message: int, counts: FloatArray
    ) -> None:
        """Take a row's `Solver.posteriors`, if each of its messages has `message` entries."""
        weight, entries = inputs.weights[row], len(inputs.tables)
        inputs.tables[:, row] = weight * found[message : message + entries]
        inputs.marginals[:, row] = found[2 * message + entries :][: len(inputs.marginals)]
        if self.goal is Goal.COUNTS:
            own = found[-counts.shape[1] :]
            own[self.entries_of(self.gated[~inputs.gates[:, row]])] = 0.0
            counts[min(inputs.steps[row], len(counts) - 1)] += weight * own

    def entries_of(self, tables: IntArray) -> IntArray:
        """The entries of some fixed tables."""
        ends = self.step.ends
        return ranges(ends[tables], ends[tables + 1] - ends[tables])


def add_counts(solved: Solved, program: Program, counts: FloatArray) -> None:
    """Add counts that are laid out as a program's fixed region, for each phase."""
    if program.goal is Goal.COUNTS:
        solved.counts[:, program.fixed.places] += counts


def _add_rows(total: FloatArray, place: Any, rows: FloatArray) -> None:
    total[place] += rows


def impossible_row(row: int) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(
        f"The evidence in row {row} is impossible: it has probability zero under the model. "
        "Correct that row, or the table entries that rule it out."
    )
