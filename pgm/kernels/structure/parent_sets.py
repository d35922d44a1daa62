"""The parent sets met so far, each linked to those with one member more or less."""

from typing import NamedTuple

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.structure.scorer import Scorer
from pgm.kernels.structure.scores import family_scores

#: The columns of `sets`. Members and gainful additions are runs of `links`. `SEEN` is how many of
#: the child's candidates have been tried, or -1 if the set has no score yet.
CHILD, KEY, MEMBERS, SIZE, ADDITIONS, END, SEEN = range(7)
#: The columns of `links`: a variable, and the set that adding or dropping it gives.
VARIABLE, TARGET = range(2)
UNKNOWN, REQUIRED = -1, -2
#: Scores that differ by less are equal.
TIE = 1e-6
#: Rounding in nearly collinear data could otherwise send a climb round in a circle.
_MAX_STEPS = 200


class ParentSets(NamedTuple):
    """A cache of scores, in which a greedy choice of parents follows links and counts nothing.

    Attributes:
        sets: (room, 7).
        scores: (room,) each set's.
        links: (room for links, 2).
        link_scores: The score after each addition. A set's additions are sorted, best first.
        slots: A hash table of the sets, by `KEY`: the exclusive or of its members' `keys`.
        keys: (variables,) random numbers.
        used: How many sets and links there are.
        candidates: (variables, variables) the neighbours that are tried. The lists only grow.
        degrees: (variables,) their lengths.
    """

    sets: IntArray
    scores: FloatArray
    links: IntArray
    link_scores: FloatArray
    slots: IntArray
    keys: IntArray
    used: IntArray
    candidates: IntArray
    degrees: IntArray


@subroutine
def _find(cache: ParentSets, origin: int, variable: int) -> int:
    """The set that differs from `origin` in one variable. A new one is not scored yet."""
    sets, links = cache.sets, cache.links
    key, mask = sets[origin, KEY] ^ cache.keys[variable], len(cache.slots) - 1
    slot = key & mask
    while cache.slots[slot] >= 0:
        if sets[cache.slots[slot], KEY] == key:
            return int(cache.slots[slot])
        slot = (slot + 1) & mask
    new, start = cache.used[0], cache.used[1]
    end = start
    for link in range(sets[origin, MEMBERS], sets[origin, MEMBERS] + sets[origin, SIZE]):
        if links[link, VARIABLE] != variable:
            links[end, VARIABLE] = links[link, VARIABLE]
            links[end, TARGET] = min(links[link, TARGET], UNKNOWN)
            end += 1
    if end - start == sets[origin, SIZE]:
        links[end, VARIABLE], links[end, TARGET] = variable, origin
        end += 1
    sets[new, CHILD], sets[new, KEY], sets[new, SEEN] = sets[origin, CHILD], key, -1
    sets[new, MEMBERS], sets[new, SIZE] = start, end - start
    sets[new, ADDITIONS], sets[new, END] = end, end
    cache.slots[slot], cache.used[0], cache.used[1] = new, new + 1, end
    return int(new)


@borrowing_kernel
def toggled(cache: ParentSets, origin: int, variable: int) -> int:
    return _find(cache, origin, variable)


@inlined
def _follow(cache: ParentSets, origin: int, link: int) -> int:
    if cache.links[link, TARGET] == UNKNOWN:
        cache.links[link, TARGET] = _find(cache, origin, cache.links[link, VARIABLE])
    return int(cache.links[link, TARGET])


@subroutine
def climb(cache: ParentSets, current: int, places: IntArray) -> int:
    """Add, drop and swap parents, among those placed before the child, until none gains.

    Returns the set that this reaches, or `~set` for one that must be scored first.
    """
    sets, links = cache.sets, cache.links
    child = sets[current, CHILD]
    limit, degree = places[child], cache.degrees[child]
    for _ in range(_MAX_STEPS):
        first = sets[current, MEMBERS]
        last = first + sets[current, SIZE]
        origin, chosen = current, -1
        for link in range(first, last):
            if places[links[link, VARIABLE]] > limit:
                chosen = link
        if chosen < 0:
            if sets[current, SEEN] < degree:
                return ~current
            for link in range(sets[current, ADDITIONS], sets[current, END]):
                if places[links[link, VARIABLE]] < limit:
                    chosen = link
                    break
        if chosen < 0:
            best = cache.scores[current] + TIE
            for link in range(first, last):
                if links[link, TARGET] == REQUIRED:
                    continue
                fewer = _follow(cache, current, link)
                if sets[fewer, SEEN] < degree:
                    return ~fewer
                if cache.scores[fewer] > best:
                    origin, chosen, best = current, link, cache.scores[fewer]
                for swap in range(sets[fewer, ADDITIONS], sets[fewer, END]):
                    if cache.link_scores[swap] <= best:
                        break
                    other = links[swap, VARIABLE]
                    if places[other] < limit and other != links[link, VARIABLE]:
                        origin, chosen, best = fewer, swap, cache.link_scores[swap]
        if chosen < 0:
            break
        current = _follow(cache, origin, chosen)
    return current if sets[current, SEEN] >= 0 else ~current


@subroutine
def expand(
    cache: ParentSets,
    scorer: Scorer,
    number: int,
    allowed: BoolArray,
    max_parents: int,
    others: IntArray,
    scores: FloatArray,
) -> None:
    """Score a set, and its additions of the candidates that it has not seen."""
    sets, links, link_scores = cache.sets, cache.links, cache.link_scores
    child, size, wanted = sets[number, CHILD], sets[number, SIZE], 0
    for at in range(size):
        scorer.members[at] = links[sets[number, MEMBERS] + at, VARIABLE]
    for at in range(max(sets[number, SEEN], 0), cache.degrees[child]):
        other = cache.candidates[child, at]
        is_new = size < max_parents and allowed[child, other]
        for member in range(size):
            is_new &= scorer.members[member] != other
        others[wanted] = other
        wanted += is_new
    own = family_scores(scorer, child, size, others, wanted, scores)
    start = end = cache.used[1]
    for link in range(sets[number, ADDITIONS], sets[number, END]):
        links[end, VARIABLE], links[end, TARGET] = links[link, VARIABLE], links[link, TARGET]
        link_scores[end] = link_scores[link]
        end += 1
    for at in range(wanted):
        if scores[at] > own + TIE:
            link = end
            while link > start and link_scores[link - 1] < scores[at]:
                links[link, VARIABLE] = links[link - 1, VARIABLE]
                links[link, TARGET] = links[link - 1, TARGET]
                link_scores[link] = link_scores[link - 1]
                link -= 1
            links[link, VARIABLE], links[link, TARGET] = others[at], UNKNOWN
            link_scores[link] = scores[at]
            end += 1
    cache.scores[number], cache.used[1] = own, end
    sets[number, ADDITIONS], sets[number, END] = start, end
    sets[number, SEEN] = cache.degrees[child]
