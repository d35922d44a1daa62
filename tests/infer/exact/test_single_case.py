"""One case: every way of running a plan gives what enumeration gives."""

import itertools
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm
from pgm.infer.exact import machine
from pgm.plan import matrices, planner, schedule
from pgm.strategies import bayesian_networks, markov_networks, possible_evidence
from pgm.verify import Enumeration


def assert_exact(engine, evidence):
    model, oracle = engine.model, Enumeration(engine.model)
    expected, names = oracle.query(evidence), model.variables.names
    for found in (engine.query(evidence), engine.query(evidence)):
        assert found.log_evidence == pytest.approx(expected.log_evidence, rel=1e-12, abs=1e-9)
        for name in [*names, tuple(dict.fromkeys([names[-1], names[0]]))]:
            np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-9)
    assert engine.log_evidence(evidence) == pytest.approx(expected.log_evidence, abs=1e-9)
    best = oracle.most_probable(evidence).log_probability
    assert engine.most_probable(evidence).log_probability == pytest.approx(best, abs=1e-9)


def random_field(sizes, scopes, seed, zeros=0.0, spread=1.0):
    rng = np.random.default_rng(seed)
    variables = [pgm.Discrete(f"v{number}", size) for number, size in enumerate(sizes)]
    factors = []
    for scope in scopes:
        table = np.exp(spread * rng.normal(size=[sizes[v] for v in scope]))
        table[rng.random(table.shape) < zeros] = 0.0
        table.flat[0] = 1.0
        factors.append(pgm.potential([variables[v] for v in scope], table))
    return pgm.Model(pgm.Graph(factors, variables=variables))


def dense_field(seed, **options):
    pairs = [p for p in itertools.combinations(range(10), 2) if (p[0] * 7 + p[1] + seed) % 5]
    return random_field([5, 4, 3, 2, 6, 4, 3, 5, 2, 4], pairs, seed, **options)


@given(bayesian_networks() | markov_networks(), st.data())
def test_the_general_plan(model, data):
    assert_exact(pgm.JunctionTree(model), data.draw(possible_evidence(model, soft=True)))


@given(bayesian_networks() | markov_networks(), st.data())
def test_a_plan_simplified_by_the_evidence(model, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "MAX_GENERAL_ENTRIES", 0)
        assert_exact(pgm.JunctionTree(model), data.draw(possible_evidence(model, soft=True)))


@pytest.mark.parametrize("zeros", [0.0, 0.1])
@pytest.mark.parametrize("spread", [1.0, 40.0, 150.0])
def test_large_cliques_in_each_algebra(zeros, spread, monkeypatch):
    monkeypatch.setattr(matrices, "MIN_TERMS", 500)
    monkeypatch.setattr(matrices, "_MIN_REUSE", 2)
    monkeypatch.setattr(machine, "_SHARED_TERMS", 1000)
    monkeypatch.setattr(machine, "_CHEAP_TERMS", 0)
    model = dense_field(int(spread), zeros=zeros, spread=spread)
    assert_exact(pgm.JunctionTree(model, n_jobs=2), {"v3": "0"})


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_small_budget_costs_branches_and_changes_no_answer(n_jobs):
    model = dense_field(1, zeros=0.05)
    tight, roomy = (
        pgm.JunctionTree(model, max_memory=60_000, n_jobs=n_jobs),
        pgm.JunctionTree(model),
    )
    assert tight.plan().conditioned and tight.plan().memory <= 60_000 < roomy.plan().memory
    assert_exact(tight, {"v3": "0"})
    for method in ("factor_marginals", "table_derivatives"):
        tables = zip(getattr(tight, method)()[1], getattr(roomy, method)()[1], strict=True)
        for found, expected in tables:
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    draws = tight.sample(20_000, rng=0)
    for name in model.variables.names:
        assert (draws[name] == "0").mean() == pytest.approx(roomy.query()[name][0], abs=0.015)


def test_recomputing_fits_a_long_graph_without_branches(monkeypatch):
    monkeypatch.setattr(schedule, "_ALWAYS_SAVED", 16)
    scopes = [(v, v + gap) for v in range(300) for gap in range(1, 11)]
    model = random_field([2] * 310, scopes, seed=0)
    roomy = pgm.JunctionTree(model)
    tight = pgm.JunctionTree(model, max_memory=roomy.plan().memory / 8)
    assert not tight.plan().conditioned
    found, expected = tight.query(), roomy.query()
    for name in model.variables.names:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-10)
    best = tight.most_probable()
    assert roomy.log_evidence(best.assignment) == pytest.approx(best.log_probability, abs=1e-9)
    assert best.log_probability == pytest.approx(roomy.most_probable().log_probability, abs=1e-9)


