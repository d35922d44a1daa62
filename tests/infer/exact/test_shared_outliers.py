"""Where states give a sentinel the same density, the row's other values decide between them."""

import numpy as np
import pytest
from scipy.stats import norm, poisson

import pgm

SENTINELS = [1e5, 999_999_999.0, 1e30]
PRIOR, MEANS = np.array([0.2, 0.5, 0.3]), np.array([0.0, 1.0, 2.0])
Z, X = pgm.Discrete("z", 3), np.array([2.0, -0.3, 0.7, 1.0, 3.0, 1.0])


def normalized(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


def given_z(variable, family, **more):
    return pgm.conditional(variable, family, switch=[Z], **more)


def gaussian(name, means, variances=(1, 1, 1)):
    return given_z(pgm.Real(name), pgm.LinearGaussian(means, None, variances))


def two_variables(y):
    factors = [gaussian("y", [5] * 3), gaussian("x", MEANS)]
    return factors, {"y": y, "x": X}, norm.pdf(X[:, None], MEANS)


def one_vector(y):
    family = pgm.LinearGaussian(np.c_[[5] * 3, MEANS], None, [np.eye(2)] * 3)
    factors = [given_z(pgm.Real("v", 2), family)]
    return factors, {"v": np.c_[y, X]}, norm.pdf(X[:, None], MEANS)


def beside_a_hidden_real(y):
    noisy = pgm.conditional(pgm.Real("x"), pgm.LinearGaussian(0, 1, 3), inputs=[pgm.Real("h")])
    shared = given_z(pgm.Real("y"), pgm.LinearGaussian([5] * 3, np.zeros((3, 1, 1)), [1] * 3),
                     inputs=[pgm.Real("h")])  # fmt: skip
    return [gaussian("h", MEANS), noisy, shared], {"y": y, "x": X}, norm.pdf(X[:, None], MEANS, 2)


def two_families(y):
    counts = np.round(X + 1)
    factors = [gaussian("y", [5] * 3), given_z(pgm.Count("n"), pgm.Poisson(MEANS + 1))]
    return factors, {"y": y, "n": counts}, poisson.pmf(counts[:, None], MEANS + 1)


def one_plate(y):
    counts, member = np.round(X + 1), pgm.Plate(pgm.Count("n"), 2)
    family = pgm.Poisson(np.array([[4] * 3, MEANS + 1]))
    factor = given_z(member, family, shared=False)
    frame = {"n[0]": np.round(np.abs(y)).clip(max=2**53), "n[1]": counts}
    return [factor], frame, poisson.pmf(counts[:, None], MEANS + 1)


def with_gaps(y):
    factors, frame, likelihoods = two_variables(y)
    frame["x"], likelihoods[[0, 3]] = np.where(np.isin(np.arange(6), [0, 3]), np.nan, X), 1.0
    return factors, frame, likelihoods


SHAPES = [two_variables, one_vector, beside_a_hidden_real, two_families, one_plate, with_gaps]


def sentinels(value):
    return np.array([4.0, value, value, -value, 6.0, 3 * value])


@pytest.mark.parametrize("sentinel", SENTINELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_cases(shape, sentinel):
    factors, frame, likelihoods = shape(sentinels(sentinel))
    engine = pgm.JunctionTree(
        pgm.Model(pgm.Graph([pgm.conditional(Z, pgm.Table(PRIOR)), *factors]))
    )
    expected = normalized(PRIOR * likelihoods)
    np.testing.assert_allclose(np.asarray(engine.query_cases(frame)["z"]), expected)
    np.testing.assert_allclose(engine.expectations(frame).statistics[0].values, [expected.sum(0)])
    # The third query with the same names is a prepared one.
    for row in range(6):
        evidence = {name: own[row] for name, own in frame.items()}
        np.testing.assert_allclose(np.asarray(engine.query(evidence)["z"]), expected[row])
    assert int(engine.most_probable(evidence).assignment["z"]) == expected[-1].argmax()


def paths_of(start, transitions, likelihoods):
    paths = np.indices([3] * len(likelihoods)).reshape(len(likelihoods), -1)
    weights = start[paths[0]] * transitions[paths[:-1], paths[1:]].prod(axis=0)
    return paths, normalized(weights * np.take_along_axis(likelihoods, paths, 1).prod(axis=0))


def check_sequence(factors, frame, start, transitions, likelihoods):
    graph = pgm.Graph(
        [pgm.conditional(Z, pgm.Table(transitions), switch=[Z.prev]), *factors],
        initial=[pgm.conditional(Z, pgm.Table(start))],
    )
    engine = pgm.JunctionTree(pgm.Model(graph))
    paths, weights = paths_of(start, transitions, likelihoods)
    smoothed = [np.bincount(own, weights, 3) for own in paths]
    np.testing.assert_allclose(np.asarray(engine.query_sequence(frame)["z"]), smoothed, atol=1e-12)
    best = engine.most_probable_sequence(frame).assignment["z"]
    assert np.asarray(best).astype(int).tolist() == paths[:, weights.argmax()].tolist()
    prefixes = (paths_of(start, transitions, likelihoods[: t + 1]) for t in range(6))
    filtered = [np.bincount(own[-1], shares, 3) for own, shares in prefixes]
    np.testing.assert_allclose(np.asarray(engine.filter_sequence(frame)["z"]), filtered, atol=1e-12)
    online = engine.online()
    found = [online.update({name: own[t] for name, own in frame.items()})["z"] for t in range(6)]
    np.testing.assert_allclose(np.array(found), filtered, atol=1e-12)
    return engine, paths, weights


@pytest.mark.parametrize("sentinel", SENTINELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_sequences(shape, sentinel):
    factors, frame, likelihoods = shape(sentinels(sentinel))
    transitions = np.random.default_rng(0).dirichlet([2] * 3, 3)
    engine, paths, weights = check_sequence(factors, frame, PRIOR, transitions, likelihoods)
    if shape is not beside_a_hidden_real:
        ranked = pgm.queries.k_most_probable(engine, 3, frame)
        found = [each.state_numbers["z"] for each in ranked]
        np.testing.assert_array_equal(found, paths.T[np.argsort(-weights)[:3]])


@pytest.mark.parametrize("sentinel", SENTINELS)
def test_the_states_that_are_left_when_zeros_overrule_the_widest(sentinel):
    factors = [gaussian("y", [0] * 3, [1, 1, 2]), gaussian("x", MEANS)]
    frame = {"y": np.array([0.0, sentinel, 0.0, sentinel, 0.0, 0.0]), "x": X}
    transitions = np.array([[0.6, 0.4, 0], [0.3, 0.7, 0], [0, 0, 1]])
    likelihoods = norm.pdf(X[:, None], MEANS)
    engine, paths, weights = check_sequence(
        factors, frame, np.array([0.5, 0.5, 0]), transitions, likelihoods
    )
    ranked = [each.state_numbers["z"] for each in pgm.queries.k_most_probable(engine, 3, frame)]
    np.testing.assert_array_equal(ranked, paths.T[np.argsort(-weights)[:3]])
    prior = pgm.conditional(Z, pgm.Table([0.5, 0.5, 0]))
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph([prior, *factors])))
    expected = normalized(likelihoods * [1, 1, 0])
    np.testing.assert_allclose(np.asarray(engine.query_cases(frame)["z"]), expected)
    assert int(engine.most_probable({"y": sentinel, "x": 2.0}).assignment["z"]) == 1


def test_the_nearest_of_the_states_that_are_left_may_be_overruled_too():
    z = pgm.Discrete("z", 4)
    factors = [
        pgm.conditional(z, pgm.Table([0.5, 0.5, 0, 0])),
        pgm.conditional(
            pgm.Real("y"), pgm.LinearGaussian([0, 0, 1, 0], None, [1, 1, 1, 2]), switch=[z]
        ),
        pgm.conditional(pgm.Real("x"), pgm.LinearGaussian([0, 1, 0, 0], None, [1] * 4), switch=[z]),
    ]
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph(factors)))
    found = engine.query_cases({"y": [1e30] * 6, "x": X})["z"]
    expected = normalized(norm.pdf(X[:, None], [0, 1, 0, 0]) * [1, 1, 0, 0])
    np.testing.assert_allclose(np.asarray(found), expected)


