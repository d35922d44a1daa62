"""The estimators' answers are arrays, and as frames they keep a series' dates."""

import pickle

import numpy as np
import pandas as pd
from pytest import approx

import pgm_models

MONTHS = pd.date_range("2020-01-01", periods=33, freq="MS", name="month")
RNG = np.random.default_rng(0)
WALK = RNG.normal(size=30).cumsum()
SHOP = pd.DataFrame(WALK[:, None] + RNG.normal(size=(30, 2)), MONTHS[:30], ["sales", "visits"])


def test_a_structural_forecast_continues_the_dates():
    fitted = pgm_models.StructuralTimeSeries("level", tol=0.01).fit(SHOP["sales"])
    ahead = fitted.forecast(SHOP["sales"], 3, coverage=0.8)
    frame = pickle.loads(pickle.dumps(ahead)).to_pandas()
    assert frame.index.equals(MONTHS[30:]) and frame.to_numpy() == approx(np.column_stack(ahead))
    assert fitted.components(SHOP["sales"])["level"].to_pandas().index.equals(SHOP.index)


def test_future_inputs_give_their_own_dates():
    series, price = SHOP["sales"].to_numpy(), SHOP[["visits"]]
    fitted = pgm_models.StructuralTimeSeries("level", tol=0.01).fit(series, inputs=price)
    future = pd.DataFrame({"visits": [0.0, 1.0, 2.0]}, MONTHS[30:])
    ahead = fitted.forecast(series, 3, inputs=price, future_inputs=future).to_pandas()
    assert ahead.index.equals(MONTHS[30:])
    assert np.diff(ahead["mean"]) == approx(fitted.coef_[0])


def test_a_system_still_gives_two_arrays_and_names_its_columns():
    fitted = pgm_models.LinearDynamicalSystem(tol=0.5, n_init=1, random_state=0).fit(SHOP)
    means, covariances = ahead = fitted.forecast(SHOP, 3)
    assert type(means) is type(covariances) is np.ndarray
    visits = pickle.loads(pickle.dumps(ahead)).to_pandas()["visits"]
    assert visits.index.equals(MONTHS[30:])
    assert visits["sd"].to_numpy() ** 2 == approx(covariances[:, 1, 1])
    for steps in (fitted.smooth(SHOP), fitted.filter(SHOP)):
        assert steps.to_pandas().index.equals(SHOP.index)
