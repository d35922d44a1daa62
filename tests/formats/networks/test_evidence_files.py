"""Evidence, query and result files."""

import math

import numpy as np
import pytest

import pgm
from pgm.formats import format_result, read_evidence, read_query, read_result

ASIA = pgm.read("asia")


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file").write_text(text)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "2 2 0 7 1",
        "1\n2 2 0 7 1\n",
        "2\r\n 7\t1\r\n 2 0",
        '{"smoke": "yes", "dysp": "no", "xray": null}',
        '{"Smoke": "YES", " dysp": "no ", "DYSP": "No"}',
    ],
)
def test_layouts(saved, text):
    assert read_evidence(saved(text), ASIA) == {"smoke": "yes", "dysp": "no"}


@pytest.mark.parametrize("text", ["0", "1\n0\n", "{}"])
def test_no_findings(saved, text):
    assert read_evidence(saved(text), ASIA) == {}


def test_an_empty_file_is_reported(saved):
    with pytest.warns(pgm.PgmWarning, match="empty"):
        assert read_evidence(saved(""), ASIA) == {}


def test_json_numbers_and_booleans_find_the_state_that_spells_them(saved):
    variables = [pgm.Discrete("n", [3, 1, 2]), pgm.Discrete("b", ["TRUE", "FALSE"])]
    model = pgm.Model(pgm.Graph([], variables=variables))
    assert read_evidence(saved('{"n": 1, "b": true}'), model) == {"n": "1", "b": "TRUE"}
    assert read_evidence(saved('{"b": [0.2, 0.8]}'), model) == {"b": [0.2, 0.8]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n1 2 2", "line 2: Found 2 for the state of variable smoke"),
        ("1 8 0", "Found 8 for a variable"),
        ("2 2 0 2 1", "smoke is given two states"),
        ("3 2 0 7 1", "ends before"),
        ("3\n1 2 0\n1 2 1\n1 2 1", "3 samples"),
        ("2 2 0 7", "2 samples or lacks a value"),
        ('{\n"smok": "yes"}', "line 2: .*Did you mean 'smoke'"),
        ('{"smoke": "ye"}', "line 1: 'smoke' has no state 'ye'"),
        ('{"smoke": "yes",\n"smoke": "no"}', "line 2: 'smoke' is given two values"),
        ('{"smoke": \n', "not valid JSON"),
        ('{"smoke": "yes",\n"Smoke": "no"}', "line 2: 'smoke' is given two values"),
        ('{\n"xray": {"ye": 1}}', "line 2: 'xray' has no state 'ye'"),
        ('{\n"xray": {"yes": -1}}', "line 2: Give 'xray' a state"),
        ("[{}]", "one JSON object"),
        ('{"xray": [NaN, 1]}', "line 1: Give 'xray' a state, or a list of 2"),
    ],
)
def test_faults(saved, text, message):
    with pytest.raises(pgm.PgmError, match=message):
        read_evidence(saved(text), ASIA)


def test_a_respelling_must_have_one_meaning(saved):
    model = pgm.Model(pgm.Graph([], variables=[pgm.Discrete("x", ["ab", "AB", "c"])]))
    assert read_evidence(saved('{"X": "AB "}'), model) == {"x": "AB"}
    assert read_evidence(saved('{"x": {"C": 2, "ab": 1}}'), model) == {"x": [1, 0, 2]}
    with pytest.raises(pgm.DataError, match="line 1: 'Ab' could mean 'ab' or 'AB'"):
        read_evidence(saved('{"x": "Ab"}'), model)


@pytest.mark.parametrize("value", ['"1,5"', "[1, 2, 3]", "[1e999, 0]", "{}", "[[1], 2]", "1"])
def test_a_bad_real_value_has_its_line(saved, value):
    normal = pgm.LinearGaussian([0, 0], covariance=np.eye(2))
    model = pgm.Model(pgm.Graph([pgm.conditional(pgm.Real("y", 2), normal)]))
    assert read_evidence(saved('{"Y": [1.5, null]}'), model) == {"y": [1.5, None]}
    with pytest.raises(pgm.DataError, match="line 2: Give 'y' 2 finite numbers"):
        read_evidence(saved(f'{{\n"y": {value}}}'), model)


def test_query(saved):
    assert read_query(saved("2 3 1"), ASIA) == ["lung", "tub"]


def test_results(saved):
    assert format_result("pr", math.log(0.01), ASIA).split()[0] == "PR"
    assert float(format_result("pr", math.log(0.01), ASIA).split()[1]) == pytest.approx(-2)
    assert format_result("mmap", {"lung": "no", "asia": "yes"}, ASIA) == "MMAP\n2 3 1 0 0\n"
    assert read_result(saved("MMAP\n1 3 1"), ASIA) == ("MMAP", {"lung": "no"})
    others = dict.fromkeys(ASIA.variables.names[1:], "no")
    text = format_result("mpe", others, ASIA, {"asia": "yes"})
    assert text == "MPE\n8 0 1 1 1 1 1 1 1\n"
    assert read_result(saved(text), ASIA) == ("MPE", {"asia": "yes", **others})
    posterior = pgm.verify.Enumeration(ASIA).query({"asia": "yes"})
    text = format_result("mar", posterior, ASIA)
    assert [float(x) for x in text.split()[1:6]] == pytest.approx([8, 2, 1, 0, 2])
    np.testing.assert_allclose(read_result(saved(text), ASIA)[1]["tub"], [0.05, 0.95])
