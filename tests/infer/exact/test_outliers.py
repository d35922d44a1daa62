"""A sentinel among the data has a log density that would round off all other logarithms."""

import numpy as np
import pytest

import pgm
from pgm.infer.exact.forward_backward import Steps

ONWARD = np.array([[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 1]])
FOLLOW = np.random.default_rng(0).dirichlet([1, 1], (2, 3))
VARIANCES, X = np.array([1.0, 2.0, 3.0]), np.array([0.9, -0.2, 1.4, 0.1])
SENTINELS = [1e5, 999_999_999.0, 1e30]


def two_chains():
    """An outlier in `y` calls for the last state of `a` that it can have reached."""
    a, b = pgm.Discrete("a", 3), pgm.Discrete("b", 2)
    factors = [
        pgm.conditional(a, pgm.Table(ONWARD), switch=[a.prev]),
        pgm.conditional(b, pgm.Table(FOLLOW), switch=[b.prev, a]),
        pgm.conditional(pgm.Real("y"), pgm.LinearGaussian([0] * 3, None, VARIANCES), switch=[a]),
        pgm.conditional(pgm.Real("x"), pgm.LinearGaussian([0, 1], None, [1, 1]), switch=[b]),
    ]
    starts = [pgm.conditional(a, pgm.Table([1, 0, 0])), pgm.conditional(b, pgm.Table([0.3, 0.7]))]
    return pgm.Model(pgm.Graph(factors, initial=starts))


def enumerated(y, labels):
    """Every path and its probability, if the outlier takes the widest state that is possible."""
    steps = len(y)
    a, b = np.indices([3] * steps + [2] * steps).reshape(2, steps, -1)
    weights = (a[0] == 0) * np.array([0.3, 0.7])[b[0]]
    weights *= (ONWARD[a[:-1], a[1:]] * FOLLOW[b[:-1], a[1:], b[1:]]).prod(axis=0)
    for t in range(steps):
        weights *= np.exp(-((X[t] - b[t]) ** 2) / 2) * (labels[t] is None or a[t] == labels[t])
    for t, value in enumerate(y):
        usual = np.exp(-(value**2) / 2 / VARIANCES[a[t]]) / VARIANCES[a[t]] ** 0.5
        weights *= usual if value < 10 else a[t] == a[t, weights > 0].max()
    return a, b, weights / weights.sum()


def scenario(sentinel, row, labels=(None,) * 4):
    y = np.where(np.arange(4) == row, sentinel, [0.3, -1.0, 0.5, 2.0])
    return {"y": y, "x": X, "a": list(labels)}, *enumerated(y, labels)


OVERRULED = {"possible": (2, [None] * 4), "too early": (1, [None] * 4)}
OVERRULED["by a later label"] = 2, [None, None, None, 1]
MODEL = two_chains()
UNROLLED = pgm.JunctionTree(MODEL.unroll(4))


@pytest.mark.parametrize("sentinel", SENTINELS)
@pytest.mark.parametrize("case", OVERRULED)
def test_smoothing_counts_and_paths(sentinel, case):
    frame, a, b, weights = scenario(sentinel, *OVERRULED[case])
    engine = pgm.JunctionTree(MODEL)
    np.testing.assert_allclose(np.asarray(engine.query_sequence(frame)["b"])[:, 1], b @ weights)
    counts = engine.expectations(frame).statistics[3].weight
    np.testing.assert_allclose(counts, [((1 - b) @ weights).sum(), (b @ weights).sum()])
    best = engine.most_probable_sequence(frame).assignment
    for name, paths in ("a", a), ("b", b):
        assert np.asarray(best[name]).astype(int).tolist() == paths[:, weights.argmax()].tolist()
    drawn = np.asarray(engine.sample_sequence(frame, 2000, rng=0)["b"]) == "1"
    np.testing.assert_allclose(drawn.mean(axis=0), b @ weights, atol=0.05)


@pytest.mark.parametrize("sentinel", SENTINELS)
@pytest.mark.parametrize(("row", "is_wide"), [(1, False), (2, False), (2, True)])
def test_filtering(sentinel, row, is_wide, monkeypatch):
    if is_wide:
        monkeypatch.setattr(Steps, "of", lambda *_: None)
    frame, engine = scenario(sentinel, row)[0], pgm.JunctionTree(MODEL)
    prefixes = (enumerated(frame["y"][: t + 1], frame["a"]) for t in range(4))
    expected = [b[-1] @ weights for _, b, weights in prefixes]
    np.testing.assert_allclose(np.asarray(engine.filter_sequence(frame)["b"])[:, 1], expected)
    online = engine.online()
    found = [online.update({"y": y, "x": x})["b"]["1"] for y, x in zip(frame["y"], X, strict=True)]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("sentinel", SENTINELS)
def test_a_filter_returns_to_a_state_that_the_outlier_had_all_but_ruled_out(sentinel):
    frame = scenario(sentinel, *OVERRULED["by a later label"])[0]
    filtered = pgm.JunctionTree(MODEL).filter_sequence(frame)
    np.testing.assert_allclose(np.asarray(filtered["a"])[2:], [[0, 0, 1], [0, 1, 0]], atol=1e-12)
    np.testing.assert_allclose(np.asarray(filtered["b"]).sum(axis=1), 1)


@pytest.mark.parametrize("sentinel", SENTINELS)
@pytest.mark.parametrize("case", OVERRULED)
def test_one_case_and_many(sentinel, case):
    frame, _, b, weights = scenario(sentinel, *OVERRULED[case])
    cells = ((f"{name}[{t}]", own[t]) for name, own in frame.items() for t in range(4))
    evidence = {name: value for name, value in cells if value is not None}
    for posterior in UNROLLED.query(evidence), UNROLLED.query_cases([evidence] * 6):
        found = [np.asarray(posterior[f"b[{t}]"]).ravel()[1] for t in range(4)]
        np.testing.assert_allclose(found, b @ weights)
    best = UNROLLED.most_probable(evidence).assignment
    assert [int(best[f"b[{t}]"]) for t in range(4)] == b[:, weights.argmax()].tolist()


def test_a_variance_beside_a_mean_whose_square_overflows():
    given = pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(0, 1, 4), inputs=[pgm.Input("u")])
    assert pgm.JunctionTree(pgm.Model(pgm.Graph([given]))).query({"u": 1e200})["y"].sd == 2
