"""Answers as frames, filled gaps, and impossible rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import pgm

SICK, GRADE = pgm.Discrete("sick", [False, True]), pgm.Discrete("grade", [1, 2, 3])
COUGH, FEVER, Y = pgm.Discrete("cough", ["no", "yes"]), pgm.Real("fever"), pgm.Real("y")
MODEL = pgm.Model(
    pgm.Graph(
        [
            pgm.conditional(SICK, pgm.Table([0.7, 0.3])),
            pgm.conditional(GRADE, pgm.Table([[0.8, 0.2, 0], [0.1, 0.3, 0.6]]), switch=[SICK]),
            pgm.conditional(COUGH, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[SICK]),
            pgm.conditional(FEVER, pgm.LinearGaussian([37, 39], covariance=0.25), switch=[SICK]),
        ]
    )
)
COLUMNS = {
    "sick": [True, None, None],
    "grade": [None, 3, 1],
    "cough": ["yes", None, None],
    "fever": [38.5, None, 36.9],
    "note": [None, "b", "c"],
}
FILLED = COLUMNS | {
    "sick": [True, True, False],
    "grade": [3, 3, 1],
    "cough": ["yes", "yes", "no"],
    "fever": [38.5, 39.0, 36.9],
}
TWO_LEVELS = pgm.LinearGaussian([0, 10], covariance=1)


def ward():
    types = {"sick": "boolean", "grade": "Int8", "cough": "category", "fever": "float32"}
    return pd.DataFrame(COLUMNS, index=["ann", "bo", "ann"]).astype(types)


def hmm(emission=TWO_LEVELS, y=Y):
    z = pgm.Discrete("z", ["low", "high"])
    factors = [
        pgm.conditional(z, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[z.prev]),
        pgm.conditional(y, emission, switch=[z]),
    ]
    return pgm.JunctionTree(pgm.Model(pgm.Graph(factors, initial=[pgm.stationary(z)])))


@pytest.mark.parametrize("engine", [pgm.JunctionTree, pgm.verify.Enumeration])
def test_posteriors_have_the_frames_index_and_the_states(engine):
    posterior = engine(MODEL).query_cases(ward())
    table = posterior["cough"].to_pandas()
    assert (table.index.tolist(), table.columns.tolist()) == (["ann", "bo", "ann"], ["no", "yes"])
    assert table.loc["bo", "yes"] == pytest.approx(0.8)
    fever = posterior.to_pandas().loc["bo", "fever"].tolist()
    assert fever == pytest.approx([39, 0.5, *stats.norm(39, 0.5).interval(0.95)])
    assert posterior["cough", "grade"].to_pandas().loc["bo", ("no", "3")] == pytest.approx(0.2)
    assert pickle.loads(pickle.dumps(posterior["cough"])).to_pandas().equals(table)
    single = engine(MODEL).query({"grade": 3})
    assert single.to_pandas()["cough", "yes"] == pytest.approx(0.8)
    assert "1: 0, 2: 0, 3: 1" in str(single)


def test_impute_changes_only_the_gaps_of_any_frame():
    engine, frame = pgm.JunctionTree(MODEL), ward()
    filled = engine.impute(frame)
    assert frame.equals(ward())
    assert filled.dtypes.map(str).equals(frame.dtypes.map(str))
    expected = pd.DataFrame(FILLED, index=frame.index).astype(dict(filled.dtypes))
    pd.testing.assert_frame_equal(filled, expected)
    assert engine.impute(COLUMNS) == FILLED
    assert engine.impute(pl.DataFrame(COLUMNS)).equals(pl.DataFrame(FILLED))
    assert engine.impute(pa.table(COLUMNS)).equals(pa.table(FILLED))
    records = engine.impute([{"grade": 3}, {"grade": 1, "cough": ""}])
    assert records == [{"grade": 3, "cough": "yes"}, {"grade": 1, "cough": "no"}]
    empty = pd.DataFrame({"grade": [3.0, 1.0], "cough": np.nan})
    assert engine.impute(empty).cough.tolist() == ["yes", "no"]
    assert pgm.MeanField(MODEL).impute({"sick": [True], "cough": [None]})["cough"] == ["yes"]


def test_impute_draws_from_the_posterior():
    frame = pd.DataFrame({"grade": [3] * 2000, "fever": np.nan, "cough": None})
    drawn = pgm.JunctionTree(MODEL).impute(frame, draw=True, rng=0)
    assert [(drawn.cough == "yes").mean(), drawn.fever.std()] == pytest.approx([0.8, 0.5], abs=0.03)


def test_filled_states_never_contradict_each_other():
    a, b = pgm.Discrete("a", 3), pgm.Discrete("b", 2)
    factors = [
        pgm.conditional(a, pgm.Table([0.4, 0.3, 0.3])),
        pgm.deterministic(b, lambda a: min(a, 1), [a]),
    ]
    filled = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))).impute(
        {"a": [None, 2], "b": [None, 1]}
    )
    assert filled == {"a": [0, 2], "b": [0, 1]}


def test_an_impossible_row_may_be_blank():
    engine, frame = pgm.JunctionTree(MODEL), ward()
    frame.iloc[1, 0] = False
    with pytest.raises(pgm.ImpossibleEvidenceError):
        engine.query_cases(frame)
    posterior = engine.query_cases(frame, impossible="blank")
    assert posterior.impossible.tolist() == [False, True, False]
    assert posterior.log_evidence[1] == -np.inf
    table = posterior.to_pandas()
    assert table.iloc[1].isna().all()
    pd.testing.assert_frame_equal(table.iloc[::2], engine.query_cases(frame.iloc[::2]).to_pandas())
    with pytest.warns(pgm.PgmWarning, match="first row 1"):
        filled = engine.impute(frame, impossible="blank")
    assert filled.cough.isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("index", "following"),
    [
        (
            pd.to_datetime(["2024-01-31", "2024-02-29", "2024-03-31"]),
            pd.to_datetime(["2024-04-30", "2024-05-31"]),
        ),
        (
            pd.bdate_range("2024-01-03", periods=3, tz="UTC"),
            pd.bdate_range("2024-01-08", periods=2, tz="UTC"),
        ),
        (
            pd.period_range("2023Q2", periods=3, freq="Q"),
            pd.period_range("2024Q1", periods=2, freq="Q"),
        ),
        ([1990, 1995, 2000], [2005, 2010]),
        (["a", "b", "c"], [3, 4]),
    ],
)
def test_a_forecast_continues_the_index(index, following):
    ahead = hmm().forecast(pd.DataFrame({"y": [0.1, 0.3, -0.2]}, index=index), 2)
    assert ahead.to_pandas().index.tolist() == list(following)


def test_a_forecast_interval_is_that_of_the_mixture():
    ahead = hmm().forecast({"y": [0.1, 0.3]}, 3)
    table, states = ahead["y"].to_pandas(level=0.9), np.asarray(ahead["z"])
    for end, level in ("lower", 0.05), ("upper", 0.95):
        below = (states * stats.norm([0, 10]).cdf(table[[end]].to_numpy())).sum(axis=1)
        assert below == pytest.approx([level] * 3)
    counts = hmm(pgm.Poisson([0.5, 30]), pgm.Count("y")).forecast({"y": [0, 1]}, 1)["y"].to_pandas()
    assert counts[["lower", "upper"]].iloc[0].tolist() == [0, stats.poisson(30).ppf(0.75)]


def test_paths_and_samples_are_frames():
    engine = hmm()
    frame = pd.DataFrame({"y": [0.2, np.nan, 0.1, 11.0]}, index=pd.date_range("2024", periods=4))
    path = engine.most_probable_sequence(frame).to_pandas()
    assert path.index.equals(frame.index) and path.z.tolist() == ["low", "low", "low", "high"]
    draws = engine.sample_sequence(frame, 3, rng=0).to_pandas()
    assert draws.loc[2].index.equals(frame.index) and draws.loc[2].y.iloc[-1] == 11
    assert engine.impute(frame).y.iloc[1] == pytest.approx(
        engine.query_sequence(frame)["y"].mean[1, 0]
    )
    drawn = pgm.sample(MODEL, rng=0, given=ward()).to_pandas()
    assert drawn.dtypes.iloc[:2].tolist() == ["boolean", "Int8"] and drawn.index[1] == "bo"
    assert pgm.JunctionTree(MODEL).most_probable({"grade": 3}).to_pandas()["cough"] == "yes"


def test_the_models_tables_are_labelled_and_can_be_given_back():
    table = MODEL.table("grade").to_pandas()
    assert table.loc["True", "3"] == 0.6
    assert MODEL.table("fever").to_pandas().loc["True"].to_dict() == {
        "mean": 39,
        "covariance": 0.25,
    }
    again = pgm.conditional(GRADE, pgm.Table(table.iloc[::-1, ::-1]), switch=[SICK])
    assert pgm.edit.replace_factor(MODEL, again).table("grade").to_pandas().equals(table)
    assert [own.title for own in hmm().model.tables("z")] == ["p(z | z[t-1])", "p(z) at the start"]


def test_a_notebook_shows_the_picture(monkeypatch):
    monkeypatch.setattr(pgm.draw.Picture, "svg", lambda self: f"<?xml?><svg>{self.dot}</svg>")
    assert "fever" in MODEL._repr_mimebundle_()["image/svg+xml"]


def test_a_set_of_states_is_evidence():
    engine = pgm.JunctionTree(MODEL)
    assert engine.query({"grade": {2, 3}})["sick"]["True"] == pytest.approx(0.27 / 0.41)
    rows = engine.query_cases(pd.DataFrame({"grade": [{2, 3}, 3, None]}))
    assert rows["sick"]["True"] == pytest.approx([0.27 / 0.41, 1, 0.3])
    with pytest.raises(pgm.UnknownNameError, match="no state 7"):
        engine.query({"grade": {2, 7}})
