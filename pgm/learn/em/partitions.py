"""A partition of the data, and what EM asks of it wherever it is kept."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.data.columns import named_columns
from pgm.data.encoded import Data
from pgm.data.encoding import encode
from pgm.data.sequences import sequence_lengths
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations, Rows, Statistics
from pgm.infer.normalization import case_weights, has_potentials, uniform_log_z
from pgm.learn.counting import ever_observed, observations
from pgm.learn.em.fingerprint import data_digest
from pgm.learn.gradient.likelihood import Likelihood
from pgm.learn.gradient.weighted_rows import WeightedRows
from pgm.learn.starts.subsample import sampled
from pgm.lower.plates import on_plates
from pgm.plan.budget import Budget

EStep: TypeAlias = Callable[[Model], Expectations]
Prepare: TypeAlias = Callable[[Graph, Data], EStep]
Values: TypeAlias = Mapping[str, FloatArray]


class Shared(NamedTuple):
    """The label of a group of rows."""

    per: tuple[str, ...]
    label: Any


class Size(NamedTuple):
    """What a partition holds.

    Attributes:
        rows: How many have weight.
        row_weight: Their total weight.
        weight: The same, with a plate's members counted as rows.
        log_z: What an E-step's log-likelihood overcounts, for variables that have no conditional.
        labels: Those of its sequences or groups.
        seen: (variables,) which are ever observed.
    """

    rows: int
    row_weight: float
    weight: float
    log_z: float
    labels: tuple[Any, ...]
    seen: BoolArray


class Partition:
    """Encoded cases or whole sequences, with their E-step planned on first use."""

    def __init__(
        self, graph: Graph, data: Data, prepare: Prepare, labels: tuple[Any, ...] = ()
    ) -> None:
        self.graph, self.data, self.prepare, self.labels = graph, data, prepare, labels
        self._kept: tuple[Values, Mapping[int, Statistics]] | None = None

    def __reduce__(self) -> Any:
        return Partition, (self.graph, self.data, self.prepare, self.labels)

    def __sizeof__(self) -> int:
        """Dask moves work to the data only if it knows that they are large."""
        arrays = [self.data.codes, *self.data.values.values(), *self.data.likelihoods.values()]
        return sum(array.nbytes for array in arrays)

    @cached_property
    def e_step(self) -> EStep:
        if not self.data.rows:
            return lambda model: Expectations(0.0, {})
        return on_plates(self.prepare, self.graph, self.data)

    def size(self) -> Size:
        weights = np.ones(self.data.rows) if self.data.weights is None else self.data.weights
        rows, total = (
            int(np.count_nonzero(weights)),
            float(weights @ observations(self.graph, self.data)),
        )
        log_z = 0.0
        if not has_potentials(self.graph):
            log_z = float(case_weights(self.data) @ uniform_log_z(self.graph, self.data))
        return Size(rows, float(weights.sum()), total, log_z, self.labels, ever_observed(self.data))

    def digest(self) -> int:
        return data_digest(self.data)

    def log_likelihood(self, values: Values, budget: Budget) -> float:
        """The exact one, whatever the E-step is."""
        if not self.data.rows:
            return 0.0
        exact = Likelihood(self.graph, (self.data,), max_memory=budget, exact=True)
        return float(exact.weights @ exact.by_case(Model(self.graph, values)))

    def sample(self, first: int, total: int) -> Data:
        return sampled(self.graph, self.data, first, total)

    def summary(self, values: Values, sent: Collection[int], kept: Collection[int]) -> Expectations:
        """An E-step, with the statistics of the factors `sent`, as small as they can be.

        Those of the factors `kept` stay here, for `ask_rows`.
        """
        full = self.e_step(Model(self.graph, values))
        self._kept = values, {n: own for n, own in full.statistics.items() if n in kept}
        small = {n: self._condensed(n, own) for n, own in full.statistics.items() if n in sent}
        return replace(full, statistics=small)

    def _condensed(self, number: int, statistics: Statistics) -> Statistics:
        factor = self.graph.factors[number]
        if isinstance(statistics, Rows):
            return factor.family.condensed(factor, statistics)
        return statistics

    def ask_rows(self, method: str, factors: Collection[int], posterior: Values, at: Values) -> Any:
        """A method of the factors' weighted rows, from the E-step under `posterior`."""
        kept = self._kept
        if kept and all(np.array_equal(kept[0][key], value) for key, value in posterior.items()):
            statistics = kept[1]
        else:
            statistics = self.e_step(Model(self.graph, posterior)).statistics
        answer = getattr(WeightedRows(self.graph, statistics, factors), method)(
            Model(self.graph, at)
        )
        return list(answer) if method == "fishers" else answer


@dataclass(frozen=True)
class Reader:
    """Turns a frame into a partition. `lengths` and `weights` may each name a column."""

    graph: Graph
    prepare: Prepare
    lengths: Any
    weights: Any

    def __call__(self, frame: Any) -> Partition:
        data, labels = encode(self.graph, frame, lengths=self.lengths, weights=self.weights), []
        if isinstance(self.lengths, str):
            labels = sequence_lengths(self.lengths, named_columns(frame)[0][self.lengths])[1]
        if groups := data.groups:
            labels = [Shared(per, name) for per in groups.labels for name in groups.names(per)]
        return Partition(self.graph, data, self.prepare, tuple(labels))
