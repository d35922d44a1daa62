"""Loopy belief propagation."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgm.arguments import count_of, number_below
from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.errors import ImpossibleEvidenceError, UnsupportedError
from pgm.graph.factors import MAX_DERIVED_TABLE
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.approximate import (
    ApproximatePosterior,
    EStep,
    IterativeEngine,
    Layout,
    independent_moments,
)
from pgm.infer.posterior import labelled
from pgm.infer.sampling.starts import check_findings
from pgm.kernels.sampling.neighbourhoods import breadth_first
from pgm.kernels.variational.belief_propagation import Messages, propagate, table_beliefs
from pgm.plan.gibbs_schedule import impossible
from pgm.plan.grounding import Grounding, bounds_of
from pgm.plan.sites import Sites

_DAMPING_WITH_LOOPS = 0.3


class FixedPoint(NamedTuple):
    """Beliefs for all states, each case's Bethe log Z, and the tables' weighted beliefs."""

    beliefs: FloatArray
    log_z: FloatArray
    counts: FloatArray
    iterations: int
    residual: float


class Propagation:
    """Messages over one flat network. Each iteration goes towards the roots and then away."""

    def __init__(self, graph: Graph, data: Data, barren: str, damping: float | None) -> None:
        self.grounding = grounding = Grounding(graph, data, MAX_DERIVED_TABLE, barren)
        reason = "it has a hidden real or count variable, or too many hidden parents for a table"
        grounding.refuse(grounding.linear + grounding.opaque, "Loopy propagation", reason)
        scopes, free = grounding.tables.scopes, np.flatnonzero(grounding.free)
        component, outward = breadth_first(scopes, free)
        self._order = np.concatenate([outward[::-1], outward])
        loops = len(scopes.site) - len(free) - len(outward) + component.max(initial=-1) + 1
        self._damping = _DAMPING_WITH_LOOPS * (loops > 0) if damping is None else damping

    def solve(self, model: Model, max_iter: int, tol: float) -> FixedPoint:
        grounding, sites, net = self.grounding, self.grounding.sites, self.grounding.bind(model)
        check_findings(grounding, net)
        scopes = net.tables.scopes
        start = bounds_of(sites.sizes[scopes.site])
        widest = max((int(np.prod(group.shape)) for group in grounding.tabled), default=1)
        states = sites.sizes.max(initial=1)
        messages = Messages(
            start,
            values=np.zeros(start[-1]),
            totals=np.zeros(sites.slot[-1]),
            joint=np.empty(max(widest, states)),
            fresh=np.empty(5 * states),
            digits=np.zeros(64, dtype=np.int64),
        )
        iterations, residual = 0, np.inf
        while iterations < max_iter and residual > tol:
            residual = propagate(net, messages, self._order, float(self._damping))
            iterations += 1
        beliefs = self._beliefs(messages.totals)
        counts, log_z = np.zeros(len(net.tables.values)), np.zeros(grounding.cases)
        table_beliefs(net, messages, grounding.case_weights, counts, log_z)
        log_z += grounding.entropies(beliefs, 1 - np.diff(scopes.link_start))
        return FixedPoint(beliefs, log_z, counts, iterations, residual)

    def _beliefs(self, totals: FloatArray) -> FloatArray:
        sites = self.grounding.sites
        discrete = np.flatnonzero(sites.sizes)
        starts, sizes = sites.slot[discrete], sites.sizes[discrete]
        top = np.maximum.reduceat(totals, starts)
        for site in discrete[top == -np.inf][:1]:
            raise impossible(self.grounding, site)
        weights = np.exp(totals - np.repeat(top, sizes))
        beliefs = weights / np.repeat(np.add.reduceat(weights, starts), sizes)
        return np.where(
            np.repeat(sites.hidden, sites.sizes), beliefs, sites.indicators(sites.codes)
        )


class LoopyPropagation(IterativeEngine[ApproximatePosterior]):
    """Sum-product messages, passed until they settle. Exact if the hidden variables form a tree.

    `log_evidence` is the Bethe estimate, which is no bound.

    Args:
        damping: The share of the old log message in the new, from 0 to below 1. The default is 0
            on a tree and 0.3 otherwise.
    """

    def __init__(self, model: Model, damping: float | None = None) -> None:
        super().__init__(model)
        self.damping = _checked(damping)

    def _solve(self, data: Data, layout: Layout, max_iter: int, tol: float) -> ApproximatePosterior:
        propagation = Propagation(self.model.graph, data, "keep", self.damping)
        found = propagation.solve(self.model, max_iter, tol)
        complaint = (found.residual > tol) * (
            f"Loopy propagation has not converged: after {found.iterations} iterations, messages "
            f"still move by {found.residual:.3g}. Raise `damping` or `max_iter`, or use pgm.Gibbs."
        )
        return LoopyPosterior(
            propagation.grounding.sites,
            layout,
            found.beliefs,
            found.log_z,
            partial(self._joint, data, layout, max_iter, tol),
            {"iterations": found.iterations, "residual": found.residual},
            complaint,
        )

    def _joint(
        self, data: Data, layout: Layout, max_iter: int, tol: float, numbers: tuple[int, ...]
    ) -> Any:
        """By the chain rule, clamping each variable in turn, which is exact on a tree."""
        variables = [self.model.graph.variables[number] for number in numbers]
        sizes = self.model.graph.variables.sizes[list(numbers)]
        if not sizes.all():
            sites = Sites(self.model.graph, data, prune=False)
            return independent_moments(sites, sites.reals, 0 * sites.reals, numbers, layout)
        if layout != "case":
            raise UnsupportedError("Loopy propagation gives joints for one case. Use `query`.")
        first = np.asarray(self._solve(data, layout, max_iter, tol)[variables[0].name])
        if len(numbers) == 1:
            return first
        table = np.zeros(sizes)
        for state in np.flatnonzero(first):
            codes = data.codes.copy()
            codes[numbers[0]] = state
            with contextlib.suppress(ImpossibleEvidenceError):
                rest = self._joint(replace(data, codes=codes), layout, max_iter, tol, numbers[1:])
                table[state] = first[state] * np.asarray(rest)
        if not table.any():
            raise ImpossibleEvidenceError(f"The evidence leaves {variables[0].name!r} no state.")
        return labelled(table / table.sum(), variables)

    @staticmethod
    def e_step(damping: float | None = None, max_iter: int = 100, tol: float = 1e-6) -> EStep:
        """For `pgm.em(..., e_step=)`. The history is the Bethe estimate."""
        limits = count_of("max_iter", max_iter), number_below("tol", tol)
        return partial(_prepare, _checked(damping), *limits)


class LoopyPosterior(ApproximatePosterior):
    method = "loopy belief propagation"
    log_evidence_kind = "estimate"


def _checked(damping: float | None) -> float | None:
    return None if damping is None else number_below("damping", damping, 1)


def _prepare(damping: float | None, max_iter: int, tol: float, graph: Graph, data: Data) -> Any:
    return partial(_expectations, Propagation(graph, data, "drop", damping), max_iter, tol)


def _expectations(
    propagation: Propagation, max_iter: int, tol: float, model: Model
) -> Expectations:
    grounding, found = propagation.grounding, propagation.solve(model, max_iter, tol)
    estimate = float(found.log_z @ grounding.case_weights)
    return Expectations(estimate, grounding.table_statistics(found.counts), "estimate")
