"""Walks over a flat network: components, colours, blankets, and blocks of bounded width."""

import heapq
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.compiler import inlined, kernel, subroutine
from pgm.kernels.sites import Scopes

#: A site with more factors than this is scored again only when its turn comes.
_HUB = 64


@kernel
def breadth_first(scopes: Scopes, sites: IntArray) -> tuple[IntArray, IntArray]:
    """Each site's component (-1 if `sites` do not reach it), and the factors in order of visit."""
    component = np.full(len(scopes.link_start) - 1, -1)
    queue = np.empty(len(component), dtype=np.int64)
    visits = np.empty(len(scopes.start) - 1, dtype=np.int64)
    seen = np.zeros(len(visits), dtype=np.bool_)
    head = tail = visited = count = 0
    for root in sites:
        if component[root] >= 0:
            continue
        component[root], queue[tail] = count, root
        tail += 1
        while head < tail:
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
        count += 1
    return component, visits[:visited]


@kernel
def colours(scopes: Scopes, sites: IntArray) -> IntArray:
    """A greedy colour for each of `sites`, such that no factor has two of one colour."""
    colour = np.full(len(scopes.link_start) - 1, len(sites))
    taken_for = np.full(len(sites) + 1, -1)
    result = np.zeros(len(sites), dtype=np.int64)
    for number, site in enumerate(sites):
        for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
            factor = scopes.owner[scopes.link[link]]
            for entry in range(scopes.start[factor], scopes.start[factor + 1]):
                taken_for[colour[scopes.site[entry]]] = site
        while taken_for[result[number]] == site:
            result[number] += 1
        colour[site] = result[number]
    return result


@kernel
def blankets(
    scopes: Scopes, sizes: IntArray, sites: IntArray, limit: int, axes: IntArray
) -> IntArray:
    """List in `axes` each site's neighbours and then itself, if their table is within `limit`.

    Returns the length of each list, which is 0 where the table is too large.
    """
    lengths = np.zeros(len(sites), dtype=np.int64)
    listed_for = np.full(len(sizes), -1)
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
    return lengths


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


@kernel
def bounded_elimination(
    scopes: Scopes, sizes: IntArray, sites: IntArray, limit: int, worth: IntArray
) -> tuple[IntArray, IntArray]:
    """Eliminate as many of `sites` as cliques of `limit` entries allow, smallest clique first.

    When no clique fits, the member of least `worth` is left out of the block; with an empty
    `worth`, nothing is. Returns the bounds and members of the cliques, each ending with its own
    site. Members may include sites that were left out later.
    """
    factors = len(scopes.start) - 1
    pending = np.zeros(len(sizes), dtype=np.bool_)
    merged = np.arange(factors + len(sites))
    start = np.zeros(len(sites) + 1, dtype=np.int64)
    axes = np.empty(len(sites) * (int(np.log2(limit)) + 1), dtype=np.int64)
    near, farther = np.empty(len(sites) + 1, dtype=np.int64), np.empty(len(sites), dtype=np.int64)
    heap: list[Any] = [np.int64(0) for _ in range(0)]
    for site in sites:
        pending[site] = True
        heapq.heappush(heap, site)
    done = 0
    while heap:
        key = heapq.heappop(heap)
        site = key & 0xFFFFFFFF
        if not pending[site]:
            continue
        count = _neighbours(scopes, site, pending, merged, start, axes, near)
        entries = _entries(sizes, site, near, count)
        if entries > key >> 32:
            heapq.heappush(heap, entries << 32 | site)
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
            heapq.heappush(heap, key)
            for number in range(count):
                site = near[number] if worth[near[number]] < worth[site] else site
            count = _neighbours(scopes, site, pending, merged, start, axes, near)
        else:
            continue
        pending[site] = False
        for number in range(count):
            other = near[number]
            if scopes.link_start[other + 1] - scopes.link_start[other] <= _HUB:
                reach = _neighbours(scopes, other, pending, merged, start, axes, farther)
                heapq.heappush(heap, _entries(sizes, other, farther, reach) << 32 | other)
    return start[: done + 1], axes[: start[done]]
