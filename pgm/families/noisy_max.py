"""The noisy-MAX conditional."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import Array, FloatArray, draw_states, safe_log
from pgm.errors import ModelError
from pgm.families.noisy_or import INNER_STEPS, Causes
from pgm.graph.family import Params, Signature
from pgm.graph.parameters import Shape


class NoisyMax(Causes):
    """A graded effect. Each active cause draws a grade by itself, and the highest one wins.

    Causes are discrete `inputs`. The grades rise away from the effect's off state, which is its
    first or its last.

    Args:
        strengths: (width, states): for each state of a cause that is on, the effect's distribution
            if that were the only cause.
        leak: (states,) the effect's distribution with no cause.
        on: As for `NoisyOr`.
    """

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self._require_discrete(signature)
        if self.off_states(signature)[-1] not in (0, signature.dim - 1):
            raise ModelError(
                f"The grades of {signature.child.name!r} must rise from its off state. List that "
                "one first or last."
            )
        return {
            "strengths": Shape((signature.width, signature.dim), "simplex"),
            "leak": Shape((signature.dim,), "simplex"),
        }

    @property
    def _rising(self) -> slice:
        """Puts the states in the order of their grades, and back."""
        return slice(None, None, -1 if self._off_states and self._off_states[-1] else 1)

    def _draws(self, params: Params) -> FloatArray:
        """(1 + width, grades), the leak first."""
        return np.concatenate([params["leak"][None], params["strengths"]])[:, self._rising]

    def _blocks(self, draws: FloatArray) -> Params:
        return {"leak": draws[0, self._rising], "strengths": draws[1:, self._rising]}

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        counts = (np.bincount(y, weights, signature.dim) + 0.5)[self._rising]
        shares = rng.uniform(0.2, 1.0, (1 + signature.width, 1)) / (1 + signature.width)
        return self._blocks(np.diff((counts.cumsum() / counts.sum()) ** shares, prepend=0.0))

    def _chances(self, draws: FloatArray, y: Array, x: FloatArray) -> tuple[Array, Array, Array]:
        """The rows' grades, and for each cause (causes, rows) its chance to be at and below it."""
        grades = np.arange(draws.shape[1])[self._rising][y]
        active, below = _active(x), np.zeros(draws.shape)
        draws[:, :-1].cumsum(axis=1, out=below[:, 1:])
        return (
            grades,
            np.where(active, draws[:, grades], grades == 0),
            np.where(active, below[:, grades], grades > 0),
        )

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        return safe_log(_running(*self._chances(self._draws(params), y, x)[1:])[0][-1])

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        draws, grades = self._draws(params), np.zeros(len(x), dtype=np.int64)
        for row, active in zip(draws, [np.ones(len(x)), *x.T], strict=True):
            drawn = draw_states(np.broadcast_to(row, (len(x), len(row))), rng)
            grades = np.maximum(grades, drawn * (active > 0))
        return np.asarray(np.arange(draws.shape[1])[self._rising][grades])

    def _slopes(self, draws: FloatArray, y: Array, x: FloatArray, weights: FloatArray) -> Array:
        grades, at, below = self._chances(draws, y, x)
        (first_at, first_below), lasts = _running(at, below), _running(at[::-1], below[::-1])
        last_at, last_below = (part[-2::-1] for part in lasts)
        total, first_at, first_below = first_at[-1], first_at[:-1], first_below[:-1]
        shares = np.divide(weights, total, out=np.zeros(len(total)), where=total > 0)
        shares = shares * _active(x)
        # The chances that the highest of the other causes is at the row's grade, and below it.
        others_at = first_at * (last_at + last_below) + first_below * last_at
        levels, grades = np.arange(draws.shape[1]), grades[:, None]
        alone = (shares * first_below * last_below) @ (levels == grades)
        return np.asarray((shares * others_at) @ (levels <= grades) + alone)

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        """A few steps of EM, in which the hidden data are the grades that the causes drew."""
        draws = self._draws(params)
        for _ in range(INNER_STEPS):
            counts = draws * self._slopes(draws, y, x, weights)
            totals = counts.sum(axis=1, keepdims=True)
            draws = np.divide(counts, totals, out=draws.copy(), where=totals > 0)
        return self._blocks(draws)

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        return self._blocks(self._slopes(self._draws(params), y, x, weights))


def _active(x: FloatArray) -> Array:
    """(1 + width, rows) which causes act. The leak always does."""
    return np.concatenate([np.ones((1, len(x))), x.T]) > 0


def _running(at: FloatArray, below: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The same chances for the highest of the first 0, 1, 2, ... causes.

    They are sums of products, since differences of distribution functions would lose small ones.
    """
    top_at, top_below = np.zeros((len(at) + 1, at.shape[1])), np.ones((len(at) + 1, at.shape[1]))
    for cause in range(len(at)):
        top_at[cause + 1] = (
            top_at[cause] * (at[cause] + below[cause]) + top_below[cause] * at[cause]
        )
        top_below[cause + 1] = top_below[cause] * below[cause]
    return top_at, top_below
