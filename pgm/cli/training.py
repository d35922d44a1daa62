"""The data and the starting point of `pgm fit`."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

import pgm
from pgm.cli.console import data_source, note
from pgm.cli.rows import model_columns, named_column, sequence_lengths
from pgm.data.encoded import Data
from pgm.formats.files import format_to_write
from pgm.formats.networks.arcs import read_arcs
from pgm.formats.tables.cells import Weight
from pgm.formats.tables.chunks import Chunk, joined
from pgm.formats.tables.reading import Dialect, read_chunks
from pgm.queries.rewriting import rebuilt

#: Past this many rows times variables, the file is read again for each update instead of held.
MAX_HELD_CELLS = 50_000_000


def check_writable(loaded: pgm.Model | pgm.Graph, output: str) -> None:
    """Refuse now what would otherwise be refused only after the fit."""
    format = format_to_write(output)
    if isinstance(loaded, pgm.Model):
        with warnings.catch_warnings(action="ignore"):
            pgm.write(loaded, os.devnull, format)


def graph_of_arcs(path: str, data: str, dialect: Dialect, weights: str | None) -> pgm.Graph | None:
    """The unset network of a list of arcs, over the columns of `data`; or None for a model."""
    if (listed := read_arcs(path)) is None:
        return None
    if not os.path.isfile(data):
        raise pgm.DataError(f"{path} takes its states from DATA, so that must be a file.")
    from pgm.learn.structure.learning import network_of_arcs

    frame = pgm.read_data(data, **vars(dialect))
    return starting_graph(network_of_arcs(frame, *listed, weights).graph, True, 0)


def starting_graph(graph: pgm.Graph, fresh: bool, pseudo_count: float) -> pgm.Graph:
    """The graph with its free values unset if `fresh`, and with any prior on its tables."""
    if pseudo_count and not any(block.constraint == "simplex" for block in graph.blocks.values()):
        raise pgm.DataError("The model has no table of probabilities. Leave out --pseudo-count.")

    def restarted(number: int) -> pgm.Factor:
        factor, parameters = graph.factors[number], {}
        for name, (key, _) in graph.bindings[number].items():
            block, parameter = graph.blocks[key], factor.parameters.get(name, pgm.Parameter())
            if fresh and block.value is not None:
                kept = None if block.frozen is None else np.where(block.frozen, block.value, np.nan)
                parameter = replace(parameter, value=kept)
            if pseudo_count and block.constraint == "simplex":
                parameter = replace(parameter, prior=pgm.Dirichlet(1 + pseudo_count))
            parameters[name] = parameter
        return replace(factor, parameters=parameters)

    factors = list(map(restarted, range(len(graph.factors) - len(graph.derived))))
    rules = [start for start in graph.initial if not isinstance(start, pgm.Factor)]
    split = len(graph.repeated)
    return rebuilt(graph, factors[:split], [*factors[split:], *rules])


def read_training_data(
    graph: pgm.Graph, path: str, dialect: Dialect, weights: str | None, sequence: str | None
) -> Data | Callable[[], Iterator[Data]]:
    """The encoded cases, or for a file too large to hold, a function that yields them in chunks."""
    if weights and model_columns(graph, pa.table({weights: []})):
        raise pgm.DataError(f"--weights names a variable, {weights!r}. Give a column of its own.")
    columns = [*graph.variables.groups, Weight(weights)] if weights else graph

    def encoded(chunk: Chunk) -> Data:
        lengths = sequence_lengths(graph, chunk, sequence)
        frame = chunk.table.select(list(model_columns(graph, chunk.table)))
        if not frame.num_columns:
            raise pgm.DataError(f"{chunk.file.name} has no column for any variable of the model.")
        data = pgm.encode(graph, frame, lengths=lengths)
        return pgm.encode(graph, data, weights=_weights(chunk, weights, data)) if weights else data

    def chunks() -> Iterator[Chunk]:
        return read_chunks(data_source(path), columns, dialect)

    # A pipe cannot be read twice, and a sequence or a group cannot be cut.
    can_stream = os.path.isfile(path) and not (graph.is_slice or graph.views)
    held, rows = [], 0
    for chunk in chunks():
        held.append(chunk)
        rows += len(chunk.table)
        if can_stream and rows * len(graph.variables) > MAX_HELD_CELLS:
            _note_hidden(graph, chunk)
            return lambda: (encoded(chunk) for chunk in chunks() if len(chunk.table))
    whole = joined(held)
    if not len(whole.table):
        raise pgm.DataError(f"{whole.file.name} has a header but no rows. Give at least one.")
    _note_hidden(graph, whole)
    return encoded(whole)


def _weights(chunk: Chunk, column: str, data: Data) -> Any:
    """One weight for each case or sequence."""
    values = named_column(chunk, column, "--weights").cast(pa.float64()).to_numpy()
    firsts = values[data.bounds[:-1]]
    problems = {
        "a weight cannot be negative.": values < 0,
        "the weight changes within a sequence.": values != np.repeat(firsts, np.diff(data.bounds)),
    }
    for problem, rows in problems.items():
        if rows.any():
            raise pgm.DataError(
                f"{chunk.place(int(np.argmax(rows)))}, column {column!r}: {problem}"
            )
    return firsts


def _note_hidden(graph: pgm.Graph, chunk: Chunk) -> None:
    present = set().union(*model_columns(graph, chunk.table).values())
    hidden = [v.name for v in graph.variables if v.name not in present]
    if hidden:
        listed = ", ".join(map(repr, hidden[:10])) + (" and more" if len(hidden) > 10 else "")
        note(f"{chunk.file.name} has no column for these, so they are hidden: {listed}.")
