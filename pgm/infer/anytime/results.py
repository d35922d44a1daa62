"""Answers that say how far off they can be."""

from dataclasses import dataclass, field, replace
from typing import Any

from pgm.arrays import FloatArray
from pgm.display import Summary
from pgm.graph.graph import Graph
from pgm.infer.posterior import Explanation, Posterior, Resolver


@dataclass(frozen=True, repr=False, kw_only=True)
class BoundedExplanation(Explanation):
    """The best assignment that was found.

    Attributes:
        upper_bound: No assignment has a larger log probability.
        optimal: Whether this one is proved best, to within rounding.
        log_probability_kind: "exact", or "lower bound" if the sum over the other variables of a
            marginal MAP was too wide to take in full.
    """

    upper_bound: float
    optimal: bool
    log_probability_kind: str = "exact"
    diagnostics: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def lower_bound(self) -> float:
        return self.log_probability

    def summary(self) -> Summary:
        summary = super().summary()
        verdict = "optimal" if self.optimal else f"the best is at most {self.upper_bound:.6g}"
        return replace(summary, title=f"{summary.title} ({verdict})")


@dataclass(frozen=True)
class BoundedEvidence:
    """log P(e), or log Z given e.

    Attributes:
        log_evidence: An estimate, unless `exact`.
        lower_bound, upper_bound: These are certain.
        probable_lower_bound: It holds in at least 95% of runs.
        standard_error: Of the estimate. It is too small if `converged` is false.
    """

    log_evidence: float
    lower_bound: float
    upper_bound: float
    probable_lower_bound: float
    standard_error: float
    exact: bool
    diagnostics: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def log_evidence_kind(self) -> str | None:
        return None if self.exact else "estimate"

    @property
    def converged(self) -> bool:
        return bool(self.diagnostics["converged"])


class BoundedPosterior(Posterior):
    """Marginals, with the attributes of `BoundedEvidence`.

    Attributes:
        converged: False if the engine gave a `ConvergenceWarning`.
    """

    method = "anytime"

    def __init__(
        self,
        graph: Graph,
        probabilities: FloatArray,
        evidence: BoundedEvidence,
        resolve: Resolver | None,
    ) -> None:
        super().__init__(graph, probabilities, evidence.log_evidence, resolve)
        self.lower_bound, self.upper_bound = evidence.lower_bound, evidence.upper_bound
        self.probable_lower_bound = evidence.probable_lower_bound
        self.standard_error, self.diagnostics = evidence.standard_error, evidence.diagnostics
        self.exact, self.converged = evidence.exact, evidence.converged
        self.log_evidence_kind = evidence.log_evidence_kind

    def summary(self) -> Summary:
        summary = super().summary()
        note = (
            f": log evidence {self.log_evidence:.6g} (standard error {self.standard_error:.2g}), "
            f"certainly between {self.lower_bound:.6g} and {self.upper_bound:.6g}"
        )
        return summary if self.exact else replace(summary, title=summary.title + note)
