"""The number of free parameters, for information criteria."""

import numpy as np

from pgm.arrays import BoolArray
from pgm.graph.closed_form import by_row, free_entries, row_count, tie_numbers
from pgm.graph.graph import Graph
from pgm.graph.parameters import Block


def learned_keys(graph: Graph) -> list[str]:
    """The blocks that have a free entry, and do not follow from others."""
    derived = {b.key for start in graph.derived for b in graph.bindings[start].values()}
    return [
        key
        for key, block in graph.blocks.items()
        if key not in derived and free_entries(block).any()
    ]


def count_parameters(graph: Graph) -> int:
    """The dimension of what learning can change.

    Tied entries count once. Frozen entries, structural zeros, stationary starts and sets that
    `when` rules out do not count, nor does one entry of each row that sums to one. A symmetry of
    the likelihood, such as the rotation of factors, is not detected.
    """
    used = {key: np.zeros(row_count(graph.blocks[key]), dtype=bool) for key in learned_keys(graph)}
    for factor, bound in zip(graph.factors, graph.bindings, strict=True):
        applies = np.resize(factor.applies, factor.set_count)
        for key, rows in bound.values():
            if key in used:
                used[key][applies if rows is None else rows[applies]] = True
    return sum(_dimension(graph.blocks[key], rows) for key, rows in used.items())


def _dimension(block: Block, used: BoolArray) -> int:
    free = by_row(block, free_entries(block))[used]
    if block.index is None and block.constraint != "covariance":
        sums = free.any(axis=-1).sum() if block.constraint == "simplex" else 0
        return int(free.sum() - sums)
    distinct, group = np.unique(by_row(block, tie_numbers(block))[used][free], return_inverse=True)
    if block.constraint != "simplex" or not len(distinct):
        return len(distinct)
    free = free.reshape(-1, free.shape[-1])
    members = np.zeros((len(free), len(distinct)))
    np.add.at(members, (np.nonzero(free)[0], group), 1)
    return len(distinct) - int(np.linalg.matrix_rank(members))
