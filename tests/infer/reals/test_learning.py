"""Fits whose E-step draws particles."""

import numpy as np
import pytest
from scipy import optimize, stats

import pgm


def test_a_fit_by_particles_ends_in_their_noise_and_says_so():
    n, y, fixed = pgm.Count("n"), pgm.Real("y"), lambda value: pgm.Parameter(value, frozen=True)
    graph = pgm.Graph([
        pgm.conditional(n, pgm.Poisson(1.0)),
        pgm.conditional(y, pgm.LinearGaussian(fixed(0.0), fixed(1.0), fixed(4.0)), inputs=[n]),
    ])  # fmt: skip
    values, counts = np.array([2.5, 6.0, 4.2, 1.1, 5.3]), np.arange(40)
    densities = stats.norm.pdf(values[:, None], counts, 2)
    best = optimize.minimize_scalar(
        lambda rate: -np.log(densities @ stats.poisson.pmf(counts, rate)).sum(), bounds=(1, 9)
    )
    fit = pgm.em(graph, {"y": values}, rng=0)
    assert fit.stop_reason == "noise" and not fit.converged and "particle" in fit.kind
    assert fit.model.parameters["n.rate"] == pytest.approx(best.x, abs=0.2)
