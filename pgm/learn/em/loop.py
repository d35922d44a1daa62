"""Expectation-maximization, for any graph."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import FloatArray, Seed
from pgm.data.encoded import Data
from pgm.errors import ConvergenceWarning, DataError, ModelError, PgmWarning
from pgm.graph.closed_form import Collapse, row_label
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace
from pgm.learn.em.acceleration import CYCLE, PLAIN_UPDATES, accelerated_iterates, plain_iterates
from pgm.learn.em.checkpoint import Checkpoint
from pgm.learn.em.partitions import EStep, Prepare, Reader
from pgm.learn.em.problem import Problem
from pgm.learn.em.sources import open_source
from pgm.learn.fit import Fit, Interrupted, StopReason
from pgm.learn.starts.initialization import VARIANCE_FLOOR, unset_keys
from pgm.threads import thread_count

#: A fall of less than this share of the objective, or of the number of rows, is rounding.
_ROUNDING = 1e-6
#: Restarts that end within this share of each other found one optimum, and the first is kept.
_SAME_OPTIMUM = 1e-12
_LISTEN_SECONDS = 0.1


def em(
    model: Model | Graph,
    frame: Any,
    *,
    lengths: ArrayLike | str | None = None,
    weights: ArrayLike | str | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    n_init: int = 1,
    rng: Seed = None,
    accelerate: bool = False,
    variance_floor: float | Mapping[str, float] = VARIANCE_FLOOR,
    callback: Callable[[Fit], object] | None = None,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    e_step: Prepare | None = None,
    max_memory: int | str | None = None,
    n_jobs: int | None = 1,
    client: Any = None,
) -> Fit:
    """Maximize the log-likelihood plus log prior, summing or integrating out all that is missing.

    Args:
        model: A model, or a graph. Given values are the start, and the rest come from the data.
        frame: Anything that `pgm.encode` reads, a Dask data frame, or a function that returns an
            iterable of chunks, which is called for each pass.
        lengths: The lengths of the sequences, or the name of a column that labels them.
        weights: One for each case or sequence, or the name of a column of them.
        max_iter: The most updates in a restart.
        tol: Stop once an update gains less than this, in total. With 0, run all of `max_iter`.
        n_init: Restarts of the unset parameters. The best with the fewest collapsed variances wins.
        rng: Seeds the starts.
        accelerate: Extrapolate along EM's path where that helps. The objective still never falls.
        variance_floor: The least variance, as a share of the squared spread of its data; or
            a dict of least variances by variable, in its own units.
        callback: Sees the fit after each update. If it returns True, fitting stops.
        progress: Show a progress bar on standard error.
        checkpoint: A file that keeps the fit's state. If it exists, the fit resumes from it.
        e_step: An approximate E-step, such as `pgm.MeanField.e_step()`.
        max_memory: The budget of an exact E-step.
        n_jobs: Threads for the restarts, or else for the cases; -1 for one on each core.
        client: A Dask client, whose workers then hold the data.

    Raises:
        Interrupted: On Ctrl-C. Its `fit` is the last complete iteration.
    """
    if not isinstance(model, Model | Graph):
        raise ModelError(f"EM starts from a pgm.Graph or pgm.Model, not a {type(model).__name__}.")
    if callback is not None and not callable(callback):
        raise DataError(f"`callback` is a function that takes a Fit, not {callback!r}.")
    n_jobs, seed = thread_count(n_jobs), _seed(rng)
    max_iter, n_init = count_of("max_iter", max_iter, 0), count_of("n_init", n_init)
    tol = number_below("tol", tol)
    if not isinstance(variance_floor, Mapping):
        variance_floor = number_below("variance_floor", variance_floor)
    graph = model.graph if isinstance(model, Model) else model
    has_choices = isinstance(model, Graph) and bool(unset_keys(graph))
    restarts = n_init if has_choices else 1
    threads = min(n_jobs, restarts)
    prepare = e_step or partial(_exact_e_step, max_memory=max_memory, n_jobs=n_jobs // threads)
    source = open_source(frame, Reader(graph, prepare, lengths, weights), client)
    problem = Problem(model, source, variance_floor, e_step is not None or threads > 1, max_memory)
    saved = (
        None if checkpoint is None else Checkpoint(checkpoint, graph, seed, problem.fingerprint())
    )
    with _progress_bar(progress, restarts, max_iter) as show:
        search = _Search(
            problem, max_iter, tol, accelerate and not problem.has_potentials,
            saved.seed if saved else seed, saved, callback, show,
        )  # fmt: skip
        fit = search.run(restarts, threads)
    if fit.kind != "exact":
        fit = replace(fit, log_likelihood=problem.log_likelihood(fit.model))
    if flaws := search.flaws.get(fit.restart):
        others = f" {len(flaws) - 1} more parameter sets have such faults." * (len(flaws) > 1)
        warnings.warn(flaws[0] + others, PgmWarning, stacklevel=2)
    _warn(fit, search.collapses.get(fit.restart, []), tol)
    return fit


@dataclass
class _Search:
    """The restarts of one call. Each has its own seed, so threads do not change the answer."""

    problem: Problem
    max_iter: int
    tol: float
    accelerate: bool
    seed: int
    checkpoint: Checkpoint | None
    callback: Callable[[Fit], object] | None
    show: Callable[[Fit], None]
    latest: dict[int, Fit] = field(default_factory=dict)
    collapses: dict[int, list[Collapse]] = field(default_factory=dict)
    flaws: dict[int, list[str]] = field(default_factory=dict)
    _halt: StopReason | None = None
    _lock: Any = field(default_factory=threading.Lock)

    def run(self, restarts: int, threads: int) -> Fit:
        try:
            if threads == 1:
                for restart in range(restarts):
                    self._climb(restart)
            else:
                self._climb_together(restarts, threads)
        except KeyboardInterrupt:
            if not self.latest:
                raise
            raise Interrupted(replace(self._best(), stop_reason="interrupted")) from None
        finally:
            with self._lock:
                self._save()
        return self._best()

    def _climb_together(self, restarts: int, threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            try:
                running = {pool.submit(self._climb, restart) for restart in range(restarts)}
                while running:
                    # Once Polars is imported, Ctrl-C no longer ends a wait that has no timeout.
                    done, running = wait(running, _LISTEN_SECONDS)
                    for climb in done:
                        climb.result()
            except BaseException:
                self._halt = "interrupted"
                raise

    def _climb(self, restart: int) -> None:
        if self._halt:
            return
        problem, rng = self.problem, np.random.default_rng([self.seed, restart])
        evaluate, maximize = problem.steps(rng)
        resumed = self.checkpoint.progress.get(restart) if self.checkpoint else None
        model = resumed[0] if resumed else problem.start(restart, rng, evaluate)
        history = np.empty(0)
        if self.checkpoint and resumed:
            history = resumed[1]
            if not self.checkpoint.has_fingerprint:
                history = history - problem.unconditioned_gap(model)
        saved, history = history, history[:-1]
        iterates = accelerated_iterates if self.accelerate else plain_iterates
        for count, point in enumerate(iterates(model, evaluate, maximize)):
            history, found = np.append(history, point.objective), point.expectations
            if self.checkpoint and not count:
                self.checkpoint.confirm(saved, point.objective, found.kind, problem.rows)
            reason = self._reason(history, found.kind)
            fit = Fit(
                point.model,
                history,
                reason,
                float(found.log_likelihood) if found.kind == "exact" else None,
                problem.rows,
                found.kind,
                restart=restart,
                hidden=problem.hidden,
            )
            self._report(fit, is_update=count > 0)
            if reason != "running" or self._halt:
                break
        self.collapses[restart] = problem.collapses(point)
        self.flaws[restart] = problem.flaws(point) if count and not self._halt else []
        self.latest[restart] = replace(
            fit,
            stop_reason=(self._halt or reason) if reason == "running" else reason,
            collapsed=tuple(_describe(problem.graph, found) for found in self.collapses[restart]),
        )

    def _reason(self, history: FloatArray, kind: str) -> StopReason:
        updates = len(history) - 1
        if updates and self.tol > 0 and kind != "estimate":
            if kind == "exact" and _fell(history[-2:], self.problem.rows):
                return "decreased"
            # A slow plain update says little when the leap after it may gain much more.
            span = CYCLE if self.accelerate and updates > PLAIN_UPDATES else 1
            if abs(history[-1] - history[-1 - span]) < self.tol:
                return "converged"
        return "max_iter" if updates >= self.max_iter else "running"

    def _report(self, fit: Fit, is_update: bool) -> None:
        with self._lock:
            self.latest[fit.restart] = fit
            self.show(fit)
            if self.checkpoint and self.checkpoint.is_due:
                self._save()
            if is_update and self.callback and not self._halt:
                answer = self.callback(fit)
                if isinstance(answer, bool | np.bool_) and answer:
                    self._halt = "callback"

    def _save(self) -> None:
        if self.checkpoint and self.latest:
            self.checkpoint.save({n: (f.model, f.history) for n, f in dict(self.latest).items()})

    def _best(self) -> Fit:
        fits = [fit for _, fit in sorted(self.latest.items())]

        def faults(fit: Fit) -> float:
            if fit.restart not in self.collapses:
                return np.inf
            return sum(max(found.floored, 1) for found in self.collapses[fit.restart])

        fewest = min(map(faults, fits))
        sound = [fit for fit in fits if faults(fit) == fewest]
        top = max(fit.history[-1] for fit in sound)
        best = next(fit for fit in sound if fit.history[-1] >= top - _SAME_OPTIMUM * abs(top))
        return replace(best, restarts=tuple(float(fit.history[-1]) for fit in fits))


def _exact_e_step(graph: Graph, data: Data, max_memory: Any, n_jobs: int) -> EStep:
    return ExactPass(graph, data, Workspace(max_memory, n_jobs)).expectations


def _seed(rng: Seed) -> int:
    try:
        return int(generator(rng).integers(1 << 62))
    except (TypeError, ValueError):
        raise DataError(f"`rng` is a whole number from 0 up or a generator, not {rng!r}.") from None


def _fell(history: FloatArray, rows: float) -> bool:
    slack = _ROUNDING * np.maximum(np.abs(history[1:]), rows)
    return bool((history[1:] < history[:-1] - slack).any())


def _describe(graph: Graph, collapse: Collapse) -> str:
    state = "is at its floor" if collapse.floored else "is tiny, and rests on few rows"
    return f"{collapse.key!r}{row_label(graph.blocks[collapse.key], collapse.row)} {state}"


def _warn(fit: Fit, collapses: list[Collapse], tol: float) -> None:
    floored = [text for text, found in zip(fit.collapsed, collapses, strict=True) if found.floored]
    if floored:
        others = f", as are {len(floored) - 1} more" if len(floored) > 1 else ""
        warnings.warn(
            f"The variance {floored[0]}{others}: a column is constant or follows from others, or a "
            "component has collapsed onto a few rows. The likelihood depends on that floor. Drop "
            "the column, use fewer components, or add a prior.",
            PgmWarning,
            stacklevel=3,
        )
    if fit.kind == "exact" and _fell(fit.history, fit.rows):
        warnings.warn(
            "An update lowered the log-likelihood plus log prior, which EM never should. Check "
            "that each family's `update` and `gradient` agree with its `log_prob`.",
            ConvergenceWarning,
            stacklevel=3,
        )
    if fit.stop_reason == "max_iter" and fit.n_iter and tol > 0 and fit.kind != "estimate":
        warnings.warn(
            f"EM had not converged after {fit.n_iter} updates; the last gained "
            f"{fit.history[-1] - fit.history[-2]:.3g}. Raise `max_iter` or `tol`.",
            ConvergenceWarning,
            stacklevel=3,
        )


@contextmanager
def _progress_bar(shown: bool, restarts: int, max_iter: int) -> Iterator[Callable[[Fit], None]]:
    if not shown:
        yield lambda fit: None
        return
    from rich.console import Console
    from rich.progress import Progress

    done: dict[int, int] = {}
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("EM", total=restarts * max_iter)

        def show(fit: Fit) -> None:
            done[fit.restart] = fit.n_iter if fit.stop_reason == "running" else max_iter
            label = (
                f"EM start {fit.restart + 1}/{restarts}, update {fit.n_iter}: {fit.history[-1]:.8g}"
            )
            bar.update(task, completed=sum(done.values()), description=label)

        yield show
