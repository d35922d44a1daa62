"""Plans which real sites are drawn together, and which discrete ones move with them.

Given a tight real child, a switch cannot leave its state. So it moves with the child integrated
out. A *component* is a connected set of hidden linear-Gaussian vectors, and its *switches* are the
hidden discrete sites of their units.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.sampling import neighbourhoods
from pgm.kernels.sampling.gaussian import Regions, collapse, triangle_for
from pgm.kernels.sites import REAL_CHILD, Scopes, SiteNetwork
from pgm.plan.approximate.incidence import Incidence, chosen, counts_of, incidence, rows_of
from pgm.plan.approximate.site_scopes import linked_scopes, plain_scopes, with_tables
from pgm.plan.approximate.sites import Sites
from pgm.scopes import bounds, ranges

#: Bounds on the entries of the table of one component's switches, and of all such tables.
_TABLE, _ALL_TABLES = 1 << 16, 1 << 23
#: The most vectors that meet in one step of an elimination.
_WIDTH = 24
#: In one sweep, a component is integrated out as often as makes about this many vectors.
_VECTORS_PER_SWEEP = 256
#: A switch takes its descendants along to this depth, if their units are within so many times all.
_DEPTH, _GROWTH = 4, 16


class GaussianBlocks:
    """Regions of three kinds, in this order.

    1. A component whose switches have at most `tabulate` joint states is integrated out once, to a
       table over them. It is drawn after them.
    2. Each switch of any other moves in every sweep with its own nearest descendants.
    3. Those components are drawn whole, and take a few of their switches along in turn.

    Args:
        mine: The sites that may be moved.

    Attributes:
        drawn: The real sites that lie in a component which is drawn whole.
    """

    def __init__(self, sites: Sites, net: SiteNetwork, mine: BoolArray, tabulate: int) -> None:
        self._sites, scopes = sites, net.units.scopes
        real = np.flatnonzero(mine & sites.needed & (sites.sizes == 0))
        _, starts, vector = np.unique(sites.head(real), return_index=True, return_inverse=True)
        self._real, self._bounds = real, np.append(starts, len(real))
        unit, site = scopes.owner[scopes.link], scopes.site[scopes.link]
        every = incidence(unit, site, (len(net.units.base), len(mine)))
        of_site = incidence(real, vector, (len(mine), len(starts)))
        self._vectors = every @ of_site
        self._switches = every @ chosen(mine & (sites.sizes > 0))
        own = net.units.role[scopes.link] == REAL_CHILD
        self._children = incidence(unit[own], site[own], every.shape) @ of_site

        whole = self._components()
        units = whole @ self._vectors.T
        switches = units @ self._switches
        states = switches @ np.log2(sites.sizes.clip(1))
        # Sites that others update make the integral change from sweep to sweep.
        foreign = units @ (every @ ~mine)
        lone = (counts_of(whole) == 1) & (states == 0)
        narrow = ~lone & self._eliminated(whole)[2]
        limit = min(tabulate, _TABLE, _ALL_TABLES // len(states))
        listed = narrow & ~foreign & (states > 0) & (states <= np.log2(max(limit, 1)) + 1e-9)
        rest = narrow & ~listed
        self._listed, self._spent = int(listed.sum()), units[listed].indices
        near, movers = self._neighbourhoods()
        turns = np.minimum(
            counts_of(switches[rest]), -(-_VECTORS_PER_SWEEP // counts_of(whole[rest]))
        )
        self.regions = self._laid_out(
            sparse.vstack([whole[listed], near, whole[rest]], format="csr"),
            sparse.vstack([switches[listed], movers, switches[rest]], format="csr"),
            np.concatenate([np.repeat([0, 1], [self._listed, near.shape[0]]), turns]),
        )
        self.drawn: BoolArray = of_site @ (whole.T @ narrow)

    def _components(self) -> Incidence:
        count = self._vectors.shape[1]
        links = sparse.bmat([[None, self._vectors.T], [self._vectors, None]])
        labels = np.unique(connected_components(links)[1][:count], return_inverse=True)[1]
        return incidence(labels, np.arange(count), (labels.max() + 1, count))

    def _neighbourhoods(self) -> tuple[Incidence, Incidence]:
        """The vectors and the one switch of each region of the second kind."""
        switches, vectors = self._switches, self._vectors
        unspent = counts_of(vectors) > 0
        unspent[self._spent] = False
        units = (chosen(unspent) @ switches).T.tocsr()
        movers = np.flatnonzero(counts_of(units))
        units = units[movers]
        # Under an observed child, its inputs stand in; but not those that many others share.
        degrees = counts_of(vectors.T.tocsr())
        inputs = chosen(counts_of(self._children) == 0) @ vectors @ chosen(degrees <= _GROWTH)
        near = units @ (self._children + inputs)
        unswitched = chosen(counts_of(switches) == 0) @ self._children
        for _ in range(_DEPTH - 1):
            if (near @ degrees).sum() > _GROWTH * len(unspent):
                break
            farther = near + near @ vectors.T @ unswitched
            near = farther if (farther @ degrees).sum() <= _GROWTH * len(unspent) else near
        kept = counts_of(near) > 0
        if (near @ degrees).sum() > _GROWTH * len(unspent):
            kept &= near @ degrees <= _GROWTH
        kept[kept] = self._eliminated(near[kept])[2]
        count = int(kept.sum())
        return near[kept], incidence(np.arange(count), movers[kept], (count, switches.shape[1]))

    def _units(self, members: Incidence) -> tuple[Incidence, IntArray, IntArray]:
        """The regions' units, and which of them meets which member, by positions in `indices`."""
        members.sort_indices()
        units, (regions, vectors) = members @ self._vectors.T, members.shape
        keys = np.append(rows_of(members) * vectors + members.indices, regions * vectors)
        scopes = self._vectors[units.indices]
        factor = rows_of(scopes)
        wanted = rows_of(units)[factor] * vectors + scopes.indices
        at = np.searchsorted(keys, wanted)
        return units, factor[keys[at] == wanted], at[keys[at] == wanted]

    def _eliminated(self, members: Incidence) -> tuple[IntArray, IntArray, BoolArray]:
        """The bounds and members of cliques, and which regions are narrow enough.

        A member is a position in `members.indices`, and each clique ends with its own.
        """
        owner, (units, factor, at) = rows_of(members), self._units(members)
        counts = np.bincount(factor, minlength=units.nnz)
        start, axes = neighbourhoods.bounded_elimination(
            plain_scopes(len(owner), counts, at),
            np.full(len(owner), 2),
            np.arange(len(owner)),
            1 << _WIDTH,
            np.empty(0, dtype=np.int64),
        )
        done = np.bincount(owner[axes[start[1:] - 1]], minlength=members.shape[0])
        return start, axes, done == counts_of(members)

    def _laid_out(self, members: Incidence, switches: Incidence, turns: IntArray) -> Regions:
        start, axes, _ = self._eliminated(members)
        owner, own = rows_of(members), axes[start[1:] - 1]
        order = np.argsort(owner[own], kind="stable")
        nodes, widths = own[order], np.diff(self._bounds)[members.indices]
        columns = bounds(widths[nodes])
        first = columns[members.indptr]
        column_of = np.empty(len(nodes), dtype=np.int64)
        column_of[nodes] = columns[:-1] - first[owner[nodes]]
        # Reversed, a clique begins with its own vector, so its entries' rows share one pattern.
        backwards = axes[::-1]
        pattern = ranges(column_of[backwards], widths[backwards])
        edges = bounds(widths[backwards])[len(axes) - start]
        low = ranges(edges[1:][order], widths[nodes])
        high = np.repeat(edges[:-1][order], widths[nodes])
        offset = bounds(high - low)[:-1]
        offset -= np.repeat(offset[first[:-1]], np.diff(first))
        # Rows are absorbed by their first column, so that none travels far.
        units, factor, at = self._units(members)
        leading = np.full(units.nnz, len(low))
        np.minimum.at(leading, factor, column_of[at])
        unit = units.indices[np.lexsort([leading, rows_of(units)])]
        site = self._real[ranges(self._bounds[members.indices[nodes]], widths[nodes])]
        parts = [first, site, low, high, offset, pattern, units.indptr, unit]
        parts += [switches.indptr, switches.indices, turns]
        return Regions(*(np.ascontiguousarray(part, dtype=np.int64) for part in parts))

    @cached_property
    def _tables(self) -> tuple[Scopes, IntArray]:
        """The scopes of the listed components' tables, and their bounds."""
        start = self.regions.switch_start[: self._listed + 1]
        site, counts = self.regions.switch[: start[-1]], np.diff(start)
        sizes, stride = self._sites.sizes[site], np.ones(len(site), dtype=np.int64)
        for back in range(2, counts.max() + 1):
            at = start[1:][counts >= back] - back
            stride[at] = stride[at + 1] * sizes[at + 1]
        scopes = plain_scopes(len(self._sites.sizes), counts, site)._replace(stride=stride)
        return scopes, bounds((stride * sizes)[start[:-1]])

    def collapsed(self, net: SiteNetwork, beta: float) -> SiteNetwork:
        """The network in which switches see the listed components' tables, not their units."""
        if not self._listed:
            return net
        (scopes, ends), sites, units = self._tables, self._sites, net.units.scopes
        values, given = np.empty(ends[-1]), (sites.codes.copy(), sites.reals)
        rest = *given, beta, triangle_for(self.regions, net), values
        collapse(net.units, net.sizes, self.regions, self._listed, *rest)
        linked = np.zeros(len(units.site), dtype=bool)
        linked[units.link] = True
        linked &= ~np.isin(units.owner, self._spent)
        kept = linked_scopes(len(net.sizes), np.diff(units.start), units.site, units.stride, linked)
        cases = sites.case_of(scopes.site[scopes.start[:-1]])
        net = with_tables(net, scopes, ends[:-1], cases, values)
        return net._replace(units=net.units._replace(scopes=kept))
