"""Belief propagation over a flat network of tables, in log space."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined
from pgm.kernels.sampling.conditionals import exponentiate
from pgm.kernels.sites import SiteNetwork, advance


class Messages(NamedTuple):
    """Log messages from tables to sites, each at `start[entry]`, and their `totals` by state.

    A state that any message excludes stays excluded, which is sound, so totals never subtract an
    infinity. `joint` and `fresh` are scratch.
    """

    start: IntArray
    values: FloatArray
    totals: FloatArray
    joint: FloatArray
    fresh: FloatArray
    digits: IntArray


@inlined
def _joint(net: SiteNetwork, messages: Messages, table: int) -> int:
    """List in `joint` a table's log values plus what its sites hear from elsewhere."""
    scopes, digits = net.tables.scopes, messages.digits
    at, first, count = net.tables.base[table], scopes.start[table], 0
    while at >= 0:
        value = net.tables.values[at]
        for entry in range(first, scopes.start[table + 1]):
            total = messages.totals[net.slot[scopes.site[entry]] + digits[entry - first]]
            own = messages.values[messages.start[entry] + digits[entry - first]]
            value += total - own if total > -np.inf else total
        messages.joint[count] = value
        count += 1
        at = advance(scopes, net.sizes, table, digits, at)
    return count


@borrowing_kernel
def propagate(net: SiteNetwork, messages: Messages, order: IntArray, damping: float) -> float:
    """Renew the messages of each table in `order`; returns the largest undamped change.

    A change is that of the probabilities in a message, or in its site's belief.
    """
    scopes, joint, fresh, largest = net.tables.scopes, messages.joint, messages.fresh, 0.0
    for table in order:
        count = _joint(net, messages, table)
        inner = count
        for entry in range(scopes.start[table], scopes.start[table + 1]):
            states, slot = net.sizes[scopes.site[entry]], net.slot[scopes.site[entry]]
            inner, at, highest = inner // states, messages.start[entry], -np.inf
            for state in range(states):
                top, total = -np.inf, 0.0
                for run in range(state * inner, count, states * inner):
                    for index in range(run, run + inner):
                        top = max(top, joint[index])
                for run in range(state * inner, count, states * inner):
                    for index in range(run, run + inner):
                        total += 1.0 if joint[index] == top else np.exp(joint[index] - top)
                belief, old = top + np.log(total), messages.totals[slot + state]
                message = belief - old + messages.values[at + state] if top > -np.inf else top
                fresh[state] = fresh[states + state] = message
                fresh[2 * states + state] = messages.values[at + state]
                fresh[3 * states + state], fresh[4 * states + state] = belief, old
                highest = max(highest, message)
            for part in range(1, 5):
                exponentiate(fresh, part * states, (part + 1) * states)
            for state in range(states):
                for part in (1, 3):
                    moved = fresh[part * states + state] - fresh[(part + 1) * states + state]
                    largest = max(largest, abs(moved))
                step = -np.inf
                if fresh[state] > -np.inf:
                    step = (1 - damping) * (fresh[state] - highest - messages.values[at + state])
                messages.values[at + state] += step
                messages.totals[slot + state] += step
    return largest


@borrowing_kernel
def table_beliefs(
    net: SiteNetwork, messages: Messages, weights: FloatArray, counts: FloatArray, out: FloatArray
) -> None:
    """Add each table's E[log value] + entropy to `out`, and its weighted belief to `counts`."""
    for table, case in enumerate(net.tables.case):
        exponentiate(messages.joint, 0, _joint(net, messages, table))
        at, index = net.tables.base[table], 0
        while at >= 0:
            belief = messages.joint[index]
            if belief > 0:
                out[case] += belief * (net.tables.values[at] - np.log(belief))
            counts[at] += weights[case] * belief
            at, index = advance(net.tables.scopes, net.sizes, table, messages.digits, at), index + 1
