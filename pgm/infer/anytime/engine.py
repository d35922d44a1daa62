"""The engine for discrete graphs that are too wide for an exact plan."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arguments import generator
from pgm.arrays import IntArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import Evidence, checked_evidence, encode_evidence
from pgm.errors import (
    BudgetError,
    ConvergenceWarning,
    DataError,
    ImpossibleEvidenceError,
    UnsupportedError,
    warn,
)
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Count, Discrete, Plate, Variable
from pgm.infer.anytime.barren import forward_marginals
from pgm.infer.anytime.branching import consistent
from pgm.infer.anytime.maximizing import Maximizing
from pgm.infer.anytime.problem import Problem
from pgm.infer.anytime.progress import Clock, Contest, Progress
from pgm.infer.anytime.results import BoundedEvidence, BoundedExplanation, BoundedPosterior
from pgm.infer.anytime.summing import CONFIDENCE, Summing
from pgm.infer.approximate import checked_model
from pgm.infer.exact.junction_tree import JunctionTree, impossible
from pgm.infer.exact.prepared import Deferred
from pgm.infer.exact.search import as_product, asked_numbers
from pgm.infer.exact.workspace import Workspace
from pgm.lower.evidence import relevant
from pgm.plan.budget import Budget
from pgm.plan.schedule import Goal
from pgm.scopes import NONE, bounds, ranges
from pgm.threads import thread_count

#: With fewer effective draws, their own spread says little about the error.
_FEW_DRAWS = 30


class Anytime:
    """The best answer in the time allowed, with bounds on how far off it can be.

    It stops early once the answer is exact. Ctrl-C returns the best so far.

    Args:
        model: A model in which every hidden variable is discrete.
        max_time: Seconds for each question, not counting the compilation of kernels.
        max_memory: Bytes, or text such as "8GB", beyond a few copies of the model's own tables. The
            default is 60% of what is free.
        n_jobs: Threads; -1 is one for each core.
        callback: Called with `seconds`, `lower_bound` and `upper_bound` in one object, whenever a
            bound moves and twice a second. If it returns true, the best so far is returned.
    """

    def __init__(
        self,
        model: Model,
        *,
        max_time: float = 20.0,
        max_memory: float | str | None = None,
        n_jobs: int | None = 1,
        rng: Seed = None,
        callback: Callable[[Progress], object] | None = None,
    ) -> None:
        self.model, budget = checked_model(model), Budget.of(max_memory, max_time)
        if model.graph.is_slice:
            raise UnsupportedError(
                "This graph is one slice of a sequence. Give Anytime model.unroll(steps)."
            )
        if callback is not None and not callable(callback):
            raise DataError(f"`callback` is a function of one argument, not {callback!r}.")
        self.max_time, self.max_memory, self.callback = budget.time, budget.memory, callback
        self.n_jobs, self._rng = thread_count(n_jobs), generator(rng)
        self._exact = JunctionTree(model, max_memory=self.max_memory, n_jobs=n_jobs)
        self._discrete = np.flatnonzero(model.variables.sizes)

    def __getattr__(self, name: str) -> Any:
        """Other questions go to the junction tree, which answers if the data make them narrow."""
        if name.startswith("_") or not hasattr(JunctionTree, name):
            raise AttributeError(f"'Anytime' object has no attribute {name!r}")
        return getattr(self._exact, name)

    def __repr__(self) -> str:
        return f"<Anytime of {len(self.model.variables)} variables, {self.max_time:g} s>"

    def most_probable(self, evidence: Evidence | None = None) -> BoundedExplanation:
        """The most probable explanation found, with the log of the product of all factors there."""
        return self._explain(self._discrete, evidence, is_whole=True)

    def marginal_map(
        self,
        variables: str | Variable | Plate | Iterable[str | Variable | Plate],
        evidence: Evidence | None = None,
    ) -> BoundedExplanation:
        """The most probable joint state found for some variables, with all others summed out."""
        return self._explain(asked_numbers(self.model.graph, variables), evidence, is_whole=False)

    def log_evidence(self, evidence: Evidence | None = None) -> float:
        """The estimate from `evidence_bounds`. Minus infinity if it is proved impossible."""
        try:
            return self.evidence_bounds(evidence).log_evidence
        except ImpossibleEvidenceError:
            return -math.inf

    def evidence_bounds(self, evidence: Evidence | None = None) -> BoundedEvidence:
        """log P(e), or log Z given e, with its bounds. It is tighter or quicker than `query`."""
        summing = Summing(self._contest(evidence, NONE)[0], Goal.TOTAL)
        return self._sum(summing, evidence)

    def query(self, evidence: Evidence | None = None) -> BoundedPosterior:
        """Every marginal, and log P(e) with its bounds."""
        contest, data, hidden = self._contest(evidence, self._discrete)
        summing, graph = Summing(contest, Goal.MARGINALS), self.model.graph
        probabilities, seen = np.zeros(graph.state_offsets[-1]), self._discrete
        if relevant(graph, data)[hidden].all() or summing.try_exact():
            found = self._sum(summing, evidence)
        else:
            contest, _, hidden = self._contest(evidence, NONE, clock := contest.clock)
            summing, clock.limit = Summing(contest, Goal.MARGINALS, True), 0.75 * self.max_time
            found, clock.limit = self._sum(summing, evidence), self.max_time
            probabilities, draws = forward_marginals(self.model, data, hidden, summing)
            facts = found.diagnostics | _timing(contest) | {"forward_draws": draws}
            found = replace(found, exact=False, diagnostics=facts)
        sizes, problem = graph.variables.sizes[hidden], contest.whole
        own = np.zeros(sizes.sum())
        own[problem.settled] = 1.0
        own[problem.states] = summing.marginals()
        seen = seen[data.codes[seen, 0] >= 0]
        probabilities[graph.state_offsets[seen] + data.codes[seen, 0]] = 1.0
        probabilities[ranges(graph.state_offsets[hidden], sizes)] = own
        joints = (
            Deferred(self._exact.query, dict(checked_evidence(evidence))) if found.exact else None
        )
        return BoundedPosterior(graph, probabilities, found, joints)

    def _contest(
        self, evidence: Evidence | None, asked: IntArray, clock: Clock | None = None
    ) -> tuple[Contest, Data, IntArray]:
        """Also the evidence, and the graph's number for each variable of the whole product."""
        graph = self.model.graph
        data = encode_evidence(graph, evidence)
        for number in np.flatnonzero(graph.variables.sizes == 0).tolist():
            if number not in data.values or np.isnan(data.values[number]).any():
                raise UnsupportedError(
                    f"{graph.variables[number].name!r} is hidden and not discrete, and Anytime "
                    "needs one or the other. Give its value, or use pgm.Gibbs."
                )
        rng = np.random.default_rng(self._rng.integers(1 << 62))
        with (clock := clock or Clock(self.max_time)):
            product, logs, shift, hidden = as_product(self.model, data, asked, Workspace())
            problem = consistent(Problem.of(product, logs, shift))
        if problem is None:
            raise impossible(evidence)
        contest = Contest(problem, clock, self.max_memory, self.n_jobs, rng)
        if not len(problem.sizes):
            contest.offer(problem.constant, problem.settled)
            contest.limit(-math.inf)
        return contest, data, hidden

    def _best(self, contest: Contest, evidence: Evidence | None) -> IntArray:
        if contest.best is not None:
            return contest.best
        if contest.closed:
            raise impossible(evidence)
        raise BudgetError(
            f"No possible assignment was found in {contest.clock.seconds:.3g} seconds, though one "
            f"may exist: the log of the answer is at most {contest.upper:.6g}. Raise max_time "
            "(--max-time) or max_memory."
        )

    def _explain(
        self, asked: IntArray, evidence: Evidence | None, is_whole: bool
    ) -> BoundedExplanation:
        contest, data, hidden = self._contest(evidence, asked)
        graph, maximizing = self.model.graph, Maximizing(contest, ~np.isin(hidden, asked))
        maximizing.run(self.callback)
        kind = "exact" if maximizing.is_exact() else "lower bound"
        codes, starts = data.codes.copy(), bounds(graph.variables.sizes[hidden])
        codes[hidden, 0] = self._best(contest, evidence) - starts[:-1]
        numbers, values = _named(graph, Data(codes, data.values), asked, is_whole)
        return BoundedExplanation(
            values,
            contest.lower,
            numbers,
            upper_bound=contest.upper,
            optimal=contest.closed,
            log_probability_kind=kind,
            diagnostics=_timing(contest),
        )

    def _sum(self, summing: Summing, evidence: Evidence | None) -> BoundedEvidence:
        contest = summing.contest
        summing.run(self.callback)
        self._best(contest, evidence)
        lower, upper, draws = contest.lower, contest.upper, summing.best_draws()
        if contest.closed:
            facts = {"converged": True, **_timing(contest)}
            return BoundedEvidence(lower, lower, upper, lower, 0.0, True, facts)
        estimate, probable, error, effective = lower, lower, upper - lower, 0.0
        if draws is not None:
            # The risk is shared among the proposals, however many there come to be.
            turn = summing.draws.index(draws) + 1
            probable = draws.probable_bound((1 - CONFIDENCE) / turn / (turn + 1))
            estimate, error, effective = draws.log_mean, draws.error, draws.effective
        if effective < _FEW_DRAWS:
            warn(
                f"The estimates rest on {effective:.3g} effective draws, so trust only the bounds: "
                f"the log evidence is between {lower:.6g} and {upper:.6g}. Raise max_time or "
                "max_memory.",
                ConvergenceWarning,
            )
        facts = {"converged": effective >= _FEW_DRAWS, "effective_draws": effective}
        estimate, probable = (min(max(each, lower), upper) for each in (estimate, probable))
        return BoundedEvidence(
            estimate, lower, upper, probable, error, False, facts | _timing(contest)
        )


def _named(
    graph: Graph, data: Data, asked: IntArray, is_whole: bool
) -> tuple[dict[str, int], dict[str, Any]]:
    """By name, the state numbers of `asked`, and the values of those or of all.

    It comes after the time is up, so it makes no object for each member of a plate.
    """
    variables, codes, numbers, values = graph.variables, data.codes[:, 0].tolist(), {}, {}
    listed = np.arange(len(variables)) if is_whole else asked
    owners = np.searchsorted(variables.starts, listed, "right") - 1
    for number, owner in zip(listed.tolist(), owners.tolist(), strict=True):
        group, kind = variables.groups[owner], variables.prototypes[owner]
        name = group.name if group is kind else f"{group.name}[{number - variables.starts[owner]}]"
        if isinstance(kind, Discrete):
            numbers[name], values[name] = codes[number], kind.states[codes[number]]
        else:
            value = data.values[number][0].astype(np.int64 if isinstance(kind, Count) else float)
            values[name] = value[0] if kind.width == 1 else value
    return numbers, values


def _timing(contest: Contest) -> dict[str, Any]:
    return {"seconds": contest.clock.seconds, "compile_seconds": contest.clock.compile_seconds}
