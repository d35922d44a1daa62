"""The posterior of a long table, by row and by group, from that of its plain graph."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.errors import DataError, UnsupportedError
from pgm.graph.variables import Discrete
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.posterior import GroupPosterior, Posterior
from pgm.lower.plates import Plates

Answer = TypeVar("Answer", bound=Posterior)


class TableBeliefs:
    """Beliefs about a grouped graph's variables. Calling it resolves one for each row.

    Args:
        states: The probability of each state of the plain graph.
        moments: The marginals of a run of its real variables, one after another.
    """

    def __init__(
        self,
        plates: Plates,
        states: FloatArray,
        moments: Callable[[range], RealMarginal],
        log_rows: Sequence[FloatArray] = (),
    ) -> None:
        self._plates, self._states, self._moments = plates, states, moments
        self.log_rows, self.resolve = log_rows, self

    def _by_member(self, number: int, named: Any = slice(None)) -> Marginal | RealMarginal:
        plates, own = self._plates, self._plates.members(number)
        variable = plates.grouped.variables[number]
        if isinstance(variable, Discrete):
            first, end = plates.graph.state_offsets[[own.start, own.stop]]
            return labelled(self._states[first:end].reshape(-1, variable.size)[named], [variable])
        if not np.isnan((seen := plates.values(number)).sum()):
            return RealMarginal(seen[named], np.zeros((*seen[named].shape, variable.width)))
        found = self._moments(range(own.start, own.stop))
        return RealMarginal(found.mean[named], found.covariance[named])

    def __call__(self, numbers: tuple[int, ...]) -> Marginal | RealMarginal:
        if len(numbers) > 1:
            raise UnsupportedError(
                "Grouped data give the posterior of one variable at a time. Ask for each alone, or "
                "estimate the joint from `sample_sequence`."
            )
        variable = self._plates.grouped.variables[numbers[0]]
        return self._by_member(numbers[0], self._plates.of_rows(variable))

    def probabilities(self) -> FloatArray:
        """(all states, rows)."""
        discrete = np.flatnonzero(self._plates.grouped.variables.sizes).tolist()
        parts = [np.asarray(self((number,))).T for number in discrete]
        return np.concatenate([np.empty((0, self._plates.table.rows)), *parts])

    def by_group(self, number: int) -> GroupPosterior:
        variable = self._plates.grouped.variables[number]
        if variable.per is None:
            raise DataError(f"{variable.name!r} has no `per`. Index the posterior for its rows.")
        labels = self._plates.groups.names(variable.per)
        return GroupPosterior(variable.name, labels, self._by_member(number))


def on_table(engine: Any, data: Data, solve: Callable[[Any, Data], Answer]) -> Answer:
    """What `solve` finds for many cases, with an engine whose model may have groups."""
    if not engine.model.graph.views:
        return solve(engine, data)
    plates, plain = Plates(engine.model.graph, data), copy.copy(engine)
    plain.model = engine.model.on(plates.graph)
    found = solve(plain, plates.data)
    states, resolve = np.asarray(found._probabilities)[:, 0], found._resolve
    beliefs = TableBeliefs(plates, states, partial(_one_by_one, resolve))
    Posterior.__init__(found, plates.grouped, beliefs.probabilities(), found.log_evidence, beliefs)
    return found


def _one_by_one(resolve: Any, numbers: range) -> RealMarginal:
    parts = [resolve((number,)) for number in numbers]
    return RealMarginal(
        np.concatenate([part.mean for part in parts]),
        np.concatenate([part.covariance for part in parts]),
    )
