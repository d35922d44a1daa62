"""Starting values under a block's given entries, ties and range."""

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.closed_form import by_row, tie_numbers, tied_sums
from pgm.graph.parameters import Block

_MAX_REPAIRS = 2000


def conformed(block: Block, value: FloatArray) -> FloatArray:
    """A value near this one that has the block's given entries and ties, and is in its range."""
    if block.value is None and block.index is None:
        return value
    given = np.full(block.shape, np.nan) if block.value is None else block.value
    ties = tie_numbers(block)
    spread = np.full(ties.max() + 1, np.nan)
    np.fmax.at(spread, ties, given)
    given = spread[ties]
    known, sizes = ~np.isnan(given), tied_sums(ties, np.ones(block.shape))
    value = np.where(known, given, tied_sums(ties, value) / sizes)
    for _ in range(_MAX_REPAIRS):
        if block.constraint == "simplex":
            spare = 1 - value.sum(axis=-1, keepdims=True, where=known)
            held = value.sum(axis=-1, keepdims=True, where=~known)
            if np.abs(held - spare).max() < 1e-14:
                break
            scaling = np.log(
                np.divide(spare, held, out=np.ones(held.shape), where=held > 0).clip(1e-300)
            )
            scaling = tied_sums(ties, np.broadcast_to(scaling, block.shape)) / sizes
            value = np.where(known, given, value * np.exp(scaling))
        elif block.constraint == "covariance":
            matrices = by_row(block, value)
            if np.linalg.eigvalsh(matrices).min() >= 0:
                break
            on_diagonal = np.eye(block.shape[-1], dtype=bool)
            value = np.where(known, given, value * np.where(on_diagonal, 1.25, 0.5))
        else:
            break
    return value
