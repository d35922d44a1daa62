"""Gaussian terms within a case."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

import pgm
from gaussian_support import assert_matches_dense, randomized, setting_of, terms_of, with_gaps
from pgm import Discrete, Graph, Input, LinearGaussian, Plate, Real, Table, conditional
from pgm.infer.exact.gaussian import gaussian_terms, spans_time

z, g, u = Discrete("z", 3), Discrete("g", 2), Input("u", 2)
TABLES = [conditional(z, Table()), conditional(g, Table())]


@pytest.mark.parametrize("share", [0, 0.4])
@pytest.mark.parametrize("structure", ["full", "diag", "spherical"])
@pytest.mark.parametrize(
    "parents",
    [
        {"switch": [z]},
        {"switch": [g, z], "inputs": [u]},
        {"inputs": [z, u, g]},
        {"switch": [g], "inputs": [z]},
    ],
)
def test_observed_regressors(parents, structure, share):
    rng = np.random.default_rng(1)
    emission = conditional(Real("y", 3), LinearGaussian(structure=structure), **parents)
    model = randomized(Graph([*TABLES, emission], variables=[u]), rng)
    frame = {"y": with_gaps(rng, (14, 3), share), "u": rng.normal(size=(14, 2))}
    assert_matches_dense(model, {**frame, "g": rng.integers(2, size=14)})


@pytest.mark.parametrize("dim", [5, 8, 13, 22])
def test_many_rows_and_columns(dim):
    rng = np.random.default_rng(dim)
    model = randomized(
        Graph([*TABLES, conditional(Real("y", dim), LinearGaussian(), switch=[z])]), rng
    )
    y, weights = rng.normal(size=(2503, dim)), rng.random((3, 2503))
    (term,) = terms_of(setting_of(model, {"y": y}))
    bound = term.bind(model)
    moments = bound.statistics(weights)[2]
    for h in range(3):
        law = multivariate_normal(
            model.parameters["y.mean"][h], model.parameters["y.covariance"][h]
        )
        np.testing.assert_allclose(bound.log_table[h], law.logpdf(y), rtol=1e-10)
        expected = np.cov(y.T, aweights=weights[h], bias=True) * weights[h].sum()
        np.testing.assert_allclose(moments.scatter[h], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_random_hybrid_networks(seed):
    rng = np.random.default_rng(seed)
    reals = [Real(f"x{i}", int(rng.integers(1, 4))) for i in range(7)]
    factors = [
        conditional(
            child,
            LinearGaussian(structure=str(rng.choice(["full", "diag"]))),
            switch=[z] if rng.random() < 0.3 else [],
            inputs=[parent for parent in [*reals[:i], g] if rng.random() < 0.4],
        )
        for i, child in enumerate(reals)
    ]
    frame = {x.name: with_gaps(rng, (5, x.dim), rng.choice([0, 0.4, 1])) for x in reals}
    assert_matches_dense(randomized(Graph([*TABLES, *factors]), rng), frame)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("hidden_cause", [True, False])
def test_plates_and_guards(shared, hidden_cause):
    rng = np.random.default_rng(2)
    x, ys = Real("x", 2), Plate(Real("y"), 3)
    factors = [
        conditional(x, LinearGaussian(), when={z: [0, 2]}, inputs=[u]),
        conditional(x, LinearGaussian(), when={z: 1}, switch=[g]),
        conditional(ys, LinearGaussian(), switch=[g], inputs=[x], shared=shared),
    ]
    frame = {"y": rng.normal(size=(6, 3)), "u": rng.normal(size=(6, 2))}
    frame["x"] = with_gaps(rng, (6, 2), 0.6 * hidden_cause)
    assert_matches_dense(randomized(Graph([*TABLES, *factors]), rng), frame)


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1, 1.7e9)])
@pytest.mark.parametrize("share", [0, 0.2])
def test_units_do_not_matter(scale, shift, share):
    y = np.round(with_gaps(np.random.default_rng(3), (3000, 2), share) * 1024) / 1024
    found = []
    for a, b in [(1, 0), (scale, shift)]:
        family = LinearGaussian([b, b + a], covariance=np.array([[2, 1], [1, 2]]) * a * a)
        model = pgm.Model(Graph([conditional(Real("y", 2), family)]))
        bound = terms_of(setting_of(model, {"y": a * y + b}))[0].bind(model)
        total = bound.log_table.sum() + np.isfinite(y).sum() * np.log(a)
        found.append((total, bound.statistics(np.ones((1, 3000)))[0].scatter / a**2))
    assert found[1][0] == pytest.approx(found[0][0], rel=1e-12)
    np.testing.assert_allclose(found[1][1], found[0][1], rtol=0, atol=1e-4)


def test_draws_follow_their_branch():
    rng = np.random.default_rng(4)
    x, y = Real("x", 2), Real("y", 2)
    factors = [
        conditional(x, LinearGaussian()),
        conditional(y, LinearGaussian(), switch=[z], inputs=[x]),
    ]
    model = randomized(Graph([*TABLES, *factors]), rng)
    (term,) = terms_of(setting_of(model, {"y": np.array([[1, np.nan], [0.5, 2], [np.nan] * 2])}))
    bound = term.bind(model)
    draws = bound.complete(rng.integers(3, size=(60000, 3)), rng)
    joint = np.concatenate([draws[v] for v in term.variables], axis=2)
    means, covariances = bound.moments(term.variables, np.full((3, 3), 1 / 3), False)
    for row in range(3):
        np.testing.assert_allclose(joint[:, row].mean(axis=0), means[row], atol=0.04)
        np.testing.assert_allclose(np.cov(joint[:, row].T), covariances[row], atol=0.06, rtol=0.03)


def test_noiseless_sums():
    a, b, total, twice = map(Real, ["a", "b", "total", "twice"])
    factors = [
        conditional(a, LinearGaussian(0, covariance=1)),
        conditional(b, LinearGaussian(0, covariance=3)),
        conditional(total, LinearGaussian(0, [0.1, 0.1], 0), inputs=[a, b]),
        conditional(twice, LinearGaussian(0, [0.3, 0.3], 0), inputs=[a, b]),
    ]
    model = pgm.Model(Graph(factors))
    frame = {"total": [0.4, 0.4, 0.4], "twice": [np.nan, 1.2, 1.3]}
    bound = terms_of(setting_of(model, frame))[0].bind(model)
    expected = norm(0, 0.2).logpdf(0.4)
    np.testing.assert_allclose(bound.log_table[0], [expected, expected, -np.inf])
    means, covariances = bound.moments([0, 1], np.ones((1, 3)), False)
    np.testing.assert_allclose(means[:2], [[1, 3]] * 2)
    np.testing.assert_allclose(covariances[:2], [[[0.75, -0.75], [-0.75, 0.75]]] * 2)


def test_a_point_mass_beats_a_density():
    spike = conditional(Real("y"), LinearGaussian([0, 0], covariance=[0, 1]), switch=[g])
    model = pgm.Model(Graph([conditional(g, Table([0.5, 0.5])), spike]))
    (term,) = terms_of(setting_of(model, {"y": [0.0, 1.0, 0.0], "g": [None, None, "1"]}))
    expected = [[0, -np.inf, 0], [-np.inf, norm.logpdf(1), norm.logpdf(0)]]
    np.testing.assert_allclose(term.bind(model).log_table, expected)


def test_a_long_chain_stays_sparse():
    xs = Plate(Real("x"), 2000)
    first = conditional(xs[0], LinearGaussian(0, covariance=1))
    rest = conditional(xs[1:], LinearGaussian(0, 0.6, 0.64), inputs=[xs[:-1]], shared=True)
    model = pgm.Model(Graph([rest, first]))
    (term,) = terms_of(setting_of(model, {"x[1999]": [2.0]}))
    assert len(term.triangle.ranks) < 4000
    bound = term.bind(model)
    assert bound.log_table[0, 0] == pytest.approx(norm.logpdf(2))
    for at in (0, 500, 1990, 1998):
        mean, variance = bound.moments([at], np.ones((1, 1)), False)
        link = 0.6 ** (1999 - at)
        assert (mean.item(), variance.item()) == pytest.approx((2 * link, 1 - link**2))


def switched_chain(length):
    xs, switches = Plate(Real("x"), length + 1), Plate(g, length)
    factors = [
        conditional(xs[1:], LinearGaussian(), switch=[switches], inputs=[xs[:-1]]),
        conditional(xs[0], LinearGaussian()),
        conditional(switches, Table()),
    ]
    return randomized(Graph(factors), np.random.default_rng(5))


def test_too_many_branches_are_refused():
    with pytest.raises(pgm.BudgetError, match=r"60 hidden discrete.*pgm.Gibbs"):
        terms_of(setting_of(switched_chain(60), {"x[60]": [1.0]}))


def test_branches_that_nothing_needs_cost_nothing():
    model = switched_chain(60)
    posterior = pgm.JunctionTree(model).query({"x[2]": 1.0})
    assert np.isfinite(posterior.log_evidence)
    assert posterior["x[1]"].variance > 0
    with pytest.raises(pgm.UnsupportedError, match=r"'x\[9\]' has no exact posterior"):
        posterior["x[9]"]


def test_chunks_read_lags_across_the_cut():
    rng, y = np.random.default_rng(6), Real("y", 2)
    step = conditional(y, LinearGaussian(), switch=[z], inputs=[y.prev, y.lagged(2)])
    model = randomized(Graph([*TABLES, step], initial=[pgm.diffuse(y)]), rng)
    setting = setting_of(model, {"y": rng.normal(size=(20, 2))}, [12, 8])
    assert not spans_time(setting)
    whole = terms_of(setting)[0].bind(model).log_table
    parts = [gaussian_terms(setting, slice(a, b))[0] for a, b in [(0, 1), (1, 13), (13, 20)]]
    np.testing.assert_allclose(np.hstack([part.bind(model).log_table for part in parts]), whole)
    assert (whole[:, [0, 1, 12, 13]] == 0).all()


def test_ecoli70(reference_data):
    folder = reference_data / "datasets"
    network = json.loads((folder / "ecoli70.json").read_text())
    references = json.loads((folder / "references.json").read_text())
    expected = next(r for r in references if r["name"] == "ecoli70_conditional")["values"]
    factors = []
    for name, law in network["cpds"].items():
        weights = [law["coefficients"][parent][0] for parent in law["parents"]]
        family = LinearGaussian(
            law["coefficients"]["(Intercept)"], weights or None, law["variance"]
        )
        factors.append(conditional(Real(name), family, inputs=map(Real, law["parents"])))
    posterior = pgm.JunctionTree(pgm.Model(Graph(factors))).query(expected["evidence"])
    joint = posterior[tuple(expected["query"])]
    assert posterior.log_evidence == pytest.approx(expected["log_evidence"], abs=1e-7)
    np.testing.assert_allclose(joint.mean, expected["mean"], atol=1e-7)
    np.testing.assert_allclose(joint.covariance, expected["covariance"], atol=1e-7)


@pytest.mark.parametrize("weights", [[1, 0.2], [0.2, 1]])
def test_a_noiseless_chain_is_right_or_refused(weights):
    shocks, ys = Plate(Real("shock"), 61), Plate(Real("y"), 60)
    factors = [
        conditional(shocks, LinearGaussian(0, covariance=1), shared=True),
        conditional(
            ys, LinearGaussian(0, weights, 0), inputs=[shocks[1:], shocks[:-1]], shared=True
        ),
    ]
    y = np.random.default_rng(7).normal(size=60)
    posterior = pgm.JunctionTree(pgm.Model(Graph(factors))).query({"y": y})
    mixing = weights[0] * np.eye(60, 61, 1) + weights[1] * np.eye(60, 61)
    assert posterior.log_evidence == pytest.approx(
        multivariate_normal(cov=mixing @ mixing.T).logpdf(y)
    )
    try:
        means = [posterior[shock.name].mean.item() for shock in shocks]
    except pgm.UnsupportedError as error:
        assert "lost to rounding" in str(error)
    else:
        np.testing.assert_allclose(means, np.linalg.pinv(mixing) @ y, atol=1e-7)


def test_branches_times_rows_must_fit_in_memory():
    with pytest.raises(pgm.BudgetError, match="mixture of 1,048,576 Gaussians in each of 200,000"):
        terms_of(setting_of(switched_chain(20), {"x[20]": np.zeros(200_000)}))


def test_a_gap_in_a_regressor_of_another_family():
    n, y = pgm.Count("n"), Real("y")
    factors = [
        conditional(n, pgm.Poisson(2.0)),
        conditional(y, LinearGaussian(0, 1, 1), inputs=[n]),
    ]
    engine = pgm.JunctionTree(pgm.Model(Graph(factors)))
    scores = engine.log_likelihoods({"n": [0, np.nan], "y": [1, np.nan]})
    np.testing.assert_allclose(scores, [norm.logpdf(1) - 2, 0], atol=1e-12)
    with pytest.raises(pgm.UnsupportedError, match=r"'n', row 1"):
        engine.log_likelihoods({"n": [0, np.nan], "y": [1, 1]})


@given(st.data())
def test_the_engine_agrees_with_enumeration(data):
    model = data.draw(pgm.strategies.hybrid_networks())
    evidence = data.draw(pgm.strategies.possible_evidence(model))
    ours, theirs = pgm.JunctionTree(model), pgm.verify.Enumeration(model)
    reals = tuple(v.name for v in model.variables if isinstance(v, Real))
    found, expected = ours.query(evidence)[reals], theirs.query(evidence)[reals]
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-7, atol=1e-8)
    np.testing.assert_allclose(found.covariance, expected.covariance, rtol=1e-7, atol=1e-8)
    best = theirs.most_probable(evidence).log_probability
    assert ours.most_probable(evidence).log_probability == pytest.approx(best, abs=1e-8)
