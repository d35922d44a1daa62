"""The reference engine: slow, short, and sharing no arithmetic with the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray, IntArray
from pgm.data.encoded import GAP, Data
from pgm.data.encoding import Evidence, encode, encode_evidence
from pgm.errors import DataError, ImpossibleEvidenceError, ModelError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.frames import keeps_rows
from pgm.infer.imputation import Imputer
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.posterior import Explanation, Posterior
from pgm.lower.plates import Plates
from pgm.reference.cases import Solved, solve
from pgm.reference.density import unrolled, unrolled_numbers


class _Row(NamedTuple):
    """A solved case or sequence, and the numbers that one row's variables have in it."""

    solved: Solved
    numbers: IntArray


class EnumeratedPosterior(Posterior):
    """A posterior that also holds `log_evidences`, one for each case or sequence."""

    method = "enumeration"
    log_evidences: FloatArray


class Enumeration(Imputer):
    """Exact answers by summing over every configuration, in log space.

    Linear-Gaussian variables become one dense Gaussian for each configuration. Other real and count
    variables must be observed, or have no observed descendant.

    Args:
        model: A small model.
        max_entries: Refuses a case whose configurations, times the size of its covariance matrix,
            are more than this.
    """

    def __init__(self, model: Model, *, max_entries: int = 1 << 22) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"Enumeration needs a pgm.Model, not a {type(model).__name__}.")
        self.model = model
        self.max_entries = max_entries

    def query(self, evidence: Evidence | None = None) -> EnumeratedPosterior:
        """The posterior of every variable, and of any joint, given hard or soft evidence."""
        solved = self._possible(self.model, self._case(evidence), "The evidence")
        return self._posterior(self._rows([solved]), solved.log_evidence, [solved], single=True)

    def log_evidence(self, evidence: Evidence | None = None) -> float:
        """log P(e), or log Z given e. It is minus infinity for impossible evidence."""
        return solve(self.model, self._case(evidence), self.max_entries).log_evidence

    def most_probable(self, evidence: Evidence | None = None) -> Explanation:
        """The assignment with the largest product of factors, and the log of that product."""
        data = self._case(evidence)
        return self._possible(self.model, data, "The evidence").mode(data)

    @keeps_rows
    def query_cases(self, frame: Any) -> EnumeratedPosterior:
        """The posterior in each row of a frame, in which any cell may be missing."""
        data = encode(self._plain_graph(), frame)
        if data.groups:
            plates = Plates(self.model.graph, data)
            whole = self._possible(self.model.on(plates.graph), plates.data, "The table")
            members = np.array(list(map(plates.of_rows, self.model.variables))).T
            rows = [_Row(whole, numbers) for numbers in plates.firsts + members]
            return self._posterior(rows, np.array([whole.log_evidence]), [whole])
        cases = [
            self._possible(self.model, data.cases(row, row + 1), f"Row {row}")
            for row in range(data.rows)
        ]
        return self._posterior(self._rows(cases), np.array([c.log_evidence for c in cases]), cases)

    @keeps_rows
    def query_sequence(self, frame: Any, lengths: ArrayLike | None = None) -> EnumeratedPosterior:
        """The posterior at each step of sequences, by unrolling the slice graph over each."""
        graph = self.model.graph
        data = encode(graph, frame, lengths=lengths)
        sequences, rows = [], []
        for number in range(len(data.bounds) - 1):
            sequence = data.cases(number, number + 1)
            plain = unrolled(self.model, sequence.rows)
            numbers = unrolled_numbers(graph, sequence.rows)
            case = _as_one_case(sequence, numbers)
            sequences.append(self._possible(plain, case, f"Sequence {number}"))
            rows += [_Row(sequences[-1], step) for step in numbers]
        return self._posterior(rows, sum(s.log_evidence for s in sequences), sequences)

    def _plain_graph(self) -> Graph:
        if self.model.graph.is_slice:
            raise DataError(
                "This model is a slice of a sequence. Use query_sequence, or model.unroll(steps)."
            )
        return self.model.graph

    def _case(self, evidence: Evidence | None) -> Data:
        return encode_evidence(self._plain_graph(), evidence)

    def _rows(self, cases: Sequence[Solved]) -> list[_Row]:
        return [_Row(solved, np.arange(len(self.model.variables))) for solved in cases]

    def _possible(self, model: Model, data: Data, subject: str) -> Solved:
        solved = solve(model, data, self.max_entries)
        if solved.log_evidence == -np.inf:
            raise ImpossibleEvidenceError(
                f"{subject} has probability zero, so it has no posterior. Remove a finding, or "
                "check the model's zeros."
            )
        return solved

    def _posterior(
        self, rows: list[_Row], log_evidence: Any, cases: Sequence[Solved], single: bool = False
    ) -> EnumeratedPosterior:
        graph = self.model.graph

        def stacked(parts: list[FloatArray], *shape: int) -> FloatArray:
            return np.reshape(parts, shape if single else (len(rows), *shape))

        def resolve(numbers: tuple[int, ...]) -> Marginal | RealMarginal:
            variables = [graph.variables[number] for number in numbers]
            asked = [(row.solved, row.numbers[list(numbers)].tolist()) for row in rows]
            if graph.variables.sizes[numbers[0]]:
                tables = [solved.table(own) for solved, own in asked]
                return labelled(stacked(tables, *(v.size for v in variables)), variables)
            moments = [solved.moments(own) for solved, own in asked]
            width = sum(variable.width for variable in variables)
            return RealMarginal(
                stacked([m.mean for m in moments], width),
                stacked([m.covariance for m in moments], width, width),
            )

        discrete = np.flatnonzero(graph.variables.sizes).tolist()
        marginals = [np.asarray(resolve((variable,))) for variable in discrete]
        flat = np.concatenate([stacked([], 0), *marginals], axis=-1).T
        posterior = EnumeratedPosterior(graph, flat, log_evidence, resolve)
        posterior.log_evidences = np.array([case.log_evidence for case in cases])
        return posterior


def _as_one_case(sequence: Data, numbers: IntArray) -> Data:
    codes = np.full((numbers.max(initial=-1) + 1, 1), GAP, dtype=np.int32)
    codes[numbers.T, 0] = sequence.codes
    values: dict[int, FloatArray] = {}
    likelihoods: dict[int, FloatArray] = {}
    for step, own in enumerate(numbers.tolist()):
        values |= {own[v]: value[step : step + 1] for v, value in sequence.values.items()}
        for variable, weights in sequence.likelihoods.items():
            earlier = likelihoods.get(own[variable], 1.0)
            likelihoods[own[variable]] = earlier * weights[step : step + 1]
    return Data(codes, values, likelihoods)
