"""Runs the discrete program over chunks of rows, and redoes in logarithms what could underflow."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.graph.model import Model
from pgm.infer.machine import SAFE_LOG
from pgm.infer.row_programs import Chunk, Form, RowPrograms, Want
from pgm.infer.terms import BoundTerm, Term
from pgm.kernels import instructions as op
from pgm.kernels.rows import (
    MESSAGE_FLOOR,
    Feed,
    Loaded,
    add_logs,
    exponentiate,
    sweep_backward,
    sweep_cases,
    sweep_forward,
)
from pgm.kernels.stretches import STRETCHES, stretch_length
from pgm.plan.program import Program

#: A step with at most this many entries is saved whole; a larger one is recomputed.
_SAVED_FRAME = 32
_ABREAST_ROWS = 4096
_MAX_KEPT_ENTRIES = 1 << 25


@dataclass(eq=False)
class Solved:
    """What a sweep found for a chunk.

    Attributes:
        log_rows: Each row's log-likelihood given the rows before it in its sequence.
        counts: (phases, entries) expected counts of the fixed tables.
        frames: What the forward pass saved for the backward one.
        overlap: The steps that guesses took, or 0 if the steps ran one by one.
    """

    chunk: Chunk
    bound: Sequence[BoundTerm]
    feed: Feed
    log_rows: FloatArray
    counts: FloatArray | None = None
    frames: FloatArray = field(default_factory=lambda: np.empty((0, 0)))
    overlap: int = 0

    def posteriors(self) -> Iterator[tuple[Term, Any, FloatArray]]:
        for term, bound in zip(self.chunk.terms, self.bound, strict=True):
            yield term, bound, self.feed.tables[self.chunk.parts[term.scope]]


class Sweep:
    """One model's pass over the rows. Threads may share it."""

    def __init__(self, programs: RowPrograms, model: Model, want: Want) -> None:
        self.programs, self.model, self.want = programs, model, want
        self.structure, self.data = programs.structure, programs.setting.data
        self.logs, self.shifts = self.structure.bind(model)
        self._watched = programs.watched(want)
        self._sizes = model.variables.sizes[self._watched]
        #: The log message after the last row of the latest chain.
        self.message: FloatArray | None = None

    def _feed(self, chunk: Chunk, algebra: int) -> Solved:
        """Bind the terms, and lay out the inputs in an algebra."""
        bound, rows = [term.bind(self.model) for term in chunk.terms], chunk.rows
        tables = self.programs.spare.take(chunk.entries, chunk.count)
        steps, last = self.data.steps[rows], np.ones(chunk.count, dtype=bool)
        if self.want is not Want.FILTERED and self.data.lengths is not None:
            following = self.data.steps[rows.start + 1 : rows.stop + 1]
            last[: len(following)] = following == 0
        shifts = self.shifts.take(steps, mode="clip") if self.shifts.any() else np.zeros(len(steps))
        for scope, part in chunk.parts.items():
            members = (self._log_table(bound[number]) for number in chunk.members[scope])
            logs = reduce(iadd, members) if chunk.terms else np.zeros((1, chunk.count))
            if algebra == op.PLAIN:
                exponentiate(logs, tables[part], shifts)
            else:
                tables[part] = logs
        learning, weights = self.want is Want.STATISTICS, self.data.weights
        states = self._sizes.sum() if self.want in (Want.MARGINALS, Want.FILTERED) else 0
        gates = self.structure.gates if learning else []
        feed = Feed(
            self._sizes,
            tables,
            np.ascontiguousarray(self.data.codes[self._watched, rows], dtype=np.int32),
            np.ascontiguousarray(self.programs.setting.needed[gates, rows]),
            steps,
            last,
            weights[rows].copy() if learning and weights is not None else self.programs.ones(chunk),
            np.empty((states, chunk.count)),
            np.empty(chunk.count),
        )
        return Solved(chunk, bound, feed, shifts)

    def _log_table(self, term: BoundTerm) -> FloatArray:
        table: FloatArray = np.require(term.log_table, np.float64, ["C", "W"])
        if self.want is Want.BEST:
            table += term.log_peaks()
        return table

    def _load(self, chunk: Chunk, form: Form, algebra: int) -> tuple[Program, Loaded]:
        program = self.programs.get(chunk, self.want, form)
        fixed = self.logs.take(program.gather, axis=1, mode="wrap")
        fixed = np.exp(fixed) if algebra == op.PLAIN else fixed
        return program, Loaded(
            program.code, program.pool, program.header, program.new_buffer(), fixed
        )

    def cases(self, chunk: Chunk) -> Solved:
        """Solve independent rows side by side."""
        (program, loaded), solved = (
            self._load(chunk, Form.CASES, op.PLAIN),
            self._feed(chunk, op.PLAIN),
        )
        bound = self.structure.log_bound
        least = math.exp(SAFE_LOG + bound) if bound < -SAFE_LOG / 2 else np.inf
        if least < np.inf:
            sweep_cases(loaded, solved.feed, least)
        else:
            solved.feed.totals[:] = 0.0
        add_logs(solved.feed.totals, solved.log_rows)
        if program.header[op.LEARNS]:
            adjoints = program.region(loaded.buffer, op.FIXED_ADJOINT, loaded.fixed.size)
            solved.counts = program.scatter(loaded.fixed * adjoints, self.structure.entries)
        if solved.feed.totals.min() < least:
            self._redo(solved, np.flatnonzero(solved.feed.totals < least))
        return solved

    def _redo(self, solved: Solved, rows: IntArray) -> None:
        """Solve some independent rows again, in logarithms."""
        whole = self._feed(solved.chunk, op.LOG)
        picked: Any = [array.take(rows, axis=-1) for array in whole.feed[1:]]
        feed = Feed(whole.feed.watched, *picked)
        feed.steps[:], feed.last[:] = 0, True
        again, message = Solved(solved.chunk, (), feed, whole.log_rows[rows]), np.zeros(1)
        self._forward(again, message, op.LOG, abreast=False)
        self._backward(again, message, op.LOG)
        solved.log_rows[rows] = again.log_rows
        solved.feed.tables[:, rows], solved.feed.marginals[:, rows] = feed.tables, feed.marginals
        if solved.counts is not None and again.counts is not None:
            solved.counts += again.counts

    def _forward(self, solved: Solved, message: FloatArray, algebra: int, abreast: bool) -> float:
        """Returns as `sweep_forward`."""
        feed, start, spare = solved.feed, self.structure.start, self.programs.spare
        steps = -1
        if abreast and len(feed.steps) >= _ABREAST_ROWS // 2:
            from pgm.kernels.abreast import forward_abreast, new_room

            loaded = self._load(solved.chunk, Form.ABREAST, algebra)[1]
            solved.frames = spare.take(
                stretch_length(len(feed.steps)) + 1, len(start) + 1, STRETCHES
            )
            least, steps = forward_abreast(
                loaded, feed, start, message, new_room(feed, solved.frames)
            )
            # The way back forgets about as fast, but has no second try.
            solved.overlap = 3 * steps // 2 + 16
        if steps < 0:
            loaded = self._load(solved.chunk, Form.STEPS, algebra)[1]
            solved.frames = spare.take(len(feed.steps), _saved_entries(loaded.header))
            solved.overlap = 0
            start = start if algebra == op.PLAIN else safe_log(start)
            least = sweep_forward(loaded, feed, start, message, solved.frames, algebra)
        if least >= 0 and algebra == op.PLAIN:
            add_logs(feed.totals, solved.log_rows)
        elif least >= 0:
            solved.log_rows += feed.totals
        return least

    def _backward(self, solved: Solved, message: FloatArray, algebra: int) -> bool:
        program, loaded = self._load(
            solved.chunk, Form.ABREAST if solved.overlap else Form.STEPS, algebra
        )
        counts, feed = np.zeros(loaded.fixed.shape), solved.feed
        if solved.overlap:
            from pgm.kernels.abreast import backward_abreast, new_room

            room = new_room(feed, solved.frames)
            safe = backward_abreast(loaded, feed, message, room, counts, solved.overlap)
        else:
            safe = sweep_backward(loaded, feed, message, solved.frames, counts, algebra)
        solved.counts = program.scatter(counts, self.structure.entries)
        return safe

    def chain(
        self,
        chunks: Sequence[Chunk],
        visit: Callable[[Solved], Any],
        message: FloatArray | None = None,
    ) -> list[Any]:
        """`visit` each chunk of consecutive steps, solved. `message` is the log one before them."""
        attempts = [(op.PLAIN, False), (op.LOG, False)]
        # Short data would not repay the compilation.
        if self.data.rows >= _ABREAST_ROWS and self.programs.suits_abreast(chunks[0], self.want):
            attempts.insert(0, (op.PLAIN, True))
        found = (self._both_ways(chunks, visit, message, *attempt) for attempt in attempts)
        return next(results for results in found if results is not None)

    def _both_ways(
        self,
        chunks: Sequence[Chunk],
        visit: Callable[[Solved], Any],
        incoming: FloatArray | None,
        algebra: int,
        abreast: bool,
    ) -> list[Any] | None:
        """Returns None if this way of running does not suffice."""
        least, backwards = self._checkpointed(chunks, incoming, algebra, abreast)
        if least < 0 or (least == 0 and self.want is Want.FILTERED):
            return None
        results, message = [], np.zeros(len(self.structure.start))
        for solved in backwards:
            descends = self.want is not Want.LIKELIHOOD or least == 0
            if descends and not self._backward(solved, message, algebra):
                return None
            if self.want is Want.STATISTICS:
                self.programs.spare.give_back(solved.frames)
            solved.frames = np.empty((0, 0))
            results.append(visit(solved))
        return results[::-1]

    def _checkpointed(
        self, chunks: Sequence[Chunk], incoming: FloatArray | None, algebra: int, abreast: bool
    ) -> tuple[float, Iterator[Solved]]:
        """Run forward. Returns the least of `_forward`'s results, and the chunks from the last."""
        message = np.zeros(len(self.structure.start)) if incoming is None else incoming.copy()
        message = np.exp(message) + MESSAGE_FLOOR if algebra == op.PLAIN else message
        # Past this, only each chunk's incoming message is kept, and its rows are run twice.
        room = min(self.programs.budget.memory / 32, _MAX_KEPT_ENTRIES)
        checkpoints, least = [], 1.0
        for chunk in chunks:
            before, solved = message.copy(), self._feed(chunk, algebra)
            least = min(least, self._forward(solved, message, algebra, abreast))
            if least < 0:
                break
            room -= solved.frames.size + solved.feed.tables.size + 4 * chunk.count
            checkpoints.append((chunk, before, solved if room > 0 else None))
            for array in () if room > 0 else (solved.frames, solved.feed.tables):
                self.programs.spare.give_back(array)
        self.message = safe_log(message) if algebra == op.PLAIN else message

        def backwards() -> Iterator[Solved]:
            while checkpoints:
                chunk, before, kept = checkpoints.pop()
                solved = kept or self._feed(chunk, algebra)
                if kept is None:
                    self._forward(solved, before, algebra, abreast)
                yield solved

        return least, backwards()

    def choices(
        self, chunks: Sequence[Chunk], draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[Solved, IntArray]]:
        """Each chunk, from the last, with its (rows, draws, slots) best or drawn states."""
        from pgm.kernels.trace import sweep_choices

        algebra, structure = op.MAX if self.want is Want.BEST else op.LOG, self.structure
        # The newest come first, since an older slot is also an outgoing one.
        links = np.array([structure.outgoing, structure.incoming], dtype=np.int64).T[::-1].copy()
        states = np.zeros((draws, len(structure.slots)), dtype=np.int64)
        for solved in self._checkpointed(chunks, None, algebra, abreast=False)[1]:
            loaded = self._load(solved.chunk, Form.STEPS, algebra)[1]
            paths = np.empty((solved.chunk.count, *states.shape), dtype=np.int64)
            sweep_choices(loaded, solved.feed, solved.frames, links, states, paths, algebra, rng)
            yield solved, paths


def _saved_entries(header: IntArray) -> int:
    frame = header[op.FRAME_END] - header[op.VARYING]
    return int(frame if frame <= _SAVED_FRAME else header[op.ROOT_SIZE])
