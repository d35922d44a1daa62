"""What only looks like data is refused by its line, and what is data is still read."""

import csv
import difflib
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import pgm
from pgm.formats import stream_data

X, Y, N = pgm.Real("x"), pgm.Real("y"), pgm.Count("n")


def read(text, model=(X, Y, N), **options):
    return pgm.read_data(io.BytesIO(text.encode()), model, **options).to_pydict()


def streamed(text, cells):
    return list(stream_data(io.BytesIO(text.encode()), [X, Y, N], cells=cells))


@pytest.mark.parametrize("cell", ["10³", "1.5²", "²", "10₂", "1½", "½", "①", "⒈", "1ᵉ3", "12†"])
def test_a_mark_is_no_digit(cell):
    text = f"id,y\na,{cell}\nb,12\n"
    for variable in Y, pgm.Count("y"), pgm.Discrete("y", [1, 2, 12, 102, 103, 1000, 1.52]):
        with pytest.raises(pgm.DataError, match="line 2, column 'y'"):
            read(text, [variable])
    assert read(text, None)["y"] == [cell, "12"]


def test_wide_digits_and_subscripts_keep_their_meaning():
    assert read("CO₂,x²\n\uff11\uff12,4\n", [pgm.Real("co2"), pgm.Real("x2")]) == {
        "co2": [12],
        "x²": ["4"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n1,5;1\n2;2.125\n",
        "x\ty\n1.5\t1\n2\t2,125\n",
        'x,y\n"1,5",1\n2,2.125\n',
        "x;id\n1,5;a\n2.125;b\n",
        "n,id\n3,a\n12.000,b\n",
        "n;id\n3;a\n12,000;b\n",
        "x;n\n1,5;3\n2;12.000\n",
        'x,id\n1.5,a\n"2,125",b\n',
        "x,id\n950,a\n12.000,b\n",
    ],
)
def test_a_mark_that_could_be_either_is_refused(text):
    with pytest.raises(pgm.DataError, match=r"line 3.*`decimal`"):
        read(text)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x;y\n1.000,5;2.125\n", {}, 2125),
        ("x;y\n1,5;2.125\n", {"decimal": ","}, 2125),
        ('x,y\n1.5,"2,125"\n', {}, 2125),
        ('x,y\n"1,000.5","2,125"\n', {}, 2125),
        ("x;n\n1,5;2.125\n", {}, 2125),
        ("x,y\n1,2.125\n", {}, 2.125),
        ("x,y\n1.000,12.000\n", {}, 12),
        ("x,n\n0.500,12.000\n", {}, 12),
        ("x,n\n1,12.000\n", {"decimal": ","}, 12000),
    ],
)
def test_a_mark_that_the_file_settles_is_read(text, options, expected):
    assert list(read(text, **options).values())[1] == [expected]


def test_a_number_with_an_exponent_has_no_thousands():
    with pytest.raises(pgm.DataError, match=r"line 4.*decimal mark"):
        read("x;y\n1,5;1\n2,5;1\n2;1.200E+03\n")


@pytest.mark.parametrize("model", [[Y], None], ids=["with model", "alone"])
@pytest.mark.parametrize("options", [{}, {"delimiter": ","}])
def test_an_open_quote_in_the_header_is_named(model, options):
    with pytest.raises(pgm.FormatError, match="line 1: a quote"):
        read('x,"y\n1,2\n', model, **options)


def test_a_stream_keeps_the_mark_that_it_began_with():
    with pytest.raises(pgm.DataError, match=r"line 602.*decimal mark"):
        streamed("x\ty\n" + "1.234\t1\n" * 600 + "1,5\t1\n", cells=100)


@pytest.mark.parametrize("model", [[Y], None], ids=["with model", "alone"])
@pytest.mark.parametrize(
    "footer",
    [
        "Total,3,\n",
        "TOTAL:,3,\nAverage,1.5,\n",
        ",3,Sum\n",
        "Mean (n=2),1.5,\n,,\nSource: survey,,\n",
        "Min,1,\nMax,2,\n",
        "Grand Total,3,\n,,\n,,\n",
        "Summe,3,\n",
    ],
)
def test_a_summary_row_is_refused(footer, model):
    with pytest.raises(pgm.DataError, match=r"line 4: the row .* summary"):
        read("id,y,note\na,1,\nb,2,\n" + footer, model)


