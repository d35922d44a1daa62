"""Runs the discrete program over chunks of rows, and redoes in logarithms what could underflow."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.graph.model import Model
from pgm.infer.machine import SAFE_LOG
from pgm.infer.terms import BoundTerm, Setting, Slot, Term
from pgm.kernels import instructions as op
from pgm.kernels.rows import Feed, exponentiate, sweep_backward, sweep_cases, sweep_forward
from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.program import MAX_TENSOR, Program, buffer_entries, compile_program
from pgm.plan.rows import RowStructure
from pgm.plan.schedule import Descent
from pgm.plan.tree import build_tree
from pgm.structure.ordering import Order, find_order
from pgm.threads import Recent

#: Cases run side by side while the buffer has at most about this many entries.
_CACHED_ENTRIES = 1 << 17
#: A step with at most this many entries is saved whole; a larger one is recomputed.
_SAVED_FRAME = 64


class Want(Enum):
    LIKELIHOOD = "each row's log-likelihood"
    STATISTICS = "also the terms' posteriors and the fixed tables' counts"
    MARGINALS = "also the terms' posteriors and every variable's"
    FILTERED = "as MARGINALS, given each row and those before it alone"
    BEST = "the most probable assignment"
    DRAWS = "posterior draws"


class Chunk:
    """A run of rows and its terms, which are grouped by scope."""

    def __init__(self, rows: slice, terms: Sequence[Term], sizes: IntArray) -> None:
        self.rows, self.terms = rows, terms
        self.scopes = tuple(dict.fromkeys(term.scope for term in terms)) or ((),)
        ends = np.cumsum([0, *(math.prod(int(sizes[v]) for v, _ in s) for s in self.scopes)])
        self.parts = {s: slice(a, b) for s, a, b in zip(self.scopes, ends, ends[1:], strict=False)}
        self.entries, self.count = int(ends[-1]), rows.stop - rows.start


@dataclass(eq=False)
class Solved:
    """What a sweep found for a chunk.

    Attributes:
        log_rows: Each row's log-likelihood given the rows before it in its sequence.
        counts: (phases, entries) expected counts of the fixed tables.
        paths: (rows, draws, slots) states.
    """

    chunk: Chunk
    bound: Sequence[BoundTerm]
    feed: Feed
    log_rows: FloatArray
    counts: FloatArray | None = None
    paths: IntArray | None = None
    frames: FloatArray = field(default_factory=lambda: np.empty((0, 0)))

    def posteriors(self) -> Iterator[tuple[Term, Any, FloatArray]]:
        for term, bound in zip(self.chunk.terms, self.bound, strict=True):
            yield term, bound, self.feed.tables[self.chunk.parts[term.scope]]


class RowPrograms:
    """The programs of a row structure, compiled as they are needed."""

    def __init__(self, setting: Setting, structure: RowStructure, budget: Budget) -> None:
        self.setting, self.structure, self.budget = setting, structure, budget
        self._seen = [v for v in structure.hidden if setting.data.codes[v].max(initial=-1) >= 0]
        self._programs: Recent[Program] = Recent(256)
        self._orders: Recent[Order] = Recent(256)

    def watched(self, want: Want) -> list[int]:
        return self.structure.hidden if want in (Want.MARGINALS, Want.FILTERED) else self._seen

    def order(self, scopes: tuple[tuple[Slot, ...], ...]) -> Order:
        def find() -> Order:
            off = dict.fromkeys(("posteriors", "marginals", "counts"), False)
            network = self.structure.network(scopes, (), chained=True, **off)
            sizes = np.array(network.sizes, dtype=np.int64)
            return find_order(sizes, [part.scope for part in network.operands], keep=network.kept)

        return self._orders.get(scopes, find)

    def get(self, chunk: Chunk, want: Want, chained: bool) -> Program:
        key = (chunk.scopes, Want.MARGINALS if want is Want.FILTERED else want, chained)
        return self._programs.get(key, lambda: self._compile(*key))

    def _compile(self, scopes: tuple[tuple[Slot, ...], ...], want: Want, chained: bool) -> Program:
        order, rows = self.order(scopes), self.setting.data.rows
        seconds = order.entries * SECONDS_PER_TERM
        if order.largest > MAX_TENSOR or seconds > self.budget.time:
            raise self.budget.refusal(order.entries, order.width, 8 * order.entries, seconds * rows)
        network = self.structure.network(
            scopes,
            self.watched(want),
            chained=chained,
            posteriors=want in (Want.STATISTICS, Want.MARGINALS),
            marginals=want is Want.MARGINALS,
            counts=want is Want.STATISTICS,
        )
        tree = build_tree(network, order.variables.tolist())
        descent = Descent.CHOICES if want in (Want.BEST, Want.DRAWS) else Descent.ADJOINTS
        entries = buffer_entries(tree, descent, frugal=False)
        if 8 * entries > self.budget.memory:
            raise self.budget.refusal(order.entries, order.width, 8 * entries, seconds * rows)
        room = min(_CACHED_ENTRIES, self.budget.memory / 8) / entries
        width = (
            1
            if chained or rows < 4 or room < 1 / 8
            else 8
            if room < 16
            else 32
            if room < 256
            else 128
        )
        width = 1 if 8 * entries * width > self.budget.memory else width
        return compile_program(tree, descent, self.budget.memory, width)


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
        logs: dict[tuple[Slot, ...], FloatArray] = {}
        for term, part in zip(chunk.terms, bound, strict=True):
            table = np.require(part.log_table, np.float64, "CW")
            if self.want is Want.BEST:
                table += part.log_peaks()
            logs[term.scope] = (
                np.add(logs[term.scope], table, out=table) if term.scope in logs else table
            )
        logs = logs or {(): np.zeros((1, chunk.count))}
        steps = self.data.steps[rows]
        shifts = (
            self.shifts.take(steps, mode="clip") if self.shifts.any() else np.zeros(chunk.count)
        )
        tables = next(iter(logs.values())) if len(logs) == 1 else np.concatenate([*logs.values()])
        if algebra == op.PLAIN:
            for part in chunk.parts.values():
                exponentiate(tables[part], tables[part], shifts)
        learning, weights = self.want is Want.STATISTICS, self.data.weights
        states = self._sizes.sum() if self.want in (Want.MARGINALS, Want.FILTERED) else 0
        feed = Feed(
            tables,
            np.ascontiguousarray(self.data.codes[self._watched, rows], dtype=np.int32),
            self._sizes,
            np.ascontiguousarray(
                self.programs.setting.needed[self.structure.gates * learning, rows]
            ),
            weights[rows].copy() if learning and weights is not None else np.ones(chunk.count),
            np.empty((states, chunk.count)),
            np.empty(chunk.count),
        )
        return Solved(chunk, bound, feed, shifts)

    def _fixed(self, program: Program, algebra: int) -> FloatArray:
        fixed = np.ascontiguousarray(self.logs[:, program.gather])
        return np.exp(fixed) if algebra == op.PLAIN else fixed

    def cases(self, chunk: Chunk) -> Solved:
        """Solve independent rows side by side."""
        program, solved = self.programs.get(chunk, self.want, False), self._feed(chunk, op.PLAIN)
        buffer, fixed = program.new_buffer(), self._fixed(program, op.PLAIN)
        program.region(buffer, op.FIXED, fixed.size)[:] = fixed[0]
        bound = self.structure.log_bound
        least = math.exp(SAFE_LOG + bound) if bound < -SAFE_LOG / 2 else np.inf
        if least < np.inf:
            sweep_cases(program.code, program.pool, program.header, buffer, solved.feed, least)
        else:
            solved.feed.totals[:] = 0.0
        solved.log_rows += safe_log(solved.feed.totals)
        if program.header[op.LEARNS]:
            counts = fixed * program.region(buffer, op.FIXED_ADJOINT, fixed.size)
            solved.counts = program.scatter(counts, self.structure.entries)
        unsafe = np.flatnonzero(solved.feed.totals < least)
        if len(unsafe):
            self._redo(solved, unsafe)
        return solved

    def _redo(self, solved: Solved, rows: IntArray) -> None:
        """Solve some independent rows again, in logarithms."""
        whole = self._feed(solved.chunk, op.LOG)
        picked: Any = [
            np.ascontiguousarray(array[..., rows]) for array in whole.feed[:2] + whole.feed[3:]
        ]
        feed = Feed(*picked[:2], whole.feed.watched, *picked[2:])
        again = Solved(solved.chunk, (), feed, whole.log_rows[rows])
        message, steps = np.zeros(1), np.zeros(len(rows), dtype=np.int64)
        self._forward(again, steps, message, op.LOG)
        self._backward(again, steps, np.ones(len(rows), dtype=bool), message, op.LOG)
        solved.log_rows[rows] = again.log_rows
        solved.feed.tables[:, rows], solved.feed.marginals[:, rows] = feed.tables, feed.marginals
        if solved.counts is not None:
            solved.counts += again.counts

    def _arguments(self, solved: Solved, steps: IntArray, algebra: int) -> tuple[Program, Any]:
        program = self.programs.get(solved.chunk, self.want, True)
        fixed, buffer = self._fixed(program, algebra), program.new_buffer()
        return program, (
            program.code,
            program.pool,
            program.header,
            buffer,
            solved.feed,
            steps,
            fixed,
        )

    def _forward(self, solved: Solved, steps: IntArray, message: FloatArray, algebra: int) -> float:
        program, arguments = self._arguments(solved, steps, algebra)
        frame = program.header[op.FRAME_END] - program.header[op.VARYING]
        solved.frames = np.empty((len(steps), frame if frame <= _SAVED_FRAME else len(message)))
        start = self.structure.start if algebra == op.PLAIN else safe_log(self.structure.start)
        least = sweep_forward(*arguments, start, message, solved.frames, algebra)
        if least >= 0:
            totals = solved.feed.totals
            solved.log_rows += np.log(totals) if algebra == op.PLAIN else totals
        return least

    def _backward(
        self, solved: Solved, steps: IntArray, last: Any, message: FloatArray, algebra: int
    ) -> bool:
        program, arguments = self._arguments(solved, steps, algebra)
        counts = np.zeros((self.structure.phases, len(program.gather)))
        safe = sweep_backward(*arguments, last, message, solved.frames, counts, algebra)
        solved.counts = program.scatter(counts, self.structure.entries)
        return safe

    def chain(
        self,
        chunks: Sequence[Chunk],
        visit: Callable[[Solved], Any],
        message: FloatArray | None = None,
        draws: int = 1,
        rng: np.random.Generator | None = None,
    ) -> list[Any]:
        """`visit` each chunk of consecutive steps, solved. `message` is the log one before them."""
        if self.want not in (Want.BEST, Want.DRAWS):
            found = self._chain(chunks, visit, message, op.PLAIN, draws, rng)
            if found is not None:
                return found
        algebra = op.MAX if self.want is Want.BEST else op.LOG
        return self._chain(chunks, visit, message, algebra, draws, rng) or []

    def _chain(
        self,
        chunks: Sequence[Chunk],
        visit: Callable[[Solved], Any],
        incoming: FloatArray | None,
        algebra: int,
        draws: int,
        rng: np.random.Generator | None,
    ) -> list[Any] | None:
        """Returns None if the algebra does not suffice."""
        message = np.zeros(len(self.structure.start)) if incoming is None else incoming.copy()
        message = np.exp(message) + 1e-300 if algebra == op.PLAIN else message
        # Past this, only each chunk's incoming message is kept, and its rows are run twice.
        room = min(self.programs.budget.memory / 32, 1 << 26)
        checkpoints, least = [], 1.0
        for chunk in chunks:
            before, solved = message.copy(), self._feed(chunk, algebra)
            least = min(least, self._forward(solved, self.data.steps[chunk.rows], message, algebra))
            if least < 0 or (least == 0 and self.want is Want.FILTERED):
                return None
            room -= solved.frames.size + solved.feed.tables.size
            checkpoints.append((chunk, before, solved if room > 0 else None))
        self.message = safe_log(message) if algebra == op.PLAIN else message.copy()
        states = np.zeros((draws, len(self.structure.slots)), dtype=np.int64)
        results = []
        while checkpoints:
            chunk, before, kept = checkpoints.pop()
            steps, solved = self.data.steps[chunk.rows], kept or self._feed(chunk, algebra)
            if kept is None:
                self._forward(solved, steps, before, algebra)
            last = np.ones(chunk.count, dtype=bool)
            if self.want is not Want.FILTERED:
                following = self.data.steps[chunk.rows.start + 1 : chunk.rows.stop + 1]
                last[: len(following)] = following == 0
            if rng is not None:
                self._choose(solved, steps, last, states, algebra, rng)
            elif (self.want is not Want.LIKELIHOOD or least == 0) and not self._backward(
                solved, steps, last, message, algebra
            ):
                return None
            solved.frames = np.empty((0, 0))
            results.append(visit(solved))
        return results[::-1]

    def _choose(
        self,
        solved: Solved,
        steps: IntArray,
        last: Any,
        states: IntArray,
        algebra: int,
        rng: np.random.Generator,
    ) -> None:
        from pgm.kernels.trace import sweep_choices

        # The newest come first, since an older slot is also an outgoing one.
        links = np.array([self.structure.outgoing, self.structure.incoming], dtype=np.int64).T
        solved.paths = np.empty((len(steps), *states.shape), dtype=np.int64)
        arguments = self._arguments(solved, steps, algebra)[1]
        sweep_choices(
            *arguments, last, solved.frames, links[::-1].copy(), states, solved.paths, algebra, rng
        )
