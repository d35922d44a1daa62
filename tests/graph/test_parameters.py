import pickle
from pathlib import Path

import numpy as np
import pytest

import pgm
from pgm import Discrete, Graph, LinearGaussian, Model, Parameter, Real, Table, conditional

A, B, C, Y = Discrete("a", ["x", "y"]), Discrete("b", 2), Discrete("c", 3), Real("y")
ROWS = [[0.9, 0.1], [0.2, 0.8]]


def test_a_model_cannot_be_changed_from_outside():
    values = np.array([0.5, 0.5])
    model = Model(Graph([conditional(A, Table(values))]))
    values[0] = 9
    changed = model.with_parameters({"a.probabilities": [0.1, 0.9]})
    assert model.parameters["a.probabilities"].tolist() == [0.5, 0.5]
    assert changed.parameters["a.probabilities"].tolist() == [0.1, 0.9]
    assert pickle.loads(pickle.dumps(changed)).parameters["a.probabilities"].tolist() == [0.1, 0.9]
    with pytest.raises(ValueError, match="read-only"):
        model.parameters["a.probabilities"][0] = 1


def test_equal_keys_are_one_block():
    first = conditional(A, Table(Parameter([0.3, 0.7], key="coin")))
    model = Model(Graph([first, conditional(B, Table(Parameter(key="coin")))]))
    assert list(model.parameters) == ["coin"]
    assert np.exp(model.log_table(1)[0]) == pytest.approx([0.3, 0.7])


def test_each_block_chooses_its_switches():
    family = LinearGaussian(Parameter([1.0, 2.0, 3.0], by=[C]), None, Parameter(4.0, by=[]))
    sets = Model(Graph([conditional(Y, family, switch=[A, C])])).sets(0)
    assert sets["mean"].ravel().tolist() == [1, 2, 3, 1, 2, 3]
    assert sets["covariance"].ravel().tolist() == [4] * 6


def test_structural_zeros_are_frozen_and_leave_the_rest_unset():
    block = Graph([conditional(C, Table(Parameter(zeros=[0, 1, 0])))]).blocks["c.probabilities"]
    assert block.frozen.tolist() == [False, True, False]
    assert not block.is_set


def test_guarded_factors_share_a_child():
    model = Model(
        Graph(
            [
                conditional(B, Table([0.5, 0.5]), when={C: "0"}),
                conditional(B, Table(ROWS), switch=[A], when={C: ["1", "2"]}),
            ]
        )
    )
    assert model.parameters["b#2.probabilities"].shape == (2, 2)
    table = np.exp(model.log_table(0)[0][:, None] + model.log_table(1)[0])
    np.testing.assert_allclose(table, [np.full((2, 2), 0.5), ROWS, ROWS])


def test_a_discrete_regressor_has_an_indicator_for_each_state_but_the_first():
    factor = conditional(Y, LinearGaussian(), inputs=[C, pgm.Input("u")])
    design = factor.design([np.array([0, 2]), np.array([[5.0], [6.0]])], 2)
    assert design.tolist() == [[0, 0, 5], [0, 1, 6]]


def test_renaming_embeds_a_template_twice_with_its_own_keys():
    template = Graph([conditional(B, Table(ROWS), switch=[A])])
    both = Graph([template.renamed({"a": "a"}, prefix=side) for side in ("left.", "right.")])
    assert sorted(both.variables.names) == ["a", "left.b", "right.b"]
    assert list(both.blocks) == ["left.b.probabilities", "right.b.probabilities"]
    with pytest.raises(pgm.UnknownNameError, match="'q'"):
        template.renamed({"q": "r"})


