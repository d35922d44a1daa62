"""The mean-field approximation."""

from functools import partial
from typing import Any

import numpy as np

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import Array, FloatArray, Seed
from pgm.data.encoded import Data
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations, Moments, Statistics, as_moments, pooled
from pgm.infer.approximate import (
    ApproximatePosterior,
    EStep,
    IterativeEngine,
    Layout,
    independent_moments,
)
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.sampling.chains import Chains
from pgm.kernels.sites import SWITCH, SiteNetwork
from pgm.kernels.variational.mean_field import Beliefs, expect_tables, refit_units, update_beliefs
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.instances import Instances
from pgm.scopes import bounds

#: A linear predictor with up to this many joint states of hidden inputs is listed as a table,
#: which needs no further bound: in a query, and in an E-step.
_WIDEST, _WIDEST_TO_LEARN = 1024, 32
_STARTING_SWEEPS, _STARTING_TABLE = 10, 64
#: After each so many sweeps, a move is put down to rounding if it can be, up to this size.
_ROUNDING_SWEEPS, _MOST_ROUNDING = 100, 1e-4


class Ascent:
    """Product distributions over one flat network."""

    def __init__(self, grounding: Grounding) -> None:
        self.grounding = grounding
        reason = "with these hidden variables, its expected log density has no closed form"
        grounding.refuse(grounding.opaque, "Mean field", reason)
        switched = [g for g in grounding.linear if g.hidden[:, : len(g.factor.switches)].any()]
        grounding.refuse(switched, "Mean field", "it has a hidden switch and is no table")
        many = [group for group in grounding.linear if group.factor.sizes[-1] > 2]
        grounding.refuse(many, "Mean field", "it has many hidden inputs and more than two states")
        self._free = np.flatnonzero(grounding.free)

    def _beliefs(self, q: FloatArray, mean: FloatArray) -> Beliefs:
        sites, units = self.grounding.sites, self.grounding.units
        scopes, count = units.scopes, len(units.base)
        moves = scopes.stride * sites.codes[scopes.site] * (units.role == SWITCH)
        return Beliefs(
            hidden=sites.hidden,
            q=q,
            mean=mean.copy(),
            variance=np.zeros(len(mean)),
            offsets=units.base + np.diff(bounds(moves)[scopes.start]),
            predictors=np.zeros(units.first[-1]),
            xi=np.full(count, 0.5),
            logs=np.zeros((count, 2)),
            shares=np.divide(1.0, np.diff(scopes.start)[scopes.owner]),
            known=np.zeros(count),
            field=np.zeros(sites.sizes.max(initial=2)),
            digits=np.zeros(64, dtype=np.int64),
        )

    def starts(
        self, model: Model, net: SiteNetwork, count: int, rng: np.random.Generator
    ) -> list[Beliefs]:
        """Point masses on draws, which no zero excludes, and uniform beliefs if there is none."""
        sites = self.grounding.sites
        chains = Chains(self.grounding, model, count, rng, tabulate=_STARTING_TABLE, net=net)
        chains.run(np.ones(_STARTING_SWEEPS))
        # One site at a time, the means of tightly tied reals would hardly move.
        chains.centre()
        chains.log_weights()
        starts = list(map(self._beliefs, map(sites.indicators, chains.codes), chains.reals))
        if np.isfinite(net.tables.values).all() and count > 1:
            hidden, sizes = (
                np.repeat(by_site, sites.sizes) for by_site in (sites.hidden, sites.sizes)
            )
            starts[-1] = self._beliefs(
                np.where(hidden, np.divide(1.0, sizes), starts[-1].q), starts[-1].mean
            )
        return starts

    def climb(
        self, net: SiteNetwork, beliefs: Beliefs, max_iter: int, tol: float
    ) -> tuple[int, float, bool]:
        """Returns the sweeps, the largest move in the last, and whether that is too large."""
        iterations, residual, unused = 0, np.inf, np.zeros(self.grounding.cases)
        while iterations < max_iter and residual > tol:
            refit_units(net, beliefs, unused)
            residual = update_beliefs(net, beliefs, self._free)
            iterations += 1
            if iterations % _ROUNDING_SWEEPS == 0 and residual < self._rounding(beliefs):
                return iterations, residual, False
        return iterations, residual, residual > tol

    def _rounding(self, beliefs: Beliefs) -> float:
        """The move, in deviations, that rounding alone gives a mean far from zero."""
        real = np.flatnonzero(beliefs.variance > 0)
        moves = np.spacing(np.abs(beliefs.mean[real])) / np.sqrt(beliefs.variance[real])
        return float(min(16 * moves.max(initial=0), _MOST_ROUNDING))

    def bounds(self, net: SiteNetwork, beliefs: Beliefs) -> tuple[FloatArray, FloatArray]:
        """Each case's lower bound, and the tables' weighted beliefs."""
        grounding, counts = self.grounding, np.zeros(len(net.tables.values))
        bounds = grounding.entropies(beliefs.q, deviations=np.sqrt(beliefs.variance))
        refit_units(net, beliefs, bounds)
        expect_tables(net, beliefs, grounding.case_weights, counts, bounds)
        return bounds, counts


