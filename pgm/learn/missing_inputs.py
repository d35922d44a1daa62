"""Gaps in the inputs of a conditional model, integrated out under a density of the inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator
from pgm.arrays import FloatArray, IntArray, Seed
from pgm.data.columns import numbers
from pgm.errors import DataError
from pgm.graph.model import Model
from pgm.graph.variables import Real
from pgm.infer.exact.junction_tree import JunctionTree


@dataclass(frozen=True, eq=False)
class Completions:
    """Rows with their gaps filled by draws. A complete row appears once, as it is.

    Attributes:
        x: (completions, width), with no gaps.
        rows: The ascending number of the row that each completes.
        shares: Their weights, which sum to one for each row.
    """

    x: FloatArray
    rows: IntArray
    shares: FloatArray

    @property
    def _firsts(self) -> IntArray:
        return np.flatnonzero(np.diff(self.rows, prepend=-1))

    def average(self, values: ArrayLike) -> FloatArray:
        """Each row's mean of (completions, ...) values, such as predictions."""
        weighted = (np.asarray(values, dtype=np.float64).T * self.shares).T
        return np.add.reduceat(weighted, self._firsts)

    def log_average(self, log_values: FloatArray) -> FloatArray:
        """As `average`, in logs. From log p(y | x), it gives log p(y | the observed inputs)."""
        return np.asarray(np.logaddexp.reduceat(log_values + np.log(self.shares), self._firsts))

    def log_average_variance(self, log_values: FloatArray) -> FloatArray:
        """Each row's Monte Carlo variance of `log_average`, which runs low by about half that."""
        ratios = np.exp(log_values - self.log_average(log_values)[self.rows])
        return np.add.reduceat((self.shares * (ratios - 1)) ** 2, self._firsts)

    def learn(self, train: Callable[[FloatArray], FloatArray], rounds: int) -> "Completions":
        """Monte Carlo EM for the likelihood of the targets given the observed inputs.

        Args:
            train: Fits a model to the completions under these weights, and returns each one's
                log p(y | x).
            rounds: How many times to train. Each later time weighs a completion by how well it
                explains its row's target.

        Returns:
            The completions with their posterior shares.
        """
        count_of("rounds", rounds)
        shares = self.shares
        for _ in range(rounds if len(self.rows) > len(self._firsts) else 1):
            log_values = train(shares)
            shares = self.shares * np.exp(log_values - self.log_average(log_values)[self.rows])
        return replace(self, shares=shares)


def complete_inputs(
    density: Model, variable: str, x: ArrayLike, *, draws: int = 50, rng: Seed = None
) -> Completions:
    """Draw each row's gaps from their exact conditional, given the rest of that row.

    Args:
        density: Any model of the inputs with an exact plan, such as a Gaussian mixture.
        variable: The name of its `Real` vector that holds them.
        x: (rows, width) inputs with NaN for gaps.
        draws: For each row that has a gap.
    """
    count_of("draws", draws)
    vector, values = density.variables[density.variables.number(variable)], numbers("x", x)
    if not isinstance(vector, Real) or values.shape[1] != vector.dim:
        raise DataError(
            f"`x` has {values.shape[1]} columns, so `variable` must name a Real vector of as many "
            f"entries, not {vector!r}."
        )
    gaps = np.isnan(values)
    counts = np.where(gaps.any(axis=1), draws, 1)
    rows = np.repeat(np.arange(len(values)), counts)
    filled, ends = values[rows], np.cumsum(counts)
    engine, rng = JunctionTree(density), generator(rng)
    for row in np.flatnonzero(gaps.any(axis=1)):
        drawn = engine.sample(draws, {variable: values[row]}, rng=rng)[variable]
        columns = gaps[row]
        filled[ends[row] - draws : ends[row], columns] = np.reshape(drawn, (draws, -1))[:, columns]
    return Completions(filled, rows, 1 / counts[rows])
