"""`pgm.em`: its arguments, and what it says of the result."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import Seed
from pgm.data.encoded import Data
from pgm.errors import ConvergenceWarning, DataError, ModelError, warn
from pgm.graph.closed_form import Collapse
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.chosen_pass import ChosenPass
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace
from pgm.learn.em.checkpoint import Checkpoint
from pgm.learn.em.partitions import EStep, Prepare, Reader
from pgm.learn.em.problem import Method, Setup
from pgm.learn.em.restarts import Restarts, fell
from pgm.learn.em.sources import open_source
from pgm.learn.fit import Fit
from pgm.learn.starts.initialization import VARIANCE_FLOOR, unset_keys
from pgm.threads import thread_count


def em(
    model: Model | Graph,
    frame: Any,
    *,
    lengths: ArrayLike | str | None = None,
    weights: ArrayLike | str | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    n_init: int | None = None,
    rng: Seed = None,
    accelerate: bool | None = None,
    variance_floor: float | Mapping[str, float] = VARIANCE_FLOOR,
    callback: Callable[[Fit], object] | None = None,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    e_step: Prepare | None = None,
    max_memory: int | str | None = None,
    n_jobs: int | None = 1,
    client: Any = None,
    _method: Method = Method(),  # noqa: B008
) -> Fit:
    """Maximize the log-likelihood plus log prior, summing or integrating out all that is missing.

    Args:
        model: A model, or a graph. Given values are the start, and the rest come from the data.
        frame: Anything that `pgm.encode` reads, a Dask data frame, or a function that returns an
            iterable of chunks, which is called for each pass.
        lengths: The lengths of the sequences, or the name of a column that labels them.
        weights: One for each case or sequence, or the name of a column of them.
        max_iter: The most updates in a restart.
        tol: Stop once updates gain less than this in total, with the weights scaled to average 1.
            With 0, run all of `max_iter`.
        n_init: Restarts of the unset parameters. The best with the fewest collapsed variances wins.
            None races different starts for a few updates, and carries on with the best.
        rng: Seeds the starts.
        accelerate: Extrapolate along EM's path, finish with quasi-Newton steps and leave saddles.
            The objective still never falls. None means yes, unless `tol` is 0.
        variance_floor: The least variance, as a share of the squared spread of its data; or
            a dict of least variances by variable, in its own units.
        callback: Sees the fit after each update. If it returns True, fitting stops.
        progress: Show a progress bar on standard error.
        checkpoint: A file that keeps the fit's state. If it exists, the fit resumes from it.
        e_step: Such as `pgm.MeanField.e_step()`. By default it is chosen as by `pgm.engine`.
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
    max_iter, races = count_of("max_iter", max_iter, 0), n_init is None
    n_init = 1 if n_init is None else count_of("n_init", n_init)
    tol = number_below("tol", tol)
    if not isinstance(variance_floor, Mapping):
        variance_floor = number_below("variance_floor", variance_floor)
    graph = model.graph if isinstance(model, Model) else model
    has_choices = isinstance(model, Graph) and bool(unset_keys(graph))
    restarts = n_init if has_choices else 1
    threads = min(n_jobs, restarts)
    kind = ExactPass if _method.needs_exact else ChosenPass
    prepare = e_step or partial(_e_step, kind, max_memory=max_memory, n_jobs=n_jobs // threads)
    prepare, is_fresh = _method.wrapped(prepare), e_step is not None or threads > 1
    source = open_source(frame, Reader(graph, prepare, lengths, weights), client)
    setup = Setup(model, prepare, variance_floor, is_fresh, max_memory, _method)
    problem = _method.problem(setup, source)
    saved = (
        None if checkpoint is None else Checkpoint(checkpoint, graph, seed, problem.fingerprint())
    )
    with _progress_bar(progress, restarts, max_iter) as show:
        accelerate, seed = (
            tol > 0 if accelerate is None else accelerate,
            saved.seed if saved else seed,
        )
        search = Restarts(
            problem, max_iter, tol * problem.unit, accelerate, races, seed, saved, callback, show
        )
        fit = search.run(restarts, threads)
    if fit.log_likelihood is None:
        fit = replace(fit, log_likelihood=problem.log_likelihood(fit.model))
    if flaws := search.flaws.get(fit.restart):
        others = f" {len(flaws) - 1} more parameter sets have such faults." * (len(flaws) > 1)
        warn(flaws[0] + others)
    _warn(fit, search.collapses.get(fit.restart, []), tol)
    return fit


def _e_step(kind: Any, graph: Graph, data: Data, max_memory: Any, n_jobs: int) -> EStep:
    e_step: EStep = kind(graph, data, Workspace(max_memory, n_jobs)).expectations
    return e_step


def _seed(rng: Seed) -> int:
    try:
        return int(generator(rng).integers(1 << 62))
    except (TypeError, ValueError):
        raise DataError(f"`rng` is a whole number from 0 up or a generator, not {rng!r}.") from None


def _warn(fit: Fit, collapses: list[Collapse], tol: float) -> None:
    floored = [text for text, found in zip(fit.collapsed, collapses, strict=True) if found.floored]
    if floored:
        others = f", as are {len(floored) - 1} more" if len(floored) > 1 else ""
        warn(
            f"The variance {floored[0]}{others}: a column is constant or follows from others, or a "
            "component has collapsed onto a few rows. The likelihood depends on that floor. Drop "
            "the column, use fewer components, or add a prior."
        )
    if fit.kind == "exact" and fell(fit.history[:-1], fit.history[1:], fit.rows):
        warn(
            "An update lowered the log-likelihood plus log prior, which EM never should. Check "
            "that each family's `update` and `gradient` agree with its `log_prob`.",
            ConvergenceWarning,
        )
    if fit.stop_reason == "max_iter" and fit.n_iter and tol > 0 and fit.kind != "estimate":
        warn(
            f"EM had not converged after {fit.n_iter} updates; the last gained "
            f"{fit.history[-1] - fit.history[-2]:.3g}. Raise `max_iter` or `tol`.",
            ConvergenceWarning,
        )


@contextmanager
def _progress_bar(
    shown: bool, restarts: int, max_iter: int
) -> Iterator[Callable[[Fit], None] | None]:
    if not shown:
        yield None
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
