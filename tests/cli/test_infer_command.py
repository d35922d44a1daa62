import json
import math
from pathlib import Path

import numpy as np
import pytest

import pgm
from cli_support import answer, command, refusal

FINDINGS = {"smoke": "yes", "dysp": "yes"}
INFER = ["infer", "asia", "-e", "smoke=yes", "-e", "dysp=yes"]


@pytest.mark.parametrize("folder", ["edge-cases", "tool-files"])
def test_every_reference_case(reference_data, folder):
    listed = json.loads((reference_data / folder / "cases.json").read_text(encoding="utf-8"))
    for case in listed["cases"] if isinstance(listed, dict) else listed:
        arguments = ["infer", reference_data / folder / case["file"]]
        if "evidence_file" in case:
            arguments += ["--evidence-file", reference_data / folder / case["evidence_file"]]
        else:
            arguments += [f"--evidence={name}={value}" for name, value in case["evidence"].items()]
        if "error" in case:
            message = refusal(*arguments).lower()
            assert all(word.lower() in message for word in case["error"]["mentions"]), message
            continue
        result, tolerance = answer(*arguments), case["tolerance"]
        for kind in ("marginals", "moments"):
            for name, expected in case.get(kind, {}).items():
                assert result[kind][name] == pytest.approx(expected, abs=tolerance), case["name"]
        if "log_evidence" in case:
            assert result["log_evidence"] == pytest.approx(case["log_evidence"], abs=tolerance)


def test_json_has_the_promised_form_at_full_precision(asia):
    exact = asia.query(FINDINGS)
    assert answer(*INFER, "--query", "lung,tub", "-q", "xray") == {
        "log_evidence": pytest.approx(exact.log_evidence, abs=1e-14),
        "marginals": {
            name: pytest.approx(exact[name].to_dict(), abs=1e-14)
            for name in ("lung", "tub", "xray")
        },
    }


def test_the_table_shows_states_and_findings():
    lines = [line.split() for line in command("infer", "asia", "-e", "smoke=yes").out.splitlines()]
    assert ["smoke", "yes", "observed"] in lines
    assert ["lung", "yes", "0.1"] in lines
    assert lines[0][-1] == "0.5"


@pytest.mark.parametrize("text", ["0.7,0.3", "[0.7, 0.3]"])
def test_soft_evidence(asia, text):
    result = answer("infer", "asia", "-e", f"xray={text}")["marginals"]["lung"]
    assert result == pytest.approx(asia.query({"xray": [0.7, 0.3]})["lung"].to_dict())


def test_real_variables_take_numbers_and_give_moments(gauge):
    assert answer("infer", gauge)["moments"] == {
        "reading": pytest.approx({"mean": 2, "sd": 5**0.5})
    }
    high = answer("infer", gauge, "-e", "reading=-1.5")["marginals"]["level"]["high"]
    assert high == pytest.approx(1 / (1 + math.exp(14)))
    assert "finite number" in refusal("infer", gauge, "-e", "reading=nan")
    assert "point" in refusal("infer", gauge, "-e", "reading=1,5")
    assert "UAI" in refusal("infer", gauge, "--format", "uai")


def test_names_may_hold_signs_commas_and_markup():
    states = [">=5", "1,2", "[bold]x[/]", "\x1b[2J"]
    variables = [pgm.Discrete(name, states) for name in ("a", "a=b", "c,d")]
    table = pgm.Table([0.1, 0.2, 0.3, 0.4])
    pgm.write(pgm.Model(pgm.Graph([pgm.conditional(v, table) for v in variables])), "odd.pgm")
    result = answer("infer", "odd.pgm", "-e", "a=>=5", "-e", "a=b=1,2", "-q", "c,d")
    assert result["log_evidence"] == pytest.approx(math.log(0.02))
    assert list(result["marginals"]["c,d"]) == states
    shown = command("infer", "odd.pgm").out
    assert "[bold]x[/]" in shown and "\x1b" not in shown


def test_an_evidence_file_combines_with_findings():
    Path("e.json").write_text('{"smoke": "yes", "dysp": "no"}')
    assert answer("infer", "asia", "--evidence-file", "e.json", "-e", "dysp=yes") == answer(*INFER)


def test_the_probability_of_the_evidence(asia):
    expected = asia.log_evidence(FINDINGS)
    assert answer(*INFER, "--task", "pr") == {"log_evidence": pytest.approx(expected)}
    task, value = command(*INFER, "--task", "pr", "--format", "uai").out.split()
    assert (task, float(value)) == ("PR", pytest.approx(expected / math.log(10)))


def test_uai_marginals_read_back(asia):
    Path("asia.MAR").write_text(command(*INFER, "--format", "uai").out)
    _, marginals = pgm.formats.read_result("asia.MAR", pgm.read("asia"))
    np.testing.assert_allclose(marginals["lung"], asia.query(FINDINGS)["lung"])


