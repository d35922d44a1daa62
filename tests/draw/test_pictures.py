import itertools
import re
import shutil
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm
import pgm_models
from pgm.draw.views import VIEWS

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
EDGE = re.compile(r'^ +"(.*?)" -[->] "(.*?)"(.*)$', re.MULTILINE)
ASIA = pgm.read("asia")
ARCS = set(pgm.structure.to_networkx(ASIA).edges)


def edges(picture, marked=""):
    found = EDGE.findall(picture.dot)
    return {(a, b) for a, b, style in found if marked in style and "invis" not in style}


def unordered(pairs):
    return set(map(frozenset, pairs))


def nodes(picture, marked=""):
    found = re.findall(r'^ +"([^"]*)" (\[.*)$', picture.dot, re.MULTILINE)
    return {name for name, look in found if marked in look}


def drawn_text(picture):
    root = ElementTree.fromstring(picture.render("svg"))
    return [node.text for node in root.iter("{http://www.w3.org/2000/svg}text")]


def test_the_directed_view_has_the_arcs():
    assert edges(pgm.draw.graph(ASIA)) == ARCS


def test_the_moral_view_marks_the_married_parents():
    picture = pgm.draw.graph(ASIA, "moral")
    assert unordered(edges(picture, "dashed")) == unordered([("tub", "lung"), ("bronc", "either")])
    moral = unordered(nx.moral_graph(nx.DiGraph(ARCS)).edges)
    assert (
        unordered(edges(picture)) == unordered(edges(pgm.draw.graph(ASIA, "undirected"))) == moral
    )


def test_the_triangulation_is_chordal_only_with_its_marked_edge():
    picture = pgm.draw.graph(ASIA, "triangulated")
    fill = edges(picture, "dashed")
    assert len(fill) == 1
    assert nx.is_chordal(nx.Graph(edges(picture)))
    assert not nx.is_chordal(nx.Graph(edges(picture) - fill))


def test_the_factor_view_joins_each_factor_to_its_scope():
    drawn = nx.Graph(edges(pgm.draw.graph(ASIA, "factor")))
    scopes = {frozenset(drawn[node]) for node in drawn if node.startswith("factor")}
    assert scopes == {frozenset(v.name for v in factor.scope) for factor in ASIA.graph.factors}


def test_the_clique_tree_has_separators_and_sizes():
    picture = pgm.draw.graph(ASIA, "cliques")
    assert nx.is_tree(nx.Graph(edges(picture)))
    assert len(nodes(picture, "rounded")) == 6
    assert len(nodes(picture, "filled")) == 5
    assert "6 cliques, 40 entries" in picture.dot
    assert len(nodes(pgm.draw.graph(ASIA, "cliques", around="asia", radius=0))) == 1


def test_bars_have_the_length_of_the_posterior():
    picture = pgm.draw.graph(ASIA, evidence={"smoke": "yes"})
    (line,) = re.findall(r'^ +"bronc" \[.*', picture.dot, re.MULTILINE)
    assert re.findall(r'width="(\d+)"[^>]*#0072B2', line) == ["36", "24"]
    assert "60.0%" in line
    assert nodes(picture, 'fillcolor="#D4D4D4"') == {"smoke"}


def test_an_approximate_posterior_says_so():
    posterior = pgm.LoopyPropagation(ASIA).query({})
    assert "approximate" in pgm.draw.graph(ASIA, posterior=posterior).dot


def test_many_states_show_the_likeliest_and_real_variables_their_moments():
    die, length = pgm.Discrete("die", 20), pgm.Real("length")
    factors = [
        pgm.conditional(die, pgm.Table(np.arange(20) / 190)),
        pgm.conditional(length, pgm.LinearGaussian(mean=3, covariance=4)),
    ]
    dot = pgm.draw.graph(pgm.Model(pgm.Graph(factors)), evidence={}).dot
    assert ">19<" in dot and ">12<" not in dot and "(13 others)" in dot and "41.1%" in dot
    assert "3 ± 2" in dot


def test_a_slice_has_a_box_for_each_step():
    chain = pgm_models.boltzmann_chain(2, 3)
    picture = pgm.draw.graph(chain, observed=["y"])
    assert edges(picture) == {("z[t-1]", "z"), ("z", "y")}
    assert picture.dot.count("subgraph cluster") == 2
    with pytest.raises(pgm.UnsupportedError, match="unroll"):
        pgm.draw.graph(chain, evidence={"y": "0"})


def test_a_plate_is_folded_unless_that_hides_its_structure():
    machine = pgm_models.restricted_boltzmann_machine(6, 4)
    assert nodes(pgm.draw.graph(machine)) == {"v", "h"}
    assert len(edges(pgm.draw.graph(machine, open_plates=True))) == 24
    assert len(edges(pgm.draw.graph(pgm_models.ising_grid((3, 3), 0.1, 0)))) == 12


