"""What an engine may spend, and what it keeps from one call to the next."""

from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.exact.machine import Machine
from pgm.lower.step import FixedTables
from pgm.plan.budget import Budget
from pgm.plan.planner import Planner
from pgm.plan.program import Program
from pgm.plan.schedule import Goal
from pgm.threads import Recent, thread_count

#: Idle buffers may take this share of the budget, and this many bytes.
_IDLE_SHARE, _MAX_IDLE_BYTES = 1 / 8, 1 << 29
#: Smaller arrays are cheaper to allocate than to keep.
_LEAST_SPARE = 1 << 13


class Workspace:
    """The arguments are those of `JunctionTree`. Threads may share it.

    Attributes:
        kept: Plans that are too large, or too particular, for the graph to keep.
    """

    def __init__(
        self,
        max_memory: float | str | Budget | None = None,
        n_jobs: int | None = 1,
        max_time: float | None = 600.0,
        order: IntArray | None = None,
        client: Any = None,
    ) -> None:
        self.budget = (
            max_memory if isinstance(max_memory, Budget) else Budget.of(max_memory, max_time)
        )
        self.threads, self.order, self.client = thread_count(n_jobs), order, client
        self.kept: Recent[Any] = Recent(32)
        self._idle: dict[Program, list[Machine]] = {}
        self._spare: dict[tuple[int, ...], list[FloatArray]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "client": None, "_idle": {}, "_spare": {}}

    def program(
        self, planner: Planner, goal: Goal, tables: FixedTables | None, width: int = 1
    ) -> Program:
        """The program that drops the zeros of `tables`, if any are given."""
        support = None if tables is None else tables.support
        key = (planner, goal, None if tables is None else tables.zeros, width)
        program: Program = self.kept.get(
            key, lambda: planner.program(goal, self.budget, support, width)
        )
        return program

    def idle(self, program: Program) -> list[Machine]:
        """The machines of a program that no thread is using."""
        return self._idle.setdefault(program, [])

    def trim(self) -> None:
        """Free idle buffers, the oldest first, until they are within their share."""
        room = min(_IDLE_SHARE * self.budget.memory, _MAX_IDLE_BYTES)
        for age, (program, machines) in enumerate([*self._idle.items()][::-1]):
            room -= program.memory * len(machines)
            if room < 0 or age >= 32:
                machines.clear()
                self._idle.pop(program, None)

    def array(self, *shape: int) -> FloatArray:
        """An array of a former pass, since touching fresh memory costs more than a pass."""
        try:
            return self._spare[shape].pop() if self._spare else np.empty(shape)
        except (KeyError, IndexError):
            return np.empty(shape)

    def give_back(self, array: FloatArray) -> None:
        if array.size >= _LEAST_SPARE:
            self._spare.setdefault(array.shape, []).append(array)

    def for_one_pass(self) -> "Workspace":
        """The same workspace, whose spare arrays go when the pass over some data does."""
        own = object.__new__(Workspace)
        own.__dict__ = {**vars(self), "_spare": {}}
        return own
