"""Where single updates cannot move, an answer is right within its errors or is not converged."""

from functools import cache

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm, poisson

import pgm
from approximate_support import random_tight_model, worst_score
from pgm.plan.approximate import gaussian_blocks

Gaussian = pgm.LinearGaussian
PRIOR, MEANS, NOISES = [0.9, 0.07, 0.03], [0, -1.2, 0.1], [1e-2, 1e-6, 1e-5]

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


def tight_chain(links):
    z, xs = pgm.Discrete("z", 3), [pgm.Real(f"x{i}") for i in range(links)]
    factors = [
        pgm.conditional(z, pgm.Table(PRIOR)),
        pgm.conditional(xs[0], Gaussian(MEANS, covariance=NOISES), switch=[z]),
        *(
            pgm.conditional(xs[i], Gaussian(0, 1, 1e-8), inputs=[xs[i - 1]])
            for i in range(1, links)
        ),
        pgm.conditional(pgm.Real("y"), Gaussian(0, 1, 0.01), inputs=[xs[-1]]),
    ]
    return pgm.Model(pgm.Graph(factors))


@pytest.fixture(params=["listed", "moving"])
def either_way(request, monkeypatch):
    """Small models take both the way of few switches and that of many."""
    if request.param == "moving":
        monkeypatch.setattr(gaussian_blocks, "_TABLE", 1)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("links", [1, 30])
@pytest.mark.parametrize("y", [-1.245, -0.7, 0.1])
def test_a_switch_moves_with_its_tight_descendants(links, y):
    model = tight_chain(links)
    exact = pgm.JunctionTree(model).query({"y": y})
    for seed in range(3):
        sampled = pgm.Gibbs(model, rng=seed).query({"y": y}, 1000, 50)
        assert sampled.converged
        assert worst_score(sampled, exact) < 5


@pytest.mark.parametrize("links", [1, 3])
def test_a_switch_moves_with_descendants_that_have_no_integral(links):
    *factors, last = tight_chain(links).graph.factors
    count = pgm.conditional(
        pgm.Count("n"), pgm.GLM("poisson", bias=2, weights=1), inputs=last.inputs
    )
    sampled = pgm.Gibbs(pgm.Model(pgm.Graph([*factors, count])), rng=0).query({"n": 2}, 600, 100)
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    x = MEANS + np.sqrt(NOISES) * nodes[:, None]
    joint = weights[:, None] * PRIOR * poisson.pmf(2, np.exp(2 + x))
    exact = {"z": joint.sum(axis=0) / joint.sum(), "x0": [(joint * x).sum() / joint.sum()]}
    assert sampled.converged
    assert worst_score(sampled, exact) < 4


def test_single_updates_do_not_vouch_for_the_wrong_state():
    for seed in range(20):
        sampled = pgm.Gibbs(tight_chain(1), 2, seed, blocks=None).query({"y": -1.245}, 500, 50)
        assert not sampled.converged or sampled["z"]["1"] > 0.99


@cache
def solved_tight_model(seed, discrete, real):
    model, evidence = random_tight_model(seed, discrete, real)
    return model, evidence, pgm.JunctionTree(model).query(evidence)


@pytest.mark.parametrize(("discrete", "real"), [(3, 4), (6, 7), (12, 0)])
@pytest.mark.parametrize("blocks", ["auto", None])
def test_random_tight_models(discrete, real, blocks):
    for seed in range(25):
        model, evidence, exact = solved_tight_model(seed, discrete, real)
        sampled = pgm.Gibbs(model, rng=seed, blocks=blocks).query(evidence, 2000, 200)
        assert sampled.converged or blocks is None
        assert not sampled.converged or worst_score(sampled, exact) < 6


def test_random_tight_models_as_if_they_had_many_switches(monkeypatch):
    monkeypatch.setattr(gaussian_blocks, "_TABLE", 1)
    converged = 0
    for seed in range(30):
        model, evidence = random_tight_model(seed, 3, 4)
        sampled = pgm.Gibbs(model, rng=seed).query(evidence, 2000, 200)
        converged += sampled.converged
        assert not sampled.converged or (
            worst_score(sampled, pgm.JunctionTree(model).query(evidence)) < 6
        )
    assert converged > 20


def test_a_plate_of_switches_under_one_hidden_level():
    level, y = pgm.Real("level"), np.random.default_rng(0).choice(MEANS, 40) + 0.03
    z = pgm.Plate(pgm.Discrete("z", 3), len(y))
    x, seen = (pgm.Plate(pgm.Real(name), len(y)) for name in "xy")
    child = Gaussian(MEANS, [1, 1, 1], NOISES)
    factors = [
        pgm.conditional(level, Gaussian(0, covariance=0.01)),
        pgm.conditional(z, pgm.Table(PRIOR), shared=True),
        pgm.conditional(x, child, switch=[z], inputs=[level], shared=True),
        pgm.conditional(seen, Gaussian(0, 1, 0.01), inputs=[x], shared=True),
    ]
    sampled = pgm.Gibbs(pgm.Model(pgm.Graph(factors)), rng=0).query({"y": y}, 1000, 200)
    grid = np.linspace(-0.5, 0.5, 1001)
    joint = PRIOR * norm.pdf(y[:, None], grid[:, None, None] + MEANS, np.sqrt(np.add(NOISES, 0.01)))
    weights = softmax(np.log(joint.sum(axis=2)).sum(axis=1) + norm.logpdf(grid, 0, 0.1))
    beliefs = np.einsum("g,gis->is", weights, joint / joint.sum(axis=2, keepdims=True))
    assert sampled.converged
    assert worst_score(sampled, {"z": beliefs, "level": [weights @ grid]}) < 5


@pytest.mark.usefixtures("either_way")
def test_a_level_that_jumps_or_holds_still():
    s, x, y = pgm.Discrete("s", 2), pgm.Real("x"), pgm.Real("y")
    slices = [
        pgm.conditional(s, pgm.Table([0.8, 0.2])),
        pgm.conditional(x, Gaussian([0, 0], [1, 1], [1e-10, 4]), switch=[s], inputs=[x.prev]),
        pgm.conditional(y, Gaussian(0, 1, 0.1), inputs=[x]),
    ]
    model = pgm.Model(pgm.Graph(slices, initial=[pgm.conditional(x, Gaussian(0, covariance=1))]))
    frame = {"y": np.array([0.1, -0.2, 0.3, 1.1, 2.2, np.nan, 1.9, 2.0])}
    sampled = pgm.Gibbs(model, rng=0).query_sequence(frame, sweeps=2000)
    assert sampled.converged
    assert worst_score(sampled, pgm.verify.Enumeration(model).query_sequence(frame)) < 5


@pytest.mark.parametrize("noise", [0, 1e-12])
@pytest.mark.parametrize(("likelihood", "determined"), [([1, 1, 1], False), ([1, 1e-40, 0], True)])
def test_a_variable_that_never_moves_is_trusted_only_if_determined(noise, likelihood, determined):
    xs = [pgm.Discrete(f"x{i}", 3) for i in range(4)]
    ties = [pgm.potential([xs[i], xs[j]], np.eye(3) + noise) for i in range(4) for j in range(i)]
    sampler = pgm.Gibbs(pgm.Model(pgm.Graph(ties)), rng=0, blocks=None)
    start = {x.name: 0 for x in xs}
    assert sampler.query({"x0": likelihood}, 500, start=start).converged == determined
