"""Variances that a search has left near zero, where their gradient is lost."""

from collections.abc import Callable, Iterator

import numpy as np

from pgm.arrays import FloatArray
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.transforms import RootTransform

#: A probe multiplies a standard deviation by this, or divides it.
_STRIDE, _MAX_PROBES = 8.0, 100
#: Each block is probed in this many of its smallest entries.
_ENTRIES = 6


def released(
    function: Callable[[FloatArray], float],
    packing: Packing,
    point: FloatArray,
    height: float,
    gradient: FloatArray,
    tol: float,
) -> FloatArray | None:
    """A point that is higher by over `tol`, with other positive parameters, if one is found.

    Each is raised until the function falls, which takes one evaluation if it is well determined.
    One whose gradient has been lost to rounding is lowered as well.
    """
    best, slack = None, max(tol, 1e-11 * abs(height))
    for slot, is_root in _smallest(packing, point):
        for stride in [_STRIDE] if gradient[slot] else [_STRIDE**-2, _STRIDE]:
            probe, before = point.copy(), height
            for _ in range(_MAX_PROBES if stride > 1 else 1):
                probe[slot] = probe[slot] * stride if is_root else probe[slot] + np.log(stride)
                if not (probe[slot] and (value := function(probe)) > height - slack):
                    break
                if value > height + slack:
                    best = point = probe.copy()
                    height = value
            if height > before:
                break
    return best


def _smallest(packing: Packing, point: FloatArray) -> Iterator[tuple[int, bool]]:
    """The coordinates of positive parameters, and whether each is a root or else a logarithm."""
    for key, part in packing.slices.items():
        if packing.model.graph.blocks[key].constraint in ("nonnegative", "covariance"):
            is_root = isinstance(own := packing.transforms[key], RootTransform)
            slots = part.start + np.flatnonzero(own.is_log | is_root)
            order = np.argsort(np.abs(point[slots]) if is_root else point[slots])
            yield from ((slot, is_root) for slot in slots[order[:_ENTRIES]].tolist())
