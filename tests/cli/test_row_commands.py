"""`pgm predict`, `sample` and `fit`."""

import csv
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import pgm
import pgm_models
from cli_support import answer, command, refusal
from pgm.cli import predictions, training

CASES = 'id,smoke,xray,note\n007,yes,yes,"a, ""b"""\n008,no,, c \n009,,,NA\n'
PREDICT = ["predict", "asia", "cases.csv", "--query", "lung"]


def save(text):
    Path("cases.csv").write_text(text, encoding="utf-8")


def column(outcome, name):
    return [float(row[name]) if row[name] else None for row in outcome.rows]


def table(path, name):
    return pgm.read(path).parameters[f"{name}.probabilities"]


@pytest.mark.parametrize("entries", [1 << 22, 40], ids=["at once", "in pieces"])
def test_predict_adds_columns_to_the_rows_in_order(asia, monkeypatch, entries):
    monkeypatch.setattr(predictions, "_MAX_POSTERIOR_ENTRIES", entries)
    save(CASES)
    outcome = command(*PREDICT, "--log-evidence")
    exact = [asia.query(e) for e in ({"smoke": "yes", "xray": "yes"}, {"smoke": "no"}, {})]
    assert column(outcome, "lung=no") == pytest.approx([p["lung"]["no"] for p in exact], abs=1e-14)
    assert column(outcome, "log_evidence") == pytest.approx([p.log_evidence for p in exact])
    originals = list(csv.DictReader(CASES.splitlines()))
    assert [{name: row[name] for name in originals[0]} for row in outcome.rows] == originals


def test_a_spreadsheets_spelling_gives_the_same_output():
    save("smoke,xray\nyes,\nno,yes\n")
    clean = command(*PREDICT).rows
    Path("cases.csv").write_text("Cases\r\n\r\nSMOKE ;Xray\r\n Yes;?\r\nno;YES", encoding="utf-16")
    assert command(*PREDICT).rows == clean


def test_a_header_alone_gives_a_header():
    save("smoke\n")
    assert command(*PREDICT).out == "smoke,lung=yes,lung=no\n"


def test_a_hidden_column_is_kept_but_is_not_evidence():
    save("lung\nyes\n")
    seen = command(*PREDICT)
    assert column(seen, "lung=yes") == [1] and "--hide" in seen.err
    assert column(command(*PREDICT, "--hide", "lung"), "lung=yes") == pytest.approx([0.055])


def test_formulas_stay_text():
    save("smoke,note\nyes,=1+1\n")
    assert command(*PREDICT).rows[0]["note"] == "'=1+1"
    assert command(*PREDICT, "--verbatim").rows[0]["note"] == "=1+1"


def test_impossible_rows_are_named_or_left_blank():
    save("lung,either\nyes,yes\n\nyes,no\nno,no\nyes,no\n")
    arguments = ["predict", "asia", "cases.csv", "-q", "xray"]
    assert "cases.csv, lines 4, 6" in refusal(*arguments)
    outcome = command(*arguments, "--impossible", "blank")
    assert column(outcome, "xray=yes") == pytest.approx([0.98, None, 0.05, None])
    assert "lines 4, 6" in outcome.err


