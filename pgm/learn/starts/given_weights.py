"""A guess at a hidden real value whose units are fixed by weights that the graph gives."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.closed_form import by_row
from pgm.graph.graph import Graph


class GivenWeights:
    """Reads `values`, which holds the observed variables and those guessed so far."""

    def __init__(self, graph: Graph, values: Mapping[int, FloatArray]) -> None:
        self._graph, self._values = graph, values
        self._given: dict[int, tuple[FloatArray, FloatArray, list[int]]] = {}

    def inverted(self, links: Iterable[tuple[int, int, int]]) -> FloatArray | None:
        """The values that best explain a hidden variable's children; None if no weight is given.

        Each link is a factor, the variable's position in its scope, and the child.
        """
        graph, loadings, targets = self._graph, [], []
        for number, position, child in links:
            factor = graph.factors[number]
            if child not in self._values:
                continue
            if not factor.family.has("linear_gaussian"):
                continue
            mean, weights, bounds = self._given_line(number)
            at = position - len(factor.switches)
            own = weights[:, bounds[at] : bounds[at + 1]]
            known = np.isfinite(own).all(axis=1) & own.any(axis=1)
            seen = self._values[child]
            if any(v.name == factor.scope[-1].name for v in factor.scope[:-1]):
                # A child that follows its own past shows its other parents in its steps.
                seen = np.diff(seen, axis=0, prepend=seen[:1])
            loadings.append(own[known])
            targets.append((seen - np.where(np.isnan(mean), seen.mean(axis=0), mean))[:, known])
        if not sum(map(len, loadings)):
            return None
        return np.asarray(np.hstack(targets) @ np.linalg.pinv(np.vstack(loadings)).T)

    def _given_line(self, number: int) -> tuple[FloatArray, FloatArray, list[int]]:
        """A factor's first mean and weights, NaN if not given, and each input's columns there."""
        if number not in self._given:
            graph, factor = self._graph, self._graph.factors[number]
            blocks = {name: graph.blocks[key] for name, (key, _) in graph.bindings[number].items()}
            given = {
                n: by_row(b, np.nan if b.value is None else b.value)[:1] for n, b in blocks.items()
            }
            mean, weights, _ = factor.family.linear_gaussian(given)
            widths = (spec.width for spec in factor.signature.inputs)
            self._given[number] = mean[0], weights[0], list(accumulate(widths, initial=0))
        return self._given[number]
