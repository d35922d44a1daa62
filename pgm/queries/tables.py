"""A posterior as log tables over its hidden discrete variables, and orders to eliminate them."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pgm.arrays import BoolArray, FloatArray, IntArray, safe_log
from pgm.data.encoded import Data, relevant
from pgm.data.encoding import Evidence
from pgm.graph.graph import Graph, Instance
from pgm.graph.model import Model
from pgm.infer.junction_tree import JunctionTree
from pgm.structure.ordering import Order, find_order

Scope = tuple[int, ...]


class LogTable(NamedTuple):
    scope: Scope
    values: FloatArray


def posterior_tables(
    engine: JunctionTree, evidence: Evidence, data: Data, asked: Sequence[int]
) -> list[LogTable]:
    """Tables that add up to log p(x, e), where x has `asked` and what bears on it or the evidence.

    `data` is the encoded evidence. No table has an axis for an observed or one-state variable.
    """
    model, graph = engine.model, engine.model.graph
    marked = data.codes.copy()
    marked[list(asked)] = 0
    needed = relevant(graph, replace(data, codes=marked))[:, 0]
    instances = [
        instance
        for instance in graph.instances()
        if not graph.factors[instance.factor].directed or needed[instance.variables[-1]]
    ]
    states = known_states(graph, data)
    if not all(graph.factors[instance.factor].is_table for instance in instances):
        return _from_posterior(engine, evidence, data, instances, needed)
    # Every variable gets a table, for one that is in no factor still has states to count.
    modelled = {i.variables[-1] for i in graph.instances() if graph.factors[i.factor].directed}
    free = [v for v in np.flatnonzero(graph.variables.sizes).tolist() if v not in modelled]
    tables = [LogTable((v,), np.zeros(graph.variables.sizes[v])) for v in free]
    tables += [LogTable((v,), safe_log(weights[0])) for v, weights in data.likelihoods.items()]
    return [_sliced(table, states) for table in [*tables, *_factor_tables(model, instances)]]


def known_states(graph: Graph, data: Data) -> IntArray:
    """Each variable's state if it is observed or has only one, and otherwise -1."""
    return np.where(graph.variables.sizes == 1, 0, data.codes[:, 0])


def _factor_tables(model: Model, instances: list[Instance]) -> list[LogTable]:
    logs = {factor: model.log_table(factor) for factor in {i.factor for i in instances}}
    return [LogTable(i.variables, logs[i.factor][i.copy % len(logs[i.factor])]) for i in instances]


def _sliced(table: LogTable, states: IntArray) -> LogTable:
    index = tuple(slice(None) if states[v] < 0 else states[v] for v in table.scope)
    return LogTable(tuple(v for v in table.scope if states[v] < 0), np.asarray(table.values[index]))


def _from_posterior(
    engine: JunctionTree,
    evidence: Evidence,
    data: Data,
    instances: list[Instance],
    needed: BoolArray,
) -> list[LogTable]:
    """The chain rule over the engine's joint posteriors, which integrate out the real variables."""
    graph = engine.model.graph
    sizes, hidden = graph.variables.sizes, known_states(graph, data) < 0
    for variable, value in data.values.items():
        hidden[variable] = np.isnan(value).any()
    scopes = [tuple(v for v in instance.variables if hidden[v]) for instance in instances]
    scopes += [(v,) for v in np.flatnonzero(hidden & needed).tolist()]
    reals = set(np.flatnonzero(sizes == 0).tolist())
    scopes = [boundary for boundary, _ in grouped(scopes, reals)]
    order, numbers = order_for(sizes, scopes)

    posterior = engine.query(evidence)
    tables = [LogTable((), np.array(posterior.log_evidence))]
    for clique in order.step_cliques:
        scope = tuple(numbers[variable] for variable in clique)
        joint = np.asarray(posterior[tuple(graph.variables[v].name for v in scope)])
        rest = joint.sum(axis=0)
        tables.append(LogTable(scope, safe_log(joint / np.where(rest > 0, rest, 1.0))))
    return tables


def grouped(scopes: Sequence[Scope], inner: Collection[int]) -> list[tuple[Scope, list[Scope]]]:
    """The groups of scopes that `inner` variables link, each after its other variables.

    Eliminating a group's inner variables leaves one table over those others.
    """
    links = DisjointSet(range(len(scopes)))
    first_holder: dict[int, int] = {}
    for number, scope in enumerate(scopes):
        for variable in scope:
            if variable in inner:
                links.merge(number, first_holder.setdefault(variable, number))
    groups = [[scopes[number] for number in sorted(subset)] for subset in links.subsets()]
    return [(tuple(v for v in _members(group) if v not in inner), group) for group in groups]


def _members(scopes: Iterable[Scope]) -> list[int]:
    return sorted({variable for scope in scopes for variable in scope})


def order_for(
    sizes: IntArray, scopes: Sequence[Scope], keep: Scope = ()
) -> tuple[Order, list[int]]:
    """An order of just the variables in `scopes`, renumbered, and their numbers in the graph."""
    numbers = _members(scopes)
    local = {number: rank for rank, number in enumerate(numbers)}
    renumbered = [[local[variable] for variable in scope] for scope in scopes]
    return find_order(sizes[numbers], renumbered, keep=[local[v] for v in keep]), numbers


class Schedule(NamedTuple):
    """Variables in the order of elimination, and the summed and largest sizes of the cliques."""

    variables: list[int]
    entries: float
    largest: float


def schedule(sizes: IntArray, scopes: Sequence[Scope], keep: Scope = ()) -> Schedule:
    return _scheduled(*order_for(sizes, scopes, keep))


def _scheduled(order: Order, numbers: list[int]) -> Schedule:
    return Schedule([numbers[v] for v in order.variables], order.entries, order.largest)


def sums_first(
    sizes: IntArray, scopes: Sequence[Scope], summed: Collection[int], limit: float
) -> Schedule | None:
    """A schedule that takes all of `summed` first, unless it would pass `limit` entries."""
    groups = grouped(scopes, summed)
    if any(math.prod(sizes[list(boundary)].tolist()) > limit for boundary, _ in groups):
        return None
    parts = [
        schedule(sizes, group, boundary)
        for boundary, group in groups
        if any(variable in summed for variable in group[0])
    ]
    parts.append(schedule(sizes, [boundary for boundary, _ in groups]))
    entries = sum(part.entries for part in parts)
    variables = [variable for part in parts for variable in part.variables]
    return Schedule(variables, entries, max(p.largest for p in parts)) if entries <= limit else None


def sums_early(
    sizes: IntArray, scopes: Sequence[Scope], summed: Collection[int], limit: float
) -> Schedule:
    """A free schedule, with each other variable put off while that keeps cliques within `limit`.

    The fewer maxima come before a sum, the tighter is the bound that the schedule gives.
    """
    order, numbers = order_for(sizes, scopes)
    states = sizes[numbers].tolist()
    steps: list[int] = []
    waiting: list[list[int]] = [[] for _ in numbers]
    for clique, parent, late in zip(order.step_cliques, order.parents, waiting, strict=True):
        entries = math.prod(states[variable] for variable in [*clique, *late])
        while late and entries > limit:
            entries //= states[late[0]]
            steps.append(late.pop(0))
        (steps if numbers[clique[0]] in summed else late).append(clique[0])
        (waiting[parent] if parent >= 0 else steps).extend(late)
    return _scheduled(order.graph.measure(np.array(steps, dtype=np.int64)), numbers)
