"""Runs a program once, in the cheapest algebra whose answer is provably exact."""

import math
from functools import partial

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.kernels import instructions as op
from pgm.kernels.algebras import execute
from pgm.plan.program import NEUTRAL_SCALE, Program
from pgm.threads import Crew

#: Underflow errs by e**-708 at most, so a result above e**-600 times the bound on adjoints is safe.
SAFE_LOG = -600.0
#: Python regains control, and can see Ctrl-C, after about this many terms.
_TERMS_PER_CALL = 1 << 27
#: An instruction from this size up is shared among threads.
_SHARED_TERMS = 1 << 18
#: Up to this size, logarithms are cheap enough to keep even negligible probabilities exact.
_CHEAP_TERMS = 1 << 22


class Machine:
    """A program's buffer. One thread uses it at a time."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.buffer = program.new_buffer()
        self.algebra = op.PLAIN
        #: The log tables now in the buffer, and whether they are there as logs.
        self._loaded: tuple[FloatArray | None, bool] = (None, False)
        self._backward = int(program.header[op.BACKWARD])
        self._work = np.cumsum(program.terms)

    def load(self, logs: FloatArray, algebra: int) -> None:
        """Bind the fixed operands, given as `Tables.flat`."""
        as_logs, self.algebra = algebra in (op.LOG, op.MAX), algebra
        if self._loaded[0] is not logs or self._loaded[1] != as_logs:
            self._loaded = (None, False)
            fixed = self.program.region(self.buffer, op.FIXED, len(self.program.gather))
            np.take(logs, self.program.gather, out=fixed, mode="wrap")
            if not as_logs:
                np.exp(fixed, out=fixed)
            self._loaded = (logs, as_logs)

    def solve(self, logs: FloatArray, weights: FloatArray, bound: float, threads: int) -> float:
        """Run both passes and return log Z, or minus infinity. `weights` are in logs."""
        if bound < -SAFE_LOG / 2:
            log_z = self.ascend(logs, weights, op.PLAIN, threads)[0]
            if log_z > SAFE_LOG + bound:
                self._descend(threads)
                return log_z
        least = math.log(op.FLOOR)
        if not any(((part < least) & (part > -np.inf)).any() for part in (logs, weights)):
            log_z, flags = self.ascend(logs, weights, op.SCALED, threads)
            checkable = self._backward < len(self._work) and self._work[-1] > _CHEAP_TERMS
            # Scaling loses no positive entry, so a zero is a true one.
            if log_z == -np.inf or ((checkable or not flags) and not self._descend(threads)):
                return log_z
        log_z = self.ascend(logs, weights, op.LOG, threads)[0]
        if log_z > -np.inf:
            self._descend(threads)
        return log_z

    def ascend(
        self, logs: FloatArray, weights: FloatArray, algebra: int, threads: int
    ) -> tuple[float, int]:
        """Run the pass to the root. Returns the log of its total, and the rescaling flags."""
        self.load(logs, algebra)
        program, as_logs = self.program, self._loaded[1]
        program.region(self.buffer, op.VARYING, len(weights))[:] = (
            weights if as_logs else np.exp(weights)
        )
        self.buffer[NEUTRAL_SCALE : program.scales.stop] = 0.0 if as_logs else 1.0
        flags = self._run(0, self._backward, threads)
        scales, root = self.buffer[program.scales], self._root()
        if as_logs:
            top = np.logaddexp.reduce(root) if algebra == op.LOG else root.max()
            return float(top + math.fsum(scales)), flags
        scale = math.fsum(np.log(scales[scales != 1.0])) if algebra == op.SCALED else 0.0
        return float(safe_log(root.sum()) + scale), flags

    def _root(self) -> FloatArray:
        return self.program.region(self.buffer, op.ROOT, self.program.header[op.ROOT_SIZE])

    def _descend(self, threads: int) -> bool:
        """Run the pass to the leaves, and return whether it met an unsafe adjoint."""
        program, as_logs = self.program, self._loaded[1]
        if self._backward == len(self._work):
            return False
        learned = len(program.gather) * program.header[op.LEARNS]
        program.region(self.buffer, op.FIXED_ADJOINT, learned)[:] = -np.inf if as_logs else 0.0
        self.buffer[program.header[op.SEED]] = -self._root()[0] if as_logs else 1 / self._root()[0]
        return bool(self._run(self._backward, len(self._work), threads) & op.UNSAFE)

    def _run(self, first: int, end: int, threads: int) -> int:
        program, flags = self.program, 0
        run = partial(execute, program.code, program.pool, self.buffer)
        blas = {} if self._loaded[1] else program.matrices
        large = program.terms[first:end] >= (_SHARED_TERMS if threads > 1 else _TERMS_PER_CALL)
        pauses = np.diff(self._work[first:end] // _TERMS_PER_CALL, prepend=0) > 0
        alone = {*(np.flatnonzero(large | pauses) + first).tolist(), *blas}
        with Crew(threads) as crew:
            for number in sorted(n for n in alone if first <= n < end):
                flags |= run(first, number, self.algebra, 0, 1)
                first = number + 1
                if number in blas:
                    blas[number].run(self.buffer)
                elif program.code[number, op.KEPT]:
                    parts = max(4 * threads, int(program.terms[number]) // _TERMS_PER_CALL)
                    share = partial(run, number, first, self.algebra, parts=parts)
                    crew.share(share, parts)
                else:
                    first = number
                    continue
                flags |= run(number, first, self.algebra, 0, 0)
        return flags | run(first, end, self.algebra, 0, 1)

    def _product(self, values: int, adjoints: int, size: int) -> FloatArray:
        left, right = (self.program.region(self.buffer, at, size) for at in (values, adjoints))
        return np.exp(left + right) if self._loaded[1] else left * right

    def marginals(self, offsets: IntArray) -> FloatArray:
        """The posterior of every state, after `solve`."""
        mass = self._product(op.VARYING, op.VARYING_ADJOINT, int(offsets[-1]))
        if not len(mass):
            return mass
        return np.asarray(mass / np.repeat(np.add.reduceat(mass, offsets[:-1]), np.diff(offsets)))

    def counts(self, entries: int) -> FloatArray:
        """The posterior of every entry of the fixed operands, after `solve`."""
        mass = self._product(op.FIXED, op.FIXED_ADJOINT, len(self.program.gather))
        return self.program.scatter(mass, entries)

    def derivatives(self, entries: int) -> FloatArray:
        """The derivative of log Z by every entry of the fixed operands, after `solve`."""
        adjoints = self.program.region(self.buffer, op.FIXED_ADJOINT, len(self.program.gather))
        return self.program.scatter(np.exp(adjoints) if self._loaded[1] else adjoints, entries)

    def derivatives_at_zero(
        self, logs: FloatArray, weights: FloatArray, threads: int
    ) -> tuple[float, FloatArray]:
        """The derivatives of Z itself, which remain where Z is zero: a log scale, and values."""
        self.ascend(logs, weights, op.LOG, threads)
        self._root()[0] = 0.0
        self._descend(threads)
        adjoints = self.program.region(self.buffer, op.FIXED_ADJOINT, len(self.program.gather))
        top = float(adjoints.max())
        adjoints -= top if top > -np.inf else 0.0
        return top + math.fsum(self.buffer[self.program.scales]), self.derivatives(len(logs) - 1)

    def joint(self) -> FloatArray:
        """The normalized root, after `solve`."""
        root = np.exp(self._root() - self._root().max()) if self._loaded[1] else self._root()
        return np.asarray(root / root.sum())

    def choose(self, draws: int, variables: int, rng: np.random.Generator) -> IntArray:
        """(draws, variables) states, after `ascend`: posterior draws for LOG, the best for MAX."""
        from pgm.kernels.trace import choose

        program = self.program
        states = np.zeros((draws, variables), dtype=np.int64)
        work = np.cumsum(program.terms[self._backward :] + 16 * draws) // _TERMS_PER_CALL
        cuts = [self._backward, *(np.flatnonzero(np.diff(work)) + 1 + self._backward).tolist()]
        for first, end in zip(cuts, [*cuts[1:], len(program.code)], strict=True):
            choose(program.code, program.pool, self.buffer, first, end, self.algebra, states, rng)
        return states
