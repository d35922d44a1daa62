import _thread
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm
import pgm_models
from em_support import assert_rises, blobs, regimes, with_gaps
from pgm import strategies

MIXTURE = pgm_models.gaussian_mixture(3, 2)
BLOBS = {"y": blobs()}


@settings(max_examples=settings().max_examples // 2)
@given(st.data(), st.booleans())
@pytest.mark.filterwarnings("ignore:The variance")
@pytest.mark.filterwarnings("error::pgm.ConvergenceWarning")
@pytest.mark.parametrize("models", ["bayesian_networks", "hybrid_networks", "slice_graphs"])
def test_the_objective_never_falls(models, data, accelerate):
    model = data.draw(getattr(strategies, models)())
    frame = data.draw(strategies.data_with_gaps(model, min_rows=4, max_rows=12))
    fit = pgm.em(model, frame, max_iter=19 if accelerate else 4, tol=0, accelerate=accelerate)
    assert np.diff(fit.history).min() > -1e-6 * max(np.abs(fit.history).max(), 1)


def test_the_history_is_the_likelihood_after_each_update():
    seen, rows = [], {"y": blobs(40)}
    start = pgm.learn.initialize(MIXTURE, rows, rng=0)
    fit = pgm.em(start, rows, max_iter=4, tol=0, callback=lambda fit: seen.append(fit.model))
    expected = [
        pgm.verify.Enumeration(m).query_cases(rows).log_evidence.sum() for m in [start, *seen]
    ]
    np.testing.assert_allclose(fit.history, expected, rtol=1e-12)
    assert (fit.n_iter, fit.stop_reason, fit.model) == (4, "max_iter", seen[-1])
    assert fit.bic == pytest.approx(17 * np.log(40) - 2 * expected[-1])
    assert fit.aic == pytest.approx(34 - 2 * expected[-1])
    assert "max_iter" in str(fit)


def test_stop_reasons():
    assert pgm.em(MIXTURE, BLOBS, rng=0).stop_reason == "converged"
    assert pgm.em(pgm_models.gaussian_mixture(1, 2), BLOBS, max_iter=9, tol=0).n_iter == 9
    with pytest.warns(pgm.ConvergenceWarning, match="max_iter"):
        assert pgm.em(MIXTURE, BLOBS, max_iter=2, n_init=1, rng=0).stop_reason == "max_iter"
    fit = pgm.em(MIXTURE, BLOBS, n_init=3, rng=0, callback=lambda fit: fit.n_iter == 2)
    assert (fit.stop_reason, fit.n_iter, len(fit.restarts)) == ("callback", 2, 1)


def test_a_faulty_update_is_reported():
    class Drifting(pgm.Family):
        def shapes(self, signature):
            return {"mean": pgm.Shape((1,))}

        def log_prob(self, params, y, x):
            return -((y[:, 0] - params["mean"]) ** 2)

        def update(self, params, y, x, weights):
            return {"mean": params["mean"] + 1}

    graph = pgm.Graph([pgm.conditional(pgm.Real("y"), Drifting(mean=0.0))])
    with pytest.warns(pgm.ConvergenceWarning, match="lowered"):
        assert pgm.em(graph, {"y": [0.0, 0.1]}).stop_reason == "decreased"


def test_a_parent_with_no_conditional_is_given_or_else_uniform():
    a, b, alone = (pgm.Discrete(name, 2) for name in ("a", "b", "alone"))
    factor = pgm.conditional(b, pgm.Table([[0.9, 0.1], [0.3, 0.7]]), switch=[a])
    frame = {"a": [0, None], "b": [0, 1], "alone": [1, None]}
    fit = pgm.em(pgm.Graph([factor], variables=[alone]), frame, max_iter=0)
    assert fit.log_likelihood == pytest.approx(np.log(0.9 * 0.5 * 0.4))


def test_weights_are_repeated_rows():
    start = pgm.learn.initialize(MIXTURE, BLOBS, rng=0)
    weights = np.arange(300) % 3
    weighted = pgm.em(start, BLOBS, weights=weights, max_iter=5, tol=0)
    repeated = pgm.em(start, {"y": np.repeat(BLOBS["y"], weights, axis=0)}, max_iter=5, tol=0)
    np.testing.assert_allclose(weighted.history, repeated.history, rtol=1e-12)
    assert weighted.bic == pytest.approx(repeated.bic)


def test_a_slice_learns_as_its_unrolled_graph_does():
    y = with_gaps(regimes(60)[1])
    start = pgm.learn.initialize(pgm_models.gaussian_hmm(2, 2, "full"), {"y": y}, rng=0)
    sliced = pgm.em(start, {"y": y}, lengths=[4] * 15, max_iter=4, tol=0)
    columns = {f"y[{step}]": y[step::4] for step in range(4)}
    unrolled = pgm.em(start.unroll(4), columns, max_iter=4, tol=0)
    np.testing.assert_allclose(sliced.history, unrolled.history, rtol=1e-10)


def test_given_values_are_the_start_and_the_rest_agree_with_them():
    means = [[1.0, 5.0], [0.0, 0.0], [4.0, 1.0]]
    sizes = BLOBS["y"][(BLOBS["y"][:, 1] < 3) | (np.arange(300) % 4 == 0)]
    graph = pgm_models.gaussian_mixture(3, 2, means=means)
    start = pgm.em(graph, {"y": sizes}, max_iter=0, n_init=2, rng=0).model.parameters
    assert start["y.mean"].tolist() == means
    assert start["z.probabilities"].argmin() == 0


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1, 1.7e9)])
@pytest.mark.parametrize("graph", [MIXTURE, pgm_models.gaussian_hmm(2, 2)], ids=["cases", "steps"])
def test_units_and_origin_do_not_matter(graph, scale, shift):
    y = with_gaps(regimes()[1] if graph.is_slice else blobs(), 0.05)
    plain, moved = (
        pgm.em(graph, {"y": v}, rng=0, max_iter=30, tol=0) for v in (y, y * scale + shift)
    )
    jacobian = np.isfinite(y).sum() * np.log(scale)
    np.testing.assert_allclose(moved.history + jacobian, plain.history, atol=1e-3, rtol=0)
    found, expected = moved.model.parameters, plain.model.parameters
    np.testing.assert_allclose((found["y.mean"] - shift) / scale, expected["y.mean"], atol=1e-4)
    np.testing.assert_allclose(
        found["y.covariance"] / scale**2, expected["y.covariance"], atol=1e-4
    )


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied"])
def test_a_constant_column_meets_the_floor(covariance_type):
    y = np.column_stack([blobs(), np.full(300, 7.0)])
    graph = pgm_models.gaussian_mixture(3, 3, covariance_type)
    # Where every start collapses, a race runs all 40. One structure shows that it ends well.
    starts = None if covariance_type == "diag" else 1
    with pytest.warns(pgm.PgmWarning, match=r"'y\.covariance'.* floor"):
        fit = pgm.em(graph, {"y": y}, max_iter=8, tol=0, n_init=starts, rng=0)
    assert_rises(fit.history)
    covariances = fit.model.graph.factors[1].family.linear_gaussian(fit.model.sets(1))[2]
    assert (covariances == covariances.mT).all()
    assert 0 < np.linalg.eigvalsh(covariances).min() < 1e-6


