"""The best policy of any diagram: backward induction, then branch and bound where that stops."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray
from pgm.infer.exact.workspace import Workspace
from pgm.queries.decisions.diagram import Diagram
from pgm.queries.decisions.induction import Induction
from pgm.queries.tables import Table, log_marginal
from pgm.threads import Recent

#: A bound that remembers is the tighter, and is used while its tables have this many entries.
_BOUND_ENTRIES = 1 << 17
#: Policies are tried in one pass, with no bounds, once that has this many entries.
_BATCH_ENTRIES = 1 << 18
#: Values closer than this share of their scale are tied, so rounding opens no branch.
_TIE = 1e-13
#: The range may be this many times the smallest utility, and this many times the answer.
_MAX_SPAN, _MAX_CANCELLING = 1e9, 1e3


class Solution(NamedTuple):
    """Each decision's choices, their expected utility, and a bound on that of any policy."""

    policy: dict[int, Table]
    value: float
    bound: float


class Optimizer:
    """Solves the diagrams of one graph, whose plans it keeps, in `seconds` of search."""

    def __init__(self, kept: Recent[Any], space: Workspace, seconds: float) -> None:
        self._plans: Recent[Induction] = kept.get(Induction, lambda: Recent(8))
        self.space, self._seconds = space, seconds

    def solve(self, diagram: Diagram) -> Solution:
        """The quick way errs by rounding at the utilities' range, so that must not be vast."""
        flat = np.concatenate([table.values for table in diagram.utilities], axis=None)
        span = _span(diagram)
        if span <= _MAX_SPAN * np.abs(flat).min(where=flat != 0, initial=np.inf):
            found = self._solve(diagram, signed=False)
            if span <= _MAX_CANCELLING * abs(found.value):
                return _rounded(found, span)
        return self._solve(diagram, signed=True)

    def _solve(self, diagram: Diagram, signed: bool) -> Solution:
        induction = self._plans.get((diagram.structure, signed), lambda: Induction(diagram, signed))
        policy, rest = induction.solve(diagram, self.space)
        if not rest.observes:
            value = float(rest.utilities[0].values)
            return Solution(policy, value, value)
        found = _Search(rest, signed, self.space, time.monotonic() + self._seconds).run()
        return found._replace(policy=policy | found.policy)


def _span(diagram: Diagram) -> float:
    return float(sum(table.values.max() - table.values.min() for table in diagram.utilities))


def _rounded(found: Solution, scale: float) -> Solution:
    """Without the digits that shifting the utilities has spoilt, so that zero comes out as zero."""
    if not scale:
        return found
    digits = 14 - math.floor(math.log10(scale))
    return Solution(
        found.policy, round(found.value, digits) + 0.0, round(found.bound, digits) + 0.0
    )


class _Branch(NamedTuple):
    """The policies that are settled, and the options that the next decision still has."""

    bound: float
    settled: dict[int, Table]
    allowed: BoolArray
    #: The situations in which it has not chosen yet, the likeliest last.
    situations: list[int]


