"""Tables from parameters and from other tables, by lists of entries."""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.simd import keep_small


@borrowing_kernel
def take_logs(values: FloatArray, places: IntArray, logs: FloatArray) -> None:
    """`logs[:] = log(values[places])`."""
    keep_small()
    for at in range(len(places)):
        logs[at] = math.log(values[places[at]])


@borrowing_kernel
def add_entries(source: FloatArray, links: IntArray, target: FloatArray) -> None:
    """For each of the (any, 2) `links`, add a column of `source` to one of `target`."""
    keep_small()
    for line in range(len(target)):
        for link in range(len(links)):
            target[line, links[link, 1]] += source[line, links[link, 0]]
