"""Loopy belief propagation."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgm.arguments import count_of, number_below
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
from pgm.infer.marginal import labelled
from pgm.infer.variational.messages import Propagation
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.sites import Sites


class LoopyPropagation(IterativeEngine[ApproximatePosterior]):
    """Sum-product messages, passed until they settle. Exact if the hidden variables form a tree.

    `log_evidence` is the Bethe estimate, which is no bound.

    Args:
        damping: The share of the old message in the new, from 0 to below 1. The default is 0
            on a tree and 0.3 otherwise.
    """

    _kept: tuple[Grounding, Propagation] | None = None

    def __init__(self, model: Model, damping: float | None = None) -> None:
        super().__init__(model)
        self.damping = _checked(damping)

    def __getstate__(self) -> dict[str, Any]:
        """Without the last evidence."""
        return {**vars(self), "_kept": None}

    def _lowered(self, data: Data) -> tuple[Grounding, Propagation]:
        """The last call's plan serves again if the same variables are observed."""
        last, propagation = self._kept or (None, None)
        grounding = Grounding.of(self.model.graph, data, MAX_DERIVED_TABLE, "keep", last)
        if propagation is None or propagation.scopes is not grounding.tables.scopes:
            propagation = Propagation(grounding)
        self._kept = kept = grounding, propagation
        return kept

    def _solve(self, data: Data, layout: Layout, max_iter: int, tol: float) -> ApproximatePosterior:
        grounding, propagation = self._lowered(data)
        found = propagation.solve(grounding, self.model, self.damping, max_iter, tol)
        complaint = (found.residual > tol) * (
            f"Loopy propagation has not converged: after {found.iterations} iterations, messages "
            f"still move by {found.residual:.3g}. Raise `damping` or `max_iter`, or use pgm.Gibbs."
        )
        return LoopyPosterior(
            grounding.sites,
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
    grounding = Grounding(graph, data, MAX_DERIVED_TABLE, "drop")
    return partial(_expectations, grounding, Propagation(grounding), (damping, max_iter, tol))


def _expectations(
    grounding: Grounding,
    propagation: Propagation,
    limits: tuple[float | None, int, float],
    model: Model,
) -> Expectations:
    found = propagation.solve(grounding, model, *limits, counted=True)
    assert found.counts is not None
    estimate = float(found.log_z @ grounding.case_weights)
    return Expectations(estimate, grounding.table_statistics(found.counts), "estimate")
