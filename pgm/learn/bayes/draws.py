"""What `pgm.sample_parameters` returns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of
from pgm.arrays import FloatArray, read_only
from pgm.data.encoding import encode
from pgm.display import Summarized, Summary
from pgm.errors import UnknownNameError, nearest_names
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.infer.sampling.diagnostics import Diagnosis, diagnose, inference_data
from pgm.learn.bayes.prediction import Prediction, mixture


class ParameterDraws(Summarized, Mapping[str, FloatArray]):
    """Draws from the posterior: by key, (chains, draws, *the block's shape) for each free block.

    Attributes:
        gradient_steps: The keys of the blocks that are not conjugate, and took Hamiltonian steps.
        divergences: How many of those the integrator could not follow.
    """

    def __init__(
        self,
        start: Model,
        blocks: Mapping[str, FloatArray],
        gradient_steps: tuple[str, ...],
        divergences: int,
    ) -> None:
        self._start, self._blocks = start, {key: read_only(own) for key, own in blocks.items()}
        self._shape = next(iter(blocks.values())).shape[:2]
        self.gradient_steps, self.divergences = gradient_steps, divergences

    def __getitem__(self, key: str) -> FloatArray:
        if key not in self._blocks:
            raise UnknownNameError(f"No free block has the key {key!r}. {nearest_names(key, self)}")
        return self._blocks[key]

    def __contains__(self, key: object) -> bool:
        return key in self._blocks

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    @cached_property
    def _diagnoses(self) -> dict[str, Diagnosis]:
        found = {}
        for key, own in self.items():
            # Ranks, since a posterior need not have a variance.
            flat = own.reshape(-1, own[0, 0].size)
            ranks = [np.sort(column).searchsorted(column) for column in flat.T]
            found[key] = diagnose(np.array(ranks, float).T.reshape(*self._shape, -1))
        return found

    @property
    def r_hat(self) -> dict[str, FloatArray]:
        """By key, each entry's split R-hat of ranks, which nears 1 as the chains agree."""
        return {k: own.r_hat.reshape(self[k].shape[2:]) for k, own in self._diagnoses.items()}

    @property
    def effective_size(self) -> dict[str, FloatArray]:
        """By key, how many independent draws each entry's are worth."""
        found = self._diagnoses.items()
        return {key: own.effective_size.reshape(self[key].shape[2:]) for key, own in found}

    def models(self, n: int | None = None) -> Iterator[Model]:
        """Every draw, chain after chain; or `n` that are evenly spaced."""
        total = self._shape[0] * self._shape[1]
        count = total if n is None else min(count_of("n", n), total)
        for number in np.arange(count) * total // count:
            at = divmod(int(number), self._shape[1])
            yield self._start.with_parameters({key: own[at] for key, own in self.items()})

    def log_likelihoods(
        self, frame: Any, *, lengths: ArrayLike | None = None, n: int | None = 400
    ) -> FloatArray:
        """The log predictive density of each new case or sequence, averaged over `n` draws."""
        data, total, count = encode(self._start.graph, frame, lengths=lengths), np.array(-np.inf), 0
        for model in self.models(n):
            total, count = np.logaddexp(total, JunctionTree(model).log_likelihoods(data)), count + 1
        return np.asarray(total - np.log(count))

    def predict(
        self, frame: Any, variable: str, *, lengths: ArrayLike | None = None, n: int | None = 400
    ) -> Prediction:
        """A variable's mean or state probabilities in each new row, averaged over `n` draws.

        Each case or sequence weighs a draw by how well it explains what that case observes.
        """
        graph = self._start.graph
        data = encode(graph, frame, lengths=lengths)
        is_discrete = isinstance(graph.variables[variable], Discrete)

        def weighted(model: Model) -> tuple[Prediction, FloatArray]:
            engine = JunctionTree(model)
            found = engine.query_sequence(data) if graph.is_slice else engine.query_cases(data)
            own = np.asarray(found[variable]).reshape(data.rows, -1)
            variance = own * (1 - own) if is_discrete else found[variable].variance
            logs = np.repeat(found.log_evidence, np.diff(data.bounds))[:, None]
            return Prediction(own, 0 * own, np.sqrt(variance).reshape(own.shape)), logs

        return mixture(map(weighted, self.models(n)))

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `InferenceData`."""
        return inference_data(self._blocks)

    def summary(self) -> Summary:
        r_hat, sizes = self.r_hat, self.effective_size
        rows = (
            (f"{key}{list(at)}", *map(float, (own.mean(), own.std(), r_hat[key][at])), size)
            for key, block in self.items()
            for at in np.ndindex(block.shape[2:])
            for own, size in [(block[(..., *at)], int(sizes[key][at]))]
        )
        title = "{} chains of {} draws".format(*self._shape)
        return Summary(title, ("entry", "mean", "sd", "R-hat", "effective size"), rows)
