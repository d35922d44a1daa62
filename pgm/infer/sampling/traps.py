"""Tells a state that the evidence excludes from one that the chains could not reach.

A scout is put in each state that the chains hardly visited, held there while the rest settle around
it, and let go. As much probability flows into a set of states as out of it. So if the scout leaves
after t sweeps, while n draws never entered, the set has a probability of about t / n at most. If
the scout stays, the draws say nothing of its probability.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.infer.sampling.chains import Chains
from pgm.infer.sampling.metropolis import log_case_weights
from pgm.plan.approximate.site_scopes import linked_scopes, with_tables
from pgm.scopes import bounds

#: A state is hardly visited if it is expected in fewer draws than this, and in a smaller share.
_FEW_DRAWS, _SMALL_SHARE = 20, 0.01
#: Past this many such states, each scout takes several.
_SCOUTS = 48
#: Sweeps for which a scout is held, between looks at it, and at the most for it to leave.
_HOLD, _LOOK, _PATIENCE = 16, 4, 256
#: Holds a site, and yet yields to a zero.
_PENALTY = -1e100
#: A mode whose states are this far below those of the chains, in nats, counts for nothing.
_NEGLIGIBLE = 30.0


class Findings(NamedTuple):
    """By site: the longest stay in a rare state, and what rare states add to a real's error."""

    stays: FloatArray
    errors: FloatArray
    complaint: str = ""


def probe(chains: Chains, means: FloatArray, sweeps: int, beta: float) -> Findings:
    """`means` has the chains' estimate for each of all states, then for each real site."""
    sites, draws = chains.grounding.sites, sweeps * len(chains.codes)
    found = Findings(np.ones(len(sites.sizes)), np.zeros(len(sites.reals)))
    probabilities, centres = np.split(means, [sites.slot[-1]])
    states = np.flatnonzero(
        chains.allowed & (probabilities < min(_FEW_DRAWS / draws, _SMALL_SHARE))
    )
    if not len(states):
        return found
    owners = np.searchsorted(sites.slot, states, "right") - 1
    coupled = _coupled(chains)[owners]
    # Even where it is drawn exactly, a rare state may put a real variable far from its mean.
    real = np.flatnonzero(chains.grounding.free & (sites.sizes == 0))
    telling = np.isin(owners, chains.net.units.scopes.site) & sites.hidden[owners] & bool(len(real))
    wanted = coupled | (telling & (probabilities[states] * draws > 1 / _FEW_DRAWS**2))
    if not wanted.any():
        return found
    states, owners, coupled = states[wanted], owners[wanted], coupled[wanted]
    scout = _Scout(chains, states, owners, beta)
    # Cases are independent, so one scout serves them all.
    cases = sites.case_of(owners)
    rank = np.arange(len(states)) - np.searchsorted(cases, cases)
    turn = rank % max(min(_SCOUTS, sweeps // _HOLD), sites.sizes[owners].max())
    for number in range(turn.max() + 1):
        chosen = turn == number
        distances = np.abs(scout.hold(chosen)[real] - centres[real])
        shares = np.bincount(cases, probabilities[states] * chosen, chains.grounding.cases)
        errors = distances * np.sqrt(shares[sites.case_of(real)] / draws)
        found.errors[real] = np.maximum(found.errors[real], errors)
        stay, trapped = scout.release(coupled)
        for site in owners[trapped][:1]:
            return found._replace(
                complaint=f"The chains have not mixed: {sites.label(site)} has a state that they "
                "could not reach or leave. Do not rely on these beliefs: use larger `blocks`, or "
                "pgm.JunctionTree."
            )
        np.maximum.at(found.stays, owners, stay)
    return found


def _coupled(chains: Chains) -> BoolArray:
    """The sites whose draws depend on the chain's past."""
    grounding, net = chains.grounding, chains.swept
    coupled = chains.metropolis.mine.copy()
    for scopes in (net.tables.scopes, net.units.scopes):
        owners = scopes.owner[scopes.link]
        coupled[scopes.site[scopes.link[np.bincount(owners)[owners] > 1]]] = True
    return coupled & grounding.free & grounding.sites.needed & ~chains.plan.exact


class _Scout:
    """One more chain, on a network with a table for each suspect site by which to hold it."""

    def __init__(self, chains: Chains, states: IntArray, owners: IntArray, beta: float) -> None:
        self._chains, self._states, self._owners, self._beta = chains, states, owners, beta
        sites, (suspects, table) = chains.grounding.sites, np.unique(owners, return_inverse=True)
        ones, ends = np.ones_like(suspects), bounds(sites.sizes[suspects])
        scopes = linked_scopes(len(sites.sizes), ones, suspects, ones, ones > 0)
        holds = np.zeros(ends[-1])
        net = with_tables(chains.net, scopes, ends[:-1], sites.case_of(suspects), holds)
        self._holds = net.tables.values[-len(holds) :]
        self._site_of_hold = np.repeat(suspects, sites.sizes[suspects])
        self._codes = states - sites.slot[owners]
        self._entries, self._cases = ends[table] + self._codes, sites.case_of(owners)
        state = chains.codes[:1].copy(), chains.reals[:1].copy()
        self._own = Chains(
            chains.grounding,
            chains.model,
            1,
            chains.rng,
            blocks=chains.blocks,
            beta=beta,
            net=net,
            state=state,
        )
        self._floor = self._heights(chains).min(axis=0) - _NEGLIGIBLE / beta

    def _heights(self, chains: Chains) -> FloatArray:
        """(chains, cases) log weights, with each real site counted by its width."""
        grounding, sites = chains.grounding, chains.grounding.sites
        heights = log_case_weights(grounding, chains.model, chains.net, chains.codes, chains.reals)
        real = np.flatnonzero(grounding.free & (sites.sizes == 0))
        for height, deviations in zip(heights, chains.deviations(), strict=True):
            widths = np.log(deviations[real]) / self._beta
            height += np.bincount(sites.case_of(real), widths, grounding.cases)
        return heights

    def hold(self, chosen: BoolArray) -> FloatArray:
        """Settle around the chosen states; returns the real sites' values."""
        own, held = self._own, self._owners[chosen]
        own.codes[0], own.reals[0] = self._chains.codes[0], self._chains.reals[0]
        own.force(held, self._codes[chosen])
        self._holds[np.isin(self._site_of_hold, held)] = _PENALTY
        self._holds[self._entries[chosen]] = 0.0
        own.run(np.full(_HOLD, self._beta), adapt=True)
        self._holds[:] = 0.0
        return np.asarray(own.reals[0])

    def release(self, watched: BoolArray) -> tuple[FloatArray, BoolArray]:
        """The sweeps then spent in each watched state, and which of them it never left."""
        own, stay, inside = self._own, np.zeros(len(watched)), watched.copy()
        own.take_probabilities(1)
        for _ in range(_PATIENCE // _LOOK):
            own.run(np.full(_LOOK, self._beta))
            shares = own.take_probabilities(_LOOK)[0, self._states]
            stay += _LOOK * shares * inside
            inside &= shares > 0.5
            if not inside.any():
                return stay, inside
        # A random walk may be far from the top of its mode.
        if own.metropolis.mine.any():
            return stay, inside
        negligible = (self._heights(own)[0] < self._floor)[self._cases]
        return stay * ~negligible, inside & ~negligible
