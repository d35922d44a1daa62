"""Dual decomposition for the best assignment, and branch and bound on it.

Each link shifts a cost for each state from its table to its variable. That changes no assignment's
total, so the sum of all maxima is a bound whatever the shifts are, and a search that backs up need
restore only the domains. The sweep is that of sequential reweighted message passing.
"""

import math
from typing import NamedTuple

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.anytime.links import Links
from pgm.kernels.compiler import borrowing_kernel, subroutine

#: The places in `Dual.counters`.
REMOVED, WORK, DEPTH, FAILED = range(4)
PAUSED, FOUND, EXHAUSTED = range(3)
#: A node's sweeps stop when one closes less than this share of its gap.
_LEAST_GAIN, _MAX_SWEEPS = 0.04, 60


class Dual(NamedTuple):
    """Shifts and domains.

    Attributes:
        shifts: By `Links.places`.
        live, counts: Each variable's states, of which the first `counts` remain.
        trail: The variable of each removal, in order.
        beliefs: By state, how far it fell short of its variable's best in the last sweep.
        spans: (tables, 2) room for the first and last open variable of a sweep.
        tops, digits: Room for the states of a variable, and the variables of a table.
    """

    shifts: FloatArray
    live: IntArray
    counts: IntArray
    trail: IntArray
    beliefs: FloatArray
    spans: IntArray
    tops: FloatArray
    digits: IntArray
    counters: IntArray


@subroutine
def _remove(dual: Dual, variable: int, first: int, place: int) -> None:
    dual.counts[variable] -= 1
    last = first + dual.counts[variable]
    dual.live[first + place], dual.live[last] = dual.live[last], dual.live[first + place]
    dual.trail[dual.counters[REMOVED]] = variable
    dual.counters[REMOVED] += 1


@subroutine
def _collect(links: Links, logs: FloatArray, dual: Dual, own: int) -> None:
    """Shift a table's max-marginal to a variable, and remove the states that it rules out."""
    live, counts, digits, tops, shifts = dual.live, dual.counts, dual.digits, dual.tops, dual.shifts
    table, variable, stride = links.tables[own], links.variables[own], links.strides[own]
    begin, end = links.firsts[table], links.firsts[table + 1]
    first, count, more, rows = links.starts[variable], counts[variable], True, 1
    for place in range(count):
        tops[place] = -math.inf
    while more:
        entry, taken, more = links.offsets[table], 0.0, False
        for link in range(begin, end):
            if link != own:
                other, digit = links.variables[link], digits[link - begin]
                state = live[links.starts[other] + digit]
                entry += state * links.strides[link]
                taken += shifts[links.places[link] + state]
                if not more:
                    more = digit + 1 < counts[other]
                    digits[link - begin] = digit + 1 if more else 0
        for place in range(count):
            tops[place] = max(tops[place], logs[entry + stride * live[first + place]] - taken)
        rows += 1
    dual.counters[WORK] += rows * (count + 2 * (end - begin))
    for place in range(count - 1, -1, -1):
        if tops[place] == -math.inf:
            _remove(dual, variable, first, place)
        else:
            shifts[links.places[own] + live[first + place]] = tops[place]


@borrowing_kernel
def sweep(links: Links, logs: FloatArray, dual: Dual, turn: int, slack: float) -> float:
    """Pass costs along the variables, backwards on odd turns, and return the bound.

    States that fall short by more than `slack` are removed. It is at least the last sweep's bound
    less the value to beat, or infinite if a domain has grown since.
    """
    live, counts, beliefs = dual.live, dual.counts, dual.beliefs
    shifts, spans, starts, bound, back = dual.shifts, dual.spans, links.starts, 0.0, turn & 1
    for table in range(len(spans)):
        low, high, entry, taken = -1, -1, links.offsets[table], 0.0
        # Scopes are sorted.
        for link in range(links.firsts[table], links.firsts[table + 1]):
            other = links.variables[link]
            if counts[other] > 1:
                low, high = other if low < 0 else low, other
            else:
                entry += live[starts[other]] * links.strides[link]
                taken += shifts[links.places[link] + live[starts[other]]]
        spans[table, back], spans[table, 1 - back] = low, high
        if low < 0:
            bound += logs[entry] - taken
    dual.counters[WORK] += 4 * len(links.around)
    for step in range(len(counts)):
        variable = len(counts) - 1 - step if back else step
        first, begin, end = starts[variable], links.ends[variable], links.ends[variable + 1]
        earlier = later = 0
        for at in range(begin, end if counts[variable] > 1 else begin):
            table = links.tables[links.around[at]]
            opens, closes = spans[table, 0] == variable, spans[table, 1] == variable
            earlier += 0 if opens else 1
            later += 0 if closes else 1
            if closes or not opens or turn == 0:
                _collect(links, logs, dual, links.around[at])
        top = -math.inf
        for place in range(first, first + counts[variable]):
            total = logs[first + live[place]]
            for at in range(begin, end):
                total += shifts[links.places[links.around[at]] + live[place]]
            beliefs[first + live[place]], top = total, max(top, total)
        if top == -math.inf:
            return top
        bound += top
        for place in range(counts[variable] - 1, -1, -1):
            state = first + live[first + place]
            beliefs[state] -= top
            if beliefs[state] < -slack or beliefs[state] == -math.inf:
                _remove(dual, variable, first, place)
        share = 1.0 / max(earlier, later, 1)
        for at in range(begin, end if later else begin):
            link = links.around[at]
            if spans[links.tables[link], 1] != variable:
                for place in range(first, first + counts[variable]):
                    shifts[links.places[link] + live[place]] -= share * beliefs[first + live[place]]
    return bound


