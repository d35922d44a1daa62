"""Variational Bayes, against closed forms, enumeration and the definition of its bound."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pgm
from pgm import Parameter as P


def dirichlet_evidence(counts, alpha):
    alpha = np.broadcast_to(alpha, np.shape(counts))

    def log_beta(a):
        return (special.gammaln(a).sum(-1) - special.gammaln(a.sum(-1))).sum()

    return log_beta(alpha + counts) - log_beta(alpha)


def table(alpha, **options):
    return pgm.Table(P(prior=pgm.Dirichlet(alpha), **options))


def mixture(prior=None, states=2, dim=2, structure="full", weights=None):
    z, y = pgm.Discrete("z", states), pgm.Real("y", dim)
    prior = prior or pgm.NormalInverseWishart(0.0, 0.1, dim + 1.0, 1.0)
    noise = pgm.LinearGaussian(covariance=P(prior=prior), structure=structure)
    weights = pgm.Table(P(prior=weights or pgm.Dirichlet(0.5)))
    return pgm.Graph([pgm.conditional(z, weights), pgm.conditional(y, noise, switch=[z])])


def blobs(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 2)) + 4 * (np.arange(rows) % 2)[:, None]


def assert_rises(fit):
    assert np.diff(fit.history).min() > -1e-9 * abs(fit.lower_bound)


def test_complete_tables_give_the_evidence_and_gaps_at_leaves_count_for_nothing():
    rng = np.random.default_rng(0)
    a, b = pgm.Discrete("a", 3), pgm.Discrete("b", 4)
    graph = pgm.Graph([pgm.conditional(a, table(1e-3)), pgm.conditional(b, table(0.5), switch=[a])])
    frame = {"a": rng.integers(2, size=50), "b": rng.integers(4, size=50).astype(float)}
    frame["b"][::3] = np.nan
    weights = rng.uniform(0, 2, 50)
    fit = pgm.variational_bayes(graph, frame, weights=weights, rng=0)
    first, second, seen = np.bincount(frame["a"], weights, 3), np.zeros((3, 4)), frame["b"] >= 0
    np.add.at(second, (frame["a"][seen], frame["b"][seen].astype(int)), weights[seen])
    exact = dirichlet_evidence(first, 1e-3) + dirichlet_evidence(second, 0.5)
    assert fit.lower_bound == pytest.approx(exact, abs=1e-9)
    found, each = fit.posterior["b.probabilities"], second + 0.5
    marginal = stats.beta(each, each.sum(1, keepdims=True) - each)
    np.testing.assert_allclose(found.mean, marginal.mean())
    np.testing.assert_allclose(found.sd, marginal.std())
    np.testing.assert_allclose(found.interval(0.9), marginal.interval(0.9))
    np.testing.assert_allclose(fit.model.parameters["b.probabilities"], marginal.mean())
    assert (fit.kind, fit.point_estimates, fit.converged) == ("lower bound", (), True)


def test_frozen_entries_and_shared_keys():
    a, b = pgm.Discrete("a", 3), pgm.Discrete("b", 3)
    shared = table(0.7, value=[0.2, 0.4, 0.4], frozen=[True, False, False], key="p")
    graph = pgm.Graph([pgm.conditional(a, shared), pgm.conditional(b, shared)])
    fit = pgm.variational_bayes(graph, {"a": [0, 1, 1], "b": [2, 1, 0]})
    exact = 2 * np.log(0.2) + 4 * np.log(0.8) + dirichlet_evidence([3, 1], 0.7)
    assert fit.lower_bound == pytest.approx(exact, abs=1e-9)
    assert (fit.posterior["p"].sample(5, 0)[:, 0] == 0.2).all()


def test_complete_coins_and_counts_give_the_evidence():
    rng = np.random.default_rng(1)
    coins, counts, flag = pgm.Count("c", 2), pgm.Count("n", 3), pgm.Discrete("f", ["yes", "no"])
    graph = pgm.Graph(
        [
            pgm.conditional(coins, pgm.Bernoulli(P(prior=pgm.Beta(0.5, 2)))),
            pgm.conditional(flag, pgm.Bernoulli(P(prior=pgm.Beta(3, 0.2)))),
            pgm.conditional(counts, pgm.Poisson(P(prior=pgm.Gamma(0.4, 2), index=[0, 0, 1]))),
        ]
    )
    c, n = rng.integers(2, size=(20, 2)).astype(float), rng.poisson(3, (20, 3)).astype(float)
    c[0, 0] = n[1, 2] = np.nan
    fit = pgm.variational_bayes(graph, {"c": c, "n": n, "f": ["yes"] * 15 + ["no"] * 5})
    exact = dirichlet_evidence(np.array([(c == 1).sum(0), (c == 0).sum(0)]).T, [0.5, 2])
    exact += dirichlet_evidence([15, 5], [3, 0.2])
    for seen in (n[:, :2].ravel(), np.delete(n[:, 2], 1)):
        for at, value in enumerate(seen):
            exact += stats.nbinom.logpmf(value, 0.4 + seen[:at].sum(), (2 + at) / (3 + at))
    assert fit.lower_bound == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("structure", ["full", "diag", "spherical"])
@pytest.mark.parametrize("width", [0, 2])
def test_the_joint_prior_gives_the_matrix_t_evidence(structure, width):
    rng = np.random.default_rng(2)
    x, y, strength = (
        rng.normal(3, 1, (9, width)),
        rng.normal(1, 2, (9, 2)),
        [0.3, 2, 5][: 1 + width],
    )
    prior = pgm.NormalInverseWishart([1, -1], strength, 3.5, 1.5)
    family = pgm.LinearGaussian(covariance=P(prior=prior), structure=structure)
    inputs = [pgm.Input("x", 2)] * bool(width)
    graph = pgm.Graph([pgm.conditional(pgm.Real("y", 2), family, inputs=inputs)])
    fit = pgm.variational_bayes(graph, {"y": y} | ({"x": x} if width else {}))
    design, gaps = np.column_stack([np.ones(9), x]), y - [1, -1]
    rows = np.eye(9) + design / strength @ design.T
    if structure == "diag":
        exact = stats.multivariate_t(np.zeros(9), rows * 1.5 / 3.5, df=3.5).logpdf(gaps.T).sum()
    elif structure == "spherical":
        shape = np.kron(rows, np.eye(2)) * 1.5 / 3.5
        exact = stats.multivariate_t(np.zeros(18), shape, df=7).logpdf(gaps.ravel())
    else:
        scale = 1.5 * np.eye(2) + gaps.T @ np.linalg.solve(rows, gaps)
        exact = special.multigammaln(12.5 / 2, 2) - special.multigammaln(3.5 / 2, 2)
        exact += 3.5 * np.log(1.5) - 12.5 / 2 * np.linalg.slogdet(scale)[1]
        exact -= 9 * np.log(np.pi) + np.linalg.slogdet(rows)[1]
    assert fit.lower_bound == pytest.approx(exact, abs=1e-9)
    assert_draws_agree(fit)


def assert_draws_agree(fit):
    for key, own in fit.posterior.items():
        drawn, (low, high) = own.sample(20_000, 0), own.interval(0.8)
        assert (np.abs(drawn.mean(0) - own.mean) <= 0.04 * own.sd + 1e-12).all(), key
        np.testing.assert_allclose(drawn.std(0), own.sd, 0.15, 1e-12, err_msg=key)
        inside = ((low <= drawn) & (drawn <= high)).mean(0)[own.sd > 0]
        np.testing.assert_allclose(inside, 0.8, atol=0.03, err_msg=key)


def test_normal_priors_with_known_noise_give_the_evidence_under_ties_and_frozen_entries():
    rng = np.random.default_rng(3)
    g, noise = pgm.Discrete("g", 2), np.array([[1.0, 0.6], [0.6, 2.0]])
    slopes = P([[0, 0], [0, 0.5]], by=[], index=[[0, 0], [1, 2]], frozen=[[0, 0], [0, 1]])
    family = pgm.LinearGaussian(
        P(prior=pgm.Normal(1, 4)),
        P(**vars(slopes) | {"prior": pgm.Normal(0, 2)}),
        P(noise, by=[], frozen=True),
    )
    graph = pgm.Graph(
        [pgm.conditional(pgm.Real("y", 2), family, switch=[g], inputs=[pgm.Input("x", 2)])]
    )
    x, y, group = rng.normal(size=(7, 2)), rng.normal(size=(7, 2)), np.arange(7) % 2
    fit = pgm.variational_bayes(graph, {"x": x, "y": y, "g": group})
    design = np.zeros((7, 2, 6))
    design[np.arange(7), 0, 2 * group] = design[np.arange(7), 1, 2 * group + 1] = 1
    design[:, 0, 4], design[:, 1, 5] = x.sum(1), x[:, 0]
    design, mean = design.reshape(14, 6), np.column_stack([np.ones(7), 1 + 0.5 * x[:, 1]]).ravel()
    covariance = design * [4, 4, 4, 4, 2, 2] @ design.T + np.kron(np.eye(7), noise)
    exact = stats.multivariate_normal(mean, covariance).logpdf(y.ravel())
    assert fit.lower_bound == pytest.approx(exact, abs=1e-9)
    assert_draws_agree(fit)


def test_with_hidden_states_the_bound_is_below_the_enumerated_evidence():
    z, y = pgm.Discrete("z", 2), pgm.Discrete("y", 3)
    graph = pgm.Graph(
        [
            pgm.conditional(z, table(0.5), switch=[z.prev]),
            pgm.conditional(y, table([[3, 1, 0.2], [0.2, 1, 3]]), switch=[z]),
        ],
        initial=[pgm.conditional(z, table(1.0))],
    )
    seen, logs = np.array([0, 0, 2, 2, 1, 0, 2]), []
    for path in map(np.array, itertools.product(range(2), repeat=len(seen))):
        moves = np.bincount(2 * path[:-1] + path[1:], minlength=4).reshape(2, 2)
        symbols = np.bincount(3 * path + seen, minlength=6).reshape(2, 3)
        emitted = dirichlet_evidence(symbols, [[3, 1, 0.2], [0.2, 1, 3]])
        logs.append(np.log(0.5) + dirichlet_evidence(moves, 0.5) + emitted)
    fit = pgm.variational_bayes(graph, {"y": seen}, rng=0)
    assert max(logs) <= fit.lower_bound < special.logsumexp(logs)
    assert_rises(fit)
    padded = pgm.variational_bayes(graph, {"y": [*seen, np.nan, np.nan]}, rng=0)
    assert padded.lower_bound == pytest.approx(fit.lower_bound, abs=1e-5)


def factor_analysis(weights=None):
    x, y = pgm.Real("x", 2), pgm.Real("y", 4)
    unit = pgm.LinearGaussian(P(0.0, frozen=True), None, P(1.0, frozen=True))
    priors = pgm.Normal(0, 10), weights or pgm.Normal(0, 1), pgm.InverseGamma(2, 1)
    family = pgm.LinearGaussian(*(P(prior=prior) for prior in priors), structure="diag")
    return pgm.Graph([pgm.conditional(x, unit), pgm.conditional(y, family, inputs=[x])])


def one_factor(rows):
    rng = np.random.default_rng(4)
    return rng.normal(size=(rows, 1)) * [2, -1, 1, 3] + 0.5 * rng.normal(size=(rows, 4))


def test_with_hidden_regressors_the_bound_is_its_definition():
    y = one_factor(12)
    fit = pgm.variational_bayes(factor_analysis(), {"y": y}, rng=0)
    assert_rises(fit)
    conjugates, state = fit._source
    drawn = {
        k: v
        for p in conjugates.parts
        for k, v in p.draw(state, 200_000, np.random.default_rng(0)).items()
    }
    both, noise = np.dstack([drawn["y.mean"], drawn["y.weights"]]), drawn["y.covariance"]
    # E log p(y, x | parameters) is quadratic in x, which is integrated out by hand.
    precision, mean = (1 / noise).mean(0), both.mean(0)
    square = np.einsum("sai,saj,a->ij", both, both, precision) / len(both)
    linear = y * precision @ mean
    constant = -0.5 * (np.log(2 * np.pi * noise).mean(0).sum() + y**2 @ precision + square[0, 0])
    pull, curvature = linear[:, 1:] - square[0, 1:], np.eye(2) + square[1:, 1:]
    total = (constant + linear[:, 0]).sum() + 0.5 * np.vdot(pull @ np.linalg.inv(curvature), pull)
    total -= 6 * np.linalg.slogdet(curvature)[1]
    total += stats.norm.logpdf(both, 0, np.sqrt([10, 1, 1])).sum() / len(both)
    total += sum(stats.multivariate_normal(cov=np.cov(both[:, a].T)).entropy() for a in range(4))
    own = fit.posterior["y.covariance"].parameters
    total += stats.invgamma.logpdf(noise, 2).mean(0).sum()
    total += stats.invgamma(own["shape"], scale=own["scale"]).entropy().sum()
    assert fit.lower_bound == pytest.approx(total, abs=0.1)


def test_learned_variances_switch_off_a_spare_factor():
    graph, learn = factor_analysis(pgm.Normal(0, [1.0, 1.0])), {"y.weights": "variance"}
    fit = pgm.variational_bayes(graph, {"y": one_factor(100)}, learn_priors=learn, tol=1e-3, rng=0)
    small, large = np.sort(fit.priors["y.weights"].variance)
    assert small < 0.02 < 2 < large
    assert_rises(fit)


def _hierarchies():
    rng, g = np.random.default_rng(5), pgm.Discrete("g", 12)
    group = np.arange(180) % 12
    level = rng.gamma(2, 1, 12)[group]
    real = rng.normal(size=(180, 2)) * level[:, None] + rng.normal(3, 2, (12, 2))[group]
    coin = (rng.random(180) < level / (2 + level)).astype(int)

    def noise(prior, **options):
        return pgm.LinearGaussian(P(3.0, frozen=True), None, P(prior=prior), **options)

    def joint(prior):
        return pgm.LinearGaussian(covariance=P(prior=prior))

    def means(prior):
        return pgm.LinearGaussian(P(prior=prior), None, P(4.0, frozen=True))

    vector = pgm.Real("y", 2)
    for prior, child, make, y in [
        (pgm.Dirichlet([1, 1]), pgm.Discrete("y", 2), lambda p: pgm.Table(P(prior=p)), coin),
        (pgm.StickBreaking(1), pgm.Discrete("y", 2), lambda p: pgm.Table(P(prior=p)), coin),
        (pgm.Beta(1, 1), pgm.Count("y"), lambda p: pgm.Bernoulli(P(prior=p)), coin),
        (pgm.Gamma(1, 1), pgm.Count("y"), lambda p: pgm.Poisson(P(prior=p)), rng.poisson(level)),
        (pgm.Normal(0, 1), vector, means, real),
        (pgm.InverseGamma(1, 1), vector, lambda p: noise(p, structure="diag"), real),
        (pgm.InverseWishart(3, np.eye(2)), vector, noise, real),
        (pgm.NormalInverseWishart([0, 0], 1, 3, 1), vector, joint, real),
    ]:

        def graph(own, child=child, make=make):
            return pgm.Graph([pgm.conditional(child, make(own), switch=[g])])

        yield pytest.param(prior, graph, {"g": group, "y": y}, id=type(prior).__name__)


@pytest.mark.parametrize(("prior", "graph", "frame"), list(_hierarchies()))
def test_learned_settings_maximize_the_evidence(prior, graph, frame):
    (key,) = (key for key, block in graph(prior).blocks.items() if block.prior)
    fit = pgm.variational_bayes(graph(prior), frame, learn_priors=key, tol=1e-9)
    assert_rises(fit)
    best = fit.priors[key].settings()

    def evidence(**changes):
        return pgm.variational_bayes(graph(type(prior)(**best | changes)), frame).lower_bound

    assert evidence() == pytest.approx(fit.lower_bound, abs=1e-6)
    for name, factor in itertools.product(best, (0.98, 1.02)):
        assert evidence(**{name: factor * np.array(best[name])}) < fit.lower_bound


def test_stick_breaking_is_a_dirichlet_of_two_states():
    frames = {"y": blobs(30)}
    sticks = pgm.variational_bayes(mixture(weights=pgm.StickBreaking(1)), frames, rng=0)
    plain = pgm.variational_bayes(mixture(weights=pgm.Dirichlet(1)), frames, rng=0)
    assert sticks.lower_bound == pytest.approx(plain.lower_bound, abs=1e-6)
    assert_draws_agree(sticks)


@pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")
@pytest.mark.parametrize("frozen", [False, True])
def test_an_inverse_gamma_suits_a_full_covariance_of_one_dimension(frozen):
    z, rows, found = pgm.Discrete("z", 2), {"z": [0, 0, 1, 1, 1], "y": [1.0, 2, -3, 0, 5]}, []
    for structure, axes in (("full", (2, 1, 1)), ("diag", (2, 1))):
        noise = P(1.0, frozen=np.reshape([frozen, False], axes), prior=pgm.InverseGamma(3, 2))
        family = pgm.LinearGaussian(P(prior=pgm.Normal(0, 4)), None, noise, structure=structure)
        graph = pgm.Graph([pgm.conditional(pgm.Real("y"), family, switch=[z])])
        fit = pgm.variational_bayes(graph, rows, learn_priors={"y.covariance": "scale"}, max_iter=4)
        draws = pgm.sample_parameters(graph, rows, draws=3, burn_in=0, chains=1, rng=0)
        own, mode = fit.posterior["y.covariance"], pgm.em(graph, rows, rng=0).model.parameters
        parts = (
            own.mean,
            own.sd,
            *own.interval(),
            draws["y.covariance"][0, -1],
            mode["y.covariance"],
        )
        assert {part.shape for part in parts} == {axes}
        found.append([fit.lower_bound, *np.ravel(parts)])
    np.testing.assert_allclose(*found, rtol=1e-6)


def test_other_blocks_are_point_estimates():
    z, y, x = pgm.Discrete("z", 2), pgm.Real("y"), pgm.Input("x")
    family = pgm.LinearGaussian(P(prior=pgm.Normal(0, 100)))
    graph = pgm.Graph(
        [
            pgm.conditional(z, pgm.Softmax(), inputs=[x]),
            pgm.conditional(y, family, switch=[z], inputs=[x]),
        ]
    )
    frame = pd.DataFrame(
        blobs() * [0.3, 1] + np.arange(120)[:, None] % 3 * [1, 0], columns=["x", "y"]
    )
    fit = pgm.variational_bayes(graph, frame, rng=0, n_init=1)
    assert list(fit.posterior) == ["y.mean"]
    assert {"y.weights", "y.covariance"} < set(fit.point_estimates)
    assert "point estimate" in str(fit)
    assert_rises(fit)
    with pytest.raises(pgm.UnknownNameError, match="point_estimates"):
        fit.posterior["y.weights"]
    chunked = pgm.variational_bayes(fit.model, lambda: [frame[:50], frame[50:]])
    assert chunked.lower_bound == pytest.approx(fit.lower_bound, abs=1e-4)


def test_chunks_threads_batches_and_checkpoints_reach_the_same_posterior(tmp_path):
    y = blobs(300)
    y[::7, 0] = y[::11] = np.nan
    fit = pgm.variational_bayes(mixture(), {"y": y}, rng=0)
    path = tmp_path / "fit.npz"
    pgm.variational_bayes(mixture(), {"y": y}, rng=0, checkpoint=path, callback=lambda f: True)

    def chunks():
        return ({"y": y[at : at + 100]} for at in (0, 100, 200))

    for frame, options in [
        (chunks, {}),
        (chunks, {"batch_size": 40, "n_init": 1}),
        ({"y": y}, {"batch_size": 40, "n_init": 1}),
        ({"y": y}, {"n_init": 2, "n_jobs": 2}),
        ({"y": y}, {"checkpoint": path}),
        ({"y": y[~np.isnan(y).all(axis=1)]}, {"n_init": 1}),
    ]:
        other = pgm.variational_bayes(mixture(), frame, rng=0, **options)
        assert other.lower_bound == pytest.approx(fit.lower_bound, abs=1e-5)
        assert_rises(other)
    assert pickle.loads(pickle.dumps(fit)).posterior["y.mean"].sd.shape == (2, 2)
    with pytest.raises(pgm.DataError, match="checkpoint"):
        pgm.variational_bayes(mixture(weights=pgm.Dirichlet(2)), {"y": y}, checkpoint=path)


def test_a_pass_of_batches_gains_more_than_a_whole_update():
    values = {"z.probabilities": [0.5, 0.5], "y.mean": [[2, 2], [2.2, 2.1]], "y.covariance": 5.0}
    start, frame = pgm.Model(mixture(structure="diag"), values), {"y": blobs(4000)}
    whole = pgm.variational_bayes(start, frame, max_iter=3, tol=0)
    batches = pgm.variational_bayes(start, frame, max_iter=3, tol=0, batch_size=100, rng=0)
    assert batches.lower_bound > whole.lower_bound + 20


def test_groups_give_what_a_constant_along_sequences_does():
    def graph(**where):
        z, y = pgm.Discrete("z", 2, **where), pgm.Real("y", 2)
        noise = pgm.LinearGaussian(covariance=P(prior=pgm.NormalInverseWishart(0, 0.1, 3, 1)))
        return pgm.Graph([pgm.conditional(z, table(0.5)), pgm.conditional(y, noise, switch=[z])])

    y = blobs(40)[np.argsort(np.arange(40) % 2, kind="stable")]
    grouped = pgm.variational_bayes(graph(per="g"), {"y": y, "g": np.arange(40) // 5}, rng=0)
    held = pgm.variational_bayes(graph(constant=True), {"y": y}, lengths=[5] * 8, rng=0)
    assert grouped.lower_bound == pytest.approx(held.lower_bound, abs=1e-6)


def test_a_state_space_model_gives_what_its_unrolled_graph_does():
    x, y = pgm.Real("x"), pgm.Real("y")
    fixed = P(0.0, frozen=True), P(1.0, frozen=True)
    motion = pgm.LinearGaussian(fixed[0], P(0.5, prior=pgm.Normal(0, 1)), fixed[1])
    noise = pgm.LinearGaussian(*fixed, P(1.0, prior=pgm.InverseWishart(3, 1)))
    graph = pgm.Graph(
        [pgm.conditional(x, motion, inputs=[x.prev]), pgm.conditional(y, noise, inputs=[x])],
        initial=[pgm.conditional(x, pgm.LinearGaussian(fixed[0], None, fixed[1]))],
    )
    seen = [1.0, 2.5, np.nan, 1.5, -0.5, np.nan]
    fit = pgm.variational_bayes(graph, {"y": seen})
    flat = pgm.variational_bayes(graph.unroll(6), {f"y[{t}]": [v] for t, v in enumerate(seen)})
    assert fit.lower_bound == pytest.approx(flat.lower_bound, abs=1e-6)
    assert_rises(fit)


@pytest.mark.parametrize(
    ("graph", "options", "words"),
    [
        (mixture(pgm.Dirichlet(1)), {}, "'covariance' of p.y | z. cannot have"),
        (mixture(pgm.NormalInverseWishart(0, 1, 0.5, 1)), {}, "`dof` above 1"),
        (mixture(pgm.NormalInverseWishart([0, 0, 0], 1, 3, 1)), {}, "`mean` to be"),
        (mixture(weights=pgm.Dirichlet([1, 1, 1])), {}, "'probabilities' of p.z. has shape"),
        (mixture(), {"learn_priors": "z.probability"}, "z.probabilities"),
        (mixture(), {"learn_priors": {"z.probabilities": "rate"}}, "concentration"),
        (mixture(), {"batch_size": 0}, "batch_size"),
    ],
)
def test_refusals_name_their_cause(graph, options, words):
    with pytest.raises(pgm.PgmError, match=words):
        pgm.variational_bayes(graph, {"y": blobs()}, **options)


def test_an_improper_posterior_is_refused_and_em_refuses_the_joint_prior():
    family = pgm.LinearGaussian(P(prior=pgm.Normal(0, np.inf)), None, P(1.0, frozen=True))
    graph = pgm.Graph([pgm.conditional(pgm.Real("y"), family, switch=[pgm.Discrete("g", 3)])])
    with pytest.raises(pgm.ModelError, match=r"'y.mean' is improper.*\[2, 0\]"):
        pgm.variational_bayes(graph, {"g": [0, 1], "y": [1.0, 2.0]})
    with pytest.raises(pgm.ModelError, match="variational_bayes"):
        pgm.em(mixture(weights=pgm.Dirichlet(1)), {"y": blobs()})


def test_a_start_that_tells_no_states_apart_is_left():
    values = {"z.probabilities": [0.5, 0.5], "y.mean": 0.0, "y.covariance": 1.0}
    fit = pgm.variational_bayes(pgm.Model(mixture(), values), {"y": blobs()}, rng=0)
    means = np.sort(fit.model.parameters["y.mean"], axis=0)
    np.testing.assert_allclose(means, [[0, 0], [4, 4]], atol=0.4)
