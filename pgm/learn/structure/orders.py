"""Drives the search over orders: its start, its candidate parents, and when it stops."""

from collections.abc import Callable
from itertools import takewhile

import networkx as nx
import numpy as np

from pgm.arrays import Array, IntArray
from pgm.kernels.structure import orders as kernels
from pgm.kernels.structure.orders import FAMILY, KICKS, TAIL, Walk
from pgm.kernels.structure.parent_sets import (
    KEY,
    MEMBERS,
    REQUIRED,
    SIZE,
    TIE,
    VARIABLE,
    ParentSets,
    toggled,
)
from pgm.kernels.structure.scorer import MAX_PARENTS
from pgm.learn.structure.constraints import Constraints, digraph
from pgm.learn.structure.scoring import Parents, Scores

#: How many candidates a variable gets from its pairs, and from each later look at all variables.
_FIRST_CANDIDATES, _MORE_CANDIDATES = 6, 2
#: One cycle of annealing, as temperatures for each row. Scores grow with the rows.
_CYCLE = (0.012, 0.01, 0.007, 0.005, 0.003, 0.002, 0.0005, 0.0)
#: At each temperature, for each variable: so many kicks, unless they take more work than this.
_KICKS, _WORK = 2, 400_000
#: A gain below this is no evidence for one network over another.
_SLIGHT = 1.0
#: Work between two returns to Python.
SLICE = 10_000_000
#: A cache of more sets is emptied instead of enlarged.
_MOST_SETS = 1 << 21


