import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm
import pgm_models
from approximate_support import (
    copies,
    random_machine,
    small_hmm,
    switching_filter,
    wide_net,
    worst_gap,
    worst_score,
)
from pgm.infer.sampling.diagnostics import diagnose
from pgm.verify import Enumeration

pytestmark = pytest.mark.filterwarnings("error::pgm.ConvergenceWarning")


@pytest.mark.parametrize("name", ["asia", "alarm", "hepar2", "insurance", "win95pts"])
def test_real_networks_with_default_settings(reference_data, name):
    folder = reference_data / "networks"
    listing = json.loads((folder / "cases.json").read_text())
    model = pgm.read(folder / f"{name}.bif.gz")
    for case in listing["cases"] if isinstance(listing, dict) else listing:
        if case["file"] == f"{name}.bif.gz":
            exact = pgm.JunctionTree(model).query(case["evidence"])
            for seed in range(3):
                sampled = pgm.Gibbs(model, rng=seed).query(case["evidence"])
                assert worst_gap(sampled, exact) < 0.02
                assert worst_score(sampled, exact) < 6


@pytest.mark.parametrize("blocks", [None, "auto", [["s[0]", "s[1]", "s[2]"], ["s[2]", "s[5]"]]])
def test_errors_are_calibrated(blocks):
    model = random_machine(6, np.random.default_rng(0), scale=1.2)
    exact, scores = Enumeration(model).query({})["s"], []
    for seed in range(60):
        sampled = pgm.Gibbs(model, rng=seed, blocks=blocks).query(sweeps=1000, burn_in=50)
        scores.append((sampled["s"] - exact)[:, 1] / sampled.error["s"][:, 1])
    assert 0.75 < np.sqrt(np.mean(np.square(scores))) < 1.25


