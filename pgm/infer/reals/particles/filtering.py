"""The forward pass of a particle filter, and the marginals of its steps."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.errors import ImpossibleEvidenceError, UnsupportedError
from pgm.graph.model import Model
from pgm.infer.reals.cells import Cells
from pgm.infer.reals.particles.cloud import Cloud, normalized, systematic, thinned
from pgm.infer.reals.particles.propagation import Propagator
from pgm.plan.approximate.swamping import SWAMPING_LOG, refuse_swamped
from pgm.scopes import distinct


class Filtered(NamedTuple):
    """The particles at the end of a step, before any are dropped.

    Attributes:
        weights: Normalized.
        log_density: That of the step's evidence, given the steps before it.
        size: The effective number of particles; infinite while no value has been drawn.
        lasting: That of the drawn values which no later step draws afresh.
        is_exact: Whether chance has had no part so far.
        merged: If particles were merged for the next step, the number of each one's group.
    """

    cloud: Cloud
    weights: FloatArray
    log_density: float
    size: float
    lasting: float
    is_exact: bool
    merged: IntArray | None


class Filter:
    """One sequence, a step at a time. It resamples when half the effective size is lost."""

    def __init__(self, propagator: Propagator, rng: np.random.Generator) -> None:
        self.propagator, self.rng, self.steps = propagator, rng, 0
        self._cloud, self._is_exact = Cloud(), True
        self._numbers = np.arange(propagator.count)

    def update(
        self, seen: Mapping[int, FloatArray], soft: Mapping[int, FloatArray], row: int
    ) -> Filtered:
        """An error leaves the particles as they were."""
        cloud, count = self._cloud.copy(), self.propagator.count
        try:
            with np.errstate(all="ignore"):
                self.propagator.advance(cloud, self.steps, seen, soft, self.rng)
                weights, log_density = normalized(cloud.logs)
                if log_density != log_density:
                    cloud.logs = np.fmax(cloud.logs, -np.inf)
                    weights, log_density = normalized(cloud.logs)
            if log_density < -SWAMPING_LOG:
                refuse_swamped(cloud.logs[None], "the evidence")
        except UnsupportedError as error:
            raise UnsupportedError(f"Row {row}: {error}") from None
        if not math.isfinite(log_density):
            raise ImpossibleEvidenceError(
                f"No particle gives the evidence in row {row} a finite positive density. Correct "
                "that row, or if it is merely unlikely, use more particles or wider noise."
            )
        is_exact = self._is_exact = self._is_exact and not cloud.is_drawn
        size = 1 / float(weights.dot(weights)) if cloud.is_drawn else math.inf
        ahead, merged = cloud.copy(), None
        ahead.logs = cloud.logs - log_density
        ahead.origins = self._numbers if len(weights) == count else np.arange(len(weights))
        self.propagator.shift(ahead)
        shares = weights
        if len(weights) > 1 and not ahead.latent and self.propagator.has_states_alone(ahead):
            merged, shares = _merge(ahead, weights)
        if not ahead.is_drawn and len(shares) > count:
            chosen, kept = thinned(shares, count, self.rng)
            self._is_exact &= len(chosen) < count
            ahead.select(chosen, np.log(kept))
        elif ahead.is_drawn and (len(shares) > count or size < count / 2):
            ahead.select(systematic(shares, count, self.rng), np.full(count, -math.log(count)))
        self._cloud, self.steps = ahead, self.steps + 1
        lasting = size if not self.propagator.graph.is_slice else math.inf
        for key in self.propagator.real_constants:
            # Resampling evens the weights, but only by copying the values that it has.
            if (values := cloud.values.get(key)) is not None and len(values) > 1 and cloud.is_drawn:
                own = np.bincount(np.unique(values[:, 0], return_inverse=True)[1], weights)
                lasting = min(lasting, 1 / float(own.dot(own)))
        return Filtered(cloud, weights, log_density, size, lasting, is_exact, merged)


def _merge(cloud: Cloud, weights: FloatArray) -> tuple[IntArray, FloatArray]:
    """Pool the particles that are in the same states. Returns their groups, and those's weights."""
    states = [own for own in cloud.values.values() if len(own) > 1]
    groups = distinct(np.hstack([np.zeros((len(weights), 1)), *states]).astype(np.int64))[1]
    shares, members = np.bincount(groups, weights), np.empty(groups.max() + 1, dtype=np.int64)
    members[groups] = np.arange(len(groups))
    cloud.select(members[shares > 0], np.log(shares[shares > 0]))
    cloud.is_drawn = False
    return groups, np.asarray(shares[shares > 0], dtype=np.float64)


