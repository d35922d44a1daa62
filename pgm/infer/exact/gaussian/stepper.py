"""A step of a slice that is linear-Gaussian throughout, as one call of its Kalman filter.

Every lagged value is carried, hidden or not, so one plan serves all evidence.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.data.encoding import Evidence, encode_evidence
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.timing import FOREVER
from pgm.graph.variables import Input
from pgm.infer.exact.gaussian.conditionals import KEPT_PLANS, Conditionals, distinct
from pgm.infer.exact.gaussian.kalman import Kalman, Segment
from pgm.infer.exact.gaussian.system import System
from pgm.infer.marginal import RealMarginal
from pgm.infer.posterior import Posterior
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, WIDTH
from pgm.kernels.gaussian.updates import INNOVATIONS, NOISES
from pgm.scopes import NONE, ranges
from pgm.threads import Recent

#: Past this many numbers in a step and its lags, dense work outweighs planning around the gaps.
_MOST_COLUMNS = 192
#: How many steps a filter is expected to take, for deciding what is worth compiling.
_USUAL_STEPS = 100
_FLOAT, _NO_STATES = np.dtype(np.float64), np.empty(0)


class Stepper:
    """The plan, which is kept with the graph.

    Attributes:
        columns: Those of each variable, by its number and by its name.
    """

    def __init__(self, graph: Graph, table: Conditionals) -> None:
        self.graph, members = graph, np.arange(len(table.child))
        self.system = system = System(
            table, members, NONE, distinct(table.slot[table.lag > 0]),
            present=np.ones(len(table.sizes), dtype=bool), gapped=True, obstacles=NONE,
        )  # fmt: skip
        self._kalman, self._gaps = Kalman(system, _USUAL_STEPS), np.full((1, system.width), np.nan)
        self.columns: dict[Any, slice] = {}
        for variable, lag, first, end in system.sources.tolist():
            if not lag:
                self.columns[variable] = slice(first, end)
                self.columns[graph.variables[variable].name] = slice(first, end)
        #: The first step that is like all later ones.
        self._steady = int(table.start.max())
        steps = np.arange(self._steady + 1)[:, None]
        self._sets = np.where((table.start <= steps) & (steps < table.stop), table.first_set, -1)
        self._patterns = list(steps)
        is_parent = np.ones(len(system.columns), dtype=bool)
        is_parent[
            ranges(system.table[:, COLUMNS] + system.table[:, WIDTH], system.table[:, DIM])
        ] = False
        #: Steps share a template if they have gaps in the same ones of these columns.
        self._parents = np.unique(system.columns[is_parent])

    @classmethod
    def of(cls, graph: Graph) -> "Stepper | None":
        """None for a graph that needs the general filter."""
        found: Stepper | None = graph.kept.get(cls, lambda: cls._plan(graph))
        return found

    @classmethod
    def _plan(cls, graph: Graph) -> "Stepper | None":
        if not graph.is_slice or graph.reading or len(graph.gaussian_factors) < len(graph.factors):
            return None
        table, variables = Conditionals.of(graph), graph.variables
        inputs = np.repeat(
            [isinstance(v, Input) for v in variables.prototypes], np.diff(variables.starts)
        )
        lags, lasting = np.zeros((2, len(inputs)), dtype=np.int64)
        np.maximum.at(lags, table.variable, table.lag)
        lasting[table.child[table.stop >= FOREVER]] = 1
        fits = np.where(inputs, lags == 0, lasting) & ~table.constant
        small = table.widths[~inputs] @ (1 + lags[~inputs]) <= _MOST_COLUMNS
        return cls(graph, table) if fits.all() and small else None

    def _read(self, evidence: Evidence | None) -> FloatArray:
        """The step's values. Floats and arrays of them need no conversion, which is slow."""
        values, columns = self._gaps.copy(), self.columns
        if type(evidence) is dict:
            for name, value in evidence.items():
                own = columns.get(name) if type(name) is str else None
                if own is None:
                    break
                if type(value) is np.ndarray and value.dtype is _FLOAT and value.ndim == 1:
                    size = len(value)
                else:
                    size = isinstance(value, float)
                if size != own.stop - own.start:
                    break
                values[0, own] = value
            else:
                cells = values.tolist()[0]
                has_inputs = math.isfinite(sum(cells[self.system.states :]))
                if has_inputs and math.inf not in cells and -math.inf not in cells:
                    return values
        values = self._gaps.copy()
        for variable, value in encode_evidence(self.graph, evidence).values.items():
            values[:, columns[variable]] = value
        return values

    def advance(
        self, model: Model, step: int, evidence: Evidence | None, message: FloatArray | None
    ) -> tuple[Segment, FloatArray]:
        """The forward pass of one step, and its values."""
        system, values = self.system, self._read(evidence)
        if step < self._steady:
            own = values[0, : system.own]
            own[np.isnan(own) & (step < system.diffuse_steps)] = np.inf
        parameters, templates = model.kept.get(
            self, lambda: (system.parameters(model, inverted=False), Recent(KEPT_PLANS))
        )
        pattern, steps = self._patterns[min(step, self._steady)], np.array([step])
        kalman, like = self._kalman, None
        given = parameters, self._sets, values, pattern, steps, message
        if kalman.tuned and step >= self._steady:
            like = templates.get(
                np.isnan(values.take(self._parents)).tobytes(),
                lambda: kalman.forward(*given, kalman.updates(1), kalman.everything),
            )
        segment = kalman.forward(*given, kalman.updates(1), kalman.everything, like)
        if math.isnan(segment.log_densities[0]):
            raise system.lost()
        return segment, values

    def moments(self, segment: Segment, values: FloatArray, keys: Sequence[Any]) -> RealMarginal:
        """The filtered moments of some variables, from what `advance` gave."""
        system, updates, update = self.system, segment.updates, int(segment.chosen[0])
        facts, own = updates.facts[update].tolist(), self.columns[keys[0]]
        noises = slice(facts[INNOVATIONS], facts[NOISES])
        if len(keys) == 1 and own.stop <= system.states:
            mean, root = segment.means[0, own].copy(), updates.arrays[update, noises, own]
        else:
            at: IntArray = np.r_[tuple(self.columns[key] for key in keys)]
            mean = np.append(segment.means[0, : system.states], values[0, system.states :])[at]
            root = updates.arrays[update, noises].take(at, axis=1, mode="clip")
            root[:, at >= system.states] = 0.0
        covariance = root.T.dot(root)
        if math.isnan(sum(mean.tolist()) + sum(covariance.diagonal().tolist())):
            raise system.lost()
        if system.diffuse:
            unsettled = np.flatnonzero(root[updates.flat[update, noises] > 0].any(axis=0))
            covariance[unsettled, unsettled] = np.inf
        return RealMarginal(mean, covariance)


class StepPosterior(Posterior):
    """The posterior of one step, which finds a plain name without the general search."""

    def __init__(
        self, plan: Stepper, segment: Segment, values: FloatArray, log_evidence: float
    ) -> None:
        self._names, self._moments = plan.columns, partial(plan.moments, segment, values)
        Posterior.__init__(self, plan.graph, _NO_STATES, log_evidence, self._moments, {})

    def __getitem__(self, key: Any, _slice: Any = None) -> Any:
        return self._moments((key,)) if type(key) is str and key in self._names else self._find(key)
