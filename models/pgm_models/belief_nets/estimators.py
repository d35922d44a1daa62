"""Layered belief nets of logistic or noisy-OR units."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.belief_nets.graphs import layer_plates, recognition_net, sigmoid_belief_net
from pgm_models.common.binary_units import BinaryEstimator, log_odds
from pgm_models.common.estimator import Floats, RandomState, generator, whole_number

_STARTING_WEIGHT = 0.1


class SigmoidBeliefNet(BinaryEstimator):
    """A sigmoid belief net over rows of 0 and 1.

    Args:
        hidden_layer_sizes: From the top down.
        method: "wake-sleep", or EM with an "exact", "mean-field" or "gibbs" E-step.
        tol: For EM. Wake-sleep always makes `max_iter` updates.

    Attributes:
        coefs_, intercepts_: The weights and biases, as `sigmoid_belief_net` takes them.
        recognition_: After wake-sleep, the recognition model.
        history_kind_: Whether `history_` is "exact", a "lower bound" or an "estimate".
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (4, 12),
        *,
        method: str = "wake-sleep",
        n_init: int = 1,
        max_iter: int = 500,
        tol: float = 1e-3,
        random_state: RandomState = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.method = method
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, units) zeros and ones. EM also takes NaN for gaps, and weights."""
        frame, rng = self._frame(X, reset=True), generator(self.random_state)
        layers = [*np.atleast_1d(self.hidden_layer_sizes).tolist(), self.n_features_in_]
        if len(layer_plates(layers)) < 2:
            raise pgm.DataError("`hidden_layer_sizes` is empty. Give at least one layer.")
        restarts = range(whole_number("n_init", self.n_init))
        starts = [_start(layers, frame["v"], rng) for _ in restarts]
        if self.method == "wake-sleep":
            if sample_weight is not None:
                raise pgm.UnsupportedError("Wake-sleep takes no weights. Use method='mean-field'.")
            remedy = "Wake-sleep takes no gaps. Use method='mean-field'."
            self._refuse_cells(frame["v"], np.isnan(frame["v"]), remedy)
            return self._wake_sleep(starts, recognition_net(layers), frame, rng)
        e_steps = {
            "exact": None,
            "mean-field": pgm.MeanField.e_step(max_iter=3, rng=rng),
            "gibbs": pgm.Gibbs.e_step(sweeps=4, burn_in=10, rng=rng),
        }
        if self.method not in e_steps:
            raise pgm.DataError(
                f"`method` is one of {['wake-sleep', *e_steps]}, not {self.method!r}."
            )
        options: dict[str, Any] = {
            "max_iter": self.max_iter,
            "tol": self.tol,
            "weights": sample_weight,
            "rng": rng,
        }
        return self._adopt_best(
            pgm.em(start, frame, e_step=e_steps[self.method], **options) for start in starts
        )

    def _wake_sleep(
        self, starts: list[pgm.Model], guide: pgm.Graph, frame: Any, rng: np.random.Generator
    ) -> Self:
        fits = [
            pgm.learn.wake_sleep(s, guide, frame, max_iter=self.max_iter, rng=rng) for s in starts
        ]
        best = max(fits, key=lambda fit: fit.history[-20:].mean())
        self.model_, self.recognition_ = best.model, best.recognition
        self.history_, self.history_kind_, self.n_iter_ = best.history, best.kind, len(best.history)
        return self

    @property
    def coefs_(self) -> list[Floats]:
        return [sets["weights"][:, 0] for sets in self._layers[1:]]

    @property
    def intercepts_(self) -> list[Floats]:
        return [sets["bias"][:, 0] for sets in self._layers]

    @property
    def _layers(self) -> list[Any]:
        return [self.model_.sets(layer) for layer in range(len(self.model_.graph.factors))]

    def transform(self, X: Any) -> Floats:
        """(rows, units) mean-field P(on) for the hidden layer next to the data."""
        return self._chances(X, f"h{len(self._layers) - 2}")

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        return self.fit(X).transform(X)

    def sample(self, n_samples: int = 1) -> NDArray[np.int64]:
        """(n_samples, visible units) independent draws."""
        draws = pgm.sample(self.model_, n_samples, rng=generator(self.random_state))
        columns = [draws[f"v[{unit}]"] for unit in range(self.n_features_in_)]
        return np.column_stack(columns).astype(np.int64)


def _start(layers: list[int], bits: Floats, rng: np.random.Generator) -> pgm.Model:
    weights = [rng.normal(0, _STARTING_WEIGHT, (below, above)) for above, below in pairwise(layers)]
    biases = [*(np.full(size, -1.0) for size in layers[:-1]), log_odds(bits)]
    return pgm.Model(sigmoid_belief_net(layers, weights=weights, biases=biases))
