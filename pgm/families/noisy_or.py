"""The noisy-OR conditional."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import Array, FloatArray, safe_log
from pgm.errors import ModelError
from pgm.families.on_states import On, OnOff
from pgm.graph.family import Given, Params, Signature
from pgm.graph.parameters import Shape
from pgm.graph.variables import Discrete

INNER_STEPS = 5


class Causes(OnOff):
    """A discrete effect of discrete causes that act independently, and of a leak."""

    _graded = True

    def __init__(self, strengths: Given = None, leak: Given = None, *, on: On = None) -> None:
        super().__init__(strengths=strengths, leak=leak)
        self.on = on

    def _require_discrete(self, signature: Signature) -> None:
        self.require(signature, Discrete)
        for cause in signature.inputs:
            if not isinstance(cause, Discrete):
                raise ModelError(
                    f"The causes of a {type(self).__name__} are discrete, unlike {cause.name!r}."
                )


class NoisyOr(Causes):
    """A two-state effect that each active cause turns on independently.

    P(off | x) = (1 - leak) * prod(1 - strengths[i] for each active i). Causes are discrete
    `inputs`, and are never multiplied out into a table.

    Args:
        strengths: (width,) the chance that a cause suffices, for each state of it that is on.
        leak: The chance that the effect is on with no cause.
        on: The effect's on state, or on states by variable. By default names such as "yes" and
            "no" decide, and otherwise the first state is off.
    """

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self._require_discrete(signature)
        if signature.dim != 2:
            raise ModelError(
                f"NoisyOr models two states, off and on, but {signature.child.name!r} has "
                f"{signature.dim}. Use Softmax or Table."
            )
        return {
            "strengths": Shape((signature.width,), "probability"),
            "leak": Shape((1,), "probability"),
        }

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        rate = (weights @ self._is_on(y) + 0.5) / (weights.sum() + 1)
        share = rng.uniform(0.2, 1.0, signature.width) / max(signature.width, 1)
        return {"strengths": 1 - (1 - rate) ** share, "leak": np.array([rate / 2])}

    def hazard(self, sets: Params) -> tuple[FloatArray, FloatArray]:
        return _hazard(sets["leak"]), _hazard(sets["strengths"])[:, None]

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        total = _total_hazard(_chances(params), _with_leak(x))
        return np.where(self._is_on(y), safe_log(-np.expm1(-total)), -total)

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        total = _total_hazard(_chances(params), _with_leak(x))
        return ((rng.random(len(x)) < -np.expm1(-total)) ^ self._reversed).astype(np.int64)

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        """A few steps of EM, in which the hidden data are which causes fired."""
        chances, active = _chances(params), _with_leak(x)
        exposure = weights @ active
        for _ in range(INNER_STEPS):
            on = -np.expm1(-_total_hazard(chances, active))
            fired = chances * (_ratio(weights * self._is_on(y), on) @ active)
            chances = np.where(exposure > 0, _ratio(fired, exposure), chances).clip(0, 1)
        return {"leak": chances[:1], "strengths": chances[1:]}

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        chances, active = _chances(params), _with_leak(x)
        total = _total_hazard(chances, active)
        by_hazard = np.where(self._is_on(y), _ratio(np.exp(-total), -np.expm1(-total)), -1.0)
        slopes = _ratio((weights * by_hazard) @ active, 1 - chances)
        return {"leak": slopes[:1], "strengths": slopes[1:]}

    def _is_on(self, y: Array) -> Array:
        return np.asarray(y != int(self._reversed))


def _chances(params: Params) -> FloatArray:
    return np.concatenate([params["leak"], params["strengths"]])


def _with_leak(x: FloatArray) -> FloatArray:
    return np.column_stack([np.ones(len(x)), x])


def _hazard(chances: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return -np.log1p(-chances)


def _total_hazard(chances: FloatArray, active: FloatArray) -> FloatArray:
    """-log P(off) for each row. A certain cause is kept apart, as 0 * inf has no value."""
    certain = chances == 1
    total = active @ _hazard(np.where(certain, 0.0, chances))
    return np.where(active @ certain > 0, np.inf, total)


def _ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    return np.asarray(np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0))
