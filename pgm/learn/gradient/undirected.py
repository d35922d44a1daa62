"""Learning with potentials, where the gradient is a clamped expectation less a free one.

For a link of a Boltzmann machine that is the classic rule, <s_i s_j>_clamped - <s_i s_j>_free.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from pgm.arrays import Seed
from pgm.data.encoded import Data
from pgm.errors import BudgetError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations, Statistics
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace
from pgm.infer.normalization import inputs_alone
from pgm.infer.sampling.annealing import anneal
from pgm.infer.sampling.gibbs import SampledExpectations
from pgm.learn.gradient.adam import NoisyAscent
from pgm.learn.gradient.generalized_m_step import ascend
from pgm.learn.gradient.weighted_rows import NormalizedRows

Phase = Callable[[Model], Expectations]

#: An exact free phase runs several times in each update, so it must take about this long at most.
_EXACT_SECONDS, _EXACT_SECONDS_PER_ROW = 0.05, 1e-3
_EXACT_STEPS = 10
#: The persistent chains hold about this many rows, and sweep this often for each update.
_FANTASY_ROWS, _SWEEPS, _BURN_IN = 64, 8, 100
_RATE, _PATIENCE = 0.15, 50
_ANNEALING_RUNS, _ANNEALING_STEPS = 4, 100


class Normalizer:
    """The free phase of one run of EM: exact if the junction tree is quick, and else sampled.

    With an exact free phase an update cannot lower the likelihood. A sampled one takes one small
    step on persistent chains, and estimates log Z by a short annealing.
    """

    def __init__(
        self, graph: Graph, data: Data, *, rng: Seed = None, max_memory: float | str | None = None
    ) -> None:
        self._graph, self._data = graph, inputs_alone(graph, data)[0]
        self._rng = np.random.default_rng(rng)
        seconds = _EXACT_SECONDS + _EXACT_SECONDS_PER_ROW * self._data.rows
        self._workspace = Workspace(max_memory, max_time=seconds)
        self._phase: Phase | None = None
        self._ascent: NoisyAscent | None = None
        self._latest: tuple[Model, Expectations] | None = None

    def free(self, model: Model) -> Expectations:
        """The expectations with nothing clamped, and the sum of log Z, for the data's weights."""
        if self._latest is None or self._latest[0] is not model:
            self._latest = model, self._begin(model) if self._phase is None else self._phase(model)
        return self._latest[1]

    def _begin(self, model: Model) -> Expectations:
        try:
            self._phase = ExactPass(self._graph, self._data, self._workspace).expectations
            return self._phase(model)
        except BudgetError:
            self._phase = self._sampled_phase()
            self._ascent = NoisyAscent(model, _RATE, _PATIENCE)
            return self._phase(model)

    def _sampled_phase(self) -> Phase:
        chains = max(1, _FANTASY_ROWS // self._data.rows)
        sample = SampledExpectations(_SWEEPS, _BURN_IN, chains, self._rng, self._graph, self._data)
        grounding = sample.grounding

        def phase(model: Model) -> Expectations:
            log_z = anneal(grounding, model, _ANNEALING_RUNS, _ANNEALING_STEPS, self._rng).value
            total = float(log_z @ grounding.case_weights)
            return Expectations(total, sample.statistics(model), "estimate")

        return phase

    def normalized(self, model: Model, clamped: Expectations) -> Expectations:
        """An E-step's result, with log Z taken from its log-likelihood."""
        free = self.free(model)
        kind = clamped.kind if free.kind == "exact" else free.kind
        return replace(
            clamped, log_likelihood=clamped.log_likelihood - free.log_likelihood, kind=kind
        )

    def update(self, model: Model, statistics: Mapping[int, Statistics]) -> Model:
        """The generalized M-step for all parameters, from clamped statistics."""
        free = self.free(model)
        if self._ascent is None:
            rows = NormalizedRows(self._graph, statistics, self.free)
            return ascend(model, None, rows, _EXACT_STEPS)
        return self._ascent.step(model, NormalizedRows(self._graph, statistics, lambda _: free))
