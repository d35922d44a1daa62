"""Gauss-Hermite nodes for groups of hidden real entries, placed where their posterior is."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, split_by
from pgm.infer.reals.cells import Cells
from pgm.scopes import distinct

MAX_DIM = 4
#: Nodes stay put while the posterior's mean is within this many deviations, and its log deviation.
_DRIFT = 0.3
#: The square of a positive value stays finite and above zero.
_MAX_LOG = 300.0
#: Even a rule of few nodes accounts for a Gaussian tail, which reaches this many deviations.
_TAIL = 7.0
#: The most joint states of several switches that get a set of nodes each.
_MAX_SETS = 12


def components(count: int, pairs: IntArray) -> IntArray:
    """Label `count` things by their connected components, given (2, any) neighbours."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.int64)


@cache
def rule(order: int, dim: int, dense: bool) -> tuple[FloatArray, FloatArray]:
    """(order ** dim, dim) points, and their log weights along each axis, for a plain integral.

    A `dense` rule gives up far tails to resolve features that are narrower than the whole.
    """
    points, weights = np.polynomial.hermite_e.hermegauss(order)
    scale = min(1.0, (4.5 + order ** (1 / 3)) / points[-1]) if dense else 1.0
    index = np.indices((order,) * dim).reshape(dim, -1).T
    return scale * points[index], (np.log(scale * weights) + points**2 / 2)[index]


