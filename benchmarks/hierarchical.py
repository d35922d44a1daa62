"""Grouped data and sparse inputs: mixed models, and the growth of time with the rows."""

import warnings
from collections.abc import Callable, Iterator

from harness import Row, in_turn, main

import numpy as np
from scipy.sparse import csr_array
from statsmodels.regression.mixed_linear_model import MixedLM

import pgm
import pgm_models


def schools(groups: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(groups)
    g, X = rng.integers(groups, size=groups * size), rng.normal(size=(groups * size, 3))
    b = rng.normal(size=(groups, 2)) @ [[1, 0.2], [0, 0.5]]
    return X, 1 + X @ [2, -1, 0] + b[g, 0] + b[g, 1] * X[:, 0] + rng.normal(size=len(g)), g


def mixed_model(groups: int, size: int, reml: bool) -> Row:
    X, y, g = schools(groups, size)
    design = np.column_stack([np.ones(len(X)), X])

    def ours() -> pgm_models.MixedModel:
        return pgm_models.MixedModel(reml=reml).fit(X, y, groups=g, slopes=X[:, 0])

    def theirs(**options: object) -> object:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return MixedLM(y, design, g, design[:, :2]).fit(reml=reml, **options)

    own, other = ours(), theirs()
    # Where its default search gives up, the answers are compared with those of a slower one.
    other = other if other.converged else theirs(method="powell", ftol=1e-12, xtol=1e-8)
    assert -1e-6 < own.log_likelihood(X, y, g, X[:, 0]) - other.llf < 1e-3
    np.testing.assert_allclose(own.coef_, other.fe_params[1:], atol=1e-3)
    np.testing.assert_allclose(own.standard_errors_, other.bse_fe[1:], rtol=2e-3)
    work = f"mixed model with slopes, {groups:,} groups of about {size}, {'RE' * reml}ML"
    own, other = in_turn(ours, theirs)
    return Row(work, own, "statsmodels", other)


def ten_updates(graph: pgm.Graph, frame: dict[str, np.ndarray]) -> None:
    assert (np.diff(pgm.em(graph, frame, max_iter=10, tol=0, rng=0).history) > -1e-6).all()


def nested(rows: int) -> Callable[[], object]:
    X, y, g = schools(rows // 10, 10)
    frame = {"x": X, "y": y, "school": g // 10, "class": g, "z_school": X[:, 0], "z_class": X[:, 1]}
    graph = pgm_models.mixed_model(3, {"school": 1, "class": 1})
    return lambda: ten_updates(graph, frame)


def raters(rows: int) -> Callable[[], object]:
    rng, graph = np.random.default_rng(0), pgm_models.dawid_skene(3, 50)
    given = {"item": rng.integers(rows // 5, size=rows), "rater": rng.integers(50, size=rows)}
    frame = {**given, "label": pgm.sample(pgm.Model(graph), given=given, rng=0)["label"]}
    return lambda: ten_updates(graph, frame)


def crf(rows: int, features: int = 100_000, active: int = 20) -> Callable[[], object]:
    rng, graph = np.random.default_rng(0), pgm_models.linear_chain_crf(5, features)
    at = np.repeat(np.arange(rows), active), rng.integers(features, size=rows * active)
    frame = {"x": csr_array((np.ones(rows * active), at), (rows, features))}
    frame["y"] = rng.integers(5, size=rows)

    def work() -> None:
        objective = pgm.learn.Objective(graph, frame, lengths=[20] * (rows // 20), decay=1.0)
        for _ in range(10):
            value, _ = objective.value_and_gradient(objective.vector)
        # With all weights at zero, every path is as likely as any other.
        np.testing.assert_allclose(value, -rows * np.log(5))

    return work


def comparisons(quick: bool) -> Iterator[Row]:
    for groups, size in [(30, 8)] if quick else [(30, 8), (1000, 10), (1000, 50)]:
        for reml in (False, True):
            yield mixed_model(groups, size, reml)
    small = 400 if quick else 20_000
    for work, make in (
        ("nested effects, 10 EM updates", nested),
        ("Dawid-Skene, 10 EM updates", raters),
        ("CRF with 100,000 features, 10 gradients", crf),
    ):
        tenth, whole = in_turn(make(small), make(10 * small))
        yield Row(f"{work}, {10 * small:,} rows", whole, "ten times a tenth of them", 10 * tenth)


if __name__ == "__main__":
    main(comparisons)
