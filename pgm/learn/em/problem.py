"""A graph and its data, as the three things that EM needs: a start, an E-step and an M-step."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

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
from pgm.infer.exact.workspace import Workspace
from pgm.infer.normalization import case_weights, inputs_alone
from pgm.learn.counting import hidden_names
from pgm.learn.em.fingerprint import graph_digest
from pgm.learn.em.loop import Point, Steps
from pgm.learn.em.m_step import MStep, needs_rows
from pgm.learn.em.partitions import Partition, Prepare
from pgm.learn.em.sources import DistantRows, InMemory, Source
from pgm.learn.gradient.designs import offsets
from pgm.learn.starts import initialization
from pgm.learn.starts.initialization import VARIANCE_FLOOR
from pgm.learn.starts.neutral import neutralized
from pgm.learn.starts.subsample import SAMPLE_ROWS, variance_floors
from pgm.lower.plates import on_plates
from pgm.plan.budget import Budget

#: The estimated time that one exact pass may take, after a fit by approximate ones.
_SCORING_SECONDS = 5.0
#: Beside hidden reals, a regressor so many of its ranges from zero does no harm; beyond the second
#: figure, rounding may hide the gains that are left.
_NEAR_OFFSET, _FARTHEST = 10.0, 2e4


class Method:
    """What the loop is run for: a maximum. Variational Bayes replaces both parts."""

    #: Whether hidden reals that have no exact integral are refused.
    needs_exact = False

    def wrapped(self, prepare: Prepare) -> Prepare:
        return prepare

    def problem(self, setup: "Setup", source: Source) -> "Problem":
        return Problem(setup, source)


class Setup(NamedTuple):
    """What a problem is, but for its data.

    Attributes:
        prepare: Makes an E-step.
        fresh_e_steps: Whether each restart prepares an E-step of its own, as one with state needs.
    """

    start: Model | Graph
    prepare: Prepare
    variance_floor: float | Mapping[str, float]
    fresh_e_steps: bool
    max_memory: Any
    method: Method = Method()

    def on(self, data: Data) -> "Problem":
        graph = self.start.graph if isinstance(self.start, Model) else self.start
        return self.method.problem(self, InMemory(Partition(graph, data, self.prepare)))


class Problem:
    """What all restarts share.

    Attributes:
        rows: The total weight of the rows.
        unit: Their mean weight, by which every gain is measured.
        seen: (variables,) which are ever observed.
        hidden_states: The most that the hidden parents of one variable have.
    """

    def __init__(self, setup: Setup, source: Source) -> None:
        start, variance_floor = setup.start, setup.variance_floor
        self.graph = graph = start.graph if isinstance(start, Model) else start
        self._given = start if isinstance(start, Model) else None
        self.setup, self.source = setup, source
        self.has_potentials = not all(factor.directed for factor in graph.factors)
        if self.has_potentials and not isinstance(source, InMemory):
            raise UnsupportedError(
                "A graph with potentials is learned from data in memory. Pass one frame, and no "
                "`client`."
            )
        self.rows = sum(size.weight for size in source.sizes)
        self._count = sum(size.rows for size in source.sizes)
        self.unit = sum(size.row_weight for size in source.sizes) / self._count
        self.seen = np.any([size.seen for size in source.sizes], axis=0)
        self.hidden = hidden_names(graph, self.seen)
        #: Replaces EM's own proposals for where to go from a point that no update improves.
        self.ways_off: Callable[..., Iterator[Model]] | None = None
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
        self._closed_forms = self._m_step.closed_forms
        self._counted = {number for group in self._m_step.groups for number in group.factors}
        self._distant = [g for g in self._m_step.groups if self._stays_with_data(g)]
        self.learned = [key for group in self._m_step.groups for key in group.keys]
        self._has_priors = any(block.prior is not None for block in graph.blocks.values())
        self.allows, self.floors = self._m_step.allows, self._m_step.floors
        self.has_gradient = self._m_step.is_smooth and not self._distant
        self.is_small = self._count <= SAMPLE_ROWS
        sizes, self.hidden_states, self.hides_reals = graph.variables.sizes, 0, False
        for scopes in graph.scopes if self.hidden else ():
            parents = scopes[:, :-1][~self.seen[scopes[:, :-1]]]
            joint = np.where(self.seen[scopes[0, :-1]], 1.0, sizes[scopes[0, :-1]].clip(1)).prod()
            if len(parents) and self.seen[scopes[:, -1]].any():
                self.hidden_states = max(self.hidden_states, int(min(joint, 1000)))
            self.hidden_states = max(self.hidden_states, int(sizes[parents].max(initial=0)))
            self.hides_reals |= not sizes[parents].all()

    @cached_property
    def _offsets(self) -> dict[str, float]:
        """Those of the regressors, if hidden reals may have to make up for them."""
        factors = self._counted
        return (
            self.source.on_sample(partial(offsets, self.graph, factors)) if self.hides_reals else {}
        )

    @property
    def flatness(self) -> float:
        """How many times less than usual an update may gain, and still be far from the maximum.

        A hidden real can take up a regressor's origin. EM's steps along that ridge shrink with the
        square of the origin.
        """
        offset = min(max(self._offsets.values(), default=0.0), _FARTHEST)
        return max(offset / _NEAR_OFFSET, 1.0) ** 2

    @property
    def has_optima(self) -> bool:
        """Whether starts are likely to end apart. Unknown variances alone seldom make them."""
        if self.has_potentials or not self.unset:
            return False
        weights = (
            block.constraint == "real" and len(block.set_shape) > 1
            for block in map(self.graph.blocks.__getitem__, self.unset)
        )
        return self.hidden_states > 1 or (self.hides_reals and self.graph.is_slice and any(weights))

    @property
    def has_fair_sample(self) -> bool:
        """Windows cut from sequences suit no chain with a fixed start, nor rows any group."""
        if any(variable.per is not None for variable in self.graph.variables.prototypes):
            return False
        tables = (b for b in self.graph.blocks.values() if b.constraint == "simplex")
        return not (self.graph.is_slice and any(block.value is not None for block in tables))

    @property
    def work(self) -> float:
        """About the time of an update in a race, in nanoseconds."""
        entries = sum(math.prod(block.shape) for block in self.graph.blocks.values())
        rows = min(self._count, SAMPLE_ROWS) if self.has_fair_sample else self._count
        each = 2 * entries + 40 * len(self.graph.variables)
        is_quick = self._m_step.is_closed_form and not self.hides_reals
        return float(2e4 * len(self.graph.factors) + rows * each) * (1 if is_quick else 10)

    def _stays_with_data(self, group: Group) -> bool:
        return not isinstance(self.source, InMemory) and needs_rows(group)

    def steps(self, rng: np.random.Generator) -> Steps:
        """The E-step and M-step of one restart."""
        if not self.has_potentials:
            log_z = sum(size.log_z for size in self.source.sizes)
            evaluate = partial(self._evaluated, self._e_step(), log_z)
            return Steps(evaluate, partial(self._maximized, self._m_step))
        from pgm.learn.gradient.undirected import Normalizer

        assert isinstance(self.source, InMemory)
        clamped, data = self._e_step(), self.source.partition.data
        normalizer = Normalizer(self.graph, data, rng=rng, max_memory=self.setup.max_memory)
        return Steps(
            partial(self._evaluated, lambda model: normalizer.normalized(model, clamped(model)), 0),
            lambda point: normalizer.update(point.model, point.expectations.statistics),
        )

    def _e_step(self) -> Callable[[Model], Expectations]:
        if isinstance(self.source, InMemory):
            partition = self.source.partition
            return (
                on_plates(partition.prepare, self.graph, partition.data)
                if self.setup.fresh_e_steps
                else partition.e_step
            )
        kept = frozenset(number for group in self._distant for number in group.factors)
        sent = frozenset(self._counted - kept).union(self.graph.derived)
        return partial(self.source.expectations, sent=sent, kept=kept)

    def _evaluated(
        self, e_step: Callable[[Model], Expectations], log_z: float, model: Model
    ) -> Point:
        found = e_step(model)
        if log_z:
            found = replace(found, log_likelihood=found.log_likelihood - log_z)
        if not math.isfinite(value := float(found.log_likelihood)):
            if value == -np.inf:
                raise ImpossibleEvidenceError(
                    "The data have probability zero under the starting parameters. Check their "
                    "zeros."
                )
            raise ModelError(
                f"The log-likelihood is {value}. Check that every family's `log_prob` is a number "
                "for all of these data."
            )
        return Point(model, found, value + log_prior(model) if self._has_priors else value)

    def _maximized(self, m_step: MStep, point: Point) -> Model:
        distant = self._distant and {
            group: DistantRows(self.source, point.model, group.factors)
            for group in m_step.groups
            if self._stays_with_data(group)
        }
        return m_step(point.model, point.expectations.statistics, distant or None)

    @cached_property
    def _starts(self) -> initialization.Starts:
        return initialization.Starts(self.graph, self._floors, known=self._closed_forms)

    def start(self, variant: int, rng: np.random.Generator, steps: Steps) -> Model:
        if not self.unset:
            return self._given or Model(self.graph)
        values, unsettled = self.source.on_sample(partial(self._starts.values, rng, variant))
        model = Model(self.graph, values)
        if not unsettled or self.has_potentials:
            return model
        m_step = MStep(self.graph, self._floors, self.unset)
        return initialization.blended(
            self._maximized(m_step, steps.evaluate(model)), model, self.unset
        )

    def afresh(self, model: Model, share: float, variant: int, rng: np.random.Generator) -> Model:
        """A model moved this share of the way to a start that ignores its free values."""
        starts = initialization.Starts(self.graph, self._floors, model)
        values = self.source.on_sample(partial(starts.values, rng, variant))[0]
        old = model.parameters
        moved = {
            k: (1 - share) * old[k] + share * values[k] if share < 1 else values[k]
            for k in self.learned
        }
        return initialization.if_stationary(model, moved)

    def neutral(self, point: Point) -> tuple[Model, tuple[str, ...]]:
        """The model with no random value where no row reaches, and a phrase for each such set."""
        if self.has_potentials or point.expectations.kind != "exact":
            return point.model, ()
        keys = [k for g in self._m_step.groups if g not in self._distant for k in g.keys]
        return neutralized(point.model, point.expectations.statistics, keys, self.unset, self.seen)

    def log_likelihood(self, model: Model) -> float | None:
        """The exact one, for a fit that did without it, or None if that would take long."""
        rows = sum(size.rows for size in self.source.sizes)
        budget = Budget.of(self.setup.max_memory, _SCORING_SECONDS / rows)
        try:
            return float(sum(self.source.ask("log_likelihood", dict(model.parameters), budget)))
        except UnsupportedError:
            return None

    def unconditioned_gap(self, model: Model) -> float:
        """What a checkpoint with no fingerprint has in its objective beyond today's.

        There, a diffuse state has weight 1, and a potential's discrete inputs are modelled.
        """
        graph = self.graph
        if not self.has_potentials:
            return sum(size.log_z for size in self.source.sizes) if graph.is_directed else 0.0
        if not graph.covariates:
            return 0.0
        assert isinstance(self.source, InMemory)
        inputs = inputs_alone(graph, self.source.partition.data)[0]
        blank = replace(inputs, codes=np.full_like(inputs.codes, GAP), likelihoods={})
        engine = JunctionTree(model, max_memory=self.setup.max_memory)
        try:
            gaps = engine.log_evidences(inputs) - engine.log_evidences(blank)
        except UnsupportedError:
            return 0.0
        return float(case_weights(inputs) @ gaps)

    def fingerprint(self) -> str:
        """Differs for another graph, or for other data, weights or lengths."""
        data = sum(self.source.ask("digest")) % (1 << 64)
        return f"{graph_digest(self._given or self.graph)}{data:016x}"

    def collapses(self, point: Point) -> list[Collapse]:
        return self._m_step.collapses(point.model, point.expectations.statistics)

    def flaws(self, point: Point) -> list[str]:
        """Why it may be no maximum, or what the data leave undetermined in observed factors."""
        if far := [name for name, offset in self._offsets.items() if offset > _FARTHEST]:
            return [
                f"The columns {far[:6]} lie so far from zero that, beside hidden real values, the "
                "fit may have stopped short of a maximum. Subtract their means."
            ]
        if self.has_potentials or not isinstance(self.source, InMemory):
            return []
        data = self.source.partition.data
        if point.expectations.may_miss_modes and not point.expectations.doubt:
            from pgm.infer.reals.learning import searched_doubt

            if doubt := searched_doubt(point.model, data, Workspace(self.setup.max_memory)):
                return [doubt]
        seen = data.codes.max(axis=1, initial=-1) >= 0
        seen[list(data.values)] = True
        found = point.expectations.statistics.items()
        return self._m_step.flaws(
            point.model, {n: each for n, each in found if seen[self.graph.scopes[n]].all()}
        )
