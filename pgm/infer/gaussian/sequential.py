"""The Gaussian term of rows that hidden real values link through time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import DataError
from pgm.graph.graph import Instance
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.graph.timing import FOREVER
from pgm.infer.gaussian.components import Component
from pgm.infer.gaussian.layout import Layout
from pgm.infer.gaussian.runs import Runs, find_runs
from pgm.infer.terms import Setting, Slot
from pgm.kernels import gaussian_steps as kernels
from pgm.kernels.gaussian_cases import gather_points
from pgm.kernels.gaussian_steps import ATOMS, EMPTY, RESUMED, Stages
from pgm.kernels.gaussian_types import Parameters, Triangle
from pgm.plan.rows import slots

#: A segment has as many rows as could each have a stage of their own in this many bytes.
SEGMENT_BYTES = 1 << 25
#: Forward passes are kept up to this many bytes. The rest are redone from their first message.
KEPT_BYTES = 1 << 27


class Message(NamedTuple):
    """The carried pivots after a step, as in `Front`."""

    upper: FloatArray
    scales: FloatArray
    filled: BoolArray
    sides: FloatArray


class Resumption(NamedTuple):
    """The `reaches` of the variables that are carried, and each branch's message so far."""

    reach: Mapping[int, int]
    messages: Sequence[Message] | None


def reaches(instances: Iterable[Instance], variables: Iterable[int]) -> dict[int, int]:
    """The longest lag at which these conditionals name each of `variables`."""
    reach = dict.fromkeys(variables, 0)
    for instance in instances:
        for variable, lag in slots(instance):
            if variable in reach:
                reach[variable] = max(reach[variable], lag)
    return reach


@dataclass(frozen=True, eq=False)
class Segment:
    """The forward pass of one branch over some rows."""

    rows: slice
    stages: Stages
    chosen: IntArray
    outputs: FloatArray
    log_densities: FloatArray
    message: Message


