"""Walks over a flat network: components, colours, blankets, and blocks of bounded width."""

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.sites import Index, Scopes

#: A site with more factors than this is scored again only when its turn comes.
_HUB = 64
#: More entries than any clique is counted to have.
_ABSENT = (1 << 30) + 1


def breadth_first(scopes: Scopes, sites: IntArray) -> tuple[IntArray, IntArray, int]:
    """Each site's component, the factors in order of visit, and the most steps from a root.

    The component is -1 where `sites` do not reach.
    """
    component, factors = np.full(len(scopes.link_start) - 1, -1), len(scopes.start) - 1
    visits, seen = np.empty(factors, dtype=np.int64), np.zeros(factors, dtype=bool)
    depth = _breadth_first(scopes, sites, component, np.empty_like(component), visits, seen)
    return component, visits[: seen.sum()], depth


@borrowing_kernel
def _breadth_first(
    scopes: Scopes,
    sites: IntArray,
    component: IntArray,
    queue: IntArray,
    visits: IntArray,
    seen: BoolArray,
) -> int:
    head = tail = visited = count = deepest = 0
    for root in sites:
        if component[root] >= 0:
            continue
        component[root], queue[tail] = count, root
        tail += 1
        depth, level_end = 0, tail
        while head < tail:
            if head == level_end:
                depth, level_end = depth + 1, tail
            for link in range(scopes.link_start[queue[head]], scopes.link_start[queue[head] + 1]):
                factor = scopes.owner[scopes.link[link]]
                if seen[factor]:
                    continue
                seen[factor], visits[visited] = True, factor
                visited += 1
                for entry in range(scopes.start[factor], scopes.start[factor + 1]):
                    if component[scopes.site[entry]] < 0:
                        component[scopes.site[entry]], queue[tail] = count, scopes.site[entry]
                        tail += 1
            head += 1
        count, deepest = count + 1, max(deepest, depth)
    return deepest


def colours(scopes: Scopes, sites: IntArray) -> IntArray:
    """A greedy colour for each of `sites`, such that no factor has two of one colour."""
    colour = np.full(len(scopes.link_start) - 1, len(sites))
    if len(sites):
        _colour(scopes, sites, colour, np.full(len(sites) + 1, -1))
    return colour[sites]


@borrowing_kernel
def _colour(scopes: Scopes, sites: IntArray, colour: IntArray, taken_for: IntArray) -> None:
    for site in sites:
        for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
            factor = scopes.owner[scopes.link[link]]
            for entry in range(scopes.start[factor], scopes.start[factor + 1]):
                taken_for[colour[scopes.site[entry]]] = site
        colour[site] = 0
        while taken_for[colour[site]] == site:
            colour[site] += 1


def blankets(
    scopes: Scopes, sizes: IntArray, sites: IntArray, limit: int
) -> tuple[IntArray, IntArray]:
    """The lengths and members of lists of each site's neighbours and then itself.

    A length is 0 where their table would have more than `limit` entries.
    """
    lengths = np.zeros(len(sites), dtype=np.int64)
    axes = np.empty((len(sites) + 1) * (limit.bit_length() + 1), dtype=np.int64)
    if len(sites):
        _blankets(scopes, sizes, sites, limit, np.full(len(sizes), -1), lengths, axes)
    return lengths, axes[: lengths.sum()]


@borrowing_kernel
def _blankets(
    scopes: Scopes,
    sizes: IntArray,
    sites: IntArray,
    limit: int,
    listed_for: IntArray,
    lengths: IntArray,
    axes: IntArray,
) -> None:
    used = 0
    for number, site in enumerate(sites):
        listed_for[site], entries, end = site, sizes[site], used
        for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
            factor = scopes.owner[scopes.link[link]]
            for entry in range(scopes.start[factor], scopes.start[factor + 1]):
                other = scopes.site[entry]
                if listed_for[other] != site and entries <= limit:
                    listed_for[other], axes[end] = site, other
                    entries *= sizes[other]
                    end += 1
        if entries <= limit:
            axes[end] = site
            lengths[number], used = end + 1 - used, end + 1


@inlined
def _absorber(merged: IntArray, factor: int) -> int:
    while merged[factor] != factor:
        merged[factor] = merged[merged[factor]]
        factor = merged[factor]
    return factor