def test_ratios_of_1e900_that_cancel():
    hub, leaves = pgm.Discrete("hub", 2), pgm.Plate(pgm.Discrete("leaf", 2), 4000)
    factors = [
        pgm.conditional(hub, pgm.Table([0.25, 0.75])),
        pgm.conditional(leaves, pgm.Table([[0.9, 0.1], [0.1, 0.9]]), switch=[hub], shared=True),
    ]
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph(factors)))
    posterior = engine.query({"leaf": np.repeat([0, 1, 0], [1000, 2000, 1000])})
    assert posterior.log_evidence == pytest.approx(2000 * np.log(0.09), abs=1e-9)
    np.testing.assert_allclose(posterior["hub"], [0.25, 0.75], rtol=0, atol=1e-9)


def test_a_chain_of_100000_variables():
    x, length = pgm.Plate(pgm.Discrete("x", 2), 100_000), 100_000
    step = pgm.Table([[0.99999, 0.00001], [0.00001, 0.99999]])
    factors = [
        pgm.conditional(x[0], pgm.Table([0.5, 0.5])),
        pgm.conditional(x[1:], step, switch=[x[:-1]], shared=True),
    ]
    posterior = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))).query({f"x[{length - 1}]": "0"})
    expected = 0.5 + 0.5 * 0.99998 ** np.arange(length)[::-1]
    np.testing.assert_allclose(posterior["x"][:, 0], expected, rtol=0, atol=1e-9)


def test_a_graph_too_wide_is_refused_with_its_size():
    model = random_field([2] * 70, itertools.combinations(range(70), 2), seed=0)
    engine = pgm.JunctionTree(model)
    assert not engine.plan().fits
    with pytest.raises(pgm.BudgetError, match=r"width 69 and 1.18e\+21 table entries.*pgm.Gibbs"):
        engine.query()


@pytest.mark.parametrize(
    ("evidence", "words"),
    [
        ({"smok": "yes"}, "no variable 'smok'.*'smoke'"),
        ({"smoke": "Yes"}, "no state 'Yes'.*'yes'"),
        ({"smoke": 0}, "no state 0"),
        ({"smoke": [0.5, -0.5]}, "negative"),
        ({"smoke": [0.5, np.nan]}, "NaN"),
        ({"smoke": [1.0]}, "needs 2"),
        ({"smoke": [0.0, 0.0]}, "impossible"),
        ({"lung": "yes", "either": "no"}, "impossible: lung=yes, either=no"),
        (["smoke"], "dict"),
    ],
)
def test_bad_evidence_is_explained(evidence, words):
    engine = pgm.JunctionTree(pgm.read("asia"))
    engine.query()
    for ask in (engine.query, engine.most_probable):
        with pytest.raises(pgm.PgmError, match=words):
            ask(evidence)


def test_a_given_order_is_used():
    model = pgm.read("asia")
    order = ["either", *(name for name in model.variables.names if name != "either")]
    engine = pgm.JunctionTree(model, order=order)
    assert engine.plan().width > pgm.JunctionTree(model).plan().width
    assert_exact(engine, {"dysp": "yes"})


def test_one_engine_serves_threads_forks_and_pickles():
    engine = pgm.JunctionTree(dense_field(2), n_jobs=2)
    cases = [{"v0": str(n % 5), "v4": str(n % 6)} for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: engine.query(case).log_evidence, cases))
    assert together == pytest.approx([engine.log_evidence(case) for case in cases], abs=1e-12)
    assert pickle.loads(pickle.dumps(engine)).query(cases[1]).log_evidence == pytest.approx(
        together[1]
    )
    context = multiprocessing.get_context("fork")
    answer = context.Value("d")
    child = context.Process(
        target=lambda: setattr(answer, "value", engine.query(cases[2]).log_evidence)
    )
    child.start()
    child.join(60)
    assert answer.value == pytest.approx(together[2])


def test_soft_evidence_of_any_range():
    a = pgm.Discrete("a", 2)
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph([pgm.conditional(a, pgm.Table([0, 1]))])))
    assert engine.query({"a": [1e300, 1e-300]}).log_evidence == pytest.approx(np.log(1e-300))


def test_a_forgotten_prior_is_pointed_out():
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
    model = pgm.Model(pgm.Graph([pgm.conditional(b, pgm.Table(np.eye(2)), switch=[a])]))
    with pytest.warns(pgm.PgmWarning, match="'a' has no conditional"):
        pgm.JunctionTree(model).query({"b": "0"})


def test_the_best_explanation_sums_out_an_unobserved_count():
    a, n = pgm.Discrete("a", 2), pgm.Count("n")
    factors = [
        pgm.conditional(a, pgm.Table([0.3, 0.7])),
        pgm.conditional(n, pgm.Poisson([1.0, 50.0]), switch=[a]),
    ]
    best = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))).most_probable()
    assert (best.assignment, best.log_probability) == ({"a": "1"}, pytest.approx(np.log(0.7)))
