"""The multilayer perceptron, as a conditional density."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import Array, FloatArray
from pgm.errors import ModelError, nearest_names
from pgm.families.glm.layers import ACTIVATIONS, Layered, random_layer, some_rows
from pgm.families.glm.outputs import output
from pgm.families.on_states import On
from pgm.graph.family import Given, Params, Signature
from pgm.graph.parameters import Shape

#: A hidden unit that varies less than this at the start is not amplified further.
_LEAST_UNIT_SPREAD = 0.5


class MLP(Layered):
    """Layers of deterministic units between the regressors and any distribution of `GLM`.

    Args:
        hidden: The number of units in each hidden layer.
        distribution: As for `GLM`, but a softmax has an output for every state.
        link: As for `GLM`.
        activation: "tanh", "logistic", "relu" or "identity".
        heteroscedastic: Whether the dispersion of a Gaussian or a gamma depends on the input. The
            last layer then has twice the units, of which the second half are log dispersions.
        center, scale: Fixed (width,) numbers; the first layer sees `(x - center) / scale`.
        on: As for `GLM`.
        **blocks: `bias1` (units,) and `weights1` (units, inputs) for the first layer, `bias2` and
            `weights2` for the next, and so on; and any constant `dispersion`.
    """

    def __init__(
        self,
        hidden: int | Sequence[int] = (10,),
        distribution: str = "gaussian",
        link: str | None = None,
        *,
        activation: str = "tanh",
        heteroscedastic: bool = False,
        center: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        on: On = None,
        **blocks: Given,
    ) -> None:
        sizes = np.atleast_1d(np.array(hidden, dtype=object)).tolist()
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise ModelError(f"Give each hidden layer a whole size of 1 or more, not {hidden!r}.")
        if not isinstance(activation, str) or activation not in ACTIVATIONS:
            offer = nearest_names(str(activation), ACTIVATIONS)
            raise ModelError(f"There is no activation {activation!r}. {offer}")
        last = output(distribution, link, baseline=False)
        if heteroscedastic and not last.dispersed:
            raise ModelError(
                f"The {distribution} distribution has no dispersion to vary. Use "
                "heteroscedastic=False."
            )
        self.hidden = tuple(map(int, sizes))
        self.distribution = distribution
        self.link = last.link_name
        self.activation = activation
        self.heteroscedastic = bool(heteroscedastic)
        self.center = _fixed_numbers("center", center, -np.inf)
        self.scale = _fixed_numbers("scale", scale, 0.0)
        self.on = on
        suffixes = [str(layer + 1) for layer in range(len(sizes) + 1)]
        super().__init__(blocks, last, suffixes, self.hidden, activation, self.heteroscedastic)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        for name, numbers in (("center", self.center), ("scale", self.scale)):
            if numbers is not None and len(numbers) != signature.width:
                raise ModelError(
                    f"`{name}` of the MLP of {signature.child.name!r} has {len(numbers)} entries. "
                    f"Give one for each column of the regressors: {signature.width}."
                )
        return super().shapes(signature)

    def input_jacobian(self, params: Params, x: FloatArray) -> FloatArray:
        return super().input_jacobian(params, x) / (self.scale or 1.0)

    def _standardized(self, x: FloatArray) -> FloatArray:
        shifted = x if self.center is None else x - self.center
        return shifted if self.scale is None else shifted * np.reciprocal(self.scale)

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        """Hidden units in their responsive range, and outputs near the mean of the targets."""
        params = {}
        below, shares = some_rows(x, weights)
        below = self._standardized(below)
        least_spread = 0.0 if self.scale is None else 1.0
        for (bias, matrix), units in zip(self._layers, self.hidden, strict=False):
            shift, params[matrix] = random_layer(units, below, shares, rng, least_spread)
            params[bias] = shift + rng.normal(0, 0.5, units)
            least_spread = _LEAST_UNIT_SPREAD
            below = ACTIVATIONS[self.activation].apply(below @ params[matrix].T + params[bias])
        width = self._output.width(signature)
        level = self._output.start(self._output.targets(self._ordered(y), width), weights)
        size = np.full(width, 0.1) if self._output.link is None else 0.01 * np.abs(level)
        if self._output.dispersed:
            dispersion = self._null_dispersion(level, y, weights)
            if self.link == "identity" and self.distribution == "gaussian":
                size = size * np.sqrt(dispersion)
            if self.heteroscedastic:
                level, size = np.append(level, np.log(dispersion)), np.append(size, np.zeros(width))
            else:
                params["dispersion"] = dispersion
        shift, last = random_layer(len(level), below, shares, rng, least_spread)
        bias, matrix = self._layers[-1]
        return {**params, bias: level + size * shift, matrix: size[:, None] * last}


def _fixed_numbers(name: str, given: ArrayLike | None, above: float) -> list[float] | None:
    if given is None:
        return None
    try:
        numbers = np.array(given, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not (np.isfinite(numbers) & (numbers > above)).all():
        raise ModelError(f"`{name}` must hold finite numbers above {above}, not {given!r}.")
    return [float(number) for number in numbers]
