"""A sentinel among the data has a log density that would round off all other logarithms."""

from fractions import Fraction

import numpy as np
import pytest

import pgm
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.recursions.forward_backward import Steps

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


@pytest.fixture(params=["narrow", "wide", "in chunks"])
def _any_recursion(request, monkeypatch):
    if request.param == "wide":
        monkeypatch.setattr(Steps, "of", lambda *_: None)
    if request.param == "in chunks":
        rows = lambda exact: [[slice(t, t + 1) for t in range(exact.data.rows)]]  # noqa: E731
        monkeypatch.setattr(ExactPass, "_cut_rows", rows)


@pytest.mark.usefixtures("_any_recursion")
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


@pytest.mark.usefixtures("_any_recursion")
@pytest.mark.parametrize("sentinel", SENTINELS)
@pytest.mark.parametrize("row", [1, 2])
def test_filtering(sentinel, row):
    frame, engine = scenario(sentinel, row)[0], pgm.JunctionTree(MODEL)
    prefixes = (enumerated(frame["y"][: t + 1], frame["a"]) for t in range(4))
    expected = [b[-1] @ weights for _, b, weights in prefixes]
    np.testing.assert_allclose(np.asarray(engine.filter_sequence(frame)["b"])[:, 1], expected)
    online = engine.online()
    found = [online.update({"y": y, "x": x})["b"]["1"] for y, x in zip(frame["y"], X, strict=True)]
    np.testing.assert_allclose(found, expected)


def one_chain(transitions, start):
    a = pgm.Discrete("a", 3)
    factors = [
        pgm.conditional(a, pgm.Table(transitions), switch=[a.prev]),
        pgm.conditional(pgm.Real("y"), pgm.LinearGaussian([0] * 3, None, VARIANCES), switch=[a]),
    ]
    initial = [pgm.conditional(a, pgm.Table(start))]
    return pgm.JunctionTree(pgm.Model(pgm.Graph(factors, initial=initial)))


def in_fractions(transitions, start, y):
    """The (steps, states) smoothed posterior of `one_chain`, from exact squares."""
    paths = np.indices([3] * len(y)).reshape(len(y), -1)
    weights = start[paths[0]] * transitions[paths[:-1], paths[1:]].prod(axis=0)
    paths, weights = paths[:, weights > 0], weights[weights > 0]
    squares = np.array([[Fraction(own) ** 2 / Fraction(2 * v) for v in VARIANCES] for own in y])
    costs = np.take_along_axis(squares, paths, axis=1).sum(axis=0)
    weights *= np.exp((costs.min() - costs).astype(float)) / VARIANCES[paths].prod(axis=0) ** 0.5
    return np.array([np.bincount(own, weights / weights.sum(), 3) for own in paths])


@pytest.mark.parametrize("seed", range(12))
def test_outliers_of_many_sizes_among_random_zeros(seed):
    rng = np.random.default_rng(seed)
    tables = rng.random((4, 3)) * (rng.permuted([[0, 1, 1]] * 4, axis=1))
    *transitions, start = tables / tables.sum(axis=1, keepdims=True)
    given, y = (np.array(transitions), start), rng.permutation([0.3, -1.0, 1e9, 7e8, 1e30])
    engine = one_chain(*given)
    smoothed = np.asarray(engine.query_sequence({"y": y})["a"])
    np.testing.assert_allclose(smoothed, in_fractions(*given, y), atol=1e-12)
    expected = [in_fractions(*given, y[: t + 1])[-1] for t in range(5)]
    filtered = np.asarray(engine.filter_sequence({"y": y})["a"])
    np.testing.assert_allclose(filtered, expected, atol=1e-12)


def test_a_filter_returns_to_a_state_that_the_outlier_had_all_but_ruled_out():
    engine, y = one_chain(ONWARD, [1, 0, 0]), np.tile([0.3, 0.1, 1e9, 2.0, 0.5], 60)
    frame = {"y": y, "a": [None, None, None, 1, None] * 60}
    filtered = np.asarray(engine.filter_sequence(frame, lengths=[5] * 60)["a"]).reshape(60, 5, 3)
    last = ONWARD[1] * np.exp(-0.125 / VARIANCES) / VARIANCES**0.5
    expected = [[0, 0, 1], [0, 1, 0], last / last.sum()]
    np.testing.assert_allclose(filtered[:, 2:], [expected] * 60, atol=1e-12)


@pytest.mark.usefixtures("_any_recursion")
def test_a_filter_refuses_to_return_to_states_whose_differences_were_rounded_off():
    frame, engine = scenario(1e9, *OVERRULED["by a later label"])[0], pgm.JunctionTree(MODEL)
    with pytest.raises(pgm.UnsupportedError, match=r"before row 3 .* make it a gap"):
        engine.filter_sequence(frame)
    online = engine.online()
    for y, x in zip(frame["y"][:3], X, strict=False):
        online.update({"y": y, "x": x})
    with pytest.raises(pgm.UnsupportedError, match=r"At step 3.* make it a gap"):
        online.update({"a": 1})
    assert online.update({}).log_evidence == pytest.approx(-1e18 / 6)


