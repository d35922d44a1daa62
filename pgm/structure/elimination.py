"""Elimination orders on a graph given by integer scopes, and what they cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.display import Summarized, Summary
from pgm.errors import DataError
from pgm.kernels.planning.ordering import eliminate_greedily, measure_order
from pgm.scopes import PAD, bounds

# Work is counted in operations, and weighted so that a unit is roughly a nanosecond.
_STEP_WORK = 5
_CALL_WORK = 30_000
#: Steps of greedy elimination after which a hopeless graph is given up.
_PATIENCE = 20_000_000
_NOISE = 0.3


class Greedy(NamedTuple):
    """A greedy order, how many of its first steps add no edge, and the work that it took."""

    order: "Order"
    simplicial: int
    work: int


class Hypergraph:
    """Variables 0 to n - 1 with their sizes, and the scopes that join them, laid out for kernels.

    The variables of `keep` are never eliminated, and make one more scope.
    """

    def __init__(
        self,
        sizes: "Sequence[int] | IntArray",
        scopes: "Sequence[Sequence[int]] | IntArray",
        keep: Sequence[int] = (),
    ) -> None:
        self.sizes: FloatArray = np.array(sizes, dtype=np.float64)
        self.keep: IntArray = np.array(list(dict.fromkeys(keep)), dtype=np.int64)
        if isinstance(scopes, np.ndarray):
            lengths, members = (scopes != PAD).sum(axis=1), scopes[scopes != PAD]
        else:
            lengths = np.fromiter(map(len, scopes), np.int64)
            members = np.fromiter(chain.from_iterable(scopes), np.int64)
        self.starts = bounds(np.append(lengths, len(self.keep)))
        self.members: IntArray = np.concatenate([members, self.keep])
        self.count = len(self.sizes)
        self._kind_sizes = np.array(sorted(set(self.sizes.tolist())), dtype=np.float64)
        if self.count and not self._kind_sizes[0] >= 1:
            raise DataError(f"sizes has {self._kind_sizes[0]:g}; give each variable 1 or more.")
        if len(self.members) and not 0 <= self.members.min() <= self.members.max() < self.count:
            raise DataError(f"scopes and keep must number the variables 0 to {self.count - 1}.")
        self._kinds = self._kind_sizes.searchsorted(self.sizes)
        self.logs: FloatArray = np.log2(self.sizes)
        self._room = 1 << (4 * len(self.members) + 512).bit_length()

    @property
    def is_uniform(self) -> bool:
        """Whether all variables have one size, so that weighting by size changes nothing."""
        return len(self._kind_sizes) <= 1

    @cached_property
    def scopes(self) -> list[list[int]]:
        members = self.members.tolist()
        return [members[start:end] for start, end in pairwise(self.starts.tolist())]

    def measure(self, variables: IntArray) -> "Order":
        """The cost of eliminating `variables`, which must list all but `keep` once each."""
        counts = np.zeros((self.count, len(self._kind_sizes)), np.int32)
        parents, entries = np.empty(self.count, np.int64), np.empty(self.count)
        steps = np.concatenate([variables, self.keep])
        total, largest, width = measure_order(
            self.starts,
            self.members,
            steps,
            self._kinds,
            self._kind_sizes,
            counts,
            parents,
            entries,
        )
        return Order(variables, total, largest, width, self, parents, entries)

    def greedy(
        self,
        weights: FloatArray,
        rng: np.random.Generator | None = None,
        late: BoolArray | None = None,
    ) -> Greedy:
        """Eliminate by least fill, each missing edge costing the product of its ends' `weights`.

        With `rng`, each variable's fill is multiplied by a random bias. The `late` go last.
        """
        bias = np.ones(self.count) if rng is None else rng.lognormal(0, _NOISE, self.count)
        if late is not None:
            bias[late] *= 1e100
        bias[self.keep] = np.inf
        order = np.empty(self.count, np.int64)
        while True:
            table, links = np.zeros(self._room, np.int64), np.empty((self._room, 3), np.int32)
            done, simplicial, steps = eliminate_greedily(
                self.starts, self.members, weights, self.logs, bias, table, links, _PATIENCE, order
            )
            if done >= 0:
                break
            self._room *= 4
        order = order[:done]
        if done + len(self.keep) < self.count:
            # No table could hold the next clique, so the rest of the order cannot matter.
            order = np.append(order, np.setdiff1d(np.flatnonzero(bias < np.inf), order))
        return Greedy(self.measure(order), simplicial, _CALL_WORK + _STEP_WORK * steps)

    def sweep(self, origin: int) -> "Order":
        """A breadth-first front from the variable farthest from `origin`, which suits lattices."""
        farthest = self._breadth_first([origin])[-1]
        variables = np.array(self._breadth_first([farthest, *range(self.count)]))
        return self.measure(variables[~np.isin(variables, self.keep)])

    def _breadth_first(self, roots: list[int]) -> list[int]:
        scopes_of: list[list[list[int]]] = [[] for _ in range(self.count)]
        for scope in self.scopes:
            for variable in scope:
                scopes_of[variable].append(scope)
        seen: dict[int, None] = {}
        for root in roots:
            queue = [] if root in seen else [root]
            seen[root] = None
            for variable in queue:
                for other in chain.from_iterable(scopes_of[variable]):
                    if other not in seen:
                        seen[other] = None
                        queue.append(other)
        return list(seen)


@dataclass(frozen=True, repr=False, eq=False)
class Order(Summarized):
    """An elimination order and the size of its clique tree.

    Attributes:
        variables: every variable that is not kept, in the order of elimination.
        entries: the summed table sizes of the maximal cliques (infinite past 1e308).
        largest: the size of the largest table.
        width: the most variables in a clique, less one.
    """

    variables: IntArray
    entries: float
    largest: float
    width: int
    graph: Hypergraph
    #: By step, the kept variables last: the step that takes this one's message, or -1.
    parents: IntArray
    #: By step: the size of its clique, or zero if that is not maximal.
    step_entries: FloatArray

    @cached_property
    def step_cliques(self) -> list[tuple[int, ...]]:
        """By step: the variable eliminated, then its neighbours in the order of elimination."""
        steps = [*self.variables.tolist(), *self.graph.keep.tolist()]
        step_of = {variable: step for step, variable in enumerate(steps)}.__getitem__
        buckets = [{variable} for variable in steps]
        for scope in filter(None, self.graph.scopes):
            buckets[min(map(step_of, scope))].update(scope)
        cliques = []
        for bucket, parent in zip(buckets, self.parents.tolist(), strict=True):
            cliques.append(tuple(sorted(bucket, key=step_of)))
            if parent >= 0:
                buckets[parent].update(cliques[-1][1:])
        return cliques

    @cached_property
    def cliques(self) -> list[tuple[int, ...]]:
        """The maximal cliques as they arise, each listed in the order of elimination."""
        return [self.step_cliques[step] for step in np.flatnonzero(self.step_entries)]

    def summary(self) -> Summary:
        rows = [("width", self.width), ("entries", self.entries), ("largest table", self.largest)]
        return Summary(f"Elimination order of {len(self.variables)} variables", rows=rows)
