"""Splits the buckets of an elimination order to fit a size, and tightens the bound they give."""

import math
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.infer.anytime.problem import Problem
from pgm.infer.anytime.progress import Contest, Method
from pgm.kernels.anytime import mini_buckets as kernels
from pgm.scopes import PAD, at, bounds, matched, ranges, row_major

#: A kernel's call covers about this many entries, and no cluster grows beyond the second.
_CALL_ENTRIES, MAX_ENTRIES = 1 << 21, 1 << 22
_LEAST_WEIGHT, _LEAST_GAIN, _TRIAL_LIMIT = 0.02, 0.02, 256


class Split(NamedTuple):
    """Clusters in the order of their buckets. Scopes list steps of the order, the latest first.

    Attributes:
        inputs: By cluster, its tables by number, and ~c for the message of cluster c.
        shared: By cluster, the scope that its whole bucket shares; empty if it is alone.
        memory: The bytes that `MiniBuckets` takes for its tables.
    """

    order: IntArray
    scopes: list[list[int]]
    inputs: list[list[int]]
    shared: list[list[int]]
    entries: int
    memory: int


def split_buckets(
    problem: Problem, order: IntArray, limit: float, check: Callable[[], None] = lambda: None
) -> Split:
    """Put each table, the largest first, in the cluster that it enlarges least within `limit`."""
    sizes = problem.sizes[order].tolist()
    waiting: list[list[tuple[int, int, set[int]]]] = [[] for _ in sizes]
    steps, entries = at(order.argsort(), problem.scopes, PAD), np.diff(problem.offsets)
    for number, (row, size) in enumerate(zip(steps.tolist(), entries.tolist(), strict=True)):
        scope = set(row) - {PAD}
        waiting[min(scope)].append((size, number, scope))
    scopes, inputs, shared = list[list[int]](), list[list[int]](), list[list[int]]()
    total = extra = largest = 0
    for step, tables in enumerate(waiting):
        if not step % 64:
            check()
        unions, members, counts = list[set[int]](), list[list[int]](), list[int]()
        for size, number, scope in sorted(tables, reverse=True):
            home, least = len(unions), math.inf
            for place, union in enumerate(unions):
                growth = math.prod([sizes[other] for other in scope - union])
                if growth < least and (growth == 1 or growth * counts[place] <= limit):
                    home, least = place, growth
            if home == len(unions):
                unions.append(set(scope))
                members.append([number])
                counts.append(size)
            else:
                unions[home] |= scope
                members[home].append(number)
                counts[home] *= int(least)
        tables.clear()
        common = sorted(set.intersection(*unions), reverse=True) if len(unions) > 1 else []
        for union, count in zip(unions, counts, strict=True):
            if rest := union - {step}:
                waiting[min(rest)].append((count // sizes[step], ~len(scopes), rest))
            scopes.append(sorted(union, reverse=True))
            shared.append(common)
            total, largest = total + count, max(largest, count)
            extra += 2 * (count // sizes[step] + math.prod([sizes[other] for other in common]))
        inputs += members
    return Split(order, scopes, inputs, shared, total, 8 * (total + extra + 3 * largest))


def growing_splits(
    contest: Contest, problem: Problem, order: IntArray, limit: int, memory: float
) -> Iterator[Split]:
    """Ever larger splits while they fit. One of whole tables alone is always allowed."""
    last, split_at = 0, partial(split_buckets, problem, order, check=contest.require)
    while (split := split_at(limit)).memory > memory and limit > 1:
        limit //= 4
    while True:
        if split.entries > last:
            yield split
        last, limit = max(last, split.entries), 4 * max(limit, 1)
        if limit > MAX_ENTRIES or not any(split.shared):
            return
        if (split := split_at(limit)).memory > memory:
            split = split_at(limit // 2)
            if split.memory <= memory and split.entries > last:
                yield split
            return


class MiniBuckets:
    """An upper bound on the sum over the `summed` variables, at the best of the others.

    Attributes:
        bound: From the last pass up, to which draws and searches are relative.
    """

    def __init__(self, problem: Problem, split: Split, summed: BoolArray) -> None:
        self.problem, self.bound, self._passes = problem, math.inf, 0
        width = max(map(len, split.scopes))
        scopes, shared = (
            at(split.order, np.array([[PAD] * (width - len(s)) + s for s in part]), PAD)
            for part in (split.scopes, split.shared)
        )
        shapes, common = at(problem.sizes, scopes, 1), at(problem.sizes, shared, 1).prod(axis=1)
        entries, sizes = shapes.prod(axis=1), shapes[:, -1]
        rows, count = entries // sizes, len(scopes)
        # A shift is followed by room for its next change.
        ends = bounds(np.concatenate([entries, rows, rows, sizes, 2 * common])) + len(problem.logs)
        table, message, context, belief, shift = ends[:-1].reshape(5, count)
        # The inputs: tables, then messages, then shifts.
        tables = len(problem.scopes)
        lists = [
            [tables + count + cluster] * bool(split.shared[cluster])
            + [number if number >= 0 else tables + ~number for number in own]
            for cluster, own in enumerate(split.inputs)
        ]
        sources, lengths = np.concatenate(lists), np.array([*map(len, lists)])
        sent = np.pad(scopes[:, :-1], ((0, 0), (1, 0)), constant_values=PAD)
        given = np.full((tables, width), PAD)
        given[:, width - problem.scopes.shape[1] :] = problem.scopes
        read = np.concatenate([given, sent, shared])[sources]
        columns = (
            [problem.offsets[:-1], message, shift],
            [np.diff(problem.offsets), rows, common],
            [np.full(tables, -1), context, np.full(count, -1)],
        )
        self._homes = split.order.argsort()[scopes[:, -1]]
        clusters, largest = bounds(np.bincount(self._homes)), int(entries.max())
        self.buckets = kernels.Buckets(
            split.order, ~summed[split.order], clusters, scopes, shapes,
            np.stack([table, message, context, belief, entries], axis=1), bounds(lengths),
            np.stack([np.concatenate(column)[sources] for column in columns], axis=1),
            matched(scopes.repeat(lengths, 0), read, row_major(at(problem.sizes, read, 1))),
            np.empty(largest, np.int64), np.empty(largest), np.empty(largest),
        )  # fmt: skip
        self.pool = np.zeros(ends[-1])
        self.pool[: len(problem.logs)] = problem.logs
        self.weights, self._entropies = 1 / np.diff(clusters)[self._homes], np.zeros(count)
        self._roots, self._beliefs = message[rows == 1], slice(belief[0], shift[0])
        self._states = ranges(problem.starts[scopes[:, -1]], sizes)
        work = bounds(np.bincount(self._homes, entries * (lengths + 3) + 60 * lengths).astype(int))
        cuts = np.unique([*work.searchsorted(range(0, work[-1], 6 * _CALL_ENTRIES)), len(work) - 1])
        pace = 4e-9 if summed.any() else 3e-9
        self._calls = [(a, b, pace * float(work[b] - work[a])) for a, b in pairwise(cuts.tolist())]
        #: Nominal seconds to set it up, and for one pass.
        self.setup_seconds, self.pass_seconds = 1e-3 + 1e-5 * len(sources), pace * float(work[-1])

    def ascend(self) -> Method:
        # Beliefs from above are a pass old, so full steps would overshoot.
        step = 0.7 if self._passes else 1.0
        for first, last, seconds in self._calls:
            kernels.eliminate(self.buckets, self.pool, self.weights, first, last, step)
            yield seconds
        self.bound = math.fsum(self.pool[self._roots].tolist()) + self.problem.constant
        self._passes += 1

    def descend(self, weights: FloatArray | None = None) -> Method:
        weights = self.weights if weights is None else weights
        for first, last, seconds in self._calls[::-1]:
            kernels.distribute(self.buckets, self.pool, weights, self._entropies, first, last)
            yield seconds

    def tighten(self) -> Method:
        """A pass down, a step of the weights against their gradient, and a pass up."""
        yield from self.descend()
        homes, weights = self._homes, self.weights
        excess = self._entropies - np.bincount(homes, weights * self._entropies)[homes]
        weights = np.maximum(weights * np.exp(-excess.clip(-1, 1)), _LEAST_WEIGHT)
        self.weights = weights / np.bincount(homes, weights)[homes]
        yield from self.ascend()

    def marginals(self) -> FloatArray:
        """By state, after a pass down in which all is summed."""
        weights = self.weights.repeat(self.buckets.shapes[:, -1])
        return np.bincount(self._states, weights * self.pool[self._beliefs]).astype(float)

    def shortfalls(self) -> FloatArray:
        """By state, what it takes from the bound: after a pass down of maxima with weights of 1."""
        found = np.zeros(self.problem.starts[-1])
        np.maximum.at(found, self._states, -self.pool[self._beliefs])
        return found


def laid_out(contest: Contest, problem: Problem, split: Split, summed: BoolArray) -> MiniBuckets:
    with contest.step("buckets"):
        return MiniBuckets(problem, split, summed)


def tightened(contest: Contest, buckets: MiniBuckets, most: int) -> Generator[float, None, int]:
    """A first pass up, and at most so many rounds while they pay. Returns the number of passes."""
    yield from buckets.ascend()
    contest.limit(buckets.bound)
    yield 0.0
    passes, first = 1, buckets.bound
    while passes < 2 * most and len(buckets.weights) > len(buckets.problem.sizes):
        before, passes = buckets.bound, passes + 2
        yield from buckets.tighten()
        contest.limit(buckets.bound)
        yield 0.0
        if before - buckets.bound < max(0.1 * (first - buckets.bound), _LEAST_GAIN):
            break
    return passes


def tighter_order(
    contest: Contest, problem: Problem, summed: BoolArray, first: IntArray, second: IntArray
) -> Generator[float, None, IntArray]:
    """By trial, since the narrower order can be far the looser once it is split, as on a grid."""
    if np.array_equal(first, second):
        return first
    found = []
    for order in (first, second):
        split = next(growing_splits(contest, problem, order, _TRIAL_LIMIT, contest.memory / 2))
        buckets = laid_out(contest, problem, split, summed)
        yield buckets.setup_seconds
        yield from tightened(contest, buckets, 3)
        found.append(buckets.bound)
    return first if found[0] <= found[1] else second
