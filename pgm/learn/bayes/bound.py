"""The bound on the evidence as a problem for EM's loop: its starts, steps and ways off."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import ModelError
from pgm.graph.closed_form import free_entries
from pgm.graph.model import Model
from pgm.graph.statistics import Counts, Expectations
from pgm.learn.bayes.conjugates import Conjugates
from pgm.learn.bayes.expected import expected_e_step
from pgm.learn.bayes.minibatches import Minibatches
from pgm.learn.em.acceleration import TOO_FAR, squarem
from pgm.learn.em.fingerprint import graph_digest
from pgm.learn.em.loop import Point, Steps
from pgm.learn.em.m_step import MStep
from pgm.learn.em.partitions import Prepare
from pgm.learn.em.problem import Method, Problem, Setup
from pgm.learn.em.saddles import is_symmetric
from pgm.learn.em.sources import DistantRows, Source
from pgm.learn.starts.constraints import conformed

_THIN_ENTRIES, _WIDE, _WARM_UPDATES = 200, 64, 30
#: So many of a variable's least used states are tried without, each for so many updates.
_DELETIONS, _TRIAL_UPDATES = 8, 12
_SLIGHT = 0.03


@dataclass(frozen=True)
class Variational(Method):
    conjugates: Conjugates
    given: Model | None
    batch_size: int | None

    needs_exact = True

    def wrapped(self, prepare: Prepare) -> Prepare:
        return partial(expected_e_step, self.conjugates, prepare)

    def problem(self, setup: Setup, source: Source) -> Problem:
        return _Bound(self, setup, source)


class _Bound(Problem):
    """The loop's models are states. Starts are made as for EM, without the conjugate priors."""

    def __init__(self, method: Variational, setup: Setup, source: Source) -> None:
        self._method, self._conjugates = method, method.conjugates
        plain = self._conjugates.plain
        super().__init__(
            setup._replace(start=method.given.on(plain) if method.given else plain), source
        )
        self.setup, self.has_gradient, self.ways_off = setup, False, self._ways_off
        self._m_step = MStep(plain, self._floors, self._conjugates.points)
        self.allows = self._m_step.allows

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
        if not self._is_wide or any(block.constraint != "simplex" for block in blocks):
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

    @property
    def _is_wide(self) -> bool:
        return self._is_thin and bool(self.graph.variables.sizes[self.seen].max(initial=0) > _WIDE)

    def _ways_off(self, steps: Steps, point: Point, rng: np.random.Generator) -> Iterator[Model]:
        """Fresh starts if the given one told no states apart, or else one state fewer.

        Updates alone seldom empty a state that has taken a share of another's rows.
        """
        if not self.hidden or self._is_wide:
            return
        model = self._conjugates.means(point.model.parameters).on(self.graph)
        if not self.unset and is_symmetric(model, self.seen, self.learned):
            for variant, share in enumerate((0.5, 1.0)):
                fresh = self.afresh(model, share, variant, rng)
                yield self._maximized(self._m_step, steps.evaluate(fresh))
        for share, values in self._deletions(model, point) if self.unset else ():
            try:
                without = steps.evaluate(model.with_parameters(values))
                trial = steps.evaluate(self._maximized(self._m_step, without))
                leaps = squarem(trial, steps, 0.01 * self.unit, 2, self.allows)
                reached = islice(leaps, _TRIAL_UPDATES)
                better = next((p for p in reached if _is_spare(point, p, share)), None)
            except TOO_FAR:
                continue
            if better:
                yield better.model

    def _deletions(
        self, model: Model, point: Point
    ) -> Iterator[tuple[float, dict[str, FloatArray]]]:
        """A hidden state's share of the rows, and its variable's tables all but without it."""
        graph, tables = self.graph, dict[int, dict[str, FloatArray]]()
        for number, found in point.expectations.statistics.items():
            child = int(graph.scopes[number][0, -1])
            for key, _ in graph.bindings[number].values():
                is_table = (
                    key in self._conjugates.by_key and graph.blocks[key].constraint == "simplex"
                )
                if is_table and isinstance(found, Counts) and not self.seen[child]:
                    counts = found.values.reshape(-1, found.values.shape[-1]).sum(axis=0)
                    tables.setdefault(child, {})[key] = counts
        for counted in islice(tables.values(), _DELETIONS):
            used = np.sum(list(counted.values()), axis=0)
            live = [state for state in np.argsort(used) if used[state] > 0.1 * self.unit]
            for state in live[:_DELETIONS] if len(live) > 1 else ():
                values = {}
                for key in counted:
                    block, value = graph.blocks[key], model.parameters[key].copy()
                    value[..., state] *= np.where(free_entries(block)[..., state], 1e-100, 1.0)
                    free = value * free_entries(block)
                    lost = 1 - value.sum(axis=-1, keepdims=True)
                    values[key] = value + lost * (free / free.sum(-1, keepdims=True).clip(1e-300))
                yield used[state] / used.sum(), values

    def neutral(self, point: Point) -> tuple[Model, tuple[str, ...]]:
        return super().neutral(point) if self._conjugates.points else (point.model, ())

    def log_likelihood(self, model: Model) -> None:
        return None

    def fingerprint(self) -> str:
        return super().fingerprint() + graph_digest(self._conjugates.graph)


def _is_spare(before: Point, after: Point, share: float) -> bool:
    """Whether deleting a state raises the bound: for a large one, by more than fit is lost.

    A wide prior makes each state dear, so the bound alone would merge clusters that are distinct.
    """
    lost = before.expectations.log_likelihood - after.expectations.log_likelihood
    return after.objective - before.objective > max(lost, 0.0) * (share > _SLIGHT)
