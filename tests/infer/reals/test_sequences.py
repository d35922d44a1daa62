"""The particle filter and the Gaussian approximation, against exact passes, paths and grids."""

import copy
import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import pgm

X, Y, Z = pgm.Real("x"), pgm.Real("y"), pgm.Discrete("z", 2)
CHAIN = [pgm.conditional(Z, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[Z.prev])]


def given(child, family, *inputs, **options):
    return pgm.conditional(child, family, inputs=inputs, **options)


def slice_of(factors, *initial):
    return pgm.Model(pgm.Graph(factors, initial=initial))


def observed(model, steps, gaps=()):
    y = pgm.sample(model, steps=steps, rng=1)["y"].astype(float)
    y[list(gaps)] = np.nan
    return {"y": y}


def tracking(start=None):
    x, y = pgm.Real("x", 2), pgm.Real("y", 2)
    drift = pgm.LinearGaussian([0, 0], [[1, 1], [0, 0.9]], [[0, 0], [0, 0.3]])
    view = pgm.LinearGaussian([1, 0], [[1, 0], [1, 1]], [[1, 0.3], [0.3, 2]])
    first = pgm.diffuse(x) if start else given(x, pgm.LinearGaussian([0, 1], None, 2.0))
    return slice_of([given(x, drift, x.prev), given(y, view, x)], first)


def switching():
    x = pgm.Real("x", 2)
    drift = pgm.LinearGaussian(
        [[0, 0], [1, -1]], [np.eye(2) * 0.9, [[0, 1], [-0.5, 0]]], [np.eye(2) * 0.1, np.eye(2)]
    )
    factors = [
        given(x, drift, x.prev, switch=[Z]),
        given(Y, pgm.LinearGaussian(0.0, [[1, 0.5]], 0.3), x),
    ]
    return slice_of(
        CHAIN + factors, pgm.stationary(Z), given(x, pgm.LinearGaussian([0, 0], None, 1.0))
    )


def autoregressive():
    drift = pgm.LinearGaussian([[0.0], [2.0]], [[[0.8]], [[-0.3]]], [[[0.2]], [[1.0]]])
    first = given(Y, pgm.LinearGaussian(0.0, None, 1.0))
    return slice_of([*CHAIN, given(Y, drift, Y.prev, switch=[Z])], pgm.stationary(Z), first)


def volatility():
    noise = pgm.NonlinearGaussian(lambda x: 0.0, np.exp)
    drift = pgm.LinearGaussian(0.0, 0.9, 0.2)
    return slice_of([given(X, drift, X.prev), given(Y, noise, X)], pgm.stationary(X))


def bending():
    drift = pgm.NonlinearGaussian(lambda x: 0.5 * x + np.sin(x), 0.5)
    first = given(X, pgm.LinearGaussian(0.0, None, 1.0))
    return slice_of(
        [given(X, drift, X.prev), given(Y, pgm.LinearGaussian(0.0, 1.0, 0.5), X)], first
    )


def on_grid(make, y):
    """The log-likelihood, and the filtered and smoothed means."""
    x, norm = np.linspace(-8, 8, 401), stats.norm.pdf
    if make is volatility:
        first, move = norm(x, 0, (0.2 / 0.19) ** 0.5), norm(x, 0.9 * x[:, None], 0.2**0.5)
        seen = norm(y[:, None], 0, np.exp(x / 2))
    else:
        first, move = norm(x), norm(x, (0.5 * x + np.sin(x))[:, None], 0.5**0.5)
        seen = norm(y[:, None], x, 0.5**0.5)
    seen, forward, backward = np.nan_to_num(seen, nan=1.0) * 0.04, [], [np.ones(len(x))]
    for own in seen:
        forward.append((forward[-1] @ move if forward else first) * own)
    for own in seen[:0:-1]:
        backward.insert(0, move @ (own * backward[0]))
    forward = np.array(forward)
    return np.log(forward[-1].sum()), *(
        p @ x / p.sum(axis=1) for p in (forward, forward * backward)
    )


def by_paths(model, data, name):
    """The log-likelihood, and the smoothed chances of z = 1 and means of a variable."""
    steps = len(data["y"])
    paths = np.array(list(itertools.product(range(2), repeat=steps)))
    tiled = {"y": np.tile(data["y"], len(paths)), "z": paths.ravel()}
    post = pgm.JunctionTree(model).query_sequence(tiled, lengths=[steps] * len(paths))
    shares = np.exp(post.log_evidences - (total := logsumexp(post.log_evidences)))
    return (
        total,
        shares @ paths,
        np.tensordot(shares, post[name].mean.reshape(len(paths), steps, -1), 1),
    )