def test_a_neighbourhood_is_the_markov_blanket():
    picture = pgm.draw.graph(ASIA, around="lung")
    assert nodes(picture) == {"lung", *pgm.structure.markov_blanket(ASIA, "lung")}
    assert nodes(picture, "dashed") == {"smoke", "tub", "either"}


def test_a_large_graph_is_cut_down_and_says_so():
    picture = pgm.draw.graph(pgm_models.ising_grid((200, 200), 0.1, 0), open_plates=True)
    assert len(nodes(picture)) == 60
    assert "60 of 40,000 variables" in picture.dot


@needs_graphviz
@pytest.mark.parametrize("view", VIEWS)
def test_awkward_names_are_drawn_as_typed(view):
    names = ['say "hi"', "<b>", "a&b", "&lt;", "back\\N\\", "]", "天气", "{a|b}", "%x", "factor 0"]
    variables = [pgm.Discrete(name, 2) for name in names]
    chain = pgm.Graph([pgm.potential(pair) for pair in itertools.pairwise(variables)])
    text = drawn_text(pgm.draw.graph(chain, view))
    assert set(names[1:-1] if view == "cliques" else names) <= set(text)


@needs_graphviz
def test_control_characters_and_states_are_drawn_too():
    variable = pgm.Discrete("bell\a", ["<18", "", "\\n"])
    model = pgm.Model(pgm.Graph([pgm.conditional(variable, pgm.Table([1e-9, 0, 1 - 1e-9]))]))
    expected = {"bell\\x07", "<18", "\\n", "<0.1%", "0%", ">99.9%"}
    assert expected <= set(drawn_text(pgm.draw.graph(model, evidence={})))


@needs_graphviz
@settings(max_examples=20)
@given(
    pgm.strategies.slice_graphs()
    | pgm.strategies.markov_networks()
    | pgm.strategies.hybrid_networks(),
    st.sampled_from(VIEWS),
)
def test_any_graph_renders_with_all_its_names(model, view):
    text = " ".join(filter(None, drawn_text(pgm.draw.graph(model, view))))
    assert all(name in text for name in model.variables.names)


@needs_graphviz
def test_a_picture_is_saved_by_its_name_and_shown_in_a_notebook(tmp_path):
    picture = pgm.draw.graph(ASIA)
    picture.save(tmp_path / "asia.PNG")
    assert (tmp_path / "asia.PNG").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in picture._repr_mimebundle_()["image/svg+xml"]


def test_without_graphviz_dot_still_works(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = pgm.draw.graph(ASIA)
    picture.save(tmp_path / "asia.dot")
    with pytest.raises(pgm.UnsupportedError, match="apt install graphviz"):
        picture.save(tmp_path / "asia.svg")
    assert [path.name for path in tmp_path.iterdir()] == ["asia.dot"]
    assert "install graphviz" in picture._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"view": "morals"}, "'moral'"), ({"around": "lungs"}, "'lung'"), ({"radius": -1}, "radius")],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(pgm.PgmError, match=message):
        pgm.draw.graph(ASIA, **arguments)


@needs_graphviz
@pytest.mark.parametrize("options", [{}, {"evidence": {}}, {"view": "cliques"}])
def test_a_long_name_is_broken_at_its_spaces(options):
    question = "How satisfied were you with the service at your last visit to our branch?"
    model = pgm.Model(pgm.Graph([pgm.conditional(pgm.Discrete(question, 2), pgm.Table([1, 0]))]))
    text = drawn_text(pgm.draw.graph(model, **options))
    assert " ".join(text[text.index("How satisfied were you with the") :][:3]) == question


def test_a_learned_sequence_has_its_earlier_values_dashed():
    level = np.cumsum(np.random.default_rng(0).normal(size=60))
    picture = pgm.draw.arcs(pgm.learn_network({"level": level}, lags=1, rng=0))
    assert edges(picture) == {("level[t-1]", "level")}
    assert nodes(picture, "dashed") == {"level[t-1]"} and len(nodes(picture, "ellipse")) == 2


def test_a_notebook_leaves_markup_and_dollar_signs_in_names_alone():
    price = pgm.Discrete("<b>", ["$5 to $10", "more"])
    model = pgm.Model(pgm.Graph([pgm.conditional(price, pgm.Table([0.5, 0.5]))]))
    root = ElementTree.fromstring(model.table(price)._repr_html_())
    assert "mathjax_ignore" in root.get("class")
    assert [cell.text for cell in root.iter("th")] == ["<b>=$5 to $10", "<b>=more"]


def test_an_influence_diagram_has_the_usual_shapes():
    oil, drill = pgm.Discrete("oil", 2), pgm.Discrete("drill", 2)
    factors = [pgm.conditional(oil, pgm.Table()), pgm.decision(drill)]
    picture = pgm.draw.graph(pgm.Graph([*factors, pgm.utility("u", [oil, drill], np.eye(2))]))
    shapes = [nodes(picture, f'shape="{shape}"') for shape in ("ellipse", "box", "diamond")]
    assert shapes == [{"oil"}, {"drill"}, {"u"}] and not nodes(picture, "rounded") - {"oil"}
