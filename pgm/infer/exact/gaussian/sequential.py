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
from pgm.infer.exact.gaussian.kalman import Kalman, Segment
from pgm.infer.exact.gaussian.observations import Observations
from pgm.infer.terms import Setting
from pgm.kernels.gaussian.arrays import BARREN, NEEDED, SETS, Parameters
from pgm.kernels.gaussian.kalman_filter import ATOMS, CARRIED, INNOVATIONS, Updates
from pgm.kernels.gaussian.kalman_smoother import gather_moments

#: A segment has as many rows as could each have an update of their own in this many bytes.
SEGMENT_BYTES = 1 << 23
#: Forward passes are kept up to this many bytes. The rest are redone from their first message.
KEPT_BYTES = 1 << 28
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
        self.kalman = Kalman(system)
        self.steps = setting.data.steps[rows]
        self.values = np.zeros((seen.count, system.width + system.codes.shape[1]))
        self.values[:, : system.width] = seen.values.T
        del seen.values
        if system.diffuse:
            own = self.values[:, : system.own]
            own[np.isnan(own) & (self.steps[:, None] < system.diffuse_steps)] = np.inf
        length = max(16, SEGMENT_BYTES // (8 * math.prod(self.kalman.shape)))
        self.segments = [
            slice(first, min(first + length, seen.count)) for first in range(0, seen.count, length)
        ]
        self._sets: dict[tuple[int, int], IntArray] = {}

    @cached_property
    def last(self) -> BoolArray:
        """(rows,) whether each ends its sequence."""
        return np.append(self.steps[1:] == 0, True)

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
        self, parameters: Parameters, branch: int, rows: slice, message: FloatArray | None
    ) -> Segment:
        """Filter some rows, given the message of the row before."""
        sets, patterns = self.sets(branch, BARREN), self.observations.patterns[rows]
        segment = self.kalman.forward(
            parameters, sets, self.values_of(branch, rows), patterns, self.steps[rows], message
        )
        if 2 * segment.made < len(patterns) and len(self.segments) * self.system.branches > 1:
            used = Updates._make(array[: segment.made].copy() for array in segment.updates)
            return segment._replace(updates=used)
        return segment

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


_NO_NOISE = np.empty((0, 0, 0))


