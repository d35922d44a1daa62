"""Sum-product messages over one flat network, passed until they settle."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.infer.sampling.starts import check_findings
from pgm.kernels.sampling.neighbourhoods import breadth_first
from pgm.kernels.simd import LANES
from pgm.kernels.sites import SiteNetwork
from pgm.kernels.variational.belief_propagation import Messages, propagate, table_beliefs
from pgm.kernels.variational.diagrams import FLOOR, propagate_batches
from pgm.plan.approximate.diagrams import Compiled, LikeTables, like_tables
from pgm.plan.approximate.gibbs_schedule import impossible
from pgm.plan.approximate.grounding import Grounding, joined
from pgm.scopes import bounds, ranges

_DAMPING_WITH_LOOPS = 0.3
#: Tables go side by side if there are this many, no farther than this from a root, and if the pairs
#: of them that share a site are few enough to colour.
_MANY, _DEEP, _PAIRS_PER_ENTRY = 32, 256, 1024
#: Probabilities are kept if no more than this of a belief is lost, or rests on a message's floor.
_NEGLIGIBLE = 1e-12


class FixedPoint(NamedTuple):
    """Beliefs for all states, each case's Bethe log Z, and the tables' weighted beliefs."""

    beliefs: FloatArray
    log_z: FloatArray
    counts: FloatArray | None
    iterations: int
    residual: float


class Propagation:
    """The plan for groundings of one structure.

    Many tables with loops are renewed side by side, in probabilities, once in each iteration. If
    that proves unsafe, and on any other network, messages are logarithms, and an iteration goes
    towards the roots and then away.
    """

    def __init__(self, grounding: Grounding) -> None:
        reason = "it has a hidden real or count variable, or too many hidden parents for a table"
        grounding.refuse(grounding.linear + grounding.opaque, "Loopy propagation", reason)
        sites, tables, free = grounding.sites, grounding.tables, np.flatnonzero(grounding.free)
        scopes, arities = tables.scopes, np.diff(tables.scopes.start)
        component, outward, depth = breadth_first(scopes, free)
        self._order = np.concatenate([outward[::-1], outward])
        self._loops = len(scopes.site) + component.max(initial=-1) + 1 > len(free) + len(outward)
        self._start = bounds(sites.sizes[scopes.site])
        self._discrete = np.flatnonzero(sites.sizes)
        kinds = np.unique(sites.sizes[self._discrete])
        self._common_size = int(kinds[0]) if len(kinds) == 1 else 0
        self._like: list[LikeTables] = []
        degrees = np.bincount(scopes.site[arities[scopes.owner] > 1])
        colourable = degrees @ degrees <= _PAIRS_PER_ENTRY * degrees.sum()
        if self._loops and (arities > 1).sum() >= _MANY and depth <= _DEEP and colourable:
            self._like = like_tables(SiteNetwork(sites.sizes, sites.slot, tables, grounding.units))
            lone = np.flatnonzero(arities[scopes.owner] == 1)
            sizes = sites.sizes[scopes.site[lone]]
            entries, states = self._lone = np.repeat(lone, sizes), ranges(0 * sizes, sizes)
            self._lone_places = (
                scopes.owner[entries],
                scopes.stride[entries] * states,
                sites.slot[scopes.site[entries]] + states,
            )
            self._constant = np.flatnonzero(arities == 0)

    def solve(
        self,
        grounding: Grounding,
        net: SiteNetwork,
        damping: float | None,
        max_iter: int,
        tol: float,
        counted: bool = False,
    ) -> FixedPoint:
        """The tables' beliefs are sure to be listed only if `counted`."""
        check_findings(grounding, net)
        limits = float(_DAMPING_WITH_LOOPS * self._loops if damping is None else damping), max_iter
        found = None
        if self._like:
            with np.errstate(all="ignore"):
                found = self._in_probabilities(grounding, net, *limits, tol, counted)
        found = found or self._in_logarithms(grounding, net, *limits, tol)
        sites = grounding.sites
        if sites.hidden[self._discrete].all():
            return found
        hidden = np.repeat(sites.hidden, sites.sizes)
        return found._replace(
            beliefs=np.where(hidden, found.beliefs, sites.indicators(sites.codes))
        )

    def _in_logarithms(
        self, grounding: Grounding, net: SiteNetwork, damping: float, max_iter: int, tol: float
    ) -> FixedPoint:
        messages, iterations, residual = self._messages(grounding), 0, np.inf
        while iterations < max_iter and residual > tol:
            residual = propagate(net, messages, self._order, damping)
            iterations += 1
        with np.errstate(invalid="ignore"):
            beliefs, logs = self._normalized(net, messages.totals)
        for site in self._discrete[~np.isfinite(logs)][:1]:
            raise impossible(grounding, site)
        counts, log_z = np.zeros(len(net.tables.values)), np.zeros(grounding.cases)
        table_beliefs(net, messages, grounding.case_weights, counts, log_z)
        log_z += grounding.entropies(beliefs, 1 - np.diff(net.tables.scopes.link_start))
        return FixedPoint(beliefs, log_z, counts, iterations, residual)

    def _in_probabilities(
        self,
        grounding: Grounding,
        net: SiteNetwork,
        damping: float,
        max_iter: int,
        tol: float,
        counted: bool,
    ) -> FixedPoint | None:
        tables, (owners, offsets, slots) = net.tables, self._lone_places
        lone = tables.values[tables.base[owners] + offsets]
        prior: Array = np.bincount(slots, lone, net.slot[-1])
        running = self._normalized(net, prior)[0]
        parts = [_Batches(like.compiled(net)) for like in self._like]
        iterations, residual = 0, np.inf
        while iterations < max_iter and residual > tol:
            residual = max([part.renew(running, damping) for part in parts])
            iterations += 1
        # The beliefs again, from logarithms, show whatever overflow or underflow has done.
        logs = np.concatenate([np.log(part.messages[part.compiled.listed]) for part in parts])
        slots = joined(part.compiled.slots for part in parts)
        totals: Array = prior + np.bincount(slots, logs, net.slot[-1])
        beliefs, site_logs = self._normalized(net, totals)
        floored = slots[logs < np.log(2 * FLOOR)]
        intact = np.abs(beliefs - running).max() <= _NEGLIGIBLE * (1 + iterations)
        if not intact or (beliefs[floored] > _NEGLIGIBLE).any():
            return None
        sites, cases, constant = grounding.sites, grounding.cases, self._constant
        free = grounding.free[self._discrete]
        log_z: Array = np.bincount(sites.case_of(self._discrete), site_logs * free, cases)
        log_z += np.bincount(tables.case[constant], tables.values[tables.base[constant]], cases)
        for part in parts:
            part.renew(beliefs, 1.0)
            sums = np.log(part.totals[part.compiled.lanes]) + part.compiled.tops
            log_z += np.bincount(tables.case[part.compiled.tables], sums, cases)
        if not np.isfinite(log_z).all():
            return None
        counts = None
        if counted:
            messages, counts = self._messages(grounding), np.zeros(len(tables.values))
            entries = joined([self._lone[0], *(part.compiled.entries for part in parts)])
            states = joined([self._lone[1], *(part.compiled.states for part in parts)])
            messages.values[self._start[entries] + states] = np.concatenate([lone, logs])
            messages.totals[:] = totals
            table_beliefs(net, messages, grounding.case_weights, counts, np.zeros(cases))
        return FixedPoint(beliefs, log_z, counts, iterations, residual)

    def _messages(self, grounding: Grounding) -> Messages:
        widest = max((int(np.prod(group.shape)) for group in grounding.tabled), default=1)
        states = grounding.sites.sizes.max(initial=1)
        return Messages(
            self._start,
            values=np.zeros(self._start[-1]),
            totals=np.zeros(grounding.sites.slot[-1]),
            joint=np.empty(max(widest, states)),
            fresh=np.empty(5 * states),
            digits=np.zeros(64, dtype=np.int64),
        )

    def _normalized(self, net: SiteNetwork, logs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Probabilities for all states, and the log of each discrete site's total."""
        if self._common_size:
            # NumPy reduces a few long rows far faster than many short runs.
            grid = np.ascontiguousarray(logs.reshape(-1, self._common_size).T)
            top = grid.max(axis=0)
            totals = (weights := np.exp(grid - top)).sum(axis=0)
            return (weights / totals).T.ravel(), top + np.log(totals)
        starts, sizes = net.slot[self._discrete], net.sizes[self._discrete]
        top = np.maximum.reduceat(logs, starts)
        weights = np.exp(logs - np.repeat(top, sizes))
        totals = np.add.reduceat(weights, starts)
        return weights / np.repeat(totals, sizes), top + np.log(totals)


class _Batches:
    """The messages of like tables, and their working space."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, diagram = compiled, compiled.diagram
        self.messages, self.totals = compiled.uniform.copy(), np.empty(diagram.which.size)
        nodes = diagram.edges[:, 0].max(initial=0) + 1
        self._space = _vectors(2, nodes), _vectors(2, diagram.axes[-1])

    def renew(self, beliefs: FloatArray, damping: float) -> float:
        diagram = self.compiled.diagram
        return propagate_batches(
            diagram, self.messages, beliefs, damping, *self._space, self.totals
        )


def _vectors(arrays: int, length: int) -> FloatArray:
    """Scratch in which no vector straddles two cache lines."""
    space = np.empty((arrays * length + 1) * LANES)
    first = -space.ctypes.data % (8 * LANES) // 8
    return space[first : first - LANES].reshape(arrays, length, LANES)
