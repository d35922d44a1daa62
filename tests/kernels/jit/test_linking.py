"""Each piece of code is emitted once. These also fail if a private name of Numba's has moved."""

import re

import numpy as np
import pytest

from pgm.kernels.jit import linking

SOURCE = """
@subroutine
def part(values, step):
    total = 0.0
    for at in range(0, len(values), step):
        total += values[at]
    return total

@borrowing_kernel
def inner(pointer):
    return pointer[0]

@borrowing_kernel
def exact(values):
    return part(values, 1) + part(values, step=2) + inner(address(values))

@kernel
def allocating(values):
    return part(values, 1)
"""


def test_a_kernel_holds_its_subroutines_and_only_names_its_kernels(toys):
    module = toys.load(SOURCE)
    assert module.exact(np.arange(1.0, 6.0)) == 15 + 9 + 1
    (code,) = module.exact.inspect_llvm().values()
    assert re.search(r"^declare .*toys5inner", code, re.MULTILINE)
    assert not re.search(r"^define .*toys5inner", code, re.MULTILINE)
    assert not re.search(r"^define (?!internal).*toys4part", code, re.MULTILINE)
    assert "%total = alloca" not in code and " phi " in code, "it was not optimized"


def test_a_subroutine_has_exact_arithmetic_in_each_kind_of_kernel(toys):
    module = toys.load(SOURCE)
    for kernel in module.allocating, module.exact:
        kernel(np.ones(3))
        code = kernel.inspect_llvm(kernel.signatures[0])
        assert "fadd double" in code and not re.search(r"fadd (reassoc|contract|fast)", code)


@pytest.mark.parametrize(
    "name", ["_optimize_functions", "_optimize_final_module", "_get_module_for_linking"]
)
def test_numba_calls_what_is_overridden(toys, monkeypatch, name):
    calls, method = [], getattr(linking._Library, name)
    monkeypatch.setattr(linking._Library, name, lambda *given: calls.append(0) or method(*given))
    toys.load(SOURCE).allocating(np.ones(3))
    assert len(calls) == 1
