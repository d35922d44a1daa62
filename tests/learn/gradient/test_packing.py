import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm
from gradient_support import differences, random_problem
from pgm.graph.statistics import Batch, Counts, Rows
from pgm.learn import Packing
from pgm.learn.gradient.generalized_m_step import ascend, expected_gradient
from pgm.learn.gradient.weighted_rows import WeightedRows, merged_batches

P = pgm.Parameter
A, B, Y = pgm.Discrete("a", 3), pgm.Discrete("b", 3), pgm.Real("y", 3)
STICKY = [[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.02, 0.18, 0.8]]
CIRCULANT = [[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]]
COVARIANCE = np.array([[2.0, 0.5, 0.0], [0.5, 2.0, 0.3], [0.0, 0.3, 1.0]])


def table(*arguments, **options):
    return [pgm.conditional(B, pgm.Table(P(*arguments, **options)), switch=[A])], []


def gaussian(**options):
    family = pgm.LinearGaussian(P([0, 1, 1], index=[-1, 0, 0]), None, P(COVARIANCE, **options))
    return [pgm.conditional(Y, family)], []


def autoregression():
    family = pgm.LinearGaussian(np.ones(3), 0.2 * COVARIANCE, COVARIANCE)
    return [pgm.conditional(Y, family, inputs=[Y.prev])], [pgm.stationary(Y)]


CASES = {
    "table": (lambda: table(STICKY), 6),
    "zeros": (lambda: table([[0.5, 0.5, 0], [0, 1, 0], [0.2, 0.3, 0.5]]), 3),
    "frozen": (lambda: table(STICKY, frozen=np.eye(3, dtype=bool)), 3),
    "tied diagonal": (lambda: table(STICKY, index=np.eye(3, dtype=int) - 1), 4),
    "circulant": (lambda: table(CIRCULANT, index=[[0, 1, 2], [2, 0, 1], [1, 2, 0]]), 2),
    "tied in a row": (lambda: table(STICKY, index=[[-1] * 3, [0, -1, 0], [-1] * 3]), 5),
    "covariance": (gaussian, 8),
    "covariance with zeros": (lambda: gaussian(zeros=COVARIANCE == 0), 7),
    "tied variances": (lambda: gaussian(index=np.diag([1, 1, 0]) - 1), 7),
    "weights": (lambda: ([pgm.potential([A], [2.0, 0.0, 3.0])], []), 2),
    "probability": (lambda: ([pgm.conditional(pgm.Discrete("c", 2), pgm.Bernoulli(0.3))], []), 1),
    "stationary table": (
        lambda: ([pgm.conditional(A, pgm.Table(STICKY), switch=[A.prev])], [pgm.stationary(A)]),
        6,
    ),
    "stationary Gaussian": (autoregression, 18),
}


@pytest.mark.parametrize("case", CASES)
def test_coordinates_keep_constraints_and_carry_gradients(case):
    build, size = CASES[case]
    factors, initial = build()
    model = pgm.Model(pgm.Graph(factors, initial=initial))
    packing, rng = Packing(model), np.random.default_rng(0)
    assert packing.size == size == len(packing.names)
    for key, value in packing.unpack(packing.pack(model)).parameters.items():
        assert_allclose(value, model.parameters[key], atol=1e-14)

    point = packing.pack(model) + rng.normal(0, 0.05, size)
    moved = packing.unpack(point)
    assert_allclose(packing.pack(moved), point)
    moved.to_graph()  # refuses broken ties and zeros
    for key, block in model.graph.blocks.items():
        if block.frozen is not None:
            assert_allclose(moved.parameters[key][block.frozen], block.value[block.frozen])

    flows = {key: rng.normal(size=value.shape) for key, value in model.parameters.items()}

    def linear(at):
        return sum(np.vdot(flows[k], value) for k, value in packing.unpack(at).parameters.items())

    assert_allclose(packing.pull_back(moved, flows), differences(linear, point), atol=1e-6)


def test_ties_that_no_transform_keeps_are_refused():
    rows = [[0.2, 0.3, 0.5], [0.2, 0.4, 0.4], [0.1, 0.4, 0.5]]
    factors, _ = table(rows, index=[[0, -1, -1], [0, 1, -1], [-1, 1, -1]])
    with pytest.raises(pgm.UnsupportedError, match="ties rows"):
        Packing(pgm.Model(pgm.Graph(factors)))


def test_wrong_keys_and_vectors_are_named():
    model = pgm.Model(pgm.Graph(table(STICKY)[0]))
    with pytest.raises(pgm.UnknownNameError, match=r"b\.probabilities"):
        Packing(model, ["b.probability"])
    with pytest.raises(pgm.DataError, match="6 free"):
        Packing(model).unpack([1.0])


def test_ascent_reaches_the_closed_form_of_a_tied_table_with_a_prior():
    factors, _ = table(STICKY, index=np.eye(3, dtype=int) - 1, prior=pgm.Dirichlet(2.0))
    counts = np.arange(9.0).reshape(3, 3)
    fitted = ascend(pgm.Model(pgm.Graph(factors)), None, {0: Counts(counts[None])}, 100)
    stay = np.trace(counts + 1) / (counts + 1).sum()
    moves = (counts + 1) * (1 - np.eye(3))
    expected = stay * np.eye(3) + (1 - stay) * moves / moves.sum(axis=1, keepdims=True)
    assert_allclose(fitted.parameters["b.probabilities"], expected, atol=1e-6)


@pytest.mark.parametrize(
    "family", [pgm.MLP(3), pgm.MLP(30, "softmax"), pgm.GLM("gamma", "inverse")]
)
def test_every_ascent_step_is_uphill(family):
    signature, params, y, x, weights = random_problem(family, np.random.default_rng(1))
    graph = pgm.Graph([pgm.conditional(signature.child, family, inputs=signature.inputs)])
    model = pgm.Model(graph, {f"y.{name}": value for name, value in params.items()})
    statistics, values = {0: Rows((Batch(0, y, x, weights),))}, []
    for _ in range(8):
        values.append(WeightedRows(model.graph, statistics).value(model))
        model = ascend(model, None, statistics, 2)
    assert (np.diff(values) >= 0).all() and values[-1] > values[0] + 1


def test_the_batches_of_a_hidden_child_become_soft_targets():
    family, rng = pgm.Softmax(), np.random.default_rng(2)
    signature, params, _, x, _ = random_problem(family, rng)
    factor = pgm.conditional(signature.child, pgm.Softmax(**params), inputs=signature.inputs)
    rows = Rows(tuple(Batch(0, np.full(30, state), x, rng.random(30)) for state in range(3)))
    [merged] = merged_batches(factor, rows)
    assert merged.x is x
    expected = sum(family.gradient(params, *batch[1:])["weights"] for batch in rows.parts)
    gradients = expected_gradient(pgm.Model(pgm.Graph([factor])), {0: rows})
    assert_allclose(gradients["y.weights"], expected)


def test_a_covariance_that_rounds_to_singular_still_has_a_gradient():
    factor = pgm.conditional(pgm.Real("y", 2), pgm.LinearGaussian(0.0, covariance=1.0))
    packing = Packing(pgm.Model(pgm.Graph([factor])), ["y.covariance"])
    model = packing.unpack([0.0, 1.0, np.log(1e-9)])
    # The trace is exp(2 a) + b**2 + exp(2 c).
    assert_allclose(packing.pull_back(model, {"y.covariance": np.eye(2)}), [2, 2, 0], atol=1e-9)