class SequentialTerm:
    """One dense front a step, which holds each hidden value until the last step that names it.

    Args:
        resumed: For rows that are part of a longer sequence, whose other rows may hide other cells.
    """

    def __init__(
        self, setting: Setting, component: Component, rows: slice, resumed: Resumption | None = None
    ) -> None:
        self.scope, self.variables, self.resumed = component.scope, component.variables, resumed
        reach = reaches(component.instances, component.gapped) | dict(
            resumed.reach if resumed else {}
        )
        held = [Slot(variable, lag) for variable in reach for lag in range(reach[variable] + 1)]
        # A message is about offsets from the origin, so terms that share one must share that.
        self.layout = layout = Layout(setting, component, rows, held, centred=resumed is None)
        ever = layout.ever_hidden | (resumed is not None)
        # Each entry is (steps left to live, variable, position in it, column): the dying go first.
        entries = sorted(
            (FOREVER if layout.graph.variables[v].constant else reach[v] - lag, v, at, column)
            for v, lag in held
            for at, column in enumerate(layout.columns[Slot(v, lag)])
            if ever[layout.columns[Slot(v)][at]]
        )
        ranks = {entry[:3]: rank for rank, entry in enumerate(entries)}
        self.successors = np.array(
            [ranks[life - (life < FOREVER), v, at] for life, v, at, _ in entries if life],
            dtype=np.int64,
        )
        self.ranked = np.array([entry[3] for entry in entries], dtype=np.int64)
        self.system = layout.equations(self.ranked)
        size = len(entries)
        self.triangle = Triangle(
            np.cumsum([0, *range(size, 0, -1)]), np.triu_indices(size)[1].copy()
        )
        self.steps = setting.data.steps[rows]
        self.last = np.append(self.steps[1:] == 0, True)
        self._plan_lanes()

    def _plan_lanes(self) -> None:
        layout, carried = self.layout, len(self.successors)
        seen = np.flatnonzero(~layout.hidden.all(axis=0))
        self.inputs = np.ones((layout.count, len(seen) + 1))
        np.subtract(layout.values[seen].T, layout.origin[seen], out=self.inputs[:, :-1])
        self.magnitude = float(
            np.abs(layout.origin).max() + np.abs(self.inputs[:, :-1]).max(initial=0)
        )
        self.basis = np.zeros((len(layout.values), carried + len(seen) + 1))
        self.basis[seen, carried + np.arange(len(seen))] = 1.0
        self.basis[:, -1] = layout.origin
        self.output_count = len(self.ranked) + layout.equation_count
        stage = self.output_count * (self.basis.shape[1] + carried) + 2 * len(self.triangle.ranks)
        length = max(16, SEGMENT_BYTES // (8 * stage))
        self.segments = [
            slice(first, min(first + length, layout.count))
            for first in range(0, layout.count, length)
        ]

    @cached_property
    def runs(self) -> list[Runs]:
        """For each segment, the runs over which statistics are gathered."""
        return [find_runs(self.layout.kinds[rows], len(self.basis)) for rows in self.segments]

    def forward(
        self, parameters: Parameters, branch: int, rows: slice, message: Message | None
    ) -> Segment:
        """Filter some rows, given the message of the row before."""
        size, carried, lanes = len(self.ranked), len(self.successors), self.basis.shape[1]
        count = rows.stop - rows.start
        room = count + 2
        stages = Stages(
            facts=np.empty((room, 4), dtype=np.int64),
            constants=np.empty(room),
            peaks=np.empty(room),
            upper=np.empty((room, len(self.triangle.ranks))),
            scales=np.empty((room, size)),
            filled=np.empty((room, size), dtype=bool),
            maps=np.empty((room, lanes, self.output_count)),
            rotations=np.empty((room, self.output_count, carried)),
        )
        stages.filled[[RESUMED, EMPTY]] = False
        sides, first = np.zeros(carried), size - carried
        kept = (
            stages.upper[:, self.triangle.starts[first] :],
            stages.scales[:, first:],
            stages.filled[:, first:],
        )
        if message is not None:
            kept[0][RESUMED], kept[1][RESUMED], kept[2][RESUMED], sides[:] = message
        front = self.layout.front(self.triangle, lanes, carried)
        front.unit[:-1] = 0.0
        chosen = np.empty(count, dtype=np.int64)
        made = kernels.choose_stages(
            self.system, self.triangle, parameters, front, self.basis, self.successors, branch,
            self.layout.kinds[rows], self.steps[rows], stages, chosen,
        )  # fmt: skip
        final = [array[chosen[-1]].copy() for array in kept]
        if made < room:
            stages = Stages._make(array[:made].copy() for array in stages)
        outputs, table = np.empty((count, self.output_count)), np.empty(count)
        magnitude = self.magnitude + parameters.magnitude
        kernels.run_forward(stages, chosen, self.inputs[rows], sides, magnitude, outputs, table)
        return Segment(rows, stages, chosen, outputs, table, Message._make([*final, sides]))

    def offsets(
        self, segment: Segment, last: BoolArray, messages: FloatArray, noise: FloatArray
    ) -> FloatArray:
        """(paths, rows, ranks) offsets, in the place of their `noise`."""
        kernels.run_backward(
            self.triangle, segment.stages, self.successors, segment.chosen, last, segment.outputs,
            messages, noise,
        )  # fmt: skip
        return noise

    def covariances(
        self, segment: Segment, last: BoolArray, message: FloatArray
    ) -> tuple[FloatArray, IntArray]:
        """The distinct covariances of the fronts, as triangles, and the one of each row."""
        triangles = np.empty((len(last), len(self.triangle.ranks)))
        which = np.empty(len(last), dtype=np.int64)
        count = kernels.run_covariances(
            self.triangle, segment.stages, self.successors, segment.chosen, last, message,
            triangles, which,
        )  # fmt: skip
        return triangles[:count], which

    def select(
        self, columns: IntArray, rows: slice, offsets: FloatArray, triangles: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The (rows, dim) means of some columns, and (triangles, dim, dim) covariances."""
        ranks = np.full(len(self.basis), -1)
        ranks[self.ranked] = np.arange(len(self.ranked))
        own = np.flatnonzero(ranks[columns] >= 0)
        ranks = ranks[columns[own]]
        means = np.ascontiguousarray(self.layout.values[columns, rows].T)
        means[:, own] += offsets[:, ranks]
        low, high = np.minimum.outer(ranks, ranks), np.maximum.outer(ranks, ranks)
        covariances = np.zeros((len(triangles), len(columns), len(columns)))
        covariances[:, own[:, None], own] = triangles[:, self.triangle.starts[low] + high - low]
        return means, covariances

    def require_proper(self, segment: Segment) -> None:
        """Refuse a posterior that is still flat in some direction."""
        stages = segment.stages
        flat = ~stages.filled[2:] & (stages.scales[2:] != 0)
        if not flat.any():
            return
        flat = flat[segment.chosen - 2]
        flat[~self.last[segment.rows], len(self.ranked) - len(self.successors) :] = False
        for row, rank in np.argwhere(flat)[:1].tolist():
            layout = self.layout
            slot = next(s for s, columns in layout.columns.items() if self.ranked[rank] in columns)
            raise DataError(
                f"The sequence with row {layout.rows.start + segment.rows.start + row} does not "
                f"determine {layout.graph.variables[slot.variable].name!r} from a diffuse start. "
                "Give it more observations, or a proper start in initial=[...]."
            )

    def bind(self, model: Model) -> "BoundSequentialTerm":
        return BoundSequentialTerm(self, self.layout.parameters(model))


class BoundSequentialTerm:
    """See `BoundTerm`. The switches are constant, so each branch is a chain of its own."""

    def __init__(self, term: SequentialTerm, parameters: Parameters) -> None:
        self._term, self._layout, self._parameters = term, term.layout, parameters
        layout = term.layout
        table = np.empty((layout.branches, layout.count))
        atoms = np.empty(table.shape, dtype=np.int32)
        #: By branch and segment: the forward pass, or else the message that it began with.
        self._passes: list[list[Segment | Message | None]] = [[] for _ in table]
        #: By branch, what a term of the following rows resumes from.
        self.messages: list[Message] = []
        room, earlier = KEPT_BYTES, term.resumed and term.resumed.messages
        for branch, passes in enumerate(self._passes):
            message = earlier[branch] if earlier else None
            for rows in term.segments:
                segment = term.forward(parameters, branch, rows, message)
                table[branch, rows] = segment.log_densities
                atoms[branch, rows] = segment.stages.facts[segment.chosen, ATOMS]
                room -= segment.outputs.nbytes + sum(array.nbytes for array in segment.stages)
                passes.append(segment if room >= 0 else message)
                message = segment.message
            self.messages += [message] if message else []
        self.log_table = layout.checked(table, atoms if atoms.any() else None)

    def _backwards(self, branch: int) -> Iterator[Segment]:
        term = self._term
        for rows, kept in zip(term.segments[::-1], self._passes[branch][::-1], strict=True):
            if isinstance(kept, Segment):
                yield kept
            else:
                yield term.forward(self._parameters, branch, rows, kept)

    def _posteriors(
        self, branch: int, filtered: bool
    ) -> Iterator[tuple[slice, FloatArray, FloatArray, IntArray]]:
        """By segment from the end: its rows, mean offsets, covariances and which each row has."""
        term, carried = self._term, len(self._term.successors)
        mean, covariance = np.zeros((1, carried)), np.zeros((carried, carried))
        for segment in self._backwards(branch):
            if not filtered:
                term.require_proper(segment)
            last = term.last[segment.rows] | filtered
            offsets = term.offsets(segment, last, mean, np.zeros((1, len(last), len(term.ranked))))
            yield segment.rows, offsets[0], *term.covariances(segment, last, covariance)

    def log_peaks(self) -> FloatArray:
        term, layout = self._term, self._layout
        layout.require_available(term.variables)
        peaks = np.empty((layout.branches, layout.count))
        for branch, line in enumerate(peaks):
            for segment in self._backwards(branch):
                term.require_proper(segment)
                line[segment.rows] = segment.stages.peaks[segment.chosen]
        return peaks

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        term, layout, parameters = self._term, self._layout, self._parameters
        totals = np.zeros(layout.total_size)
        for branch in np.flatnonzero(weights.any(axis=1)).tolist():
            alone = term.system._replace(
                branch_sets=term.system.branch_sets[:, [branch]].copy(),
                codes=term.system.codes[[branch]],
            )
            posteriors = zip(term.runs[::-1], self._posteriors(branch, False), strict=True)
            for runs, (rows, offsets, triangles, which) in posteriors:
                values, part = layout.values[:, rows].copy(), weights[branch, rows].copy()
                values[term.ranked] += offsets.T
                gather_points(
                    alone, parameters, runs.sorted(values), runs.table, runs.sorted(part[None]),
                    layout.scratch(runs.lanes), totals,
                )  # fmt: skip
                kernels.gather_covariances(
                    term.system, term.triangle, parameters, triangles, which, layout.kinds[rows],
                    part, branch, totals,
                )  # fmt: skip
        return layout.statistics(totals)

    def moments(
        self, variables: Sequence[int], posterior: FloatArray, filtered: bool
    ) -> tuple[FloatArray, FloatArray]:
        layout, columns = self._layout, self._layout.own_columns(variables)
        mixture = Mixture(layout.count, len(columns))
        for branch in np.flatnonzero(posterior.any(axis=1)).tolist():
            for rows, offsets, triangles, which in self._posteriors(branch, filtered):
                means, covariances = self._term.select(columns, rows, offsets, triangles)
                mixture.add(rows, posterior[branch, rows], means, covariances, which)
        return mixture.means, mixture.covariances

    def complete(
        self, states: IntArray, rng: np.random.Generator | None
    ) -> Mapping[int, FloatArray]:
        term, layout = self._term, self._layout
        values = np.tile(layout.values.T, (len(states), 1, 1))
        for branch in np.unique(states).tolist():
            paths = np.flatnonzero((states == branch).any(axis=1))
            messages = np.zeros((len(paths), len(term.successors)))
            for segment in self._backwards(branch):
                term.require_proper(segment)
                rows, shape = segment.rows, (len(paths), len(segment.chosen), len(term.ranked))
                noise = np.zeros(shape) if rng is None else rng.standard_normal(shape)
                offsets = term.offsets(segment, term.last[rows], messages, noise)
                offsets[states[paths, rows] != branch] = 0.0
                values[np.ix_(paths, np.arange(rows.start, rows.stop), term.ranked)] += offsets
        return layout.by_variable(values)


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
