"""`pgm learn`."""

import os
import warnings
from pathlib import Path
from typing import Any

import click

import pgm
from pgm.cli import paths
from pgm.cli.console import data_source, listen_for_compilation, say_json, say_table
from pgm.cli.options import (
    POSITIVE,
    Decorator,
    Reading,
    choice,
    format_option,
    given,
    jobs_option,
    reading_options,
    seed_option,
)
from pgm.cli.progress import working

_COUNT = click.IntRange(min=0)


def _columns(name: str, help: str) -> Decorator:
    return click.option(name, metavar="A,B,...", multiple=True, help=help)


def _arcs(name: str, parameter: str, help: str) -> Decorator:
    return click.option(name, parameter, metavar="PARENT CHILD", nargs=2, multiple=True, help=help)


@click.command()
@click.argument("data", metavar="DATA", type=paths.ROWS)
@click.option("-o", "--output", type=paths.NEW_MODEL, required=True, help="Where to write it.")
@click.option("--bins", type=click.IntRange(min=2), help="Cut each real column into intervals.")
@_columns("--discrete", "Take these columns as discrete.")
@_columns("--real", "Take these columns as real.")
@_columns("--ignore", "Leave these columns out.")
@click.option("--weights", metavar="COLUMN", help="How many cases each row stands for.")
@click.option("--lags", type=POSITIVE, help="The rows are steps; parents may be so far back.")
@click.option("--sequence", metavar="COLUMN", help="With --lags: a new value starts a sequence.")
@choice("--score", ["bic", "aic", "bdeu", "bge"], "What the search maximizes.")
@click.option("--penalty", type=click.FloatRange(min=0), help="Multiplies that of BIC or AIC.")
@click.option("--pseudo-count", type=click.FloatRange(min=0), help="Smooths.  [default: 0.5]")
@_arcs("--require", "required", "The network has this arc.")
@_arcs("--forbid", "forbidden", "The network lacks this arc.")
@_columns("--tier", "No arc runs to an earlier tier.")
@click.option("--target", metavar="COLUMN", help="A parent of all other columns.")
@click.option("--start", metavar="MODEL", type=paths.MODEL, help="Search from this one's arcs.")
@click.option("--max-parents", type=_COUNT, help="The most parents of any variable.")
@click.option("--max-width", type=_COUNT, help="The greatest treewidth.")
@click.option("--max-time", type=click.FloatRange(min=0), metavar="SECONDS", help="For the search.")
@click.option("--bootstrap", type=_COUNT, metavar="N", help="Give each arc's strength.")
@click.option(
    "--draw", "picture", type=paths.NEW_PICTURE, help="Draw the arcs as SVG, PNG, PDF or DOT."
)
@seed_option
@format_option()
@reading_options
@jobs_option
def learn(
    data: str,
    output: str,
    sequence: str | None,
    tier: tuple[str, ...],
    start: str | None,
    picture: str | None,
    seed: int | None,
    style: str,
    reading: Reading,
    jobs: int | None,
    **settings: Any,
) -> None:
    """Learn a network's arcs and parameters from a CSV or Parquet file.

    Text is discrete and reals are Gaussian. Any cell may be a gap. Only a .pgm file holds a network
    with real variables or lags; for the other formats, give --bins.
    """
    listen_for_compilation()
    frame = pgm.read_data(data_source(data), **vars(reading.dialect))

    def columns(*texts: str) -> list[str]:
        parts = ([t] if t in frame.column_names else map(str.strip, t.split(",")) for t in texts)
        return [name for names in parts for name in names]

    settings = given(lengths=sequence, **settings)
    settings |= {kind: columns(*settings[kind]) for kind in ("discrete", "real", "ignore")}
    _check_outputs(frame, settings, output, picture)
    with working("Learning") as work:
        fit = pgm.learn_network(
            frame,
            tiers=list(map(columns, tier)),
            start=start and pgm.read(start),
            progress=lambda line: setattr(work, "detail", line),
            **given(rng=seed, n_jobs=jobs),
            **settings,
        )
    pgm.write(fit.model, output)
    if picture:
        pgm.draw.arcs(fit).save(picture)
    _report(fit, style)


def _check_outputs(frame: Any, settings: dict[str, Any], output: str, picture: str | None) -> None:
    """Refuse now what would otherwise be refused only after the search."""
    from pgm.formats.files import format_to_write
    from pgm.learn.structure.table import read_table

    if picture:
        pgm.draw.Picture("graph {}").save(os.devnull, Path(picture).suffix[1:].lower() or picture)
    if format_to_write(output) == "pgm":
        return
    if "lags" in settings:
        raise pgm.FormatError(f"{output} cannot hold a network with --lags. Write a .pgm file.")
    names = ("discrete", "real", "ignore", "bins", "weights")
    with warnings.catch_warnings(action="ignore"):
        table = read_table(frame, **{name: settings[name] for name in names if name in settings})
    for variable in table.variables:
        if isinstance(variable, pgm.Real):
            raise pgm.FormatError(
                f"{output} cannot hold the real variable {variable.name!r}. Write a .pgm file, or "
                "give --bins."
            )


def _report(fit: "pgm.learn.NetworkFit", style: str) -> None:
    names = ("search", "score", "log_likelihood", "n_parameters", "bic")
    facts = {name: getattr(fit, name) for name in names}
    rows = [arc[: len(fit.arcs.columns)] for arc in fit.arcs]
    if style == "json":
        arcs = [dict(zip(fit.arcs.columns, row, strict=True)) for row in rows]
        say_json(facts | {"exact": fit.exact, "columns": dict(fit.columns), "arcs": arcs})
        return

    def shown(value: Any, digits: int) -> Any:
        return f"{value:.{digits}g}" if isinstance(value, float) else "" if value is None else value

    labels = ("search", "score", "log-likelihood", "free parameters", "BIC")
    say_table(["column", "taken as"], list(fit.columns.items()))
    click.echo()
    say_table(list(fit.arcs.columns), [[shown(cell, 4) for cell in row] for row in rows])
    click.echo()
    say_table(["fit", ""], [(a, shown(b, 10)) for a, b in zip(labels, facts.values(), strict=True)])
