"""The columns and parameter sets of some conditionals: all that does not depend on the rows."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import UnsupportedError
from pgm.graph.model import Model
from pgm.graph.statistics import Moments
from pgm.graph.timing import FOREVER
from pgm.infer.exact.gaussian.conditionals import KEPT_PLANS, Conditionals, distinct
from pgm.infer.terms import Slot
from pgm.kernels.discrete.entries import ZEROS, sum_entries
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, WIDTH, Parameters
from pgm.kernels.gaussian.cholesky import root_noise, whiten_noise
from pgm.kernels.gaussian.moments import split_totals
from pgm.lower.tape import Tape
from pgm.scopes import ranges
from pgm.threads import Recent

#: `Parameters.cancelled`. It is wider where an exact zero decides the rank of the system.
_CANCELLED, _CANCELLED_FOR_RANK = 4e-15, 1e-13
#: The ratio of standard deviations from which a system is stiff.
_STIFF = 1e6


class System:
    """Conditionals as the arrays of `pgm.kernels.gaussian.arrays`. It is kept with the graph.

    The columns are those of the children, then the earlier values that are carried from step to
    step, then the other regressors.

    Args:
        members: The conditionals, parents first.
        scope: The slots of the discrete variables whose states are tried in turn. The rest are
            read from data.
        carried: If it spans time, the furthest slots at which hidden values are named.
        present: (variables,) the real ones that the data have.
        gapped: Whether any child may be hidden.
        obstacles: The edges that have no exact plan where they are hidden.

    Attributes:
        variables: The children.
        own, states, width: Where the three kinds of column end.
        sources: The (variable, lag, first column, end column) that are read from data.
        switches: The (conditional, variable, lag, stride) of each switch that is.
        carried: (any, 2) as in `Slice`.
        kept: Whatever terms have worked out from it.
        reading: Its factors that read parameters from the data. Rows then need a `RowSystem`.
        row_sets: In that, (rows, conditionals) what each row adds to the number of a set.
    """

    row_sets: IntArray | None = None

    def __init__(
        self,
        table: Conditionals,
        members: IntArray,
        scope: IntArray,
        carried: IntArray | None,
        *,
        present: BoolArray,
        gapped: bool,
        obstacles: IntArray,
    ) -> None:
        self.conditionals, self.members, self.obstacles = table, members, obstacles
        self.gapped, self.spans_time, self._scope = gapped, carried is not None, scope
        self.scope = tuple(Slot(*divmod(slot, table.lags)) for slot in scope.tolist())
        self.shape = table.sizes[scope // table.lags].tolist()
        self.branches, self.name = math.prod(self.shape), table.name(members[0])
        self.children = table.child[members]
        self.variables = tuple(distinct(self.children).tolist())
        self.span = table.start[members, None], table.stop[members, None]
        self.timed = bool(self.span[0].any() or self.span[1].min() < FOREVER)
        edges = table.edges(members)
        edges = edges[~table.diffuse[edges]]
        switches = edges[table.stride[edges] > 0]
        self._tried = switches[np.isin(table.slot[switches], scope)]
        read = switches[~np.isin(table.slot[switches], scope)]
        owners = members.searchsorted(table.owner[read])
        self.switches = np.stack(
            [owners, table.variable[read], table.lag[read], table.stride[read]]
        )
        self._place_columns(edges[table.stride[edges] == 0], carried, present)
        self._place_factors({})
        self.kept: Recent[Any] = Recent(KEPT_PLANS)

    def _place_columns(self, edges: IntArray, carried: IntArray | None, present: BoolArray) -> None:
        table, lags = self.conditionals, self.conditionals.lags
        own, named = distinct(self.children) * lags, table.slot[edges]
        carried = own[:0] if carried is None else carried
        earlier = np.unique(ranges(carried - carried % lags + 1, carried % lags))
        coded = self._scope[np.isin(self._scope, named)]
        slots = distinct(np.concatenate([own, earlier, named[~np.isin(named, coded)], coded]))
        widths = table.widths[slots // lags]
        bounds, plain = np.concatenate([[0], np.cumsum(widths)]), len(slots) - len(coded)
        self.own, self.states, self.width = bounds[
            [len(own), len(own) + len(earlier), plain]
        ].tolist()
        self._bounds, self._coded, order = bounds[: len(own) + 1], coded, np.argsort(slots)
        firsts = bounds[:-1] - bounds[-1] * (np.arange(len(slots)) >= plain)

        def columns(wanted: IntArray) -> IntArray:
            at = order[slots.searchsorted(wanted, sorter=order)]
            return ranges(firsts[at], widths[at])

        self.columns = columns(named)
        constants = np.unique(carried[table.constant[carried // lags]])
        pairs = [columns(np.concatenate([constants, each])) for each in (earlier - 1, earlier)]
        self.carried = np.stack(pairs, axis=1)
        #: By column, its variable.
        self.owners = np.repeat(slots[:plain] // lags, widths[:plain])
        #: By own column, the steps before which it has a flat prior.
        self.diffuse_steps = table.first_step[self.owners[: self.own]]
        self.diffuse = bool(self.diffuse_steps.any())
        variables, lag = np.divmod(slots[:plain], lags)
        sources = np.stack([variables, lag, bounds[:plain], bounds[1 : plain + 1]], axis=1)
        self.sources = sources = sources[present[variables] | (table.sizes[variables] > 0)]
        self.has_unread_columns = int((sources[:, 3] - sources[:, 2]).sum()) < self.width
        real, width = table.sizes[sources[:, 0]] == 0, sources[:, 3] - sources[:, 2]
        steps = np.outer(width[1:], [0, 0, 1, 1]) + np.array([1, 0, 0, 0])
        alike = (np.diff(sources, axis=0) == steps).all(axis=1)
        runs = np.split(sources, np.flatnonzero(~(alike & real[1:] & real[:-1])) + 1)
        #: The same, with arrays of like neighbours, such as a plate's members, for the variables.
        self.source_runs: list[tuple[Any, ...]] = [
            (run[:, 0], *run[0, 1:3].tolist(), int(run[-1, 3])) for run in runs if len(run)
        ]

    def _place_factors(self, counts: Mapping[int, int]) -> None:
        """Give each factor its place among the sets, the parameters and the totals.

        `counts` replaces the number of sets of some.
        """
        table = self.conditionals
        factors, kinds = np.unique(table.factor[self.members], return_inverse=True)
        dim, width, full, count = table.shapes[factors].T
        self.reading = [number for number in table.reading if number in factors]
        for number, given in counts.items():
            count[factors == number] = given
        size = dim + width
        lengths = count * np.stack([0 * dim + 1, dim * (2 + size), 1 + size + size * size])
        sets, values, totals = np.cumsum(lengths, axis=1) - lengths
        _, self._value_size, self.total_size = lengths.sum(axis=1).tolist()
        self._blocks = np.stack([dim, width, sets, count, values], axis=1)
        self._factors = np.stack([factors, dim, width, count, values, totals], axis=1).tolist()
        own = ((table.factors[number].applies, n) for number, _, _, n, *_ in self._factors)
        forms = [applies.tobytes() * (n // applies.size) for applies, n in own]
        self.applies = np.frombuffer(b"".join(forms), dtype=np.int8)
        self.table = np.stack([dim, width, full, size, sets, values, totals], axis=1)[kinds]
        sizes = self.table[:, DIM] + self.table[:, WIDTH]
        self.table[:, COLUMNS] = np.cumsum(sizes) - sizes
        self.equation_count, self.largest = int(self.table[:, DIM].sum()), int(size.max())
        self._largest_dim, self._key = int(dim.max()), (factors.tobytes(), self.diffuse)

    @cached_property
    def column_ranges(self) -> dict[int, range]:
        """The columns of each child."""
        bounds = self._bounds.tolist()
        return dict(zip(self.variables, map(range, bounds, bounds[1:]), strict=False))

    @cached_property
    def branch_states(self) -> IntArray:
        """(scope, branches) the state of each slot of the scope."""
        return np.indices(self.shape).reshape(len(self.shape), self.branches)

    @cached_property
    def branch_sets(self) -> IntArray:
        """(conditionals, branches), as in `Equations`."""
        table, edges, order = self.conditionals, self._tried, np.argsort(self._scope)
        strides = np.zeros((len(self.members), len(order)), dtype=np.int64)
        places = order[self._scope.searchsorted(table.slot[edges], sorter=order)]
        strides[self.members.searchsorted(table.owner[edges]), places] = table.stride[edges]
        return np.asarray(table.first_set[self.members, None] + strides @ self.branch_states)

    @cached_property
    def codes(self) -> FloatArray:
        """(branches, indicators), as in `Equations`."""
        parts = [np.empty((self.branches, 0))]
        for at in np.flatnonzero(np.isin(self._scope, self._coded)):
            parts.append(self.branch_states[at, :, None] == np.arange(1, self.shape[at]))
        return np.hstack(parts)

    def parameters(self, model: Model, *, inverted: bool) -> Parameters:
        """A model's values. Systems with the same factors share them."""
        bound = model.kept.get(System, lambda: Recent(KEPT_PLANS + len(self.conditionals.places)))
        found: Parameters = bound.get(
            (self._key, inverted), lambda: self.on(Tape(model, self.conditionals.layout), inverted)
        )
        return found

    def on(self, tape: Tape, inverted: bool) -> Parameters:
        """The same, on a tape."""
        values, forms = np.empty(self._value_size), self.applies.copy()
        if self.reading or self._links is None:
            tape.call(self._arrange, tape.vector, values)
        else:
            tape.call(sum_entries, tape.vector[None], self._links, ZEROS, values[None])
        room = np.empty((self._largest_dim + 1, self._largest_dim))
        singular, stiff = tape.call(_take_roots, values, forms, self._blocks, room, inverted)
        cancelled = _CANCELLED_FOR_RANK if singular or self.diffuse else _CANCELLED
        return Parameters(values, forms, cancelled, singular, stiff)

    def _arrange(self, vector: FloatArray, values: FloatArray) -> None:
        values.fill(0.0)
        for number, dim, width, count, start, _ in self._factors:
            sets = {name: vector[at] for name, at in self.conditionals.places[number].items()}
            mean, weights, covariance = self._form(number, sets)
            own = values[start : start + count * dim * (2 + width + dim)].reshape(count, -1, dim)
            own[:, 0], own[:, 1 + width : -1] = mean, covariance
            if width:
                own[:, 1 : 1 + width] = weights.transpose(0, 2, 1)

    @cached_property
    def _links(self) -> IntArray | None:
        """From parameters to values, if each value is a parameter or zero."""
        families = (self.conditionals.factors[number].family for number, *_ in self._factors)
        if not all(family.only_arranges for family in families):
            return None
        numbers = np.zeros(self._value_size)
        self._arrange(np.arange(1.0, self.conditionals.layout.size + 2), numbers)
        (places,) = numbers.nonzero()
        return np.column_stack([numbers[places].astype(np.int64) - 1, places])

    def _form(self, number: int, sets: Mapping[str, FloatArray]) -> tuple[FloatArray, ...]:
        return self.conditionals.factors[number].family.linear_gaussian(sets)

    def require_numbers(self, result: FloatArray) -> FloatArray:
        """Refuse a result in which a kernel left NaN."""
        if self.gapped and np.count_nonzero(np.isnan(result)):
            raise self.lost()
        return result

    def lost(self) -> UnsupportedError:
        cause = (
            "overflow: their mean or variance grows past floating point. Check the weights of "
            "the transition, or rescale the data."
            if self.spans_time
            else "rounding or overflow, as happens along a long chain of noiseless "
            "conditionals. Give them some noise, or write the chain as a slice graph."
        )
        return UnsupportedError(f"The hidden values joined to {self.name} are lost to {cause}")

    def statistics(self, totals: FloatArray) -> Mapping[int, Moments]:
        """Each factor's share of the kernels' flat totals."""
        found = {}
        for number, dim, width, count, _, start in self._factors:
            size = dim + width
            own = np.empty(count), np.empty((count, size)), np.empty((count, size, size))
            split_totals(totals, start, *own)
            found[number] = Moments(*own)
        return found


def _take_roots(
    values: FloatArray, forms: IntArray, blocks: IntArray, room: FloatArray, inverted: bool
) -> tuple[bool, bool]:
    """Returns whether the noise is singular, and whether it is stiff."""
    if not inverted:
        return bool(root_noise(values, forms, blocks, room)), False
    ratio, singular = whiten_noise(values, forms, blocks, room)
    return bool(singular), bool(ratio > _STIFF)
