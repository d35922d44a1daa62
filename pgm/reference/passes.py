"""Junction-tree passes over products of log tables that share their scopes."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.errors import ImpossibleEvidenceError
from pgm.families.log_linear import LogLinear
from pgm.graph.factors import potential
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Plate
from pgm.infer.junction_tree import JunctionTree
from pgm.reference.tables import LogTable, Scope


class Passes:
    """A Markov network whose values change from pass to pass.

    Tables of one shape make one plate. `stacked` gives a product in that layout, as a flat array
    on which any entrywise arithmetic gives another product.
    """

    def __init__(
        self, scopes: Sequence[Scope], sizes: Sequence[int], max_memory: int | None
    ) -> None:
        self._max_memory = max_memory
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
        factors = []
        for shape, numbers in self._groups.items():
            rows = position[np.array([scopes[number] for number in numbers], dtype=np.int64)]
            selected = [plates[size][rows[:, axis]] for axis, size in enumerate(shape)]
            factors.append(potential(selected or [nothing], LogLinear()))
        self._graph = Graph(factors, variables=[*plates.values(), nothing])

    def stacked(self, tables: Sequence[LogTable]) -> FloatArray:
        ordered = (tables[at].values.ravel() for group in self._groups.values() for at in group)
        return np.concatenate([np.empty(0), *ordered])

    def _engine(self, values: FloatArray) -> JunctionTree:
        keys = [bound["weights"].key for bound in self._graph.bindings]
        shapes = [self._graph.blocks[key].shape for key in keys]
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes]))
        blocks = dict(zip(keys, map(np.reshape, parts, shapes), strict=False))
        return JunctionTree(Model(self._graph, blocks), max_memory=self._max_memory)

    def marginals(self, values: FloatArray) -> tuple[float, FloatArray]:
        """The log of the sum over the variables in some scope, and each entry's probability."""
        try:
            log_sum, tables = self._engine(values).factor_marginals()
        except ImpossibleEvidenceError:
            return -math.inf, np.zeros(len(values))
        return float(log_sum), np.concatenate([np.empty(0), *map(np.ravel, tables)])

    def best(self, values: FloatArray) -> IntArray | None:
        """The states, by variable, that have the largest product. None if that is zero."""
        try:
            assignment = self._engine(values).most_probable().assignment
        except ImpossibleEvidenceError:
            return None
        return self._by_variable(np.array([int(assignment[name]) for name in self._names]))

    def sample(self, values: FloatArray, rows: int, rng: np.random.Generator) -> IntArray:
        """(variables, rows) draws; a variable that is in no scope stays in state 0."""
        draws = self._engine(values).sample(rows, rng=rng)
        states = np.array([draws[name] for name in self._names]).reshape(-1, rows)
        return self._by_variable(states.astype(np.int64))

    @property
    def _names(self) -> list[str]:
        return self._graph.variables.names[:-1]

    def _by_variable(self, states: IntArray) -> IntArray:
        placed = np.zeros((self._count, *states.shape[1:]), dtype=np.int64)
        placed[self._variables] = states
        return placed