@subroutine
def _branching(links: Links, dual: Dual, failures: FloatArray, gap: float) -> tuple[int, int]:
    """An open variable that is in doubt, well connected and often at fault, and its best state."""
    chosen, choice, record = -1, 0, -1.0
    for variable in range(len(dual.counts)):
        if dual.counts[variable] > 1:
            first, top, second, best = links.starts[variable], -math.inf, -math.inf, 0
            for place in range(first, first + dual.counts[variable]):
                belief = dual.beliefs[first + dual.live[place]]
                second = max(second, min(top, belief))
                if belief > top:
                    top, best = belief, dual.live[place]
            weight = 1e-6
            for at in range(links.ends[variable], links.ends[variable + 1]):
                table = links.tables[links.around[at]]
                if dual.spans[table, 0] != dual.spans[table, 1]:
                    weight += 1.0
            weight *= 1.0 + failures[variable]
            weight /= dual.counts[variable] * (0.02 + (top - second) / gap)
            if weight > record:
                chosen, choice, record = variable, best, weight
    return chosen, choice


@borrowing_kernel
def branch(
    links: Links,
    logs: FloatArray,
    dual: Dual,
    stack: IntArray,
    failures: FloatArray,
    floor: float,
    work: int,
) -> tuple[int, float]:
    """Go on with a depth-first search for assignments above `floor`, for about so much `work`.

    `stack` has each decision's variable, state and length of trail. At FOUND, one state of each
    variable is live. Also returns a bound on all that is left to search, which may be infinite.
    """
    counters, ceiling = dual.counters, math.inf
    counters[WORK] = 0
    while counters[WORK] < work:
        depth = counters[DEPTH]
        if counters[FAILED]:
            if depth == 0:
                return EXHAUSTED, -math.inf
            depth -= 1
            variable, first = stack[depth, 0], links.starts[stack[depth, 0]]
            while counters[REMOVED] > stack[depth, 2]:
                counters[REMOVED] -= 1
                dual.counts[dual.trail[counters[REMOVED]]] += 1
            for place in range(dual.counts[variable] - 1, -1, -1):
                if dual.live[first + place] == stack[depth, 1]:
                    _remove(dual, variable, first, place)
            counters[DEPTH] = depth
        bound = math.inf
        for turn in range(_MAX_SWEEPS):
            before, removed = bound, counters[REMOVED]
            bound = sweep(links, logs, dual, turn, before - floor)
            settled = counters[REMOVED] == removed and turn > 0
            if bound <= floor or (settled and before - bound <= _LEAST_GAIN * (bound - floor)):
                break
        counters[FAILED] = 1
        if bound <= floor:
            if depth:
                failures[stack[depth - 1, 0]] += 1.0
            continue
        if depth == 0:
            ceiling = bound
        variable, state = _branching(links, dual, failures, min(bound - floor, 10.0))
        if variable < 0:
            return FOUND, ceiling
        stack[depth, 0], stack[depth, 1], stack[depth, 2] = variable, state, counters[REMOVED]
        counters[DEPTH], counters[FAILED], first = depth + 1, 0, links.starts[variable]
        for place in range(dual.counts[variable] - 1, -1, -1):
            if dual.live[first + place] != state:
                _remove(dual, variable, first, place)
    return PAUSED, ceiling
