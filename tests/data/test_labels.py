"""Labels win over position, in parameters, evidence and answers."""

import copy
import itertools

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import pgm
import pgm_models
from data_support import CONTAINERS
from pgm import Discrete, Graph, LinearGaussian, Model, Parameter, Real, Table, conditional

RAIN, WET = Discrete("rain", ["yes", "no"]), Discrete("wet", ["yes", "no"])
SEASON, BODY = Discrete("season", [3, 1, 2]), Real("body", columns=["height", "weight"])
WET_GIVEN_RAIN = np.array([[0.7, 0.3], [0.1, 0.9]])
ROWS = pd.DataFrame(
    {"rain": ["yes"] * 10 + ["no"] * 10, "wet": ["yes"] * 7 + ["no"] * 3 + ["yes"] + ["no"] * 9}
)
CROSSTAB = pd.crosstab(ROWS.rain, ROWS.wet, normalize="index")


def ask(*factors):
    return pgm.JunctionTree(Model(Graph(factors)))


def values(factor):
    return {key.split(".")[-1]: block.value for key, block in Graph([factor]).blocks.items()}


def weather():
    wet = conditional(WET, Table(WET_GIVEN_RAIN), switch=[RAIN])
    return ask(conditional(RAIN, Table([0.2, 0.8])), wet)


@pytest.mark.parametrize(
    "table",
    [
        CROSSTAB,
        CROSSTAB.T,
        CROSSTAB.stack(),
        CROSSTAB.T.stack().to_frame("p"),
        CROSSTAB.stack().rename("p").reset_index(),
        CROSSTAB.rename_axis(index=None, columns=None),
        CROSSTAB.reset_index(),
        CROSSTAB.to_dict("index"),
        CROSSTAB.stack().to_dict(),
        CROSSTAB.stack().to_xarray().T,
        pl.from_pandas(CROSSTAB.reset_index()),
        pa.table({"no": [0.3, 0.9], "yes": [0.7, 0.1]}),
        ROWS.groupby("rain").wet.value_counts(normalize=True),
        pd.DataFrame(WET_GIVEN_RAIN),
        [{"no": 0.3, "yes": 0.7}, pd.Series({"no": 0.9, "yes": 0.1})],
        {"no": [0.1, 0.9], "yes": [0.7, 0.3]},
    ],
)
def test_a_table(table):
    factor = conditional(WET, Table(table), switch=[RAIN])
    assert values(factor)["probabilities"] == approx(WET_GIVEN_RAIN)
    even = Model(Graph([conditional(WET, Table(np.full((2, 2), 0.5)), switch=[RAIN])]))
    changed = even.with_parameters({"wet.probabilities": table})
    assert changed.parameters["wet.probabilities"] == approx(WET_GIVEN_RAIN)
    renamed = Model(Graph([factor]).renamed({"rain": "wet", "wet": "rain"}))
    assert renamed.sets(0)["probabilities"] == approx(WET_GIVEN_RAIN)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_named_levels_in_any_order(order):
    table = np.random.default_rng(0).dirichlet([1, 1], (2, 3))
    levels = [RAIN.states, [3.0, 1.0, 2.0], WET.states]
    index = pd.MultiIndex.from_product(levels, names=["rain", "season", "wet"])
    series = pd.Series(table.ravel(), index).reorder_levels(order).sort_index()
    for given in series, series.unstack(), series.unstack().T:
        factor = conditional(WET, Table(given), switch=[RAIN, SEASON])
        assert values(factor)["probabilities"] == approx(table)


