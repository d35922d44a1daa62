"""The outcome of comparing two models."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from pgm.display import Summarized, Summary

Verdict: TypeAlias = Literal["equivalent", "different", "not refuted"]

_SHOWN_FINDINGS = 40


@dataclass(frozen=True, repr=False)
class Counterexample(Summarized):
    """An assignment to which two models give different probabilities, or densities.

    Attributes:
        assignment: A value for each compared variable, in the first model's names and states.
        log_probabilities: Under the first model and the second, conditional on `given`.
        given: The variables of `assignment` that are conditioned on.
        baseline: Set only where the models are too large to normalize. Both probabilities are
            then divided by that of this second assignment.
    """

    assignment: dict[str, Any]
    log_probabilities: tuple[float, float]
    given: tuple[str, ...] = ()
    baseline: dict[str, Any] | None = None

    @property
    def probabilities(self) -> tuple[float, float]:
        """They underflow to zero on long sequences, where `log_probabilities` do not."""
        with np.errstate(over="ignore"):
            first, second = np.exp(self.log_probabilities).tolist()
        return first, second

    def summary(self) -> Summary:
        free = {name: v for name, v in self.assignment.items() if name not in self.given}
        rows = [("at", _findings(free))]
        if self.given:
            rows.append(("given", _findings({name: self.assignment[name] for name in self.given})))
        if self.baseline is not None:
            rows.append(("relative to", _findings(self.baseline)))
        for model, log in zip(("first", "second"), self.log_probabilities, strict=True):
            is_short = abs(log) < 700 or math.isinf(log)
            shown = f"{math.exp(log):.12g}" if is_short else f"exp({log:.15g})"
            rows.append((f"{model} model", shown))
        return Summary("Counterexample", rows=rows)


@dataclass(frozen=True, repr=False)
class Report(Summarized):
    """What `equivalent` found. It is true only if the verdict is "equivalent".

    Attributes:
        verdict: "equivalent" and "different" are proved; "not refuted" is neither.
        method: How the verdict was reached.
        difference: The size of the difference, in the sense that `measure` names.
        measure: Such as "largest log-ratio", which is infinite if only one model has a zero.
        kl: KL(first || second) in nats, where the method gives it.
        counterexample: Present if and only if the verdict is "different".
        samples: How many assignments were tried, if the method is sampling.
        note: Why there is no proof, if there is none.
        variables: How many variables were compared.
        tol: The tolerance.
    """

    verdict: Verdict
    method: str
    difference: float
    measure: str = "largest log-ratio"
    kl: float | None = None
    counterexample: Counterexample | None = None
    samples: int | None = None
    note: str = ""
    variables: int = 0
    tol: float = 0.0

    def __bool__(self) -> bool:
        return self.verdict == "equivalent"

    def summary(self) -> Summary:
        rows: list[Any] = [("method", self.method), (self.measure, f"{self.difference:.3g}")]
        if self.kl is not None:
            rows.append(("KL divergence", f"{self.kl:.3g}"))
        if self.samples is not None:
            rows.append(("sample size", f"{self.samples:,}"))
        if self.note:
            rows.append(("no proof", self.note))
        if self.counterexample is not None:
            (_, place), *rest = self.counterexample.summary().rows
            rows += [("counterexample", place), *rest]
        count = f"{self.variables:,} variable{'' if self.variables == 1 else 's'}"
        return Summary(f"{self.verdict.capitalize()} over {count} (tol {self.tol:g})", rows=rows)

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON values; an infinite number becomes "inf" or "-inf"."""
        fields = dict(vars(self))
        if self.counterexample is not None:
            probabilities = self.counterexample.probabilities
            fields["counterexample"] = {**vars(self.counterexample), "probabilities": probabilities}
        return dict(_json_value(fields))


def _json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_json_value(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return value


def _findings(assignment: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        # Every digit, since a narrow density differs within the rounding of a shorter number.
        if isinstance(value, str):
            return value
        if np.ndim(value):
            return np.array2string(np.array(value), separator=", ", formatter={"all": shown})
        return repr(float(value)).removesuffix(".0")

    first = list(assignment.items())[:_SHOWN_FINDINGS]
    more = f", and {len(assignment) - len(first):,} more" if len(assignment) > len(first) else ""
    return ", ".join(f"{name}={shown(value)}" for name, value in first) + more
