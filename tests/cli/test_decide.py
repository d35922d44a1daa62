import pytest
from pytest import approx

import pgm
from cli_support import answer, command, refusal
from decisions_support import oil, pigs


@pytest.fixture
def diagram(tmp_path):
    pgm.write(oil(), tmp_path / "oil.xdsl")
    return tmp_path / "oil.xdsl"


def test_decide_gives_the_policy(diagram):
    found = answer("decide", diagram)
    assert found["expected_utility"] == approx(22.5)
    assert found["options"]["test"] == approx({"yes": 22.5, "no": 20})
    rule = {"given": {"test": "yes", "result": "diffuse"}, "choose": "no"}
    assert rule in found["policy"]["drill"]
    text = command("decide", diagram, "-e", "test=yes", "-e", "result=closed").out
    assert text.startswith("Expected utility 77.5\n") and "best" in text
    assert "choose drill" in command("decide", diagram).out


def test_limited_memory(tmp_path):
    pgm.write(pigs(4), path := tmp_path / "pigs.net")
    assert answer("decide", path)["expected_utility"] == approx(729.225)
    assert answer("decide", path, "--limited-memory")["expected_utility"] == approx(726.8121)


def test_infer_needs_every_decision_made(diagram):
    refused = command("infer", diagram, "-e", "test=no")
    assert refused.status == 2
    assert all(word in refused.err for word in ("'drill'", "'cost', 'profit'", "`pgm decide`"))
    for option in ("--do", "-e"):
        found = answer("infer", diagram, option, "test=no", option, "drill=yes")
        assert found["moments"]["profit"]["mean"] == approx(20)


def test_a_diagram_is_described_and_drawn(diagram):
    assert command("info", diagram).status == 0
    shown = command("show", diagram).out
    assert "profit | " in shown and "p(drill" not in shown  # An open decision has no table.
    lines = command("draw", diagram).out.splitlines()
    for name, shape in (("drill", "box"), ("profit", "diamond"), ("oil", "ellipse")):
        assert any(f"label=<{name}>" in line and f'shape="{shape}"' in line for line in lines)


def test_other_commands_point_to_decide():
    bet = pgm.Discrete("bet", 2)
    pgm.write(pgm.Model(pgm.Graph([pgm.decision(bet), pgm.utility("u", [bet], [0, 1])])), "b.pgm")
    assert "`pgm decide`" in refusal("show", "b.pgm", "bet")
    assert "`pgm decide`" in answer("info", "b.pgm")["refusal"]
