"""The M-step of tables: counts pooled by key, with a prior, frozen entries and ties."""

from collections.abc import Mapping

import numpy as np

from pgm import kernels
from pgm.arrays import FloatArray, IntArray
from pgm.families.priors import Dirichlet
from pgm.graph.closed_form import Group, Maximizer, by_row, tie_numbers
from pgm.graph.model import Model
from pgm.graph.statistics import Counts, Statistics

_MAX_STEPS = 500
_MAX_HALVINGS = 40


class TableMaximizer(Maximizer):
    """Shares each row's free probability among its free entries, in proportion to their counts."""

    is_closed_form = True

    def __init__(self, group: Group) -> None:
        (self._block,) = group.blocks()
        self._group = group
        self._free = group.free(self._block.key)
        self._all_free = bool(self._free.all())
        self._pseudo_counts = np.zeros(self._free.shape)
        if isinstance(self._block.prior, Dirichlet):
            self._pseudo_counts += by_row(self._block, self._block.prior.concentration) - 1
        tied = self._block.index is not None
        self._ties = by_row(self._block, tie_numbers(self._block)) if tied else None
        first = group.factors[0]
        is_whole = group.graph.bindings[first]["probabilities"].rows is None and self._all_free
        is_plain = is_whole and not (tied or group.graph.factors[first].when)
        #: The one factor whose counts are laid out as the block is, if there is no more to it.
        self._sole = first if is_plain and len(group.factors) == 1 else -1

    def maximize(self, model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
        block, free = self._block, self._free
        if isinstance(own := statistics.get(self._sole), Counts):
            new = np.empty(block.shape)
            if kernels.m_steps.normalized_rows(
                own.values.ravel(), self._pseudo_counts, new.ravel()
            ):
                return {block.key: new}
        old = model.parameters[block.key].reshape(free.shape)
        counts = self._pseudo_counts.copy()
        add_counts(counts, self._group, statistics)
        if not self._all_free:
            counts *= free
        totals = counts.sum(axis=1, keepdims=True)
        # A row that nothing reaches keeps its value.
        new = np.divide(counts, totals, out=old.copy(), where=totals > 0)
        if not self._all_free:
            spare = (1 - old.sum(axis=1, keepdims=True, where=~free)).clip(0)
            new = np.where(free & (totals > 0), new * spare, old)
        if self._ties is not None:
            ties = np.where(free, self._ties, -1)
            rows = (free & (np.bincount(self._ties.ravel())[self._ties] > 1)).any(axis=1)
            if rows.any():
                new[rows] = _tied_rows(old[rows], counts[rows], ties[rows])
        return {block.key: new.reshape(block.shape)}


def add_counts(total: FloatArray, group: Group, statistics: Mapping[int, Statistics]) -> None:
    """Add those of all the group's factors to the (rows, states) of their block."""
    for number in filter(statistics.__contains__, group.factors):
        factor, own, states = group.graph.factors[number], statistics[number], total.shape[1]
        if isinstance(own, Counts):
            counts = own.values * factor.applies[..., None] if factor.when else own.values
            counts = counts.reshape(-1, states)
        else:
            counts = np.zeros((factor.set_count, states))
            for batch in own.batches(factor):
                counts[batch.set] += np.bincount(batch.y, batch.weights, states)
        if (rows := group.graph.bindings[number]["probabilities"].rows) is None:
            total += counts
        else:
            np.add.at(total, rows, counts)


def _tied_rows(old: FloatArray, counts: FloatArray, ties: IntArray) -> FloatArray:
    """Maximize sum(counts * log p) with equal `ties` equal, -1 fixed, and each row's sum kept.

    This is Fisher scoring along the constraints, so every step is a valid table. Where a closed
    form exists, as when rows are permutations of each other, the first step is that closed form.
    """
    free = ties >= 0
    _, first, group = np.unique(ties[free], return_index=True, return_inverse=True)
    members = np.zeros((len(old), len(first)))
    np.add.at(members, (np.nonzero(free)[0], group), 1)
    value, pooled = old[free][first], np.bincount(group, counts[free])
    masses, seen = members @ value, pooled > 0
    if not seen.any():
        return old
    # Rows of data for each unit of probability, in the table rows that a group appears in.
    density = members @ (pooled / members.sum(axis=0)) / np.where(masses > 0, masses, 1.0)
    exposure = np.maximum(density @ members, 1e-6 * density.max())

    def objective(candidate: FloatArray) -> float:
        with np.errstate(divide="ignore"):
            return float(pooled[seen] @ np.log(candidate[seen]))

    for _ in range(_MAX_STEPS):
        target = pooled / exposure
        reach = members * np.where(value > 0, value, target) / exposure
        multipliers = np.linalg.lstsq(reach @ members.T, members @ target)[0]
        step, before = target - multipliers @ reach, objective(value)
        for _ in range(_MAX_HALVINGS):
            if (value + step).min() > -1e-15 and objective((value + step).clip(0)) >= before:
                break
            step /= 2
        else:
            break
        value = (value + step).clip(0)
        if np.abs(step).max() < 1e-13:
            break
    new = old.copy()
    new[free] = value[group]
    return new
