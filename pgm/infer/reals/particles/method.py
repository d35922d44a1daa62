"""A particle filter's answers for one set of data."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import islice

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.errors import BudgetError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.exact.workspace import Workspace
from pgm.infer.marginal import Marginal, RealMarginal
from pgm.infer.normalization import case_weights
from pgm.infer.reals.cells import Cells
from pgm.infer.reals.draws import DrawnBeliefs, Draws
from pgm.infer.reals.method import Beliefs, Evidence, by_case
from pgm.infer.reals.particles.cloud import normalized, systematic
from pgm.infer.reals.particles.filtering import Filtered, forward, with_leaf
from pgm.infer.reals.particles.propagation import Propagator
from pgm.infer.reals.particles.smoothing import backward

#: The error of a likelihood is the spread of this many runs.
_RUNS = 16
#: With fewer effective particles than this, a filter has degenerated.
LEAST_SIZE = 5
#: Values that are drawn only once need this many, or a tenth of all. Means then err by 0.1 sd.
_LEAST_LASTING = 100
_LEARNING_PATHS = 100
_MAX_VARIABLES = 2000


def degeneracy(found: Filtered, count: int, row: int) -> str:
    """A warning for a step in which too few of `count` particles are effective, or nothing."""
    if found.size >= LEAST_SIZE and found.lasting >= min(_LEAST_LASTING, count / 10):
        return ""
    return (
        f"The particle filter degenerated in row {row}, to {min(found.size, found.lasting):.1f} "
        "effective particles, so its answers from there on are unreliable. Check that row, or use "
        "more particles."
    )


class ParticlePass:
    """Every run of it uses the same random numbers.

    Args:
        first_row: Filtered beliefs are for the rows from this one on.
        is_table: Whether the one row is a whole grouped table. A doubt is then a refusal.
    """

    def __init__(
        self,
        graph: Graph,
        data: Data,
        workspace: Workspace,
        particles: int = 1000,
        seed: int = 0,
        marginalize: bool = True,
        first_row: int = 0,
        is_table: bool = False,
    ) -> None:
        if len(graph.variables) > _MAX_VARIABLES:
            raise UnsupportedError(
                f"A step of {len(graph.variables):,} variables is too large for particles. Use "
                "pgm.GaussianApproximation or pgm.Gibbs."
            )
        self.cells, self._budget, self.first_row = Cells(graph, data), workspace.budget, first_row
        self._count, self._seed, self._marginalize = particles, seed, marginalize
        self._is_table = is_table

    def propagator(self, model: Model) -> Propagator:
        return Propagator(model, self.cells, self._count, self._marginalize)

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64([self._seed, stream]))

    def _run(
        self, propagator: Propagator, visit: Callable[[int, Filtered], object] | None = None
    ) -> Evidence:
        data, size = self.cells.data, float(self._count)
        logs, doubt, is_exact = np.zeros(data.rows), "", True
        for row, found in enumerate(forward(propagator, self.cells, self.rng(0))):
            logs[row], is_exact = found.log_density, is_exact and found.is_exact
            size = min(size, found.size, found.lasting)
            doubt = doubt or degeneracy(found, self._count, row)
            if visit:
                visit(row, found)
        if doubt and self._is_table:
            raise UnsupportedError(
                f"A particle must suit all groups of a table at once, and only {size:.1f} of "
                f"{self._count:,} are effective. Use pgm.engine or more particles, or make each "
                "group a sequence, with constant=True for `per`."
            )
        cases = by_case(logs, data.bounds)
        method = f"particle filter with {self._count:,} particles" * (not is_exact)
        errors = partial(self._errors, propagator, cases, is_exact)
        return Evidence(cases, errors, method, doubt, size)

    def _errors(
        self, propagator: Propagator, first: FloatArray, is_exact: bool
    ) -> tuple[FloatArray, float]:
        runs, bounds = [first], self.cells.data.bounds
        for stream in range(3, 3 + (_RUNS - 1) * (not is_exact)):
            steps = forward(propagator, self.cells, self.rng(stream))
            runs.append(by_case(np.array([own.log_density for own in steps]), bounds))
        variances = np.var(runs, axis=0, ddof=int(not is_exact))
        # The log of an unbiased estimate is low by half its variance.
        total = variances.sum()
        return np.sqrt(variances + variances**2 / 4), math.sqrt(total + total**2 / 4)

    def _again(self, propagator: Propagator) -> Iterable[tuple[int, Filtered]]:
        return islice(enumerate(forward(propagator, self.cells, self.rng(0))), self.first_row, None)

    def evidence(self, model: Model) -> Evidence:
        return self._run(self.propagator(model))

    def _paths(self, model: Model, draws: Draws, rng: np.random.Generator) -> Evidence:
        propagator, data = self.propagator(model), self.cells.data
        steps, held = list[Filtered](), 0

        def visit(row: int, found: Filtered) -> None:
            nonlocal held
            cloud = found.cloud
            steps.append(found)
            held += 3 * cloud.logs.nbytes + cloud.mean.nbytes + cloud.root.nbytes
            held += sum(value.nbytes for value in cloud.values.values())
            if held + draws.values.nbytes > self._budget.memory:
                raise BudgetError(
                    f"Smoothing keeps every step's particles, which fill the memory by row {row}. "
                    "Use fewer particles, shorter sequences, or filter_sequence."
                )
            if row + 1 == data.rows or not data.steps[row + 1]:
                backward(propagator, steps, row + 1 - len(steps), draws, rng)
                steps.clear()
                held = 0

        evidence = self._run(propagator, visit)
        return evidence._replace(method=f"particle smoother with {draws.count:,} paths")

    def draws(self, model: Model, count: int, rng: np.random.Generator) -> tuple[Evidence, Draws]:
        draws = Draws(self.cells, np.isnan(self.cells.table), count)
        evidence = self._paths(model, draws, rng)
        draws.fill(model, rng)
        return evidence, draws

    def filtered_draws(self, model: Model) -> tuple[Evidence, Draws]:
        """Each row's own draws, given the rows up to it."""
        propagator = self.propagator(model)
        again = partial(self._again, propagator)
        beliefs = FilteredBeliefs(propagator, self.cells, again, self.rng(1))
        return self._run(propagator), beliefs.draws()

    def expectations(self, model: Model) -> Expectations:
        cells, needed = self.cells, self.cells.needed()
        draws = Draws(cells, cells.unknown(needed), _LEARNING_PATHS)
        evidence = self._paths(model, draws, self.rng(1))
        statistics = {
            lines.number: draws.statistics(
                lines, np.full((len(lines), draws.count), 1 / draws.count)
            )
            for lines in (cells.lines(n, needed) for n in range(len(cells.graph.factors)))
            if len(lines)
        }
        total = float(case_weights(cells.data) @ evidence.logs)
        return Expectations(
            total, statistics, "exact", evidence.method, evidence.doubt, is_rough=True
        )

    def beliefs(self, model: Model, filtered: bool) -> tuple[Evidence, Beliefs]:
        if not filtered and self.cells.graph.is_slice:
            evidence, draws = self.draws(model, self._count, self.rng(1))
            return evidence, DrawnBeliefs(draws)
        propagator = self.propagator(model)
        again = partial(self._again, propagator)
        beliefs = FilteredBeliefs(propagator, self.cells, again, self.rng(1))
        evidence = self._run(
            propagator, lambda row, own: beliefs.add(row, own) if row >= self.first_row else None
        )
        drawn = f"particle filter with {self._count:,} particles" * beliefs.is_drawn
        return evidence._replace(method=evidence.method or drawn), beliefs


