"""Rows are steps in their order, which a dated index must not contradict."""

import numpy as np
import pandas as pd
import pytest

import pgm
import pgm_models

GRAPH = pgm_models.gaussian_hmm(2)
VALUES = np.random.default_rng(0).normal(size=12)
INDEXES = {
    "periods": pd.period_range("2001", periods=12, freq="Q"),
    "month starts": pd.date_range("2001", periods=12, freq="MS"),
    "quarter ends": pd.date_range("2001", periods=12, freq="QE"),
}
READERS = [
    lambda frame, **options: pgm.encode(GRAPH, frame, **options),
    lambda frame, **options: pgm_models.GaussianHMM(1).fit(frame, **options),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("kind", INDEXES)
def test_dates_that_fall_are_refused_and_those_that_skip_are_named(kind, read):
    series = pd.Series(VALUES, INDEXES[kind], name="y")
    read(series)
    with pytest.raises(pgm.DataError, match=r"go back .* row 1\. Pass `\.sort_index"):
        read(series[::-1])
    with pytest.raises(pgm.DataError, match="row 12"):
        read(pd.concat([series, series]))
    read(pd.concat([series, series[4:]]).to_frame(), lengths=[12, 8])
    with pytest.warns(pgm.PgmWarning, match=r"skip .* row 3"):
        read(series.drop(series.index[3]))


@pytest.mark.filterwarnings("error")
def test_trading_days_and_independent_cases_are_taken_as_they_stand():
    frame = pd.DataFrame({"y": VALUES}, pd.bdate_range("2001", periods=12))
    np.testing.assert_array_equal(pgm.encode(GRAPH, frame).values[1][:, 0], VALUES)
    cases = pgm.encode(pgm_models.gaussian_mixture(2, 1), frame[::-1])
    np.testing.assert_array_equal(cases.values[1][:, 0], VALUES[::-1])
