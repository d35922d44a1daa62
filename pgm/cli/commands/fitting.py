"""`pgm fit`."""

from typing import Any

import click

import pgm
from pgm.cli import paths
from pgm.cli.console import note, say_json, say_table
from pgm.cli.options import (
    POSITIVE,
    Reading,
    format_option,
    given,
    jobs_option,
    load,
    max_memory_option,
    model_argument,
    reading_options,
    seed_option,
    sequence_option,
)
from pgm.cli.progress import working


@click.command()
@model_argument
@click.argument("data", metavar="DATA", type=paths.ROWS)
@click.option(
    "-o", "--output", type=paths.NEW_MODEL, required=True, help="Where to write the model."
)
@click.option("--fresh", is_flag=True, help="Start from the data, not from MODEL's values.")
@click.option(
    "--pseudo-count",
    type=click.FloatRange(min=0),
    default=0,
    help="Added to the count of every table entry.  [default: 0]",
)
@click.option("--weights", metavar="COLUMN", help="How many cases each row stands for.")
@sequence_option
@click.option("--max-iter", type=click.IntRange(min=0), help="The most EM updates.")
@click.option("--tol", type=click.FloatRange(min=0), help="Stop at a smaller gain than this.")
@click.option("--restarts", "n_init", type=POSITIVE, help="With --fresh: the best of so many runs.")
@seed_option
@format_option()
@reading_options
@max_memory_option
@jobs_option
def fit(
    path: str,
    data: str,
    output: str,
    fresh: bool,
    pseudo_count: float,
    weights: str | None,
    sequence: str | None,
    seed: int | None,
    style: str,
    reading: Reading,
    jobs: int | None,
    **settings: Any,
) -> None:
    """Learn a model's parameters from a CSV or Parquet file.

    MODEL gives the structure, and the values that EM starts from. Any cell may be a gap, and a
    variable with no column is hidden. MODEL may lack all numbers, or be a .txt or .dot file of
    arcs such as `rain -> wet`, whose variables are then taken from DATA.
    """
    from pgm.cli.training import check_writable, graph_of_arcs, read_training_data, starting_graph

    loaded = graph_of_arcs(path, data, reading.dialect, weights) or load(path)
    graph = loaded.to_graph() if isinstance(loaded, pgm.Model) else loaded
    if settings["n_init"] and not fresh and isinstance(loaded, pgm.Model):
        raise click.UsageError("--restarts needs --fresh, or every run would start alike.")
    check_writable(loaded, output)
    with working("Fitting") as work:
        cases = read_training_data(graph, data, reading.dialect, weights, sequence)

        def show(progress: "pgm.Fit") -> None:
            work.detail = f"update {progress.n_iter}, objective {progress.history[-1]:.8g}"

        def run(fresh: bool) -> "pgm.Fit":
            start = starting_graph(graph, fresh, pseudo_count)
            options = given(rng=seed, n_jobs=jobs, **settings)
            return pgm.em(start, cases, callback=show, progress=False, **options)

        try:
            result = run(fresh)
        except pgm.ImpossibleEvidenceError:
            if fresh:
                raise
            note(f"Warning: Some rows are impossible under the values in {path}. Starting afresh.")
            result = run(fresh=True)
    pgm.write(result.model, output)
    _report(result, style)


def _report(result: "pgm.Fit", style: str) -> None:
    from pgm.learn.fit import hidden_rows

    names = ("log_likelihood", "n_parameters", "aic", "bic", "n_iter", "converged", "stop_reason")
    facts = {name: getattr(result, name) for name in names}
    if result.kind != "exact":
        note(f"The log-likelihood is {result.kind}.")
    if style == "json":
        say_json(facts | {"hidden": list(result.hidden), "history": result.history})
        return
    labels = ("log-likelihood", "free parameters", "AIC", "BIC", "updates", "converged", "stop")
    shown = (f"{value:.10g}" if isinstance(value, float) else value for value in facts.values())
    say_table(["fit", ""], [*zip(labels, shown, strict=True), *hidden_rows(result.hidden)])