class FilteredBeliefs:
    """Each step's marginals. Joints and intervals come from draws, for which the filter runs again.

    Args:
        again: Gives the same rows and steps as were added.
        steps: Each row's position in its sequence, if the data do not say.
    """

    def __init__(
        self,
        propagator: Propagator,
        cells: Cells,
        again: Callable[[], Iterable[tuple[int, Filtered]]],
        rng: np.random.Generator,
        steps: IntArray | None = None,
    ) -> None:
        self._propagator, self._cells, self._again, self._rng = propagator, cells, again, rng
        self._steps, rows = cells.data.steps if steps is None else steps, cells.data.rows
        self._states, self.is_drawn = np.zeros((cells.graph.state_offsets[-1], rows)), False
        self._moments = {
            variable: (np.zeros((rows, width)), np.zeros((rows, width, width)))
            for variable, width in enumerate(cells.widths.tolist())
            if not cells.sizes[variable]
        }

    def add(self, row: int, found: Filtered) -> None:
        offsets = self._cells.graph.state_offsets
        for variable, size in enumerate(self._cells.sizes.tolist()):
            cloud = with_leaf(self._propagator, found.cloud, variable, self._steps[row], self._rng)
            weights = found.weights if cloud is found.cloud else normalized(cloud.logs)[0]
            self.is_drawn |= cloud.is_drawn
            if size:
                states = np.resize(cloud.values[variable, 0][:, 0], len(weights)).astype(np.int64)
                self._states[offsets[variable] :, row][:size] = np.bincount(states, weights, size)
            else:
                mean, covariance = self._moments[variable]
                mean[row], covariance[row] = cloud.moments((variable, 0), weights)

    @cached_property
    def _drawn(self) -> DrawnBeliefs:
        return DrawnBeliefs(self.draws())

    def draws(self) -> Draws:
        cells, propagator, rng = self._cells, self._propagator, self._rng
        draws = Draws(cells, np.isnan(cells.table), propagator.count, by_row=True)
        draws.values.fill(0.0)
        for row, found in self._again():
            cloud = found.cloud
            for variable in range(len(cells.sizes)):
                cloud = with_leaf(propagator, cloud, variable, self._steps[row], rng)
            cloud = cloud.copy()
            cloud.select(
                systematic(normalized(cloud.logs)[0], draws.count, rng), np.zeros(draws.count)
            )
            propagator.require(cloud, list(cloud.latent), rng)
            for variable, first in enumerate(cells.firsts[:-1].tolist()):
                value = cloud.values[variable, 0]
                draws.values[draws.numbers[first : first + value.shape[1], row]] = value.T
        return draws

    def probabilities(self) -> FloatArray:
        return self._states

    def joint(self, variables: tuple[int, ...]) -> Marginal:
        return self._drawn.joint(variables)

    def moments(self, entries: IntArray) -> RealMarginal:
        variables = np.unique(self._cells.owners[entries]).tolist()
        if len(variables) > 1:
            return self._drawn.moments(entries)
        return RealMarginal(
            *self._moments[variables[0]], quantiles=partial(self._quantiles, entries)
        )

    def _quantiles(self, entries: IntArray, levels: list[float]) -> list[FloatArray]:
        return self._drawn.quantiles(entries, levels)
