"""Short LLVM code for what kernels mostly do: loop, index arrays and add numbers.

Numba would copy each value to the stack and back, and LLVM would spend a third of its time on
undoing that. The optimized code is the same.
"""

import operator
from collections import Counter
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import analysis, callwrapper, cgutils, ir, lowering, pythonapi

_NUMBERS = (types.Integer, types.Float)
_RANGES = (types.range_state32_type, types.range_state64_type)
_ITERATORS = (types.range_iter32_type, types.range_iter64_type)


class _Wrapper(callwrapper.PyCallWrapper):  # type: ignore[misc]
    """For a kernel that borrows its arrays. The dispatcher has checked them already."""

    def build_wrapper(self, api: Any, builder: Any, *arguments: Any) -> None:
        checked = api.to_native_value

        def unbox(kind: Any, given: Any) -> Any:
            if not isinstance(kind, types.Array):
                return checked(kind, given)
            with builder.goto_entry_block():
                array = builder.alloca(self.context.get_value_type(kind))
            api.numba_array_adaptor(given, builder.bitcast(array, api.voidptr))
            return pythonapi.NativeValue(builder.load(array))

        api.to_native_value = unbox
        super().build_wrapper(api, builder, *arguments)


class Lower(lowering.Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._singly_assigned_vars |= self._settled()

    def _counted(self, name: str) -> bool:
        model = self.context.data_model_manager[self.typeof(name)]
        return bool(self.context.enable_nrt and model.contains_nrt_meminfo())

    def _settled(self) -> set[str]:
        """Variables that need no place on the stack: they are set once, before all their uses."""
        blocks = self.func_ir.blocks
        found = analysis.compute_use_defs(blocks)
        dominators = analysis.compute_cfg_from_blocks(blocks).dominators()
        times = Counter(s.target.name for b in blocks.values() for s in b.find_insts(ir.Assign))
        home = {name: label for label, names in found.defmap.items() for name in names}
        early = {
            name
            for label, names in found.usemap.items()
            for name in names
            if home.get(name, label) >= label or home[name] not in dominators.get(label, ())
        }
        return {
            name for name in home.keys() - early if times[name] == 1 and not self._counted(name)
        }

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars or self._counted(name):
            super().storevar(value, name, argidx)
        else:
            self.builder.store(value, self.getvar(name))

    def alloca(self, name: str, kind: Any) -> Any:
        return cgutils.alloca_once(self.builder, self.context.get_value_type(kind), name=name)

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.Del) and not self._counted(statement.value):
            return
        if isinstance(statement, ir.StaticSetItem) and self._is_array(statement.target):
            call = self.fndesc.calltypes[statement]
            if statement.index_var is not None and isinstance(statement.index, int):
                self.lower_setitem(statement.target, statement.index_var, statement.value, call)
                return
        super().lower_inst(statement)

    def _load(self, variable: Any) -> Any:
        return self.loadvar(variable.name)

    def _is_array(self, variable: Any) -> bool:
        return isinstance(self.typeof(variable.name), types.Array)

    def _field(self, array: Any, name: str, *axis: int) -> Any:
        place = self.context.data_model_manager[self.typeof(array.name)].get_field_position(name)
        return self.builder.extract_value(self._load(array), [place, *axis])

    def _pack(self, kind: Any, *fields: Any) -> Any:
        return cgutils.make_anonymous_struct(
            self.builder, fields, self.context.get_value_type(kind)
        )

    def lower_expr(self, result: Any, expression: Any) -> Any:
        match expression.op:
            case "call" if not expression.kws and not expression.vararg:
                called = getattr(self.typeof(expression.func.name), "typing_key", None)
                given = expression.args
                if called is len and self._is_array(given[0]) and result == types.intp:
                    return self._field(given[0], "shape", 0)
                if called is range and result in _RANGES:
                    bounds = [self._as(each, result.dtype) for each in given]
                    number = bounds[0].type
                    bounds = [number(0), *bounds] if len(bounds) == 1 else bounds
                    return self._pack(result, *[*bounds, number(1)][:3])
            case "getattr" if expression.attr == "shape" and self._is_array(expression.value):
                return self._field(expression.value, "shape")
            case "getiter" if self.typeof(expression.value.name) in _RANGES:
                whole = self._load(expression.value)
                # The step is the last field that was put in.
                if isinstance(whole, llvm.InsertValue) and whole.value == whole.value.type(1):
                    return self._iterator(result, *cgutils.unpack_tuple(self.builder, whole, 3))
            case "iternext" if self.typeof(expression.value.name) in _ITERATORS:
                return self._next(result, self._load(expression.value))
            case "pair_first" | "pair_second" if isinstance(result, (types.Integer, types.Boolean)):
                pair = self._load(expression.value)
                return self.builder.extract_value(pair, int(expression.op == "pair_second"))
            case "static_getitem" if self._is_array(expression.value) and expression.index_var:
                if (entry := self._entry(expression.value, expression.index_var)) is not None:
                    return self._read(result, expression.value, entry)
        return super().lower_expr(result, expression)

    def _iterator(self, kind: Any, start: Any, stop: Any, one: Any) -> Any:
        """Numba's own layout: the next value, the stop, the step and the turns that are left."""
        builder, zero = self.builder, one.type(0)
        turns = builder.sub(stop, start)
        turns = builder.select(builder.icmp_signed(">", turns, zero), turns, zero)
        at, left = (cgutils.alloca_once_value(builder, each) for each in (start, turns))
        return self._pack(kind, at, stop, one, left)

    def _next(self, kind: Any, iterator: Any) -> Any:
        builder = self.builder
        at, step, left = (builder.extract_value(iterator, place) for place in (0, 2, 3))
        value, turns = builder.load(at), builder.load(left)
        with builder.if_then(more := builder.icmp_signed(">", turns, turns.type(0))):
            builder.store(builder.sub(turns, turns.type(1), flags=["nsw"]), left)
            builder.store(builder.add(value, step), at)
        return self._pack(kind, value, more)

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
        indices, offset = self._load(index), None
        for axis, own in enumerate(kinds):
            at = indices if own is given else builder.extract_value(indices, axis)
            at = self.context.cast(builder, at, own, types.intp)
            length = self._field(array, "shape", axis)
            if own.signed:
                negative = builder.icmp_signed("<", at, at.type(0))
                at = builder.select(negative, builder.add(at, length), at)
            offset = builder.add(builder.mul(offset, length), at) if axis else at
        return builder.gep(self._field(array, "data"), [offset])

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, call: Any) -> Any:
        if (entry := self._entry(array, index)) is None:
            return super().lower_getitem(result, expression, array, index, call)
        return self._read(result, array, entry)

    def _read(self, result: Any, array: Any, entry: Any) -> Any:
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

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        if self.context.enable_nrt:
            super().create_cpython_wrapper(release_gil)
            return
        module = self.context.create_module("wrapper")
        kernel = llvm.Function(module, self.function.ftype, self.function.name)
        parts = self.fndesc, self.env, self.call_helper
        _Wrapper(self.context, module, kernel, *parts, release_gil).build()
        self.library.add_ir_module(module)
