"""Answers from draws are within their stated error, or say that they cannot be."""

import numpy as np
import pytest

import pgm


def counts(**where):
    level = pgm.Real("level", **where)
    link = pgm.GLM("poisson", weights=1.0, bias=0.0)
    prior = pgm.conditional(level, pgm.LinearGaussian(0.0, None, 1.0))
    return pgm.Model(pgm.Graph([prior, pgm.conditional(pgm.Count("y"), link, inputs=[level])]))


def table(groups):
    return {"g": np.arange(groups).repeat(2), "y": np.resize([0, 1, 2, 3, 1, 1], 2 * groups)}


@pytest.mark.parametrize("engine", [pgm.ParticleFilter, pgm.GaussianApproximation])
def test_the_means_of_groups_are_within_their_stated_error(engine):
    rows, grid = table(3), np.linspace(-8, 8, 801)
    weights = np.exp(
        np.bincount(rows["g"], rows["y"])[:, None] * grid - 2 * np.exp(grid) - grid**2 / 2
    )
    weights /= weights.sum(axis=1, keepdims=True)
    mean = weights @ grid
    sd = np.sqrt(weights @ grid**2 - mean**2)
    found = engine(counts(per="g"), rng=0).query_cases(rows)
    assert np.abs((found["level"].mean[::2, 0] - mean) / sd).max() < 3 * found.mean_error < 0.3


def test_particles_refuse_a_table_of_more_groups_than_they_can_suit():
    with pytest.raises(pgm.UnsupportedError, match=r"all groups of a table.*pgm\.engine"):
        pgm.ParticleFilter(counts(per="g"), rng=0).query_cases(table(9))


def test_resampling_does_not_hide_that_a_constant_has_few_values_left():
    engine = pgm.ParticleFilter(counts(constant=True), rng=0)
    with pytest.warns(pgm.ConvergenceWarning, match="degenerated"):
        found = engine.filter_sequence({"y": [4] * 60})
    assert found.mean_error > 0.1 and not found.converged


def test_a_fit_by_importance_sampling_ends_in_noise():
    x, rows = pgm.Real("x", 7), np.random.default_rng(0).poisson(3.0, 4)
    link = pgm.GLM("poisson", weights=pgm.Parameter(np.full((1, 7), 0.1), frozen=True), bias=0.0)
    fixed = pgm.LinearGaussian(
        pgm.Parameter(0.0, frozen=True), None, pgm.Parameter(1.0, frozen=True)
    )
    graph = pgm.Graph(
        [pgm.conditional(x, fixed), pgm.conditional(pgm.Count("y"), link, inputs=[x])]
    )
    fit = pgm.em(graph, {"y": rows}, rng=0)
    assert "effective draws" in fit.kind and fit.stop_reason == "noise" and not fit.converged
    # The mean count is exp(bias + 0.07 / 2).
    assert fit.model.parameters["y.bias"] == pytest.approx(np.log(rows.mean()) - 0.035, abs=0.03)
    again = pgm.learn.optimize(pgm.learn.Objective(fit.model, {"y": rows}))
    assert again.stop_reason == "noise" and not again.converged


class Waiting(pgm.Family):
    """A unit exponential."""

    def shapes(self, signature):
        return {}

    def log_prob(self, params, y, x):
        return np.where(y < 0, -np.inf, -y).sum(axis=1)

    def sample(self, params, x, rng):
        return rng.exponential(size=(len(x), 1))


def test_no_gaussian_stands_for_a_mode_at_the_edge_of_the_support():
    x = pgm.Real("x")
    for weight in np.linspace(0.1, 3, 60):
        view = pgm.NegativeBinomial(14.0, weight, dispersion=1.0)
        factors = [pgm.conditional(x, Waiting()), pgm.conditional(pgm.Count("y"), view, inputs=[x])]
        engine = pgm.GaussianApproximation(pgm.Model(pgm.Graph(factors)), rng=0)
        with pytest.raises(pgm.UnsupportedError, match="no smooth"):
            engine.query({"y": 527_019})
