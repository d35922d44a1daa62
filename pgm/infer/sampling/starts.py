"""Scattered starting states that every table allows."""

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.errors import UnsupportedError
from pgm.kernels.sampling import consistency
from pgm.kernels.sampling.neighbourhoods import breadth_first
from pgm.kernels.sites import SiteNetwork
from pgm.plan.approximate.grounding import Grounding
from pgm.scopes import bounds

#: The dead ends allowed in each attempt. Each begins with the sites that failed most before.
_PATIENCE = [int(30 * 1.25**attempt) for attempt in range(36)]


def scattered(grounding: Grounding, chains: int, rng: np.random.Generator) -> Array:
    """(chains, sites) states: all first ones, all last ones, and then each of the others in turn.

    Opposite corners keep the chains of an ordered system from settling in one mode by luck. A state
    is used however rare it is. Once all are used, and for a lone chain, states are random.
    """
    sites, free = grounding.sites, np.flatnonzero(grounding.free & (grounding.sites.sizes > 0))
    codes, sizes = np.tile(sites.codes, (chains, 1)), sites.sizes[free]
    between = (sizes - 2).clip(1)
    turn = rng.integers(between)
    for chain in range(1 if chains > 1 else 0, chains):
        unused = np.where(chain == 1, sizes - 1, 1 + (turn + chain) % between)
        codes[chain, free] = np.where((chain < sizes) & (chain > 0), unused, rng.integers(sizes))
    return codes


def make_possible(
    grounding: Grounding,
    net: SiteNetwork,
    lowest: FloatArray,
    sites: BoolArray,
    codes: Array,
    first: IntArray | None = None,
    floors: FloatArray | None = None,
) -> BoolArray:
    """Change `sites` in each row of `codes` until no table is zero.

    `lowest` has each table's least log value, and entries up to its `floors` count as zeros. Sites
    that are `first` are the last to be changed, and with them the search soon gives up. Returns the
    states that the zeros, taken a table at a time, do not exclude.
    """
    floors = np.full(len(lowest), -np.inf) if floors is None else floors
    scopes, hard = net.tables.scopes, lowest <= floors
    bound = np.zeros(len(sites), dtype=bool)
    bound[scopes.site[hard[scopes.owner]]] = True
    pending = np.flatnonzero(bound & sites)
    states, count = int(net.slot[-1]), len(sites)
    if not len(pending):
        return np.ones(states, dtype=bool)
    search = consistency.Search(
        floor=floors,
        hard=hard,
        allowed=np.ones(states, dtype=bool),
        supported=np.zeros(states, dtype=bool),
        trail=np.zeros(states + 1, dtype=np.int64),
        stack=np.empty(count + 1, dtype=np.int64),
        stacked=np.zeros(count, dtype=bool),
        digits=np.zeros(64, dtype=np.int64),
        failures=np.zeros(count, dtype=np.int64),
    )
    dead = consistency.prune(net, search, pending)
    if dead >= 0:
        raise grounding.impossible(dead)
    if first is not None:
        search.failures[first] = 1 << 40
    component = breadth_first(scopes, pending)[0]
    for chain in codes:
        _solve(
            grounding,
            net,
            search,
            pending,
            component,
            chain,
            _PATIENCE if first is None else _PATIENCE[:6],
        )
    return search.allowed


def _solve(
    grounding: Grounding,
    net: SiteNetwork,
    search: consistency.Search,
    pending: IntArray,
    component: IntArray,
    codes: Array,
    attempts: list[int],
) -> None:
    for patience in attempts:
        pending = pending[np.lexsort([-search.failures[pending], component[pending]])]
        counts = np.unique(component[pending], return_counts=True)[1]
        found = consistency.solve(net, search, pending, bounds(counts), patience, codes)
        outcomes = np.repeat(found, counts)
        for site in pending[outcomes == consistency.IMPOSSIBLE][:1]:
            raise grounding.impossible(site)
        pending = pending[outcomes == consistency.UNDECIDED]
        if not len(pending):
            return
    raise UnsupportedError(
        f"No possible state was found around {grounding.sites.label(pending[0])}: the evidence may "
        "be impossible. pgm.JunctionTree can tell; or give pgm.Gibbs a possible `start`."
    )
