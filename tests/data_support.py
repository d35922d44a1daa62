"""The same columns in every container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def masked(column):
    filler = next(cell for cell in column if cell is not None)
    cells = [filler if cell is None else cell for cell in column]
    return np.ma.array(cells, mask=[cell is None for cell in column])


def is_text(column):
    return any(isinstance(cell, str) for cell in column)


def chunked_dictionaries(columns):
    def encoded(column):
        whole = pa.array(column)
        return pa.chunked_array([whole[:1].dictionary_encode(), whole[1:].dictionary_encode()])

    return pa.table({name: encoded(column) for name, column in columns.items()})


def enums(columns):
    kinds = {
        name: pl.Enum(sorted(set(column) - {None}, reverse=True))
        for name, column in columns.items()
        if is_text(column)
    }
    return pl.DataFrame(columns).cast(kinds)


def string_dtype(columns):
    text = np.dtypes.StringDType(na_object=None)
    return {k: np.array(c, text if is_text(c) else float) for k, c in columns.items()}


def shuffled_series(columns):
    frame = pd.DataFrame(columns)
    return {name: frame[name][:: -1 if at else 1] for at, name in enumerate(frame)}


#: Each takes lists by name, with None for a gap.
CONTAINERS = {
    "lists": dict,
    "records": records,
    "masked": lambda columns: {name: masked(column) for name, column in columns.items()},
    "StringDType": string_dtype,
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda columns: pd.DataFrame(columns).astype("category"),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object).fillna(pd.NA),
    "shuffled Series": shuffled_series,
    "Polars": pl.DataFrame,
    "Enum": enums,
    "Arrow": pa.table,
    "dictionaries": chunked_dictionaries,
}
