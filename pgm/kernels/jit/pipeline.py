"""Numba's passes, without the work that kernels have no use for."""

from typing import Any

from numba import types
from numba.core import compiler, compiler_machinery, ir_utils, ssa, transforms
from numba.core import typed_passes as typed
from numba.core import untyped_passes as untyped

from pgm.kernels.jit.lowering import Lower

_signatures: dict[Any, Any] = {}
_functions: dict[Any, Any] = {}


class _Typing:
    """A typing context that searches only once for each operator and each signature."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._own: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_value_type(self, value: Any) -> Any:
        if type(value) is not type(len):
            return self._context.resolve_value_type(value)
        if value not in _functions:
            _functions[value] = self._context.resolve_value_type(value)
        return _functions[value]

    def resolve_function_type(self, function: Any, arguments: Any, named: Any) -> Any:
        called = getattr(function, "typing_key", function)
        module = getattr(called, "__module__", None) or ""
        # Numba's other functions take the options of the caller that resolved them last.
        whole = all(isinstance(each, types.Integer) for each in arguments)
        common = module == "_operator" or called is len or (module == "builtins" and whole)
        known = _signatures if common else self._own
        if (
            named
            or not (common or module.startswith("pgm."))
            or not all(each.is_precise() for each in arguments)
        ):
            return self._context.resolve_function_type(function, arguments, named)
        if (key := (function, *arguments)) not in known:
            known[key] = self._context.resolve_function_type(function, arguments, named)
        return known[key]


class _Canonical(untyped.IRProcessing):  # type: ignore[misc]
    """This pass and the next leave out an analysis of lifetimes, which a later pass repeats."""

    _name = "pgm_canonical"

    def run_pass(self, state: Any) -> bool:
        state.func_ir.blocks = transforms.canonicalize_cfg(state.func_ir.blocks)
        return True


class _SingleAssignment(untyped.ReconstructSSA):  # type: ignore[misc]
    _name = "pgm_single_assignment"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = ssa.reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


class _Deletions(typed.IRLegalization):  # type: ignore[misc]
    """Where each variable dies matters only to the counting of references."""

    _name = "pgm_deletions"

    def run_pass(self, state: Any) -> bool:
        return bool(state.flags.nrt and super().run_pass(state))


class _Lowering(typed.NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "pgm_lowering", Lower


_REPLACED = {
    untyped.IRProcessing: _Canonical,
    untyped.ReconstructSSA: _SingleAssignment,
    typed.IRLegalization: _Deletions,
    typed.NativeLowering: _Lowering,
}
#: Kernels have no `with`, inner function or array expression, and LLVM does their inlining.
_SKIPPED = (
    untyped.WithLifting,
    untyped.InlineClosureLikes,
    untyped.InlineInlinables,
    typed.InlineOverloads,
    typed.NopythonRewrites,
)
for _step in _REPLACED.values():
    compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)(_step)


class QuickCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.typingctx = _Typing(self.state.typingctx)
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_REPLACED.get(step, step), title)
            for step, title in pipeline.passes
            if step not in _SKIPPED
        ]
        pipeline.finalize()
        return [pipeline]
