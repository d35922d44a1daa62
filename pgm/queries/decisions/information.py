"""What an observation is worth before a decision, and which test to run next."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import entr

from pgm.data.columns import name_of
from pgm.display import Summarized, Summary
from pgm.errors import DataError
from pgm.graph.decisions import listed
from pgm.graph.model import Model
from pgm.graph.variables import Variable
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.queries.arguments import discrete_number, require_model
from pgm.queries.decisions.diagram import Diagram, lowered
from pgm.queries.decisions.policy import optimizer_for, solved


@dataclass(frozen=True, repr=False, eq=False)
class Ranking(Summarized, Mapping[str, float]):
    """Each test's value less its cost, by name, the largest first."""

    title: str
    gains: Mapping[str, float]
    costs: Mapping[str, float]

    def __getitem__(self, name: str) -> float:
        return self.gains[name] - self.costs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.gains, key=lambda name: -self[name]))

    def __len__(self) -> int:
        return len(self.gains)

    def summary(self) -> Summary:
        rows = ((name, self.gains[name], self.costs[name], self[name]) for name in self)
        return Summary(self.title, ["test", "value", "cost", "net"], rows)


def value_of_information(
    model: Model, variable: Any, before: Any, evidence: Any = None, *, remember: bool = True
) -> float:
    """The rise in the best expected utility if `variable` is seen before the decision `before`."""
    (value,) = rank_tests(model, [variable], evidence, before=before, remember=remember).values()
    return value


def rank_tests(
    model: Model,
    tests: Mapping[Any, float] | Iterable[Any],
    evidence: Any = None,
    *,
    before: Any = None,
    faults: Any = None,
    remember: bool = True,
) -> Ranking:
    """What each test alone is worth, net of its cost. Give `before` or `faults`.

    Args:
        tests: The cost of observing each variable, or just the variables.
        before: A decision. A test's value is then its `value_of_information`.
        faults: Discrete variables. A test's value is then the expected fall in their joint
            entropy, in nats, and the costs are in nats too.
    """
    if (before is None) == (faults is None):
        raise DataError("Give either `before`, a decision, or `faults`, the variables to diagnose.")
    require_model(model)
    given = tests.items() if hasattr(tests, "items") else ((test, 0.0) for test in _several(tests))
    costs = {}
    for test, cost in given:
        if not (isinstance(cost, Real) and math.isfinite(cost)):
            raise DataError(f"The cost of {name_of(test)!r} is a finite number, not {cost!r}.")
        costs[model.variables[discrete_number(model.graph, test, "a test")].name] = float(cost)
    if faults is not None:
        names = [*dict.fromkeys(map(name_of, _several(faults)))]
        title = f"Information about {', '.join(names)}, in nats"
        return Ranking(title, _about_faults(model, costs, names, evidence), costs)
    diagram, decision = lowered(model, evidence, remember), model.variables.number(before)
    if decision not in diagram.observes:
        raise DataError(
            f"{name_of(before)!r} is not an open decision with several options. Choose from "
            f"{listed(model.graph, diagram.observes) or 'a diagram that has one'}."
        )
    informed = {name: _informed(model, diagram, name, decision) for name in costs}
    optimizer = optimizer_for(model, 60.0, None)
    base = solved(optimizer, diagram).value
    gains = {name: max(solved(optimizer, own).value - base, 0.0) for name, own in informed.items()}
    return Ranking(f"Value of information before {name_of(before)}", gains, costs)


def _several(variables: Any) -> list[Any]:
    return [variables] if isinstance(variables, str | Variable) else list(variables)


def _informed(model: Model, diagram: Diagram, name: str, decision: int) -> Diagram:
    """The diagram in which the decision also sees the named variable."""
    test = model.variables.number(name)
    if test not in diagram.chances and test not in diagram.observes:
        return diagram
    order, past, waiting = list(diagram.observes), set[int](), [test]
    while waiting:
        new = diagram.ancestors(waiting) - past
        past |= new
        waiting = [v for d in new & diagram.observes.keys() for v in diagram.observes[d]]
    if decision in past:
        chosen = model.variables[decision].name
        raise DataError(
            f"{name!r} lies after the decision {chosen!r}, so it cannot be seen before it. Ask "
            "about a cause of it, or about a later decision."
        )
    # Without memory, the new arc may put decisions before this one that had no order with it.
    order.sort(key=lambda d: d not in past)
    observes = {d: diagram.observes[d] for d in order}
    observes[decision] = tuple(dict.fromkeys([*observes[decision], test]))
    return replace(diagram, observes=observes)


def _about_faults(
    model: Model, tests: Iterable[str], faults: list[str], evidence: Any
) -> dict[str, float]:
    if not faults:
        raise DataError("`faults` is empty. Name the variables to diagnose.")
    for name in faults:
        discrete_number(model.graph, name, "a fault")
    posterior = JunctionTree(model).query(evidence)

    def entropy(*names: str) -> float:
        return float(entr(np.asarray(posterior[tuple(dict.fromkeys(names))])).sum())

    doubt = entropy(*faults)
    return {test: max(doubt + entropy(test) - entropy(*faults, test), 0.0) for test in tests}
