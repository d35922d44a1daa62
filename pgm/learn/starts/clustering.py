"""Rough clusters and components of centred features, for EM to start from.

The engine does not depend on scikit-learn, and SciPy's k-means++ is quadratic in the clusters.
"""

import numpy as np

from pgm.arrays import FloatArray, IntArray

_LLOYD_STEPS = 8
#: The careful first start keeps the tightest of several clusterings, within this many operations.
_MAX_TRIES, _MAX_WORK = 4, 200_000
#: Rows are jittered by this share of their spread, so that rounding cannot decide a tie.
_TIE_BREAKING = 1e-4


def cluster_labels(
    features: FloatArray, clusters: int, rng: np.random.Generator, variant: int
) -> IntArray:
    """A label for each row, with no cluster empty if there are rows enough.

    Variants 0 and 1 run k-means. It finds much the same clusters each time, and not always those
    of the best fit, so later variants take rougher methods in turn.
    """
    rows = len(features)
    if not features.any() or rows <= clusters:
        return _at_random(features, clusters, rng)
    sizes = np.abs(features - features[rng.integers(rows)]).max(axis=1)
    features = features + _TIE_BREAKING * np.median(sizes) * rng.standard_normal((rows, 1))
    if variant < 2:
        tries = np.clip(_MAX_WORK // (features.size * clusters), 1, 1 if variant else _MAX_TRIES)
        seeds = (_seeds(features, clusters, rng) for _ in range(tries))
        attempts = (_k_means(features, centres, _LLOYD_STEPS) for centres in seeds)
        labels = min(attempts, key=lambda attempt: attempt[1])[0]
    else:
        methods = (_around_random_rows, _slices, _around_distant_rows, _at_random, _slices)
        labels = methods[(variant - 2) % len(methods)](features, clusters, rng)
    for empty in np.flatnonzero(np.bincount(labels, minlength=clusters) == 0):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[rng.choice(largest, len(largest) // 2, replace=False)] = empty
    return labels


def _at_random(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    return rng.permutation(len(features)) % clusters


def _slices(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    """Slices of random sizes along one feature."""
    column = features[:, rng.integers(features.shape[1])]
    cuts = np.cumsum(rng.dirichlet(np.full(clusters, 2.0)))[:-1] * len(column)
    return np.searchsorted(cuts, np.argsort(np.argsort(column)))


def _around_random_rows(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    return _k_means(features, rng.choice(features, clusters, replace=False), 1)[0]


def _around_distant_rows(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    return _k_means(features, _seeds(features, clusters, rng), 2)[0]


def _seeds(features: FloatArray, clusters: int, rng: np.random.Generator) -> FloatArray:
    """Greedy k-means++: the best of a few rows drawn by their squared distance to earlier seeds."""
    norms = np.einsum("ij,ij->i", features, features)
    chosen, nearest = [], np.full(len(features), np.inf)
    candidates = rng.integers(len(features), size=1)
    for _ in range(clusters):
        distances = norms[candidates, None] + norms - 2 * features[candidates] @ features.T
        distances = np.minimum(distances.clip(0), nearest)
        best = distances.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = distances[best]
        cumulative = np.cumsum(nearest)
        draws = rng.random(2 + int(np.log(clusters))) * cumulative[-1]
        candidates = np.searchsorted(cumulative[:-1], draws)
    return features[chosen]


def _k_means(features: FloatArray, centres: FloatArray, steps: int) -> tuple[IntArray, float]:
    """Labels, and their sum of squares less a constant."""
    labels = np.full(len(features), -1)
    for _ in range(steps):
        previous, scores = labels, features @ (-2 * centres.T)
        scores += (centres**2).sum(axis=1)
        labels = scores.argmin(axis=1)
        if np.array_equal(labels, previous):
            break
        counts = np.bincount(labels, minlength=len(centres))[:, None]
        sums = np.stack(
            [np.bincount(labels, column, len(centres)) for column in features.T], axis=1
        )
        centres = np.where(counts > 0, sums / counts.clip(1), centres)
    return labels, round(float(scores.min(axis=1).mean()), 5)


def principal_components(features: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """(rows, count) scores of unit variance; random ones where the features have too few."""
    scores = rng.standard_normal((len(features), count))
    if features.any():
        left, lengths, right = np.linalg.svd(features, full_matrices=False)
        kept = min(count, int((lengths > 1e-6 * lengths[0]).sum()))
        signs = np.where(right[:kept].sum(axis=1) < 0, -1.0, 1.0)
        scores[:, :kept] = left[:, :kept] * signs * np.sqrt(len(features))
    return scores
