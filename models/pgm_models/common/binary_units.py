"""What the estimators of binary units share."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm.errors import warn
from pgm_models.common.estimator import (
    CaseEstimator,
    Floats,
    Frame,
    RandomState,
    generator,
    whole_number,
)

#: Exact scores may take about this long; beyond it they are estimated.
_EXACT_SECONDS = 60


class BinaryEstimator(CaseEstimator):
    """A density over rows of 0 and 1, which are the plate `v`. NaN is a gap."""

    random_state: Any

    def _bits(self, X: Any, *, reset: bool = False) -> Floats:
        bits = self._matrix(X, reset=reset)
        self._refuse_cells(bits, (bits != 0) & (bits != 1) & ~np.isnan(bits), "Use 0 or 1.")
        return bits

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        return {"v": self._bits(X, reset=reset)}

    def _adopt(self, fit: pgm.Fit) -> None:
        super()._adopt(fit)
        self.history_kind_: str = fit.kind

    def _adopt_best(self, fits: Iterable[pgm.Fit]) -> Self:
        """Keep the best of fits that are made one by one, or the best so far at Ctrl-C."""
        done: list[pgm.Fit] = []
        try:
            done.extend(fits)
        except pgm.learn.Interrupted as interruption:
            done.append(interruption.fit)
            raise
        finally:
            if done:
                self._adopt(max(done, key=lambda fit: fit.history[-1]))
        return self

    def score_samples(self, X: Any) -> Floats:
        """The log probability of each row: exact, or else an estimate, with a warning."""
        return log_likelihoods(self.model_, self._frame(X), self.random_state)

    def log_likelihood(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The total of `score_samples`."""
        weights = pgm.encode(self.model_.graph, self._frame(X), weights=sample_weight).weights
        scores = self.score_samples(X)
        return float(
            scores.sum() if weights is None else weights[weights > 0] @ scores[weights > 0]
        )

    def _chances(self, X: Any, plate: str) -> Floats:
        """Each row's mean-field P(on) for a plate, which is exact if its units are independent."""
        beliefs = pgm.MeanField(self.model_, n_init=1).query_cases(self._frame(X), tol=1e-5)
        return np.asarray(beliefs[plate])[..., 1]

    def _dreams(self, plate: str, n_samples: int, sweeps: int) -> NDArray[np.int64]:
        """The states of a plate after `sweeps` sweeps of separate chains."""
        members = self.model_.variables.plate(plate) or ()
        blank = {plate: np.full((whole_number("n_samples", n_samples), len(members)), np.nan)}
        sampler = pgm.Gibbs(self.model_, chains=1, rng=generator(self.random_state))
        with warnings.catch_warnings():
            # One sweep of each chain is wanted, so its effective size says nothing.
            warnings.simplefilter("ignore", pgm.ConvergenceWarning)
            run = sampler.query_cases(blank, sweeps=1, burn_in=sweeps, keep_draws=True)
        return np.asarray(run.draws[plate][0, 0], dtype=np.int64)


def log_odds(bits: Floats) -> Floats:
    """Each column's smoothed log odds of 1: the biases of independent units."""
    return np.asarray(np.log((np.sum(bits == 1, axis=0) + 0.5) / (np.sum(bits == 0, axis=0) + 0.5)))


def log_likelihoods(model: pgm.Model, frame: Frame, random_state: RandomState) -> Floats:
    """The log probability of each row: exact, or else estimated, with a warning of its error."""
    scores, errors = _log_evidences(model, frame, random_state)
    log_z, shared = np.zeros((2, 1))
    if not model.graph.is_directed:
        nothing = {name: np.full((1, cells.shape[1]), np.nan) for name, cells in frame.items()}
        log_z, shared = _log_evidences(model, nothing, random_state)
    if errors.any() or shared.any():
        # Every row has the same error in log Z, and runs low by half its own squared error.
        squares = errors @ errors
        total = np.sqrt(squares + (squares / 2) ** 2 + (len(scores) * shared[0]) ** 2)
        warn(
            "The model is too wide for an exact likelihood. This is an estimate by annealing, with "
            f"a standard error of up to {np.hypot(errors, shared).max():.2g} for a row, "
            f"{total:.2g} for the total of the rows, and twice that for AIC or BIC."
        )
    return np.asarray(scores - log_z)


def _log_evidences(model: pgm.Model, frame: Frame, seed: RandomState) -> tuple[Floats, Floats]:
    """log Z given each row, and its standard error."""
    try:
        exact = pgm.JunctionTree(model, max_time=_EXACT_SECONDS).log_evidences(frame)
    except pgm.UnsupportedError:
        effort = {} if len(next(iter(frame.values()))) == 1 else {"runs": 16, "steps": 200}
        found = pgm.AnnealedImportance(model, **effort, rng=generator(seed)).log_evidences(frame)
        return found.value, found.error
    return exact, np.zeros(len(exact))
