"""Lowers a component and a run of rows to the arrays of `pgm.kernels.gaussian_types`."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.display import format_bytes
from pgm.errors import BudgetError, UnsupportedError
from pgm.graph.model import Model
from pgm.graph.statistics import Moments
from pgm.infer.gaussian.components import Component
from pgm.infer.terms import Setting, Slot
from pgm.kernels.gaussian_dense import factor_noise, padded_lines
from pgm.kernels.gaussian_moments import Scratch
from pgm.kernels.gaussian_types import (
    BARREN,
    COLUMNS,
    DIM,
    NEEDED,
    OFF,
    WIDTH,
    Equations,
    Front,
    Parameters,
    Triangle,
)
from pgm.plan.rows import slots

#: A log table, a posterior and a sorted copy of one.
_BYTES_PER_ENTRY = 24
_ALWAYS_ALLOWED = 1 << 23


class Layout:
    """The columns, kinds of row and parameter sets of a component.

    Attributes:
        columns: The columns of each real slot and observed discrete regressor.
        values: (columns, rows), with each column's `origin` standing in for its hidden cells.
        origin: (columns,) an observed value of each column if it is `centred`, or else 0.
        kinds: (rows,) the kind of each row.
        hidden: (kinds, columns).
        branches: The number of joint states of the component's scope.
    """

    def __init__(
        self,
        setting: Setting,
        component: Component,
        rows: slice,
        extra: Iterable[Slot] = (),
        centred: bool = True,
    ) -> None:
        self.graph, self.data, self.component, self.rows = (
            setting.graph,
            setting.data,
            component,
            rows,
        )
        self.count = rows.stop - rows.start
        self._sizes = self.graph.variables.sizes
        shape = [int(self._sizes[slot.variable]) for slot in component.scope]
        self.branches = math.prod(shape)
        self._name = self.graph.factors[component.instances[0].factor].name
        self._check_memory(setting.budget.memory)
        states = np.unravel_index(np.arange(self.branches), shape) if shape else ()
        self._states = dict(zip(component.scope, states, strict=True))
        self._place_columns(extra)
        hidden = self._read_columns(centred)
        roles = self._roles(setting.needed)
        self._branch_sets, row_sets = self._sets()
        self.kinds, examples = _number_kinds([roles, hidden, *row_sets.values()], self.count)
        self.hidden: BoolArray = np.ascontiguousarray(hidden[:, examples].T)
        self._kind_roles = np.ascontiguousarray(roles[:, examples].T)
        self._kind_sets = np.zeros(self._kind_roles.shape, dtype=np.int64)
        for number, sets in row_sets.items():
            self._kind_sets[:, number] = sets[0, examples]
        self._place_factors()

    @property
    def ever_hidden(self) -> BoolArray:
        """(columns,) whether each is hidden in some row."""
        return np.asarray(self.hidden.any(axis=0))

    def _check_memory(self, allowed: float) -> None:
        size = _BYTES_PER_ENTRY * self.branches * self.count
        if size > max(_ALWAYS_ALLOWED, allowed):
            raise BudgetError(
                f"The real variables joined to {self._name} are a mixture of {self.branches:,} "
                f"Gaussians in each of {self.count:,} rows, which needs {format_bytes(size)}. "
                "Raise max_memory, observe more switches, or use pgm.Gibbs."
            )

    def _place_columns(self, extra: Iterable[Slot]) -> None:
        self.columns: dict[Slot, range] = {}
        coded: dict[Slot, range] = {}
        codes, self._width = np.empty((self.branches, 0)), 0
        self._named = [
            slots(instance)[len(self.graph.factors[instance.factor].switches) :]
            for instance in self.component.instances
        ]
        for slot in dict.fromkeys([*(slot for named in self._named for slot in named), *extra]):
            width = self.graph.variables[slot.variable].width
            if slot in self._states:
                coded[slot] = range(-1 - codes.shape[1], -1 - codes.shape[1] - width, -1)
                codes = np.hstack([codes, self._states[slot][:, None] == np.arange(1, width + 1)])
            else:
                self.columns[slot] = range(self._width, self._width + width)
                self._width += width
        placed = self.columns | coded
        self._codes = np.ascontiguousarray(codes)
        self._flat_columns = np.array(
            [column for named in self._named for slot in named for column in placed[slot]]
        )

    def _read_columns(self, centred: bool) -> BoolArray:
        """Set `values` and `origin`, and return the (columns, rows) cells to be solved for."""
        self.values, self.origin = np.zeros((self._width, self.count)), np.zeros(self._width)
        hidden = np.zeros(self.values.shape, dtype=bool)
        origins: dict[int, FloatArray] = {}
        for (variable, lag), columns in sorted(self.columns.items()):
            at = slice(columns.start, columns.stop)
            values, cells = self.values[at], hidden[at]
            if self._sizes[variable]:
                states = self.data.column(variable, lag, self.rows)
                values[:] = states == np.arange(1, len(columns) + 1)[:, None]
                continue
            if variable in self.data.values:
                values[:] = self.data.column(variable, lag, self.rows).T
                np.isnan(values, out=cells)
                if variable not in origins:
                    seen = values[np.arange(len(values)), cells.argmin(axis=1)] if self.count else 0
                    origins[variable] = np.where(centred & ~np.isnan(seen), seen, 0.0)
                self.origin[at] = origins[variable]
                if cells.any():
                    np.copyto(values, self.origin[at, None], where=cells)
            else:
                cells[:] = True
            if variable not in self.component.gapped or (lag and not self.component.spans_time):
                cells[:] = False
            elif lag:
                cells &= self.data.steps[self.rows] >= lag
            if variable in self.component.unavailable:
                cells &= ~np.roll(self.component.unavailable[variable], lag)[self.rows]
        return hidden

    def _roles(self, needed: BoolArray) -> Array:
        """(conditionals, rows)."""
        instances, spans = self.component.instances, self.graph.spans
        children = [instance.variables[-1] for instance in instances]
        roles = np.where(needed[children, self.rows], np.int8(NEEDED), np.int8(BARREN))
        for row, instance, child in zip(roles, instances, children, strict=True):
            if self.graph.is_slice:
                row[~self.data.during(spans[instance.factor], self.rows)] = OFF
            if child in self.component.unavailable:
                row[self.component.unavailable[child][self.rows]] = OFF
        return roles

    def _sets(self) -> tuple[IntArray, dict[int, IntArray]]:
        """Each conditional's parameter set, as a part by branch and any (1, rows) part by row."""
        by_branch = np.zeros((len(self.component.instances), self.branches), dtype=np.int64)
        by_row: dict[int, IntArray] = {}
        for number, instance in enumerate(self.component.instances):
            factor, stride = self.graph.factors[instance.factor], 1
            for slot, size in reversed(
                list(zip(slots(instance), factor.switch_shape, strict=False))
            ):
                if slot in self._states:
                    by_branch[number] += stride * self._states[slot]
                else:
                    states = self.data.column(*slot, self.rows).clip(0).astype(np.int64)
                    by_row[number] = by_row.get(number, 0) + stride * states[None]
                stride *= size
            if instance.copy and not factor.shared:
                by_branch[number] += stride * instance.copy
        return by_branch, by_row

    def _place_factors(self) -> None:
        """Give each factor its place among the sets, the parameters and the totals."""
        places: dict[int, tuple[int, ...]] = {}
        blocks, forms, sets, values, totals = [], [], 0, 0, 0
        for number in dict.fromkeys(instance.factor for instance in self.component.instances):
            factor = self.graph.factors[number]
            dim, width, count = factor.signature.dim, factor.signature.width, factor.set_count
            noise = self.graph.bindings[number].get("covariance")
            full = width > 0 or noise is None or len(self.graph.blocks[noise.key].set_shape) > 1
            places[number] = (dim, width, full, 0, sets, values, totals)
            blocks.append((dim, width, sets, count, values))
            forms += factor.applies.ravel().tolist() * factor.parameter_copies
            sets += count
            values += count * dim * (2 + width + dim)
            totals += count * (1 + dim + width + (dim + width) ** 2)
        self._places, self._blocks, self.total_size = places, np.array(blocks), totals
        self._forms = np.array(forms, dtype=np.int8)
        self._table = np.array([places[instance.factor] for instance in self.component.instances])
        sizes = self._table[:, DIM] + self._table[:, WIDTH]
        self._table[:, COLUMNS] = np.cumsum(sizes) - sizes
        self.equation_count, self._largest = int(self._table[:, DIM].sum()), int(sizes.max())

    def cliques(self) -> list[tuple[Slot, ...]]:
        """The slots that each conditional joins, without its switches."""
        return self._named

    def equations(self, ranked: IntArray, order: IntArray | slice = slice(None)) -> Equations:
        """The system in which column `ranked[p]` has rank p, with the conditionals in `order`."""
        ranks = np.full(self._width, -1, dtype=np.int64)
        ranks[ranked] = np.arange(len(ranked))
        return Equations(
            self._table[order],
            self._flat_columns,
            self._branch_sets[order],
            np.ascontiguousarray(self._kind_sets[:, order]),
            np.ascontiguousarray(self._kind_roles[:, order]),
            self._codes,
            np.where(self.hidden, ranks, -1),
        )

    def front(self, triangle: Triangle, lanes: int, tracked: int = 0) -> Front:
        size, equations = len(triangle.starts) - 1, self.equation_count
        return Front(
            upper=np.zeros(len(triangle.ranks)),
            scales=np.zeros(size),
            filled=np.zeros(size, dtype=bool),
            sides=np.zeros((size, lanes)),
            residuals=padded_lines(equations, lanes),
            spreads=np.empty(equations),
            pivot_noise=np.zeros((size, tracked)),
            residual_noise=np.empty((equations, tracked)),
            row=np.zeros(size),
            unit=np.ones(lanes),
            places=np.empty(self._largest, dtype=np.int64),
        )

    def scratch(self, lanes: int) -> Scratch:
        size = self._largest
        return Scratch(padded_lines(size + 4, lanes), np.empty((size, size)), *np.empty((2, size)))

    def parameters(self, model: Model) -> Parameters:
        parts, magnitude = [], 0.0
        for number in self._places:
            family = model.graph.factors[number].family
            mean, weights, covariance = family.linear_gaussian(model.sets(number))
            magnitude = max(magnitude, float(np.abs(mean).max()))
            blocks = [mean, weights, covariance, np.zeros_like(mean)]
            parts.append(np.concatenate([b.reshape(len(b), -1) for b in blocks], axis=1).ravel())
        values, forms = np.concatenate(parts, dtype=np.float64), self._forms.copy()
        factor_noise(values, forms, self._blocks)
        return Parameters(values, forms, magnitude)

    def statistics(self, totals: FloatArray) -> Mapping[int, Moments]:
        """Each factor's share of the kernels' flat totals."""
        found = {}
        for number, (dim, width, *_, start) in self._places.items():
            size, count = dim + width, self.graph.factors[number].set_count
            records = totals[start : start + count * (1 + size + size * size)].reshape(count, -1)
            lower = records[:, 1 + size :].reshape(count, size, size)
            scatter = np.where(np.tri(size, dtype=bool), lower, lower.transpose(0, 2, 1))
            found[number] = Moments(records[:, 0], records[:, 1 : 1 + size], scatter)
        return found

    def require_available(self, variables: Sequence[int]) -> None:
        for variable in variables:
            rows = self.component.unavailable.get(variable)
            if rows is not None and rows[self.rows].any():
                raise UnsupportedError(
                    f"{self.graph.variables[variable].name!r} has no exact posterior at row "
                    f"{self.rows.start + np.argmax(rows[self.rows])}: it depends on too many "
                    "hidden switches, or on a hidden value that cannot be integrated out. Draw "
                    "samples and average them, or use pgm.Gibbs."
                )

    def own_columns(self, variables: Sequence[int]) -> IntArray:
        """The columns of some variables at the current step. Refuses any that are unavailable."""
        self.require_available(variables)
        return np.array([column for v in variables for column in self.columns[Slot(v)]])

    def by_variable(self, completed: FloatArray) -> dict[int, FloatArray]:
        """Split (draws, rows, columns) by variable, with NaN where one is unavailable."""
        found = {}
        for variable in self.component.variables:
            columns = self.columns[Slot(variable)]
            found[variable] = completed[..., columns.start : columns.stop]
            if variable in self.component.unavailable:
                found[variable][:, self.component.unavailable[variable][self.rows]] = np.nan
        return found

    def checked(self, table: FloatArray, atoms: IntArray | None) -> FloatArray:
        """A log table in which point masses beat densities; `atoms` counts them in each entry.

        A value that one branch predicts with no noise has probability zero under any other.
        """
        if atoms is not None and self.branches > 1:
            possible = table > -np.inf
            for slot, states in self._states.items():
                seen = self.data.column(*slot, self.rows)
                early = self.data.steps[self.rows] < slot.lag
                possible &= (seen < 0) | early | (seen == states[:, None])
            table[atoms < np.where(possible, atoms, 0).max(axis=0)] = -np.inf
        return self.require_numbers(table)

    def require_numbers(self, result: FloatArray) -> FloatArray:
        """Refuse a result in which a kernel left NaN."""
        if self.component.gapped and np.isnan(result).any():
            raise UnsupportedError(
                f"The hidden values joined to {self._name} are lost to rounding or overflow, as "
                "happens along a long chain of noiseless conditionals. Give them some noise, or "
                "write the chain as a slice graph."
            )
        return result


def _number_kinds(features: Sequence[Array], count: int) -> tuple[IntArray, IntArray]:
    """Number the distinct columns of some (any, rows) arrays, and find one row of each."""
    keys, bound = np.zeros(count, dtype=np.int64), 1
    for feature in features if count > 1 else ():
        for line in feature[feature.min(axis=1) < feature.max(axis=1)]:
            radix = int(line.max()) + 1
            if bound * radix >= 1 << 62:
                keys, bound = np.unique(keys, return_inverse=True)[1], count
            keys, bound = keys * radix + line, bound * radix
    if bound == 1:
        return keys, np.zeros(min(count, 1), dtype=np.int64)
    # Neighbours are mostly alike along a sequence, which leaves little to sort.
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    _, examples, kinds = np.unique(keys[starts], return_index=True, return_inverse=True)
    return np.repeat(kinds, np.diff(starts, append=count)), starts[examples]
