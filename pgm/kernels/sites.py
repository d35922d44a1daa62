"""The flat factor network that the approximate engines run on, and the helpers that read it.

A *site* is one discrete variable, or one entry of a real one, in one row of the data. A *table*
lists log values over its hidden sites. A *unit* sees its sites only through a linear predictor,
whose coefficients for one parameter set are laid out as [applies, constant, bias, columns...].
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine

#: Constants are passed as NumPy scalars, or Numba would compile the callee again for each.
Index: TypeAlias = int | np.int64
Flag: TypeAlias = bool | np.bool_

# The links of units.
LOGIT, NOISY_OR, GAUSSIAN = 0, 1, 2
# How a site enters a unit. A Gaussian unit's predictor is its whitened residual.
SWITCH, STATE_INPUT, REAL_INPUT, STATE_CHILD, REAL_CHILD = 0, 1, 2, 3, 4
BIAS = 2
#: The log value of a noisy-OR unit's impossible state: finite, so that a chain can leave it.
FORBIDDEN = -4096.0


class Scopes(NamedTuple):
    """Which sites each factor has, and the reverse.

    Factor f has the entries `start[f]:start[f + 1]` of `site`, `stride` and `owner`. The entries
    that bear on the update of site s are `link[link_start[s]:link_start[s + 1]]`.
    """

    start: IntArray
    site: IntArray
    stride: IntArray
    owner: IntArray
    link_start: IntArray
    link: IntArray


class Tables(NamedTuple):
    """Table t at a joint state is `values[base[t] + sum of stride * state]`."""

    scopes: Scopes
    base: IntArray
    case: IntArray
    values: FloatArray


class Units(NamedTuple):
    """Unit u has the predictors `first[u]:first[u + 1]`. Its child is its last entry.

    A switch's stride moves between parameter sets, and another site's finds its columns in one.
    A discrete child has no columns: its stride is its off state, which is 0 unless it has two.
    """

    scopes: Scopes
    base: IntArray
    case: IntArray
    role: IntArray
    kind: IntArray
    first: IntArray
    coefficients: FloatArray


class SiteNetwork(NamedTuple):
    """`sizes` is 0 for a real site. `slot` is where a site starts in a flat list of all states."""

    sizes: IntArray
    slot: IntArray
    tables: Tables
    units: Units


@inlined
def advance(scopes: Scopes, sizes: IntArray, table: int, digits: IntArray, at: int) -> int:
    """Step `digits` to a table's next joint state; returns its position, or -1 after the last."""
    first = scopes.start[table]
    entry = scopes.start[table + 1] - 1
    while entry >= first and digits[entry - first] == sizes[scopes.site[entry]] - 1:
        at -= scopes.stride[entry] * digits[entry - first]
        digits[entry - first] = 0
        entry -= 1
    if entry >= first:
        digits[entry - first] += 1
    return at + scopes.stride[entry] if entry >= first else -1


@inlined
def position(tables: Tables, table: int, codes: Array) -> int:
    """Where the current state's entry of a table is."""
    scopes = tables.scopes
    at: int = tables.base[table]
    for entry in range(scopes.start[table], scopes.start[table + 1]):
        at += scopes.stride[entry] * codes[scopes.site[entry]]
    return at


@subroutine
def predict(
    units: Units, unit: int, codes: Array, reals: FloatArray, out: FloatArray, at: Index
) -> int:
    """Write a unit's predictors from `out[at]` on; returns where its parameter set starts."""
    scopes, dim = units.scopes, units.first[unit + 1] - units.first[unit]
    offset: int = units.base[unit]
    for d in range(dim):
        out[at + d] = 0.0
    for entry in range(scopes.start[unit], scopes.start[unit + 1]):
        site, stride, role = scopes.site[entry], scopes.stride[entry], units.role[entry]
        if role == SWITCH:
            offset += stride * codes[site]
        elif role == STATE_INPUT:
            for d in range(dim):
                out[at + d] += units.coefficients[offset + stride + codes[site] * dim + d]
        elif role != STATE_CHILD:
            for d in range(dim):
                out[at + d] += units.coefficients[offset + stride + d] * reals[site]
    for d in range(dim):
        out[at + d] += units.coefficients[offset + BIAS + d]
    return offset


@inlined
def unit_value(units: Units, unit: int, offset: int, predictors: FloatArray, codes: Array) -> float:
    """A unit's log density, given its predictors at the front of `predictors`."""
    dim = units.first[unit + 1] - units.first[unit]
    child = units.scopes.start[unit + 1] - 1
    state = np.int64(codes[units.scopes.site[child]]) ^ units.scopes.stride[child]
    value: float = units.coefficients[offset + 1]
    if units.kind[unit] == GAUSSIAN:
        for d in range(dim):
            value -= 0.5 * predictors[d] ** 2
    elif units.kind[unit] == NOISY_OR:
        value = max(np.log(-np.expm1(-predictors[0])), FORBIDDEN) if state else -predictors[0]
    elif dim == 1:
        odds = predictors[0] if state else -predictors[0]
        value = min(odds, 0.0) - np.log(1.0 + np.exp(-abs(odds)))
    else:
        top = 0.0
        for d in range(dim):
            top = max(top, predictors[d])
        total = np.exp(-top)
        for d in range(dim):
            total += np.exp(predictors[d] - top)
        value = (predictors[state - 1] if state else 0.0) - top - np.log(total)
    return value if units.coefficients[offset] else 0.0


@borrowing_kernel
def factor_values(
    net: SiteNetwork, codes: Array, reals: FloatArray, scratch: FloatArray, out: FloatArray
) -> None:
    """The log value of each table, then of each unit, in one state."""
    tables, units = net.tables, net.units
    for table in range(len(tables.base)):
        out[table] = tables.values[position(tables, table, codes)]
    for unit in range(len(units.base)):
        offset = predict(units, unit, codes, reals, scratch, np.int64(0))
        out[len(tables.base) + unit] = unit_value(units, unit, offset, scratch, codes)


@borrowing_kernel
def count_entries(tables: Tables, draws: Array, share: FloatArray, out: FloatArray) -> None:
    """Add `share[case]` to the entry of each table that each of the (draws, sites) selects."""
    for draw in range(len(draws)):
        codes = draws[draw]
        for table in range(len(tables.base)):
            out[position(tables, table, codes)] += share[tables.case[table]]


def table_extremes(net: SiteNetwork) -> FloatArray:
    """(2, tables): the lowest and the highest log value of each."""
    out, tables = np.empty((2, len(net.tables.base))), net.tables
    _extremes(tables.scopes, net.sizes, tables.base, tables.values, np.zeros(64, np.int64), out)
    return out


@borrowing_kernel
def _extremes(
    scopes: Scopes,
    sizes: IntArray,
    base: IntArray,
    values: FloatArray,
    digits: IntArray,
    out: FloatArray,
) -> None:
    for table in range(len(base)):
        at, low, high = base[table], np.inf, -np.inf
        while at >= 0:
            low, high = min(low, values[at]), max(high, values[at])
            at = advance(scopes, sizes, table, digits, at)
        out[0, table], out[1, table] = low, high