class OrderSearch:
    """Each variable tries only a list of candidates, so a move costs little in a large network.

    A list starts with the variable's best single parents. It gains the variable's Markov blanket
    and grandparents, and whichever of all variables would improve its present family.
    """

    def __init__(
        self,
        scores: Scores,
        limits: Constraints,
        start: Parents,
        rng: np.random.Generator,
        is_late: Callable[[], bool],
    ) -> None:
        self.scores, self.limits, self.rng, self._is_late = scores, limits, rng, is_late
        self._least, self._seen = limits.least, set[tuple[int, tuple[int, ...]]]()
        count, sizes = scores.count, scores.sample.sizes
        self._is_candidate = np.eye(count, dtype=bool)
        self._candidates = np.zeros((count, count), dtype=np.int32)
        self._degrees = np.zeros(count, dtype=np.int64)
        # Counting costs more with more rows, and regressions by state cost the most.
        slowness = max(len(scores.sample.weights) / 5000, 1) * (1 if sizes.all() else 3)
        self._work = _WORK * max(count, 100) * (slowness if sizes.any() else 0.25)
        gains = np.zeros((count, count))
        for child in takewhile(lambda _: not is_late(), range(count)):
            others, gained = self._look(child, self._least[child], _FIRST_CANDIDATES)
            gains[child, others] = gained
        order = _tree_order(np.maximum(gains, gains.T), rng)
        if any(start):
            ranks = order.argsort().item
            order = np.array(list(nx.lexicographical_topological_sort(digraph(start), ranks)))
        self._restart(order, start)

    def run(self, patience: int, show: Callable[[float], object]) -> Parents:
        """Anneal until `patience` cycles in a row find the best network again.

        Each temperature's result is crossed with the best network, so a cycle need only get a part
        of the network right. One that ends lower shows a rugged landscape, and counts for less.
        `show` is given the best score so far.
        """
        self._settle(0, 0.0)
        best = found = self._settle(_KICKS, 0.0)
        top, idle, rows = self.scores.total(best), 0.0, max(self.scores.scorer.total, 500)
        # In a dense network one kick can take more than a temperature's share of work.
        end = self.scores.scorer.work[0] + 4 * patience * len(_CYCLE) * self._work
        for _ in range(4 * patience):
            for heat in _CYCLE:
                if self._is_late() or self.scores.scorer.work[0] > end:
                    break
                show(top)
                found = self._settle(_KICKS, heat * rows)
                best = crossed(self.scores, best, found)
            last, top = top, self.scores.total(best)
            is_repeat = self.scores.total(found) > top - _SLIGHT
            idle = 0 if top > last + _SLIGHT else idle + (1 if is_repeat else 0.5)
            if idle >= patience:
                break
        if top > self.scores.total(found) + TIE and not self._is_late():
            # Crossing may have opened a move that neither network had.
            self._restart(np.array(list(nx.topological_sort(digraph(best)))), best)
            best = self._settle(0, 0.0)
        return best

    def _settle(self, kicks: int, temperature: float) -> Parents:
        """Kick so often for each variable. With no heat, go on until no candidate is added."""
        scorer = self.scores.scorer
        goal, end = (
            self.walk.counters[KICKS] + kicks * self.scores.count,
            scorer.work[0] + self._work,
        )
        while not self._is_late():
            status = kernels.search(self.cache, scorer, self.walk, goal, temperature, SLICE)
            if status == kernels.FULL:
                self._make_room()
            if scorer.work[0] > end:
                goal = 0
            if status == kernels.SETTLED:
                found = self._parents(self.walk.kept)
                is_overdue = scorer.work[0] > end + 20 * self._work
                if is_overdue or not self._widen(found) or temperature:
                    return found
        return self._parents(self._best())

    def _total(self, state: IntArray) -> float:
        return float(self.cache.scores[state[FAMILY]].sum())

    def _best(self) -> IntArray:
        return max(self.walk.kept, self.walk.state, key=self._total)

    def _parents(self, state: IntArray) -> Parents:
        members = self.cache.links[:, VARIABLE]
        runs = self.cache.sets[state[FAMILY]][:, [MEMBERS, SIZE]].tolist()
        return [tuple(sorted(members[first : first + size].tolist())) for first, size in runs]

    def _look(self, child: int, parents: tuple[int, ...], most: int) -> tuple[IntArray, Array]:
        """Try all other variables as one more parent, and make candidates of the best."""
        allowed = self.limits.allowed[child] & (len(parents) < self.limits.max_parents)
        allowed[list(parents)] = False
        others = np.flatnonzero(allowed & ~self._is_candidate[child])
        own, scores = self.scores.additions(child, parents, others)
        self._seen.add((child, parents))
        for at in np.argsort(-scores)[:most].tolist():
            if scores[at] > own + TIE:
                self._join(child, others[at])
        return others, (scores - own).clip(0)

    def _join(self, first: int, second: int) -> None:
        if not self._is_candidate[first, second]:
            for one, other in (first, second), (second, first):
                self._is_candidate[one, other] = True
                self._candidates[one, self._degrees[one]] = other
                self._degrees[one] += 1

    def _widen(self, parents: Parents) -> bool:
        """Add candidates, and queue the variables that got some. Returns whether any did."""
        before = self._degrees.copy()
        for child, own in enumerate(parents):
            for at, parent in enumerate(own):
                for other in (*own[:at], *parents[parent]):
                    self._join(child if other not in own else parent, other)
            optional = [parent for parent in own if parent not in self._least[child]]
            for dropped in None, *optional:
                rest = tuple(parent for parent in own if parent != dropped)
                if (child, rest) not in self._seen and not self._is_late():
                    self._look(child, rest, _MORE_CANDIDATES)
        changed = np.flatnonzero(self._degrees > before)
        self._queue(changed)
        return bool(len(changed))

    def _queue(self, variables: IntArray) -> None:
        walk = self.walk
        variables = variables[~walk.waiting[variables]]
        places = (walk.counters[TAIL] + np.arange(len(variables))) % len(walk.queue)
        walk.queue[places], walk.waiting[variables] = self.rng.permutation(variables), True
        walk.counters[TAIL] += len(variables)

    def _restart(self, order: IntArray, parents: Parents) -> None:
        """Begin at this network with an empty cache."""
        count, limits = self.scores.count, self.limits
        keys = self.rng.integers(1 << 62, size=(2, count))
        cache = self._empty_cache(4 * kernels.HEADROOM * count, keys[0])
        cache.sets[:count], cache.used[0] = -1, count
        families = []
        for child, least in enumerate(self._least):
            first = int(cache.used[1])
            end = cache.used[1] = first + len(least)
            cache.sets[child] = child, keys[1, child], first, len(least), end, end, -1
            cache.links[first:end, VARIABLE], cache.links[first:end, 1] = least, REQUIRED
        _index(cache)
        for child, (least, own) in enumerate(zip(self._least, parents, strict=True)):
            number, score = child, self.scores.family(child, own)
            if score == -np.inf:
                own, score = least, self.scores.family(child, least)
            for parent in own:
                self._join(child, parent)
                number = number if parent in least else toggled(cache, number, parent)
            cache.scores[number] = score
            families.append(number)
        state = np.array([order, 2 * np.argsort(order), families], dtype=np.int64)
        self.cache = cache
        self.walk = Walk(
            state, state.copy(), limits.allowed, limits.required | limits.required.T,
            limits.max_parents,
            queue=np.empty(count + kernels.MAX_KICK + 1, dtype=np.int64),
            waiting=np.zeros(count, dtype=bool),
            counters=np.zeros(3, dtype=np.int64),
            random=self.rng.integers(1 << 62, size=1, dtype=np.uint64),
            near=np.empty(count, dtype=np.int64),
            passed=np.empty(count, dtype=np.int64),
            scores=np.empty(count),
        )  # fmt: skip
        self._queue(np.arange(count))

    def _empty_cache(self, room: int, keys: IntArray) -> ParentSets:
        # Memory that is never written costs nothing, so the links have room for the largest sets.
        links = 16 * room + (MAX_PARENTS + 1) * kernels.HEADROOM * self.scores.count
        return ParentSets(
            np.empty((room, 7), dtype=np.int64),
            np.empty(room),
            np.empty((links, 2), dtype=np.int32),
            np.empty(links),
            np.full(2 << room.bit_length(), -1, dtype=np.int32),
            keys,
            np.zeros(2, dtype=np.int64),
            self._candidates,
            self._degrees,
        )

    def _make_room(self) -> None:
        old = self.cache
        if len(old.sets) >= _MOST_SETS:
            state, progress = self._best(), self.walk.counters[KICKS:]
            self._restart(state[kernels.ORDER], self._parents(state))
            self.walk.counters[KICKS:] = progress
            return
        new = self.cache = self._empty_cache(4 * len(old.sets), old.keys)
        sets, links = new.used[:] = old.used
        new.sets[:sets], new.scores[:sets] = old.sets[:sets], old.scores[:sets]
        new.links[:links], new.link_scores[:links] = old.links[:links], old.link_scores[:links]
        _index(new)


