"""From a learned network to a decision and an effect."""

import numpy as np
import pandas as pd
import pytest

import pgm
from pgm import queries

CALL = pgm.Discrete("call", ["yes", "no"])
GAINS = {"yes": {"for": 10, "against": -8}, "no": {"for": 0, "against": 0}}


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    town = rng.random(300) < 0.4
    vote = np.where(rng.random(300) < 0.2 + 0.6 * town, "for", "against")
    frame = pd.DataFrame({"town": town, "vote": vote})
    return frame, pgm.learn_network(frame, required=[("town", "vote")], pseudo_count=0)


def test_a_learned_network_takes_a_decision_however_it_is_extended(survey):
    frame, fit = survey
    town, vote = fit.model.variables
    added = [pgm.decision(CALL, observes=[town]), pgm.utility("gain", [CALL, vote], GAINS)]
    expected = frame.vote.map(GAINS["yes"]).groupby(frame.town).sum().clip(0).sum() / 300
    extended = pgm.Model(pgm.Graph([*fit.model.graph.factors, *added]))
    for diagram in pgm.edit.replace_factor(fit.model, *added), extended:
        assert queries.best_policy(diagram).expected_utility == pytest.approx(expected)


def test_an_effect_in_a_learned_network_is_a_series(survey):
    frame, fit = survey
    effect = queries.causal_effect(fit.model, frame, "town", "vote").to_pandas()
    assert effect["True", "for"] == pytest.approx((frame.vote[frame.town] == "for").mean())


def test_a_fit_in_place_of_its_model_is_told_so(survey):
    frame, fit = survey
    for ask in (
        lambda: queries.causal_effect(fit, frame, "town", "vote"),
        lambda: queries.best_policy(fit),
        lambda: queries.mutual_information(fit, "vote"),
        lambda: pgm.edit.remove_arc(fit, "town", "vote"),
    ):
        with pytest.raises(pgm.DataError, match=r"not a NetworkFit.*`\.model`"):
            ask()


@pytest.mark.parametrize(
    "evidence", [{}, {"spend": 9.0}, {"spend": 9.0, "town": True}, {"age": 30, "spend": 9.0}]
)
def test_real_columns_are_evidence_for_a_decision(survey, evidence):
    frame, noise = survey[0], np.random.default_rng(1).normal(size=(2, 300))
    age = 50 - 9 * (frame.vote == "for") + 8 * noise[0]
    frame = frame.assign(age=age, spend=0.2 * age + frame.town + noise[1])
    arcs = [("town", "vote"), ("vote", "age"), ("age", "spend"), ("town", "spend")]
    model = pgm.learn_network(frame, required=arcs).model
    gain = pgm.utility("gain", [CALL, model.variables["vote"]], GAINS)
    best = queries.best_policy(pgm.edit.replace_factor(model, pgm.decision(CALL), gain), evidence)
    chance = pgm.verify.Enumeration(model).query(evidence)["vote"]["for"]
    assert best.options["call"] == pytest.approx({"yes": 18 * chance - 8, "no": 0})
    assert "spend" in best.model.variables


def test_a_real_that_follows_an_open_decision_is_no_evidence_yet():
    bill = pgm.conditional(
        pgm.Real("bill"), pgm.LinearGaussian([1, 0], covariance=1), switch=[CALL]
    )
    model = pgm.Model(pgm.Graph([pgm.decision(CALL), bill, pgm.utility("gain", [CALL], [1, 0])]))
    assert queries.best_policy(model).expected_utility == 1
    with pytest.raises(pgm.DataError, match="open decision 'call'"):
        queries.best_policy(model, {"bill": 0.5})


def test_each_of_many_readings_weighs_only_its_own_switch():
    parts, factors = [pgm.Discrete(f"part{n}", 2) for n in range(40)], [pgm.decision(CALL)]
    for part in parts:
        reading = pgm.LinearGaussian([0, 1], covariance=1)
        factors += [pgm.conditional(part, pgm.Table([0.5, 0.5]))]
        factors += [pgm.conditional(pgm.Real(f"{part.name} reads"), reading, switch=[part])]
    model = pgm.Model(
        pgm.Graph([*factors, pgm.utility("gain", [CALL, parts[0]], [[0, 1], [0, 0]])])
    )
    best = queries.best_policy(model, {f"{part.name} reads": 2.5 for part in parts})
    assert best.expected_utility == pytest.approx(1 / (1 + np.exp(-2)))
