"""Proves two automata equal by merging the states that have one future, or one past.

All weights are positive, so moving each edge by a factor of at most exp(e) moves the weight of
a word of T letters by at most exp(e T), however small it is. Every merge is charged for what it
moves, which makes the result a bound and not an estimate.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.verify.chains.automaton import Automaton, log_sums, run_starts

#: Log weights that are closer than this are taken for equal at first.
NEAR = 1e-12
_TURNS = 6


class Lumped(NamedTuple):
    """An automaton on classes of states.

    Attributes:
        classes: Each old state's class, or -1 if it has no future.
        scales: The log of its future's weight over that of its class.
        moved: Twice the most that the log weight of an edge has moved.
    """

    automaton: Automaton
    classes: IntArray
    scales: FloatArray
    moved: float

    def start(self, old: FloatArray) -> FloatArray:
        """A start on the old states, as one on the classes."""
        kept, start = self.classes >= 0, np.full(self.automaton.size, -np.inf)
        classes, sums = log_sums(self.classes[kept], (old + self.scales)[kept])
        start[classes] = sums
        return start


class Comparison(NamedTuple):
    """What lumping left of two automata.

    Attributes:
        bound: On their log-ratio for each letter of a word. Infinite if there is none.
        smaller: The same two on fewer states, with log-ratios to the originals that add up to at
            most `moved` for each letter.
        has_merged: False if no two states have either the same future or the same past.
    """

    bound: float
    smaller: tuple[Automaton, Automaton]
    moved: float
    has_merged: bool = True


def compare(a: Automaton, b: Automaton, allowed: float, near: float = NEAR) -> Comparison:
    """Merging futures can keep pasts from merging, and the reverse, so each is tried first."""
    found = _in_turn(a, b, allowed, near)
    if found.bound <= allowed or not found.has_merged:
        return found
    return found._replace(bound=_in_turn(a.reversed(), b.reversed(), allowed, near).bound)


def _in_turn(a: Automaton, b: Automaton, allowed: float, near: float) -> Comparison:
    """Lump both together, forwards and backwards in turn, until they start alike."""
    moved, idle, smaller, kept = 0.0, 0, (a, b), 0.0
    for turn in range(_TURNS):
        union = a.beside(b)
        joint, is_first = lumped(union, near), np.arange(union.size) < a.size
        starts = [joint.start(np.where(own, union.start, -np.inf)) for own in (is_first, ~is_first)]
        moved, before = moved + joint.moved, union.size
        differ = starts[0] != starts[1]
        bound = moved + np.abs(starts[0][differ] - starts[1][differ]).max(initial=0.0)
        if bound <= allowed:
            return Comparison(float(bound), smaller, kept)
        a, b = (replace(joint.automaton, start=start).reachable() for start in starts)
        if turn % 2 == 0:
            smaller, kept = (a, b), moved
        idle = idle + 1 if a.size + b.size == before else 0
        if idle == 2:
            break
        a, b = a.reversed(), b.reversed()
    return Comparison(math.inf, smaller, kept, turn > 1)


def lumped(automaton: Automaton, near: float = NEAR) -> Lumped:
    """Merge the states whose futures are proportional, by refining a partition until it holds."""
    depths, scales = automaton.reversed().first_arrivals()
    alive, live = depths >= 0, depths[automaton.target] >= 0
    letter, source, target = (
        part[live] for part in (automaton.letter, automaton.source, automaton.target)
    )
    weight = automaton.weight[live] + scales[target] - scales[source]
    size = automaton.size
    classes = np.full(size, -1)
    classes[alive] = np.unique(depths[alive], return_inverse=True)[1]
    rng = np.random.default_rng(0)
    while True:
        members = np.bincount(classes[alive], minlength=1)
        count, order = len(members), np.argsort(classes, kind="stable")
        # In this order the members of a class that have an edge to another class are one run.
        exits = letter * count + classes[target]
        keys, totals = log_sums(exits * size + np.argsort(order)[source], weight)
        exits, states = keys // size, order[keys % size]
        groups = exits * count + classes[states]
        first = run_starts(groups)
        low, high = np.minimum.reduceat(totals, first), np.maximum.reduceat(totals, first)
        lengths = np.concatenate([first[1:], [len(groups)]]) - first
        is_whole = lengths == members[classes[states[first]]]
        splits = np.repeat(~is_whole | (high - low > near), lengths)
        marks = _marks(groups[splits], totals[splits], near, rng)
        signature = np.zeros(size, dtype=np.int64)
        np.add.at(signature, states[splits], marks)
        finer = _ranks(classes[alive], signature[alive])
        if finer.max(initial=0) < count:
            break
        classes[alive] = finer
    end = np.full(count, -np.inf)
    end[classes[depths == 0]] = 0.0
    quotient = Automaton(
        np.full(count, -np.inf), end, exits[first] // count,
        classes[states[first]], exits[first] % count, (low + high) / 2,
    )  # fmt: skip
    # The marks only propose a partition. This is what checks it.
    moved = float((high - low).max(initial=0.0)) if is_whole.all() else math.inf
    result = Lumped(quotient, classes, np.where(alive, scales, 0.0), moved)
    return result._replace(automaton=replace(quotient, start=result.start(automaton.start)))


def _marks(groups: IntArray, values: FloatArray, near: float, rng: np.random.Generator) -> IntArray:
    """A random number for each value, shared by those of its group that are near it."""
    ranks = _ranks(groups, values, near)
    return np.asarray(rng.integers(1, 1 << 62, ranks.max(initial=-1) + 1)[ranks])


def _ranks(groups: IntArray, values: Array, near: float = 0) -> IntArray:
    """Numbers the distinct pairs in order. A value that is near the one before it is the same."""
    order = np.lexsort((values, groups))
    groups, values = groups[order], values[order]
    is_new = values[1:] - values[:-1] > near if near else values[1:] != values[:-1]
    ranks = np.zeros(len(order), dtype=np.int64)
    ranks[order[1:]] = (is_new | (groups[1:] != groups[:-1])).cumsum()
    return ranks
