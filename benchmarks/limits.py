"""How near the machine's limits the engine runs: memory bandwidth, two cores, and a budget."""

import multiprocessing
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from harness import Row, in_turn, main, reference_data, seconds

import numpy as np

import pgm
import pgm_models
from networks import ours, per_query, workloads

LARGE_NETWORKS = ("barley", "diabetes", "link", "mildew", "munin", "munin1", "water")


def network(name: str) -> pgm.Model:
    return pgm.read(reference_data() / "networks" / f"{name}.bif.gz")


def instance(name: str) -> pgm.Model:
    return pgm.read(reference_data() / "uai" / f"{name}.uai")


def per_entry(quick: bool) -> Iterator[Row]:
    """Time for each entry of the junction tree, beside reading one float from main memory."""
    block = np.ones(1 << 27)
    stream = seconds(lambda: block @ block) / len(block)
    yield Row("memory bandwidth, one core", 8 / stream / 1e9, unit="GB/s")
    for name in LARGE_NETWORKS[-1:] if quick else LARGE_NETWORKS:
        engine = pgm.JunctionTree(network(name))
        (query,) = per_query(workloads(engine.model)["same leaves"], partial(ours, engine))
        entry = query / engine.plan().table_entries
        yield Row(f"{name}, for each table entry", entry, "streaming one float", stream)


def two_threads(work: str, prepare: Callable[[int], Callable[[], object]]) -> Row:
    one, two = prepare(1), prepare(2)
    np.testing.assert_array_equal(one(), two(), err_msg=work)
    shared, alone = in_turn(two, one, budget=4)
    return Row(f"two threads: {work}", shared, "one thread", alone)


def threads(quick: bool) -> Iterator[Row]:
    shrink = 50 if quick else 1
    andes = network("andes")
    cases = pgm.encode(
        andes.graph, dict(list(pgm.sample(andes, 400_000 // shrink, rng=0).items())[::9])
    )
    y = np.random.default_rng(0).normal(size=(400_000 // shrink, 3))
    chain = pgm.em(pgm_models.gaussian_hmm(32, 3), {"y": y[:2000]}, max_iter=1, tol=0, rng=0).model
    grid = pgm.Model(pgm_models.ising_grid((64, 64), 0.3, 0.1))
    wide = instance("Grids_11" if quick else "DBN_13")

    def on_cases(n_jobs: int) -> Callable:
        return partial(pgm.JunctionTree(andes, n_jobs=n_jobs).log_likelihoods, cases)

    def on_sequences(n_jobs: int) -> Callable:
        engine, lengths = pgm.JunctionTree(chain, n_jobs=n_jobs), [len(y) // 40] * 40
        return lambda: engine.expectations({"y": y}, lengths=lengths).log_likelihood

    def on_restarts(n_jobs: int) -> Callable:
        graph, frame = pgm_models.gaussian_mixture(20, 3), {"y": y[: len(y) // 2]}
        return lambda: (
            pgm.em(graph, frame, max_iter=20, tol=0, n_init=4, rng=0, n_jobs=n_jobs).history
        )

    def on_chains(n_jobs: int) -> Callable:
        sweeps = 30_000 // shrink
        return lambda: pgm.Gibbs(grid, rng=0, n_jobs=n_jobs).query(sweeps=sweeps)["s"]

    def on_wide(max_memory: str, n_jobs: int) -> Callable:
        engine = pgm.JunctionTree(wide, max_memory=max_memory, n_jobs=n_jobs)
        return lambda: np.asarray(engine.query()["0"])

    def on_matrices(n_jobs: int) -> Callable:
        squares = [np.full((1500 // shrink,) * 2, 0.5)] * 4
        return lambda: [*ThreadPoolExecutor(n_jobs).map(lambda m: (m @ m).sum(), squares)]

    yield two_threads("plain BLAS, as the machine's ceiling", on_matrices)
    yield two_threads("cases", on_cases)
    yield two_threads("sequences", on_sequences)
    yield two_threads("restarts", on_restarts)
    yield two_threads("Gibbs chains", on_chains)
    yield two_threads("conditioning branches", partial(on_wide, "128MiB"))
    yield two_threads("large cliques", partial(on_wide, "8GiB"))


def peak_mebibytes(work: Callable[[], object]) -> float:
    work()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def budgeted(name: str, mebibytes: int) -> None:
    pgm.JunctionTree(instance(name), max_memory=f"{mebibytes}MiB", n_jobs=2).query()


def long_sequence(steps: int) -> None:
    y = np.random.default_rng(0).normal(size=(steps, 1))
    start = pgm.em(pgm_models.gaussian_hmm(32, 1), {"y": y[:2000]}, max_iter=1, tol=0, rng=0).model
    pgm.em(start, {"y": y}, max_iter=1, tol=0, max_memory="256MiB")


def memory(quick: bool) -> Iterator[Row]:
    """The peak resident size of a fresh process, all included."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, budget in [
            ("Grids_11", 4),
            ("Grids_15", 64),
            ("DBN_13", 256),
            ("linkage_15", 1024),
        ][: 1 if quick else None]:
            peak = pool.submit(peak_mebibytes, partial(budgeted, name, budget)).result()
            yield Row(f"peak memory, {name} within {budget} MiB", peak, unit="MiB")
        steps = 100_000 if quick else 10_000_000
        peak = pool.submit(peak_mebibytes, partial(long_sequence, steps)).result()
        yield Row(f"peak memory, EM on {steps:,} steps of 32 states", peak, unit="MiB")


def comparisons(quick: bool) -> Iterator[Row]:
    for suite in (memory, per_entry, threads):
        yield from suite(quick)


if __name__ == "__main__":
    main(comparisons)
