"""Draws from a model, as tables of bounded size."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import pgm
from pgm.cli.console import note_approximation
from pgm.cli.options import Budget
from pgm.cli.rows import model_columns, sequence_lengths
from pgm.formats.tables.chunks import Chunk
from pgm.formats.tables.reading import CHUNK_CELLS


def drawn_tables(
    model: pgm.Model,
    count: int,
    evidence: Mapping[str, Any],
    steps: int | None,
    seed: int | None,
    budget: Budget,
) -> Iterator[Any]:
    """`count` cases given `evidence`, or `count` sequences with a column that numbers them."""
    rng, graph = np.random.default_rng(seed), model.graph
    engine = budget.best(model, seed)
    size = max(1, CHUNK_CELLS // (len(graph.variables) * (steps or 1)))
    for first in range(0, count, size):
        cases = min(size, count - first)
        if steps is None and (evidence or not graph.is_directed):
            draws = engine.sample(cases, evidence, rng=rng)
            if not first:
                note_approximation(engine)
        else:
            draws = pgm.sample(model, cases, rng=rng, steps=steps)
        columns = _columns(graph, draws, cases * (steps or 1))
        if steps is not None:
            label = "sequence" + "_" * ("sequence" in columns)
            columns = {label: np.repeat(np.arange(first, first + cases), steps), **columns}
        yield pa.table(columns)


def tables_for_inputs(
    model: pgm.Model, chunk: Chunk, sequence: str | None, passes: int, seed: int | None
) -> Iterator[Any]:
    """A draw for each row of inputs, in each pass. Columns that name no variable pass through."""
    rng, graph, table = np.random.default_rng(seed), model.graph, chunk.table
    inputs = {v.name for v in graph.variables if isinstance(v, pgm.Input)}
    inputs.update(graph.variables[number].name for number in graph.covariates)
    if not inputs and not graph.views:
        raise pgm.DataError("The model has no input variables. Leave out --inputs.")
    if not len(table):
        raise pgm.DataError(f"{chunk.file.name} has no rows. Give a row of inputs for each draw.")
    columns, labels = model_columns(graph, table), {n for view in graph.views for n in view.via}
    given = table.select(
        [name for name, held in columns.items() if held <= inputs or name in labels]
    )
    if inputs and not given.num_columns:
        raise pgm.DataError(
            f"{chunk.file.name} has no column for the input {min(inputs)!r}. Add it."
        )
    data = pgm.encode(graph, given, lengths=sequence_lengths(graph, chunk, sequence))
    others = {name: table[name] for name in table.column_names if not columns.get(name)}
    for _ in range(passes):
        yield pa.table(others | _columns(graph, pgm.sample(model, rng=rng, given=data), len(table)))


def _columns(graph: pgm.Graph, draws: Mapping[str, Any], rows: int) -> dict[str, Any]:
    columns = {}
    for variable in graph.variables:
        values = np.asarray(draws[variable.name]).reshape(rows, -1)
        if isinstance(variable, pgm.Discrete):
            columns[variable.name] = pa.array(values[:, 0], pa.string()).dictionary_encode()
        else:
            columns.update(zip(variable.column_names, values.T, strict=True))  # type: ignore[attr-defined]
    return columns
