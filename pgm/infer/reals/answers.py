"""Posteriors that say how they were approximated, and how well."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.graph.graph import Graph
from pgm.infer.grouped import TableBeliefs
from pgm.infer.marginal import Marginal, RealMarginal
from pgm.infer.posterior import SequencePosterior, of_rows
from pgm.infer.reals.method import Beliefs, Evidence
from pgm.lower.network import Network
from pgm.lower.plates import Plates
from pgm.scopes import bounds, ranges


class ApproximatePosterior(SequencePosterior):
    """For sequences, `log_evidence` is the sum of `log_evidences`."""

    log_evidence_kind = "estimate"
    _evidence: Evidence

    @property
    def converged(self) -> bool:
        return not self._evidence.doubt

    @property
    def diagnostics(self) -> dict[str, Any]:
        return {"error": self.error} | ({"mean_error": self.mean_error} if self.mean_error else {})

    @property
    def mean_error(self) -> float | None:
        """If draws made them, about the largest standard error of a mean, as a share of its sd."""
        size = self._evidence.effective_size
        return None if self.exact or size is None else size**-0.5

    @cached_property
    def error(self) -> Any:
        """That of `log_evidence`: a bound for quadrature, and a standard error otherwise.

        A particle filter finds it by running 15 more times, when it is first asked.
        """
        each, total = self._evidence.errors()
        return each if np.ndim(self.log_evidence) else total


@dataclass
class WithQuantiles:
    """Some beliefs, with the quantiles of others that are made only if those are asked for."""

    beliefs: Beliefs
    make_others: Callable[[], Beliefs | None]

    @cached_property
    def _others(self) -> Beliefs | None:
        return self.make_others()

    def probabilities(self) -> FloatArray:
        return self.beliefs.probabilities()

    def joint(self, variables: tuple[int, ...]) -> Marginal:
        return self.beliefs.joint(variables)

    def moments(self, entries: IntArray) -> RealMarginal:
        return replace(self.beliefs.moments(entries), quantiles=partial(self._quantiles, entries))

    def _quantiles(self, entries: IntArray, levels: list[float]) -> list[FloatArray]:
        own = (self._others or self.beliefs).moments(entries)
        ends = own.quantiles(levels) if own.quantiles else None
        return ends or [own.mean + NormalDist().inv_cdf(level) * own.sd for level in levels]


def answer(
    graph: Graph,
    evidence: Evidence,
    beliefs: Beliefs,
    rows: int | slice,
    steps: bool = True,
    plates: Plates | None = None,
) -> ApproximatePosterior:
    """The posterior of one row or of some, which may be `steps` or a long table's."""
    resolve: Any = of_rows(partial(_resolved, graph, beliefs), rows)
    states = beliefs.probabilities()
    if plates:
        resolve = TableBeliefs(plates, states[:, 0], partial(_each, plates.graph, beliefs))
        states = resolve.probabilities()
    logs = float(evidence.logs.sum()) if steps or isinstance(rows, int) else evidence.logs
    found = ApproximatePosterior(graph, states[:, rows], evidence.logs, resolve)
    found.log_evidence, found._evidence = logs, evidence
    found.exact, found.method = not evidence.method, evidence.method or "nothing approximated"
    return found


def _resolved(
    graph: Graph, beliefs: Beliefs, variables: tuple[int, ...]
) -> Marginal | RealMarginal:
    if graph.variables.sizes[variables[0]]:
        return beliefs.joint(variables)
    widths, own = Network.of(graph).widths, list(variables)
    return beliefs.moments(ranges(bounds(widths)[own], widths[own])[None])


def _each(graph: Graph, beliefs: Beliefs, variables: range) -> RealMarginal:
    firsts = bounds(Network.of(graph).widths)
    entries = np.arange(firsts[variables.start], firsts[variables.stop])
    return beliefs.moments(entries.reshape(len(variables), -1))
