"""Different starts, each followed for as long as it may still win."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from pgm.data.encoded import Data
from pgm.learn.em.acceleration import TOO_FAR, squarem
from pgm.learn.em.loop import Point, iterate
from pgm.learn.em.maximum import PLAIN_UPDATES
from pgm.learn.em.problem import Problem, Setup

#: The first starts are one of each kind. More follow only if they disagree.
_FIRST_STARTS, _MAX_QUORUM, _MAX_STARTS = 3, 8, 40
#: All starts together get about this much `Problem.work` for each of their updates.
_WORK = 8e6
_MAX_UPDATES = 60
#: A start drops out when it trails the best by this many times the gain of its last three updates.
_OPTIMISM = 30
#: Starts stop once they gain less than the first, and agree if they end within the second.
_TOL, _SAME = 3e-3, 0.03


class RaceInterrupted(KeyboardInterrupt):
    """Ctrl-C during a race, with the points of the start that was leading."""

    def __init__(self, path: list[Point]) -> None:
        self.path = path


@dataclass
class _Run:
    path: list[Point]
    faults: int = 0

    @property
    def height(self) -> float:
        return self.path[-1].objective


def race(problem: Problem, seed: int, max_iter: int, accelerate: bool) -> list[Point]:
    """The winner's points from its start, without statistics; or nothing if there is no contest.

    On a sample, or with an E-step that has state, only the last point is of use.
    """
    if not (max_iter and problem.has_optima):
        return []
    if problem.is_small or not problem.has_fair_sample:
        path = _winner(problem, seed, max_iter, accelerate)
    else:
        path = problem.source.on_sample(
            partial(_winner_of_sample, problem.setup, seed, max_iter, accelerate)
        )
    if path and path[0].expectations.kind == "exact" and problem.is_small:
        return path
    return path[-1:]


def _winner_of_sample(
    setup: Setup, seed: int, max_iter: int, accelerate: bool, sample: Data
) -> list[Point]:
    return _winner(setup.on(sample), seed, max_iter, accelerate)


def _winner(problem: Problem, seed: int, max_iter: int, accelerate: bool) -> list[Point]:
    first = _FIRST_STARTS + problem.graph.is_slice
    limit = int(np.clip(_WORK / problem.work, first, _MAX_STARTS))
    # More states make more optima, and so more ways to agree on a poor one.
    quorum = min(first + 3 * max(problem.hidden_states - 2, 0), _MAX_QUORUM)
    same, runs, best = _SAME * problem.unit, list[_Run](), None
    for variant in range(limit):
        rng, run = np.random.default_rng([seed, variant]), _Run([])
        bar = -np.inf if best is None or best.faults else best.height
        try:
            _follow(run, problem, variant, rng, bar, min(max_iter, _MAX_UPDATES), accelerate)
        except KeyboardInterrupt:
            if not (path := (best or run).path):
                raise
            raise RaceInterrupted(path if problem.is_small else path[-1:]) from None
        except TOO_FAR:
            # What is wrong with the graph or the data has shown in the first start.
            if best is None:
                raise
            continue
        if run.path[0].expectations.kind == "estimate":
            return []
        runs.append(run)
        if best is None or _beats(run, best, runs[0], same):
            best = run
        agreeing = sum(abs(each.height - best.height) < same for each in runs)
        if agreeing >= max(quorum, len(runs) / 2) and not best.faults:
            break
    assert best is not None
    return best.path


def _beats(run: _Run, best: _Run, first: _Run, same: float) -> bool:
    """A collapsed variance can buy any likelihood. But some data force one on every start."""
    if bool(run.faults) != bool(best.faults):
        return not run.faults
    return run.faults <= first.faults and run.height > best.height + same / 10


def _follow(
    run: _Run,
    problem: Problem,
    variant: int,
    rng: np.random.Generator,
    bar: float,
    max_iter: int,
    accelerate: bool,
) -> None:
    steps, tol = problem.steps(rng), _TOL * problem.unit
    point = steps.evaluate(problem.start(variant, rng, steps))
    path, kind = run.path, point.expectations.kind
    path.append(_bare(point))
    if accelerate and kind == "exact":
        points = squarem(point, steps, tol, PLAIN_UPDATES, problem.allows)
    else:
        points = iterate(point, steps, tol)
    for point in islice(points, 0 if kind == "estimate" else max_iter):
        path.append(_bare(point))
        if len(path) > PLAIN_UPDATES + 2:
            gain = point.objective - path[-4].objective
            if point.objective + _OPTIMISM * gain < bar:
                break
    if point.objective >= bar:
        run.faults = sum(max(found.floored, 1) for found in problem.collapses(point))


def _bare(point: Point) -> Point:
    found = point.expectations
    return Point(point.model, replace(found, statistics={}), point.objective)
