"""What the approximate engines share: their entry points, argument checks and posterior."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, number_below
from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.data.encoding import Evidence, encode, encode_evidence
from pgm.display import Summary
from pgm.errors import ConvergenceWarning, DataError, ModelError, warn
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.frames import keeps_rows
from pgm.infer.grouped import on_table
from pgm.infer.imputation import Imputer
from pgm.infer.marginal import Marginal, RealMarginal
from pgm.infer.posterior import Posterior
from pgm.plan.approximate.sites import Sites

EStep = Callable[[Graph, Data], Callable[[Model], Expectations]]
Resolver = Callable[[tuple[int, ...]], Marginal | RealMarginal]
Layout = Literal["case", "cases", "steps"]


class ApproximatePosterior(Posterior):
    """A posterior that is not exact.

    Attributes:
        log_evidence: None, or what `log_evidence_kind` says: a "lower bound" or an "estimate".
        converged: False if the engine gave a `ConvergenceWarning`.
        diagnostics: The numbers behind that verdict, by name.
    """

    exact = False
    log_evidence_kind: str | None = None

    def __init__(
        self,
        sites: Sites,
        layout: Layout,
        probabilities: FloatArray,
        by_case: FloatArray | None,
        resolve: Resolver,
        diagnostics: Mapping[str, Any],
        complaint: str = "",
    ) -> None:
        """`probabilities` lists the states of all sites. A `complaint` becomes a warning."""
        table = sites.by_row(probabilities.clip(0, 1))
        total = by_case if by_case is None or layout == "cases" else float(by_case.sum())
        super().__init__(sites.graph, table[:, 0] if layout == "case" else table, total, resolve)
        self.log_evidences = by_case
        self.converged = not complaint
        self.diagnostics = {"converged": self.converged, **diagnostics}
        if complaint:
            warn(complaint, ConvergenceWarning)

    def summary(self) -> Summary:
        summary = super().summary()
        notes = [f"{k.replace('_', ' ')} {v:.4g}" for k, v in list(self.diagnostics.items())[1:]]
        if isinstance(self.log_evidence, float):
            notes.insert(0, f"log evidence {self.log_evidence:.6g} ({self.log_evidence_kind})")
        verdict = "" if self.converged else ", NOT CONVERGED"
        return replace(summary, title=f"{summary.title}{verdict}: {', '.join(notes)}")


Result = TypeVar("Result", bound=ApproximatePosterior)


class IterativeEngine(Imputer, Generic[Result]):
    """An engine that iterates until nothing moves by more than `tol`, or warns at `max_iter`."""

    def __init__(self, model: Model) -> None:
        self.model = checked_model(model)

    def query(
        self, evidence: Evidence | None = None, max_iter: int = 1000, tol: float = 1e-9
    ) -> Result:
        """The posterior given one case."""
        return self._checked(one_case(self.model.graph, evidence), "case", max_iter, tol)

    @keeps_rows
    def query_cases(self, frame: Any, max_iter: int = 1000, tol: float = 1e-9) -> Result:
        """The posterior of each row."""
        data = many_cases(self.model.graph, frame)
        found: Result = on_table(self, data, lambda e, own: e._checked(own, "cases", max_iter, tol))
        return found

    @keeps_rows
    def query_sequence(
        self, frame: Any, lengths: ArrayLike | None = None, max_iter: int = 1000, tol: float = 1e-9
    ) -> Result:
        """The posterior at each step, for a slice graph."""
        return self._checked(sequences(self.model.graph, frame, lengths), "steps", max_iter, tol)

    def _checked(self, data: Data, layout: Layout, max_iter: int, tol: float) -> Result:
        return self._solve(data, layout, count_of("max_iter", max_iter), number_below("tol", tol))

    def _solve(self, data: Data, layout: Layout, max_iter: int, tol: float) -> Result:
        raise NotImplementedError


def independent_moments(
    sites: Sites, mean: FloatArray, variance: FloatArray, numbers: tuple[int, ...], layout: Layout
) -> RealMarginal:
    """The joint of real variables whose entries are independent, from moments by site."""
    members = np.concatenate([sites.every(number) for number in numbers], axis=1)
    members = members[0] if layout == "case" else members
    return RealMarginal(mean[members], variance[members][..., None] * np.eye(members.shape[-1]))


def checked_model(model: Model) -> Model:
    if not isinstance(model, Model):
        raise ModelError(
            f"An engine needs a pgm.Model, not a {type(model).__name__}. Wrap a graph in "
            "pgm.Model(graph), or learn it with pgm.em."
        )
    return model


def one_case(graph: Graph, evidence: Evidence | None) -> Data:
    _require_plain(graph)
    return encode_evidence(graph, evidence)


def many_cases(graph: Graph, frame: Any) -> Data:
    _require_plain(graph)
    return _with_rows(encode(graph, frame))


def sequences(graph: Graph, frame: Any, lengths: ArrayLike | None) -> Data:
    if not graph.is_slice:
        raise DataError("This graph is not a slice of a sequence. Use `query` or `query_cases`.")
    return _with_rows(encode(graph, frame, lengths=lengths))


def _require_plain(graph: Graph) -> None:
    if graph.is_slice:
        raise DataError(
            "This graph is a slice of a sequence. Use `query_sequence`, or model.unroll(steps)."
        )


def _with_rows(data: Data) -> Data:
    if not data.rows:
        raise DataError("The data have no rows. Give at least one.")
    return data
