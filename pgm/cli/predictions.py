"""Adds columns of posteriors to the chunks of a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import pgm
from pgm.arrays import FloatArray
from pgm.cli.rows import model_columns, places, sequence_lengths
from pgm.errors import warn
from pgm.formats.tables.chunks import Chunk
from pgm.formats.tables.reading import Dialect, read_chunks, read_whole

#: A posterior holds every state of the model for each row, so this bounds the rows in one query.
_MAX_POSTERIOR_ENTRIES = 1 << 22
_LOG_EVIDENCE = "log_evidence"


@dataclass(frozen=True)
class Predictor:
    """Answers for `queries`, or with none for each variable that the file has no column for."""

    model: pgm.Model
    engine: Any
    queries: Sequence[str]
    hidden: Sequence[str]
    sequence: str | None
    with_log_evidence: bool
    blanks_impossible: bool

    def given(self, chunk: Chunk) -> dict[str, set[str]]:
        """The columns that are evidence, each with the variables that it holds."""
        columns, hidden = model_columns(self.model.graph, chunk.table), set(self.hidden)
        for name, held in columns.items():
            if held & hidden and held - hidden:
                raise pgm.DataError(
                    f"{chunk.file.name}, column {name!r}: it holds {min(held - hidden)!r} too. "
                    "Hide all of it, or give each variable a column."
                )
        return {name: held for name, held in columns.items() if not held & hidden}

    def tables(self, chunk: Chunk) -> Iterator[Any]:
        """The chunk's rows with their answers, in one table or more."""
        graph, rows = self.model.graph, len(chunk.table)
        size = max(1, _MAX_POSTERIOR_ENTRIES // (int(graph.state_offsets[-1]) + 1))
        if graph.is_slice or graph.views or rows <= size:
            yield self._answered(chunk)
        else:
            yield from (self._answered(chunk.rows(at, at + size)) for at in range(0, rows, size))

    def _answered(self, chunk: Chunk) -> Any:
        table = chunk.table
        given = self.given(chunk)
        asked = self._asked(set().union(*given.values()))
        names = [name for variable in asked for name in _headings(variable)]
        names += [_LOG_EVIDENCE] * self.with_log_evidence
        for name in set(names) & set(table.column_names):
            raise pgm.DataError(
                f"{chunk.file.name} already has a column {name!r}. Rename or remove it."
            )
        values = np.full((len(table), len(names)), np.nan)
        if len(table):
            self._fill(values, chunk, list(given), asked)
        answers = [pa.array(column, from_pandas=True) for column in values.T]
        return pa.table([*table.columns, *answers], names=[*table.column_names, *names])

    def _asked(self, present: set[str]) -> list[pgm.Variable]:
        variables = self.model.variables
        if self.queries:
            for name in present.intersection(self.queries):
                warn(
                    f"The column {name!r} is evidence wherever it is filled in. To predict it from "
                    "the other columns, name it in --hide."
                )
            return [variables[name] for name in self.queries]
        absent = [v for v in variables if v.name not in present]
        if not absent and not self.with_log_evidence:
            raise pgm.DataError("Every variable has a column. Name those to predict with --query.")
        return absent

    def _fill(
        self, values: FloatArray, chunk: Chunk, given: list[str], asked: list[pgm.Variable]
    ) -> None:
        frame: Any = chunk.table.select(given) if given else [{}] * len(values)
        lengths = sequence_lengths(self.model.graph, chunk, self.sequence)
        posterior = self.posterior(chunk, frame, lengths)
        parts = [_figures(posterior[variable.name]) for variable in asked]
        if self.with_log_evidence and self.model.graph.is_slice:
            counts = len(values) if lengths is None else lengths
            parts.append(np.repeat(posterior.log_evidences, counts))
        elif self.with_log_evidence:
            parts.append(np.broadcast_to(posterior.log_evidence, len(values)))
        if not posterior.exact:
            message = f"These answers are approximate, by {posterior.method}."
            warn(message)
        values[:] = np.column_stack(parts)
        values[posterior.impossible] = np.nan

    def posterior(self, chunk: Chunk, frame: Any, lengths: Any) -> Any:
        query = self.engine.query_cases
        if self.model.graph.is_slice:
            query = partial(self.engine.query_sequence, lengths=lengths)
        try:
            return query(frame)
        except pgm.ImpossibleEvidenceError:
            if self.model.graph.views:
                raise
            refuse_impossible(self.engine, chunk, frame, lengths, self.blanks_impossible)
            return query(frame, impossible="blank")


def model_chunks(source: Any, model: pgm.Model, dialect: Dialect) -> Iterator[Chunk]:
    """A row's posterior may depend on the other rows of its sequence, so those are read whole."""
    if model.graph.is_slice or model.graph.views:
        return iter([read_whole(source, model, dialect)])
    return read_chunks(source, model, dialect)


def refuse_impossible(engine: Any, chunk: Chunk, frame: Any, lengths: Any, blanks: bool) -> None:
    """Name the lines of probability zero: in a warning if they are to be blank, else an error."""
    fine = engine.log_evidences(frame, lengths=lengths) > -np.inf
    is_slice = engine.model.graph.is_slice
    counts = np.full(len(fine), len(frame) if is_slice else 1) if lengths is None else lengths
    where = places(chunk, (np.cumsum(counts) - counts)[~fine])
    what = "the sequence that starts here" if is_slice else "this evidence"
    problem = f"{where}: {what} is impossible, with probability zero under the model."
    if not blanks:
        raise pgm.ImpossibleEvidenceError(
            f"{problem} Correct it, or add --impossible blank to leave such answers empty."
        ) from None
    warn(f"{problem} Its answers are left empty.")


def _headings(variable: Any) -> list[str]:
    if isinstance(variable, pgm.Discrete):
        return [f"{variable.name}={state}" for state in variable.states]
    return [f"{name}:{moment}" for moment in ("mean", "sd") for name in variable.column_names]


def _figures(belief: Any) -> FloatArray:
    if isinstance(belief, pgm.RealMarginal):
        return np.column_stack([belief.mean, belief.sd])
    return np.asarray(belief)
