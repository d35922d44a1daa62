"""The command line: how soon it answers, and how little memory it streams in."""

import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Row, main, reference_data, seconds

PGM = [sys.executable, "-m", "pgm"]


def output(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def peak_mebibytes(*command: object) -> float:
    """The largest resident size of one process."""
    process = subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def start_up() -> Row:
    answer = json.loads(output(*PGM, "infer", "asia", "--format", "json"))
    assert abs(answer["marginals"]["dysp"]["yes"] - 0.4359706) < 1e-9
    imports = "import numba, networkx"
    return Row(
        "`pgm infer asia`, second run",
        seconds(lambda: output(*PGM, "infer", "asia"), budget=5),
        f"`{imports}`",
        seconds(lambda: output(sys.executable, "-c", imports), budget=5),
    )


def streaming(rows: int) -> Row:
    alarm, target = reference_data() / "networks" / "alarm.bif.gz", "LVFAILURE"
    with tempfile.TemporaryDirectory() as folder:
        cases, answers = Path(folder, "cases.csv"), Path(folder, "answers.csv")
        output(*PGM, "sample", alarm, "-n", rows, "--seed", 0, "-o", cases)
        predict = [
            *PGM,
            "predict",
            alarm,
            cases,
            "--query",
            target,
            "--hide",
            target,
            "-o",
            answers,
        ]
        # The first run may compile, which takes memory of its own.
        output(*predict)
        peak = peak_mebibytes(*predict)
        with answers.open(newline="") as file:
            *_, (count, last) = (
                (n, row) for n, row in enumerate(csv.DictReader(file), 1) if n >= rows
            )
    findings = [f"-e{name}={state}" for name, state in last.items() if not name.startswith(target)]
    alone = json.loads(output(*PGM, "infer", alarm, *findings, "--format", "json"))
    assert count == rows
    assert abs(alone["marginals"][target]["TRUE"] - float(last[f"{target}=TRUE"])) < 1e-9
    return Row(f"`pgm predict`, {rows:,} ALARM rows, peak memory", peak, unit="MiB")


def comparisons(quick: bool) -> Iterator[Row]:
    yield start_up()
    yield streaming(2_000 if quick else 1_000_000)


if __name__ == "__main__":
    main(comparisons)
