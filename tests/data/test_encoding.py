import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgm
from pgm import Discrete, Graph, Real, encode

GRAPH = Graph([], variables=[Discrete("a", ["NA", "TRUE", "2"]), Real("y", 2), pgm.Count("n")])
COLUMNS = {
    "a": ["2", None, "NA"],
    "y[0]": [1.0, None, 3.0],
    "y[1]": [None, None, 4.0],
    "n": [0, 7, None],
}
SLICE = Graph([], variables=[Discrete("kind", 2, constant=True), Discrete("z", 2)])


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    "make",
    [
        dict,
        records,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns, index=[9, 9, 1]).astype({"a": "category"}),
        lambda columns: pl.DataFrame(columns).cast({"a": pl.Categorical}),
        lambda columns: pl.DataFrame(columns).cast({"a": pl.Enum(["2", "unused", "NA"])}),
    ],
)
def test_every_kind_of_frame_encodes_alike(make):
    data = encode(GRAPH, make(COLUMNS))
    assert data.codes[0].tolist() == [2, -1, 0]
    np.testing.assert_array_equal(data.values[1], [[1, np.nan], [np.nan, np.nan], [3, 4]])
    np.testing.assert_array_equal(data.values[2].ravel(), [0, 7, np.nan])


def test_values_that_a_reader_converted_find_their_states():
    assert encode(GRAPH, pd.DataFrame({"a": [True, True]})).codes[0].tolist() == [1, 1]
    assert encode(GRAPH, pd.DataFrame({"a": [2.0, np.nan]})).codes[0].tolist() == [2, -1]


@pytest.mark.parametrize("cells", [[None, None], [[1.0, None], None], np.ma.masked_all((2, 2))])
def test_a_vector_may_be_missing_whole(cells):
    values = encode(GRAPH, {"y": cells}).values.get(1, np.full((2, 2), np.nan))
    assert values.shape == (2, 2)
    assert np.isnan(values[1]).all()


def test_a_plate_is_one_array_and_a_matrix_is_soft_evidence():
    graph = Graph([], variables=[pgm.Plate(Discrete("s", [-1, 1]), (2, 2)), Discrete("b", 2)])
    data = encode(graph, {"s": np.array([[[1, -1], [np.nan, 1]]]), "b": np.array([[0.2, 0.8]])})
    assert data.codes.ravel().tolist() == [1, 0, -1, 1, -1]
    assert data.likelihoods[4].tolist() == [[0.2, 0.8]]


def test_sequences_spread_their_constants_and_weights():
    data = encode(SLICE, {"kind": [None, 1, None], "z": [0, 1, 1]}, lengths=[2, 1], weights=[3, 5])
    assert data.codes[0].tolist() == [1, 1, -1]
    assert (data.steps.tolist(), data.weights.tolist(), data.total_weight) == (
        [0, 1, 0],
        [3, 3, 5],
        8,
    )
    assert data.cases(1, 2).codes[1].tolist() == [1]


def test_a_nearly_matching_column_is_warned_of():
    with pytest.warns(pgm.PgmWarning, match="' N' is ignored"):
        encode(GRAPH, {"a": ["2"], " N": [1]})


@pytest.mark.parametrize(
    ("graph", "frame", "options", "words"),
    [
        (GRAPH, {"a": ["2", "3"]}, {}, "Column 'a', row 1"),
        (GRAPH, {"n": [1, -1]}, {}, "Column 'n', row 1"),
        (GRAPH, {"n": [1.5]}, {}, "whole number"),
        (GRAPH, {"n": ["many"]}, {}, "row 0: 'many' is not a number"),
        (GRAPH, {"y": [[0.0, np.inf]]}, {}, r"Column 'y\[1\]', row 0"),
        (GRAPH, {"y": [[0.0, 1.0, 2.0]]}, {}, "2 entries"),
        (GRAPH, {"y[0]": [1.0]}, {}, r"'y\[1\]' is absent"),
        (GRAPH, {"a": ["2"], "n": [1, 2]}, {}, "differ in length"),
        (GRAPH, {"a": "2"}, {}, "single value"),
        (GRAPH, {"q": [1]}, {}, "No column"),
        (GRAPH, pd.DataFrame([[1, 2]], columns=["n", "n"]), {}, "two columns"),
        (GRAPH, np.zeros((2, 2)), {}, "ndarray"),
        (GRAPH, {"a": np.array([[1.0, -1.0, 0.0]])}, {}, "negative"),
        (GRAPH, {"n": [1]}, {"weights": [-1]}, "weights"),
        (GRAPH, {"n": [1]}, {"weights": [1, 1]}, "one for each row"),
        (SLICE, {"z": [0, 1]}, {"lengths": [3]}, "add up to 3"),
        (SLICE, {"z": [0, 1]}, {"lengths": [2, 0]}, "at least 1"),
        (SLICE, {"kind": [0, 1]}, {}, "changes within"),
        (Graph([], variables=[pgm.Input("u"), Real("y")]), {"y": [1.0]}, {}, "input 'u'"),
        (Graph([], variables=[pgm.Input("u")]), {"u": [1.0, None]}, {}, "row 1"),
    ],
)
def test_bad_data(graph, frame, options, words):
    with pytest.raises(pgm.DataError, match=words):
        encode(graph, frame, **options)


def test_many_arrays_of_soft_evidence_are_read_and_checked():
    bits = [pgm.Discrete(f"x{number}", 2) for number in range(20)]
    model = pgm.Model(pgm.Graph([pgm.conditional(bit, pgm.Table([0.5, 0.5])) for bit in bits]))
    evidence = {bit.name: np.array([1.0, number]) for number, bit in enumerate(bits)}
    found = pgm.LoopyPropagation(model).query(evidence | {"x0": 1})
    assert [found[name][0] for name in ("x0", "x3", "x19")] == pytest.approx([0, 0.25, 0.05])
    for bad in [1, -1.0], [1, np.nan], [1, 2, 3.0]:
        with pytest.raises(pgm.DataError, match="'x7'"):
            pgm.LoopyPropagation(model).query(evidence | {"x7": np.array(bad)})


def test_a_number_for_a_plates_named_state_is_no_soft_evidence():
    plate = pgm.Plate(pgm.Discrete("c", ["yes", "no"]), 2)
    with pytest.raises(pgm.DataError, match="has no state 1"):
        pgm.encode(pgm.Graph([pgm.conditional(plate, pgm.Table())]), {"c": np.eye(2, dtype=int)})
