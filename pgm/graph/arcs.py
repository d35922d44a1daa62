"""The directed part of a graph: its arcs, their order, and the checks on them."""

import math
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np

from pgm.arrays import IntArray
from pgm.errors import ModelError
from pgm.graph.factor_graph import FactorGraph


def arcs(graph: FactorGraph) -> IntArray:
    """One row (child, parent, lag, first step, end step) for each arc."""
    rows: list[IntArray] = []
    # Those of lone factors, since the last plate.
    flat: list[int] = []
    for factor, scopes, span in zip(graph.factors, graph.scopes, graph.spans, strict=True):
        if not factor.directed or scopes.shape[1] == 1:
            continue
        if len(scopes) == 1:
            *parents, child = scopes[0].tolist()
            for parent, variable in zip(parents, factor.scope, strict=False):
                flat += child, parent, variable.lag, span.start, span.stop
        else:
            table = np.empty((*scopes[:, :-1].shape, 5), dtype=np.int64)
            table[..., 0], table[..., 1] = scopes[:, -1:], scopes[:, :-1]
            table[..., 2:] = [(v.lag, span.start, span.stop) for v in factor.scope[:-1]]
            rows += np.array(flat, dtype=np.int64), table.ravel()
            flat = []
    return np.concatenate([*rows, np.array(flat, dtype=np.int64)]).reshape(-1, 5)


def topological_order(graph: FactorGraph) -> IntArray:
    """The variables with parents first. Refuses a cycle, and names its path."""
    all_arcs = arcs(graph)
    within = all_arcs[all_arcs[:, 2] == 0, :2]
    if (within[:, 0] > within[:, 1]).all():
        return np.arange(len(graph.variables))
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for variable in range(len(graph.variables)):
        sorter.add(variable)
    for child, parent in within.tolist():
        sorter.add(child, parent)
    try:
        return np.array(list(sorter.static_order()))
    except CycleError as error:
        path = " -> ".join(graph.variables[variable].name for variable in error.args[1])
        raise ModelError(f"The graph has a cycle: {path}. Remove one of these arcs.") from None


def check_children(graph: FactorGraph) -> None:
    """Refuse a child that, in some state of its switches, has two conditionals or none."""
    directed = [number for number, factor in enumerate(graph.factors) if factor.directed]
    if not directed:
        return
    children = np.concatenate([graph.scopes[number][:, -1] for number in directed])
    guarded = any(graph.factors[number].when for number in directed)
    if not guarded and np.bincount(children).max() == 1:
        return
    rivals: dict[tuple[int, int], list[int]] = defaultdict(list)
    for number in directed:
        for child in graph.scopes[number][:, -1].tolist():
            rivals[child, graph.spans[number].start].append(number)
    for (child, _), numbers in rivals.items():
        if guarded or len(numbers) > 1:
            _check_partition(graph, child, numbers)


def _check_partition(graph: FactorGraph, child: int, numbers: list[int]) -> None:
    name = graph.variables[child].name
    factors = [graph.factors[number] for number in numbers]
    regions = [{f.scope[at]: set(states) for at, states in f.when.items()} for f in factors]
    for first, second in combinations(regions, 2):
        if all(first[guard] & second[guard] for guard in first.keys() & second.keys()):
            raise ModelError(
                f"{name!r} has two conditionals that apply at once. Keep one, or separate them "
                "with when={...}."
            )
    covered = sum(
        math.prod(len(states) / (guard.width + 1) for guard, states in region.items())
        for region in regions
    )
    if not math.isclose(covered, 1.0, rel_tol=1e-12):
        guards = sorted({guard.name for region in regions for guard in region})
        raise ModelError(
            f"{name!r} has no conditional for some states of {', '.join(guards)}. Add one with "
            "when={...} for the rest."
        )