@pytest.mark.parametrize("start", [None, "diffuse"])
def test_linear_gaussian_chains_need_no_draw(start):
    model, data = tracking(start), observed(tracking(), 12, [4])
    data["y"][6, 0] = np.nan
    exact = pgm.JunctionTree(model).filter_sequence(data)
    ours = pgm.ParticleFilter(model, 10, rng=0).filter_sequence(data)
    assert ours.exact and ours.error == 0
    assert ours.log_evidence == pytest.approx(exact.log_evidence, abs=1e-6)
    for name in "xy":
        np.testing.assert_allclose(ours[name].mean, exact[name].mean, atol=1e-6)
        np.testing.assert_allclose(ours[name].covariance, exact[name].covariance, atol=1e-6)
    ours = pgm.GaussianApproximation(model, rng=0).query_sequence(data)
    assert ours.log_evidence == pytest.approx(exact.log_evidence, abs=1e-8)
    np.testing.assert_allclose(
        ours["x"].mean, pgm.JunctionTree(model).query_sequence(data)["x"].mean, atol=1e-8
    )


def test_paths_of_a_singular_chain_are_the_kalman_smoothers():
    model, data = tracking(), observed(tracking(), 10, [4])
    exact = pgm.JunctionTree(model).query_sequence(data)["x"]
    paths = pgm.ParticleFilter(model, rng=0).sample_sequence(data, 1000, rng=0)["x"]
    assert abs((paths.mean(axis=0) - exact.mean) / exact.sd).max() < 0.15
    np.testing.assert_allclose(paths.std(axis=0), exact.sd, rtol=0.1)
    np.testing.assert_allclose(paths[:, 1:, 0], paths[:, :-1].sum(axis=2), atol=1e-9)


@pytest.mark.parametrize(
    ("make", "gaps", "name"), [(switching, [3], "x"), (autoregressive, [2, 5, 6], "y")]
)
def test_switches_agree_with_every_path(make, gaps, name):
    model = make()
    data = observed(model, 9, gaps)
    total, chances, means = by_paths(model, data, name)
    assert pgm.ParticleFilter(model, rng=0).log_likelihoods(data)[0] == pytest.approx(
        total, abs=1e-9
    )
    assert pgm.ParticleFilter(model, 30, rng=0).log_likelihoods(data)[0] == pytest.approx(
        total, abs=0.05
    )
    engines = [(pgm.ParticleFilter(model, 2000, rng=0), 0.08)]
    for engine, tol in engines + [(pgm.engine(model, quiet=True), 1e-4)] * (name == "y"):
        post = engine.query_sequence(data)
        np.testing.assert_allclose(np.asarray(post["z"])[:, 1], chances, atol=tol / 2)
        np.testing.assert_allclose(post[name].mean, means, atol=tol)


@pytest.mark.parametrize("make", [volatility, bending])
@pytest.mark.parametrize("kind", [pgm.ParticleFilter, pgm.GaussianApproximation, pgm.Quadrature])
def test_nonlinear_chains_agree_with_a_grid(make, kind):
    model, data = make(), observed(make(), 25, [7])
    total, filtered, smoothed = on_grid(make, data["y"])
    engine, tol = (
        (kind(model), 1e-4) if kind is pgm.Quadrature else (kind(model, 3000, rng=0), 0.15)
    )
    post = engine.query_sequence(data)
    assert not post.exact
    assert post.log_evidence == pytest.approx(total, abs=tol)
    np.testing.assert_allclose(post["x"].mean[:, 0], smoothed, atol=tol)
    if kind is not pgm.GaussianApproximation:
        np.testing.assert_allclose(engine.filter_sequence(data)["x"].mean[:, 0], filtered, atol=tol)


@pytest.mark.parametrize("kind", [pgm.ParticleFilter, pgm.GaussianApproximation])
def test_errors_are_the_size_of_the_misses(kind):
    y, copies = observed(volatility(), 6)["y"], 40
    engine, data = kind(volatility(), 200, rng=0), {"y": np.tile(y, copies)}
    found = engine._evidence(pgm.encode(engine.model.graph, data, lengths=[6] * copies))
    misses = (found.logs - on_grid(volatility, y)[0]) / found.errors()[0]
    assert 0.7 < np.sqrt(np.mean(misses**2)) < 1.5


