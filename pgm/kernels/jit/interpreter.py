"""Runs a kernel's own source in Python, with the arithmetic of compiled code.

The source is rewritten so that each operator and method is a call, and each loop watches the clock.
Anything that is not known to give the same bits raises `Inexact`, unless the JIT is disabled.
"""

import ast
import functools
import inspect
import itertools
import math
import textwrap
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from pgm.kernels import simd
from pgm.kernels.jit import vectors
from pgm.kernels.jit.arithmetic import FUNCTIONS, OPERATORS, Inexact
from pgm.kernels.jit.linking import subroutines

_METHODS = {"all", "any", "copy", "fill", "random", "ravel", "reshape", "view"}
_deadline = math.inf


def interpret(kernel: Any, arguments: tuple[Any, ...], seconds: float) -> Any:
    """Call a kernel, or raise TimeoutError after `seconds`. A limit is for one thread at a time."""
    global _deadline
    function = _meaning(kernel)
    _deadline = time.thread_time() + seconds
    with np.errstate(all="ignore"):
        return _boxed(function(*arguments))


def _boxed(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_boxed, value))
    return value.item() if isinstance(value, np.generic) else value


def _watch() -> None:
    if time.thread_time() > _deadline:
        raise TimeoutError


def _unvouched(function: Any) -> Any:
    if numba.config.DISABLE_JIT:
        return function
    raise Inexact(function)


def _method(owner: Any, name: str) -> Any:
    method = getattr(owner, name)
    if isinstance(owner, ModuleType):
        return _meaning(method)
    if name in _METHODS or (name in ("sum", "min", "max") and owner.dtype.kind in "biu"):
        return method
    return _unvouched(method)


@functools.cache
def _meaning(function: Any) -> Any:
    """What to call in Python in place of something that a kernel calls."""
    name = getattr(function, "__name__", "").lstrip("_")
    if function in subroutines:
        return _translated(function)
    if is_jitted(function):
        return _translated(function.py_func)
    if name in FUNCTIONS and function in (getattr(math, name, None), getattr(np, name, None)):
        return FUNCTIONS[name]
    if function is np.bool_ or (isinstance(function, type) and issubclass(function, tuple)):
        return function
    if type(function) is type(simd.address) and hasattr(vectors, name):
        return getattr(vectors, name)
    return _unvouched(function)


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"__{name}", ast.Load()), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        call = _call(type(node.op).__name__, self.visit(node.left), self.visit(node.right))
        return ast.copy_location(call, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        name = type(node.op).__name__
        return ast.copy_location(_call(name, node.operand), node) if name in OPERATORS else node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        target, name = node.target, ast.Constant(type(node.op).__name__)
        if isinstance(target, ast.Subscript):
            # Through `np.s_`, since a slice is no expression by itself.
            index = ast.Subscript(ast.Name("__index", ast.Load()), target.slice, ast.Load())
            update = _call("update_entry", name, target.value, index, node.value)
            return ast.copy_location(ast.Expr(update), node)
        old = ast.Name(ast.unparse(target), ast.Load())
        return ast.copy_location(ast.Assign([target], _call("update", name, old, node.value)), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and ast.unparse(node.func.value) in ("np", "math"):
            node.func = _call("meaning", node.func)
        elif isinstance(node.func, ast.Attribute):
            node.func = _call("method", node.func.value, ast.Constant(node.func.attr))
        elif isinstance(node.func, ast.Name):
            node.func = _call("meaning", node.func) if node.func.id not in _BUILTINS else node.func
        return node

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(ast.BoolOp(ast.Or(), [_call("turn"), _call("watch")])))
        return node

    visit_While = visit_For


def _update(name: str, old: Any, value: Any) -> Any:
    new = OPERATORS[name](old, value)
    if not isinstance(old, np.ndarray):
        return new
    # Compiled code updates an array in place, and has no such update for a vector.
    old[...] = new
    return old


def _update_entry(name: str, array: Any, index: Any, value: Any) -> None:
    array[index] = OPERATORS[name](array[index], value)


_BUILTINS = {
    "abs",
    "bool",
    "divmod",
    "enumerate",
    "float",
    "int",
    "len",
    "max",
    "min",
    "range",
    "zip",
}
_HELPERS = {
    **OPERATORS,
    "index": np.s_,
    "meaning": _meaning,
    "method": _method,
    "turn": itertools.cycle(range(256)).__next__,
    "update": _update,
    "update_entry": _update_entry,
    "watch": _watch,
}


def _translated(function: Any) -> Callable[..., Any]:
    lines, first = inspect.getsourcelines(function)
    # The blank lines keep tracebacks and debuggers in step with the file.
    module = ast.parse("\n" * (first - 1) + textwrap.dedent("".join(lines)))
    node: Any = module.body[0]
    node.decorator_list, node.body = [], [_Rewriter().visit(statement) for statement in node.body]
    names = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    names |= {f"__{name}": helper for name, helper in _HELPERS.items()}
    exec(compile(ast.fix_missing_locations(module), inspect.getfile(function), "exec"), names)
    return names[node.name]  # type: ignore[no-any-return]
