"""Interpreted code gives the bits of compiled code, and `pgm compile` reaches every kernel."""

import copy
import importlib
import math
import pkgutil
from collections import Counter

import numpy as np
import pytest
from numba.core.registry import CPUDispatcher

import pgm.kernels
from cli_support import command
from pgm.kernels import simd
from pgm.kernels.jit import vectors
from pgm.kernels.jit.arithmetic import Inexact
from pgm.kernels.jit.dispatch import Kernel, checkpoint, leaves_of
from pgm.kernels.jit.interpreter import interpret

MODULES = pkgutil.walk_packages(pgm.kernels.__path__, "pgm.kernels.")
VALUES = [value for each in MODULES for value in vars(importlib.import_module(each.name)).values()]


def outcome(result, arguments):
    leaves = leaves_of((result, arguments))
    return copy.deepcopy([getattr(getattr(x, "bit_generator", x), "state", x) for x in leaves])


@pytest.fixture(scope="module")
def calls():
    """The kernels that `pgm compile` calls, and the outcomes of early calls made both ways."""
    seen, pairs, outgrown = Counter(), [], set()

    def both_ways(kernel, *arguments):
        seen[kernel] += 1
        wanted = seen[kernel].bit_count() == 1 and kernel not in outgrown
        undo = checkpoint(arguments) if wanted else None
        try:
            ours = undo and outcome(interpret(kernel, arguments, 0.5), arguments)
        except (TimeoutError, Inexact) as error:
            ours = None
            # It has been compared, and its work has now become too large.
            if isinstance(error, TimeoutError) and any(each[0] is kernel for each in pairs):
                outgrown.add(kernel)
        if undo:
            undo()
        result = CPUDispatcher.__call__(kernel, *arguments)
        if ours:
            pairs.append((kernel, ours, outcome(result, arguments)))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "__call__", both_ways, raising=False)
        done = command("compile")
    assert done.status == 0 and "1 of" in done.err, done.err
    return seen, pairs


def test_pgm_compile_leaves_no_kernel_out(calls):
    reached = {function for kernel in calls[0] for function in kernel.reached}
    kernels = {value.py_func for value in VALUES if isinstance(value, Kernel)}
    missed = sorted(f"{each.__module__}.{each.__name__}" for each in kernels - reached)
    assert not missed, "Add a job that calls them to pgm/cli/first_uses.py."


def test_kernels_give_the_same_bits_both_ways(calls):
    assert len({kernel.__name__ for kernel, _, _ in calls[1]}) > 40
    for kernel, interpreted, compiled in calls[1]:
        for ours, theirs in zip(interpreted, compiled, strict=True):
            np.testing.assert_array_equal(ours, theirs, kernel.__name__)


def test_every_intrinsic_has_a_meaning():
    names = {value.__name__ for value in VALUES if type(value) is type(simd.address)}
    assert names and not names - set(vars(vectors))


ARITHMETIC = """
@borrowing_kernel
def reals(x, y, out):
    for i in range(len(x)):
        a, b = x[i], y[i]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = a / b, a**2, a**0.5, abs(a) ** b
        out[i, 4], out[i, 5], out[i, 6], out[i, 7] = np.exp(a), math.log(a), np.log1p(a), np.cos(a)
        out[i, 8], out[i, 9], out[i, 10] = math.hypot(a, b), fma(a, b, -a), np.expm1(a)
        out[i, 11], out[i, 12], out[i, 13], out[i, 14] = max(a, b), min(a, b), np.log2(a), a**3
        out[i, 15], out[i, 16], out[i, 17] = np.sqrt(a), np.tanh(a), math.lgamma(abs(a))

@borrowing_kernel
def integers(small, large, out):
    for i in range(len(small)):
        a, b, word = small[i], large[i], np.uint64(large[i])
        out[i, 0], out[i, 1], out[i, 2] = a * 300 - 1000, b * b + b, (b << 40) >> 50
        out[i, 3], out[i, 4], out[i, 5] = (a > 9) + (b > 0), b // (a % 3), b % (a % 5)
        out[i, 6] = np.int64((word * word + word) >> np.uint64(3))
        out[i, 7], out[i, 8] = np.uint32(b) + a, ~b & -b
"""


def test_operators_and_functions_at_their_edges(toys):
    module, rng = toys.load(ARITHMETIC), np.random.default_rng(0)
    edges = [0.0, -0.0, 1.0, -1.0, 2.0, 800.0, -800.0, 1e300, 5e-324, math.inf, math.nan]
    x, y = (np.append(each, rng.normal(0, 3, 400)) for each in np.meshgrid(edges, edges))
    whole = rng.integers(256, size=99, dtype=np.uint8), rng.integers(-(2**63), 2**63, size=99)
    for kernel, given, out in (
        (module.reals, (x, y), np.zeros((len(x), 18))),
        (module.integers, whole, np.zeros((99, 9), np.int64)),
    ):
        ours = out.copy()
        interpret(kernel, (*given, ours), math.inf), kernel(*given, out)
        for column in range(out.shape[1]):
            np.testing.assert_array_equal(ours[:, column], out[:, column], f"column {column}")
