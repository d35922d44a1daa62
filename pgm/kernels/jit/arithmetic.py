"""Operators and elementary functions that give, in Python, the bits that compiled code gives."""

import ctypes
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding

_UNSIGNED = {np.uint8, np.uint16, np.uint32, np.uint64}
#: How each kind of operand is taken. Others, such as narrow floats, have no entry.
_PLAIN: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys([bool, np.bool_], int),
    **dict.fromkeys([int, np.int8, np.int16, np.int32, np.int64, *_UNSIGNED], operator.index),
    **dict.fromkeys([np.longlong, np.intc], operator.index),
    float: float,
    np.float64: float,
    np.ndarray: lambda array: array,
    tuple: tuple,
}
_NATIVE, _BOOLEAN, _INTEGERS = {int, float}, {bool, np.bool_}, (int, np.integer)


class Inexact(Exception):
    """Python cannot be trusted to repeat what compiled code would do here."""


def _binary(apply: Callable[[Any, Any], Any], ufunc: Any) -> Callable[[Any, Any], Any]:
    """Integers are widened to 64 bits and wrap round, and nothing raises."""
    logical, shift = ufunc.__name__.startswith("bitwise"), ufunc.__name__.endswith("shift")

    def operate(left: Any, right: Any) -> Any:
        first, second = type(left), type(right)
        if first is not int and first is not float:
            if logical and first in _BOOLEAN and second in _BOOLEAN:
                return apply(left, right)
            left = _PLAIN[first](left)
        if second is not int and second is not float:
            right = _PLAIN[second](right)
        try:
            result = apply(left, right)
        except ArithmeticError:
            result = ufunc(left, right).item()
        if type(result) is not int:
            return result
        if first in _UNSIGNED and (shift or second in _UNSIGNED):
            return np.uint64(result % 2**64)
        return result if -(2**63) <= result < 2**63 else (result + 2**63) % 2**64 - 2**63

    return operate


def _power(base: Any, exponent: Any) -> Any:
    if type(exponent) is int:
        result, left = type(base)(1) if type(base) in _NATIVE else 1, abs(exponent)
        while left:
            result, base, left = result * base if left & 1 else result, base * base, left >> 1
        return 1 / result if exponent < 0 else result
    # As LLVM rewrites them.
    if exponent in (0.5, 2.0):
        return FUNCTIONS["sqrt"](base) if exponent == 0.5 else float(base * base)
    return math.pow(base, exponent) if base > 0 else np.power(base, exponent).item()


#: By the names of their nodes in `ast`.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": _binary(operator.add, np.add),
    "Sub": _binary(operator.sub, np.subtract),
    "Mult": _binary(operator.mul, np.multiply),
    "Div": _binary(operator.truediv, np.divide),
    "FloorDiv": _binary(operator.floordiv, np.floor_divide),
    "Mod": _binary(operator.mod, np.remainder),
    "Pow": _binary(_power, np.float_power),
    "LShift": _binary(operator.lshift, np.left_shift),
    "RShift": _binary(operator.rshift, np.right_shift),
    "BitAnd": _binary(operator.and_, np.bitwise_and),
    "BitOr": _binary(operator.or_, np.bitwise_or),
    "BitXor": _binary(operator.xor, np.bitwise_xor),
    "USub": lambda value: -_PLAIN[type(value)](value),
    "Invert": lambda value: not value if type(value) is bool else ~value,
}


def _from_libm(name: str) -> Callable[[float], float]:
    """NumPy has its own versions, which round otherwise, and `math` raises outside the domain."""
    exact, total = getattr(math, name), getattr(np, name)

    def function(value: float) -> float:
        try:
            return float(exact(value))
        except (ValueError, OverflowError):
            return float(total(value))

    return function


@functools.cache
def c_function(name: str, arity: int = 1) -> Any:
    """The very function that compiled code calls, where Python has another or none."""
    if (address := binding.address_of_symbol(name)) is None:
        raise Inexact(name)
    return ctypes.PYFUNCTYPE(*[ctypes.c_double] * (1 + arity))(address)


def _cast(kind: Any) -> Callable[[Any], Any]:
    """Integers wrap round. One that fits needs no array."""
    low, high = np.iinfo(kind).min, np.iinfo(kind).max

    def cast(value: Any) -> Any:
        if isinstance(value, _INTEGERS) and low <= (whole := operator.index(value)) <= high:
            return kind(whole)
        return np.asarray(value).astype(kind)[()]

    return cast


_LIBM = "exp", "expm1", "log", "log1p", "log2", "sqrt", "sin", "cos", "tanh"
_CASTS = "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
#: By their names in `math` and NumPy.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _from_libm(name) for name in _LIBM},
    "lgamma": lambda value: c_function("lgamma")(value),
    **{name: _cast(getattr(np, name)) for name in _CASTS},
    **{name: getattr(math, name) for name in ("copysign", "isfinite", "isinf", "isnan")},
    **{name: getattr(np, name) for name in ("bool_", "float64", "hypot")},
    **{name: getattr(np, name) for name in ("empty", "empty_like", "full", "ones", "zeros")},
}
