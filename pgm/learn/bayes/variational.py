"""`pgm.variational_bayes`: EM's loop, with a posterior in place of each conjugate block."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pgm.arguments import count_of
from pgm.errors import DataError, ModelError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.learn.bayes.conjugates import Conjugates, Learned
from pgm.learn.bayes.expected import expected_e_step
from pgm.learn.bayes.minibatches import Minibatches
from pgm.learn.bayes.result import VariationalFit
from pgm.learn.em.fingerprint import graph_digest
from pgm.learn.em.loop import Point, Steps
from pgm.learn.em.m_step import MStep
from pgm.learn.em.partitions import Prepare
from pgm.learn.em.problem import Method, Problem, Setup
from pgm.learn.em.run import em
from pgm.learn.em.sources import DistantRows, Source
from pgm.learn.fit import Interrupted
from pgm.learn.starts.constraints import conformed

_THIN_ENTRIES, _WIDE, _WARM_UPDATES = 200, 64, 30


def variational_bayes(
    model: Model | Graph,
    frame: Any,
    *,
    learn_priors: Learned = (),
    batch_size: int | None = None,
    callback: Callable[[VariationalFit], object] | None = None,
    **options: Any,
) -> VariationalFit:
    """Find a posterior over each block that has a conjugate prior, and a bound on the evidence.

    The approximation is that parameters are independent of hidden variables, which keep their exact
    structure. Every other free block is a point estimate, as in `pgm.em`.

    Args:
        model: A model, or a graph. Given values are the start, and the rest come from the data.
        frame: As for `pgm.em`.
        learn_priors: The keys of blocks whose priors' settings are to maximize the bound too, or a
            dict from keys to the names of settings. A setting keeps the shape that it was given.
        batch_size: Make each early update a pass of steps on random batches of this many cases.
        callback: Sees the fit after each update. If it returns True, fitting stops.
        options: The other arguments of `pgm.em`.

    Raises:
        Interrupted: On Ctrl-C. Its `fit` is the last complete iteration.
    """
    if not isinstance(model, Model | Graph):
        raise ModelError(f"`model` is a pgm.Graph or pgm.Model, not a {type(model).__name__}.")
    if batch_size is not None:
        batch_size = count_of("batch_size", batch_size)
        if options.get("client") is not None:
            raise DataError("Minibatches are taken in this process. Drop `batch_size` or `client`.")
    conjugates = Conjugates(model.graph if isinstance(model, Model) else model, learn_priors)
    given = model if isinstance(model, Model) else None
    finished = partial(VariationalFit.of, conjugates)
    try:
        fit = em(
            conjugates.sharp(given) if given else conjugates.carrier,
            frame,
            callback=(lambda fit: callback(finished(fit))) if callable(callback) else callback,
            _method=_Variational(conjugates, given, batch_size),
            **options,
        )
    except Interrupted as interruption:
        raise Interrupted(finished(interruption.fit)) from None
    return finished(fit)


@dataclass(frozen=True)
class _Variational(Method):
    conjugates: Conjugates
    given: Model | None
    batch_size: int | None

    def wrapped(self, prepare: Prepare) -> Prepare:
        return partial(expected_e_step, self.conjugates, prepare)

    def problem(self, setup: Setup, source: Source) -> Problem:
        return _Bound(self, setup, source)


class _Bound(Problem):
    """The loop's models are states. Starts are made as for EM, without the conjugate priors."""

    def __init__(self, method: _Variational, setup: Setup, source: Source) -> None:
        self._method, self._conjugates = method, method.conjugates
        plain = self._conjugates.plain
        super().__init__(
            setup._replace(start=method.given.on(plain) if method.given else plain), source
        )
        self.setup, self.has_gradient, self.has_saddles = setup, False, False
        self._m_step = MStep(plain, self._floors, self._conjugates.points)
        self.learned, self.allows = self._conjugates.points, self._m_step.allows

    def steps(self, rng: np.random.Generator) -> Steps:
        steps, size = super().steps(rng), self._method.batch_size
        return Minibatches(self, self._conjugates, steps, size, rng).steps if size else steps

    def _evaluated(
        self, e_step: Callable[[Model], Expectations], log_z: float, model: Model
    ) -> Point:
        if model.graph is not self._conjugates.carrier:
            found = super()._evaluated(e_step, log_z, self._conjugates.sharp(model))
            return found._replace(model=model)
        point = super()._evaluated(e_step, log_z, model)
        cost = self._conjugates.divergence(model.parameters)
        if not np.isfinite(cost):
            raise ModelError("A posterior has left the range of floating point. Rescale the data.")
        return point._replace(objective=point.objective - cost)

    def _state(self, model: Model) -> Model:
        return model if model.graph is self._conjugates.carrier else self._conjugates.sharp(model)

    def _maximized(self, m_step: MStep, point: Point) -> Model:
        model, state, found = point.model, self._state(point.model), point.expectations.statistics
        far = [group for group in m_step.groups if self._stays_with_data(group)]
        distant = {group: DistantRows(self.source, state, group.factors) for group in far}
        if m_step is self._m_step:
            model, found = self._conjugates.updated(state, found)
        return m_step(model, found, distant) if m_step.groups else model

    def start(self, variant: int, rng: np.random.Generator, steps: Steps) -> Model:
        """The posterior given the hidden values that one of EM's starts expects."""
        model = self._scattered(rng) or super().start(variant, rng, steps)
        state = self._maximized(self._m_step, steps.evaluate(model))
        for _ in range(_WARM_UPDATES if self._is_thin else 0):
            means = {
                k: own.point(state.parameters, k) for k, own in self._conjugates.by_key.items()
            }
            model = model.with_valid(
                {k: means.get(k, state.parameters[k]) for k in self.graph.blocks}
            )
            state = self._maximized(self._m_step, steps.evaluate(model))
        return state

    def _scattered(self, rng: np.random.Generator) -> Model | None:
        """Random tables, where a column has so many states that its rows form no clusters."""
        blocks = [self.graph.blocks[key] for key in self.unset]
        is_wide = self._is_thin and self.graph.variables.sizes[self.seen].max(initial=0) > _WIDE
        if not is_wide or any(block.constraint != "simplex" for block in blocks):
            return None
        values = {}
        for block in blocks:
            # The wide tables tell the hidden states apart, and the others start nearly even.
            own = rng.gamma(2.0 if block.shape[-1] > _WIDE else 10.0, size=block.shape)
            values[block.key] = conformed(block, own / own.sum(axis=-1, keepdims=True))
        return Model(self.graph, values)

    @property
    def _is_thin(self) -> bool:
        """Whether large tables begin with few counts in each entry.

        Expected logarithms punish small counts so hard that they would freeze a random start. So
        the first updates are made at the posterior means.
        """
        blocks = (self.graph.blocks[key] for key in self.unset if key in self._conjugates.by_key)
        sizes = (math.prod(block.shape) for block in blocks if block.constraint == "simplex")
        return bool(self.hidden) and sum(sizes) > _THIN_ENTRIES

    @property
    def has_fair_sample(self) -> bool:
        return super().has_fair_sample and not self._is_thin

    def neutral(self, point: Point) -> tuple[Model, tuple[str, ...]]:
        return super().neutral(point) if self.learned else (point.model, ())

    def log_likelihood(self, model: Model) -> None:
        return None

    def fingerprint(self) -> str:
        return super().fingerprint() + graph_digest(self._conjugates.graph)
