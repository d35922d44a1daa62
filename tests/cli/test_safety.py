"""No command destroys an input, and no name drives the terminal."""

import contextlib
import io
import os
import re
import warnings
from pathlib import Path

import pytest

import pgm
from cli_support import answer, command, refusal
from pgm.cli.application import program, run
from pgm.cli.paths import FileOf

CLASHES = [
    ("mine.bif", "sample mine.bif -o"),
    ("mine.bif", "predict mine.bif rows.csv -o"),
    ("mine.bif", "draw mine.bif --format dot -o"),
    ("seen.txt", "sample asia --evidence-file seen.txt -o"),
    ("seen.txt", "draw asia --format dot --evidence-file seen.txt -o"),
    ("rows.csv", "fit mine.bif rows.csv -o"),
]


@pytest.fixture
def inputs():
    pgm.write(pgm.read("asia"), "mine.bif")
    Path("rows.csv").write_text("smoke\nyes\nno\n")
    Path("seen.txt").write_text('{"smoke": "yes"}')


@pytest.mark.parametrize("spelling", ["{}", "./{}", "absent/../{}", "~/{}", "soft", "hard"])
@pytest.mark.parametrize(("victim", "words"), CLASHES)
def test_an_output_never_replaces_another_kind_of_input(
    inputs, monkeypatch, victim, words, spelling
):
    monkeypatch.setenv("HOME", os.getcwd())
    os.symlink(victim, "soft")
    os.link(victim, "hard")
    before = Path(victim).read_bytes()
    assert "would replace" in refusal(*words.split(), spelling.format(victim))
    assert Path(victim).read_bytes() == before


def test_standard_input_is_an_input_too(inputs, monkeypatch):
    with open("rows.csv") as stream:
        monkeypatch.setattr("sys.stdin", stream)
        assert "would replace" in refusal("fit", "asia", "-", "-o", "rows.csv")


def test_an_output_may_replace_its_own_kind(inputs):
    assert command("convert", "mine.bif", "mine.bif").status == 0
    assert command("predict", "mine.bif", "rows.csv", "-q", "lung", "-o", "rows.csv").status == 0
    assert pgm.read_data("rows.csv")["lung=yes"].to_pylist() == pytest.approx([0.1, 0.01])


def test_every_argument_that_names_a_file_says_what_it_holds():
    for each in program.commands.values():
        for parameter in each.params:
            is_file = parameter.param_type_name == "argument" or parameter.metavar == "FILE"
            if (
                is_file and parameter.metavar not in ("VAR", "[VAR]", "[VAR]...")
            ) or parameter.name == "output":
                assert isinstance(parameter.type, FileOf), (each.name, parameter.name)


def test_an_ambiguous_weight_is_refused():
    Path("rows.csv").write_text("smoke,n\nyes,12.000\nno,3.000\n")
    assert "line 2" in refusal("fit", "asia", "rows.csv", "--weights", "n", "-o", "new.bif")


NAME = "a\x1b[2J\x07\x9b\r\u202e"
RAW = re.compile("[\x1b\x07\x9b\r\u202e]")


@pytest.fixture
def model():
    a, b = pgm.Discrete(NAME, [NAME, "no"]), pgm.Discrete("b", [NAME, "no"])
    factors = [
        pgm.conditional(a, pgm.Table([0.5, 0.5])),
        pgm.conditional(b, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[a]),
    ]
    model = pgm.Model(pgm.Graph(factors, name=NAME))
    pgm.write(model, "odd.pgm")
    return model


class Terminal(io.BytesIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "words",
    [
        "infer odd.pgm",
        "infer odd.pgm --format json",
        "infer odd.pgm --task mpe",
        "infer odd.pgm -e b=maybe",
        "info odd.pgm --variables",
        "sample odd.pgm",
        "draw odd.pgm",
        "sensitivity odd.pgm -t b=no",
    ],
)
def test_a_command_sends_a_terminal_no_control_characters(model, words):
    screen = io.TextIOWrapper(Terminal(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(screen), contextlib.redirect_stderr(screen):
        run(words.split())
    shown = screen.buffer.getvalue().decode()
    assert "[2J" in shown
    assert not RAW.search(shown)


def test_programs_still_get_the_names_whole(model):
    assert NAME in answer("infer", "odd.pgm")["marginals"]
    assert NAME in command("sample", "odd.pgm").rows[0]


def test_what_python_prints_has_no_control_characters(model):
    engine, rows = pgm.JunctionTree(model), {NAME: [NAME, "no"], "b": ["no", NAME]}
    posterior = engine.query()
    with warnings.catch_warnings(action="ignore"):
        fit = pgm.em(model, rows)
    for value in (
        *(model, model.graph, model.variables, fit, pgm.draw.graph(model)),
        *(posterior, posterior[NAME], engine.query_cases(rows)["b"], engine.most_probable()),
        *(pgm.DataError(NAME), pgm.UnknownNameError(NAME), pgm.PgmWarning(NAME)),
    ):
        assert not RAW.search(f"{value}{value!r}"), type(value)
