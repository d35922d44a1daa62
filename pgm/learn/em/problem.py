"""A graph and its data, as the three things that EM needs: a start, an E-step and an M-step."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgm.arguments import number_below
from pgm.arrays import FloatArray
from pgm.data.encoded import GAP, Data
from pgm.errors import ImpossibleEvidenceError, ModelError, UnsupportedError
from pgm.graph.closed_form import Collapse, Group, log_prior
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.infer.normalization import case_weights, inputs_alone
from pgm.learn.counting import hidden_names
from pgm.learn.em.acceleration import Evaluate, Maximize, Point
from pgm.learn.em.fingerprint import graph_digest
from pgm.learn.em.m_step import MStep, needs_rows
from pgm.learn.em.sources import DistantRows, InMemory, Source
from pgm.learn.starts import initialization
from pgm.learn.starts.initialization import VARIANCE_FLOOR
from pgm.learn.starts.subsample import variance_floors
from pgm.lower.plates import on_plates
from pgm.plan.budget import Budget

#: The estimated time that one exact pass may take, after a fit by approximate ones.
_SCORING_SECONDS = 5.0


class Problem:
    """What all restarts share.

    Args:
        fresh_e_steps: Whether each restart prepares an E-step of its own, as one with state needs.
    """

    def __init__(
        self,
        start: Model | Graph,
        source: Source,
        variance_floor: float | Mapping[str, float],
        fresh_e_steps: bool,
        max_memory: Any,
    ) -> None:
        self.graph = graph = start.graph if isinstance(start, Model) else start
        self._given = start if isinstance(start, Model) else None
        self._source, self._fresh_e_steps, self._max_memory = source, fresh_e_steps, max_memory
        self.has_potentials = not all(factor.directed for factor in graph.factors)
        if self.has_potentials and not isinstance(source, InMemory):
            raise UnsupportedError(
                "A graph with potentials is learned from data in memory. Pass one frame, and no "
                "`client`."
            )
        self.rows = sum(size.weight for size in source.sizes)
        self.hidden = hidden_names(graph, np.any([size.seen for size in source.sizes], axis=0))
        self.unset = initialization.unset_keys(graph) if self._given is None else []
        self._floors: Mapping[int, FloatArray] = {}
        if not graph.is_discrete:
            least = variance_floor if isinstance(variance_floor, Mapping) else {}
            share = VARIANCE_FLOOR if isinstance(variance_floor, Mapping) else variance_floor
            floors = source.on_sample(partial(variance_floors, graph, share=share))
            for name, floor in least.items():
                if (number := graph.variables.number(name)) in floors:
                    floors[number] = floors[number].clip(number_below("variance_floor", floor))
            self._floors = floors
        self._m_step = MStep(graph, self._floors)
        self._distant = [g for g in self._m_step.groups if self._stays_with_data(g)]

    def _stays_with_data(self, group: Group) -> bool:
        return not isinstance(self._source, InMemory) and needs_rows(group)

    def steps(self, rng: np.random.Generator) -> tuple[Evaluate, Maximize]:
        """The E-step and M-step of one restart."""
        if not self.has_potentials:
            log_z = sum(size.log_z for size in self._source.sizes)
            evaluate = partial(_evaluated, self._e_step(), log_z=log_z)
            return evaluate, partial(self._maximized, self._m_step)
        from pgm.learn.gradient.undirected import Normalizer

        assert isinstance(self._source, InMemory)
        clamped, data = self._e_step(), self._source.partition.data
        normalizer = Normalizer(self.graph, data, rng=rng, max_memory=self._max_memory)
        return (
            partial(_evaluated, lambda model: normalizer.normalized(model, clamped(model))),
            lambda point: normalizer.update(point.model, point.expectations.statistics),
        )

    def _e_step(self) -> Callable[[Model], Expectations]:
        if isinstance(self._source, InMemory):
            partition = self._source.partition
            return (
                on_plates(partition.prepare, self.graph, partition.data)
                if self._fresh_e_steps
                else partition.e_step
            )
        kept = frozenset(number for group in self._distant for number in group.factors)
        learned = {number for group in self._m_step.groups for number in group.factors}
        sent = frozenset(learned - kept).union(self.graph.derived)
        return partial(self._source.expectations, sent=sent, kept=kept)

    def _maximized(self, m_step: MStep, point: Point) -> Model:
        distant = {
            group: DistantRows(self._source, point.model, group.factors)
            for group in m_step.groups
            if self._stays_with_data(group)
        }
        return m_step(point.model, point.expectations.statistics, distant)

    def start(self, restart: int, rng: np.random.Generator, evaluate: Evaluate) -> Model:
        if not self.unset:
            return self._given or Model(self.graph)
        values, unsettled = self._source.on_sample(
            partial(_starting_values, self.graph, self._floors, rng, restart)
        )
        model = Model(self.graph, values)
        if not unsettled or self.has_potentials:
            return model
        settled = self._maximized(MStep(self.graph, self._floors, self.unset), evaluate(model))
        return initialization.blended(settled, model, self.unset)

    def log_likelihood(self, model: Model) -> float | None:
        """The exact one, for a fit that did without it, or None if that would take long."""
        rows = sum(size.rows for size in self._source.sizes)
        budget = Budget.of(self._max_memory, _SCORING_SECONDS / rows)
        try:
            return float(sum(self._source.ask("log_likelihood", dict(model.parameters), budget)))
        except UnsupportedError:
            return None

    def unconditioned_gap(self, model: Model) -> float:
        """What a checkpoint with no fingerprint has in its objective beyond today's.

        There, a diffuse state has weight 1, and a potential's discrete inputs are modelled.
        """
        graph = self.graph
        if not self.has_potentials:
            return sum(size.log_z for size in self._source.sizes) if graph.is_directed else 0.0
        if not graph.covariates:
            return 0.0
        assert isinstance(self._source, InMemory)
        inputs = inputs_alone(graph, self._source.partition.data)[0]
        blank = replace(inputs, codes=np.full_like(inputs.codes, GAP), likelihoods={})
        engine = JunctionTree(model, max_memory=self._max_memory)
        try:
            gaps = engine.log_evidences(inputs) - engine.log_evidences(blank)
        except UnsupportedError:
            return 0.0
        return float(case_weights(inputs) @ gaps)

    def fingerprint(self) -> str:
        """Differs for another graph, or for other data, weights or lengths."""
        data = sum(self._source.ask("digest")) % (1 << 64)
        return f"{graph_digest(self._given or self.graph)}{data:016x}"

    def collapses(self, point: Point) -> list[Collapse]:
        return self._m_step.collapses(point.model, point.expectations.statistics)

    def flaws(self, point: Point) -> list[str]:
        """What the data leave undetermined, in factors that have no hidden variable."""
        if self.has_potentials or not isinstance(self._source, InMemory):
            return []
        data = self._source.partition.data
        seen = data.codes.max(axis=1, initial=-1) >= 0
        seen[list(data.values)] = True
        found = point.expectations.statistics.items()
        return self._m_step.flaws(
            point.model, {n: each for n, each in found if seen[self.graph.scopes[n]].all()}
        )


def _starting_values(
    graph: Graph,
    floors: Mapping[int, FloatArray],
    rng: np.random.Generator,
    restart: int,
    sample: Data,
) -> tuple[dict[str, FloatArray], bool]:
    model, unsettled = initialization.start(graph, sample, floors, rng, restart)
    return dict(model.parameters), unsettled


def _evaluated(e_step: Callable[[Model], Expectations], model: Model, log_z: float = 0.0) -> Point:
    expectations = e_step(model)
    expectations = replace(expectations, log_likelihood=expectations.log_likelihood - log_z)
    if expectations.log_likelihood == -np.inf:
        raise ImpossibleEvidenceError(
            "The data have probability zero under the starting parameters. Check their zeros."
        )
    if not np.isfinite(expectations.log_likelihood):
        raise ModelError(
            f"The log-likelihood is {expectations.log_likelihood}. Check that every family's "
            "`log_prob` is a number for all of these data."
        )
    return Point(model, expectations, float(expectations.log_likelihood + log_prior(model)))
