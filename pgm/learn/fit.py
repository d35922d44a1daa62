"""What EM returns."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from pgm.arrays import FloatArray
from pgm.display import MAX_ROWS, Summarized, Summary
from pgm.graph.model import Model
from pgm.learn.counting import count_parameters

StopReason: TypeAlias = Literal[
    "converged", "max_iter", "callback", "decreased", "noise", "interrupted", "running"
]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summarized):
    """A fitted model, and how EM reached it.

    Attributes:
        model: The parameters after the last update.
        history: Log-likelihood plus log prior after i updates, from 0.
        stop_reason: "converged", "max_iter", "callback", "interrupted", "noise" if further gains
            were lost in that of particles, or "decreased" if an update lowered an exact objective,
            which points to a family's faulty `update`. A callback sees "running".
        log_likelihood: That of `model`, without the prior. None if the fit had only a bound or
            an estimate, and the exact one would take long.
        rows: The weighted number of cases or steps, with a shared plate's members as rows.
        kind: Whether `history` is "exact", a "lower bound", an "estimate", or "approximate: ...",
            which says how hidden reals were integrated, for `log_likelihood` too.
        collapsed: A phrase for each variance that is at its floor, or tiny and held by few rows.
        restart: Which restart this is, from 0.
        restarts: The last entry of every restart's history.
        hidden: The variables of which the data have nothing.
        rank: The number of parameters that the others identify, once `identified` has found it.
        unreached: A phrase for each parameter set that no row reaches.
    """

    model: Model
    history: FloatArray
    stop_reason: StopReason
    log_likelihood: float | None
    rows: float
    kind: str = "exact"
    collapsed: tuple[str, ...] = ()
    restart: int = 0
    restarts: tuple[float, ...] = ()
    hidden: tuple[str, ...] = ()
    rank: int | None = None
    unreached: tuple[str, ...] = ()

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.model.graph) if self.rank is None else self.rank

    def identified(self, steps: int | None = None) -> "Fit":
        """This fit, counting the rank that `pgm.verify.identifiable` finds as its parameters."""
        from pgm.learn.identifiability import all_but, identifiable

        observed = all_but(self.model.graph, self.hidden)
        return replace(self, rank=identifiable(self.model, observed, steps=steps).rank)

    @property
    def aic(self) -> float | None:
        """2 k - 2 log L, for k free parameters. Lower is better."""
        return self._criterion(2)

    @property
    def bic(self) -> float | None:
        """k log(rows) - 2 log L, for k free parameters. Lower is better."""
        return self._criterion(math.log(self.rows))

    def _criterion(self, penalty: float) -> float | None:
        if self.log_likelihood is None:
            return None
        return penalty * self.n_parameters - 2 * self.log_likelihood

    def summary(self) -> Summary:
        known = self.log_likelihood is not None
        rows = [
            ("log-likelihood", f"{self.log_likelihood:.10g}" if known else "not available"),
            *[(f"objective ({self.kind})", float(self.history[-1]))] * (self.kind != "exact"),
            ("free parameters", self.n_parameters),
            *[("AIC", self.aic), ("BIC", self.bic)] * known,
            *hidden_rows(self.hidden),
            *[("restarts", len(self.restarts))] * (len(self.restarts) > 1),
            *(("collapsed", phrase) for phrase in self.collapsed),
            *(("no row reaches", phrase) for phrase in self.unreached[:MAX_ROWS]),
        ]
        return Summary(f"EM fit after {self.n_iter} updates: {self.stop_reason}", (), rows)


def hidden_rows(names: tuple[str, ...]) -> list[tuple[str, str]]:
    """A summary's row for the hidden variables, if there are any."""
    more = f", and {len(names) - MAX_ROWS} more" * (len(names) > MAX_ROWS)
    return [("hidden", ", ".join(names[:MAX_ROWS]) + more)] if names else []


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during EM. `fit` is the last complete iteration of the best restart so far."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(
            f"EM stopped after {fit.n_iter} updates. They are in this exception's `fit`; at a "
            "prompt, that is sys.last_value.fit."
        )
        self.fit = fit

    def __reduce__(self) -> Any:
        return Interrupted, (self.fit,)
