"""A system in which some conditionals read their parameters from each row."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.graph.model import Model
from pgm.graph.statistics import Batch, Moments, Rows
from pgm.graph.variables import Input
from pgm.infer.exact.gaussian.conditionals import KEPT_PLANS
from pgm.infer.exact.gaussian.system import System
from pgm.kernels.gaussian.arrays import Parameters
from pgm.lower.tape import Tape
from pgm.threads import Recent


class Lines:
    """A factor's copies in some rows. Each such *line* has a set for each state of its switches.

    The kernels see no `Input`: those that are regressors go into the sets' means.

    Attributes:
        x: By line and state, the family's `x`, with zeros where the kernels have a column.
        numbers: Likewise, the number of the factor's own parameter set.
    """

    def __init__(self, system: System, number: int, data: Data, rows: slice) -> None:
        table, count = system.conditionals, rows.stop - rows.start
        self.factor = factor = table.factors[number]
        members = np.flatnonzero(table.factor[system.members] == number)
        copies, self.states = table.copy[system.members[members]], factor.applies.size
        inputs = factor.signature.inputs
        named = table.scopes[number][copies, len(factor.switches) : -1].T
        # Copies with the same real parents are eliminated together, so their sets lie together.
        order = np.lexsort([members, *named[[not isinstance(v, Input) for v in inputs]]])
        self.members, copies, named = members[order], copies[order], named[:, order]
        parts = [
            data.lines(own, v.lag, rows, v.width)
            if isinstance(v, Input)
            else np.zeros((len(copies) * count, v.width))
            for v, own in zip(inputs, named, strict=True)
        ]
        self.x: FloatArray = np.hstack(parts).repeat(self.states, axis=0)
        is_input = np.repeat([isinstance(v, Input) for v in inputs], [v.width for v in inputs])
        self.columns = np.flatnonzero(~is_input)
        firsts = (copies * (not factor.shared)).repeat(count) * self.states
        self.numbers: IntArray = np.add.outer(firsts, np.arange(self.states)).ravel()

    def form(self, sets: Mapping[str, FloatArray]) -> tuple[FloatArray, FloatArray, FloatArray]:
        """As `Family.linear_gaussian`, for the kernels' columns."""
        family: Any = self.factor.family
        if self.factor.set_count > 1:
            sets = {name: value[self.numbers] for name, value in sets.items()}
        mean, weights, covariance = family.linear_gaussian_rows(sets, self.x)
        mean = mean + np.einsum("...dw,...w->...d", weights, self.x[:, : weights.shape[-1]])
        self._weights = weights = weights[..., self.columns]
        return mean, weights, covariance

    def rows(self, found: Moments) -> Rows:
        """Rows that a Gaussian likelihood cannot tell from these moments of each set.

        A regressor whose weights are read matters only through the residual, so it stays at its
        mean and the child takes its spread.
        """
        family: Any = self.factor.family
        learned: BoolArray = family.is_learned[self.columns]
        width, dim, live = len(learned), self.factor.signature.dim, found.weight > 0
        kept = np.flatnonzero(np.append(learned, np.ones(dim, dtype=bool)))
        at: Any = slice(None) if live.all() else live
        weight, mean, size = found.weight[at], found.mean[at], len(kept)
        maps = np.tile(np.eye(width + dim)[kept], (len(live), 1, 1))
        maps[:, -dim:, np.flatnonzero(~learned)] = -self._weights[..., ~learned]
        half = np.einsum("nij,njk->nik", maps[at], found.scatter[at])
        spreads = _roots(np.einsum("nik,njk->nij", half, maps[at]) * (size / weight)[:, None, None])
        points = np.tile(mean, (2 * size, 1, 1))
        points[:size, :, kept] += spreads.transpose(2, 0, 1)
        points[size:, :, kept] -= spreads.transpose(2, 0, 1)
        points, x = points.reshape(-1, width + dim), np.tile(self.x[at], (2 * size, 1))
        x[:, self.columns] = points[:, :width]
        sets = np.tile(self.numbers[at], 2 * size) if self.factor.set_count > 1 else 0
        batch = Batch(sets, points[:, width:], x, np.tile(weight / (2 * size), 2 * size))
        return Rows((batch,) * bool(len(x)))


def _roots(covariances: FloatArray) -> FloatArray:
    """Matrices R with R R' equal to each, whatever the units of its entries."""
    scale = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(0))[:, :, None]
    if scale.shape[1] == 1:
        return np.asarray(scale)
    unit = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(covariances / (unit * unit.transpose(0, 2, 1)))
    return np.asarray(scale * vectors * np.sqrt(values.clip(0))[:, None])


class RowSystem(System):
    """A system for one run of rows, each of which is a pattern of its own."""

    def __init__(self, system: System, data: Data, rows: slice) -> None:
        vars(self).update(vars(system))
        count = rows.stop - rows.start
        self._lines = {number: Lines(system, number, data, rows) for number in system.reading}
        self._place_factors({number: len(own.x) for number, own in self._lines.items()})
        self.kept = system.kept.get(count, lambda: Recent(KEPT_PLANS))
        self.row_sets = np.zeros((count, len(self.members)), dtype=np.int64)
        for own in self._lines.values():
            shape = len(own.members), count
            self.row_sets[:, own.members] = (
                np.arange(math.prod(shape)).reshape(shape).T * own.states
            )

    def parameters(self, model: Model, *, inverted: bool) -> Parameters:
        return self.on(Tape(model, self.conditionals.layout), inverted)

    def _form(self, number: int, sets: Mapping[str, FloatArray]) -> tuple[FloatArray, ...]:
        return (
            self._lines[number].form(sets) if number in self._lines else super()._form(number, sets)
        )

    def statistics(self, totals: FloatArray) -> Mapping[int, Any]:
        found = super().statistics(totals).items()
        return {n: self._lines[n].rows(own) if n in self._lines else own for n, own in found}
