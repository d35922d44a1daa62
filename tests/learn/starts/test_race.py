"""Default starts find the best maximum, however the states are numbered and the data laid out."""

from itertools import permutations

import numpy as np
import pytest
from pytest import approx

import pgm
import pgm_models
from pgm import LinearGaussian, Parameter, Plate, Table, conditional
from pgm.learn.em.problem import Problem

RNG = np.random.default_rng(0)
THREE = RNG.normal(np.repeat([0, 6, 12], [60, 30, 10]))


def test_known_weights_take_the_clusters_of_their_sizes():
    for weights in permutations([0.6, 0.3, 0.1]):
        graph = pgm_models.gaussian_mixture(3, 1, weights=Parameter(weights, frozen=True))
        means = pgm.em(graph, {"y": THREE}, n_init=1, rng=0).model.parameters["y.mean"].ravel()
        assert np.argsort(means).tolist() == np.argsort(weights)[::-1].tolist()


def test_a_start_does_not_depend_on_the_units_of_the_columns():
    y, units = np.column_stack([THREE, RNG.normal(size=100)]), np.array([1e-3, 1e4])
    graph = pgm_models.gaussian_mixture(3, 2)
    plain, scaled = (pgm.learn.initialize(graph, {"y": v}, rng=0) for v in (y, y * units))
    assert scaled.parameters["y.mean"] / units == approx(plain.parameters["y.mean"])


@pytest.mark.parametrize("seed", range(3))
def test_regimes_that_differ_only_in_spread(seed):
    spread = np.tile(np.repeat([1.0, 2.5], 40), 3)
    y = {"y": np.random.default_rng(1).normal(0, spread)}
    table = pgm.em(pgm_models.gaussian_hmm(2, 1), y, rng=seed).model.parameters["z.probabilities"]
    assert np.diag(table).min() > 0.9


@pytest.mark.parametrize("unit", [1, 1e-7])
def test_a_plates_members_are_as_rows(unit):
    y = np.where(np.arange(100) % 17, unit * THREE, np.nan)
    z, members = Plate(pgm.Discrete("z", 3), 100), Plate(pgm.Real("y"), 100)
    factors = [
        conditional(z, Table(), shared=True),
        conditional(members, LinearGaussian(), switch=[z], shared=True),
    ]
    by_rows = pgm.em(pgm_models.gaussian_mixture(3, 1), {"y": y}, rng=0)
    as_plate = pgm.em(pgm.Graph(factors), {"y": y[None]}, rng=0)
    assert as_plate.log_likelihood == approx(by_rows.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("within, between", [(0.6, 0.1), (0.1, 0.6)])
def test_a_block_model_starts_from_its_edges(within, between):
    (i, j), block = np.triu_indices(40, 1), np.arange(40) % 2
    edges = RNG.random(len(i)) < np.where(block[i] == block[j], within, between)
    z, e = Plate(pgm.Discrete("z", 2), 40), Plate(pgm.Discrete("e", 2), len(i))
    factors = [
        conditional(z, Table(), shared=True),
        conditional(e, pgm.Bernoulli(), switch=[z[i], z[j]], shared=True),
    ]
    start = pgm.learn.initialize(pgm.Graph(factors), {"e": 1 * edges[None]}, rng=0)
    expected = np.array([[within, between], [between, within]])
    assert start.parameters["e.probability"][..., 0] == approx(expected, abs=0.13)


def test_a_set_that_no_row_reaches_is_neutral_and_listed():
    a, b, y = pgm.Discrete("a", ["u", "v", "w"]), pgm.Discrete("b", 3), pgm.Real("y")
    factors = [conditional(b, Table(), switch=[a]), conditional(y, LinearGaussian(), switch=[a])]
    rows = {"a": ["u", "u", "v", "v"], "b": [0, 1, 2, 2], "y": [0.0, 2.0, 4.0, 6.0]}
    fit = pgm.em(pgm.Graph(factors), rows)
    assert fit.model.parameters["b.probabilities"][2] == approx([1 / 3] * 3)
    assert fit.model.parameters["y.mean"].ravel() == approx([1, 5, 3])
    assert "'b.probabilities' for a=w" in fit.unreached
    assert "a=w" in str(fit)


def test_ctrl_c_during_the_race_keeps_the_leader(monkeypatch):
    start = Problem.start

    def press(problem, variant, *rest):
        if variant == 2:
            raise KeyboardInterrupt
        return start(problem, variant, *rest)

    monkeypatch.setattr(Problem, "start", press)
    with pytest.raises(pgm.learn.Interrupted) as caught:
        pgm.em(pgm_models.gaussian_mixture(3, 1), {"y": THREE}, rng=0)
    fit = caught.value.fit
    assert fit.n_iter > 0
    assert pgm.JunctionTree(fit.model).log_likelihoods({"y": THREE}).sum() == approx(
        fit.history[-1]
    )
