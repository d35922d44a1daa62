"""Backward induction, as sums and maxima for the planner.

A decision's *stage* sums out what it cannot see and maximizes over its options, which replaces its
utilities by one over what it sees. Stages that build on each other are one product, and one plan.

Products cannot add, so each utility sits between two binary *selectors*: whether some utility has
been multiplied in before it, and after. The last selector then has the probability in state 0, and
the probability times the expected utility in state 1. Utilities are shifted to start from zero.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import ImpossibleEvidenceError
from pgm.infer.exact.workspace import Workspace
from pgm.queries.decisions.diagram import Diagram
from pgm.queries.tables import Elimination, Scope, Table

#: Options are tied if they differ by less than this share of the best one's gains and losses.
_TIE = 1e-13


class Requisite(NamedTuple):
    """The nodes whose tables matter, the hidden variables among them, and the observed ones."""

    nodes: list[int]
    hidden: list[int]
    observed: list[int]


@dataclass
class _Run:
    """Stages in one product. `result` is the number of the utility that stands for them."""

    nodes: dict[int, None] = field(default_factory=dict)
    utilities: list[int] = field(default_factory=list)
    stages: dict[int, int] = field(default_factory=dict)
    chosen: set[int] = field(default_factory=set)
    result: int = -1


class Induction:
    """The plans that solve every diagram of one structure, as far as stages can.

    Args:
        signed: Shifting loses small utilities beside a vast one. Instead, run each stage alone on
            the gains and on the losses, and compare its options afterwards.

    Attributes:
        open: The decisions that rely on each other's policies, and the observations that matter
            to each. With memory there are none.
        entries: The size of the plans' tables.
    """

    def __init__(self, diagram: Diagram, signed: bool = False) -> None:
        self._sizes, self._remembers, self._signed = diagram.sizes, diagram.remembers, signed
        self._scopes = [table.scope for table in diagram.utilities]
        self._parents = {n: t.scope[: -1 if n >= 0 else None] for n, t in diagram.chances.items()}
        self.open = dict(diagram.observes)
        self._children, self._holders = defaultdict[int, list[int]](list), defaultdict(list)
        for node, parents in (self._parents | ({} if self._remembers else self.open)).items():
            for parent in parents:
                self._children[parent].append(node)
        for number, scope in enumerate(self._scopes):
            for variable in scope:
                self._holders[variable].append(number)
        self._waiting, self._gone = set(range(len(self._scopes))), set[int]()
        self._runs, self._idle = list[_Run](), list[int]()
        self._known = {v for d, seen in self.open.items() for v in (*seen, d)}
        self._news, earlier = {}, set[int]()
        for decision, seen in self.open.items():
            self._news[decision] = {*seen, decision} - earlier
            earlier |= self._news[decision]
        while [d for d in reversed(list(self.open)) if self._attempt(d)]:
            pass
        if not self.open:
            utilities = sorted(self._waiting)
            findings = [node for node in self._parents if node < 0]
            self._add(None, utilities, self._requisite(utilities, lambda v: False, findings))
        self._plans = [self._plan(run, diagram) for run in self._runs]

    @property
    def entries(self) -> float:
        return sum(plan.planner.order.entries for plan in self._plans)

    def _attempt(self, decision: int) -> bool:
        """Make its stage, or drop observations that cannot matter. False if neither is possible."""
        after, waiting = {decision}, [decision]
        while waiting:
            new = [n for n in self._next(waiting.pop()) if n not in after]
            after.update(new)
            waiting += new
        utilities = sorted({u for v in after for u in self._holders[v] if u in self._waiting})
        seen = self.open[decision]
        known = self._known if self._remembers else {*seen, decision}
        # Arcs into the decision say what it sees, and carry no dependence.
        self.open[decision] = ()
        found = self._requisite(utilities, known.__contains__)
        found = found._replace(nodes=[node for node in found.nodes if node != decision])
        if any(node in self.open for node in found.nodes):
            self.open[decision] = tuple(v for v in seen if v in found.observed)
            return self.open[decision] != seen
        del self.open[decision]
        self._gone |= after
        self._known -= self._news[decision]
        if utilities:
            self._add(decision, utilities, found)
        else:
            self._idle.append(decision)
        return True

    def _next(self, variable: int) -> list[int]:
        """Its children, less those that are solved or have stopped observing it."""
        return [
            child
            for child in self._children[variable]
            if child not in self._gone and (child not in self.open or variable in self.open[child])
        ]

    def _requisite(
        self, utilities: list[int], is_known: Callable[[int], bool], findings: Iterable[int] = ()
    ) -> Requisite:
        """What the utilities' expectation depends on, by Shachter's Bayes ball."""
        nodes, observed, below = dict[int, None](), dict[int, None](), set[int]()
        visits = [(v, True) for u in utilities for v in self._scopes[u]]
        visits += [(node, False) for node in findings]
        while visits:
            node, from_child = visits.pop()
            known = node < 0 or is_known(node)
            if known and node >= 0:
                observed[node] = None
            if known != from_child and node not in nodes:
                nodes[node] = None
                parents = self.open[node] if node in self.open else self._parents[node]
                visits += [(parent, True) for parent in parents]
            if not known and node not in below:
                below.add(node)
                visits += [(child, False) for child in self._next(node)]
        return Requisite([*nodes], [n for n in nodes if n >= 0 and n not in observed], [*observed])

    def _add(self, decision: int | None, utilities: list[int], found: Requisite) -> None:
        """A stage joins the last run, unless it needs a variable that the run has eliminated."""
        self._waiting.difference_update(utilities)
        run = self._runs[-1] if self._runs else _Run()
        own = [u for u in utilities if u != run.result]
        named = [v for u in own for v in self._scopes[u]] + found.observed
        named += [v for n in found.nodes if n not in run.nodes for v in (n, *self._parents[n])]
        if self._signed or run.result not in utilities or not run.stages.keys().isdisjoint(named):
            self._runs.append(run := _Run())
            own = utilities
        stage, selector = 2 * len(run.chosen), len(self._sizes) + len(run.utilities)
        selectors = range(selector - bool(run.utilities), selector + len(own) - 1)
        for variable in (*found.hidden, *selectors):
            run.stages.setdefault(variable, stage)
        run.nodes |= dict.fromkeys(found.nodes)
        run.utilities += own
        if decision is not None:
            run.stages[decision] = stage + 1
            run.chosen.add(decision)
        run.result = len(self._scopes)
        self._scopes.append(tuple(v for v in found.observed if v != decision))
        self._waiting.add(run.result)
        for variable in self._scopes[-1]:
            self._holders[variable].append(run.result)

    def _plan(self, run: _Run, diagram: Diagram) -> Elimination:
        selectors = range(len(self._sizes), len(self._sizes) + len(run.utilities))
        scopes: list[Scope] = [diagram.chances[node].scope for node in run.nodes]
        for at, number in enumerate(run.utilities):
            scopes.append((*selectors[max(at - 1, 0) : at + 1], *self._scopes[number]))
        sizes = {v: 2 if v in selectors else self._sizes[v] for scope in scopes for v in scope}
        kept = (selectors[-1], *self._scopes[run.result])
        if self._signed:
            return Elimination(sizes, scopes, (*kept, *run.chosen))
        return Elimination(sizes, scopes, kept, run.stages, run.chosen)

    def solve(self, diagram: Diagram, space: Workspace) -> tuple[dict[int, Table], Diagram]:
        """The best choices of the decisions that are not `open`, and the diagram of the others.

        If there are no others, that has one utility: the expected total.
        """
        utilities = dict(enumerate(diagram.utilities))
        policy = {decision: Table((), np.array(0)) for decision in self._idle}
        for run, plan in zip(self._runs, self._plans, strict=True):
            own = [utilities.pop(number).values for number in run.utilities]
            tables, scope = [diagram.chances[n].values for n in run.nodes], self._scopes[run.result]
            if self._signed:
                gains, losses = (
                    _expected(plan, tables, [(sign * values).clip(0) for values in own], space)[0]
                    for sign in (1, -1)
                )
                expected = gains - losses
                for decision in run.chosen:
                    least = (expected - _TIE * (gains + losses)).max(axis=-1, keepdims=True)
                    policy[decision] = Table(scope, (expected >= least).argmax(axis=-1))
                    expected = expected.max(axis=-1)
            else:
                lows = [values.min() for values in own]
                shifted = [values - low for values, low in zip(own, lows, strict=True)]
                expected, best = _expected(plan, tables, shifted, space)
                expected, policy = expected + sum(lows), policy | best
            utilities[run.result] = Table(scope, np.asarray(expected))
        chances = {n: table for n, table in diagram.chances.items() if n not in self._gone}
        rest = replace(
            diagram, chances=chances, utilities=[*utilities.values()], observes=self.open
        )
        return policy, rest

    def value(self, diagram: Diagram, space: Workspace) -> tuple[dict[int, Table], float]:
        """The best choices and their expected utility, where no decision is `open`."""
        policy, rest = self.solve(diagram, space)
        return policy, float(rest.utilities[0].values)


def _expected(
    plan: Elimination, tables: list[FloatArray], utilities: list[FloatArray], space: Workspace
) -> tuple[FloatArray, dict[int, Table]]:
    """The expected sum of non-negative utilities given the kept variables, and the best choices."""
    selected = [*map(_selected, utilities)]
    logs, best = plan.run([*tables, selected[0][0], *selected[1:]], space)
    possible = logs[0] > -np.inf
    if not possible.any():
        raise ImpossibleEvidenceError(
            "The evidence is impossible: it has probability zero under every policy. Check the "
            "findings against each other."
        )
    # Only where the selector, which is numbered last, is 1 are the options told apart.
    best = {decision: choices.at({max(choices.scope): 1}) for decision, choices in best.items()}
    return np.exp(logs[1] - np.where(possible, logs[0], 0.0)), best


def _selected(values: FloatArray) -> FloatArray:
    """A utility's table over the selectors before and after it."""
    table = np.ones((2, 2, *values.shape))
    table[0, 1], table[1, 0] = values, 0.0
    return table
