"""The vector operations of these kernels, and their meaning in plain Python when the JIT is off."""

from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from pgm.kernels.simd import LANES

__all__ = [
    "LANES", "absolute", "add_products", "address", "fma", "has_wide_registers", "load",
    "load_first", "reciprocal", "shifted", "significant", "splat", "store", "total",
]  # fmt: skip


def _fabs(builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(vector.type, [vector.type])
    name = f"llvm.fabs.v{LANES}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [vector])


def _absolute(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda c, builder, s, a: _fabs(builder, a[0])


def _significant(typing: Any, vector: Any, floor: Any) -> Any:
    """The vector, with zero in each lane whose size is below the floor's."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        small = builder.fcmp_ordered("<", *(_fabs(builder, each) for each in arguments))
        return builder.select(small, ir.Constant(arguments[0].type, [0.0] * LANES), arguments[0])

    return vector(vector, vector), build


if TYPE_CHECKING or not numba.config.DISABLE_JIT:
    from pgm.kernels.simd import (
        add_products,
        address,
        fma,
        has_wide_registers,
        load,
        load_first,
        reciprocal,
        shifted,
        splat,
        store,
        total,
    )

    absolute, significant = intrinsic(_absolute), intrinsic(_significant)
else:
    absolute, address, has_wide_registers = np.abs, np.ravel, bool
    reciprocal, total = np.reciprocal, np.sum

    def significant(vector, floor):
        return np.where(abs(vector) < abs(floor), 0.0, vector)

    def fma(left, right, addend):
        return left * right + addend

    add_products = fma

    def shifted(pointer, entries):
        return pointer[entries:]

    def splat(value):
        return np.full(LANES, float(value))

    def load_first(pointer, index, count):
        vector = np.zeros(LANES)
        vector[:count] = pointer[index : index + min(count, LANES)]
        return vector

    def load(pointer, index):
        return load_first(pointer, index, LANES)

    def store(pointer, index, vector):
        pointer[index : index + LANES] = vector
