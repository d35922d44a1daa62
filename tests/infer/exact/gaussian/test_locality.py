"""A large system renumbers its columns and sets for the cache, which changes no answer."""

import numpy as np
from scipy.stats import multivariate_normal

import pgm
import pgm_models
from pgm.infer.exact.gaussian import independent


def test_shuffled_rows_of_nested_groups(monkeypatch):
    rng = np.random.default_rng(0)
    room, x, y = rng.integers(9, size=40), rng.normal(size=(40, 2)), rng.normal(size=40)
    y[[3, 17]] = np.nan
    frame = {"x": x, "y": y, "school": room // 3, "class": room}
    frame |= {"z_school": x[:, 0], "z_class": x[:, 1]}
    graph = pgm_models.mixed_model(2, {"school": 1, "class": 1})
    usual = pgm.em(graph, frame, max_iter=4, tol=0, n_init=1, rng=0)
    monkeypatch.setattr(independent, "_CACHED_COLUMNS", 0)
    found = pgm.em(graph, frame, max_iter=4, tol=0, n_init=1, rng=0)
    np.testing.assert_allclose(found.history, usual.history, rtol=1e-12)
    own = found.model.parameters
    covariance = own["y.covariance"] * np.eye(40)
    for name in ("school", "class"):
        z, is_shared = frame[f"z_{name}"], np.equal.outer(frame[name], frame[name])
        covariance += own[f"b_{name}.covariance"] * np.outer(z, z) * is_shared
    seen, mean = ~np.isnan(y), own["y.mean"] + x @ own["y.weights"][0]
    dense = multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(y[seen])
    np.testing.assert_allclose(pgm.JunctionTree(found.model).log_likelihoods(frame).sum(), dense)
