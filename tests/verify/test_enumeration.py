import numpy as np
import pytest
from hypothesis import given
from scipy import stats

import pgm
from pgm.verify import Enumeration
from verify_support import EMISSIONS, START, TRANSITIONS, hmm, log_joint, model

RAIN, WET = pgm.Discrete("rain", ["yes", "no"]), pgm.Discrete("wet", ["yes", "no"])
LAWN = model(
    pgm.conditional(RAIN, pgm.Table([0.2, 0.8])),
    pgm.conditional(WET, pgm.Table([[1.0, 0.0], [0.1, 0.9]]), switch=[RAIN]),
)
X, Y = pgm.Real("x"), pgm.Real("y")


def test_bayes_rule_with_hard_and_soft_evidence():
    hard = Enumeration(LAWN).query({"wet": "yes"})
    assert hard["rain"]["yes"] == pytest.approx(0.2 / 0.28)
    assert hard.log_evidence == pytest.approx(np.log(0.28))
    soft = Enumeration(LAWN).query({"wet": [1.0, 0.5]})
    assert np.asarray(soft["wet", "rain"]) == pytest.approx(np.array([[20, 8], [0, 36]]) / 64)
    best = Enumeration(LAWN).most_probable({"wet": "yes"})
    assert best.assignment == {"rain": "yes", "wet": "yes"}
    assert best.log_probability == pytest.approx(np.log(0.2))


@given(
    pgm.strategies.bayesian_networks(max_variables=4)
    | pgm.strategies.markov_networks(max_variables=4)
)
def test_joint_is_the_product_of_the_factors(network):
    names = network.variables.names[::-1]
    joint = np.asarray(Enumeration(network).query()[names])
    np.testing.assert_allclose(joint, np.exp(log_joint(network, names)), atol=1e-12)


def test_ratios_past_the_range_of_floats():
    factors = [pgm.potential([RAIN], w) for w in [[1e300, 1.0]] * 4 + [[1.0, 1e300]] * 4]
    posterior = Enumeration(model(*factors)).query()
    assert np.asarray(posterior["rain"]) == pytest.approx([0.5, 0.5])
    assert posterior.log_evidence == pytest.approx(1200 * np.log(10) + np.log(2))


def test_hybrid_moments_are_those_of_the_mixture():
    network = model(
        pgm.conditional(RAIN, pgm.Table([0.25, 0.75])),
        pgm.conditional(X, pgm.LinearGaussian([[0.0], [4.0]], None, 1.0), switch=[RAIN]),
        pgm.conditional(Y, pgm.LinearGaussian(0.0, 1.0, 1.0), inputs=[X]),
    )
    posterior = Enumeration(network).query({"y": 1.0})
    weights = np.array([0.25, 0.75]) * stats.norm([0, 4], np.sqrt(2)).pdf(1.0)
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()))
    weights, means = weights / weights.sum(), np.array([0.5, 2.5])
    assert posterior["x"].mean == pytest.approx([weights @ means])
    assert posterior["x"].variance == pytest.approx([0.5 + weights[0] * weights[1] * 4])


def test_a_diffuse_start_is_the_limit_of_a_broad_one():
    steps = [
        pgm.conditional(X, pgm.LinearGaussian(0.0, 1.0, 0.5), inputs=[X.prev]),
        pgm.conditional(Y, pgm.LinearGaussian(0.0, 2.0, 1.0), inputs=[X]),
    ]
    broad = pgm.conditional(X, pgm.LinearGaussian(0.0, None, 1e7))
    flat, wide = (
        Enumeration(model(*steps, initial=[start])).query_sequence({"y": [1.0, None, 3.0]})
        for start in (pgm.diffuse(X), broad)
    )
    assert flat["x"].mean == pytest.approx(wide["x"].mean, abs=1e-5)
    assert flat["x"].variance == pytest.approx(wide["x"].variance, abs=1e-5)
    assert flat.log_evidence == pytest.approx(wide.log_evidence + np.log(2e7 * np.pi) / 2)


def test_other_families_count_where_observed_and_drop_out_where_not():
    counts = pgm.conditional(pgm.Count("n"), pgm.Poisson([[1.0], [5.0]]), switch=[RAIN])
    engine = Enumeration(model(pgm.conditional(RAIN, pgm.Table([0.5, 0.5])), counts))
    posterior = engine.query_cases({"n": [3, None]})
    assert posterior.log_evidence == pytest.approx([np.log(stats.poisson([1, 5]).pmf(3).mean()), 0])
    with pytest.raises(pgm.UnsupportedError, match="'n'"):
        posterior["n"]


def test_sequences_match_the_forward_recursion():
    posterior = Enumeration(hmm()).query_sequence({"y": ["0", "1", "1"]}, lengths=[2, 1])
    forward = START * EMISSIONS[:, 0] @ TRANSITIONS * EMISSIONS[:, 1]
    assert np.exp(posterior.log_evidences) == pytest.approx(
        [forward.sum(), START @ EMISSIONS[:, 1]]
    )
    assert posterior["z"][1] == pytest.approx(forward / forward.sum())


def test_refusals():
    with pytest.raises(pgm.ImpossibleEvidenceError, match="Row 1"):
        Enumeration(LAWN).query_cases({"rain": ["no", "yes"], "wet": ["no", "no"]})
    assert Enumeration(LAWN).log_evidence({"rain": "yes", "wet": "no"}) == -np.inf
    with pytest.raises(pgm.BudgetError, match="JunctionTree"):
        Enumeration(hmm().unroll(500)).query()
    with pytest.raises(pgm.DataError, match="query_sequence"):
        Enumeration(hmm()).query()
    with pytest.raises(pgm.ModelError, match="Graph"):
        Enumeration(LAWN.graph)
