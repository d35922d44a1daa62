"""A product of log tables, and the smaller ones that remain when states are ruled out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.anytime.links import Links
from pgm.plan.sum_product import SumProduct
from pgm.scopes import PAD, at, bounds, distinct, ranges, row_major, stacked
from pgm.structure.ordering import Order
from pgm.threads import Recent


@dataclass(frozen=True, eq=False)
class Problem:
    """Variables of several states each, a table for each of them, and then the larger tables.

    An *assignment* is over the whole product that this came from: for each variable there, the
    number of its state among all states. So it outlives any one problem.

    Attributes:
        scopes: Padded, each sorted, and no two alike.
        constant: The log of a factor that all assignments share.
        variables, states: Their numbers in the whole product.
        settled: An assignment that is right for the variables that are no longer here.
    """

    sizes: IntArray
    scopes: IntArray
    logs: FloatArray
    constant: float
    variables: IntArray
    states: IntArray
    settled: IntArray

    @classmethod
    def of(cls, product: SumProduct, logs: FloatArray, constant: float) -> "Problem":
        sizes, starts = product.sizes, bounds(product.sizes)
        numbers = np.arange(len(sizes)), np.arange(starts[-1]), starts[:-1]
        raw = cls(sizes, product.scopes, logs, constant, *numbers)
        return raw.restricted(np.ones(starts[-1], dtype=bool))

    @cached_property
    def starts(self) -> IntArray:
        return bounds(self.sizes)

    @cached_property
    def owners(self) -> IntArray:
        """By state, its variable."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def shapes(self) -> IntArray:
        return at(self.sizes, self.scopes, 1)

    @cached_property
    def strides(self) -> IntArray:
        return row_major(self.shapes)

    @cached_property
    def offsets(self) -> IntArray:
        return bounds(self.shapes.prod(axis=1))

    @cached_property
    def links(self) -> Links:
        count = len(self.sizes)
        named = self.scopes[count:] != PAD
        variables = self.scopes[count:][named]
        return Links(
            self.starts, self.offsets[count:-1], bounds(named.sum(axis=1)),
            named.nonzero()[0].copy(), variables, self.strides[count:][named],
            bounds(self.sizes[variables]), variables.argsort(kind="stable"),
            bounds(np.bincount(variables, minlength=count)),
        )  # fmt: skip

    @cached_property
    def orders(self) -> Recent[Order]:
        """The greedy orders that have been found for it."""
        return Recent(2)

    def by_table(self, join: np.ufunc, values: FloatArray) -> FloatArray:
        return np.asarray(join.reduceat(values, self.offsets[:-1]))

    def terms(self, states: IntArray) -> FloatArray:
        """Each table's value at a state for each variable."""
        within: IntArray = (at(states, self.scopes, 0) * self.strides).sum(axis=1)
        return self.logs.take(self.offsets[:-1] + within)

    def value(self, states: IntArray) -> float:
        return math.fsum(self.terms(states).tolist()) + self.constant

    def assignment(self, states: IntArray) -> IntArray:
        whole = self.settled.copy()
        whole[self.variables] = self.states[self.starts[:-1] + states]
        return whole

    def own_states(self, assignment: IntArray) -> IntArray:
        """The states of an assignment, or their neighbours where those are ruled out."""
        found = self.states.searchsorted(assignment[self.variables]) - self.starts[:-1]
        return np.asarray(np.minimum(found, self.sizes - 1))

    def holding(self, states: IntArray, free: BoolArray) -> "Problem":
        """What is left when only the states that are marked `free` may replace `states`."""
        allowed = free.copy()
        allowed[self.starts[:-1] + states] = True
        return self.restricted(allowed)

    def restricted(self, allowed: BoolArray) -> "Problem":
        """The problem over the `allowed` states, of which each variable has at least one."""
        counts = np.bincount(self.owners[allowed], minlength=len(self.sizes))
        kept, firsts, is_open = np.flatnonzero(allowed), bounds(counts)[:-1], counts > 1
        domains, sizes = kept - self.starts[self.owners[kept]], counts[is_open]
        varies = at(is_open, self.scopes, False)
        held = at(np.where(is_open, 0, domains[firsts]), self.scopes, 0)
        places = self.offsets[:-1] + (held * self.strides).sum(axis=1)
        remains = varies.any(axis=1)
        constant = self.constant + math.fsum(self.logs[places[~remains]].tolist())
        scopes = np.where(varies, self.scopes, PAD)[remains]
        axes = scopes.argsort(axis=1)[:, -max(varies.sum(axis=1).max(initial=0), 1) :]
        scopes, strides = (np.take_along_axis(a, axes, 1) for a in (scopes, self.strides[remains]))
        shapes, places, tables = at(counts, scopes, 1), places[remains], np.arange(len(scopes))
        domains, firsts = np.append(domains, 0), np.append(firsts, len(domains))
        for variables, lengths, steps in zip(scopes.T, shapes.T, strides.T, strict=True):
            repeats = lengths[tables]
            states = domains[ranges(firsts[variables[tables]], repeats)]
            tables = tables.repeat(repeats)
            places = places.repeat(repeats) + states * steps[tables]
        renamed = at(np.cumsum(is_open) - 1, scopes, PAD)
        merged, numbers = distinct(stacked([np.arange(len(sizes))[:, None], renamed]))
        offsets = bounds(at(sizes, merged, 1).prod(axis=1))
        targets = ranges(offsets[numbers[len(sizes) :]], shapes.prod(axis=1))
        logs = np.bincount(targets, self.logs[places], offsets[-1]).astype(float, copy=False)
        settled = self.settled.copy()
        settled[self.variables] = self.states[kept[firsts[:-1]]]
        own = self.variables[is_open], self.states[kept[is_open[self.owners[kept]]]]
        return Problem(sizes, merged, logs, constant, *own, settled)

    def shifted(self, shifts: FloatArray) -> "Problem":
        """The same function, with costs moved from tables to variables as `Links.places` lists."""
        links, logs, count = self.links, self.logs.copy(), len(self.sizes)
        states = ranges(self.starts[links.variables], self.sizes[links.variables])
        logs[: self.starts[-1]] += np.bincount(states, shifts, self.starts[-1])
        places = np.full(self.scopes[count:].shape, len(shifts))
        places[self.scopes[count:] != PAD] = links.places[:-1]
        entries, shifts = np.diff(self.offsets[count:]), np.append(shifts, 0.0)
        within = ranges(0 * entries, entries)
        for first, size, step in zip(
            places.T, self.shapes[count:].T, self.strides[count:].T, strict=True
        ):
            own = within // step.repeat(entries) % size.repeat(entries)
            logs[self.starts[-1] :] -= shifts[first.repeat(entries) + own]
        return replace(self, logs=logs)
