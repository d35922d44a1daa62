"""What posteriors share: tied and frozen entries, and the settings of priors that broadcast."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from pgm.arrays import FloatArray
from pgm.graph.closed_form import free_entries, tie_numbers, tied_sums
from pgm.graph.parameters import Block

TINY = 1e-300
#: A learned setting stays within this factor of 1, where the bound can still be computed.
_REACH = 1e8
_MINKA_STEPS = 4


class Entries:
    """The entries of a block that are each one unknown. Tied ones have the prior of their first.

    Attributes:
        free: Which are not frozen.
        own: Which of those are the first of their tie.
    """

    def __init__(self, block: Block) -> None:
        self._block, self.free = block, free_entries(block)
        self.own, self._ties = self.free, None
        if block.index is not None:
            self._ties = tie_numbers(block)
            self._firsts = np.unique(self._ties, return_index=True)[1][self._ties]
            self.own = self.free & (self._firsts == np.arange(self.free.size).reshape(block.shape))

    def summed(self, values: FloatArray) -> FloatArray:
        values = values.reshape(self._block.shape)
        return values if self._ties is None else tied_sums(self._ties, values)

    def tied(self, values: ArrayLike) -> FloatArray:
        """Anything that broadcasts to (..., *shape), with each entry taken from its first."""
        whole: FloatArray = np.asarray(values, float) + np.zeros(self._block.shape)
        if self._ties is None:
            return whole
        return whole.reshape(*whole.shape[: whole.ndim - self.free.ndim], -1)[..., self._firsts]

    def filled(self, values: FloatArray) -> FloatArray:
        """With the frozen entries at their values."""
        given: Any = self._block.value
        return values if self._block.frozen is None else np.where(self.free, values, given)


def pooled(values: ArrayLike, like: FloatArray) -> FloatArray:
    """The sums over the entries that share each entry of a setting."""
    own = np.asarray(values, float)
    own = own.sum(axis=tuple(range(own.ndim - like.ndim)))
    return np.asarray(own.sum(axis=tuple(np.flatnonzero(np.equal(like.shape, 1))), keepdims=True))


def ratio(top: ArrayLike, bottom: ArrayLike, old: FloatArray) -> FloatArray:
    """A setting as a ratio of `pooled` sums. One that nothing bears on keeps its value."""
    above, below = pooled(top, old), pooled(bottom, old)
    return np.asarray(np.divide(above, below, out=np.array(old), where=below != 0))


def minka(
    prior: FloatArray,
    total: Callable[[FloatArray], FloatArray],
    counts: FloatArray,
    rows: FloatArray,
    own: Any,
) -> FloatArray:
    """Concentrations under which the counts have more evidence (Minka, 2000).

    Args:
        total: From them to the sum that each entry's row has.
        rows: The counts' sums likewise.
    """
    least = np.minimum(prior, 1 / _REACH)
    for _ in range(_MINKA_STEPS):
        sums = total(prior)
        top, bottom = digamma(prior + counts) - digamma(prior), digamma(sums + rows) - digamma(sums)
        growth = ratio(np.where(own, top, 0), np.where(own, bottom, 0), np.ones(prior.shape))
        prior = np.asarray((prior * growth).clip(least, np.maximum(prior, _REACH)))
    return prior


def peak(slope: Callable[[FloatArray], FloatArray], old: FloatArray, floor: float) -> FloatArray:
    """Where each entry's falling `slope` is zero above `floor`, by bisection."""
    centre, step = np.zeros(old.shape), np.log(_REACH)
    for _ in range(40):
        step /= 2
        centre = centre + step * np.sign(pooled(slope(floor + np.exp(centre)), old))
    return np.where(pooled(slope(old), old) == 0, old, floor + np.exp(centre))


def log_gammas(shapes: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """The logs of standard Gamma draws, which for small shapes would themselves be zero."""
    size = (count, *shapes.shape)
    return np.asarray(
        np.log(rng.standard_gamma(shapes + 1, size)) - rng.standard_exponential(size) / shapes
    )
