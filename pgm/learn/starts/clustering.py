"""Rough clusters and components of centred features, for EM to start from.

The engine does not depend on scikit-learn, and SciPy's k-means++ is quadratic in the clusters.
"""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray

_LLOYD_STEPS = 8
_STRETCHES_PER_STATE = 4
#: The careful first start keeps the tightest of several clusterings, within this many operations.
_MAX_TRIES, _MAX_WORK = 4, 200_000
#: Rows are jittered by this share of their spread, so that rounding cannot decide a tie.
_TIE_BREAKING = 1e-4


def cluster_labels(
    features: FloatArray, clusters: int, rng: np.random.Generator, variant: int, timed: bool = False
) -> IntArray:
    """A label for each row, with no cluster empty if there are rows enough.

    Variant 0 runs k-means. It finds much the same clusters each time, and not always those of the
    best fit, so later variants take other methods in turn. If `timed`, the rows are steps.
    """
    rows = len(features)
    if not features.any() or rows <= clusters or clusters == 1:
        return _at_random(features, clusters, rng)
    sizes = np.abs(features - features[rng.integers(rows)]).max(axis=1)
    features = features + _TIE_BREAKING * median(sizes) * rng.standard_normal((rows, 1))
    if variant:
        methods = _FOR_STEPS if timed else _FOR_CASES
        labels = methods[(variant - 1) % len(methods)](features, clusters, rng)
    else:
        tries = min(max(_MAX_WORK // (features.size * clusters), 1), _MAX_TRIES)
        seeds = (_seeds(features, clusters, rng) for _ in range(tries))
        attempts = (_k_means(features, centres, _LLOYD_STEPS) for centres in seeds)
        labels = min(attempts, key=lambda attempt: attempt[1])[0]
    for empty in np.flatnonzero(np.bincount(labels, minlength=clusters) == 0):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[rng.choice(largest, len(largest) // 2, replace=False)] = empty
    return labels


def median(values: FloatArray) -> float:
    """That of a vector with no gaps, without the overhead of NumPy's."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def moving_average(values: FloatArray, steps: int) -> FloatArray:
    """Of an odd number of steps around each, or of as many of them as there are."""
    at = np.arange(len(values))
    first, end = np.maximum(at - steps // 2, 0), np.minimum(at + steps // 2 + 1, len(values))
    sums = np.cumsum(np.vstack([np.zeros(values.shape[1]), values]), axis=0)
    return np.asarray((sums[end] - sums[first]) / (end - first)[:, None])


def _window(rows: int, rng: np.random.Generator) -> int:
    return 2 * int(np.exp(rng.uniform(0.7, np.log(np.clip(rows / 12, 3, 16))))) + 1


def _by_means(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    return _k_means(features, _seeds(features, clusters, rng), _LLOYD_STEPS)[0]


def _by_spread(
    features: FloatArray, clusters: int, rng: np.random.Generator, window: int = 1
) -> IntArray:
    """Fewer clusters, of which some are split into their near rows and their far ones."""
    centres = int(rng.integers((clusters + 1) // 2, clusters)) if rng.random() < 0.7 else 1
    labels = _by_means(features, centres, rng) if centres > 1 else np.zeros(len(features), int)
    for new in range(centres, clusters):
        own = np.flatnonzero(labels == labels[rng.integers(len(labels))])
        distances = np.abs(features[own] - np.median(features[own], axis=0)).sum(axis=1)
        distances = moving_average(distances[:, None], window)[:, 0]
        labels[own[np.argsort(distances)[int(rng.uniform(0.4, 0.8) * len(own)) :]]] = new
    return labels


def _by_lasting_spread(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    return _by_spread(features, clusters, rng, _window(len(features), rng))


def _by_persistence(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    """Steps are alike if their neighbours fall in the same small clusters as often."""
    fine = min(2 * clusters + 1, len(features))
    cells = np.eye(fine)[_around_distant_rows(features, fine, rng)]
    shares = moving_average(cells, _window(len(features), rng))
    return _by_means(shares - shares.mean(axis=0), clusters, rng)


def _in_stretches(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    """Regimes that differ in their dynamics, not their level, show in stretches of time."""
    stretches = rng.permutation(_STRETCHES_PER_STATE * clusters) % clusters
    return stretches[np.arange(len(features)) * len(stretches) // len(features)]


def _merged(features: FloatArray, clusters: int, rng: np.random.Generator) -> IntArray:
    """Small clusters, joined by their closest pairs: this follows long or unequal groups."""
    fine = min(3 * clusters, len(features))
    labels = np.unique(_around_distant_rows(features, fine, rng), return_inverse=True)[1]
    members = np.eye(labels.max() + 1)[labels]
    centres = members.T @ features / members.sum(axis=0)[:, None]
    gaps, groups = ((centres[:, None] - centres) ** 2).sum(axis=2), np.arange(len(centres))
    for _ in range(len(centres) - clusters):
        pair = divmod(int(np.where(groups[:, None] == groups, np.inf, gaps).argmin()), len(gaps))
        groups[groups == groups[pair[0]]] = groups[pair[1]]
    return np.asarray(np.unique(groups, return_inverse=True)[1][labels])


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
        distances = norms[candidates, None] + norms - (2 * features[candidates]).dot(features.T)
        distances = np.minimum(np.maximum(distances, 0.0), nearest)
        best = distances.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = distances[best]
        cumulative = nearest.cumsum()
        draws = rng.random(2 + int(math.log(clusters))) * cumulative[-1]
        candidates = cumulative[:-1].searchsorted(draws)
    return features[chosen]


def _k_means(features: FloatArray, centres: FloatArray, steps: int) -> tuple[IntArray, float]:
    """Labels, and their sum of squares less a constant."""
    labels, clusters = np.full(len(features), -1), len(centres)
    columns, sums = np.ascontiguousarray(features.T), np.empty(centres.shape)
    for _ in range(steps):
        previous, scores = labels, features.dot(-2 * centres.T)
        scores += (centres**2).sum(axis=1)
        labels = scores.argmin(axis=1)
        if not np.count_nonzero(labels != previous):
            break
        counts = np.bincount(labels, None, clusters)[:, None]
        for at, column in enumerate(columns):
            sums[:, at] = np.bincount(labels, column, clusters)
        centres = np.divide(sums, counts, out=centres.copy(), where=counts > 0)
    return labels, round(float(scores[np.arange(len(labels)), labels].sum()) / len(labels), 5)


_FOR_CASES = (
    _by_spread, _around_random_rows, _slices, _by_means, _merged, _around_distant_rows, _at_random,
    _slices, _around_random_rows,
)  # fmt: skip
_FOR_STEPS = (
    _by_lasting_spread, _by_persistence, _in_stretches, _around_random_rows, _by_persistence,
    _slices, _by_spread, _by_means, _at_random, _merged, _around_distant_rows,
)  # fmt: skip


def principal_components(features: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """(rows, count) scores of unit variance; random ones where the features have too few."""
    scores = rng.standard_normal((len(features), count))
    if features.any():
        left, lengths, right = np.linalg.svd(features, full_matrices=False)
        kept = min(count, int((lengths > 1e-6 * lengths[0]).sum()))
        signs = np.where(right[:kept].sum(axis=1) < 0, -1.0, 1.0)
        scores[:, :kept] = left[:, :kept] * signs * np.sqrt(len(features))
    return scores