class MeanFieldPosterior(ApproximatePosterior):
    """Independent beliefs. `lower_bound`, also `log_evidence`, never exceeds log P(e)."""

    method = "mean field"
    log_evidence_kind = "lower bound"

    @property
    def lower_bound(self) -> Any:
        return self.log_evidence


class MeanField(IterativeEngine[MeanFieldPosterior]):
    """The product of independent beliefs that best bounds the log evidence from below.

    It handles tables, linear-Gaussian variables, and logistic and noisy-OR units of any width.

    Args:
        n_init: The number of starts. Each case keeps its best local optimum.
        rng: Seeds the starts. The default makes a query repeatable.
    """

    _last: Grounding | None = None

    def __init__(self, model: Model, n_init: int = 4, rng: Seed = 0) -> None:
        super().__init__(model)
        self.n_init = count_of("n_init", n_init)
        self._rng = rng

    def __getstate__(self) -> dict[str, Any]:
        """Without the last evidence."""
        return {**vars(self), "_last": None}

    def _solve(self, data: Data, layout: Layout, max_iter: int, tol: float) -> MeanFieldPosterior:
        self._last = grounding = Grounding.of(self.model.graph, data, _WIDEST, "keep", self._last)
        ascent, sites = Ascent(grounding), grounding.sites
        net = grounding.bind(self.model)
        starts = ascent.starts(self.model, net, self.n_init, generator(self._rng))
        reports = np.array([ascent.climb(net, beliefs, max_iter, tol) for beliefs in starts])
        bounds = np.array([ascent.bounds(net, beliefs)[0] for beliefs in starts])
        best = bounds.argmax(axis=0)
        winner = np.repeat(best[sites.case], sites.width)

        def chosen(part: str, owners: Array) -> FloatArray:
            values = np.array([getattr(beliefs, part) for beliefs in starts])
            return np.asarray(values[owners[: values.shape[1]], np.arange(values.shape[1])])

        q = chosen("q", np.repeat(winner, sites.sizes))
        mean, variance = chosen("mean", winner), chosen("variance", winner)
        iterations, residual, still_moves = reports[np.unique(best)].max(axis=0)

        def product(numbers: tuple[int, ...]) -> Marginal | RealMarginal:
            if not sites.graph.variables.sizes[numbers[0]]:
                return independent_moments(sites, mean, variance, numbers, layout)
            table = np.ones(data.rows)
            for first in (sites.every(number) for number in numbers):
                marginal = q[sites.slot[first] + np.arange(sites.sizes[first[0, 0]])]
                table = np.einsum("r...,rs->r...s", table, marginal)
            variables = [sites.graph.variables[number] for number in numbers]
            return labelled(table[0] if layout == "case" else table, variables)

        complaint = bool(still_moves) * (
            f"Mean field has not converged: after {iterations:.0f} sweeps, beliefs still move by "
            f"{residual:.3g}. Its bound holds, but raising `max_iter` would tighten it."
        )
        diagnostics = {"iterations": int(iterations), "residual": float(residual)}
        return MeanFieldPosterior(
            sites, layout, q, bounds.max(axis=0), product, diagnostics, complaint
        )

    @staticmethod
    def e_step(max_iter: int = 10, tol: float = 1e-4, *, draws: int = 8, rng: Seed = 0) -> EStep:
        """For `pgm.em(..., e_step=)`: up to `max_iter` more sweeps from the last beliefs.

        The history is a lower bound. It never falls, unless a logistic or noisy-OR unit is too wide
        for a table: the statistics of those come from `draws` draws of the beliefs.
        """
        limits = count_of("max_iter", max_iter), number_below("tol", tol)
        return partial(VariationalExpectations, *limits, count_of("draws", draws), generator(rng))