def two_columns(means, variances, prior=PRIOR):
    family = pgm.LinearGaussian(means, None, np.eye(2) * np.array(variances)[..., None])
    factors = [pgm.conditional(Z, pgm.Table(prior)), given_z(pgm.Real("v", 2), family)]
    return pgm.JunctionTree(pgm.Model(pgm.Graph(factors)))


def test_a_smaller_outlier_decides_what_a_larger_leaves_open():
    engine = two_columns([[2, 1], [0, 2], [2, 0]], [[1, 1]] * 3)
    np.testing.assert_array_equal(np.asarray(engine.query({"v": [1e37, -1e20]})["z"]), [0, 0, 1])


@pytest.mark.parametrize("sentinel", [9e6, 1e7, 1e9])
def test_the_states_that_are_left_when_zeros_overrule_the_nearest(sentinel):
    engine = two_columns([[0, 0], [0, 1], [1, 0]], [[1, 1]] * 3, [0.5, 0.5, 0])
    found = engine.query_cases({"v": np.c_[[sentinel] * 6, X]})["z"]
    expected = normalized(norm.pdf(X[:, None], [0, 1, 0]) * [1, 1, 0])
    np.testing.assert_allclose(np.asarray(found), expected)


def test_outliers_that_cancel_each_other_are_refused():
    engine = two_columns(np.zeros((3, 2)), [[1, 2], [2, 1], [1, 1]])
    with pytest.raises(pgm.UnsupportedError, match=r"outliers in row 1 .* make it a gap"):
        engine.query_cases({"v": [[0, 0], [1e9, 1e9]]})
    # With a gap, the two variables are separate terms.
    factors = [gaussian("y", [2, 0, 0]), gaussian("x", [0, 2, 0])]
    engine = pgm.JunctionTree(
        pgm.Model(pgm.Graph([pgm.conditional(Z, pgm.Table(PRIOR)), *factors]))
    )
    with pytest.raises(pgm.UnsupportedError, match="outliers in row 1"):
        engine.query_cases({"y": [np.nan, 1e13], "x": [0, 1e13]})


