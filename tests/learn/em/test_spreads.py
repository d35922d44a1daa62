"""The variance floor of families that have no closed form."""

import numpy as np
import pytest
from scipy import stats

import pgm

Z, Y = pgm.Discrete("z", 2), pgm.Real("y")


def mixture(family):
    return pgm.Graph([pgm.conditional(Z, pgm.Table()), pgm.conditional(Y, family, switch=[Z])])


def test_a_spike_on_a_few_rows_does_not_win_the_race():
    rng = np.random.default_rng(1)
    frame = {"y": np.round(np.r_[rng.standard_t(4, 25), 5 + rng.standard_t(4, 15)], 1)}
    fit, plain = (pgm.em(mixture(own), frame, rng=0) for own in (pgm.GLM(), pgm.LinearGaussian()))
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_point_mass_stops_at_the_floor_and_the_rest_is_fitted(in_chunks):
    rest = 20 + np.random.default_rng(0).standard_t(4, 40)
    frame = {"y": np.r_[np.zeros(30), rest], "z": np.repeat([0, 1], [30, 40])}
    graph = mixture(pgm.StudentT(df=pgm.Parameter(4.0, frozen=True)))
    with pytest.warns(pgm.PgmWarning, match="'y.scale' for z=0 is at its floor"):
        fit = pgm.em(graph, (lambda: [frame]) if in_chunks else frame, variance_floor={"y": 1e-4})
    _, centre, scale = stats.t.fit(rest, fdf=4)
    assert fit.model.parameters["y.scale"].ravel() == pytest.approx([1e-2, scale], rel=1e-3)
    assert fit.model.parameters["y.bias"][1] == pytest.approx(centre, abs=1e-3)
