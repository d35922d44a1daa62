"""Metropolis steps for hidden variables whose factors offer nothing but `log_prob`."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.graph.model import Model, one_set
from pgm.graph.variables import Count
from pgm.kernels.sampling.neighbourhoods import colours
from pgm.kernels.sites import FORBIDDEN, NOISY_OR, SiteNetwork, factor_values
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.instances import Instances, entry_count
from pgm.plan.approximate.site_scopes import Members, joined, joined_scopes, make_scopes
from pgm.scopes import bounds

#: The acceptance rate, and the ratio of step to deviation, that suit one Gaussian dimension.
_ACCEPTANCE, _STEP_PER_DEVIATION = 0.44, 2.4


class Colour(NamedTuple):
    """Sites that share no factor; each pair of `mover` and `factor` is a factor of one of them."""

    sites: IntArray
    mover: IntArray
    factor: IntArray


def log_values(
    grounding: Grounding, model: Model, net: SiteNetwork, codes: Array, reals: FloatArray
) -> FloatArray:
    """(states, factors): each table, unit and opaque instance in (states, sites) values."""
    values = np.empty((len(codes), len(net.tables.base) + len(net.units.base)))
    scratch = np.empty(np.diff(net.units.first).max(initial=1))
    for state, out in enumerate(values):
        factor_values(net, codes[state], reals[state], scratch, out)
    parts = [values]
    for group in grounding.opaque:
        part, sets = np.zeros(len(codes) * len(group)), group.source.sets(model)
        if group.needed.any():
            # A proposal may lie outside a family's support.
            with np.errstate(all="ignore"):
                for number, at, y, x in group.by_set(*group.rows(group.at_states(codes, reals))):
                    part[at] = group.factor.family.log_prob(one_set(sets, number), y, x)
        part[np.isnan(part)] = -np.inf
        parts.append(np.where(group.needed, part.reshape(len(codes), -1), 0.0))
    return np.concatenate(parts, axis=1)


def log_case_weights(
    grounding: Grounding, model: Model, net: SiteNetwork, codes: Array, reals: FloatArray
) -> FloatArray:
    """(states, cases) sums of `log_values`; minus infinity for an impossible state."""
    cases = joined([net.tables.case, net.units.case, *(group.case for group in grounding.opaque)])
    noisy = len(net.tables.base) + np.flatnonzero(net.units.kind == NOISY_OR)
    totals = np.empty((len(codes), grounding.cases))
    for state, total in enumerate(totals):
        values = log_values(grounding, model, net, codes[state, None], reals[state, None])[0]
        values[noisy[values[noisy] <= FORBIDDEN]] = -np.inf
        total[:] = np.bincount(cases, values, grounding.cases)
    return totals


def has_barren_parent(grounding: Grounding) -> bool:
    """Whether something depends on the barren child of an opaque factor."""
    children = joined(group.sites[~group.needed, -1] for group in grounding.opaque)
    if not len(children):
        return False
    scopes = grounding.tables.scopes
    parents = [group.sites[:, :-1].ravel() for group in grounding.linear + grounding.opaque]
    return bool(np.isin(joined([np.delete(scopes.site, scopes.link), *parents]), children).any())


class Metropolis:
    """Random-walk steps, taken at once in all chains and in all sites of a colour.

    Step sizes adapt during burn-in alone. A barren leaf is drawn by its family's `sample`.

    Attributes:
        mine: The sites that it updates.
        scopes: Those of all factors, in the order of `log_values`, if any factor is opaque.
    """

    def __init__(
        self, grounding: Grounding, net: SiteNetwork, chains: int, rng: np.random.Generator
    ) -> None:
        self._grounding, self._rng, sites = grounding, rng, grounding.sites
        self.mine: BoolArray = np.zeros(len(sites.sizes), dtype=bool)
        self._colours: list[Colour] = []
        if not grounding.opaque:
            return
        for group in grounding.opaque:
            self.mine[group.scalars[grounding.linked(group, group.scalars)]] = True
        counts = np.repeat(
            [isinstance(v, Count) for v in sites.graph.variables.prototypes],
            np.diff(sites.graph.variables.starts),
        )
        self._whole = np.tile(counts[sites.variable], sites.data.rows)
        self._log_steps = np.zeros((chains, len(sites.sizes)))
        self._adaptations = 0
        self._colours = self._coloured(net, np.flatnonzero(self.mine & sites.needed))

    def _coloured(self, net: SiteNetwork, movers: IntArray) -> list[Colour]:
        grounding = self._grounding

        def members(sites: IntArray, needed: BoolArray) -> Members:
            hidden = grounding.sites.hidden[sites] & needed[:, None]
            return Members(sites, np.zeros(1, dtype=np.int64), hidden, hidden)

        # In the order of `log_values`.
        parts = [members(g.scalars, g.needed) for g in grounding.linear + grounding.opaque]
        self.scopes = scopes = joined_scopes(net.tables.scopes, make_scopes(len(self.mine), parts))
        colour, result = colours(scopes, movers), []
        for number in range(colour.max(initial=-1) + 1):
            chosen = movers[colour == number]
            entries = scopes.link[np.isin(scopes.site[scopes.link], chosen)]
            mover = np.searchsorted(chosen, scopes.site[entries])
            result.append(Colour(chosen, mover, scopes.owner[entries]))
        return result

    def deviations(self) -> FloatArray:
        """(chains, sites) rough conditional standard deviations, from the adapted steps."""
        return np.asarray(np.exp(self._log_steps) / _STEP_PER_DEVIATION)

    def sweep(
        self,
        model: Model,
        net: SiteNetwork,
        codes: Array,
        reals: FloatArray,
        beta: float,
        adapt: bool,
    ) -> None:
        """Update the (chains, sites) `codes` and `reals` in place."""
        grounding = self._grounding
        current = log_values(grounding, model, net, codes, reals) if self._colours else np.empty(0)
        self._adaptations += adapt
        for sites, mover, factor in self._colours:
            new_codes, new_reals = self._proposal(sites, codes, reals)
            proposed = log_values(grounding, model, net, new_codes, new_reals)
            starts = bounds(np.bincount(mover))[:-1]
            before, after = (np.add.reduceat(v[:, factor], starts, 1) for v in (current, proposed))
            with np.errstate(invalid="ignore"):
                bar = -self._rng.exponential(size=before.shape) / beta
                accepted = (after - before > bar) | (before == -np.inf)
            for old, new in ((codes, new_codes), (reals, new_reals)):
                if old.size:
                    old[:, sites] = np.where(accepted, new[:, sites], old[:, sites])
            current[:, factor] = np.where(
                accepted[:, mover], proposed[:, factor], current[:, factor]
            )
            if adapt:
                rate = 2 / np.sqrt(1 + self._adaptations / 4)
                self._log_steps[:, sites] += rate * (accepted - _ACCEPTANCE) * (before > -np.inf)
        for group in grounding.opaque:
            self.draw_children(model, group, ~group.needed, codes, reals)

    def _proposal(
        self, sites: IntArray, codes: Array, reals: FloatArray
    ) -> tuple[Array, FloatArray]:
        rng, sizes = self._rng, self._grounding.sites.sizes[sites]
        shape, codes, reals = (len(codes), len(sites)), codes.copy(), reals.copy()
        if sizes.any():
            codes[:, sites] = rng.integers(sizes.clip(1), size=shape)
        if not sizes.all():
            # Steps of mixed sizes forgive a poor adaptation.
            steps = rng.normal(size=shape) * rng.lognormal(self._log_steps[:, sites], 0.5)
            whole, here = self._whole[sites], reals[:, sites]
            moved = here + np.where(whole, np.sign(steps) * np.ceil(np.abs(steps)), steps)
            # Reflection at -1/2 keeps a count's proposal symmetric.
            reflected = np.where(whole & (moved < 0), -1 - moved, moved)
            reals[:, sites] = np.where(sizes > 0, here, reflected)
        return codes, reals

    def draw_children(
        self, model: Model, group: Instances, wanted: BoolArray, codes: Array, reals: FloatArray
    ) -> None:
        """Draw the children of some of a group's instances from their conditionals."""
        if not wanted.any():
            return
        sets, entries = group.source.sets(model), np.arange(entry_count(group.factor.scope[-1]))
        target = codes if group.factor.sizes[-1] else reals
        for number, at, _, x in group.by_set(*group.rows(group.at_states(codes, reals))):
            chain, instance = np.divmod(at, len(group))
            own = wanted[instance]
            if own.any():
                drawn = group.factor.family.sample(one_set(sets, number), x[own], self._rng)
                sites = group.sites[instance[own], -1:] + entries
                target[chain[own, None], sites] = np.reshape(drawn, sites.shape)
