"""Observed variables as centred columns that have no units."""

from functools import cached_property

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.graph.graph import Graph
from pgm.graph.variables import Count, Discrete


class Features:
    """Those of data with no gaps. Odd variants scale by spread, and even ones by range."""

    def __init__(self, graph: Graph, data: Data, variant: int) -> None:
        self._graph, self._data, self._variant = graph, data, variant

    def of(self, variables: IntArray) -> FloatArray:
        """The (variables, rows, columns) features of some members of a plate, on one scale."""
        spec = self._graph.variables[int(variables[0])]
        if isinstance(spec, Discrete):
            columns = (self._data.codes[variables][..., None] == np.arange(spec.size)).astype(
                np.float64
            )
            return np.asarray(columns - columns.mean(axis=(0, 1)))
        columns = np.array([self._data.values[variable] for variable in variables.tolist()])
        columns -= columns[0, 0]
        columns -= columns.mean(axis=(0, 1))
        spread = np.sqrt((columns**2).mean(axis=(0, 1)))
        if isinstance(spec, Count) or (spec.name in self._spherical and self._variant % 2 == 0):
            spread = np.sqrt(np.mean(spread**2))
        elif self._variant % 2 == 0 and len(spread) > 1:
            # By its standard deviation, a column that is nearly constant would outweigh the rest.
            ranges = np.ptp(columns, axis=(0, 1))
            spread = ranges * np.sqrt(np.mean((spread / np.where(ranges > 0, ranges, 1)) ** 2))
        return np.asarray(columns / np.where(spread > 0, spread, 1.0))

    @cached_property
    def _spherical(self) -> set[str]:
        """The variables with one variance for all their entries, which thus share their units."""
        graph = self._graph
        return {
            factor.scope[-1].name
            for factor, bound in zip(graph.factors, graph.bindings, strict=True)
            for block in (graph.blocks[key] for key, _ in bound.values())
            if (block.set_shape, block.constraint) == ((1,), "nonnegative")
        }