def test_a_filter_keeps_down_the_state_that_a_second_outlier_rules_out():
    means = [[0, 1], [2, 0], [0, 1], [0, 0]]
    z, variances = pgm.Discrete("z", 4), np.array([[1, 1]] * 3 + [[1, 2]])
    family = pgm.LinearGaussian(means, None, np.eye(2) * variances[..., None])
    transitions = [[0, 1, 0, 0], [0.7, 0, 0.3, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    factors = [
        pgm.conditional(z, pgm.Table(transitions), switch=[z.prev]),
        pgm.conditional(pgm.Real("v", 2), family, switch=[z]),
    ]
    graph = pgm.Graph(factors, initial=[pgm.conditional(z, pgm.Table([0.4, 0.6, 0, 0]))])
    frame = {"v": [[-1e7, 0], [0, 1e37], [np.nan] * 2]}
    found = np.asarray(pgm.JunctionTree(pgm.Model(graph)).filter_sequence(frame)["z"])
    np.testing.assert_allclose(found[1:], [[0.7, 0, 0.3, 0], [0, 0.7, 0.3, 0]], atol=1e-12)


@pytest.mark.parametrize("name", ["Gibbs", "MeanField", "LoopyPropagation", "ParticleFilter"])
def test_an_approximate_engine_is_right_or_refuses(name):
    def posterior(variances, y):
        factors = [gaussian("y", [5] * 3, variances), gaussian("x", MEANS)]
        model = pgm.Model(pgm.Graph([pgm.conditional(Z, pgm.Table(PRIOR)), *factors]))
        return np.asarray(getattr(pgm, name)(model).query({"y": y, "x": 0.4})["z"])

    expected = normalized(PRIOR * norm.pdf(0.4, MEANS))
    np.testing.assert_allclose(posterior([1, 1, 1], 1e5), expected, atol=1e-5)
    np.testing.assert_allclose(posterior([1, 2, 1], 999_999_999), [0, 1, 0], atol=1e-12)
    with pytest.raises(pgm.UnsupportedError, match=r"gross outlier .* make it a gap"):
        posterior([1, 1, 1], 999_999_999)


def test_a_count_that_no_integer_holds_is_refused():
    graph = pgm.Graph([pgm.conditional(pgm.Count("n"), pgm.Poisson(2))])
    with pytest.raises(pgm.DataError, match=r"'n', row 1: 1e\+30 .* below 2\^63"):
        pgm.encode(graph, {"n": [3, 1e30]})


@pytest.mark.parametrize("sentinel", [*SENTINELS, 1e17, 1e100])
def test_of_equal_variances_the_nearest_mean_wins(sentinel):
    factors = [pgm.conditional(Z, pgm.Table(PRIOR)), gaussian("y", [1, 0, 1]), gaussian("x", MEANS)]
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph(factors)))
    found = engine.query_cases({"y": [sentinel, -sentinel], "x": [0.4, 0.4]})
    expected = normalized(PRIOR * norm.pdf(0.4, MEANS) * [[1, 0, 1], [0, 1, 0]])
    np.testing.assert_allclose(np.asarray(found["z"]), expected)
    np.testing.assert_allclose(found.log_evidence, -((sentinel + np.array([-1, 0])) ** 2) / 2)
