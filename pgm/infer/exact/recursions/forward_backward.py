"""The ways to pass messages through a chunk of steps, forward and then back.

Each has an `algebra`, in which it takes its inputs and messages, and updates a message in place.
`forward` returns as `sweep_forward` does, and `backward` as `sweep_backward`. `choose` fills the
(draws, slots) `states` of the step after the chunk, and returns those of each row.
"""

from typing import Any, Self

import numpy as np

from pgm.arrays import FloatArray, IntArray, aligned, safe_log
from pgm.infer.exact.outliers import subtract_tops
from pgm.infer.exact.run import Chunk, Link, Run, Solved, add_counts
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete import transfer_matrix as kernels
from pgm.kernels.discrete.backtracking import sweep_choices
from pgm.kernels.discrete.entries import sum_products
from pgm.kernels.discrete.forward_backward import Inputs, sweep_backward, sweep_forward
from pgm.kernels.discrete.scaling import add_logs, exponentials
from pgm.kernels.discrete.stretches import backward_stretches, forward_stretches, new_lanes
from pgm.kernels.discrete.tiles import STRETCHES, stretch_length
from pgm.kernels.simd import LANES
from pgm.lower.tape import Call
from pgm.plan.planner import Planner
from pgm.plan.program import Program
from pgm.plan.schedule import Goal
from pgm.plan.transfer import SMALL_SIDE, Transfer

#: A step with at most this many entries is saved whole; a larger one is recomputed.
_SAVED_FRAME = 32
#: Stretches repay their compilation from this many rows, if a step has at most this many entries,
#: and lanes in early phases add at most this many runs to the average step.
_STRETCHED_ROWS, _STRETCHED_ENTRIES, _EXTRA_RUNS = 4096, 1 << 14, 4
#: From this many terms, a step is worth a call of its own.
_LARGE_STEP = 1 << 24


class Recursion:
    """One way through the steps.

    Attributes:
        pruned: If overruled outliers were removed, each chunk's tables and what its rows lost.
    """

    def __init__(self, run: Run, algebra: int) -> None:
        self.run, self.algebra = run, algebra
        self.start = run.step.start if algebra == op.PLAIN else run.step.log_start
        self.pruned: dict[Chunk, tuple[FloatArray, FloatArray]] = {}

    def begin(self, chunk: Chunk) -> Solved:
        solved = self.run.start(chunk, self.algebra)
        if self.pruned:
            solved.inputs.tables[:], shifts = self.pruned[chunk]
            solved.log_rows += shifts
        return solved

    def forward(self, solved: Solved, message: FloatArray) -> float:
        raise NotImplementedError

    def backward(self, solved: Solved, message: FloatArray) -> bool:
        raise NotImplementedError

    def choose(self, solved: Solved, states: IntArray, rng: np.random.Generator) -> IntArray:
        raise NotImplementedError

    def _swept(self, solved: Solved, sweep: Call, *arguments: Any) -> float:
        # An E-step always passes back, so a negligible entry need not end its replay.
        least = self.run.call(sweep, *arguments)
        self.run.tape.allow(0.0, 1.0)
        return self._totalled(solved, 0.0 if self.run.tape.is_recording and least > 0 else least)

    def _totalled(self, solved: Solved, least: float) -> float:
        if least >= 0 and self.algebra == op.PLAIN:
            solved.is_possible = True
            self.run.call(add_logs, solved.inputs.totals, solved.log_rows)
        elif least >= 0:
            solved.log_rows += solved.inputs.totals
        return least


def _level(solved: Solved) -> None:
    """Added to a message, an outlier's log would round off the differences within it."""
    if solved.inputs.tables.min(initial=0.0) < -op.FAR_LOG:
        solved.log_rows += subtract_tops(solved.inputs.tables, solved.chunk.operands.ends)


class Steps(Recursion):
    """Runs the step's program, one row after another."""

    def __init__(self, run: Run, algebra: int, planner: Planner, program: Program) -> None:
        super().__init__(run, algebra)
        self.planner, self.program = planner, program

    @classmethod
    def of(cls, run: Run, chunk: Chunk, algebra: int) -> Self | None:
        planner = run.planner(chunk, Link.CHAINED)
        if not planner.is_narrow(run.workspace.budget):
            return None
        # Even a likelihood may need the backward pass to vouch for it.
        goal = Goal.MARGINALS if run.goal is Goal.TOTAL else run.goal
        program = run.program(planner, Goal.CHOICES if algebra == op.MAX else goal)
        whole = not (program.fitted.cut or program.fitted.frugal) and program.work < _LARGE_STEP
        return cls(run, algebra, planner, program) if whole else None

    def forward(self, solved: Solved, message: FloatArray) -> float:
        if self.algebra != op.PLAIN:
            _level(solved)
        loaded, header = self.run.load(self.program, self.algebra), self.program.header
        frame = header[op.FRAME_END] - header[op.VARYING]
        saved = frame if frame <= _SAVED_FRAME else header[op.ROOT_SIZE]
        frames = solved.frames = self.run.workspace.array(len(solved.log_rows), int(saved))
        given = loaded, solved.inputs, self.start, message, frames, self.algebra
        return self._swept(solved, sweep_forward, *given)

    def backward(self, solved: Solved, message: FloatArray) -> bool:
        loaded, inputs = self.run.load(self.program, self.algebra), solved.inputs
        call, counts = self.run.call, np.empty(loaded.fixed.shape)
        call(counts.fill, 0.0)
        given = loaded, inputs, message, solved.frames, counts, self.algebra
        safe: bool = call(sweep_backward, *given)
        call(add_counts, solved, self.program, counts)
        return safe

    def choose(self, solved: Solved, states: IntArray, rng: np.random.Generator) -> IntArray:
        loaded = self.run.load(self.program, self.algebra)
        step, inputs = self.run.step, solved.inputs
        # The newest come first, since an older slot is also an outgoing one.
        links = np.array([step.outgoing, step.incoming]).T[::-1].copy()
        paths = np.empty((len(inputs.steps), *states.shape), dtype=np.int64)
        sweep_choices(loaded, inputs, solved.frames, links, states, paths, self.algebra, rng)
        return paths


