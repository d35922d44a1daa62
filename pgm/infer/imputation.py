"""Fills the gaps of a frame, and answers around impossible rows, with any engine."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import Array, BoolArray, Seed
from pgm.containers.cells import as_array
from pgm.data.columns import named_columns, state_codes
from pgm.data.encoded import GAP, Data
from pgm.data.encoding import encode
from pgm.data.names import own_columns
from pgm.data.writing import state_cells, with_cells, with_columns
from pgm.errors import DataError, ImpossibleEvidenceError, UnsupportedError, warn
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Count, Discrete, Input, Plate
from pgm.infer.posterior import Posterior

Impossible = Literal["stop", "blank"]
Answer = TypeVar("Answer", bound=Posterior)


def around_impossible(
    engine: Any, data: Data, impossible: Impossible, query: Callable[[Data], Answer]
) -> Answer:
    """`query`'s answer. With "blank", it is NaN for a case or sequence of probability zero."""
    if impossible not in ("stop", "blank"):
        raise DataError(f"`impossible` is 'stop' or 'blank', not {impossible!r}.")
    try:
        return query(data)
    except ImpossibleEvidenceError:
        if impossible == "stop" or data.groups or not hasattr(engine, "log_evidences"):
            raise
    cases = engine.log_evidences(data) == -np.inf
    rows = np.repeat(cases, np.diff(data.bounds))
    found = query(_emptied(engine.model.graph, data, rows))
    found.blank(rows, cases)
    return found


def _emptied(graph: Graph, data: Data, rows: BoolArray) -> Data:
    values = {
        number: own
        if isinstance(graph.variables[number], Input)
        else np.where(rows[:, None], np.nan, own)
        for number, own in data.values.items()
    }
    soft = {number: np.where(rows[:, None], 1.0, own) for number, own in data.likelihoods.items()}
    codes = np.where(rows, GAP, data.codes).astype(data.codes.dtype)
    codes[graph.covariates] = data.codes[graph.covariates]
    return replace(data, codes=codes, values=values, likelihoods=soft)


class Imputer:
    """Gives `impute` to an engine that has `query_cases` or `query_sequence`."""

    model: Model

    def impute(
        self,
        frame: Any,
        *,
        lengths: ArrayLike | str | None = None,
        draw: bool = False,
        impossible: Impossible = "stop",
        rng: Seed = None,
    ) -> Any:
        """A copy of the frame, of the same kind and types, with the gaps of its variables filled.

        A gap gets its most probable state, or its posterior mean, which is rounded for a count or
        a column of integers. Where such states contradict each other, an exact engine gives their
        row its most probable completion instead.

        Args:
            lengths: The lengths of the sequences, or the name of a column that labels them.
            draw: Fill each row with a joint draw from its posterior, for multiple imputation.
            impossible: With "blank", a row of probability zero keeps its gaps, with a warning.
            rng: Seeds the draws.
        """
        engine: Any = self
        graph = self.model.graph
        data, columns = encode(graph, frame, lengths=lengths), named_columns(frame)[0]
        places = [
            (name, entries)
            for name, entries in _places(graph, columns)
            if _gaps(data, entries).any()
        ]
        if not places:
            return with_columns(frame, {})
        query = engine.query_sequence if graph.is_slice else engine.query_cases
        posterior = around_impossible(engine, data, impossible, query)
        skipped = np.zeros(data.rows, dtype=bool) | posterior.impossible
        if skipped.any():
            warn(
                f"{skipped.sum()} of the rows are impossible under the model, first row "
                f"{skipped.argmax()}. They keep their gaps."
            )
        usable = _emptied(graph, data, skipped)
        numbers = sorted({number for _, entries in places for number, _ in entries})
        filled = (
            _drawn(engine, usable, numbers, rng)
            if draw
            else _best(engine, usable, numbers, posterior)
        )
        changed = {}
        for name, entries in places:
            gaps = _gaps(data, entries) & ~skipped[:, None]
            cells = np.column_stack(
                [_cells(graph, filled, *entry, columns[name]) for entry in entries]
            )
            if len(entries) == 1:
                changed[name] = with_cells(columns[name], np.flatnonzero(gaps), cells[gaps])
            else:
                changed[name] = _with_entries(name, columns[name], gaps, cells)
        return with_columns(frame, changed)


