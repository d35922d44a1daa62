"""How far chains can be trusted: split R-hat, effective sample size and Monte Carlo error."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import UnsupportedError

#: Batches for each chain: few, so that each outlasts the chain's memory.
BATCHES = 16
MAX_R_HAT, MIN_EFFECTIVE_SIZE = 1.05, 100
#: Half-chains that disagree this much more than their batches predict set the error instead.
_DISAGREEMENT = 3.0


class Diagnosis(NamedTuple):
    """One entry for each quantity."""

    mean: FloatArray
    error: FloatArray
    effective_size: FloatArray
    r_hat: FloatArray


def batch_lengths(sweeps: int) -> list[int]:
    batches = min(BATCHES, sweeps)
    return [(n + 1) * sweeps // batches - n * sweeps // batches for n in range(batches)]


class BatchMeans:
    """Running sums over consecutive batches, in memory that does not grow with the sweeps."""

    def __init__(self, chains: int, quantities: int, sweeps: int) -> None:
        self._batches, self._added = len(batch_lengths(sweeps)), 0
        self._halves = np.zeros((min(self._batches, 2), chains, quantities))
        self._lengths = np.zeros(len(self._halves))
        self._squares = np.zeros(quantities)
        self._origin = np.zeros(quantities)

    def add(self, means: FloatArray, length: int) -> None:
        """Take the (chains, quantities) means of the next `length` sweeps."""
        if not self._added:
            self._origin = means[0].copy()
        centred, half = means - self._origin, 2 * self._added // self._batches
        self._squares += length * np.einsum("cq,cq->q", centred, centred)
        centred *= length
        self._halves[half] += centred
        self._lengths[half] += length
        self._added += 1

    @property
    def draws(self) -> float:
        return float(self._lengths.sum() * self._halves.shape[1])

    @property
    def mean(self) -> FloatArray:
        return np.asarray(self._origin + self._halves.sum(axis=(0, 1)) / self.draws)

    def diagnose(self, variance: FloatArray) -> Diagnosis:
        """`variance` is that of single draws, over all chains together."""
        halves, chains, _ = self._halves.shape
        centre, parts = self.mean - self._origin, halves * chains
        between = np.zeros(len(centre))
        for sums, length in zip(self._halves, self._lengths, strict=True):
            between += ((sums / length - centre) ** 2).sum(axis=0) / parts
        by_batch = (self._squares / self.draws - centre**2).clip(0) / max(
            self._added * chains - 1, 1
        )
        by_half = between / max(parts - 1, 1)
        squared = np.where(by_half > _DISAGREEMENT * by_batch, by_half, by_batch)
        squared = squared if parts > 1 else variance
        within, half_length = (variance - between).clip(0), self.draws / parts
        varies = (variance > 0) & (squared > 1e-24 * variance) & (squared > 1e-30)
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat = np.where(
                varies, np.sqrt(1 + (by_half * parts / within - 1 / half_length).clip(0)), 1
            )
            size = np.where(varies, np.minimum(variance / squared, self.draws), self.draws)
        return Diagnosis(
            self.mean, np.sqrt(squared), size, np.nan_to_num(r_hat, nan=1, posinf=np.inf)
        )


def diagnose(draws: FloatArray) -> Diagnosis:
    """The diagnosis of (chains, draws, quantities) values."""
    chains, sweeps, quantities = draws.shape
    means, lengths = BatchMeans(chains, quantities, sweeps), batch_lengths(sweeps)
    for batch in np.split(draws, np.cumsum(lengths)[:-1], axis=1):
        means.add(batch.mean(axis=1), batch.shape[1])
    return means.diagnose(draws.var(axis=(0, 1)))


def inference_data(draws: Mapping[str, Any]) -> Any:
    """(chains, draws, ...) arrays by name, as ArviZ's `InferenceData`."""
    try:
        import arviz
    except ImportError:
        raise UnsupportedError("This needs ArviZ: pip install arviz") from None
    if int(arviz.__version__.partition(".")[0]) >= 1:
        return arviz.from_dict({"posterior": dict(draws)})
    return arviz.from_dict(posterior=dict(draws))
