"""The Python that a query runs does not grow with a plate, or with like factors once lowered."""

import cProfile
import pickle
import pstats

import numpy as np
import pytest

import pgm
from pgm import Count, Discrete, LinearGaussian, Plate, Real, Table, conditional, potential
from pgm.lower.network import Network
from pgm.plan.approximate.grounding import Grounding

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


def unlike_tables(size):
    """Hardly two factors have one shape."""
    rng = np.random.default_rng(0)
    x = [Discrete(f"x{number}", 2 + number % 7) for number in range(size)]
    scopes = [[x[n] for n in rng.choice(size, 3, replace=False)] for _ in range(size // 2)]
    factors = [potential(own, 1 + rng.random([v.size for v in own])) for own in scopes]
    return pgm.Model(pgm.Graph(factors, variables=x)), {"x0": 1}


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


def test_tables_are_the_networks_own_whatever_their_shapes():
    counts = []
    for size in 100, 100, 400:
        model, given = unlike_tables(size)
        logs, data = Network.of(model.graph).log_tables(model), pgm.encode(model.graph, [given])
        net = Grounding(model.graph, data, 256, "keep").bind(model)
        counts.append(calls(lambda m, d: Grounding(m.graph, d, 256, "keep").bind(m), model, data))
        np.testing.assert_array_equal(net.tables.values, logs)
    assert counts[2] == counts[1]


@pytest.mark.parametrize("engine", [pgm.Gibbs, pgm.MeanField, pgm.LoopyPropagation])
def test_a_kept_grounding_follows_the_evidence(engine, monkeypatch):
    (model, given), made, make = plates(5), [], Grounding.__init__
    monkeypatch.setattr(Grounding, "__init__", lambda *own: made.append(1) or make(*own))
    options = {} if engine is pgm.LoopyPropagation else {"rng": 0}
    kept, other = engine(model, **options), {"y": -given["y"], "n": given["n"] + 1}
    for evidence, is_new in (
        ({**given, "x[1]": 0}, True),
        ({**other, "x[1]": 1}, False),
        ({**other, "x[2]": 1}, True),
        ({**other, "x[2]": [1, 3]}, True),
        ({**given, "x[2]": [3, 1]}, False),
    ):
        made.clear()
        found = kept.query(evidence)
        assert len(made) == is_new
        np.testing.assert_array_equal(found["x"], engine(model, **options).query(evidence)["x"])
    assert given["y"].tobytes() not in pickle.dumps(kept)


def test_a_unit_with_more_observed_inputs_than_an_array_has_axes():
    x, y, rng = Plate(Discrete("x", 2), 70), Discrete("y", 2), np.random.default_rng(0)
    weights, bits = rng.normal(0, 0.2, 70), rng.integers(2, size=70)
    unit = conditional(y, pgm.Softmax(0.0, weights[None]), inputs=list(x))
    model = pgm.Model(pgm.Graph([conditional(x, Table([0.5, 0.5]), shared=True), unit]))
    found = pgm.LoopyPropagation(model).query({"x": bits})
    assert found["y"][1] == pytest.approx(1 / (1 + np.exp(-weights @ bits)))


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
