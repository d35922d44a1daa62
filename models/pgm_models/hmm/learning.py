"""How a hidden Markov model is fitted, under hmmlearn's keywords."""

from collections import deque
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm.errors import warn
from pgm_models.common.assigned import Assignable, Block
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    Frame,
    RandomState,
    SequenceEstimator,
    component_count,
    generator,
    given_lengths,
    row_count,
    whole_number,
)
from pgm_models.common.penalties import dirichlet
from pgm_models.mixtures.graphs import Given

#: hmmlearn names a block by its first letter. One string may serve several kinds of HMM.
_LETTERS = "stmcwel"


class Monitor(NamedTuple):
    """As in hmmlearn, except that reaching `n_iter` does not count as `converged`."""

    converged: bool
    history: deque[float]
    iter: int
    n_iter: int
    tol: float


@dataclass(eq=False, repr=False)
class ChainLearner(SequenceEstimator, Assignable):
    """The arguments that all HMMs take.

    Each attribute such as `transmat_` has a start, `transmat_init`, which may be a `pgm.Parameter`
    with a prior, zeros or frozen entries. `startprob_init` may be "stationary".

    Args:
        n_iter: If given, it replaces `max_iter`.
        n_init: The number of starts. None races several, as `pgm.em` does.
        params: The first letters of the attributes that are learned. None means all.
        init_params: The letters of those that start from the data, whatever was assigned. The
            others go on from their present values. With None, only assigned values are kept.
        startprob_prior, transmat_prior: Dirichlet concentrations.
        algorithm: The default of `decode` and `predict`.
        implementation: "log" or "scaling". Either way the engine chooses.
        verbose: Whether to show a progress bar.
    """

    n_components: int = 1
    _: KW_ONLY
    tol: float = TOL
    max_iter: int = MAX_ITER
    n_iter: int | None = None
    n_init: int | None = None
    params: str | None = None
    init_params: str | None = None
    startprob_init: Given = None
    transmat_init: Given = None
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    algorithm: str = "viterbi"
    implementation: str = "log"
    verbose: bool = False
    random_state: RandomState = None
    n_jobs: int | None = None

    startprob_ = Block("z.start.probabilities", "start", "k")
    transmat_ = Block("z.probabilities", "transitions", "kk")

    def _emitted(self, frame: Frame) -> tuple[Any, dict[str, Any]]:
        """The template's size of `y`, and any axis of symbols."""
        return self.n_features_in_, {}

    def _priors(self, frame: Frame, model: pgm.Model | None) -> dict[str, Any]:
        """By the template's arguments. `model` is the fit so far."""
        return {
            block.argument: dirichlet(name, getattr(self, name))
            for block in self._blocks
            if block.key.endswith("probabilities") and (name := f"{block.name}prior")
        }

    def _options(self) -> dict[str, Any]:
        return {"renew": False}

    def fit(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Self:
        """Fit to (steps, columns) data with NaN for gaps."""
        if self.implementation not in ("log", "scaling"):
            raise pgm.DataError(
                f"`implementation` is 'log' or 'scaling', not {self.implementation!r}."
            )
        last = self.model_ if self._kept else None
        frame = self._frame(X, reset=True)
        lengths = given_lengths(frame, y, lengths)
        size, axes = self._emitted(frame)
        template = partial(
            self._template, component_count(self.n_components, row_count(frame)), size
        )
        starts = self._ordered({b: self._resumed(b, last) for b in self._blocks}, **axes)
        first = None
        for block, start in starts.items():
            if self.params is None or block.name[0] in self._letters("params"):
                continue
            if isinstance(start, str):
                continue
            start = start if isinstance(start, pgm.Parameter) else pgm.Parameter(start)
            if start.value is None and start.zeros is None and set(block.axes) == {"k"}:
                shape = (self.n_components,) * len(block.axes)
                start = replace(start, value=np.full(shape, 1 / self.n_components))
            if start.value is None:
                graph = template(**{own.argument: value for own, value in starts.items()})
                rng = generator(self.random_state)
                first = first or pgm.learn.initialize(graph, frame, lengths=lengths, rng=rng)
                start = replace(start, value=first.parameters[block.key])
            starts[block] = replace(start, frozen=True)
        priors = partial(self._priors, frame)
        return self._fit_blocks(template, starts, frame, priors, lengths=lengths, **self._options())

    def _letters(self, name: str) -> str:
        given = getattr(self, name)
        if not isinstance(given, str) or set(given) - set(_LETTERS):
            own = "".join(block.name[0] for block in self._blocks)
            raise pgm.DataError(f"`{name}` is a string of the letters {own!r}, not {given!r}.")
        return given

    def _resumed(self, block: Block, last: pgm.Model | None) -> Any:
        """The start of a block under `init_params`."""
        start = self._start(block)
        if self.init_params is None:
            return start
        if block.name[0] not in self._letters("init_params"):
            if last is None or isinstance(start, str):
                return start
            return self._valued(start, last.parameters[block.key])
        if block.name in self._assigned:
            warn(
                f"`{block.name}` was assigned, but `init_params` has {block.name[0]!r}, so the "
                "value is not used. Drop that letter to start from it."
            )
        return getattr(self, f"{block.name}init")

    @property
    def _max_updates(self) -> int:
        if self.n_iter is None:
            return whole_number("max_iter", self.max_iter, 0)
        return whole_number("n_iter", self.n_iter, 0)

    @property
    def _least_gain(self) -> Any:
        # With hmmlearn, a `tol` below zero is the way to run all of `n_iter`.
        return max(self.tol, 0) if isinstance(self.tol, int | float) else self.tol

    @property
    def monitor_(self) -> Monitor:
        """The last fit, with the objective before each update in its `history`."""
        history = deque(self.history_[:-1].tolist())
        return Monitor(self.converged_, history, self.n_iter_, self._max_updates, self.tol)
