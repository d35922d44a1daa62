"""EM says when the data leave a regression undetermined."""

import warnings

import numpy as np
import pytest

import pgm
from pgm_models import glm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
NOISY = X[:, 0] + RNG.normal(size=200)


def test_separable_classes_are_named():
    with pytest.warns(pgm.PgmWarning, match=r"\by\b.*separable"):
        fit = pgm.em(glm(3, "bernoulli"), {"x": X, "y": (X[:, 0] > 0) * 1}, rng=0)
    assert all(np.isfinite(value).all() for value in fit.model.parameters.values())


def test_only_the_separable_branch_is_named():
    side, x, y = pgm.Discrete("side", ["left", "right"]), pgm.Input("x", 3), pgm.Discrete("y", 2)
    graph = pgm.Graph(
        [
            pgm.conditional(side, pgm.Table()),
            pgm.conditional(y, pgm.Softmax(), switch=[side], inputs=[x]),
        ]
    )
    sides = np.arange(200) % 2
    frame = {
        "side": np.array(side.states)[sides],
        "x": X,
        "y": (np.where(sides, X[:, 0], NOISY) > 0) * 1,
    }
    with pytest.warns(pgm.PgmWarning, match=r"side=right, .*separable.*prior\.$"):
        pgm.em(graph, frame, rng=0)


@pytest.mark.parametrize("distribution", ["gaussian", "bernoulli", "poisson"])
def test_collinear_regressors_are_named_and_sound_ones_are_not(distribution):
    y = NOISY if distribution == "gaussian" else (NOISY > 0) * 1
    with pytest.warns(pgm.PgmWarning, match=r"regressors \[0, 2\] are collinear"):
        pgm.em(glm(3, distribution), {"x": X[:, [0, 1, 0]], "y": y}, rng=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pgm.em(glm(3, distribution), {"x": X, "y": y}, rng=0)