def test_a_failure_leaves_the_old_output(tmp_path):
    Path("out.csv").write_text("old")
    save("smoke\nyes\nmaybe\n")
    assert "line 3, column 'smoke'" in refusal(*PREDICT, "-o", "out.csv")
    assert Path("out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"cases.csv", "out.csv"}


def test_predict_gives_moments_and_asks_for_the_decimal_mark(gauge):
    save("level;reading\nhigh;\n;2.000\n")
    arguments = ["predict", gauge, "cases.csv", "-q", "reading"]
    assert "--decimal" in refusal(*arguments)
    outcome = command(*arguments, "--decimal", ".")
    assert column(outcome, "reading:mean") == pytest.approx([4, 2])
    assert column(outcome, "reading:sd") == pytest.approx([1, 0])


def test_predict_smooths_each_sequence(chain):
    save("run,y\n1,x\n1,x\n2,w\n3,x\n3,w\n")
    arguments = ["predict", chain, "cases.csv", "--sequence", "run", "--log-evidence"]
    assert "line 4" in refusal(*arguments)
    outcome = command(*arguments, "--impossible", "blank")
    assert column(outcome, "z=b") == pytest.approx([0, 0.12 / 0.82, None, 0, 1])
    assert column(outcome, "log_evidence")[-1] == pytest.approx(math.log(0.18))
    save("run,y\n1,x\n2,x\n1,x\n")
    assert "starts again" in refusal(*arguments)


def test_samples_follow_the_posterior_and_the_seed(asia):
    arguments = ["sample", "asia", "-n", 4000, "--seed", 3, "-e", "xray=yes"]
    rows = command(*arguments).rows
    assert rows == command(*arguments).rows
    assert {row["xray"] for row in rows} == {"yes"}
    share = np.mean([row["lung"] == "yes" for row in rows])
    assert share == pytest.approx(asia.query({"xray": "yes"})["lung"]["yes"], abs=0.03)


def test_samples_take_inputs_from_a_file():
    x, y = pgm.Input("x"), pgm.Real("y")
    line = pgm.conditional(y, pgm.LinearGaussian([1], [[2]], [[0]]), inputs=[x])
    pgm.write(pgm.Model(pgm.Graph([line])), "line.pgm")
    save("id;x;y\n007;0,5;9\n008;3;9\n")
    rows = command("sample", "line.pgm", "--inputs", "cases.csv", "-n", 2).rows
    assert [(row["id"], float(row["y"])) for row in rows] == [("007", 2), ("008", 7)] * 2
    assert "--inputs" in refusal("sample", "line.pgm", "--inputs", "cases.csv", "-e", "y=1")
    save("smoke\nyes\n")
    assert "no input" in refusal("sample", "asia", "--inputs", "cases.csv")


def test_samples_restart_with_each_sequence_of_inputs():
    x, y = pgm.Input("x"), pgm.Real("y")
    first = pgm.conditional(y, pgm.LinearGaussian([0], [[1]], [[0]]), inputs=[x])
    step = pgm.conditional(y, pgm.LinearGaussian([0], [[1, 1]], [[0]]), inputs=[x, y.prev])
    pgm.write(pgm.Model(pgm.Graph([step], initial=[first])), "total.pgm")
    save("run,x\na,1\na,2\na,3\nb,4\nb,5\n")
    rows = command("sample", "total.pgm", "--inputs", "cases.csv", "--sequence", "run").rows
    assert [float(row["y"]) for row in rows] == [1, 3, 6, 4, 9]


def test_parquet_goes_in_and_out():
    assert command("sample", "asia", "-n", 5, "-o", "in.parquet").status == 0
    arguments = ["predict", "asia", "in.parquet", "-q", "either", "--hide", "either"]
    assert command(*arguments, "-o", "out.parquet").status == 0
    result = pgm.read_data("out.parquet").to_pydict()
    assert result["either=yes"] == [state == "yes" for state in result["either"]]


@pytest.mark.parametrize("held", [10**6, 10], ids=["held", "streamed"])
def test_fit_counts_complete_data(monkeypatch, held):
    monkeypatch.setattr(training, "MAX_HELD_CELLS", held)
    save(command("sample", "asia", "-n", 300, "--seed", 0).out)
    rows = csv.DictReader(Path("cases.csv").read_text().splitlines())
    counts = Counter((row["smoke"], row["bronc"]) for row in rows)
    counts = np.array([[counts[a, b] for b in ("yes", "no")] for a in ("yes", "no")])
    for prior in (0, 2):
        report = answer("fit", "asia", "cases.csv", "-o", "fit.bif", "--pseudo-count", prior)
        expected = (counts + prior) / (counts + prior).sum(axis=1, keepdims=True)
        np.testing.assert_allclose(table("fit.bif", "bronc"), expected)
        assert report["converged"] is True


def test_fit_uses_weights_and_rows_with_gaps():
    save("smoke;bronc;n\nyes;yes;3\nyes;no;1\nyes;?;2,5\nno;no;3,5\n")
    outcome = command("fit", "asia", "cases.csv", "-o", "fit.net", "--weights", "n", "--tol", 1e-13)
    assert "'lung'" in outcome.err and "log-likelihood" in outcome.out
    np.testing.assert_allclose(table("fit.net", "smoke"), [0.65, 0.35])
    np.testing.assert_allclose(table("fit.net", "bronc"), [[0.75, 0.25], [0, 1]], atol=1e-6)


def test_fit_starts_afresh_where_the_old_tables_forbid_the_data():
    save("lung,tub,either\nyes,no,no\nyes,no,yes\n")
    assert "afresh" in command("fit", "asia", "cases.csv", "-o", "fit.bif").err
    np.testing.assert_allclose(table("fit.bif", "either")[0, 1], [0.5, 0.5])


def test_sampled_sequences_are_fitted_back(chain):
    save(command("sample", chain, "-n", 200, "--steps", 20, "--seed", 0).out)
    answer("fit", chain, "cases.csv", "--sequence", "sequence", "--fresh", "-o", "fit.pgm")
    np.testing.assert_allclose(table("fit.pgm", "z"), [[0.7, 0.3], [0.2, 0.8]], atol=0.04)
    np.testing.assert_allclose(table("fit.pgm", "z.start"), [1, 0])


def test_a_saved_graph_with_all_its_values_serves_as_a_model():
    pgm.write(pgm_models.ising_grid((2, 2), 20.0, 0.0), "grid.pgm")
    rows = command("sample", "grid.pgm", "-n", 20, "--seed", 0).rows
    assert [len(set(row.values())) for row in rows] == [1] * 20
    assert len(answer("infer", "grid.pgm", "-q", "s")["marginals"]) == 4


def test_a_bare_graph_can_be_fitted_but_not_queried():
    coin = pgm.Discrete("coin", ["heads", "tails"])
    pgm.write(pgm.Graph([pgm.conditional(coin, pgm.Table())]), "coin.pgm")
    assert "pgm fit" in refusal("infer", "coin.pgm")
    save("coin\nheads\nheads\nheads\ntails\n")
    answer("fit", "coin.pgm", "cases.csv", "-o", "fit.pgm")
    np.testing.assert_allclose(table("fit.pgm", "coin"), [0.75, 0.25])


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        ("smoke\n", "fit -o a.bif", "no rows"),
        ("smoke\nyes\n", "fit -o absent/a.bif", "no folder"),
        ("smoke\nyes\n", "fit -o a.docx", "format"),
        ("smoke,n\nyes,-1\n", "fit -o a.bif --weights n", "line 2"),
        ("smoke,n\nyes,1\n", "fit -o a.bif --weights m", "no column 'm'"),
        ("smoke\nyes\n", "fit -o a.bif --restarts 3", "--fresh"),
        ("smoke\nyes\n", "predict --sequence smoke", "not a sequence"),
        ("smoke,lung=no\nyes,1\n", "predict -q lung", "already has"),
        ("name\nx\n", "predict -q lung", "no column names a variable"),
    ],
)
def test_bad_input_exits_2_with_the_cause(text, arguments, words):
    save(text)
    name, *options = arguments.split()
    assert words in refusal(name, "asia", "cases.csv", *options)


