"""Belief propagation in probabilities, over like tables side by side.

A table is held as a decision diagram: a tree over its axes in which equal sub-tables are one node,
and those that are all zero are left out. One pass up and one down then give all its messages.

A belief or a message over two states is held as odds, in the second state's place. That halves
what is fetched and divided.
"""

from typing import Any, NamedTuple

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined
from pgm.kernels.simd import (
    LANES,
    absolute,
    address,
    any_below,
    fma,
    keep_small,
    load,
    maximum,
    shifted,
    splat,
    store,
    zero_below,
)

#: No message falls below `FLOOR`, so each can be divided out of a belief. One that is heading under
#: `_VANISHING` is not damped.
FLOOR, _VANISHING = 1e-40, 1e-30
#: A belief's odds stay between this and its inverse.
LEAST_ODDS = 1e-200
#: A line of the scratch has this many lanes, or else one vector.
WIDTH = 4 * LANES


class Diagram(NamedTuple):
    """Like tables, each in a *lane*. A *row* is one state of one axis.

    The scratch has a line for what each row hears, one for what it is told, then the leaves, and
    then the other nodes. Then come the nodes' derivatives.

    Attributes:
        axes: Axis a has the rows `axes[a]:axes[a + 1]`.
        leaves: (leaves, distinct tables), and `which` has each lane's column.
        products: (products, 3) places in the scratch: two lines to multiply and add to a sum, and
            the line that takes the sum, which is negative if more is to come.
        batches: Bounds of runs of lanes that share no site. Spare lanes repeat the last of their
            run, and so write what that writes.
        slots: (rows, lanes) places in a list of all states.
    """

    axes: IntArray
    leaves: FloatArray
    which: Array
    products: IntArray
    root: int
    batches: IntArray
    slots: Array


@inlined
def _damped(new: Any, old: Any, total: Any, damping: float) -> Any:
    """For one state of two messages that each sum to `total`."""
    # Minus the damping, or zero for a message that vanishes.
    pull = maximum(zero_below(new, total * splat(_VANISHING)) * splat(-1e300), splat(-damping))
    return maximum(fma(pull, new - old, new), total * splat(FLOOR))


@inlined
def _gather(line: Any, values: Any, places: Any, count: int) -> None:
    for lane in range(count):
        line[lane] = values[places[lane]]


@inlined
def _scatter(values: Any, places: Any, vector: Any) -> None:
    for lane in range(LANES):
        values[places[lane]] = vector[lane]


@inlined
def _multiply(space: Any, products: IntArray, is_wide: bool) -> None:
    """Sums stay in registers, one vector or `WIDTH` lanes at a time."""
    steps, a = address(products), splat(0.0)
    b = c = d = a
    for step in range(0, products.size, 3):
        x, y = shifted(space, steps[step]), shifted(space, steps[step + 1])
        a = fma(load(x, 0), load(y, 0), a)
        if is_wide:
            b = fma(load(x, LANES), load(y, LANES), b)
            c = fma(load(x, 2 * LANES), load(y, 2 * LANES), c)
            d = fma(load(x, 3 * LANES), load(y, 3 * LANES), d)
        target = steps[step + 2]
        if target >= 0:
            store(space, target, a)
            if is_wide:
                store(space, target + LANES, b)
                store(space, target + 2 * LANES, c)
                store(space, target + 3 * LANES, d)
            a = b = c = d = splat(0.0)


