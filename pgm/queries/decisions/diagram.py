"""An influence diagram and its evidence as bare tables, and the checks on its order in time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.encoding import encode_evidence
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.graph.decisions import Decision, Utility
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.queries.arguments import require_model, require_one_case
from pgm.queries.tables import Scope, Table


@dataclass(frozen=True, eq=False)
class Diagram:
    """No table names a variable that is observed already, or that has one state.

    Attributes:
        chances: Conditionals by child, which is last in the scope. Negative keys hold the
            likelihoods of evidence, as if of children that are always observed.
        observes: What each open decision sees, in an order that puts ancestors first.
        remembers: Whether each also sees the earlier decisions, and all that they saw.
    """

    sizes: list[int]
    chances: Mapping[int, Table]
    utilities: list[Table]
    observes: Mapping[int, Scope]
    remembers: bool

    @property
    def structure(self) -> tuple[Any, ...]:
        """All that a plan depends on, within one graph."""
        chances = tuple((child, table.scope) for child, table in self.chances.items())
        utilities = tuple(table.scope for table in self.utilities)
        return chances, utilities, tuple(self.observes.items()), self.remembers

    def one_hot(self, decision: int, choices: Table) -> Table:
        """The conditional that makes these choices."""
        return Table((*choices.scope, decision), np.eye(self.sizes[decision])[choices.values])

    def following(self, policy: Mapping[int, Table]) -> "Diagram":
        """The diagram in which some decisions are chance nodes that make the given choices."""
        return self.with_chances({d: self.one_hot(d, choices) for d, choices in policy.items()})

    def with_chances(self, tables: Mapping[int, Table]) -> "Diagram":
        """The diagram in which some decisions have these conditionals."""
        observes, inherited = dict[int, Scope](), list[int]()
        for decision, seen in self.observes.items():
            if decision not in tables:
                observes[decision], inherited = tuple(dict.fromkeys([*inherited, *seen])), []
            elif self.remembers:
                inherited += [*seen, decision]
        return replace(self, chances={**self.chances, **tables}, observes=observes)

    def ancestors(self, variables: Iterable[int]) -> set[int]:
        """The nodes themselves, and all from which an arc of a conditional leads to them."""
        found = set(waiting := list(variables))
        while waiting:
            if table := self.chances.get(waiting.pop()):
                waiting += (new := set(table.scope) - found)
                found |= new
        return found

    def behind(self, variables: Iterable[int]) -> list[Table]:
        """The tables on which the joint of some variables depends, given the evidence."""
        needed = self.ancestors([*variables, *(node for node in self.chances if node < 0)])
        return [self.chances[node] for node in sorted(needed)]


def lowered(model: Model, evidence: Any, remember: bool) -> Diagram:
    """The diagram, checked. Evidence on a decision says that it has been made."""
    graph, sizes = require_model(model).graph, model.variables.sizes.tolist()
    _require_diagram(graph)
    data = encode_evidence(graph, evidence)
    for number in set(graph.utilities).intersection(data.values):
        name = graph.variables[number].name
        raise DataError(f"The utility {name!r} cannot be evidence. Observe its parents instead.")
    for number in set(graph.decisions).intersection(data.likelihoods):
        raise DataError(f"Give the decision {graph.variables[number].name!r} one option, or none.")
    given = {v: state for v, state in enumerate(data.codes[:, 0].tolist()) if state >= 0}
    known = {v: 0 for v, size in enumerate(sizes) if size == 1} | given
    conditionals, potentials, utilities, observes = model.kept.get(Diagram, lambda: _tables(model))
    if data.values:
        # Imported here, since networkx takes longer to load than a diagram to solve.
        from pgm.queries.decisions.reals import likelihoods

        potentials = [*potentials, *likelihoods(model, data)]
    parents = {child: table.scope[:-1] for child, table in conditionals.items()} | observes
    facts = [*given, *data.likelihoods, *(v for table in potentials for v in table.scope)]
    order = _decision_order(graph, parents, observes.keys() - given.keys(), facts, remember)
    findings = [*potentials, *(Table((v,), own[0]) for v, own in data.likelihoods.items())]
    # A child of one state says nothing of its parents, which may well follow an open decision.
    findings += [own for child, own in conditionals.items() if child in given and sizes[child] > 1]
    chances = {
        child: table.at(known) for child, table in conditionals.items() if child not in known
    }
    chances |= {-1 - number: table.at(known) for number, table in enumerate(findings)}
    seen, inherited = {}, list[int]()
    for decision in [*(d for d in observes if d in given), *order]:
        own = [v for v in observes[decision] if v not in known]
        if decision not in known:
            seen[decision], inherited = tuple(dict.fromkeys([*inherited, *own])), []
        elif remember:
            inherited += own
    return Diagram(sizes, chances, [table.at(known) for table in utilities], seen, remember)


def _require_diagram(graph: Graph) -> None:
    require_one_case(graph, "A diagram is solved as")
    if not graph.utilities:
        raise ModelError(
            "The graph has no utility, so no policy is best. Add one with pgm.utility; "
            "pgm.edit.replace_factor adds it to a model."
        )
    for factor in graph.factors:
        if not all(factor.sizes) and (factor.sizes[-1] or not factor.directed):
            real = factor.scope[factor.sizes.index(0)]
            raise UnsupportedError(
                f"{real.name!r} is not discrete, so in an influence diagram it can have only real "
                f"children, unlike in {factor.name}. Bin it."
            )


def _tables(model: Model) -> tuple[dict[int, Table], list[Table], list[Table], dict[int, Scope]]:
    """The conditionals by child, the potentials, the utilities, and what each decision sees."""
    graph, conditionals, potentials = model.graph, dict[int, Table](), list[Table]()
    utilities, observes = list[Table](), dict[int, Scope]()
    for number, factor in enumerate(graph.factors):
        if isinstance(factor.family, Decision):
            observes |= {row[-1]: tuple(row[:-1]) for row in graph.scopes[number].tolist()}
            continue
        if not (all(factor.sizes) or isinstance(factor.family, Utility)):
            continue
        for table in _copies(model, number):
            if isinstance(factor.family, Utility):
                utilities.append(table)
            elif not factor.directed:
                potentials.append(table)
            elif (child := table.scope[-1]) in conditionals:
                other = conditionals[child]
                scope = (*dict.fromkeys(other.scope[:-1] + table.scope[:-1]), child)
                conditionals[child] = Table(scope, other.over(scope) * table.over(scope))
            else:
                conditionals[child] = table
    joined = {v for table in potentials for v in table.scope}
    for orphan in set(range(len(graph.variables))).difference(conditionals, observes):
        if size := int(graph.variables.sizes[orphan]):
            if size > 1 and orphan not in joined:
                raise ModelError(
                    f"{graph.variables[orphan].name!r} has no distribution. Give it a conditional, "
                    "or make it a decision with pgm.decision."
                )
            conditionals[orphan] = Table((orphan,), np.ones(size))
    # A row that is a rounding error above one would otherwise attract the maximum.
    for child, (scope, values) in conditionals.items():
        conditionals[child] = Table(scope, values / (values @ np.ones((values.shape[-1], 1))))
    return conditionals, potentials, utilities, observes


def _copies(model: Model, number: int) -> Iterator[Table]:
    factor = model.graph.factors[number]
    shape = [size for size in factor.sizes if size]
    values: FloatArray
    if isinstance(factor.family, Utility):
        values = model.sets(number)["values"]
    elif factor.family.has("table_block") and not factor.when:
        values = model.sets(number)[factor.family.table_block()]
    else:
        values = np.exp(model.log_table(number))
    values = values.reshape(-1, *shape)
    for copy, row in enumerate(model.graph.scopes[number].tolist()):
        yield Table(tuple(row[: len(shape)]), values[copy % len(values), ...])


def _decision_order(
    graph: Graph, parents: Mapping[int, Scope], open_: set[int], facts: list[int], remember: bool
) -> list[int]:
    """The open decisions, ancestors first. No fact may follow one, nor, with memory, two tie."""
    order, latest = list[int](), dict[int, int]()
    follows = {}
    for variable in graph.order.tolist():
        latest[variable] = max([latest[parent] for parent in parents.get(variable, ())], default=-1)
        if variable in open_:
            follows[variable], latest[variable] = latest[variable], len(order)
            order.append(variable)
    for fact in facts:
        if latest[fact] >= 0:
            name, decision = (graph.variables[v].name for v in (fact, order[latest[fact]]))
            raise DataError(
                f"{name!r} lies after the open decision {decision!r}, so nothing can be known of "
                f"it yet. Give {decision!r} as evidence too, or leave {name!r} out."
            )
    for place, pair in enumerate(pairwise(order) if remember else ()):
        if follows[pair[1]] != place:
            first, second = (graph.variables[v].name for v in pair)
            raise ModelError(
                f"The decisions {first!r} and {second!r} have no order: no path leads from one to "
                "the other. Let the later one observe the earlier, or solve with `remember=False`."
            )
    return order
