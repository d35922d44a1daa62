"""Spreads independent pieces of work over threads."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Generic, TypeVar

from pgm.errors import DataError

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` means: None is one, and -1 is one for each core."""
    if n_jobs == -1:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs >= 1):
        raise DataError(f"`n_jobs` is a number of threads, or -1 for all cores, not {n_jobs!r}.")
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


class Recent(Generic[Result]):
    """A cache of the latest results, which threads may share.

    It takes no lock, so a fork cannot inherit one that is held. Two threads may do the same work.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: dict[Hashable, Result] = {}

    def get(self, key: Hashable, make: Callable[[], Result]) -> Result:
        known = self._known
        if key in known:
            return known[key]
        result = make()
        self._known = dict([*self._known.items(), (key, result)][-self._size :])
        return result
