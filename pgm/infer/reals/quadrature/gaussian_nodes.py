"""A linear-Gaussian factor on a product of grids, without listing the product's points."""

import math
from collections.abc import Sequence
from string import ascii_letters

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.graph.statistics import Moments


def gaussian_logs(
    form: Sequence[FloatArray], sets: IntArray, entries: Sequence[FloatArray]
) -> FloatArray:
    """Log densities, given each set's mean, weights and positive definite covariance.

    `entries` has each regressor and then each entry of the child. They and `sets` broadcast.
    """
    mean, weights, covariance = form
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)) / math.sqrt(2)
    slopes = np.concatenate([-whitening @ weights, whitening], axis=-1)
    offsets = -(whitening @ mean[..., None])[..., 0]
    logs = np.log(np.diagonal(whitening, 0, -2, -1) / math.sqrt(math.pi)).sum(axis=-1)[sets]
    for row in range(mean.shape[-1]):
        terms = (slopes[sets, row, at] * entry for at, entry in enumerate(entries))
        white = sum(sorted(terms, key=np.size), offsets[sets, row])
        logs = np.subtract(logs, np.square(white, out=white), out=white)
    return np.asarray(logs)


def _summed(values: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Over the axes along which `shape` is 1."""
    axes = ascii_letters[: len(shape)]
    kept = "".join(axis for axis, size in zip(axes, shape, strict=True) if size > 1)
    return np.asarray(np.einsum(f"{axes}->{kept}", values)).reshape(shape)


def gaussian_moments(
    count: int, sets: IntArray, entries: Sequence[FloatArray], weights: FloatArray
) -> Moments:
    """EM's statistics for `count` sets, from the `weights` of all points."""

    def by_set(values: FloatArray) -> FloatArray:
        sums = np.bincount(sets.ravel(), _summed(values, sets.shape).ravel(), count)
        return np.asarray(sums, dtype=np.float64)

    shares = [_summed(weights, np.broadcast_shapes(sets.shape, e.shape)) for e in entries]
    total, size = by_set(shares[0]), len(entries)
    found = Moments(total, np.zeros((count, size)), np.zeros((count, size, size)))
    centred = []
    for at, (share, entry) in enumerate(zip(shares, entries, strict=True)):
        found.mean[:, at] = by_set(share * entry) / np.where(total > 0, total, 1.0)
        centred.append(own := entry - found.mean[sets, at])
        for before, other in enumerate(centred):
            both = np.broadcast_shapes(own.shape, other.shape)
            pair = share if both == own.shape else _summed(weights, both)
            products = by_set(_summed(pair * other, own.shape) * own)
            found.scatter[:, at, before] = found.scatter[:, before, at] = products
    return found
