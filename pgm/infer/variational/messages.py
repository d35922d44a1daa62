"""Sum-product messages over one flat network, passed until they settle."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, aligned
from pgm.graph.model import Model
from pgm.kernels.sampling.neighbourhoods import breadth_first
from pgm.kernels.sites import SiteNetwork
from pgm.kernels.variational.belief_propagation import Messages, propagate, table_beliefs
from pgm.kernels.variational.diagrams import FLOOR, LEAST_ODDS, propagate_batches
from pgm.plan.approximate.diagrams import Compiled, LikeTables, like_tables
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.site_scopes import joined
from pgm.scopes import bounds, ranges

_DAMPING_WITH_LOOPS = 0.3
#: Tables go side by side if there are this many, no farther than this from a root, and if the pairs
#: of them that share a site are few enough to colour.
_MANY, _DEEP, _PAIRS_PER_ENTRY = 32, 256, 1024
#: Probabilities are kept if no more than this of a belief is lost, or rests on a message's floor.
_NEGLIGIBLE, _NEAR_FLOOR = 1e-12, np.log(2 * FLOOR)
#: A kernel returns after about this many products, so that Ctrl-C is heard.
_WORK_PER_CALL = 1 << 27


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
        self.scopes = scopes = tables.scopes
        arities = np.diff(scopes.start)
        component, outward, depth = breadth_first(scopes, free)
        self._order = np.concatenate([outward[::-1], outward])
        self._loops = len(scopes.site) + component.max(initial=-1) + 1 > len(free) + len(outward)
        self._start = bounds(sites.sizes[scopes.site])
        bits = np.bincount(scopes.owner, np.log2(sites.sizes[scopes.site])).max(initial=0)
        self._widest = round(2**bits)
        self._discrete = np.flatnonzero(sites.sizes)
        self._observed = np.flatnonzero(~sites.hidden & (sites.sizes > 0))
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
            self._pairs = sites.slot[:-1][sites.sizes == 2]
            # What spare lanes and observed sites hold goes to one more state, and one more case.
            self._slots = joined(
                np.where(t.spare, sites.slot[-1], t.slots).ravel() for t in self._like
            )
            cases = [(t.spare, tables.case[t.tables]) for t in self._like]
            cases.append((~grounding.free[self._discrete], sites.case_of(self._discrete)))
            own = (np.where(unused, grounding.cases, case) for unused, case in cases)
            self._cases = joined([*own, tables.case[self._constant]])

    def solve(
        self,
        grounding: Grounding,
        model: Model,
        damping: float | None,
        max_iter: int,
        tol: float,
        counted: bool = False,
    ) -> FixedPoint:
        """The tables' beliefs are sure to be listed only if `counted`."""
        net, listed = grounding.bind(model), grounding.network.log_tables(model)
        grounding.check_findings(net)
        limits = float(_DAMPING_WITH_LOOPS * self._loops if damping is None else damping), max_iter
        found = None
        if self._like:
            with np.errstate(all="ignore"):
                parts = [_Batches(like, like.compiled(net, listed)) for like in self._like]
                found = self._in_probabilities(grounding, net, parts, *limits, tol, counted)
        found = found or self._in_logarithms(grounding, net, *limits, tol)
        if len(seen := self._observed):
            found.beliefs[ranges(net.slot[seen], net.sizes[seen])] = 0.0
            found.beliefs[net.slot[seen] + grounding.sites.codes[seen]] = 1.0
        return found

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
            raise grounding.impossible(site)
        counts, log_z = np.zeros(len(net.tables.values)), np.zeros(grounding.cases)
        table_beliefs(net, messages, grounding.case_weights, counts, log_z)
        log_z += grounding.entropies(beliefs, 1 - np.diff(net.tables.scopes.link_start))
        return FixedPoint(beliefs, log_z, counts, iterations, residual)

    def _in_probabilities(
        self,
        grounding: Grounding,
        net: SiteNetwork,
        parts: list["_Batches"],
        damping: float,
        max_iter: int,
        tol: float,
        counted: bool,
    ) -> FixedPoint | None:
        tables, (owners, offsets, slots) = net.tables, self._lone_places
        lone = tables.values[tables.base[owners] + offsets]
        prior: Array = np.bincount(slots, lone, net.slot[-1])
        pairs, all_pairs = self._pairs, self._common_size == 2
        running = np.ones(len(prior)) if all_pairs else self._normalized(net, prior)[0]
        running[pairs + 1] = np.exp(prior[pairs + 1] - prior[pairs]).clip(
            LEAST_ODDS, 1 / LEAST_ODDS
        )
        iterations, residual = 0, np.inf
        while iterations < max_iter and residual > tol:
            # Only the last iteration is measured in full. Tables of several shapes take turns.
            count = min(max_iter - 1 - iterations, _WORK_PER_CALL // parts[0].work + 1)
            limits = (count if len(parts) == 1 else 1, tol) if count else (1, np.inf)
            reports = [part.renew(running, damping, *limits) for part in parts]
            iterations, residual = iterations + reports[0][0], max(reports)[1]
        odds = running[pairs + 1]
        running[pairs], running[pairs + 1] = 1 / (1 + odds), odds / (1 + odds)
        # The beliefs again, from logarithms, show whatever overflow or underflow has done.
        logs = np.log(np.concatenate([part.probabilities() for part in parts], axis=None))
        totals: Array = prior + np.bincount(self._slots, logs, len(prior) + 1)[:-1]
        beliefs, site_logs = self._normalized(net, totals)
        intact = np.abs(beliefs - running).max() <= _NEGLIGIBLE * (1 + iterations)
        if intact and logs.min() < _NEAR_FLOOR:
            intact = np.append(beliefs, 0.0)[self._slots[logs < _NEAR_FLOOR]].max() <= _NEGLIGIBLE
        if not intact:
            return None
        terms = [part.log_totals(beliefs) for part in parts]
        terms += [site_logs, tables.values[tables.base[self._constant]]]
        log_z: Array = np.bincount(self._cases, np.concatenate(terms), grounding.cases + 1)[:-1]
        if not np.isfinite(log_z).all():
            return None
        counts = None
        if counted:
            messages, counts = self._messages(grounding), np.zeros(len(tables.values))
            entries = joined([self._lone[0], *(like.entries.ravel() for like in self._like)])
            states = joined([self._lone[1], *(like.states.ravel() for like in self._like)])
            messages.values[self._start[entries] + states] = np.concatenate([lone, logs])
            messages.totals[:] = totals
            table_beliefs(net, messages, grounding.case_weights, counts, np.zeros(len(log_z)))
        return FixedPoint(beliefs, log_z, counts, iterations, residual)

    def _messages(self, grounding: Grounding) -> Messages:
        states = grounding.sites.sizes.max(initial=1)
        return Messages(
            self._start,
            values=np.zeros(self._start[-1]),
            totals=np.zeros(grounding.sites.slot[-1]),
            joint=np.empty(max(self._widest, states)),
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

    def __init__(self, like: LikeTables, compiled: Compiled) -> None:
        self._odds, (self._diagram, self._tops, scratch) = like.odds, compiled
        self._messages, self._scratch = aligned(*like.slots.shape), aligned(*scratch.shape)
        self._messages[:], self._scratch[:] = like.uniform, scratch
        self._totals = np.empty(len(like.tables))
        self.work = len(like.tables) * len(self._diagram.products) + 1

    def renew(
        self, beliefs: FloatArray, damping: float, iterations: int, tol: float
    ) -> tuple[int, float]:
        arrays = self._messages, beliefs, self._scratch, self._totals
        return propagate_batches(self._diagram, *arrays, damping, iterations, tol)

    def probabilities(self) -> FloatArray:
        """The messages, which are no longer held as odds and so cannot be renewed."""
        first = self._messages[self._odds - 1] = 1 / (1 + self._messages[self._odds])
        self._messages[self._odds] *= first
        return self._messages

    def log_totals(self, beliefs: FloatArray) -> FloatArray:
        """By lane, its table's sum under what it hears."""
        self.renew(beliefs, 1.0, 1, 0.0)
        return np.asarray(np.log(self._totals) + self._tops)