class BoundSequentialTerm:
    """See `BoundTerm`. The switches are constant, so each branch is a chain of its own."""

    def __init__(self, term: SequentialTerm, parameters: Parameters) -> None:
        self._term, self._system, self._parameters = term, term.system, parameters
        self._seen = seen = term.observations
        table = np.empty((term.system.branches, seen.count))
        atoms = np.empty(table.shape, dtype=np.int32) if parameters.singular else None
        #: By branch and segment: the forward pass, or else the message that it began with.
        self._passes: list[list[Segment | FloatArray | None]] = []
        #: By branch, what a term of the following rows resumes from.
        self.messages: list[FloatArray] = []
        room = KEPT_BYTES
        for branch in range(len(table)):
            message, passes = term.incoming[branch] if term.incoming else None, []
            for rows in term.segments:
                segment = term.forward(parameters, branch, rows, message)
                table[branch, rows] = segment.log_densities
                if atoms is not None:
                    atoms[branch, rows] = segment.updates.facts[segment.chosen, ATOMS]
                room -= segment.means.nbytes + segment.updates.arrays.nbytes
                passes.append(segment if room >= 0 else message)
                message = segment.message
            self._passes.append(passes)
            self.messages.append(segment.message)
        self.log_table = seen.checked(table, atoms)

    def _backwards(self, branch: int, proper: bool = True) -> Iterator[tuple[slice, Segment]]:
        term = self._term
        for rows, kept in zip(term.segments[::-1], self._passes[branch][::-1], strict=True):
            if not isinstance(kept, Segment):
                kept = term.forward(self._parameters, branch, rows, kept)
            if proper:
                term.require_proper(kept, rows)
            yield rows, kept

    def _posteriors(
        self, branch: int, columns: range, filtered: bool
    ) -> Iterator[tuple[slice, FloatArray, FloatArray, IntArray]]:
        """By segment from the end: its rows, all means, and `covariances` of some columns."""
        term, kalman, carried = self._term, self._term.kalman, self._term.kalman.carried
        mean, roots = np.zeros((1, carried)), np.zeros((2, carried, carried))
        for rows, segment in self._backwards(branch, proper=not filtered):
            if filtered:
                last, means = np.ones(len(segment.chosen), dtype=bool), segment.means[:-1]
            else:
                last = term.last[rows]
                means = kalman.paths(segment, last, mean, _NO_NOISE)[0]
            cancelled = self._parameters.cancelled
            yield rows, means, *kalman.covariances(segment, last, columns, roots, cancelled)

    def repeated(self, table: FloatArray) -> None:
        return None

    def log_peaks(self) -> FloatArray:
        self._seen.require_available(self._term.variables)
        peaks = np.empty(self.log_table.shape)
        for branch, line in enumerate(peaks):
            for rows, segment in self._backwards(branch):
                line[rows] = segment.updates.constants[segment.chosen, 1]
        return peaks

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        term, system = self._term, self._system
        totals, gaps = np.zeros(system.total_size), np.empty(system.largest)
        for branch in np.flatnonzero(weights.any(axis=1)).tolist():
            for rows, means, spreads, which in self._posteriors(
                branch, range(system.states), False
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
        for branch in np.flatnonzero(posterior.any(axis=1)).tolist():
            for rows, means, covariances, which in self._posteriors(branch, span, filtered):
                own, picked = means[:, span.start : span.stop], covariances
                if len(variables) > 1:
                    at = np.array(columns) - span.start
                    own, picked = own[:, at], covariances[:, at[:, None], at]
                mixture.add(
                    rows, posterior[branch, rows], own, self._system.require_numbers(picked), which
                )
        return self._system.require_numbers(mixture.means), mixture.covariances

    def complete(
        self, states: IntArray, rng: np.random.Generator | None
    ) -> Mapping[int, FloatArray]:
        term, own = self._term, self._system.own
        values = np.empty((*states.shape, own))
        for branch in np.unique(states).tolist():
            paths = np.flatnonzero((states == branch).any(axis=1))
            messages = np.zeros((len(paths), len(self._system.carried)))
            for rows, segment in self._backwards(branch):
                shape = len(paths), len(segment.chosen), term.kalman.shape[0] - 1
                noise = _NO_NOISE if rng is None else rng.standard_normal(shape)
                drawn = term.kalman.paths(segment, term.last[rows], messages, noise)
                path, row = np.nonzero(states[paths, rows] == branch)
                values[paths[path], rows.start + row] = drawn[path, row, :own]
        return self._seen.by_variable(self._system.require_numbers(values))


class Mixture:
    """The moments of a mixture in each row, gathered a component at a time."""

    def __init__(self, rows: int, dim: int) -> None:
        self._masses = np.zeros(rows)
        self.means, self.covariances = np.zeros((rows, dim)), np.zeros((rows, dim, dim))

    def add(
        self,
        rows: slice,
        weights: FloatArray,
        means: FloatArray,
        covariances: FloatArray,
        which: IntArray,
    ) -> None:
        """Add a component whose covariance at each of `rows` is `covariances[which]`."""
        if not self._masses[rows].any():
            self._masses[rows], self.means[rows] = weights, means
            np.take(covariances, which, axis=0, out=self.covariances[rows], mode="clip")
            return
        live = np.flatnonzero(weights > 0)
        at, added = live + rows.start, covariances[which[live]]
        before = self._masses[at]
        self._masses[at] += weights[live]
        share, rest = weights[live] / self._masses[at], before / self._masses[at]
        gaps = means[live] - self.means[at]
        self.means[at] += share[:, None] * gaps
        added += rest[:, None, None] * (gaps[:, :, None] * gaps[:, None, :])
        self.covariances[at[before == 0]] = 0.0
        self.covariances[at] *= rest[:, None, None]
        self.covariances[at] += share[:, None, None] * added
