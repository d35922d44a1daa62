"""The best policy of an influence diagram, and what follows from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import numpy as np

from pgm.data.encoding import by_name
from pgm.display import Summarized, Summary
from pgm.errors import (
    BudgetError,
    ConvergenceWarning,
    DataError,
    UnknownNameError,
    nearest_names,
    warn,
)
from pgm.families.table import Table as TableFamily
from pgm.graph.decisions import Decision, Utility
from pgm.graph.factors import conditional
from pgm.graph.model import Model
from pgm.graph.rewriting import keyed
from pgm.infer.exact.workspace import Workspace
from pgm.infer.marginal import Marginal
from pgm.plan.budget import Budget
from pgm.queries.decisions.diagram import Diagram, lowered
from pgm.queries.decisions.search import Optimizer, Solution
from pgm.queries.rewriting import rebuilt
from pgm.queries.tables import Table, marginal

#: The tables that add up the utilities may have this many entries in all.
_MAX_ADDITIONS = 1 << 25

T = TypeVar("T")


class Policy(Marginal):
    """A decision's conditional: an axis for each observation that matters, then its options.

    The chosen option has a one, and the others zeros.
    """

    __slots__ = ()

    def choice(self, evidence: Mapping[str, Any] | None = None) -> str:
        """The option to take, given the states of the observations. Other findings are ignored."""
        *seen, decision = self.variables
        evidence = {getattr(key, "name", key): state for key, state in (evidence or {}).items()}
        for variable in (v for v in seen if v.name not in evidence):
            raise DataError(
                f"The choice of {decision.name!r} depends on {variable.name!r}. Give it."
            )
        situation = tuple(variable.index(evidence[variable.name]) for variable in seen)
        return self.states[int(np.asarray(self)[situation].argmax())]

    def rules(self) -> Iterator[tuple[str, ...]]:
        """Each joint state of the observations, followed by the option to take."""
        situations = product(*(variable.states for variable in self.variables[:-1]))
        for states, option in zip(situations, np.asarray(self).argmax(axis=-1).flat, strict=True):
            yield (*states, self.states[option])

    def _summary(self) -> Summary | None:
        names = [variable.name for variable in getattr(self, "variables", ())]
        return Summary(f"Policy of {names[-1]!r}", names, self.rules()) if names else None


class ByDecision(Mapping[str, T]):
    """A value for each open decision, by name, which is worked out when it is first read."""

    def __init__(self, numbers: Mapping[str, int], make: Callable[[int], T]) -> None:
        self._numbers, self._make, self._made = numbers, make, dict[str, T]()

    def __getitem__(self, key: Any) -> T:
        if (name := getattr(key, "name", key)) not in self._numbers:
            hint = nearest_names(str(name), self._numbers) if self._numbers else ""
            raise UnknownNameError(f"{name!r} is not an open decision. {hint}")
        if name not in self._made:
            self._made[name] = self._make(self._numbers[name])
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        return repr(dict(self))


class Strategy(Summarized):
    """The answer of `best_policy`.

    Attributes:
        expected_utility: That of the policy, given the evidence.
        optimal: False only if a search ran out of time.
        upper_bound: No policy has a higher expected utility.
        policy: A `Policy` for each open decision, in their order.
        options: For each open decision and option, the expected utility of taking that option
            whatever is yet to be seen, while the other decisions make the best of it.
    """

    def __init__(
        self, model: Model, evidence: Any, diagram: Diagram, optimizer: Optimizer, found: Solution
    ) -> None:
        self._source, self._diagram, self._optimizer = model, diagram, optimizer
        graph, self._choices, known = model.graph, found.policy, by_name(model.graph, evidence)
        self.expected_utility, self.upper_bound = found.value, found.bound
        self.optimal = found.bound == found.value
        names = {number: graph.variables[number].name for number in graph.decisions}
        for number in names.keys() - found.policy.keys():
            state = (
                graph.variables[number].index(known[names[number]])
                if diagram.sizes[number] > 1
                else 0
            )
            self._choices[number] = Table((), np.array(state))
        numbers = {
            names[d]: d for d in graph.order.tolist() if d in names and names[d] not in known
        }
        self.policy = ByDecision(numbers, self._policy)
        self.options = ByDecision(numbers, self._options)

    @cached_property
    def _first_seen(self) -> dict[int, int]:
        listed = (v for d, seen in self._diagram.observes.items() for v in (*seen, d))
        return {variable: place for place, variable in enumerate(dict.fromkeys(listed))}

    def _policy(self, decision: int) -> Policy:
        """What it recalls comes first, in the order in which that was seen."""
        choices, diagram = self._choices[decision], self._diagram
        own = diagram.observes.get(decision, ())
        recalled = sorted(set(choices.scope) - set(own), key=self._first_seen.__getitem__)
        scope = (*recalled, *(v for v in own if v in choices.scope))
        table = diagram.one_hot(decision, Table(scope, choices.over(scope)))
        policy = table.values.view(Policy)
        policy.variables = tuple(self._source.variables[v] for v in table.scope)
        return policy

    def _options(self, decision: int) -> dict[str, float]:
        states, diagram = self._source.variables[decision].states, self._diagram
        if len(states) == 1:
            return {states[0]: self.expected_utility}
        forced = (diagram.following({decision: Table((), np.array(k))}) for k in range(len(states)))
        return {s: solved(self._optimizer, d).value for s, d in zip(states, forced, strict=True)}

    @cached_property
    def distribution(self) -> dict[float, float]:
        """The probability of each total utility that can occur, from the lowest total up."""
        diagram, space = self._diagram, self._optimizer.space
        plain = diagram.following({d: self._choices[d] for d in diagram.observes})
        tables = plain.behind(v for table in plain.utilities for v in table.scope)
        totals, earlier, room = np.zeros(1), len(plain.sizes), _MAX_ADDITIONS
        for table in plain.utilities:
            chances = marginal(plain.behind(table.scope), table.scope, space)
            levels, level = np.unique(table.values[chances > 0], return_inverse=True)
            is_level = np.zeros((*chances.shape, len(levels)))
            is_level[chances > 0] = np.eye(len(levels))[level]
            sums, total = _merged(np.add.outer(totals, levels))
            if (room := room - total.size * len(sums) - is_level.size) < 0:
                raise BudgetError(
                    "The total utility has too many values to list. Round the utilities, or draw "
                    "cases from the policy's model with pgm.sample."
                )
            tables.append(Table((*table.scope, earlier + 1), is_level))
            tables.append(
                Table((earlier, earlier + 1, earlier + 2), total[..., None] == range(len(sums)))
            )
            totals, earlier = sums, earlier + 2
        chances = marginal(tables, (earlier,), space)
        return dict(zip(totals[chances > 0].tolist(), chances[chances > 0].tolist(), strict=True))

    @cached_property
    def model(self) -> Model:
        """The plain model in which the decisions follow the policy. It has no utilities.

        It does not hold the evidence, so give that to its queries again.
        """
        graph, variables = self._source.graph, self._source.variables
        factors = [
            keyed(graph, number, self._source.parameters)
            for number, factor in enumerate(graph.factors)
            if not isinstance(factor.family, Decision | Utility)
        ]
        for decision in graph.decisions:
            policy = self._policy(decision)
            *seen, child = policy.variables
            factors.append(conditional(child, TableFamily(np.asarray(policy)), switch=seen))
        return Model(rebuilt(graph, factors, without={variables[n].name for n in graph.utilities}))

    def summary(self) -> Summary:
        title = f"Expected utility {self.expected_utility:.8g}"
        if not self.optimal:
            title += f", not proved the best; no policy passes {self.upper_bound:.8g}"
        return Summary(title, ["decision", "given", "choose"], self._lines())

    def _lines(self) -> Iterator[Sequence[str]]:
        for name, policy in self.policy.items():
            for *states, option in policy.rules():
                given = (f"{v.name}={s}" for v, s in zip(policy.variables, states, strict=False))
                yield name, ", ".join(given), option


def _merged(sums: Any) -> tuple[Any, Any]:
    """The values that differ by more than rounding, and the number of each sum among them."""
    values, inverse = np.unique(sums, return_inverse=True)
    is_new = np.diff(values, prepend=-np.inf) > 1e-13 * np.abs(values).max()
    return values[is_new], (np.cumsum(is_new) - 1)[inverse].reshape(sums.shape)


def optimizer_for(
    model: Model, max_time: float | None, max_memory: float | str | None
) -> Optimizer:
    budget = Budget.of(max_memory, max_time)
    # A short search must still be able to run each of its plans.
    space = Workspace(Budget(budget.memory, max(budget.time, Budget.time)))
    return Optimizer(model.graph.kept, space, budget.time)


def solved(optimizer: Optimizer, diagram: Diagram) -> Solution:
    """The solution, with a warning unless it is proved the best."""
    try:
        found = optimizer.solve(diagram)
    except BudgetError as error:
        remedy = "Let the decisions observe less"
        remedy += ", or solve with `remember=False`" * diagram.remembers
        raise BudgetError(
            f"The diagram is too large to solve. {str(error).partition(' Raise these')[0]} "
            f"{remedy}, or raise `max_memory`."
        ) from None
    if found.bound > found.value:
        warn(
            f"The search ran out of time. The best policy found has expected utility "
            f"{found.value:.8g}, and none has more than {found.bound:.8g}. Raise `max_time`.",
            ConvergenceWarning,
        )
    return found


def best_policy(
    model: Model,
    evidence: Any = None,
    remember: bool = True,
    *,
    max_time: float | None = 60.0,
    max_memory: float | str | None = None,
) -> Strategy:
    """The policy with the highest expected total utility. Of tied options it takes the first.

    Args:
        evidence: What is known before any open decision, and the decisions that have been made.
        remember: Whether a decision also sees the earlier ones and all that they saw. If not, it
            sees only what it `observes`, and the optimum may need a search.
        max_time: Seconds for that search. Then it returns the best policy found, and warns.
        max_memory: As for `JunctionTree`.
    """
    diagram = lowered(model, evidence, remember)
    optimizer = optimizer_for(model, max_time, max_memory)
    return Strategy(model, evidence, diagram, optimizer, solved(optimizer, diagram))
