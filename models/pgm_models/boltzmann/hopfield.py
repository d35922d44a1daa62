"""Hopfield networks: Boltzmann machines with Hebbian weights, run at zero temperature."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm.errors import warn
from pgm_models.boltzmann.graphs import boltzmann_machine
from pgm_models.common.binary_units import log_likelihoods
from pgm_models.common.estimator import Estimator, Floats, RandomState, whole_number


def hopfield(patterns: ArrayLike, *, temperature: float = 1.0) -> pgm.Graph:
    """The machine of spins `s` that stores (patterns, units) values of -1 and 1.

    By Hebb's rule, w[i, j] is the sum over patterns of x[i] x[j], divided by the number of units.
    """
    return boltzmann_machine(_hebbian(patterns), coding="spin", temperature=temperature)


def _hebbian(patterns: ArrayLike) -> Floats:
    spins = np.atleast_2d(np.asarray(patterns))
    if spins.ndim != 2 or not spins.size or not np.isin(spins, (-1, 1)).all():
        raise pgm.DataError("`patterns` must be (patterns, units) values, each -1 or 1.")
    weights = spins.T.astype(np.float64) @ spins / spins.shape[1]
    np.fill_diagonal(weights, 0.0)
    return np.asarray(weights)


class Hopfield(Estimator):
    """An associative memory for patterns of -1 and 1.

    Args:
        max_iter: The most sweeps of a recall.

    Attributes:
        weights_: (units, units) Hebbian weights.
    """

    _allows_gaps = False

    def __init__(self, *, max_iter: int = 100, random_state: RandomState = None) -> None:
        self.max_iter = max_iter
        self.random_state = random_state

    def _spins(self, X: Any, *, reset: bool = False) -> Floats:
        spins = self._matrix(X, reset=reset)
        self._refuse_cells(spins, np.abs(spins) != 1, "Use -1 or 1; for bits, pass 2 * X - 1.")
        return spins

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the (patterns, units) rows of `X`."""
        spins = self._spins(X, reset=True)
        self.model_, self._weights, self.n_iter_ = pgm.Model(hopfield(spins)), _hebbian(spins), 1
        return self

    @property
    def weights_(self) -> Floats:
        return self._weights

    def recall(self, X: Any) -> NDArray[np.int64]:
        """The fixed point that each cue, or a single one, falls to as units update in order."""
        single = np.ndim(X) == 1
        spins = self._spins(np.atleast_2d(X) if single else X).astype(np.int64)
        sampler = pgm.Gibbs(self.model_, chains=1, rng=0, temperature=0)
        blank = {"s": np.full(spins.shape, np.nan)}
        for _ in range(whole_number("max_iter", self.max_iter)):
            swept = sampler.query_cases(blank, start={"s": spins}, sweeps=1, burn_in=0)
            before, spins = spins, 2 * swept["s"].argmax(axis=-1) - 1
            if np.array_equal(before, spins):
                break
        else:
            message = "Recall has not settled. Raise `max_iter`."
            warn(message, pgm.ConvergenceWarning)
        return np.asarray(spins[0] if single else spins)

    def predict(self, X: Any) -> NDArray[np.int64]:
        """The same as `recall`."""
        return self.recall(X)

    def energy(self, X: Any) -> Floats:
        """Each row's -sum over links of w[i, j] s[i] s[j], which recall never raises."""
        return -np.asarray(self._engine.log_evidences({"s": self._spins(X)}))

    def log_likelihood(self, X: Any, y: Any = None) -> float:
        """The total log probability at temperature 1. It warns if log Z is only estimated."""
        return float(log_likelihoods(self.model_, {"s": self._spins(X)}, self.random_state).sum())
