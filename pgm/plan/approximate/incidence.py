"""Sparse arrays of flags, whose products follow the links of a flat network."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from pgm.arrays import BoolArray, IntArray

#: A SciPy sparse array of flags, by rows.
Incidence: TypeAlias = Any


def incidence(rows: IntArray, columns: IntArray, shape: tuple[int, int]) -> Incidence:
    return sparse.csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape=shape)


def chosen(mask: BoolArray) -> Incidence:
    """The square array that keeps these rows, or columns, of another."""
    at = np.flatnonzero(mask)
    return incidence(at, at, (len(mask), len(mask)))


def counts_of(flags: Incidence) -> IntArray:
    return np.asarray(np.diff(flags.indptr), dtype=np.int64)


def rows_of(flags: Incidence) -> IntArray:
    return np.repeat(np.arange(flags.shape[0]), counts_of(flags))
