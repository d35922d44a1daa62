"""Turns the parameters that factors declare into keyed blocks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, IntArray, read_only
from pgm.errors import ModelError, nearest_names
from pgm.graph.factors import Factor
from pgm.graph.limits import MAX_ENTRIES, MAX_SETS, SMALLER, too_large
from pgm.graph.parameters import Block, Parameter, Shape, empty_block

_UNSET = Parameter()


class Binding(NamedTuple):
    """Where a factor finds one of its blocks.

    `rows` gives, for each of the factor's parameter sets, its row in the block reshaped to
    (-1, *set_shape). It is None where they are the same.
    """

    key: str
    rows: IntArray | None


def resolve_blocks(
    factors: Sequence[Factor], first_initial: int
) -> tuple[dict[str, Block], tuple[dict[str, Binding], ...]]:
    """Every block by key, and each factor's bindings by block name."""
    blocks: dict[str, Block] = {}
    taken = {p.key for factor in factors for p in factor.parameters.values()}
    repeats: dict[str, int] = {}
    bindings, room = [], MAX_ENTRIES
    declared: dict[Any, Binding] = {}
    for number, factor in enumerate(factors):
        layout = factor.is_plate and not factor.shared and factor.copies, factor.switch_shape
        if factor.set_count > MAX_SETS:
            raise too_large(factor.name, factor.set_count, "parameter sets", MAX_SETS, SMALLER)
        signature = factor.signature
        shapes = factor.family.shapes(signature)
        for name in factor.parameters.keys() - shapes.keys():
            raise ModelError(
                f"{factor.name} has no parameter {name!r}. {nearest_names(name, shapes)}"
            )
        stem = ",".join([child.name for child in signature.children])
        stem += ".start" if number >= first_initial else ""
        bound = {}
        for name, shape in shapes.items():
            parameter = factor.parameters.get(name, _UNSET)
            # The steps of an unrolled slice declare the same thing again and again.
            declaration = parameter.key and (
                parameter,
                tuple(shape.shape),
                shape.constraint,
                layout,
            )
            if declaration in declared:
                bound[name] = declared[declaration]
                continue
            key = parameter.key or _fresh_key(stem, name, taken, repeats)
            block = _declare(
                factor, name, key, shape, parameter, MAX_ENTRIES if key in blocks else room
            )
            room -= 0 if key in blocks else math.prod(block.shape)
            blocks[key] = _merge(blocks[key], block) if key in blocks else block
            bound[name] = Binding(key, _rows(factor, parameter))
            if declaration:
                declared[declaration] = bound[name]
        bindings.append(bound)
    return {key: _checked(block) for key, block in blocks.items()}, tuple(bindings)


def _fresh_key(stem: str, name: str, taken: set[str | None], repeats: dict[str, int]) -> str:
    key = plain = f"{stem}.{name}"
    while key in taken:
        repeats[plain] = repeats.get(plain, 1) + 1
        key = f"{stem}#{repeats[plain]}.{name}"
    taken.add(key)
    return key


def _declare(
    factor: Factor, name: str, key: str, shape: Shape, parameter: Parameter, room: int
) -> Block:
    block = empty_block(factor, name, key, shape, parameter, room)
    value = None if parameter.value is None else block.shaped(parameter.value)
    frozen = None if parameter.frozen is False else block.shaped(parameter.frozen, bool)
    if parameter.zeros is not None and (zeros := block.shaped(parameter.zeros, bool)).any():
        if value is not None and np.nan_to_num(value[zeros]).any():
            raise ModelError(
                f"{block.owner} is not zero where `zeros` says so. Correct one of them."
            )
        value = read_only(np.where(zeros, 0.0, np.nan if value is None else value))
        frozen = zeros if frozen is None else frozen | zeros
    index = None if parameter.index is None else block.shaped(parameter.index, np.int64)
    # Nothing else has it yet, and a copy would cost as much as all of the above.
    vars(block).update(value=value, frozen=frozen, index=index, prior=parameter.prior)
    return block


def _rows(factor: Factor, parameter: Parameter) -> IntArray | None:
    by: Any = parameter.by
    if by is None or list(by) == list(range(len(factor.switches))):
        return None
    grid = np.indices((factor.parameter_copies, *factor.switch_shape))
    rows: IntArray = grid[0]
    for position in by:
        rows = rows * factor.switch_shape[position] + grid[position + 1]
    return rows.ravel()


def _merge(first: Block, second: Block) -> Block:
    if (first.shape, first.constraint) != (second.shape, second.constraint):
        raise ModelError(
            f"The key {first.key!r} ties a {first.constraint} block of shape {first.shape} to a "
            f"{second.constraint} one of shape {second.shape}. Give them different keys."
        )

    def agreed(option: str) -> Any:
        ours, theirs = getattr(first, option), getattr(second, option)
        if ours is None or theirs is None or ours is theirs:
            return theirs if ours is None else ours
        if option == "prior":
            same = repr(ours) == repr(theirs)
        else:
            same = np.array_equal(ours, theirs, equal_nan=option == "value")
        if not same:
            raise ModelError(
                f"The key {first.key!r} is given two different settings of {option}. "
                "Give it once, or use different keys."
            )
        return ours

    return replace(first, **{name: agreed(name) for name in ("value", "frozen", "index", "prior")})


def _checked(block: Block) -> Block:
    if block.frozen is not None and not block.frozen.any():
        block = replace(block, frozen=None)
    if block.frozen is not None and (
        block.value is None or np.isnan(block.value[block.frozen]).any()
    ):
        raise ModelError(f"{block.owner} is frozen but has no value. Give it one.")
    if block.value is not None and block.is_set:
        block.check(block.value)
        if block.index is not None:
            _check_ties(block, block.value, block.index)
    return block


def _check_ties(block: Block, value: Array, index: Array) -> None:
    tied = index >= 0
    _, first, group = np.unique(index[tied], return_index=True, return_inverse=True)
    if not np.allclose(value[tied], value[tied][first][group], rtol=1e-9, atol=0):
        raise ModelError(f"{block.owner} has different values in tied entries. Make them equal.")
