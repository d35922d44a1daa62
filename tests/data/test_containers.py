"""Nulls, dates, buffers, names and sequence labels, in every container."""

import datetime
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from scipy import sparse

import pgm
import pgm_models
from data_support import CONTAINERS
from pgm import Discrete, Graph, LinearGaussian, Model, Real, Table, conditional, encode

every_container = pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
REAL = Graph([conditional(Real("wait"), LinearGaussian())])


@every_container
def test_a_null_is_a_gap(make):
    columns = {
        "t": ["b", None, "a"],
        "i": [None, 7, 2],
        "f": [0.5, 1.5, None],
        "b": [True, None, False],
    }
    states = {"t": ["a", "b"], "i": [2, 7], "f": [0.5, 1.5], "b": [0, 1]}
    graph = Graph([], variables=[Discrete(*pair) for pair in states.items()])
    assert encode(graph, make(columns)).codes.tolist() == [
        [1, -1, 0],
        [-1, 1, 0],
        [0, 1, -1],
        [1, -1, 0],
    ]
    found = encode(Graph([], variables=map(Real, "ifb")), make(columns)).values
    expected = np.array([columns[name] for name in "ifb"], dtype=float)
    np.testing.assert_array_equal(np.hstack([*found.values()]).T, expected)


def test_a_null_among_the_entries_of_a_dictionary():
    column = pa.array(["b", None, "a"]).dictionary_encode(null_encoding="encode")
    assert encode(
        Graph([], variables=[Discrete("t", ["a", "b"])]), {"t": column}
    ).codes.tolist() == [[1, -1, 0]]


def test_single_precision_and_huge_numbers_find_their_states():
    graph = Graph([], variables=[Discrete("f", [0.1, 0.2]), Discrete("i", [2**60, 2**60 + 1])])
    frame = pa.table({"f": pa.array([0.2, None], pa.float32()), "i": [None, 2**60 + 1]})
    assert encode(graph, frame).codes.tolist() == [[1, -1], [-1, 1]]


DAY = datetime.datetime(2024, 3, 1)
TIMES = [
    [DAY, None, DAY],
    [None, DAY.date(), DAY.date()],
    [DAY - DAY, None, DAY - DAY],
    [DAY.time()] * 3,
]


@pytest.mark.parametrize(
    "frame",
    [
        *(
            make({"wait": cells})
            for cells in TIMES
            for make in (dict, pd.DataFrame, pl.DataFrame, pa.table)
        ),
        pd.DataFrame({"wait": TIMES[0]}).astype("category"),
        pd.DataFrame({"wait": pd.date_range(DAY, periods=3, tz="UTC")}),
        pd.DataFrame({"wait": pd.period_range(DAY, periods=3)}),
        {"wait": np.array([1, "NaT", 2], "m8[ns]")},
        {"wait": np.ma.array(np.array([1, 2, 3], "M8[ns]"), mask=[1, 0, 0])},
        {"wait": [np.timedelta64(1, "ns"), None, np.timedelta64(2, "ns")]},
    ],
)
def test_dates_and_durations_are_refused(frame):
    for use in (
        lambda: pgm.em(REAL, frame),
        lambda: encode(Graph([], variables=[Discrete("wait", 3)]), frame),
        lambda: pgm_models.GaussianMixture().fit(frame),
        lambda: pgm_models.LatentClass(1).fit(frame),
    ):
        with pytest.raises(pgm.DataError, match="'wait' holds dates"):
            use()


@pytest.mark.parametrize(
    "value", [DAY, np.timedelta64(3, "s"), np.datetime64("NaT"), pd.Timedelta(1)]
)
def test_a_time_is_no_evidence(value):
    engine = pgm.JunctionTree(Model(REAL, {"wait.mean": 0, "wait.covariance": 1}))
    with pytest.raises(pgm.DataError, match="'wait' holds dates"):
        engine.query({"wait": value})


@pytest.mark.parametrize(
    "wrap", [lambda a: a, lambda a: a[:], lambda a: pd.Series(a, copy=False), pa.array]
)
def test_a_buffer_may_be_reused(wrap):
    buffer = np.array([0.9, 0.1])
    family, parameter, prior = (
        Table(wrap(buffer)),
        pgm.Parameter(wrap(buffer)),
        pgm.Normal(wrap(buffer)),
    )
    data = encode(REAL, {"wait": wrap(buffer)}, weights=wrap(buffer))
    buffer[:] = 0.5
    model = Model(
        Graph(
            [conditional(Discrete("a", 2), family), conditional(Discrete("b", 2), Table(parameter))]
        )
    )
    for kept in *model.parameters.values(), prior.mean, data.values[0], data.weights:
        assert np.ravel(kept).tolist() == [0.9, 0.1]