def test_a_collapsing_component_meets_a_floor_relative_to_the_data():
    y = np.append(np.random.default_rng(0).normal(size=100), [9.0] * 5)
    variances = []
    for scale in (1, 1e-4):
        with pytest.warns(pgm.PgmWarning, match="for z=. is at its floor"):
            fit = pgm.em(pgm_models.gaussian_mixture(2, 1), {"y": scale * y}, rng=0)
        variances.append(fit.model.parameters["y.covariance"].min() / scale**2)
    assert variances[0] == pytest.approx(variances[1])


@pytest.mark.filterwarnings("error")
def test_distant_clusters_are_not_floored():
    y = np.random.default_rng(0).normal(size=400) + np.repeat([0, 1e7], 200)
    fit = pgm.em(pgm_models.gaussian_mixture(2, 1), {"y": y}, rng=0)
    np.testing.assert_allclose(fit.model.parameters["y.covariance"], 1, atol=0.2)


@pytest.mark.filterwarnings("ignore:The variance")
def test_an_outlier_does_not_merge_the_other_components():
    y = np.append(BLOBS["y"], [[1e9, 1e9]], axis=0)
    found = pgm.em(pgm_models.gaussian_mixture(4, 2), {"y": y}, rng=0).model.parameters["y.mean"]
    expected = pgm.em(MIXTURE, BLOBS, rng=0).model.parameters["y.mean"]
    np.testing.assert_allclose(np.sort(found[:, 0])[:3], np.sort(expected[:, 0]), atol=0.01)


