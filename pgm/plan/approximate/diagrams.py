"""Plans belief propagation over like tables side by side, each as a decision diagram."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.sampling.neighbourhoods import colours
from pgm.kernels.simd import LANES
from pgm.kernels.sites import SiteNetwork
from pgm.kernels.variational.diagrams import Diagram
from pgm.plan.approximate.grounding import joined, linked_scopes
from pgm.scopes import bounds, ranges


class Compiled(NamedTuple):
    """Tables of one shape, in the order of their diagram's batches.

    Attributes:
        tops: The log of what each table was divided by.
        lanes, listed: Where each table, and each of its message values, is among the batches.
        entries, states, slots: For each such value, its entry of the scopes, its state there, and
            its place in a list of all states.
        uniform: The messages to start from.
    """

    diagram: Diagram
    tables: IntArray
    tops: FloatArray
    lanes: IntArray
    listed: IntArray
    entries: IntArray
    states: IntArray
    slots: IntArray
    uniform: FloatArray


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
        self._tables, self._entries, counts = tables[order], entries[order], np.bincount(colour)
        padded = -(-counts // LANES) * LANES
        self._lanes = ranges(bounds(padded)[:-1], counts)
        self._batches = np.searchsorted(self._lanes, np.arange(padded.sum()), "right") - 1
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
        axes, sizes, batches = bounds(self._shape), self._shape, self._batches.reshape(-1, LANES)
        entries = np.repeat(self._entries, sizes, axis=1)
        states = np.broadcast_to(ranges(0 * sizes, sizes), entries.shape)
        slots = net.slot[net.tables.scopes.site[entries]] + states
        by_lane = np.ascontiguousarray(slots[batches].swapaxes(1, 2))
        diagram = Diagram(axes, leaves, edges, table[layout][batches].astype(np.uint32), by_lane)
        batch, lane = np.divmod(self._lanes[:, None], LANES)
        listed = (batch * axes[-1] + np.arange(axes[-1])) * LANES + lane
        uniform = np.tile(np.repeat(1 / sizes, sizes * LANES), len(batches))
        compiled = Compiled(
            diagram, self._tables, tops[layout], self._lanes,
            listed.ravel(), entries.ravel(), states.ravel(), slots.ravel(), uniform,
        )  # fmt: skip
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
