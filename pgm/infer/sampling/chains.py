"""Several Markov chains over one flat network, which can persist from model to model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.errors import ImpossibleEvidenceError, UnsupportedError
from pgm.graph.factors import Start
from pgm.graph.model import Model
from pgm.infer.ancestral import complete
from pgm.infer.sampling.metropolis import Metropolis, log_case_weights
from pgm.infer.sampling.starts import make_possible, scattered
from pgm.kernels.sampling.gaussian import Regions, triangle_for
from pgm.kernels.sampling.sweeps import (
    LOOKUP,
    REAL,
    REGIONS,
    Chain,
    run_discrete,
    run_hybrid,
    run_look_ups,
)
from pgm.kernels.sites import SiteNetwork, table_extremes
from pgm.plan.approximate.gibbs_schedule import SweepPlan
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.sites import Sites
from pgm.threads import Crew

#: A kernel returns after about this many reads, so that Ctrl-C is heard.
_WORK_PER_CALL = 1 << 25
#: Below this many reads in a call, threads cost more than they save.
_WORK_PER_THREAD = 1 << 17
NO_SITES = np.empty(0, dtype=np.int64)
_NO_REGIONS = Regions(*[NO_SITES] * len(Regions._fields))


class Chains:
    """Chains at scattered, possible states. For `blocks` and `tabulate`, see `SweepPlan`.

    `start` has values for some sites, and `state` the codes and reals of all.

    Attributes:
        codes, reals: (chains, sites) current values.
        allowed: The states that zeros, taken a table at a time, do not exclude.
    """

    def __init__(
        self,
        grounding: Grounding,
        model: Model,
        count: int,
        rng: np.random.Generator,
        *,
        blocks: Sequence[IntArray] | None = None,
        tabulate: int = 0,
        beta: float = 1.0,
        start: Data | None = None,
        threads: int = 1,
        net: SiteNetwork | None = None,
        state: tuple[Array, FloatArray] | None = None,
    ) -> None:
        self.rng, self.blocks = rng, blocks
        self.grounding, self._threads, sites = grounding, min(threads, count), grounding.sites
        net = grounding.bind(model) if net is None else net
        self.metropolis = Metropolis(grounding, net, count, rng)
        outside, self._gaussian = self.metropolis.mine, None
        mine = grounding.free & ~outside
        if blocks is None and (mine & sites.needed & (sites.sizes == 0)).any():
            # SciPy is slow to import.
            from pgm.plan.approximate.gaussian_blocks import GaussianBlocks

            self._gaussian = GaussianBlocks(sites, net, mine, tabulate)
            outside = outside | self._gaussian.drawn
        self._jumps = None
        if blocks is None and grounding.opaque and (grounding.free & (sites.sizes > 0)).any():
            from pgm.infer.sampling.jumps import Jumps

            self._jumps = Jumps(grounding, net, self.metropolis)
        self._regions = self._gaussian.regions if self._gaussian else _NO_REGIONS
        self._adopt(model, net, beta)
        self.plan = SweepPlan(grounding, self.swept, outside, blocks, tabulate, beta == np.inf)
        self._schedule = self.plan.bind(self.swept, beta, bool(len(self._regions.turns)))
        self.blocked = self.plan.blocked.copy()
        self.blocked[self._regions.site] = self.blocked[self._regions.switch] = True
        if state is None:
            self.codes = scattered(grounding, count, rng)
            self.reals = np.tile(sites.reals, (count, 1))
        else:
            self.codes, self.reals = state
        if start is not None:
            self._impose(start, slice(None), grounding.free)
        self._searched = grounding.free & sites.needed & ~self.plan.exact & (sites.sizes > 0)
        self.allowed = make_possible(
            grounding, self.swept, self.plan.lowest, self._searched, self.codes
        )
        if state is None and (grounding.free & (sites.sizes == 0)).any():
            self._draw_reals(rng)
            if start is not None:
                self._impose(start, slice(None), grounding.free & (sites.sizes == 0))
        self._sums = np.zeros((count, sites.slot[-1]))
        self._spread = np.ones(self.reals.shape)
        seeds = rng.integers(1 << 64, size=count, dtype=np.uint64)
        self._chains = [self._chain(number, seed) for number, seed in enumerate(seeds)]
        self._triangles = [triangle_for(self._regions, net) for _ in seeds if len(sites.reals)]
        self._work = 1 + int(
            len(sites.sizes)
            + len(net.tables.scopes.link)
            + 8 * (len(net.units.scopes.site) + self._schedule.cliques.offset[-1])
            + 64 * np.diff(self._regions.unit_start) @ (1 + self._regions.turns)
        )
        self._first_of_two = sites.slot[:-1][(sites.sizes == 2) & grounding.free]
        self._visits = np.repeat(self.plan.visits.clip(1), sites.sizes)
        self._given = sites.indicators(sites.codes) * np.repeat(~grounding.free, sites.sizes)

    def _adopt(self, model: Model, net: SiteNetwork, beta: float) -> None:
        self.grounding.check_findings(net)
        self.model, self.net = model, net
        self.swept = self._gaussian.collapsed(net, beta) if self._gaussian else net

    def rebind(self, model: Model) -> None:
        """Carry on from the current states under new parameters."""
        self._adopt(model, self.grounding.bind(model), 1.0)
        self._schedule = self.plan.bind(self.swept, 1.0, bool(len(self._regions.turns)))
        if np.isinf(self.net.tables.values).any():
            lowest = table_extremes(self.swept)[0]
            make_possible(self.grounding, self.swept, lowest, self._searched, self.codes)

    def force(self, sites: IntArray, states: IntArray) -> None:
        """Set some sites as far as zeros allow, and take along those that are tied to them."""
        for floors in (self.plan.floors(), None):
            before = self.codes.copy()
            self.codes[:, sites] = states
            try:
                rest = self.plan.lowest, self._searched, self.codes, sites, floors
                make_possible(self.grounding, self.swept, *rest)
            except (ImpossibleEvidenceError, UnsupportedError):
                self.codes[:] = before

    def _draw_reals(self, rng: np.random.Generator) -> None:
        """Start from the prior given the discrete sites, which is within every family's support."""
        graph, sites, data = self.grounding.graph, self.grounding.sites, self.grounding.data
        flat = any(isinstance(item, Start) and item.rule == "diffuse" for item in graph.initial)
        if graph.is_directed and not flat:
            heads = sites.of(np.arange(len(data.codes))[:, None], np.arange(data.rows))
            for chain, codes in enumerate(self.codes):
                states = np.where(sites.sizes[heads], codes[heads].astype(np.int32), data.codes)
                drawn = complete(self.model, replace(data, codes=states), rng)
                self._impose(drawn, chain, self.grounding.free & (sites.sizes == 0))

    def _impose(self, data: Data, chains: int | slice, where: BoolArray) -> None:
        given = Sites(self.grounding.graph, data, prune=False)
        at = np.flatnonzero(where & ~given.hidden)
        self.codes[chains, at] = given.codes[at]
        if self.reals.size:
            self.reals[chains, at] = given.reals[at]

    def _chain(self, number: int, seed: int) -> Chain:
        units, sites = self.net.units, self.grounding.sites
        dim = int(np.diff(sites.first).max(initial=1))
        # Padding keeps what threads write apart in the cache.
        widest = 16 + max(dim, sites.sizes.max(initial=0), np.diff(units.first).max(initial=0))
        return Chain(
            codes=self.codes[number],
            reals=self.reals[number],
            generator=np.full(16, seed, dtype=np.uint64),
            sums=self._sums[number],
            spread=self._spread[number],
            predictors=np.zeros(units.first[-1]),
            offsets=np.zeros(len(units.base), dtype=np.int64),
            trial=np.zeros(widest),
            field=np.zeros(widest),
            precision=np.zeros((dim, dim)),
            tables=np.zeros(self._schedule.cliques.offset[-1]),
            space=self.plan.workspace(),
        )

    def run(
        self,
        betas: FloatArray,
        watched: IntArray = NO_SITES,
        *,
        adapt: bool = False,
        energies: FloatArray | None = None,
    ) -> FloatArray:
        """Sweep once at each inverse temperature; returns (chains, sweeps, watched) values.

        `energies`, zeroed (chains, sweeps, cases), takes the log weights before each sweep.
        """
        count, by_turns = len(self._chains), bool(self.grounding.opaque)
        trace = np.empty((count, len(betas), len(watched)))
        weights = np.empty((count, len(betas), 0)) if energies is None else energies
        step = 1 if by_turns else max(1, _WORK_PER_CALL // self._work)
        threaded = self._threads > 1 and self._work * min(step, len(betas)) > _WORK_PER_THREAD

        net, schedule, regions = self.swept, self._schedule, self._regions
        last_kind = schedule.stages[:, 0].max()

        def advance(part: slice, number: int) -> None:
            chain, outputs = self._chains[number], (watched, trace[number, part])
            if last_kind == LOOKUP and energies is None:
                state = chain.codes, chain.reals, chain.sums, chain.generator
                run_look_ups(schedule.program, schedule.tables, net.sizes, *state, *outputs)
            elif last_kind < REAL:
                run_discrete(net, schedule, chain, betas[part], *outputs, weights[number, part])
            else:
                space = regions, self._triangles[number]
                run_hybrid(net, schedule, chain, *space, betas[part], *outputs)

        with Crew(self._threads if threaded else 1) as crew:
            for first in range(0, len(betas), step):
                crew.share(partial(advance, slice(first, first + step)), count)
                if by_turns:
                    trace[:, first] = self._metropolis_sweep(betas[first], adapt, watched)
        if not np.isfinite(self.reals).all():
            label = self.grounding.sites.label(np.argwhere(~np.isfinite(self.reals))[0, 1])
            raise UnsupportedError(
                f"Nothing pins down {label}, so it has no posterior. Give it a proper conditional "
                "or start, or evidence that bears on it."
            )
        return trace

    def centre(self) -> None:
        """Move the real sites of each Gaussian region to their mean given all others."""
        regions = self._regions._replace(turns=0 * self._regions.turns)
        schedule = self._schedule._replace(stages=np.array([[REGIONS, 0, 0, 0, 0]]))
        cold = np.full(1, np.inf), NO_SITES, np.empty((1, 0))
        if len(regions.turns):
            for chain, triangle in zip(self._chains, self._triangles, strict=True):
                run_hybrid(self.swept, schedule, chain, regions, triangle, *cold)

    def _metropolis_sweep(self, beta: float, adapt: bool, watched: IntArray) -> Array:
        sites = self.grounding.sites
        if self._jumps:
            self._jumps.sweep(self.model, self.net, self.codes, self.reals, beta, self.rng)
        self.metropolis.sweep(self.model, self.net, self.codes, self.reals, beta, adapt)
        mine = np.flatnonzero(self.metropolis.mine & (sites.sizes > 0))
        self._sums[np.arange(len(self.codes))[:, None], sites.slot[mine] + self.codes[:, mine]] += 1
        if not self.reals.size:
            return self.codes[:, watched]
        return np.where(sites.sizes[watched], self.codes[:, watched], self.reals[:, watched])

    def take_probabilities(self, sweeps: int) -> FloatArray:
        """(chains, all states): the mean conditionals of the `sweeps` since the last call."""
        means: FloatArray = self._sums / (self._visits * sweeps)
        self._sums[:] = 0.0
        means[:, self._first_of_two] = (1 - means[:, self._first_of_two + 1]).clip(0)
        means += self._given
        return means.clip(max=1, out=means)

    def deviations(self) -> FloatArray:
        """(chains, sites) conditional standard deviations of the real sites."""
        if not self.grounding.opaque or not self.reals.size:
            return self._spread
        return np.where(self.metropolis.mine, self.metropolis.deviations(), self._spread)

    def log_weights(self) -> FloatArray:
        """(chains, cases) log weights of the current states. Refuses a state that has none."""
        weights = log_case_weights(self.grounding, self.model, self.net, self.codes, self.reals)
        for case in np.flatnonzero((weights == -np.inf).any(axis=0))[:1]:
            where = f" in case {case}" if self.grounding.cases > 1 else ""
            raise ImpossibleEvidenceError(
                f"A chain found no state of positive probability{where}, so the evidence appears "
                "to be impossible. Check the findings, or lengthen `burn_in`."
            )
        return weights
