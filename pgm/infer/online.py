"""Filtering one step at a time."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.encoded import Data, relevant
from pgm.data.encoding import Evidence, encode_evidence
from pgm.errors import DataError, ImpossibleEvidenceError, ModelError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.factor_terms import factor_terms, require_marginals, sort_factors
from pgm.infer.gaussian.streaming import Message, find_bundles, newest_terms
from pgm.infer.posterior import Posterior, of_rows
from pgm.infer.row_beliefs import RowBeliefs
from pgm.infer.row_programs import Chunk, RowPrograms, Want
from pgm.infer.sweeps import Solved, Sweep
from pgm.infer.terms import Setting, Term
from pgm.plan.budget import Budget
from pgm.plan.rows import RowStructure


class OnlineFilter:
    """The posterior of each step given the steps so far, in constant memory.

    It keeps the latest messages, and as many rows as the graph's longest lag. `copy.copy` forks
    it, and it pickles.

    Attributes:
        steps: How many steps it has taken.
        log_evidence: The log probability of all their evidence.
    """

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"OnlineFilter needs a pgm.Model, not a {type(model).__name__}.")
        self.model, self.steps, self.log_evidence = model, 0, 0.0
        self._bundles = find_bundles(model.graph)
        self._pass = _StepPass(model.graph)
        self._recent = self._pass.setting.data
        self._discrete: FloatArray | None = None
        self._gaussian: dict[int, Sequence[Message]] = {}

    def __repr__(self) -> str:
        return f"<OnlineFilter after {self.steps} steps, log evidence {self.log_evidence:.6g}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pass"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pass=_StepPass(state["model"].graph))

    def update(self, evidence: Evidence | None = None) -> Posterior:
        """Take the next step. With no evidence it predicts; an error leaves the filter as it was.

        The result's `log_evidence` is that of all steps so far.
        """
        graph, model, incoming = self.model.graph, self.model, self._discrete
        rows = self._recent.followed_by(self._with_constants(encode_evidence(graph, evidence)))
        step = self._pass.over(replace(rows, lengths=np.array([rows.rows])))
        try:
            terms, carriers = newest_terms(step.setting, self._bundles, self._gaussian)
            solved, message = step.solve(model, terms, incoming)
        except UnsupportedError as error:
            raise type(error)(f"At step {self.steps}, here row {rows.rows - 1}: {error}") from None
        if solved.log_rows[0] == -np.inf:
            raise ImpossibleEvidenceError(
                f"The evidence of step {self.steps} is impossible after the steps before it. "
                "Correct it, or skip the step with update({})."
            )

        def joint(variables: tuple[int, ...]) -> FloatArray:
            probed = step.solve(model, terms, incoming, variables)[0]
            return [*probed.posteriors()][-1][2].reshape(1, *graph.variables.sizes[list(variables)])

        bound = {term: part for term, part, _ in solved.posteriors()}
        self._gaussian = {number: bound[term].messages for number, term in carriers.items()}
        # One row beyond the longest lag keeps later steps apart from every starting one.
        recent = rows.cases(max(rows.rows - graph.lag - 1, 0), rows.rows)
        self._recent, self._discrete = replace(recent, likelihoods={}), message
        self.steps += 1
        self.log_evidence += float(solved.log_rows[0])
        resolve = of_rows(RowBeliefs(step.setting, [solved], True, joint).resolve, 0)
        return Posterior(graph, solved.feed.marginals[:, 0], self.log_evidence, resolve)

    def _with_constants(self, row: Data) -> Data:
        """The row, with the constant numbers that the first step gave."""
        values, variables = dict(row.values), self.model.variables
        for variable in {*values, *self._recent.values} if self.steps else ():
            if not variables[variable].constant:
                continue
            unknown = np.full((1, variables[variable].width), np.nan)
            known = self._recent.values.get(variable, unknown)[-1:]
            given = values.get(variable, unknown)
            if ((given != known) & ~np.isnan(given)).any():
                raise DataError(
                    f"{variables[variable].name!r} is constant, but step {self.steps} gives it a "
                    "new value. Give it at the first step, or use filter_sequence."
                )
            values[variable] = known
        return replace(row, values=values)


class _StepPass:
    """The discrete program of a step in which anything may be missing, compiled once."""

    def __init__(self, graph: Graph) -> None:
        given = np.zeros(len(graph.variables), dtype=bool)
        data = Data(np.empty((len(given), 0), np.int32))
        self.setting = Setting(graph, data, given, relevant(graph, data), Budget.of(None))
        fixed, self._varying = sort_factors(graph, given)
        structure = RowStructure(graph, fixed, given, self.setting.needed)
        self._programs = RowPrograms(self.setting, structure)

    def over(self, data: Data) -> "_StepPass":
        """This pass for the last row of `data`. Compiled programs are shared."""
        step = copy.copy(self)
        step._programs = copy.copy(self._programs)
        needed = relevant(self.setting.graph, data)
        step.setting = step._programs.setting = replace(self.setting, data=data, needed=needed)
        return step

    def solve(
        self,
        model: Model,
        gaussian_terms: Sequence[Term],
        message: FloatArray | None,
        probe: tuple[int, ...] = (),
    ) -> tuple[Solved, FloatArray | None]:
        """The last row, filtered from the log `message` before it, and the message after it."""
        rows = slice(self.setting.data.rows - 1, self.setting.data.rows)
        terms = [*gaussian_terms, *factor_terms(self.setting, self._varying, rows, probe)]
        require_marginals(terms)
        sweep, chunk = (
            Sweep(self._programs, model, Want.FILTERED),
            Chunk(rows, terms, model.variables.sizes),
        )
        return sweep.chain([chunk], lambda solved: solved, message)[0], sweep.message
