"""A network's parameters in scikit-learn's layout, where the first layer is in the units of X."""

from typing import Any

import numpy as np

import pgm
from pgm_models.common.estimator import Floats
from pgm_models.common.fitted import Attribute
from pgm_models.common.supervised import sole_factor


def _layers(model: pgm.Model) -> dict[str, list[Floats]]:
    family, params = sole_factor(model)
    numbers = range(1, len(family.hidden) + 2)
    weights = [np.array(params[f"weights{number}"].T) for number in numbers]
    biases = [np.array(params[f"bias{number}"]) for number in numbers]
    weights[0] /= np.reshape(family.scale, (-1, 1))
    biases[0] -= family.center @ weights[0]
    return {"weights": weights, "bias": biases}


class Layers(Attribute):
    """A list of each layer's (inputs, units) "weights", or of its "bias"."""

    def lend(self, estimator: Any, model: pgm.Model) -> list[Floats]:
        return _layers(model)[self.key]

    def blocks(self, estimator: Any, value: Any) -> dict[str, Any]:
        model = estimator._kept.model
        family, layers = sole_factor(model)[0], _layers(model)
        given = [pgm.data.floats(self.name, layer) for layer in value]
        if [layer.shape for layer in given] != (shapes := [a.shape for a in layers[self.key]]):
            raise pgm.ModelError(f"`{self.name}` is a list of arrays with the shapes {shapes}.")
        layers[self.key] = given
        weights, biases = layers["weights"], layers["bias"]
        biases[0] = biases[0] + family.center @ weights[0]
        weights[0] = weights[0] * np.reshape(family.scale, (-1, 1))
        return {
            f"y.{name}{number}": layer.T
            for name, own in layers.items()
            for number, layer in enumerate(own, start=1)
        }
