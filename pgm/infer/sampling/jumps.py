"""Metropolis-Hastings moves of a switch with its real descendants, where those have no integral.

A new state is proposed at random, and the descendants are drawn afresh from their conditionals.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.graph.model import Model
from pgm.infer.sampling.metropolis import Metropolis, log_values
from pgm.kernels.sampling.neighbourhoods import colours
from pgm.kernels.sites import SiteNetwork
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.incidence import Incidence, chosen, counts_of, incidence
from pgm.plan.approximate.instances import entry_count
from pgm.plan.approximate.site_scopes import joined, plain_scopes

#: How far down a switch takes its descendants, and the longest path among all those that it takes.
_DEPTH, _LONGEST = 4, 16


class _Colour(NamedTuple):
    """Switches that share no factor. `moved` has the one that moves each site.

    Of the factors that each changes, those in `redrawn` propose and those in `kept` do not.
    `levels` flags the first with parents first.
    """

    switches: IntArray
    moved: Incidence
    kept: Incidence
    redrawn: Incidence
    levels: list[BoolArray]


class Jumps:
    """The moves of the switches that have a descendant among the sites of `metropolis`."""

    def __init__(self, grounding: Grounding, net: SiteNetwork, metropolis: Metropolis) -> None:
        self._grounding, self._metropolis, sites = grounding, metropolis, grounding.sites
        self._groups, scopes = grounding.linear + grounding.opaque, metropolis.scopes
        self._starts = np.cumsum([len(net.tables.base), *map(len, self._groups)])
        shape = self._starts[-1], len(sites.sizes)
        every = incidence(scopes.owner[scopes.link], scopes.site[scopes.link], shape)
        factors, entries = [], []
        for group, start in zip(self._groups, self._starts, strict=False):
            if group.factor.directed and not group.factor.sizes[-1]:
                child = group.scalars[:, -entry_count(group.factor.scope[-1]) :]
                open_ = np.flatnonzero(group.needed & sites.hidden[child].all(axis=1))
                factors.append(np.repeat(start + open_, child.shape[1]))
                entries.append(child[open_].ravel())
        self._children = children = incidence(joined(factors), joined(entries), shape)
        self._parents = parents = chosen(counts_of(children) > 0) @ (every > children)
        switched = parents @ chosen(sites.sizes > 0)
        switches = np.unique(switched.indices).astype(np.int64)
        moved = switched.T.tocsr()[switches] @ children
        for _ in range(_DEPTH - 1):
            moved = moved + moved @ parents.T @ chosen(counts_of(switched) == 0) @ children
        kept = moved @ metropolis.mine
        switches, moved = switches[kept], moved[kept]
        redrawn = moved @ children.T
        moved = moved + incidence(np.arange(len(switches)), switches, moved.shape)
        changed = moved @ every.T
        shared = changed.T.tocsr()
        conflicts = plain_scopes(len(switches), counts_of(shared), shared.indices.astype(np.int64))
        colour, self._colours = colours(conflicts, np.arange(len(switches))), []
        for number in range(colour.max(initial=-1) + 1):
            own = colour == number
            if levels := self._levels(redrawn[own].indices):
                parts = moved[own].T, changed[own] > redrawn[own], redrawn[own]
                self._colours.append(_Colour(switches[own], *parts, levels))

    def _levels(self, factors: IntArray) -> list[BoolArray]:
        waiting, levels = np.isin(np.arange(self._starts[-1]), factors), list[BoolArray]()
        while waiting.any() and len(levels) < _LONGEST:
            levels.append(waiting & ~(self._parents @ (self._children.T @ waiting)))
            waiting &= ~levels[-1]
        return [] if waiting.any() else levels

    def sweep(
        self,
        model: Model,
        net: SiteNetwork,
        codes: Array,
        reals: FloatArray,
        beta: float,
        rng: np.random.Generator,
    ) -> None:
        """Update the (chains, sites) `codes` and `reals` in place."""
        for switches, moved, kept, redrawn, levels in self._colours:
            new_codes, new_reals = codes.copy(), reals.copy()
            shape = len(codes), len(switches)
            new_codes[:, switches] = rng.integers(net.sizes[switches], size=shape)
            for level in levels:
                for group, start in zip(self._groups, self._starts, strict=False):
                    wanted = level[start : start + len(group)]
                    self._metropolis.draw_children(model, group, wanted, new_codes, new_reals)
            both = np.vstack([codes, new_codes]), np.vstack([reals, new_reals])
            before, after = np.split(log_values(self._grounding, model, net, *both), 2)
            with np.errstate(invalid="ignore"):
                gains = (after - before).T
                gain = beta * (kept @ gains) + (beta - 1) * (redrawn @ gains)
            accepted = (moved @ (gain > -rng.exponential(size=gain.shape))).T
            codes[accepted], reals[accepted] = new_codes[accepted], new_reals[accepted]
