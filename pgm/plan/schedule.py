"""Orders a tree's products, up and then down, and gives each result a place in one buffer."""

import bisect
import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from pgm.plan.tree import Tree

#: Tensors from this size up start on a cache line.
ALIGNED_FROM = 32
#: Tensors up to this size are never worth computing twice.
_ALWAYS_SAVED = 4096


class Descent(Enum):
    """What follows the pass from the leaves to the root."""

    NONE = "nothing"
    ADJOINTS = "the derivative of the root by each wanted leaf"
    CHOICES = "an assignment"


# A step computes a product's result, or the adjoint of its left or right operand, or chooses.
RESULT, LEFT, RIGHT, CHOICE = range(4)


class Step(NamedTuple):
    product: int
    role: int
    target: int
    x: int
    y: int


def aligned(offset: int) -> int:
    return -(-offset // 8) * 8


class _Heap:
    """First-fit allocation of offsets."""

    def __init__(self, start: int) -> None:
        self.top = self.peak = start
        self._holes: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        # Old holes are mostly small, and looking at them all would make planning quadratic.
        for at in range(
            0 if size > _ALWAYS_SAVED else max(len(self._holes) - 8, 0), len(self._holes)
        ):
            first, end = self._holes[at]
            start = aligned(first) if size >= ALIGNED_FROM else first
            if start + size <= end:
                self._holes[at : at + 1] = [
                    hole for hole in ((first, start), (start + size, end)) if hole[0] < hole[1]
                ]
                return start
        start = aligned(self.top) if size >= ALIGNED_FROM else self.top
        if start > self.top:
            self._holes.append((self.top, start))
        self.top = start + size
        self.peak = max(self.peak, self.top)
        return start

    def give_back(self, start: int, size: int) -> None:
        end, at = start + size, bisect.bisect_left(self._holes, (start, 0))
        if at < len(self._holes) and self._holes[at][0] == end:
            end = self._holes.pop(at)[1]
        if at and self._holes[at - 1][1] == start:
            at -= 1
            start = self._holes.pop(at)[0]
        if end == self.top:
            self.top = start
        elif end > start:
            self._holes.insert(at, (start, end))


class Schedule:
    """The steps of both passes.

    Args:
        stored: Each tensor's number of places in the buffer.
        values: The leaves' offsets.
        adjoints: The offsets of the adjoints of the root and of the wanted leaves.
        start: The first free offset.
        frugal: Save only some results on the way up, and recompute the others on the way down.
            Memory falls to about the square root, for a third more work.

    Attributes:
        backward: The number of steps in the pass up.
        root: The root's offset.
        frame_end: The end of the offsets that the pass up writes.
        size: The end of all offsets.
    """

    def __init__(
        self,
        tree: Tree,
        descent: Descent,
        stored: Sequence[int],
        values: dict[int, int],
        adjoints: dict[int, int],
        start: int,
        frugal: bool = False,
    ) -> None:
        self._tree, self._stored, self._heap = tree, stored, _Heap(start)
        self._values, self._adjoints = dict(values), dict(adjoints)
        self._maker = {product[0]: number for number, product in enumerate(tree.products)}
        self._derived = set(adjoints) - {tree.root} if descent is Descent.ADJOINTS else set()
        self._read_again = set(range(len(stored))) if descent is Descent.CHOICES else set()
        for result, left, right in tree.products:
            for operand, other in ((left, right), (right, left)):
                if operand in self._derived:
                    self._derived.add(result)
                    self._read_again.add(other)
        self.steps: list[Step] = []
        saved = self._checkpoints() if frugal and self._read_again else self._read_again
        for number in range(len(tree.products)):
            self._multiply(number, saved)
        self.backward, self.frame_end = len(self.steps), self._heap.peak
        self.root = self._values[tree.root]
        if descent is not Descent.NONE:
            for number in reversed(range(len(tree.products))):
                self._descend(number, descent)
        self.size = self._heap.peak

    def _checkpoints(self) -> set[int]:
        sizes = [self._stored[result] for result in self._maker if result in self._read_again]
        limit = math.sqrt(sum(sizes) * max(sizes, default=0)) / 2
        saved, unsaved = set(), dict.fromkeys(self._tree.leaves, 0)
        for result, left, right in self._tree.products:
            size = self._stored[result]
            unsaved[result] = unsaved[left] + unsaved[right] + size * (result in self._read_again)
            if size <= _ALWAYS_SAVED or unsaved[result] > limit:
                saved.add(result)
                unsaved[result] = 0
        return saved

    def _multiply(self, number: int, saved: set[int]) -> None:
        result, left, right = self._tree.products[number]
        values = self._values
        values[result] = self._heap.take(self._stored[result])
        self.steps.append(Step(number, RESULT, values[result], values[left], values[right]))
        for operand in (left, right):
            if operand not in saved:
                self._release(operand, values)

    def _release(self, tensor: int, offsets: dict[int, int]) -> None:
        if tensor in self._maker and tensor in offsets and tensor != self._tree.root:
            self._heap.give_back(offsets.pop(tensor), self._stored[tensor])

    def _recompute(self, tensor: int) -> None:
        absent, stack, present = [], [tensor], set()
        while stack:
            if (top := stack.pop()) in self._values:
                present.add(top)
            else:
                absent.append(self._maker[top])
                stack += self._tree.products[absent[-1]][1:]
        # What was saved may have to feed another recomputation.
        saved = present | {
            child
            for number in absent
            for child in self._tree.products[number][1:]
            if child in self._read_again
        }
        for number in sorted(absent):
            self._multiply(number, saved)

    def _descend(self, number: int, descent: Descent) -> None:
        result, left, right = self._tree.products[number]
        values, adjoints = self._values, self._adjoints
        for operand in (left, right):
            if operand in self._read_again and operand not in values:
                self._recompute(operand)
        if descent is Descent.CHOICES:
            self.steps.append(Step(number, CHOICE, 0, values[left], values[right]))
        for role, operand, other in ((LEFT, left, right), (RIGHT, right, left)):
            if operand in self._derived:
                if operand not in adjoints:
                    adjoints[operand] = self._heap.take(self._stored[operand])
                self.steps.append(
                    Step(number, role, adjoints[operand], adjoints[result], values[other])
                )
            self._release(other, values)
        self._release(result, adjoints)
