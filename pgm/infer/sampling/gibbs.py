"""Gibbs sampling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import FloatArray, IntArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import Evidence, checked_evidence, encode, encode_evidence
from pgm.errors import DataError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations, Statistics, pooled
from pgm.infer import approximate
from pgm.infer.approximate import EStep, Layout
from pgm.infer.frames import keeps_rows
from pgm.infer.grouped import on_table
from pgm.infer.imputation import Imputer
from pgm.infer.sampling.chains import Chains
from pgm.infer.sampling.metropolis import has_barren_parent
from pgm.infer.sampling.posterior import SampledPosterior
from pgm.kernels.sites import count_entries
from pgm.lower.plates import Plates
from pgm.plan.approximate.grounding import Grounding
from pgm.plan.approximate.site_scopes import joined
from pgm.threads import thread_count

#: A linear predictor with up to this many joint states of hidden inputs is listed as a table:
#: in a query, and in an E-step.
_WIDEST, _WIDEST_TO_LEARN = 256, 16


class Gibbs(Imputer):
    """Approximate beliefs from Markov chains, each update reading only a Markov blanket.

    Discrete and linear-Gaussian variables are drawn from their conditionals, and any other by
    Metropolis steps. With a whole number for `rng`, every query gives the same answer, whatever
    `n_jobs` is.

    Args:
        chains: How many, from scattered starts.
        blocks: "auto" draws variables jointly where zeros or strong ties would hold back single
            updates. None updates each alone. Or give lists of discrete ones, which may overlap.
        temperature: Samples p(x, e) ** (1 / temperature). At zero, each variable in turn takes its
            best state, and keeps its own in a tie.
        n_jobs: Threads for the chains; -1 is one for each core.
    """

    _last: Grounding | None = None

    def __init__(
        self,
        model: Model,
        chains: int = 4,
        rng: Seed = None,
        *,
        blocks: str | Sequence[Sequence[str]] | None = "auto",
        temperature: float = 1.0,
        n_jobs: int | None = 1,
    ) -> None:
        self.model = approximate.checked_model(model)
        self.chains = count_of("chains", chains)
        self.temperature = number_below("temperature", temperature)
        self._threads = thread_count(n_jobs)
        generator(rng)
        self._rng = rng
        listed = [] if blocks in ("auto", None) else blocks
        if not isinstance(listed, list | tuple) or any(isinstance(names, str) for names in listed):
            raise DataError(f"`blocks` is 'auto', None, or lists of names, not {blocks!r}.")
        self._blocks = None if blocks == "auto" else listed

    def __getstate__(self) -> dict[str, Any]:
        """Without the last evidence."""
        return {**vars(self), "_last": None}

    def query(
        self,
        evidence: Evidence | None = None,
        sweeps: int = 5000,
        burn_in: int = 500,
        *,
        keep_draws: bool = False,
        start: Evidence | None = None,
        anneal_from: float | None = None,
    ) -> SampledPosterior:
        """The posterior given one case. It warns if the chains have not mixed.

        Args:
            sweeps: Those that count, for each chain. A sweep updates every hidden variable.
            burn_in: The sweeps before those.
            keep_draws: Keep every sweep's values as `draws`; otherwise memory does not grow.
            start: Values for some hidden variables to begin at, if the model allows them.
            anneal_from: A temperature from which burn-in cools to the engine's.
        """
        graph = self.model.graph
        data, begin = approximate.one_case(graph, evidence), None
        if start is not None:
            begin = encode_evidence(
                graph, {**checked_evidence(evidence), **checked_evidence(start)}
            )
        return self._sample(data, "case", begin, sweeps, burn_in, keep_draws, anneal_from)

    @keeps_rows
    def query_cases(self, frame: Any, *, start: Any = None, **options: Any) -> SampledPosterior:
        """The posterior of each row. The options are those of `query`; `start` is a frame."""
        data = approximate.many_cases(self.model.graph, frame)
        begin = self._start(start, data)
        if begin is not None and begin.groups:
            begin = Plates(self.model.graph, begin).data
        found: SampledPosterior = on_table(
            self, data, lambda engine, own: engine._sample(own, "cases", begin, **options)
        )
        return found

    @keeps_rows
    def query_sequence(
        self, frame: Any, lengths: ArrayLike | None = None, *, start: Any = None, **options: Any
    ) -> SampledPosterior:
        """The posterior at each step, for a slice graph. The options are those of `query_cases`."""
        data = approximate.sequences(self.model.graph, frame, lengths)
        return self._sample(data, "steps", self._start(start, data), **options)

    def _start(self, start: Any, data: Data) -> Data | None:
        begin = None if start is None else encode(self.model.graph, start, lengths=data.lengths)
        if begin is not None and begin.rows != data.rows:
            raise DataError(f"`start` has {begin.rows} rows, but the data have {data.rows}.")
        return begin

    def _sample(
        self,
        data: Data,
        layout: Layout,
        start: Data | None,
        sweeps: int = 5000,
        burn_in: int = 500,
        keep_draws: bool = False,
        anneal_from: float | None = None,
    ) -> SampledPosterior:
        sweeps, graph = count_of("sweeps", sweeps), self.model.graph
        beta = 1 / self.temperature if self.temperature else np.inf
        cooling = self._cooling(count_of("burn_in", burn_in, 0), anneal_from, beta)
        steady = anneal_from is None and beta < np.inf
        # Only at temperature 1 does a conditional sum to one over its child.
        barren = "follow" if steady and beta == 1 else "keep"
        self._last = grounding = Grounding.of(graph, data, _WIDEST, barren, self._last)
        if has_barren_parent(grounding):
            grounding = Grounding(graph, data, _WIDEST, "keep")
        blocks: list[IntArray] | None = None if beta < np.inf else []
        if self._blocks is not None:
            named = grounding.sites.named
            blocks = [joined(named(name).ravel() for name in names) for names in self._blocks]
        options = {
            "blocks": blocks,
            "tabulate": 8 * self.chains * (sweeps + burn_in) * steady,
            "beta": beta,
            "start": start,
            "threads": self._threads,
        }
        seed = int(generator(self._rng).integers(1 << 63))
        burnt_in = partial(self._burnt_in, grounding, seed, cooling, options)
        return SampledPosterior(burnt_in, layout, sweeps, beta, keep_draws)

    def _cooling(self, sweeps: int, anneal_from: float | None, beta: float) -> FloatArray:
        if anneal_from is None:
            return np.full(sweeps, beta)
        if number_below("anneal_from", anneal_from) <= self.temperature:
            raise DataError(f"`anneal_from` must be above the temperature, {self.temperature:g}.")
        return 1 / np.geomspace(anneal_from, self.temperature or anneal_from / 100, sweeps)

    def _burnt_in(
        self, grounding: Grounding, seed: int, cooling: FloatArray, options: dict[str, Any]
    ) -> Chains:
        chains = Chains(grounding, self.model, self.chains, generator(seed), **options)
        chains.run(cooling, adapt=True)
        chains.take_probabilities(1)
        return chains

    @staticmethod
    def e_step(sweeps: int = 10, burn_in: int = 50, *, chains: int = 1, rng: Seed = None) -> EStep:
        """For `pgm.em(..., e_step=)`: statistics from `sweeps` more sweeps of persistent chains.

        The history is an estimate: the mean log weight of the draws plus their conditional
        entropies. It runs low where hidden variables are strongly tied but not in one block.
        """
        counts = count_of("sweeps", sweeps), count_of("burn_in", burn_in, 0)
        return partial(SampledExpectations, *counts, count_of("chains", chains), generator(rng))


class SampledExpectations:
    """An E-step whose chains carry on from one call to the next."""

    def __init__(
        self,
        sweeps: int,
        burn_in: int,
        chains: int,
        rng: np.random.Generator,
        graph: Graph,
        data: Data,
    ) -> None:
        self._sweeps, self._burn_in, self._count = sweeps, burn_in, chains
        self._rng = rng.spawn(1)[0]
        self.grounding = Grounding(graph, data, _WIDEST_TO_LEARN, "drop")
        self._chains: Chains | None = None

    def __call__(self, model: Model) -> Expectations:
        statistics, chains, grounding = self.statistics(model), self._chains, self.grounding
        assert chains is not None
        last = zip(chains.take_probabilities(1), chains.deviations(), strict=True)
        entropies = [grounding.entropies(p, deviations=deviations) for p, deviations in last]
        estimate = (chains.log_weights() + entropies).mean(axis=0) @ grounding.case_weights
        return Expectations(float(estimate), statistics, "estimate")

    def statistics(self, model: Model) -> dict[int, Statistics]:
        """Sweep on under a model. The chains keep the conditionals of the last sweep."""
        grounding, one = self.grounding, np.ones(1)
        if self._chains is None:
            tabulate = 2 * self._count * self._sweeps
            self._chains = Chains(grounding, model, self._count, self._rng, tabulate=tabulate)
            self._chains.run(np.ones(self._burn_in), adapt=True)
        else:
            self._chains.rebind(model)
            self._chains.run(one, adapt=True)
        chains, states = self._chains, []
        for sweep in range(self._sweeps):
            if sweep == self._sweeps - 1:
                chains.take_probabilities(1)
            chains.run(one)
            states.append((chains.codes.copy(), chains.reals.copy()))
        codes, reals = map(np.concatenate, zip(*states, strict=True))
        counts = np.zeros(len(chains.net.tables.values))
        count_entries(chains.net.tables, codes, grounding.case_weights / len(codes), counts)
        drawn = grounding.drawn_statistics(grounding.linear + grounding.opaque, codes, reals)
        return pooled(grounding.table_statistics(counts), drawn)
