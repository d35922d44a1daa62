import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm
import pgm_models
from pgm import learn
from pgm.learn.gradient.observed import observed_rows

RNG = np.random.default_rng(0)
X, G, WEIGHTS = RNG.normal(size=(120, 2)), RNG.integers(2, size=120), RNG.uniform(0, 2, 120)
DATA = {
    "x": X,
    "g": G,
    "bit": 1 * (X[:, 0] + RNG.logistic(size=120) > 0),
    "real": X + RNG.normal(size=(120, 2)) * [1, 5],
    "items": RNG.poisson(np.exp(X[:, :1] / 2), (120, 3)),
}
x, g, bit = pgm.Input("x", 2), pgm.Discrete("g", 2), pgm.Discrete("bit", 2)
real, items = pgm.Real("real", 2), pgm.Plate(pgm.Count("items"), 3)
COUNTS = pgm.GLM("poisson")
GRAPHS = {
    "two factors": [
        pgm.conditional(bit, pgm.GLM("bernoulli", "probit"), inputs=[x]),
        pgm.conditional(real, pgm.GLM(), inputs=[x, bit]),
    ],
    "switched": [pgm.conditional(bit, pgm.Softmax(), switch=[g], inputs=[x])],
    "when": [pgm.conditional(bit, pgm.Softmax(), when={g: s}, inputs=[x]) for s in (0, 1)],
    "plate": [pgm.conditional(items, COUNTS, switch=[g], inputs=[x])],
    "shared plate": [pgm.conditional(items, COUNTS, inputs=[x], shared=True)],
    "no bias": [pgm.conditional(bit, pgm.Softmax(pgm.Parameter(zeros=True)), inputs=[x])],
}


def objective_of(factors, **options):
    return learn.Objective(pgm.Graph(factors), DATA, weights=WEIGHTS, rng=0, **options)


@pytest.mark.parametrize("name", GRAPHS)
def test_irls_reaches_the_maximum_of_a_line_search(name):
    objective = objective_of(GRAPHS[name])
    fit, other = learn.optimize(objective, "irls", tol=1e-13), learn.optimize(objective, tol=0)
    assert fit.converged
    assert_allclose(*(objective.packing.pack(f.model) for f in (fit, other)), atol=1e-5)
    terms = pgm.JunctionTree(fit.model).log_likelihoods(DATA)
    assert_allclose([fit.log_likelihood, fit.history[-1]], WEIGHTS @ terms, rtol=1e-12)
    assert (np.diff(fit.history) >= 0).all()


def test_decay_is_weighed_against_a_fixed_dispersion():
    factor = pgm.conditional(real, pgm.GLM(dispersion=[4.0, 4.0]), inputs=[x])
    keys = ["real.bias", "real.weights"]
    objective = objective_of([factor], decay={"real.weights": 9.0}, keys=keys)
    fit, design = learn.optimize(objective, "irls"), np.column_stack([np.ones(len(X)), X])
    gram = design.T * WEIGHTS @ design + np.diag([0, 36, 36])
    ridge = np.linalg.solve(gram, design.T * WEIGHTS @ DATA["real"])
    assert_allclose(fit.model.parameters["real.weights"], ridge[1:].T)
    assert_allclose(fit.history[-1], objective.value(objective.packing.pack(fit.model)))


def test_the_rows_of_a_slice_stay_within_their_sequences():
    factor = pgm.conditional(real, pgm.GLM(), inputs=[real.prev])
    graph = pgm.Graph([factor], initial=[pgm.diffuse(real)])
    data = pgm.encode(graph, {"real": DATA["real"]}, lengths=[50, 70])
    number = next(n for n, own in enumerate(graph.factors) if own.lag)
    [batch] = observed_rows(graph, data, number).batches(factor)
    assert_allclose(batch.y, np.delete(DATA["real"], [0, 50], axis=0))
    assert_allclose(batch.x, np.delete(DATA["real"], [49, 119], axis=0))


def logistic(*blocks, **options):
    return pgm.conditional(bit, pgm.Softmax(*blocks), inputs=[x], **options)


@pytest.mark.parametrize(
    ("factor", "decay"),
    [
        (logistic(switch=[pgm.Discrete("hidden", 2)]), None),
        (logistic(pgm.Parameter(prior=pgm.Normal())), None),
        (logistic(pgm.Parameter(by=[]), switch=[g]), None),
        (logistic(pgm.Parameter(1.0, frozen=True)), None),
        (logistic(None, pgm.Parameter(zeros=[[True, False]])), None),
        (logistic(), 1.0),
        (pgm.conditional(real, pgm.GLM(), inputs=[x]), {"real.weights": 1.0}),
        (pgm.conditional(real, pgm.MLP(2), inputs=[x]), None),
    ],
)
def test_what_irls_cannot_honour_is_refused(factor, decay):
    with pytest.raises(pgm.UnsupportedError, match="default method"):
        learn.optimize(objective_of([factor], decay=decay), "irls")


@pytest.mark.parametrize("rows", [40, 5000])
def test_separation_and_collinearity_are_named_at_any_size(rows):
    inputs = np.random.default_rng(1).normal(size=(rows, 2))
    graph, labels = pgm_models.glm(2, "bernoulli"), np.arange(rows) % 2
    # One row alone has the second column, so its class is certain.
    rare = {"x": inputs * [1, 0] + np.outer(np.arange(rows) == 7, [0, 1]), "y": labels}
    with pytest.warns(pgm.ConvergenceWarning, match="separable"):
        assert learn.optimize(learn.Objective(graph, rare), "irls").stop_reason == "diverged"
    with pytest.warns(pgm.PgmWarning, match="separable"):
        pgm.em(graph, rare, rng=0)
    with pytest.warns(pgm.PgmWarning, match="collinear"):
        pgm.em(graph, {"x": inputs[:, [0, 0]], "y": labels}, rng=0)
