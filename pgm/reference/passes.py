"""Junction-tree passes over products of log tables that share their scopes."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.data.encoding import encode_evidence
from pgm.errors import ImpossibleEvidenceError
from pgm.families.log_linear import LogLinear
from pgm.graph.factors import potential
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Plate
from pgm.infer.single_case import SingleCase
from pgm.plan.budget import Budget
from pgm.plan.planner import Goal
from pgm.reference.tables import Scope


class Passes:
    """A Markov network whose values change from pass to pass.

    Tables of one shape make one plate. `stacked` gives a product in that layout, as a flat array
    on which any entrywise arithmetic gives another product.
    """

    def __init__(
        self, scopes: Sequence[Scope], sizes: Sequence[int], max_memory: int | None
    ) -> None:
        self._budget = Budget.of(max_memory)
        self._count = len(sizes)
        by_size: dict[int, list[int]] = defaultdict(list)
        for variable in sorted({variable for scope in scopes for variable in scope}):
            by_size[sizes[variable]].append(variable)
        plates = {k: Plate(Discrete(f"v{k}", k), len(members)) for k, members in by_size.items()}
        position = np.zeros(len(sizes), dtype=np.int64)
        for members in by_size.values():
            position[members] = np.arange(len(members))
        self._variables = [variable for members in by_size.values() for variable in members]
        self._groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for number, scope in enumerate(scopes):
            self._groups[tuple(sizes[variable] for variable in scope)].append(number)
        # A product of constants alone still needs a variable to make a graph.
        nothing = Plate(Discrete("nothing", 1), 1)
        self._scopes = [
            np.array([scopes[number] for number in numbers], dtype=np.int64)
            for numbers in self._groups.values()
        ]
        factors = []
        for shape, members_of in zip(self._groups, self._scopes, strict=True):
            rows = position[members_of]
            selected = [plates[size][rows[:, axis]] for axis, size in enumerate(shape)]
            factors.append(potential(selected or [nothing], LogLinear()))
        self._graph = Graph(factors, variables=[*plates.values(), nothing])
        self._no_evidence = encode_evidence(self._graph, None)

    def stacked(self, tables: Sequence[FloatArray]) -> FloatArray:
        ordered = (tables[at] for group in self._groups.values() for at in group)
        return np.concatenate([np.empty(0), *ordered], axis=None)

    def entries(self, states: IntArray) -> IntArray:
        """Where, in a stacked product, each table has its value for one assignment."""
        found, start = [np.empty(0, dtype=np.int64)], 0
        for shape, scopes in zip(self._groups, self._scopes, strict=True):
            places = np.arange(len(scopes))
            for size, variables in zip(shape, scopes.T, strict=True):
                places = places * size + states[variables]
            found.append(start + places)
            start += len(scopes) * math.prod(shape)
        return np.concatenate(found)

    def _engine(self, values: FloatArray) -> SingleCase:
        """The engine beneath `JunctionTree`, which answers in numbers and so names no variable."""
        keys = [bound["weights"].key for bound in self._graph.bindings]
        shapes = [self._graph.blocks[key].shape for key in keys]
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes]))
        blocks = dict(zip(keys, map(np.reshape, parts, shapes), strict=False))
        return SingleCase(Model(self._graph, blocks), self._budget, 1, None, None)

    def marginals(self, values: FloatArray) -> tuple[float, FloatArray]:
        """The log of the sum over the variables in some scope, and each entry's probability."""
        log_sum, tables = self._engine(values).by_factor(self._no_evidence, Goal.COUNTS)
        if tables is None:
            return -math.inf, np.zeros(len(values))
        return float(log_sum), np.concatenate([np.empty(0), *map(np.ravel, tables)])

    def best(self, values: FloatArray) -> IntArray | None:
        """The states, by variable, that have the largest product. None if that is zero."""
        states = self._chosen(values, None, np.random.default_rng(0))
        return None if states is None else states[:, 0]

    def sample(self, values: FloatArray, rows: int, rng: np.random.Generator) -> IntArray:
        """(variables, rows) draws; a variable that is in no scope stays in state 0."""
        states = self._chosen(values, rows, rng)
        if states is None:
            raise ImpossibleEvidenceError(
                "The model gives every assignment probability zero. Check its tables for zeros "
                "that contradict each other."
            )
        return states

    def _chosen(
        self, values: FloatArray, draws: int | None, rng: np.random.Generator
    ) -> IntArray | None:
        states = self._engine(values).choose(self._no_evidence, draws, rng)[1]
        if states is None:
            return None
        placed = np.zeros((self._count, len(states)), dtype=np.int64)
        placed[self._variables] = states.T[:-1]
        return placed
