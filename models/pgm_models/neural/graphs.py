"""Multilayer perceptrons as graphs, and the pattern of a layer with local receptive fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import pgm
from pgm_models.common.estimator import whole_number
from pgm_models.common.supervised import child_variable


def mlp(
    inputs: int,
    hidden: int | Sequence[int] = (10,),
    distribution: str = "gaussian",
    *,
    outputs: int = 1,
    **options: Any,
) -> pgm.Graph:
    """x -> y, through layers of deterministic units.

    `outputs` counts the entries of y, or the classes of a softmax. `options` go to `pgm.MLP`.
    """
    y, x = child_variable(distribution, outputs), pgm.Input("x", inputs)
    return pgm.Graph([pgm.conditional(y, pgm.MLP(hidden, distribution, **options), inputs=[x])])


def stochastic_mlp(
    inputs: int,
    hidden: int | Sequence[int] = (3,),
    distribution: str = "gaussian",
    *,
    outputs: int = 1,
) -> pgm.Graph:
    """x -> h0 -> h1 -> ... -> y, where each layer is a plate of hidden binary logistic units.

    `pgm.em` trains it with no backpropagation: the E-step gives every unit a target. That step is
    exact, and costs two to the power of the units in two neighbouring layers.
    """
    below: list[Any] = [pgm.Input("x", inputs)]
    factors = []
    for depth, units in enumerate(np.atleast_1d(hidden).tolist()):
        layer = pgm.Plate(pgm.Discrete(f"h{depth}", 2), whole_number("hidden", units))
        factors.append(pgm.conditional(layer, pgm.Softmax(), inputs=below))
        below = list(layer)
    y = child_variable(distribution, outputs)
    return pgm.Graph([*factors, pgm.conditional(y, pgm.GLM(distribution), inputs=below)])


def receptive_fields(
    image: Sequence[int],
    field: Sequence[int],
    *,
    maps: int = 1,
    stride: int = 1,
    shared: bool = True,
) -> tuple[int, pgm.Parameter, pgm.Parameter]:
    """A layer in which each unit sees one patch of an image, of any number of dimensions.

    Args:
        image: The shape of the layer below, whose entries are in row-major order.
        field: The shape of a patch.
        maps: How many units see each patch. Units are ordered by map, then by patch.
        stride: The step between patches.
        shared: Whether all the units of a map have the same weights and bias.

    Returns:
        The number of units, and the `weights` and `bias` to give that layer of a `pgm.MLP`.
    """
    image = [whole_number("image", size) for size in image]
    field = [whole_number("field", size) for size in field]
    if len(field) != len(image) or np.greater(field, image).any():
        raise pgm.ModelError(f"A field of shape {field} does not fit in an image of shape {image}.")
    pixels = np.arange(np.prod(image)).reshape(image)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, tuple(field))
    steps = (slice(None, None, whole_number("stride", stride)),) * len(image)
    patches = windows[steps].reshape(-1, np.prod(field))
    count, taps = patches.shape
    unit_map = np.repeat(np.arange(whole_number("maps", maps)), count)
    index = np.full((len(unit_map), pixels.size), -1)
    numbers = unit_map[:, None] * taps + np.arange(taps)
    np.put_along_axis(index, np.tile(patches, (maps, 1)), numbers, axis=1)
    weights = pgm.Parameter(zeros=index < 0, index=index if shared else None)
    return len(unit_map), weights, pgm.Parameter(index=unit_map if shared else None)