@pytest.mark.parametrize(
    ("factors", "words"),
    [
        (
            lambda: [
                conditional(A, Table(ROWS), switch=[B]),
                conditional(B, Table(ROWS), switch=[A]),
            ],
            "cycle: . -> . -> .",
        ),
        (lambda: [conditional(A, Table([0.5, 0.5]))] * 2, "two conditionals"),
        (lambda: [conditional(A, Table([0.5, 0.5]), when={C: "0"})], "no conditional for some"),
        (lambda: [conditional(B, Table([[0.5, 0.5], [0.5, 0.4]]), switch=[A])], "0.9 for a=y"),
        (lambda: [conditional(A, Table([1.5, -0.5]))], "negative"),
        (lambda: [conditional(A, Table([np.nan, 1.0]))], "NaN"),
        (lambda: [conditional(C, Table(ROWS), switch=[A])], r"needs \(2, 3\)"),
        (lambda: [conditional(B, Table([0.5, 0.5]), switch=[A])], r"needs \(2, 2\)"),
        (lambda: [conditional(B, Table([[1.0], [0.5, 0.5]]), switch=[A])], "rectangular"),
        (lambda: [conditional(A, Table())], "no value"),
        (lambda: [conditional(A, Table(Parameter(frozen=True)))], "frozen"),
        (lambda: [conditional(A, Table(Parameter([0.5, 0.5], zeros=[1, 0])))], "not zero"),
        (lambda: [conditional(A, Table(Parameter([0.4, 0.6], index=[0, 0])))], "tied"),
        (lambda: [conditional(v, Table(Parameter(key="k"))) for v in (A, C)], "ties"),
        (
            lambda: [
                conditional(v, Table(Parameter(row, key="k")))
                for v, row in zip((A, B), ROWS, strict=True)
            ],
            "different settings",
        ),
        (lambda: [conditional(A, Table(Parameter(by=[C])))], "not a switch"),
        (lambda: [conditional(A, Table(), switch=[Y])], "not discrete"),
        (lambda: [conditional(A, Table(), inputs=[B])], "no regressors"),
        (lambda: [conditional(A, [0.5, 0.5])], "family"),
        (lambda: [conditional(Y, Table())], "Discrete"),
        (lambda: [conditional(pgm.Input("u"), LinearGaussian())], "Input"),
        (
            lambda: [conditional(Real("y", 2), LinearGaussian([0, 0], None, [[1, 2], [2, 1]]))],
            "semi-definite",
        ),
        (
            lambda: [conditional(Real("y", 2), LinearGaussian([0, 0], None, [[1, 0.5], [0, 1]]))],
            "symmetric",
        ),
        (lambda: [pgm.potential([A, A])], "twice"),
        (lambda: [pgm.potential([Y])], "discrete"),
        (lambda: [pgm.potential(["a"])], "not a variable"),
        (lambda: [pgm.potential([A], Table())], "conditional family"),
        (lambda: [A], "not a factor"),
    ],
)
def test_bad_models(factors, words):
    with pytest.raises(pgm.ModelError, match=words):
        Model(Graph(factors()))


def test_an_unknown_key_offers_the_nearest():
    with pytest.raises(pgm.UnknownNameError, match=r"Did you mean 'a\.probabilities'"):
        Model(Graph([conditional(A, Table())]), {"a.probability": [0.5, 0.5]})


def test_a_model_that_the_first_release_pickled_answers_and_learns():
    old = pickle.loads(Path(__file__).with_name("first_release.pickle").read_bytes())
    z = Discrete("z", ["low", "high"])
    moves = Table(Parameter([[0.9, 0.1], [0.3, 0.7]], prior=pgm.Dirichlet(2)))
    factors = [
        conditional(z, moves, switch=[z.prev]),
        conditional(Y, LinearGaussian([0.0, 2.0], covariance=1.0), switch=[z]),
    ]
    new, data = Model(Graph(factors, initial=[pgm.stationary(z)])), {"y": [0.1, 2.2, 1.4, -1, 3]}
    assert old.graph.name == "regimes"
    ours, theirs = (pgm.em(model, data, max_iter=1, tol=0).history for model in (old, new))
    assert ours == pytest.approx(theirs, rel=1e-12)


def test_a_scalar_block_is_learned_by_differences():
    class Shifted(pgm.Family):
        def shapes(self, signature):
            return {"centre": pgm.Shape(())}

        def log_prob(self, params, y, x):
            return -0.5 * (y[:, 0] - params["centre"]) ** 2

    data = {"y": [1.0, 2.0, 6.0]}
    fit = pgm.em(Graph([conditional(Y, Shifted(centre=0.0))]), data, rng=0)
    assert fit.model.parameters["y.centre"] == pytest.approx(3, abs=1e-3)
    with pytest.raises(pgm.UnsupportedError, match="starting values"):
        pgm.em(Graph([conditional(Y, Shifted())]), data, rng=0)
