"""Structure learning: score, distance from the true graph and time, beside pyAgrum and FLOP."""

import os
import time
import warnings
from collections.abc import Callable, Iterator

from harness import Row, geometric_mean, main, reference_data

import flopsearch
import numpy as np
import pandas as pd
import pyagrum as gum

import pgm
from pgm.learn.structure.essential import compelled, distance
from pgm.learn.structure.scoring import Parents, Score
from pgm.learn.structure.table import read_table

NETWORKS = ("child", "insurance", "alarm", "hailfinder", "hepar2", "win95pts", "andes")
#: Another value gives fresh samples.
SEED = int(os.environ.get("PGM_BENCHMARK_SEED", 0))

warnings.filterwarnings("ignore", ".*left out")
gum.setNumberOfThreads(1)


def timed(work: Callable[[], object]) -> tuple:
    """The result and the seconds. Short work runs again, and takes its least time."""
    times = []
    while sum(times) < 0.3:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, min(times)


def sampled(name: str, rows: int) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Shuffled columns, less any that is constant, and the true arcs."""
    model = pgm.read(reference_data() / "networks" / f"{name}.bif.gz")
    frame = pd.DataFrame(pgm.sample(model, rows, rng=SEED)).sample(
        frac=1, axis=1, random_state=SEED
    )
    frame = frame.loc[:, frame.nunique() > 1]
    return frame, list(pgm.structure.to_networkx(model).subgraph(frame).edges)


def numbered(frame: pd.DataFrame, arcs) -> Parents:
    parents = [()] * frame.shape[1]
    for parent, child, *_ in arcs:
        parents[frame.columns.get_loc(child)] += (frame.columns.get_loc(parent),)
    return parents


def bic(frame: pd.DataFrame, arcs) -> float:
    return Score().of(read_table(frame).sample()).total(numbered(frame, arcs))


def peer(frame: pd.DataFrame) -> list[tuple[str, str]]:
    learner = gum.BNLearner(frame)
    learner.useScoreBIC()
    learner.useNoPrior()
    learner.useExtendedGreedyHillClimbing()
    return [tuple(map(learner.nameFromId, arc)) for arc in learner.learnDAG().arcs()]


def time_to_reach(frame: pd.DataFrame, score: float) -> float:
    """How long a whole call takes with the least time limit that reaches a score."""
    limit = 0.002
    while True:
        start = time.perf_counter()
        if pgm.learn_network(frame, max_time=limit, rng=SEED).score >= score - 1e-6:
            return time.perf_counter() - start
        limit *= 1.3
        assert limit < 60


def discrete(quick: bool) -> Iterator[Row]:
    times, reached, distances = [], [], np.zeros(2)
    for exact in True, False:
        pgm.learn_network(sampled("asia", 500)[0], exact=exact)
    for name in NETWORKS[1:3] if quick else NETWORKS:
        frame, truth = sampled(name, 5000)
        fit, ours = timed(lambda frame=frame: pgm.learn_network(frame, rng=SEED))
        arcs, theirs = timed(lambda frame=frame: peer(frame))
        true, peers = bic(frame, truth), bic(frame, arcs)
        assert fit.score >= max(true, peers) - 1e-6, (name, fit.score, true, peers)
        apart = [distance(numbered(frame, own), numbered(frame, truth)) for own in (fit.arcs, arcs)]
        distances += apart
        work = (
            f"{name}: BIC {fit.score - true:+.0f} against the true graph's (pyAgrum "
            f"{peers - true:+.0f}), distance {apart[0]} ({apart[1]})"
        )
        times.append(Row(work, ours, "pyAgrum", theirs))
        reached.append(Row(name, time_to_reach(frame, peers), "pyAgrum", theirs))
        yield times[-1]
    yield geometric_mean("structure learning", times)
    yield geometric_mean("reaching pyAgrum's BIC", reached)
    yield Row("distance between classes, summed", distances[0], "pyAgrum", distances[1], "arcs")


def large(quick: bool) -> Iterator[Row]:
    if quick:
        return
    frame, truth = sampled("pigs", 5000)
    fit, seconds = timed(lambda: pgm.learn_network(frame, rng=SEED))
    yield Row(f"pigs: BIC {fit.score - bic(frame, truth):+.0f} against the true graph's", seconds)
    frames = [sampled("alarm", rows)[0] for rows in (5000, 50000)]
    few, many = (timed(lambda f=frame: pgm.learn_network(f, rng=SEED))[1] for frame in frames)
    yield Row("alarm, 50,000 rows", many, "ten times 5,000 rows", 10 * few)


def gaussian(quick: bool) -> Iterator[Row]:
    count, rows = 25 if quick else 100, []
    for number in range(1 if quick else 3):
        rng, slopes = np.random.default_rng([SEED, number]), np.zeros((count, count))
        pairs = rng.permutation(np.transpose(np.tril_indices(count, -1)))[: 2 * count]
        slopes[tuple(pairs.T)] = rng.uniform(0.25, 1, len(pairs)) * rng.choice([-1, 1], len(pairs))
        shuffle = rng.permutation(count)
        slopes = slopes[shuffle][:, shuffle]
        noise = rng.normal(size=(count, 2000)) * np.sqrt(rng.uniform(0.5, 2, (count, 1)))
        values = np.linalg.solve(np.eye(count) - slopes, noise).T
        frame = pd.DataFrame(values / values.std(axis=0)).rename(columns=str)
        truth = [tuple(np.flatnonzero(row).tolist()) for row in slopes]
        pgm.learn_network(frame.iloc[:, :5], exact=False)
        fit, ours = timed(lambda frame=frame: pgm.learn_network(frame, penalty=2, rng=SEED))
        marks, theirs = timed(
            lambda frame=frame: flopsearch.flop(frame.to_numpy(), 2.0, restarts=20)
        )
        true_marks, fixed = np.zeros((count, count)), compelled(truth)
        for child, parent in np.argwhere(slopes).tolist():
            is_fixed = (parent, child) in fixed
            true_marks[parent, child], true_marks[child, parent] = (1, 0) if is_fixed else (2, 2)
        differs = marks != true_marks
        apart = distance(numbered(frame, fit.arcs), truth), np.triu(differs | differs.T).sum()
        rows.append(
            Row(f"{count} Gaussians: distance {apart[0]} (FLOP {apart[1]})", ours, "FLOP", theirs)
        )
        yield rows[-1]
    yield geometric_mean("Gaussian networks", rows)


if __name__ == "__main__":
    main(discrete, large, gaussian)
