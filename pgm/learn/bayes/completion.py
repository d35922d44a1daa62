"""The sampler's E-step: the statistics of one joint draw of all that is hidden."""

import math
from dataclasses import replace

import numpy as np

from pgm.data.encoded import Data
from pgm.errors import DataError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Batch, Counts, Expectations, Rows, Statistics
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace
from pgm.infer.normalization import case_weights, take_cases
from pgm.lower.evidence import relevant


def _is_complete(graph: Graph, data: Data) -> bool:
    """Whether every gap can be left out, since nothing observed depends on it."""
    whole = data.codes >= 0
    for number, value in data.values.items():
        whole[number] = ~np.isnan(value).any(axis=1)
    return not data.likelihoods and bool((whole | ~relevant(graph, data)).all())


class Completion:
    """Draws by the junction tree. A gap on which nothing observed depends is left out."""

    def __init__(
        self, workspace: Workspace, rng: np.random.Generator, graph: Graph, data: Data
    ) -> None:
        self._graph, self._rng = graph, rng
        self._known: Expectations | None = None
        self._is_complete = _is_complete(graph, data)
        if data.weights is not None and not self._is_complete:
            weights = case_weights(data)
            if (weights != np.rint(weights)).any():
                raise DataError(
                    "To draw hidden values, each case is repeated as often as its weight says, so "
                    "`weights` must be whole numbers. Round them, or use pgm.variational_bayes."
                )
            cases = np.arange(len(weights)).repeat(weights.astype(np.int64))
            data = replace(take_cases(data, cases), weights=None)
        self._pass, needed = ExactPass(graph, data, workspace), relevant(graph, data)
        self._lines, weights = {}, np.ones(data.rows) if data.weights is None else data.weights
        for number, scopes in enumerate(graph.scopes if not self._is_complete else ()):
            during = data.during(graph.spans[number], slice(data.rows))
            lines = np.flatnonzero(needed[scopes[:, -1]] & during)
            self._lines[number] = lines, weights[lines % data.rows]

    def __call__(self, model: Model) -> Expectations:
        if self._is_complete:
            self._known = self._known or self._pass.expectations(model)
            return self._known
        filled = self._pass.complete(model, 1, self._rng)[1]
        found = {n: self._counted(n, filled) for n, own in self._lines.items() if len(own[0])}
        return Expectations(0.0, found, "estimate")

    def _counted(self, number: int, data: Data) -> Statistics:
        factor, (lines, weights) = self._graph.factors[number], self._lines[number]
        scope = zip(self._graph.scopes[number].T, factor.scope, factor.sizes, strict=True)
        columns = [
            data.lines(own, v.lag, slice(0, data.rows), 0 if size else v.width)[lines]
            for own, v, size in scope
        ]
        split = len(factor.sizes) if factor.is_table else len(factor.switches)
        places = lines // data.rows * (not factor.shared)
        for size, codes in zip(factor.sizes[:split], columns, strict=False):
            places = places * size + codes
        if factor.is_table:
            shape = (factor.parameter_copies, *factor.sizes)
            return Counts(
                np.bincount(places, weights, math.prod(shape)).astype(float).reshape(shape)
            )
        x = factor.design(columns[split:-1], len(lines))
        kept = factor.applies.take(places, mode="wrap") if factor.when else slice(None)
        return Rows((Batch(places[kept], columns[-1][kept], x[kept], weights[kept]),))
