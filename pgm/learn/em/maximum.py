"""From EM's updates to a maximum: leaps, then quasi-Newton steps, then a way off any saddle."""

from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from itertools import islice

import numpy as np

from pgm.graph.model import Model
from pgm.learn.em.acceleration import TOO_FAR, squarem
from pgm.learn.em.loop import Point, Steps, iterate
from pgm.learn.em.problem import Problem
from pgm.learn.em.quasi_newton import quasi_newton
from pgm.learn.em.saddles import is_symmetric, revived

#: Early updates choose which optimum is reached, so they are left to plain EM.
PLAIN_UPDATES = 6
#: A gradient costs several updates of a discrete model, so leaps are tried for this long first.
_PATIENCE = 60
#: Gains that shrink by less than this share are no sign of a maximum, however small they are.
_CRAWL = 0.9
#: A way off a saddle is followed for this many updates, and must gain this much.
_TRIAL_UPDATES, _CLEAR_GAIN = 100, 1e-4


def updates(
    problem: Problem,
    steps: Steps,
    point: Point,
    tol: float,
    accelerate: bool,
    done: int,
    rng: np.random.Generator,
) -> Iterator[Point]:
    """The points after `point`, which `done` updates led to. They end if the fit converges."""
    if not accelerate or point.expectations.kind != "exact" or problem.has_potentials:
        yield from iterate(point, steps, tol)
    elif not tol:
        yield from squarem(point, steps, tol, PLAIN_UPDATES - done, problem.allows)
    else:
        while True:
            point = yield from _climb(
                problem, steps, point, tol / problem.flatness, PLAIN_UPDATES - done
            )
            if (higher := _escape(problem, steps, point, tol, rng)) is None:
                return
            yield (point := higher)
            done = PLAIN_UPDATES


def _climb(
    problem: Problem, steps: Steps, point: Point, tol: float, plain: int
) -> Generator[Point, None, Point]:
    """Leaps and quasi-Newton steps in turn, until one of them finds nothing more."""
    # EM is at its slowest, and its E-step at its dearest, where real values are hidden.
    patience = max(plain, 1) if problem.hides_reals else _PATIENCE
    if problem.hides_reals and problem.floors().keys() >= set(problem.learned):
        patience = min(patience, 2)
    while True:
        leaps, gains = squarem(point, steps, tol, plain, problem.allows), [0.0]
        for reached in islice(leaps, patience if problem.has_gradient else None):
            gains.append(reached.objective - point.objective)
            yield (point := reached)
        is_settled = len(gains) <= patience or not problem.has_gradient
        is_crawling = gains[-1] > max(_CRAWL * gains[-2], 1e-12 * abs(point.objective))
        if is_settled and not (problem.has_gradient and (is_crawling or problem.hides_reals)):
            return point
        newton, before = quasi_newton(problem, steps, point, tol), point
        try:
            while True:
                yield (point := next(newton))
        except StopIteration as end:
            if end.value or (is_settled and point.objective - before.objective < tol):
                return point
        plain, patience = 0, _PATIENCE


def _escape(
    problem: Problem, steps: Steps, point: Point, tol: float, rng: np.random.Generator
) -> Point | None:
    """A clearly higher point, with no more collapsed variances, that EM could not have reached."""
    bar = point.objective + max(tol, _CLEAR_GAIN * problem.unit)
    for model in (problem.ways_off or partial(_ways_off, problem))(steps, point, rng):
        try:
            trial = steps.evaluate(model)
            leaps = squarem(trial, steps, tol, 3, problem.allows)
            (trial,) = deque(islice(leaps, _TRIAL_UPDATES), maxlen=1)
        except TOO_FAR:
            continue
        if trial.objective > bar and len(problem.collapses(trial)) <= len(problem.collapses(point)):
            return trial
    return None


def _ways_off(
    problem: Problem, steps: Steps, point: Point, rng: np.random.Generator
) -> Iterator[Model]:
    if not problem.hidden:
        return
    if model := revived(point.model, steps.maximize(point), problem.learned):
        yield model
    if is_symmetric(point.model, problem.seen, problem.learned):
        for variant, share in enumerate((0.5, 1.0, 1.0)):
            yield problem.afresh(point.model, share, variant, rng)
