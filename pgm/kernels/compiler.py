"""The one way in which kernels are compiled, with a disk cache that cannot go stale or fail."""

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

#: Called before each compilation that the disk cache could not spare.
compile_listeners: list[Callable[[], None]] = []

_KERNEL_IMPORT = re.compile(r"^from pgm\.kernels\.([\w.]+) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a function on first use: serial, without the GIL, with exact arithmetic."""
    return _compile(function)


def vectorized_kernel(function: Function) -> Function:
    """As `kernel`, but sums may be reordered and fused. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"reassoc", "contract"})


def borrowing_kernel(function: Function) -> Function:
    """As `kernel`, for one that allocates nothing, and so need count no references."""
    return _compile(function, _nrt=False)


def vectorized_borrowing_kernel(function: Function) -> Function:
    """Both of the above."""
    return _compile(function, fastmath={"reassoc", "contract"}, _nrt=False)


def subroutine(function: Function) -> Function:
    """A borrowing kernel that only kernels call. It compiles faster, having no Python wrapper."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", _nrt=False, **wrappers)(function))


def inlined(function: Function) -> Function:
    """A small helper that is pasted into the kernels that call it."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def _compile(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy", **options)(
        function
    )
    try:
        dispatcher._cache = _TolerantCache(function)
    except (RuntimeError, OSError):
        dispatcher._cache = _NoCache()
    return cast(Function, dispatcher)


@functools.cache
def _source_digest(path: Path) -> str:
    """A digest of a file and of the kernel modules that it imports, whose code it embeds."""
    source = path.read_text(encoding="utf-8")
    imported = [
        Path(__file__).parent.joinpath(*name.split(".")).with_suffix(".py")
        for name in _KERNEL_IMPORT.findall(source)
    ]
    return hashlib.sha256("".join([source, *map(_source_digest, imported)]).encode()).hexdigest()


def _announce() -> None:
    for listener in compile_listeners:
        listener()


class _NoCache(caching.NullCache):  # type: ignore[misc]
    """For an install with no writable folder."""

    def load_overload(self, signature: Any, context: Any) -> None:
        _announce()


class _TolerantCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, which here sees edits to callees and treats damage as a miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._digest = _source_digest(Path(inspect.getfile(function)))

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), self._digest)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba's own method would also import all that it can compile, which takes longer.
            rtsys.initialize(context)
            compiled = self._load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            compiled = None
            with contextlib.suppress(OSError):
                self.flush()
        if compiled is None:
            _announce()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)
