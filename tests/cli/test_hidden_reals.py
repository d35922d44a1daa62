"""The shell integrates a hidden real under another family, and says so."""

import numpy as np
import pytest

import pgm
from cli_support import answer, command


def test_commands_choose_quadrature(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, c = pgm.Real("x"), pgm.Discrete("c", ["no", "yes"])
    factors = [
        pgm.conditional(x, pgm.LinearGaussian(0.0, None, 1.0)),
        pgm.conditional(c, pgm.Softmax(0.0, 2.0), inputs=[x]),
    ]
    pgm.write(pgm.Model(pgm.Graph(factors)), "m.pgm")
    (tmp_path / "d.csv").write_text("x,c\n,yes\n1.5,no\n-1,no\n0.3,yes\n2,yes\n")
    found = answer("infer", "m.pgm", "-e", "c=yes")
    assert found["exact"] is False
    assert found["log_evidence"] == pytest.approx(np.log(0.5))
    for line in ("predict m.pgm d.csv -q x", "impute m.pgm d.csv", "fit m.pgm d.csv -o f.pgm"):
        outcome = command(*line.split())
        assert outcome.status == 0, outcome.err
        assert "approximate" in outcome.err
    assert command("infer", "m.pgm", "-e", "c=yes", "--engine", "exact").status