def test_a_state_that_no_row_has_is_zero_and_a_count_is_positional():
    shares = pd.Series([1, 1, 3, 1]).value_counts(normalize=True)
    assert values(conditional(SEASON, Table(shares)))["probabilities"] == approx([0.25, 0.75, 0])
    plain = pd.Series([0.2, 0.3, 0.5])
    assert values(conditional(SEASON, Table(plain)))["probabilities"] == approx(plain)
    flags = pd.Series([0, 0, 0, 1], name="b").value_counts(normalize=True).sort_index()
    assert values(conditional(Discrete("b", [1, 0]), Table(flags)))["probabilities"][0] == 0.25


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (CROSSTAB.rename(columns={"yes": "yse"}), "'yse'"),
        (CROSSTAB.rename(index={"yes": "y", "no": "n"}), "matches nothing in 'rain'"),
        (CROSSTAB.iloc[:1], "sums to 0 for rain=yes"),
        (CROSSTAB.iloc[[0, 0, 1]], "twice"),
        (CROSSTAB.loc["yes"], "'rain'"),
        (pd.crosstab(ROWS.rain, ROWS.wet, margins=True), "'All'"),
        ({"yes": 1, "no": {"yes": 1}}, "unevenly"),
        (np.ma.array(WET_GIVEN_RAIN, mask=np.eye(2)), "NaN"),
    ],
)
def test_a_bad_table(table, words):
    with pytest.raises(pgm.PgmError, match=words):
        Model(Graph([conditional(WET, Table(table), switch=[RAIN])]))


def test_gaussian_blocks():
    means = pd.DataFrame({"weight": [70, 60], "height": [180, 170]}, index=["no", "yes"])
    spread = pd.DataFrame([[1, 9], [4, 1]], ["weight", "height"], ["height", "weight"])
    slopes = pd.DataFrame({"b": [4, 2], "a": [3, 1]}, index=["weight", "height"])
    for turn in (lambda frame: frame), (lambda frame: frame.T):
        family = LinearGaussian(turn(means), turn(slopes), turn(spread))
        found = values(conditional(BODY, family, switch=[RAIN], inputs=[Real("a"), Real("b")]))
        assert found["mean"].tolist() == [[170, 60], [180, 70]]
        assert found["weights"][1].tolist() == [[1, 2], [3, 4]]
        assert found["covariance"][0].tolist() == [[4, 1], [1, 9]]


def test_a_vector_with_no_column_names_takes_any_by_position():
    spread = pd.DataFrame([[1, 4], [9, 1]], ["h", "w"], ["w", "h"])
    found = values(
        conditional(Real("y", 2), LinearGaussian(pd.Series({"h": 1, "w": 2}), None, spread))
    )
    assert found["mean"].tolist() == [1, 2]
    assert found["covariance"].tolist() == [[4, 1], [1, 9]]
    found = values(conditional(Real("y", 2), LinearGaussian({"y[1]": 1, "y[0]": 2})))
    assert found["mean"].tolist() == [2, 1]


def test_causes_are_named():
    grade = Discrete("grade", ["mild", "none", "severe"])
    strengths = {"grade=severe": 0.8, "rain": 0.6, "grade=mild": 0.3}
    family = pgm.NoisyOr(strengths, leak=0, on={grade: ["mild", "severe"]})
    engine = ask(conditional(WET, family, inputs=[RAIN, grade]))
    for rain, level, chance in ("yes", "none", 0.6), ("no", "mild", 0.3), ("no", "severe", 0.8):
        assert engine.query({"rain": rain, "grade": level})["wet"]["yes"] == approx(chance)


def test_priors_and_masks():
    prior = pgm.Dirichlet(pd.Series({"no": 1, "yes": 21}))
    fit = pgm.em(Graph([conditional(RAIN, Table(Parameter(prior=prior)))]), ROWS)
    assert fit.model.parameters["rain.probabilities"] == approx([0.75, 0.25])
    never = Parameter(zeros={("no", "yes"): True})
    block = Graph([conditional(WET, Table(never), switch=[RAIN])]).blocks["wet.probabilities"]
    assert block.frozen.tolist() == [[False, False], [True, False]]


def test_our_own_answers_go_back_in():
    engine, turned = weather(), Discrete("wet", ["no", "yes"])
    belief = engine.query()["wet"]
    assert values(conditional(turned, Table(belief)))["probabilities"] == approx([0.78, 0.22])
    joint = values(pgm.potential([turned, RAIN], engine.query()["rain", "wet"]))["weights"]
    assert joint == approx(np.array([[0.06, 0.72], [0.14, 0.08]]))
    even = ask(conditional(turned, Table([0.5, 0.5])))
    assert even.query({"wet": belief})["wet"]["yes"] == approx(0.22)
    rows = engine.query_cases({"rain": ["yes", "no"]})["wet"]
    for column in rows, list(rows), rows[:2], copy.deepcopy(rows):
        assert even.query_cases({"wet": column})["wet"]["yes"] == approx([0.7, 0.1])


