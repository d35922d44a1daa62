import warnings

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.api import tsa

import pgm
from pgm_models import StructuralTimeSeries

RNG = np.random.default_rng(0)
X = RNG.normal(size=(126, 1))
Y = np.cumsum(0.1 + 0.5 * RNG.normal(size=120)) + np.tile([3, 0, -1, -2], 30) + 2 * X[:120, 0]
Y += RNG.normal(size=120)
Y[[7, 50, 51]] = np.nan


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("trend", "theirs"),
    [("level", "llevel"), ("drift", "lldtrend"), ("linear", "lltrend"), ("smooth", "strend")],
)
def test_fit_components_and_forecast_are_those_of_statsmodels(trend, theirs):
    ours = StructuralTimeSeries(trend, season=4).fit(Y, inputs=X[:120])
    peer = tsa.UnobservedComponents(Y, theirs, seasonal=4, exog=X[:120], use_exact_diffuse=True)
    names = {"irregular": "y", "level": "level", "trend": "slope", "seasonal": "season"}
    variances = [ours.variances_[names[name[7:]]] for name in peer.param_names[:-1]]
    same = peer.smooth([*variances, *ours.coef_])
    assert ours.converged_
    assert same.llf > peer.fit(disp=0).llf - 1e-3
    parts = ours.components(Y, inputs=X[:120])
    assert parts["season"].mean == approx(same.seasonal.smoothed, abs=1e-5)
    assert parts["level"].sd[8:] ** 2 == approx(same.level.smoothed_cov[8:], abs=1e-5)
    ahead = ours.forecast(Y, 6, inputs=X[:120], future_inputs=X[120:], coverage=0.9)
    expected = same.get_forecast(6, exog=X[120:]).conf_int(alpha=0.1)
    assert np.column_stack([ahead.lower, ahead.upper]) == approx(expected, abs=1e-5)


def test_a_cycle_finds_its_period_in_any_units():
    swing = np.zeros(200)
    for t in range(2, 200):
        swing[t] = 1.9 * np.cos(np.pi / 5) * swing[t - 1] - 0.9 * swing[t - 2] + RNG.normal()
    series = pd.Series(1e6 * (swing + np.cumsum(0.3 * RNG.normal(size=200)) + RNG.normal(size=200)))
    fitted = StructuralTimeSeries("level", cycle=14).fit(series)
    assert fitted.converged_
    assert fitted.cycle_period_ == approx(10, abs=0.7)


@pytest.mark.parametrize(
    ("options", "data", "words"),
    [
        ({"trend": "cubic"}, Y, "`trend`"),
        ({"season": 1}, Y, "`season`"),
        ({"cycle": 2}, Y, "`cycle`"),
        ({"variances": {"season": 1.0}}, Y, "does not have"),
        ({"season": 12}, Y[:12], "longer"),
        ({}, np.ones((9, 2)), "one series"),
    ],
)
def test_bad_input_is_named(options, data, words):
    with pytest.raises(pgm.PgmError, match=words):
        StructuralTimeSeries(**options).fit(data)


def test_a_series_is_imputed_in_its_own_shape_and_a_gap_in_inputs_is_named():
    series = pd.Series(Y, pd.date_range("2000", periods=120, freq="QS"))
    fitted = StructuralTimeSeries("level").fit(series)
    assert (fitted.impute(series) - series).abs().max() == 0
    assert fitted.impute(series.to_frame()).shape == (120, 1)
    inputs = pd.DataFrame({"wind": X[:120, 0], "sun": Y}, series.index)
    with pytest.raises(pgm.DataError, match="'sun' of `inputs`, row 7"):
        StructuralTimeSeries("level").fit(series, inputs=inputs)


@pytest.mark.parametrize("origin", [2000, 1e9])
def test_the_origin_of_a_regressor_does_not_matter(origin):
    peer = tsa.UnobservedComponents(
        Y[:40], "llevel", seasonal=4, exog=X[:40], use_exact_diffuse=True
    )
    with warnings.catch_warnings(action="ignore"):
        expected = peer.fit(disp=0).forecast(4, exog=X[40:44])
    x = X + origin
    ours = StructuralTimeSeries("level", season=4).fit(Y[:40], inputs=x[:40])
    ahead = ours.forecast(Y[:40], 4, inputs=x[:40], future_inputs=x[40:44])
    assert ahead.mean == approx(expected, abs=1e-2)


STEPS = np.arange(120)


@pytest.mark.parametrize(
    ("trend", "column", "lengths", "named"),
    [
        ("drift", 2000 + STEPS / 12, None, "['b']"),
        ("level", 2000 + STEPS / 12, None, None),
        ("level", STEPS % 4 == 1, None, "['b']"),
        ("level", np.full(120, 0.1), None, "['b']"),
        ("level", 1e-6 * X[:120, 0], None, "['a', 'b']"),
        ("level", STEPS == 7, None, "['b']"),
        ("level", STEPS < 61, [61, 59], "['b']"),
        ("level", STEPS < 61, None, None),
    ],
)
def test_a_regressor_that_the_data_do_not_determine_is_named(trend, column, lengths, named):
    inputs = pd.DataFrame({"a": X[:120, 0], "b": column})
    with warnings.catch_warnings(record=True, action="always") as caught:
        StructuralTimeSeries(trend, 4, tol=0, max_iter=2).fit(Y, inputs=inputs, lengths=lengths)
    found = [str(warning.message).partition(" of `inputs`")[0] for warning in caught]
    assert found == [f"The columns {named}"] * bool(named)
