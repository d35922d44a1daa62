"""Plans belief propagation over like tables side by side, each as a decision diagram."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.sampling.neighbourhoods import colours
from pgm.kernels.simd import LANES
from pgm.kernels.sites import SiteNetwork
from pgm.kernels.variational.diagrams import WIDTH, Diagram
from pgm.plan.approximate.site_scopes import joined, plain_scopes
from pgm.scopes import bounds, ranges

#: A diagram of more lines than this runs one vector at a time, to stay in the cache.
_WIDE_LINES = 1024


class Compiled(NamedTuple):
    """Tables of one shape with their values.

    Attributes:
        tops: By lane, the log of what its table was divided by.
        scratch: To be copied. It holds the constants.
    """

    diagram: Diagram
    tops: FloatArray
    scratch: FloatArray


class LikeTables:
    """The tables over one shape of hidden sites, coloured so that like ones share no site.

    Attributes:
        tables, spare: By lane, its table, and whether it only repeats the lane before.
        entries, states, slots: (rows, lanes): each message value's entry of the scopes, its state
            there, and its place in a list of all states.
        odds: The rows of the second of two states.
    """

    def __init__(self, net: SiteNetwork, tables: IntArray, shape: IntArray) -> None:
        scopes, self._shape, self._axes = net.tables.scopes, shape, bounds(shape)
        entries = scopes.start[tables, None] + np.arange(len(shape))
        sites, numbers = np.unique(scopes.site[entries].ravel(), return_inverse=True)
        # With the roles exchanged, tables are coloured as sites are.
        owners = np.argsort(numbers, kind="stable") // len(shape)
        dual = plain_scopes(len(tables), np.bincount(numbers, minlength=len(sites)), owners)
        colour = colours(dual, np.arange(len(tables)))
        counts = np.bincount(colour)
        self._colours = bounds(-(-counts // LANES) * LANES)
        filled = np.searchsorted(
            ranges(self._colours[:-1], counts), np.arange(self._colours[-1]), "right"
        )
        order = np.argsort(colour, kind="stable")[filled - 1]
        self.tables, self.spare = tables[order], np.diff(filled, prepend=0) == 0
        self._strides = scopes.stride[entries[order]]
        self.entries = np.repeat(entries[order].T, shape, axis=0)
        self.states = np.broadcast_to(ranges(0 * shape, shape)[:, None], self.entries.shape)
        self.slots = np.ascontiguousarray(net.slot[scopes.site[self.entries]] + self.states)
        self.odds = self._axes[:-1][shape == 2] + 1
        self.uniform = np.repeat(np.where(shape == 2, 1.0, 1 / shape), shape)[:, None]
        self._last: tuple[IntArray, object, IntArray, FloatArray, Compiled] | None = None

    def compiled(self, net: SiteNetwork, listed: FloatArray) -> Compiled:
        """For a network whose values begin with the `listed` ones, which never change.

        The last is kept, as evidence seldom changes these tables.
        """
        base, last = net.tables.base[self.tables], self._last
        if last is not None and (base == last[0]).all():
            _, known, positions, values, compiled = last
            if known is listed or (net.tables.values.take(positions) == values).all():
                return compiled
        layouts, layout = _distinct(np.column_stack([base, self._strides]))
        digits = np.indices(self._shape.tolist()).reshape(len(self._shape), -1)
        positions = layouts[:, :1] + layouts[:, 1:] @ digits
        values = net.tables.values[positions]
        tops = np.nan_to_num(values.max(axis=1), neginf=0.0)
        tables, table = _distinct(np.exp(values - tops[:, None]))
        (leaves, edges), rows = _diagram(tables, self._shape), self._axes[-1]
        products, root, lines = _products(edges, len(leaves), rows)
        width = WIDTH if lines <= _WIDE_LINES and self._colours[1] > LANES else LANES
        scratch = np.zeros((lines, width))
        scratch[2 * rows : 2 * rows + len(leaves)], scratch[-1] = leaves[:, :1], 1.0
        counts = -(-np.diff(self._colours) // width)
        firsts = self._colours[:-1].repeat(counts) + width * ranges(0 * counts, counts)
        batches, which = np.append(firsts, len(base)), table[layout]
        diagram = Diagram(
            self._axes, leaves, which, products * width, root * width, batches, self.slots
        )
        compiled = Compiled(diagram, tops[layout], scratch)
        self._last = base, listed if base.max() < len(listed) else None, positions, values, compiled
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
    leaves = np.ascontiguousarray(leaves[kept])
    for size, row in zip(shape[::-1], bounds(shape)[-2::-1], strict=True):
        children, nodes = _distinct(nodes.reshape(-1, size))
        kept = (children >= 0).any(axis=1)
        numbers = np.where(kept, count + np.cumsum(kept) - 1, -1)
        parent, state = np.nonzero(children >= 0)
        edges.append(np.column_stack([numbers[parent], children[parent, state], row + state]))
        nodes, count = numbers[nodes], count + kept.sum()
    return leaves, joined(part.ravel() for part in edges).reshape(-1, 3)


def _products(edges: IntArray, leaves: int, rows: int) -> tuple[IntArray, int, int]:
    """Both passes over lines of the scratch, the root's line, and the number of lines.

    The pass down finds the derivative of the root by each node, and so by what each row hears.
    """
    above, below, row = edges.T
    nodes = int(above.max(initial=leaves)) + 1
    up, down = 2 * rows + np.arange(2 * nodes).reshape(2, nodes)
    inner = np.column_stack([down[above], row, down[below]])[below >= leaves]
    told = np.column_stack([down[above], up[below], rows + row])
    ascent = np.column_stack([row, up[below], up[above]])
    steps = np.concatenate(
        [
            ascent,
            inner[np.argsort(-inner[:, 2], kind="stable")],
            told[np.argsort(row, kind="stable")],
        ]
    )
    steps[:-1, 2][steps[:-1, 2] == steps[1:, 2]] = -1
    return steps, int(up[-1]), int(down[-1]) + 1


def _distinct(rows: Array) -> tuple[Array, IntArray]:
    """The distinct rows, and the number of each row among them."""
    rows = np.ascontiguousarray(rows)
    whole = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, first, numbers = np.unique(whole, return_index=True, return_inverse=True)
    return rows[first], numbers
