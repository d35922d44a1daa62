"""The runners-up to the most probable explanation, and the best states of some variables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from pgm.data.encoded import Data
from pgm.data.encoding import Evidence, encode_evidence
from pgm.display import format_bytes
from pgm.errors import BudgetError, DataError, ImpossibleEvidenceError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Plate, Variable
from pgm.infer.junction_tree import JunctionTree
from pgm.infer.posterior import Explanation
from pgm.queries.arguments import by_name, discrete_number, engine_for, plate_members
from pgm.queries.buckets import Buckets
from pgm.queries.tables import (
    Schedule,
    known_states,
    posterior_tables,
    schedule,
    sums_early,
    sums_first,
)

#: Taking all sums first is preferred to searching up to this many entries, or this many times the
#: entries of a free order.
_DIRECT_ENTRIES, _DIRECT_RATIO = 2**22, 64
#: Tables up to this size cost little more than the call that makes them.
_BOUND_ENTRIES = 4096
_SECONDS_AN_ENTRY = 3e-8


def k_most_probable(
    engine: JunctionTree | Model, k: int, evidence: Evidence | None = None
) -> list[Explanation]:
    """The `k` most probable states of all discrete variables, the best first.

    There are fewer if fewer are possible. Each assignment includes the evidence, and
    `log_probability` is log p(x, e). Hidden real variables are integrated out. It takes one pass,
    and then time in proportion to k times the number of variables.
    """
    if not isinstance(k, int | np.integer) or k < 1:
        raise DataError(f"k is a whole number from 1 up, not {k!r}.")
    engine = engine_for(engine)
    graph = engine.model.graph
    findings = by_name(graph, evidence)
    data = encode_evidence(graph, findings)
    asked = np.flatnonzero(graph.variables.sizes).tolist()
    tables = posterior_tables(engine, findings, data, asked)
    steps = _affordable(engine, schedule(graph.variables.sizes, [t.scope for t in tables]))
    solutions = list(islice(Buckets(tables, steps.variables, ()).best_first(), k))
    if not solutions:
        raise _impossible()
    reals = {
        name: value
        for name, value in findings.items()
        if graph.variables.number(name) in data.values
    }
    return [
        Explanation(_named(graph, data, asked, states) | reals, value)
        for states, value in solutions
    ]


def marginal_map(
    engine: JunctionTree | Model,
    variables: str | Variable | Plate | Iterable[str | Variable | Plate],
    evidence: Evidence | None = None,
) -> Explanation:
    """The most probable joint state of some discrete variables, with all others summed out.

    `log_probability` is log p(x, e). The answer is exact. If summing first would make large tables
    it is found by branch and bound, which raises `BudgetError` after the engine's `max_time`.
    """
    engine = engine_for(engine)
    graph, sizes = engine.model.graph, engine.model.variables.sizes
    findings = by_name(graph, evidence)
    data = encode_evidence(graph, findings)
    asked = _numbers(graph, variables)
    tables = posterior_tables(engine, findings, data, asked)
    scopes = [table.scope for table in tables]
    summed = set(range(len(sizes))).difference(asked)
    free = _affordable(engine, sums_early(sizes, scopes, summed, _BOUND_ENTRIES))
    direct = sums_first(sizes, scopes, summed, max(_DIRECT_ENTRIES, _DIRECT_RATIO * free.entries))
    if direct and _fits(engine, direct):
        best = next(Buckets(tables, direct.variables, summed).best_first(), None)
    else:
        buckets = Buckets(tables, free.variables, summed)
        try:
            best = buckets.branch_and_bound(sizes.tolist(), engine.max_time or math.inf)
        except TimeoutError:
            raise BudgetError(
                f"The search over {len(asked)} variables did not finish in {engine.max_time:g} "
                "seconds. Raise max_time, or ask about fewer variables."
            ) from None
    if best is None:
        raise _impossible()
    return Explanation(_named(graph, data, asked, best[0]), best[1])


def _numbers(graph: Graph, variables: Any) -> list[int]:
    numbers: list[int] = []
    for key in [variables] if isinstance(variables, str | Variable | Plate) else variables:
        members = plate_members(graph, key)
        for name in [key] if members is None else graph.variables[members.start : members.stop]:
            numbers.append(discrete_number(graph, name, "maximized"))
    if not numbers:
        raise DataError("Name at least one variable to maximize.")
    return numbers


def _named(
    graph: Graph, data: Data, asked: Sequence[int], found: Mapping[int, int]
) -> dict[str, Any]:
    known = known_states(graph, data)
    pairs = ((graph.variables[number], found.get(number, known[number])) for number in asked)
    return {variable.name: variable.states[state] for variable, state in pairs}


def _memory(steps: Schedule) -> float:
    """The messages, and the largest table with its temporaries."""
    return 8 * (steps.entries + 3 * steps.largest)


def _fits(engine: JunctionTree, steps: Schedule) -> bool:
    seconds = _SECONDS_AN_ENTRY * steps.entries
    return bool(_memory(steps) <= engine.max_memory and seconds <= (engine.max_time or math.inf))


def _affordable(engine: JunctionTree, steps: Schedule) -> Schedule:
    if not _fits(engine, steps):
        raise BudgetError(
            f"This search needs tables of {steps.entries:.3g} entries: "
            f"{format_bytes(_memory(steps))}, and about {_SECONDS_AN_ENTRY * steps.entries:.3g} "
            "seconds. Raise max_memory or max_time, or observe more variables."
        )
    return steps


def _impossible() -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(
        "The evidence has probability zero, so nothing explains it. pgm.queries.conflict names "
        "the findings that clash."
    )
