"""Gradient optimizers for an `Objective`, with early stopping."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import FloatArray, Seed, read_only
from pgm.display import Summarized, Summary
from pgm.errors import ConvergenceWarning, DataError, nearest_names
from pgm.errors import warn as warn_user
from pgm.graph.model import Model
from pgm.learn.bayes.laplace import Spectrum
from pgm.learn.fit import hidden_rows
from pgm.learn.gradient.adam import Adam
from pgm.learn.gradient.generalized_m_step import MAX_SECOND_ORDER
from pgm.learn.gradient.irls import irls
from pgm.learn.gradient.objective import Objective
from pgm.learn.gradient.second_order import Report, Stop, levenberg_marquardt, with_scipy
from pgm.learn.gradient.stranded import released
from pgm.learn.gradient.targets import INFEASIBLE

_SCIPY_METHODS = {"l-bfgs": "L-BFGS-B", "bfgs": "BFGS", "conjugate-gradient": "CG"}
METHODS = (*_SCIPY_METHODS, "levenberg-marquardt", "irls", "momentum", "sgd", "adam")
_IDLE_EPOCHS, _FRUITLESS_RESTARTS = 5, 8
#: A gain above this, and this multiple of `tol`, shows that a search had not converged.
_CLEAR_GAIN, _CLEAR_MULTIPLE = 1e-4, 1000


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Summarized):
    """The result of `optimize`.

    Attributes:
        model: The best model met: on the validation data if there were any.
        log_likelihood: Its log-likelihood, without priors or decay.
        history: The objective after each step or epoch, from 0.
        validation_history: The validation log-likelihood at the same points, or empty.
        stop_reason: "converged", "max_iter", "early stopping", "callback", "diverged", or "noise"
            if further gains were lost in that of draws.
        hidden: The variables of which the data have nothing.
    """

    model: Model
    log_likelihood: float
    history: FloatArray
    validation_history: FloatArray
    stop_reason: str
    hidden: tuple[str, ...] = ()

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def converged(self) -> bool:
        return self.stop_reason in ("converged", "early stopping")

    def summary(self) -> Summary:
        rows = [("log-likelihood", self.log_likelihood), ("objective", float(self.history.max()))]
        return Summary(
            f"Optimum after {self.n_iter} steps ({self.stop_reason})",
            rows=[*rows, *hidden_rows(self.hidden)],
        )


class _Record:
    """Keeps the histories and the best point, and decides on early stopping."""

    def __init__(
        self,
        objective: Objective,
        validation: Objective | None,
        patience: int,
        callback: Callable[[Model, float], bool | None] | None,
    ) -> None:
        self._unpack = objective.packing.unpack
        self._validation, self._patience, self._callback = validation, patience, callback
        self.history: list[float] = []
        self.held_out: list[float] = []
        self.best, self._best_score, self._best_step = objective.vector, -np.inf, 0
        self.reason = ""
        #: Where the objective itself was highest, whatever the validation data say.
        self.highest, self._height = objective.vector, -np.inf

    def __call__(self, point: FloatArray, value: float) -> bool:
        step, score = len(self.history), value
        self.history.append(value)
        if value > self._height:
            self.highest, self._height = point, value
        if self._validation is not None:
            score = self._validation.log_likelihood(self._unpack(point))
            self.held_out.append(score)
        if score > self._best_score:
            self.best, self._best_score, self._best_step = point, score, step
        if step and self._callback is not None and self._callback(self._unpack(point), value):
            self.reason = "callback"
        elif self._validation is not None and step - self._best_step >= self._patience:
            self.reason = "early stopping"
        return bool(self.reason)


def optimize(
    objective: Objective,
    method: str = "l-bfgs",
    *,
    max_iter: int = 1000,
    tol: float = 1e-8,
    learning_rate: float | None = None,
    momentum: float = 0.9,
    batch_size: int = 200,
    validation: Objective | None = None,
    patience: int = 20,
    callback: Callable[[Model, float], bool | None] | None = None,
    rng: Seed = None,
    warn: bool = True,
) -> Optimum:
    """Climb an objective from its start to a local maximum.

    A line search crawls where the parameters' units differ widely. So with up to 100 parameters,
    the end of each of the first three methods is checked by one Levenberg-Marquardt step, and that
    method finishes the climb if the step still gains much. A variance left near zero is raised if
    that gains.

    Args:
        method: "l-bfgs", "bfgs", "conjugate-gradient", "levenberg-marquardt", "momentum", or the
            stochastic "sgd" or "adam". "irls" serves GLMs with nothing hidden. It may choose a
            better start, its `tol` is a share of the deviance, and it takes no `validation` or
            `callback`.
        max_iter: The most steps, or epochs of a stochastic method.
        tol: Stop when steps gain less than this in total, with the weights scaled to average 1.
            With 0, go on while any step gains.
        learning_rate: For the last three methods; it multiplies the mean gradient per case, and is
            cut when the objective falls. The default is 0.1, or 0.01 for "adam".
        momentum: The share of the last step that is added to the next.
        batch_size: The cases or sequences in each stochastic update.
        validation: Held-out data for the same graph. Learning stops once its log-likelihood has not
            risen for `patience` steps, and returns the model at which it was highest.
        callback: Takes the model and the objective after each step. A true result stops.
        rng: For the order of stochastic updates.
        warn: Whether reaching `max_iter` gives a `ConvergenceWarning`.
    """
    if method not in METHODS:
        raise DataError(f"There is no method {method!r}. {nearest_names(str(method), METHODS)}")
    rate = (0.01 if method == "adam" else 0.1) if learning_rate is None else learning_rate
    count_of("max_iter", max_iter, 0)
    count_of("batch_size", batch_size)
    count_of("patience", patience)
    number_below("tol", tol)
    if not number_below("learning_rate", rate):
        raise DataError("`learning_rate` is 0, so nothing would be learned. Make it positive.")
    number_below("momentum", momentum, 1)
    if method == "irls" and objective.packing.size:
        if validation is not None or callback is not None:
            raise DataError("'irls' takes no `validation` or `callback`. Use the default method.")
        return _solved(objective, max_iter, tol, warn)
    start, record = objective.vector, _Record(objective, validation, patience, callback)
    if (height := objective.value(start)) == -np.inf:
        objective.gradient(start)
    record(start, height)
    if not (objective.packing.size and max_iter):
        stop: Stop = "max_iter" if objective.packing.size else "converged"
    elif method in _SCIPY_METHODS or method == "levenberg-marquardt":
        stop = _search(objective, method, max_iter, tol * objective.mean_weight, record)
    else:
        order = generator(rng)
        parts = [objective] if method == "momentum" else objective.minibatches(batch_size, order)
        steps = _Steps(parts, objective.total_weight, momentum, method == "adam", order)
        stop = _descend(objective, steps, rate, max_iter, tol * objective.mean_weight, record)
    model = objective.packing.unpack(record.best)
    # A search that can find no higher point has reached the limit of precision.
    reason = record.reason or ("converged" if stop == "stalled" else stop)
    if reason == "converged" and objective.is_rough:
        reason = "noise"
    if warn and tol > 0 and max_iter:
        _warn_of(reason, method, max_iter)
    if reason == "converged" and warn and (names := _unresolved(objective, record.best)):
        warn_user(
            f"The columns {names[:6]} lie so far from zero that {method} cannot tell their weights "
            "from a bias, and may have stopped short of the maximum. Centre them.",
            ConvergenceWarning,
        )
    histories = (read_only(np.array(values)) for values in (record.history, record.held_out))
    likelihood = objective.log_likelihood(model)
    return Optimum(model, likelihood, next(histories), next(histories), reason, objective.hidden)


def _solved(objective: Objective, max_iter: int, tol: float, warn: bool) -> Optimum:
    model, likelihood, shortfalls, reason = irls(objective, max_iter, tol)
    point = objective.packing.pack(model)
    history = likelihood - objective.precisions * point @ point / 2 - shortfalls
    if warn and tol > 0 and max_iter:
        _warn_of(reason, "irls", max_iter)
    return Optimum(model, likelihood, read_only(history), read_only(np.empty(0)), reason)


def _warn_of(reason: str, method: str, max_iter: int) -> None:
    messages = {
        "max_iter": f"{method} had not converged after {max_iter} steps. Raise `max_iter`, add "
        "weight decay, or scale the inputs.",
        "diverged": "The classes, or the zero counts, are separable, so the likelihood has no "
        "maximum and some weights are arbitrarily large. Add weight decay.",
    }
    if reason in messages:
        warn_user(messages[reason], ConvergenceWarning)


def _search(objective: Objective, method: str, max_iter: int, tol: float, record: _Record) -> Stop:
    """A search on all cases, taken up again wherever it has only seemed to converge."""
    point, weight = objective.vector, objective.mean_weight
    while (left := max_iter + 1 - len(record.history)) > 0:
        if method in _SCIPY_METHODS:
            stop = with_scipy(
                objective, point, _SCIPY_METHODS[method], left, tol, record, 1.0, weight
            )
        else:
            stop = levenberg_marquardt(objective, point, left, tol, record)
        if stop not in ("converged", "stalled"):
            return stop
        point, height = record.highest, max(record.history)
        clear = max(_CLEAR_GAIN * weight, tol)
        slopes = objective.trial(point)[1]
        freed = released(objective.height, objective.packing, point, height, slopes, clear)
        if freed is not None:
            if record(point := freed, objective.value(freed)):
                return "stopped"
        elif method in _SCIPY_METHODS and _stopped_short(objective, point, tol):
            method = "levenberg-marquardt"
        else:
            return stop
    return "max_iter"


def _stopped_short(objective: Objective, point: FloatArray, tol: float) -> bool:
    """Whether a step that knows the curvature still gains much.

    A line search crawls, and seems to have converged, where the parameters' units differ widely.
    """
    if objective.packing.size > MAX_SECOND_ORDER:
        return False
    heights = [objective.value(point)]

    def note(_: FloatArray, value: float) -> bool:
        heights.append(value)
        return False

    with contextlib.suppress(*INFEASIBLE):
        levenberg_marquardt(objective, point, 1, tol, note)
    return heights[-1] - heights[0] > max(
        _CLEAR_GAIN * objective.mean_weight, tol * _CLEAR_MULTIPLE
    )


def _unresolved(objective: Objective, point: FloatArray) -> list[str]:
    """The regressors far from zero, unless the curvature shows that their family centres them."""
    if objective.packing.size > MAX_SECOND_ORDER or not (names := objective.offset_columns()):
        return []
    return names if Spectrum.of(objective.outer_product(point)).undetermined.any() else []


class _Steps:
    """Updates with momentum, each entry scaled as in Adam if `adaptive`."""

    def __init__(
        self,
        parts: list[Objective],
        weight: float,
        momentum: float,
        adaptive: bool,
        rng: np.random.Generator,
    ) -> None:
        self._parts, self._weight, self._rng = parts, weight, rng
        self._momentum, self._adaptive = momentum, adaptive
        self.restart()

    def restart(self) -> None:
        self._velocity = np.zeros(self._parts[0].packing.size)
        self._adam = Adam(len(self._velocity), self._momentum, memory=0.999)

    def epoch(self, point: FloatArray, rate: float) -> FloatArray:
        for position in self._rng.permutation(len(self._parts)):
            gradient = self._parts[position].trial(point)[1] / self._weight
            if self._adaptive:
                step = self._adam.direction(gradient)
            else:
                self._velocity = step = self._momentum * self._velocity + gradient
            point = point + rate * step
        return point


def _descend(
    objective: Objective, steps: _Steps, rate: float, max_iter: int, tol: float, report: Report
) -> Stop:
    """Epochs at a fixed rate, restarted more slowly from the best point when they stall."""
    point = best = objective.vector
    first = highest = objective.value(point)
    idle = cuts = 0
    for _ in range(max_iter):
        with np.errstate(over="ignore", invalid="ignore"):
            point = steps.epoch(point, rate)
        value = objective.trial(point)[0]
        if value < first - 1 - 0.1 * abs(first):
            point, value, rate = best, highest, rate / 4
            steps.restart()
        elif value > highest + tol:
            best, highest, idle, cuts = point, value, 0, 0
        else:
            idle += 1
        if report(point, value):
            return "stopped"
        if idle == _IDLE_EPOCHS:
            # The first time, momentum alone may be to blame.
            point, idle, rate, cuts = best, 0, rate / 2 if cuts else rate, cuts + 1
            steps.restart()
            if cuts == _FRUITLESS_RESTARTS and tol > 0:
                return "converged"
    return "max_iter"
