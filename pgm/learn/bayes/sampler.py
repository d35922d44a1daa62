"""`pgm.sample_parameters`: Gibbs sampling of all hidden variables, then of each block."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator
from pgm.arrays import FloatArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import encode
from pgm.errors import ConvergenceWarning, DataError, ModelError, warn
from pgm.graph.closed_form import free_entries
from pgm.graph.conjugate import Found
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.exact.workspace import Workspace
from pgm.infer.sampling.diagnostics import MAX_R_HAT, MIN_EFFECTIVE_SIZE
from pgm.learn.bayes.completion import Completion
from pgm.learn.bayes.conjugates import Conjugates, exact_only, with_blocks
from pgm.learn.bayes.draws import ParameterDraws
from pgm.learn.bayes.hamiltonian import MAX_DENSE, MAX_ENERGY_ERROR, Chain, metric_root
from pgm.learn.bayes.starts import chain_starts
from pgm.learn.counting import ever_observed
from pgm.learn.em.partitions import EStep
from pgm.learn.gradient.generalized_m_step import posterior_axes
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.targets import Target
from pgm.learn.gradient.weighted_rows import WeightedRows
from pgm.lower.plates import on_plates
from pgm.threads import thread_count

_LEAPFROG_STEPS = 6


def sample_parameters(
    model: Model | Graph,
    frame: Any,
    *,
    lengths: ArrayLike | str | None = None,
    weights: ArrayLike | str | None = None,
    draws: int = 1000,
    burn_in: int = 300,
    chains: int = 4,
    rng: Seed = None,
    max_memory: int | str | None = None,
    n_jobs: int | None = 1,
) -> ParameterDraws:
    """Sample the posterior of every free block. It warns if the chains cannot be trusted.

    Each sweep draws all hidden variables together by the junction tree, then each conjugate block
    exactly, and the other blocks by a Hamiltonian step. Probabilities with no prior have a uniform
    one. Every other free block needs a prior.

    Args:
        model: A model, at which all chains start; or a graph. Its chains start apart, at the
            variational fits that come near the best, with their hidden states numbered alike.
        frame: Anything that `pgm.encode` reads.
        lengths: The lengths of the sequences, or the name of a column that labels them.
        weights: One for each case or sequence; whole numbers, if anything is hidden.
        draws: Those kept from each chain.
        burn_in: Earlier sweeps, which also tune the Hamiltonian step.
        max_memory: The budget of the junction tree.
        n_jobs: Threads for the chains; -1 for one on each core.
    """
    if not isinstance(model, Model | Graph):
        raise ModelError(f"`model` is a pgm.Graph or pgm.Model, not a {type(model).__name__}.")
    draws, chains = count_of("draws", draws), count_of("chains", chains)
    burn_in, threads, rng = count_of("burn_in", burn_in, 0), thread_count(n_jobs), generator(rng)
    graph = model.graph if isinstance(model, Model) else model
    data = encode(graph, frame, lengths=lengths, weights=weights)
    conjugates = graph.kept.get(Conjugates, lambda: Conjugates(_with_uniform_priors(graph)))
    _require_proper(conjugates, data)
    if isinstance(model, Model):
        starts = [model.on(conjugates.graph)] * chains
    else:
        starts = chain_starts(conjugates, data, chains, rng, max_memory)
    keys = [key for key in graph.blocks if key in conjugates.by_key or key in conjugates.points]
    kept = {key: np.empty((chains, draws, *graph.blocks[key].shape)) for key in keys}
    seeds, ended = rng.spawn(chains), Event()

    def run(number: int) -> int:
        prepare = partial(Completion, Workspace(max_memory), seeds[number])
        chain = _Gibbs(conjugates, on_plates(prepare, graph, data), starts[number], seeds[number])
        chain.ended, divergences = ended, 0
        chain.warm_up(burn_in)
        for draw in range(draws):
            divergences += chain.advance() > MAX_ENERGY_ERROR
            for key, own in kept.items():
                own[number, draw] = chain.model.parameters[key]
        return divergences

    with exact_only(), ThreadPoolExecutor(threads) as pool:
        try:
            numbers = range(chains)
            divergences = sum(pool.map(run, numbers) if threads > 1 else map(run, numbers))
        finally:
            # After Ctrl-C or an error, the other chains end at their next sweep.
            ended.set()
    result = ParameterDraws(starts[0].on(graph), kept, tuple(conjugates.points), divergences)
    _warn(result, draws)
    return result


def _with_uniform_priors(graph: Graph) -> Graph:
    blocks = {}
    for number, factor in enumerate(graph.factors):
        for key, _ in graph.bindings[number].values():
            if graph.blocks[key].prior is None and factor.family.uniform_prior is not None:
                blocks[key] = replace(graph.blocks[key], prior=factor.family.uniform_prior)
    return with_blocks(graph, blocks)


def _require_proper(conjugates: Conjugates, data: Data) -> None:
    graph, seen = conjugates.graph, ever_observed(data)
    if not (conjugates.by_key or conjugates.points):
        raise DataError("The model has no free parameters to sample. Unfreeze some.")
    for number, factor in enumerate(graph.factors):
        # Any set of a hidden switch may get no rows at all.
        may_be_empty = not seen[graph.scopes[number][:, : len(factor.switches)]].all()
        for block in (graph.blocks[key] for key, _ in graph.bindings[number].values()):
            if block.key in conjugates.points and block.prior is None:
                is_flat = block.constraint not in ("simplex", "probability")
            else:
                is_flat = np.isinf(getattr(block.prior, "variance", 0.0)) & free_entries(block)
                is_flat = bool(may_be_empty and block.selectors and np.any(is_flat))
            if is_flat:
                raise ModelError(
                    f"{block.key!r} has no proper prior, so its posterior may be improper. Give it "
                    "one, as in pgm.Parameter(prior=...), or freeze it."
                )


def _warn(result: ParameterDraws, draws: int) -> None:
    if draws < 4:
        return
    r_hat, high = max((float(own.max()), key) for key, own in result.r_hat.items())
    size, low = min((float(own.min()), key) for key, own in result.effective_size.items())
    if result.divergences or r_hat > MAX_R_HAT or size < MIN_EFFECTIVE_SIZE:
        diverged = f", and {result.divergences} steps diverged" * bool(result.divergences)
        warn(
            f"The draws may not show the posterior: R-hat is {r_hat:.3g} in {high!r}, the "
            f"effective size is {size:.0f} in {low!r}{diverged}. Raise `burn_in` and `draws`. If "
            "the chains are in different modes, give priors that tell those apart; if hidden "
            "states only swap their numbers, what does not depend on those can be trusted.",
            ConvergenceWarning,
        )


class _Conditional(Target):
    """The density of the coordinates of the blocks that are not conjugate, given all else."""

    def given(self, model: Model, found: Found) -> None:
        self.packing.model = model
        self._rows = WeightedRows(model.graph, found, self.packing.factors)

    def trial(self, vector: ArrayLike) -> tuple[float, FloatArray]:
        value, gradient = super().trial(vector)
        for key, block in self.packing.blocks(vector).items() if value > -np.inf else ():
            volume, slope = self.packing.transforms[key].log_volume(block)
            value += volume
            gradient[self.packing.slices[key]] += slope
        return value, gradient


class _Gibbs(Chain):
    """A Hamiltonian chain whose density changes with a Gibbs sweep before each trajectory."""

    ended: Event

    def __init__(
        self, conjugates: Conjugates, complete: EStep, model: Model, rng: np.random.Generator
    ) -> None:
        self._parts, self._complete, self.model = conjugates.parts, complete, model
        self._target = target = _Conditional(Packing(model, conjugates.points), None)
        point, root, self._rng = target.packing.pack(model), None, rng
        if len(point):
            target.given(model, complete(model).statistics)
            if len(point) <= MAX_DENSE and target.has_exact("fisher"):
                root = metric_root(target, point)
            if len(point) <= MAX_DENSE and root is None and target.rows is not None:
                root = posterior_axes(target, target.rows, point)
            super().__init__(target, point, root, _LEAPFROG_STEPS, rng)

    def warm_up(self, iterations: int) -> None:
        if self._target.packing.size:
            return super().warm_up(iterations)
        for _ in range(iterations):
            self.advance()

    def advance(self) -> float:
        if self.ended.is_set():
            raise KeyboardInterrupt
        found, values = self._complete(self.model).statistics, dict(self.model.parameters)
        for part in self._parts:
            drawn = part.draw({**values, **part.updated(values, found)}, 1, self._rng)
            values |= {key: own[0] for key, own in drawn.items()}
        self.model = self.model.with_valid(values)
        if not self._target.packing.size:
            return 0.0
        self._target.given(self.model, found)
        self.state = self._at(self.state.point)
        loss = super().advance()
        self.model = self._target.packing.unpack(self.state.point)
        return loss
