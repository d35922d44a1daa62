"""Logistic regression and multilayer perceptrons, beside scikit-learn."""

import warnings
from collections.abc import Iterator

from harness import Row, in_turn, main, seconds

import numpy as np
from sklearn import (
    datasets,
    exceptions,
    linear_model,
    metrics,
    model_selection,
    neural_network,
    pipeline,
    preprocessing,
)

import pgm
import pgm_models

ALPHA = 0.1
HIDDEN = (100,)
DATA_SETS = ("iris", "wine", "breast_cancer", "digits", "diabetes")


def logistic_regression(rows: int, width: int, correlation: float) -> Row:
    """Ours runs to the maximum and gives standard errors; theirs stops at its default tolerance."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, width)) * np.sqrt(1 - correlation)
    x += np.sqrt(correlation) * rng.standard_normal((rows, 1))
    y = x @ rng.normal(0, 0.3, width) + rng.logistic(size=rows) > 0
    ours = pgm_models.GLM(family="bernoulli")
    theirs = linear_model.LogisticRegression(C=np.inf, max_iter=1000)
    times = [seconds(lambda model=model: model.fit(x, y)) for model in (ours, theirs)]
    our_loss, their_loss = (metrics.log_loss(y, m.predict_proba(x)) for m in (ours, theirs))
    assert our_loss <= their_loss + 1e-10, (our_loss, their_loss)
    work = f"logistic regression, {rows:,} by {width}, columns correlated {correlation}"
    return Row(work, times[0], "scikit-learn lbfgs", times[1])


def own_graph(rows: int, width: int) -> Row:
    """The same regression as a user's graph, by `pgm.em`, beside the estimator."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, width))
    y = 1 * (x @ rng.normal(0, 0.3, width) + rng.logistic(size=rows) > 0)
    estimator = pgm_models.GLM("bernoulli")

    def by_em() -> pgm.Fit:
        return pgm.em(pgm_models.glm(width, "bernoulli"), {"x": x, "y": y}, rng=0)

    times = in_turn(by_em, lambda: estimator.fit(x, y))
    assert np.isclose(by_em().log_likelihood, estimator.log_likelihood(x, y), rtol=1e-9)
    return Row(f"logistic regression by pgm.em, {rows:,} by {width}", times[0], "GLM.fit", times[1])


def network(solver: str, steps: int) -> Iterator[Row]:
    """One objective and one budget of steps, set beforehand. Each side stops by its own rule."""
    x, y = datasets.load_digits(return_X_y=True)
    x = x / 16

    def loss(model) -> float:
        penalty = ALPHA / 2 * sum(np.sum(matrix**2) for matrix in model.coefs_)
        return metrics.log_loss(y, model.predict_proba(x), normalize=False) + penalty

    # Its stochastic solvers weigh alpha against each minibatch, and not against all rows.
    alpha = ALPHA if solver == "lbfgs" else ALPHA * 200 / len(x)
    options = {"max_iter": steps, "random_state": 0}
    theirs = neural_network.MLPClassifier(HIDDEN, "tanh", solver=solver, alpha=alpha, **options)
    ours = pgm_models.MLPClassifier(HIDDEN, alpha=ALPHA, **options)
    times = in_turn(lambda: ours.fit(x, y), lambda: theirs.fit(x, y))
    assert np.isclose(loss(ours), ours.loss_ * len(x))
    work, peer = f"MLP 64-100-10 on digits, at most {steps} steps", f"scikit-learn {solver}"
    yield Row(work, times[0], peer, times[1])
    yield Row(f"{work}, each step", times[0] / ours.n_iter_, peer, times[1] / theirs.n_iter_)
    yield Row(f"{work}, loss reached", loss(ours), peer, loss(theirs), "nats")


def default_network(name: str) -> Iterator[Row]:
    """Both with their defaults, and theirs behind a scaler, judged on 40% of the rows."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x, new_x, y, new_y = model_selection.train_test_split(x, y, test_size=0.4, random_state=0)
    kind = "MLPRegressor" if name == "diabetes" else "MLPClassifier"
    ours, theirs = (getattr(side, kind)(random_state=0) for side in (pgm_models, neural_network))
    theirs = pipeline.make_pipeline(preprocessing.StandardScaler(), theirs)
    times = in_turn(lambda: ours.fit(x, y), lambda: theirs.fit(x, y), at_least=1)
    if name == "diabetes":
        errors, what = [1 - m.score(new_x, new_y) for m in (ours, theirs)], "1 - R²"
    else:
        errors = [metrics.log_loss(new_y, m.predict_proba(new_x)) for m in (ours, theirs)]
        what = "log loss"
    yield Row(f"default MLP on {name}", times[0], "scikit-learn", times[1])
    yield Row(f"default MLP on {name}, held-out {what}", errors[0], "scikit-learn", errors[1], "")


def comparisons(quick: bool) -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        many = 5_000 if quick else 200_000
        rows = [logistic_regression(300, 5, 0.0)]
        rows += [logistic_regression(many, 50, rho) for rho in (0.0, 0.5)]
        rows += [own_graph(300, 5), own_graph(many, 50)]
        for solver in ("lbfgs", "adam"):
            rows += network(solver, 10 if quick else 200)
        for name in DATA_SETS[: 1 if quick else None]:
            rows += default_network(name)
    yield from rows


if __name__ == "__main__":
    main(comparisons)