@given(st.data())
def test_random_networks_with_zeros_and_soft_evidence(data):
    model = data.draw(pgm.strategies.bayesian_networks() | pgm.strategies.markov_networks())
    evidence = data.draw(pgm.strategies.possible_evidence(model, soft=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pgm.ConvergenceWarning)
        sampled = pgm.Gibbs(model, rng=0).query(evidence, sweeps=2000, burn_in=100)
    assert worst_score(sampled, Enumeration(model).query(evidence)) < 7


def test_overlapping_blocks_free_a_wide_graph_with_hard_constraints():
    units = pgm.Plate(pgm.Discrete("s", 2), 20)
    first, second = np.triu_indices(20, 1)
    rng = np.random.default_rng(1)
    weak = pgm.LogLinear(rng.normal(0, 0.08, (len(first), 2, 2)))
    ties = pgm.potential([units[0:6:2], units[1:6:2]], np.eye(2), shared=True)
    model = pgm.Model(pgm.Graph([pgm.potential([units[first], units[second]], weak), ties]))
    sampled = pgm.Gibbs(model, rng=0).query(sweeps=600, burn_in=50)
    assert sampled.diagnostics["blocked_variables"] >= 6
    assert worst_score(sampled, pgm.JunctionTree(model).query({})) < 5


@pytest.mark.parametrize("chains", [1, 4])
def test_a_trapped_chain_warns(chains):
    with pytest.warns(pgm.ConvergenceWarning, match="mixed"):
        assert not pgm.Gibbs(copies(4), chains, rng=0, blocks=None).query(sweeps=200).converged
    assert pgm.Gibbs(copies(4), chains, rng=0).query()["x0"][0] == pytest.approx(0.5, abs=0.03)


def test_a_cold_magnet_warns_for_every_seed():
    model = pgm.Model(pgm_models.ising_grid(24, 0.7))
    for seed in range(10):
        with pytest.warns(pgm.ConvergenceWarning, match="R-hat"):
            pgm.Gibbs(model, rng=seed).query(sweeps=100, burn_in=50)


@pytest.mark.parametrize("kind", ["logistic", "noisy-or"])
def test_wide_units(kind):
    model, evidence = wide_net(kind, np.random.default_rng(2)), {"v[0]": 1, "v[1]": 0}
    sampled = pgm.Gibbs(model, rng=0).query(evidence)
    assert worst_score(sampled, Enumeration(model).query(evidence)) < 5


def test_two_hundred_causes_without_a_leak():
    strengths = np.random.default_rng(3).uniform(0, 0.5, (1, 200))
    model = pgm.Model(pgm_models.noisy_or_net([200, 1], strengths=[strengths], leaks=[0.01, 0.0]))
    sampled = pgm.Gibbs(model, rng=0).query({"v[0]": 1})
    quiet = 1 - 0.01 * strengths[0]
    exact = 0.01 * (1 - (1 - strengths[0]) * quiet.prod() / quiet) / (1 - quiet.prod())
    assert np.abs((sampled["h0"][:, 1] - exact) / sampled.error["h0"][:, 1]).max() < 5


def test_switching_kalman_filter():
    model, frame = switching_filter(), {"y": np.array([0.3, np.nan, 2.0, 1.1, -0.4, np.nan])}
    sampled = pgm.Gibbs(model, rng=0).query_sequence(frame)
    exact = Enumeration(model).query_sequence(frame)
    assert worst_score(sampled, exact) < 5
    np.testing.assert_allclose(sampled["x"].variance, exact["x"].variance, rtol=0.1)


def test_gaussian_vectors_with_a_gap_and_their_joint():
    z, y = pgm.Real("z", 2), pgm.Real("y", 3)
    noise = [[1, 0.3, 0], [0.3, 1, 0.4], [0, 0.4, 1]]
    loadings = [[1, 0.5], [0.2, 1], [-1, 0.3]]
    prior = pgm.conditional(z, pgm.LinearGaussian([1, -1], None, [[1, 0.6], [0.6, 1]]))
    model = pgm.Model(
        pgm.Graph([prior, pgm.conditional(y, pgm.LinearGaussian(0.0, loadings, noise), inputs=[z])])
    )
    evidence = {"y": [0.5, np.nan, 2.0]}
    sampled, exact = pgm.Gibbs(model, rng=0).query(evidence), Enumeration(model).query(evidence)
    assert worst_score(sampled, exact) < 5
    for key in ("z", "y", ("z", "y")):
        np.testing.assert_allclose(sampled[key].covariance, exact[key].covariance, atol=0.06)


def test_poisson_factor_model_against_quadrature():
    z, y, more = pgm.Real("z"), pgm.Count("y", 2), pgm.Count("more")
    slopes = np.array([0.8, -0.5])
    factors = [
        pgm.conditional(z, pgm.LinearGaussian(0.0, None, 1.0)),
        pgm.conditional(y, pgm.GLM("poisson", bias=1.0, weights=slopes[:, None]), inputs=[z]),
        pgm.conditional(more, pgm.GLM("poisson", bias=0.0, weights=0.5), inputs=[z]),
    ]
    sampler = pgm.Gibbs(pgm.Model(pgm.Graph(factors)), rng=0)
    sampled = sampler.query({"y": [7, np.nan]}, sweeps=1500, burn_in=200)
    grid = np.linspace(-6, 6, 2001)
    weights = np.exp(-(grid**2) / 2 + 7 * (1 + 0.8 * grid) - np.exp(1 + 0.8 * grid))
    weights /= weights.sum()
    exact = {
        "z": [weights @ grid],
        "y": [7, weights @ np.exp(1 - 0.5 * grid)],
        "more": [weights @ np.exp(0.5 * grid)],
    }
    assert worst_score(sampled, exact) < 4


def test_sequences_of_several_lengths():
    model, frame = small_hmm(), {"y": np.array([0.3, -1, 2, np.nan, 0.1, -0.4, 1.2])}
    sampled = pgm.Gibbs(model, rng=0).query_sequence(frame, [4, 3])
    assert worst_score(sampled, Enumeration(model).query_sequence(frame, [4, 3]), ["z"]) < 5


def test_threads_do_not_change_the_answer():
    model = pgm.Model(pgm_models.ising_grid(12, 0.2, 0.1))
    one, two = (pgm.Gibbs(model, rng=5, n_jobs=n).query(burn_in=10) for n in (1, 2))
    np.testing.assert_array_equal(one["s"], two["s"])


def test_joints_draws_and_arviz():
    model = random_machine(4, np.random.default_rng(4))
    kept, replayed = (
        pgm.Gibbs(model, rng=0).query({"s[3]": 1}, keep_draws=k) for k in (True, False)
    )
    exact = Enumeration(model).query({"s[3]": 1})["s[0]", "s[2]"]
    np.testing.assert_array_equal(kept["s[0]", "s[2]"], replayed["s[0]", "s[2]"])
    np.testing.assert_allclose(kept["s[0]", "s[2]"], exact, atol=0.02)
    assert kept.draws["s"].shape == (4, 5000, 4)
    assert (kept.exact, kept.log_evidence) == (False, None)
    assert "Approximate" in str(kept)
    pytest.importorskip("arviz")
    assert kept.to_arviz().posterior["s"].shape == (4, 5000, 4)


def test_temperature_tempers_a_directed_model():
    model = pgm.read("asia")
    roots = [
        pgm.potential(factor.scope, np.exp(model.log_table(number)[0] / 2))
        for number, factor in enumerate(model.graph.factors)
    ]
    exact = Enumeration(pgm.Model(pgm.Graph(roots))).query({})
    assert worst_score(pgm.Gibbs(model, rng=0, temperature=2).query(), exact) < 5


def test_annealing_finds_the_best_state():
    model = random_machine(10, np.random.default_rng(6), scale=2)
    cooled = pgm.Gibbs(model, chains=1, rng=0, temperature=0).query(sweeps=2, anneal_from=5)
    best = Enumeration(model).most_probable({}).assignment
    assert all(cooled[name][state] == 1 for name, state in best.items())


def test_effective_size_of_an_autoregression():
    from scipy.signal import lfilter

    draws = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 4000, 50)), axis=1)
    found = diagnose(draws)
    assert np.median(found.effective_size) == pytest.approx(16000 * 0.2 / 1.8, rel=0.15)
    assert found.r_hat.max() < 1.02 < diagnose(draws + np.arange(4)[:, None, None]).r_hat.min()


