"""The kernel for wholly free regressions, and the cases that it leaves to more careful code."""

import numpy as np
import pytest

import pgm
from pgm.kernels import m_steps


@pytest.mark.parametrize("structure", ["full", "diag"])
@pytest.mark.parametrize("mean", [None, [0.5, -1.0]])
@pytest.mark.parametrize(("overlap", "is_plain"), [(0.5, True), (1 - 1e-4, False)])
def test_one_update_is_least_squares(structure, mean, overlap, is_plain, monkeypatch):
    results, kernel = [], m_steps.least_squares
    monkeypatch.setattr(
        m_steps, "least_squares", lambda *a: results.append(kernel(*a)) or results[-1]
    )
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3)) * (1 - overlap) + rng.normal(2, 1, size=(30, 1)) * overlap
    y = x @ rng.normal(size=(3, 2)) + rng.normal(size=(30, 2))
    given = pgm.Parameter(mean, frozen=mean is not None)
    family = pgm.LinearGaussian(given, structure=structure)
    graph = pgm.Graph([pgm.conditional(pgm.Real("y", 2), family, inputs=[pgm.Input("x", 3)])])
    found = pgm.em(graph, {"x": x, "y": y}, max_iter=1, tol=0, rng=0).model.parameters
    assert results == [is_plain]
    design, target = (np.column_stack([x, np.ones(30)]), y) if mean is None else (x, y - mean)
    solution = np.linalg.lstsq(design, target)[0]
    residuals = target - design @ solution
    noise = residuals.T @ residuals / 30
    np.testing.assert_allclose(found["y.weights"], solution[:3].T, rtol=1e-6)
    np.testing.assert_allclose(found["y.mean"], mean or solution[3], rtol=1e-6)
    np.testing.assert_allclose(
        found["y.covariance"], noise if structure == "full" else np.diag(noise), rtol=1e-6
    )
