"""Logistic regression and a multilayer perceptron, beside scikit-learn, to the same loss."""

import warnings
from collections.abc import Iterator

from harness import Row, main, seconds

import numpy as np
from sklearn import datasets, exceptions, linear_model, metrics, neural_network

import pgm
import pgm_models

ALPHA = 0.1
HIDDEN = (100,)


def logistic_regression(rows: int, correlation: float) -> Row:
    """Ours runs to the maximum and gives standard errors; theirs stops at its default tolerance."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 50)) * np.sqrt(1 - correlation)
    x += np.sqrt(correlation) * rng.standard_normal((rows, 1))
    y = x @ rng.normal(0, 0.3, 50) + rng.logistic(size=rows) > 0
    ours = pgm_models.GLM(family="bernoulli")
    theirs = linear_model.LogisticRegression(C=np.inf, max_iter=1000)
    times = [seconds(lambda model=model: model.fit(x, y)) for model in (ours, theirs)]
    our_loss, their_loss = (metrics.log_loss(y, m.predict_proba(x)) for m in (ours, theirs))
    assert our_loss <= their_loss + 1e-10, (our_loss, their_loss)
    work = f"logistic regression, {rows:,} by 50, columns correlated {correlation}"
    return Row(work, times[0], "scikit-learn lbfgs", times[1])


def network(solver: str, max_iter: int) -> Row:
    """Theirs runs first. Ours then takes the fewest steps that reach its penalized loss."""
    x, y = datasets.load_digits(return_X_y=True)
    x = x / 16

    def loss(model) -> float:
        penalty = ALPHA / 2 * sum(np.sum(matrix**2) for matrix in model.coefs_)
        return metrics.log_loss(y, model.predict_proba(x), normalize=False) + penalty

    # Its stochastic solvers weigh alpha against each minibatch, and not against all rows.
    alpha = ALPHA if solver == "lbfgs" else ALPHA * 200 / len(x)
    theirs = neural_network.MLPClassifier(
        HIDDEN, "tanh", solver=solver, alpha=alpha, max_iter=max_iter, random_state=0
    )
    their_time = seconds(lambda: theirs.fit(x, y))
    ours = pgm_models.MLPClassifier(
        HIDDEN, alpha=ALPHA, max_iter=2 * max_iter, tol=0, random_state=0
    )
    reached = -ours.fit(x, y).history_ <= loss(theirs)
    assert reached.any(), (loss(ours), loss(theirs))
    ours.set_params(max_iter=int(reached.argmax()))
    our_time = seconds(lambda: ours.fit(x, y))
    assert loss(ours) <= loss(theirs)
    return Row("MLP 64-100-10 on digits", our_time, f"scikit-learn {solver}", their_time)


def comparisons(quick: bool) -> Iterator[Row]:
    with warnings.catch_warnings():
        for category in (exceptions.ConvergenceWarning, pgm.ConvergenceWarning):
            warnings.simplefilter("ignore", category)
        rows = [logistic_regression(5_000 if quick else 200_000, rho) for rho in (0.0, 0.5)]
        rows += [network(solver, 10 if quick else 200) for solver in ("lbfgs", "adam")]
    yield from rows


if __name__ == "__main__":
    main(comparisons)