def test_an_answer_on_demand_is_of_the_data_that_were_passed():
    x, y, buffer = Real("x"), Real("y"), np.array([2.0])
    factors = [
        conditional(x, LinearGaussian(0, None, 1)),
        conditional(y, LinearGaussian(0, 1, 1), inputs=[x]),
    ]
    posterior = pgm.JunctionTree(Model(Graph(factors))).query_cases({"y": buffer})
    buffer[:] = 0
    assert posterior["x"].mean.item() == approx(1)


NAMED = Graph(
    [],
    variables=[
        Real("age"),
        Real("smoke"),
        Real("y", 2),
        Real("body", columns=["height", "weight"]),
    ],
)


@pytest.mark.parametrize(
    "names", [["smoker"], ["Smoke "], ["somke"], ["y1", "y2"], ["Y_1", "Y_2"], ["heigth", "Weight"]]
)
def test_a_column_that_nearly_names_a_hidden_variable(names):
    with pytest.warns(pgm.PgmWarning) as caught:
        encode(NAMED, {name: [1.0] for name in ["age", *names]})
    assert all(repr(name) in "".join(str(w.message) for w in caught) for name in names)


def test_other_columns_pass_in_silence():
    with warnings.catch_warnings(action="error"):
        encode(NAMED, {"age": [1], "Age": [1], "id": [1], "weights": [1]}, weights="weights")


def test_no_variable_takes_anothers_column():
    graph = Graph(
        [],
        variables=[
            Real("x", 2),
            Real("x0"),
            Real("x1"),
            Real("v", 2),
            Real("w", columns=["v_0", "v_1"]),
        ],
    )
    data = encode(graph, {name: [1.0] for name in ["x0", "x1", "v_0", "v_1"]})
    assert set(data.values) == {1, 2, 4}


def test_names_and_states_are_matched_in_linear_time(monkeypatch):
    import difflib

    compared = []
    monkeypatch.setattr(
        difflib.SequenceMatcher,
        "set_seq1",
        lambda self, a: compared.append(a) or setattr(self, "a", a),
    )
    graph = Graph([], variables=[Real(f"{n}q") for n in range(300)])
    encode(graph, {"0q": [1.0]} | {f"other column {n}": [1.0] for n in range(300)})
    assert 300 < len(compared) < 20 * 300

    class Counted(str):
        reads = 0

        def __float__(self):
            Counted.reads += 1
            return float(str(self))

    variable = Discrete("a", 300)
    object.__setattr__(variable, "states", tuple(map(Counted, variable.states)))
    assert encode(Graph([], variables=[variable]), {"a": np.arange(300.0)}).codes[0, -1] == 299
    assert Counted.reads == 300


PANEL = {"id": ["b", "b", "b", "a", "a"], "y": [0.1, 0.4, 2.0, 2.2, 0.3]}
HMM = Model(
    pgm_models.gaussian_hmm(
        2, start=[0.9, 0.1], transitions=[[0.8, 0.2], [0.3, 0.7]], means=[0, 2], covariances=1
    )
)


@pytest.fixture(scope="module")
def sequence_questions():
    """Each with its answer for plain lists and lengths."""
    engine = pgm.JunctionTree(HMM)
    questions = (
        engine.log_likelihoods,
        lambda *a, **k: engine.filter_sequence(*a, **k)["z"],
        lambda *a, **k: engine.most_probable_sequence(*a, **k).log_probability,
        lambda *a, **k: pgm.verify.Enumeration(HMM).query_sequence(*a, **k)["z"],
        lambda *a, **k: pgm.learn.Objective(HMM, *a, **k).value(pgm.learn.Packing(HMM).pack(HMM)),
        lambda *a, **k: pgm.em(HMM, *a, **k, max_iter=1, tol=0).history,
        lambda *a, **k: pgm_models.GaussianHMM(1).fit(*a, **k).bic(*a, **k),
        lambda X, lengths: pgm_models.GaussianHMM(1).fit(X, lengths).score(X, lengths),
    )
    return [(question, question({"y": PANEL["y"]}, lengths=[3, 2])) for question in questions]


