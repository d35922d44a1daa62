import numpy as np
import pytest
from pytest import approx

import pgm


class Normal(pgm.Family):
    """Nothing but a density."""

    def __init__(self, centre=None, spread=None):
        super().__init__(centre=centre, spread=spread)

    def shapes(self, signature):
        return {"centre": pgm.Shape((1,)), "spread": pgm.Shape((1,), "nonnegative")}

    def log_prob(self, params, y, x):
        z = (y[:, 0] - params["centre"]) / params["spread"]
        return -0.5 * z**2 - np.log(params["spread"])


@pytest.mark.parametrize("unit, origin", [(1, 0), (1e-8, 0), (1e8, 0), (1, 1e6)])
def test_a_density_alone_gives_standard_errors_in_any_units(unit, origin):
    y = np.random.default_rng(0).normal(size=200)
    y = (y - y.mean()) * unit + origin
    graph = pgm.Graph([pgm.conditional(pgm.Real("y"), Normal(origin + unit, 2 * unit))])
    model = pgm.em(graph, {"y": y}).model
    assert model.parameters["y.spread"] == approx(y.std(), rel=1e-4, abs=0)
    errors = pgm.learn.laplace(pgm.learn.Objective(model, {"y": y})).standard_errors
    assert errors["y.centre"] == approx(y.std() / np.sqrt(200), rel=1e-3, abs=0)
    assert errors["y.spread"] == approx(y.std() / np.sqrt(400), rel=1e-3, abs=0)
