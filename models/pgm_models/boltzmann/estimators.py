"""Estimators for Boltzmann machines. Both learn by `pgm.em`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.boltzmann.graphs import boltzmann_machine, restricted_boltzmann_machine
from pgm_models.common.binary_units import BinaryEstimator, log_odds
from pgm_models.common.estimator import Floats, Frame, RandomState, generator, whole_number
from pgm_models.common.fitted import Attribute

_STARTING_WEIGHT = 0.1
#: A fully linked machine's E-step is exact up to this many hidden units, and sampled beyond.
_MOST_EXACT_HIDDEN = 10


class _Machine(BinaryEstimator):
    n_init: int

    def _start(self, frame: Frame, rng: np.random.Generator) -> pgm.Model:
        raise NotImplementedError

    def _e_step(self, frame: Frame, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, units) zeros and ones, with NaN for gaps. `y` is ignored."""
        frame, rng = self._frame(X, reset=True), generator(self.random_state)
        options = {"max_iter": self.max_iter, "tol": self.tol, "weights": sample_weight, "rng": rng}
        return self._adopt_best(
            pgm.em(self._start(frame, rng), frame, e_step=self._e_step(frame, rng), **options)
            for _ in range(whole_number("n_init", self.n_init))
        )


class BoltzmannMachine(_Machine):
    """A machine of 0/1 units, with any number of hidden ones after the visible.

    Args:
        links: (links, 2) pairs of unit numbers. The default is all pairs.

    Attributes:
        weights_: (units, units), symmetric. `biases_` is (units,).
        history_kind_: Whether `history_` is "exact" or an "estimate".
    """

    def __init__(
        self,
        n_hidden: int = 0,
        *,
        links: ArrayLike | None = None,
        n_init: int = 1,
        max_iter: int = 100,
        tol: float = 1e-4,
        random_state: RandomState = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.links = links
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        bits, hidden = self._bits(X, reset=reset), whole_number("n_hidden", self.n_hidden, 0)
        return {"s": np.hstack([bits, np.full((len(bits), hidden), np.nan)])}

    def _start(self, frame: Frame, rng: np.random.Generator) -> pgm.Model:
        graph = boltzmann_machine(frame["s"].shape[1], links=self.links)
        values = {k: rng.normal(0, _STARTING_WEIGHT, b.shape) for k, b in graph.blocks.items()}
        return pgm.Model(graph, values | {"s.biases": log_odds(frame["s"])})

    def _e_step(self, frame: Frame, rng: np.random.Generator) -> Any:
        ever_hidden = np.isnan(frame["s"]).any(axis=0).sum()
        return None if ever_hidden <= _MOST_EXACT_HIDDEN else pgm.Gibbs.e_step(rng=rng)

    @property
    def biases_(self) -> Floats:
        return self.model_.parameters["s.biases"].ravel()

    @property
    def weights_(self) -> Floats:
        matrix = np.zeros((len(self.biases_),) * 2)
        for links in self.model_.graph.scopes[1:]:
            matrix[*links.T] = self.model_.parameters["s.weights"].ravel()
        return matrix + matrix.T

    def sample(self, n_samples: int = 1, sweeps: int = 1000) -> NDArray[np.int64]:
        """(n_samples, visible units), each the end of its own Gibbs chain."""
        return self._dreams("s", n_samples, sweeps)[:, : self.n_features_in_]


class RestrictedBoltzmannMachine(_Machine):
    """A machine whose links all join a visible unit to one of `n_components` hidden ones.

    Attributes:
        components_: (hidden, visible) weights.
        intercept_visible_, intercept_hidden_: The biases.
        history_kind_: Whether `history_` is "exact" or an "estimate".
    """

    _allows_sparse = True

    def __init__(
        self,
        n_components: int = 16,
        *,
        n_init: int = 1,
        max_iter: int = 100,
        tol: float = 1e-4,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _start(self, frame: Frame, rng: np.random.Generator) -> pgm.Model:
        shape = frame["v"].shape[1], whole_number("n_components", self.n_components)
        weights, biases = rng.normal(0, _STARTING_WEIGHT, shape), log_odds(frame["v"])
        return pgm.Model(
            restricted_boltzmann_machine(*shape, weights=weights, visible_biases=biases)
        )

    def _e_step(self, frame: Frame, rng: np.random.Generator) -> Any:
        return pgm.Gibbs.e_step(rng=rng) if np.isnan(frame["v"]).any() else None

    components_ = Attribute(
        "v,h.weights",
        lambda rbm, block: block.reshape(rbm.n_features_in_, -1).T,
        lambda rbm, value: np.transpose(value).ravel(),
    )
    intercept_visible_ = Attribute("v.biases", lambda rbm, block: block.ravel())
    intercept_hidden_ = Attribute("h.biases", lambda rbm, block: block.ravel())

    def transform(self, X: Any) -> Floats:
        """(rows, hidden) P(on): exact for a complete row, and by mean field for one with gaps."""
        return self._chances(X, "h")

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        return self.fit(X).transform(X)

    def sample(self, n_samples: int = 1, sweeps: int = 1000) -> NDArray[np.int64]:
        """(n_samples, visible units), each the end of its own Gibbs chain."""
        return self._dreams("v", n_samples, sweeps)