@pytest.mark.parametrize("cells", [2, 7, 600, 602])
def test_a_stream_refuses_a_summary_wherever_its_chunks_end(cells):
    with pytest.raises(pgm.DataError, match="line 302: the row 'Total'"):
        streamed("id,y\n" + "a,1\n" * 300 + "Total,300\nMean,1\n", cells)


@pytest.mark.parametrize("model", [[X, Y], None], ids=["with model", "alone"])
@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("id,y\na,1\nb,2\n,3\n", 4),
        ("id,y\na,1\nb,2\n,3\n,1.5\n", 4),
        ("x,y\n1.5,12\n2.25,15\n3.1,20\n6.85,47\n", 5),
        ("y\n" + "0.33\n" * 30 + "10.00\n" + "0.33\n", 32),
        ("y\n" + "5\n" * 9 + "45\n", 11),
        ("y\n-1.2345\n2.5\n0.25\n1.5155\n", 5),
    ],
)
def test_sums_need_no_label(text, line, model):
    with pytest.raises(pgm.DataError, match=f"line {line}: the row holds the sums"):
        read(text, model)


@pytest.mark.parametrize("cells", [2, 7, 600, 602])
def test_a_stream_adds_up_all_of_its_chunks(cells):
    with pytest.raises(pgm.DataError, match="line 302: the row holds the sums"):
        streamed("x,y\n" + "2,1\n" * 300 + "600,300\n", cells)


def test_a_gap_in_a_variable_is_only_a_hint_of_sums():
    model = [pgm.Discrete("g", ["a", "b"]), Y]
    assert read("g,y\na,1\nb,2\n,3\n", model)["y"] == [1, 2, 3]
    with pytest.raises(pgm.DataError, match="line 6: the row holds the sums"):
        read("g,y\na,1.5\nb,2\nb,7\n,\n,10.5\n", model)


def test_a_case_may_equal_the_sums_by_chance():
    assert read("x,y\n1,10\n2,20\n3,30\n")["y"] == [10, 20, 30]
    assert read("y\n1\n1\n2\n4\n8\n16\n")["y"][-1] == 16
    rng = np.random.default_rng(0)
    for rows in rng.integers(3, 9, 100):
        x, y = rng.normal(size=rows).round(1), rng.poisson(1, rows)
        assert read("x,y\n" + "".join(map("{},{}\n".format, x, y)))["y"] == y.tolist()


def test_a_misspelt_column_is_named_once():
    model = pgm.read("asia")
    with pytest.warns(pgm.PgmWarning, match="line 1: the column 'smoker'") as caught:
        pgm.JunctionTree(model).query_cases(
            pgm.read_data(io.BytesIO(b"smoker,dysp\nno,no\n"), model)
        )
    assert len(caught) == 1


def test_a_case_may_hold_a_word_of_summaries():
    assert read("rating,y\naverage,1\ngood,2\naverage,3\n")["y"] == [1, 2, 3]
    assert read("name,y\nAnn,1\nMax,2\n")["y"] == [1, 2]
    repair = pgm.Discrete("repair", ["partial", "total"])
    assert read("repair,y\npartial,1\ntotal,2\n", [repair, Y])["y"] == [1, 2]


@pytest.mark.parametrize(
    "title",
    ["Wave,2\n", "Wave,2,\n", "2\n\n", "Run,1,May\n\n", "Rows,2\nColumns,3\n\n", "1,,\n,,\n"],
)
def test_a_title_is_no_header_for_numbered_variables(title):
    variables = [pgm.Discrete(str(number), 2) for number in range(4)]
    table = read(f"{title}0,1,2\n1,0,0\n0,1,1\n", variables)
    assert table == {"0": ["1", "0"], "1": ["0", "1"], "2": ["0", "1"]}


