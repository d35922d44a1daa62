"""What a fit reports beside its model is right, or is withheld."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import pgm
import pgm_models
from pgm.learn.starts.seeding import Seeding

RNG = np.random.default_rng(0)
Y = RNG.normal(np.repeat([0, 2], 30))


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("engine", [pgm.Gibbs, pgm.MeanField, pgm.LoopyPropagation])
def test_the_likelihood_is_exact_under_any_e_step(engine, chunked):
    frame = {"y": Y, "w": np.arange(60) % 3}
    halves = [{name: column[part] for name, column in frame.items()} for part in np.s_[:9, 9:]]
    graph, data = pgm_models.gaussian_mixture(2, 1), (lambda: halves) if chunked else frame
    options = {"max_iter": 2, "tol": 0, "n_init": None if engine is pgm.Gibbs else 1, "rng": 0}
    fit = pgm.em(graph, data, weights="w", e_step=engine.e_step(), **options)
    keys = "z.probabilities", "y.mean", "y.covariance"
    shares, means, variances = (fit.model.parameters[key].ravel() for key in keys)
    expected = frame["w"] @ np.log(stats.norm.pdf(Y[:, None], means, variances**0.5) @ shares)
    assert fit.log_likelihood == approx(expected)
    assert fit.bic == approx(5 * np.log(60) - 2 * expected)


def test_a_fit_too_wide_to_score_has_no_likelihood():
    frame = {"s": RNG.integers(2, size=(5, 45))}
    fit = pgm.em(pgm_models.boltzmann_machine(45), frame, max_iter=1, rng=0)
    assert (fit.log_likelihood, fit.aic, fit.bic) == (None, None, None)
    assert "not available" in str(fit)
    assert "BIC" not in str(fit)


def test_bic_is_the_same_for_members_and_for_rows():
    def bic(child, frame, weights=None, **options):
        graph = pgm.Graph([pgm.conditional(child, pgm.LinearGaussian(), **options)])
        return pgm.em(graph, {"y": frame}, weights=weights).bic

    y = pgm.Real("y")
    ragged = np.append(Y, [np.nan] * 3).reshape(3, 21)
    by_row = np.repeat([1, 2, 3], 21)[:60]
    assert bic(pgm.Plate(y, 21), ragged, [1, 2, 3], shared=True) == approx(bic(y, Y, by_row))
    columns = Y.reshape(20, 3)
    assert bic(pgm.Plate(y, 3), columns) == approx(sum(bic(y, column) for column in columns.T))


@pytest.mark.parametrize("scopes", [["ab"], ["ab", "bc", "a"], ["ab", "bc", "ac"], ["abc", "b"]])
def test_potentials_count_the_rank_of_their_design(scopes):
    sizes = {"a": 2, "b": 3, "c": 4}
    graph = pgm.Graph(pgm.potential([pgm.Discrete(v, sizes[v]) for v in s]) for s in scopes)
    joint = dict(zip(sizes, np.array(list(product(*map(range, sizes.values())))).T, strict=True))
    cells = [np.ravel_multi_index([joint[v] for v in s], [sizes[v] for v in s]) for s in scopes]
    design = np.hstack([np.eye(24)[each] for each in cells])
    assert pgm.learn.count_parameters(graph) == np.linalg.matrix_rank(design) - 1


def test_a_printed_fit_lists_what_was_hidden():
    z, x, y = pgm.Plate(pgm.Discrete("z", 2), 2), pgm.Real("x"), pgm.Real("y")
    graph = pgm.Graph(
        [
            pgm.conditional(z, pgm.Table()),
            pgm.conditional(x, pgm.LinearGaussian()),
            pgm.conditional(y, pgm.LinearGaussian(), switch=list(z)),
        ]
    )
    frame = {"y": Y, "x": np.full(60, np.nan)}
    fit = pgm.em(graph, frame, max_iter=0, rng=0)
    optimum = pgm.learn.optimize(pgm.learn.Objective(fit.model, frame), max_iter=0)
    for result in (fit, optimum):
        assert str(result).split("hidden")[1].splitlines()[0].strip() == "z, x"
    assert pgm.em(fit.model, {"z[0]": [0], "x": [1.0]}, max_iter=0).hidden == ("z[1]", "y")


TRAPS = np.array([[0.5, 0.3, 0.2], [0, 1, 0], [0, 0, 1]])


def test_a_stationary_distribution_that_is_not_unique():
    hmm = pgm_models.CategoricalHMM(3)
    hmm.startprob_, hmm.transmat_, hmm.emissionprob_ = [0.5, 0.5, 0], TRAPS, np.eye(3)
    assert hmm.get_stationary_distribution() == approx([0, 0.8, 0.2])
    z = pgm.Discrete("z", 3)
    graph = pgm.Graph(
        [pgm.conditional(z, pgm.Table(), switch=[z.prev])], initial=[pgm.stationary(z)]
    )
    with pytest.raises(pgm.ModelError, match="no single stationary"):
        pgm.Model(graph, {"z.probabilities": TRAPS})
    leaky = pgm.Model(graph, {"z.probabilities": [TRAPS[0], [0, 1, 1e-200], TRAPS[2]]})
    assert leaky.parameters["z.start.probabilities"] == approx([0, 0, 1])
    fit = pgm.em(graph, {"z": [0, 0, 0, 1, 1, 2]}, lengths=[3, 2, 1], max_iter=20, tol=0, rng=0)
    assert fit.log_likelihood == approx(3 * np.log(1 / 3), abs=0.01)


def test_a_saved_start_that_is_not_unique_keeps_its_distribution():
    model = pgm.read(Path(__file__).parent / "saved" / "two_closed_sets.pgm")
    assert model.parameters["z.start.probabilities"] == approx([0, 8 / 15, 7 / 15])


def test_no_probability_passes_one():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 3))
    labels = (x[:, 0] > 0).astype(int)
    experts = pgm_models.MixtureOfExperts(
        family="bernoulli", alpha=1e-3, n_init=1, max_iter=5, tol=0, random_state=0
    )
    committee = pgm_models.Committee(pgm_models.DecisionTree(family="bernoulli"), 9, random_state=0)
    for estimator in (experts, committee, pgm_models.MixtureClassifier(2, random_state=0)):
        found = estimator.fit(x, labels).predict_proba(5 * x)
        assert 0 <= found.min() <= found.max() <= 1
    joint = pgm.JunctionTree(experts.model_).query_cases({"x": 5 * x})
    assert joint["y"].max() <= 1


def test_a_start_reads_a_bounded_number_of_columns_for_each_hidden_variable(monkeypatch):
    read, feature, counts = [], Seeding._feature, []
    monkeypatch.setattr(Seeding, "_feature", lambda *a: read.append(1) or feature(*a))
    for steps in (100, 200):
        graph = pgm_models.categorical_hmm(2, 2).unroll(steps)
        frame = {f"y[{t}]": RNG.integers(2, size=2) for t in range(steps)}
        read.clear()
        pgm.learn.initialize(graph, frame, rng=0)
        counts.append(len(read))
    assert counts[1] < 2.3 * counts[0]


def test_no_engine_rounds_a_posterior_past_one():
    rng, (a, b, c) = np.random.default_rng(0), (pgm.Discrete(name, 3) for name in "abc")
    chain = [pgm.conditional(child, pgm.Table(), switch=[p]) for p, child in [(a, b), (b, c)]]
    plain = pgm.Graph([pgm.conditional(a, pgm.Table()), *chain])
    for seed, graph in product(range(30), [plain, pgm_models.categorical_hmm(3, 3)]):
        tables = {k: rng.dirichlet([0.02] * 3, b.shape[:-1]) for k, b in graph.blocks.items()}
        engine = pgm.JunctionTree(model := pgm.Model(graph, tables))
        if graph.is_slice:
            rows = {"y": np.ravel(pgm.sample(model, 1, steps=20, rng=seed)["y"])}
            found = [engine.query_sequence(rows)["z"], engine.filter_sequence(rows)["z"]]
        else:
            rows = {"c": pgm.sample(model, 20, rng=seed)["c"]}
            cases, case = engine.query_cases(rows), {"c": rows["c"][0]}
            found = [*cases.values(), cases["a", "b"], *engine.factor_marginals(case)[1]]
            found += [*engine.query(case).values(), *engine.query(case).values()]
        assert all(0 <= np.min(each) <= np.max(each) <= 1 for each in map(np.asarray, found))


def test_a_random_field_counts_as_the_regression_that_it_is():
    tag, inputs = pgm.Discrete("tag", 3), [pgm.Discrete("word", 4), pgm.Input("x", 2)]
    field = pgm.Graph([pgm.potential([tag], pgm.LogLinear(), inputs=inputs)])
    regression = pgm.Graph([pgm.conditional(tag, pgm.Softmax(), inputs=inputs)])
    assert pgm.learn.count_parameters(field) == pgm.learn.count_parameters(regression) == 12