def _places(graph: Graph, columns: dict[str, Any]) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Each column that may have gaps, with the variable and entry of each cell in a row."""
    variables = graph.variables
    for first, group in zip(variables.starts, variables.groups, strict=False):
        if isinstance(getattr(group, "prototype", group), Input):
            continue
        members = list(group) if isinstance(group, Plate) else [group]
        entries = [
            [(n, at) for at in range(getattr(v, "dim", 1))] for n, v in enumerate(members, first)
        ]
        if isinstance(group, Plate) and group.name in columns:
            yield group.name, [entry for own in entries for entry in own]
            continue
        for member, own in zip(members, entries, strict=True):
            names = own_columns(variables, member, columns)
            yield from zip(
                names, [own] if len(names) == 1 else ([entry] for entry in own), strict=False
            )


def _gaps(data: Data, entries: list[tuple[int, int]]) -> BoolArray:
    """(rows, entries). Soft evidence is no gap."""
    return np.column_stack(
        [
            np.isnan(data.values[number][:, at])
            if number in data.values
            else (data.codes[number] == GAP) & (number not in data.likelihoods)
            for number, at in entries
        ]
    )


def _cells(graph: Graph, filled: dict[int, Array], number: int, at: int, column: Any) -> Array:
    variable = graph.variables[number]
    if isinstance(variable, Discrete):
        return np.asarray(state_cells(variable, column)[filled[number]])
    values = filled[number].reshape(len(filled[number]), -1)[:, at]
    if isinstance(variable, Count):
        values = np.nan_to_num(values).round().astype(np.int64)
    return values.astype(object)


def _with_entries(name: str, column: Any, gaps: BoolArray, cells: Array) -> Any:
    """A vector or a plate that was given as one array."""
    given = as_array(column)
    if hasattr(column, "columns") or given.size != gaps.size:
        raise UnsupportedError(
            f"To fill {name!r}, give it as an array or as a column for each entry."
        )
    filled = with_cells(given.ravel(), np.flatnonzero(gaps), cells[gaps]).reshape(given.shape)
    return filled.tolist() if isinstance(column, list | tuple) else filled


def _best(engine: Any, data: Data, numbers: list[int], posterior: Posterior) -> dict[int, Array]:
    variables, codes, filled = engine.model.variables, data.codes.copy(), {}
    for number in numbers:
        belief = np.asarray(posterior[variables[number].name])
        filled[number] = belief.argmax(axis=1) if variables.sizes[number] else belief
    discrete = [number for number in numbers if variables.sizes[number]]
    if not discrete or data.groups or not hasattr(engine, "most_probable_sequence"):
        return filled
    for number in discrete:
        codes[number] = np.where(
            (codes[number] == GAP) & ~posterior.impossible, filled[number], codes[number]
        )
    clashes = engine.log_evidences(replace(data, codes=codes)) == -np.inf
    if clashes.any():
        rows = np.repeat(clashes, np.diff(data.bounds))
        best = engine.most_probable_sequence(_as_sequences(data)).assignment
        for number in discrete:
            filled[number][rows] = state_codes(
                variables[number], best[variables[number].name][rows]
            )
    return filled


def _drawn(engine: Any, data: Data, numbers: list[int], rng: Seed) -> dict[int, Array]:
    if not hasattr(engine, "sample_sequence"):
        raise UnsupportedError("This engine draws no completions. Use pgm.JunctionTree.")
    drawn, filled = engine.sample_sequence(_as_sequences(data), rng=rng), {}
    for number in numbers:
        own = drawn[(variable := engine.model.variables[number]).name][0]
        filled[number] = state_codes(variable, own) if isinstance(variable, Discrete) else own
    return filled


def _as_sequences(data: Data) -> Data:
    """Each case as a sequence of one step."""
    return data if data.groups else replace(data, lengths=np.diff(data.bounds))
