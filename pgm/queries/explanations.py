"""The runners-up to the most probable explanation, and the best states of some variables."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import IntArray
from pgm.data.encoded import Data
from pgm.data.encoding import by_name
from pgm.data.rows import Rows
from pgm.errors import DataError, ImpossibleEvidenceError
from pgm.graph.model import Model
from pgm.graph.registry import Variables
from pgm.graph.variables import Plate, Variable
from pgm.infer.anytime.engine import Anytime
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.infer.exact.search import asked_numbers, best_states
from pgm.infer.frames import Columns
from pgm.infer.posterior import Explanation
from pgm.queries.arguments import encoded, engine_for


def k_most_probable(
    engine: JunctionTree | Model, k: int, evidence: Any = None, *, lengths: Any = None
) -> list[Explanation]:
    """The `k` most probable states of all discrete variables, the best first.

    There are fewer if fewer are possible. Each assignment includes the evidence, and
    `log_probability` is log p(x, e). Hidden real variables are integrated out. It takes one pass,
    and then time in proportion to k times the number of variables. For a slice graph, `evidence` is
    a frame with a row for each step, and the answers are paths.
    """
    if not isinstance(k, int | np.integer) or k < 1:
        raise DataError(f"k is a whole number from 1 up, not {k!r}.")
    engine = engine_for(engine)
    graph = engine.model.graph
    data = encoded(graph, evidence, lengths)
    found = _explanations(engine, data, np.flatnonzero(graph.variables.sizes), k, evidence)
    for name, value in {} if graph.is_slice else by_name(graph, evidence).items():
        for explanation in found if graph.variables.number(name) in data.values else ():
            explanation.assignment[name] = value
    return found


def marginal_map(
    engine: JunctionTree | Anytime | Model,
    variables: str | Variable | Plate | Iterable[str | Variable | Plate],
    evidence: Any = None,
    *,
    lengths: Any = None,
) -> Explanation:
    """The most probable joint state of some discrete variables, with all others summed out.

    `log_probability` is log p(x, e). The answer is exact. If summing first would make large tables
    it is found by branch and bound, which raises `BudgetError` after the engine's `max_time`. For a
    slice graph, `evidence` is a frame with a row for each step, and the answer is a path. An
    `Anytime` engine gives its best so far instead.
    """
    if isinstance(engine, Anytime):
        return engine.marginal_map(variables, evidence)
    engine = engine_for(engine)
    graph = engine.model.graph
    data = encoded(graph, evidence, lengths)
    return _explanations(engine, data, asked_numbers(graph, variables), 1, evidence)[0]


class _Path(Explanation):
    """Naming each step's state would take a quarter of the time, so that waits until it is read."""

    state_numbers: dict[str, Any]
    _variables: Variables
    _rows: Rows

    @cached_property
    def assignment(self) -> Columns:
        found = _named(self._variables, self.state_numbers, 1)
        found.rows = self._rows
        return found


def _named(variables: Variables, numbers: dict[str, Any], axes: int) -> Columns:
    states: Any = (variables[name] for name in numbers)
    names = {v.name: np.array(v.states, dtype=object)[numbers[v.name]] for v in states}
    return Columns(names, variables, axes)


def _explanations(
    engine: JunctionTree, data: Data, asked: IntArray, k: int, evidence: Any
) -> list[Explanation]:
    graph = engine.model.graph
    ranked = best_states(engine.model, data, asked, k, engine.workspace)
    if not ranked:
        raise ImpossibleEvidenceError(
            "The evidence has probability zero, so nothing explains it. pgm.queries.conflict names "
            "the findings that clash."
        )
    names, found = [graph.variables[number].name for number in asked.tolist()], list[Explanation]()
    for value, states in ranked:
        numbers = dict(zip(names, states if graph.is_slice else states[:, 0], strict=True))
        if graph.is_slice:
            found.append(path := object.__new__(_Path))
            vars(path).update(log_probability=value, state_numbers=numbers)
            vars(path).update(_variables=graph.variables, _rows=Rows.of(evidence))
        else:
            found.append(Explanation(dict(_named(graph.variables, numbers, 0)), value, numbers))
    return found
