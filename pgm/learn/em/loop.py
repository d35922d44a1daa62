"""The EM loop. It knows nothing but an E-step and an M-step."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pgm.graph.model import Model
from pgm.graph.statistics import Expectations


class Point(NamedTuple):
    """A model with its E-step, and the objective: the log-likelihood plus log prior, or a bound."""

    model: Model
    expectations: Expectations
    objective: float


class Steps(NamedTuple):
    """An E-step and an M-step. Either may be replaced, and may keep state between calls."""

    evaluate: Callable[[Model], Point]
    maximize: Callable[[Point], Model]

    def update(self, point: Point) -> Point:
        return self.evaluate(self.maximize(point))


def iterate(point: Point, steps: Steps, tol: float) -> Iterator[Point]:
    """The points after `point`, up to the first that gains less than `tol`."""
    while True:
        last, point = point, steps.update(point)
        yield point
        if abs(point.objective - last.objective) < tol and point.expectations.kind != "estimate":
            return
