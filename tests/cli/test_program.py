"""The command as a process: its streams, its signals and what it loads."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import pgm
from cli_support import PROGRAM, command, process, refusal
from pgm.cli import console, progress
from pgm.cli.application import program
from pgm.kernels.jit.dispatch import compile_listeners

ENDLESS = [*PROGRAM, "sample", "asia", "-n", str(10**12)]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pgm", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_only_what_is_needed_is_imported():
    assert not imported("--help") & {"numpy", "numba", "rich"}
    assert not imported("infer", "asia") & {"pyarrow", "networkx", "rich", "pandas", "sklearn"}


@pytest.mark.parametrize("name", program.commands)
def test_every_command_has_help_and_needs_arguments(name):
    assert command(name, "-h").out.startswith(f"Usage: pgm {name}")
    assert name == "compile" or "Missing argument" in refusal(name)


def test_a_missing_file_exits_2_with_one_line():
    outcome = process("infer", "absent.bif")
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.startswith("Error: Cannot read absent.bif") and outcome.err.count("\n") == 1


def test_cases_come_from_a_pipe_and_leave_as_utf_8():
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    text = "smoke,note\nyes,天\n".encode()
    (row,) = process("predict", "asia", "-", "-q", "lung", input=text, env=ascii_only).rows
    assert (row["note"], float(row["lung=yes"])) == ("天", pytest.approx(0.1))


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen(ENDLESS, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_a_full_disk_exits_2():
    with open("/dev/full", "w") as full:
        result = subprocess.run([*PROGRAM, "draw", "asia"], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 2
    assert result.stderr.count(b"\n") == 1 and b"No space" in result.stderr


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_output(tmp_path, number):
    Path("out.csv").write_text("old")

    def heed_interrupts():
        # A shell's background job starts with them ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    arguments = [*ENDLESS, "-o", "out.csv"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, preexec_fn=heed_interrupts) as child:
        while child.poll() is None and not any(p.stat().st_size for p in tmp_path.glob(".out*")):
            time.sleep(0.02)
        child.send_signal(number)
        assert b"Traceback" not in child.stderr.read()
    assert child.returncode == 128 + number
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_bug_is_not_mistaken_for_a_verdict(monkeypatch):
    monkeypatch.setattr(pgm, "read", lambda path: 1 / 0)
    outcome = command("verify", "asia", "asia")
    assert outcome.status == 70 and "ZeroDivisionError" in outcome.err


def test_compilation_is_announced_once(capsys):
    command("info", "asia")
    console.announce_compilation.cache_clear()
    for listener in compile_listeners * 2:
        listener()
    assert capsys.readouterr().err.count("Compiling") == 1


def test_only_long_work_reports_progress(monkeypatch):
    lines, reported = [], threading.Event()
    monkeypatch.setattr(progress, "note", lambda line: (lines.append(line), reported.set()))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)
    with progress.working("Quick"):
        pass
    monkeypatch.setattr(progress, "LOG_INTERVAL", 0.01)
    with progress.working("Slow"):
        reported.wait(30)
    assert lines[0].startswith("Slow: ")
