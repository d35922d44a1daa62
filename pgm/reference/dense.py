"""Linear-Gaussian variables as one dense Gaussian for each discrete configuration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import UnsupportedError
from pgm.graph.graph import Instance
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.reference.density import Values, parameter_sets

LOG_TWO_PI = float(np.log(2 * np.pi))


@dataclass(frozen=True, eq=False)
class DenseGaussian:
    """x = mean + flat @ d + N(0, covariance) in each row, where d has a flat density.

    Attributes:
        entries: Where each variable lies in x.
        mean: (rows, size).
        covariance: (rows, size, size).
        flat: (rows, size, entries of the variables that have no conditional).
    """

    entries: dict[int, IntArray]
    mean: FloatArray
    covariance: FloatArray
    flat: FloatArray

    def positions(self, variables: Sequence[int]) -> IntArray:
        return np.array([at for v in variables for at in self.entries[v]], dtype=np.int64)

    def given(self, seen: BoolArray, observed: FloatArray) -> tuple[FloatArray, "DenseGaussian"]:
        """The log density of the `seen` entries at `observed`, and the Gaussian given them.

        Bordering the covariance with the flat directions integrates those out, as in kriging.
        """
        rows, count, free = len(self.mean), int(seen.sum()), self.flat.shape[2]
        if not count + free:
            return np.zeros(rows), self
        cross = np.concatenate([self.covariance[:, :, seen], self.flat], axis=2)
        border = np.concatenate([self.flat[:, seen].mT, np.zeros((rows, free, free))], axis=2)
        system = np.concatenate([cross[:, seen], border], axis=1)
        sign, log_determinant = np.linalg.slogdet(system)
        if (sign != (-1) ** free).any():
            raise UnsupportedError(
                "The observed real values have no joint density: some are exact functions of "
                "others, or a diffuse start is undetermined. Add noise, or change the evidence."
            )
        residual = np.zeros((rows, count + free, 1))
        residual[:, :count, 0] = observed - self.mean[:, seen]
        solved = np.linalg.solve(system, residual)
        distance = (residual * solved).sum(axis=(1, 2))
        mean = self.mean + (cross @ solved)[:, :, 0]
        covariance = self.covariance - cross @ np.linalg.solve(system, cross.mT)
        mean[:, seen], covariance[:, seen], covariance[:, :, seen] = observed, 0.0, 0.0
        log_density = -0.5 * ((count - free) * LOG_TWO_PI + log_determinant + distance)
        return log_density, DenseGaussian(self.entries, mean, covariance, self.flat[:, :, :0])


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """x = mean + effect @ e in each row, where e is each variable's own noise.

    Attributes:
        entries: Where each variable lies in x and in e.
        mean: (rows, size).
        effect: (rows, size, size).
        noise: (rows, size, size), the block-diagonal covariance of e.
        is_flat: (size,) the entries of e that have a flat density instead.
    """

    entries: dict[int, IntArray]
    mean: FloatArray
    effect: FloatArray
    noise: FloatArray
    is_flat: BoolArray

    def gaussian(self) -> DenseGaussian:
        covariance = self.effect @ self.noise @ self.effect.mT
        return DenseGaussian(self.entries, self.mean, covariance, self.effect[:, :, self.is_flat])


def linear_system(
    model: Model,
    variables: Sequence[int],
    instances: Sequence[Instance],
    values: Values,
    rows: int,
) -> LinearSystem:
    """The joint of `variables` under their linear-Gaussian `instances`, given all other parents.

    With x = offset + arcs @ x + noise, x = (I - arcs)^-1 (offset + noise).
    """
    graph = model.graph
    ends = [0, *accumulate(graph.variables[variable].width for variable in variables)]
    spans = {v: slice(ends[at], ends[at + 1]) for at, v in enumerate(variables)}
    entries = {v: np.arange(span.start, span.stop) for v, span in spans.items()}
    size = ends[-1]
    offset, arcs, noise = np.zeros((rows, size)), *np.zeros((2, rows, size, size))
    is_flat = np.ones(size, dtype=bool)
    forms = cache(lambda number: graph.factors[number].family.linear_gaussian(model.sets(number)))
    for instance in instances:
        factor, child = graph.factors[instance.factor], spans[instance.variables[-1]]
        selected, applies = parameter_sets(model, instance, values, rows)
        at = applies.nonzero()[0]
        mean, weights, covariance = (part[selected[at]] for part in forms(instance.factor))
        regressors = instance.variables[len(factor.switches) : -1]
        column = 0
        for parent, variable in zip(regressors, factor.signature.inputs, strict=True):
            block = weights[:, :, column : column + variable.width]
            column += variable.width
            if parent in entries:
                arcs[at, child, spans[parent]] = block
                continue
            value = values[parent][at]
            if isinstance(variable, Discrete):
                value = value[:, None] == np.arange(1, variable.size)
            mean = mean + (block @ value[:, :, None])[:, :, 0]
        offset[at, child] = mean
        noise[at, child, child] = covariance
        is_flat[child] = False
    # Substitution in the order of the arcs, unlike a pivoted inverse, keeps zeros exact.
    effect = np.eye(size)[None].repeat(rows, axis=0)
    for variable in graph.order.tolist():
        if variable in entries:
            incoming = arcs[:, spans[variable]]
            parents = incoming.any(axis=(0, 1))
            effect[:, spans[variable]] += incoming[:, :, parents] @ effect[:, parents]
    mean = (effect @ offset[:, :, None])[:, :, 0]
    return LinearSystem(entries, mean, effect, noise, is_flat)
