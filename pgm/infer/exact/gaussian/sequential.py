"""The Gaussian term of rows that hidden real values link through time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import DataError
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.infer.exact.gaussian.components import Component
from pgm.infer.exact.gaussian.kalman import NO_NOISE, Kalman, Segment, Smoother
from pgm.infer.exact.gaussian.mixture import Mixture
from pgm.infer.exact.gaussian.observations import Observations
from pgm.infer.terms import Setting
from pgm.kernels.gaussian.arrays import BARREN, NEEDED, SETS, Parameters
from pgm.kernels.gaussian.kalman_smoother import gather_moments
from pgm.kernels.gaussian.updates import ATOMS, CARRIED, FIRST, INNOVATIONS, Updates

#: The bytes of the updates of a segment that is kept, and of one that should stay in cache.
SEGMENT_BYTES, _CACHED_BYTES = 1 << 23, 1 << 21
#: Forward passes are kept up to this many bytes. The rest are redone from their first message.
KEPT_BYTES = 1 << 28
#: Past this many bytes a row, redoing a forward pass costs less than keeping it.
_HEAVY_BYTES = 1 << 12
#: The fewest updates that a segment has room for, and the most rows that it has for each.
_FEWEST_UPDATES = _MOST_REUSE = 16
#: With no more branches than this, each one's parameter sets are worked out only once.
_FEW_BRANCHES = 64


class SequentialTerm:
    """A Kalman filter whose state is each hidden value, until the last step that names it.

    Attributes:
        values: (rows, columns), as in `kalman_filter`.
        incoming: For rows that are part of a longer sequence, each branch's message so far.
    """

    incoming: Sequence[FloatArray] | None = None

    def __init__(self, setting: Setting, component: Component, rows: slice) -> None:
        self.observations = seen = Observations(setting, component, rows)
        self.system = system = seen.system
        self.scope, self.variables = system.scope, system.variables
        self.kalman = Kalman(system, seen.count)
        self.steps = setting.data.steps[rows]
        self.values = np.zeros((seen.count, system.width + system.codes.shape[1]))
        self.values[:, : system.width] = seen.values.T
        del seen.values
        if system.diffuse:
            own = self.values[:, : system.own]
            own[np.isnan(own) & (self.steps[:, None] < system.diffuse_steps)] = np.inf
        self._sets: dict[tuple[int, int], IntArray] = {}

    @cached_property
    def last(self) -> BoolArray:
        """(rows,) whether each ends its sequence."""
        return np.concatenate((self.steps[1:] == 0, (True,)))

    def sets(self, branch: int, least_role: int) -> IntArray:
        """As in `kalman_filter`, for the conditionals of `least_role` or more."""
        sets = self._sets.get((branch, least_role))
        if sets is None:
            system, seen = self.system, self.observations
            sets = seen.sets + system.branch_sets[:, branch]
            sets[
                (seen.roles < least_role) | (system.applies[system.table[:, SETS] + sets] == 0)
            ] = -1
            if system.branches <= _FEW_BRANCHES:
                self._sets[branch, least_role] = sets
        return sets

    def values_of(self, branch: int, rows: slice) -> FloatArray:
        """Some rows of `values`, with a branch's indicators."""
        values, codes = self.values[rows], self.system.codes
        if codes.size:
            values = values.copy()
            values[:, self.system.width :] = codes[branch]
        return values

    def forward(
        self,
        parameters: Parameters,
        branch: int,
        rows: slice,
        message: FloatArray | None,
        updates: Updates,
        wanted: range,
    ) -> Segment:
        """See `Kalman.forward`."""
        sets, patterns = self.sets(branch, BARREN), self.observations.patterns[rows]
        given = self.values_of(branch, rows), patterns, self.steps[rows]
        return self.kalman.forward(parameters, sets, *given, message, updates, wanted)

    def require_proper(self, segment: Segment, part: slice) -> None:
        """Refuse a posterior that is still flat in some direction."""
        if not self.system.diffuse:
            return
        updates, chosen, system = segment.updates, segment.chosen, self.system
        rows = np.flatnonzero(updates.flat[: chosen.max() + 1].max(axis=1)[chosen])
        ends = updates.facts[chosen[rows], np.where(self.last[part][rows], INNOVATIONS, CARRIED)]
        flat = (updates.flat[chosen[rows]] > 0) & (np.arange(self.kalman.shape[0]) >= ends[:, None])
        for at, noise in np.argwhere(flat)[:1]:
            column = np.argmax(updates.arrays[chosen[rows[at]], noise, : system.states] != 0)
            row = self.observations.rows.start + part.start + rows[at]
            name = system.conditionals.variables[int(system.owners[column])].name
            raise DataError(
                f"The sequence with row {row} does not determine {name!r} from a diffuse start. "
                "Give it more observations, or a proper start in initial=[...]."
            )

    def bind(self, model: Model) -> "BoundSequentialTerm":
        return BoundSequentialTerm(self, self.system.parameters(model, inverted=False))


