"""Draws from a model, as tables of bounded size."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import pgm
from pgm.cli.options import Budget
from pgm.formats.tabular import CHUNK_CELLS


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
    engine = budget.engine(model)
    size = max(1, CHUNK_CELLS // (len(graph.variables) * (steps or 1)))
    for first in range(0, count, size):
        cases = min(size, count - first)
        if steps is None and (evidence or not graph.is_directed):
            draws = engine.sample(cases, evidence, rng=rng)
        else:
            draws = pgm.sample(model, cases, rng=rng, steps=steps)
        columns = _columns(graph, draws, cases * (steps or 1))
        if steps is not None:
            label = "sequence" + "_" * ("sequence" in columns)
            columns = {label: np.repeat(np.arange(first, first + cases), steps), **columns}
        yield pa.table(columns)


def _columns(graph: pgm.Graph, draws: Mapping[str, Any], rows: int) -> dict[str, Any]:
    columns = {}
    for variable in graph.variables:
        values = np.asarray(draws[variable.name]).reshape(rows, -1)
        if isinstance(variable, pgm.Discrete):
            columns[variable.name] = pa.array(values[:, 0], pa.string()).dictionary_encode()
        else:
            columns.update(zip(variable.column_names, values.T, strict=True))  # type: ignore[attr-defined]
    return columns
