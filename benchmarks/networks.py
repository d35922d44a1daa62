"""Exact queries on the bnlearn networks, beside pyAgrum's faster engine."""

import gzip
import itertools
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Row, geometric_mean, in_turn, main, reference_data, seconds

import numpy as np
import pandas as pd
import pyagrum as gum

import pgm

ENGINES = (gum.LazyPropagation, gum.ShaferShenoyInference)
#: pyAgrum cannot parse the first, and runs out of memory or time on the others.
BEYOND_PEER = {"child", "link", "munin1"}
SMALL = ("asia", "alarm", "hepar2")
CASES = 20


def network_files(quick: bool) -> Iterator[tuple[str, Path]]:
    """Each network as a plain file, which both libraries read."""
    with tempfile.TemporaryDirectory() as folder:
        for packed in sorted((reference_data() / "networks").glob("*.bif.gz")):
            name = packed.name.removesuffix(".bif.gz")
            if not quick or name in SMALL:
                path = Path(folder, f"{name}.bif")
                path.write_bytes(gzip.decompress(packed.read_bytes()))
                yield name, path


def workloads(model: pgm.Model) -> dict[str, list[tuple[dict, list[str]]]]:
    """(evidence, names to read): on half the leaves, and on as many other variables each time."""
    rng, names = np.random.default_rng(0), model.variables.names
    parents = {name for factor in model.graph.factors for name in (v.name for v in factor.switches)}
    leaves = [name for name in names if name not in parents]
    half = rng.permutation(leaves)[: (len(leaves) + 1) // 2].tolist()
    draws = pgm.sample(model, CASES, rng=rng)

    def case(row: int, observed: list[str]) -> tuple[dict, list[str]]:
        evidence = {name: draws[name][row] for name in observed}
        return evidence, [name for name in names if name not in evidence]

    return {
        "same leaves": [case(row, half) for row in range(CASES)],
        "other variables": [
            case(row, rng.permutation(names)[: len(half)].tolist()) for row in range(CASES)
        ],
    }


def ours(engine: pgm.JunctionTree, evidence: dict, names: list[str]) -> list[np.ndarray]:
    posterior = engine.query(evidence)
    return [np.asarray(posterior[name]) for name in names]


def theirs(engine, evidence: dict, names: list[str], same: bool = False) -> list[np.ndarray]:
    # Changing values alone lets pyAgrum keep its tree.
    (engine.updateEvidence if same else engine.setEvidence)(evidence)
    engine.makeInference()
    return [engine.posterior(name).toarray() for name in names]


def peer(kind, network):
    engine = kind(network)
    engine.setNumberOfThreads(1)
    return engine


def check(found: list[np.ndarray], expected: list[np.ndarray]) -> None:
    # pyAgrum parses tables as float32.
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), rtol=0, atol=1e-5)


def per_query(cases: list, *asks) -> list[float]:
    """Seconds a query for each way of asking, over all cases, or over three if one way is slow."""
    slowest = max(in_turn(*(partial(ask, *cases[-1]) for ask in asks), budget=0, at_least=1))
    cases = cases[: max(3, int(0.1 / slowest))]

    def every_case(ask) -> None:
        for case in cases:
            ask(*case)

    rounds = in_turn(*(partial(every_case, ask) for ask in asks), budget=1.5, at_least=1)
    return [elapsed / len(cases) for elapsed in rounds]


def first_answers(path: Path, case: tuple[dict, list[str]]) -> tuple[float, float]:
    def once(work) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def by_peer(kind) -> None:
        network = gum.loadBN(str(path))
        theirs(peer(kind, network), *case)

    own = once(lambda: ours(pgm.JunctionTree(pgm.read(path)), *case))
    return own, min(once(lambda kind=kind: by_peer(kind)) for kind in ENGINES)


def peer_entries(network) -> float:
    tree = gum.JunctionTreeGenerator().junctionTree(network)
    sizes = ([network.variable(v).domainSize() for v in tree.clique(c)] for c in tree.nodes())
    return sum(np.prod(clique, dtype=float) for clique in sizes)


def many_rows(path: Path, rows: int) -> Row:
    model, network = pgm.read(path), gum.loadBN(str(path))
    evidence, names = workloads(model)["same leaves"][0]
    frame = pd.DataFrame(pgm.sample(model, rows, rng=1))[list(evidence)]
    records, engine = frame.to_dict("records"), pgm.JunctionTree(model)

    def batch() -> list[np.ndarray]:
        posteriors = engine.query_cases(frame)
        return [np.asarray(posteriors[name]) for name in names]

    def loop(kind) -> float:
        other, start = peer(kind, network), time.perf_counter()
        answers = [theirs(other, record, names, same=True) for record in records]
        elapsed = time.perf_counter() - start
        check(
            [table.ravel() for table in batch()], [np.ravel(t) for t in zip(*answers, strict=True)]
        )
        return elapsed

    return Row(f"{rows:,} ALARM rows", seconds(batch), "pyAgrum", min(map(loop, ENGINES)))


def comparisons(quick: bool) -> Iterator[Row]:
    gum.setNumberOfThreads(1)
    rows: dict[str, list[Row]] = {"same leaves": [], "other variables": [], "entries": []}
    starts = []
    for name, path in network_files(quick):
        model = pgm.read(path)
        engine, loads = pgm.JunctionTree(model), workloads(model)
        if name in BEYOND_PEER:
            (own,) = per_query(loads["same leaves"], partial(ours, engine))
            yield Row(f"{name}, same leaves", own)
            continue
        network = gum.loadBN(str(path))
        for work, cases in loads.items():
            others = [peer(kind, network) for kind in ENGINES]
            for other in others:
                check(ours(engine, *cases[0]), theirs(other, *cases[0]))
            asks = [partial(theirs, other, same=work == "same leaves") for other in others]
            own, *times = per_query(cases, partial(ours, engine), *asks)
            rows[work].append(Row(f"{name}, {work}", own, "pyAgrum", min(times)))
            yield rows[work][-1]
        entries = engine.plan().table_entries
        rows["entries"].append(Row(name, entries, "pyAgrum", peer_entries(network), "entries"))
        starts.append(first_answers(path, loads["same leaves"][0]))
        if name == "alarm":
            yield many_rows(path, 200 if quick else 10_000)
    yield from itertools.starmap(geometric_mean, rows.items())
    own, best = np.sum(starts, axis=0)
    yield Row("read, plan and first answer, summed", own, "pyAgrum", best)


if __name__ == "__main__":
    main(comparisons)
