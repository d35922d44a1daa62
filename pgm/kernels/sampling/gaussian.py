"""Sets of real sites, integrated out or drawn together, by sparse QR (George and Heath, 1980).

The whitened residuals of a region's units are rotated into a triangle R, with R'R the precision of
its sites. No precision is ever formed, so a tight unit does not swamp a vague one.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.sites import SiteNetwork, Units, predict


class Regions(NamedTuple):
    """Region r has the columns `first[r]:first[r + 1]`, one for each `site`, in elimination order.

    Row c of its triangle has the columns `pattern[low[c]:high[c]]`, counted from the region's first
    and beginning with c, and its values start at `offset[c]`. `unit` and `switch` list, between
    their own bounds, the region's units and the discrete sites that move with it: `turns[r]` of
    them in one sweep.
    """

    first: IntArray
    site: IntArray
    low: IntArray
    high: IntArray
    offset: IntArray
    pattern: IntArray
    unit_start: IntArray
    unit: IntArray
    switch_start: IntArray
    switch: IntArray
    turns: IntArray


class Triangle(NamedTuple):
    """Working space. Between calls `column`, by site, is -1 and `row`, by column, is 0."""

    column: IntArray
    values: FloatArray
    right: FloatArray
    row: FloatArray
    residuals: FloatArray


def triangle_for(regions: Regions, net: SiteNetwork) -> Triangle:
    columns = np.diff(regions.first).max(initial=0)
    return Triangle(
        column=np.full(len(net.sizes), -1),
        values=np.empty((regions.offset + regions.high - regions.low).max(initial=0)),
        right=np.empty(columns),
        row=np.zeros(columns),
        residuals=np.empty(np.diff(net.units.first).max(initial=1)),
    )


@subroutine
def _rotate(regions: Regions, first: int, column: int, right: float, triangle: Triangle) -> float:
    """Absorb `triangle.row`, which begins at `column`; returns what is left of its right side."""
    row, values, end = triangle.row, triangle.values, len(triangle.row)
    while column < end:
        at, low = regions.offset[first + column], regions.low[first + column]
        radius = np.sqrt(values[at] * values[at] + row[column] * row[column])
        cosine, sine = (values[at] / radius, row[column] / radius) if radius else (1.0, 0.0)
        values[at], row[column] = radius, 0.0
        above = triangle.right[column]
        triangle.right[column] = cosine * above + sine * right
        right = cosine * right - sine * above
        following = end
        for k in range(1, regions.high[first + column] - low):
            other = regions.pattern[low + k]
            above, below = values[at + k], row[other]
            values[at + k], row[other] = (
                cosine * above + sine * below,
                cosine * below - sine * above,
            )
            if other < following and row[other] != 0.0:
                following = other
        column = following
    return right


@subroutine
def log_integral(
    units: Units,
    regions: Regions,
    region: int,
    codes: Array,
    reals: FloatArray,
    beta: float,
    triangle: Triangle,
) -> float:
    """The log of the integral of a region's units to the power `beta`, over `beta`.

    It is short of a term that only `beta` changes. The triangle is left for the step from `reals`.
    """
    scopes, first, end = units.scopes, regions.first[region], regions.first[region + 1]
    for column in range(first, end):
        triangle.column[regions.site[column]] = column - first
        triangle.right[column - first] = 0.0
        for k in range(regions.high[column] - regions.low[column]):
            triangle.values[regions.offset[column] + k] = 0.0
    total = 0.0
    for number in range(regions.unit_start[region], regions.unit_start[region + 1]):
        unit = regions.unit[number]
        offset = predict(units, unit, codes, reals, triangle.residuals, np.int64(0))
        total += units.coefficients[offset + 1]
        for d in range(units.first[unit + 1] - units.first[unit]):
            leading = len(triangle.row)
            for entry in range(scopes.start[unit], scopes.start[unit + 1]):
                column = triangle.column[scopes.site[entry]]
                if column >= 0:
                    triangle.row[column] += units.coefficients[offset + scopes.stride[entry] + d]
                    leading = min(leading, column)
            left = _rotate(regions, first, leading, -triangle.residuals[d], triangle)
            total -= 0.5 * left * left
    for column in range(first, end):
        triangle.column[regions.site[column]] = -1
        total += (
            0.5 * np.log(2.0 * np.pi) - np.log(triangle.values[regions.offset[column]])
        ) / beta
    return total


@borrowing_kernel
def collapse(
    units: Units,
    sizes: IntArray,
    regions: Regions,
    count: int,
    codes: Array,
    reals: FloatArray,
    beta: float,
    triangle: Triangle,
    out: FloatArray,
) -> None:
    """List `log_integral` over the joint states of the switches of the first `count` regions.

    The switches must be at their first states in `codes`, and are left there.
    """
    at = 0
    for region in range(count):
        low = axis = regions.switch_start[region]
        while axis >= low:
            out[at] = log_integral(units, regions, region, codes, reals, beta, triangle)
            at, axis = at + 1, regions.switch_start[region + 1] - 1
            while axis >= low and codes[regions.switch[axis]] == sizes[regions.switch[axis]] - 1:
                codes[regions.switch[axis]] = 0
                axis -= 1
            if axis >= low:
                codes[regions.switch[axis]] += 1
