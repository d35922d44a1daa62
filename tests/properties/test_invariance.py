"""An answer depends on what the data mean: not on their container, order, units or repetition."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

import pgm
import pgm_models
from data_support import CONTAINERS
from pgm import Discrete, LinearGaussian, Real, Table, conditional

pytestmark = pytest.mark.filterwarnings("ignore::pgm.PgmWarning")

RNG = np.random.default_rng(12)
STATES = {"a": ["yes", "no"], "b": [1, 2, 3], "c": ["low", "mid", "high"]}
TABLES = {
    "a": pd.Series([0.3, 0.7], STATES["a"]),
    "b": pd.DataFrame(RNG.dirichlet([3] * 3, 2), STATES["a"], STATES["b"]),
    "c": pd.DataFrame(RNG.dirichlet([3] * 3, 3), STATES["b"], STATES["c"]),
    "stay": pd.DataFrame([[0.8, 0.2], [0.4, 0.6]], STATES["a"], STATES["a"]),
}
ROWS = 12
COUNTS = RNG.integers(0, 3, ROWS)


@cache
def model(kind, order=1, unit=1.0, origin=0.0):
    """a -> b -> c, with a real y of b unless `kind` is "tables", and a chain on a if "slice"."""
    a, b, c = (Discrete(name, states[::order]) for name, states in STATES.items())
    start = conditional(a, Table(TABLES["a"]))
    factors = [
        conditional(b, Table(TABLES["b"]), switch=[a]),
        conditional(c, Table(TABLES["c"]), switch=[b]),
    ]
    if kind != "tables":
        means = pd.Series([-1.0, 0.0, 1.5], STATES["b"]) * unit + origin
        noise = pgm.Parameter(unit**2, by=[])
        factors.append(conditional(Real("y"), LinearGaussian(means, None, noise), switch=[b]))
    if kind != "slice":
        return pgm.Model(pgm.Graph([start, *factors]))
    chain = conditional(a, Table(TABLES["stay"]), switch=[a.prev])
    return pgm.Model(pgm.Graph([chain, *factors], initial=[start]))


def with_gaps(cells, first):
    return [None if row % 4 == first else cell for row, cell in enumerate(cells)]


COLUMNS = {
    "b": with_gaps([1, 2, 3] * 4, 1),
    "c": with_gaps(RNG.permutation(STATES["c"] * 4).tolist(), 2),
    "y": with_gaps(RNG.normal(size=ROWS).tolist(), 3),
    "id": ["q"] * 7 + ["p"] * 5,
}


def beliefs(posterior):
    return np.ravel([posterior[name][str(state)] for name in "ab" for state in STATES[name]])


def path(explanation):
    return [str(state) == "yes" for state in np.ravel(explanation.assignment["a"])]


def objective(m, rows, **options):
    return pgm.learn.Objective(m, rows, **options).log_likelihood(m)


EM = {"max_iter": 3, "tol": 0}
Exact, Dense = pgm.JunctionTree, pgm.verify.Enumeration
#: The kind of model, and a question about rows whose answer has no unit.
QUESTIONS = {
    "query_cases": ("real", lambda m, rows: beliefs(Exact(m).query_cases(rows))),
    "enumeration": ("real", lambda m, rows: beliefs(Dense(m).query_cases(rows))),
    "loopy": ("tables", lambda m, rows: beliefs(pgm.LoopyPropagation(m).query_cases(rows))),
    "log_likelihoods": ("tables", lambda m, rows: Exact(m).log_likelihoods(rows)),
    "expectations": ("tables", lambda m, rows: Exact(m).expectations(rows).log_likelihood),
    "Objective": ("tables", objective),
    "em": ("real", lambda m, rows: beliefs(Exact(pgm.em(m, rows, **EM).model).query())),
    "em on sequences": (
        "slice",
        lambda m, rows: np.diff(pgm.em(m, rows, lengths="id", **EM).history),
    ),
    "smoothing": ("slice", lambda m, rows: beliefs(Exact(m).query_sequence(rows, lengths="id"))),
    "filtering": ("slice", lambda m, rows: beliefs(Exact(m).filter_sequence(rows, lengths="id"))),
    "forecast": ("slice", lambda m, rows: beliefs(Exact(m).forecast(rows, 2))),
    "best path": ("slice", lambda m, rows: path(Exact(m).most_probable_sequence(rows))),
}
#: These draw at random, so only the same model gives the same numbers.
RANDOM = {
    "Gibbs": ("real", lambda m, rows: beliefs(pgm.Gibbs(m, rng=0).query_cases(rows, sweeps=20))),
    "mean field": (
        "slice",
        lambda m, rows: beliefs(pgm.MeanField(m, rng=0).query_sequence(rows, "id")),
    ),
    "sample": ("real", lambda m, rows: pgm.sample(m, given=rows, rng=0)["y"]),
    "sample_sequence": ("slice", lambda m, rows: Exact(m).sample_sequence(rows, rng=0)["y"]),
}


@cache
def plain_answer(name):
    kind, question = (QUESTIONS | RANDOM)[name]
    return question(model(kind), COLUMNS)


@pytest.mark.parametrize("name", QUESTIONS | RANDOM)
def test_the_container_and_the_order_of_columns(name):
    kind, question = (QUESTIONS | RANDOM)[name]
    built, expected = model(kind), approx(plain_answer(name))
    for label, make in CONTAINERS.items():
        assert question(built, make(dict(reversed(COLUMNS.items())))) == expected, label


@pytest.mark.parametrize("name", QUESTIONS)
@pytest.mark.parametrize(("order", "unit", "origin"), [(-1, 1, 0), (1, 1e-7, 0), (1, 1e7, 1e10)])
def test_the_order_of_states_and_the_units(name, order, unit, origin):
    kind, question = QUESTIONS[name]
    rows = COLUMNS | {"y": np.array(COLUMNS["y"], dtype=float) * unit + origin}
    expected = plain_answer(name)
    assert question(model(kind, order, unit, origin), rows) == approx(expected, abs=1e-8)


def streamed(m, evidence):
    online = Exact(m).online()
    return [beliefs(online.update(evidence)) for _ in range(2)][-1]


def slopes(m, evidence):
    found = pgm.queries.sensitivity(m, "a", "yes", evidence)
    return np.sort(np.abs(np.concatenate([np.ravel(d) for d in found.derivatives.values()])))


ONE_CASE = {
    "query": ("real", lambda m, e: beliefs(Exact(m).query(e))),
    "enumeration": ("real", lambda m, e: beliefs(Dense(m).query(e))),
    "loopy": ("tables", lambda m, e: beliefs(pgm.LoopyPropagation(m).query(e))),
    "log_evidence": ("real", lambda m, e: Exact(m).log_evidence(e)),
    "most_probable": ("tables", lambda m, e: Exact(m).most_probable(e).log_probability),
    "online": ("slice", streamed),
    "do": ("tables", lambda m, e: Exact(pgm.queries.do(m, e)).query()["c"]["low"]),
    "k best": (
        "tables",
        lambda m, e: [x.log_probability for x in pgm.queries.k_most_probable(m, 3, e)],
    ),
    "marginal_map": ("tables", lambda m, e: pgm.queries.marginal_map(m, "a", e).log_probability),
    "information": ("tables", lambda m, e: pgm.queries.mutual_information(m, "a", e)["c"]),
    "sensitivity": ("tables", slopes),
}


@pytest.mark.parametrize("name", ONE_CASE)
def test_the_form_of_evidence(name):
    kind, question = ONE_CASE[name]
    soft = {"mid": 0.1, "high": 0.2, "low": 0.7}
    expected = question(model(kind), {"b": "2", "c": [0.7, 0.1, 0.2]})
    row = {"c": soft, "b": 2, "a": None}
    forms = [
        row,
        row | {"c": pd.Series(soft), "b": np.float32(2), "a": pd.NA},
        pd.Series(row),
        [row],
    ]
    forms += [
        CONTAINERS[label]({k: [v] for k, v in row.items()})
        for label in ("pandas", "Polars", "Arrow")
    ]
    for order in 1, -1:
        for evidence in forms:
            assert question(model(kind, order), evidence) == approx(expected)


@pytest.mark.parametrize(
    "question",
    [
        objective,
        lambda m, rows, **w: Exact(m).expectations(rows, **w).log_likelihood,
        lambda m, rows, **w: pgm.em(m, rows, **w, **EM).history,
        lambda m, rows, **w: pgm.em(m, rows, **w, **EM).bic,
    ],
)
def test_weights_are_repeated_rows(question):
    frame = pd.DataFrame(COLUMNS).assign(n=COUNTS)
    expected = question(model("real"), frame.loc[frame.index.repeat(COUNTS)])
    for weights in COUNTS, "n", frame.n.sort_values(), frame.n.astype("Int64"):
        assert question(model("real"), frame, weights=weights) == approx(expected)


REALS = RNG.normal(size=(40, 3)) + 2 * RNG.normal(size=(40, 1))
NOISY = REALS @ [1, -1, 0.5] + RNG.normal(size=40)
FEATURES = {
    "real": REALS,
    "bit": 1 * (REALS > 0),
    "spin": np.sign(REALS[:3]),
    "symbol": 1 * (REALS[:, :1] > 0),
}
TARGETS = {None: None, "real": NOISY.tolist(), "label": np.where(NOISY > 0, "up", "down").tolist()}
#: Arguments, features and targets.
ESTIMATORS = {
    "BernoulliClassifier": ({}, "bit", "label"),
    "BoltzmannMachine": ({}, "bit", None),
    "CCA": ({"n_components": 1}, "real", "real"),
    "CategoricalHMM": ({"n_components": 2}, "symbol", None),
    "Committee": (
        {"estimator": pgm_models.GLM(), "n_members": 2, "bootstrap": False},
        "real",
        "real",
    ),
    "BayesianGaussianMixture": ({"n_components": 1}, "real", None),
    "DecisionTree": ({"max_depth": 2}, "real", "real"),
    "FactorAnalysis": ({"n_components": 1}, "real", None),
    "GLM": ({}, "real", "real"),
    "GMMHMM": ({"n_components": 1, "n_mix": 2}, "real", None),
    "GaussianClassifier": ({}, "real", "label"),
    "GaussianHMM": ({"n_components": 2}, "real", None),
    "GaussianMixture": ({"n_components": 2}, "real", None),
    "Hopfield": ({}, "spin", None),
    "KernelDensity": ({}, "real", None),
    "LatentClass": ({}, "bit", None),
    "LinearDynamicalSystem": ({}, "real", None),
    "MLPClassifier": ({"hidden_layer_sizes": (2,)}, "real", "label"),
    "MLPRegressor": ({"hidden_layer_sizes": (2,)}, "real", "real"),
    "MissingInputs": ({"estimator": pgm_models.GLM()}, "real", "real"),
    "MixtureClassifier": ({"n_components": 1}, "real", "label"),
    "MixtureOfExperts": ({}, "real", "real"),
    "MixtureOfFactorAnalysers": ({}, "real", None),
    "PCA": ({"n_components": 1}, "real", None),
    "PathAnalysis": ({}, "real", None),
    "PoissonHMM": ({"n_components": 2}, "bit", None),
    "ProbabilisticPCA": ({"n_components": 1}, "real", None),
    "RBFNetwork": ({}, "real", "real"),
    "RestrictedBoltzmannMachine": ({"n_components": 1}, "bit", None),
    "SigmoidBeliefNet": ({"hidden_layer_sizes": (1,), "method": "exact"}, "bit", None),
}


def prepared(name):
    options, features, targets = ESTIMATORS[name]
    estimator = getattr(pgm_models, name)(**options)
    brief = {"max_iter": 3, "n_init": 1, "random_state": 0}
    estimator.set_params(**{k: v for k, v in brief.items() if k in estimator.get_params(False)})
    columns = dict(zip("pqr", FEATURES[features].T.tolist(), strict=False))
    return estimator, columns, TARGETS[targets]


def answer(estimator, X, y):
    if isinstance(estimator, pgm_models.Hopfield):
        return estimator.energy(X)
    if isinstance(estimator, pgm_models.PCA):
        return np.abs(estimator.transform(X))
    return estimator.log_likelihood(X, y)


def test_every_estimator_is_listed():
    found = {name: getattr(pgm_models, name) for name in pgm_models.__all__}
    kinds = {n for n, v in found.items() if isinstance(v, type) and issubclass(v, BaseEstimator)}
    # A structural series has one column and a mixed model needs groups, so each has its own tests.
    # So has LDA, which has a bound and no likelihood.
    assert kinds == {*ESTIMATORS, "LatentDirichletAllocation", "MixedModel", "StructuralTimeSeries"}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_in_any_container_and_order(name):
    estimator, columns, y = prepared(name)
    if name.startswith("MLP"):
        estimator.set_params(alpha=1.0)  # The default tries many, after the data are read.
    plain = np.transpose(list(columns.values()))
    expected = answer(clone(estimator).fit(plain, y), plain, y)
    estimator.fit(CONTAINERS["dictionaries"](columns), y and pd.Series(y, dtype="category"))
    for label, make in CONTAINERS.items():
        targets = y if y is None or label == "records" else make({"y": y})["y"]
        assert answer(estimator, make(dict(reversed(columns.items()))), targets) == approx(
            expected
        ), label
    if name != "PathAnalysis":
        with pytest.raises(pgm.DataError, match="'s'"):
            answer(estimator, {key.replace("p", "s"): column for key, column in columns.items()}, y)


@cache
def answer_in(unit, name):
    estimator, _, y = prepared(name)
    if name.startswith("MLP"):
        estimator.set_params(alpha=0.0)  # A penalty on the weights has the units of X.
    return answer(estimator.fit(REALS * unit, y), REALS * unit, y)


@pytest.mark.parametrize("name", [n for n, own in ESTIMATORS.items() if own[1] == "real"])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_an_estimator_in_any_unit(name, unit):
    estimator, _, y = prepared(name)
    plain, scaled = answer_in(1.0, name), answer_in(unit, name)
    if name == "PCA":
        scaled = scaled / unit
    elif y is None or isinstance(estimator, pgm_models.CCA) or hasattr(estimator, "priors"):
        # A density of the features carries their unit, unless it is conditioned on them.
        scaled = min(scaled, scaled + REALS.size * np.log(unit), key=lambda v: abs(v - plain))
    assert scaled == approx(plain, rel=1e-4)


#: Their starts are drawn row by row, so they are compared at a maximum that all starts reach.
CONVERGED = {
    "LatentClass": {"max_iter": 300, "tol": 1e-7},
    "MixtureOfExperts": {"branching": (1,)},
    "MixtureOfFactorAnalysers": {"max_iter": 300, "tol": 1e-7},
    "RBFNetwork": {"n_components": 1},
}


@pytest.mark.parametrize(
    "name", [n for n in ESTIMATORS if has_fit_parameter(getattr(pgm_models, n), "sample_weight")]
)
def test_an_estimators_weights_are_repeated_rows(name):
    estimator, columns, y = prepared(name)
    estimator.set_params(**CONVERGED.get(name, {}))
    X, counts = np.transpose(list(columns.values())), np.arange(40) % 3
    many = np.repeat(X, counts, axis=0), y and np.repeat(y, counts)
    weighted = clone(estimator).fit(X, y, sample_weight=counts)
    if name != "PCA":
        assert weighted.log_likelihood(X, y, sample_weight=counts) == approx(
            answer(weighted, *many)
        )
    assert answer(weighted, X, y) == approx(answer(estimator.fit(*many), X, y), rel=1e-4)
