"""Complete data as the scores read them."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import subroutine

#: No family is scored whose counts or moments have more entries than this.
MAX_ENTRIES = 1 << 18
MAX_PARENTS = 60
#: Fewer cells of a table than this are large, and kept as sets of rows.
MAX_LARGE = 512


class Scorer(NamedTuple):
    """Complete data, with room to work. The last variable has one state, and stands for none.

    Attributes:
        sizes: (variables + 1,) numbers of states; 0 for a real variable.
        codes: (variables + 1, rows) states.
        values: (variables + 1, rows) standardized reals; the last are ones.
        weights: (rows,).
        unit: The weight of every row, or 0 if they differ.
        bits: (all states, words): the rows that have each state, from `first[variable]`.
        entropies: n log n for each number of rows of weight `unit`.
        scatter: (variables, variables) sums of products, with the prior's or a tiny diagonal.
        total: The sum of the weights.
        cost: The penalty for each parameter.
        prior: BDeu's equivalent sample size, or 0 for a penalized likelihood.
        work: (1,) roughly the nanoseconds spent, which pace the search alike on every machine.
        keys: (variables + 1,) random numbers. A set's key is their exclusive or with 1.
        known: The keys of the sets whose `terms` are kept, each at the place of its last bits.
    """

    sizes: IntArray
    codes: Array
    values: FloatArray
    weights: FloatArray
    unit: float
    bits: Array
    first: IntArray
    entropies: FloatArray
    scatter: FloatArray
    total: float
    cost: float
    prior: float
    work: IntArray
    keys: IntArray
    known: IntArray
    terms: FloatArray
    cell_bits: Array
    cell_rows: IntArray
    cell_numbers: IntArray
    listed: Array
    cells: Array
    counts: FloatArray
    root: FloatArray
    members: IntArray
    reals: IntArray
    places: IntArray
    slots: IntArray
    moments: FloatArray
    used: IntArray


@subroutine
def number_cells(scorer: Scorer, variables: IntArray, count: int) -> int:
    """Give each row its joint state of the discrete ones among `variables`; return how many."""
    cells, states = scorer.cells, 1
    for row in range(len(cells)):
        cells[row] = 0
    for at in range(count):
        size, codes = np.uint32(scorer.sizes[variables[at]]), scorer.codes[variables[at]]
        if size > 1:
            states *= scorer.sizes[variables[at]]
            for row in range(len(cells)):
                cells[row] = cells[row] * size + codes[row]
    return states
