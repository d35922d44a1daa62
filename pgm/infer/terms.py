"""The boundary between the discrete algebra and everything that varies from row to row.

Real variables are eliminated first. What that leaves, like any factor with observed values, is a
*term*: a table over hidden discrete variables for each row. The discrete pass returns each term's
posterior, from which the term distributes moments and statistics.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.errors import UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.lower.step import Scopes, Slot
from pgm.lower.tape import Tape
from pgm.plan.budget import Budget

__all__ = [
    "BoundTerm",
    "DiscreteTerm",
    "Setting",
    "Slot",
    "Term",
    "less_tops",
    "log_ratios",
    "on_tape",
]


@dataclass(eq=False)
class Setting:
    """What terms are planned from.

    Attributes:
        given: (variables,) discrete variables that are observed in every row. Terms read their
            values; every other discrete variable of a factor goes in its term's scope.
        needed: (variables, rows) from `relevant`. A conditional whose child is not needed adds
            nothing to the log table or the statistics in that row.
        presence: That of the data, if it is known.
        kept: What terms have derived from it.
    """

    graph: Graph
    data: Data
    given: BoolArray
    needed: BoolArray
    budget: Budget
    presence: bytes | None = None
    kept: dict[object, Any] = field(default_factory=dict, init=False)


class Repeated(NamedTuple):
    """A term of one row, for other values of the same variables.

    Attributes:
        cells: Where it reads variables, other than in the row of the data.
        fill: Writes its log table.
    """

    cells: Sequence[tuple[int, FloatArray]]
    fill: Callable[[], object]


class BoundTerm(Protocol):
    """A term under given parameters. H is the number of joint states of its scope, row-major."""

    @property
    def log_table(self) -> FloatArray:
        """(H, rows) log-likelihoods, 0 where no factor applies. The caller may overwrite it.

        Along a sequence, each row's entry is conditional on the rows before.
        """

    def repeated(self, table: FloatArray) -> Repeated | None:
        """The way to fill an (H, 1) `table` again and again, if there is a quick one."""

    def log_peaks(self) -> FloatArray | float:
        """(H, rows) log posterior densities of the hidden real values at their mode.

        Directions with no variance count as zero.
        """

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        """Statistics by factor number, from the (H, rows) posterior times the row weights.

        They must not keep a view of `weights`, whose memory is used again.
        """

    def moments(
        self, variables: Sequence[int], posterior: FloatArray, filtered: bool
    ) -> tuple[FloatArray, FloatArray]:
        """The joint (rows, dim) mean and (rows, dim, dim) covariance of some `variables`."""

    def complete(
        self, states: IntArray, rng: np.random.Generator | None
    ) -> Mapping[int, FloatArray]:
        """(draws, rows, dim) values of `variables`, given (draws, rows) joint states of the scope.

        They are posterior draws, or the posterior mode if `rng` is None. Values that are not needed
        may be left NaN, to be drawn ancestrally.
        """


class DiscreteTerm:
    """What a bound term says when it has no real variables of its own."""

    def repeated(self, table: FloatArray) -> Repeated | None:
        return None

    def log_peaks(self) -> float:
        return 0.0

    def moments(
        self, variables: Sequence[int], posterior: FloatArray, filtered: bool
    ) -> tuple[FloatArray, FloatArray]:
        raise UnsupportedError("This term has no real variables.")

    def complete(self, states: IntArray, rng: np.random.Generator | None) -> dict[int, FloatArray]:
        return {}


class Term(Protocol):
    """A term for a run of rows. It is planned once, and bound for each set of parameters."""

    @property
    def scope(self) -> tuple[Slot, ...] | Scopes:
        """Its hidden discrete variables. One that is before a sequence's start is in state 0.

        A term with several scopes lays their tables end to end. It gives the same `Scopes` object
        each time, since plans are kept by it.
        """

    @property
    def variables(self) -> tuple[int, ...]:
        """The real and count variables whose posterior it gives."""

    def bind(self, model: Model) -> BoundTerm: ...


def on_tape(term: Term, tape: Tape) -> Any:
    """A term's `log_table` and `statistics` under whichever model a recording is replayed for.

    A term may offer its own `recorded(tape)`, which returns None where it has no quicker way.
    """
    return (hasattr(term, "recorded") and term.recorded(tape)) or _BoundAgain(term, tape)


def log_ratios(term: BoundTerm, rows: IntArray, tops: IntArray) -> FloatArray:
    """Some rows of a term's `log_table`, each entry less the one that `tops` names in its place.

    A term that is a sum offers its own `log_ratios(rows, tops)`, which subtracts before it adds.
    """
    if hasattr(term, "log_ratios"):
        return np.asarray(term.log_ratios(rows, tops))
    return less_tops(term.log_table[:, rows], tops)


def less_tops(logs: FloatArray, tops: IntArray) -> FloatArray:
    return logs - np.take_along_axis(logs, tops, axis=0)


class _BoundAgain:
    log_table: FloatArray | None = None

    def __init__(self, term: Term, tape: Tape) -> None:
        tape.call(self._bind, term, tape)

    def _bind(self, term: Term, tape: Tape) -> None:
        bound = term.bind(tape.model)
        self.statistics = bound.statistics
        if self.log_table is None:
            self.log_table = np.array(bound.log_table, dtype=np.float64, order="C")
        else:
            self.log_table[...] = bound.log_table
