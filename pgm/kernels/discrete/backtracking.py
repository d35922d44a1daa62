"""Reads assignments back out of a forward pass in logarithms: the best one, or draws."""

import math
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, kernel, subroutine
from pgm.kernels.discrete.forward_backward import Inputs, Loaded, copy, restore_step
from pgm.kernels.discrete.instructions import (
    BACKWARD,
    CHOOSE,
    FIELDS,
    FIXED,
    FIXED_SIZE,
    KEPT,
    KIND,
    LOOPS,
    MAX,
    SUMMED,
    X,
    Y,
)
from pgm.kernels.discrete.semirings import execute
from pgm.kernels.simd import address, shifted


@subroutine
def _score(axes: Any, count: int, joint: int, x: Any, y: Any, states: Any) -> Any:
    """The log product for one joint state of the summed variables, which it writes to `states`."""
    left = right = 0
    for axis in range(count):
        variable, length = axes[4 * axis], axes[4 * axis + 1]
        states[variable] = joint % length
        joint //= length
        left += states[variable] * axes[4 * axis + 2]
        right += states[variable] * axes[4 * axis + 3]
    return x[left] + y[right]


@subroutine
def _options(row: Any, axes: Any, entries: Any, states: Any) -> tuple[int, Any, Any]:
    """How many joint states an instruction chooses among, and its operands given the others."""
    summed, options = row[SUMMED], 1
    x, y = shifted(entries, row[X]), shifted(entries, row[Y])
    for axis in range(summed):
        options *= axes[4 * axis + 1]
    for axis in range(summed, summed + row[KEPT]):
        x = shifted(x, states[axes[4 * axis]] * axes[4 * axis + 2])
        y = shifted(y, states[axes[4 * axis]] * axes[4 * axis + 3])
    return options, x, y


@subroutine
def _choose(row: Any, pool: Any, entries: Any, states: Any, algebra: int, uniform: float) -> None:
    axes, summed = shifted(pool, row[LOOPS]), row[SUMMED]
    options, x, y = _options(row, axes, entries, states)
    top, chosen = -np.inf, 0
    for joint in range(options):
        score = _score(axes, summed, joint, x, y, states)
        if score > top:
            top, chosen = score, joint
    if algebra != MAX:
        mass = 0.0
        for joint in range(options):
            mass += math.exp(_score(axes, summed, joint, x, y, states) - top)
        mass *= uniform
        for joint in range(options):
            mass -= math.exp(_score(axes, summed, joint, x, y, states) - top)
            if mass < 0.0:
                chosen = joint
                break
    _score(axes, summed, chosen, x, y, states)


@kernel
def choose(
    code: IntArray,
    pool: IntArray,
    buffer: FloatArray,
    first: int,
    end: int,
    algebra: int,
    states: IntArray,
    rng: np.random.Generator,
) -> None:
    """Run CHOOSE instructions for each row of the (draws, variables) `states`."""
    _choose_all(code, pool, buffer, first, end, algebra, states, rng)


@subroutine
def _choose_all(
    code: Any, pool: Any, buffer: Any, first: int, end: int, algebra: int, states: Any, rng: Any
) -> None:
    for number in range(first, end):
        row = shifted(address(code), number * FIELDS)
        if row[KIND] != CHOOSE:
            execute(code, pool, buffer, number, number + 1, algebra, 0, 1)
            continue
        for draw in range(len(states)):
            assignment = shifted(address(states), draw * states.shape[1])
            _choose(row, address(pool), address(buffer), assignment, algebra, rng.random())


@borrowing_kernel
def follow(
    code: IntArray,
    pool: IntArray,
    buffer: FloatArray,
    first: int,
    turns: IntArray,
    states: IntArray,
    losses: FloatArray,
) -> None:
    """Maximize from instruction `first` on, but take each of `turns` that is not -1.

    There is a turn for each CHOOSE instruction, and all are filled in. `losses` receives, for each
    option of each, how far it falls short of the best.
    """
    turn, end, own = 0, 0, address(states)
    for number in range(first, len(code)):
        row = shifted(address(code), number * FIELDS)
        if row[KIND] != CHOOSE:
            execute(code, pool, buffer, number, number + 1, MAX, 0, 1)
            continue
        axes, best = shifted(address(pool), row[LOOPS]), 0
        options, x, y = _options(row, axes, address(buffer), own)
        for joint in range(options):
            losses[end + joint] = _score(axes, row[SUMMED], joint, x, y, own)
            best = joint if losses[end + joint] > losses[end + best] else best
        top = losses[end + best]
        for joint in range(options):
            losses[end + joint] = top - losses[end + joint]
        turns[turn] = best if turns[turn] < 0 else turns[turn]
        _score(axes, row[SUMMED], turns[turn], x, y, own)
        turn, end = turn + 1, end + options


@kernel
def sweep_choices(
    loaded: Loaded,
    given: Inputs,
    frames: FloatArray,
    links: IntArray,
    states: IntArray,
    paths: IntArray,
    algebra: int,
    rng: np.random.Generator,
) -> None:
    """Fill the (rows, draws, variables) `paths` from the last row back.

    The first backward instruction chooses the outgoing message's variables. It runs only where
    `last` holds; elsewhere they follow from the next row, by the (outgoing, incoming) `links`.
    """
    (code, pool, header, buffer, fixed), steps = loaded, given.steps
    entries, phase = address(buffer), -1
    for row in range(len(steps) - 1, -1, -1):
        if min(steps[row], len(fixed) - 1) != phase:
            phase = min(steps[row], len(fixed) - 1)
            source = shifted(address(fixed), phase * header[FIXED_SIZE])
            copy(source, shifted(entries, header[FIXED]), header[FIXED_SIZE])
        restore_step(address(code), address(pool), header, entries, given, frames, row, algebra)
        for draw in range(len(states)):
            for link in range(len(links)):
                states[draw, links[link, 0]] = states[draw, links[link, 1]]
        first = header[BACKWARD] + (not given.last[row])
        _choose_all(code, pool, buffer, first, len(code), algebra, states, rng)
        copy(address(states), shifted(address(paths), row * states.size), states.size)
