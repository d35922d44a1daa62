"""Tables from parameters and from other tables, by lists of entries."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.simd import address, keep_small

ZEROS = np.empty(0)


@borrowing_kernel
def take_logs(values: FloatArray, places: IntArray, logs: FloatArray) -> None:
    """`logs[:] = log(values[places])`."""
    keep_small()
    for at in range(len(places)):
        logs[at] = math.log(values[places[at]])


@borrowing_kernel
def sum_entries(source: FloatArray, links: IntArray, start: FloatArray, target: FloatArray) -> None:
    """Set each line of `target` to `start`, or to zeros if that is empty. Then, for each of the
    (any, 2) `links`, add a column of `source` to one of `target`.
    """
    keep_small()
    for line in range(len(target)):
        for column in range(target.shape[1]):
            target[line, column] = start[column] if len(start) else 0.0
        for link in range(len(links)):
            target[line, links[link, 1]] += source[line, links[link, 0]]


@borrowing_kernel
def sum_products(
    pairs: FloatArray, matrices: FloatArray, links: IntArray, counts: FloatArray
) -> None:
    """As `sum_entries` from zeros, of each phase's transfer matrix times its adjoints."""
    keep_small()
    size = pairs.shape[1] * pairs.shape[2]
    for phase in range(len(counts)):
        for column in range(counts.shape[1]):
            counts[phase, column] = 0.0
        for link in range(len(links)):
            at = phase * size + links[link, 0]
            counts[phase, links[link, 1]] += (
                address(pairs)[at] * address(matrices)[at + phase * size]
            )
