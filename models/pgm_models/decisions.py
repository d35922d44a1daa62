"""From any classifier's probabilities to decisions, and checks on those probabilities."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm.display import Summarized, Summary
from pgm_models.common.estimator import Floats, RandomState, generator, whole_number
from pgm_models.common.supervised import nonnegative_number

__all__ = [
    "BayesError",
    "Decisions",
    "PriorCheck",
    "adjust_priors",
    "bayes_error",
    "check_priors",
    "decide",
]

_SUM_TOLERANCE = 1e-5
#: A mean output agrees with its prior if it is within this many standard errors.
_MAX_STANDARD_ERRORS = 4.0


@dataclass(frozen=True, eq=False, repr=False)
class Decisions(Summarized):
    """The action of least expected loss for each row.

    Attributes:
        labels: The chosen actions, with None where a row is rejected.
        rejected: Whether rejecting the row costs less than any action.
        risk: The expected loss of what was chosen.
    """

    labels: NDArray[Any]
    rejected: NDArray[np.bool_]
    risk: Floats

    def summary(self) -> Summary:
        chosen = np.where(self.rejected, "(rejected)", self.labels)
        rows = zip(range(len(chosen)), chosen, self.risk.tolist(), strict=True)
        title = f"{len(chosen)} decisions, {self.rejected.sum()} rejected"
        return Summary(title, ("row", "decision", "expected loss"), rows)


def decide(
    probabilities: ArrayLike,
    loss: ArrayLike | None = None,
    *,
    reject: float | None = None,
    labels: ArrayLike | None = None,
) -> Decisions:
    """Choose the action j with the least sum over k of p(k | x) * loss[k, j].

    Args:
        probabilities: (rows, classes).
        loss: (classes, actions); a row is the truth. The default charges 1 for any mistake.
        reject: The loss of declining to decide. Under the default `loss`, this rejects the rows
            whose best probability is below 1 - reject.
        labels: The names of the actions. The default is their positions.
    """
    posterior = _distributions("probabilities", probabilities, 2)
    classes = posterior.shape[1]
    truth = (
        pgm.data.Axis.unnamed(classes)
        if (own := _classes(probabilities)) is None
        else pgm.data.Axis(own)
    )
    if actions := pgm.data.columns_of(loss) if hasattr(loss, "columns") else None:
        chosen_from = list(actions) if labels is None else np.ravel(labels).tolist()
        if own is None and labels is not None and len(chosen_from) == classes:
            truth = pgm.data.Axis(chosen_from, is_open=True)
        if labels is None and set(map(str, chosen_from)) == set(truth.labels):
            chosen_from = truth.labels
        loss = pgm.data.by_label("loss", loss, [truth, pgm.data.Axis(chosen_from, is_open=True)])
    matrix = 1 - np.eye(classes) if loss is None else _numbers("loss", loss, 2)
    if len(matrix) != classes:
        raise pgm.DataError(f"`loss` has {len(matrix)} rows. Give one for each class: {classes}.")
    risks = posterior @ matrix
    chosen, risk = _names(labels, matrix.shape[1])[risks.argmin(axis=1)], risks.min(axis=1)
    if reject is None:
        return Decisions(chosen, np.zeros(len(risk), dtype=bool), risk)
    rejected, chosen = risk > nonnegative_number("reject", reject), chosen.astype(object)
    chosen[rejected] = None
    return Decisions(chosen, rejected, np.minimum(risk, reject))


def adjust_priors(probabilities: ArrayLike, old: ArrayLike, new: ArrayLike) -> Floats:
    """The (rows, classes) posteriors once the priors change from `old` to `new`.

    If p(x | k) stays the same, each is multiplied by new[k] / old[k], and the row renormalized.
    """
    posterior = _distributions("probabilities", probabilities, 2)
    before, after = (
        class_priors(n, p, posterior.shape[1], _classes(probabilities))
        for n, p in [("old", old), ("new", new)]
    )
    for unseen in np.flatnonzero((before == 0) & (after > 0)):
        raise pgm.DataError(
            f"Class {unseen} has an `old` prior of 0, so the probabilities say nothing of it. Fit "
            "with some of its rows."
        )
    scaled = posterior * np.divide(after, before, out=np.zeros(len(after)), where=before > 0)
    totals = scaled.sum(axis=1, keepdims=True)
    for row in np.flatnonzero(totals == 0):
        raise pgm.ImpossibleEvidenceError(
            f"Row {row} can only be of classes whose `new` prior is 0. Give them a positive one."
        )
    return np.asarray(scaled / totals)


@dataclass(frozen=True, eq=False, repr=False)
class PriorCheck(Summarized):
    """Mean outputs against priors, by class. It is true if all agree within 4 standard errors."""

    labels: NDArray[Any]
    priors: Floats
    mean_outputs: Floats
    standard_errors: Floats

    def __bool__(self) -> bool:
        allowed = _MAX_STANDARD_ERRORS * self.standard_errors + _SUM_TOLERANCE
        return bool((np.abs(self.mean_outputs - self.priors) <= allowed).all())

    def summary(self) -> Summary:
        columns = (self.labels, self.priors, self.mean_outputs, self.standard_errors)
        return Summary(
            f"The mean outputs {'match' if self else 'do not match'} the priors",
            ("class", "prior", "mean output", "standard error"),
            zip(*(column.tolist() for column in columns), strict=True),
        )


def check_priors(
    probabilities: ArrayLike, priors: ArrayLike, *, labels: ArrayLike | None = None
) -> PriorCheck:
    """Test that true posteriors could have these means, since p(k | x) averages to p(k).

    A failure shows a poor model, or rows from a population with other priors. The standard errors
    are those of the class frequencies in as many rows, which no true posterior's exceed.
    """
    posterior = _distributions("probabilities", probabilities, 2)
    rows, classes = posterior.shape
    shares = class_priors("priors", priors, classes)
    errors = np.sqrt(shares * (1 - shares) / rows)
    return PriorCheck(_names(labels, classes), shares, posterior.mean(axis=0), errors)


@dataclass(frozen=True, repr=False)
class BayesError(Summarized):
    """A Monte Carlo estimate, with its standard error."""

    value: float
    error: float
    samples: int

    def __float__(self) -> float:
        return self.value

    def summary(self) -> Summary:
        return Summary(
            f"Bayes error {self.value:.4g}, estimated from {self.samples} draws with a standard "
            f"error of {self.error:.2g}"
        )


def bayes_error(
    model: pgm.Model,
    loss: ArrayLike | None = None,
    *,
    reject: float | None = None,
    target: str = "y",
    features: Iterable[str] = ("x",),
    samples: int = 100_000,
    rng: RandomState = None,
) -> BayesError:
    """The least error rate, or expected loss, of any rule on data that come from this model.

    It averages the risk of `decide` over draws of the `features`, given which `target` is chosen.
    """
    engine = pgm.JunctionTree(model)
    names = [features] if isinstance(features, str) else list(features)
    if not isinstance(model.variables[target], pgm.Discrete) or target in names:
        raise pgm.DataError(f"`target` must be discrete, and no feature. {target!r} is not.")
    draws = pgm.sample(model, whole_number("samples", samples, 2), rng=generator(rng))
    for unknown in set(names) - draws.keys():
        raise pgm.UnknownNameError(f"There is no {unknown!r}. Choose `features` from {[*draws]}.")
    posterior = engine.query_cases({name: draws[name] for name in names})[target]
    risk = decide(posterior, loss, reject=reject).risk
    return BayesError(float(risk.mean()), float(risk.std(ddof=1) / np.sqrt(samples)), samples)


def class_priors(name: str, given: ArrayLike, classes: int, labels: Any = None) -> Floats:
    """A checked probability for each class."""
    axis = pgm.data.Axis.unnamed(classes) if labels is None else pgm.data.Axis(labels)
    given = pgm.data.by_label(name, given, [axis])
    priors = _distributions(name, given, 1)
    if len(priors) != classes:
        raise pgm.DataError(f"`{name}` has {len(priors)} entries. Give one a class: {classes}.")
    return np.asarray(priors / priors.sum())


def _classes(probabilities: Any) -> list[Any] | None:
    """The classes that a marginal or a frame names."""
    if isinstance(probabilities, pgm.Marginal) and hasattr(probabilities, "states"):
        return list(probabilities.states)
    columns = list(pgm.data.columns_of(probabilities) or ())
    return None if columns == list(range(len(columns))) else columns


def _numbers(name: str, given: ArrayLike, axes: int) -> Floats:
    try:
        is_frame = pgm.data.columns_of(given) is not None
        values = pgm.data.numbers(name, given) if is_frame else pgm.data.floats(name, given)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != axes or not values.size or not np.isfinite(values).all():
        raise pgm.DataError(f"`{name}` must be a {axes}-D array of finite numbers, and not empty.")
    return values


def _distributions(name: str, given: ArrayLike, axes: int) -> Floats:
    values = _numbers(name, given, axes)
    rows = np.atleast_2d(values)
    for row in np.flatnonzero(
        (rows < 0).any(axis=1) | (abs(rows.sum(axis=1) - 1) > _SUM_TOLERANCE)
    ):
        raise pgm.DataError(
            f"`{name}`{f', row {row}' * (axes > 1)}: {rows[row].tolist()} are not probabilities. "
            "Give numbers from 0 up that sum to 1."
        )
    return values


def _names(labels: ArrayLike | None, count: int) -> NDArray[Any]:
    names = np.arange(count) if labels is None else np.asarray(labels)
    if names.shape != (count,):
        raise pgm.DataError(f"`labels` has shape {names.shape}. Give {count} names.")
    return names
