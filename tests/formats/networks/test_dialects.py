"""Each format's value order and dialects, on one network whose table is known."""

import codecs
import gzip
import re

import numpy as np
import pytest

import pgm
from formats_support import read_text

#: p(c | a, b), with a over (x, y) and b over (p, q, r).
FIRST = np.array([[0.1, 0.2, 0.3], [0.4, 0.6, 0.7]])
TABLE = np.stack([FIRST, 1 - FIRST], axis=-1)
CHILD_FASTEST = "0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.6 0.4 0.7 0.3"
CHILD_SLOWEST = "0.1 0.2 0.3 0.4 0.6 0.7 0.9 0.8 0.7 0.6 0.4 0.3"

BIF_ROOTS = """network n { property note = "a } here"; }
variable a { type discrete [ 2 ] { x, y }; }
variable b { type discrete [ 3 ] { p, q, r }; }
variable c { type discrete [ 2 ] { sí, no }; }
probability ( a ) { table 0.5, 0.5; }
probability ( b ) { table 0.2, 0.3, 0.5; }
"""
ROWS = """
(y, r) 0.7, 0.3;
(x, p) 0.1, 0.9;
(x, q) 0.2, 0.8;
(x, r) 0.3, 0.7;
(y, p) 0.4, 0.6;
(y, q) 0.6, 0.4;
"""
BLOCK = f"probability ( c | a, b ) {{{ROWS}}}\n"
BIF = BIF_ROOTS + BLOCK
NET = f"""net {{ HR_Desc = "50% (of) it; }}"; }}
node a {{ states = ("x" "y"); }}
node b {{ states = ("p" "q" "r"); }}
node c {{ states = ("sí" "no"); }}
potential (a) {{ data = (0.5 0.5); }}
potential (b |) {{ data = (0.2 0.3 0.5); }}
potential (c | a b) {{ data = ({CHILD_FASTEST}); % a "comment" (
}}
"""
XMLBIF = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE><NAME>a</NAME><OUTCOME>x</OUTCOME><OUTCOME>y</OUTCOME></VARIABLE>
<VARIABLE><NAME> b </NAME><OUTCOME>p</OUTCOME><OUTCOME>q</OUTCOME><OUTCOME>r</OUTCOME></VARIABLE>
<VARIABLE><NAME>c</NAME><OUTCOME>sí</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.5 <!-- half --> 0.5</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.2 0.3 0.5</TABLE></DEFINITION>
<DEFINITION><FOR>c</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN><TABLE>{CHILD_FASTEST}</TABLE></DEFINITION>
</NETWORK></BIF>
"""
OLD_XMLBIF = (
    XMLBIF.replace("?xml version", "?XML VERSION")
    .replace(' VERSION="0.3"', "")
    .replace("OUTCOME", "VALUE")
    .replace("DEFINITION", "PROBABILITY")
    .replace(CHILD_FASTEST, CHILD_SLOWEST)
)
CPT = f"""<cpt id="c"><state id="sí"/><state id="no"/><parents>a b</parents>
<probabilities>{CHILD_FASTEST}</probabilities></cpt>"""
XDSL = f"""<smile id="n"><nodes>
<cpt id="a"><state id="x"/><state id="y"/><probabilities>0.5 0.5</probabilities></cpt>
<cpt id="b"><state id="p"/><state id="q"/><state id="r"/>
<probabilities>0.2 0.3 0.5</probabilities></cpt>
{CPT}
</nodes></smile>
"""
UAI = f"BAYES\n3\n2 3 2\n3\n1 0\n1 1\n3 0 1 2 # c\n2 .5 .5\n3 .2 .3 .5\n12 {CHILD_FASTEST}\n"
SAMPLES = {"bif": BIF, "net": NET, "xml": XMLBIF, "xdsl": XDSL, "uai": UAI}

DIALECTS = {
    **SAMPLES,
    "flat.bif": f"{BIF_ROOTS}probability ( c a b ) {{ table {CHILD_SLOWEST}; }}",
    "no-commas.bif": BIF.replace(",", ""),
    "one-line.bif": BIF.replace("\n", "").replace(", ", ","),
    "quoted.bif": re.sub(r"\b([abcxypqr])\b(?! })", r'"\1"', BIF).replace('""a"', '"a'),
    "block-first.bif": f"The probability of a variable, in free text.\n{BLOCK}{BIF_ROOTS}",
    "comments.bif": BIF.replace("0.1,", "0.1, /* }; */").replace("0.8;", "0.8; // (y, p) 1, 0;"),
    "default-last.bif": BIF.replace("(y, q) 0.6, 0.4;", "default 0, 1; default 0.6, 0.4;"),
    "rows-over-table.bif": BIF.replace(ROWS, f"{ROWS} table {'0.5 ' * 12};"),
    "wildcard.bif": BIF.replace("(y, q) 0.6, 0.4;", "").replace("(y, r)", "(y, *) .6 .4; (y, r)"),
    "spaces.bif": re.sub(r"\bq\b", "q (or so)", re.sub(r"\bb\b", "b two", BIF)),
    "class.net": "class n { inputs = ();" + NET.partition("\n")[2] + "}",
    "unquoted.net": NET.replace('"p" "q" "r"', "[0;1[ [1;2[ [2;3]"),
    "old.xml": OLD_XMLBIF,
    "entries.xml": OLD_XMLBIF.replace("0.7 0.9", "0.5 0.9").replace(
        "0.4 0.3</TABLE>",
        "0.4 0.5</TABLE><ENTRY><VALUE>y</VALUE><VALUE>r</VALUE><TABLE>0.7 0.3</TABLE></ENTRY>",
    ),
    "xml-named.bif": XMLBIF,
    "xdsl-named.xml": XDSL,
    "markov.uai": UAI.replace("BAYES", "MARKOV").replace("\n", "\t").replace("# c", ""),
}


def last_table(model):
    return np.exp(model.log_table(2)[0])


@pytest.mark.parametrize("name", DIALECTS)
def test_dialects_agree(tmp_path, name):
    np.testing.assert_allclose(last_table(read_text(tmp_path, f"m.{name}", DIALECTS[name])), TABLE)


RESPELLINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "unmarked utf-16": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank lines": lambda text: ("\n " + text.replace("\n", " \n\n") + "\x1a").encode(),
}


@pytest.mark.parametrize("respelling", RESPELLINGS)
@pytest.mark.parametrize("extension", SAMPLES)
def test_respelled_files_with_no_extension(tmp_path, extension, respelling):
    (tmp_path / "model").write_bytes(RESPELLINGS[respelling](SAMPLES[extension]))
    model = pgm.read(tmp_path / "model")
    np.testing.assert_allclose(last_table(model), TABLE)
    assert model.variables[2].states == (("0", "1") if extension == "uai" else ("sí", "no"))


FAULTS = [
    ("bif", "0.2, 0.8", "0.2, 0.08", r"line 10: .*'c' given a=x, b=q sums to 0\.28"),
    ("bif", "0.2, 0.8", "1.2, -0.2", "line 10: .*'c'.*negative"),
    ("bif", "0.2, 0.8", "nan, 0.8", "line 10: .*'c'.*NaN"),
    ("bif", "0.2, 0.8", "0,2, 0,8", "line 10: .*'c' has 4 values for 2 states"),
    ("bif", "0.2, 0.8", "0.2, O.8", "line 10: .*'c' holds 'O.8'"),
    ("bif", "0.2, 0.8;", "0.2, 0.8", "line 11: Expected ';' in the table of 'c'"),
    ("bif", "(x, q)", "(x, p)", "no row for 'c' given a=x, b=q"),
    ("bif", "(x, q)", "(x, qq)", "line 10: 'b' has no state 'qq'. Did you mean 'q'"),
    ("bif", "0.4;\n}\n", "0.", "line 13: The file ends in the table of 'c'"),
    ("bif", "[ 3 ]", "[ 4 ]", "line 3: 'b' announces 4 states and lists 3"),
    ("bif", "{ x, y }", "{ x, x }", "line 2: 'a' lists the state 'x' twice"),
    ("bif", "variable b", "variable a", "line 3: 'a' is declared twice"),
    ("bif", "c | a, b", "c | a, bb", "line 7: No variable 'bb'"),
    ("bif", "probability ( a )", "probabilty ( a )", "line 2: 'a' has no probabilities"),
    ("bif", "( a ) { table", "( a | c ) { default", "line [57]: .*cycle: (a -> c|c -> a)"),
    ("bif", "0.3, 0.5;", "0.8;", "line 6: The table of 'b' has 2 values, but needs 3"),
    ("net", "node b", "function b", "line 3: 'b' is a node of kind 'function'"),
    ("net", "node b", "discrete function b", "line 3: 'b' is a node of kind 'function'"),
    ("net", "node b", "continuous node b", "line 6: 'b' needs 1 entries"),
    ("net", "data = (0.5 0.5);", "", "line 5: 'a' has no probabilities"),
    ("net", "(0.5 0.5);", "(0.5 0.5;", r"line 5: Expected '\)' in the potential of 'a'"),
    ("xml", "<VARIABLE><NAME>c", '<VARIABLE TYPE="function"><NAME>c', "line 5: 'c'.*'function'"),
    ("xml", "0.2 0.3 0.5", "0,2 0,3 0,5", "line 7: .*'b'.*decimals with a point"),
    ("xml", "</NETWORK></BIF>\n", "", "line 8: This is not valid XML"),
    ("xdsl", CPT, '<equation id="c"/>', "line 5: 'c' is a node of kind 'equation'"),
    ("xdsl", "</nodes>", '</nodes><dynamic numslices="9"/>', "line 7: This is a dynamic"),
    ("uai", "3 0 1 2", "3 0 1 3", "line 7: Found 3 for a variable of table 2"),
    ("uai", "3 0 1 2", "3 0 0 2", "line 7: Table 2 names a variable twice"),
    ("uai", "3 .2 .3", "3 .2 -.3", r"line 9: The table 1 \(variables 1\) holds -0.3"),
    ("uai", "0.7 0.3\n", "0.7 0.3\n1", "line 11: 1 more values follow"),
]


@pytest.mark.parametrize(("extension", "old", "new", "message"), FAULTS)
def test_faults_are_named_with_their_line(tmp_path, extension, old, new, message):
    assert old in SAMPLES[extension]
    with pytest.raises(pgm.FormatError, match=message):
        read_text(tmp_path, f"m.{extension}", SAMPLES[extension].replace(old, new))


def test_rounded_rows_are_rescaled_and_reported_only_past_a_thousandth(tmp_path, recwarn):
    model = read_text(tmp_path, "m.bif", BIF.replace("0.2, 0.8", "0.2, 0.7995"))
    assert last_table(model)[0, 1, 0] == pytest.approx(0.2 / 0.9995, abs=1e-15)
    assert not recwarn
    with pytest.warns(pgm.PgmWarning, match="line 10: .*'c' given a=x, b=q sums to 0.99,"):
        read_text(tmp_path, "m.bif", BIF.replace("0.2, 0.8", "0.2, 0.79"))


def test_net_rows_may_be_weights(tmp_path):
    with pytest.warns(pgm.PgmWarning, match="sums to 100"):
        model = read_text(tmp_path, "m.net", NET.replace("0.2 0.8", "20 80"))
    np.testing.assert_allclose(last_table(model), TABLE)


def test_net_states_without_names_take_their_values(tmp_path):
    text = NET.replace('"p" "q" "r");', '"" "" ""); subtype = interval; state_values = (0 1 5 9);')
    assert read_text(tmp_path, "m.net", text).variables["b"].states == ("0 - 1", "1 - 5", "5 - 9")


def test_net_means_are_linear_in_the_parents(tmp_path):
    text = """continuous node u {} continuous node v {} continuous node w {}
    potential (u) { data = normal(0, 1); } potential (v) { data = normal(0, 1); }
    potential (w | u v) { data = normal (-v + 1e-1 - 2.5 * u, 2E-05); }"""
    values = read_text(tmp_path, "m.net", text).parameters
    found = [values[f"w.{block}"].ravel().tolist() for block in ("mean", "weights", "covariance")]
    assert found == [[0.1], [-2.5, -1.0], [2e-5]]
    with pytest.raises(pgm.FormatError, match="line 3: The mean of 'w'"):
        read_text(tmp_path, "m.net", text.replace("2.5 * u", "v * u"))


def test_uai_tables_are_taken_as_written(tmp_path):
    model = read_text(tmp_path, "m.uai", UAI.replace("2 .5 .5", "2 .5 .499"))
    assert [factor.directed for factor in model.graph.factors] == [False, True, True]
    assert model.parameters["0.weights"].tolist() == [0.5, 0.499]


def test_deterministic_node(tmp_path):
    node = """<deterministic id="c"><state id="t"/><state id="f"/><parents>a b</parents>
    <resultingstates>t t f f t f</resultingstates></deterministic>"""
    table = read_text(tmp_path, "m.xdsl", XDSL.replace(CPT, node)).parameters["c.probabilities"]
    assert table[..., 0].tolist() == [[1, 1, 0], [0, 1, 0]]


def test_noisy_max_equals_the_strongest_of_independent_draws(tmp_path):
    rows = np.random.default_rng(0).dirichlet(np.ones(3), 6)
    node = f"""<noisymax id="c"><state id="hi"/><state id="lo"/><state id="none"/>
    <parents>a b</parents><strengths>0 1 1 2 0</strengths>
    <parameters>{" ".join(map(repr, rows.ravel().tolist()))}</parameters></noisymax>"""
    expected = np.zeros((2, 3, 3))
    for a, b, i, j, k in np.ndindex(2, 3, 3, 3, 3):
        expected[a, b, min(i, j, k)] += rows[a, i] * rows[2 + [1, 2, 0].index(b), j] * rows[5, k]
    np.testing.assert_allclose(
        last_table(read_text(tmp_path, "m.xdsl", XDSL.replace(CPT, node))), expected
    )


def test_a_file_outranks_the_example_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(pgm.read("asia").variables) == 8
    (tmp_path / "asia").write_text(UAI)
    assert len(pgm.read("asia").variables) == 3
