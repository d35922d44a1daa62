"""Several sets of a GLM updated at once, against each alone."""

import numpy as np
import pytest
from scipy.special import expit

import pgm


@pytest.mark.parametrize("distribution", ["bernoulli", "poisson"])
def test_sets_of_any_kind_end_as_they_would_alone(distribution):
    rng, rows = np.random.default_rng(0), []
    for count in range(30, 36):
        x = rng.normal(size=(count, 2))
        y = 1.0 * (rng.random((count, 1)) < expit(x[:, :1]))
        rows.append((y, x, rng.random(count)))
    rows[1][0][:] = rows[1][1][:, :1] > 0  # Separable.
    rows[2][1][:, 1] = rows[2][1][:, 0]  # Collinear.
    rows[3][1][:] += 1e6
    rows[4][2][:] *= 1e-200
    sets = [
        {"bias": np.array([bias]), "weights": np.zeros((1, 2))} for bias in (0.1,) * 5 + (40.0,)
    ]
    if distribution == "bernoulli":
        rows = [(y[:, 0].astype(int), x, weights) for y, x, weights in rows]
    family = pgm.GLM(distribution)
    for found, params, own in zip(family.updates(sets, rows), sets, rows, strict=True):
        for name, value in family.update(params, *own).items():
            np.testing.assert_allclose(found[name], value, rtol=1e-6, atol=1e-8)
