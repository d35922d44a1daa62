"""Approximate engines add logarithms as they are, so a gross outlier's rounds off the others.

That does no harm where it settles a choice by itself. Where it leaves a tie, they refuse.
"""

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import UnsupportedError

#: Beyond this a logarithm costs those that are added to it their fourth digit.
SWAMPING_LOG = 1e12


def refuse_swamped(logs: FloatArray, cause: str) -> None:
    """Refuse (choices, alternatives) logs if such an outlier leaves any choice open."""
    tops = logs.max(axis=1, keepdims=True)
    rivals = (tops < -SWAMPING_LOG) & (logs > tops * (1 + 1e-12) - 100)
    if (np.count_nonzero(rivals, axis=1) > 1).any():
        raise UnsupportedError(
            f"A gross outlier in {cause} is about as unlikely in several states, and rounding "
            "hides what else tells them apart. If it is a sentinel, such as 999999999, make it a "
            "gap (NaN)."
        )
