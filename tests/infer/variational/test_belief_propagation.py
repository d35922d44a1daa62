import numpy as np
import pytest
from scipy.special import expit

import pgm
from approximate_support import random_machine, small_hmm, worst_gap
from pgm.infer.variational import messages
from pgm.verify import Enumeration


@pytest.mark.parametrize("damping", [None, 0.5])
@pytest.mark.parametrize("seed", range(5))
def test_loopy_propagation_is_exact_on_trees(seed, damping):
    rng = np.random.default_rng(seed)
    xs = [pgm.Discrete(f"x{i}", int(rng.integers(2, 4))) for i in range(9)]
    factors = []
    for i in range(1, 9, 2):
        scope = [xs[i], xs[rng.integers(i)], xs[i + 1]]
        shape = [variable.size for variable in scope]
        factors.append(pgm.potential(scope, rng.random(shape) * (rng.random(shape) > 0.2)))
    model, evidence = pgm.Model(pgm.Graph(factors)), {"x8": 0, "x3": rng.random(xs[3].size)}
    found = pgm.LoopyPropagation(model, damping).query(evidence, tol=1e-12)
    exact = Enumeration(model).query(evidence)
    assert found.converged
    assert not found.exact
    assert worst_gap(found, exact) < 1e-9
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=1e-9)
    np.testing.assert_allclose(found["x1", "x7"], exact["x1", "x7"], atol=1e-9)


def test_loopy_propagation_smooths_sequences():
    model, frame = small_hmm(), {"y": np.array([0.3, -1, 2, 0.1, -0.4, 1.2])}
    found = pgm.LoopyPropagation(model).query_sequence(frame, [4, 2])
    exact = Enumeration(model).query_sequence(frame, [4, 2])
    np.testing.assert_allclose(found["z"], exact["z"], atol=1e-10)
    np.testing.assert_allclose(found.log_evidences, exact.log_evidences)


def test_loopy_propagation_reports_that_it_has_not_converged():
    model = random_machine(10, np.random.default_rng(0), scale=3)
    with pytest.warns(pgm.ConvergenceWarning, match="damping"):
        assert not pgm.LoopyPropagation(model).query(max_iter=3).converged


def random_tables(rng, count=60):
    """Many loops, tables of several shapes with zeros and repeats, and a state that they allow."""
    xs = [pgm.Discrete(f"x{i}", int(rng.integers(2, 4))) for i in range(count)]
    factors = [pgm.potential([x], rng.random(x.size) + 0.1) for x in xs]
    for _ in range(count):
        scope = [xs[i] for i in rng.choice(count, rng.integers(2, 5), replace=False)]
        table = rng.choice([0, 1, 1.5, 2], [x.size for x in scope], p=[0.1, 0.3, 0.3, 0.3])
        table.flat[0] = 1
        factors.append(pgm.potential(scope, table))
    return pgm.Model(pgm.Graph(factors))


def in_logarithms(monkeypatch, ask):
    with monkeypatch.context() as patch:
        patch.setattr(messages, "_MANY", np.inf)
        return ask()


