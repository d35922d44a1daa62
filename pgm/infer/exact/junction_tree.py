"""The exact engine."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator
from pgm.arrays import FloatArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import Evidence, checked_evidence, encode, encode_evidence
from pgm.errors import DataError, ImpossibleEvidenceError, ModelError, UnsupportedError, warn
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.graph.variables import Input, Variable
from pgm.infer import ancestral
from pgm.infer.exact.online import OnlineFilter
from pgm.infer.exact.partitions import query_partitions
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.prepared import Deferred, Prepared
from pgm.infer.exact.run import NO_DRAWS
from pgm.infer.exact.workspace import Workspace
from pgm.infer.frames import Columns, keeps_rows
from pgm.infer.imputation import Impossible, Imputer, around_impossible
from pgm.infer.normalization import normalized
from pgm.infer.posterior import Explanation, Lookup, Posterior, SequencePosterior, of_rows
from pgm.infer.workers import is_dask_frame
from pgm.lower.network import Network
from pgm.plan.plan import Plan


class JunctionTree(Imputer):
    """Exact inference. It plans on first use and keeps its plans; threads may share it.

    Evidence is a dict by variable name. A value is a state, a weight for each state (soft
    evidence), or a number or vector. Data are whatever `pgm.encode` takes.

    Args:
        model: Any model that has an exact plan.
        max_memory: Bytes, or text such as "8GB". The default is 60% of what is free. A tight
            budget costs time, through recomputation and conditioning.
        max_time: A plan estimated to take more seconds a case is refused. None is no limit.
        n_jobs: Threads for cases, sequences, branches and large cliques; -1 is one for each core.
        order: An elimination order of all variables of a discrete model, instead of a search.
        client: A Dask client, for conditioning branches and for cases in a Dask data frame.
    """

    def __init__(
        self,
        model: Model,
        *,
        max_memory: float | str | None = None,
        max_time: float | None = 600.0,
        n_jobs: int | None = 1,
        order: Iterable[str | Variable] | None = None,
        client: Any = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ModelError(
                f"JunctionTree needs a pgm.Model, not a {type(model).__name__}. Wrap a graph in "
                "pgm.Model(graph), or pass fit.model or estimator.model_."
            )
        self.model, self._graph, self._network = model, model.graph, Network.of(model.graph)
        self._is_tabular = self._network.is_tabular and not self._graph.is_slice
        numbers = None if order is None else [model.variables.number(v) for v in order]
        if numbers is not None and (
            not self._is_tabular or sorted(numbers) != list(range(len(model.variables)))
        ):
            raise DataError("`order` must name every variable of a plain discrete model once.")
        self._has_order = numbers is not None
        steps = None if numbers is None else np.array(numbers, dtype=np.int64)
        self.workspace = Workspace(max_memory, n_jobs, max_time, steps, client)
        self.max_memory, self.max_time = self.workspace.budget.memory, max_time
        self.n_jobs = self.workspace.threads
        self._covariates = [] if len(self._network.undirected) else self._graph.covariates
        self._lookup: Lookup = {}
        self._prepared = Prepared(model, self.workspace)
        self._may_prepare = not (self._covariates or self._graph.is_slice or self._graph.views)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_network": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _network=Network.of(state["_graph"]))

    def __repr__(self) -> str:
        return f"<JunctionTree of {len(self.model.variables)} variables>"

    def _pass(self, data: Data, general: bool = False) -> ExactPass:
        """A forgotten prior should not pass for a uniform one."""
        for variable in self._covariates:
            if variable not in data.likelihoods and data.codes[variable].min(initial=0) < 0:
                warn(
                    f"{self.model.variables[variable].name!r} has no conditional and is not "
                    "observed, so each state has weight 1. Give it a conditional, or a value."
                )
        return ExactPass(self._graph, data, self.workspace, general=general)

    def _case(self, evidence: Evidence | None) -> ExactPass:
        self._require_plain()
        return self._pass(encode_evidence(self._graph, evidence), general=True)

    def _require_plain(self) -> None:
        if self._graph.is_slice:
            raise UnsupportedError(
                "This graph is one slice of a sequence. Use query_sequence and its kin, or query "
                "model.unroll(steps)."
            )

    def _sequences(self, frame: Any, lengths: ArrayLike | None) -> Data:
        data = encode(self._graph, frame, lengths=lengths)
        return encode(self._graph, data, lengths=[data.rows]) if data.lengths is None else data

    # One case

    def query(self, evidence: Evidence | None = None) -> Posterior:
        """Every marginal and log P(e), from one pass. Joints are computed when asked for."""
        if self._may_prepare and (evidence is None or type(evidence) is dict):
            findings = {**evidence} if evidence else {}
            if found := self._prepared.answer(findings):
                resolve = Deferred(self._query, findings)
                return Posterior(self._graph, found[0], found[1], resolve, self._lookup)
        return self._query(evidence)

    def _query(self, evidence: Evidence | None) -> Posterior:
        beliefs = self._explained(self._case(evidence).beliefs, evidence)
        log_z, resolve = float(beliefs.log_rows[0][0]), of_rows(beliefs.resolve, 0)
        return Posterior(self._graph, beliefs.probabilities()[:, 0], log_z, resolve, self._lookup)

    def _explained(self, work: Any, evidence: Evidence | None, *arguments: Any) -> Any:
        """Run a pass over one case, and name the findings instead of a row if it is impossible."""
        try:
            return work(self.model, *arguments)
        except ImpossibleEvidenceError:
            raise impossible(evidence) from None

    def log_evidence(self, evidence: Evidence | None = None) -> float:
        """log P(e), or log Z given e, without the marginals. Minus infinity if it is impossible."""
        return float(self._case(evidence).log_likelihoods(self.model)[0])

    def most_probable(self, evidence: Evidence | None = None) -> Explanation:
        """The most probable explanation, with the log of the product of all factors there.

        An unobserved count, or real of a family that is not Gaussian, is summed out and not listed.
        """
        log_probability, columns = self._completed(evidence, None, 0)
        assignment = {name: column[0] for name, column in columns.items()}
        return Explanation(Columns(assignment, self.model.variables, 0), log_probability)

    def sample(self, n: int, evidence: Evidence | None = None, *, rng: Seed = None) -> Columns:
        """`n` independent draws from the posterior, as arrays by variable name."""
        count_of("n", n)
        return self._completed(evidence, n, rng)[1]

    def _completed(
        self, evidence: Evidence | None, draws: int | None, rng: Seed
    ) -> tuple[float, Columns]:
        exact, random = self._case(evidence), generator(rng)
        logs, filled = self._explained(exact.complete, evidence, draws, random)
        return float(logs[0]), self._columns(filled, None if draws is None else random)

    def _columns(self, data: Data, rng: np.random.Generator | None) -> Columns:
        filled = data if rng is None else ancestral.complete(self.model, data, rng)
        return ancestral.decoded(self._graph, filled)

    def factor_marginals(self, evidence: Evidence | None = None) -> tuple[float, list[FloatArray]]:
        """log Z, and each table's posterior, shaped as `model.log_table`. Shared copies add up."""
        log_z, tables = self._by_factor(evidence, False)
        most = (factor.copies / factor.parameter_copies for factor in self._graph.factors)
        return log_z, list(map(np.minimum, tables, most))

    def table_derivatives(self, evidence: Evidence | None = None) -> tuple[float, list[FloatArray]]:
        """log Z, and its derivative by each entry of each factor's table, zero entries included."""
        return self._by_factor(evidence, True)

    def _by_factor(
        self, evidence: Evidence | None, derivatives: bool
    ) -> tuple[float, list[FloatArray]]:
        exact = self._case(evidence)
        for factor in (factor for factor in self._graph.factors if not factor.is_table):
            raise UnsupportedError(f"{factor.name} is not a table. Use `expectations` instead.")
        log_z, tables = exact.by_table(self.model, derivatives)
        if tables is None:
            raise impossible(evidence)
        return log_z, tables

    def plan(self, evidence: Evidence | None = None) -> Plan:
        """The size and cost of a query, without running it. For a slice graph, of one step."""
        graph, variables = self._graph, self.model.variables
        inputs = {v.name: np.zeros(v.dim) for v in variables.groups if isinstance(v, Input)}
        data = encode_evidence(graph, {**inputs, **checked_evidence(evidence)}, ranges=False)
        if graph.is_slice:
            steps = graph.lag + 2
            data = replace(ancestral.repeated(data, steps), lengths=np.array([steps]))
        return self._pass(data, general=not graph.is_slice).plan(self.model)

    # Many cases

    @keeps_rows
    def query_cases(self, frame: Any, *, impossible: Impossible = "stop") -> Posterior:
        """The posterior of each row, in which any cell may be missing.

        With `impossible="blank"`, a row of probability zero gets NaN instead of raising.
        """
        self._require_plain()
        if is_dask_frame(frame):
            own = partial(JunctionTree(self.model).query_cases, impossible=impossible)
            return query_partitions(self._graph, own, frame, self.workspace.client)
        return around_impossible(self, encode(self._graph, frame), impossible, self._cases)

    def _cases(self, data: Data) -> Posterior:
        exact = self._pass(data, self._has_order)
        beliefs = exact.beliefs(self.model)
        logs = exact.by_row(beliefs.log_rows)
        return Posterior(self._graph, beliefs.probabilities(), logs, beliefs.resolve, self._lookup)

    def log_likelihoods(self, frame: Any, *, lengths: ArrayLike | None = None) -> FloatArray:
        """log P(e | inputs) of each case or sequence. Minus infinity for an impossible one."""
        data = encode(self._graph, frame, lengths=lengths)
        return normalized(self._graph, data, self._log_evidences)

    def log_evidences(self, frame: Any, *, lengths: ArrayLike | None = None) -> FloatArray:
        """`log_evidence` for each case or sequence: with potentials, log Z given it."""
        return self._log_evidences(encode(self._graph, frame, lengths=lengths))

    def _log_evidences(self, data: Data) -> FloatArray:
        return self._pass(data).log_likelihoods(self.model)

    def expectations(
        self, frame: Any, *, lengths: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Expectations:
        """The log-likelihood and each factor's expected statistics: one E-step."""
        data = encode(self._graph, frame, lengths=lengths, weights=weights)
        return self._pass(data).expectations(self.model)

    # Sequences

    @keeps_rows
    def query_sequence(
        self, frame: Any, *, lengths: ArrayLike | None = None, impossible: Impossible = "stop"
    ) -> SequencePosterior:
        """Smoothing: the posterior of each step, one a row, given its whole sequence."""
        smooth = partial(self._steps, filtered=False)
        return around_impossible(self, self._sequences(frame, lengths), impossible, smooth)

    @keeps_rows
    def filter_sequence(self, frame: Any, *, lengths: ArrayLike | None = None) -> SequencePosterior:
        """Filtering: the posterior of each step given the steps up to it."""
        return self._steps(self._sequences(frame, lengths), filtered=True)

    def _steps(self, data: Data, filtered: bool, rows: slice = slice(None)) -> SequencePosterior:
        exact = self._pass(data)
        beliefs = exact.beliefs(self.model, filtered)
        logs, resolve = exact.by_case(beliefs.log_rows), of_rows(beliefs.resolve, rows)
        return SequencePosterior(self._graph, beliefs.probabilities()[:, rows], logs, resolve)

    def forecast(self, frame: Any, steps: int, *, inputs: Any = None) -> SequencePosterior:
        """The posterior of the `steps` steps after one sequence. `inputs` has a row for each."""
        count_of("steps", steps)
        past = self._sequences(frame, None)
        future = encode(self._graph, [{}] * steps if inputs is None else inputs)
        if future.rows != steps:
            raise DataError(f"`inputs` has {future.rows} rows. Give one for each step: {steps}.")
        data = encode(self._graph, past.followed_by(future), lengths=[past.rows + steps])
        ahead = self._steps(data, filtered=False, rows=slice(past.rows, None))
        return ahead.as_forecast(self.model, frame, past.rows, inputs)

    @keeps_rows
    def most_probable_sequence(
        self, frame: Any, *, lengths: ArrayLike | None = None
    ) -> Explanation:
        """The best path, as an array for each variable with one entry a step.

        As in `most_probable`, a variable with a gap that is summed out is not listed.
        """
        exact = self._pass(self._sequences(frame, lengths))
        logs, filled = exact.complete(self.model, None, NO_DRAWS)
        return Explanation(self._columns(filled, None), float(logs.sum()))

    @keeps_rows
    def sample_sequence(
        self, frame: Any, n: int = 1, *, lengths: ArrayLike | None = None, rng: Seed = None
    ) -> Columns:
        """`n` paths from the posterior, as an (n, steps, ...) array for each variable."""
        count_of("n", n)
        data, random = self._sequences(frame, lengths), generator(rng)
        filled = self._pass(data).complete(self.model, n, random)[1]
        columns = self._columns(filled, random).items()
        paths = {name: column.reshape(n, data.rows, *column.shape[1:]) for name, column in columns}
        return Columns(paths, self.model.variables, axes=2)

    def online(self) -> OnlineFilter:
        """A filter that takes one step at a time, in constant memory."""
        return OnlineFilter(self.model)


def impossible(evidence: Evidence | None) -> ImpossibleEvidenceError:
    findings = [f"{getattr(k, 'name', k)}={v}" for k, v in checked_evidence(evidence).items()]
    if not findings:
        return ImpossibleEvidenceError(
            "The model gives every assignment probability zero. Check its tables for zeros that "
            "contradict each other."
        )
    listed = ", ".join(findings[:8]) + (", ..." if len(findings) > 8 else "")
    return ImpossibleEvidenceError(
        f"The evidence is impossible: {listed} has probability zero under the model. Remove or "
        "correct a finding; pgm.queries.conflict tells which ones clash."
    )
