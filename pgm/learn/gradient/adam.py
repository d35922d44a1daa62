"""Climbing by noisy gradients, one step at a time."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.targets import Target
from pgm.learn.gradient.weighted_rows import WeightedRows

_MOMENTUM, _MEMORY = 0.8, 0.99


class NoisyAscent:
    """Adam on a model's free parameters. Its rate falls as 1 / sqrt(1 + step / `patience`)."""

    def __init__(self, model: Model, rate: float, patience: float) -> None:
        self.packing, self._rate, self._patience = Packing(model), rate, patience
        self._mean, self._square = np.zeros((2, self.packing.size))
        self._steps = 0

    def step(self, model: Model, gradient: FloatArray) -> Model:
        """Move along a gradient by the packing's coordinates."""
        self._steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _MEMORY) * (gradient**2 - self._square)
        mean = self._mean / (1 - _MOMENTUM**self._steps)
        scale = np.sqrt(self._square / (1 - _MEMORY**self._steps)) + 1e-8
        rate = self._rate / np.sqrt(1 + self._steps / self._patience)
        return self.packing.unpack(self.packing.pack(model) + rate * mean / scale)

    def follow(self, model: Model, statistics: Mapping[int, Statistics]) -> tuple[float, Model]:
        """The statistics' log-likelihood, and the model after a step up it and the log prior."""
        rows = WeightedRows(model.graph, statistics)
        gradient = Target(self.packing, rows).value_and_gradient(self.packing.pack(model))[1]
        return rows.value(model), self.step(model, gradient)
