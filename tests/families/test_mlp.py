import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm
from gradient_support import OUTPUTS, differences, flat, random_problem, unflat

pytestmark = pytest.mark.filterwarnings("error")


def random_network(seed):
    rng = np.random.default_rng(seed)
    distribution, link = OUTPUTS[seed % len(OUTPUTS)]
    family = pgm.MLP(
        rng.integers(1, 5, rng.integers(0, 4)).tolist(),
        distribution,
        link,
        activation=str(rng.choice(["tanh", "logistic", "relu", "identity"])),
        heteroscedastic=distribution in ("gaussian", "gamma") and rng.random() < 0.5,
    )
    return family, *random_problem(family, rng, rows=12)


@pytest.mark.parametrize("seed", range(39))
def test_derivatives_equal_finite_differences(seed):
    family, _, params, y, x, weights = random_network(seed)
    point = flat(params, params)

    def value(at):
        return weights @ family.log_prob(unflat(at, params), y, x)

    def gradient(at):
        return flat(family.gradient(unflat(at, params), y, x, weights), params)

    assert family.value_and_gradient(params, y, x, weights)[0] == pytest.approx(value(point))
    assert_allclose(gradient(point), differences(value, point), rtol=1e-6, atol=1e-6)
    hessian = [
        flat(family.hessian_vector(params, unflat(unit, params), y, x, weights), params)
        for unit in np.eye(len(point))
    ]
    assert_allclose(hessian, differences(gradient, point), rtol=1e-6, atol=1e-6)
    jacobian = family.jacobian(params, x)
    joined = np.concatenate([jacobian[k].reshape(12, -1, params[k].size) for k in params], axis=2)
    expected = differences(lambda at: family.predictor(unflat(at, params), x), point)
    assert_allclose(joined, expected, atol=1e-7)
    by_input = differences(lambda shift: family.predictor(params, x + shift), np.zeros(3))
    assert_allclose(family.input_jacobian(params, x), by_input, atol=1e-7)


def test_outer_product_is_the_expected_square_of_the_score():
    family = pgm.MLP((3, 2), "softmax")
    _, params, _, x, weights = random_problem(family, np.random.default_rng(0), rows=5)
    expected = 0
    for row, state in np.ndindex(5, 3):
        case = np.array([state]), x[row : row + 1]
        score = flat(family.gradient(params, *case, np.ones(1)), params)
        expected += weights[row] * np.exp(family.log_prob(params, *case)) * np.outer(score, score)
    assert_allclose(family.fisher(params, x, weights), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(13))
def test_a_start_is_finite_whatever_the_units_of_the_inputs(seed):
    family, signature, _, y, x, weights = random_network(seed)
    x = x * [1e6, 1e-6, 0] + 5
    start = family.init(signature, y, x, weights, np.random.default_rng(seed))
    assert {k: v.shape for k, v in start.items()} == {
        k: v.shape for k, v in family.shapes(signature).items()
    }
    assert family.log_prob(start, y, x).mean() > -10


def test_fixed_scaling_of_the_inputs_is_saved_and_differentiated(tmp_path):
    plain = pgm.MLP((3,), "softmax")
    signature, params, y, x, _ = random_problem(plain, np.random.default_rng(1))
    scaled = pgm.MLP((3,), "softmax", center=[1, 2, 3], scale=[2, 4, 8], **params)
    factor = pgm.conditional(signature.child, scaled, inputs=signature.inputs)
    pgm.write(pgm.Model(pgm.Graph([factor])), tmp_path / "network.pgm")
    family, raw = (
        pgm.read(tmp_path / "network.pgm").graph.factors[0].family,
        x * [2, 4, 8] + [1, 2, 3],
    )
    assert_allclose(family.log_prob(params, y, raw), plain.log_prob(params, y, x))
    assert_allclose(family.input_jacobian(params, raw) * [2, 4, 8], plain.input_jacobian(params, x))
