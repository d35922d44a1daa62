"""What a GLM and an MLP share: layers of units, ended by a distribution, and backpropagation."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, is_sparse
from pgm.families.glm.outputs import Output, halves
from pgm.families.on_states import OnOff
from pgm.graph.family import Given, Params, Signature
from pgm.graph.parameters import Shape

#: Rows are taken in runs of about this many numbers, which stay in the processor's cache.
_RUN_ENTRIES = 1 << 16
_TINY = np.finfo(np.float64).tiny


class Activation(NamedTuple):
    """`apply` overwrites its argument. Both derivatives are functions of the unit's value."""

    apply: Callable[[FloatArray], FloatArray]
    slope: Callable[[FloatArray], Array]
    bend: Callable[[FloatArray], FloatArray] | None = None


def _tanh_slope(values: FloatArray) -> FloatArray:
    squares = np.square(values)
    return np.subtract(1, squares, out=squares)


ACTIVATIONS = {
    "tanh": Activation(lambda a: np.tanh(a, out=a), _tanh_slope, lambda z: 2 * z * (z * z - 1)),
    "logistic": Activation(
        lambda a: 0.5 + 0.5 * np.tanh(0.5 * a),
        lambda z: z * (1 - z),
        lambda z: z * (1 - z) * (1 - 2 * z),
    ),
    "relu": Activation(lambda a: np.maximum(a, 0.0, out=a), lambda z: z > 0),
    "identity": Activation(lambda a: a, np.ones_like),
}


