"""Each feature crossed with each thing that a user may bring to it.

A row is an object with an attribute for each column: a check against something independent, a
refusal that names its cause, or the reason why the pair has no meaning.
"""

import pytest

from crossed.cells import NoMeaning
from crossed.engines import ROWS_OF_ENGINES
from crossed.estimators import ROWS_OF_ESTIMATORS
from crossed.learners import ROWS_OF_LEARNERS
from crossed.questions import ROWS_OF_QUESTIONS

GRID = ROWS_OF_LEARNERS | ROWS_OF_ENGINES | ROWS_OF_ESTIMATORS | ROWS_OF_QUESTIONS
COLUMNS = [
    "gaps",
    "weights",
    "ties",
    "frozen",
    "plates",
    "slices",
    "saving",
    "pickling",
    "threads",
    "shell",
]
CELLS = {(row, column): getattr(GRID[row], column, None) for row in GRID for column in COLUMNS}


@pytest.mark.parametrize(("row", "column"), [key for key, cell in CELLS.items() if callable(cell)])
def test_cell(row, column, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CELLS[row, column]()


def test_no_cell_is_missing():
    assert not [
        k for k, cell in CELLS.items() if not (callable(cell) or isinstance(cell, NoMeaning))
    ]
