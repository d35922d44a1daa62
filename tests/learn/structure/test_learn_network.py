"""`learn_network` on untidy tables."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import pgm


def people(rows=600, seed=0):
    """smoker -> pressure <- age, and smoker -> cough."""
    rng = np.random.default_rng(seed)
    smoker, age = rng.random(rows) < 0.4, rng.normal(45, 12, rows)
    return pd.DataFrame(
        {
            "smoker": smoker,
            "age": age.round(),
            "pressure": 90 + 0.7 * age + 15 * smoker + rng.normal(0, 4, rows),
            "cough": np.where(rng.random(rows) < 0.1 + 0.7 * smoker, "often", "seldom"),
        }
    )


TRUE = {frozenset(p) for p in [("smoker", "pressure"), ("age", "pressure"), ("smoker", "cough")]}


def edges(fit):
    return {frozenset(arc[:2]) for arc in fit.arcs}


def test_columns_are_taken_for_what_they_are():
    frame = people(100).assign(
        grade=np.arange(100) % 5 + 1.0, name=[f"p{n}" for n in range(100)], row=np.arange(100) + 7,
        site="A", note=None, day=pd.date_range("2024", periods=100),
        customer_id=np.arange(100) ** 2,
        size=pd.Categorical(["S", "L"] * 50, categories=["S", "M", "L"]),
    )  # fmt: skip
    frame.loc[3, "grade"] = np.nan
    with pytest.warns(pgm.PgmWarning, match="'name' is left out.*'site' is left out: it is const"):
        fit = pgm.learn_network(frame, rng=0)
    assert fit.model.variables.names == ["smoker", "age", "pressure", "cough", "grade", "size"]
    assert fit.model.variables["grade"].states == ("1", "2", "3", "4", "5")
    assert fit.model.variables["size"].states == ("S", "M", "L")
    assert (fit.columns["age"], fit.columns["smoker"]) == ("real", "discrete, 2 states")
    told = pgm.learn_network(
        frame[["grade", "row", "site", "age"]], real=["grade", "row"], discrete="site", ignore="age"
    )
    assert told.columns == {"grade": "real", "row": "real", "site": "discrete, 1 state"}


def test_a_mixed_network_is_found_in_any_units_and_container():
    frame = people()
    fit = pgm.learn_network(frame)
    assert edges(fit) == TRUE
    assert {arc[:3] for arc in fit.arcs if arc.child == "pressure"} == {
        ("age", "pressure", "data"), ("smoker", "pressure", "constraints")
    }  # fmt: skip
    answer = pgm.JunctionTree(fit.model).query({"age": 50, "smoker": True})["pressure"]
    assert answer.mean == pytest.approx([140], abs=1)
    assert answer.sd == pytest.approx([4], abs=0.4)
    moved = pgm.learn_network(
        pl.from_pandas(frame.assign(age=frame.age * 1e-6 + 3, pressure=frame.pressure * 1e7))
    )
    assert edges(moved) == TRUE
    assert moved.log_likelihood == pytest.approx(fit.log_likelihood - 600 * np.log(10), abs=0.1)


def test_a_polars_categorical_has_the_states_of_its_cells():
    frame = pl.DataFrame({"a": ["y", "x", "y", None]}, {"a": pl.Categorical})
    model = pgm.learn_network(frame, rng=0).model
    assert model.variables["a"].states == ("x", "y")
    assert pgm.JunctionTree(model).impute(frame)["a"].to_list() == ["y", "x", "y", "y"]


@pytest.mark.filterwarnings("ignore:The variance")
def test_a_copy_of_a_column_takes_one_arc():
    frame = people()[["age"]].assign(months=lambda f: 12 * f.age, born=lambda f: 2000 - f.age)
    assert len(pgm.learn_network(frame).arcs) == 2


def test_no_held_out_row_is_impossible():
    frame = people(60).assign(twin=lambda f: f.cough, rare=["a"] + ["b"] * 59)
    fit = pgm.learn_network(frame, required=[("rare", "pressure"), ("smoker", "pressure")])
    odd = pd.DataFrame(
        {
            "smoker": [True, False],
            "age": 40,
            "pressure": 120,
            "cough": "often",
            "twin": "seldom",
            "rare": "a",
        }
    )
    assert pgm.JunctionTree(fit.model).log_likelihoods(odd).min() > -40


def test_weights_are_repeated_rows():
    frame = people(300)[["smoker", "cough"]].assign(old=people(300).age > 45)
    counted = frame.value_counts().reset_index()
    a, b = pgm.learn_network(frame), pgm.learn_network(counted, weights="count")
    assert [a.score, a.log_likelihood] == pytest.approx([b.score, b.log_likelihood])


def test_gaps_that_depend_on_other_cells_bias_nothing():
    frame, rng = people(1000), np.random.default_rng(1)
    gappy = frame.astype({"smoker": object}).mask(rng.random(frame.shape) < [0.3, 0, 0, 0.3])
    gappy.loc[(frame.age > 48) & (rng.random(1000) < 0.8), "pressure"] = np.nan
    fit = pgm.learn_network(gappy, rng=0)
    engine = pgm.JunctionTree(fit.model)
    assert (edges(fit), fit.rows, fit.exact) == (TRUE, 1000, False)
    assert fit.log_likelihood == pytest.approx(engine.log_likelihoods(gappy).sum())
    assert abs(gappy.pressure.mean() - frame.pressure.mean()) > 2
    assert engine.query()["pressure"].mean == pytest.approx([frame.pressure.mean()], abs=0.5)


def test_a_network_too_wide_for_exact_e_steps_says_that_it_is_estimated(monkeypatch):
    monkeypatch.setattr(
        "pgm.learn.structure.width.Width.fits", lambda self, own: sum(map(len, own)) < 3
    )
    frame = people().mask(np.random.default_rng(0).random((600, 4)) < [0, 0.05, 0.05, 0.05])
    fit = pgm.learn_network(frame, rng=0)
    assert (edges(fit), fit.kind, fit.log_likelihood) == (TRUE, "estimate", None)


@pytest.mark.filterwarnings("ignore:.*cannot hold every name")
@pytest.mark.parametrize("ending", ["pgm", "bif", "xdsl", "net"])
def test_a_number_finds_its_interval_after_saving(ending, tmp_path):
    frame = people()
    fit = pgm.learn_network(frame, bins={"age": [30, 45.5], "pressure": 3})
    pgm.write(fit.model, tmp_path / f"net.{ending}")
    engine = pgm.JunctionTree(pgm.read(tmp_path / f"net.{ending}"))
    assert engine.model.variables["age"].states == ("(-inf, 30)", "[30, 45.5)", "[45.5, inf)")
    for value, state in (29.9, 0), (30, 1), ("45", 1), (45.5, 2), (1e9, 2):
        assert engine.query({"age": value})["age"][state] == 1
    assert np.asarray(engine.query()["pressure"]) == pytest.approx([1 / 3] * 3, abs=0.01)
    assert engine.log_likelihoods(frame).sum() == pytest.approx(fit.log_likelihood)


def test_lags_give_a_slice_graph_and_cross_no_sequence():
    rng, rows = np.random.default_rng(0), []
    for unit in range(40):
        rain, level = [True, False], 10.0
        for _ in range(15):
            rain.append(rain[-1] if rng.random() < 0.8 else not rain[-1])
            level = 0.6 * level + 2 * rain[-3] + rng.normal(0, 0.3)
            rows.append({"unit": unit, "rain": rain[-1], "level": level})
    frame = pd.DataFrame(rows)
    arcs = {("rain[t-1]", "rain"), ("level[t-1]", "level"), ("rain[t-2]", "level")}
    fit = pgm.learn_network(frame, lags=2, lengths="unit")
    assert {arc[:2] for arc in fit.arcs} == arcs
    assert fit.model.parameters["level.weights"].ravel() == pytest.approx([0.6, 0.6], abs=0.03)
    frame.loc[::7, "level"] = np.nan
    assert {a[:2] for a in pgm.learn_network(frame, lags=2, lengths="unit", rng=0).arcs} == arcs


def test_the_bootstrap_gives_strengths_and_directions():
    frame = people(300).assign(coin=np.random.default_rng(5).random(300) < 0.5)
    fit = pgm.learn_network(frame, bootstrap=12, n_jobs=2, rng=0)
    table = fit.arcs.to_pandas().set_index(["parent", "child"])
    assert table.strength.tolist() == [1.0] * 3
    assert table.direction["age", "pressure"] > 0.8
    picture = pgm.draw.arcs(fit).dot
    assert "100%" in picture and picture.count('dir="none"') == 1
    loose = pgm.learn_network(frame, penalty=0.01, bootstrap=12, patience=0, rng=0)
    assert min(arc.direction for arc in loose.arcs) < 0.8


def test_a_time_limit_returns_the_start_or_better():
    fit = pgm.learn_network(people(), start=[("age", "pressure")], max_time=0)
    assert (fit.search, fit.exact) == ("stopped at the time limit", False)
    assert [arc[:2] for arc in fit.arcs] == [("age", "pressure")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("smoker", "cough"), ("cough", "smoker")]}, "smoker -> cough -> smoker"),
        (
            {"required": [("smoker", "cough"), ("cough", "age")], "tiers": ["age", "smoker"]},
            "tiers make a cycle: smoker -> cough -> age -> smoker",
        ),
        ({"required": [("age", "smoker")]}, "age -> smoker runs from a real"),
        (
            {"required": [("age", "pressure")], "forbidden": nx.DiGraph([("age", "pressure")])},
            "too",
        ),
        ({"target": "smoker", "max_parents": 0}, "required parents"),
        ({"forbidden": [("agee", "cough")]}, "Did you mean 'age'"),
        ({"required": ("age", "pressure")}, "pairs"),
        ({"score": "k2"}, "no score"),
        ({"real": ["cough"]}, "'cough', row 0"),
        ({"bins": {"age": [40, 30]}}, "must rise"),
        ({"lags": 700}, "Lower `lags`"),
    ],
)
def test_contradictions_and_slips_are_named(options, message):
    with pytest.raises(pgm.PgmError, match=message):
        pgm.learn_network(people(), **options)


@pytest.mark.parametrize(
    ("cells", "doubt"),
    [
        (["Yes", "yes ", "no"], "both 'Yes' and 'yes '"),
        (["caf\u00e9", "cafe\u0301.", "tea"], "both 'caf.*' and 'caf"),
        (["1", "1.0", "refused"], "both '1' and '1.0'"),
        ([*map(str, range(20, 40)), "?"], r"'\?' among its numbers"),
    ],
)
def test_states_that_look_like_slips_are_named(cells, doubt):
    with pytest.warns(pgm.PgmWarning, match=doubt):
        pgm.learn_network({"answer": cells * 3})
    meant = pgm.learn_network({"answer": cells * 3}, discrete="answer")
    assert meant.model.variables["answer"].size == len(cells)
    assert meant.summary().title.endswith("1 variable, 0 arcs")
