"""The most likely covariances for given residuals: above a floor, and with a given pattern."""

import numpy as np

from pgm.arrays import FloatArray, IntArray

#: The least ratio of two eigenvalues, in units of the floor, that survives rounding.
_CONDITION = 1e-14
_MAX_STEPS = 100
_MAX_HALVINGS = 40


def is_positive_definite(matrices: FloatArray) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def _units(floors: FloatArray) -> FloatArray:
    root = np.sqrt(floors)
    return root[..., :, None] * root[..., None, :]


def floor_multiples(matrices: FloatArray, floors: FloatArray) -> FloatArray:
    """(sets, dim): eigenvalues in units of the (sets, dim) positive floors, rising."""
    return np.asarray(np.linalg.eigvalsh(matrices / _units(floors)), dtype=np.float64)


def _attainable(old: FloatArray, floors: FloatArray) -> FloatArray:
    """(sets, 1): the share of the floors that `old` meets. More could cost likelihood."""
    lowest = floor_multiples(old, floors)[:, :1]
    return np.where(lowest > 0.999, 1.0, lowest.clip(0))


def floored(sample: FloatArray, old: FloatArray, floors: FloatArray) -> FloatArray:
    """The most likely (sets, dim, dim) covariances that exceed diag(floors), for these samples.

    Floors of zero only keep them positive semi-definite.
    """
    sample, identity = (sample + sample.mT) / 2, np.eye(sample.shape[-1])
    diagonal = np.diagonal(sample, axis1=1, axis2=2)
    if is_positive_definite(sample - (floors + _CONDITION * diagonal)[:, None] * identity):
        return sample
    bounded = (floors > 0).all(axis=1, keepdims=True)
    floors = np.where(bounded, floors, np.where(diagonal > 0, diagonal, 1.0))
    scaled = sample / _units(floors)
    vectors = np.linalg.eigh(scaled)[1]
    # Measured afresh, the small eigenvalues do not carry the rounding error of the large ones.
    values = (vectors * (scaled @ vectors)).sum(axis=1)
    least = bounded * np.maximum(_attainable(old, floors), _CONDITION * values[:, -1:])
    raised = (vectors * (least - values).clip(0)[:, None]) @ vectors.mT
    result = sample + (raised + raised.mT) / 2 * _units(floors)
    # Rounding can leave a variance that is really zero just below it.
    absent = np.diagonal(result, axis1=1, axis2=2) <= np.where(bounded, 0, _CONDITION * floors)
    return np.where(absent[:, :, None] | absent[:, None, :], 0.0, result)


def patterned(
    sample: FloatArray, rows: FloatArray, old: FloatArray, ties: IntArray, floors: FloatArray
) -> FloatArray:
    """More likely covariances than `old`, in which equal `ties` are equal and -1 is fixed.

    `sample` is (sets, dim, dim), from (sets,) `rows` of data. The pattern is linear, so Fisher
    scoring is a weighted regression of the samples on it. A step is halved until it is an ascent.
    """
    identity = np.eye(old.shape[-1])
    basis = (ties == np.unique(ties[ties >= 0])[:, None, None, None]).astype(np.float64)
    # An entry with no noise takes no part.
    noisy = np.diagonal(old, axis1=1, axis2=2) > 0
    active = noisy[:, :, None] & noisy[:, None, :]
    value, sample, basis = (
        np.where(active, old, identity),
        np.where(active, sample, identity),
        basis * active,
    )
    if not is_positive_definite(value):
        return old
    limit = np.where(noisy, floors, 0.0)[:, None] * identity
    if not is_positive_definite(value - limit):
        limit = 0 * limit

    def cost(candidate: FloatArray) -> float:
        if not is_positive_definite(candidate - limit):
            return np.inf
        misfit = np.trace(np.linalg.solve(candidate, sample), axis1=1, axis2=2)
        return float(rows @ (np.linalg.slogdet(candidate)[1] + misfit))

    for _ in range(_MAX_STEPS):
        white = np.linalg.inv(np.linalg.cholesky(value)) * rows[:, None, None] ** 0.25
        design = (white @ basis @ white.mT).reshape(len(basis), -1).T
        norms = np.linalg.norm(design, axis=0).clip(np.finfo(np.float64).tiny)
        change = np.linalg.lstsq(design / norms, (white @ (sample - value) @ white.mT).ravel())[0]
        step, before = np.tensordot(change / norms, basis, 1), cost(value)
        for _ in range(_MAX_HALVINGS):
            if (after := cost(value + step)) <= before:
                break
            step /= 2
        else:
            break
        value = value + step
        if before - after < 1e-14 * rows.sum():
            break
    return np.where(active, value, old)
