"""Finds the instructions that are a fixed matrix's products with rows side by side."""

import math

import numpy as np

from pgm.arrays import IntArray
from pgm.kernels.discrete import instructions as op
from pgm.plan.layout import Layout

#: The fewest rows and columns of a matrix that fill the kernels' tiles well enough.
_MIN_SIDE = 4


def write_panels(
    layout: Layout, steps: IntArray, tensors: IntArray, code: IntArray, start: int
) -> list[int]:
    """Point such instructions at their panels, and return those, for the pool from `start` on."""
    pool, products, sizes = list[int](), steps[:, 0], layout.tree.sizes.tolist()
    dense = ~layout.sparse[products] & (layout.terms[products] >= _MIN_SIDE**2)
    for number in np.flatnonzero(dense & (layout.varying[tensors].sum(axis=1) == 2)).tolist():
        operands, offsets = tensors[number].tolist(), steps[number, 2:].tolist()
        fixed = int(np.argmin(layout.varying[operands]))
        matrix, at = layout.axes_of(operands.pop(fixed)), offsets.pop(fixed)
        first, second = map(layout.axes_of, operands)
        if not fixed and matrix == second + first:
            first, second, offsets = second, first, offsets[::-1]
        rows, columns = (math.prod(sizes[v] for v in axes) for axes in (first, second))
        if min(rows, columns) < _MIN_SIDE or not (fixed or code[number, op.ADD]):
            continue
        if matrix in (first + second, second + first):
            down, across = (columns, 1) if matrix == first + second else (1, rows)
            code[number, op.PANEL] = start + len(pool)
            pool += (rows, columns, down, across, layout.width, at, *offsets)
    return pool
