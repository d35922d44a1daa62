"""Which rows are separate cases, and so may be held out from each other."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pgm_models.common.estimator import Floats
from pgm_models.common.supervised import merged_rows

_MOST_DRAWS = 1e15


def fit_versions(estimator: Any, x: Floats, y: Any, weights: Floats, origins: Any) -> None:
    """Fit to rows of which those with one number in `origins` are versions of one case."""
    estimator._origins = origins
    try:
        estimator.fit(x, y, sample_weight=weights)
    finally:
        vars(estimator).pop("_origins", None)


def has_versions(estimator: Any) -> bool:
    """Whether `fit_versions` is giving it several rows for some case."""
    origins = getattr(estimator, "_origins", ())
    return len(np.unique(origins)) < len(origins)


def row_origins(estimator: Any, targets: NDArray[Any], weights: Floats) -> NDArray[np.intp]:
    """Each row's case: as `fit_versions` says, or as `virtual_examples` lays them out."""
    if (given := getattr(estimator, "_origins", None)) is not None:
        return np.asarray(given)
    rows = np.arange(len(weights))
    versions = round(1 / weights[0]) if 1 / len(rows) < weights[0] < 1 else 1
    if len(rows) % versions or (weights != 1 / versions).any():
        return rows
    origins = rows % (len(rows) // versions)
    return origins if (targets == targets[origins]).all() else rows


def row_copies(weights: Floats, origins: NDArray[np.intp]) -> Floats:
    """How many cases each row stands for: its weight, if all weights are counts."""
    return np.asarray(1 / np.bincount(origins)[origins] if (weights % 1).any() else weights)


def _is_repeated(values: NDArray[Any]) -> NDArray[np.bool_]:
    kinds = np.unique(values, axis=0, return_inverse=True)[1].ravel()
    return np.asarray(np.bincount(kinds)[kinds] > 1)


class Cases(NamedTuple):
    """The rows of `distinct_rows`, with the total of their `row_copies`, and origins from 0 up.

    A copy of a held-out row must not stay behind. But where inputs and targets are both categories,
    equal rows are separate `draws`. To hold them all out would leave only the other targets at that
    input, and favour a model that ignores its inputs.
    """

    x: Floats
    targets: NDArray[Any]
    weights: Floats
    copies: Floats
    draws: NDArray[np.int64]
    origins: NDArray[np.intp]

    @classmethod
    def of(cls, x: Floats, targets: NDArray[Any], weights: Floats, origins: Any) -> Self:
        first, (weights, copies, given) = merged_rows(
            x, targets, weights, row_copies(weights, origins), 1 / np.bincount(origins)[origins]
        )
        x, targets = x[first], targets[first]
        # A table of counts lists each row once. Elsewhere a large weight is still one draw.
        draws = (copies if given.max() <= 1 else given).round().clip(1, _MOST_DRAWS)
        if draws.max() > 1:
            draws[~(_is_repeated(x) & _is_repeated(targets))] = 1
        # Numbered as they come, origins do not depend on the order in which rows were given.
        _, leaders, own = np.unique(origins[first], return_index=True, return_inverse=True)
        origins = leaders.argsort().argsort()[own]
        return cls(x, targets, weights, copies, draws.astype(np.int64), origins)

    @property
    def leaders(self) -> NDArray[np.intp]:
        """The first row of each origin."""
        return np.unique(self.origins, return_index=True)[1]

    def dealt(self, folds: NDArray[np.intp], chances: Any, rng: np.random.Generator) -> Floats:
        """(folds, rows) the share of each row in each fold.

        A row goes to that of its origin in `folds`, unless it is several draws, which go by chance.
        """
        shares, split = np.eye(len(chances))[folds[self.origins]], self.draws > 1
        shares[split] = rng.multinomial(self.draws[split], chances) / self.draws[split, None]
        return np.asarray(shares.T)

    def part(self, shares: Floats) -> Self:
        """These shares of the rows."""
        draws = (self.draws * shares).round().astype(np.int64)
        own = self._replace(weights=self.weights * shares, copies=self.copies * shares, draws=draws)
        kept = type(self)(*(np.compress(shares > 0, column, axis=0) for column in own))
        return kept._replace(origins=np.unique(kept.origins, return_inverse=True)[1])
