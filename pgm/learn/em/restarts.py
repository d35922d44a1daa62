"""The restarts of one fit, with their histories, callback and checkpoint."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pgm.graph.closed_form import Collapse, row_label
from pgm.graph.graph import Graph
from pgm.learn.em.checkpoint import Checkpoint
from pgm.learn.em.loop import Point, Steps
from pgm.learn.em.maximum import updates
from pgm.learn.em.problem import Problem
from pgm.learn.em.race import RaceInterrupted, race
from pgm.learn.fit import Fit, Interrupted, StopReason

#: A fall of less than this share of the objective, or of the number of rows, is rounding.
_ROUNDING = 1e-6
#: Restarts that end within this share of each other found one optimum, and the first is kept.
_SAME_OPTIMUM = 1e-12
_LISTEN_SECONDS = 0.1
#: One fall of a rough objective says nothing. It has stalled if so many updates gain so little.
_ROUGH_UPDATES, _ROUGH_GAIN = 6, 0.1


@dataclass
class Restarts:
    """The restarts of one call. Each has its own seed, so threads do not change the answer."""

    problem: Problem
    max_iter: int
    tol: float
    accelerate: bool
    races: bool
    seed: int
    checkpoint: Checkpoint | None
    callback: Callable[[Fit], object] | None
    show: Callable[[Fit], None] | None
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
        steps, history, last = problem.steps(rng), list[float](), None
        is_watched = self.callback or self.show or self.checkpoint
        points = self._points(restart, rng, steps, history)
        reason: StopReason = "converged"
        try:
            for count, point in enumerate(points):
                history.append(point.objective)
                last = point, len(history)
                if is_watched:
                    self._report(self._fit(restart, point, history, "running"), count > 0)
                if cause := self._reason(history, point, points):
                    reason = cause
                    break
        except RaceInterrupted as stop:
            point = steps.evaluate(stop.path[-1].model)
            history = [each.objective for each in [*stop.path[:-1], point]]
            self.latest[restart] = self._fit(restart, point, history, "running")
            raise
        except KeyboardInterrupt:
            if last:
                self.latest[restart] = self._fit(restart, last[0], history[: last[1]], "running")
            raise
        if reason == "converged" and point.expectations.is_rough:
            reason = "noise"
        fit = self._fit(restart, point, history, reason)
        if not point.expectations.statistics:
            point = steps.evaluate(point.model)
        self.collapses[restart] = problem.collapses(point)
        self.flaws[restart] = problem.flaws(point) if count and not self._halt else []
        self.flaws[restart] += filter(None, [point.expectations.doubt])
        model, unreached = problem.neutral(point)
        collapsed = tuple(_describe(problem.graph, found) for found in self.collapses[restart])
        self._report(replace(fit, model=model, collapsed=collapsed, unreached=unreached), False)

    def _points(
        self, restart: int, rng: np.random.Generator, steps: Steps, history: list[float]
    ) -> Iterator[Point]:
        """The start and its updates. A checkpoint's earlier objectives are put in `history`."""
        problem, saved = self.problem, self.checkpoint
        if saved and restart in saved.progress:
            model, heights = saved.progress[restart]
            if not saved.has_fingerprint:
                heights = heights - problem.unconditioned_gap(model)
            point = steps.evaluate(model)
            saved.confirm(heights, point.objective, point.expectations.kind, problem.rows)
            history += heights[:-1].tolist()
        elif self.races and (path := race(problem, self.seed, self.max_iter, self.accelerate)):
            yield from path[:-1]
            point = steps.evaluate(path[-1].model)
        else:
            point = steps.evaluate(problem.start(restart, rng, steps))
        done = len(history)
        yield point
        yield from updates(problem, steps, point, self.tol, self.accelerate, done, rng)

    def _reason(
        self, history: list[float], point: Point, rest: Iterator[Point]
    ) -> StopReason | None:
        """Why to stop at this point, although more may follow."""
        gain = history[-1] - history[-2] if len(history) > 1 else np.inf
        is_exact = point.expectations.kind == "exact"
        if point.expectations.is_rough:
            before = max(history[:-_ROUGH_UPDATES], default=-np.inf)
            if self.tol and max(history) < before + max(self.tol, _ROUGH_GAIN * self.problem.unit):
                return "noise"
        elif gain < 0 < self.tol and is_exact and fell(history[-2], history[-1], self.problem.rows):
            # Numerical integrals can tell no higher point apart.
            return "converged" if point.expectations.method else "decreased"
        if len(history) > self.max_iter:
            return "converged" if abs(gain) < self.tol and not next(rest, None) else "max_iter"
        return self._halt

    def _fit(self, restart: int, point: Point, history: list[float], reason: StopReason) -> Fit:
        found, problem = point.expectations, self.problem
        exact = float(found.log_likelihood) if found.kind == "exact" else None
        kind = f"approximate: {found.method}" if found.method else found.kind
        return Fit(
            point.model, np.array(history), reason, exact, problem.rows, kind,
            restart=restart, hidden=problem.hidden,
        )  # fmt: skip

    def _report(self, fit: Fit, is_update: bool) -> None:
        with self._lock:
            self.latest[fit.restart] = fit
            if self.show:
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


def fell(before: Any, after: Any, rows: float) -> bool:
    """Whether the objective fell by more than rounding, in one update or in any of several."""
    return bool(np.any(after < before - _ROUNDING * np.maximum(np.abs(after), rows)))


def _describe(graph: Graph, collapse: Collapse) -> str:
    state = "is at its floor" if collapse.floored else "is tiny, and rests on few rows"
    return f"{collapse.key!r}{row_label(graph.blocks[collapse.key], collapse.row)} {state}"
