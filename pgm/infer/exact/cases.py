"""Independent rows: side by side if their plan is small, and otherwise one by one."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.exact.machine import SAFE_LOG
from pgm.infer.exact.outliers import far_rows, is_far, prune
from pgm.infer.exact.recursions.forward_backward import Steps
from pgm.infer.exact.run import NO_DRAWS, Chunk, Link, Run, Solved, add_counts
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete.forward_backward import sweep_cases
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
        _in_any_range(run, planner, solved, np.arange(chunk.count))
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
    part = run.start(solved.chunk, op.LOG).take(rows)
    _in_any_range(run, planner, part, rows)
    solved.put(rows, part)
    solved.counts = solved.counts + part.counts


def _prune(run: Run, solved: Solved, row: int, number: int) -> None:
    """Remove overruled outliers from one row of inputs in logs, which is `number` in its chunk."""
    chunk, whole, trial = solved.chunk, run.unsummed(), solved.take(np.array([row])).inputs
    solver = whole.solver(whole.planner(chunk, Link.ALONE), threads=1)

    def best(tables: FloatArray) -> IntArray:
        trial.tables[:] = tables
        states = solver.choose(run.varying(trial, 0), None, NO_DRAWS)[1]
        return run.step.entries_at(chunk.operands.scopes, states)

    own = solved.inputs.tables[:, row : row + 1]
    untie = partial(run.break_ties, chunk, own, first=number)
    (shift,) = prune(own, chunk.operands.ends, best, untie, lambda *_: chunk.rows.start + number)
    solved.log_rows[row] += shift


def _in_any_range(run: Run, planner: Planner, solved: Solved, numbers: IntArray) -> None:
    """Solve inputs that are in logs. `numbers` are those of the rows in their chunk."""
    inputs, rows, workspace = solved.inputs, range(len(solved.log_rows)), run.workspace
    narrow = planner.is_narrow(workspace.budget)
    if len(rows) > _FEW_ROWS and narrow and run.program(planner, run.goal).work < _LARGE_ALONE:
        solved.inputs = inputs._replace(steps=0 * inputs.steps, last=np.ones(len(rows), dtype=bool))
        if steps := Steps.of(run, solved.chunk, op.LOG):
            steps.forward(solved, np.zeros(1))
            if run.goal is not Goal.TOTAL:
                if len(far := far_rows(inputs.totals)):
                    # The likelihoods stand. All else comes from a second pass, with more digits.
                    again = replace(solved, log_rows=np.zeros(len(rows)))
                    for row in far.tolist():
                        _prune(run, again, row, numbers[row])
                    steps.forward(again, np.zeros(1))
                    solved.frames = again.frames
                steps.backward(solved, np.zeros(1))
            return
    shared = (
        len(rows) > 1 and 16 * workspace.threads * planner.greedy_entries < workspace.budget.memory
    )
    solver = run.solver(planner, threads=1 if shared else None)

    def solve(row: int) -> tuple[float, Any]:
        if run.goal is Goal.TOTAL:
            return float(solver.root(run.varying(inputs, row))[0]), None
        log_z, found = solver.posteriors(run.goal, run.varying(inputs, row))
        if not is_far(log_z):
            return log_z, found
        _prune(run, solved, row, numbers[row])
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
    for row in rows:
        if is_far(found[row][0]):
            _prune(run, solved, row, row)
            found[row] = solver.choose(run.varying(solved.inputs, row), draws, rng)
    solved.log_rows += [log_z for log_z, _ in found]
    return solved, np.array([states for _, states in found])