@every_container
def test_a_column_labels_the_sequences(make, sequence_questions):
    frame = make(PANEL)
    for question, expected in sequence_questions:
        assert question(frame, lengths="id") == approx(expected)


def test_lengths_and_weights_by_group_follow_the_rows():
    frame = pd.DataFrame(PANEL)
    sizes, weights = frame.groupby("id").size(), pd.Series({"a": 1, "b": 5})
    for given, lengths in (frame, sizes), (frame, "id"), (frame.set_index("id"), "id"):
        data = encode(HMM.graph, given, lengths=lengths, weights=weights)
        assert (data.lengths.tolist(), data.weights[[0, -1]].tolist()) == ([3, 2], [5, 1])
    days = {"day": pa.array([DAY] * 4 + [DAY.replace(day=2)]), "y": PANEL["y"]}
    assert encode(HMM.graph, days, lengths="day").lengths.tolist() == [4, 1]
    with pytest.raises(pgm.DataError, match="'b' are not together"):
        encode(HMM.graph, frame.sort_values("y"), lengths="id")


ODD = [
    sparse.eye(2), sparse.csr_array(np.eye(2)), sparse.dok_array((2, 2)), pl.LazyFrame({"y": [1]}),
    object(), "text", 3, {1, 2}, iter([1]), [[1], [1, 2]], [{"y": 1}, 2], [object()], [[[1, 2]], 1],
    np.array(1.0), np.array([1j]), np.array([b"\xff"]), pa.array([{"q": 1}]), [10**400], [{}], {},
    [],
]  # fmt: skip


@pytest.mark.parametrize("odd", ODD, ids=lambda odd: type(odd).__name__)
def test_no_raw_error_reaches_a_user(odd):
    plate = pgm.Plate(Discrete("s", 2), 2)
    graph = Graph([HMM.unroll(1).to_graph(), conditional(plate, Table([0.5, 0.5]), shared=True)])
    engine = pgm.JunctionTree(Model(graph))
    uses = [
        lambda: engine.query(odd),
        lambda: engine.query_cases(odd),
        lambda: encode(HMM.graph, PANEL, lengths=odd),
        lambda: encode(HMM.graph, PANEL, weights=odd),
        lambda: Model(Graph([conditional(Discrete("a", 2), Table(odd))])),
        lambda: HMM.with_parameters({"y.mean": odd}),
        lambda: pgm.Dirichlet(odd),
        lambda: pgm.Plate(plate, 2),
        lambda: pgm_models.GaussianMixture().fit(odd),
        lambda: pgm_models.LatentClass(1).fit(odd),
        lambda: pgm_models.GLM().fit(np.eye(2), odd),
        lambda: pgm_models.GLM().fit(np.eye(2), [1, 2], odd),
    ]
    for name in "z[0]", "y[0]", "s":
        uses += [
            lambda name=name: engine.query({name: odd}),
            lambda name=name: engine.query_cases({name: odd}),
            lambda name=name: engine.query_cases([{name: odd}, {}]),
        ]
    refused = 0
    for use in uses:
        try:
            with warnings.catch_warnings(action="ignore"):
                use()
        except pgm.PgmError:
            refused += 1
    assert refused > len(uses) // 3


