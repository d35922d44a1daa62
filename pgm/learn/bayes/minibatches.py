"""Stochastic variational inference (Hoffman and others, 2013), as an M-step of the loop."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from pgm.data.encoded import Data
from pgm.graph.conjugate import Found
from pgm.graph.model import Model
from pgm.graph.statistics import Counts, Moments, Rows, Statistics, pooled
from pgm.infer.normalization import take_cases
from pgm.learn.bayes.conjugates import Conjugates
from pgm.learn.em.loop import Point, Steps
from pgm.learn.em.partitions import EStep
from pgm.learn.em.problem import Problem
from pgm.learn.em.sources import InMemory

#: The n-th batch of a fit replaces the share (n + 1) ** -_DECAY of the statistics.
_DECAY = 0.55


def _scaled(own: Statistics, share: float) -> Statistics:
    if isinstance(own, Counts):
        return Counts(share * own.values)
    if isinstance(own, Moments):
        return Moments(share * own.weight, own.mean, share * own.scatter)
    return Rows(tuple(part._replace(weights=share * part.weights) for part in own.parts))


def _weight(data: Data) -> float:
    return float(data.rows if data.weights is None else data.weights.sum())


class Minibatches:
    """Each update is a whole one, and then a step on each batch. Once those steps are too noisy to
    beat the whole update, it alone goes on. So the bound never falls, and the fit still converges.
    """

    def __init__(
        self,
        problem: Problem,
        conjugates: Conjugates,
        whole: Steps,
        size: int,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._conjugates, self._whole = problem, conjugates, whole
        self._size, self._rng, self._taken = size, rng, 0
        self._total = sum(own.row_weight for own in problem.source.sizes)
        self._factors = {number for part in conjugates.parts for number in part.group.factors}
        self._kept: list[tuple[float, EStep]] = []
        self._last: Point | None = None
        self._is_done, self.steps = False, Steps(self._evaluate, self._maximize)

    def _evaluate(self, model: Model) -> Point:
        last = self._last
        return last if last and last.model is model else self._whole.evaluate(model)

    def _maximize(self, point: Point) -> Model:
        safe = self._whole.maximize(point)
        if self._is_done:
            return safe
        self._last = self._whole.evaluate(self._pass(safe, point.expectations.statistics))
        self._is_done = not self._last.objective > point.objective
        return safe if self._is_done else self._last.model

    def _batches(self) -> Iterator[tuple[float, EStep]]:
        problem = self._problem
        if self._kept:
            yield from (self._kept[at] for at in self._rng.permutation(len(self._kept)))
            return
        for partition in problem.source.each(repeat(lambda partition: partition)):
            order = self._rng.permutation(len(partition.data.bounds) - 1)
            for cases in np.array_split(order, max(-(-len(order) // self._size), 1)):
                if weight := _weight(data := take_cases(partition.data, np.sort(cases))):
                    batch = weight, partition.prepare(partition.graph, data)
                    self._kept += [batch] * isinstance(problem.source, InMemory)
                    yield batch

    def _pass(self, model: Model, running: Found) -> Model:
        factors = model.graph.factors
        for weight, e_step in self._batches():
            self._taken += 1
            share, found = (self._taken + 1) ** -_DECAY, e_step(model).statistics
            # A small last chunk has a small say.
            share *= min(weight / self._problem.unit / self._size, 1)
            mixed = pooled(
                *(
                    {n: _scaled(own, scale) for n, own in part.items() if n in self._factors}
                    for part, scale in ((running, 1 - share), (found, share * self._total / weight))
                )
            )
            running = {
                n: factors[n].family.condensed(factors[n], own) if isinstance(own, Rows) else own
                for n, own in mixed.items()
            }
            model = self._conjugates.updated(model, running)[0]
        return model
