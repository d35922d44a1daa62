"""A step that is one small matrix, followed by a weight for each entry of the message.

That holds when every hidden variable of a step is handed on, and the varying tables name only
what is handed on. The fixed tables then multiply into one matrix for each phase.
"""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.simd import LANES
from pgm.lower.step import Operands, Step
from pgm.scopes import PAD, at, bounds, row_major

#: A matrix up to this side beats any tree; a larger one only a tree of about as many entries.
SMALL_SIDE, _MAX_SIDE = 32, 512


class Transfer:
    """Where the matrix and the weights find their entries.

    Attributes:
        side: The number of entries of a message.
        strides: Those of the variables of a message.
        before, after: (side, slots) the states that each entry of a message gives the step's
            variables, and 0 for those that it does not hold.
        spread: (varying tables, side) the entry of each that an entry of the message reads. None
            if there is one table, and it is laid out as the message is.
        to_tables, to_marginals: The matrices that sum a posterior over the message to those.
    """

    def __init__(self, step: Step, operands: Operands) -> None:
        self.side = side = step.message_size
        states = np.indices(step.sizes[step.outgoing]).reshape(len(step.outgoing), side).T
        self.strides = row_major(step.sizes[step.outgoing][None])[0]
        self.before, self.after = np.zeros((2, side, len(step.sizes)), dtype=np.int64)
        self.before[:, step.incoming] = self.after[:, step.outgoing] = states
        both = np.intersect1d(step.incoming, step.outgoing)
        agree = (self.before[:, None, both] == self.after[None, :, both]).all(axis=2)
        self.before[:, both] = 0
        early, late = (_entries(step, step.scopes, own) for own in (self.before, self.after))
        cells = step.ends[:-1, None, None] + early[:, :, None] + late[:, None, :]
        self._cells = cells.reshape(len(cells), side * side)
        pad = ((0, 0), (0, 0), (0, -side % LANES))
        self._padded = np.pad(np.stack([cells, cells.mT], axis=1), ((0, 0), *pad))
        self._mask = np.where(np.pad(np.stack([agree, agree.T]), pad), 0.0, -np.inf)
        phases = np.arange(step.network.phases)[:, None, None]
        self._targets = (phases * (step.entries + 1) + self._cells).ravel()
        spread = operands.ends[:-1, None] + _entries(step, operands.scopes, self.after)
        self.spread = None if np.array_equal(spread, [range(side)]) else spread
        self.to_tables = _sums(spread, operands.entries)
        ends = bounds(step.sizes[step.everything])
        self.to_marginals = _sums(ends[:-1, None] + self.after[:, step.everything].T, ends[-1])

    @classmethod
    def of(cls, step: Step, operands: Operands) -> "Transfer | None":
        suits = step.hands_all_on and step.message_size <= _MAX_SIDE
        suits = suits and bool(np.isin(operands.scopes, [*step.outgoing, PAD]).all())
        return cls(step, operands) if suits else None

    def log_matrices(self, logs: FloatArray) -> FloatArray:
        """(phases, 2, side, padded side): each phase's matrix, and its transpose."""
        return np.asarray(np.add.reduce(logs.take(self._padded, axis=1), axis=1) + self._mask)

    def add_counts(self, pairs: FloatArray, counts: FloatArray) -> None:
        """Add the (phases, side, side) posterior of the two messages to the tables' counts."""
        weights = pairs.reshape(len(pairs), -1).repeat(len(self._cells), axis=0).ravel()
        counts += np.bincount(self._targets, weights, counts.size).reshape(counts.shape)


def _sums(entries: IntArray, count: int) -> FloatArray:
    matrix = np.zeros((count, entries.shape[1]))
    matrix[entries, np.arange(entries.shape[1])] = 1.0
    return matrix


def _entries(step: Step, scopes: IntArray, states: IntArray) -> IntArray:
    """(tables, side): each table's entry for each row of `states`."""
    chosen = np.pad(states, ((0, 0), (0, 1)))[:, scopes]
    return np.asarray((chosen * row_major(at(step.sizes, scopes, 1))).sum(axis=2).T)
