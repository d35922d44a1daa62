"""A step that is one small matrix, followed by a weight for each entry of the message.

That holds when every hidden variable of a step is handed on, and the varying tables name only
what is handed on. The fixed tables then multiply into one matrix for each phase.
"""

import numpy as np

from pgm.arrays import FloatArray, IntArray, aligned
from pgm.kernels.discrete.entries import sum_entries
from pgm.kernels.simd import LANES
from pgm.lower.step import FixedTables, Operands, Step
from pgm.scopes import PAD, bounds, row_major

#: A matrix up to this side beats any tree; a larger one only a tree of about as many entries.
SMALL_SIDE, _MAX_SIDE = 32, 512


class Transfer:
    """Where the matrix and the weights find their entries.

    Attributes:
        side, stride: The number of entries of a message, without and with its padding.
        strides: Those of the variables of a message.
        before, after: (side, slots) the states that each entry of a message gives the step's
            variables, and 0 for those that it does not hold.
        slot_states: The same, transposed.
        back_links: (any, 2) each cell of a matrix, with each entry of the tables that it reads.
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
        early, late = (step.entries_at(step.scopes, own) for own in (self.before, self.after))
        cells = step.ends[:-1, None, None] + early[:, :, None] + late[:, None, :]
        self.stride = stride = side + -side % LANES
        # Where each cell is in a phase's matrix, and in its transpose.
        places = np.arange(stride * stride).reshape(stride, stride)[:side, :side]
        straight, turned = (
            np.stack(np.broadcast_arrays(cells, own), axis=-1)[:, agree].reshape(-1, 2)
            for own in (places, places.T + stride * stride)
        )
        self._links, self.back_links = np.concatenate([straight, turned]), straight[:, ::-1].copy()
        self._mask = np.full((2, stride, stride), -np.inf)
        self._mask[:, :side, :side] = np.where([agree, agree.T], 0.0, -np.inf)
        spread = operands.ends[:-1, None] + step.entries_at(operands.scopes, self.after)
        self.spread = None if np.array_equal(spread, [range(side)]) else spread
        self.slot_states = self.before.T.copy(), self.after.T.copy()
        self.to_tables = _sums(spread, operands.entries)
        ends = bounds(step.sizes[step.everything])
        self.to_marginals = _sums(ends[:-1, None] + self.after[:, step.everything].T, ends[-1])

    @classmethod
    def of(cls, step: Step, operands: Operands) -> "Transfer | None":
        suits = step.hands_all_on and step.message_size <= _MAX_SIDE
        suits = suits and bool(np.isin(operands.scopes, [*step.outgoing, PAD]).all())
        return cls(step, operands) if suits else None

    def log_matrices(self, tables: FixedTables) -> FloatArray:
        """(phases, 2, stride, stride): each phase's matrix, and its transpose."""
        logs = aligned(len(tables.logs), *self._mask.shape)
        flat = logs.reshape(len(logs), -1)
        tables.call(sum_entries, tables.logs, self._links, self._mask.ravel(), flat)
        return logs


def _sums(entries: IntArray, count: int) -> FloatArray:
    matrix = np.zeros((count, entries.shape[1]))
    matrix[entries, np.arange(entries.shape[1])] = 1.0
    return matrix
