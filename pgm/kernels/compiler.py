"""The decorators that make kernels. `pgm.kernels.jit` has the machinery.

A *kernel* is compiled once and cached, and other kernels call that one copy. A *subroutine* is
compiled into each kernel that calls it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from pgm.kernels.jit.dispatch import Kernel
from pgm.kernels.jit.linking import declare_subroutine

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """A function that runs serially, without the GIL, with exact arithmetic."""
    return cast(Function, Kernel(function, allocates=True))


def borrowing_kernel(function: Function) -> Function:
    """As `kernel`, for one that allocates nothing, and so need count no references."""
    return cast(Function, Kernel(function, allocates=False))


def subroutine(function: Function) -> Function:
    """A part of a kernel that allocates nothing. Make a large one with several callers a kernel."""
    declare_subroutine(function, inline=False)
    return function


def inlined(function: Function) -> Function:
    """A small helper that is pasted into each place that calls it."""
    declare_subroutine(function, inline=True)
    return function


def direct(function: Function) -> Function:
    """A quicker way to call any function again, with arguments like those of its latest call."""
    return cast(Function, function.direct) if isinstance(function, Kernel) else function
