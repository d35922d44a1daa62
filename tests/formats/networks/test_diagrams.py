import pytest
from pytest import approx

import pgm
from decisions_support import oil, pigs, random_diagram
from pgm.queries import best_policy


def tables(model):
    arcs = {f.scope[-1].name: (type(f.family), f.scope[:-1]) for f in model.graph.factors}
    return arcs, {key: value.tolist() for key, value in model.parameters.items()}


@pytest.mark.parametrize("suffix", ["xml", "xdsl", "net", "pgm"])
def test_a_diagram_survives_its_file(suffix, tmp_path):
    constant = pgm.Model(pgm.Graph([oil().graph, pgm.utility("total_1", [], -2.5)]))
    for model in (constant, pigs(3)):
        pgm.write(model, path := tmp_path / f"diagram.{suffix}")
        assert tables(pgm.read(path)) == tables(model)


@pytest.mark.parametrize("suffix", ["bif", "uai"])
def test_other_formats_refuse_a_diagram(suffix, tmp_path):
    with pytest.raises(pgm.FormatError, match=r"'test', 'drill', 'cost', 'profit'.*XDSL"):
        pgm.write(oil(), tmp_path / f"diagram.{suffix}")


def test_pyagrum_agrees_on_our_objects_and_files(tmp_path):
    gum = pytest.importorskip("pyagrum")
    pgm.write(oil(), path := tmp_path / "oil.bifxml")
    for theirs in (pgm.formats.to_pyagrum(oil()), gum.loadID(str(path))):
        engine = gum.ShaferShenoyLIMIDInference(theirs)
        engine.addNoForgettingAssumption(["test", "drill"])
        engine.makeInference()
        assert engine.MEU()["mean"] == approx(22.5)
    for model in (random_diagram(seed, True) for seed in range(5)):
        back = pgm.formats.from_pyagrum(pgm.formats.to_pyagrum(model))
        assert best_policy(back).expected_utility == approx(best_policy(model).expected_utility)


XDSL = """<smile id="n"><nodes>
<decision id="d"><state id="a"/><state id="b"/></decision>
<utility id="u"><parents>d</parents><utilities>1 2</utilities></utility>
<utility id="v"><parents>d</parents><utilities>10 0</utilities></utility>
<mau id="m"><parents>u v</parents><weights>2 -1</weights></mau>
<mau id="n"><parents>m u</parents><weights>3 0.5</weights></mau>
</nodes></smile>"""


def test_weighted_sums_of_utilities_nest(tmp_path):
    (path := tmp_path / "n.xdsl").write_text(XDSL)
    assert best_policy(pgm.read(path)).options["d"] == approx({"a": -23.5, "b": 13})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "d</parents><utilities>10",
            "u</parents><utilities>10",
            "line 4: 'v' depends on the utility 'u'",
        ),
        ("10 0", "10", "line 4: The utility 'v' needs 2"),
        ("2 -1", "2", "line 5: 'm' is not a weighted sum"),
        ("u v<", "u d<", "line 5: 'm' is not a weighted sum"),
        ("u v<", "u n<", "cycle"),
    ],
)
def test_a_faulty_diagram_is_refused_at_its_line(old, new, words, tmp_path):
    (path := tmp_path / "n.xdsl").write_text(XDSL.replace(old, new))
    with pytest.raises(pgm.FormatError, match=words):
        pgm.read(path)