@borrowing_kernel
def propagate_batches(
    diagram: Diagram,
    messages: FloatArray,
    beliefs: FloatArray,
    scratch: FloatArray,
    totals: FloatArray,
    damping: float,
    iterations: int,
    tol: float,
) -> tuple[int, float]:
    """Renew `messages`, laid out as `slots`, until none moves by more than `tol`.

    Returns the number of iterations, and the largest undamped change in the last, or else the first
    that is above `tol`. With a `damping` of 1 nothing is renewed or held as odds, and `totals`
    takes each table's sum under what it hears.
    """
    keep_small()
    axes, leaves, which, products, root, batches, slots = diagram
    (rows, lanes), width = slots.shape, scratch.shape[1]
    space, believed = address(scratch), address(beliefs)
    zero, one, done, largest = splat(0.0), splat(1.0), 0, 0.0
    while done < iterations and (not done or largest > tol):
        done, moved, measuring = done + 1, zero, True
        for batch in range(len(batches) - 1):
            first, count = batches[batch], batches[batch + 1] - batches[batch]
            sent, listed = shifted(address(messages), first), shifted(address(slots), first)
            for axis in range(len(axes) - 1):
                as_odds = axes[axis + 1] - axes[axis] == 2 and damping < 1.0
                for row in range(axes[axis] + as_odds, axes[axis + 1]):
                    heard, slot = shifted(space, row * width), shifted(listed, row * lanes)
                    _gather(heard, believed, slot, count)
                    for at in range(0, count, LANES):
                        belief, old = load(heard, at), load(sent, row * lanes + at)
                        if as_odds:
                            share = one / (belief + old)
                            store(heard, at - width, old * share)
                            store(heard, at, belief * share)
                        else:
                            store(heard, at, belief / old)
            for leaf in range(len(leaves) if leaves.shape[1] > 1 else 0):
                line, values = shifted(space, (2 * rows + leaf) * width), address(leaves[leaf])
                _gather(line, values, shifted(address(which), first), count)
            _multiply(space, products, count > LANES)
            if damping == 1.0:
                for at in range(0, count, LANES):
                    store(address(totals), first + at, load(space, root + at))
                continue
            for axis in range(len(axes) - 1):
                row, states = axes[axis], axes[axis + 1] - axes[axis]
                heard, fresh = shifted(space, row * width), shifted(space, (rows + row) * width)
                own, slot = shifted(sent, row * lanes), shifted(listed, row * lanes)
                for at in range(0, count if states == 2 else 0, LANES):
                    off, on, old = load(fresh, at), load(fresh, width + at), load(own, lanes + at)
                    total, norm = off + on, one + old
                    without, weight = load(heard, at), load(heard, width + at)
                    if measuring:
                        joint = load(space, root + at) * fma(weight, old, without)
                        most = maximum(one / (total * norm), without * weight / joint)
                        moved = maximum(moved, absolute(on - old * off) * most)
                    off = _damped(off * norm, total, total * norm, damping)
                    on = _damped(on * norm, total * old, total * norm, damping)
                    # The belief is the odds of what was heard, times the message.
                    share = on / (off * without)
                    store(own, lanes + at, share * without)
                    odds = zero - maximum(zero - share * weight, splat(-1 / LEAST_ODDS))
                    store(heard, width + at, maximum(odds, splat(LEAST_ODDS)))
                    _scatter(believed, shifted(slot, lanes + at), shifted(heard, width + at))
                for at in range(0, count if states != 2 else 0, LANES):
                    total = norm = zero
                    for state in range(states):
                        total = total + load(fresh, state * width + at)
                    total, share = one / total, one / load(space, root + at) if measuring else one
                    for state in range(states):
                        out, old = load(fresh, state * width + at), load(own, state * lanes + at)
                        weight, new = load(heard, state * width + at), out * total
                        if measuring:
                            shift = weight * absolute(out * share - old)
                            moved = maximum(moved, maximum(absolute(new - old), shift))
                        new = _damped(new, old, one, damping)
                        store(own, state * lanes + at, new)
                        store(heard, state * width + at, weight * new)
                        norm = fma(weight, new, norm)
                    norm = one / norm
                    for state in range(states):
                        line = shifted(heard, state * width + at)
                        store(line, 0, load(line, 0) * norm)
                        _scatter(believed, shifted(slot, state * lanes + at), line)
            measuring = not any_below(splat(tol), moved, LANES)
        store(space, 0, moved)
        largest = 0.0
        for lane in range(LANES):
            largest = max(largest, space[lane])
    return done, largest
