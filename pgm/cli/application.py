"""The commands as one program, and how each kind of failure ends it."""

import gc
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from pgm.cli.commands import (
    cases,
    compilation,
    decisions,
    files,
    fitting,
    inference,
    learning,
    questions,
    tables,
)
from pgm.cli.console import note
from pgm.cli.wording import in_options
from pgm.errors import PgmError, visible

REFUSED = 2
#: Apart from the statuses by which `pgm verify` gives its verdict.
BUG = 70
# As a shell reports a program that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="pgm-engine")
def program() -> None:
    """Inference and learning in graphical models.

    MODEL is a BIF, UAI, NET, XMLBIF, XDSL or .pgm file, or the built-in example `asia`:

        pgm infer asia -e smoke=yes -e xray=yes
    """


for _command in (
    *(inference.infer, cases.predict, cases.sample, fitting.fit, learning.learn),
    *(tables.impute, tables.show),
    *(files.info, files.convert, files.draw, files.verify),
    decisions.decide,
    *(questions.conflict, questions.information, questions.sensitivity),
    compilation.compile_kernels,
):
    program.add_command(_command)


def main() -> NoReturn:
    """Run the command on the process's arguments, and exit."""
    # As an exception, a request to stop also removes a half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes once more on its way out, and would print that failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # A last collection of Numba's objects would take longer than a small query.
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    with warnings.catch_warnings():
        said: set[str] = set()

        def show(message: Warning | str, *_: object) -> None:
            if str(message) not in said:
                said.add(str(message))
                note(f"Warning: {in_options(str(message))}")

        warnings.showwarning = show  # type: ignore[assignment]
        try:
            with program.make_context("pgm", list(arguments)) as context:
                status = program.invoke(context)
            sys.stdout.flush()
        except (Exception, KeyboardInterrupt) as error:
            return _report(error)
    return int(status or 0)


def _report(error: BaseException) -> int:
    match error:
        case click.exceptions.Exit():
            return error.exit_code
        case click.ClickException():
            error.show(shown := io.StringIO())
            sys.stderr.write(visible(shown.getvalue(), keep="\n"))
        case KeyboardInterrupt():
            note("Interrupted.")
            return INTERRUPTED
        case BrokenPipeError():
            return PIPE_CLOSED
        case PgmError():
            note(f"Error: {in_options(str(error))}")
        case MemoryError():
            note("Error: Out of memory. Set --max-memory to what is free, or ask for less.")
        case OSError():
            note(f"Error: {error.filename or 'Input or output failed'}: {error.strerror or error}.")
        case _:
            traceback.print_exception(error)
            note("This is a bug in pgm. Please report it with the text above.")
            return BUG
    return REFUSED
