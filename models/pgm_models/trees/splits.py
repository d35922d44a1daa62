"""The family of a decision tree's leaf, which the inputs determine."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.common.estimator import Floats
from pgm_models.experts.graphs import Tree

#: The column of a node that tests none.
LEAF = -1


class AxisSplits(pgm.Family):
    """A discrete child that is the leaf which `x` reaches, numbered from the left.

    Args:
        columns: For each node, depth first, the column that it tests, or -1 for a leaf.
        thresholds: For each node, the value above which a row goes right.
    """

    def __init__(self, columns: ArrayLike, thresholds: ArrayLike) -> None:
        super().__init__()
        self.columns: list[int] = np.asarray(columns, dtype=np.intp).ravel().tolist()
        self.thresholds: list[float] = np.asarray(thresholds, dtype=np.float64).ravel().tolist()
        self._tests, self._limits = np.array(self.columns, np.intp), np.array(self.thresholds)
        open_branches = 1 + np.cumsum(np.where(self._tests < 0, -1, 1))
        is_tree = open_branches[-1:].tolist() == [0] and open_branches[:-1].all()
        if not is_tree or len(self._limits) != len(self._tests) or np.isnan(self._limits).any():
            raise pgm.ModelError(
                "`columns` must list the nodes of a binary tree depth first, with -1 for a leaf, "
                "and `thresholds` must have a number for each."
            )
        self._right = right_branches(self._tests)

    def shapes(self, signature: pgm.Signature) -> Mapping[str, pgm.Shape]:
        self.require(signature, pgm.Discrete)
        leaves, width = np.count_nonzero(self._tests < 0), max(self.columns) + 1
        if signature.dim != leaves or signature.width < width:
            raise pgm.ModelError(
                f"These splits need {signature.child.name!r} to have {leaves} states, and at least "
                f"{width} columns of inputs."
            )
        return {}

    def leaves(self, x: Floats) -> NDArray[np.intp]:
        """The leaf of each row."""
        nodes, moving = np.zeros(len(x), dtype=np.intp), np.arange(len(x))
        while len(moving := moving[self._tests[nodes[moving]] >= 0]):
            at = nodes[moving]
            above = x[moving, self._tests[at]] > self._limits[at]
            nodes[moving] = np.where(above, self._right[at], at + 1)
        return np.asarray(np.cumsum(self._tests < 0)[nodes] - 1)

    def log_prob(self, params: Any, y: NDArray[Any], x: Floats) -> Floats:
        return np.where(self.leaves(x) == y, 0.0, -np.inf)

    def sample(self, params: Any, x: Floats, rng: np.random.Generator) -> NDArray[Any]:
        return self.leaves(x)

    def depths(self) -> NDArray[np.intp]:
        """The number of tests above each node."""
        depths = np.zeros(len(self._tests), dtype=np.intp)
        for node in np.flatnonzero(self._tests >= 0):
            depths[[node + 1, self._right[node]]] = depths[node] + 1
        return depths

    def shape(self) -> Tree:
        """The tree as a `branching` of `mixture_of_experts`."""
        below: list[Tree] = []
        for column in reversed(self.columns):
            below.append(() if column < 0 else (below.pop(), below.pop()))
        return below[0]

    def gates(self, sharpness: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Each test as the bias and weights of a logistic unit, given a slope for each column."""
        for column, threshold in zip(self.columns, self.thresholds, strict=True):
            if column >= 0:
                weights = np.where(np.arange(len(sharpness)) == column, sharpness, 0.0)
                yield np.array([-sharpness[column] * threshold]), weights[None]


def right_branches(columns: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where each node's right branch starts, in depth-first order. Its left follows the node."""
    right, waiting = np.zeros(len(columns), dtype=np.intp), []
    for node, column in enumerate(columns[:-1].tolist()):
        if column >= 0:
            waiting.append(node)
        else:
            right[waiting.pop()] = node + 1
    return right


pgm.register_family(AxisSplits)
