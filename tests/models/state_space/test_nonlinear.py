"""The templates whose hidden reals have no exact integral are fitted by plain `pgm.em`."""

import numpy as np
import pytest

import pgm
import pgm_models as models

CASES = {
    "rasch": (
        lambda **k: models.item_response(6, parameters=1, **k),
        {"intercepts": np.linspace(-1, 1, 6)},
        "item",
    ),
    "graded": (
        lambda **k: models.item_response(4, 3, **k),
        {"intercepts": 0.5, "slopes": [1, 1.5, 2, 1], "gaps": 1.5},
        "item",
    ),
    "volatility": (
        models.stochastic_volatility,
        {"level": -9.0, "persistence": 0.8, "variance": 0.5},
        "y",
    ),
    "counts": (models.count_state_space, {"level": 2.0, "persistence": 0.7, "variance": 0.3}, "y"),
}


@pytest.mark.parametrize("name", CASES)
def test_em_ends_a_little_above_the_truth(name, tmp_path):
    template, values, seen = CASES[name]
    truth = pgm.Model(template(**values))
    drawn = pgm.sample(truth, rng=0, **({"steps": 80} if truth.graph.is_slice else {"n": 300}))
    data = {column: own for column, own in drawn.items() if column.startswith(seen)}
    fit = pgm.em(template(), data, rng=0, tol=1e-2)
    assert fit.converged and fit.kind.startswith("approximate")
    gain = fit.log_likelihood - pgm.engine(truth).log_likelihoods(data).sum()
    assert 0 < gain < 3 + fit.n_parameters
    pgm.write(fit.model, tmp_path / "fit.pgm")
    again = pgm.engine(pgm.read(tmp_path / "fit.pgm")).log_likelihoods(data).sum()
    assert again == pytest.approx(fit.log_likelihood, abs=1e-2)
