"""Runs instructions as sums of products. This is the engine's innermost loop."""

from typing import Any

from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.discrete.instructions import (
    ADD,
    BOTH,
    BROADCAST,
    CLEAR,
    DOT,
    END,
    FIELDS,
    GROUPS,
    KEPT,
    KIND,
    LOOPS,
    PANEL,
    RUN,
    SCALAR,
    SIZE,
    SUMMED,
    TARGET,
    X,
    Y,
)
from pgm.kernels.discrete.matrix_products import add_to_matrix, apply_matrix
from pgm.kernels.simd import (
    LANES,
    counters,
    fma,
    load,
    load_first,
    shifted,
    splat,
    store,
    store_first,
    total,
)


@inlined
def _short_sums(at: Any, outputs: int, terms: int, target: Any, x: Any, y: Any) -> None:
    for _ in range(outputs):
        value = x[at[1]] * y[at[2]]
        for term in range(1, terms):
            value = fma(x[at[2 * term + 1]], y[at[2 * term + 2]], value)
        target[at[0]] = value
        at = shifted(at, 2 * terms + 1)


@inlined
def _scalar_group(at: Any, outputs: int, terms: int, target: Any, x: Any, y: Any, add: int) -> None:
    # A constant number of terms lets the compiler unroll the sum.
    if terms == 1 and not add:
        _short_sums(at, outputs, 1, target, x, y)
    elif terms == 2 and not add:
        _short_sums(at, outputs, 2, target, x, y)
    elif terms == 3 and not add:
        _short_sums(at, outputs, 3, target, x, y)
    else:
        for _ in range(outputs):
            output = at[0]
            even, odd, left = target[output] if add else 0.0, 0.0, terms
            at = shifted(at, 1)
            while left > 1:
                even = fma(x[at[0]], y[at[1]], even)
                odd = fma(x[at[2]], y[at[3]], odd)
                at, left = shifted(at, 4), left - 2
            if left:
                even = fma(x[at[0]], y[at[1]], even)
                at = shifted(at, 2)
            target[output] = even + odd


@borrowing_kernel
def _run_group(
    at: Any, outputs: int, terms: int, target: Any, x: Any, y: Any, add: int, run: int, kind: int
) -> None:
    zero = splat(0.0)
    for _ in range(outputs):
        out = shifted(target, at[0])
        done = 0
        while done + 32 <= run:
            a = b = c = d = zero
            if add:
                a, b = load(out, done), load(out, done + 8)
                c, d = load(out, done + 16), load(out, done + 24)
            for term in range(terms):
                left, right = shifted(x, at[2 * term + 1] + done), shifted(y, at[2 * term + 2])
                if kind == BROADCAST:
                    p = q = r = s = splat(right[0])
                else:
                    p, q = load(right, done), load(right, done + 8)
                    r, s = load(right, done + 16), load(right, done + 24)
                a, b = fma(load(left, 0), p, a), fma(load(left, 8), q, b)
                c, d = fma(load(left, 16), r, c), fma(load(left, 24), s, d)
            store(out, done, a)
            store(out, done + 8, b)
            store(out, done + 16, c)
            store(out, done + 24, d)
            done += 32
        while done < run:
            rest = run - done
            a = load_first(out, done, rest) if add else zero
            for term in range(terms):
                right = shifted(y, at[2 * term + 2])
                p = splat(right[0]) if kind == BROADCAST else load_first(right, done, rest)
                a = fma(load_first(x, at[2 * term + 1] + done, rest), p, a)
            store_first(out, done, rest, a)
            done += 8
        at = shifted(at, 2 * terms + 1)


@borrowing_kernel
def _dot_group(
    at: Any, outputs: int, terms: int, target: Any, x: Any, y: Any, add: int, run: int
) -> None:
    for _ in range(outputs):
        a = b = splat(0.0)
        for term in range(terms):
            left, right = shifted(x, at[2 * term + 1]), shifted(y, at[2 * term + 2])
            done = 0
            while done + 16 <= run:
                a = fma(load(left, done), load(right, done), a)
                b = fma(load(left, done + 8), load(right, done + 8), b)
                done += 16
            while done < run:
                a, b = (
                    b,
                    fma(load_first(left, done, run - done), load_first(right, done, run - done), a),
                )
                done += 8
        target[at[0]] = total(a + b) + (target[at[0]] if add else 0.0)
        at = shifted(at, 2 * terms + 1)


@inlined
def _vector_term(at: Any, x: Any, y: Any, run: int, broadcast: bool, so_far: Any) -> Any:
    right = splat(y[at[1]]) if broadcast else load_first(y, at[1], run)
    return fma(load_first(x, at[0], run), right, so_far)