def test_explanations_come_in_order_of_probability(asia):
    joint = np.asarray(asia.query(FINDINGS)[tuple(pgm.read("asia").variables.names)])
    logs = np.log(np.sort(joint.ravel())[::-1][:3]) + asia.log_evidence(FINDINGS)
    assert answer(*INFER, "--task", "mpe") == {
        "assignment": asia.most_probable(FINDINGS).assignment,
        "log_probability": pytest.approx(logs[0]),
    }
    ranked = answer(*INFER, "--task", "mpe", "-k", 3)["explanations"]
    assert [each["log_probability"] for each in ranked] == pytest.approx(logs)
    assert "#3" in command(*INFER, "--task", "mpe", "-k", 3).out


def test_the_joint_and_its_mode(asia):
    joint = asia.query(FINDINGS)["lung", "bronc"].to_dict()
    result = answer(*INFER, "--joint", "-q", "lung,bronc")["joint"]
    assert result["probabilities"] == pytest.approx(list(joint.values()))
    assert f"{joint['yes', 'no']:.6g}" in command(*INFER, "--joint", "-q", "lung,bronc").out
    mode = answer(*INFER, "--task", "mmap", "-q", "lung,bronc")["assignment"]
    assert (mode["lung"], mode["bronc"]) == max(joint, key=joint.get)


def test_an_intervention_says_nothing_of_causes():
    marginals = answer("infer", "asia", "--do", "lung=yes")["marginals"]
    assert marginals["smoke"]["yes"] == pytest.approx(0.5)
    assert marginals["xray"]["yes"] == pytest.approx(0.98)


def test_a_sequence_model_is_unrolled(chain):
    assert "--steps" in refusal("infer", chain)
    assert answer("infer", chain, "--steps", 2)["marginals"]["z[1]"]["b"] == pytest.approx(0.3)


@pytest.mark.parametrize("engine", ["gibbs", "mean-field", "loopy"])
def test_an_approximation_is_marked_in_every_format(asia, engine):
    arguments = [*INFER, "--engine", engine, "--seed", 0]
    result = answer(*arguments)
    assert result == answer(*arguments)
    assert result["exact"] is False
    exact = asia.query(FINDINGS)["bronc"]["yes"]
    assert result["marginals"]["bronc"]["yes"] == pytest.approx(exact, abs=0.1)
    assert command(*arguments).out.startswith("Approximate")
    assert "approximate" in command(*arguments, "--format", "uai").err
    evidence = answer(*arguments, "--task", "pr")
    assert evidence["log_evidence_kind"] in ("lower bound", "estimate")
    assert evidence["log_evidence"] == pytest.approx(asia.log_evidence(FINDINGS), abs=0.5)


def test_a_warning_is_one_plain_line():
    outcome = command(*INFER, "--engine", "loopy", "--max-iter", 1)
    (warning,) = (line for line in outcome.err.splitlines() if "Compiling" not in line)
    assert warning.startswith("Warning: ") and ".py" not in warning
    assert "not converged" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-e smok=yes", "Did you mean 'smoke'"),
        ("-e smoke=yess", "Did you mean 'yes'"),
        ("-e smoke=0", "no state '0'"),
        ("-e smoke", "VAR=STATE"),
        ("-e smoke=yes -e smoke=no", "both"),
        ("-e smoke=1,-1", "negative"),
        ("-e lung=yes -e either=no", "`pgm conflict`"),
        ("-e lung=yes -e either=no --task pr", "probability zero"),
        ("-e lung=yes -e either=no --task mpe", "probability zero"),
        ("-q lungs", "Did you mean 'lung'"),
        ("--evidence-file absent.json", "absent.json"),
        ("--max-memory lots", "--max-memory"),
        ("--task mmap", "--query"),
        ("--task mpe --engine gibbs", "--engine exact"),
        ("--sweeps 10", "--engine gibbs"),
        ("-k 2", "--task mpe"),
        ("--steps 2", "not a sequence"),
        ("--colour", "--colour"),
    ],
)
def test_bad_input_exits_2_with_the_cause(arguments, words):
    assert words in refusal("infer", "asia", *arguments.split())


@pytest.mark.parametrize("task", ["mar", "pr", "mpe", "mmap"])
def test_the_anytime_engine_adds_bounds(task):
    arguments = [*INFER, "--task", task, "-q", "lung"]
    key = "log_evidence" if task in ("mar", "pr") else "log_probability"
    expected = answer(*arguments)
    found = answer(*arguments, "--engine", "anytime", "--max-time", "20")
    assert found["exact"]
    assert (
        found["lower_bound"] == found[key] == found["upper_bound"] == pytest.approx(expected[key])
    )
    assert found.get("assignment") == expected.get("assignment")


def test_a_long_identifier_is_not_taken_for_its_neighbour():
    table = pgm.conditional(pgm.Discrete("a", [6, 2**60]), pgm.Table([0.5, 0.5]))
    pgm.write(pgm.Model(pgm.Graph([table])), "ids.pgm")
    assert "no state" in refusal("infer", "ids.pgm", "-e", f"a={2**60 + 1}")
