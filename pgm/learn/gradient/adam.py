"""Adam (Kingma and Ba, 2015), for noisy gradients."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.closed_form import log_prior
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.targets import Target
from pgm.learn.gradient.weighted_rows import WeightedRows


class Adam:
    """Each entry's running mean of the gradient, over the root of its running mean square."""

    def __init__(self, size: int, momentum: float, memory: float) -> None:
        self._momentum, self._memory = momentum, memory
        self._mean, self._square = np.zeros((2, size))
        self.steps = 0

    def direction(self, gradient: FloatArray) -> FloatArray:
        self.steps += 1
        self._mean += (1 - self._momentum) * (gradient - self._mean)
        self._square += (1 - self._memory) * (gradient**2 - self._square)
        scale = np.sqrt(self._square / (1 - self._memory**self.steps)) + 1e-8
        return np.asarray(self._mean / (1 - self._momentum**self.steps) / scale)


class NoisyAscent:
    """Adam on a model's free parameters. Its rate falls as 1 / sqrt(1 + step / `patience`)."""

    def __init__(self, model: Model, rate: float, patience: float) -> None:
        self.packing, self._rate, self._patience = Packing(model), rate, patience
        self._adam = Adam(self.packing.size, momentum=0.8, memory=0.99)

    def step(self, model: Model, rows: WeightedRows) -> Model:
        """Move up the rows' log-likelihood plus the log prior."""
        return self._climbed(model, rows)[1]

    def follow(self, model: Model, statistics: Mapping[int, Statistics]) -> tuple[float, Model]:
        """The statistics' log-likelihood, and the model after a step up it and the log prior."""
        value, moved = self._climbed(model, WeightedRows(model.graph, statistics))
        return value - log_prior(model), moved

    def _climbed(self, model: Model, rows: WeightedRows) -> tuple[float, Model]:
        point = self.packing.pack(model)
        value, gradient = Target(self.packing, rows).value_and_gradient(point)
        direction = self._adam.direction(gradient)
        rate = self._rate / np.sqrt(1 + self._adam.steps / self._patience)
        return value, self.packing.unpack(point + rate * direction)