def test_arrays_and_dicts_import_no_frame_library():
    program = """
import sys, numpy as np, pgm
coin = pgm.conditional(pgm.Discrete("a", 2), pgm.Table({"0": 0.5, "1": 0.5}))
graph = pgm.Graph([coin], variables=[pgm.Real("y")])
pgm.encode(graph, {"a": np.array([0, 1]), "y": [1.0, None], "id": [1, 1]}, lengths="id")
assert not {"pandas", "polars", "pyarrow", "narwhals"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def filled(states, frame):
    """With the last of three states in each gap."""
    graph = Graph([conditional(Discrete("a", states), Table([0.1, 0.1, 0.8]))])
    return pgm.JunctionTree(Model(graph)).impute(frame)


def test_long_identifiers_are_not_rounded():
    ids = [5, 2**60 + 1, 2**61 + 1]
    assert filled(ids, pl.DataFrame({"a": [5, None]}))["a"].to_list() == [5, ids[2]]
    assert Discrete("a", ids).find(2**60) is None
    assert Discrete("a", ids).find(2.0**60) == 1


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
@pytest.mark.parametrize("bins", [2, [0.7]])
def test_single_precision_falls_in_one_bin_when_learned_and_when_asked(dtype, bins):
    x = pd.Series([0.62, 0.7, 0.74, 0.9] * 20 + [None], dtype=dtype)
    frame = pd.DataFrame({"x": x, "y": ["low", "low", "high", "high"] * 20 + [None]})
    fit, double = (
        pgm.learn_network(own, bins={"x": bins})
        for own in (frame, frame.assign(x=[0.62, 0.7, 0.74, 0.9] * 20 + [None]))
    )
    assert fit.model.variables["x"] == double.model.variables["x"]
    total = pgm.JunctionTree(fit.model).log_likelihoods(frame).sum()
    assert total == approx(fit.log_likelihood) == approx(double.log_likelihood)


@pytest.mark.parametrize("lengths", ["id", [2, 1]])
def test_weights_by_group_find_sequences_that_are_numbered_from_zero(lengths):
    frame = pd.DataFrame({"id": [1, 1, 0], "y": PANEL["y"][:3], "w": [9, 9, 1]})
    data = encode(HMM.graph, frame, lengths=lengths, weights=frame.groupby("id").w.first())
    assert data.weights.tolist() == [9, 9, 1]


def test_series_in_a_dict_pair_by_label_whichever_comes_first():
    graph, series = Graph([], variables=[Real("a"), Real("b")]), pd.Series([3.0, 1, 2])
    for pair in (series, series.sort_values()), (series.sort_values(), series):
        data = encode(graph, dict(zip("ab", pair, strict=True)))
        assert data.values[0].tolist() == data.values[1].tolist()


def test_gaps_are_filled_in_a_series_and_in_an_index():
    series = pd.Series(["x", None], [7, 7], name="a")
    expected = series.fillna("z")
    pd.testing.assert_series_equal(filled(list("xyz"), series), expected)
    for keys in ["a"], ["k", "a"]:
        frame, whole = (
            own.to_frame().assign(k=1, n=2).set_index(keys) for own in (series, expected)
        )
        pd.testing.assert_frame_equal(filled(list("xyz"), frame), whole)


@pytest.mark.parametrize(
    "states", [[1, 2, 300], [1, 2, -3], [1, 2, "3+"], [1, "3+", 2], [1, 2, 2.5]]
)
@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None], dtype="UInt8"),
        pd.Series([1, None], dtype="Sparse[float]"),
        pl.Series([1, None], dtype=pl.UInt8),
        pa.array([1, None], pa.uint8()),
        pa.array([1, None]).dictionary_encode(),
        np.ma.array([1, 0], np.uint8, mask=[False, True]),
    ],
    ids=["pandas", "sparse", "Polars", "Arrow", "dictionary", "masked"],
)
def test_a_column_widens_to_hold_the_state_that_fills_it(states, column):
    graph = Graph([], variables=[Discrete("a", states)])
    assert encode(graph, filled(states, {"a": column})).codes.tolist() == [[0, 2]]


@pytest.mark.parametrize("column", [pl.Series(["1", None]), pa.array([1, None], pa.decimal128(3))])
def test_a_mean_fills_a_column_of_text_or_decimals(column):
    model = Model(Graph([conditional(Real("a"), LinearGaussian(2.5, covariance=1))]))
    result = pgm.JunctionTree(model).impute({"a": column})
    assert encode(model.graph, result).values[0].ravel() == approx([1, 2.5])


@pytest.mark.parametrize("last", ["[3, 4)", "(2, 3]", "[2.2, 2.6)"])
def test_an_integer_fills_a_gap_only_from_within_its_interval(last):
    states = ["[0, 1)", "[1, 2)", last]
    result = filled(states, pd.DataFrame({"a": pd.array([0, None], "Int64")}))
    assert result["a"].tolist() == [0, last if "." in last else 3]


def test_weights_with_a_plain_index_beside_shuffled_rows_are_refused():
    graph = pgm.Graph([], variables=[pgm.Real("a")])
    frame = pd.DataFrame({"a": [3.0, 1, 2], "w": [30, 10, 20]})
    with pytest.raises(pgm.DataError, match="either pairing"):
        pgm.encode(graph, frame.sort_values("a"), weights=frame.w)
    assert pgm.encode(graph, frame.sort_values("a"), weights="w").weights.tolist() == [10, 20, 30]
