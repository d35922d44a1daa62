"""Standard errors, against the numerical Hessian of a likelihood that is written out here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gumbel_r, norm

import pgm
from pgm import learn


def standard_errors(function, point):
    def bend(a, b):
        return sum(i * j * function(point + i * a + j * b) for i in (1, -1) for j in (1, -1))

    steps = 1e-4 * np.eye(len(point))
    hessian = np.array([[bend(a, b) for a in steps] for b in steps]) / 4e-8
    return np.sqrt(np.diag(np.linalg.inv(-hessian)))


class Gumbel(pgm.Family):
    def __init__(self, loc, scale):
        super().__init__(loc=loc, scale=scale)

    def shapes(self, signature):
        return {"loc": pgm.Shape((1,)), "scale": pgm.Shape((1,), "nonnegative")}

    def log_prob(self, params, y, x):
        z = (y[:, 0] - params["loc"]) / params["scale"]
        return -z - np.exp(-z) - np.log(params["scale"])


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-5, 0), (1e-8, 0), (1e6, 0), (1, 1e4)])
def test_a_family_with_only_a_density(unit, origin):
    y = np.random.default_rng(0).gumbel(2, 3, 100)
    data, family = {"y": origin + unit * y}, Gumbel(origin + unit, unit)
    model = pgm.em(pgm.Graph([pgm.conditional(pgm.Real("y"), family)]), data).model
    found = learn.laplace(learn.Objective(model, data)).standard_errors
    expected = standard_errors(lambda p: gumbel_r.logpdf(y, *p).sum(), np.array(gumbel_r.fit(y)))
    assert_allclose(np.r_[found["y.loc"], found["y.scale"]] / unit, expected, rtol=1e-4)


def test_regimes_with_gaps_and_a_stationary_start():
    y = np.random.default_rng(0).normal(np.repeat([0, 3, 0, 3, 0, 3], 10))
    y[[0, 20, 21, -1]] = np.nan
    z, unit = pgm.Discrete("z", 2), 1e6
    emission = pgm.LinearGaussian([0, 3 * unit], covariance=[unit**2] * 2)
    factors = [
        pgm.conditional(z, pgm.Table([[0.9, 0.1], [0.1, 0.9]]), switch=[z.prev]),
        pgm.conditional(pgm.Real("y"), emission, switch=[z]),
    ]
    model = pgm.em(pgm.Graph(factors, initial=[pgm.stationary(z)]), {"y": unit * y}).model

    def listed(blocks):
        means, variances = blocks["y.mean"].ravel() / unit, blocks["y.covariance"].ravel() / unit**2
        return np.r_[np.diag(blocks["z.probabilities"]), means, variances]

    def forward(p):
        moves, total = np.array([[p[0], 1 - p[0]], [1 - p[1], p[1]]]), 0.0
        belief = (1 - p[1::-1]) / (2 - p[0] - p[1])
        for row in np.nan_to_num(norm.pdf(y[:, None], p[2:4], np.sqrt(p[4:])), nan=1.0):
            total += np.log(belief @ row)
            belief = belief * row / (belief @ row) @ moves
        return total

    found = learn.laplace(learn.Objective(model, {"y": unit * y})).standard_errors
    assert_allclose(listed(found), standard_errors(forward, listed(model.parameters)), rtol=1e-3)
