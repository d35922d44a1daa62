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
