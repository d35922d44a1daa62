"""Plans belief propagation over like tables side by side, each as a decision diagram."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.sampling.neighbourhoods import colours
from pgm.kernels.sites import SiteNetwork
from pgm.kernels.variational.diagrams import Diagram
from pgm.plan.approximate.grounding import joined, linked_scopes
from pgm.scopes import bounds, ranges

#: A batch has at most this many tables, and about this many nodes in all, to stay in cache.
_LANES, _NODES = 128, 1 << 14


class Compiled(NamedTuple):
    """Tables of one shape, in the order of their diagram's batches.

    Attributes:
        tops: The log of what each table was divided by.
        entries, states: For each message value, its entry of the scopes, and its state there.
    """

    diagram: Diagram
    tables: IntArray
    tops: FloatArray
    entries: IntArray
    states: IntArray


class LikeTables:
    """The tables over one shape of hidden sites, coloured so that like ones share no site."""

    def __init__(self, net: SiteNetwork, tables: IntArray, shape: IntArray) -> None:
        scopes, self._shape = net.tables.scopes, shape
        entries = scopes.start[tables, None] + np.arange(len(shape))
        sites, numbers = np.unique(scopes.site[entries].ravel(), return_inverse=True)
        # With the roles exchanged, tables are coloured as sites are.
        owners = np.argsort(numbers, kind="stable") // len(shape)
        counts, linked = np.bincount(numbers, minlength=len(sites)), owners >= 0
        dual = linked_scopes(len(tables), counts, owners, owners, linked)
        colour = colours(dual, np.arange(len(tables)))
        order = np.argsort(colour, kind="stable")
        self._tables, self._entries, self._colour = tables[order], entries[order], colour[order]
        self._last: tuple[IntArray, IntArray, FloatArray, Compiled] | None = None

    def compiled(self, net: SiteNetwork) -> Compiled:
        """For a network's values. The last is kept, as evidence seldom changes these tables."""
        base, last = net.tables.base[self._tables], self._last
        if last is not None and (base == last[0]).all():
            _, positions, values, compiled = last
            if (net.tables.values[positions] == values).all():
                return compiled
        layouts = np.column_stack([base, net.tables.scopes.stride[self._entries]])
        layouts, layout = _distinct(layouts)
        digits = np.indices(self._shape.tolist()).reshape(len(self._shape), -1)
        positions = layouts[:, :1] + layouts[:, 1:] @ digits
        values = net.tables.values[positions]
        tops = np.nan_to_num(values.max(axis=1), neginf=0.0)
        tables, table = _distinct(np.exp(values - tops[:, None]))
        leaves, edges = _diagram(tables, self._shape)
        lanes = int(np.clip(_NODES // (edges[:, 0].max(initial=0) + 1), 4, _LANES))
        rank = np.arange(len(base)) - np.searchsorted(self._colour, self._colour)
        batches = np.append(np.flatnonzero(rank % lanes == 0), len(base))
        axes, sizes = bounds(self._shape), self._shape
        slots = net.slot[net.tables.scopes.site[_by_batch(self._entries, batches)]]
        which = table[layout].astype(np.uint32)
        diagram = Diagram(axes, leaves, edges, batches, which, slots.astype(np.uint64))
        entries = _by_batch(np.repeat(self._entries, sizes, axis=1), batches)
        states = _by_batch(np.tile(ranges(0 * sizes, sizes), (len(base), 1)), batches)
        compiled = Compiled(diagram, self._tables, tops[layout], entries, states)
        self._last = base, positions, values, compiled
        return compiled


def like_tables(net: SiteNetwork) -> list[LikeTables]:
    """All tables of several hidden sites, by shape."""
    scopes, found = net.tables.scopes, []
    arities = np.diff(scopes.start)
    for arity in np.unique(arities[arities > 1]):
        tables = np.flatnonzero(arities == arity)
        sites = scopes.site[scopes.start[tables, None] + np.arange(arity)]
        shapes, kind = _distinct(net.sizes[sites])
        found += [LikeTables(net, tables[kind == k], shape) for k, shape in enumerate(shapes)]
    return found


def _diagram(tables: FloatArray, shape: IntArray) -> tuple[FloatArray, IntArray]:
    """The leaves and edges of one diagram that serves all the (tables, entries)."""
    leaves, nodes = _distinct(tables.T)
    kept = leaves.any(axis=1)
    nodes, count, edges = np.where(kept, np.cumsum(kept) - 1, -1)[nodes], kept.sum(), []
    leaves = leaves[kept]
    for size, row in zip(shape[::-1], bounds(shape)[-2::-1], strict=True):
        children, nodes = _distinct(nodes.reshape(-1, size))
        kept = (children >= 0).any(axis=1)
        numbers = np.where(kept, count + np.cumsum(kept) - 1, -1)
        parent, state = np.nonzero(children >= 0)
        edges.append(np.column_stack([numbers[parent], children[parent, state], row + state]))
        nodes, count = numbers[nodes], count + kept.sum()
    return leaves, joined(part.ravel() for part in edges).reshape(-1, 3)


def _distinct(rows: Array) -> tuple[Array, IntArray]:
    """The distinct rows, and the number of each row among them."""
    rows = np.ascontiguousarray(rows)
    whole = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, first, numbers = np.unique(whole, return_index=True, return_inverse=True)
    return rows[first], numbers


def _by_batch(values: IntArray, batches: IntArray) -> IntArray:
    """(tables, columns) values, laid out as (columns, its tables) for each batch in turn."""
    lanes, columns = np.diff(batches), values.shape[1]
    first, width = np.repeat(batches[:-1], lanes)[:, None], np.repeat(lanes, lanes)[:, None]
    out = np.empty(values.size, dtype=np.int64)
    lane = np.arange(len(values))[:, None] - first
    out[first * columns + np.arange(columns) * width + lane] = values
    return out