def runs(rows: int, width: int) -> list[slice]:
    """Slices that cover `rows` rows, each of which needs `width` numbers."""
    if rows * width <= _RUN_ENTRIES:
        return [slice(None)]
    length = max(_RUN_ENTRIES // width, 64)
    return [slice(first, first + length) for first in range(0, rows, length)]


class Layered(OnOff):
    """A distribution whose parameters are the outputs of layers of units.

    Args:
        output: The distribution.
        suffixes: Ends the names of each layer's `bias` and `weights`.
        hidden: The sizes of all layers but the last.
        activation: That of the hidden units.
        varying: Whether the last layer also gives the log dispersions, which are else a block.
    """

    soft_targets = True

    def __init__(
        self,
        given: Mapping[str, Given],
        output: Output,
        suffixes: Sequence[str] = ("",),
        hidden: Sequence[int] = (),
        activation: str = "identity",
        varying: bool = False,
    ) -> None:
        super().__init__(**given)
        self._output = output
        self._layers = [(f"bias{suffix}", f"weights{suffix}") for suffix in suffixes]
        self._hidden = tuple(hidden)
        self._activation_name = activation
        self._varying = varying
        self._constant = output.dispersed and not varying

    @property
    def spread(self) -> tuple[str, int] | None:  # type: ignore[override]
        """A gamma's dispersion has no units, so it is no variance."""
        return ("dispersion", 1) if self._output.name == "gaussian" else None

    def has(self, ability: str) -> bool:
        if ability == "moments":
            return self._output.name != "softmax"
        if ability == "state_log_probs":
            return type(self).log_prob is Layered.log_prob
        return super().has(ability)

    def has_on_states(self, signature: Signature) -> bool:
        name = self._output.name
        return name == "bernoulli" or (name == "softmax" and signature.dim == 2)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, *self._output.kinds)
        width = self._output.width(signature)
        sizes = [signature.width, *self._hidden, width * (1 + self._varying)]
        shapes = {}
        for (bias, weights), below, units in zip(self._layers, sizes, sizes[1:], strict=False):
            shapes[bias], shapes[weights] = Shape((units,)), Shape((units, below))
        if self._constant:
            shapes["dispersion"] = Shape((width,), "nonnegative")
        return shapes

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        log_probs = np.empty(len(x))
        logs = np.log(_dispersion(params))[None] if self._constant else None
        for run in self._runs(params, x):
            outputs, targets = self._layer_values(params, x[run])[-1], self._targets(params, y[run])
            log_probs[run] = self._output.evaluate(outputs, targets, logs)[0]
        return log_probs

    def state_log_probs(self, params: Params, x: FloatArray) -> FloatArray:
        outputs = self._outputs(params, x)
        if self._output.name != "softmax":
            bits = (self._targets(params, np.full(len(x), state)) for state in (0, 1))
            return np.array([self._output.evaluate(outputs, bit)[0] for bit in bits])
        logits = np.zeros((outputs.shape[1] + self._output.has_baseline, len(x)))
        logits[len(logits) - outputs.shape[1] :] = outputs.T
        logits -= logits.max(axis=0)
        logits -= np.log(np.exp(logits).sum(axis=0))
        return logits[::-1] if self._flips else logits

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        return self._ordered(self._output.draw(*self._mean_and_dispersion(params, x), rng))

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, dispersion = self._mean_and_dispersion(params, x)
        variance = dispersion * self._output.variance(mean)
        return 1 - mean if self._flips else mean, variance[:, :, None] * np.eye(mean.shape[1])

    def predictor(self, params: Params, x: FloatArray) -> FloatArray:
        """The (n, k) outputs of the last layer, before the link."""
        return self._outputs(params, x)[:, : self._width(params)]

    def response(self, predictor: FloatArray) -> FloatArray:
        """The child's (n, dim) means, or its (n, states) probabilities, from `predictor`."""
        mean = self._output.response(predictor)
        if self._output.name == "bernoulli" and mean.shape[1] == 1:
            mean = np.hstack([1 - mean, mean])
        return self._ordered(mean)

    def deviance(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        """(n, entries of y) twice the log-likelihood short of a perfect fit, unscaled."""
        return -2 * self._output.fit(self.predictor(params, x), self._targets(params, y))[0]

    def score(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        """The (n, k) derivative of each row's log density by its `predictor`."""
        slopes = self._output.evaluate(self._outputs(params, x), self._targets(params, y))[1]
        return slopes[:, : self._width(params)]

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        return self.value_and_gradient(params, y, x, weights)[1]

    def value_and_gradient(
        self, params: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> tuple[float, Params]:
        """The weighted log-likelihood, and its gradient by backpropagation."""
        first, *rest = self._runs(params, x)
        total, gradient = self._backpropagate(params, y[first], x[first], weights[first])
        for run in rest:
            value, parts = self._backpropagate(params, y[run], x[run], weights[run])
            total += value
            for name, part in parts.items():
                gradient[name] += part
        return total, {
            name: gradient[name] if name in gradient else np.zeros(block.shape)
            for name, block in params.items()
        }

    def _backpropagate(
        self, params: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> tuple[float, dict[str, FloatArray]]:
        *values, outputs = self._layer_values(params, x)
        logs = np.log(_dispersion(params))[None] if self._constant else None
        log_probs, score = self._output.evaluate(outputs, self._targets(params, y), logs)
        if np.count_nonzero(weights) < len(weights):
            log_probs = np.where(weights != 0, log_probs, 0.0)
        gradient, delta = {}, score * weights[:, None]
        if self._constant:
            delta, by_log = halves(delta)
            gradient["dispersion"] = by_log.sum(axis=0) / _dispersion(params)
        slope, ones = ACTIVATIONS[self._activation_name].slope, np.ones(len(delta))
        for bias, matrix in reversed(self._layers):
            below = values.pop()
            gradient[bias], gradient[matrix] = ones.dot(delta), delta.T @ below
            if values:
                # `dot` takes a product of one column and one row to BLAS, and `@` does not.
                delta = params[matrix].T.dot(delta.T).T
                delta *= slope(below)
        return float(weights.dot(log_probs)), gradient

    def hessian_vector(
        self, params: Params, direction: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> Params:
        """The exact derivative of `gradient` along `direction`, by Pearlmutter's two passes."""
        product = _zeros_like(params)
        _, slope, bend = ACTIVATIONS[self._activation_name]
        for run in self._runs(params, x, self._width(params) ** 2):
            *values, outputs = self._forward(params, x[run])
            moves = self._forward_moves(params, direction, values)
            targets, output_move = self._targets(params, y[run]), moves[-1]
            if self._constant:
                relative = direction["dispersion"] / _dispersion(params)
                output_move = np.hstack([output_move, np.broadcast_to(relative, output_move.shape)])
            delta = self._output.evaluate(outputs, targets)[1] * weights[run, None]
            curvature = self._output.curvature(outputs, targets)
            change = np.einsum("nij,nj->ni", curvature, output_move) * -weights[run, None]
            if self._constant:
                (delta, by_log), (change, log_change) = halves(delta), halves(change)
                moved = (log_change - by_log * relative).sum(axis=0)
                product["dispersion"] += moved / _dispersion(params)
            for depth, (bias, matrix) in reversed(list(enumerate(self._layers))):
                product[bias] += change.sum(axis=0)
                product[matrix] += change.T @ values[depth]
                if depth:
                    slopes, back = slope(values[depth]), delta @ params[matrix]
                    product[matrix] += delta.T @ (slopes * moves[depth - 1])
                    change = (change @ params[matrix] + delta @ direction[matrix]) * slopes
                    if bend is not None:
                        change += back * bend(values[depth]) * moves[depth - 1]
                    delta = back * slopes
        return product

    def fisher(self, params: Params, x: FloatArray, weights: FloatArray) -> FloatArray:
        """The expected information, over the entries of the blocks of `params` in turn."""
        size = sum(block.size for block in params.values())
        total = np.zeros((size, size))
        for run in self._runs(params, x, size * self._width(params) // 4):
            *values, outputs = self._forward(params, x[run])
            roots = _square_roots(self._output.curvature(outputs))
            roots *= np.sqrt(weights[run, None, None])
            blocks = self._backward_rows(params, values, roots)[0]
            count = roots.shape[0] * roots.shape[1]
            parts = [blocks[name].reshape(count, params[name].size) for name in params]
            rows = np.concatenate(parts, axis=1)
            total += rows.T @ rows
        return total

    def jacobian(self, params: Params, x: FloatArray) -> Params:
        """The derivative of `predictor` by each block, (n, k, *the block's shape)."""
        return self._predictor_rows(params, x)[0]

    def input_jacobian(self, params: Params, x: FloatArray) -> FloatArray:
        """The derivative of `predictor` by the inputs, (n, k, width)."""
        first_layer = params[self._layers[0][1]]
        parts = [
            self._predictor_rows(params, x[run])[1] @ first_layer
            for run in self._runs(params, x, self._width(params) * first_layer.size)
        ]
        return np.concatenate(parts)

    def _predictor_rows(self, params: Params, x: FloatArray) -> tuple[Params, FloatArray]:
        *values, outputs = self._forward(params, x)
        units = np.eye(self._width(params), outputs.shape[1])
        return self._backward_rows(params, values, np.broadcast_to(units, (len(x), *units.shape)))

    def _backward_rows(
        self, params: Params, values: list[FloatArray], delta: FloatArray
    ) -> tuple[Params, FloatArray]:
        """Backpropagate (n, r, outputs) by row: to each block, and to the first layer's sums."""
        blocks = {}
        if self._constant:
            delta, by_log = halves(delta)
            blocks["dispersion"] = by_log / _dispersion(params)
        slope = ACTIVATIONS[self._activation_name].slope
        for depth, (bias, matrix) in reversed(list(enumerate(self._layers))):
            blocks[bias] = delta
            blocks[matrix] = delta[..., None] * np.asarray(values[depth])[:, None, None, :]
            if depth:
                delta = delta @ params[matrix] * slope(values[depth])[:, None, :]
        return blocks, delta

    def _standardized(self, x: FloatArray) -> FloatArray:
        """What the first layer sees."""
        return x

    def _forward(self, params: Params, x: FloatArray) -> list[FloatArray]:
        """The input of each layer, then the distribution's `outputs`."""
        *values, outputs = self._layer_values(params, x)
        if self._constant:
            logs = np.log(_dispersion(params))[None].repeat(len(outputs), axis=0)
            outputs = np.concatenate([outputs, logs], axis=1)
        return [*values, outputs]

    def _layer_values(self, params: Params, x: FloatArray) -> list[FloatArray]:
        values, apply = [self._standardized(x)], ACTIVATIONS[self._activation_name].apply
        for depth, (bias, matrix) in enumerate(self._layers):
            # With each unit's values together in memory, products and the softmax are faster.
            below, own = values[-1], params[matrix]
            sums = own.dot(below.T).T if self._hidden else below @ own.T
            sums += params[bias]
            values.append(apply(sums) if depth < len(self._hidden) else sums)
        return values

    def _forward_moves(
        self, params: Params, direction: Params, values: list[FloatArray]
    ) -> list[FloatArray]:
        """The derivative of each layer's sums along `direction`."""
        moves: list[FloatArray] = []
        slope = ACTIVATIONS[self._activation_name].slope
        for value, (bias, matrix) in zip(values, self._layers, strict=True):
            move = value @ direction[matrix].T + direction[bias]
            if moves:
                move += (slope(value) * moves[-1]) @ params[matrix].T
            moves.append(move)
        return moves

    def _outputs(self, params: Params, x: FloatArray) -> FloatArray:
        parts = [self._forward(params, x[run])[-1] for run in self._runs(params, x)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _mean_and_dispersion(
        self, params: Params, x: FloatArray
    ) -> tuple[FloatArray, FloatArray | float]:
        outputs, width = self._outputs(params, x), self._width(params)
        dispersion = np.exp(outputs[:, width:].clip(max=600)) if self._output.dispersed else 1.0
        return self._output.response(outputs[:, :width]), dispersion

    def _width(self, params: Params) -> int:
        return len(params[self._layers[-1][0]]) // (1 + self._varying)

    def _targets(self, params: Params, y: Array) -> FloatArray:
        return self._output.targets(self._ordered(y), self._width(params))

    @property
    def _flips(self) -> bool:
        """A softmax with an output for each state keeps those in the child's order."""
        return self._reversed and self._output.has_baseline

    def _ordered(self, y: Array) -> Array:
        """States, or rows of their probabilities, from the child's order to off and on, or back."""
        if not self._flips:
            return y
        return 1 - y if y.ndim == 1 else y[:, ::-1]

    def _runs(self, params: Params, x: FloatArray, extra: int = 0) -> list[slice]:
        if is_sparse(x):
            return [slice(None)]
        return runs(len(x), x.shape[1] + sum(self._hidden) + self._width(params) + extra)

    def _null_dispersion(self, bias: FloatArray, y: Array, weights: FloatArray) -> FloatArray:
        """The dispersion about a constant predictor, or 1 if the rows show none."""
        fit, _ = self._output.fit(np.broadcast_to(bias, y.shape), y)
        deviance = -2 * (weights @ fit) / (weights.sum() or 1.0)
        return self._output.best_dispersion(np.where(deviance > 1e-200, deviance, 1.0))


def random_layer(
    units: int, x: FloatArray, shares: FloatArray, rng: np.random.Generator, least_spread: float = 0
) -> tuple[FloatArray, FloatArray]:
    """A bias and weights whose sums have mean 0 and a variance near 1, whatever the units of x."""
    mean = shares @ x
    extent = np.ptp(x, axis=0) if len(x) else np.zeros(x.shape[1])
    # A column that is nearly always the same gets no huge weight.
    spread = np.maximum(np.sqrt(shares @ (x - mean) ** 2), extent / 4).clip(least_spread)
    varies = extent > 0
    scale = varies / np.where(varies, spread, 1.0) / np.sqrt(max(varies.sum(), 1))
    weights = rng.standard_normal((units, x.shape[1])) * scale
    return -weights @ mean, weights


def some_rows(x: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A few hundred rows that have weight, and their shares of it."""
    seen = np.flatnonzero(weights > 0)
    seen = seen[:: max(len(seen) // 500, 1)]
    return x[seen], weights[seen] / (weights[seen].sum() or 1.0)


def _dispersion(params: Params) -> FloatArray:
    return np.maximum(params["dispersion"], _TINY)


def _zeros_like(params: Params) -> dict[str, FloatArray]:
    return {name: np.zeros(block.shape) for name, block in params.items()}


def _square_roots(matrices: FloatArray) -> FloatArray:
    """R with R.T @ R equal to each positive semi-definite matrix."""
    if np.count_nonzero(matrices) == np.count_nonzero(matrices.diagonal(0, 1, 2)):
        return np.asarray(np.sqrt(np.maximum(matrices, 0.0)))
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray(vectors.mT * np.sqrt(values.clip(0))[:, :, None])
