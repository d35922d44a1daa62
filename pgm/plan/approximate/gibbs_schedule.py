"""Plans one Gibbs sweep: which sites move together, in what order, and by which kernel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.errors import BudgetError, UnsupportedError
from pgm.kernels.sampling import conditionals, neighbourhoods
from pgm.kernels.sampling.conditionals import GROUP, HEADER, OUTSIDE, Cliques, Workspace
from pgm.kernels.sampling.sweeps import BLOCK, LOOKUP, REAL, REGIONS, SITE, Schedule
from pgm.kernels.sites import SiteNetwork, table_extremes
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.site_scopes import joined
from pgm.scopes import bounds

#: A component with a table whose log values span more than this is drawn whole, if it is narrow.
_COUPLED = 1.5
#: A table that spans more than this, odds of 100 to 1, is kept within some block.
_TIGHT = 4.6
#: Bounds on the entries of all tables that are made once, of one of them, and of one blanket's.
_ALL_ENTRIES, _FIXED_CLIQUE, _BLANKET = 1 << 25, 1 << 18, 1 << 12
#: A block that is eliminated anew in each sweep has cliques of between these many entries.
_MOVING_CLIQUE = 128, 1024
_MAX_BLOCKS = 6
_NOTHING = np.empty(0, dtype=np.int64)


class Block(NamedTuple):
    """Cliques in order of elimination, each ending with its own site."""

    start: IntArray
    axes: IntArray

    @property
    def sites(self) -> IntArray:
        return self.axes[self.start[1:] - 1]

    def restricted(self, keep: BoolArray) -> "Block":
        """Without the sites that `keep` excludes, or their cliques."""
        owner = np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))
        kept = keep[self.axes] & keep[self.sites][owner]
        counts = np.bincount(owner[kept])
        return Block(bounds(counts[counts > 0]), self.axes[kept])


class SweepPlan:
    """The structure of a sweep.

    Args:
        outside: Sites that the caller updates itself, or that are drawn in Gaussian regions.
        blocks: Groups of sites to draw jointly, or None to choose them.
        tabulate: The most entries for one site's conditionals to be listed. With 0 nothing is
            listed in advance, so that the temperature may change from sweep to sweep.
        in_order: Visit single sites by number, not by colour, which lets a processor overlap them.

    Attributes:
        visits: How many times a sweep updates each site.
        lowest, highest: Each table's extreme log values.
        exact: Sites whose draws owe nothing to the chain's past.
    """

    def __init__(
        self,
        grounding: Grounding,
        net: SiteNetwork,
        outside: BoolArray,
        blocks: Sequence[IntArray] | None,
        tabulate: int,
        in_order: bool = False,
    ) -> None:
        self._grounding, self._net, sites = grounding, net, grounding.sites
        self.lowest, self.highest = table_extremes(net)
        mine = grounding.free & ~outside
        plain = mine & (net.sizes > 0) & (np.diff(net.units.scopes.link_start) == 0)
        joinable = mine & sites.needed & (net.sizes > 0) & ~self._share_a_unit()
        self._whole = Block(bounds(_NOTHING), _NOTHING)
        if blocks is None and tabulate:
            self._whole = self._whole_components(plain & sites.needed)
        self.exact = self._mask(self._whole.sites)
        self._covered = self._within(self.exact)
        chosen = (
            self._chosen(joinable & ~self.exact)
            if blocks is None
            else self._given(blocks, joinable)
        )
        self._moving = list(chosen)
        blocked = joined(block.sites for block in (self._whole, *self._moving))
        self.visits = np.bincount(blocked, minlength=len(net.sizes))
        self.blocked = self.visits > 0
        single = mine & ~self.blocked
        self.visits += single
        self._order = self._ordered(single, in_order)
        self._kinds = np.where(net.sizes[self._order] > 0, SITE, REAL)
        self._singles = self._tabulated(plain, tabulate)
        self._fixed = _cliques(net.sizes, [self._whole], self._singles)
        self._cliques = _cliques(net.sizes, self._moving, Block(bounds(_NOTHING), _NOTHING))

    def _mask(self, sites: IntArray) -> BoolArray:
        mask = np.zeros(len(self._net.sizes), dtype=bool)
        mask[sites] = True
        return mask

    def _within(self, sites: BoolArray) -> BoolArray:
        scopes = self._net.tables.scopes
        strays = np.bincount(scopes.owner[~sites[scopes.site]], minlength=len(self.lowest))
        return np.asarray(strays == 0)

    def _joins(self, spread: float) -> BoolArray:
        """The tables that span more than `spread`, and bear on several sites."""
        scopes = self._net.tables.scopes
        wide: BoolArray = self.lowest < self.highest - spread
        if wide.any():
            wide &= np.bincount(scopes.owner[scopes.link], minlength=len(wide)) > 1
        return wide

    def floors(self) -> FloatArray:
        """For each table that ties sites tightly, the log value below which the tie is broken."""
        return np.where(self._joins(_TIGHT), self.highest - _TIGHT, -np.inf)

    def _sites_of(self, tables: BoolArray) -> BoolArray:
        scopes = self._net.tables.scopes
        return self._mask(scopes.site[tables[scopes.owner]])

    def _share_a_unit(self) -> BoolArray:
        scopes = self._net.units.scopes
        entries = scopes.link[self._net.sizes[scopes.site[scopes.link]] > 0]
        crowded = np.bincount(scopes.owner[entries])[scopes.owner[entries]] > 1
        return self._mask(scopes.site[entries[crowded]])

    def _eliminated(self, sites: BoolArray, limit: int, worth: IntArray = _NOTHING) -> Block:
        net, numbers = self._net, np.flatnonzero(sites)
        block = Block(
            *neighbourhoods.bounded_elimination(net.tables.scopes, net.sizes, numbers, limit, worth)
        )
        return block.restricted(self._mask(block.sites))

    def _whole_components(self, plain: BoolArray) -> Block:
        """The coupled components that are narrow enough to be eliminated once and for all."""
        seeds = np.flatnonzero(self._sites_of(self._joins(_COUPLED)) & plain)
        if not len(seeds):
            return self._whole
        component = neighbourhoods.breadth_first(self._net.tables.scopes, seeds)[0]
        candidates = (component >= 0) & ~np.isin(component, component[~plain])
        limit = int(np.clip(_ALL_ENTRIES // max(candidates.sum(), 1), 64, _FIXED_CLIQUE))
        block = self._eliminated(candidates, limit)
        return block.restricted(~np.isin(component, component[~self._mask(block.sites)]))

    def _chosen(self, joinable: BoolArray) -> Iterator[Block]:
        """Overlapping blocks, each aimed at the tight tables that those before it split."""
        scopes, sizes = self._net.tables.scopes, self._net.sizes
        tight = self._joins(_TIGHT) & self._within(joinable)
        if not tight.any():
            return
        largest = (
            2 ** np.bincount(scopes.owner, np.log2(sizes[scopes.site]), len(tight))[tight].max()
        )
        limit = int(np.clip(np.round(largest), *_MOVING_CLIQUE))
        worth = -np.diff(scopes.link_start)
        for _ in range(_MAX_BLOCKS):
            wanted = self._sites_of(tight & ~self._covered)
            near = self._sites_of(~self._within(~wanted)) & joinable
            block = self._eliminated(near, limit, worth + (wanted << 20))
            inside = self._mask(block.sites)
            if not (tight & ~self._covered & self._within(inside)).any():
                return
            self._covered |= self._within(inside)
            worth = worth + ((wanted & ~inside) << 20)
            yield block

    def _given(self, blocks: Sequence[IntArray], joinable: BoolArray) -> Iterator[Block]:
        sites = self._grounding.sites
        for members in blocks:
            wanted = self._mask(members) & self._grounding.free & sites.needed
            for site in np.flatnonzero(wanted & ~joinable)[:1]:
                raise UnsupportedError(
                    f"{sites.label(site)} cannot be in a block: it is not discrete, or is one of "
                    "several hidden parents of a factor that is no table. Take it out of `blocks`."
                )
            block = self._eliminated(wanted, _FIXED_CLIQUE)
            for site in np.flatnonzero(wanted & ~self._mask(block.sites))[:1]:
                raise BudgetError(
                    f"The block with {sites.label(site)} needs a table of more than "
                    f"{_FIXED_CLIQUE} entries. Split it, or use blocks='auto'."
                )
            self._covered |= self._within(wanted)
            yield block

    def _ordered(self, single: BoolArray, in_order: bool) -> IntArray:
        """Sites that bear on the evidence, then the barren ones with parents first."""
        sites = self._grounding.sites
        early, late = np.flatnonzero(single & sites.needed), np.flatnonzero(single & ~sites.needed)
        if not in_order:
            colour = neighbourhoods.colours(self._net.tables.scopes, early)
            early = early[np.argsort(np.where(sites.sizes[early], colour, -1), kind="stable")]
        if len(late):
            rows, columns = np.divmod(late, sites.width)
            late = late[np.lexsort([np.argsort(sites.graph.order)[sites.variable[columns]], rows])]
        return joined([early, late])

    def _tabulated(self, plain: BoolArray, tabulate: int) -> Block:
        net, chosen = self._net, np.flatnonzero(plain[self._order])
        limit = min(tabulate, _BLANKET, max(2 * _ALL_ENTRIES // max(len(chosen), 1), 2))
        sites = self._order[chosen]
        lengths, axes = neighbourhoods.blankets(net.tables.scopes, net.sizes, sites, limit)
        self._kinds[chosen[lengths > 0]] = LOOKUP
        return Block(bounds(lengths[lengths > 0]), axes)

    def workspace(self) -> Workspace:
        widest = max(np.diff(c.offset).max(initial=1) for c in (self._fixed, self._cliques))
        strides, digits = np.zeros((2, 64), dtype=np.int64)
        return Workspace(np.full(len(self._net.sizes), OUTSIDE), strides, digits, np.empty(widest))

    def bind(self, net: SiteNetwork, beta: float, regions: bool) -> Schedule:
        """The sweep for a network of the planned structure, with tables for temperature 1/beta."""
        fixed, whole = self._fixed, len(self._whole.start) - 1
        tables: FloatArray = np.zeros(fixed.offset[-1])
        rest = self._grounding.sites.codes, beta, self.workspace(), tables
        dead = conditionals.eliminate(net, fixed, 0, whole, True, *rest)
        if dead >= 0:
            raise self._grounding.impossible(dead)
        conditionals.eliminate(net, fixed, whole, len(fixed.parent), False, *rest)
        order = joined([np.arange(whole)[::-1], np.arange(whole, len(fixed.parent))])
        program, at = _program(net, fixed, order, conditionals.first_copies(tables, fixed.offset))
        stages, programs, first, end = [(LOOKUP, 0, 0, 0, at[whole])], [program], 0, len(program)
        for block in self._moving:
            last = first + len(block.start) - 1
            order = np.arange(first, last)[::-1].copy()
            programs.append(_program(net, self._cliques, order, self._cliques.offset)[0])
            stages.append((BLOCK, first, last, end, end + len(programs[-1])))
            first, end = last, end + len(programs[-1])
        all_stages = np.concatenate([np.array(stages), self._single_stages(at[whole:], regions)])
        return Schedule(all_stages, self._order, joined(programs, np.uint32), tables, self._cliques)

    def _single_stages(self, lookups: IntArray, regions: bool) -> IntArray:
        """A stage for each run of discrete sites of one kind, and for each real vector.

        Gaussian regions follow their switches, and come before the barren sites that read them.
        """
        sites, kinds = self._grounding.sites, self._kinds
        rows, columns = np.divmod(self._order, sites.width)
        runs = np.where(kinds == REAL, rows * sites.width + sites.variable[columns], -1 - kinds)
        needed = sites.needed[self._order]
        first = np.flatnonzero(np.diff(runs, prepend=-9) | np.diff(needed, prepend=True))
        ends = joined([first, np.array([len(runs)])])
        at = lookups[bounds(kinds == LOOKUP)[ends]]
        stages = np.column_stack([kinds[first], first, ends[1:], at[:-1], at[1:]])
        return (
            np.insert(stages, needed[first].sum(), [REGIONS, 0, 0, 0, 0], axis=0)
            if regions
            else stages
        )


def _cliques(sizes: IntArray, blocks: Sequence[Block], singles: Block) -> Cliques:
    parents, done = [], 0
    for block in blocks:
        count = len(block.start) - 1
        if count:
            number = np.empty(len(sizes), dtype=np.int64)
            number[block.sites] = np.arange(count)
            later = number[block.axes]
            later[block.start[1:] - 1] = count
            parent = np.minimum.reduceat(later, block.start[:-1])
            parents.append(np.where(parent < count, parent + done, -1))
            done += count
    every = [*blocks, singles]
    start = bounds(joined(np.diff(block.start) for block in every))
    axes = joined(block.axes for block in every)
    entries = np.multiply.reduceat(sizes[axes], start[:-1]) if len(axes) else _NOTHING
    parent = joined([*parents, np.full(len(singles.start) - 1, -1)])
    return Cliques(start, axes, parent, bounds(entries))


def _program(
    net: SiteNetwork, cliques: Cliques, order: IntArray, tables: IntArray
) -> tuple[Array, IntArray]:
    groups = np.maximum(1, -((1 - np.diff(cliques.start)[order]) // GROUP))
    starts = bounds(HEADER + 2 * GROUP * groups)
    program = np.zeros(starts[-1], dtype=np.uint32)
    conditionals.assemble(net, cliques, order, tables, starts, program)
    return program, starts
