"""Belief propagation in probabilities, over like tables side by side.

A table is held as a decision diagram: a tree over its axes in which equal sub-tables are one node,
and those that are all zero are left out. One pass up and one down then give all its messages.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel

#: No message falls below `FLOOR`, so each can be divided out of a belief. One that is heading under
#: `_VANISHING` is not damped.
FLOOR, _VANISHING = 1e-40, 1e-30


class Diagram(NamedTuple):
    """Like tables. A *row* is one state of one axis, and axis a has `axes[a]:axes[a + 1]`.

    Attributes:
        leaves: (leaves, distinct tables): the values of the first nodes. The root is the last.
        edges: (edges, 3) a node, its child and their row, from the leaves up.
        batches: The bounds of runs of tables that share no site.
        which: Each table's column of `leaves`.
        slots: For each batch, (axes, its tables) where each site starts in a list of all states.
    """

    axes: IntArray
    leaves: FloatArray
    edges: IntArray
    batches: IntArray
    which: Array
    slots: Array


@borrowing_kernel
def propagate_batches(
    diagram: Diagram,
    messages: FloatArray,
    beliefs: FloatArray,
    damping: float,
    nodes: FloatArray,
    rows: FloatArray,
    totals: FloatArray,
) -> float:
    """Renew `messages`, (rows, tables) for each batch; returns the largest undamped change.

    `totals` takes each table's sum under what it hears. `nodes`, (2, nodes, lanes), and `rows`,
    (2, rows + 2, lanes), are scratch.
    """
    axes, leaves, edges, batches, which, slots = diagram
    up, down, heard, fresh = nodes[0], nodes[1], rows[0], rows[1]
    arity, height, root = len(axes) - 1, axes[-1], len(up) - 1
    scale, norm, moved = heard[height], heard[height + 1], fresh[height]
    for lane in range(len(moved)):
        moved[lane] = 0.0
    for batch in range(len(batches) - 1):
        first, lanes = batches[batch], batches[batch + 1] - batches[batch]
        for axis in range(arity):
            slot = slots[first * arity + axis * lanes :]
            for row in range(axes[axis], axes[axis + 1]):
                old, state = messages[first * height + row * lanes :], np.uint64(row - axes[axis])
                for lane in range(lanes):
                    heard[row, lane] = beliefs[slot[lane] + state]
                for lane in range(lanes):
                    heard[row, lane] /= old[lane]
                    fresh[row, lane] = 0.0
        columns = which[first:]
        for node in range(len(up)):
            for lane in range(lanes):
                up[node, lane] = 0.0
                down[node, lane] = node == root
        for node in range(len(leaves)):
            for lane in range(lanes):
                up[node, lane] = leaves[node, columns[lane]]
        for edge in range(len(edges)):
            above, below, weight = up[edges[edge, 0]], up[edges[edge, 1]], heard[edges[edge, 2]]
            for lane in range(lanes):
                above[lane] += weight[lane] * below[lane]
        for edge in range(len(edges) - 1, -1, -1):
            above, below, weight = down[edges[edge, 0]], down[edges[edge, 1]], heard[edges[edge, 2]]
            rest, out = up[edges[edge, 1]], fresh[edges[edge, 2]]
            for lane in range(lanes):
                below[lane] += above[lane] * weight[lane]
            for lane in range(lanes):
                out[lane] += above[lane] * rest[lane]
        total = totals[first:]
        for lane in range(lanes):
            total[lane] = up[root, lane]
        if damping == 1.0:
            continue
        for axis in range(arity):
            slot = slots[first * arity + axis * lanes :]
            for lane in range(lanes):
                scale[lane] = norm[lane] = 0.0
            for row in range(axes[axis], axes[axis + 1]):
                for lane in range(lanes):
                    scale[lane] += fresh[row, lane]
            for row in range(axes[axis], axes[axis + 1]):
                old, weight, out = messages[first * height + row * lanes :], heard[row], fresh[row]
                for lane in range(lanes):
                    new, before = out[lane] / scale[lane], old[lane]
                    shift = weight[lane] * (out[lane] / total[lane] - before)
                    moved[lane] = max(moved[lane], abs(new - before), abs(shift))
                    out[lane] = new
                for lane in range(lanes):
                    new = out[lane]
                    damped = (1.0 - damping) * new + damping * old[lane]
                    old[lane] = damped if new > _VANISHING else max(new, FLOOR)
                for lane in range(lanes):
                    weight[lane] *= old[lane]
                    norm[lane] += weight[lane]
            for row in range(axes[axis], axes[axis + 1]):
                state = np.uint64(row - axes[axis])
                for lane in range(lanes):
                    heard[row, lane] /= norm[lane]
                for lane in range(lanes):
                    beliefs[slot[lane] + state] = heard[row, lane]
    largest = 0.0
    for lane in range(len(moved)):
        largest = max(largest, moved[lane])
    return largest
