"""The search for a decision tree: greedy growth, and pruning by cost and complexity.

Targets are (rows, k) numbers or class indicators. A leaf's cost is its squared error, averaged over
the outputs, or the bits that code its labels; both as a share of the total weight.
"""

import heapq
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from pgm_models.common.cases import Cases
from pgm_models.common.estimator import Floats
from pgm_models.trees.splits import LEAF, AxisSplits, right_branches

#: Columns are searched together in runs of about this many numbers.
_RUN_ENTRIES = 1 << 18
#: Gains that differ by less than this share of a node's cost are equal, and the first wins.
_TIE = 1e-10
_FOLDS, _MAX_PENALTIES = 5, 40


class Grown(NamedTuple):
    """Each node's column, threshold and the cost that its own split saves, depth first."""

    columns: NDArray[np.intp]
    thresholds: Floats
    gains: Floats

    def pruned(self, penalty: float) -> AxisSplits:
        """The subtree with the least cost plus `penalty` for each leaf."""
        right, worth = right_branches(self.columns), np.zeros(len(self.columns))
        forks = np.flatnonzero(self.columns != LEAF)
        for node in forks[::-1]:
            worth[node] = max(self.gains[node] - penalty + worth[node + 1] + worth[right[node]], 0)
        is_split, kept = worth > 0, np.arange(len(worth)) == 0
        for node in forks:
            kept[[node + 1, right[node]]] = kept[node] and is_split[node]
        columns = np.where(is_split, self.columns, LEAF)
        return AxisSplits(columns[kept], (self.thresholds * is_split)[kept])


class _Split(NamedTuple):
    gain: float
    column: int
    threshold: float


@dataclass(frozen=True)
class Search:
    """Rows of positive weight with their `row_copies`, and the limits on a tree for them."""

    x: Floats
    targets: Floats
    weights: Floats
    copies: Floats
    labelled: bool
    max_depth: float
    max_leaves: float
    min_rows: int

    def grow(self, rows: NDArray[np.intp]) -> Grown:
        """Split the leaf that gains most, for as long as the limits allow."""
        splits: dict[int, _Split] = {}
        frontier: list[tuple[float, int, _Split, NDArray[np.intp]]] = []

        def offer(node: int, order: NDArray[np.intp]) -> None:
            # The root is node 1, and the branches of n are 2n and 2n + 1.
            if node.bit_length() <= self.max_depth and (split := self._best_split(order)):
                heapq.heappush(frontier, (-split.gain, node, split, order))

        offer(1, rows[np.argsort(self.x[rows].T, axis=1, kind="stable")])
        while frontier and len(splits) + 1 < self.max_leaves:
            _, node, split, order = heapq.heappop(frontier)
            splits[node], above = split, self.x[order, split.column] > split.threshold
            offer(2 * node, order[~above].reshape(len(order), -1))
            offer(2 * node + 1, order[above].reshape(len(order), -1))
        listed, waiting = [], [1]
        while waiting:
            node = waiting.pop()
            listed.append(splits.get(node, _Split(0.0, LEAF, 0.0)))
            waiting += [2 * node + 1, 2 * node] if node in splits else []
        gains, columns, thresholds = map(np.array, zip(*listed, strict=True))
        return Grown(columns, thresholds, gains / self.weights[rows].sum())

    def _best_split(self, order: NDArray[np.intp]) -> _Split | None:
        """`order` is (columns, rows): a node's rows, sorted by each column."""
        rows, own = order[0], self.targets[order[0]]
        # Shares of a case may not quite add up to it.
        least = self.min_rows - 1e-6
        if self.copies[rows].sum() < 2 * least or (own == own[0]).all():
            return None
        center = 0.0 if self.labelled else np.average(own, axis=0, weights=self.weights[rows])
        gains = np.empty((len(order), len(rows) - 1))
        step = max(_RUN_ENTRIES // own.size, 1)
        for first in range(0, len(order), step):
            run = order[first : first + step]
            weights = self.weights[run]
            sums = (self.targets[run] - center) * weights[..., None]
            left = self._fit(sums.cumsum(axis=1), weights.cumsum(axis=1))
            right = self._fit(sums[:, ::-1].cumsum(axis=1), weights[:, ::-1].cumsum(axis=1))
            gains[first : first + step] = left[:, :-1] + right[:, -2::-1] - left[:, -1:]
        values = np.take_along_axis(self.x.T, order, axis=1)
        allowed = values[:, 1:] > values[:, :-1]
        copies = self.copies[order].cumsum(axis=1)
        allowed &= np.minimum(copies, copies[:, -1:] - copies)[:, :-1] >= least
        if not allowed.any():
            return None
        slack = _TIE * self.weights[rows] @ np.square(own - center).mean(axis=1)
        best = allowed & (gains >= gains[allowed].max() - slack)
        column, at = np.unravel_index(best.argmax(), best.shape)
        low, high = values[column, at : at + 2]
        # Between neighbouring floats, the midpoint can round up to the higher.
        middle = low / 2 + high / 2
        return _Split(
            max(float(gains[column, at]), 0.0), int(column), middle if middle < high else low
        )

    def _fit(self, sums: Floats, weights: Floats) -> Floats:
        """Minus a leaf's total cost, up to a term that no split changes."""
        if self.labelled:
            return np.asarray(xlogy(sums, sums / weights[..., None]).sum(axis=-1) / np.log(2))
        return np.asarray(np.square(sums).mean(axis=-1) / weights)

    def leaf_means(self, splits: AxisSplits, rows: NDArray[np.intp]) -> Floats:
        """(leaves, k) means of the rows that the tree was grown on."""
        leaves, weights = splits.leaves(self.x[rows]), self.weights[rows]
        sums = [np.bincount(leaves, weights * column) for column in self.targets[rows].T]
        return np.asarray(np.column_stack(sums) / np.bincount(leaves, weights)[:, None])

    def validated_penalty(self, grown: Grown, cases: Cases, rng: np.random.Generator) -> float:
        """The largest penalty whose held-out squared error is within a standard error of the best.

        For labels, that error is the Brier score.
        """
        gains = grown.gains[grown.gains > 0]
        if not len(gains):
            return 0.0
        penalties = np.geomspace(2 * gains.max(), gains.min() / 2, _MAX_PENALTIES)
        folds, chances = rng.permutation(len(cases.leaders)) % _FOLDS, np.full(_FOLDS, 1 / _FOLDS)
        errors = np.zeros((len(penalties), len(cases.x)))
        for held in cases.dealt(folds, chances, rng):
            if held.min() == 1:
                continue
            x, targets, weights, copies, *_ = cases.part(1 - held)
            rest = replace(self, x=x, targets=targets, weights=weights, copies=copies)
            tree = rest.grow(rows := np.arange(len(rest.x)))
            x, targets, parts = cases.x[held > 0], cases.targets[held > 0], held[held > 0]
            for error, penalty in zip(errors, penalties, strict=True):
                splits = tree.pruned(penalty)
                predicted = rest.leaf_means(splits, rows)[splits.leaves(x)]
                error[held > 0] += parts * np.square(predicted - targets).sum(axis=1)
        shares = cases.weights / cases.weights.sum()
        means = errors @ shares
        deviations = shares * (errors[means.argmin()] - means.min()) / np.sqrt(cases.draws)
        noise = np.linalg.norm(np.bincount(cases.origins, deviations))
        return float(penalties[np.argmax(means <= means.min() + noise)])