def test_each_unmatched_column_is_compared_with_a_few_names(monkeypatch):
    compared, compare = [], difflib.get_close_matches

    def counted(word, names, **options):
        compared.append(len(names))
        return compare(word, names, **options)

    monkeypatch.setattr(difflib, "get_close_matches", counted)
    names = ["smoke", "weight", *(f"variable {at}" for at in range(500))]
    columns = ["smoker", "xweight", *(f"c{at}" for at in range(500))]
    with pytest.warns(pgm.PgmWarning) as caught:
        read(",".join(["x", *columns]) + "\n", [X, *map(pgm.Real, names)])
    assert [str(w.message).split("'")[1:4:2] for w in caught] == [
        ["smoker", "smoke"],
        ["xweight", "weight"],
    ]
    assert sum(compared) <= 20 * len(columns)


@given(
    st.lists(st.text('a ,;§"\r\n', max_size=5), min_size=1, max_size=5),
    st.sampled_from(",;§"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_quoted_cells_and_their_lines_agree_with_pythons_writer(notes, delimiter, end):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=csv.QUOTE_ALL)
    writer.writerows([("note", "y", "again"), *((note, 1, note) for note in notes)])
    table = read(text.getvalue(), delimiter=delimiter)
    assert table["note"] == table["again"] == notes
    line = len(text.getvalue().splitlines()) + 1
    with pytest.raises(pgm.DataError, match=f"line {line}, column 'y'"):
        read(text.getvalue() + delimiter.join("aba"), delimiter=delimiter)


def test_rows_may_end_in_separators_that_the_header_lacks():
    assert read('x,y\n1,2,\n3,4, ,""\n5,6\n') == {"x": [1, 3, 5], "y": [2, 4, 6]}


def test_na_among_two_letter_codes_is_not_silently_a_gap():
    text = b"region,vote\nEU,y\nNA,NA\nAS,n\n"
    with pytest.warns(pgm.PgmWarning, match="line 3, column 'region': 'NA' is read as a gap"):
        pgm.read_data(io.BytesIO(text))
    assert pgm.read_data(io.BytesIO(text), missing=["NA"])["region"].null_count == 1


def test_long_identifiers_keep_every_digit():
    known = pgm.Discrete("a", [2**60 + 1, 2**60 + 2, -(2**61)])
    assert read(f"a\n+{2**60 + 2}\n", [known]) == {"a": [str(2**60 + 2)]}
    with pytest.raises(pgm.UnknownNameError, match="line 2"):
        read(f"a\n{-(2**61) - 1}\n", [known])
    ids = [str(-(2**60) - 1), str(-(2**60) - 2)]
    assert read("\n".join(["a", *ids]), None) == {"a": ids}


def test_single_precision_in_parquet_finds_states_edges_and_gaps(tmp_path):
    variables = [pgm.Discrete("a", [0.1, 0.7]), pgm.Discrete("b", ["[0, 0.7)", "[0.7, 1)"]), X]
    cells = pa.array([0.7, 0.1, -99.9], pa.float32())
    parquet.write_table(pa.table(dict.fromkeys("abx", cells)), path := tmp_path / "a.parquet")
    table = pgm.read_data(path, variables, missing=[-99.9])
    data = pgm.encode(pgm.Graph([], variables=variables), table)
    assert data.codes[:2].tolist() == [[1, 0, -1]] * 2 and np.isnan(data.values[2][2])
    assert pgm.read_data(path, missing=[-99.9])["x"].null_count == 1


def test_neither_a_space_nor_a_gap_starts_a_group():
    model = [pgm.Real("effect", per="g"), Y]
    assert read("g,y\nb,1\nb ,2\n01,3\n", model)["g"] == ["b", "b", "01"]
    assert read("g,y\nEU,1\nNA,2\n", model)["g"] == ["EU", "NA"]
    for gap in "NA", "", "?", "-999":
        with pytest.raises(pgm.DataError, match="line 3, column 'g'"):
            read(f"g,y\n7,1\n{gap},2\n", model, missing=[-999])


def test_sodium_is_no_gap_among_words():
    text = "ion,x\nK,1\nNa,Na\nna,2\n"
    assert read(text, None) == {"ion": ["K", "Na", None], "x": [1, None, 2]}
    assert read(text, None, missing=["Na"])["ion"] == ["K", None, None]