def test_restarts_prefer_a_fit_with_no_collapse():
    y = np.append(blobs(60), [[9.0, -6.0]] * 2, axis=0)
    fit = pgm.em(MIXTURE, {"y": y}, n_init=12, rng=0, tol=1e-3)
    assert not fit.collapsed
    assert max(fit.restarts) > fit.history[-1] + 1


def test_a_state_seen_last_or_never_keeps_a_valid_row():
    z = pgm.Discrete("z", 4)
    graph = pgm.Graph(
        [pgm.conditional(z, pgm.Table(), switch=[z.prev])],
        initial=[pgm.conditional(z, pgm.Table())],
    )
    table = pgm.em(graph, {"z": [0, 1, 0, 0, 2]}, rng=0).model.parameters["z.probabilities"]
    np.testing.assert_allclose(table[0], [1 / 3, 1 / 3, 1 / 3, 0])
    np.testing.assert_allclose(table.sum(axis=1), 1)


def test_acceleration_reaches_the_same_optimum_in_far_fewer_updates():
    y = {"y": np.random.default_rng(0).normal(np.repeat([0, 1.5], 300), 1)}
    graph = pgm_models.gaussian_mixture(2, 1, "tied")
    plain, fast = (
        pgm.em(graph, y, rng=0, tol=1e-9, max_iter=9000, accelerate=a) for a in (False, True)
    )
    assert_rises(fast.history)
    assert fast.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-5)
    assert fast.n_iter < plain.n_iter / 4


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_keeps_the_last_iteration(n_jobs):
    def press(fit):
        assert fit.n_iter < 20_000, "Ctrl-C was not heard"
        if fit.n_iter == 3 and fit.restart == 0:
            # This wakes no waiting thread, like a signal under Polars' handler.
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt) as caught:
        pgm.em(MIXTURE, BLOBS, tol=0, max_iter=10**9, n_init=2, n_jobs=n_jobs, callback=press)
    fit = pickle.loads(pickle.dumps(caught.value)).fit
    assert fit.stop_reason == "interrupted"
    assert pgm.JunctionTree(fit.model).log_likelihoods(BLOBS).sum() == pytest.approx(
        fit.history[-1]
    )


def test_threads_give_the_same_answer(capsys):
    one, two = (
        pgm.em(MIXTURE, BLOBS, n_init=4, rng=0, tol=1e-3, n_jobs=n, progress=n > 1) for n in (1, 2)
    )
    assert one.restarts == two.restarts
    assert one.history.tolist() == two.history.tolist()
    printed = capsys.readouterr()
    assert "EM start" in printed.err
    assert not printed.out


def test_an_approximate_e_step_labels_the_history():
    y = {"y": regimes(40)[1]}
    fit = pgm.em(MIXTURE, y, e_step=pgm.MeanField.e_step(), max_iter=3, tol=0, rng=0)
    assert fit.kind == "lower bound"
    assert "lower bound" in str(fit)


def test_potentials_reach_the_empirical_joint():
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
    frame = {"a": [0, 0, 0, 1, 1, 1, 1, 1], "b": [0, 1, 1, 0, 1, 1, 1, 1]}
    fit = pgm.em(pgm.Graph([pgm.potential([a, b])]), frame, rng=0, tol=1e-10)
    joint = pgm.JunctionTree(fit.model).query()["a", "b"]
    np.testing.assert_allclose(joint, np.array([[1, 2], [1, 4]]) / 8, atol=1e-4)


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        ({"y": [[0, 1], [np.inf, 2], [1, 1]]}, {}, r"'y\[0\]', row 1"),
        ({"y": [[0, 1], [1, 2]]}, {}, "'z' has 3 states, but the data have only 2 rows"),
        ({"y": blobs() * [1, 1e-200]}, {}, r"'y\[1\]' is on too small a scale"),
        ({"y": np.empty((0, 2))}, {}, "no rows"),
        (BLOBS, {"weights": np.zeros(300)}, "no rows"),
        (BLOBS, {"weights": "w"}, "`weights` names no column"),
        (BLOBS, {"lengths": [100, 100]}, "`lengths` add up to 200"),
        (BLOBS, {"max_iter": -1}, "`max_iter`"),
        (BLOBS, {"tol": np.nan}, "`tol`"),
        (BLOBS, {"rng": -1}, "`rng`"),
        (BLOBS, {"callback": 3}, "`callback`"),
        (BLOBS, {"n_init": 0}, "`n_init`"),
        (BLOBS, {"client": "localhost"}, "`client`"),
    ],
)
def test_bad_input_is_named(frame, options, words):
    with pytest.raises(pgm.DataError, match=words):
        pgm.em(MIXTURE, frame, **options)
