"""Posteriors that say how they were approximated, and how well."""

from functools import partial
from typing import Any

import numpy as np

from pgm.graph.graph import Graph
from pgm.infer.grouped import TableBeliefs
from pgm.infer.marginal import Marginal, RealMarginal
from pgm.infer.posterior import SequencePosterior, of_rows
from pgm.infer.reals.method import Beliefs, Evidence
from pgm.lower.network import Network
from pgm.lower.plates import Plates


class ApproximatePosterior(SequencePosterior):
    """For sequences, `log_evidence` is the sum of `log_evidences`."""

    log_evidence_kind = "estimate"
    _evidence: Evidence

    @property
    def converged(self) -> bool:
        return not self._evidence.doubt

    @property
    def diagnostics(self) -> dict[str, Any]:
        return {"error": self.error}

    @property
    def error(self) -> Any:
        """That of `log_evidence`: a bound for quadrature, and a standard error otherwise.

        A particle filter finds it by running 15 more times, when it is first asked.
        """
        each, total = self._evidence.errors()
        return each if np.ndim(self.log_evidence) else total


def answer(
    graph: Graph,
    evidence: Evidence,
    beliefs: Beliefs,
    rows: int | slice,
    steps: bool,
    plates: Plates | None,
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


def _firsts(graph: Graph) -> Any:
    return np.concatenate([[0], np.cumsum(Network.of(graph).widths)])


def _resolved(
    graph: Graph, beliefs: Beliefs, variables: tuple[int, ...]
) -> Marginal | RealMarginal:
    if graph.variables.sizes[variables[0]]:
        return beliefs.joint(variables)
    firsts = _firsts(graph)
    return beliefs.moments(np.concatenate([np.arange(*firsts[v : v + 2]) for v in variables])[None])


def _each(graph: Graph, beliefs: Beliefs, variables: range) -> RealMarginal:
    firsts = _firsts(graph)
    entries = np.arange(firsts[variables.start], firsts[variables.stop])
    return beliefs.moments(entries.reshape(len(variables), -1))