class Stretches(Steps):
    """Runs stretches of rows side by side from guessed messages, and checks the guesses."""

    @property
    def pays(self) -> bool:
        data, size, early = self.run.rows.data, self.program.size, len(self.run.tables.logs) - 1
        if data.rows < _STRETCHED_ROWS or size > _STRETCHED_ENTRIES:
            return False
        if early > _EXTRA_RUNS and STRETCHES * np.mean(data.steps < early) > _EXTRA_RUNS:
            return False
        return 32 * STRETCHES * size <= self.run.workspace.budget.memory

    @property
    def _wide(self) -> Program:
        return self.run.program(self.planner, self.program.goal, STRETCHES)

    def forward(self, solved: Solved, message: FloatArray) -> float:
        inputs, rows = solved.inputs, solved.chunk.count
        if rows >= _STRETCHED_ROWS // 2:
            self.run.tape.spoil()
            frames = self.run.workspace.array(stretch_length(rows) + 1, len(message) + 1, STRETCHES)
            loaded, lanes = self.run.load(self._wide, op.PLAIN), new_lanes(inputs, frames)
            least, steps = forward_stretches(loaded, inputs, self.start, message, lanes)
            if steps >= 0:
                # The way back forgets about as fast, but has no second try.
                solved.frames, solved.note = frames, 3 * steps // 2 + 16
                return self._totalled(solved, least)
        return super().forward(solved, message)

    def backward(self, solved: Solved, message: FloatArray) -> bool:
        if solved.note is None:
            return super().backward(solved, message)
        loaded, inputs = self.run.load(self._wide, op.PLAIN), solved.inputs
        counts, lanes = np.zeros(loaded.fixed.shape), new_lanes(inputs, solved.frames)
        safe = backward_stretches(loaded, inputs, message, lanes, counts, solved.note)
        add_counts(solved, self._wide, counts)
        return safe


