"""Finds a state of positive probability: backtracking that keeps every table's zeros in force."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, kernel, subroutine
from pgm.kernels.sites import SiteNetwork, advance

SOLVED, IMPOSSIBLE, UNDECIDED = 0, 1, 2


class Search(NamedTuple):
    """The states still allowed, and the working space of the search.

    Attributes:
        floor: For each table, the log value up to which an entry counts as a zero.
        hard: Which tables have such an entry.
        allowed: One flag for each state of each site.
        trail: The states struck out, in order. Its last entry is their number.
        failures: How often each site was in a table that ran out of entries.
    """

    floor: FloatArray
    hard: BoolArray
    allowed: BoolArray
    supported: BoolArray
    trail: IntArray
    stack: IntArray
    stacked: BoolArray
    digits: IntArray
    failures: IntArray


@inlined
def _strike(search: Search, state: int) -> None:
    search.allowed[state], search.trail[search.trail[-1]] = False, state
    search.trail[-1] += 1


@inlined
def _restore(search: Search, mark: int) -> None:
    while search.trail[-1] > mark:
        search.trail[-1] -= 1
        search.allowed[search.trail[search.trail[-1]]] = True


@subroutine
def _revise(net: SiteNetwork, search: Search, table: int) -> bool:
    """Flag the states that some positive, allowed entry of a table supports. Is there one?"""
    scopes, slot = net.tables.scopes, net.slot
    first, end = scopes.start[table], scopes.start[table + 1]
    at, any_entry = net.tables.base[table], False
    while at >= 0:
        usable = net.tables.values[at] > search.floor[table]
        for entry in range(first, end):
            usable &= search.allowed[slot[scopes.site[entry]] + search.digits[entry - first]]
        if usable:
            any_entry = True
            for entry in range(first, end):
                search.supported[slot[scopes.site[entry]] + search.digits[entry - first]] = True
        at = advance(scopes, net.sizes, table, search.digits, at)
    return any_entry


@subroutine
def _propagate(net: SiteNetwork, search: Search, changed: int) -> bool:
    """Strike out all that a change to one site makes impossible. False at a dead end."""
    scopes, consistent = net.tables.scopes, True
    search.stack[0], height = changed, 1
    while height:
        height -= 1
        site = search.stack[height]
        search.stacked[site] = False
        for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
            table = scopes.owner[scopes.link[link]]
            if not (consistent and search.hard[table]):
                continue
            consistent = _revise(net, search, table)
            for entry in range(scopes.start[table], scopes.start[table + 1]):
                other = scopes.site[entry]
                search.failures[other] += not consistent
                for state in range(net.slot[other], net.slot[other + 1]):
                    if search.allowed[state] and not search.supported[state]:
                        _strike(search, state)
                        if not search.stacked[other]:
                            search.stacked[other], search.stack[height] = True, other
                            height += 1
                    search.supported[state] = False
    return consistent


@borrowing_kernel
def prune(net: SiteNetwork, search: Search, sites: IntArray) -> int:
    """Strike out states that the zeros exclude. Returns a site with none left, or else -1."""
    for site in sites:
        if not _propagate(net, search, site):
            return int(site)
    return -1


@kernel
def solve(
    net: SiteNetwork, search: Search, sites: IntArray, bounds: IntArray, patience: int, codes: Array
) -> IntArray:
    """Search each run of `sites`, a component, trying first the states already in `codes`.

    Returns the outcome of each, which is undecided after `patience` dead ends.
    """
    outcomes = np.zeros(len(bounds) - 1, dtype=np.int64)
    tried, marks = np.zeros(len(sites), dtype=np.int64), np.zeros(len(sites), dtype=np.int64)
    for component in range(len(outcomes)):
        depth, dead_ends, clean = bounds[component], 0, search.trail[-1]
        while bounds[component] <= depth < bounds[component + 1] and dead_ends <= patience:
            site = sites[depth]
            if tried[depth]:
                _restore(search, marks[depth])
                codes[site] = (codes[site] + 1) % net.sizes[site]
            if tried[depth] == net.sizes[site]:
                tried[depth] = 0
                depth -= 1
                continue
            tried[depth] += 1
            marks[depth], chosen = search.trail[-1], net.slot[site] + codes[site]
            if not search.allowed[chosen]:
                continue
            for state in range(net.slot[site], net.slot[site + 1]):
                if state != chosen and search.allowed[state]:
                    _strike(search, state)
            if search.trail[-1] == marks[depth] or _propagate(net, search, site):
                depth += 1
            else:
                dead_ends += 1
        if depth < bounds[component + 1]:
            outcomes[component] = IMPOSSIBLE if depth < bounds[component] else UNDECIDED
        _restore(search, clean)
    return outcomes
