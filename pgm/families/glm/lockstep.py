"""Newton's method on many small regressions at once, where a call costs more than its sums."""

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.families.glm.outputs import Output

_MAX_STEPS, _TOL = 8, 1e-14
#: A scaled curvature below this is left to the careful solver.
_LEAST_CURVATURE = 1e-6


def newton_steps(
    output: Output, start: FloatArray, targets: FloatArray, x: FloatArray, weights: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """(sets, 1 + width) coefficients, and which of them full steps took to a clear maximum.

    `targets` and `weights` are (sets, rows), and `x` is (sets, rows, width).
    """
    design = np.concatenate([np.ones((*weights.shape, 1)), x], axis=2)
    weights = weights / weights.sum(axis=1, keepdims=True)
    found, last, unit = start.copy(), np.full(len(x), -np.inf), np.eye(design.shape[2])
    is_done, is_sound = np.zeros(len(x), dtype=bool), np.ones(len(x), dtype=bool)
    for _ in range(_MAX_STEPS):
        predictor = (design @ found[..., None]).reshape(-1, 1)
        parts = *output.fit(predictor, targets.reshape(-1, 1)), output.information(predictor)
        fit, score, bend = (part.reshape(weights.shape) * weights for part in parts)
        height, information = fit.sum(axis=1), design.mT @ (design * bend[..., None])
        scale = np.sqrt(np.diagonal(information, axis1=1, axis2=2))[..., None]
        scaled = information / scale / scale.mT
        is_sound &= np.isfinite(scaled).all(axis=(1, 2)) & (scale[:, 0, 0] ** 2 > _LEAST_CURVATURE)
        is_sound &= height >= last - _TOL * (1 + np.abs(height))
        values, vectors = np.linalg.eigh(np.where(is_sound[:, None, None], scaled, unit))
        is_sound &= values[:, 0] > _LEAST_CURVATURE
        root = vectors / np.sqrt(values)[:, None] / scale
        pull = score[:, None] @ design @ root
        moves, last = is_sound & ~is_done, height
        found[moves] += (pull @ root.mT)[moves, 0]
        is_done |= (pull**2).sum(axis=(1, 2)) <= _TOL * (1 + np.abs(height))
        if (is_done | ~is_sound).all():
            break
    return found, is_done & is_sound
