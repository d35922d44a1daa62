"""Files and objects of pyAgrum and pgmpy are read as they were meant, or refused."""

import itertools
import warnings

import numpy as np
import pytest
from pytest import approx

import pgm
from formats_support import joint, quietly


def text_model(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return pgm.read(tmp_path / name)


def in_order(model, names):
    return joint(model).transpose([model.variables.number(name) for name in names])


def agrum_joint(tensors, names):
    """Entry by entry, which is right for every kind of tensor."""
    gum = pytest.importorskip("pyagrum")
    variables = {v.name(): v for tensor in tensors for v in tensor.variablesSequence()}
    table = np.ones([variables[name].domainSize() for name in names])
    for states in np.ndindex(table.shape):
        at = gum.Instantiation()
        for name, state in zip(names, states, strict=True):
            at.add(variables[name])
            at.chgVal(variables[name], state)
        table[states] = np.prod([tensor.get(at) for tensor in tensors])
    return table


@pytest.mark.parametrize("extension", ["bif", "net", "bifxml", "xdsl", "uai"])
@pytest.mark.parametrize("arcs", ["b[3]->c[5];a->c;d[4]->c;d->a", "a->c;b->c;c->d;a->d"])
def test_pyagrums_networks(tmp_path, extension, arcs):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    network = gum.fastBN(arcs)
    gum.saveBN(network, str(tmp_path / f"m.{extension}"))
    model = pgm.read(tmp_path / f"m.{extension}")
    names = [str(network.idFromName(n)) for n in "abcd"] if extension == "uai" else "abcd"
    expected = agrum_joint([network.cpt(name) for name in "abcd"], "abcd")
    assert model.graph.is_directed
    assert in_order(model, names) == approx(expected, abs=1e-5)


@pytest.mark.parametrize("edges", ["a--b[3]--c[4];c--a", "c[4]--a;b[3]--c--a", "b--a--c;c--b"])
def test_pyagrums_markov_fields(tmp_path, edges):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    field = gum.fastMRF(edges)
    field.addFactor(["b", "a"]).random()
    gum.saveMRF(field, str(tmp_path / "m.uai"))
    found = in_order(pgm.read(tmp_path / "m.uai"), [str(field.idFromName(n)) for n in "abc"])
    expected = agrum_joint([field.factor(scope) for scope in field.factors()], "abc")
    assert found / found.sum() == approx(expected / expected.sum(), abs=1e-5)


@pytest.mark.parametrize("extension", ["dsl", "jgum", "bgum", "pkl"])
def test_pyagrums_own_formats_are_refused(tmp_path, extension):
    gum = pytest.importorskip("pyagrum")
    gum.saveBN(gum.fastBN("a->b"), str(tmp_path / f"m.{extension}"))
    with pytest.raises(pgm.FormatError):
        pgm.read(tmp_path / f"m.{extension}")


@pytest.mark.parametrize(
    "kind", ["OR", "AND", "MAX", "MIN", "NoisyOR", "NoisyORNet", "NoisyAND", "Logit"]
)
def test_pyagrums_computed_tables(kind):
    gum = pytest.importorskip("pyagrum")
    network, weighted = gum.BayesNet(), kind[0] in "NL"
    getattr(network, f"add{kind}")(gum.LabelizedVariable("c", "c", 2), *[0.1] * weighted)
    for parent, chance in ("a", 0.3), ("b", 0.8):
        network.add(gum.LabelizedVariable(parent, parent, 2))
        network.cpt(parent).fillWith([1 - chance, chance])
        network.addWeightedArc(parent, "c", chance) if weighted else network.addArc(parent, "c")
    expected = agrum_joint([network.cpt(name) for name in "abc"], "abc")
    assert in_order(pgm.formats.from_pyagrum(network), "abc") == approx(expected)


def test_a_vast_computed_table_is_refused():
    gum = pytest.importorskip("pyagrum")
    network = gum.BayesNet()
    network.addOR(gum.LabelizedVariable("c", "c", 2))
    for parent in range(40):
        network.addArc(network.add(f"p{parent}", 2), network.idFromName("c"))
    with pytest.raises(pgm.ModelError, match="limit"):
        pgm.formats.from_pyagrum(network)


@pytest.mark.parametrize("format", ["BIF", "NET", "XMLBIF", "XDSL", "UAI"])
@pytest.mark.parametrize("parents", ["abd", "dab"])
@pytest.mark.parametrize("sizes", [(2, 2, 2, 2), (2, 3, 4, 5)])
def test_pgmpys_networks(tmp_path, format, parents, sizes):
    writer = getattr(pytest.importorskip("pgmpy.readwrite"), f"{format}Writer")
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    rng, size = np.random.default_rng(0), dict(zip("abcd", sizes, strict=True))
    network = DiscreteBayesianNetwork([(parent, "c") for parent in "abd"])
    for name in "abcd":
        given = list(parents) if name == "c" else []
        counts = [size[parent] for parent in given]
        table = rng.dirichlet(np.ones(size[name]), int(np.prod(counts))).T
        network.add_cpds(TabularCPD(name, size[name], table, given or None, counts or None))
    writer(network).write(str(tmp_path / "m"))
    model = pgm.read(tmp_path / "m")
    expected = in_order(pgm.formats.from_pgmpy(network), "abcd")
    assert model.graph.is_directed
    assert in_order(model, "0123" if format == "UAI" else "abcd") == approx(expected, abs=1e-4)


def test_pgmpys_markov_networks(tmp_path):
    writer = pytest.importorskip("pgmpy.readwrite").UAIWriter
    a, b, c = map(pgm.Discrete, "abc", (2, 3, 4))
    rng = np.random.default_rng(0)
    model = pgm.Model(pgm.Graph([pgm.potential([c, a, b], rng.random((4, 2, 3)))]))
    writer(pgm.formats.to_pgmpy(model)).write(str(tmp_path / "m.uai"))
    assert joint(pgm.read(tmp_path / "m.uai")) == approx(in_order(model, "abc"))


CYCLIC = "BAYES\n2\n3 3\n2\n1 0\n2 0 1\n\n3\n.2 .3 .5\n9\n.1 .2 .7 .7 .1 .2 .2 .7 .1\n"
NAMED = "BAYES 3 2 2 2 3\n1 0 # a\n1 1 # b\n3 0 1 2 # c\n2 .5 .5 2 .5 .5 8 .9 .1 .8 .2 .3 .7 .4 .6"


def test_a_uai_file_of_either_order_is_refused_with_a_remedy_that_works(tmp_path):
    with pytest.raises(pgm.FormatError, match="blank line"):
        text_model(tmp_path, "m.uai", CYCLIC)
    model = text_model(tmp_path, "m.uai", CYCLIC.replace("\n9", "\n\n9"))
    assert joint(model)[0] == approx([0.02, 0.04, 0.14])
    with pytest.raises(pgm.FormatError, match="remove these comments"):
        text_model(tmp_path, "m.uai", NAMED)
    model = text_model(tmp_path, "m.uai", NAMED.replace("# c", "# P(c | a, b)"))
    assert joint(model)[0, 1] == approx([0.2, 0.05])


def files(parents, row):
    """A child `c` of one-state parents, with one row, in each format."""
    names = [f"p{number}" for number in range(parents)]

    def each(text):
        return "".join(text.replace("@", name) for name in names)

    return {
        "m.bif": each("variable @ { type discrete [1] { s }; } probability (@) { table 1; }")
        + "variable c { type discrete [2] { x, y }; }"
        + f"probability (c | {', '.join(names)}) {{ ({', '.join('s' * parents)}) {row}; }}",
        "table.bif": each("variable @ { type discrete [1] { s }; } probability (@) { table 1; }")
        + "variable c { type discrete [2] { x, y }; }"
        + f"probability (c | {', '.join(names)}) {{ table {row}; }}",
        "m.net": each('node @ { states = ("s"); } potential (@) { data = (1); }')
        + f'node c {{ states = ("x" "y"); }} potential (c | {each("@ ")}) {{ data = '
        + f"{'(' * parents}({row}){')' * parents}; }}",
        "m.xml": "<BIF VERSION='0.3'><NETWORK>"
        + each("<VARIABLE><NAME>@</NAME><OUTCOME>s</OUTCOME></VARIABLE>")
        + each("<DEFINITION><FOR>@</FOR><TABLE>1</TABLE></DEFINITION>")
        + "<VARIABLE><NAME>c</NAME><OUTCOME>x</OUTCOME><OUTCOME>y</OUTCOME></VARIABLE><DEFINITION>"
        + f"<FOR>c</FOR>{each('<GIVEN>@</GIVEN>')}<TABLE>{row}</TABLE></DEFINITION>"
        + "</NETWORK></BIF>",
        "m.xdsl": "<smile><nodes>"
        + each("<cpt id='@'><state id='s'/><probabilities>1</probabilities></cpt>")
        + f"<cpt id='c'><state id='x'/><state id='y'/><parents>{each('@ ')}</parents>"
        + f"<probabilities>{row}</probabilities></cpt></nodes></smile>",
        "m.uai": f"BAYES {parents + 1} {'1 ' * parents} 2 {parents + 1} "
        + "".join(f"1 {number} " for number in range(parents))
        + f"{parents + 1} {' '.join(map(str, range(parents + 1)))} {'1 1 ' * parents} 2 {row}",
    }


@pytest.mark.parametrize("name, parents", [*itertools.product(files(1, ""), [31, 32, 150])])
def test_any_number_of_one_state_parents(tmp_path, name, parents):
    model = text_model(tmp_path, name, files(parents, "0.3 0.7")[name])
    assert len(model.variables) == parents + 1
    assert np.exp(model.log_table(parents)).ravel() == approx([0.3, 0.7])


@pytest.mark.parametrize("name", files(1, ""))
def test_an_entry_just_below_zero_is_zero(tmp_path, name):
    assert joint(text_model(tmp_path, name, files(1, "-1e-7 1.0000001")[name]))[0, 0] == 0
    with pytest.raises(pgm.FormatError, match="negative"):
        text_model(tmp_path, name, files(1, "-0.01 1.01")[name])


def test_rows_of_unseen_parents_are_uniform(tmp_path):
    text = """node a { states = ("x" "y"); } node b { states = ("u" "v"); }
    potential (a) { data = (0.5 0.5); } potential (b | a) { data = ((0.2 0.8) (0 0)); }"""
    with pytest.warns(pgm.PgmWarning, match=r"line 2.*'b' given a=y.*uniform"):
        assert joint(text_model(tmp_path, "m.net", text)).ravel() == approx([0.1, 0.4, 0.25, 0.25])
    with pytest.raises(pgm.FormatError, match="sums to 0"):
        text_model(tmp_path, "m.net", text.replace("0.5", "0"))


@pytest.mark.parametrize("states", ["", "<state /><state />"])
def test_xdsl_states_as_intervals(tmp_path, states):
    text = f"""<smile><nodes><cpt id="a">{states}<intervals>0 2.5 10</intervals>
    <probabilities>0.3 0.7</probabilities></cpt></nodes></smile>"""
    assert text_model(tmp_path, "m.xdsl", text).variables["a"].states == ("0 - 2.5", "2.5 - 10")


@pytest.mark.parametrize(
    "text",
    [
        "MAP\n2 1 0\n",
        "MPE\n1\n2 1 0\n",
        "MPE\n2 0 0\n-BEGIN-\n2 0 1\n-BEGIN-\n2 1 0\n",
        "MAP\n1\n2 0 0\n-BEGIN-\nMAP\n1\n2 1 0\n-BEGIN-\n",
    ],
)
def test_results_as_solvers_write_them(tmp_path, text):
    model = text_model(tmp_path, "m.uai", "MARKOV 2 2 2 0")
    (tmp_path / "m.MAP").write_text(text)
    assert pgm.formats.read_result(tmp_path / "m.MAP", model) == ("MPE", {"0": "1", "1": "0"})


@pytest.mark.parametrize(
    "name, old, new, lost",
    [
        ("m.bif", "variable c", "// by hand\nvariable c", "comments"),
        ("m.bif", "variable c {", "variable c { property unit = kg;", "'unit'"),
        ("m.bif", "variable c", "network n { property author me; } variable c", "properties"),
        ("m.net", "node c {", 'node c { HR_Desc = "100% sure";', "'HR_Desc'.$"),
        ("m.net", "node c", "% by hand\nnode c", "comments"),
        ("m.xml", "<NETWORK>", "<NETWORK><!-- by hand -->", "comments"),
        ("m.xml", "<NAME>c</NAME>", "<NAME>c</NAME><PROPERTY>in kg</PROPERTY>", "in kg"),
        ("m.xdsl", "</nodes>", "</nodes><extensions><comment>x</comment></extensions>", "comments"),
        ("m.uai", "BAYES", "BAYES # by hand\n", "comments"),
    ],
)
def test_a_conversion_says_what_it_drops(tmp_path, name, old, new, lost):
    text = files(1, "0.3 0.7")[name]
    with warnings.catch_warnings(action="error"):
        pgm.write(text_model(tmp_path, name, text), tmp_path / "out.pgm")
        model = text_model(tmp_path, name, text.replace(old, new))
    with pytest.warns(pgm.PgmWarning, match=f"drops from .*{lost}"):
        pgm.write(model, tmp_path / "out.pgm")


@pytest.mark.parametrize("extension", ["bif", "net", "xml", "xdsl", "uai", "pgm"])
def test_our_own_files_hold_nothing_to_drop(tmp_path, extension):
    factor = pgm.conditional(pgm.Discrete("a b", ["<1", "é"]), pgm.Table([0.3, 0.7]))
    graph = pgm.Graph([factor], name="N", labels={"a b": 'x "y"'}, positions={"a b": (1.5, 2)})
    quietly(pgm.write, graph, tmp_path / f"m.{extension}")
    with warnings.catch_warnings(action="error"):
        pgm.write(pgm.read(tmp_path / f"m.{extension}"), tmp_path / "out.pgm")
