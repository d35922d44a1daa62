"""Equal covariances give a straight boundary, and unequal ones a conic."""

import matplotlib.pyplot as plt
import numpy as np

import pgm
import pgm_models

means = np.array([[0.0, 0.0], [2.0, 1.0]])
covariances = {
    "line": [[[1, -0.5], [-0.5, 1]], [[1, -0.5], [-0.5, 1]]],
    "ellipse": [np.eye(2) * 0.3, np.eye(2) * 3],
    "hyperbola": [np.diag([3, 0.3]), np.diag([0.3, 3])],
}


def conic(engine):
    """The kind of curve on which the log odds are zero, from their second derivatives."""
    points = np.random.default_rng(0).normal(size=(12, 2))
    log_odds = np.log(engine.query_cases({"x": points})["y"]) @ [-1, 1]
    u, v = points.T
    terms = np.column_stack([u * u, 2 * u * v, v * v, u, v, np.ones(12)])
    a, b, c = np.linalg.lstsq(terms, log_odds)[0][:3]
    if np.allclose([a, b, c], 0):
        return "line"
    return "ellipse" if a * c > b * b else "hyperbola"


figure, axes = plt.subplots(1, 3, figsize=(8, 3), sharey=True, layout="constrained")
grid = np.stack(np.meshgrid(np.linspace(-4, 6, 60), np.linspace(-4, 6, 60)), axis=-1)
for ax, (shape, pair) in zip(axes, covariances.items(), strict=True):
    family = pgm.LinearGaussian(mean=means, covariance=pair)
    model = pgm.Model(pgm_models.bayes_classifier(2, 2, family, priors=[0.5, 0.5]))
    engine = pgm.JunctionTree(model)
    assert conic(engine) == shape

    first = np.asarray(engine.query_cases({"x": grid.reshape(-1, 2)})["y"])[:, 0]
    pgm.draw.mixture_ellipses(means, pair, ax=ax)
    ax.contour(grid[..., 0], grid[..., 1], first.reshape(60, 60), [0.5], colors="k")
    ax.set(title=shape, aspect="equal")
figure.savefig("boundaries.svg")
