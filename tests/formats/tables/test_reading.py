"""Data as people save it gives the clean file's table, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import random
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm
from pgm.formats import stream_data
from pgm.formats.tables import delimited
from pgm.formats.tables.writing import write_tables

SIZE, WEIGHT = pgm.Discrete("Größe", ["groß", "klein"]), pgm.Real("weight")
VARIABLES = [SIZE, WEIGHT, pgm.Count("visits")]
CLEAN = "Größe,weight,visits\ngroß,1.5,3\nklein,,1200\n,-2250.25,0\n"
EXPECTED = {
    "Größe": ["groß", "klein", None],
    "weight": [1.5, None, -2250.25],
    "visits": [3, 1200, 0],
}


def read(content, model=VARIABLES, **options):
    content = content.encode() if isinstance(content, str) else content
    return pgm.read_data(io.BytesIO(content), model, **options).to_pydict()


RESPELLINGS = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'Größe,weight,visits\ngroß,"1,5",3\nklein,,1200\n,"-2250,25",0\n',
    "grouped thousands": 'Größe,weight,visits\ngroß,1.5,3\nklein,,"1,200"\n,"-2,250.25",0\n',
    "german thousands": "Größe;weight;visits\ngroß;1,5;3\nklein;;1.200\n;-2.250,25;0\n",
    "french thousands": "Größe;weight;visits\ngroß;1,5;3\nklein;;1\u202f200\n;\u22122 250,25;0\n",
    "exponents": CLEAN.replace("1.5", "15E-1").replace("1200", "+1.2e3"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Survey, second wave\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-02\nRows,3\n\n" + CLEAN,
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "space before quotes": 'Größe, weight, visits\n"groß", "1.5", 3\nklein, , 1200\n, -2250.25, 0',
    "last column empty": CLEAN.replace("\n", ",\n"),
    "words for gaps": "Größe,weight,visits\ngroß,1.5,3\nklein,NA,1200\n?,-2250.25,0\n",
    "marked utf-8": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "unmarked utf-16": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [VARIABLES, None], ids=["with model", "alone"])
@pytest.mark.parametrize("name", RESPELLINGS)
def test_a_respelling_gives_the_clean_table(name, model):
    assert read(RESPELLINGS[name], model) == EXPECTED


@pytest.mark.parametrize("content", [CLEAN.upper(), CLEAN.replace("ö", "o\u0308")])
def test_the_model_restores_the_spelling_of_names_and_states(content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize("model", [VARIABLES, None], ids=["with model", "alone"])
@pytest.mark.parametrize("missing", [-999, "-999", "-999.0", "-999,0"])
def test_a_number_for_a_gap_matches_however_it_is_written(missing, model):
    expected = {"weight": [None, 1.5, None], "visits": [2, None, 999]}
    text = "weight;visits\n-999,00;2\n1,5;-999\n-9,99e2;999\n"
    assert read(text, model, missing=[missing]) == expected
    assert read(text.replace(",", "."), model, missing=[missing]) == expected
    stored = io.BytesIO()
    parquet.write_table(pa.table({"weight": [-999, 1.5, -999], "visits": [2, -999, 999]}), stored)
    assert read(stored.getvalue(), model, missing=[missing]) == expected


def test_a_number_for_a_gap_yields_to_a_state():
    variables = [pgm.Discrete("x", ["1", "9"])]
    assert read("x\n9.0\n99.0\n", variables, missing=[9, 99]) == {"x": ["9", None]}
    stored = io.BytesIO()
    words = pa.array(["a", " Unknown"]).dictionary_encode()
    parquet.write_table(pa.table({"x": [9.0, 99.0], "note": words}), stored)
    assert read(stored.getvalue(), variables, missing=[9, 99])["x"] == ["9", None]
    assert read(stored.getvalue(), None, missing=["unknown"])["note"] == ["a", None]


@pytest.mark.parametrize("title", ["Weight\n", "Weight,\n\n", "WEIGHT\nsecond wave\n", "Größe,\n"])
def test_a_title_may_name_a_variable(title):
    assert read(f"{title}id,visits\n7,3\n8,4\n") == {"id": ["7", "8"], "visits": [3, 4]}


def test_a_case_that_names_a_variable_is_no_header():
    variables = [pgm.Discrete("rain", ["rain", "dry"])]
    assert read("rain,\n\nrain,a\ndry,b\n", variables)["rain"] == ["rain", "dry"]
    assert read("Weight\n\nvisits\n3\n4\n") == {"visits": [3, 4]}


def test_one_column_may_have_unquoted_decimal_commas():
    assert read("weight\r\n1,5\r\n\r\n-2.250,25\r\n7\r\n") == {"weight": [1.5, None, -2250.25, 7]}
    with pytest.raises(pgm.DataError, match=r"line 2.*either a decimal mark"):
        read("weight\n1,234\n")
    with pytest.raises(pgm.FormatError, match=r"line 2.*a row of 2 cells"):
        read("weight\n1,5\n", delimiter=",")


def test_a_stray_space_may_stand_before_a_quote():
    assert read('visits,note\n1, "a, b"\n2, c\n') == {"visits": [1, 2], "note": ["a, b", " c"]}


@pytest.mark.parametrize("option", [{"header_line": "1"}, {"delimiter": 9}])
def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(pgm.DataError, match=next(iter(option))):
        read(CLEAN, **option)


def test_columns_may_be_separated_by_spaces():
    assert read("weight   visits\n1.5  3\n") == {"weight": [1.5], "visits": [3]}


@pytest.mark.parametrize(
    ("states", "cells", "expected"),
    [
        (["NA", "?", "EU"], ["NA", "?", "", "n/a", "na"], ["NA", "?", None, None, "NA"]),
        (["TRUE", "FALSE"], ["True", "false"], ["TRUE", "FALSE"]),
        (["3", "1", "2"], ["1", "2.0", "03"], ["1", "2", "3"]),
        (["0.5", "1.5"], ["0,5", "1.50"], ["0.5", "1.5"]),
        (["a", "A"], ["a", " A "], ["a", "A"]),
        (["None", "Some"], ["None", "NULL"], ["None", None]),
        (["=1+1", "'b'"], ["'=1+1", "=1+1", "'b'"], ["=1+1", "=1+1", "'b'"]),
    ],
)
def test_states_stay_names(states, cells, expected):
    content = "x;id\n" + "".join(f"{cell};7\n" for cell in cells)
    assert read(content, [pgm.Discrete("x", states)])["x"] == expected


def test_other_columns_are_left_as_they_are():
    table = read('id,Größe,note\n007,groß," NA, ""x""\r\ny "\n1.50,klein,?\n')
    assert (table["id"], table["note"]) == (["007", "1.50"], [' NA, "x"\r\ny ', "?"])


def test_with_no_model_identifiers_stay_text():
    table = read("zip,serial,flag,n\n01234,12345678901234567890,TRUE,2\n", None)
    assert table == {
        "zip": ["01234"],
        "serial": ["12345678901234567890"],
        "flag": ["TRUE"],
        "n": [2],
    }


def test_with_no_model_a_stray_word_among_numbers_is_reported():
    with pytest.warns(pgm.PgmWarning, match="line 2, column 'x': 'kg'"):
        assert read("x,y\nkg,a\n" + "1,a\n" * 9, None)["x"][:2] == ["kg", "1"]


def test_numbered_variables_are_told_from_their_states():
    variables = [pgm.Discrete(str(number), 2) for number in range(6)]
    assert read("id,5\n0,1\n1,0\n", variables) == {"id": ["0", "1"], "5": ["1", "0"]}


def test_an_empty_row_is_a_case_unless_it_pads_the_end():
    assert read("weight,visits\n1,2\n,\n3,4\n,\n")["weight"] == [1, None, 3, None]
    assert read("weight\n1\n\n3\n\n\n")["weight"] == [1, None, 3]
    with pytest.warns(pgm.PgmWarning, match="line 5: the last 3 rows are empty"):
        assert read(CLEAN + ",,\n" * 3) == EXPECTED


def test_a_misspelled_column_is_reported():
    with pytest.warns(pgm.PgmWarning, match="'wieght'.*'weight'"):
        read("wieght,visits\n1,2\n")


def test_a_row_that_mentions_variables_is_not_the_header():
    assert read("weight,a,b\n1,visits,Größe\n")["weight"] == [1]


def test_with_no_model_a_header_may_leave_a_column_unnamed():
    assert read("a,,c\n1,2,x\n", None) == {"a": [1], "column 2": [2], "c": ["x"]}
    assert read("Wave,two,\na,b,c\n1,2,x\n", None) == {"a": [1], "b": [2], "c": ["x"]}
    with pytest.raises(pgm.FormatError, match=r"line 2.*`header_line`"):
        read("a,,c\nd,e,f\ng,h,i\n", None)


def test_options_settle_what_the_file_does_not():
    assert read("weight;id\n1.250;a\n", decimal=",")["weight"] == [1250]
    assert read("weight;id\n1.250;a\n", decimal=".")["weight"] == [1.25]
    assert read("weight\n-999\n2\n", missing=[-999])["weight"] == [None, 2]
    assert read("x:y\nж:1\n".encode("cp1251"), None, encoding="cp1251", delimiter=":")["x"] == ["ж"]
    assert read("a,b\nc,d\ne,f\n", None, header_line=2) == {"c": ["e"], "d": ["f"]}


def test_a_vector_takes_each_spelling_of_its_columns():
    table = read("Y_0,y.1\n1,2\n", [pgm.Real("y", 2)])
    assert table == {"y[0]": [1], "y[1]": [2]}


@pytest.mark.parametrize(
    ("content", "model", "message"),
    [
        ("title\n\n" + CLEAN + "\nkleen,1,1\n", VARIABLES, "line 8, column 'Größe'.*mean 'klein'"),
        ('note,weight\n"a\nb",1\nc,heavy\n', VARIABLES, "line 4, column 'weight': 'heavy'"),
        ("weight\ninf\n", VARIABLES, "line 2.*finite"),
        ("weight\n1e999\n", VARIABLES, "line 2.*finite"),
        ("visits\n1.5\n", VARIABLES, "line 2.*whole number"),
        ("u,id\n1,a\n,b\n", [pgm.Input("u")], "line 3, column 'u'.*input"),
        ('weight\n"1,250"\n', VARIABLES, "line 2.*'1,250'.*`decimal`"),
        ("weight;id\n1.250;a\n", VARIABLES, "line 2.*'1.250'.*`decimal`"),
        ("weight;id\n1,5;a\n2,5;b\n3.5;c\n", VARIABLES, "line 4.*decimal mark"),
        ("weight,id\n1,5,a\n", VARIABLES, "line 2.*3 cells.*quotes"),
        (CLEAN + "groß,1", VARIABLES, "line 5.*2 cells"),
        ('weight,note\n1,"5 inch\n2,b\n3,c\n', VARIABLES, "line 2: a quote"),
        ('weight,note\n1,"5 inch\n2,"b"\n', VARIABLES, "line 2: a quote"),
        ("weight,weight\n1,2\n", VARIABLES, "line 1: 2 columns are named 'weight'"),
        ("wait,id\n1,2\n", VARIABLES, "line 1: no column names a variable"),
        ("x\nab\n", [pgm.Discrete("x", ["Ab", "aB"])], "line 2.*'Ab' or 'aB'"),
        ("x\nNA\n", [pgm.Discrete("x", ["Na", "K"])], "line 2.*a gap or the state 'Na'"),
        ("ab\n1\n", [pgm.Real("Ab"), pgm.Real("aB")], "line 1.*'Ab' or 'aB'"),
        ("x\n1,5\n2,5\n", None, "line 2.*looks like data"),
        ("1.5,2\n3,4\n", None, "line 1.*Add a header"),
        (CLEAN.encode() + "groß,1,1".encode("cp1252"), VARIABLES, "line 5.*not utf-8"),
        (b"", VARIABLES, "empty"),
        ("\n \n", VARIABLES, "no header"),
        (b"PK\x03\x04\x14\0\0\0", VARIABLES, "workbook"),
        (b"\x89PNG\r\n\x1a\n\0", VARIABLES, "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], VARIABLES, "cut short"),
        (b"PAR1\x15\x04 cut", VARIABLES, "damaged Parquet"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(tmp_path, content, model, message):
    path = tmp_path / "cases.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(pgm.PgmError, match=rf"cases\.csv.*{message}"):
        pgm.read_data(path, model)


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE", 1 << 20)
    with pytest.raises(pgm.FormatError, match="longer than 1 MiB"):
        read(gzip.compress(b"a" * (3 << 20)))


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    with open(writer, "wb") as stream:
        stream.write(CLEAN.encode("cp1252"))
    with open(reader, "rb") as stream:
        assert pgm.read_data(stream, VARIABLES).to_pydict() == EXPECTED


def test_parquet_columns_of_any_type_find_their_states(tmp_path):
    variables = [pgm.Discrete("flag", ["TRUE", "FALSE"]), pgm.Discrete("stars", [3, 1]), *VARIABLES]
    sizes = pa.DictionaryArray.from_arrays([1, None], ["unused", "KLEIN"])
    columns = {"FLAG": [False, None], "stars": [1.0, np.nan], "Größe": sizes, "weight": [1, None]}
    parquet.write_table(pa.table({**columns, "id": [7, 8]}), tmp_path / "cases.parquet")
    assert pgm.read_data(tmp_path / "cases.parquet", variables).to_pylist() == [
        {"flag": "FALSE", "stars": "1", "Größe": "klein", "weight": 1, "id": 7},
        {"flag": None, "stars": None, "Größe": None, "weight": None, "id": 8},
    ]
    with pytest.raises(pgm.DataError, match="row 2, column 'id'"):
        pgm.read_data(tmp_path / "cases.parquet", [pgm.Discrete("id", [7])])


def test_the_table_is_accepted_as_data():
    graph = pgm.Graph(
        [pgm.conditional(SIZE, pgm.Table()), pgm.conditional(WEIGHT, pgm.LinearGaussian())]
    )
    data = pgm.encode(graph, pgm.read_data(io.BytesIO(CLEAN.encode()), graph))
    assert data.codes[0].tolist() == [0, 1, -1]
    np.testing.assert_array_equal(data.values[1][:, 0], [1.5, np.nan, -2250.25])


@given(
    st.lists(
        st.tuples(st.sampled_from(SIZE.states), st.text('a ,;"\n\té', max_size=4)), min_size=1
    ),
    st.sampled_from(",;\t"),
    st.integers(1, 12),
)
def test_chunks_of_any_size_hold_what_was_written(rows, delimiter, cells):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("Größe", "note"), *rows])
    chunks = stream_data(io.BytesIO(text.getvalue().encode()), VARIABLES, cells=cells)
    assert [tuple(row.values()) for chunk in chunks for row in chunk.to_pylist()] == rows


def test_a_stream_counts_lines_across_chunks():
    content = "weight,note\n" + '1,a\n\n2,"b\nc"\n' * 20 + "x,d\n"
    with pytest.raises(pgm.DataError, match="line 82,"):
        list(stream_data(io.BytesIO(content.encode()), VARIABLES, cells=6))


def test_a_mutated_file_gives_a_table_or_a_refusal():
    rng, outcomes = random.Random(0), set()
    seeds = [text if isinstance(text, bytes) else text.encode() for text in RESPELLINGS.values()]
    for _ in range(int(os.environ.get("PGM_EXAMPLES", "30")) * 20):
        content = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 9])] = rng.choices(b'",;\n\r .\xff\xc30e-', k=2)
        with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
            try:
                outcomes.add(type(read(bytes(content), rng.choice([VARIABLES, None]))))
            except pgm.PgmError:
                outcomes.add(pgm.PgmError)
    assert outcomes == {dict, pgm.PgmError}


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_what_is_written_reads_back(name):
    states = ["=1+1", "-a", "-1", "@b", 'c,"d"\t', "<b>", "NA", "e\nf"]
    table = pa.table({"=x": [*states, None], "weight": np.geomspace(1e-300, np.pi, 9)})
    stream = io.BytesIO()
    write_tables([table[:4], table[4:]], stream, name, verbatim=False)
    assert read(stream.getvalue(), [pgm.Discrete("=x", states), WEIGHT]) == table.to_pydict()


def test_formulas_are_written_as_text():
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-1.5", "+", "a=b", None]
    stream = io.BytesIO()
    write_tables([pa.table({"=x": cells})], stream, "-", verbatim=False)
    expected = ["'=x", "'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "' =1", "-1.5", "+", "a=b", '""']
    assert stream.getvalue().decode().splitlines() == expected
