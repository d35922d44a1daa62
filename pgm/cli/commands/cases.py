"""The commands that write rows: `pgm predict` and `pgm sample`."""

from collections.abc import Iterable, Iterator
from typing import Any

import click

from pgm.cli import paths
from pgm.cli.console import data_source, destination, say_json, say_table
from pgm.cli.findings import Situation, situation_options, variable_names
from pgm.cli.options import (
    POSITIVE,
    Budget,
    Reading,
    budget_options,
    choice,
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
@click.argument("cases", metavar="CASES", type=paths.ROWS)
@click.option(
    "-q",
    "--query",
    metavar="VAR",
    multiple=True,
    help="A variable to predict.  [default: all that have no column]",
)
@click.option("--hide", metavar="VAR", multiple=True, help="Keep its column, but not as evidence.")
@click.option("--log-evidence", is_flag=True, help="Add a column with each case's log P(e).")
@click.option(
    "--score", is_flag=True, help="Print totals instead: log-likelihood, and --hide errors."
)
@choice("--format", ["table", "json"], "How to print the totals.", "style")
@choice("--impossible", ["stop", "blank"], "What to do at a row of probability zero.")
@sequence_option
@table_output_option
@verbatim_option
@reading_options
@budget_options
def predict(
    path: str,
    cases: str,
    query: tuple[str, ...],
    hide: tuple[str, ...],
    log_evidence: bool,
    score: bool,
    style: str,
    impossible: str,
    sequence: str | None,
    output: str,
    verbatim: bool,
    reading: Reading,
    budget: Budget,
) -> None:
    """Posteriors for each row of a CSV or Parquet file.

    The rows come out in their order, with their own columns, and then a column VAR=STATE for each
    state of a query variable. CASES may be - for standard input.
    """
    from pgm.cli.predictions import Predictor, model_chunks
    from pgm.cli.scores import scores

    if score and (query or log_evidence or output != "-"):
        raise click.UsageError("--score prints totals only: leave out -q, -o and --log-evidence.")
    model = load_model(path)
    predictor = Predictor(
        model,
        budget.best(model),
        variable_names(model, query),
        variable_names(model, hide),
        sequence,
        with_log_evidence=log_evidence,
        blanks_impossible=impossible == "blank",
    )
    source = data_source(cases)
    with working("Predicting", output) as work:
        chunks = model_chunks(source, model, reading.dialect)
        if score:
            _say_scores(scores(predictor, chunks), style)
            return

        def tables() -> Iterator[Any]:
            rows = 0
            for chunk in chunks:
                yield from predictor.tables(chunk)
                rows += len(chunk.table)
                work.detail, work.share = f"{rows:,} rows", chunk.file.share_read

        write_rows(tables(), output, verbatim)


@click.command()
@situation_options
@click.option(
    "-n",
    "--count",
    type=POSITIVE,
    help="Cases or sequences, or passes over --inputs.  [default: 10, or 1 pass]",
)
@click.option("--inputs", type=paths.ROWS, help="Draw a row for each row of inputs in this file.")
@sequence_option
@seed_option
@table_output_option
@verbatim_option
@reading_options
@budget_options
def sample(
    situation: Situation,
    count: int | None,
    inputs: str | None,
    sequence: str | None,
    seed: int | None,
    output: str,
    verbatim: bool,
    reading: Reading,
    budget: Budget,
) -> None:
    """Independent, exact draws from a model or its posterior.

    A sequence model needs --steps, and gives a row for each step. With evidence it is unrolled, and
    gives a row for each sequence.
    """
    from pgm.cli.draws import drawn_tables, tables_for_inputs
    from pgm.formats.tables.reading import read_whole

    if inputs is not None:
        if situation.has_evidence or situation.actions or situation.steps:
            raise click.UsageError("--inputs sets the rows: leave out evidence, --do and --steps.")
        model = load_model(situation.path)
        with working("Sampling", output):
            chunk = read_whole(data_source(inputs), model, reading.dialect)
            write_rows(
                tables_for_inputs(model, chunk, sequence, count or 1, seed), output, verbatim
            )
        return
    if sequence is not None:
        raise click.UsageError("--sequence names a column of --inputs. Add that, or use --steps.")
    count = count or 10
    steps = None if situation.has_evidence or situation.actions else situation.steps
    if steps is None:
        model, evidence = situation.load()
    else:
        model, evidence = load_model(situation.path, steps, unroll=False), {}
    with working("Sampling", output) as work:

        def tables() -> Iterator[Any]:
            done = 0
            for table in drawn_tables(model, count, evidence, steps, seed, budget):
                yield table
                done += len(table) // (steps or 1)
                work.detail, work.share = f"{done:,} of {count:,}", done / count

        write_rows(tables(), output, verbatim)


def _say_scores(facts: dict[str, Any], style: str) -> None:
    if style == "json":
        say_json(facts)
    else:
        say_table(["score", ""], ((name, f"{value:.10g}") for name, value in facts.items()))


def write_rows(tables: Iterable[Any], output: str, verbatim: bool) -> None:
    from pgm.formats.tables.writing import write_tables

    with destination(output) as stream:
        write_tables(tables, stream, output, verbatim)