def test_forecast_intervals_and_online_steps():
    model, data = volatility(), observed(volatility(), 6)
    engine = pgm.ParticleFilter(model, 4000, rng=0)
    ahead, nodes = engine.forecast(data, 3), pgm.Quadrature(model).forecast(data, 3)
    np.testing.assert_allclose(ahead["y"].sd, nodes["y"].sd, rtol=0.1)
    ends = stats.norm.interval(0.8, nodes["x"].mean, nodes["x"].sd)
    for found in (ahead, nodes):
        np.testing.assert_allclose(found["x"].interval(0.8), ends, atol=0.15)
    online = engine.online()
    for y in data["y"]:
        fork, post = copy.copy(online), online.update({"y": y})
    assert post.log_evidence == pytest.approx(engine.log_likelihoods(data)[0], abs=1e-9)
    assert fork.update({"y": y})["x"].mean == post["x"].mean


def test_outliers_are_named_by_row():
    engine = pgm.ParticleFilter(volatility(), rng=0)
    with pytest.warns(pgm.ConvergenceWarning, match="degenerated in row 1"):
        assert np.isfinite(engine.log_likelihoods({"y": [0.1, 1e3, 0.2]})).all()
    counts = given(pgm.Count("y"), pgm.Binomial(3, 0.0, 1.0), X)
    model = slice_of([volatility().graph.factors[0], counts], pgm.stationary(X))
    for engine in (pgm.ParticleFilter(model, rng=0), pgm.GaussianApproximation(model, rng=0)):
        with pytest.raises(pgm.PgmError, match="row 2"):
            engine.query_sequence({"y": [1, 2, 4]})


def test_the_engine_is_exact_where_the_graph_or_the_data_allow(capsys):
    assert isinstance(pgm.engine(tracking()), pgm.JunctionTree)
    assert not capsys.readouterr().out
    assert isinstance(pgm.engine(switching()), pgm.ParticleFilter)
    assert "'z' switches the chain of 'x'" in capsys.readouterr().out
    engine = pgm.engine(autoregressive())
    assert engine.query_sequence({"y": [0.1, 0.2, 0.3]}).exact
    assert not engine.query_sequence({"y": [0.1, np.nan, 0.3]}).exact
    with pytest.raises(pgm.UnsupportedError, match=r"pgm\.engine"):
        pgm.JunctionTree(autoregressive()).query_sequence({"y": [0.1, np.nan, 0.3]})


def test_the_engine_forecasts_a_switching_autoregression():
    model, data = autoregressive(), observed(autoregressive(), 4)
    ahead = pgm.engine(model, quiet=True).forecast(data, 3)
    means = by_paths(model, {"y": np.append(data["y"], [np.nan] * 3)}, "y")[2]
    np.testing.assert_allclose(ahead["y"].mean, means[4:], atol=1e-4)


def test_a_forecast_of_counts_has_exact_moments_and_whole_ends():
    counts = given(pgm.Count("y"), pgm.GLM("poisson", bias=0.0, weights=1.0), X)
    model = slice_of([volatility().graph.factors[0], counts], pgm.stationary(X))
    ahead = pgm.engine(model, quiet=True).forecast({"y": [np.nan]}, 1)["y"]
    assert ahead.mean == pytest.approx(np.exp(0.1 / 0.19), rel=1e-5)
    np.testing.assert_array_equal(np.ravel(ahead.interval(0.7)), [0, 3])


def test_a_fit_that_runs_away_on_a_flat_gap_is_refused():
    drift = pgm.LinearGaussian([[0.0], [1.0]], [[[1e-4]], [[0.9]]], 1.0)
    model = slice_of(
        [*CHAIN, given(Y, drift, Y.prev, switch=[Z])], pgm.stationary(Z), pgm.diffuse(Y)
    )
    with pytest.raises(pgm.DataError, match=r"'y', row 0.*no maximum"):
        pgm.em(model, {"y": [np.nan, 0.5, -1.0, 0.3]})


def test_a_missed_mode_is_not_passed_off():
    jump = pgm.NonlinearGaussian(lambda x: x / 2 + 25 * x / (1 + x * x), 10.0)
    square = pgm.NonlinearGaussian(lambda x: x * (x + 1) / 20, 1.0)
    first = given(X, pgm.LinearGaussian(0.0, None, 5.0))
    model = slice_of([given(X, jump, X.prev), given(Y, square, X)], first)
    with pytest.warns(pgm.ConvergenceWarning, match="missed a mode"):
        pgm.GaussianApproximation(model, rng=0).log_likelihoods(observed(model, 30))


def test_particles_take_a_positive_parent():
    waiting = given(X, pgm.GLM("gamma", bias=0.0, dispersion=1.0))
    model = pgm.Model(pgm.Graph([waiting, given(Z, pgm.Softmax(0.0, 1.0), X)]))
    post = pgm.ParticleFilter(model, rng=0).query({"z": 1})
    assert abs(post.log_evidence - np.log(np.log(2))) < 3 * post.error < 0.05


