"""`pgm show` and `pgm impute`."""

import warnings
from collections.abc import Iterator
from typing import Any

import click

import pgm
from pgm.cli import paths
from pgm.cli.commands.cases import write_rows
from pgm.cli.console import data_source, note_approximation, say, say_json, say_table
from pgm.cli.findings import variable_names
from pgm.cli.options import (
    Budget,
    Reading,
    budget_options,
    choice,
    format_option,
    load_model,
    model_argument,
    reading_options,
    seed_option,
    sequence_option,
    table_output_option,
    verbatim_option,
)
from pgm.cli.progress import working


@click.command()
@model_argument
@click.argument("variables", metavar="[VAR]...", nargs=-1)
@format_option()
def show(path: str, variables: tuple[str, ...], style: str) -> None:
    """A model's tables and parameters: all, or those of some variables."""
    model = load_model(path)
    tables = model.tables(*variable_names(model, variables))
    if not tables:
        raise pgm.DataError("A decision or an input has no table. `pgm decide` gives the policy.")
    if style == "json":
        say_json([vars(table) for table in tables])
        return
    for at, table in enumerate(tables):
        summary = table.summary()
        say("\n" * bool(at) + summary.title)
        say_table(summary.header, summary.rows)


@click.command()
@model_argument
@click.argument("data", metavar="DATA", type=paths.ROWS)
@click.option("--draw", is_flag=True, help="Draw from each row's posterior, not its best values.")
@choice("--impossible", ["stop", "blank"], "What to do at a row of probability zero.")
@sequence_option
@seed_option
@table_output_option
@verbatim_option
@reading_options
@budget_options
def impute(
    path: str,
    data: str,
    draw: bool,
    impossible: str,
    sequence: str | None,
    seed: int | None,
    output: str,
    verbatim: bool,
    reading: Reading,
    budget: Budget,
) -> None:
    """Fill the gaps of a CSV or Parquet file, with the most probable state or the posterior mean.

    The rows and columns come out in their order. DATA may be - for standard input.
    """
    import numpy as np

    from pgm.cli.predictions import model_chunks, refuse_impossible
    from pgm.cli.rows import sequence_lengths

    model, rng = load_model(path), np.random.default_rng(seed)
    engine, blanks = budget.best(model, seed), impossible == "blank"

    def tables() -> Iterator[Any]:
        for chunk in model_chunks(data_source(data), model, reading.dialect):
            if not len(chunk.table):
                yield chunk.table
                continue
            options: dict[str, Any] = {"lengths": sequence_lengths(model.graph, chunk, sequence)}
            try:
                filled = engine.impute(chunk.table, draw=draw, rng=rng, **options)
            except pgm.ImpossibleEvidenceError:
                refuse_impossible(engine, chunk, chunk.table, options["lengths"], blanks)
                with warnings.catch_warnings(action="ignore"):
                    filled = engine.impute(
                        chunk.table, draw=draw, rng=rng, impossible="blank", **options
                    )
            yield filled

    with working("Imputing", output):
        write_rows(tables(), output, verbatim)
    note_approximation(engine)
