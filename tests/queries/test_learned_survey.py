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
