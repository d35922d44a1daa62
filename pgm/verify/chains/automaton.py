"""Weighted automata, with their weights as logarithms so that none is too small to count."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.reference.tables import log_sum

#: The product of two numbers whose logs pass this is still a normal float.
_SAFE_LOG = -340.0


@dataclass(frozen=True, eq=False)
class Automaton:
    """A word's weight is the sum over its paths of start * edges * end.

    Attributes:
        start, end: (states,) log weights.
        letter, source, target, weight: One entry for each edge. No weight is minus infinity.
    """

    start: FloatArray
    end: FloatArray
    letter: IntArray
    source: IntArray
    target: IntArray
    weight: FloatArray

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def edges(self) -> int:
        return len(self.weight)

    def reversed(self) -> "Automaton":
        """It gives the same weights to words read backwards."""
        return Automaton(self.end, self.start, self.letter, self.target, self.source, self.weight)

    def beside(self, other: "Automaton") -> "Automaton":
        """The sum of the two, with this one's states first."""
        moved = replace(other, source=other.source + self.size, target=other.target + self.size)
        fields = ("start", "end", "letter", "source", "target", "weight")
        return Automaton(*(np.concatenate([getattr(self, f), getattr(moved, f)]) for f in fields))

    def times(self, other: "Automaton", coarse: IntArray, max_edges: int) -> "Automaton | None":
        """The product of the two, where `other` reads `coarse[letter]`. None if it is too large."""
        order = np.argsort(other.letter, kind="stable")
        first, last = (
            np.searchsorted(other.letter[order], coarse[self.letter], side)
            for side in ("left", "right")
        )
        counts = last - first
        if max(counts.sum(), self.size * other.size) > max_edges:
            return None
        ours = np.repeat(np.arange(self.edges), counts)
        theirs = order[np.arange(len(ours)) + np.repeat(last - np.cumsum(counts), counts)]
        return Automaton(
            np.add.outer(self.start, other.start).ravel(),
            np.add.outer(self.end, other.end).ravel(),
            self.letter[ours],
            self.source[ours] * other.size + other.source[theirs],
            self.target[ours] * other.size + other.target[theirs],
            self.weight[ours] + other.weight[theirs],
        ).reachable()

    def first_arrivals(self) -> tuple[IntArray, FloatArray]:
        """By state: the length of the shortest words that reach it, or -1, and their weight."""
        depths, totals = np.where(self.start > -np.inf, 0, -1), self.start.copy()
        source, target, weight = self.source, self.target, self.weight
        for depth in range(self.size):
            new = depths[target] < 0
            source, target, weight = source[new], target[new], weight[new]
            leaving = depths[source] == depth
            if not leaving.any():
                break
            logs = totals[source[leaving]] + weight[leaving]
            reached, sums = log_sums(target[leaving], logs)
            depths[reached], totals[reached] = depth + 1, sums
        return depths, totals

    def reachable(self, steps: int | None = None) -> "Automaton":
        """Without the states and edges that no word uses, or none of up to `steps` letters."""
        depths = self.first_arrivals()[0]
        limit = self.size if steps is None else min(steps, self.size)
        kept = (depths >= 0) & (depths <= limit)
        used, number = (kept & (depths < limit))[self.source], np.cumsum(kept) - 1
        return Automaton(
            self.start[kept], self.end[kept], self.letter[used],
            number[self.source[used]], number[self.target[used]], self.weight[used],
        )  # fmt: skip

    def successors(self, vectors: FloatArray, letters: int) -> FloatArray:
        """From (m, states) log forward vectors with no entry above 0, (m, letters, states)."""
        cells, first, order = self._cells
        result = np.full((len(vectors), letters * self.size), -np.inf)
        if not self.edges:
            pass
        elif self._matrix is not None and not (vectors[vectors < _SAFE_LOG] > -np.inf).any():
            result[:, cells] = safe_log(self._matrix @ np.exp(vectors).T).T + self.weight.max()
        else:
            for row, vector in zip(result, vectors, strict=True):
                row[cells] = run_sums(vector[self.source[order]] + self.weight[order], first)
        return result.reshape(len(vectors), letters, self.size)

    @cached_property
    def _cells(self) -> tuple[IntArray, IntArray, IntArray]:
        """The (letter, target) pairs that have edges, and those edges as runs of an order."""
        keys = self.letter * self.size + self.target
        order = np.argsort(keys, kind="stable")
        first = run_starts(keys[order])
        return keys[order[first]], first, order

    @cached_property
    def _matrix(self) -> sparse.csr_array | None:
        _, first, order = self._cells
        logs = self.weight[order] - self.weight.max()
        if logs.min() < _SAFE_LOG:
            return None
        parts = np.exp(logs), self.source[order], np.append(first, self.edges)
        return sparse.csr_array(parts, shape=(len(first), self.size))

    def log_weight(self, word: Iterable[int]) -> float:
        cells, first, order = self._cells
        bounds, vector, scales = np.append(first, self.edges), self.start, []
        for letter in word:
            low, high = np.searchsorted(cells, [letter * self.size, (letter + 1) * self.size])
            edges = order[bounds[low] : bounds[high]]
            logs = vector[self.source[edges]] + self.weight[edges]
            scales.append(logs.max(initial=-np.inf))
            if scales[-1] == -np.inf:
                return -math.inf
            vector = np.full(self.size, -np.inf)
            sums = run_sums(logs - scales[-1], first[low:high] - bounds[low])
            vector[cells[low:high] % self.size] = sums
        return math.fsum([*scales, float(log_sum(vector + self.end))])


def run_starts(keys: IntArray) -> IntArray:
    """Where each run of equal keys starts. None is negative."""
    return np.concatenate([keys[:1] >= 0, keys[1:] != keys[:-1]]).nonzero()[0]


def run_sums(logs: FloatArray, first: IntArray) -> FloatArray:
    """The log of the sum of each run."""
    if len(first) == len(logs):
        return logs
    tops = np.maximum.reduceat(logs, first)
    tops[tops == -np.inf] = 0.0
    shares = np.exp(logs - tops.repeat(np.concatenate([first[1:], [len(logs)]]) - first))
    return np.asarray(tops + safe_log(np.add.reduceat(shares, first)))


def log_sums(keys: IntArray, logs: FloatArray) -> tuple[IntArray, FloatArray]:
    """The distinct keys in order, and the log of the sum for each."""
    order = keys.argsort(kind="stable")
    keys = keys[order]
    first = run_starts(keys)
    return keys[first], run_sums(logs[order], first)
