"""Filtering one step at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.data.encoding import Evidence, encode_evidence
from pgm.errors import DataError, ImpossibleEvidenceError, ModelError, UnsupportedError
from pgm.graph.model import Model
from pgm.infer.exact.beliefs import RowBeliefs
from pgm.infer.exact.cases import solve_cases
from pgm.infer.exact.factor_terms import require_marginals
from pgm.infer.exact.gaussian.stepper import Stepper, StepPosterior
from pgm.infer.exact.gaussian.streaming import Message, find_bundles, newest_terms
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.prepared import Deferred, Prepared
from pgm.infer.exact.recursions.chains import solve_chain
from pgm.infer.exact.run import Run, Solved, Want
from pgm.infer.exact.workspace import Workspace
from pgm.infer.posterior import Lookup, Posterior, of_rows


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
        self._workspace = Workspace()
        self._recent = Data(np.empty((len(model.variables), 0), np.int32))
        self._discrete: FloatArray | None = None
        self._gaussian: dict[int, Sequence[Message]] = {}
        self._message: Message | None = None
        self._prepared, self._lookup = Prepared(model, self._workspace), Lookup()

    def __repr__(self) -> str:
        return f"<OnlineFilter after {self.steps} steps, log evidence {self.log_evidence:.6g}>"

    def update(self, evidence: Evidence | None = None) -> Posterior:
        """Take the next step. With no evidence it predicts; an error leaves the filter as it was.

        The result's `log_evidence` is that of all steps so far.
        """
        graph, before = self.model.graph, self._discrete
        if before is not None and self.steps > graph.lag and type(evidence) is dict:
            findings, message = {**evidence}, before.copy()
            if found := self._prepared.answer(findings, message):
                resolve = Deferred(_again, self.model, self._recent, before, findings)
                self._discrete, self.steps = message, self.steps + 1
                self.log_evidence += found[1]
                return Posterior(graph, found[0], self.log_evidence, resolve, self._lookup)
        stepper = Stepper.of(graph)
        if stepper is None:
            return self._update(evidence)
        segment, values = stepper.advance(self.model, self.steps, evidence, self._message)
        self._count(segment.log_densities.item())
        self._message = segment.message
        return StepPosterior(stepper, segment, values, self.log_evidence)

    def _count(self, log_density: float) -> None:
        if log_density == -np.inf:
            raise ImpossibleEvidenceError(
                f"The evidence of step {self.steps} is impossible after the steps before it. "
                "Correct it, or skip the step with update({})."
            )
        self.steps += 1
        self.log_evidence += log_density

    def _update(self, evidence: Evidence | None) -> Posterior:
        graph, model, incoming = self.model.graph, self.model, self._discrete
        rows = self._recent.followed_by(self._with_constants(encode_evidence(graph, evidence)))
        window, last = replace(rows, lengths=np.array([rows.rows])), slice(rows.rows - 1, rows.rows)
        step = ExactPass(graph, window, self._workspace, general=True, reads=False)
        run = Run(step.rows, model, Want.FILTERED)

        def solve(probe: tuple[int, ...] = ()) -> tuple[Solved, FloatArray | None]:
            chunk = step.chunk(last, terms, probe)
            require_marginals(chunk.terms)
            if step.step.is_empty:
                return solve_cases(run, chunk), None
            (solved,), message = solve_chain(run, [chunk], lambda solved: solved, incoming)
            return solved, message

        try:
            terms, carriers = newest_terms(step.setting, find_bundles(graph), self._gaussian)
            solved, message = solve()
        except UnsupportedError as error:
            raise type(error)(f"At step {self.steps}, here row {rows.rows - 1}: {error}") from None
        self._count(float(solved.log_rows[0]))

        def joint(variables: tuple[int, ...]) -> FloatArray:
            probed = solve(variables)[0]
            return [*probed.posteriors()][-1][2].reshape(1, *graph.variables.sizes[list(variables)])

        bound = {term: part for term, part, _ in solved.posteriors()}
        self._gaussian = {number: bound[term].messages for number, term in carriers.items()}
        # One row beyond the longest lag keeps later steps apart from every starting one.
        recent = rows.cases(max(rows.rows - graph.lag - 1, 0), rows.rows)
        self._recent, self._discrete = replace(recent, likelihoods={}), message
        resolve = of_rows(RowBeliefs(step.setting, step.step, [solved], True, joint).resolve, 0)
        marginals = np.minimum(solved.inputs.marginals[:, 0], 1.0)
        return Posterior(graph, marginals, self.log_evidence, resolve)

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


def _again(model: Model, recent: Data, message: FloatArray, evidence: Evidence) -> Posterior:
    """A step that was prepared, by the general pass."""
    earlier = OnlineFilter(model)
    earlier._recent, earlier._discrete = recent, message
    return earlier._update(evidence)
