"""Independent rows: side by side if their plan is small, and otherwise one by one."""

import math
from typing import Any

import numpy as np

from pgm.arrays import IntArray
from pgm.infer.exact.forward_backward import Steps
from pgm.infer.exact.machine import SAFE_LOG
from pgm.infer.exact.run import Chunk, Link, Run, Solved, add_counts
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete.forward_backward import Inputs, sweep_cases
from pgm.kernels.discrete.scaling import add_logs
from pgm.plan.planner import Planner
from pgm.plan.program import Program
from pgm.plan.schedule import Goal
from pgm.threads import in_order

#: As many rows run side by side as keep the buffer within about this many entries.
_CACHED_ENTRIES = 1 << 17
#: From this many terms, a row's own call costs little: when it is alone, and among others.
_LARGE_ALONE, _LARGE = 1 << 16, 1 << 21
#: Up to this many rows are redone one by one.
_FEW_ROWS = 4


def solve_cases(run: Run, chunk: Chunk) -> Solved:
    if run.step.is_empty:
        return _without_states(run, chunk)
    planner, bound = run.planner(chunk, Link.ALONE), run.tables.log_bound
    program = _side_by_side(run, planner) if bound < -SAFE_LOG / 2 else None
    if program is None:
        solved = run.start(chunk, op.LOG)
        _in_any_range(run, planner, solved)
        return solved
    solved, loaded = run.start(chunk, op.PLAIN), run.load(program, op.PLAIN)
    least, totals = math.exp(SAFE_LOG + bound), solved.inputs.totals
    if run.goal is Goal.COUNTS:
        adjoints = program.region(loaded.buffer, op.FIXED_ADJOINT, loaded.fixed.size)
        run.call(adjoints.fill, 0.0)
    has_low_rows = run.call(sweep_cases, loaded, solved.inputs, least)
    run.call(add_logs, totals, solved.log_rows)
    if run.goal is Goal.COUNTS:
        counts = run.call(np.multiply, loaded.fixed, adjoints, np.empty(loaded.fixed.shape))
        run.call(add_counts, solved, program, counts)
    solved.is_possible = not has_low_rows
    if has_low_rows:
        _redo(run, planner, solved, np.flatnonzero(totals < least))
    return solved


def _without_states(run: Run, chunk: Chunk) -> Solved:
    """With no hidden discrete variable, every table is one number."""
    solved = run.start(chunk, op.LOG)
    table = solved.inputs.tables[0]
    run.call(np.add, solved.log_rows, table, solved.log_rows)
    run.call(table.__setitem__, ..., 1.0 if run.goal is Goal.CHOICES else solved.inputs.weights)
    return solved


def _side_by_side(run: Run, planner: Planner) -> Program | None:
    """The program for as many lanes as pay, or None if rows should go one by one."""
    rows, budget = run.rows.data.rows, run.workspace.budget
    if run.rows.soft or not planner.is_narrow(budget):
        return None
    program = run.program(planner, run.goal)
    if not program.is_simple or program.work >= (_LARGE_ALONE if rows == 1 else _LARGE):
        return None
    for lanes, cached in ((128, 256), (32, 16), (8, 1)):
        fits = program.size * cached <= _CACHED_ENTRIES and lanes * program.memory <= budget.memory
        if fits and 2 * rows >= lanes:
            return run.program(planner, run.goal, lanes)
    return program


def _redo(run: Run, planner: Planner, solved: Solved, rows: IntArray) -> None:
    """Solve again the rows in which underflow could matter."""
    whole = run.start(solved.chunk, op.LOG)
    picked: Any = [array.take(rows, axis=-1) for array in whole.inputs[1:]]
    whole.inputs, whole.log_rows = Inputs(whole.inputs.watched, *picked), whole.log_rows[rows]
    _in_any_range(run, planner, whole)
    solved.log_rows[rows], solved.counts = whole.log_rows, solved.counts + whole.counts
    solved.inputs.tables[:, rows] = whole.inputs.tables
    solved.inputs.marginals[:, rows] = whole.inputs.marginals


def _in_any_range(run: Run, planner: Planner, solved: Solved) -> None:
    """Solve inputs that are in logs."""
    inputs, rows, workspace = solved.inputs, range(len(solved.log_rows)), run.workspace
    narrow = planner.is_narrow(workspace.budget)
    if len(rows) > _FEW_ROWS and narrow and run.program(planner, run.goal).work < _LARGE_ALONE:
        solved.inputs = inputs._replace(steps=0 * inputs.steps, last=np.ones(len(rows), dtype=bool))
        if steps := Steps.of(run, solved.chunk, op.LOG):
            steps.forward(solved, np.zeros(1))
            if run.goal is not Goal.TOTAL:
                steps.backward(solved, np.zeros(1))
            return
    shared = (
        len(rows) > 1 and 16 * workspace.threads * planner.greedy_entries < workspace.budget.memory
    )
    solver = run.solver(planner, threads=1 if shared else None)

    def solve(row: int) -> tuple[float, Any]:
        if run.goal is Goal.TOTAL:
            return float(solver.root(run.varying(inputs, row))[0]), None
        return solver.posteriors(run.goal, run.varying(inputs, row))

    for row, (log_z, found) in enumerate(in_order(solve, rows, workspace.threads if shared else 1)):
        solved.log_rows[row] += log_z
        if found is None:
            inputs.tables[:, row] = 0.0
        else:
            run.record(inputs, row, found, 0, solved.counts)


def choose_cases(
    run: Run, chunk: Chunk, draws: int | None, rng: np.random.Generator
) -> tuple[Solved, IntArray]:
    """The chunk, and its (rows, draws, slots) drawn or, if `draws` is None, best states."""
    if run.step.is_empty:
        return _without_states(run, chunk), np.empty((chunk.count, draws or 1, 0), dtype=np.int64)
    solved, solver = run.start(chunk, op.LOG), run.solver(run.planner(chunk, Link.ALONE))
    rows = range(chunk.count)
    found = [solver.choose(run.varying(solved.inputs, row), draws, rng) for row in rows]
    solved.log_rows += [log_z for log_z, _ in found]
    return solved, np.array([states for _, states in found])