SOFT = {"no": 0.1, "yes": 0.9}


@pytest.mark.parametrize(
    "finding",
    [SOFT, pd.Series(SOFT), pd.Series([0.9, 0.1]), pl.Series([0.9, 0.1]), pa.array([0.9, 0.1]),
     pd.DataFrame([SOFT]), (0.9, 0.1)],
)  # fmt: skip
def test_soft_evidence(finding):
    engine, expected = weather(), 0.2 * 0.66 / (0.2 * 0.66 + 0.8 * 0.18)
    assert engine.query({"wet": finding})["rain"]["yes"] == approx(expected)
    rows = engine.query_cases([{"wet": finding}, {}, {"wet": "yes"}])
    assert rows["rain"]["yes"] == approx([expected, 0.2, 7 / 11])
    assert pgm.JunctionTree(pgm.queries.do(engine.model, {"wet": finding})).query()["wet"][
        0
    ] == approx(0.9)


@pytest.mark.parametrize(
    "column",
    [pd.DataFrame([SOFT, {}]), pl.DataFrame([SOFT, {}]), pa.array([SOFT, None]), [SOFT, None],
     pl.Series([SOFT, None]), pl.Series([[0.9, 0.1], None]), pd.Series([[0.9, 0.1], np.nan]),
     [[0.9, 0.1], [1, 1]], np.array([[0.9, 0.1], [np.nan, np.nan]])],
)  # fmt: skip
def test_a_column_of_soft_evidence(column):
    data = pgm.encode(weather().model.graph, {"wet": column})
    assert data.likelihoods[1].tolist() == [[0.9, 0.1], [1, 1]]


def test_a_vectors_entries():
    graph = Graph([conditional(BODY, LinearGaussian([0, 0], covariance=np.eye(2)))])
    row = {"weight": 60.0, "height": 170.0}
    for column in (
        pd.DataFrame([row]),
        pl.DataFrame([row]),
        [row],
        pa.array([row]),
        [pd.Series(row)],
    ):
        assert pgm.encode(graph, {"body": column}).values[0].tolist() == [[170, 60]]
    engine = pgm.JunctionTree(Model(graph))
    for evidence in (
        {"body": row},
        {"body": pd.Series(row)},
        row,
        pd.Series(row),
        pl.DataFrame([row]),
    ):
        assert engine.query(evidence)["body"].mean.tolist() == [170, 60]
    with pytest.raises(pgm.DataError, match="'mass'"):
        pgm.encode(graph, {"body": pd.DataFrame({"height": [1.0], "mass": [2.0]})})


def test_a_plates_members():
    graph = Graph([], variables=[pgm.Plate(Discrete("s", ["a", "b"]), 2)])
    frame = pd.DataFrame({"s[1]": ["a", None], "s[0]": ["b", "a"]})
    for given in (
        frame,
        {"s": frame},
        {"s": [["b", "a"], ["a", None]]},
        pl.DataFrame({"s": [["b", "a"], ["a", None]]}),
    ):
        assert pgm.encode(graph, given).codes.tolist() == [[1, 0], [0, -1]]


def test_a_number_is_a_state_in_an_answer():
    engine = ask(conditional(SEASON, Table([0.1, 0.7, 0.2])), conditional(RAIN, Table([0.2, 0.8])))
    belief = engine.query()["season"]
    assert [belief[3], belief[1.0], belief[np.int8(2)]] == approx([0.1, 0.7, 0.2])
    assert list(belief) == approx(belief) == approx([0.1, 0.7, 0.2]).expected
    assert belief[belief.argmax()] == belief[np.argmax(belief)] == approx(0.7)
    assert belief[belief.argsort()] == approx([0.1, 0.2, 0.7])
    joint = engine.query()["season", "rain"]
    assert joint[1, "yes"] == joint[1]["yes"] == joint[:, 0][1] == approx(0.14)
    rows = engine.query_cases({"season": [3, 1]})["season"]
    assert rows[:, 1].tolist() == [row[1] for row in rows] == [rows[0][1], rows[1, 1]] == [0, 1]
    with pytest.raises(pgm.UnknownNameError, match="no state 0"):
        belief[0]
    assert engine.query()["rain"][1] == approx(0.8)


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_a_frame_gives_a_network_its_states(make):
    columns = {"rain": ["y", "n", None, "y"], "cars": [10, None, 2, 10], "id": [1, 2, 3, 4]}
    graph = pgm.bayesian_network(nx.DiGraph([("rain", "cars")]), make(columns))
    assert graph.variables["cars"].states == ("2", "10")
    assert set(graph.variables["rain"].states) == {"y", "n"}
    assert pgm.encode(graph, make(columns)).codes[1].tolist() == [1, -1, 0, 1]


