"""Bucket elimination as a binary tree of products."""

from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine

#: The stage of a variable that is never eliminated.
KEPT = 1 << 40
#: Among this many tables or fewer, every pair is tried.
_MAX_PAIRED = 16


class Forest(NamedTuple):
    """A tree as it grows. `sizes` ends with a 1, for the pad.

    Attributes:
        stages: A product eliminates only the variables of the lowest stage that it holds.
        holders: For each variable, how many tensors hold it that are not yet multiplied.
        scopes: (tensors, width), padded on the right with at least one -1.
        children: (tensors, 2), with -1 for a leaf.
        used: (1,) the number of tensors so far.
    """

    sizes: FloatArray
    stages: IntArray
    holders: IntArray
    marks: IntArray
    scopes: IntArray
    children: IntArray
    entries: FloatArray
    used: IntArray


@subroutine
def _ones(forest: Forest, variable: Any) -> int:
    tensor = forest.used[0]
    forest.used[0] += 1
    forest.scopes[tensor, 0], forest.entries[tensor] = variable, forest.sizes[variable]
    return int(tensor)


@subroutine
def _multiply(forest: Forest, left: int, right: int) -> int:
    sizes, stages, holders, marks, scopes, children, entries, used = forest
    result, lowest, count = used[0], KEPT - 1, 0
    used[0] += 1
    children[result, 0], children[result, 1], entries[result] = left, right, 1.0
    for side in range(2):
        for at in range(scopes.shape[1]):
            variable = scopes[children[result, side], at]
            if variable < 0:
                break
            marks[variable] += 1
            lowest = min(lowest, stages[variable])
    for side in range(2):
        for at in range(scopes.shape[1]):
            variable = scopes[children[result, side], at]
            if variable < 0:
                break
            holders[variable] -= marks[variable] // 2
            shared = holders[variable] > 1 or stages[variable] > lowest
            if marks[variable] == 1 or (marks[variable] == 2 and shared):
                scopes[result, count] = variable
                entries[result] *= sizes[variable]
                count += 1
            marks[variable] = 0
    return int(result)


@subroutine
def _eliminate(forest: Forest, tensor: int, variable: int, indicators: IntArray) -> int:
    """Eliminate a variable from its only holder, against its indicator if it has one."""
    other = indicators[variable] if indicators[variable] >= 0 else _ones(forest, variable)
    indicators[variable] = -1
    forest.holders[variable] += 1
    return _multiply(forest, tensor, other)


@subroutine
def _join(forest: Forest, queue: IntArray, end: int) -> int:
    """Multiply the first `end` tensors of the queue together, the cheapest pair first."""
    scopes, entries = forest.scopes, forest.entries
    for first in range(0, 2 * end - 2, 2):
        least, one, other = -1.0, first, first + 1
        for i in range(first, end if 2 < end - first <= _MAX_PAIRED else first):
            for j in range(i + 1, end):
                cost = entries[queue[i]] * entries[queue[j]]
                for at in range(scopes.shape[1]):
                    variable = scopes[queue[i], at]
                    if variable < 0:
                        break
                    for place in range(scopes.shape[1]):
                        if scopes[queue[j], place] == variable:
                            cost /= forest.sizes[variable]
                cost += 1e-3 * (entries[queue[i]] + entries[queue[j]])
                if least < 0 or cost < least:
                    least, one, other = cost, i, j
        queue[end] = _multiply(forest, queue[one], queue[other])
        queue[one] = queue[first]
        queue[other] = queue[first + 1]
        end += 1
    return int(queue[end - 1])


@subroutine
def _file(forest: Forest, tensor: int, steps: IntArray, buckets: IntArray, links: IntArray) -> None:
    """Append a tensor to the bucket of its earliest variable. `buckets` has heads and tails."""
    step = len(buckets) - 1
    for at in range(forest.scopes.shape[1]):
        if forest.scopes[tensor, at] >= 0:
            step = min(step, steps[forest.scopes[tensor, at]])
    if buckets[step, 0] < 0:
        buckets[step, 0] = tensor
    else:
        links[buckets[step, 1]] = tensor
    buckets[step, 1] = tensor


@borrowing_kernel
def grow_tree(
    forest: Forest,
    gates: IntArray,
    indicators: IntArray,
    order: IntArray,
    steps: IntArray,
    buckets: IntArray,
    links: IntArray,
    queue: IntArray,
) -> int:
    """Eliminate `order`, in which each variable has its place in `steps`, and return the root.

    The first tensors are the tables, each with its gate or -1. The `indicators` that get used are
    struck out. `buckets` (steps + 1, 2) and `links` start as -1.
    """
    scopes, stages, holders = forest.scopes, forest.stages, forest.holders
    for number in range(len(gates) + len(holders)):
        if number < len(gates):
            table = number
            tensor = table if gates[table] < 0 else _multiply(forest, table, gates[table])
        elif holders[number - len(gates)] < 0:
            holders[number - len(gates)] = 1
            tensor = table = _ones(forest, number - len(gates))
        else:
            continue
        lowest = KEPT - 1
        for at in range(scopes.shape[1]):
            if scopes[table, at] >= 0:
                lowest = min(lowest, stages[scopes[table, at]])
        for at in range(scopes.shape[1]):
            variable = scopes[table, at]
            if variable >= 0 and holders[variable] == 1 and stages[variable] == lowest:
                tensor = _eliminate(forest, tensor, variable, indicators)
        _file(forest, tensor, steps, buckets, links)
    tensor = -1
    for step in range(len(buckets)):
        count, tensor = 0, buckets[step, 0]
        while tensor >= 0:
            queue[count], tensor = tensor, links[tensor]
            count += 1
        if step == len(order):
            while count == 0 or (count == 1 and forest.children[queue[0], 0] < 0):
                queue[count] = _ones(forest, np.int64(-1))
                count += 1
            tensor = _join(forest, queue, count)
        elif count == 1:
            tensor = _eliminate(forest, queue[0], order[step], indicators)
            _file(forest, tensor, steps, buckets, links)
        elif count:
            _file(forest, _join(forest, queue, count), steps, buckets, links)
    return tensor


@borrowing_kernel
def order_products(
    children: IntArray, entries: FloatArray, need: FloatArray, stack: IntArray, results: IntArray
) -> None:
    """List the products below `stack[0]`, children first, so that few large results wait at once.

    `need` starts as zeros, and ends as the largest result within each subtree.
    """
    root = stack[0]
    for _ in range(2):
        stack[0], top, count = root, 1, len(results)
        while top:
            top -= 1
            left, right = children[stack[top], 0], children[stack[top], 1]
            if left >= 0:
                count -= 1
                results[count] = stack[top]
                swap = need[left] < need[right]
                stack[top], stack[top + 1] = (right, left) if swap else (left, right)
                top += 2
        for at in range(len(results)):
            tensor = results[at]
            below = max(need[children[tensor, 0]], need[children[tensor, 1]])
            need[tensor] = max(below, entries[tensor])


@borrowing_kernel
def mark_upwards(products: IntArray, flags: BoolArray) -> None:
    """Flag the result of each (result, left, right) that has a flagged operand."""
    for number in range(len(products)):
        flags[products[number, 0]] = flags[products[number, 1]] or flags[products[number, 2]]
