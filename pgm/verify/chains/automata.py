"""Compares slices whose memory is discrete, as weighted automata."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from pgm.arrays import Array
from pgm.graph.graph import Graph
from pgm.graph.registry import Variables
from pgm.reference.cases import plain_value
from pgm.reference.density import unrolled_numbers
from pgm.strategies.support import completed
from pgm.verify.budget import Budget
from pgm.verify.chains.alphabet import Alphabet
from pgm.verify.chains.automaton import Automaton
from pgm.verify.chains.invariant_space import bound_by_basis
from pgm.verify.chains.lumping import NEAR, compare, lumped
from pgm.verify.chains.unfolding import unfolded
from pgm.verify.chains.words import Search, Word
from pgm.verify.pair import Pair
from pgm.verify.plain.refutation import by_sampling
from pgm.verify.report import Counterexample, Report

#: A log-ratio for each step that is this small comes from the rounding of the parameters.
ROUNDING = 1e-13
#: A counterexample is spelled out to the last step up to this length.
MAX_SPELLED = 10_000
_BOUND = "bound on the log-ratio for each step"
_MAX_CANDIDATES, _MAX_SCORED, _MAX_REPEATS, _DRAWS = 200, 4, 200, 100


def by_automata(
    pair: Pair, budget: Budget, steps: int | None, unrolled: Callable[[int], Pair]
) -> Report | None:
    """Decide for `steps` steps, or for every length. None if a hidden real variable is involved."""
    held = []
    for side, needed in zip(pair.sides, pair.needed, strict=True):
        reals = {v for i in needed for v in i.variables if not side.model.variables.sizes[v]}
        if not pair.linked.issuperset(side.common(reals)):
            return None
        held.append(
            {v for own in reals if side.model.variables[own].constant for v in side.stands_for[own]}
        )
    if (held[0] ^ held[1]) - set(pair.compared):
        return None
    return _Question(pair, budget, steps, unrolled).answer()


class _Question:
    """Each model gives a word its joint weight, over that of the word's given part."""

    def __init__(
        self, pair: Pair, budget: Budget, steps: int | None, unrolled: Callable[[int], Pair]
    ) -> None:
        self.pair, self.budget, self.steps = pair, budget, steps
        self.unrolled = lru_cache(2)(unrolled)
        self.allowed = max(budget.tol / (steps or 1), min(budget.tol, ROUNDING))
        self.alphabet = Alphabet(pair, self.allowed / 2)
        self.joints = [
            unfolded(pair, side, needed, self.alphabet, budget.max_entries).reachable()
            for side, needed in zip(pair.sides, pair.needed, strict=True)
        ]
        self.given = self.alphabet.projection()
        self.totals = [replace(own, letter=self.given[own.letter]) for own in self.joints]
        self.is_discrete = all(
            len(key) == len(self.alphabet.discrete) for key in self.alphabet.letters
        )

    def answer(self) -> Report:
        # Normalizing can double a log-ratio.
        a, b = self.joints
        room = self.allowed / 2
        found = compare(a, b, room)
        if found.bound > room and (crossed := self._crossed()):
            a, b, moved = crossed
            room -= moved
            found = compare(a, b, room)
        spent = self.allowed / 2 - room
        if found.bound <= room:
            return self._proved("merging states", spent + found.bound)
        if self.steps is not None:
            early = a.reachable(self.steps), b.reachable(self.steps)
            is_less = early[0].edges + early[1].edges < a.edges + b.edges
            if is_less and (bound := compare(*early, room).bound) <= room:
                return self._proved("merging states", spent + bound)
        if room > 4 * NEAR and (bound := compare(a, b, room, room / 2).bound) <= room:
            return self._proved("merging states", spent + bound)
        search = Search(a, b, len(self.alphabet))
        if (report := self._refuted(search)) is not None:
            return report
        room -= found.moved
        if (bound := bound_by_basis(*found.smaller, len(self.alphabet), room)) <= room:
            return self._proved("a basis of backward vectors", spent + found.moved + bound)
        note = "No sequence that was tried shows a difference, but nothing bounds it on the rest."
        method = "a basis of forward vectors"
        return Report(
            "not refuted", method, 0.0, "log-ratio found", samples=search.tried, note=note
        )

    def _proved(self, how: str, bound: float) -> Report:
        length = "every length" if self.steps is None else f"{self.steps:,} steps"
        difference = max(2 * bound, self.alphabet.gap)
        return Report("equivalent", f"weighted automata at {length}, by {how}", difference, _BOUND)

    def _crossed(self) -> tuple[Automaton, Automaton, float] | None:
        """Each model's joint times the other's normalizer, where those differ."""
        first, second = (lumped(total) for total in self.totals)
        if compare(first.automaton, second.automaton, ROUNDING).bound <= ROUNDING:
            return None
        a, b = (
            joint.times(other.automaton, self.given, self.budget.max_entries >> 2)
            for joint, other in zip(self.joints, (second, first), strict=True)
        )
        return None if a is None or b is None else (a, b, first.moved + second.moved)

    def _limit(self, length: int) -> float:
        """The largest log-ratio that is no difference, on a sequence of this length."""
        if self.steps is None:
            return max(self.budget.tol, ROUNDING) * length
        return max(self.budget.tol, ROUNDING * length)

    def _refuted(self, search: Search) -> Report | None:
        """The first word that is confirmed as a counterexample, if there is one."""
        most = _MAX_CANDIDATES if self.is_discrete else _MAX_SCORED
        for found in islice(search.differences(self._limit, self.steps), most):
            word = found
            if self.steps is not None:
                whole = search.lengthened(word, self.steps) if self.steps <= MAX_SPELLED else None
                if whole is None and not has_consistent_lengths(self.pair):
                    continue
                word = whole or word
            report = self._weighed(word) if self.is_discrete else self._drawn(word)
            if report is None and not self.is_discrete and self.steps is None:
                # Densities overlap, so a rare state shows only after it has had time to fill.
                found = word + word[-1:] * min(2 * len(word), _MAX_REPEATS)
                report = self._drawn(found)
            if report is not None:
                method = f"a basis of forward vectors: they differ at length {len(found):,}"
                return replace(report, method=method)
        return None

    def _weighed(self, word: Word) -> Report | None:
        joints = np.array([own.log_weight(word) for own in self.joints])
        totals = np.array([own.log_weight(self.given[list(word)]) for own in self.totals])
        if totals.min() == -np.inf or joints.max() == -np.inf:
            return None
        first, second = (joints - totals).tolist()
        rounding = 1e-15 * (abs(joints.max()) + np.abs(totals).max())
        if abs(first - second) <= self._limit(len(word)) + rounding:
            return None
        graph, keys = self.pair.first.model.graph, list(self.alphabet.letters)
        variables, numbers = _over_time(graph, len(word)), unrolled_numbers(graph, len(word))
        assignment, given = {}, {}
        for own, letter in zip(numbers.tolist(), word, strict=True):
            for common, state in zip(self.alphabet.discrete, keys[letter], strict=True):
                variable = variables[own[common]]
                assignment[variable.name] = plain_value(variable, state)
                given[variable.name] = common in self.pair.given
        example = Counterexample(assignment, (first, second), tuple(filter(given.get, given)))
        measure = "log-ratio at the counterexample"
        return Report("different", "", abs(first - second), measure, counterexample=example)

    def _drawn(self, word: Word) -> Report | None:
        """Draw real values from the word's distributions, and have the exact engine weigh them."""
        plain, drawn = self.unrolled(len(word)), []
        for side, whole, examples in zip(
            self.pair.sides, plain.sides, self.alphabet.examples, strict=True
        ):
            count = len(side.model.variables)
            numbers = unrolled_numbers(side.model.graph, len(word))
            names = _over_time(side.model.graph, len(word)).names
            start: dict[int, Array] = {}
            for step, letter in enumerate(word):
                for slot, state in examples.get(letter, {}).items():
                    if step >= slot // count:
                        name = names[numbers[step - slot // count, slot % count]]
                        start[whole.model.variables.number(name)] = np.full(_DRAWS, state)
            if start:
                drawn.append(
                    whole.common_values(completed(whole.model, start, _DRAWS, self.budget.rng))
                )
        if not drawn:
            return None
        points = {v: np.concatenate([values[v] for values in drawn]) for v in plain.compared}
        report = by_sampling(plain, replace(self.budget, tol=self._limit(len(word))), "", points)
        return report if report.verdict == "different" else None


def _over_time(graph: Graph, steps: int) -> Variables:
    """The variables of the unrolled graph, without the cost of its factors."""
    return Graph([], variables=graph.variables.groups).unroll(steps).variables


def has_consistent_lengths(pair: Pair) -> bool:
    """Whether a short sequence has the distribution of the start of a long one, in both models."""
    for side, needed in zip(pair.sides, pair.needed, strict=True):
        slack = [side.slack[instance.factor] for instance in needed]
        children = {instance.variables[-1] for instance in needed if instance.variables}
        if not all(map(math.isfinite, slack)) or children.intersection(side.own(pair.given)):
            return False
    return True
