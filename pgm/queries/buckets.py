"""Bucket elimination that mixes maxima with sums and keeps its messages, for searching."""

import heapq
import itertools
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from pgm.arrays import FloatArray, safe_log
from pgm.queries.tables import LogTable

#: Log probabilities closer than this count as a tie, so that rounding opens no branch.
_TIE = 1e-12

Solution = tuple[dict[int, int], float]


class Buckets:
    """The messages from eliminating `order` out of a sum of log tables.

    Variables in `summed` are summed out and the others maximized. If the sums come first, `value`
    is the marginal maximum. Otherwise it is an upper bound (Park and Darwiche, 2003).
    """

    def __init__(
        self, tables: Sequence[LogTable], order: Sequence[int], summed: Collection[int]
    ) -> None:
        self._order, self._summed = order, summed
        self._step = {variable: step for step, variable in enumerate(order)}
        self._fixed: Mapping[int, int] = {}
        # Each table has its axes in the order of elimination. The last bucket is for constants.
        self._buckets: list[dict[int, LogTable]] = [{} for _ in range(len(order) + 1)]
        for number, (scope, values) in enumerate(tables):
            axes = np.argsort([self._step[variable] for variable in scope]).tolist()
            self._file(~number, LogTable(tuple(scope[a] for a in axes), values.transpose(axes)))
        for step in range(len(order)):
            self._eliminate(step)

    @property
    def value(self) -> float:
        return math.fsum(float(table.values) for table in self._buckets[-1].values())

    def _file(self, key: int, table: LogTable) -> int:
        step = self._step[table.scope[0]] if table.scope else len(self._order)
        self._buckets[step][key] = table
        return step

    def _eliminate(self, step: int) -> int:
        """Send one bucket's message, and return the step that receives it."""
        variable = self._order[step]
        tables = sorted(self._buckets[step].values(), key=lambda table: table.values.size)
        scope = sorted({v for table in tables for v in table.scope}, key=self._step.__getitem__)
        total = np.zeros(())
        for own, values in tables:
            total = total + values[tuple(slice(None) if v in own else None for v in scope)]
        if variable in self._fixed:
            message = total[self._fixed[variable]].copy()
        else:
            message = _log_sum(total) if variable in self._summed else total.max(axis=0)
        return self._file(step, LogTable(tuple(scope[1:]), np.asarray(message)))

    def _value_given(self, fixed: Mapping[int, int]) -> float:
        """`value` with some variables fixed. Only the messages that this changes are sent again."""
        stale = sorted({self._step[v] for v, _ in fixed.items() ^ self._fixed.items()})
        self._fixed = fixed
        while stale and stale[0] < len(self._order):
            receiver = self._eliminate(heapq.heappop(stale))
            if receiver not in stale:
                heapq.heappush(stale, receiver)
        return self.value

    def _maximized(self) -> list[int]:
        return [variable for variable in reversed(self._order) if variable not in self._summed]

    def best_first(self) -> Iterator[Solution]:
        """Every possible assignment of the maximized variables, the best first. Sums come first.

        The messages give the exact loss from taking another state at any point on the way down. So
        each assignment is an earlier one up to such a turn, and then the best way on.
        """
        variables, arrival = self._maximized(), itertools.count()
        # The negated value, a tie-breaker, the states to follow, how many, and the turn to take.
        turns: list[tuple[float, int, list[int], int, list[int]]] = []
        if self.value > -math.inf:
            turns.append((-self.value, next(arrival), [], 0, []))
        while turns:
            cost, _, earlier, depth, turn = heapq.heappop(turns)
            path = earlier[:depth] + turn
            states = dict(zip(variables, path, strict=False))
            for depth in range(len(path), len(variables)):
                scores = self._scores(variables[depth], states)
                best = int(scores.argmax())
                for state, loss in enumerate((scores[best] - scores).tolist()):
                    if state != best and loss < math.inf:
                        heapq.heappush(turns, (cost + loss, next(arrival), path, depth, [state]))
                states[variables[depth]] = best
                path.append(best)
            yield states, -cost

    def _scores(self, variable: int, states: Mapping[int, int]) -> FloatArray:
        tables = self._buckets[self._step[variable]].values()
        rows = [values.T[tuple(states[v] for v in scope[:0:-1])] for scope, values in tables]
        return np.asarray(sum(rows))

    def branch_and_bound(self, sizes: Sequence[int], seconds: float) -> Solution | None:
        """The best assignment of the maximized variables in any order; None if none is possible.

        Raises:
            TimeoutError: after `seconds`.
        """
        variables, deadline = self._maximized(), time.monotonic() + seconds
        best, floor = None, -math.inf
        pending: list[Solution] = [({}, self.value)]
        while pending:
            fixed, bound = pending.pop()
            if bound <= floor + _TIE:
                continue
            if len(fixed) == len(variables):
                best, floor = (fixed, bound), bound
                continue
            if time.monotonic() > deadline:
                raise TimeoutError
            variable = variables[len(fixed)]
            branches = [{**fixed, variable: state} for state in range(sizes[variable])]
            pending += sorted(((b, self._value_given(b)) for b in branches), key=lambda s: s[1])
        return best


def _log_sum(logs: FloatArray) -> FloatArray:
    """Sum over the first axis, overwriting `logs`. SciPy's version costs far more a call."""
    peak = logs.max(axis=0)
    logs -= np.where(peak > -np.inf, peak, 0.0)
    return np.asarray(peak + safe_log(np.exp(logs, out=logs).sum(axis=0)))
