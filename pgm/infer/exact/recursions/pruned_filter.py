"""A filter that cannot look ahead, and so prunes each row where an outlier is overruled."""

from functools import partial

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.exact.outliers import ROUNDING, far_rows, prune
from pgm.infer.exact.recursions.forward_backward import Recursion, in_logs
from pgm.infer.exact.run import NO_DRAWS, Chunk, Solved
from pgm.kernels.discrete import instructions as op

#: So many rows are tried at a time, and those after an overruled one are wasted.
_WINDOW = 256


class PrunedFilter(Recursion):
    """Runs a recursion in logs from one such row to the next. `forward` does all the work."""

    def __init__(self, logs: Recursion, chunk: Chunk) -> None:
        super().__init__(logs.run, op.LOG)
        self._logs, self._chooser = logs, in_logs(logs.run, chunk, op.MAX)

    def forward(self, solved: Solved, message: FloatArray) -> float:
        first, count = 0, _WINDOW
        while len(rows := np.arange(first, min(first + count, solved.chunk.count))):
            part, after = solved.take(rows), message.copy()
            self._logs.forward(part, after)
            if len(far := far_rows(part.inputs.totals)):
                if len(rows) > 1:
                    count = max(far[0], 1)
                    continue
                doubt, part = -ROUNDING * part.inputs.totals[0], solved.take(rows)
                self._prune(part, message, first)
                self._logs.forward(part, message)
                # A later row may yet need what was pruned, which only rounding can lift to the top.
                after = np.where(after > message + doubt, after.clip(max=-doubt), message)
            self._logs.backward(part, np.zeros(len(message)))
            solved.put(rows, part)
            message[:], first, count = after, first + len(rows), _WINDOW
        solved.inputs.totals[:] = 0.0
        return 1.0

    def backward(self, solved: Solved, message: FloatArray) -> bool:
        return True

    def _prune(self, part: Solved, message: FloatArray, row: int) -> None:
        """Prune a single row of its chunk, and its incoming message."""
        step, operands, size = self.run.step, part.chunk.operands, len(message)

        def best(logs: FloatArray) -> IntArray:
            trial, states = part.take(np.array([0])), np.zeros((1, len(step.slots)), dtype=np.int64)
            trial.inputs.tables[:] = logs[size:]
            self._chooser.forward(trial, logs[:size, 0].copy())
            path = self._chooser.choose(trial, states, NO_DRAWS)[0]
            scopes = step.incoming[None], operands.scopes
            return np.vstack([step.entries_at(own, path) for own in scopes])

        before = message if part.inputs.steps[0] else self.start
        logs = np.vstack([before[:, None], part.inputs.tables])
        ends, number = np.append(0, operands.ends + size), part.chunk.rows.start + row
        untie = partial(self.run.break_ties, part.chunk, logs[size:], first=row)
        part.log_rows += prune(logs, ends, best, untie, lambda *_: number, has_message=True)
        message[:], part.inputs.tables[:] = logs[:size, 0], logs[size:]