@pytest.mark.parametrize("seed", range(5))
def test_probabilities_side_by_side_reach_the_fixed_point_of_logarithms(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    model = random_tables(rng)
    frame = {"x0": [0, None, 0], "x1": rng.random((3, model.variables[1].size))}

    def ask():
        fit = pgm.LoopyPropagation.e_step(tol=1e-12)(model.graph, pgm.encode(model.graph, frame))
        return pgm.LoopyPropagation(model).query_cases(frame, tol=1e-12), fit(model).statistics

    slow, slow_counts = in_logarithms(monkeypatch, ask)
    monkeypatch.delattr(messages.Propagation, "_in_logarithms")
    fast, fast_counts = ask()
    assert worst_gap(fast, slow) < 1e-9
    np.testing.assert_allclose(fast.log_evidence, slow.log_evidence, atol=1e-8)
    for number, counts in slow_counts.items():
        np.testing.assert_allclose(fast_counts[number].values, counts.values, atol=1e-8)


def code(bits, channels):
    """A (3, 6) parity code of separate factors. `channels` gives each bit's family."""
    rng = np.random.default_rng(0)
    checks = np.concatenate([rng.permutation(bits) for _ in range(3)]).reshape(-1, 6)
    xs, even = [pgm.Discrete(f"x{i}", 2) for i in range(bits)], 1 - np.indices([2] * 6).sum(0) % 2
    factors = [pgm.potential([xs[i] for i in check], even) for check in checks]
    factors += [
        pgm.conditional(pgm.Real(f"y{i}"), channels(i), switch=[x]) for i, x in enumerate(xs)
    ]
    return pgm.Model(pgm.Graph(factors)), checks


@pytest.mark.parametrize("noise", [0.6, 1.2])
def test_one_engine_decodes_fresh_words_as_the_tanh_rule_does(noise):
    rng = np.random.default_rng(1)
    variances = noise**2 * rng.uniform(0.9, 1.1, 96)
    model, checks = code(96, lambda i: pgm.LinearGaussian([1, -1], covariance=[variances[i]] * 2))
    engine = pgm.LoopyPropagation(model)
    for word in 1 + noise * rng.normal(size=(3, 96)):
        odds, heard = 2 * word / variances, np.zeros(checks.shape)
        for _ in range(300):
            halves = np.tanh((odds[checks] - heard) / 2)
            heard = 2 * np.arctanh(halves.prod(axis=1, keepdims=True) / halves * (1 - 1e-15))
            odds = 2 * word / variances + np.bincount(checks.ravel(), heard.ravel())
        found = engine.query({f"y{i}": value for i, value in enumerate(word)})
        np.testing.assert_allclose([found[f"x{i}"][0] for i in range(96)], expit(odds), atol=1e-7)


@pytest.mark.parametrize("bit", [0, 1])
@pytest.mark.parametrize("doubt", [0.0, 1e-250, 1e-3])
def test_odds_hold_either_certainty(bit, doubt, monkeypatch):
    """Erasures among bits that are all but known, under checks of eight bits."""
    rng, x = np.random.default_rng(0), pgm.Plate(pgm.Discrete("x", 2), 120)
    checks = np.concatenate([rng.permutation(120) for _ in range(3)]).reshape(-1, 8)
    even = 1 - np.indices([2] * 8).sum(0) % 2
    known = np.where(rng.random((120, 1)) < 0.15, 1.0, np.roll([1, doubt], bit))
    parity = pgm.potential([x[column] for column in checks.T], even, shared=True)
    engine = pgm.LoopyPropagation(pgm.Model(pgm.Graph([parity, pgm.potential([x], known)])))
    slow = in_logarithms(monkeypatch, pgm.LoopyPropagation(engine.model).query)
    monkeypatch.delattr(messages.Propagation, "_in_logarithms")
    found = engine.query()
    np.testing.assert_allclose(found["x"][:, bit], 1, atol=1e-9)
    assert found.log_evidence == pytest.approx(slow.log_evidence, abs=1e-6)


def test_a_kept_plan_follows_the_evidence():
    model = random_tables(np.random.default_rng(0))
    engine = pgm.LoopyPropagation(model)
    soft = np.arange(1.0, 1 + model.variables[3].size)
    for evidence in ({"x2": 0}, {"x2": 1}, {"x3": 0}, {"x3": soft}, {"x3": soft[::-1]}, {}):
        kept, fresh = engine.query(evidence), pgm.LoopyPropagation(model).query(evidence)
        assert (worst_gap(kept, fresh), kept.log_evidence) == (0, fresh.log_evidence)


def ring(first, last):
    """Forty equal variables, with weights on two of them, and a loop of no effect."""
    xs = [pgm.Discrete(f"x{i}", 2) for i in range(40)]
    factors = [pgm.potential(xs[i : i + 2], np.eye(2)) for i in range(39)]
    factors += [pgm.potential([xs[0], xs[-1]], np.ones((2, 2)))]
    return pgm.LoopyPropagation(pgm.Model(pgm.Graph(factors))).query({"x0": first, "x39": last})


def test_extreme_odds_that_cancel():
    found = ring([1, 3e-200], [1e-200, 1])
    np.testing.assert_allclose(found["x20"], [0.25, 0.75], atol=1e-7)
    assert found.log_evidence == pytest.approx(np.log(4e-200))


@pytest.mark.parametrize("odds", [1e-10, 1e-35])
def test_odds_that_cancel_above_the_floor_need_no_logarithms(odds, monkeypatch):
    monkeypatch.delattr(messages.Propagation, "_in_logarithms")
    found = ring([1, 3 * odds], [odds, 1])
    assert found.converged
    np.testing.assert_allclose(found["x20"], [0.25, 0.75], atol=1e-7)


def test_a_contradiction_among_many_tables():
    with pytest.raises(pgm.ImpossibleEvidenceError):
        ring([1, 0], [0, 1])
