"""The options that several commands share, each group gathered into one argument."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

import pgm
from pgm.cli import paths
from pgm.cli.console import listen_for_compilation

if TYPE_CHECKING:
    from pgm.formats.tables.reading import Dialect

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

POSITIVE = click.IntRange(min=1)

model_argument = click.argument("path", metavar="MODEL", type=paths.MODEL)
seed_option = click.option("--seed", type=click.IntRange(min=0), help="Makes a run repeatable.")
steps_option = click.option(
    "--steps", type=POSITIVE, help="Unroll a sequence model to this many steps: z[0], z[1], ..."
)
table_output_option = click.option(
    "-o",
    "--output",
    default="-",
    type=paths.NEW_ROWS,
    help="A .csv, .tsv, .csv.gz or .parquet file.  [default: CSV on standard output]",
)
verbatim_option = click.option(
    "--verbatim", is_flag=True, help="Put no apostrophe before text such as =1+1 in CSV."
)
sequence_option = click.option(
    "--sequence", metavar="COLUMN", help="For a sequence model: a new value starts a new sequence."
)


def choice(name: str, values: list[str], help: str, parameter: str = "") -> Decorator:
    """An option with a fixed set of values, of which the first is the default."""
    kind = click.Choice(values, case_sensitive=False)
    names = [name, parameter] if parameter else [name]
    return click.option(*names, type=kind, default=values[0], show_default=True, help=help)


def format_option(*more: str) -> Decorator:
    return choice("--format", ["table", "json", *more], "How to print the result.", "style")


def gathered(name: str, kind: Any, *options: Decorator) -> Decorator:
    """Adds `options`, and passes their values as one dataclass `kind` in the argument `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> Any:
            values = {item.name: arguments.pop(item.name) for item in fields(kind)}
            return command(**arguments, **{name: kind(**values)})

        return functools.reduce(lambda inner, option: option(inner), reversed(options), gather)  # type: ignore[arg-type,return-value]

    return decorate


def given(**arguments: Any) -> dict[str, Any]:
    """The arguments that the user set, so that the library's defaults hold for the rest."""
    return {name: value for name, value in arguments.items() if value is not None}


def load(path: str) -> "pgm.Model | pgm.Graph":
    """A file's model or, if it lacks values, its graph, for a command that runs kernels."""
    loaded: pgm.Model | pgm.Graph = pgm.read(path)
    if isinstance(loaded, pgm.Graph):
        with contextlib.suppress(pgm.ModelError):
            loaded = pgm.Model(loaded)
    listen_for_compilation()
    return loaded


def load_model(path: str, steps: int | None = None, unroll: bool = True) -> "pgm.Model":
    """A file's model. With `steps` it must be a slice, and by default is unrolled."""
    model = load(path)
    if isinstance(model, pgm.Graph):
        raise pgm.ModelError(f"{path} has parameters with no value. Learn them with `pgm fit`.")
    if steps is not None and not model.graph.is_slice:
        raise pgm.DataError(f"{path} is not a sequence model. Leave out --steps.")
    return model.unroll(steps) if steps and unroll else model


@dataclass(frozen=True)
class Budget:
    max_memory: str | None
    max_time: float | None
    jobs: int | None

    @property
    def settings(self) -> dict[str, Any]:
        return given(max_memory=self.max_memory, max_time=self.max_time, n_jobs=self.jobs)

    def engine(self, model: "pgm.Model") -> "pgm.JunctionTree":
        return pgm.JunctionTree(model, **self.settings)

    def best(self, model: "pgm.Model", seed: int | None = None) -> Any:
        """The exact engine, or an approximate one for hidden reals that it cannot integrate."""
        if model.graph.is_discrete:
            return self.engine(model)
        return pgm.engine(model, quiet=True, **self.settings, **given(rng=seed))


max_memory_option = click.option(
    "--max-memory", metavar="SIZE", help="Such as 8GB.  [default: a share of what is free]"
)
jobs_option = click.option("-j", "--jobs", type=int, help="Threads, or -1 for one on each core.")
budget_options = gathered(
    "budget",
    Budget,
    max_memory_option,
    click.option(
        "--max-time",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="Refuse an exact plan that is expected to take longer, or stop --engine anytime."
        "  [default: 600, or 20]",
    ),
    jobs_option,
)


@dataclass(frozen=True)
class Reading:
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    header_line: int | None
    missing: tuple[str, ...]

    @property
    def dialect(self) -> "Dialect":
        from pgm.formats.tables.reading import Dialect

        delimiter = "\t" if self.delimiter in ("tab", "\\t") else self.delimiter
        return Dialect(delimiter, self.decimal, self.encoding, self.header_line, self.missing)


reading_options = gathered(
    "reading",
    Reading,
    click.option("--delimiter", metavar="CHAR", help="Such as ';' or tab.  [default: detected]"),
    click.option("--decimal", type=click.Choice([".", ","]), help="[default: detected]"),
    click.option("--encoding", metavar="NAME", help="Such as cp1250.  [default: detected]"),
    click.option("--header-line", type=POSITIVE, help="The line of names.  [default: detected]"),
    click.option("--missing", metavar="WORD", multiple=True, help="Another word for a gap."),
)