def _index(cache: ParentSets) -> None:
    """Fill the hash table, by linear probing."""
    numbers = np.arange(cache.used[0])
    slots = cache.sets[numbers, KEY]
    while len(numbers):
        slots &= len(cache.slots) - 1
        is_free = cache.slots[slots] < 0
        cache.slots[slots[is_free]] = numbers[is_free]
        left = cache.slots[slots] != numbers
        numbers, slots = numbers[left], slots[left] + 1


def _tree_order(gains: Array, rng: np.random.Generator) -> IntArray:
    """The order in which a maximum spanning tree grows, so that chains start out unbroken."""
    order, reach = np.empty(len(gains), dtype=np.int64), rng.random(len(gains)) * TIE
    for step in range(len(gains)):
        order[step] = reach.argmax()
        reach = np.maximum(reach, gains[order[step]])
        reach[order[: step + 1]] = -1.0
    return order


def crossed(scores: Scores, best: Parents, other: Parents) -> Parents:
    """`best`, with each connected group of the other network's differences that improves it."""
    gains = {
        child: scores.family(child, own) - scores.family(child, best[child])
        for child, own in enumerate(other)
        if own != best[child]
    }
    changes = nx.Graph((c, parent) for c in gains for parent in set(best[c]) ^ set(other[c]))
    left = sum(gains.values())
    for part in nx.connected_components(changes):
        if (gain := sum(gains.get(child, 0.0) for child in part)) > TIE:
            trial = [other[child] if child in part else own for child, own in enumerate(best)]
            if nx.is_directed_acyclic_graph(digraph(trial)):
                best, left = trial, left - gain
    return other if left > TIE else best
