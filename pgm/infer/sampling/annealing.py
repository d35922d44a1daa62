"""Annealed importance sampling (Neal, 2001)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator
from pgm.arrays import FloatArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import Evidence
from pgm.display import Summarized, Summary
from pgm.errors import ConvergenceWarning, UnsupportedError, warn
from pgm.graph.model import Model
from pgm.infer import approximate
from pgm.infer.normalization import has_potentials, inputs_alone, uniform_log_z
from pgm.infer.sampling.chains import Chains
from pgm.infer.sampling.metropolis import log_case_weights
from pgm.infer.sampling.starts import make_possible
from pgm.kernels.sites import table_extremes
from pgm.plan.approximate.grounding import Grounding
from pgm.threads import thread_count

#: On the way, a zero counts as this much below the least log value; at the end it is zero again.
_SOFTENED_ZERO = 20.0
_WIDEST = 256
_ENERGIES_AT_ONCE = 1 << 21
#: Fewer effective runs than this share of them, and the error cannot be trusted.
_LEAST_EFFECTIVE_SHARE = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Summarized):
    """An estimate of a log, and its standard error. Each is an array if there are several cases.

    Attributes:
        effective_runs: The number of equally weighted runs that would be as accurate.
    """

    value: Any
    error: Any
    effective_runs: Any
    exact = False

    def __float__(self) -> float:
        return float(np.sum(self.value))

    def summary(self) -> Summary:
        rows = zip(*np.atleast_1d(self.value, self.error, self.effective_runs), strict=True)
        title = "Approximate log evidence (annealed importance sampling)"
        return Summary(title, ["estimate", "standard error", "effective runs"], rows)


class AnnealedImportance:
    """Estimates log P(e), or log Z, by cooling chains from the uniform distribution.

    The estimate of P(e) is unbiased, so that of its log runs low, by about half its squared error.
    Hidden variables must be discrete.

    Args:
        runs: The number of chains.
        steps: The number of temperatures, with one Gibbs sweep at each.
        n_jobs: Threads for the chains.
    """

    def __init__(
        self,
        model: Model,
        runs: int = 64,
        steps: int = 1000,
        rng: Seed = None,
        *,
        n_jobs: int | None = 1,
    ) -> None:
        self.model = approximate.checked_model(model)
        self.runs, self.steps = count_of("runs", runs, 2), count_of("steps", steps)
        self._rng, self._threads = rng, thread_count(n_jobs)

    def log_evidence(self, evidence: Evidence | None = None) -> Estimate:
        """The estimate for one case. It warns if a few runs carry nearly all the weight."""
        found = self._estimate(approximate.one_case(self.model.graph, evidence))
        return Estimate(*(float(v[0]) for v in (found.value, found.error, found.effective_runs)))

    def log_likelihoods(self, frame: Any, lengths: ArrayLike | None = None) -> Estimate:
        """The estimate of log P(e | inputs) for each case or sequence.

        With potentials, cases that have the same inputs share the error of their log Z.
        """
        graph, data = self.model.graph, self._encoded(frame, lengths)
        clamped = self._estimate(data)
        if not has_potentials(graph):
            return replace(clamped, value=clamped.value - uniform_log_z(graph, data))
        inputs, positions = inputs_alone(graph, data)
        free = self._estimate(inputs)
        return Estimate(
            clamped.value - free.value[positions],
            np.hypot(clamped.error, free.error[positions]),
            np.minimum(clamped.effective_runs, free.effective_runs[positions]),
        )

    def log_evidences(self, frame: Any, lengths: ArrayLike | None = None) -> Estimate:
        """The estimate of log Z given each case or sequence."""
        return self._estimate(self._encoded(frame, lengths))

    def _encoded(self, frame: Any, lengths: ArrayLike | None) -> Data:
        graph = self.model.graph
        if graph.is_slice or lengths is not None:
            return approximate.sequences(graph, frame, lengths)
        return approximate.many_cases(graph, frame)

    def _estimate(self, data: Data) -> Estimate:
        grounding = Grounding(self.model.graph, data, _WIDEST, "drop")
        rng = generator(self._rng)
        found = anneal(grounding, self.model, self.runs, self.steps, rng, self._threads)
        if found.effective_runs.min() < _LEAST_EFFECTIVE_SHARE * self.runs:
            warn(
                f"Only {found.effective_runs.min():.1f} of {self.runs} annealing runs count, so "
                "the estimate may be too low by more than its error. Raise `steps`.",
                ConvergenceWarning,
            )
        return found


def anneal(
    grounding: Grounding,
    model: Model,
    runs: int,
    steps: int,
    rng: np.random.Generator,
    threads: int = 1,
) -> Estimate:
    """The estimate for each case of a grounding that drops barren factors."""
    sites, free = grounding.sites, np.flatnonzero(grounding.free)
    grounding.refuse(grounding.opaque, "Annealing", "it is no table and has no linear predictor")
    for site in free[sites.sizes[free] == 0][:1]:
        raise UnsupportedError(
            f"Annealing needs discrete hidden variables, unlike {sites.label(site)}. Use "
            "pgm.JunctionTree, or the lower bound of pgm.MeanField."
        )
    net = grounding.bind(model)
    grounding.check_findings(net)
    make_possible(grounding, net, table_extremes(net)[0], grounding.free, sites.codes[None].copy())
    values = net.tables.values
    floor = values.min(initial=0, where=values > -np.inf) - _SOFTENED_ZERO
    soft = net._replace(tables=net.tables._replace(values=np.maximum(values, floor)))
    chains = Chains(grounding, model, runs, rng, threads=threads, net=soft)
    chains.codes[:, free] = rng.integers(sites.sizes[free], size=(runs, len(free)))
    log_weights = _log_weights(chains, steps)
    log_weights += np.bincount(sites.case_of(free), np.log(sites.sizes[free]), grounding.cases)
    log_weights[
        log_case_weights(grounding, model, net, chains.codes, chains.reals) == -np.inf
    ] = -np.inf
    top = log_weights.max(axis=0)
    if np.isinf(top).any():
        raise UnsupportedError(
            "No annealing run ended in a possible state. Raise `steps`, or use pgm.JunctionTree."
        )
    weights = np.exp(log_weights - top)
    mean = weights.mean(axis=0)
    error = weights.std(axis=0, ddof=1) / mean / np.sqrt(runs)
    return Estimate(top + np.log(mean), error, runs * mean**2 / (weights**2).mean(axis=0))


def _log_weights(chains: Chains, steps: int) -> FloatArray:
    """(runs, cases) sums of each step in beta times the log weight that it meets."""
    # Small steps at first, where large energies still vary freely.
    betas = np.linspace(0, 1, steps + 1) ** 2
    runs, cases = len(chains.codes), chains.grounding.cases
    total, step = np.zeros((runs, cases)), max(1, _ENERGIES_AT_ONCE // (runs * cases))
    for first in range(0, steps, step):
        part = betas[first : first + step + 1]
        energies = np.zeros((runs, len(part) - 1, cases))
        chains.run(part[1:], energies=energies)
        total += np.diff(part) @ energies
    return total
