"""Whole paths from a particle filter's steps, drawn backwards.

Each path chooses among its true ancestor and a few fresh candidates, by how well they explain what
it has drawn so far. That leaves the smoothing distribution invariant at a cost that is linear in
the particles (Bunch and Godsill, 2013), and keeps early steps from resting on one ancestor.
"""

from collections.abc import Sequence

import numpy as np

from pgm.arrays import FloatArray, IntArray, draw_states
from pgm.infer.reals.draws import Draws
from pgm.infer.reals.particles.cloud import Key, systematic
from pgm.infer.reals.particles.filtering import Filtered
from pgm.infer.reals.particles.propagation import Propagator

_CANDIDATES = 7


def backward(
    propagator: Propagator,
    steps: Sequence[Filtered],
    first_row: int,
    draws: Draws,
    rng: np.random.Generator,
) -> None:
    """Fill in one sequence, all but its missing leaves."""
    cells, count = draws.cells, draws.count
    held, paths = cells.network.is_constant, np.arange(count)
    chosen = rng.permutation(systematic(steps[-1].weights, count, rng))
    cloud = steps[-1].cloud.copy()
    cloud.select(chosen, np.zeros(count))
    lag = 0
    for step in range(len(steps) - 1, -1, -1):
        for key in list(cloud.latent):
            cloud.draw(key, rng)
        present: dict[Key, FloatArray] = {
            (v, own - lag * (not held[v])): value
            for (v, own), value in cloud.values.items()
            if own >= lag or held[v]
        }
        for (variable, own), value in present.items():
            if not own:
                entries = slice(cells.firsts[variable], cells.firsts[variable + 1])
                draws.values[draws.numbers[entries, first_row + step]] = value.T
        if not step:
            return
        before = steps[step - 1]
        candidates = np.empty((1 + _CANDIDATES, count), dtype=np.int64)
        candidates[0] = _unmerged(before, steps[step].cloud.origins[chosen], rng)
        fresh = rng.permutation(systematic(before.weights, _CANDIDATES * count, rng))
        candidates[1:] = fresh.reshape(-1, count)
        cloud, lag = before.cloud.copy(), 1
        propagator.shift(cloud, forgets=False)
        cloud.select(candidates.ravel(), np.zeros(candidates.size))
        known = {
            key: value if len(value) == 1 else np.tile(value, (len(candidates), 1))
            for key, value in present.items()
        }
        with np.errstate(all="ignore"):
            seen = {v: value for (v, own), value in known.items() if not own}
            propagator.advance(cloud, step, seen, {}, rng)
            # Later steps have also named these earlier values.
            for (variable, own), value in known.items():
                if 0 < own < propagator.reach[variable]:
                    cloud.observe((variable, own), value)
            logs = np.fmax(cloud.logs, -1e300).reshape(candidates.shape)
        logs[0] = np.maximum(logs[0], -1e299)
        picks = draw_states(np.exp(logs - logs.max(axis=0)).T, rng)
        chosen = candidates[picks, paths]
        cloud.select(picks * count + paths, np.zeros(count))


def _unmerged(step: Filtered, members: IntArray, rng: np.random.Generator) -> IntArray:
    """For each of some particles, one that it was merged with, by weight."""
    if step.merged is None:
        return members
    order, totals = np.argsort(step.merged, kind="stable"), np.bincount(step.merged, step.weights)
    groups = step.merged[order]
    ends = np.cumsum(step.weights[order] / totals[groups].clip(1e-300))
    own = step.merged[members]
    first, last = groups.searchsorted(own), groups.searchsorted(own, "right") - 1
    found = ends.searchsorted(ends[last] - rng.random(len(members)))
    return np.asarray(order[found.clip(first, last)])
