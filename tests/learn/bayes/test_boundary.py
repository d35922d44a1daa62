"""Posteriors whose mode is on a boundary, against closed forms and quadrature."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp

import pgm
import pgm_models
from pgm import learn

pytestmark = pytest.mark.filterwarnings("ignore:The variance")


def fitted(factors, rows):
    return learn.Objective(pgm.em(pgm.Graph(factors), rows, rng=0).model, rows)


def flat(prior):
    return pgm.Parameter(prior=prior)


def table():
    factor = pgm.conditional(pgm.Discrete("a", 3), pgm.Table(flat(pgm.Dirichlet(1))))
    truth = stats.dirichlet([5, 2, 1])
    evidence = gammaln([5, 2, 1, 3]).sum() - gammaln(8)
    objective = fitted([factor], {"a": [0, 0, 0, 0, 1]})
    return objective, "a.probabilities", truth.mean(), truth.var() ** 0.5, evidence


def rate():
    factor = pgm.conditional(pgm.Count("n"), pgm.Poisson(flat(pgm.Gamma(1, 2))))
    objective = fitted([factor], {"n": [0] * 8})
    return objective, objective.packing.keys[0], 0.1, 0.1, np.log(2 / 10)


def strength(on):
    cause, effect = pgm.Discrete("c", 2), pgm.Discrete("e", 2)
    family = pgm.NoisyOr(pgm.Parameter([float(on)]), pgm.Parameter(0.0, frozen=True))
    model = pgm.Model(pgm.Graph([pgm.conditional(effect, family, inputs=[cause])]))
    truth = stats.beta(1 + 12 * on, 13 - 12 * on)
    objective = learn.Objective(model, {"c": [1] * 12, "e": [on] * 12})
    return objective, "e.strengths", truth.mean(), truth.std(), betaln(1, 13)


def variance(start):
    """The data vary less than the known noise alone would make them."""
    x, y, known = pgm.Real("x"), pgm.Real("y"), lambda v: pgm.Parameter(v, frozen=True)
    factors = [
        pgm.conditional(x, pgm.LinearGaussian(known(0), covariance=start)),
        pgm.conditional(y, pgm.LinearGaussian(known(0), known(1), known(1)), inputs=[x]),
    ]
    values, grid = np.tile([-0.6, 0.6], 20), np.arange(0.0005, 10, 0.001)
    logs = stats.norm.logpdf(values[:, None], 0, np.sqrt(1 + grid)).sum(axis=0)
    shares = np.exp(logs - logsumexp(logs))
    mean, objective = shares @ grid, learn.Objective(pgm.Model(pgm.Graph(factors)), {"y": values})
    sd = np.sqrt(shares @ (grid - mean) ** 2)
    return objective, "x.covariance", mean, sd, logsumexp(logs) + np.log(0.001)


CASES = {
    "table": table,
    "rate": rate,
    "strength 0": lambda: strength(0),
    "strength 1": lambda: strength(1),
    "variance 0": lambda: variance(0.0),
    "variance 1e-8": lambda: variance(1e-8),
}


@pytest.mark.parametrize("case", CASES)
def test_laplace_spreads_from_an_edge(case):
    objective, key, _, sd, evidence = CASES[case]()
    posterior = learn.laplace(objective)
    assert posterior.log_evidence == approx(evidence, abs=0.1)
    assert posterior.standard_errors[key].ravel() == approx(np.ravel(sd), rel=0.2)


@pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")
@pytest.mark.parametrize("case", ["table", "rate", "strength 1", "variance 1e-8"])
def test_sampling_leaves_an_edge(case):
    objective, key, mean, sd, _ = CASES[case]()
    draws = learn.hamiltonian(objective, draws=400, burn_in=80, chains=1, steps=4, rng=0)[key]
    assert (np.abs(draws.reshape(400, -1).mean(axis=0) - mean) < 0.25 * sd).all()
    assert draws.reshape(400, -1).std(axis=0) == approx(np.ravel(sd), rel=0.3)


def test_a_structural_zero_stays():
    given = pgm.Parameter(zeros=[False, False, False, True])
    objective = fitted([pgm.conditional(pgm.Discrete("a", 4), pgm.Table(given))], {"a": [0, 1]})
    errors = learn.laplace(objective).standard_errors["a.probabilities"]
    assert errors[2] > 0.1
    assert errors[3] == 0


@pytest.mark.parametrize("method", [learn.laplace, learn.hamiltonian])
def test_an_improper_posterior_is_refused(method):
    family = pgm.LinearGaussian(pgm.Parameter(2.0, frozen=True))
    objective = fitted([pgm.conditional(pgm.Real("y"), family)], {"y": [2.0] * 6})
    with pytest.raises(pgm.UnsupportedError, match=r"y\.covariance.*improper"):
        method(objective)


def test_an_edge_is_the_same_in_any_units():
    rng = np.random.default_rng(0)
    factor, first, second = rng.normal(size=(3, 60))
    rows, found = factor[:, None] + np.c_[0 * first, first, second - 0.3 * first], []
    for unit in (1.0, 1e-6, 1e5):
        model = pgm_models.FactorAnalysis(1, random_state=0).fit(unit * rows).model_
        posterior = learn.laplace(learn.Objective(model, {"y": unit * rows}))
        found.append(posterior.standard_errors["y.covariance"] / unit**2)
    assert found[0][0] > 0.02
    assert np.array(found) == approx(np.array([found[0]] * 3), rel=0.01)
