"""Ancestral sampling through time, for variables whose conditionals are tables."""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import kernel


@kernel
def draw_in_time(
    codes: IntArray,
    steps: IntArray,
    conditionals: IntArray,
    parents: IntArray,
    tables: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Fill the gaps of the (variables, rows) `codes`, row by row.

    A row of `conditionals` is (child, states, first step, end step, offset in `tables`, first and
    end row of `parents`), parents first. A row of `parents` is (variable, lag, stride).
    """
    for row in range(len(steps)):
        for number in range(len(conditionals)):
            child, states, first, end, offset, first_parent, end_parent = conditionals[number]
            if codes[child, row] >= 0 or not first <= steps[row] < end:
                continue
            for at in range(first_parent, end_parent):
                offset += codes[parents[at, 0], row - parents[at, 1]] * parents[at, 2]
            left = rng.random()
            for state in range(states):
                if tables[offset + state] > 0.0 and left >= 0.0:
                    codes[child, row] = state
                    left -= tables[offset + state]