def _weighted(weights: FloatArray) -> list[int]:
    """The branches that have weight in some row."""
    return [branch for branch, own in enumerate(weights) if np.count_nonzero(own)]


class BoundSequentialTerm:
    """See `BoundTerm`. The switches are constant, so each branch is a chain of its own."""

    def __init__(self, term: SequentialTerm, parameters: Parameters) -> None:
        self._term, self._system, self._parameters = term, term.system, parameters
        self._seen = seen = term.observations
        table = np.empty((term.system.branches, seen.count))
        atoms = np.empty(table.shape, dtype=np.int32) if parameters.singular else None
        #: By branch and segment: its rows, its updates, and its pass or else the message before it.
        self._passes: list[list[tuple[slice, int, Segment | FloatArray | None]]] = []
        #: By branch, what a term of the following rows resumes from.
        self.messages: list[FloatArray] = []
        self._room = KEPT_BYTES
        for branch in range(len(table)):
            for rows, segment in self._forwards(branch):
                table[branch, rows] = segment.log_densities
                if atoms is not None:
                    atoms[branch, rows] = segment.updates.facts[segment.chosen, ATOMS]
            self.messages.append(segment.message)
        self.log_table = seen.checked(table, atoms)

    def _forwards(self, branch: int) -> Iterator[tuple[slice, Segment]]:
        """Filter a branch. Segments that will not be kept get only what the likelihood needs."""
        term, kalman, count = self._term, self._term.kalman, self._seen.count
        each = 8 * math.prod(kalman.shape)
        message, first, done, heavy = term.incoming[branch] if term.incoming else None, 0, 0, False
        self._passes.append(passes := [])
        cached = None
        while first < count:
            keeps = self._room > 0 and not heavy
            size = SEGMENT_BYTES if keeps else min(SEGMENT_BYTES, _CACHED_BYTES)
            most = min(max(_FEWEST_UPDATES, size // each), count)
            rows = slice(first, first + min(max(most, 2 * done), _MOST_REUSE * most))
            if keeps:
                updates, wanted = kalman.updates(most), kalman.everything
            else:
                updates, wanted = (cached := cached or kalman.updates(most)), range(0)
            segment = term.forward(self._parameters, branch, rows, message, updates, wanted)
            done, made = len(segment.chosen), segment.made
            rows, first = slice(first, first + done), first + done
            heavy = (made - FIRST) * each > _HEAVY_BYTES * done
            if keeps and 2 * made < most and (first < count or self._system.branches > 1):
                updates = Updates._make(array[:made].copy() for array in updates)
                segment = segment._replace(updates=updates)
            self._room -= keeps * (segment.means.nbytes + updates.arrays.nbytes)
            passes.append((rows, made, segment if keeps else message))
            message = segment.message
            yield rows, segment

    def _backwards(
        self, branch: int, columns: range, proper: bool = True
    ) -> Iterator[tuple[slice, Segment]]:
        """The segments from the last to the first, ready to smooth some columns."""
        term, passes, cached = self._term, self._passes[branch], None
        wanted = term.kalman.everything if self._system.diffuse else columns
        for rows, _, kept in reversed(passes):
            if not isinstance(kept, Segment):
                cached = cached or term.kalman.updates(
                    max(made for _, made, own in passes if not isinstance(own, Segment))
                )
                kept = term.forward(self._parameters, branch, rows, kept, cached, wanted)
            if proper:
                term.require_proper(kept, rows)
            yield rows, kept

    def _posteriors(
        self, branch: int, columns: range, filtered: bool
    ) -> Iterator[tuple[slice, FloatArray, FloatArray, IntArray]]:
        """By segment from the end: its rows, its means, and `covariances` of some columns."""
        smoother = Smoother(self._term.kalman, columns, self._parameters.cancelled)
        for rows, segment in self._backwards(branch, columns, proper=not filtered):
            if filtered:
                last = np.ones(len(segment.chosen), dtype=bool)
                means = segment.means[: len(last)]
            else:
                last = self._term.last[rows]
                means = smoother.paths(segment, last)[0]
            yield rows, means, *smoother.covariances(segment, last)

    def repeated(self, table: FloatArray) -> None:
        return None

    def log_peaks(self) -> FloatArray:
        self._seen.require_available(self._term.variables)
        peaks = np.empty(self.log_table.shape)
        for branch, line in enumerate(peaks):
            for rows, segment in self._backwards(branch, range(0)):
                line[rows] = segment.updates.constants[segment.chosen, 1]
        return peaks

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        term, system = self._term, self._system
        totals, gaps = np.zeros(system.total_size), np.empty(system.largest)
        for branch in _weighted(weights):
            for rows, means, spreads, which in self._posteriors(
                branch, term.kalman.everything, False
            ):
                gather_moments(
                    term.kalman.slice, term.sets(branch, NEEDED), term.values_of(branch, rows),
                    self._seen.patterns[rows], weights[branch, rows].copy(), means, spreads, which,
                    gaps, totals,
                )  # fmt: skip
        return system.statistics(self._system.require_numbers(totals))

    def moments(
        self, variables: Sequence[int], posterior: FloatArray, filtered: bool
    ) -> tuple[FloatArray, FloatArray]:
        columns = self._seen.own_columns(variables)
        span = range(min(columns), max(columns) + 1)
        mixture = Mixture(self._seen.count, len(columns))
        for branch in _weighted(posterior):
            for rows, means, covariances, which in self._posteriors(branch, span, filtered):
                own, picked = means[:, span.start : span.stop], covariances
                if len(variables) > 1:
                    at = np.array(columns) - span.start
                    own, picked = own[:, at], covariances[:, at[:, None], at]
                # A NaN anywhere in a root's column reaches its variance.
                self._system.require_numbers(picked.diagonal(0, 1, 2))
                mixture.add(rows, posterior[branch, rows], own, picked, which)
        return self._system.require_numbers(mixture.means), mixture.covariances

    def complete(
        self, states: IntArray, rng: np.random.Generator | None
    ) -> Mapping[int, FloatArray]:
        term, own = self._term, self._system.own
        values = np.empty((*states.shape, own))
        for branch in np.unique(states).tolist():
            paths = np.flatnonzero((states == branch).any(axis=1))
            smoother = Smoother(term.kalman, range(own), self._parameters.cancelled, len(paths))
            for rows, segment in self._backwards(branch, range(own)):
                shape = len(paths), len(segment.chosen), term.kalman.noises
                noise = NO_NOISE if rng is None else rng.standard_normal(shape)
                drawn = smoother.paths(segment, term.last[rows], noise)
                path, row = np.nonzero(states[paths, rows] == branch)
                values[paths[path], rows.start + row] = drawn[path, row, :own]
        return self._seen.by_variable(self._system.require_numbers(values))
