import numpy as np
import pytest

import pgm
from pgm import Discrete, Graph, Plate, Real, Table, conditional, potential


def test_states_are_strings_and_values_find_the_state_that_spells_them():
    assert Discrete("a", 3).states == ("0", "1", "2")
    backwards = Discrete("a", [2, 1, 0])
    assert [backwards.index(value) for value in ("2", 2, 2.0, np.int8(0))] == [0, 0, 0, 2]
    assert Discrete("a", ["TRUE", "FALSE"]).index(False) == 1
    with pytest.raises(pgm.UnknownNameError, match="no state 0"):
        Discrete("a", ["low", "high"]).index(0)
    with pytest.raises(pgm.UnknownNameError, match="Did you mean 'high'"):
        Discrete("a", ["low", "high"]).index("hihg")


def test_lags_are_values():
    z = Discrete("z", 2)
    assert z.prev.prev == z.lagged(2) != z
    assert z.lagged(2).now == z


@pytest.mark.parametrize(
    "variable",
    [
        Discrete("a", ["x", "y"]).prev,
        Discrete("a", 2, constant=True),
        Real("y", columns=["p", "q"]),
        pgm.Count("n", 3).lagged(2),
        pgm.Input("u"),
    ],
)
def test_repr_rebuilds_a_variable(variable):
    assert eval(repr(variable)) == variable


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Discrete("", 2), "name"),
        (lambda: Discrete("a", "xy"), "list or a count"),
        (lambda: Discrete("a", 0), "no states"),
        (lambda: Discrete("a", [1, "1"]), "twice"),
        (lambda: Discrete("a", 2, constant=True).prev, "constant"),
        (lambda: Real("y", 0), "dim"),
        (lambda: Real("y", 3, columns=["p", "q"]), "columns"),
        (lambda: Plate(Discrete("s", 2), (3, 0)), "positive shape"),
    ],
)
def test_bad_variables(build, words):
    with pytest.raises(pgm.ModelError, match=words):
        build()


def test_a_plate_is_numbered_row_major_without_listing_its_members():
    grid = Plate(Discrete("s", 2), (1000, 1000))
    graph = Graph([potential([grid[:, :-1], grid[:, 1:]], np.eye(2), shared=True)])
    assert grid[2, 3].name == "s[2003]"
    assert len(graph.variables) == 10**6
    assert graph.variables.number("s[2003]") == 2003
    assert graph.scopes[0][999].tolist() == [1000, 1001]
    assert "s[1000000]" not in graph.variables
    assert "s[007]" not in graph.variables


def test_a_plate_has_parameters_for_each_copy_unless_shared():
    units, cause = Plate(Discrete("s", 2), 3), Discrete("c", 4)
    for shared, shape in [(False, (3, 4, 2)), (True, (4, 2))]:
        graph = Graph([conditional(units, Table(), switch=[cause], shared=shared)])
        assert graph.blocks["s.probabilities"].shape == shape
        assert [i.variables for i in graph.instances()] == [(3, 0), (3, 1), (3, 2)]


def test_a_lone_member_is_the_plates_variable():
    units = Plate(Discrete("s", 2), 2)
    graph = Graph([potential([units[1]], [1, 2]), potential([units], [3, 4])])
    assert sorted(graph.variables.names) == ["s[0]", "s[1]"]
    assert graph.scopes[0][0, 0] == graph.scopes[1][1, 0]


def test_bad_plates():
    units = Plate(Discrete("s", 2), 3)
    with pytest.raises(pgm.ModelError, match="same"):
        potential([units[:2], units[:]])
    with pytest.raises(pgm.ModelError, match="twice"):
        Graph([potential([units[:], units[::-1]])])
    with pytest.raises(pgm.ModelError, match="Two different variables"):
        Graph([potential([units]), potential([Discrete("s[0]", 3)])])
