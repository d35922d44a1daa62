"""Sequences: which recursion runs them, and how much of the forward pass is kept."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.infer.exact.outliers import far_rows, prune
from pgm.infer.exact.recursions.forward_backward import (
    MatrixSteps,
    Recursion,
    Steps,
    Stretches,
    in_logs,
)
from pgm.infer.exact.recursions.pruned_filter import PrunedFilter
from pgm.infer.exact.run import NO_DRAWS, Chunk, Run, Solved, Want
from pgm.kernels.discrete import instructions as op
from pgm.plan.schedule import Goal

_MAX_KEPT_ENTRIES = 1 << 25
_NO_FRAMES = np.empty((0, 0))


def solve_chain(
    run: Run,
    chunks: Sequence[Chunk],
    visit: Callable[[Solved], Any],
    before: FloatArray | None = None,
) -> tuple[list[Any], FloatArray]:
    """`visit` each chunk of consecutive steps, solved. Log messages go before and after them."""
    for recursion in _recursions(run, chunks):
        message = np.zeros(len(recursion.start)) if before is None else before.copy()
        if recursion.algebra == op.PLAIN and before is not None:
            message = np.exp(message) + op.MESSAGE_FLOOR
        results = _both_ways(recursion, chunks, visit, message)
        if results is not None:
            if run.want is Want.FILTERED and recursion.algebra == op.PLAIN:
                message = safe_log(message)
            return results, message
    raise AssertionError("Logarithms always suffice.")


def _recursions(run: Run, chunks: Sequence[Chunk]) -> Iterator[Recursion]:
    """From the fastest, which may find that it cannot vouch for its result, to one that can."""
    chunk = chunks[0]
    if matrix := MatrixSteps.of(run, chunk, op.PLAIN):
        yield matrix
    elif stretches := Stretches.of(run, chunk, op.PLAIN):
        if stretches.pays:
            yield stretches
        yield Steps(run, op.PLAIN, stretches.planner, stretches.program)
    yield (logs := in_logs(run, chunk, op.LOG))
    yield PrunedFilter(logs, chunk) if run.want is Want.FILTERED else _pruned(logs, chunks)


def _pruned(recursion: Recursion, chunks: Sequence[Chunk]) -> Recursion:
    """The recursion, without the entries of outliers that their whole sequences overrule."""
    run, operands, first = recursion.run, chunks[0].operands, chunks[0].rows.start
    chooser, cuts = (
        in_logs(run.unsummed(), chunks[0], op.MAX),
        [c.rows.start - first for c in chunks],
    )
    tables = np.hstack([run.start(chunk, op.LOG).inputs.tables for chunk in chunks])
    sequences = np.cumsum(run.rows.data.steps[first : chunks[-1].rows.stop] == 0)

    def by_chunk(logs: FloatArray, shifts: FloatArray) -> Any:
        parts = zip(np.hsplit(logs, cuts[1:]), np.split(shifts, cuts[1:]), strict=True)
        return dict(zip(chunks, parts, strict=True))

    def best(logs: FloatArray) -> IntArray:
        chooser.pruned = by_chunk(logs, np.zeros(len(sequences)))
        found = [(s.log_rows, path[:, 0]) for s, path in _chosen([chooser], chunks, 1, NO_DRAWS)]
        log_rows, path = map(np.concatenate, zip(*found[::-1], strict=True))
        is_impossible = np.isin(sequences, sequences[log_rows == -np.inf])
        return np.where(is_impossible, -1, run.step.entries_at(operands.scopes, path))

    def untie(depths: FloatArray) -> FloatArray:
        return np.hstack([run.break_ties(c, *own) for c, own in by_chunk(tables, depths).items()])

    shifts = prune(tables, operands.ends, best, untie, lambda _, row: first + row)
    recursion.pruned = by_chunk(tables, shifts)
    return recursion


def _both_ways(
    recursion: Recursion,
    chunks: Sequence[Chunk],
    visit: Callable[[Solved], Any],
    message: FloatArray,
) -> list[Any] | None:
    """Returns None if this recursion does not suffice."""
    run, (least, backwards) = recursion.run, _checkpointed(recursion, chunks, message)
    if least < 0 or (least == 0 and run.want is Want.FILTERED):
        return None
    results, adjoint = [], np.zeros(len(message))
    for solved in backwards:
        descends = run.want is not Want.LIKELIHOOD or least == 0
        if descends and not recursion.backward(solved, adjoint):
            return None
        run.workspace.give_back(solved.frames)
        solved.frames = _NO_FRAMES
        results.append(visit(solved))
    return results[::-1]


def _checkpointed(
    recursion: Recursion, chunks: Sequence[Chunk], message: FloatArray
) -> tuple[float, Iterator[Solved]]:
    """Run forward. Returns the least of `forward`'s results, and the chunks from the last."""
    run = recursion.run
    # Past this, only each chunk's incoming message is kept, and its rows are run twice.
    room = min(run.workspace.budget.memory / 32, _MAX_KEPT_ENTRIES)
    checkpoints, least = [], 1.0
    is_rough = not (recursion.algebra == op.PLAIN or run.goal is Goal.TOTAL or recursion.pruned)
    for chunk in chunks:
        before, solved = message.copy(), recursion.begin(chunk)
        least = min(least, recursion.forward(solved, message))
        if least < 0 or (is_rough and len(far_rows(solved.inputs.totals))):
            return -1.0, iter(())
        room -= solved.frames.size + solved.inputs.tables.size + 4 * chunk.count
        keeps = room > 0 or chunk is chunks[-1]
        checkpoints.append((chunk, before, solved if keeps else None))
        if not keeps:
            run.tape.spoil()
            run.workspace.give_back(solved.frames)
            run.workspace.give_back(solved.inputs.tables)

    def backwards() -> Iterator[Solved]:
        while checkpoints:
            chunk, before, kept = checkpoints.pop()
            solved = kept or recursion.begin(chunk)
            if kept is None:
                recursion.forward(solved, before)
            yield solved

    return least, backwards()


def choose_chain(
    run: Run, chunks: Sequence[Chunk], draws: int | None, rng: np.random.Generator
) -> Iterator[tuple[Solved, IntArray]]:
    """Each chunk, from the last, with its (rows, draws, slots) drawn or else best states."""
    algebra = op.MAX if draws is None else op.LOG
    return _chosen(_choosers(run, chunks, algebra), chunks, draws or 1, rng)


def _chosen(
    recursions: Iterable[Recursion], chunks: Sequence[Chunk], draws: int, rng: np.random.Generator
) -> Iterator[tuple[Solved, IntArray]]:
    for recursion in recursions:
        step = recursion.run.step
        least, backwards = _checkpointed(recursion, chunks, np.zeros(len(step.start)))
        if least >= 0:
            states = np.zeros((draws, len(step.slots)), dtype=np.int64)
            yield from ((solved, recursion.choose(solved, states, rng)) for solved in backwards)
            return


def _choosers(run: Run, chunks: Sequence[Chunk], algebra: int) -> Iterator[Recursion]:
    chunk = chunks[0]
    if algebra == op.MAX and run.step.is_chained and (matrix := MatrixSteps.of(run, chunk, op.MAX)):
        yield matrix
    yield (logs := in_logs(run, chunk, algebra))
    yield _pruned(logs, chunks)