def evidence_of(cells: Cells) -> Iterator[tuple[dict[int, FloatArray], dict[int, FloatArray]]]:
    """For each row, the (1, width) values that are at least partly seen, and the soft evidence."""
    seen, firsts = cells.by_variable(~np.isnan(cells.table)), cells.firsts
    columns = {
        v: (
            np.ascontiguousarray(cells.table[firsts[v] : firsts[v + 1]].T)[:, None],
            seen[v].tolist(),
        )
        for v in np.flatnonzero(seen.any(axis=1)).tolist()
    }
    for row in range(cells.data.rows):
        values = {v: column[row] for v, (column, has) in columns.items() if has[row]}
        yield values, {v: own[row] for v, own in cells.data.likelihoods.items()}


def forward(propagator: Propagator, cells: Cells, rng: np.random.Generator) -> Iterator[Filtered]:
    """Every row of every sequence."""
    rows = zip(cells.data.steps.tolist(), evidence_of(cells), strict=True)
    for row, (step, (seen, soft)) in enumerate(rows):
        if not step:
            running = Filter(propagator, rng)
        yield running.update(seen, soft, row)


def with_leaf(
    propagator: Propagator, cloud: Cloud, variable: int, step: int, rng: np.random.Generator
) -> Cloud:
    """The cloud, or a copy of it to which a leaf that is missing, wholly or in part, is added."""
    value = cloud.values.get((variable, 0))
    if not propagator.is_leaf[variable] or (variable, 0) in cloud.latent:
        return cloud
    if value is not None and not math.isnan(value[0].sum()):
        return cloud
    cloud = cloud.copy()
    cloud.values.pop((variable, 0), None)
    with np.errstate(all="ignore"):
        propagator.add(cloud, variable, step, None, rng)
    if value is not None:
        propagator.require(cloud, [(variable, 0)], rng)
        cloud.values[variable, 0] = np.where(np.isnan(value), cloud.values[variable, 0], value)
    return cloud


def overlooked(model: Model, cells: Cells, logs: FloatArray) -> str:
    """A doubt, if particles find far more mass in some sequence than these log-likelihoods do.

    Their estimate is unbiased, so by Markov's inequality it is seldom so far above the truth.
    """
    steps = forward(Propagator(model, cells, 200), cells, np.random.default_rng(0))
    try:
        own = np.add.reduceat([found.log_density for found in steps], cells.data.bounds[:-1])
    except (UnsupportedError, ImpossibleEvidenceError):
        return ""
    return (
        f"The approximation has missed a mode in the sequence from row "
        f"{cells.data.bounds[np.argmax(own - logs)]}. Use pgm.ParticleFilter."
    ) * bool((own > logs + 6).any())


def rough_moments(model: Model, cells: Cells) -> tuple[FloatArray, FloatArray]:
    """The (entries, rows) filtered means and variances, from a few particles."""
    propagator, rng = Propagator(model, cells, 100), np.random.default_rng(0)
    mean, variance = np.nan_to_num(cells.table), np.zeros(cells.table.shape)
    gaps = cells.by_variable(np.isnan(cells.table)) & (cells.sizes == 0)[:, None]
    for row, found in enumerate(forward(propagator, cells, rng)):
        for variable in np.flatnonzero(gaps[:, row]).tolist():
            if (key := (variable, 0)) in found.cloud.values or key in found.cloud.latent:
                own = slice(cells.firsts[variable], cells.firsts[variable + 1])
                mean[own, row], covariance = found.cloud.moments(key, found.weights)
                variance[own, row] = covariance.diagonal()
    # Where few particles are left, their spread says too little.
    for entry in range(len(variance)):
        line = variance[entry]
        typical = np.median(line[line > 0]) if (line > 0).any() else 1.0
        line[:] = line.clip(typical / 4, typical * 1e4)
    return np.nan_to_num(mean), np.nan_to_num(variance, nan=1.0)