class MatrixSteps(Recursion):
    """Applies the step's transfer matrix, one row after another. It sums in PLAIN, or maximizes."""

    def __init__(self, run: Run, algebra: int, transfer: Transfer) -> None:
        super().__init__(run, algebra)
        self._transfer, key = transfer, (transfer, algebra)
        if key not in run.tables.kept:
            logs = transfer.log_matrices(run.tables)
            if algebra == op.PLAIN:
                run.call(exponentials, logs.ravel())
            run.tables.kept[key] = logs
        self._matrices: FloatArray = run.tables.kept[key]

    @classmethod
    def of(cls, run: Run, chunk: Chunk, algebra: int) -> Self | None:
        step, operands = run.step, chunk.operands
        transfer = step.kept.get((cls, operands), lambda: Transfer.of(step, operands))
        if transfer is None or len(run.gated) or len(run.summed):
            return None
        if transfer.side > SMALL_SIDE and (
            run.is_sparse or transfer.side**2 > 2 * run.planner(chunk, Link.CHAINED).greedy_entries
        ):
            return None
        return cls(run, algebra, transfer)

    def forward(self, solved: Solved, message: FloatArray) -> float:
        run, inputs, transfer = self.run, solved.inputs, self._transfer
        weights, rows, side = inputs.tables, solved.chunk.count, len(message)
        if transfer.spread is not None or len(run.rows.seen):
            weights = weights if transfer.spread is None else np.empty((side, rows))
            run.call(self._weigh, inputs, weights)
        solved.frames, room = run.workspace.array(rows + 1, side), aligned(2, transfer.stride)
        solved.note = self._matrices, weights, inputs.steps, self.start, solved.frames, room
        kernel = kernels.pass_forward if self.algebra == op.PLAIN else kernels.best_forward
        return self._swept(solved, kernel, solved.note, message, inputs.totals)

    def _weigh(self, inputs: Inputs, weights: FloatArray) -> None:
        """Multiply the varying tables and the indicators into a weight for each entry."""
        transfer, plain = self._transfer, self.algebra == op.PLAIN
        if transfer.spread is not None:
            (np.multiply if plain else np.add).reduce(inputs.tables[transfer.spread], out=weights)
        for variable in self.run.rows.seen.tolist():
            codes = inputs.codes[self.run.watched.searchsorted(variable)]
            other = (codes >= 0) & (codes != transfer.after[:, variable, None])
            weights[other] = 0.0 if plain else -np.inf

    def backward(self, solved: Solved, message: FloatArray) -> bool:
        run, inputs, transfer, chain = self.run, solved.inputs, self._transfer, solved.note
        call, stride, posterior, solved.note = run.call, transfer.stride, chain[1], None
        pulls = run.workspace.array(solved.chunk.count * (stride > LANES), stride)
        pairs = np.empty((len(self._matrices), stride, stride))
        call(pairs.fill, 0.0)
        by_row = inputs.totals, inputs.last, inputs.weights
        if not call(kernels.pass_backward, chain, message, *by_row, pulls, pairs):
            return False
        if run.goal is Goal.COUNTS:
            if len(pulls):
                call(_add_product, solved.frames[:-1].T, pulls, pairs[-1, : len(message)])
            call(sum_products, pairs, self._matrices, transfer.back_links, solved.counts)
        run.workspace.give_back(pulls)
        if len(inputs.marginals):
            call(np.matmul, transfer.to_marginals, posterior, inputs.marginals)
        if transfer.spread is not None:
            call(np.matmul, transfer.to_tables, posterior, inputs.tables)
        return True

    def choose(self, solved: Solved, states: IntArray, rng: np.random.Generator) -> IntArray:
        inputs, transfer, step = solved.inputs, self._transfer, self.run.step
        entry = 0 if inputs.last[-1] else int(states[0, step.incoming] @ transfer.strides)
        paths = np.empty((states.shape[1], solved.chunk.count), dtype=np.int64)
        kernels.best_backward(solved.note, inputs.last, entry, *transfer.slot_states, paths)
        states[:] = paths[:, 0]
        return paths.T[:, None]


def _add_product(left: FloatArray, right: FloatArray, total: FloatArray) -> None:
    total += left @ right


class LargeSteps(Recursion):
    """Gives each row to a `Solver`, which has BLAS, threads and conditioning. It works in logs."""

    def forward(self, solved: Solved, message: FloatArray) -> float:
        run, inputs, best = self.run, solved.inputs, self.algebra == op.MAX
        planner = run.planner(solved.chunk, Link.CHAINED)
        how = (Goal.CHOICES, op.MAX) if best else (Goal.TOTAL, -1)
        frames = solved.frames = np.empty((len(inputs.steps), len(message)))
        _level(solved)
        for row, step in enumerate(inputs.steps.tolist()):
            frames[row] = message if step else self.start
            root = run.solver(planner, step).root(run.varying(inputs, row, frames[row]), *how)
            inputs.totals[row] = total = root.max() if best else np.logaddexp.reduce(root)
            message[:] = root - total if total > -np.inf else 0.0
        return self._totalled(solved, 1.0)

    def backward(self, solved: Solved, message: FloatArray) -> bool:
        run, inputs, size = self.run, solved.inputs, len(message)
        planner = run.planner(solved.chunk, Link.CLOSED)
        for row in reversed(range(len(inputs.steps))):
            before, after = solved.frames[row], np.zeros(size) if inputs.last[row] else message
            solver = run.solver(planner, inputs.steps[row])
            found = solver.posteriors(run.goal, run.varying(inputs, row, before, after))[1]
            if found is None:
                inputs.tables[:, row], message[:] = 0.0, -np.inf
                continue
            message[:] = safe_log(found[:size]) - np.where(before > -np.inf, before, 0.0)
            run.record(inputs, row, found, size, solved.counts)
        return True

    def choose(self, solved: Solved, states: IntArray, rng: np.random.Generator) -> IntArray:
        run, inputs, step = self.run, solved.inputs, self.run.step
        planner, shape = run.planner(solved.chunk, Link.CLOSED), step.sizes[step.outgoing]
        paths = np.empty((len(inputs.steps), *states.shape), dtype=np.int64)
        strides = np.cumprod(np.append(1, shape[::-1]))[-2::-1]
        for row in reversed(range(len(paths))):
            solver = run.solver(planner, inputs.steps[row])
            entries = states[:, step.incoming] @ strides
            for entry in [None] if inputs.last[row] else np.unique(entries):
                alike = np.ones(len(states), dtype=bool) if entry is None else entries == entry
                after = np.full(len(self.start), 0.0 if entry is None else -np.inf)
                after[entry or 0] = 0.0
                varying = run.varying(inputs, row, solved.frames[row], after)
                draws = None if self.algebra == op.MAX else int(alike.sum())
                states[alike] = solver.choose(varying, draws, rng)[1]
            paths[row] = states
        return paths


def in_logs(run: Run, chunk: Chunk, algebra: int) -> Recursion:
    return Steps.of(run, chunk, algebra) or LargeSteps(run, algebra)
