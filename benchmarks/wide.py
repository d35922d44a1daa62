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
from pgm.structure.ordering import find_order

MEMORY, SECONDS = "8GiB", 60
#: Its official Z is less than a part of the sum alone, so its official answers cannot be exact.
DISPUTED = "linkage_15"


def partial_log_z(model: pgm.Model, posterior: pgm.Posterior) -> float:
    """A lower bound on log Z: the sum over likely states alone, by plain NumPy elimination."""
    likely = [np.flatnonzero(posterior[name] > 0.02) for name in model.variables.names]
    factors = []
    for number, (scope,) in enumerate(model.graph.scopes):
        table = np.exp(model.log_table(number)[0])[np.ix_(*(likely[v] for v in scope))]
        factors.append(([v for v in scope.tolist() if len(likely[v]) > 1], table.squeeze()))
    sizes, total = [len(states) for states in likely], 0.0
    for variable in find_order(sizes, [scope for scope, _ in factors]).variables.tolist():
        bucket = sorted((f for f in factors if variable in f[0]), key=lambda f: f[1].size)
        factors = [factor for factor in factors if variable not in factor[0]]
        union = sorted({variable, *(v for scope, _ in bucket for v in scope)})
        product = np.ones([1] * len(union))
        for scope, table in bucket:
            shape = [sizes[v] if v in scope else 1 for v in union]
            product = product * table.transpose(np.argsort(scope)).reshape(shape)
        message = product.sum(union.index(variable))
        total += np.log(message.max())
        factors.append(([v for v in union if v != variable], message / message.max()))
    return total + sum(np.log(table) for _, table in factors)


def solve(path: Path) -> tuple[float, float] | None:
    """Seconds from reading to all marginals, and peak GiB; None if the plan is refused."""
    start = time.perf_counter()
    model = pgm.read(path)
    evidence = pgm.formats.read_evidence(f"{path}.evid", model)
    try:
        posterior = pgm.JunctionTree(model, max_memory=MEMORY, n_jobs=2).query(evidence)
    except pgm.BudgetError:
        return None
    result = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    log_z = pgm.formats.read_result(f"{path}.PR", model)[1]
    if path.stem == DISPUTED:
        assert log_z + 5 < partial_log_z(model, posterior) <= posterior.log_evidence
        return result
    # The official answers have six digits.
    np.testing.assert_allclose(posterior.log_evidence, log_z, rtol=1e-5)
    for name, expected in pgm.formats.read_result(f"{path}.MAR", model)[1].items():
        np.testing.assert_allclose(posterior[name], expected, rtol=0, atol=1e-6)
    return result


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
