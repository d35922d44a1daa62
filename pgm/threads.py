"""Spreads independent pieces of work over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Generic, Self, TypeVar

from pgm.errors import DataError

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` means: None is one, -1 one for each core, and -2 one fewer."""
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise DataError(f"`n_jobs` is a number of threads, or -1 for all cores, not {n_jobs!r}.")
    if n_jobs is not None and n_jobs < 0:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max((cores or 1) + 1 + n_jobs, 1)
    return n_jobs or 1


def in_order(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], threads: int
) -> Iterator[Result]:
    """The results in the pieces' order, so that sums do not depend on the number of threads."""
    if threads == 1 or len(pieces) < 2:
        yield from map(work, pieces)
        return
    # A pool lives for one call, because its threads would not survive a fork.
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(work, pieces)
    finally:
        pool.shutdown(cancel_futures=True)


class Crew:
    """Threads for many short rounds of work. The caller is one of them, and so never sleeps."""

    def __init__(self, threads: int) -> None:
        self._others = threads - 1
        self._pool = ThreadPoolExecutor(self._others) if self._others else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._pool:
            self._pool.shutdown()

    def share(self, work: Callable[[int], object], count: int) -> None:
        """Call `work` on each number below `count`, from whichever thread is free."""
        waiting = iter(range(count))

        def drain() -> None:
            try:
                for number in waiting:
                    work(number)
            finally:
                # After an error or Ctrl-C, the other threads find nothing left.
                deque(waiting, maxlen=0)

        others = [self._pool.submit(drain) for _ in range(self._others) if self._pool]
        drain()
        for other in others:
            if not other.cancel():
                other.result()


class Recent(Generic[Result]):
    """A cache of the latest results, which threads may share.

    It takes no lock, so a fork cannot inherit one that is held. Two threads may do the same work.
    A copy or a pickle starts empty.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: dict[object, Result] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Recent, (self._size,)

    def get(self, key: object, make: Callable[[], Result]) -> Result:
        known = self._known
        if key in known:
            return known[key]
        result = make()
        if len(self._known) < self._size:
            self._known[key] = result
        else:
            self._known = dict([*self._known.copy().items(), (key, result)][-self._size :])
        return result