@inlined
def _vector_sums(
    at: Any, outputs: int, terms: int, target: Any, x: Any, y: Any, add: int, run: int, kind: int
) -> None:
    """Runs that fit one vector, four outputs at once so that no sum waits for its last term.

    Past the end of the group the last output is computed again, and stored to the same place.
    """
    stride, broadcast, zero = 2 * terms + 1, kind == BROADCAST, splat(0.0)
    for first in range(0, outputs, 4):
        p, q = shifted(at, first * stride), shifted(at, min(first + 1, outputs - 1) * stride)
        r = shifted(at, min(first + 2, outputs - 1) * stride)
        s = shifted(at, min(first + 3, outputs - 1) * stride)
        a = b = c = d = zero
        for term in range(1, stride, 2):
            a = _vector_term(shifted(p, term), x, y, run, broadcast, a)
            b = _vector_term(shifted(q, term), x, y, run, broadcast, b)
            c = _vector_term(shifted(r, term), x, y, run, broadcast, c)
            d = _vector_term(shifted(s, term), x, y, run, broadcast, d)
        if kind == DOT:
            e, f, g, h = total(a), total(b), total(c), total(d)
            if add:
                e, f, g, h = e + target[p[0]], f + target[q[0]], g + target[r[0]], h + target[s[0]]
            target[p[0]], target[q[0]], target[r[0]], target[s[0]] = e, f, g, h
            continue
        if add:
            a, b = a + load_first(target, p[0], run), b + load_first(target, q[0], run)
            c, d = c + load_first(target, r[0], run), d + load_first(target, s[0], run)
        store_first(target, p[0], run, a)
        store_first(target, q[0], run, b)
        store_first(target, r[0], run, c)
        store_first(target, s[0], run, d)


@borrowing_kernel
def _vector_group(
    at: Any, outputs: int, terms: int, target: Any, x: Any, y: Any, add: int, run: int, kind: int
) -> None:
    # Constants let the compiler drop the masks, and the loop over terms.
    if run == LANES and kind == BOTH and terms == 1:
        _vector_sums(at, outputs, 1, target, x, y, add, LANES, BOTH)
    elif run == LANES and kind == BOTH:
        _vector_sums(at, outputs, terms, target, x, y, add, LANES, BOTH)
    else:
        _vector_sums(at, outputs, terms, target, x, y, add, run, kind)


@inlined
def _block(row: Any, pool: Any, target: Any, x: Any, y: Any, add: int) -> None:
    position, kind = row[GROUPS], row[KIND]
    while position < row[END]:
        outputs, terms, at = pool[position], pool[position + 1], shifted(pool, position + 2)
        if kind == SCALAR:
            _scalar_group(at, outputs, terms, target, x, y, add)
        elif row[RUN] <= LANES:
            _vector_group(at, outputs, terms, target, x, y, add, row[RUN], kind)
        elif kind != DOT:
            _run_group(at, outputs, terms, target, x, y, add, row[RUN], kind)
        else:
            _dot_group(at, outputs, terms, target, x, y, add, row[RUN])
        position += 2 + outputs * (2 * terms + 1)


@inlined
def start_loops(row: Any, loops: Any, count: Any, part: int, parts: int) -> tuple[int, int]:
    """Set the counters to the start of one share of the outputs.

    `count` holds the three offsets, then a counter for each loop. Returns how many blocks of
    outputs the share has, and how many visits each gets.
    """
    blocks = visits = 1
    for axis in range(row[KEPT]):
        blocks, count[axis + 3] = blocks * loops[4 * axis], 0
    for axis in range(row[KEPT], row[KEPT] + row[SUMMED]):
        visits, count[axis + 3] = visits * loops[4 * axis], 0
    count[0] = count[1] = count[2] = 0
    # Dividing would take longer than a small product.
    if parts == 1:
        return blocks, visits
    first = blocks * part // parts
    position = first * visits
    for axis in range(row[KEPT] + row[SUMMED] - 1, -1, -1):
        count[axis + 3] = position % loops[4 * axis]
        position //= loops[4 * axis]
        for operand in range(3):
            count[operand] += count[axis + 3] * loops[4 * axis + 1 + operand]
    return blocks * (part + 1) // parts - first, visits


@subroutine
def advance(loops: Any, axes: int, count: Any) -> None:
    for axis in range(axes - 1, -1, -1):
        loop = shifted(loops, 4 * axis)
        step = 1 if count[axis + 3] + 1 < loop[0] else 1 - loop[0]
        count[axis + 3] += step
        for operand in range(3):
            count[operand] += step * loop[1 + operand]
        if step > 0:
            return


@borrowing_kernel
def contract(row: Any, pool: Any, buffer: Any, part: Any, parts: Any) -> None:
    """Run one of `parts` shares of an instruction. Shares write to different outputs."""
    target, x, y = shifted(buffer, row[TARGET]), shifted(buffer, row[X]), shifted(buffer, row[Y])
    loops, count = shifted(pool, row[LOOPS]), counters()
    blocks, visits = start_loops(row, loops, count, part, parts)
    for _ in range(blocks):
        for visit in range(visits):
            out, left, right = shifted(target, count[0]), shifted(x, count[1]), shifted(y, count[2])
            _block(row, pool, out, left, right, row[ADD] + visit)
            advance(loops, row[KEPT] + row[SUMMED], count)


@borrowing_kernel
def run_plain(code: Any, pool: Any, buffer: Any, first: int, end: int) -> None:
    """Run instructions `first` to `end` with no rescaling. The arrays come as pointers."""
    for number in range(first, end):
        row = shifted(code, number * FIELDS)
        target = shifted(buffer, row[TARGET])
        if row[CLEAR]:
            for entry in range(row[SIZE]):
                target[entry] = 0.0
        if row[PANEL]:
            if row[ADD]:
                add_to_matrix(shifted(pool, row[PANEL]), buffer)
            else:
                apply_matrix(shifted(pool, row[PANEL]), buffer)
        elif row[LOOPS] == row[GROUPS]:
            _block(row, pool, target, shifted(buffer, row[X]), shifted(buffer, row[Y]), row[ADD])
        else:
            contract(row, pool, buffer, 0, 1)
