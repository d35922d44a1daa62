"""Times pgm beside a peer in one run, on one core. Import it before NumPy."""

import argparse
import os

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[_name] = "1"
# A pinned core type would hold both sides' BLAS to older instructions.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)

import statistics  # noqa: E402
import sys  # noqa: E402
import time  # noqa: E402
from collections.abc import Callable, Iterable  # noqa: E402
from dataclasses import dataclass  # noqa: E402
from pathlib import Path  # noqa: E402


@dataclass(frozen=True)
class Row:
    """One comparison. `ours` and `theirs` are in `unit`, and less is better."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours


def reference_data() -> Path:
    folder = os.environ.get("PGM_REFERENCE_DATA")
    if not folder:
        sys.exit("Set PGM_REFERENCE_DATA to the folder of reference data.")
    return Path(folder)


def in_turn(*works: Callable[[], object], budget: float = 1.0, at_least: int = 2) -> list[float]:
    """The least time of each work, run in turn for about `budget` seconds.

    Other load on the machine only ever adds time, and taking turns shares it out evenly.
    """
    if "--check" in sys.argv:
        for work in works:
            work()
        return [1.0] * len(works)
    least, rounds, end = [float("inf")] * len(works), 0, time.perf_counter() + budget
    while rounds < at_least or time.perf_counter() < end:
        rounds += 1
        for number, work in enumerate(works):
            # Short work repeats within its turn, so that it is not timed on a cold cache.
            turn_end = time.perf_counter() + 0.03
            while (start := time.perf_counter()) < turn_end:
                work()
                least[number] = min(least[number], time.perf_counter() - start)
    return least


def seconds(work: Callable[[], object], *, budget: float = 1.0, at_least: int = 3) -> float:
    """The least time of `work` after one warm-up call."""
    work()
    return in_turn(work, budget=budget, at_least=at_least)[0]


def geometric_mean(work: str, rows: list[Row]) -> Row:
    ours = statistics.geometric_mean(row.ours for row in rows)
    theirs = statistics.geometric_mean(row.theirs for row in rows)
    return Row(f"{work}, geometric mean", ours, rows[0].peer, theirs, rows[0].unit)


def shown(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s":
        for factor, name in ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")):
            if value * factor >= 1 or name == "ns":
                return f"{float(f'{value * factor:.3g}'):g} {name}"
    return f"{float(f'{value:.3g}'):,g} {unit}".strip()


def main(*suites: Callable[[bool], Iterable[Row]]) -> None:
    """Print the suites' rows as a Markdown table."""
    parser = argparse.ArgumentParser(description="Answers are compared before anything is timed.")
    parser.add_argument("--check", action="store_true", help="compare answers on small work only")
    quick = parser.parse_args().check
    if not quick:
        print("| work | pgm | peer | its figure | ratio |\n| --- | --- | --- | --- | --- |")
    for suite in suites:
        for row in suite(quick):
            ratio = "" if quick or row.ratio is None else f"{float(f'{row.ratio:.3g}'):g}"
            cells = [row.work, shown(row.ours, row.unit), row.peer, shown(row.theirs, row.unit)]
            line = f"agrees: {row.work}" if quick else f"| {' | '.join([*cells, ratio])} |"
            print(line, flush=True)
