"""Answers for each step: plain arrays, which `to_pandas` puts under the series' dates."""

from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

import pgm
from pgm_models.common.estimator import Floats


class Moments(tuple[Floats, Floats]):
    """The (steps, entries) means and (steps, entries, entries) covariances."""

    _marginal: Any

    @classmethod
    def of(cls, marginal: Any) -> Self:
        found = cls((marginal.mean, marginal.covariance))
        found._marginal = marginal
        return found

    def to_pandas(self, level: float = 0.95) -> Any:
        """`mean`, `sd`, `lower` and `upper`, under each entry's name if there are several."""
        return self._marginal.to_pandas(level)


class _Arrays(NamedTuple):
    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats


class Band(_Arrays):
    """For each step: a `mean`, its `sd`, and the ends `lower` and `upper` of a central interval."""

    _marginal: Any
    _coverage: float

    @classmethod
    def of(cls, marginal: Any, coverage: float) -> Self:
        if not (isinstance(coverage, float) and 0 < coverage < 1):
            raise pgm.DataError(f"`coverage` is a probability such as 0.95, not {coverage!r}.")
        mean, sd = np.ravel(marginal.mean), np.sqrt(np.ravel(marginal.covariance))
        reach = NormalDist().inv_cdf((1 + coverage) / 2) * sd
        found = cls(mean, sd, mean - reach, mean + reach)
        found._marginal, found._coverage = marginal, coverage
        return found

    def to_pandas(self) -> Any:
        """The four as columns."""
        return self._marginal.to_pandas(self._coverage)