@subroutine
def _neighbours(
    scopes: Scopes,
    site: int,
    pending: BoolArray,
    merged: IntArray,
    start: IntArray,
    axes: IntArray,
    out: IntArray,
) -> int:
    """List the pending sites that share a factor or a message with `site`; returns how many."""
    factors, count = len(scopes.start) - 1, 0
    pending[site] = False
    for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
        factor = _absorber(merged, scopes.owner[scopes.link[link]])
        if factor < factors:
            members, first, end = scopes.site, scopes.start[factor], scopes.start[factor + 1]
        else:
            members, first, end = axes, start[factor - factors], start[factor - factors + 1]
        for entry in range(first, end):
            if pending[members[entry]]:
                pending[members[entry]], out[count] = False, members[entry]
                count += 1
    pending[site] = True
    for number in range(count):
        pending[out[number]] = True
    return count


@inlined
def _entries(sizes: IntArray, site: int, others: IntArray, count: int) -> int:
    entries: int = sizes[site]
    for number in range(count):
        entries = min(entries * sizes[others[number]], 1 << 30)
    return entries


@subroutine
def _enqueue(tournament: IntArray, site: int, entries: Index) -> None:
    """Set a site's place in a tournament tree, whose node 1 then has the least key of all."""
    node = len(tournament) // 2 + site
    tournament[node] = entries << 32 | site
    while node > 1:
        node >>= 1
        tournament[node] = min(tournament[2 * node], tournament[2 * node + 1])


def bounded_elimination(
    scopes: Scopes, sizes: IntArray, sites: IntArray, limit: int, worth: IntArray
) -> tuple[IntArray, IntArray]:
    """Eliminate as many of `sites` as cliques of `limit` entries allow, smallest clique first.

    When no clique fits, the member of least `worth` is left out of the block; with an empty
    `worth`, nothing is. Returns the bounds and members of the cliques, each ending with its own
    site. Members may include sites that were left out later.
    """
    pending, start = np.zeros(len(sizes), dtype=bool), np.zeros(len(sites) + 1, dtype=np.int64)
    pending[sites] = True
    merged = np.arange(len(scopes.start) - 1 + len(sites))
    axes = np.empty(len(sites) * limit.bit_length(), dtype=np.int64)
    near, farther = np.empty((2, len(sites) + 1), dtype=np.int64)
    tournament = np.full(2 * len(sizes) + 2, _ABSENT << 32)
    space = pending, merged, tournament, near, farther
    done = _eliminate(scopes, sizes, limit, worth, *space, start, axes)
    return start[: done + 1], axes[: start[done]]


@borrowing_kernel
def _eliminate(
    scopes: Scopes,
    sizes: IntArray,
    limit: int,
    worth: IntArray,
    pending: BoolArray,
    merged: IntArray,
    tournament: IntArray,
    near: IntArray,
    farther: IntArray,
    start: IntArray,
    axes: IntArray,
) -> int:
    factors, done = len(scopes.start) - 1, 0
    for site in range(len(sizes)):
        if pending[site]:
            _enqueue(tournament, site, sizes[site])
    while tournament[1] >> 32 < _ABSENT:
        site = tournament[1] & 0xFFFFFFFF
        count = _neighbours(scopes, site, pending, merged, start, axes, near)
        entries = _entries(sizes, site, near, count)
        if entries > tournament[1] >> 32:
            _enqueue(tournament, site, entries)
            continue
        if entries <= limit:
            near[count] = site
            for number in range(count + 1):
                axes[start[done] + number] = near[number]
            for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
                merged[_absorber(merged, scopes.owner[scopes.link[link]])] = factors + done
            start[done + 1] = start[done] + count + 1
            done += 1
        elif len(worth):
            for number in range(count):
                site = near[number] if worth[near[number]] < worth[site] else site
            count = _neighbours(scopes, site, pending, merged, start, axes, near)
        else:
            count = 0
        pending[site] = entries > limit and not len(worth)
        _enqueue(tournament, site, np.int64(_ABSENT))
        for number in range(count):
            other = near[number]
            if scopes.link_start[other + 1] - scopes.link_start[other] <= _HUB:
                reach = _neighbours(scopes, other, pending, merged, start, axes, farther)
                _enqueue(tournament, other, _entries(sizes, other, farther, reach))
    return done
