import numpy as np
import pytest
from hypothesis import given

import pgm
from pgm import Discrete, Graph, LinearGaussian, Model, Plate, Real, Table, conditional
from pgm.verify import Enumeration

Z, X = Discrete("z", 2), Real("x")
MOVE = conditional(Z, Table([[0.9, 0.1], [0.3, 0.7]]), switch=[Z.prev])
BEGIN = conditional(Z, Table([1.0, 0.0]))


def scopes(graph):
    return [[variable.name for variable in factor.scope] for factor in graph.factors]


def test_unrolling_ties_every_step_to_one_block():
    unrolled = Graph([MOVE], initial=[BEGIN]).unroll(3)
    assert scopes(unrolled) == [["z[0]"], ["z[0]", "z[1]"], ["z[1]", "z[2]"]]
    assert sorted(unrolled.blocks) == ["z.probabilities", "z.start.probabilities"]
    assert not unrolled.is_slice


def test_each_early_step_takes_the_longest_start_that_fits():
    third_order = conditional(Z, Table(), switch=[Z.lagged(3)])
    unrolled = Graph([third_order], initial=[BEGIN, MOVE]).unroll(4)
    assert scopes(unrolled) == [["z[0]"], ["z[0]", "z[1]"], ["z[1]", "z[2]"], ["z[0]", "z[3]"]]


def test_a_constant_is_unrolled_once():
    kind = Discrete("kind", 2, constant=True)
    graph = Graph([conditional(kind, Table()), conditional(Z, Table(), switch=[kind])])
    assert scopes(graph.unroll(2)) == [["kind"], ["kind", "z[0]"], ["kind", "z[1]"]]


def test_plates_unroll_step_by_step():
    units = Plate(Discrete("s", 2), 2)
    graph = Graph(
        [conditional(units, Table(), switch=[units[::-1].prev])],
        initial=[conditional(units, Table())],
    )
    unrolled = graph.unroll(2)
    assert unrolled.variables.names == ["s[0][0]", "s[0][1]", "s[1][0]", "s[1][1]"]
    assert unrolled.scopes[1].tolist() == [[1, 2], [0, 3]]


def test_a_stationary_start_follows_its_transition():
    model = Model(Graph([MOVE], initial=[pgm.stationary(Z)]))
    assert model.parameters["z.start.probabilities"] == pytest.approx([0.75, 0.25])
    swapped = model.with_parameters({"z.probabilities": [[0.7, 0.3], [0.1, 0.9]]})
    assert swapped.unroll(1).parameters["z.start.probabilities"] == pytest.approx([0.25, 0.75])
    step = conditional(X, LinearGaussian(1.0, 0.5, 3.0), inputs=[X.prev])
    beliefs = Enumeration(Model(Graph([step], initial=[pgm.stationary(X)]))).query_sequence(
        [{}] * 3
    )
    np.testing.assert_allclose(
        [beliefs["x"].mean.ravel(), beliefs["x"].variance.ravel()], [[2] * 3, [4] * 3]
    )


def test_a_diffuse_start_has_no_factor():
    walk = conditional(X, LinearGaussian(0.0, 1.0, 1.0), inputs=[X.prev])
    assert scopes(Graph([walk], initial=[pgm.diffuse(X)]).unroll(2)) == [["x[0]", "x[1]"]]


@given(pgm.strategies.slice_graphs(max_real=2))
def test_renaming_and_writing_values_back_change_nothing_else(model):
    renamed = Model(model.to_graph().renamed({}, prefix="p."))
    assert renamed.unroll(3).variables.names == [
        "p." + name for name in model.unroll(3).variables.names
    ]
    names = {name: "p." + name for name in model.variables.names}
    pgm.verify.assert_equivalent(model, renamed, names=names, steps=3)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Graph([MOVE]), "needs a start"),
        (lambda: Graph([BEGIN], initial=[BEGIN]), "never apply"),
        (lambda: Graph([MOVE], initial=[BEGIN, BEGIN]), "two conditionals"),
        (lambda: Graph([MOVE], initial=[Z]), "no start"),
        (lambda: Graph([BEGIN], initial=[pgm.stationary(Z)]), "stationary"),
        (lambda: conditional(Z.prev, Table()), "earlier value"),
        (
            lambda: Graph([conditional(Discrete("k", 2, constant=True), Table(), switch=[Z])]),
            "constant",
        ),
        (lambda: Graph([MOVE], initial=[BEGIN]).unroll(0), "at least 1"),
    ],
)
def test_bad_slices(build, words):
    with pytest.raises(pgm.PgmError, match=words):
        build()