def test_the_distinct_values_of_a_column_are_states():
    assert Discrete("a", pd.Series([2, None, 1]).unique()).states == ("2", "1")


X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)) * [1, 9], columns=["a", "b"])
MEANS = pd.DataFrame({"b": [-9, 9], "a": [-1, 1]}, index=["low", "high"])


def test_an_estimators_starts():
    options = {"max_iter": 1, "tol": 0, "random_state": 0}
    stay = pd.DataFrame({"high": [0.1, 0.6], "low": [0.9, 0.4]}, index=["low", "high"])
    for kind, labelled, plain in [
        (
            pgm_models.GaussianMixture,
            {"weights_init": {"low": 0.3, "high": 0.7}, "means_init": MEANS[::-1]},
            {"weights_init": [0.3, 0.7], "means_init": [[-1, -9], [1, 9]]},
        ),
        (
            pgm_models.GaussianHMM,
            {"transmat_init": stay, "means_init": MEANS.T, "covars_init": Parameter(MEANS**2)},
            {
                "transmat_init": [[0.9, 0.1], [0.4, 0.6]],
                "means_init": [[-1, -9], [1, 9]],
                "covars_init": [[1, 81]] * 2,
            },
        ),
        (
            pgm_models.FactorAnalysis,
            {"noise_variance_init": X.var()[::-1]},
            {"noise_variance_init": X.var().to_numpy()},
        ),
    ]:
        first, second = (kind(2, **own, **options).fit(X).history_ for own in (labelled, plain))
        assert first == approx(second)
    with pytest.raises(pgm.DataError, match="means_init"):
        pgm_models.GaussianMixture(2, means_init=MEANS.rename(columns={"a": "c"})).fit(X)


def test_assigned_frames_name_an_hmms_symbols():
    hmm = pgm_models.CategoricalHMM(2)
    hmm.startprob_ = pd.Series({"sun": 0.2, "rain": 0.8})
    hmm.transmat_ = np.eye(2)
    hmm.emissionprob_ = pd.DataFrame({"walk": [0.1, 0.9], "read": [0.9, 0.1]}, ["rain", "sun"])
    assert np.exp(hmm.score([["walk"]])) == approx(0.2 * 0.9 + 0.8 * 0.1)


def test_class_priors_and_losses():
    labels = pd.Series(np.where(X.a > 0, "up", "down"))
    classifier = pgm_models.GaussianClassifier(priors=pd.Series({"up": 0.9, "down": 0.1}))
    assert classifier.fit(X, labels).priors_ == approx([0.1, 0.9])
    loss = pd.DataFrame({"stay": [1, 0], "go": [0, 3]}, index=["no", "yes"])
    beliefs = weather().query_cases({"rain": ["yes", "no"]})["wet"]
    assert pgm_models.decisions.decide(beliefs, loss).risk == approx([0.3, 0.3])


def test_rows_pair_by_their_index():
    x, y = X.set_axis(range(100, 140)), (X.a + X.b**2).set_axis(range(100, 140))
    expected = pgm_models.GLM().fit(x, y, y.abs()).coef_
    assert pgm_models.GLM().fit(x, y[::-1], y.abs().sort_values()).coef_ == approx(expected)
    with pytest.raises(pgm.DataError, match="another order"):
        pgm_models.GLM().fit(X, X.a[::-1])
    graph = Graph([], variables=[Real("a")])
    assert pgm.encode(graph, X, weights=X.b.abs().sort_values()).weights == approx(X.b.abs())
