"""Linear-Gaussian factors on products of grids, and chains whose noise is too fine for them."""

import numpy as np
import pytest
from scipy import stats

import pgm
import pgm_models
from pgm.infer.exact.workspace import Workspace
from pgm.infer.reals.quadrature.gaussian_nodes import gaussian_logs, gaussian_moments
from pgm.infer.reals.quadrature.refinement import QuadraturePass


def test_separate_axes_give_what_the_listed_points_do():
    rng = np.random.default_rng(0)
    sets = rng.integers(3, size=(4, 2, 1, 1))
    shapes = (4, 1, 5, 1), (4, 1, 1, 1), (4, 1, 1, 6), (4, 1, 1, 6)
    entries = [1e4 + rng.normal(size=shape) for shape in shapes]
    roots, weights = rng.normal(size=(4, 2, 3)), rng.random((4, 2, 5, 6))
    mean, slopes, covariance = rng.normal(size=(4, 2)), rng.normal(size=(4, 2, 2)), roots @ roots.mT
    logs = gaussian_logs((mean, slopes, covariance), sets, entries)
    found = gaussian_moments(4, sets, entries, weights)
    numbers, *columns = np.broadcast_arrays(sets, *entries)
    for number in range(3):
        points, own = np.stack(columns, -1)[numbers == number], weights[numbers == number]
        misses = points[:, 2:] - points[:, :2] @ slopes[number].T
        law = stats.multivariate_normal(mean[number], covariance[number])
        assert logs[numbers == number] == pytest.approx(law.logpdf(misses))
        assert found.mean[number] == pytest.approx(own @ points / own.sum(), abs=1e-8)
        scatter = np.cov(points.T, aweights=own, ddof=0) * own.sum()
        assert found.scatter[number] == pytest.approx(scatter)
    assert found.weight[3] == 0 and not found.scatter[3].any()


def test_a_fit_finds_no_false_peak_where_a_chain_has_almost_no_noise():
    series = {"y": np.random.default_rng(0).normal(1.0, 1.0, 8)}
    graph = pgm_models.linear_dynamical_system(
        1, 1, transition=0.9, emission=1, emission_covariance=1, offset=0, start=([0], [[1]])
    )
    nodes = QuadraturePass(graph, pgm.encode(graph, series), Workspace(None))
    for variance in (0.3, 1e-8, 0.2):
        model = pgm.Model(graph, {"x.covariance": variance})
        found, (exact,) = nodes.expectations(model), pgm.JunctionTree(model).log_likelihoods(series)
        if variance < 0.1:
            assert found.doubt and found.log_likelihood < exact
        else:
            assert not found.doubt and found.log_likelihood == pytest.approx(exact, abs=3e-3)
