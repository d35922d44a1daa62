"""Keeps a network narrow enough for exact inference."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

import networkx as nx
import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.structure.parent_sets import TIE
from pgm.learn.structure.constraints import Constraints, digraph
from pgm.learn.structure.scoring import Parents, Scores
from pgm.structure.ordering import find_order

#: A Gaussian that is solved for each joint state of its switches costs so many entries for each
#: entry of its covariance.
_BRANCH = 50


@dataclass(frozen=True)
class Width:
    """A bound on the clique tree over the `hidden` variables, whose `sizes` are 0 if real.

    In a slice of n variables, number `lag * n + v` is an earlier value of v.
    """

    sizes: IntArray
    hidden: BoolArray
    width: float = np.inf
    entries: float = np.inf

    def fits(self, parents: Parents) -> bool:
        count, hidden = len(self.sizes), set(np.flatnonzero(self.hidden).tolist())
        sizes = np.resize(self.sizes, len(parents))
        scopes = [
            [v for v in (child, *own) if v % count in hidden] for child, own in enumerate(parents)
        ]
        past = {v for scope in scopes[:count] for v in scope if v >= count}
        past = {step for v in past for step in range(v % count + count, v + 1, count)}
        # What one step hands to the next is one table.
        carried = [sorted(past), sorted(v - count for v in past)]
        if not self._allows(sizes.clip(1), scopes + carried):
            return False
        if sizes.all() or not sizes.any():
            return True
        # Reals are eliminated first, which joins all the switches of each connected group.
        joined = nx.Graph()
        for scope in scopes:
            nx.add_path(joined, [v for v in scope if not sizes[v]])
        joined.add_edges_from((v, v % count) for v in past if not sizes[v])
        discrete = [[v for v in scope if sizes[v]] for scope in scopes + carried]
        for group in nx.connected_components(joined):
            touching = [
                own for own, scope in zip(discrete, scopes, strict=False) if group & {*scope}
            ]
            switches = list({v for own in touching for v in own})
            if switches and group & past:
                return False  # A hidden real that is switched over time has no exact posterior.
            if (
                switches
                and _BRANCH * len(group) ** 2 * sizes[switches].prod(dtype=float) > self.entries
            ):
                return False
            discrete.append(switches)
        return self._allows(sizes.clip(1), discrete)

    def _allows(self, sizes: IntArray, scopes: list[list[int]]) -> bool:
        order = find_order(sizes, [scope for scope in scopes if scope], effort=0)
        return order.width <= self.width and order.entries <= self.entries


def narrowed(
    scores: Scores, limits: Constraints, wide: Parents, fits: Callable[[Parents], bool]
) -> Parents:
    """A network that fits: arcs are added, greatest gain first, in the order of a `wide` one."""
    parents, rank = limits.least, np.argsort(list(nx.topological_sort(digraph(wide))))
    open_arcs = limits.allowed & ~limits.required & (rank < rank[:, None])
    offers: list[tuple[float, int, int, tuple[int, ...]]] = []

    def offer(child: int) -> None:
        if len(parents[child]) < limits.max_parents:
            others = np.flatnonzero(open_arcs[child])
            own, added = scores.additions(child, parents[child], others)
            for at in np.flatnonzero(added > own + TIE).tolist():
                heapq.heappush(offers, (own - added[at], child, int(others[at]), parents[child]))

    for child in range(len(parents)):
        offer(child)
    while offers:
        _, child, parent, before = heapq.heappop(offers)
        if parents[child] == before:
            open_arcs[child, parent], parents[child] = False, tuple(sorted((*before, parent)))
            if fits(parents):
                offer(child)
            else:
                parents[child] = before
    return parents