@pytest.mark.parametrize("name", ["out.xlsx", "out.JSON", "out.csv.bz2", "out.jsonl.gz"])
def test_csv_is_not_written_under_the_name_of_another_format(tmp_path, name):
    (tmp_path / name).write_text("old")
    assert ".parquet" in refusal("sample", "asia", "-o", tmp_path / name)
    assert (tmp_path / name).read_text() == "old"


def test_fit_checks_the_name_of_its_output_before_it_reads_any_data(tmp_path):
    graph = pgm.Graph([pgm.conditional(pgm.Discrete("x", 2), pgm.Table())])
    pgm.write(graph, tmp_path / "bare.pgm")
    for model in ("asia", tmp_path / "bare.pgm"):
        assert "shows no format" in refusal("fit", model, tmp_path / "absent.csv", "-o", "bif")


def test_a_grouped_model_is_sampled_for_the_groups_of_a_file():
    level, mark = pgm.Real("level", per="school"), pgm.Real("mark")
    factors = [
        pgm.conditional(level, pgm.LinearGaussian(0, covariance=1)),
        pgm.conditional(mark, pgm.LinearGaussian(0, 1, 1e-12), inputs=[level]),
    ]
    pgm.write(pgm.Model(pgm.Graph(factors)), "schools.pgm")
    Path("pupils.csv").write_text("school\na\nb\na\n")
    assert "--inputs" in refusal("sample", "schools.pgm")
    rows = command("sample", "schools.pgm", "--inputs", "pupils.csv", "--seed", 0).rows
    first, other, again = (float(row["mark"]) for row in rows)
    assert [row["school"] for row in rows] == ["a", "b", "a"]
    assert abs(first - again) < 1e-4 < abs(first - other)


