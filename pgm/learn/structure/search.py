"""Chooses among the searches, and runs one on complete data."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from pgm.learn.structure.constraints import Constraints
from pgm.learn.structure.exact import best_network, best_tree, is_affordable
from pgm.learn.structure.orders import OrderSearch, crossed
from pgm.learn.structure.scoring import Parents, Scores
from pgm.learn.structure.width import narrowed
from pgm.threads import Crew


@dataclass
class Clock:
    """A time limit that threads share. `expired` tells whether it has cut anything short."""

    end: float = math.inf
    expired: bool = False

    def is_late(self) -> bool:
        self.expired = self.expired or time.monotonic() > self.end
        return self.expired


@dataclass(frozen=True)
class Search:
    """The settings of a search. `fits` tells whether a network is narrow enough."""

    limits: Constraints
    exact: bool | None = None
    patience: int = 2
    threads: int = 1
    fits: Callable[[Parents], bool] | None = None
    clock: Clock = field(default_factory=Clock)
    show: Callable[[float], object] = lambda score: None

    def run(self, scores: Scores, start: Parents, rng: np.random.Generator) -> tuple[Parents, bool]:
        """The best network found, and whether it is proved that none is better."""
        found = best_tree(scores, self.limits)
        if found is None and (
            self.exact or (self.exact is None and is_affordable(scores, self.limits))
        ):
            if self.clock.end < math.inf:
                start = self._anneal(scores, start, rng)
            found = best_network(scores, self.limits, self.clock.is_late)
        is_best = found is not None
        if found is None:
            found = start if self.clock.expired and any(start) else self._anneal(scores, start, rng)
        if self.fits is None or self.fits(found):
            return found, is_best
        return narrowed(scores, self.limits, found, self.fits), False

    def _anneal(self, scores: Scores, start: Parents, rng: np.random.Generator) -> Parents:
        """Each thread has a search of its own, and their results are crossed."""
        seeds, found = rng.spawn(self.threads), [start] * self.threads

        def anneal(number: int) -> None:
            own = scores.score.of(scores.sample) if number else scores
            search = OrderSearch(own, self.limits, start, seeds[number], self.clock.is_late)
            found[number] = search.run(self.patience, (lambda _: None) if number else self.show)

        self.share(anneal, self.threads)
        return reduce(partial(crossed, scores), found)

    def share(self, work: Callable[[int], None], count: int) -> None:
        """Spread work over the threads. After an error or Ctrl-C they all stop."""
        with Crew(self.threads) as crew:
            try:
                crew.share(work, count)
            except BaseException:
                self.clock.expired = True
                raise
