"""A copy of a factor, evaluated for each of some particles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.graph import Instance
from pgm.graph.model import Model, one_set
from pgm.infer.reals.cells import Part, log_densities, parts
from pgm.infer.reals.particles.cloud import Cloud


class FactorCopy:
    """A copy of a factor, with its parameters laid out for particles."""

    def __init__(self, model: Model, instance: Instance) -> None:
        self.factor = factor = model.graph.factors[instance.factor]
        self.copy, self.sets = instance.copy, model.sets(instance.factor)
        self.span, self.keys = (
            model.graph.spans[instance.factor],
            [*zip(*instance[2:], strict=True)],
        )
        ability = "linear_gaussian" + "_rows" * (instance.factor in model.graph.reading)
        self.is_linear = factor.family.has(ability) and not factor.when
        self._table = None
        if factor.is_table:
            tables = model.log_table(instance.factor)
            self._table = np.moveaxis(tables[self.copy % len(tables)], -1, 0)
        self.is_gaussian = self.is_linear or (factor.family.has("gaussian") and not factor.when)
        self._fixed: list[FloatArray] | None = None
        if self.is_linear and factor.family.has("linear_gaussian"):
            self._fixed = _by_particle(*factor.family.linear_gaussian(self.sets))
        #: Its parameters, if it has no switch and one real parent, which need no sorting out.
        self.plain = None
        if factor.sizes[:-1] == (0,) and factor.directed:
            self.plain = one_set(self.sets, self.copy % factor.parameter_copies)
        #: The mean, weight and deviation, if it is also a Gaussian of one number on one other.
        self.scalars = None
        if self.plain is not None and self._fixed and self._fixed[1].size == 1:
            self.scalars = [own.item() for own in self._fixed]

    def split(self, cloud: Cloud, child: FloatArray | None = None) -> list[Part]:
        keys = self.keys[:-1] if self.factor.directed else self.keys
        columns = [cloud.values[key] for key in keys] + [child] * (child is not None)
        return parts(self.factor, self.copy, columns, len(cloud))  # type: ignore[arg-type]

    def logs(self, cloud: Cloud, child: FloatArray | None) -> FloatArray:
        if self.plain is not None and child is not None and not self.factor.sizes[-1]:
            x = cloud.values[self.keys[0]]
            y = child if len(child) >= len(x) else child.repeat(len(x), 0)
            x = x if len(x) == len(y) else x.repeat(len(y), 0)
            return self.factor.family.log_prob(self.plain, y, x)
        return log_densities(self.factor, self.sets, self.split(cloud, child), len(cloud))

    def state_logs(self, cloud: Cloud) -> FloatArray:
        """The (states, particles) log probabilities of a discrete child."""
        size = self.factor.sizes[-1]
        if self._table is None:
            return np.array([self.logs(cloud, np.full((1, 1), state)) for state in range(size)])
        states = (cloud.values[key][:, 0].astype(np.int64) for key in self.keys[:-1])
        return np.asarray(self._table[(slice(None), *states)].reshape(size, -1))

    def gaussian(self, cloud: Cloud) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The child as `Cloud.extend` takes it."""
        factor, first = self.factor, len(self.factor.switches)
        dim, root = factor.scope[-1].width, np.zeros((1, 1, 1))
        if not self.is_linear:
            mean, variance = np.empty((2, len(cloud), dim))
            for where, number, _, x in self.split(cloud):
                mean[where], variance[where] = factor.family.gaussian(one_set(self.sets, number), x)
            variance = variance[:1] if (variance == variance[0]).all() else variance
            return mean.T, root, np.sqrt(variance.T)[:, None] * np.eye(dim)[..., None]
        sets: Any = self.copy * (not factor.shared)
        for key, size in zip(self.keys[:first], factor.sizes, strict=False):
            sets = sets * size + cloud.values[key][:, 0].astype(np.int64)
        mean, weights, noise = self._linear(cloud, sets)
        column = 0
        for at, key in enumerate(self.keys[first:-1]):
            variable = factor.scope[first + at]
            own, column = weights[:, column : column + variable.width], column + variable.width
            if not own.size:
                continue
            if key in cloud.latent:
                x = cloud.mean[place := cloud.place(key)]
                root = root + np.einsum("ijn,jkn->ikn", own, cloud.root[place])
            elif size := factor.sizes[first + at]:
                x = (
                    np.delete(np.arange(size), factor.off_states[at])[:, None]
                    == cloud.values[key].T
                )
            else:
                x = cloud.values[key].T
            mean = mean + times(own, x)
        return mean, root, noise

    def _linear(self, cloud: Cloud, sets: Any) -> Sequence[FloatArray]:
        if self._fixed is not None:
            if self._fixed[0].shape[-1] == 1:
                return self._fixed
            return [own.take(np.atleast_1d(sets), -1) for own in self._fixed]
        # Blocks that are read from the data come from inputs, which all particles share.
        factor, first, sets = self.factor, len(self.factor.switches), np.atleast_1d(sets)
        inputs = [
            np.zeros((1, v.width)) if size or key in cloud.latent else cloud.values[key][:1]
            for key, v, size in zip(
                self.keys[first:-1], factor.scope[first:], factor.sizes[first:], strict=False
            )
        ]
        used, numbers = np.unique(sets, return_inverse=True)
        family: Any = factor.family
        params = {name: own[used] for name, own in self.sets.items()}
        found = family.linear_gaussian_rows(params, np.hstack(inputs).repeat(len(used), 0))
        return [own.take(numbers, -1, mode="clip") for own in _by_particle(*found)]


def _by_particle(mean: FloatArray, weights: FloatArray, covariance: FloatArray) -> list[FloatArray]:
    scale = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))[..., None]
    unit = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(covariance / (unit * unit.mT))
    noise = scale * vectors * np.sqrt(np.where(values > 1e-14, values, 0.0))[..., None, :]
    return [np.ascontiguousarray(np.moveaxis(own, 0, -1)) for own in (mean, weights, noise)]


def times(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """(i, j, n) by (j, n)."""
    if len(vectors) == 1:
        return matrices[:, 0] * vectors
    return (
        matrices[..., 0] @ vectors
        if matrices.shape[-1] == 1
        else np.einsum("ijn,jn->in", matrices, vectors)
    )
