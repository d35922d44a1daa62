"""Belief propagation in probabilities, over like tables side by side.

A table is held as a decision diagram: a tree over its axes in which equal sub-tables are one node,
and those that are all zero are left out. One pass up and one down then give all its messages.
"""

from typing import NamedTuple

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.simd import LANES, address, fma, load, maximum, shifted, splat, store, zero_below

#: No message falls below `FLOOR`, so each can be divided out of a belief. One that is heading under
#: `_VANISHING` is not damped.
FLOOR, _VANISHING = 1e-40, 1e-30


class Diagram(NamedTuple):
    """Like tables. A *row* is one state of one axis, and axis a has `axes[a]:axes[a + 1]`.

    Attributes:
        leaves: (leaves, distinct tables): the values of the first nodes. The root is the last.
        edges: (edges, 3) a node, its child and their row, from the leaves up.
        which: (batches, LANES) each table's column of `leaves`. A batch's tables share no site,
            but spare lanes repeat its last, and so write what that writes.
        slots: (batches, rows, LANES) places in a list of all states.
    """

    axes: IntArray
    leaves: FloatArray
    edges: IntArray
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
    """Renew `messages`, laid out as `slots`; returns the largest undamped change.

    `totals` takes each table's sum under what it hears. `nodes`, (2, nodes, LANES), and `rows`,
    (2, rows, LANES), are scratch.
    """
    axes, leaves, edges, which, slots = diagram
    up, down, heard, fresh = (
        address(nodes[0]),
        address(nodes[1]),
        address(rows[0]),
        address(rows[1]),
    )
    believed, ends, links = address(beliefs), address(axes), address(edges)
    size, root = axes[-1] * LANES, (nodes.shape[1] - 1) * LANES
    zero, one, moved = splat(0.0), splat(1.0), splat(0.0)
    for batch in range(len(slots)):
        slot, old = shifted(address(slots), batch * size), shifted(address(messages), batch * size)
        for at in range(0, size, LANES):
            for lane in range(LANES):
                heard[at + lane] = believed[slot[at + lane]]
        for at in range(0, root + LANES, LANES):
            store(up, at, zero)
            store(down, at, zero)
        store(down, root, one)
        for node in range(len(leaves)):
            for lane in range(LANES):
                up[node * LANES + lane] = leaves[node, which[batch, lane]]
        for at in range(0, size, LANES):
            store(heard, at, load(heard, at) / load(old, at))
            store(fresh, at, zero)
        for edge in range(0, edges.size, 3):
            above, below, at = links[edge] * LANES, links[edge + 1] * LANES, links[edge + 2] * LANES
            store(up, above, fma(load(heard, at), load(up, below), load(up, above)))
        store(address(totals), batch * LANES, load(up, root))
        if damping == 1.0:
            continue
        for edge in range(edges.size - 3, -1, -3):
            above, below, at = links[edge] * LANES, links[edge + 1] * LANES, links[edge + 2] * LANES
            outer = load(down, above)
            store(down, below, fma(outer, load(heard, at), load(down, below)))
            store(fresh, at, fma(outer, load(up, below), load(fresh, at)))
        share = one / load(up, root)
        for axis in range(len(axes) - 1):
            first, end, scale, norm = ends[axis] * LANES, ends[axis + 1] * LANES, zero, zero
            for at in range(first, end, LANES):
                scale = scale + load(fresh, at)
            scale = one / scale
            for at in range(first, end, LANES):
                out, before, weight = load(fresh, at), load(old, at), load(heard, at)
                new, shift = out * scale, weight * (out * share - before)
                change = maximum(new - before, before - new)
                moved = maximum(moved, maximum(change, maximum(shift, zero - shift)))
                # Minus the damping, or zero for a message that vanishes.
                lasting = zero_below(new, splat(_VANISHING)) * splat(-1 / _VANISHING)
                pull = maximum(lasting, splat(-damping))
                new = maximum(fma(pull, new - before, new), splat(FLOOR))
                store(old, at, new)
                store(heard, at, weight * new)
                norm = fma(weight, new, norm)
            norm = one / norm
            for at in range(first, end, LANES):
                store(heard, at, load(heard, at) * norm)
        for at in range(0, size, LANES):
            for lane in range(LANES):
                believed[slot[at + lane]] = heard[at + lane]
    store(heard, 0, moved)
    largest = 0.0
    for lane in range(LANES):
        largest = max(largest, heard[lane])
    return largest
