"""What a run computes, in what order, and where in its buffer."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.planning.schedule import PEAK, STEPS, Memory, schedule_steps
from pgm.plan.contraction_tree import Tree
from pgm.plan.sum_product import SumProduct

#: Tensors up to this size are never worth computing twice.
_ALWAYS_SAVED = 4096


class Goal(Enum):
    """What follows the pass from the leaves to the root."""

    TOTAL = "nothing"
    MARGINALS = "the adjoints of the varying tables and the indicators"
    COUNTS = "the adjoints of all tables"
    CHOICES = "an assignment of the chosen variables"

    __hash__ = object.__hash__  # That of an Enum runs in Python.

    def wanted(self, product: SumProduct) -> BoolArray:
        """The leaves whose adjoints it needs."""
        numbers, tables = np.arange(len(product.leaves)), len(product.scopes)
        if self is Goal.MARGINALS:
            return product.is_varying & (numbers < tables + len(product.watched))
        return numbers < tables * (self is Goal.COUNTS)


class Schedule(NamedTuple):
    """The steps of both passes, as in `Memory`. The first has one for each product.

    Attributes:
        frame_end: The end of the offsets that the pass up writes.
        size: The end of all offsets.
    """

    steps: IntArray
    frame_end: int
    size: int


def schedule(
    tree: Tree, goal: Goal, stored: IntArray, offsets: IntArray, start: int, frugal: bool
) -> Schedule:
    """Place every other tensor from `start` on.

    Args:
        stored: Each tensor's number of places in the buffer.
        offsets: (2, tensors) those of the leaves' values, and of the adjoints of the root and the
            wanted leaves; -1 elsewhere.
        frugal: Save only some results on the way up, and recompute the others on the way down.
            Memory falls to about the square root, for a third more work.
    """
    products, count = tree.products, len(tree.products)
    derived, chooses = tree.above(goal.wanted(tree.product)), tree.chooses & (goal is Goal.CHOICES)
    read_again = np.zeros(len(stored), dtype=bool)
    read_again[products[:, 1:]] = derived[products[:, :0:-1]] | chooses[:, None]
    saved = _checkpoints(tree, stored, read_again) if frugal and read_again.any() else read_again
    state, holes = np.array([start, start, 0, 0]), np.empty((4 * count + 2, 2), dtype=np.int64)
    steps = np.empty((4 * count, 5), dtype=np.int64)
    memory = Memory(state, holes, stored, tree.makers, offsets.copy(), steps)
    flags = saved, read_again, derived, chooses
    frame_end = schedule_steps(memory, products, *flags, np.empty(count + 1, dtype=np.int64))
    return Schedule(steps[: state[STEPS]], int(frame_end), int(state[PEAK]))


def buffer_entries(tree: Tree, goal: Goal, frugal: bool) -> int:
    """About how long a program's buffer would be, without planning its instructions."""
    stored, wanted = tree.entries.astype(np.int64), np.flatnonzero(goal.wanted(tree.product))
    offsets = np.full((2, len(stored)), -1)
    offsets[0, tree.makers < 0] = offsets[1, wanted] = offsets[1, tree.root] = 0
    start = int(stored[tree.makers < 0].sum() + stored[wanted].sum()) + len(tree.products)
    return schedule(tree, goal, stored, offsets, start, frugal).size


def _checkpoints(tree: Tree, stored: IntArray, read_again: BoolArray) -> BoolArray:
    sizes = (stored * (read_again & (tree.makers >= 0))).tolist()
    limit = math.sqrt(sum(sizes) * max(sizes)) / 2
    saved, unsaved = stored <= _ALWAYS_SAVED, [0] * len(sizes)
    for result, left, right in tree.products.tolist():
        waiting = unsaved[left] + unsaved[right] + sizes[result]
        saved[result] |= waiting > limit
        unsaved[result] = 0 if saved[result] else waiting
    return saved
