"""The families of a linear predictor, and the nonlinear Gaussian, against SciPy's densities."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import pgm

U = pgm.Input("u")
CASES = {
    "student": (
        pgm.Real("y"),
        pgm.StudentT,
        {"bias": 1.0, "weights": 0.5, "scale": 2.0, "df": 6.0},
        lambda y, u: stats.t.logpdf(y, 6, 1 + u / 2, 2),
    ),
    "negative binomial": (
        pgm.Count("y"),
        pgm.NegativeBinomial,
        {"bias": 1.0, "weights": 0.5, "dispersion": 0.25},
        lambda y, u: stats.nbinom.logpmf(y, 4, 4 / (4 + np.exp(1 + u / 2))),
    ),
    "binomial": (
        pgm.Count("y"),
        lambda **given: pgm.Binomial(7, **given),
        {"bias": 1.0, "weights": 0.5},
        lambda y, u: stats.binom.logpmf(y, 7, expit(1 + u / 2)),
    ),
    "ordered": (
        pgm.Discrete("y", 4),
        pgm.OrderedLogit,
        {"bias": 1.0, "weights": 0.5, "gaps": [1.0, 0.5]},
        lambda y, u: np.log(
            np.diff(expit(np.array([-np.inf, 0, 1, 1.5, np.inf]) - 1 - u[:, None] / 2))[
                np.arange(len(u)), y.astype(int)
            ]
        ),
    ),
    "nonlinear": (
        pgm.Real("y"),
        lambda a=0.5, **given: pgm.NonlinearGaussian(lambda x, a: a * np.sin(x), a=a, **given),
        {"a": 2.0, "variance": 0.25},
        lambda y, u: stats.norm.logpdf(y, 2 * np.sin(u), 0.5),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_density_gradient_and_fit(name, tmp_path):
    child, family, values, reference = CASES[name]
    model = pgm.Model(pgm.Graph([pgm.conditional(child, family(**values), inputs=[U])]))
    data = pgm.sample(model, given={"u": np.linspace(-3, 3, 3000)}, rng=0)
    logs = pgm.JunctionTree(model).log_likelihoods(data)
    np.testing.assert_allclose(logs, reference(data["y"], data["u"]), atol=1e-10)
    objective = pgm.learn.Objective(model, data)
    at = objective.vector + 0.1
    slopes = [
        (objective.value(at + h) - objective.value(at - h)) / 2e-5 for h in 1e-5 * np.eye(len(at))
    ]
    np.testing.assert_allclose(objective.gradient(at), slopes, rtol=1e-5, atol=1e-4)
    fit = pgm.em(pgm.Graph([pgm.conditional(child, family(), inputs=[U])]), data, rng=0)
    assert logs.sum() < fit.log_likelihood < logs.sum() + 8
    if name != "nonlinear":
        pgm.write(model, tmp_path / "m.pgm")
        assert (pgm.JunctionTree(pgm.read(tmp_path / "m.pgm")).log_likelihoods(data) == logs).all()


def test_trials_are_read_from_each_row():
    model = pgm.Model(pgm.Graph([pgm.conditional(pgm.Count("y"), pgm.Binomial(U, 0.3))]))
    y, trials = np.array([0, 2, 5, 4]), np.array([0, 3, 9, 3])
    logs = pgm.JunctionTree(model).log_likelihoods({"y": y, "u": trials})
    np.testing.assert_allclose(logs, stats.binom.logpmf(y, trials, expit(0.3)))
