"""Gibbs sampling and loopy propagation beside their peers, memory, and learning on digits."""

import gzip
import itertools
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from harness import Row, in_turn, main, reference_data, seconds

import numpy as np
from scipy.special import expit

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


def regular_code(bits: int, rng: np.random.Generator) -> np.ndarray:
    """(checks, 6) bit numbers of Gallager's (3, 6) code."""
    return np.concatenate([rng.permutation(bits) for _ in range(3)]).reshape(-1, 6)


def tanh_rule(checks: np.ndarray, channel: np.ndarray, iterations: int) -> np.ndarray:
    """Each bit's log odds of being 0, by the flooding schedule."""
    messages, odds = np.zeros(checks.shape), channel
    for _ in range(iterations):
        halves = np.tanh((odds[checks] - messages) / 2)
        others = halves.prod(axis=1, keepdims=True) / halves
        messages = 2 * np.arctanh(others.clip(-1 + 1e-15, 1 - 1e-15))
        odds = channel + np.bincount(checks.ravel(), messages.ravel(), len(channel))
    return odds


def ldpc(bits: int, iterations: int = 50) -> Iterator[Row]:
    """Whole calls on fresh words, too noisy to decode, so that neither side stops early."""
    rng, noise = np.random.default_rng(0), 1.1
    checks, even = regular_code(bits, rng), 1.0 - np.indices([2] * 6).sum(axis=0) % 2
    x, y = pgm.Plate(pgm.Discrete("x", 2), bits), pgm.Plate(pgm.Real("y"), bits)
    channel = pgm.LinearGaussian([1, -1], covariance=[noise**2] * 2)
    plated = [
        pgm.potential([x[column] for column in checks.T], even, shared=True),
        pgm.conditional(y, channel, switch=[x], shared=True),
    ]
    lone = [pgm.Discrete(f"x{bit}", 2) for bit in range(bits)]
    separate = [pgm.potential([lone[bit] for bit in check], even) for check in checks]
    words = 1 + noise * rng.normal(size=(16, bits))
    odds = 2 * words / noise**2
    pairs = np.stack([expit(odds), expit(-odds)], axis=-1)
    soft = [{bit.name: pair for bit, pair in zip(lone, word, strict=True)} for word in pairs]
    for work, factors, findings in (
        ("plates, real children", plated, [{"y": word} for word in words]),
        ("separate checks, soft evidence", separate, soft),
    ):
        engine = pgm.LoopyPropagation(pgm.Model(pgm.Graph(factors)))
        found = engine.query(findings[0])
        zero = found["x"][:, 0] if factors is plated else [found[bit.name][0] for bit in lone]
        assert np.abs(zero - expit(tanh_rule(checks, odds[0], 500))).max() < 1e-6
        assert engine.query(findings[0], iterations, 0).diagnostics["iterations"] == iterations
        ours, theirs = itertools.cycle(findings), itertools.cycle(odds)
        times = in_turn(
            lambda engine=engine, ours=ours: engine.query(next(ours), iterations, 0),
            lambda theirs=theirs: tanh_rule(checks, next(theirs), iterations),
        )
        work = f"loopy propagation, LDPC code of {bits:,} bits, one iteration ({work})"
        yield Row(work, times[0] / iterations, "NumPy", times[1] / iterations)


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
        yield from ldpc(96 if quick else 1008)
        yield memory(50 if quick else 1000)
        yield from digits(quick)


if __name__ == "__main__":
    main(comparisons)
