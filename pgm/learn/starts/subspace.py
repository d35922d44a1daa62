"""A guess at a hidden real state that moves in time, by canonical variates (Larimore, 1990)."""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.learn.starts.clustering import principal_components

#: A window has at most one column for so many rows, since chance alone would correlate more.
_ROWS_PER_COLUMN = 8
#: By variant, the steps in a window for each entry of the state.
_WINDOWS = (2, 4, 1, 8)


def predictive_states(
    features: FloatArray, steps: IntArray, dim: int, variant: int, rng: np.random.Generator
) -> FloatArray:
    """What of each row's past tells most about its future, as columns by falling correlation."""
    rows = len(features)
    width = min(features.shape[1], 2 * dim)
    if width < features.shape[1]:
        features = principal_components(features, width, rng)
    length = min(dim * _WINDOWS[variant % len(_WINDOWS)], rows // (_ROWS_PER_COLUMN * width))
    lags = np.arange(max(length, -(-dim // width)))
    numbers, firsts = np.arange(rows), np.arange(rows) - steps
    lasts = firsts.searchsorted(firsts, "right") - 1
    windows = numbers[:, None] - lags, numbers[:, None] + 1 + lags
    past, future = (
        _basis(features[at.clip(firsts[:, None], lasts[:, None])].reshape(rows, -1))
        for at in windows
    )
    return np.asarray(past @ (past.T @ future))


def _basis(columns: FloatArray) -> FloatArray:
    """Orthonormal columns with the same span, once centred."""
    left, lengths, _ = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)
    return np.asarray(left[:, lengths > 1e-6 * lengths[0]])