def test_equal_sentinels_that_compete_for_a_state_are_refused():
    engine = one_chain([[0.2, 0.3, 0.5], [0.1, 0.6, 0.3], [0.5, 0.5, 0]], [0.2, 0.3, 0.5])
    frame = {"y": [0.1, 1e9, 1e9, 0.2]}
    ranked = lambda frame: pgm.queries.k_most_probable(engine, 2, frame)  # noqa: E731
    for ask in engine.query_sequence, engine.most_probable_sequence, ranked:
        with pytest.raises(pgm.UnsupportedError, match=r"row [12] .* make it a gap"):
            ask(frame)


def test_an_impossible_sequence_beside_an_overruled_outlier_is_still_named():
    frame = {"y": [0.3, 1e9, 0.1, 0.2], "a": [None, None, None, 2]}
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 3"):
        one_chain(ONWARD, [1, 0, 0]).query_sequence(frame, lengths=[2, 2])


@pytest.mark.parametrize("sentinel", SENTINELS)
@pytest.mark.parametrize("case", OVERRULED)
def test_runners_up_and_marginal_map(sentinel, case):
    frame, a, b, weights = scenario(sentinel, *OVERRULED[case])
    count = np.count_nonzero(weights)
    ranked = pgm.queries.k_most_probable(MODEL, count + 1, frame)
    paths = [[*each.state_numbers["a"], *each.state_numbers["b"]] for each in ranked]
    assert paths[:5] == np.vstack([a, b]).T[np.argsort(-weights)[:5]].tolist()
    assert len({*map(tuple, paths)}) == count + 1
    for name, own, size in ("a", a, 3), ("b", b, 2):
        summed = np.bincount(np.ravel_multi_index(own, [size] * 4), weights)
        found = pgm.queries.marginal_map(MODEL, name, frame).state_numbers[name]
        assert np.ravel_multi_index(found, [size] * 4) == summed.argmax()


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


def slopes(prior, is_slice):
    z, y, u = pgm.Discrete("z", 2, constant=is_slice), pgm.Real("y"), pgm.Input("u")
    weights = np.array([[[1.0, 0.0]], [[-1.0, 0.0]]])[..., : 1 + is_slice]
    family = pgm.LinearGaussian(np.zeros((2, 1)), weights, np.ones((2, 1)))
    given = pgm.conditional(y, family, switch=[z], inputs=[u, y.prev] if is_slice else [u])
    initial = [pgm.conditional(y, pgm.LinearGaussian(0, None, 1))] * is_slice
    graph = pgm.Graph([pgm.conditional(z, pgm.Table(prior)), given], initial=initial)
    engine = pgm.JunctionTree(pgm.Model(graph))
    return (engine.query_sequence if is_slice else engine.query_cases)({"u": [1e160] * 2})["y"]


@pytest.mark.parametrize("is_slice", [False, True])
def test_a_mixture_of_far_components_has_its_variance_or_is_refused(is_slice):
    for prior in [1, 1e-30], [1e-30, 1]:
        assert np.ravel(slopes(prior, is_slice).sd)[1] == pytest.approx(2e145)
    with pytest.raises(pgm.DataError, match=r"overflow.* Rescale"):
        slopes([0.5, 0.5], is_slice)


def test_statistics_that_overflow_are_refused():
    given = pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(0, 1, 4), inputs=[pgm.Input("u")])
    engine, values = pgm.JunctionTree(pgm.Model(pgm.Graph([given]))), [1e160, -1e160]
    with pytest.raises(pgm.DataError, match=r"variances of p\(y \| u\) overflow"):
        engine.expectations({"u": values, "y": values})


def test_the_largest_weight_counts_an_unlikely_row_and_a_larger_is_refused():
    z, family = pgm.Discrete("z", 2), pgm.LinearGaussian([0, 40], None, [1, 1])
    factors = [pgm.conditional(z, pgm.Table([1, 1e-258]))]
    graph = pgm.Graph([*factors, pgm.conditional(pgm.Real("y"), family, switch=[z])])
    data = pgm.encode(graph, {"y": [0.0, 40.0]}, weights=[1e40] * 2)
    counts = pgm.JunctionTree(pgm.Model(graph)).expectations(data).statistics[0].values
    np.testing.assert_allclose(counts, [[1e40, 1e40]])
    with pytest.raises(pgm.DataError, match=r"row 1: 1e\+250 .* Divide"):
        pgm.encode(graph, {"y": [0.0, 40.0]}, weights=[1, 1e250])


def test_tiny_weights_give_the_same_fit_or_are_refused():
    z, y = pgm.Discrete("z", 2), np.r_[X, X + 5, 2.0]
    given = pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(), switch=[z])
    graph = pgm.Graph([pgm.conditional(z, pgm.Table()), given])

    def fitted(weight):
        model = pgm.em(graph, {"y": y}, weights=np.full(9, weight), rng=0).model
        return pgm.JunctionTree(model).log_likelihoods({"y": y})

    np.testing.assert_allclose(fitted(1e-100), fitted(1.0))
    with pytest.raises(pgm.DataError, match=r"sum to 9e-200.* Divide"):
        fitted(1e-200)
