"""Improves an elimination order by annealing the tree of pairwise products that it implies.

The leaves of the tree are the scopes, and each inner node multiplies two tables and sums out what
nothing else needs. A rotation regroups three tables and changes only two nodes, so it is priced in
a few word operations. Swaps in the order itself mostly shuffle variables within one clique.
"""

from collections import defaultdict

import numpy as np

from pgm.arrays import IntArray
from pgm.kernels.ordering_annealing import WORD_BITS, rotate_tree
from pgm.structure.elimination import Hypergraph, Order

_STAGES = 24
_FINAL_TEMPERATURE = 0.02
_QUANTILES = (np.arange(256) + 0.5) / 256


class Annealer:
    """Anneals orders of one graph, which has two scopes or more and no variable outside them.

    Attributes:
        sweep_work: about how many nanoseconds it takes to offer every node one rotation.
        memory: the bytes of its sets.
    """

    def __init__(self, graph: Hypergraph) -> None:
        self._graph = graph
        # Each word of a set holds variables of one size, so a table's size needs only bit counts.
        by_size = defaultdict(list)
        for variable, size in enumerate(graph.sizes.tolist()):
            by_size[size].append(variable)
        word_sizes: list[float] = []
        self._bit_of = [0] * graph.count
        for size, variables in by_size.items():
            for rank, variable in enumerate(variables):
                if rank % WORD_BITS == 0:
                    word_sizes.append(size)
                self._bit_of[variable] = 64 * (len(word_sizes) - 1) + rank % WORD_BITS
        self._variable_at = {bit: variable for variable, bit in enumerate(self._bit_of)}
        with np.errstate(over="ignore"):
            self._powers = np.array(word_sizes)[:, None] ** np.arange(64)
        self.sweep_work = len(graph.scopes) * (25 + 4 * len(word_sizes))
        self.memory = 16 * len(graph.scopes) * len(word_sizes)

    def anneal(
        self,
        start: Order,
        temperature: float,
        ceiling: float,
        sweeps: int,
        rng: np.random.Generator,
    ) -> Order:
        """Cool from `temperature`, at which a ratio r of cost is taken r^(-1/T) of the time."""
        children, sets = self._tree(start)
        words = np.arange(sets.shape[1])
        products = sets[children[:, 0]] | sets[children[:, 1]]
        with np.errstate(over="ignore"):
            costs = self._powers[words, np.bitwise_count(products)].prod(axis=1)
        for stage in np.linspace(temperature, _FINAL_TEMPERATURE, _STAGES):
            tolerances, state = _QUANTILES**-stage, int(rng.integers(2**62))
            rotate_tree(
                children,
                sets,
                costs,
                self._powers,
                tolerances,
                ceiling,
                -(-sweeps // _STAGES),
                state,
            )
        return self._graph.measure(self._variables(children, sets))

    def _tree(self, order: Order) -> tuple[IntArray, IntArray]:
        """The (nodes, 2) children and (nodes, words) sets of bucket elimination, root last."""
        graph = self._graph
        step_of = dict.fromkeys(graph.keep.tolist(), graph.count)
        step_of.update((variable, step) for step, variable in enumerate(order.variables.tolist()))
        *scopes, keep = graph.scopes
        # The last bucket joins whatever the steps leave.
        buckets: list[list[int]] = [[] for _ in range(graph.count + 1)]
        for leaf, scope in enumerate(scopes):
            buckets[min(map(step_of.__getitem__, scope))].append(leaf)
        inside = list(map(self._mask, scopes))
        children = [(-1, -1)] * len(scopes)
        for bucket, parent in zip(buckets, [*order.parents.tolist(), None], strict=True):
            if not bucket:
                continue
            node = bucket[0]
            for other in bucket[1:]:
                children.append((node, other))
                inside.append(inside[node] | inside[other])
                node = len(children) - 1
            if parent is not None:
                buckets[parent].append(node)

        handed = list(inside)
        handed[-1] &= self._mask(keep)
        for node in range(len(children) - 1, len(scopes) - 1, -1):
            for child, sibling in children[node], children[node][::-1]:
                if child >= len(scopes):
                    handed[child] &= handed[node] | inside[sibling]
        length = 8 * len(self._powers)
        packed = b"".join(mask.to_bytes(length, "little") for mask in handed)
        sets = np.frombuffer(packed, "<i8").astype(np.int64).reshape(len(children), -1)
        return np.array(children, dtype=np.int64), sets

    def _mask(self, scope: list[int]) -> int:
        return sum(1 << self._bit_of[variable] for variable in scope)

    def _variables(self, children: IntArray, sets: IntArray) -> IntArray:
        """The variables as the tree sums them out, from the leaves up."""
        pairs = children.tolist()
        pending, inner = [len(pairs) - 1], []
        while pending:
            node = pending.pop()
            if pairs[node][0] >= 0:
                inner.append(node)
                pending += pairs[node]
        nodes = inner[::-1]
        dropped = (sets[children[nodes, 0]] | sets[children[nodes, 1]]) & ~sets[nodes]
        rows, words = dropped.nonzero()
        found, bits = ((dropped[rows, words, None] >> np.arange(WORD_BITS)) & 1).nonzero()
        return np.array([self._variable_at[bit] for bit in (64 * words[found] + bits).tolist()])