class VariationalExpectations:
    """An E-step whose beliefs carry on from one call to the next."""

    def __init__(
        self,
        max_iter: int,
        tol: float,
        draws: int,
        rng: np.random.Generator,
        graph: Graph,
        data: Data,
    ) -> None:
        self._limits, self._draws, self._rng = (max_iter, tol), draws, rng.spawn(1)[0]
        self._ascent = Ascent(Grounding(graph, data, _WIDEST_TO_LEARN, "drop"))
        self._beliefs: Beliefs | None = None

    def __call__(self, model: Model) -> Expectations:
        ascent, grounding = self._ascent, self._ascent.grounding
        net = grounding.bind(model)
        zeros = np.isinf(net.tables.values).any()
        if self._beliefs is None or (
            zeros and np.isinf(ascent.bounds(net, self._beliefs)[0]).any()
        ):
            self._beliefs = ascent.starts(model, net, 1, self._rng)[0]
        beliefs = self._beliefs
        ascent.climb(net, beliefs, *self._limits)
        bounds, counts = ascent.bounds(net, beliefs)
        parts, graph = [grounding.table_statistics(counts)], grounding.sites.graph
        # A Gaussian's rows with no gap are listed, and must add to the moments of those with one.
        for number in parts[0].keys() & graph.gaussian_factors - graph.reading.keys():
            parts[0][number] = as_moments(graph.factors[number], parts[0][number])
        parts += [self._moments(g, beliefs) for g in grounding.linear if not g.factor.sizes[-1]]
        if discrete := [group for group in grounding.linear if group.factor.sizes[-1]]:
            reals = np.broadcast_to(beliefs.mean, (self._draws, len(beliefs.mean)))
            parts.append(grounding.drawn_statistics(discrete, self._drawn(beliefs), reals))
        return Expectations(float(bounds @ grounding.case_weights), pooled(*parts), "lower bound")

    def _drawn(self, beliefs: Beliefs) -> Array:
        """(draws, sites) states, stratified within each site."""
        sites, rng = self._ascent.grounding.sites, self._rng
        shape = (self._draws, len(sites.sizes))
        strata = rng.permuted(np.broadcast_to(np.arange(self._draws)[:, None], shape), axis=0)
        left, codes = (strata + rng.random(shape)) / self._draws, np.zeros(shape, dtype=np.int64)
        for state in range(sites.sizes.max() - 1):
            more = np.flatnonzero(sites.sizes > state + 1)
            left[:, more] -= beliefs.q[sites.slot[more] + state]
            codes[:, more] += left[:, more] >= 0
        return codes

    def _moments(self, group: Instances, beliefs: Beliefs) -> dict[int, Statistics]:
        grounding, factor = self._ascent.grounding, group.factor
        sites, switches = grounding.sites, len(factor.switches)
        # Each column of [x, y]: its mean, its mean square less a real's squared mean, its variable.
        means, seconds, owners = [], [], []
        for axis in range(switches, len(factor.scope)):
            first, entries = group.sites[:, axis, None], np.arange(factor.scope[axis].width)
            if factor.sizes[axis]:
                means.append(beliefs.q[sites.slot[first] + 1 + entries])
                seconds.append(means[-1])
            else:
                means.append(beliefs.mean[first + entries])
                seconds.append(beliefs.variance[first + entries])
            owners += [axis if factor.sizes[axis] else np.nan] * len(entries)
        mean, second = np.hstack(means), np.hstack(seconds)
        exclusive, size = np.equal.outer(owners, owners), len(owners)
        sets = group.set_numbers(list(sites.codes[group.sites[:, :switches]].T), group.copy)
        weights = grounding.case_weights[group.case] * group.applies[sets]
        total = np.bincount(sets, weights, factor.set_count).astype(np.float64)
        centre, scatter = np.zeros((len(total), size)), np.zeros((len(total), size, size))
        for number in np.flatnonzero(total):
            rows = np.flatnonzero(sets == number)
            w, m = weights[rows], mean[rows]
            centre[number] = w @ m / total[number]
            gaps = m - centre[number]
            scatter[number] = (
                (gaps.T * w) @ gaps + np.diag(w @ second[rows]) - exclusive * ((m.T * w) @ m)
            )
        return {group.number: Moments(total, centre, scatter)}
