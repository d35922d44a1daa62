"""The anytime engine on UAI 2014 instances: the best assignment beside toulbar2, and log Z.

It takes many minutes. Name some instances to run only those, or give `--processes 2`.
"""

import argparse
import gzip
import math
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from harness import reference_data

import numpy as np

import pgm

#: Its official Z is less than a part of the sum alone, as wide.py shows.
DISPUTED = "linkage_15"
#: Log weights closer than this are equally good.
TIE = 1e-6

Result = tuple[str, dict[str, bool]]


def name_of(path: Path) -> str:
    return path.name.partition(".")[0]


def log_weight(model: pgm.Model, states: list[int]) -> float:
    """From the model's tables, so that neither solver marks its own work."""
    own = np.array(states)
    scopes = enumerate(model.graph.scopes)
    return math.fsum(model.log_table(number)[0][tuple(own[scope[0]])] for number, scope in scopes)


def toulbar2(path: Path, seconds: float) -> tuple[list[int] | None, bool, float]:
    """Its assignment, whether it finished before its limit, and its seconds."""
    import pytoulbar2

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / path.stem
        plain.write_bytes(gzip.decompress(path.read_bytes()))
        Path(f"{plain}.evid").write_bytes(path.with_suffix(".evid").read_bytes())
        network = pytoulbar2.CFN(resolution=7)
        network.Read(str(plain))
    limit, start = math.ceil(seconds), time.process_time()
    found = network.Solve(timeLimit=limit)
    taken = time.process_time() - start
    # Its limit is on processor time, and it does not say whether that is what stopped it.
    return found and list(found[0]), bool(found) and taken < 0.95 * limit, taken


def best_assignment(seconds: float, path: Path) -> Result:
    model = pgm.read(path)
    evidence = pgm.formats.read_evidence(path.with_suffix(".evid"), model)
    best = pgm.Anytime(model, max_time=seconds, max_memory="4GB", rng=0).most_probable(evidence)
    ours = log_weight(model, [best.state_numbers[name] for name in model.variables.names])
    listed = path.with_suffix(".MAP").read_text().split()[-len(model.variables) :]
    official = log_weight(model, [*map(int, listed)])
    states, proved, taken = toulbar2(path, seconds)
    theirs = log_weight(model, states) if states else -math.inf
    assert not states or all(
        model.variables[name].index(state) == states[model.variables.number(name)]
        for name, state in evidence.items()
    )
    assert abs(ours - best.log_probability) < TIE
    assert max(theirs, official) < best.upper_bound + TIE
    cells = [
        f"{ours:.5f}", f"{best.upper_bound:.5f}",
        f"{best.diagnostics['seconds']:.2f} s" if best.optimal else "no",
        f"{ours - theirs:+.5f}", f"{taken:.2f} s" if proved else "no", f"{ours - official:+.5f}",
    ]  # fmt: skip
    marks = {
        "as good as toulbar2": ours > theirs - TIE,
        "as good as official": ours > official - TIE,
    }
    marks |= {"proved, of those that toulbar2 proves": best.optimal} if proved else {}
    return " | ".join(cells), marks


def log_z(seconds: float, path: Path) -> Result:
    model = pgm.read(path)
    evidence = pgm.formats.read_evidence(f"{path}.evid", model)
    official = pgm.formats.read_result(f"{path}.PR", model)[1]
    with warnings.catch_warnings(action="ignore", category=pgm.ConvergenceWarning):
        post = pgm.Anytime(model, max_time=seconds, max_memory="16MB", rng=0).query(evidence)
    # The official answers have six digits.
    slack, figures = (
        1e-5 * abs(official) + 1e-5,
        (post.lower_bound, post.log_evidence, post.upper_bound),
    )
    inside = post.lower_bound - slack <= official <= post.upper_bound + slack
    assert inside or name_of(path) == DISPUTED
    cells = [f"{official:.4f}", *(f"{each - official:+.3f}" for each in figures)]
    marks = {"within the bounds": inside, "within 1 nat": abs(post.log_evidence - official) <= 1}
    return " | ".join([*cells, f"{post.standard_error:.2g}"]), marks


def table(header: str, work: Callable[[Path], Result], paths: list[Path], processes: int) -> None:
    print(f"\n| instance | {header} |\n{'| --- ' * (header.count('|') + 2)}|")
    totals: dict[str, list[bool]] = {}
    # toulbar2 keeps its state in globals, so each instance has a process of its own.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, max_tasks_per_child=1) as pool:
        for path, (line, marks) in zip(paths, pool.map(work, paths), strict=True):
            print(f"| {name_of(path)} | {line} |", flush=True)
            for name, mark in marks.items():
                totals.setdefault(name, []).append(mark)
    print("", *(f"{name}: {sum(own)} of {len(own)}" for name, own in totals.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="instances such as Grids_19, or patterns")
    parser.add_argument("--task", choices=["map", "pr"], help="only one of the two tables")
    parser.add_argument("--processes", type=int, default=1, help="instances at a time")
    parser.add_argument("--seconds", type=float, help="in place of 20 for map and 5 for pr")
    parser.add_argument("--check", action="store_true", help="compare answers on small work only")
    given = parser.parse_args()
    names = given.names or (["Promedas_45", "Promedus_29"] if given.check else ["*"])
    tasks = {
        "map": (
            "uai-map/{}.uai.gz", best_assignment, 20,
            "pgm | its bound | proved | above toulbar2 | which proved | above official",
        ),
        "pr": ("uai/{}.uai", log_z, 5, "official | lower | estimate | upper | standard error"),
    }  # fmt: skip
    folder, has_run = reference_data(), False
    for task, (pattern, work, seconds, header) in tasks.items():
        paths = sorted({path for name in names for path in folder.glob(pattern.format(name))})
        if paths and given.task in (None, task):
            table(header, partial(work, given.seconds or seconds), paths, given.processes)
            has_run = True
    if not has_run:
        parser.error(f"{folder} has no such instance.")


if __name__ == "__main__":
    main()