@pytest.mark.parametrize("kind", [pgm.ParticleFilter, pgm.GaussianApproximation, pgm.Quadrature])
def test_data_with_no_gap_and_with_nothing_else(kind):
    engine, whole = kind(volatility()), {"x": [0.1, 0.3], "y": [1.0, -1.0]}
    exact = pgm.JunctionTree(volatility()).log_likelihoods(whole)
    np.testing.assert_allclose(engine.log_likelihoods(whole), exact)
    post = engine.query_sequence({"y": [np.nan] * 3})
    assert post.log_evidence == pytest.approx(0, abs=1e-4)
    np.testing.assert_allclose(post["x"].variance, 0.2 / 0.19, rtol=0.4)


def test_the_gaussian_approximation_takes_a_hidden_chain_of_another_family():
    view = given(Y, pgm.LinearGaussian(0.0, 1.0, 0.5), X)
    first = given(X, pgm.LinearGaussian(0.0, None, 1.0))
    normal, nearly = (
        slice_of([given(X, drift, X.prev), view], first)
        for drift in (pgm.LinearGaussian(0.2, 0.8, 1.0), pgm.StudentT(0.2, 0.8, scale=1.0, df=1e7))
    )
    data = observed(normal, 5, [2])
    exact = pgm.JunctionTree(normal).query_sequence(data)
    post = pgm.GaussianApproximation(nearly, rng=0).query_sequence(data)
    assert post.log_evidence == pytest.approx(exact.log_evidence, abs=0.02)
    np.testing.assert_allclose(post["x"].mean, exact["x"].mean, atol=0.05)


@pytest.mark.parametrize("question", ["query_sequence", "filter_sequence"])
def test_a_gap_keeps_a_distant_regime(question):
    drift = pgm.LinearGaussian([[0.0], [60.0]], [[[0.3]], [[0.3]]], 1.0)
    first = given(Y, pgm.LinearGaussian(0.0, None, 1.0))
    model = slice_of([*CHAIN, given(Y, drift, Y.prev, switch=[Z])], pgm.stationary(Z), first)
    data = {"y": [0.1, -0.4, np.nan, np.nan]}
    _, chances, means = by_paths(model, data, "y")
    post = getattr(pgm.engine(model, quiet=True), question)(data)
    np.testing.assert_allclose(np.asarray(post["z"])[2:, 1], chances[2:], atol=0.03)
    np.testing.assert_allclose(post["y"].mean, means, atol=2)
    with pytest.warns(pgm.ConvergenceWarning, match="missed a mode in row 2"):
        getattr(pgm.Quadrature(model), question)(data)


def test_a_constant_has_the_same_nodes_at_every_step():
    level, data = pgm.Real("level", constant=True), {"y": [-2.0, 0.0]}
    prior = given(level, pgm.LinearGaussian(0.0, None, 1.0))
    normal, nearly = (
        slice_of(
            [prior, given(Y, family(0.15, [0.15, 0.5]), level, Y.prev)],
            given(Y, family(0.0, 1.0), level),
        )
        for family in (
            lambda mean, weights: pgm.LinearGaussian(mean, weights, 1.0),
            lambda mean, weights: pgm.StudentT(mean, weights, scale=1.0, df=1e7),
        )
    )
    post, exact = pgm.Quadrature(nearly), pgm.JunctionTree(normal)
    np.testing.assert_allclose(
        post.query_sequence(data)["level"].mean, exact.query_sequence(data)["level"].mean, atol=1e-5
    )


def test_a_fit_says_that_it_missed_a_distant_regime():
    drift = pgm.LinearGaussian([[0.0], [60.0]], [[[0.3]], [[0.3]]], 1.0)
    first = given(Y, pgm.LinearGaussian(0.0, None, pgm.Parameter(1.0, frozen=True)))
    model = slice_of([*CHAIN, given(Y, drift, Y.prev, switch=[Z])], pgm.stationary(Z), first)
    data = {"y": pgm.sample(model, steps=60, rng=1)["y"]}
    data["y"][np.arange(60) % 10 > 6] = np.nan
    with pytest.warns(pgm.PgmWarning, match=r"likelihood may be off.* missed a mode"):
        fit = pgm.em(model, data, max_iter=1, tol=0)
    assert fit.history[-1] < pgm.ParticleFilter(fit.model, rng=0).log_likelihoods(data)[0] - 0.1
