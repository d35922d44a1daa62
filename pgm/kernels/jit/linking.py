"""Optimizes and emits each piece of code once.

Left alone, Numba does both for every function, and again inside each of its callers and theirs.
Here a subroutine is only lowered, and its kernel is optimized as a whole. One kernel calls another
by its symbol.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler, targetconfig
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

from pgm.kernels.jit.pipeline import QuickCompiler

#: The functions that `declare_subroutine` has seen.
subroutines: set[Callable[..., Any]] = set()
#: For the library of each compiled kernel: its module, name, argument types and symbol.
exports: dict[Any, tuple[str, str, tuple[Any, ...], str]] = {}


def options(allocates: bool) -> dict[str, Any]:
    """Numba's options. One that is left out would be taken from the first caller to compile."""
    return {
        "nopython": True,
        "nogil": True,
        "no_cfunc_wrapper": True,
        "error_model": "numpy",
        "fastmath": False,
        "_nrt": allocates,
    }


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A function's unoptimized code, which stays so unless the function is a kernel."""

    def __init__(self, name: str, attribute: str | None, allocates: bool = False) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.enable_object_caching()
        self.attribute, self.allocates = attribute, allocates
        self.modules: list[Any] = []
        self._exported: set[str] = set()
        self.callees: dict[Any, None] = {}

    def add_ir_module(self, module: Any) -> None:
        # The function itself comes first, and then its wrapper for Python.
        own = next(each for each in module.functions if not each.is_declaration)
        if self.attribute and not self.modules:
            own.attributes.add(self.attribute)
        self._exported.add(own.name)
        self.modules.append(binding.parse_assembly(str(module)))

    def add_linking_library(self, library: Any) -> None:
        self.callees[library] = None
        if isinstance(library, _Library) and library not in exports:
            self.callees.update(library.callees)

    def finalize(self) -> None:
        whole, *parts = self.modules
        for library in self.callees:
            if library in exports:
                continue
            if isinstance(library, _Library):
                parts += [module.clone() for module in library.modules]
            else:
                super().add_linking_library(library)
        for part in parts:
            whole.link_in(part)
        self.modules = []
        self.add_llvm_module(whole)
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        # Only reference counting gains from these early passes.
        if self.allocates:
            super()._optimize_functions(module)

    def _get_module_for_linking(self) -> Any:
        """What the disk cache keeps beside the machine code. Callers need only the names."""
        return binding.parse_assembly(
            "".join(f'@"{name}" = global i8 0\n' for name in self._exported)
        )

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._exported:
                function.linkage = "internal"
        if self.allocates:
            super()._optimize_final_module()
        else:
            passes, builder = self.codegen._module_pass_manager()
            passes.run(self._final_module, builder)


class KernelCompiler(QuickCompiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        # Python has no pointers to pass.
        state.flags.no_cpython_wrapper = any(isinstance(a, types.CPointer) for a in state.args)
        state.library = _Library(function.__qualname__, "noinline", state.flags.nrt)
        return super().compile_extra(function)


def called_kernels(library: Any) -> list[tuple[str, str, tuple[Any, ...], str]]:
    """The `exports` that a freshly compiled kernel needs."""
    return [exports[callee] for callee in library.callees if callee in exports]


def declare_subroutine(function: Callable[..., Any], inline: bool) -> None:
    """Let kernels call a plain function."""

    @functools.cache
    def lowered(arguments: tuple[Any, ...], allocates: bool) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), options(allocates))
        flags.no_compile = flags.no_cpython_wrapper = True
        library = _Library(function.__qualname__, "alwaysinline" if inline else None)
        contexts = cpu_target.typing_context, cpu_target.target_context
        return QuickCompiler(*contexts, library, arguments, None, flags, {}).compile_extra(function)

    def for_caller(arguments: tuple[Any, ...]) -> Any:
        return lowered(arguments, inline and targetconfig.ConfigStack().top().nrt)

    @functools.wraps(function)
    def result_type(*arguments: Any, **named: Any) -> Any:
        bound = inspect.signature(function).bind(*arguments, **named)
        return for_caller(tuple(map(types.unliteral, bound.args))).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = for_caller(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    subroutines.add(function)
    type_callable(function)(lambda context: result_type)
    lower_builtin(function, types.VarArg(types.Any))(call)
