"""Layered belief nets of logistic or noisy-OR units, as graphs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm_models.common.estimator import whole_number

Values = Sequence[ArrayLike] | None


def sigmoid_belief_net(
    layers: Sequence[int], *, weights: Values = None, biases: Values = None
) -> pgm.Graph:
    """Layers of 0/1 units, each on with probability sigmoid(bias + weights @ the layer above).

    Args:
        layers: The sizes from the top down. The plates are `h0`, `h1`, ..., and `v` for the last.
        weights: A (units, units above) matrix for each layer below the top.
        biases: A (units,) vector for each layer. With given weights the default is zero.
    """
    plates = layer_plates(layers)
    matrices = [None, *_each("weights", weights, len(plates) - 1)]
    vectors = _each("biases", biases, len(plates), None if weights is None else 0.0)
    return pgm.Graph(
        pgm.conditional(plate, pgm.Softmax(bias=bias, weights=matrix), inputs=above)
        for plate, above, bias, matrix in zip(
            plates, _above(plates), vectors, matrices, strict=True
        )
    )


def recognition_net(layers: Sequence[int]) -> pgm.Graph:
    """The bottom-up half of a Helmholtz machine, for `pgm.learn.wake_sleep`."""
    return pgm.Graph(
        pgm.conditional(above, pgm.Softmax(), inputs=list(below))
        for above, below in pairwise(layer_plates(layers))
    )


def noisy_or_net(
    layers: Sequence[int], *, strengths: Values = None, leaks: Values = None
) -> pgm.Graph:
    """Layers of noisy-OR units, named as in `sigmoid_belief_net`.

    A unit is off with probability (1 - leak) times (1 - strength) for each cause that is on.

    Args:
        strengths: A (units, units above) matrix of probabilities for each layer below the top.
        leaks: For each layer, each unit's probability with no cause: the prior, at the top.
    """
    plates = layer_plates(layers)
    matrices = [None, *_each("strengths", strengths, len(plates) - 1)]
    vectors = _each("leaks", leaks, len(plates))
    return pgm.Graph(
        pgm.conditional(plate, pgm.NoisyOr(matrix, leak), inputs=above)
        for plate, above, leak, matrix in zip(
            plates, _above(plates), vectors, matrices, strict=True
        )
    )


def layer_plates(layers: Sequence[int]) -> list[pgm.Plate]:
    if np.ndim(layers) != 1 or not len(layers):
        raise pgm.ModelError(f"`layers` lists the sizes from the top down, unlike {layers!r}.")
    names = [*(f"h{depth}" for depth in range(len(layers) - 1)), "v"]
    sizes = [whole_number("layers", size) for size in layers]
    return [pgm.Plate(pgm.Discrete(name, 2), n) for name, n in zip(names, sizes, strict=True)]


def _above(plates: list[pgm.Plate]) -> list[list[pgm.Variable]]:
    return [[], *map(list, plates[:-1])]


def _each(name: str, values: Values, count: int, default: float | None = None) -> list[Any]:
    if values is not None and len(values) != count:
        raise pgm.ModelError(f"`{name}` has {len(values)} arrays. Give {count}, from the top down.")
    return [default] * count if values is None else list(values)
