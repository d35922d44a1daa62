"""What variational Bayes returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import FloatArray, Seed
from pgm.display import Summarized, Summary
from pgm.errors import UnknownNameError, nearest_names
from pgm.graph.conjugate import Conjugate, State
from pgm.graph.model import Model
from pgm.graph.parameters import Prior
from pgm.learn.bayes.conjugates import Conjugates
from pgm.learn.fit import Fit, hidden_rows

_INTERVAL_DRAWS = 4000


class BlockPosterior(Summarized):
    """The posterior of one block. Every array has the block's shape."""

    def __init__(self, key: str, part: Conjugate, state: State) -> None:
        self._key, self._part, self._state = key, part, state

    @property
    def mean(self) -> FloatArray:
        """Infinite for a covariance that has too few rows and degrees of freedom to have one."""
        return np.array(self._part.moments(self._state, self._key)[0])

    @property
    def sd(self) -> FloatArray:
        """Zero for a frozen entry, and infinite where the tails are too heavy."""
        return np.sqrt(self._part.moments(self._state, self._key)[1])

    @property
    def parameters(self) -> dict[str, FloatArray]:
        """The numbers that define it, named as those of its prior are."""
        return {k: np.array(v) for k, v in self._part.parameters(self._state, self._key).items()}

    def interval(self, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """The lower and upper end of each entry's central credible interval.

        Off a covariance's diagonal, and under `StickBreaking`, they come from 4,000 seeded draws.
        """
        tail = (1 - number_below("level", level, 1.0)) / 2
        ends = np.array([self._part.quantile(self._state, self._key, p) for p in (tail, 1 - tail)])
        if np.isnan(ends).any():
            drawn = np.quantile(self.sample(_INTERVAL_DRAWS, 0), [tail, 1 - tail], axis=0)
            ends = np.where(np.isnan(ends), drawn, ends)
        return ends[0], ends[1]

    def sample(self, n: int = 1, rng: Seed = None) -> FloatArray:
        """(n, *the block's shape) draws."""
        return self._part.draw(self._state, count_of("n", n), generator(rng))[self._key]

    def summary(self) -> Summary:
        mean, sd = self.mean, self.sd
        rows = ((list(at), float(mean[at]), float(sd[at])) for at in np.ndindex(mean.shape))
        return Summary(f"Posterior of {self._key!r}", ("entry", "mean", "sd"), rows)


class _Posteriors(dict[str, BlockPosterior]):
    def __missing__(self, key: str) -> BlockPosterior:
        raise UnknownNameError(
            f"{key!r} has no posterior: it is not a free block with a conjugate prior. See "
            f"`point_estimates`. {nearest_names(str(key), self)}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class VariationalFit(Fit):
    """A `Fit` whose `history` is the lower bound, and whose `log_likelihood` is None.

    Its `model` is at the posterior means. A covariance that has none is the inverse of its expected
    precision there.

    Attributes:
        posterior: By key, for each block with a conjugate prior.
        point_estimates: The keys of the other free blocks. The bound is for these values, and
            includes their log prior.
        priors: By key, with any settings that were learned.
    """

    posterior: Mapping[str, BlockPosterior] = field(default_factory=dict)
    point_estimates: tuple[str, ...] = ()
    priors: Mapping[str, Prior] = field(default_factory=dict)
    _source: Any = None

    @classmethod
    def of(cls, conjugates: Conjugates, fit: Fit) -> Self:
        """From the loop's result, whose model is a state."""
        state = dict(fit.model.parameters)
        own = {item.name: getattr(fit, item.name) for item in fields(fit)}
        own |= {"model": conjugates.means(state), "log_likelihood": None}
        own["kind"] = "estimate" if fit.kind == "estimate" else "lower bound"
        parts = conjugates.by_key.items()
        return cls(
            **own,
            posterior=_Posteriors({key: BlockPosterior(key, part, state) for key, part in parts}),
            point_estimates=tuple(conjugates.points),
            priors=conjugates.priors(state),
            _source=(conjugates, state),
        )

    @property
    def lower_bound(self) -> float:
        """On the log evidence. With complete data and one conjugate prior a factor, it is exact."""
        return float(self.history[-1])

    def sample_model(self, rng: Seed = None) -> Model:
        """A model drawn from the posterior of all blocks together."""
        conjugates, state = self._source
        model: Model = conjugates.drawn(state, generator(rng))
        return model

    def summary(self) -> Summary:
        rows = [
            (f"log evidence ({self.kind})", f"{self.lower_bound:.10g}"),
            *hidden_rows(self.hidden),
            ("restarts", max(len(self.restarts), 1)),
            *(("point estimate", key) for key in self.point_estimates),
            *(("collapsed", phrase) for phrase in self.collapsed),
            *(("posterior", key) for key in self.posterior),
        ]
        title = f"Variational Bayes after {self.n_iter} updates: {self.stop_reason}"
        return Summary(title, (), rows)
