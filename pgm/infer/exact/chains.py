"""Sequences: which recursion runs them, and how much of the forward pass is kept."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.infer.exact.forward_backward import LargeSteps, MatrixSteps, Recursion, Steps, Stretches
from pgm.infer.exact.run import Chunk, Run, Solved, Want
from pgm.kernels.discrete import instructions as op

_MAX_KEPT_ENTRIES = 1 << 25
_NO_FRAMES = np.empty((0, 0))


def solve_chain(
    run: Run,
    chunks: Sequence[Chunk],
    visit: Callable[[Solved], Any],
    before: FloatArray | None = None,
) -> tuple[list[Any], FloatArray]:
    """`visit` each chunk of consecutive steps, solved. Log messages go before and after them."""
    for recursion in _recursions(run, chunks[0]):
        message = np.zeros(len(recursion.start)) if before is None else before.copy()
        if recursion.algebra == op.PLAIN and before is not None:
            message = np.exp(message) + op.MESSAGE_FLOOR
        results = _both_ways(recursion, chunks, visit, message)
        if results is not None:
            if run.want is Want.FILTERED and recursion.algebra == op.PLAIN:
                message = safe_log(message)
            return results, message
    raise AssertionError("Logarithms always suffice.")


def _recursions(run: Run, chunk: Chunk) -> Iterator[Recursion]:
    """From the fastest, which may find that it cannot vouch for its result, to one that can."""
    if matrix := MatrixSteps.of(run, chunk, op.PLAIN):
        yield matrix
    elif stretches := Stretches.of(run, chunk, op.PLAIN):
        if stretches.pays:
            yield stretches
        yield Steps(run, op.PLAIN, stretches.planner, stretches.program)
    yield Steps.of(run, chunk, op.LOG) or LargeSteps(run, op.LOG)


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
    for chunk in chunks:
        before, solved = message.copy(), run.start(chunk, recursion.algebra)
        least = min(least, recursion.forward(solved, message))
        if least < 0:
            break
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
            solved = kept or run.start(chunk, recursion.algebra)
            if kept is None:
                recursion.forward(solved, before)
            yield solved

    return least, backwards()


def choose_chain(
    run: Run, chunks: Sequence[Chunk], draws: int | None, rng: np.random.Generator
) -> Iterator[tuple[Solved, IntArray]]:
    """Each chunk, from the last, with its (rows, draws, slots) drawn or else best states."""
    algebra, step = op.MAX if draws is None else op.LOG, run.step
    states = np.zeros((draws or 1, len(step.slots)), dtype=np.int64)
    for recursion in _choosers(run, chunks[0], algebra):
        least, backwards = _checkpointed(recursion, chunks, np.zeros(len(step.start)))
        if least >= 0:
            yield from ((solved, recursion.choose(solved, states, rng)) for solved in backwards)
            return


def _choosers(run: Run, chunk: Chunk, algebra: int) -> Iterator[Recursion]:
    if algebra == op.MAX and run.step.is_chained and (matrix := MatrixSteps.of(run, chunk, op.MAX)):
        yield matrix
    yield Steps.of(run, chunk, algebra) or LargeSteps(run, algebra)
