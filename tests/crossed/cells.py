"""What a cell of the grid may be: a check, a refusal, or a pair with no meaning."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import pgm


@dataclass(frozen=True)
class NoMeaning:
    reason: str


NO_COMMAND = NoMeaning("The shell has no command for it.")
NO_ROWS = NoMeaning("It is asked about a model, not about rows of data.")


def refused(check, cause):
    """The cell in which `check` raises a pgm error that matches `cause`."""

    @functools.wraps(check)
    def cell(row):
        with pytest.raises(pgm.PgmError, match=cause):
            check(row)

    return cell


def same(found, expected, tol=1e-8):
    found, expected = (np.concatenate([np.ravel(p) for p in _parts(v)]) for v in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tol, equal_nan=False)


def _parts(value):
    return value if isinstance(value, tuple) else [value]


def saved(model, name="model.pgm"):
    pgm.write(model, name)
    return name


def reloaded(model):
    return pgm.read(saved(model))


def unpickled(thing):
    return pickle.loads(pickle.dumps(thing))


def as_csv(frame):
    pd.DataFrame(frame).to_csv("data.csv", index=False)
    return "data.csv"


def same_in_threads(work, tol=1e-8):
    """Two threads at once, the first to use whatever `work` shares, answer as one does later."""
    with ThreadPoolExecutor(2) as pool:
        found = [future.result() for future in [pool.submit(work) for _ in range(2)]]
    same(tuple(found[0]) + tuple(found[1]), tuple(work()) * 2, tol)
