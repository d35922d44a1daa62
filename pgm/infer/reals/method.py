"""What each approximation offers for one set of data."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.marginal import Marginal, RealMarginal
from pgm.infer.reals.draws import Draws


class Evidence(NamedTuple):
    """log Z given each case or sequence.

    Attributes:
        errors: Gives the error of each, and that of their sum. It can be pickled.
        method: How it was approximated; empty if nothing was.
        doubt: Why it should not be trusted, and a remedy; empty if all is well.
        effective_size: The fewest equally likely draws that any belief is worth, if it was drawn.
    """

    logs: FloatArray
    errors: Callable[[], tuple[Any, ...]]
    method: str
    doubt: str = ""
    effective_size: float | None = None


class Beliefs(Protocol):
    def probabilities(self) -> FloatArray:
        """(all states, rows)."""

    def joint(self, variables: tuple[int, ...]) -> Marginal:
        """That of some discrete variables in each row."""

    def moments(self, entries: IntArray) -> RealMarginal:
        """Those of (n, width) real entries, with n * rows on the first axis."""


class Method(Protocol):
    """It is made from a plain graph and its data, and raises `UnsupportedError` if it cannot."""

    def evidence(self, model: Model) -> Evidence: ...

    def beliefs(self, model: Model, filtered: bool) -> tuple[Evidence, Beliefs]: ...

    def expectations(self, model: Model) -> Expectations: ...

    def draws(self, model: Model, count: int, rng: np.random.Generator) -> tuple[Evidence, Draws]:
        """Equally likely draws of every gap."""


def by_case(log_rows: FloatArray, bounds: IntArray) -> FloatArray:
    return np.add.reduceat(log_rows, bounds[:-1]) if len(log_rows) else log_rows
