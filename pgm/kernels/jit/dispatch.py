"""Chooses how each call of a kernel runs.

Compiled code is used if it is in memory or in the disk cache. Otherwise the kernel's own source is
interpreted, which gives the same bits, until that has taken a share of what compiling would take.
A call that runs past that point is undone, and made again with compiled code.
"""

import contextlib
import functools
import gc
import importlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from pgm.kernels.jit import linking
from pgm.kernels.jit.cache import Entry

#: Called before each wait for a kernel that is not in the disk cache.
compile_listeners: list[Callable[[], None]] = []
#: The share of a kernel's compile time for which it may be interpreted. Zero compiles at once.
patience = 0.125

#: Compile time is about this much for a kernel, and for each byte of its and its callees' bytecode.
_KERNEL_SECONDS, _BYTE_SECONDS = 0.15, 1.5e-4
_ALLOCATOR_SECONDS = 0.6
#: Arguments with more entries than this are never small work.
_MAX_ENTRIES = 1 << 19


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """Numba's dispatcher, so that a call of compiled code passes through no Python."""

    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        options = linking.options(allocates)
        super().__init__(function, {}, options, linking.KernelCompiler)
        self._allocates = allocates
        self._entry = functools.cache(functools.partial(Entry, function))
        self._spent: dict[tuple[Any, ...], float] = {}

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    @property
    def direct(self) -> Callable[..., Any]:
        """For arguments that it has just run on: its code, without the search for their types."""
        is_sole = len(self.signatures) == 1 and self._spent.keys() <= self.overloads.keys()
        return self.get_overload(self.signatures[0]) if is_sole else self

    def get_call_template(self, arguments: Any, named: Any) -> Any:
        # Or it would be compiled again for each constant that a kernel passes.
        named = {name: numba.types.unliteral(kind) for name, kind in dict(named).items()}
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), named)

    def compile(self, signature: Any) -> Any:
        signature = tuple(getattr(signature, "args", signature))
        with global_compiler_lock:
            if not self._load(signature):
                for listener in compile_listeners:
                    listener()
                entry = self._entry(signature)
                with entry.claimed(), _no_collections():
                    if not self._load(signature):
                        super().compile(signature)
                        compiled = self._export(self.overloads[signature])
                        entry.save(compiled, linking.called_kernels(compiled.library))
            return self.overloads[signature].entry_point

    def _load(self, signature: tuple[Any, ...]) -> bool:
        if signature not in self.overloads and (found := self._entry(signature).load(_provide)):
            self.targetctx.insert_user_function(found.entry_point, found.fndesc, [found.library])
            self.add_overload(self._export(found))
        return signature in self.overloads

    def _export(self, compiled: Any) -> Any:
        name, symbol = self.__name__, compiled.fndesc.mangled_name
        linking.exports[compiled.library] = self.__module__, name, compiled.signature.args, symbol
        return compiled

    def _compile_for_args(self, *arguments: Any) -> Any:
        """Numba calls this when no compiled code fits the arguments, and then calls its result."""
        return self._interpret if numba.config.DISABLE_JIT else self._run_cold

    def _interpret(self, *arguments: Any, seconds: float = math.inf) -> Any:
        from pgm.kernels.jit.interpreter import interpret

        return interpret(self, arguments, seconds)

    def _run_cold(self, *arguments: Any) -> Any:
        # With the lock, no other thread runs this kernel on an array that may be put back.
        with global_compiler_lock:
            start, signature = time.thread_time(), tuple(map(self.typeof_pyval, arguments))
            if not self._load(signature) and patience:
                entry = self._entry(signature)
                spent = self._spent.get(signature) or entry.seconds()
                left = patience * self._compile_seconds - spent
                if left > 0 and (undo := checkpoint(arguments)):
                    try:
                        result = self._interpret(*arguments, seconds=left)
                    except Exception:  # out of time, or a step that Python cannot repeat
                        undo()
                    else:
                        taken = time.thread_time() - start
                        self._spent[signature] = spent + taken
                        entry.add_seconds(taken)
                        return result
            compiled = super()._compile_for_args(*arguments)
        return compiled(*arguments)

    @functools.cached_property
    def reached(self) -> list[Callable[..., Any]]:
        """Its Python function, and those of the kernels and subroutines below it."""
        reached = [self.py_func]
        for function in reached:
            for name in function.__code__.co_names:
                value = function.__globals__.get(name)
                callee = value.py_func if isinstance(value, Kernel) else value
                wanted = callee is not value or (callable(value) and value in linking.subroutines)
                if wanted and callee not in reached:
                    reached.append(callee)
        return reached

    @property
    def _compile_seconds(self) -> float:
        size = sum(len(function.__code__.co_code) for function in self.reached)
        return _KERNEL_SECONDS + _BYTE_SECONDS * size + _ALLOCATOR_SECONDS * self._allocates


@contextlib.contextmanager
def compiling_at_once() -> Iterator[None]:
    """Within this, nothing is interpreted."""
    global patience
    before, patience = patience, 0.0
    try:
        yield
    finally:
        patience = before


def _provide(module: str, name: str, signature: tuple[Any, ...], symbol: str) -> None:
    """Make `symbol` that kernel's code, which another process may have named otherwise."""
    callee = getattr(importlib.import_module(module), name)
    callee.compile(signature)
    compiled = callee.overloads[signature]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
    binding.add_symbol(symbol, address)


def leaves_of(value: Any) -> list[Any]:
    return (
        [leaf for each in value for leaf in leaves_of(each)]
        if isinstance(value, tuple)
        else [value]
    )


def checkpoint(arguments: tuple[Any, ...]) -> Callable[[], None] | None:
    """A function that puts the arguments back as they are, if they are small and of known kinds."""
    leaves = leaves_of(arguments)
    arrays = [each for each in leaves if isinstance(each, np.ndarray)]
    sources = [each.bit_generator for each in leaves if isinstance(each, np.random.Generator)]
    scalars = [each for each in leaves if each is None or np.isscalar(each)]
    if len(arrays) + len(sources) + len(scalars) < len(leaves):
        return None
    if sum(array.size for array in arrays) > _MAX_ENTRIES:
        return None
    copies = [(array, array.copy()) for array in arrays if array.flags.writeable]
    states = [(source, source.state) for source in sources]

    def undo() -> None:
        for array, copy in copies:
            array[...] = copy
        for source, state in states:
            source.state = state

    return undo


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """The compiler makes millions of objects, and searching them for cycles slows it by a fifth."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
