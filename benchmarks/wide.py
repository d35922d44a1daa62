"""The UAI 2014 instances, each in a process of its own, against the official answers."""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import Row, main, reference_data

import numpy as np

import pgm

MEMORY, SECONDS = "8GiB", 60


def solve(path: Path) -> tuple[float, float] | None:
    """Seconds from reading to all marginals, and peak GiB; None if the plan is refused."""
    start = time.perf_counter()
    model = pgm.read(path)
    evidence = pgm.formats.read_evidence(f"{path}.evid", model)
    try:
        posterior = pgm.JunctionTree(model, max_memory=MEMORY, n_jobs=2).query(evidence)
    except pgm.BudgetError:
        return None
    elapsed = time.perf_counter() - start
    log_z = pgm.formats.read_result(f"{path}.PR", model)[1]
    # The official answers have six digits.
    np.testing.assert_allclose(posterior.log_evidence, log_z, rtol=1e-5)
    for name, expected in pgm.formats.read_result(f"{path}.MAR", model)[1].items():
        np.testing.assert_allclose(posterior[name], expected, rtol=0, atol=1e-6)
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def comparisons(quick: bool) -> Iterator[Row]:
    paths = sorted((reference_data() / "uai").glob("Promedus_2[79].uai" if quick else "*.uai"))
    solved, peak = 0, 0.0
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for path, result in zip(paths, pool.map(solve, paths), strict=True):
            if result is None:
                yield Row(f"{path.stem}, refused", 0, unit="")
                continue
            solved, peak = solved + (result[0] <= SECONDS), max(peak, result[1])
            yield Row(f"{path.stem}, {result[1]:.1f} GiB", result[0])
    yield Row(f"answered within {SECONDS} s, of {len(paths)}", solved, unit="instances")
    yield Row("largest peak memory", peak, unit="GiB")


if __name__ == "__main__":
    main(comparisons)
