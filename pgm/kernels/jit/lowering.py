"""Numba's compiler, with short cuts for what kernels mostly do: index arrays and add numbers."""

import operator
from typing import Any

from numba import types
from numba.core import compiler, compiler_machinery, lowering, typed_passes

_NUMBERS = (types.Integer, types.Float)
_PLAIN = (*_NUMBERS, types.Boolean, types.Array, types.CPointer, types.UniTuple)
_signatures: dict[Any, Any] = {}


class _Typing:
    """A typing context that searches for the signature of each use of an operator only once."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, named: Any) -> Any:
        called = getattr(function, "typing_key", function)
        builtin = called is range or getattr(called, "__module__", None) == "_operator"
        if named or not builtin or not all(isinstance(each, _PLAIN) for each in arguments):
            return self._context.resolve_function_type(function, arguments, named)
        if (key := (function, *arguments)) not in _signatures:
            _signatures[key] = self._context.resolve_function_type(function, arguments, named)
        return _signatures[key]


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Numba would copy an array's whole description to the stack for each entry that is read."""

    def _entry(self, array: Any, index: Any) -> Any:
        """A pointer to one number of a contiguous array, or None for any other indexing."""
        kind, builder = self.typeof(array.name), self.builder
        if not isinstance(kind, types.Array) or index is None or self.context.enable_boundscheck:
            return None
        given = self.typeof(index.name)
        kinds = list(given) if isinstance(given, types.BaseTuple) else [given]
        whole = len(kinds) == kind.ndim > 0 and all(isinstance(k, types.Integer) for k in kinds)
        numbers = isinstance(kind.dtype, (*_NUMBERS, types.Boolean))
        if not (whole and numbers and kind.layout == "C" and kind.aligned):
            return None
        field = self.context.data_model_manager[kind].get_field_position
        value, indices, offset = self.loadvar(array.name), self.loadvar(index.name), None
        for axis, own in enumerate(kinds):
            at = indices if own is given else builder.extract_value(indices, axis)
            at = self.context.cast(builder, at, own, types.intp)
            length = builder.extract_value(value, [field("shape"), axis])
            if own.signed:
                negative = builder.icmp_signed("<", at, at.type(0))
                at = builder.select(negative, builder.add(at, length), at)
            offset = builder.add(builder.mul(offset, length), at) if axis else at
        return builder.gep(builder.extract_value(value, field("data")), [offset])

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, call: Any) -> Any:
        if (entry := self._entry(array, index)) is None:
            return super().lower_getitem(result, expression, array, index, call)
        kind = self.typeof(array.name).dtype
        value = self.context.unpack_value(self.builder, kind, entry)
        return self.context.cast(self.builder, value, kind, result)

    def lower_setitem(self, array: Any, index: Any, source: Any, call: Any) -> Any:
        if (entry := self._entry(array, index)) is None:
            return super().lower_setitem(array, index, source, call)
        kind = self.typeof(array.name).dtype
        return self.context.pack_value(self.builder, kind, self._as(source, kind), entry)

    def lower_binop(self, result: Any, expression: Any, symbol: Any) -> Any:
        call = self.fndesc.calltypes[expression]
        numbers = all(isinstance(kind, _NUMBERS) for kind in call.args)
        if not numbers or symbol in (operator.pow, operator.ipow):
            return super().lower_binop(result, expression, symbol)
        operands = list(map(self._as, (expression.lhs, expression.rhs), call.args))
        value = self.context.get_function(symbol, call)(self.builder, operands)
        return self.context.cast(self.builder, value, call.return_type, result)

    def _as(self, variable: Any, kind: Any) -> Any:
        name = variable.name
        return self.context.cast(self.builder, self.loadvar(name), self.typeof(name), kind)


class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "pgm_lowering", _Lower


compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)(_Lowering)


class QuickCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.typingctx = _Typing(self.state.typingctx)
        (pipeline,) = super().define_pipelines()
        # The rewrites fuse array expressions, of which kernels have none.
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, title)
            for step, title in pipeline.passes
            if step is not typed_passes.NopythonRewrites
        ]
        pipeline.finalize()
        return [pipeline]
