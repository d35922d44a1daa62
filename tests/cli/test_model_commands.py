"""`pgm info`, `convert`, `draw`, `verify`, and the richer queries."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest

import pgm
from cli_support import answer, command, refusal


def write_complete_graph(path, size):
    variables = [pgm.Discrete(str(number), 2) for number in range(size)]
    pairs = itertools.combinations(variables, 2)
    pgm.write(pgm.Model(pgm.Graph([pgm.potential(p, [[2, 1], [1, 2]]) for p in pairs])), path)


def test_info_gives_the_size_and_the_cost():
    facts = answer("info", "asia", "--variables")
    assert (facts["variables"], facts["parameters"], facts["width"]) == (8, 36, 2)
    assert facts["table_entries"] == 40
    assert facts["states"]["lung"] == ["yes", "no"]
    assert "table entries" in command("info", "asia").out


def test_info_describes_what_infer_refuses():
    write_complete_graph("wide.uai", 45)
    assert answer("info", "wide.uai")["table_entries"] == 2**45
    assert "--engine gibbs" in refusal("infer", "wide.uai")


def test_info_takes_slices_and_real_variables(chain, gauge):
    assert answer("info", chain)["table_entries"] >= 4
    assert answer("info", gauge, "--variables")["states"]["reading"] == "real"


@pytest.mark.parametrize("name", ["a.bif.gz", "a.net", "a.xdsl", "a.xmlbif", "a.pgm"])
def test_a_converted_model_verifies(name):
    assert command("convert", "asia", name).status == 0
    assert answer("verify", "asia", name)["verdict"] == "equivalent"


def test_a_conversion_that_cannot_be_exact_is_refused(gauge):
    assert "reading" in refusal("convert", gauge, "a.bif")
    assert not Path("a.bif").exists()


def test_verify_exits_1_for_a_difference():
    changed = {"xray.probabilities": [[0.98, 0.02], [0.050001, 0.949999]]}
    pgm.write(pgm.read("asia").with_parameters(changed), "other.bif")
    outcome = command("verify", "asia", "other.bif")
    assert outcome.status == 1 and "xray" in outcome.out
    assert command("verify", "asia", "other.bif", "--over", "lung,dysp").status == 0
    assert command("verify", "asia", "other.bif", "--tol", 1e-3).status == 0


def test_verify_exits_3_without_a_proof():
    kind, count = pgm.Discrete("kind", 2), pgm.Count("count")
    for path, rates in (("a.pgm", [1, 5]), ("b.pgm", [5, 1])):
        factors = [
            pgm.conditional(kind, pgm.Table([0.5, 0.5])),
            pgm.conditional(count, pgm.Poisson(rates), switch=[kind]),
        ]
        pgm.write(pgm.Model(pgm.Graph(factors)), path)
    outcome = command("verify", "a.pgm", "b.pgm", "--over", "count", "--samples", 20)
    assert outcome.status == 3, outcome


def test_verify_maps_names_and_states():
    coin = pgm.Discrete("lung cancer", ["absent", "present"])
    pgm.write(pgm.Model(pgm.Graph([pgm.conditional(coin, pgm.Table([0.945, 0.055]))])), "b.pgm")
    refusal("verify", "asia", "b.pgm")
    states = ["--state", "lung", "yes", "present", "--state", "lung", "no", "absent"]
    assert command("verify", "asia", "b.pgm", "--name", "lung", "lung cancer", *states).status == 0


def test_draw_prints_or_saves_dot(chain):
    assert command("draw", "asia").out == pgm.draw.graph(pgm.read("asia")).dot
    assert command("draw", "asia", "-e", "smoke=yes", "-o", "a.dot").out == ""
    assert "60.0%" in Path("a.dot").read_text(encoding="utf-8")
    assert "6 cliques" in command("draw", "asia", "--view", "cliques").out
    assert '"z[t-1]" -> "z"' in command("draw", chain).out
    assert "svg" in refusal("draw", "asia", "-o", "a.jpeg")


def test_conflict_names_only_the_findings_at_fault():
    arguments = ["conflict", "asia", "-e", "smoke=yes", "-e", "lung=yes"]
    assert answer(*arguments) == {"possible": True, "conflict": {}}
    assert answer(*arguments, "-e", "either=no")["conflict"] == {"lung": "yes", "either": "no"}
    assert "smoke" not in command(*arguments, "-e", "either=no").out


def test_information_equals_that_of_the_joint(asia):
    joint = np.asarray(asia.query({"smoke": "yes"})["lung", "xray"])
    expected = (joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))).sum()
    arguments = ["information", "asia", "-t", "lung", "-e", "smoke=yes", "--top", 2]
    result = answer(*arguments)
    assert list(result["mutual_information"]) == ["either", "xray"]
    assert result["mutual_information"]["xray"] == pytest.approx(expected)
    assert result["entropy"] == pytest.approx(-0.1 * math.log(0.1) - 0.9 * math.log(0.9))
    assert f"{expected:.6g}" in command(*arguments).out


def test_sensitivity_lists_every_parameter():
    result = answer("sensitivity", "asia", "-t", "lung=yes")
    assert result["probability"] == pytest.approx(0.055)
    assert len(result["parameters"]) == 36
    slopes = [row["covaried"] for row in result["parameters"] if row["key"].startswith("smoke")]
    assert sorted(slopes) == pytest.approx([-0.09, 0.09])
    assert "lung.probabilities" in command("sensitivity", "asia", "-t", "lung=yes").out


def test_verify_gives_its_remedies_as_options(tmp_path):
    numbered = tmp_path / "asia.uai"
    command("convert", "asia", numbered)
    assert "with --name IN_A IN_B." in refusal("verify", "asia", numbered)
    named = ("verify", "asia", numbered, "--name", "asia", "0")
    assert "with --state 'asia' IN_A IN_B." in refusal(*named)
    states = ("--state", "asia", "yes", "0", "--state", "asia", "no", "1")
    assert command(*named, *states).status == 0
    assert "'asia' to both '0' and '1'" in refusal(*named, "--name", "asia", "1")
    assert "'no' to both '1' and '0'" in refusal(*named, *states, "--state", "asia", "no", "0")
