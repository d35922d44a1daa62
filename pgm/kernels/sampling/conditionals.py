"""Tables of conditional probabilities: made by elimination, and sampled by look-up.

One site with its blanket is a block of one clique, so blocked and single-site updates share this
code. Tables that depend on nothing outside their own axes are made once.
"""

from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.sites import Flag, Index, SiteNetwork

OUTSIDE, _ELIMINATED = -1, -2
#: A look-up is [site, states, slot, table, length], then (site, stride) pairs in groups of four.
HEADER, GROUP = 5, 4
_FITS_IN_CACHE = 1 << 11
#: The increment of the SplitMix64 generator, whose whole state is one counter.
TICK = np.uint64(0x9E3779B97F4A7C15)


class Cliques(NamedTuple):
    """Clique c has the sites `axes[start[c]:start[c + 1]]`, its own last.

    Its row-major table is at `offset[c]`, and its message goes to `parent[c]`, or nowhere if -1.
    """

    start: IntArray
    axes: IntArray
    parent: IntArray
    offset: IntArray


class Workspace(NamedTuple):
    """`axis` has an entry for each site, all `OUTSIDE` between calls; the rest are scratch."""

    axis: IntArray
    strides: IntArray
    digits: IntArray
    message: FloatArray


@inlined
def uniform(counter: Any) -> float:
    """The number in [0, 1) that belongs to a state of the generator."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@inlined
def exponentiate(values: FloatArray, first: int, end: int) -> float:
    """Turn a run of log weights into probabilities; returns the log of their total."""
    top, total = -np.inf, 0.0
    for at in range(first, end):
        top = max(top, values[at])
    for at in range(first, end):
        values[at] = 1.0 if values[at] == top else np.exp(values[at] - top)
        total += values[at]
    for at in range(first, end):
        values[at] /= total
    return float(top + np.log(total))


@inlined
def _add(
    sizes: IntArray,
    cliques: Cliques,
    clique: int,
    source: FloatArray,
    at: int,
    scale: float,
    space: Workspace,
    out: FloatArray,
) -> None:
    """Add to a clique's table an array that is laid over it by `space.strides`, and clear those."""
    first = cliques.start[clique]
    last = cliques.start[clique + 1] - first - 1
    states, step = sizes[cliques.axes[first + last]], space.strides[last]
    row = cliques.offset[clique]
    while row < cliques.offset[clique + 1]:
        for state in range(states):
            out[np.uint64(row + state)] += scale * source[np.uint64(at + state * step)]
        row += states
        axis = last - 1
        while axis >= 0 and space.digits[axis] == sizes[cliques.axes[first + axis]] - 1:
            at -= space.strides[axis] * space.digits[axis]
            space.digits[axis] = 0
            axis -= 1
        if axis >= 0:
            space.digits[axis] += 1
            at += space.strides[axis]
    for axis in range(last + 1):
        space.strides[axis] = 0


