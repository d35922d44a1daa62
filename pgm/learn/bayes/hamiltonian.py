"""Hamiltonian Monte Carlo over a model's parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator
from pgm.arrays import FloatArray, Seed, read_only
from pgm.display import Summarized, Summary
from pgm.errors import ConvergenceWarning, DataError, warn
from pgm.graph.model import Model
from pgm.infer.sampling.diagnostics import MAX_R_HAT, MIN_EFFECTIVE_SIZE, diagnose
from pgm.learn.bayes.boundary import Density, inside, on_edges
from pgm.learn.bayes.laplace import Spectrum, started_at
from pgm.learn.bayes.prediction import Prediction, Predictor, mixture
from pgm.learn.gradient.objective import Objective
from pgm.learn.gradient.packing import Packing, checked_keys
from pgm.learn.gradient.targets import Target

_TARGET_ACCEPTANCE = 0.85
#: A trajectory whose energy errs by more than this has diverged.
MAX_ENERGY_ERROR = 1000.0
#: Up to this many parameters, the metric is the full curvature at the start.
MAX_DENSE = 500


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Summarized):
    """Draws from the posterior of the parameters. `hamiltonian` makes them.

    Attributes:
        packing: Their coordinates, which `packing.names` labels.
        vectors: (chains, draws, size).
        acceptance: The mean probability of accepting a trajectory.
        divergences: How many kept trajectories the integrator could not follow.
        r_hat: (size,) split R-hat, which nears 1 as the chains agree.
        effective_size: (size,) how many independent draws they are worth.
    """

    packing: Packing
    vectors: FloatArray
    acceptance: float
    divergences: int
    r_hat: FloatArray
    effective_size: FloatArray

    def models(self) -> Iterator[Model]:
        """Every draw, chain after chain."""
        return map(self.packing.unpack, self.vectors.reshape(-1, self.packing.size))

    def __getitem__(self, key: str) -> FloatArray:
        """A block's draws in its own units, (chains, draws, *its shape)."""
        [key] = checked_keys(self.packing.model, key)
        values = np.array([model.parameters[key] for model in self.models()])
        return values.reshape(*self.vectors.shape[:2], *values.shape[1:])

    def predict(self, x: ArrayLike, child: str | None = None) -> Prediction:
        """The prediction of a GLM or MLP factor at (rows, width) regressors, over all draws."""
        predictor = Predictor(self.packing.model.graph, child, x)
        return mixture((predictor.plug_in(model), 0.0) for model in self.models())

    def summary(self) -> Summary:
        chains, draws, _ = self.vectors.shape
        columns = self.vectors.mean(axis=(0, 1)), self.vectors.std(axis=(0, 1)), self.r_hat
        return Summary(
            f"{chains} chains of {draws} draws; acceptance {self.acceptance:.2f}, "
            f"{self.divergences} divergences",
            ("coordinate", "mean", "sd", "R-hat"),
            zip(self.packing.names, *(column.tolist() for column in columns), strict=True),
        )


def metric_root(target: Target, point: FloatArray) -> FloatArray | None:
    """That of the inverse curvature at a point, if it has one."""
    spectrum = Spectrum.of(target.outer_product(point), 1e-10)
    return None if spectrum.undetermined.any() else spectrum.root


class _State(NamedTuple):
    point: FloatArray
    log_density: float
    gradient: FloatArray