def test_samples_keep_a_discrete_input():
    rater, label = pgm.Discrete("rater", 2), pgm.Discrete("label", ["a", "b"])
    copy = pgm.conditional(label, pgm.Table(np.eye(2)), switch=[rater])
    pgm.write(pgm.Model(pgm.Graph([copy])), "copy.pgm")
    save("rater\n" + "0\n1\n" * 10)
    rows = command("sample", "copy.pgm", "--inputs", "cases.csv", "--seed", 0).rows
    assert [row["rater"] + row["label"] for row in rows] == ["0a", "1b"] * 10


@pytest.mark.parametrize("name", ["y", "item"])
def test_bare_entries_and_a_plate_of_lists_are_read_as_in_a_frame(name):
    z, items = pgm.Discrete("z", 2), pgm.Plate(pgm.Discrete("item", 2), 2)
    noise = pgm.LinearGaussian([[0, 0], [3, 3]], covariance=np.eye(2))
    factors = [
        pgm.conditional(z, pgm.Table([0.5, 0.5])),
        pgm.conditional(items, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[z], shared=True),
        pgm.conditional(pgm.Real("y", 2), noise, switch=[z]),
    ]
    pgm.write(model := pgm.Model(pgm.Graph(factors)), "model.pgm")
    frame = {"y0": [0.5, 2.5], "y1": [1.0, 3.0]} if name == "y" else {"item": [[0, 0], [0, 1]]}
    parquet.write_table(pa.table(frame), "in.parquet")
    files, engine = ["model.pgm", "in.parquet"], pgm.JunctionTree(model)
    assert not command("predict", *files, "-q", "z", "-o", "out.parquet").err
    found = pgm.read_data("out.parquet")["z=1"].to_pylist()
    assert found == pytest.approx(engine.query_cases(frame)["z"][:, 1])
    fit = answer("fit", *files, "--max-iter", 0, "-o", "out.pgm")
    assert fit["log_likelihood"] == pytest.approx(engine.log_likelihoods(frame).sum())
    scores = answer("predict", *files, "--score", "--hide", name)
    if name == "y":
        assert scores["y:rmse"] == pytest.approx(math.sqrt(4.5 / 4))
    else:
        assert scores["item[1]:accuracy"] == 0.5
        assert "Hide all" in refusal("predict", *files, "--hide", "item[0]")