ENGINES = [
    lambda model, evidence: pgm.Gibbs(model, rng=0).query(evidence),
    lambda model, evidence: pgm.Gibbs(model, rng=0, blocks=None).query(evidence),
    lambda model, evidence: pgm.MeanField(model).query(evidence),
    lambda model, evidence: pgm.LoopyPropagation(model).query(evidence),
    lambda model, evidence: pgm.AnnealedImportance(model, rng=0).log_evidence(evidence),
]


@pytest.mark.parametrize("ask", ENGINES)
@pytest.mark.parametrize("last", ["x1", "x4"])
def test_impossible_evidence(ask, last):
    with pytest.raises(pgm.ImpossibleEvidenceError):
        ask(copies(5), {"x0": 0, last: 1})


def test_a_contradiction_that_only_search_finds():
    a, b, c = (pgm.Discrete(name, 2) for name in "abc")
    differ = [pgm.potential(pair, 1 - np.eye(2)) for pair in ([a, b], [b, c], [a, c])]
    with pytest.raises(pgm.ImpossibleEvidenceError):
        pgm.Gibbs(pgm.Model(pgm.Graph(differ)), blocks=None).query()


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"chains": 0}, {"blocks": "all"}, {"rng": "seed"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(pgm.DataError, match=next(iter(options))):
        pgm.Gibbs(copies(2), **options)
