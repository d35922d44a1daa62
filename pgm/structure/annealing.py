"""Improves a tree of pairwise products by annealing, and through it an elimination order.

Each inner node multiplies two tables and sums out what nothing else needs. A rotation regroups
three tables and changes only two nodes, so it is priced in a few word operations. Swaps in the
order itself mostly shuffle variables within one clique.
"""

import math

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.planning.annealing import WORD_BITS, rotate_tree
from pgm.scopes import PAD, bounds, ranges
from pgm.structure.elimination import Hypergraph, Order

#: The most bytes of sets that are worth annealing.
MAX_MEMORY = 2**26
_STAGES = 24
_FINAL_TEMPERATURE = 0.02
_QUANTILES = (np.arange(256) + 0.5) / 256


class Annealer:
    """Anneals trees over variables of these sizes, whose scopes it keeps as sets of bits.

    Each word of a set holds variables of one size, so a table's size needs only bit counts.

    Attributes:
        move_work: About how many nanoseconds it takes to offer one rotation.
    """

    def __init__(self, sizes: Array) -> None:
        kinds, counts = np.unique(sizes, return_counts=True)
        words, ranks = -(-counts // WORD_BITS), ranges(0 * counts, counts)
        self.words = int(words.sum())
        self.move_work = 25 + 4 * self.words
        self.bits = np.empty(len(sizes), dtype=np.int64)
        self.bits[np.argsort(sizes, kind="stable")] = (
            64 * (np.repeat(bounds(words)[:-1], counts) + ranks // WORD_BITS) + ranks % WORD_BITS
        )
        self._variables = np.zeros(64 * self.words, dtype=np.int64)
        self._variables[self.bits] = np.arange(len(sizes))
        with np.errstate(over="ignore"):
            self._powers = np.repeat(kinds, words).astype(float)[:, None] ** np.arange(64)

    def packed(self, scopes: IntArray) -> IntArray:
        sets, (rows, columns) = np.zeros((len(scopes), self.words), int), (scopes != PAD).nonzero()
        bits = self.bits[scopes[rows, columns]]
        np.add.at(sets, (rows, bits // 64), 1 << bits % 64)
        return sets

    def members(self, sets: IntArray) -> tuple[IntArray, IntArray]:
        """The row and the variable of every member of some sets, row by row."""
        rows, words = sets.nonzero()
        found, bits = ((sets[rows, words, None] >> np.arange(WORD_BITS)) & 1).nonzero()
        return rows[found], self._variables[64 * words[found] + bits]

    def entries(self, sets: IntArray) -> FloatArray:
        with np.errstate(over="ignore"):
            found = self._powers[np.arange(self.words), np.bitwise_count(sets)].prod(axis=1)
        return np.asarray(found)

    def anneal(
        self,
        children: IntArray,
        nodes: IntArray,
        sets: IntArray,
        temperatures: FloatArray,
        sweeps: int,
        rng: np.random.Generator,
        *,
        ceiling: float = math.inf,
        storage: float = 0.0,
        overhead: float = 0.0,
    ) -> float:
        """Rotate in place, and return how many times cheaper the tree has become.

        At temperature T, a ratio r of cost is taken r^(-1/T) of the time. `rotate_tree` has the
        other arguments.
        """
        terms = self.entries(sets[children[:, 0]] | sets[children[:, 1]])
        entries = self.entries(sets) if storage else np.ones(len(sets))
        before = float((terms + storage * entries)[nodes].sum())
        tree = (children, nodes, sets, terms, entries, self._powers)
        for temperature in temperatures:
            rotate_tree(
                *tree, _QUANTILES**-temperature, ceiling, storage, overhead,
                -(-sweeps // len(temperatures)), int(rng.integers(2**62)),
            )  # fmt: skip
        return before / float((terms + storage * entries)[nodes].sum())

    def improved(
        self,
        start: Order,
        temperature: float,
        ceiling: float,
        sweeps: int,
        rng: np.random.Generator,
    ) -> Order:
        """An order annealed from `start`, whose variables all lie in its two or more scopes."""
        children, sets = self._tree(start.graph, start)
        nodes = np.flatnonzero(children[:, 0] >= 0)[::-1].copy()
        temperatures = np.linspace(temperature, _FINAL_TEMPERATURE, _STAGES)
        self.anneal(children, nodes, sets, temperatures, sweeps, rng, ceiling=ceiling)
        pairs, pending, inner = children.tolist(), [len(children) - 1], []
        while pending:
            node = pending.pop()
            if pairs[node][0] >= 0:
                inner.append(node)
                pending += pairs[node]
        upwards = inner[::-1]
        dropped = (sets[children[upwards, 0]] | sets[children[upwards, 1]]) & ~sets[upwards]
        return start.graph.measure(self.members(dropped)[1])

    def _tree(self, graph: Hypergraph, order: Order) -> tuple[IntArray, IntArray]:
        """The (nodes, 2) children and (nodes, words) sets of bucket elimination, root last."""
        step_of = dict.fromkeys(graph.keep.tolist(), graph.count)
        step_of.update((variable, step) for step, variable in enumerate(order.variables.tolist()))
        bits = self.bits.tolist()
        *inside, keep = (sum(1 << bits[variable] for variable in scope) for scope in graph.scopes)
        leaves = len(inside)
        # The last bucket joins whatever the steps leave.
        buckets: list[list[int]] = [[] for _ in range(graph.count + 1)]
        for leaf, scope in enumerate(graph.scopes[:-1]):
            buckets[min(map(step_of.__getitem__, scope))].append(leaf)
        children = [(-1, -1)] * leaves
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
        handed[-1] &= keep
        for node in range(len(children) - 1, leaves - 1, -1):
            for child, sibling in children[node], children[node][::-1]:
                if child >= leaves:
                    handed[child] &= handed[node] | inside[sibling]
        packed = b"".join(mask.to_bytes(8 * self.words, "little") for mask in handed)
        sets = np.frombuffer(packed, "<i8").astype(np.int64).reshape(len(children), -1)
        return np.array(children, dtype=np.int64), sets