class Grid:
    """Like groups of entries. The first variable of each stands for its choice of node.

    A group has a set of nodes for each joint state of its hidden switches.

    Attributes:
        entries: (groups, dim).
        switches: (groups, any).
        is_mixed: Whether other hidden switches bear on it, so that one set may face several modes.
        free: (groups, rows, 1, dim) where an entry is integrated. Elsewhere it has one node.
        is_positive: (groups, 1, 1, dim) entries whose nodes, `mean` and `root` are of their logs.
        mean: (groups, rows, sets, dim). If the rows share their nodes, there is one.
        root: (groups, rows, sets, dim, dim).
    """

    def __init__(
        self,
        cells: Cells,
        entries: IntArray,
        switches: IntArray,
        is_mixed: bool,
        unknown: BoolArray,
    ) -> None:
        self.entries, self.switches, self.variables = entries, switches, cells.owners[entries[:, 0]]
        self.dim, self.sets = entries.shape[1], int(cells.sizes[switches[0]].prod())
        self.is_mixed = is_mixed
        self.free: BoolArray = unknown[entries].transpose(0, 2, 1)[:, :, None]
        self.is_dense, self.is_shared = cells.graph.is_slice, False
        self.is_positive: BoolArray = np.zeros((len(entries), 1, 1, self.dim), dtype=bool)
        self.mean: FloatArray = np.empty(0)
        self.root: FloatArray = np.empty(0)
        is_held, steps = cells.network.is_constant[self.variables[0]], cells.data.steps
        #: For a constant: each row's first in its sequence, which alone holds its weight.
        self._homes = np.arange(len(steps)) - steps if is_held else None

    def states(self, order: int) -> int:
        return int(self.sets * order**self.dim)

    def start(self, mean: FloatArray, variance: FloatArray, shared: bool) -> None:
        self.is_shared, self.is_dense = shared, self.is_dense or shared
        if shared:
            variance = variance.mean(axis=1, keepdims=True) + mean.var(axis=1, keepdims=True)
            mean = mean.mean(axis=1, keepdims=True)
        free = self.free[:, : mean.shape[1]]
        self.mean = np.where(free, mean, 0.0)
        self.root = np.sqrt(np.where(free, variance, 1.0))[..., None] * np.eye(self.dim)
        self._hold()

    def _hold(self) -> None:
        """A constant's node must stand for one value at every step."""
        if self._homes is not None and not self.is_shared:
            self.mean, self.root = self.mean[:, self._homes], self.root[:, self._homes]

    def _coordinates(self, order: int) -> FloatArray:
        """(groups, rows, sets, dim, nodes)."""
        return self.mean[..., None] + self.root @ rule(order, self.dim, self.is_dense)[0].T

    def points(self, order: int) -> FloatArray:
        """(groups, rows, dim, states)."""
        points = self._coordinates(order)
        if self.is_positive.any():
            np.exp(points.clip(-_MAX_LOG, _MAX_LOG), out=points, where=self.is_positive[..., None])
        return points.transpose(0, 1, 3, 2, 4).reshape(*points.shape[:2], self.dim, -1)

    def log_weights(self, order: int) -> FloatArray:
        """The (groups * states of the switch * states, rows) table."""
        points, weights = rule(order, self.dim, self.is_dense)
        free = self.free[:, : self.mean.shape[1]]
        logs = np.linalg.slogdet(self.root)[1][..., None] + free @ weights.T
        if self.is_positive.any():
            logs += (self._coordinates(order) * (self.is_positive & free)[..., None]).sum(axis=-2)
        logs = np.where(~free @ (points != points[0]).T, -np.inf, logs)
        if self._homes is not None:
            logs[:, self._homes != np.arange(len(self._homes))] = 0.0
        table = logs.transpose(0, 2, 3, 1)[:, None]
        if self.switches.size:
            table = np.where(np.eye(self.sets, dtype=bool)[:, :, None, None], table, -np.inf)
        return table.reshape(-1, table.shape[-1])

    def by_node(self, posterior: FloatArray) -> FloatArray:
        """(groups, rows, sets, nodes) from the posterior of `log_weights`."""
        shape = len(self.entries), self.sets, self.sets, -1, posterior.shape[1]
        own = posterior.reshape(shape)
        return (own[:, 0] if self.sets == 1 else own.sum(axis=1)).transpose(0, 3, 1, 2)

    def standard_moments(self, order: int, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Those of `by_node`, in the rule's own units. They are 0 and 1 where nothing is known."""
        if self.is_shared:
            shares = shares.sum(axis=1, keepdims=True)
        points, total = rule(order, self.dim, self.is_dense)[0], shares.sum(axis=-1, keepdims=True)
        known = self.free[:, : shares.shape[1]] & (total > 1e-290)
        flat = (shares / total.clip(1e-290)).reshape(-1, len(points))
        mean = (flat @ points).reshape(known.shape)
        squares = flat @ (points[:, :, None] * points[:, None]).reshape(len(points), -1)
        spread = squares.reshape(*known.shape, -1) - mean[..., None] * mean[..., None, :]
        both = known[..., None] & known[..., None, :]
        return np.where(known, mean, 0.0), np.where(both, spread, np.eye(self.dim))

    def adapt(self, order: int, shares: FloatArray) -> bool:
        """Move the nodes to the posterior's moments (Naylor and Smith, 1982), if those are off."""
        mean, spread = self.standard_moments(order, shares)
        values, vectors = np.linalg.eigh(spread)
        line = rule(order, 1, self.is_dense)[0][:, 0]
        # Mass on one node says only that the posterior is narrower, or lies further out.
        is_outside = np.abs(mean).max(axis=-1, keepdims=True) > 0.8 * line[-1]
        scales = np.sqrt(np.maximum(values, np.where(is_outside, 4, np.diff(line).min() ** 2 / 6)))
        if max(np.abs(mean).max(), np.abs(np.log(scales)).max()) < _DRIFT:
            return False
        self.mean = self.mean + (self.root @ mean[..., None])[..., 0]
        self.root = self.root @ (vectors * scales[..., None, :]) @ vectors.mT
        self._hold()
        return True

    def strays(self, order: int, values: FloatArray, rows: IntArray) -> FloatArray:
        """How many deviations out (groups, rows, dim, count) draws are; zero if among the nodes."""
        own, values = rows % self.mean.shape[1], values[:, :, None]
        values = np.where(self.is_positive[..., None], np.log(values.clip(1e-100)), values)
        gaps = np.where(self.free[:, rows, ..., None], values - self.mean[:, own, ..., None], 0.0)
        distances = np.abs(np.linalg.solve(self.root[:, own], gaps)).max(axis=3).min(axis=2)
        reach = max(rule(order, 1, self.is_dense)[0].max(), _TAIL)
        return np.where(distances > reach, distances, 0.0)


def _switches(cells: Cells, is_real: BoolArray, is_state: BoolArray) -> tuple[IntArray, IntArray]:
    """Each variable's component among hidden reals, and (any, 2) components and hidden switches."""
    graph, none = cells.graph, np.empty((0, 2), np.int64)
    links, pairs = [none], [none]
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        real = np.where(is_real[scopes], scopes, -1).max(axis=1)
        for at, own in enumerate(scopes.T):
            links.append(np.column_stack([real, own])[is_real[own]])
            if at < scopes.shape[1] - factor.directed:
                pairs.append(np.column_stack([real, own])[is_state[own] & (real >= 0)])
    parts, found = components(len(is_real), np.vstack(links).T), np.vstack(pairs)
    return parts, np.unique(np.column_stack([parts[found[:, 0]], found[:, 1]]), axis=0)


def grids(cells: Cells, unknown: BoolArray) -> Iterator[Grid]:
    """A few neighbours in a row share a grid, which turns with their correlation."""
    ever, graph = np.asarray(unknown.any(axis=1)), cells.graph
    entries = np.flatnonzero(ever & (cells.sizes[cells.owners] == 0))
    if not len(entries):
        return
    count, held = len(cells.sizes), cells.network.is_constant
    dims, pairs = np.bincount(cells.owners[entries], minlength=count), [np.empty((2, 0), np.int64)]
    switches, is_state = np.full(count, -1), ever[cells.firsts[:-1]] & (cells.sizes > 1)
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        last = np.full(len(scopes), -1)
        for own in scopes.T[::-1]:
            joins = (dims[own] > 0) & ~held[own] & (cells.network.reach[own] == 0)
            pairs.append(np.stack([own, last])[:, joins & (last >= 0)])
            last = np.where(joins, own, last)
            if factor.directed and not graph.is_slice:
                switches[scopes[is_state[own], -1]] = own[is_state[own]]
    labels = components(count, np.hstack(pairs))
    labels = np.where(np.bincount(labels, dims)[labels] <= 3, labels, count + np.arange(count))
    labels = labels[cells.owners[entries]]
    entries, sizes = entries[np.argsort(labels, kind="stable")], np.unique_counts(labels).counts
    starts = np.cumsum(sizes) - sizes
    switch = np.maximum.reduceat(switches[cells.owners[entries]], starts)
    firsts = cells.owners[entries[starts]]
    # Each joint state of the switches anywhere among connected reals may have a mode of its own.
    parts, bearing = _switches(cells, dims > 0, is_state)
    part, total = parts[firsts], np.bincount(bearing[:, 0], minlength=count)[parts[firsts]]
    log_states = np.bincount(bearing[:, 0], np.log(cells.sizes[bearing[:, 1]]), count)[part]
    takes_all = (np.bincount(part)[part] == 1) & (log_states < np.log(_MAX_SETS + 0.5))
    takes_all &= not graph.is_slice
    chosen = np.full((len(starts), max(total[takes_all].max(initial=0), 1)), -1)
    chosen[:, 0] = switch
    for at in range(chosen.shape[1]):
        own = takes_all & (total > at)
        chosen[own, at] = bearing[np.searchsorted(bearing[:, 0], part[own]) + at, 1]
    is_mixed = total > (chosen >= 0).sum(axis=1)
    kinds = [sizes, np.where(chosen < 0, 0, cells.sizes[chosen]), held[firsts]]
    for own in split_by(distinct(np.column_stack(kinds))[1]):
        members = entries[starts[own, None] + np.arange(sizes[own[0]])]
        if members.shape[1] > MAX_DIM:
            marks = unknown & (np.arange(len(unknown)) == members[0, 0])[:, None]
            raise cells.refusal(
                marks,
                f"its {members.shape[1]} dimensions are too many for quadrature. Use pgm.engine.",
            )
        tied = chosen[own][:, chosen[own[0]] >= 0]
        yield Grid(cells, members, tied, bool(is_mixed[own].any()), unknown)
