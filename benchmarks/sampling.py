"""Gibbs sampling beside dwave-samplers and pyAgrum, its memory, and learning on digits."""

import gzip
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from harness import Row, main, reference_data, seconds

import numpy as np

import pgm
import pgm_models

COUPLING = 0.35
EVIDENCE = {"CVP": "NORMAL", "HREKG": "NORMAL", "EXPCO2": "LOW", "PRESS": "LOW", "BP": "HIGH"}
MEMORY_SCRIPT = """
import resource, warnings, pgm, pgm_models
warnings.simplefilter("ignore")
pgm.Gibbs(pgm.Model(pgm_models.ising_grid({side}, 0.35)), rng=0).query(sweeps=32, burn_in=8)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def ising(side: int, sweeps: int) -> Iterator[Row]:
    from dwave.samplers import SimulatedAnnealingSampler

    numbers = np.arange(side * side).reshape(side, side)
    across = zip(numbers[:, :-1].flat, numbers[:, 1:].flat, strict=True)
    down = zip(numbers[:-1].flat, numbers[1:].flat, strict=True)
    links = [(int(a), int(b)) for a, b in (*across, *down)]
    spins = [pgm.Discrete(f"s{number}", 2) for number in numbers.flat]
    table = np.exp(COUPLING * np.array([[1, -1], [-1, 1]]))
    model = pgm.Model(
        pgm.Graph([pgm.potential([spins[a], spins[b]], table) for a, b in links], variables=spins)
    )

    def ours(chains: int = 1, sweeps: int = sweeps, **options: object) -> pgm.Posterior:
        return pgm.Gibbs(model, chains, rng=0, blocks=None).query(None, sweeps, **options)

    def theirs(reads: int = 1, sweeps: int = sweeps) -> np.ndarray:
        found = SimulatedAnnealingSampler().sample_ising(
            dict.fromkeys(range(side * side), 0.0),
            dict.fromkeys(links, -COUPLING),
            num_reads=reads,
            beta_schedule_type="custom",
            beta_schedule=np.ones(sweeps),
            proposal_acceptance_criteria="Gibbs",
            seed=1,
        )
        return found.record.sample[:, np.argsort(list(found.variables))]

    first, second = np.array(links).T
    draws = ours(50, 1, burn_in=300, keep_draws=True).draws
    states = np.column_stack([draws[spin.name][:, 0] for spin in spins]), theirs(50, 300)
    agreement = [(state[:, first] == state[:, second]).mean() for state in states]
    assert abs(agreement[0] - agreement[1]) < 0.02, agreement
    work, time, updates = (
        f"Ising {side} by {side}",
        seconds(lambda: ours(burn_in=0)),
        side**2 * sweeps,
    )
    yield Row(f"{work}, one update", time / updates, "dwave-samplers", seconds(theirs) / updates)
    size = ours(burn_in=0).diagnostics["min_effective_size"]
    yield Row(f"{work}, least effective samples a second", size / time, unit="")


def alarm(sweeps: int) -> Iterator[Row]:
    import pyagrum

    source = reference_data() / "networks" / "alarm.bif.gz"
    model = pgm.read(source)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "alarm.bif")
        plain.write_bytes(gzip.decompress(source.read_bytes()))
        network = pyagrum.loadBN(str(plain))
    hidden, iterations = len(model.variables) - len(EVIDENCE), sweeps // 20

    def theirs() -> object:
        engine = pyagrum.GibbsSampling(network)
        engine.setEvidence(EVIDENCE)
        engine.setNbrDrawnVar(hidden)
        engine.setDrawnAtRandom(False)
        engine.setBurnIn(0)
        engine.setEpsilon(1e-300)
        engine.setMinEpsilonRate(1e-300)
        engine.setMaxIter(iterations)
        engine.makeInference()
        return engine

    exact, peer = pgm.JunctionTree(model).query(EVIDENCE), theirs()
    assert np.abs(peer.posterior("HISTORY").toarray() - exact["HISTORY"]).max() < 0.05
    their_time = seconds(theirs) / (peer.nbrIterations() * hidden)
    for blocks, label in ((None, "single sites"), ("auto", "blocks")):
        sampler = pgm.Gibbs(model, rng=0, blocks=blocks)
        found = sampler.query(EVIDENCE, sweeps)
        assert all((abs(found[v] - exact[v]) <= 6 * found.error[v]).all() for v in exact)
        time = seconds(lambda sampler=sampler: sampler.query(EVIDENCE, sweeps))
        each = time / (4 * (sweeps + 500) * hidden)
        yield Row(f"ALARM, {label}, one update", each, "pyAgrum", their_time)
        rate = found.diagnostics["min_effective_size"] / time
        yield Row(f"ALARM, {label}, least effective samples a second", rate, unit="")


def memory(side: int) -> Row:
    script = MEMORY_SCRIPT.format(side=side)
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    return Row(f"Ising {side} by {side}, 4 chains, peak memory", int(output) / 1024, unit="MiB")


def digits(quick: bool) -> Iterator[Row]:
    table = np.loadtxt(reference_data() / "datasets" / "digits.csv", delimiter=",", skiprows=1)
    bits, held = (table[:, :64] >= 8).astype(int), np.arange(len(table)) % 5 == 0
    train, test = bits[~held], bits[held]
    on = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    baseline = -np.log(np.where(test, on, 1 - on)).sum(axis=1).mean()
    machine, net = pgm_models.RestrictedBoltzmannMachine, pgm_models.SigmoidBeliefNet
    small = [machine(4, max_iter=5), net((2, 4), max_iter=40)]
    for estimator in small if quick else [machine(12, max_iter=20), net((4, 12), max_iter=150)]:
        loss = -estimator.set_params(random_state=0).fit(train).score(test)
        assert loss < baseline
        work = f"digits, {type(estimator).__name__}, held-out loss"
        yield Row(work, loss, "independent pixels", baseline, "nats")


def comparisons(quick: bool) -> Iterator[Row]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pgm.ConvergenceWarning)
        yield from ising(*((16, 200) if quick else (64, 20000)))
        yield from alarm(20000 if quick else 100000)
        yield memory(50 if quick else 1000)
        yield from digits(quick)


if __name__ == "__main__":
    main(comparisons)
