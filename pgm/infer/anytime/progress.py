"""The clock, the bounds so far, and the turns that the methods take."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba.core import event

from pgm.arrays import IntArray
from pgm.infer.anytime.problem import Problem

#: A method works in short steps, and yields the nominal seconds of each. Turns go by those and not
#: by the clock, so that a longer run repeats a shorter one and then goes on.
Method = Iterator[float]
#: Seconds between calls of the callback while no bound moves.
_HEARTBEAT = 0.5
#: A method that sets a record is charged only this share of its time so far.
_REWARD = 0.85


@dataclass(frozen=True)
class Progress:
    """Certain bounds on the log of the answer, after so many seconds."""

    seconds: float
    lower_bound: float
    upper_bound: float

    def __str__(self) -> str:
        return f"between {self.lower_bound:.8g} and {self.upper_bound:.8g}"


class OutOfTime(Exception):
    """Ends a method whose next step would pass the limit. The others go on."""


class Clock:
    """Seconds since it was made. Inside `with`, it stands still while kernels compile."""

    def __init__(self, limit: float) -> None:
        self.limit, self._started, self._compiling = limit, time.monotonic(), event.TimingListener()

    def __enter__(self) -> Self:
        event.register("numba:compiler_lock", self._compiling)
        return self

    def __exit__(self, *raised: object) -> None:
        event.unregister("numba:compiler_lock", self._compiling)

    @property
    def compile_seconds(self) -> float:
        return float(self._compiling.duration) if self._compiling.done else 0.0

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._started - self.compile_seconds, 0.0)


class Contest:
    """What the methods share.

    Attributes:
        problem: It holds every assignment that still matters, and shrinks.
        best: The best assignment so far, if one is possible.
        tie: An allowance for rounding, by which bounds are widened.
        closed: Whether `lower` is proved to be the answer.
        is_cut_short: Whether the callback or Ctrl-C ended the run.
        spent: Nominal seconds.
        durations: By kind of step that cannot be cut short, the seconds that the last one took.
        reserve: Seconds that are kept for after the run.
    """

    def __init__(
        self,
        problem: Problem,
        clock: Clock,
        memory: float,
        threads: int,
        rng: np.random.Generator,
    ) -> None:
        self.whole = self.problem = problem
        self.memory, self.threads, self.rng = memory, threads, rng
        self.best: IntArray | None = None
        self.is_cut_short = False
        self.lower, self.upper, self.closed, self.spent = -math.inf, math.inf, False, 0.0
        sizes = np.abs(np.where(problem.logs > -np.inf, problem.logs, 0.0))
        scale = float(problem.by_table(np.maximum, sizes).sum()) + abs(problem.constant)
        self.tie = 1e-10 + 1e-13 * scale if scale < math.inf else 0.0
        self.clock, self._stopped, self._lock = clock, False, threading.Lock()
        self.durations, self.reserve, self._opened = {"order": 0.0}, 0.0, False

    @property
    def left(self) -> float:
        return self.clock.limit - self.reserve - self.clock.seconds

    def require(self, seconds: float = 0.0) -> None:
        """End the calling method unless so long is left. The opening is always finished."""
        if self._opened and self.left < seconds:
            raise OutOfTime

    @contextmanager
    def step(self, kind: str) -> Iterator[None]:
        """Begin only if the last of its kind would fit, or at first the search for an order."""
        self.require(self.durations.get(kind, self.durations["order"]))
        started = self.clock.seconds
        yield
        self.durations[kind] = self.clock.seconds - started

    def offer(self, value: float, assignment: IntArray) -> bool:
        """Keep an assignment whose value is at least `value`, if that is a record."""
        with self._lock:
            if is_record := value > self.lower:
                self.best, self.lower = assignment, value
        self.limit(math.inf)
        return is_record

    def offer_states(self, problem: Problem, states: IntArray) -> bool:
        assignment = problem.assignment(states)
        return self.offer(self.whole.value(self.whole.own_states(assignment)), assignment)

    def limit(self, bound: float) -> None:
        """Take note that nothing better than the best so far passes `bound`."""
        with self._lock:
            self.upper = max(min(self.upper, bound + self.tie), self.lower)
            if self.upper <= self.lower + 2 * self.tie:
                self.upper, self.closed = self.lower, True

    def run(
        self,
        opening: Method,
        methods: Sequence[tuple[Method, float]],
        helpers: Sequence[Method],
        callback: Callable[[Progress], object] | None,
    ) -> None:
        """Finish the `opening`, then share the time among `methods` in the given proportions.

        Each of the `helpers` has a thread of its own.
        """
        pool = ThreadPoolExecutor(max(len(helpers), 1))
        with self.clock, pool:
            running = []
            try:
                for cost in () if self.closed else opening:
                    self.spent += cost
                    if self.closed:
                        break
                self._opened = True
                running = [pool.submit(self._help, helper) for helper in helpers]
                self._take_turns(methods, callback or (lambda _: None))
            except KeyboardInterrupt:
                if self.best is None:
                    raise
                self.is_cut_short = True
            finally:
                self._stopped = True
            for helper in running:
                helper.result()
        self._opened = False

    def _help(self, method: Method) -> None:
        while not (self._stopped or self.closed) and _advanced(method) is not None:
            pass

    def _take_turns(
        self, methods: Sequence[tuple[Method, float]], callback: Callable[[Progress], object]
    ) -> None:
        used, told, when = [0.0] * len(methods), (math.nan, math.nan), 0.0
        while True:
            if (self.lower, self.upper) != told or self.clock.seconds > when + _HEARTBEAT:
                told, when = (self.lower, self.upper), self.clock.seconds
                if callback(Progress(when, *told)):
                    self.is_cut_short = True
                    return
            if self.closed or self.left <= 0 or min(used) == math.inf:
                return
            turn, before = used.index(min(used)), self.lower
            cost = _advanced(methods[turn][0])
            used[turn] += math.inf if cost is None else cost / methods[turn][1]
            used[turn] *= _REWARD if self.lower > before + self.tie else 1.0
            self.spent += cost or 0.0


def _advanced(method: Method) -> float | None:
    with suppress(OutOfTime):
        return next(method, None)
    return None
