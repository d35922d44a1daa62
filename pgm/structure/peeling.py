"""Safe first steps of an elimination, which leave a smaller graph to search."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from pgm.arrays import IntArray
from pgm.structure.elimination import Hypergraph, Order


@dataclass(frozen=True)
class Peeled:
    """The variables eliminated first, the graph that they leave, and its variables' old numbers."""

    first: IntArray
    core: Hypergraph
    numbers: IntArray

    def restrict(self, variables: IntArray) -> Order:
        """An order of the core from one of the whole graph."""
        inside = variables[np.isin(variables, self.numbers)]
        return self.core.measure(self.numbers.searchsorted(inside))

    def extend(self, variables: IntArray) -> IntArray:
        """An order of the whole graph from one of the core."""
        return np.concatenate([self.first, self.numbers[variables]])


def peel(graph: Hypergraph, simplicial: IntArray, small: float) -> Peeled:
    """Eliminate `simplicial`, and then every variable that cannot make the rest harder.

    That is one whose neighbours are all joined, or would be but for one that is no larger. The
    second kind merges into that neighbour, and must have a clique of at most `small` entries.
    """
    first = simplicial.tolist()
    gone = set(first)
    sizes = graph.sizes.tolist()
    scopes = [set(scope) - gone for scope in graph.scopes]
    around: dict[int, set[int]] = {v: set() for v in range(graph.count) if v not in gone}
    for scope in scopes:
        for variable in scope:
            around[variable] |= scope
    for variable, neighbours in around.items():
        neighbours.discard(variable)

    def is_safe(variable: int) -> bool:
        neighbours = around[variable]
        if sizes[variable] * math.prod(sizes[other] for other in neighbours) > small:
            return False
        unjoined = [len(neighbours - around[other]) - 1 for other in neighbours]
        missing = sum(unjoined) // 2
        return not missing or any(
            count == missing and sizes[other] <= sizes[variable]
            for other, count in zip(neighbours, unjoined, strict=True)
        )

    kept = set(graph.keep.tolist())
    pending = deque(around)
    while pending:
        variable = pending.popleft()
        if variable in gone or variable in kept or not is_safe(variable):
            continue
        neighbours = around.pop(variable)
        for other in neighbours:
            around[other] |= neighbours
            around[other] -= {variable, other}
        pending.extend(neighbours)
        scopes.append(neighbours)
        first.append(variable)
        gone.add(variable)

    number = {variable: rank for rank, variable in enumerate(around)}
    left = [scope for scope in scopes if scope and gone.isdisjoint(scope)]
    left += [{variable} for variable, neighbours in around.items() if not neighbours]
    core = Hypergraph(
        [sizes[variable] for variable in around],
        [[number[variable] for variable in scope] for scope in _maximal(left)],
        [number[variable] for variable in graph.keep.tolist()],
    )
    return Peeled(np.array(first, dtype=np.int64), core, np.array(list(around), dtype=np.int64))


def _maximal(scopes: list[set[int]]) -> list[set[int]]:
    """The scopes that no other one contains."""
    holders: dict[int, list[set[int]]] = {variable: [] for scope in scopes for variable in scope}
    maximal = []
    for scope in sorted(scopes, key=len, reverse=True):
        rarest = min(scope, key=lambda variable: len(holders[variable]))
        if not any(map(scope.issubset, holders[rarest])):
            maximal.append(scope)
            for variable in scope:
                holders[variable].append(scope)
    return maximal
