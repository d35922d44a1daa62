"""Runs a program once, in the cheapest algebra whose answer is provably exact."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.kernels.discrete import instructions as op
from pgm.kernels.discrete.backtracking import choose, follow
from pgm.kernels.discrete.semirings import execute
from pgm.plan.program import NEUTRAL_SCALE, Program
from pgm.threads import Crew

#: Underflow errs by e**-708 at most, so a result above e**-600 times the bound on adjoints is safe.
SAFE_LOG = -600.0
#: Python regains control, and can see Ctrl-C, after about this many terms.
TERMS_PER_CALL = 1 << 27
#: An instruction from this size up is shared among threads.
_SHARED_TERMS = 1 << 18
#: Up to this size, logarithms are cheap enough to keep even negligible probabilities exact.
_CHEAP_TERMS = 1 << 22

#: A state for each variable that the program conditions on.
Branch = tuple[int, ...]


class Machine:
    """A program's buffer. One thread uses it at a time.

    Attributes:
        logs: The fixed input, in logs of at most zero.
        varying: The same for the varying input.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.buffer = program, program.new_buffer()
        self.logs = self.varying = np.empty(0)
        self.branch: Branch = ()
        self.threads, self._algebra, self._as_logs = 1, op.PLAIN, False
        self._loaded: tuple[FloatArray | None, Branch, bool] = (None, (), False)
        self._backward = int(program.header[op.BACKWARD])
        self._root = program.region(self.buffer, op.ROOT, program.header[op.ROOT_SIZE])
        self._regions = [
            program.region(self.buffer, start, len(gather.places))
            for gather, starts in (
                (program.varying, (op.VARYING, op.VARYING_ADJOINT)),
                (program.fixed, (op.FIXED, op.FIXED_ADJOINT)),
            )
            for start in starts
        ]

    def load(self, algebra: int) -> None:
        """Put the fixed input in the buffer, unless it is there."""
        self._algebra, self._as_logs = algebra, algebra in (op.LOG, op.MAX)
        if self._loaded[0] is not self.logs or self._loaded[1:] != (self.branch, self._as_logs):
            self._loaded, fixed = (None, (), False), self._regions[2]
            np.take(self.logs, self.program.fixed.of(self.branch), out=fixed, mode="wrap")
            if not self._as_logs:
                np.exp(fixed, out=fixed)
            self._loaded = (self.logs, self.branch, self._as_logs)

    def solve(self, log_bound: float) -> float:
        """Run both passes and return log Z, or minus infinity.

        With no bound on the partial sums, even the smallest entries of the root are exact.
        """
        if log_bound < -SAFE_LOG / 2:
            log_z = self.ascend(op.PLAIN)[0]
            if log_z > SAFE_LOG + log_bound:
                self._descend()
                return log_z
        least = math.log(op.FLOOR)
        if not any(((part < least) & (part > -np.inf)).any() for part in (self.logs, self.varying)):
            log_z, flags = self.ascend(op.SCALED)
            descends = self._backward < len(self.program.code)
            checkable = descends and self.program.work > _CHEAP_TERMS
            # Scaling loses no positive entry, so a zero is a true one.
            if log_z == -np.inf or ((checkable or not flags) and not self._descend()):
                return log_z
        log_z = self.ascend(op.LOG)[0]
        if log_z > -np.inf:
            self._descend()
        return log_z

    def ascend(self, algebra: int) -> tuple[float, int]:
        """Run the pass to the root. Returns the log of its total, and the rescaling flags."""
        self.load(algebra)
        program, values = self.program, self._regions[0]
        own = self.varying[program.varying.of(self.branch)] if self.branch else self.varying
        values[:] = own if self._as_logs else np.exp(own)
        if algebra != op.PLAIN:
            self.buffer[NEUTRAL_SCALE : program.scales.stop] = 0.0 if self._as_logs else 1.0
        flags, root = self._run(0, self._backward), self._root
        if self._as_logs:
            top = np.logaddexp.reduce(root) if algebra == op.LOG else root.max()
            return float(top) + self._log_scale(), flags
        total = float(root.sum())
        return (math.log(total) if total else -math.inf) + self._log_scale(), flags

    def _log_scale(self) -> float:
        if self._algebra == op.PLAIN:
            return 0.0
        scales = self.buffer[self.program.scales]
        return math.fsum(scales[scales != 0] if self._as_logs else np.log(scales[scales != 1]))

    def log_root(self) -> FloatArray:
        """After a pass to the root."""
        return (self._root if self._as_logs else safe_log(self._root)) + self._log_scale()

    def _descend(self) -> bool:
        """Run the pass to the leaves, and return whether it met an unsafe adjoint."""
        program, total = self.program, self._root[0]
        if self._backward == len(program.code):
            return False
        if program.header[op.LEARNS]:
            self._regions[3][:] = -np.inf if self._as_logs else 0.0
        self.buffer[program.header[op.SEED]] = -total if self._as_logs else 1 / total
        return bool(self._run(self._backward, len(program.code)) & op.UNSAFE)

    def _run(self, first: int, end: int) -> int:
        program, flags, algebra, threads = self.program, 0, self._algebra, self.threads
        run = partial(execute, program.code, program.pool, self.buffer)
        blas = {} if self._as_logs else program.matrices
        if threads == 1 and not blas and program.work < TERMS_PER_CALL:
            return run(first, end, algebra, 0, 1)
        terms = program.terms[first:end]
        large = terms >= (_SHARED_TERMS if threads > 1 else TERMS_PER_CALL)
        pauses = np.diff(np.cumsum(terms) // TERMS_PER_CALL, prepend=0) > 0
        alone = {*(np.flatnonzero(large | pauses) + first).tolist(), *blas}
        with Crew(threads) as crew:
            for number in sorted(n for n in alone if first <= n < end):
                flags |= run(first, number, algebra, 0, 1)
                first = number + 1
                if number in blas:
                    blas[number].run(self.buffer)
                elif program.code[number, op.KEPT]:
                    parts = max(4 * threads, int(program.terms[number]) // TERMS_PER_CALL)
                    crew.share(partial(run, number, first, algebra, parts=parts), parts)
                else:
                    first = number
                    continue
                flags |= run(number, first, algebra, 0, 0)
        return flags | run(first, end, algebra, 0, 1)

    def posteriors(self, derivatives: bool) -> FloatArray:
        """After `solve`: that of each entry of the varying input, then of the fixed one if that
        has adjoints. If `derivatives`, the latter are those of log Z by the entries instead.
        """
        program, (values, adjoints, fixed, pulls) = self.program, self._regions
        # Until an overruled outlier is pruned, its rounding may lift a log probability above zero.
        own = np.exp(np.minimum(values + adjoints, 0.0)) if self._as_logs else values * adjoints
        learns = program.header[op.LEARNS]
        if not (learns or self.branch):
            return own
        found = np.zeros(len(self.varying) + len(self.logs) * learns)
        found[program.varying.of(self.branch)] = own
        if learns:
            if not derivatives:
                pulls = np.minimum(fixed + pulls, 0.0) if self._as_logs else fixed * pulls
            counts = found[len(self.varying) :]
            counts[program.fixed.of(self.branch)] = np.exp(pulls) if self._as_logs else pulls
        return found

    def derivatives_at_zero(self) -> tuple[float, FloatArray]:
        """The derivatives of Z itself, which remain where Z is zero: a log scale, and values."""
        self.ascend(op.LOG)
        self._root[0] = 0.0
        self._descend()
        top = float(self._regions[3].max())
        self._regions[3] -= top if top > -np.inf else 0.0
        self._regions[1][:] = -np.inf
        return top + self._log_scale(), self.posteriors(derivatives=True)

    def _states(self, count: int) -> IntArray:
        return np.zeros((count, len(self.program.product.sizes)), dtype=np.int64)

    def choose(self, draws: int, rng: np.random.Generator) -> IntArray:
        """(draws, variables) states, after `ascend`: posterior draws for LOG, the best for MAX."""
        program, states = self.program, self._states(draws)
        work = np.cumsum(program.terms[self._backward :] + 16 * draws) // TERMS_PER_CALL
        cuts = [self._backward, *(np.flatnonzero(np.diff(work)) + 1 + self._backward).tolist()]
        for first, end in zip(cuts, [*cuts[1:], len(program.code)], strict=True):
            choose(program.code, program.pool, self.buffer, first, end, self._algebra, states, rng)
        states[:, list(program.fitted.cut)] = self.branch
        return states

    def options(self) -> Iterator[tuple[list[int], FloatArray]]:
        """After `ascend` in MAX: the table that each maximum was taken over, less a constant.

        Each comes after the variables along its axes, of which the chosen ones are first.
        """
        code, buffer = self.program.code, self.buffer
        for number, row in enumerate(code[self._backward + 1 :].tolist(), self._backward + 1):
            if row[op.KIND] != op.CHOOSE:
                self._run(number, number + 1)
                continue
            axes = self.program.pool[row[op.LOOPS] :][
                : 4 * (row[op.SUMMED] + row[op.KEPT])
            ].tolist()
            x, y = (
                np.ndarray(axes[1::4], float, buffer, 8 * row[side], [8 * s for s in axes[at::4]])
                for side, at in ((op.X, 2), (op.Y, 3))
            )
            yield axes[::4], x + y

    def follow(self, turns: IntArray, losses: FloatArray) -> IntArray:
        """The (variables,) states of the kernel `follow`, after `ascend` in MAX."""
        program, states = self.program, self._states(1).ravel()
        follow(program.code, program.pool, self.buffer, self._backward, turns, states, losses)
        states[list(program.fitted.cut)] = self.branch
        if program.fitted.frugal:
            self.ascend(op.MAX)
        return states