class _Search:
    """Settles a decision's policy one situation at a time, first for those with fewest policies.

    The bound lets the open decisions see more than they do, which backward induction can solve.
    """

    def __init__(self, diagram: Diagram, signed: bool, space: Workspace, deadline: float) -> None:
        self._diagram, self._space, self._deadline = diagram, space, deadline
        sizes, seen = diagram.sizes, diagram.observes
        self._order = sorted(
            seen, key=lambda d: math.prod(sizes[v] for v in seen[d]) * math.log(sizes[d])
        )
        self._random = {d: Table((d,), np.full(sizes[d], 1 / sizes[d])) for d in seen}
        self._range = _span(diagram) or 1.0
        self._signed = signed
        self._plans: dict[Any, Induction] = {}
        self._best = self._local_optimum()

    def _plan(self, key: Any, diagram: Diagram) -> Induction:
        if key not in self._plans:
            self._plans[key] = Induction(diagram, self._signed)
        return self._plans[key]

    def _local_optimum(self) -> Solution:
        """Improve one decision at a time, from random choices (Lauritzen and Nilsson, 2001)."""
        diagram, policy, value = self._diagram, dict[int, Table](), -math.inf
        tables = dict(self._random)
        while True:
            before = value
            for decision in reversed(list(diagram.observes)):
                del tables[decision]
                alone = diagram.with_chances(tables)
                found, value = self._plan(alone.structure, alone).value(alone, self._space)
                policy |= found
                tables[decision] = diagram.one_hot(decision, found[decision])
            if not self._passes(value, before) or time.monotonic() > self._deadline:
                return Solution(policy, value, value)

    def run(self) -> Solution:
        pending = [*self._next_decision({}, math.inf)]
        while pending and time.monotonic() < self._deadline:
            branch = pending.pop()
            if self._is_promising(branch):
                pending += sorted(self._children(branch), key=lambda child: child.bound)
        bounds = [branch.bound for branch in pending if self._is_promising(branch)]
        return self._best._replace(bound=max([self._best.value, *bounds]))

    def _is_promising(self, branch: _Branch) -> bool:
        return self._passes(branch.bound, self._best.value)

    def _passes(self, value: float, other: float) -> bool:
        return value - other > _TIE * (abs(value) + self._range * (not self._signed))

    def _next_decision(self, settled: dict[int, Table], bound: float) -> Iterator[_Branch]:
        """The branch that opens the next decision, unless the rest can be solved outright."""
        diagram, decision = self._diagram.following(settled), self._order[len(settled)]
        exact = self._plan(("exact", len(settled)), diagram)
        if not exact.open:
            policy, value = exact.value(diagram, self._space)
            if self._passes(value, self._best.value):
                self._best = Solution(settled | policy, value, value)
            return
        seen = diagram.observes[decision]
        plain = diagram.with_chances({d: self._random[d] for d in diagram.observes})
        logs = log_marginal(plain.behind(seen), seen, self._space).ravel()
        allowed = np.ones((len(logs), diagram.sizes[decision]), dtype=bool)
        situations = np.argsort(logs, kind="stable")[np.count_nonzero(logs == -np.inf) :].tolist()
        bound = self._bound(settled, allowed) if bound == math.inf else bound
        yield _Branch(bound, settled, allowed, situations)

    def _children(self, branch: _Branch) -> Iterator[_Branch]:
        _, settled, allowed, situations = branch
        decision = self._order[len(settled)]
        seen = self._diagram.observes[decision]
        choices = allowed.argmax(axis=1).reshape([self._diagram.sizes[v] for v in seen])
        chosen = settled | {decision: Table(seen, choices)}
        if not situations:
            yield from self._next_decision(chosen, branch.bound)
            return
        rest = self._plan(("exact", len(chosen)), self._diagram.following(chosen))
        if not rest.open and allowed.shape[1] ** len(situations) <= _BATCH_ENTRIES / rest.entries:
            self._try_all(settled, decision, chosen[decision], situations)
            return
        for option in np.eye(allowed.shape[1], dtype=bool):
            own = allowed.copy()
            own[situations[-1]] = option
            yield _Branch(
                min(self._bound(settled, own), branch.bound), settled, own, situations[:-1]
            )

    def _try_all(
        self, settled: dict[int, Table], decision: int, choices: Table, situations: list[int]
    ) -> None:
        """Which of its remaining policies to follow is one more decision, seen by the others."""
        sizes, which = self._diagram.sizes, len(self._diagram.sizes)
        endings = np.indices([sizes[decision]] * len(situations)).reshape(len(situations), -1)
        every = np.tile(choices.values.ravel(), (endings.shape[1], 1))
        every[:, situations] = endings.T
        table = Table((which, *choices.scope), every.reshape(-1, *choices.values.shape))
        diagram = self._diagram.following(settled | {decision: table})
        observes = {which: (), **{d: (*seen, which) for d, seen in diagram.observes.items()}}
        diagram = replace(diagram, sizes=[*sizes, len(every)], observes=observes)
        policy, value = self._plan((decision, len(every)), diagram).value(diagram, self._space)
        if self._passes(value, self._best.value):
            best = int(policy.pop(which).values)
            policy = {d: own.at({which: best}) for d, own in (policy | {decision: table}).items()}
            self._best = Solution(settled | policy, value, value)

    def _bound(self, settled: dict[int, Table], allowed: BoolArray) -> float:
        """Options that are not allowed cost more than any policy could gain."""
        diagram, decision = self._diagram.following(settled), self._order[len(settled)]
        scope = (*diagram.observes[decision], decision)
        penalty = np.where(allowed, 0.0, -2 * self._range).reshape(
            [diagram.sizes[v] for v in scope]
        )
        utilities = [*diagram.utilities, Table(scope, penalty)]
        relaxed, key = (
            replace(diagram, utilities=utilities, remembers=True),
            ("bound", len(settled)),
        )
        if key not in self._plans and self._plan(key, relaxed).entries > _BOUND_ENTRIES:
            # Seeing the whole past, a decision needs only its last state.
            past = {d: tuple(diagram.ancestors(seen)) for d, seen in diagram.observes.items()}
            informed = Induction(replace(relaxed, observes=past), self._signed)
            self._plans[key] = min(self._plans[key], informed, key=lambda plan: plan.entries)
        return self._plans[key].value(relaxed, self._space)[1]
