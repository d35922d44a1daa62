"""Runs the `pgm` command, in this process or as a program of its own."""

import contextlib
import csv
import io
import json
import subprocess
import sys
from dataclasses import dataclass

from pgm.cli.application import run

PROGRAM = [sys.executable, "-m", "pgm"]


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out, newline="")))


def command(*arguments):
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with contextlib.redirect_stdout(streams[0]), contextlib.redirect_stderr(streams[1]):
        status = run(list(map(str, arguments)))
    return Outcome(status, *(stream.buffer.getvalue().decode() for stream in streams))


def process(*arguments, **options):
    result = subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, **options)
    return Outcome(result.returncode, result.stdout.decode(), result.stderr.decode())


def answer(*arguments):
    """The command's JSON, which must be strict."""
    outcome = command(*arguments, "--format", "json")
    assert outcome.status == 0, outcome.err

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(outcome.out, parse_constant=refuse)


def refusal(*arguments):
    """The message with which the command exits 2, having printed no result."""
    outcome = command(*arguments)
    assert (outcome.status, outcome.out) == (2, ""), outcome
    assert "Traceback" not in outcome.err
    return outcome.err