@borrowing_kernel
def eliminate(
    net: SiteNetwork,
    cliques: Cliques,
    first: int,
    end: int,
    together: Flag,
    codes: Array,
    beta: float,
    space: Workspace,
    out: FloatArray,
) -> int:
    """Turn cliques' tables, which hold any extra log weights, into p(own site | other axes).

    The cliques form one block if `together`, and else one each. Sites outside the block are as in
    `codes`. Returns a site of a block that has no possible state, or else -1.
    """
    scopes, sizes, impossible = net.tables.scopes, net.sizes, -1
    for clique in range(first, end):
        low, high = cliques.start[clique], cliques.start[clique + 1]
        site = cliques.axes[high - 1]
        for axis in range(low, high):
            space.axis[cliques.axes[axis]] = axis - low
        for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
            table = scopes.owner[scopes.link[link]]
            at, unspent = net.tables.base[table], True
            for entry in range(scopes.start[table], scopes.start[table + 1]):
                unspent &= space.axis[scopes.site[entry]] != _ELIMINATED
            if not unspent:
                continue
            for entry in range(scopes.start[table], scopes.start[table + 1]):
                if space.axis[scopes.site[entry]] == OUTSIDE:
                    at += scopes.stride[entry] * codes[scopes.site[entry]]
                else:
                    space.strides[space.axis[scopes.site[entry]]] = scopes.stride[entry]
            _add(sizes, cliques, clique, net.tables.values, at, beta, space, out)
        for row in range((cliques.offset[clique + 1] - cliques.offset[clique]) // sizes[site]):
            at = cliques.offset[clique] + row * sizes[site]
            space.message[row] = exponentiate(out, at, at + sizes[site])
        for axis in range(low, high):
            space.axis[cliques.axes[axis]] = OUTSIDE
        space.axis[site] = _ELIMINATED if together else OUTSIDE
        parent, stride = cliques.parent[clique], 1
        if parent >= 0:
            for axis in range(high - 2, low - 1, -1):
                for theirs in range(cliques.start[parent], cliques.start[parent + 1]):
                    if cliques.axes[theirs] == cliques.axes[axis]:
                        space.strides[theirs - cliques.start[parent]] = stride
                stride *= sizes[cliques.axes[axis]]
            _add(sizes, cliques, parent, space.message, 0, 1.0, space, out)
        elif high - low == 1 and space.message[0] == -np.inf:
            impossible = site
    for clique in range(first, end):
        space.axis[cliques.axes[cliques.start[clique + 1] - 1]] = OUTSIDE
    return impossible


def first_copies(values: FloatArray, offset: IntArray) -> IntArray:
    """For each table, the offset of an earlier equal one if any is found, which spares cache."""
    copies = offset[:-1].copy()
    if len(values) > _FITS_IN_CACHE:
        _find_copies(values.view(np.uint64), offset, np.full(1024, -1), copies)
    return copies


@borrowing_kernel
def _find_copies(bits: Array, offset: IntArray, recent: IntArray, copies: IntArray) -> None:
    for table in range(len(copies)):
        digest, length = np.uint64(0), offset[table + 1] - offset[table]
        for at in range(offset[table], offset[table + 1]):
            digest = ((digest >> np.uint64(29)) ^ digest ^ bits[at]) * TICK
        bucket = digest >> np.uint64(54)
        equal = recent[bucket] >= 0
        for at in range(length):
            equal = equal and bits[recent[bucket] + at] == bits[offset[table] + at]
        if equal:
            copies[table] = recent[bucket]
        recent[bucket] = copies[table]


@borrowing_kernel
def assemble(
    net: SiteNetwork,
    cliques: Cliques,
    order: IntArray,
    tables: IntArray,
    starts: IntArray,
    out: Array,
) -> None:
    """Write into zeroed `out`, at `starts`, a look-up for each clique in `order`."""
    for step, clique in enumerate(order):
        last, at = cliques.start[clique + 1] - 1, starts[step]
        site = cliques.axes[last]
        out[at], out[at + 1], out[at + 2] = site, net.sizes[site], net.slot[site]
        out[at + 3], out[at + 4] = tables[clique], starts[step + 1] - at
        stride, at = net.sizes[site], at + HEADER
        for axis in range(last - 1, cliques.start[clique] - 1, -1):
            out[at], out[at + 1] = cliques.axes[axis], stride
            stride, at = stride * net.sizes[cliques.axes[axis]], at + 2


@inlined
def _four_terms(program: Array, at: Any, codes: Array) -> Any:
    return (
        codes[program[at]] * program[at + np.uint64(1)]
        + codes[program[at + np.uint64(2)]] * program[at + np.uint64(3)]
        + codes[program[at + np.uint64(4)]] * program[at + np.uint64(5)]
        + codes[program[at + np.uint64(6)]] * program[at + np.uint64(7)]
    )


@subroutine
def look_up(
    program: Array,
    first: Index,
    end: int,
    tables: FloatArray,
    codes: Array,
    sums: FloatArray,
    generator: Array,
) -> None:
    """Draw sites from their conditionals, and add those to `sums`, but for a first state of two.

    Indices are unsigned, which spares a test for negative ones at each access.
    """
    one, counter, at = np.uint64(1), generator[0], np.uint64(first)
    while at < np.uint64(end):
        states, slot = program[at + one], program[at + np.uint64(2)]
        row = program[at + np.uint64(3)] + _four_terms(program, at + np.uint64(HEADER), codes)
        following, more = at + program[at + np.uint64(4)], at + np.uint64(HEADER + 2 * GROUP)
        while more < following:
            row += _four_terms(program, more, codes)
            more += np.uint64(2 * GROUP)
        counter += TICK
        threshold = uniform(counter)
        if states == 2:
            sums[slot + one] += tables[row + one]
            codes[program[at]] = threshold < tables[row + one]
        else:
            drawn, state = 0, np.uint64(0)
            while state < states:
                drawn += threshold >= 0.0
                threshold -= tables[row + state]
                sums[slot + state] += tables[row + state]
                state += one
            codes[program[at]] = drawn - 1
        at = following
    generator[0] = counter
