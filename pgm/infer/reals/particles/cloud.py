"""Weighted particles, each with values for some variables and a joint Gaussian over others."""

import math
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from pgm.arrays import FloatArray, IntArray

#: A variable, and its lag behind the current step.
Key: TypeAlias = tuple[int, int]


@dataclass(eq=False, slots=True)
class Cloud:
    """An axis of particles has length one wherever they all agree.

    Attributes:
        logs: (particles,) log weights.
        origins: (particles,) each one's ancestor at the end of the step before.
        values: (particles, width) numbers, or state numbers, by key.
        latent: The widths of the keys that are integrated out, in the order of their entries.
        mean: (entries, particles). Those are `mean + root @ standard normals`.
        root: (entries, any, particles).
        floors: (entries,) variances that are no more than rounding.
        is_drawn: Whether a value that it holds, or held, was drawn.
    """

    logs: FloatArray = field(default_factory=lambda: np.zeros(1))
    origins: IntArray = field(default_factory=lambda: np.zeros(1, dtype=np.int64))
    values: dict[Key, FloatArray] = field(default_factory=dict)
    latent: dict[Key, int] = field(default_factory=dict)
    mean: FloatArray = field(default_factory=lambda: np.empty((0, 1)))
    root: FloatArray = field(default_factory=lambda: np.empty((0, 0, 1)))
    floors: FloatArray = field(default_factory=lambda: np.empty(0))
    is_drawn: bool = False

    def __len__(self) -> int:
        return len(self.logs)

    def copy(self) -> "Cloud":
        """Arrays are never changed in place, so they are shared."""
        own = dict(self.values), dict(self.latent), self.mean, self.root, self.floors
        return Cloud(self.logs, self.origins, *own, self.is_drawn)

    def select(self, chosen: IntArray, logs: FloatArray) -> None:
        self.logs, self.origins = logs, self.origins.take(chosen)
        self.values = {k: v if len(v) == 1 else v.take(chosen, 0) for k, v in self.values.items()}
        if self.mean.shape[-1] > 1:
            self.mean = self.mean.take(chosen, -1)
        if self.root.shape[-1] > 1:
            self.root = self.root.take(chosen, -1)

    def place(self, key: Key) -> slice:
        first = 0
        for other, width in self.latent.items():
            if other == key:
                return slice(first, first + width)
            first += width
        raise KeyError(key)

    def extend(self, key: Key, mean: FloatArray, root: FloatArray, noise: FloatArray) -> None:
        """Add `mean + root @ the present normals + noise @ new ones`."""
        old, columns = self.root.shape[:2]
        count = max(self.root.shape[-1], root.shape[-1], noise.shape[-1])
        whole = np.zeros((old + len(mean), columns + noise.shape[1], count))
        whole[:old, :columns], whole[old:, :columns], whole[old:, columns:] = self.root, root, noise
        means = np.empty((len(whole), max(self.mean.shape[-1], mean.shape[-1])))
        means[:old], means[old:] = self.mean, mean
        floors = 1e-27 * np.einsum("ikn,ikn->i", whole[old:], whole[old:]) / count
        self.mean, self.root, self.floors = means, whole, np.concatenate([self.floors, floors])
        self.latent[key] = len(mean)

    def _condition(
        self, entry: int, value: FloatArray | None, normals: FloatArray | None
    ) -> FloatArray:
        """Give an entry a value, and weight by its density; or draw it with standard `normals`."""
        own = self.root[entry]
        products = np.einsum("ikn,kn->in", self.root, own)
        variance = products[entry]
        is_fixed = variance <= self.floors[entry]
        if has_fixed := bool(is_fixed.any()):
            variance = np.where(is_fixed, np.inf, variance)
        if value is None:
            assert normals is not None
            value = self.mean[entry] + np.sqrt(products[entry]) * normals
        miss, gain = value - self.mean[entry], products / variance
        if normals is None:
            logs = -0.5 * (miss * miss / variance + np.log(2 * math.pi * variance))
            if has_fixed:
                agrees = np.abs(miss) <= 1e-8 * np.abs(value) + 1e4 * math.sqrt(self.floors[entry])
                logs = np.where(is_fixed, np.where(agrees, 0.0, -np.inf), logs)
            self.logs = self.logs + logs
        self.mean, self.root = self.mean + gain * miss, self.root - gain[:, None] * own
        return value

    def observe(self, key: Key, value: FloatArray) -> None:
        """Weight by a (particles, width) value of a key that it has. NaN entries stay hidden."""
        if key in self.values:
            differs = np.abs(self.values[key] - value) > 1e-9 * np.abs(value)
            self.logs = np.where(differs.any(axis=1), -np.inf, self.logs)
            return
        first, seen = self.place(key).start, np.flatnonzero(~np.isnan(value[0])).tolist()
        for entry in seen:
            self._condition(first + entry, value[:, entry], None)
        if len(seen) == value.shape[1]:
            self.forget([key])
            self.values[key] = value

    def draw(self, key: Key, rng: np.random.Generator) -> None:
        """Turn a latent key into values."""
        entries = range(len(self.mean))[self.place(key)]
        columns = [self._condition(at, None, rng.standard_normal(len(self))) for at in entries]
        self.forget([key])
        self.values[key], self.is_drawn = np.column_stack(columns), True

    def forget(self, keys: list[Key]) -> None:
        """Integrate out latent keys."""
        kept = np.repeat([key not in keys for key in self.latent], list(self.latent.values()))
        self.latent = {key: width for key, width in self.latent.items() if key not in keys}
        self.mean, self.root, self.floors = self.mean[kept], self.root[kept], self.floors[kept]
        if not self.latent:
            self.mean, self.root = np.empty((0, 1)), np.empty((0, 0, 1))

    def compress(self) -> None:
        """Make the root square, by modified Gram-Schmidt on its rows."""
        count, columns, particles = self.root.shape
        if columns <= count:
            return
        rest, square = self.root, np.zeros((count, count, particles))
        for at in range(count):
            products = np.einsum("ikn,kn->in", rest, rest[0])
            squares = np.where(products[0] > self.floors[at], products[0], np.inf)
            square[at:, at] = products / np.sqrt(squares)
            rest = rest[1:] - (products[1:] / squares)[:, None] * rest[0]
        self.root = square

    def moments(self, key: Key, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and covariance of a real key, under normalized weights."""
        if key in self.values:
            means, within = self.values[key].T, 0.0
        else:
            means, root = self.mean[self.place(key)], self.root[self.place(key)]
            within = np.einsum("ikn,jkn->ij", root * (weights if root.shape[-1] > 1 else 1), root)
        if means.shape[1] == 1:
            return means[:, 0], within + np.zeros((len(means), len(means)))
        # A particle with no weight may hold anything.
        centred = np.where(weights > 0, means - (centre := means[:, weights.argmax(), None]), 0.0)
        shift = centred @ weights
        centred -= shift[:, None]
        return centre[:, 0] + shift, within + (centred * weights) @ centred.T


def normalized(logs: FloatArray) -> tuple[FloatArray, float]:
    """Weights that sum to one, and the log of their former sum."""
    top = logs.item(logs.argmax())
    if not top > -np.inf:
        return np.zeros(len(logs)), top
    weights = np.exp(logs - top)
    total = float(np.add.reduce(weights))
    weights *= 1 / total
    return weights, top + math.log(total)


def systematic(weights: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """`count` particles at even spaces along the weights."""
    ends = weights.cumsum()
    ends = (ends * (count / ends[-1]) + rng.random() * (1 - 1e-9)).astype(np.int64)
    return np.bincount(ends, minlength=count)[:count].cumsum()


def thinned(
    weights: FloatArray, count: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """At most `count` different particles, with unbiased weights (Fearnhead and Clifford, 2003)."""
    if len(alive := np.flatnonzero(weights > 1e-300)) <= count:
        return alive, weights[alive]
    ordered = np.sort(weights)
    # If the k heaviest are kept as they are, the others share the rest evenly.
    levels = ordered.cumsum()[: -count - 1 : -1] / np.arange(count, 0, -1)
    level = levels[np.argmax(ordered[: -count - 1 : -1] <= levels * (1 + 1e-12))]
    chosen = systematic(np.minimum(weights, level), count, rng)
    return chosen, np.maximum(weights[chosen], level)
