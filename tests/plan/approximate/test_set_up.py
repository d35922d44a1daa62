"""The Python that a query runs does not grow with a plate, or with like factors once lowered."""

import cProfile
import pstats

import numpy as np
import pytest

import pgm
from pgm import Count, Discrete, LinearGaussian, Plate, Real, Table, conditional, potential

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")

AGREE = [[1.2, 1], [1, 1.2]]
QUERIES = {
    "Gibbs": lambda model, given: pgm.Gibbs(model, rng=0).query(given, sweeps=20),
    "loopy": lambda model, given: pgm.LoopyPropagation(model).query(given, 3, 0),
    "mean field": lambda model, given: pgm.MeanField(model, rng=0).query(given, max_iter=3, tol=0),
}


def plates(size):
    x, y, n = Plate(Discrete("x", 2), size), Plate(Real("y"), size), Plate(Count("n"), size)
    rng, ring = np.random.default_rng(0), np.arange(size)
    factors = [
        potential([x[ring], x[np.roll(ring, 1)]], AGREE, shared=True),
        conditional(
            y, LinearGaussian(rng.normal(size=(size, 2)), covariance=np.ones((size, 2))), switch=[x]
        ),
        conditional(n, pgm.Poisson([1, 2]), switch=[x], shared=True),
    ]
    return pgm.Model(pgm.Graph(factors)), {"y": rng.normal(size=size), "n": rng.poisson(1, size)}


def lone_tables(size):
    x = [Discrete(f"x{number}", 2) for number in range(size)]
    factors = [potential([x[number - 1], x[number]], AGREE) for number in range(size)]
    return pgm.Model(pgm.Graph(factors)), {"x0": 1}


def calls(query, model, given):
    with cProfile.Profile() as profile:
        query(model, given)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.parametrize("make", [plates, lone_tables])
def test_no_call_for_each_member_or_factor(name, make):
    query, counts = QUERIES[name], []
    for size in 400, 100, 100, 400:  # The first two load the kernels.
        model, given = make(size)
        if make is lone_tables:
            query(model, given)
            model = model.with_parameters({})
        counts.append(calls(query, model, given))
    assert counts[3] - counts[2] < 100


def test_like_factors_keep_their_own_values():
    a, b, c = (Discrete(name, 2) for name in "abc")
    factors = [
        conditional(a, Table([0.9, 0.1])),
        potential([a], [1, 3]),
        conditional(b, Table([[0.6, 0.4], [0.3, 0.7]]), switch=[a]),
        conditional(c, Table(pgm.Parameter([0.2, 0.8], by=[])), switch=[b]),
    ]
    model = pgm.Model(pgm.Graph(factors))
    found = pgm.LoopyPropagation(model).query()
    assert [found[name][0] for name in "abc"] == pytest.approx([0.75, 0.525, 0.2])
