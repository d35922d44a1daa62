"""The exact E-step. One that is asked for again and again is recorded, and then replayed."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations, Statistics, pooled
from pgm.infer.exact.run import Rows, Run, Solved, Want, impossible_row
from pgm.kernels.discrete.scaling import add_up
from pgm.lower.tape import Recording

#: After a run that could not be recorded, so many do not try.
_PAUSE = 32


class Part:
    """What one chunk adds: a log-likelihood, its terms' statistics, and the tables' counts."""

    __slots__ = "counts", "statistics", "total"
    total: float
    statistics: Mapping[int, Statistics]

    def __init__(self, run: Run, solved: Solved) -> None:
        self.counts = solved.counts
        if (row := run.call(self._gather, solved, run.rows.data.weights is not None)) is not None:
            raise impossible_row(solved.chunk.rows.start + row)
        run.workspace.give_back(solved.inputs.tables)

    def _gather(self, solved: Solved, is_weighted: bool) -> int | None:
        """Returns the first row that counts and is impossible, if any."""
        log_rows, tables = solved.log_rows, solved.inputs.tables
        if is_weighted:
            log_rows = np.where(solved.inputs.weights > 0, log_rows, 0.0) * solved.inputs.weights
        self.total = add_up(log_rows)
        if self.total == -np.inf:
            return int(log_rows.argmin())
        if solved.chunk.operands.is_one_term:
            self.statistics = solved.bound[0].statistics(tables)
        else:
            self.statistics = pooled(*[b.statistics(own) for _, b, own in solved.posteriors()])
        return None


class EStep:
    """Threads may share it.

    Args:
        visits: Solves each chunk of a run, and gives a function's results for them in their order.
        may_record: Whether all chunks are small enough to be kept, and are solved by one thread.
    """

    def __init__(self, rows: Rows, visits: Callable[..., Iterable[Any]], may_record: bool) -> None:
        self._given = self._rows, self._visits, _ = rows, visits, may_record
        self._wait = 1 if may_record else np.inf
        self._idle: list[tuple[Recording, Run, list[Part]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of an array is no longer a view of another's copy.
        return EStep, self._given

    def __call__(self, model: Model) -> Expectations:
        if (lowered := self._rows.lowered) is not None:
            model = model.on(lowered)
        try:
            recorded = self._idle.pop()
        except IndexError:
            recorded = None
        if not (recorded and recorded[0].replay(model)):
            return self._afresh(model)
        found = _sum(recorded[1], recorded[2])
        self._idle.append(recorded)
        return found

    def _afresh(self, model: Model) -> Expectations:
        self._wait -= 1
        tape = Recording(model, self._rows.step.network.parameters) if self._wait < 0 else None
        run = Run(self._rows, model, Want.STATISTICS, tape=tape)
        parts = self._visits(run, partial(Part, run))
        if tape is None:
            return _sum(run, parts)
        found = _sum(run, parts := list(parts))
        if tape.is_whole:
            self._idle.append((tape, run, parts))
        else:
            self._wait = _PAUSE
        return found


def _sum(run: Run, parts: Iterable[Part]) -> Expectations:
    total, step = 0.0, run.step
    statistics: Mapping[int, Statistics] = {}
    counts: FloatArray | None = None
    for part in parts:
        total += part.total
        statistics = pooled(statistics, part.statistics) if statistics else part.statistics
        counts = part.counts if counts is None else counts + part.counts
    if not step.entries:
        return Expectations(total, statistics)
    if counts is None:
        counts = np.zeros(run.tables.logs.shape)
    if len(run.idle):
        counts[:, run.entries_of(run.idle)] = 0.0
    fixed = step.network.by_factor(step.counts(counts))
    is_apart = fixed.keys().isdisjoint(statistics)
    return Expectations(total, {**fixed, **statistics} if is_apart else pooled(fixed, statistics))