class Chain:
    """Has unit mass in the coordinates u for which the point is root @ (widths * u)."""

    def __init__(
        self,
        density: Target,
        point: FloatArray,
        root: FloatArray | None,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self._density = density
        self._root, self._steps, self._rng = root, steps, rng
        self._widths = np.ones(len(point))
        self._step_size = 0.1
        self.state = self._at(point)

    def _at(self, point: FloatArray) -> _State:
        return _State(point, *self._density.trial(point))

    def advance(self) -> float:
        """Propose by leapfrog, accept or not, and return the loss in log joint density."""
        root, state = self._root, self.state
        # Random lengths keep a trajectory from ending where it began.
        size = self._step_size * self._rng.uniform(0.5, 1.0) * self._widths
        momentum = self._rng.standard_normal(len(size))
        before = state.log_density - momentum @ momentum / 2
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(self._rng.integers(self._steps // 2, self._steps) + 1):
                momentum += size / 2 * (state.gradient if root is None else state.gradient @ root)
                move = size * momentum
                state = self._at(state.point + (move if root is None else root @ move))
                if not np.isfinite(state.log_density):
                    return np.inf
                momentum += size / 2 * (state.gradient if root is None else state.gradient @ root)
            loss = float(before - state.log_density + momentum @ momentum / 2)
        if loss < self._rng.exponential():
            self.state = state
        return np.inf if np.isnan(loss) else loss

    def warm_up(self, iterations: int) -> None:
        """Tune the step, and twice match each direction's width to the spread seen in it."""
        for share, rescales in ((0.25, True), (0.4, True), (0.35, False)):
            points = self._tune(int(share * iterations))
            if rescales and len(points) >= 20:
                seen = points[len(points) // 3 :]
                if self._root is not None:
                    seen = np.asarray(np.linalg.solve(self._root, seen.T).T, np.float64)
                pooled = len(seen) * seen.var(axis=0) + 1e-2 * (self._step_size * self._widths) ** 2
                self._widths = np.sqrt(pooled / len(seen))

    def _tune(self, iterations: int) -> FloatArray:
        """Hoffman and Gelman's dual averaging of the step size. Returns the points visited."""
        centre, mean_log, shortfall = np.log(10 * self._step_size), np.log(self._step_size), 0.0
        points = np.empty((iterations, len(self._widths)))
        for count in range(1, iterations + 1):
            accepted = np.exp(-max(self.advance(), 0.0))
            shortfall += (_TARGET_ACCEPTANCE - accepted - shortfall) / (count + 10)
            log_size = min(centre - np.sqrt(count) * shortfall / 0.05, 50.0)
            mean_log += (log_size - mean_log) / count**0.75
            self._step_size, points[count - 1] = np.exp(log_size), self.state.point
        self._step_size = np.exp(mean_log)
        return points


def hamiltonian(
    objective: Objective,
    model: Model | None = None,
    *,
    draws: int = 1000,
    burn_in: int = 500,
    chains: int = 2,
    steps: int = 16,
    rng: Seed = None,
) -> Draws:
    """Sample the posterior whose log density is the objective, with hidden variables summed out.

    A block with neither a prior nor decay has a flat prior on its entries. Every entry that is not
    frozen moves, even from the edge of its range. It warns if trajectories diverge or the chains
    disagree.

    Args:
        model: Where the chains start, best a maximum. None means the objective's start.
        draws: Those kept from each chain.
        burn_in: Earlier trajectories, which tune the step size and the metric.
        steps: The most leapfrog steps in a trajectory.
    """
    count_of("draws", draws, 4)
    count_of("burn_in", burn_in, 0)
    count_of("chains", chains)
    count_of("steps", steps)
    objective = started_at(objective, model)
    objective.gradient(objective.vector)
    if edges := on_edges(objective):
        objective = inside(objective, edges)
    if not (size := objective.packing.size):
        raise DataError("The model has no free parameters to sample. Unfreeze some.")
    root, point = None, objective.vector
    if size <= MAX_DENSE:
        target = Density(objective, edges) if edges else objective
        root = metric_root(target, point)
    vectors, losses = np.empty((chains, draws, size)), np.empty((chains, draws))
    for number, own in enumerate(generator(rng).spawn(chains)):
        chain = Chain(Density(objective, objective.packing.keys), point, root, steps, own)
        chain.warm_up(burn_in)
        for draw in range(draws):
            losses[number, draw] = chain.advance()
            vectors[number, draw] = chain.state.point
    acceptance = float(np.exp(-losses.clip(0)).mean())
    divergences = int((losses > MAX_ENERGY_ERROR).sum())
    _, _, sizes, r_hat = diagnose(vectors)
    # A chain that never moved would pass for one that agrees with itself.
    sizes = np.where(np.ptp(vectors, axis=1).min(axis=0) > 0, sizes, 1.0)
    result = Draws(objective.packing, read_only(vectors), acceptance, divergences, r_hat, sizes)
    if divergences or r_hat.max() > MAX_R_HAT or sizes.min() < MIN_EFFECTIVE_SIZE:
        names = objective.packing.names
        warn(
            f"The draws may not show the posterior: {divergences} trajectories diverged, R-hat is "
            f"{r_hat.max():.3g} for {names[r_hat.argmax()]}, and the effective size is "
            f"{sizes.min():.0f} for {names[sizes.argmin()]}. Raise `burn_in`, `draws` or `steps`, "
            "and give every block a prior or decay.",
            ConvergenceWarning,
        )
    return result
