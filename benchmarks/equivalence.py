"""The cost of deciding equivalence, beside one query, and at every length beside EM."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

from harness import Row, in_turn, main, reference_data, seconds

import numpy as np

import pgm
import pgm_models
from pgm_models.reductions import boltzmann_chain_to_hmm, directed_network, moral_network


def query_times(a: pgm.Model, b: pgm.Model) -> tuple[float, float]:
    """A new engine's query on the union of the two graphs: with planning, and without."""
    factors = [
        pgm.potential(scope, pgm.LogLinear(table))
        for model in (a, b)
        for scope, table in pgm.verify.factor_tables(model)
    ]
    unplanned = []
    # Plans are kept by graph, so each run that is to plan needs a graph of its own.
    for _ in range(4):
        union = pgm.Model(pgm.Graph(factors))
        start = perf_counter()
        pgm.JunctionTree(union).query()
        unplanned.append(perf_counter() - start)
    return min(unplanned), seconds(lambda: pgm.JunctionTree(union).query())


def decided(work: str, a: pgm.Model, b: pgm.Model, verdict: str, method: str) -> Iterator[Row]:
    report = pgm.verify.equivalent(a, b)
    assert (report.verdict, method in report.method) == (verdict, True), report
    time = seconds(lambda: pgm.verify.equivalent(a, b))
    unplanned, planned = query_times(a, b)
    yield Row(work, time, "plan and one query on the union", unplanned)
    yield Row(work, time, "the same, with the plan at hand", planned)


def comparisons(quick: bool) -> Iterator[Row]:
    for name in ["alarm"] if quick else ["alarm", "hailfinder", "win95pts", "andes"]:
        network = pgm.read(reference_data() / "networks" / f"{name}.bif.gz")
        yield from decided(
            f"{name} and its moral network", network, moral_network(network), "equivalent", "cancel"
        )
        reoriented = directed_network(network)
        yield from decided(
            f"{name}, arcs turned", network, reoriented, "equivalent", "junction-tree"
        )
        key, table = list(network.parameters.items())[-1]
        blurred = (table + 1e-6) / (table + 1e-6).sum(axis=-1, keepdims=True)
        changed = network.with_parameters({key: blurred})
        yield from decided(f"{name}, one table changed", network, changed, "different", "junction")
    rng = np.random.default_rng(0)
    weights = {"start": (4,), "transitions": (4, 4), "emissions": (4, 6)}
    graph = pgm_models.boltzmann_chain(4, 6, **{k: rng.normal(size=s) for k, s in weights.items()})
    chain = pgm.Model(graph)
    for steps in [50] if quick else [125, 500, 2000, 8000]:
        work = f"Boltzmann chain and its HMM, {steps} steps"
        hmm = boltzmann_chain_to_hmm(chain, steps)
        yield from decided(work, chain.unroll(steps), hmm, "equivalent", "junction-tree")


def every_length(quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    states, steps = (20, 100) if quick else (200, 10_000)
    for symbols in (4, 30):
        start, transitions, emissions = (
            rng.dirichlet(np.ones(size), rows)
            for size, rows in ((states, ()), (states, states), (symbols, states))
        )
        one = hmm_of(start, transitions, emissions)
        # Shuffled, with state 0 split in two.
        order = np.append(rng.permutation(states), 0)
        shares = np.where(order == 0, 0.5, 1.0)
        moves = transitions[np.ix_(order, order)] * shares
        same = hmm_of(start[order] * shares, moves, emissions[order])
        moves[3, moves[3].argmax()] -= 1e-4
        moves[3, moves[3].argmin()] += 1e-4
        other = hmm_of(start[order] * shares, moves, emissions[order])
        engine = pgm.JunctionTree(one)
        data = pgm.encode(one.graph, {"y": pgm.sample(one, steps=steps, rng=0)["y"]})
        e_steps = 100 * seconds(partial(engine.expectations, data))
        for change, b, verdict in (("split", same, "equivalent"), ("nudged", other, "different")):
            decide = partial(pgm.verify.equivalent, one, b, over=["y"])
            assert decide().verdict == verdict
            work = f"{states} states, {symbols} symbols, {change}, at every length"
            yield Row(work, in_turn(decide)[0], f"100 E-steps on {steps:,} steps", e_steps)


def hmm_of(start: np.ndarray, transitions: np.ndarray, emissions: np.ndarray) -> pgm.Model:
    tables = {"start": start, "transitions": transitions, "emissions": emissions}
    return pgm.Model(pgm_models.categorical_hmm(*emissions.shape, **tables))


if __name__ == "__main__":
    main(comparisons, every_length)
