"""Iterated local search over orders of the variables.

A move takes one variable to its best place, and each variable that it passes chooses its parents
again. A kick throws a few related variables to random places; only their surroundings are then
searched, and a result that is worse is kept only by Metropolis's rule.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.structure.parent_sets import (
    MEMBERS,
    SIZE,
    TIE,
    VARIABLE,
    ParentSets,
    climb,
    expand,
)
from pgm.kernels.structure.scorer import MAX_PARENTS, Scorer

#: The rows of a state: the variables in order, twice each one's rank, and each one's parent set.
ORDER, PLACE, FAMILY = range(3)
#: The entries of `counters`.
HEAD, TAIL, KICKS = range(3)
#: Why `search` returned.
SETTLED, SPENT, FULL = range(3)
MAX_KICK = 4
#: One step adds fewer sets than this to the cache, for each variable.
HEADROOM = 64


class Walk(NamedTuple):
    """A search that can stop and go on between any two moves.

    Attributes:
        state: (3, variables).
        kept: The state to which a failed kick returns.
        allowed: (child, parent).
        tied: (variables, variables): whether an arc is required, either way.
        queue: A ring of the variables to move. One to be thrown is there as `~variable`.
        waiting: (variables,) whether each is in the queue.
        random: (1,) the generator's state.
    """

    state: IntArray
    kept: IntArray
    allowed: BoolArray
    tied: BoolArray
    max_parents: int
    queue: IntArray
    waiting: BoolArray
    counters: IntArray
    random: Array
    near: IntArray
    passed: IntArray
    scores: FloatArray


@inlined
def _below(random: Array, count: int) -> int:
    random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(random[0] >> np.uint64(33)) % count  # type: ignore[return-value]


@subroutine
def _wake(queue: IntArray, waiting: BoolArray, counters: IntArray, variable: int) -> None:
    if not waiting[variable]:
        waiting[variable] = True
        queue[counters[TAIL] % len(queue)] = variable
        counters[TAIL] += 1


@subroutine
def _adopt(cache: ParentSets, walk: Walk, child: int, new: int, wake: bool) -> None:
    old = walk.state[FAMILY, child]
    walk.state[FAMILY, child] = new
    if wake and new != old:
        for number in (old, new):
            first = cache.sets[number, MEMBERS]
            for link in range(first, first + cache.sets[number, SIZE]):
                _wake(walk.queue, walk.waiting, walk.counters, cache.links[link, VARIABLE])
        _wake(walk.queue, walk.waiting, walk.counters, child)


@subroutine
def _move(cache: ParentSets, walk: Walk, variable: int, thrown: bool) -> int:
    """Move a variable. Returns -1, or with nothing changed, a set that must be scored first."""
    order, places, families = walk.state[ORDER], walk.state[PLACE], walk.state[FAMILY]
    near, passed, scores = walk.near, walk.passed, cache.scores
    home, degree, before = places[variable], cache.degrees[variable], 0
    for at in range(degree):
        other = cache.candidates[variable, at]
        before += places[other] < home
        while at and places[near[at - 1]] > places[other]:
            near[at] = near[at - 1]
            at -= 1
        near[at] = other
    # Gap g is the run of places just before `near[g]`, in all of which the score is the same.
    target = _below(walk.random, degree + 1) if thrown else -1
    start = climb(cache, families[variable], places)
    if start < 0:
        return ~start
    best, best_gap, best_own, ties = scores[start], before, start, 1
    for step in (-1, 1):
        own, gap, others = start, before, 0.0
        while 0 <= gap + step <= degree and (not thrown or (target - gap) * step > 0):
            at = gap + min(step, 0)
            other = near[at]
            if walk.tied[variable, other]:
                break
            places[variable] = places[other] + step
            own = climb(cache, own, places)
            passed[at] = own if own < 0 else climb(cache, families[other], places)
            places[variable] = home
            if passed[at] < 0:
                return int(~passed[at])
            gap += step
            others += scores[passed[at]] - scores[families[other]]
            score = others + scores[own]
            if thrown or score > best + TIE:
                best, best_gap, best_own, ties = score, gap, own, 1
            elif score > best - TIE:
                # Equivalent graphs tie, and drifting among them opens new moves.
                ties += 1
                if _below(walk.random, ties) == 0:
                    best_gap, best_own = gap, own
    wake = thrown or best > scores[families[variable]] + 100 * TIE
    for at in range(min(before, best_gap), max(before, best_gap)):
        _adopt(cache, walk, near[at], passed[at], wake)
    _adopt(cache, walk, variable, best_own, wake)
    low = places[near[best_gap - 1]] // 2 + (best_gap <= before) if best_gap else 0
    high = (
        places[near[best_gap]] // 2 - (best_gap >= before) if best_gap < degree else len(order) - 1
    )
    rank, goal = home // 2, low + _below(walk.random, high - low + 1)
    step = 1 if goal > rank else -1
    while rank != goal:
        order[rank] = order[rank + step]
        places[order[rank]] = 2 * rank
        rank += step
    order[rank], places[variable] = variable, 2 * rank
    return -1


@subroutine
def _regroup(cache: ParentSets, walk: Walk, variable: int, upward: bool) -> None:
    """Bring a variable's ancestors to the front, or send its descendants to the back.

    No arc changes, but variables that were far apart in the order can now be joined.
    """
    order, marked, others = walk.state[ORDER], walk.waiting, walk.near
    count, home = len(order), walk.state[PLACE, variable] // 2
    marked[variable] = True
    for rank in range(home, -1 if upward else count, -1 if upward else 1):
        child = order[rank]
        number = walk.state[FAMILY, child]
        first = cache.sets[number, MEMBERS]
        for link in range(first, first + cache.sets[number, SIZE]):
            if upward:
                marked[cache.links[link, VARIABLE]] |= marked[child]
            else:
                marked[child] |= marked[cache.links[link, VARIABLE]]
    front = back = 0
    for rank in range(count):
        child = order[rank]
        if marked[child] == upward:
            order[front] = child
            front += 1
        else:
            others[back] = child
            back += 1
        marked[child] = False
    for rank in range(count):
        order[rank] = order[rank] if rank < front else others[rank - front]
        walk.state[PLACE, order[rank]] = 2 * rank


@subroutine
def _has_parent(cache: ParentSets, number: int, parent: int) -> bool:
    first = cache.sets[number, MEMBERS]
    for link in range(first, first + cache.sets[number, SIZE]):
        if cache.links[link, VARIABLE] == parent:
            return True
    return False


@subroutine
def _grow_region(cache: ParentSets, walk: Walk, seed: int, wanted: int) -> int:
    """Put in `walk.passed` up to `wanted` variables that arcs join to `seed`; return how many."""
    region, marked, families = walk.passed, walk.waiting, walk.state[FAMILY]
    region[0], marked[seed], size, reached = seed, True, 0, 1
    while size < min(wanted, reached):
        at = size + _below(walk.random, reached - size)
        variable = region[at]
        region[at], region[size] = region[size], variable
        size += 1
        for at in range(cache.degrees[variable]):
            other = cache.candidates[variable, at]
            if not marked[other] and (
                _has_parent(cache, families[variable], other)
                or _has_parent(cache, families[other], variable)
            ):
                region[reached], marked[other] = other, True
                reached += 1
    for at in range(reached):
        marked[region[at]] = False
    return size


@subroutine
def _kick(cache: ParentSets, walk: Walk) -> None:
    """Queue throws of a few connected variables."""
    seed = _below(walk.random, len(walk.waiting))
    _regroup(cache, walk, seed, _below(walk.random, 2) == 0)
    for at in range(_grow_region(cache, walk, seed, 1 + _below(walk.random, MAX_KICK))):
        walk.queue[walk.counters[TAIL] % len(walk.queue)] = ~walk.passed[at]
        walk.counters[TAIL] += 1


@borrowing_kernel
def search(
    cache: ParentSets, scorer: Scorer, walk: Walk, kicks: int, temperature: float, work: int
) -> int:
    """Go on until `kicks` kicks in all are settled, `work` is spent or the cache is full."""
    counters, state, kept = walk.counters, walk.state, walk.kept
    count, end = state.shape[1], scorer.work[0] + work
    while scorer.work[0] < end:
        spare_sets, spare_links = len(cache.sets) - cache.used[0], len(cache.links) - cache.used[1]
        if min(spare_sets, spare_links // (MAX_PARENTS + 1)) < HEADROOM * count:
            return FULL
        if counters[HEAD] == counters[TAIL]:
            gain = 0.0
            for variable in range(count):
                if state[FAMILY, variable] != kept[FAMILY, variable]:
                    gain += cache.scores[state[FAMILY, variable]]
                    gain -= cache.scores[kept[FAMILY, variable]]
            least = temperature * np.log((1 + _below(walk.random, 1000)) / 1000) - 100 * TIE
            source, target = (state, kept) if gain > least else (kept, state)
            for row in range(3):
                for variable in range(count):
                    target[row, variable] = source[row, variable]
            if counters[KICKS] >= kicks:
                return SETTLED
            counters[KICKS] += 1
            _kick(cache, walk)
        entry = walk.queue[counters[HEAD] % len(walk.queue)]
        variable, random = max(entry, ~entry), walk.random[0]
        scorer.work[0] += 100 * (1 + cache.degrees[variable])
        missing = _move(cache, walk, variable, entry < 0)
        if missing >= 0:
            walk.random[0] = random
            expand(cache, scorer, missing, walk.allowed, walk.max_parents, walk.near, walk.scores)
        else:
            counters[HEAD] += 1
            if entry >= 0:
                walk.waiting[variable] = False
    return SPENT
