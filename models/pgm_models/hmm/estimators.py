"""What a fitted hidden Markov model answers, under hmmlearn's names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.common.estimator import Floats, RandomState, generator, given_lengths, whole_number
from pgm_models.hmm.learning import ChainLearner


class HiddenMarkovModel(ChainLearner):
    """The questions that every HMM answers."""

    _has_symbols = False

    @property
    def n_features(self) -> int | None:
        """The number of columns, or of symbols. A fit or an assignment sets it."""
        if self._kept is None:
            return self.__dict__.get("n_features")
        return int(
            self._kept.model.parameters[self._blocks[2].key].shape[-1]
            if self._has_symbols
            else self.n_features_in_
        )

    @n_features.setter
    def n_features(self, value: int | None) -> None:
        if self._kept is not None and not self._has_symbols and value != self.n_features:
            raise pgm.ModelError(
                f"This model has {self.n_features} features. Fit it to change that."
            )
        self.__dict__["n_features"] = value

    def _ask(self, question: Callable[..., Any], X: Any, y: Any, lengths: ArrayLike | None) -> Any:
        frame = self._frame(X)
        return question(frame, lengths=given_lengths(frame, y, lengths))

    def score_samples(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None
    ) -> tuple[float, Floats]:
        """The total log-likelihood, and the (steps, states) posterior."""
        posterior = self._ask(self._engine.query_sequence, X, y, lengths)
        return float(posterior.log_evidence), np.asarray(posterior["z"])

    def predict_proba(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Floats:
        """(steps, states) probabilities, given the whole of each sequence."""
        return self.score_samples(X, y, lengths=lengths)[1]

    def filter_proba(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Floats:
        """(steps, states) probabilities, given each sequence up to that step."""
        return np.asarray(self._ask(self._engine.filter_sequence, X, y, lengths)["z"])

    def decode(
        self,
        X: Any,
        y: Any = None,
        algorithm: str | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> tuple[float, NDArray[np.intp]]:
        """With "viterbi", log p(states, X) on the most probable path of states, and that path.

        With "map", each step's most probable state, after the sum of their probabilities.
        """
        algorithm = algorithm or self.algorithm
        if algorithm == "viterbi":
            return self._best_path(X, y, lengths)
        if algorithm != "map":
            raise pgm.DataError(f"`algorithm` is 'viterbi' or 'map', not {algorithm!r}.")
        beliefs = self.predict_proba(X, y, lengths=lengths)
        return float(beliefs.max(axis=1).sum()), beliefs.argmax(axis=1)

    def _best_path(
        self, X: Any, y: Any, lengths: ArrayLike | None
    ) -> tuple[float, NDArray[np.intp]]:
        """log p(states, X) on the most probable path of states, and that path.

        Gaps, and all else that is hidden, are summed out rather than maximized.
        """
        best = self._ask(partial(pgm.queries.marginal_map, self._engine, "z"), X, y, lengths)
        return best.log_probability, best.state_numbers["z"].astype(np.intp, copy=False)

    def predict(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None
    ) -> NDArray[np.intp]:
        """The states of `decode`."""
        return self.decode(X, y, lengths=lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, currstate: int | None = None
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """One sequence of (n_samples, columns) emissions, and its states from any `currstate`."""
        model = self.model_
        if currstate is not None:
            if whole_number("currstate", currstate, 0) >= (states := len(self.transmat_)):
                raise pgm.DataError(f"`currstate` is {currstate}. Give a state below {states}.")
            graph = model.to_graph()
            start = pgm.conditional(graph.variables["z"], pgm.Table(np.eye(states)[currstate]))
            model = pgm.Model(pgm.Graph(graph.repeated, initial=[start]))
        rng = generator(self.random_state if random_state is None else random_state)
        draws = pgm.sample(model, 1, rng=rng, steps=whole_number("n_samples", n_samples))
        return np.reshape(draws["y"], (n_samples, -1)), np.ravel(draws["z"]).astype(np.intp)

    def get_stationary_distribution(self) -> Floats:
        """(states,) the share of the time that the chain spends in each state.

        If it has several closed sets of states, the shares are those from `startprob_`.
        """
        transition = np.asarray(self.transmat_, dtype=np.float64)
        if not hasattr(self, "startprob_"):
            return pgm.Table().stationary({"probabilities": transition})["probabilities"]
        shares = self.startprob_ @ pgm.Table.long_run(transition)
        return np.asarray(shares / shares.sum())
