import numpy as np
import pandas as pd
import pytest

import pgm
from cli_support import answer, command, refusal


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    sick = rng.random(400) < 0.3
    frame = pd.DataFrame(
        {
            "patient": [f"p{n:03}" for n in range(400)],
            "status": np.where(sick, "ill", "well"),
            "fever": (37 + 2 * sick + rng.normal(0, 0.4, 400)).round(2),
            "cough": np.where(rng.random(400) < 0.1 + 0.7 * sick, "yes", "no"),
        }
    )
    frame.mask(rng.random(frame.shape) < [0, 0.1, 0.1, 0.1]).to_csv("ward.csv", index=False)
    return frame


def test_learn_reports_columns_and_arcs(table):
    found = answer(
        "learn",
        "ward.csv",
        "-o",
        "net.pgm",
        "--seed",
        0,
        "--tier",
        "status",
        "--tier",
        "fever, cough",
    )
    assert found["columns"]["patient"].startswith("left out")
    assert {(a["parent"], a["child"]) for a in found["arcs"]} == {
        ("status", "fever"),
        ("status", "cough"),
    }
    engine = pgm.JunctionTree(pgm.read("net.pgm"))
    assert engine.query({"fever": 39.5})["status"]["ill"] > 0.99
    printed = command("learn", "ward.csv", "-o", "net.pgm", "--bootstrap", 3, "--draw", "net.dot")
    assert "strength" in printed.out and "'patient' is left out" in printed.err


def test_learn_refuses_before_it_searches(table):
    assert "--bins" in refusal("learn", "ward.csv", "-o", "net.bif")
    assert "Cannot draw" in refusal("learn", "ward.csv", "-o", "net.pgm", "--draw", "net.doc")
    cycle = ["--require", "status", "cough", "--require", "cough", "status"]
    assert "status -> cough -> status" in refusal("learn", "ward.csv", "-o", "net.pgm", *cycle)


def test_from_a_csv_to_answers_filled_gaps_and_a_file_for_pyagrum(table):
    import pyagrum

    assert command("learn", "ward.csv", "-o", "net.bif", "--bins", 3, "--seed", 0).status == 0
    assert pyagrum.loadBN("net.bif").names() == {"status", "fever", "cough"}
    assert "status=ill" in command("show", "net.bif", "status").out
    assert answer("infer", "net.bif", "-e", "fever=39.5")["marginals"]["status"]["ill"] > 0.7
    assert command("impute", "net.bif", "ward.csv", "-o", "full.csv").status == 0
    given, full = pd.read_csv("ward.csv"), pd.read_csv("full.csv")
    assert full.notna().all().all() and full.where(given.notna()).equals(given)
    assert (full.status == table.status)[given.status.isna()].mean() > 0.8


def test_predict_gives_total_scores(table):
    command("learn", "ward.csv", "-o", "net.pgm", "--seed", 0)
    found = answer("predict", "net.pgm", "ward.csv", "--score", "--hide", "status")
    engine, frame = pgm.JunctionTree(pgm.read("net.pgm")), pd.read_csv("ward.csv")
    guesses = engine.query_cases(frame.drop(columns="status"))["status"].to_pandas().idxmax(axis=1)
    assert found["log_likelihood"] == pytest.approx(engine.log_likelihoods(frame).sum())
    assert found["status:accuracy"] == pytest.approx(
        (guesses == frame.status)[frame.status.notna()].mean()
    )
    assert (
        answer("predict", "net.pgm", "ward.csv", "--score", "--hide", "fever")["fever:rmse"] < 0.6
    )


STATES = {"status": ("ill", "well"), "cough": ("no", "yes")}
BARE = {
    "net.txt": "# who causes what\nstatus -> cough\n",
    "net.dot": 'digraph g {\n rankdir=LR; node [shape=box]\n "status" -> cough [color=red];\n}',
    "net.bif": "network n {}\n"
    + "".join(
        f"variable {n} {{ type discrete [2] {{ {a}, {b} }}; }}\n" for n, (a, b) in STATES.items()
    )
    + "probability ( cough | status ) { }",
    "net.net": "net {}\n"
    + "".join(f'node {n} {{ states = ("{a}" "{b}"); }}\n' for n, (a, b) in STATES.items())
    + "potential (status) {}\npotential (cough | status) {}",
    "net.xdsl": '<smile id="n"><nodes><cpt id="status"><state id="ill"/><state id="well"/></cpt>'
    '<cpt id="cough"><state id="no"/><state id="yes"/><parents>status</parents>'
    "</cpt></nodes></smile>",
}


@pytest.mark.parametrize("name", BARE)
def test_fit_takes_arcs_with_no_numbers(name, table, tmp_path):
    (tmp_path / name).write_text(BARE[name])
    table.to_csv("whole.csv", index=False)
    outcome = command("fit", name, "whole.csv", "-o", "fitted.bif")
    assert outcome.status == 0, outcome.err
    expected = pd.crosstab(table.status, table.cough, normalize="index")
    np.testing.assert_allclose(pgm.read("fitted.bif").table("cough").values, expected)


def test_columns_are_listed_with_commas_and_states_typed_as_the_file_has_them():
    frame = pd.DataFrame({"a": 0.5, "b": "x", "c, d": "y", "grade": [1.0, 2.0, 2.0] * 4})
    frame.to_csv("marks.csv", index=False)
    found = answer("learn", "marks.csv", "-o", "m.bif", "--ignore", "a, b", "--ignore", "c, d")
    assert list(found["columns"]) == ["grade"]
    assert answer("infer", "m.bif", "-e", "grade=2.0")["marginals"] == {"grade": {"1": 0, "2": 1}}
