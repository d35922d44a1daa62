"""Small data, and graphs that no template builds. Every call brings fresh values."""

import itertools
import logging
import warnings
from collections.abc import Callable, Iterator
from functools import partial

from harness import Row, geometric_mean, in_turn, main, reference_data

import networkx as nx
import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM
from scipy import stats
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import pgm
import pgm_models
from learning import compare, hmm, hmmlearn_fit, iteration, mixture, our_fit
from networks import workloads

#: pgm's way and the yardstick's to do one piece of work. Each call takes the next values.
Pair = tuple[Callable[[], object], Callable[[], object]]


def rotating(work: Callable, values: list) -> Callable[[], object]:
    values = itertools.cycle(values)
    return lambda: work(next(values))


def checked(ours: Callable, theirs: Callable, values: list, **tolerance: float) -> Pair:
    for value in values[:3]:
        np.testing.assert_allclose(ours(value), theirs(value), **{"atol": 1e-9, **tolerance})
    return rotating(ours, values), rotating(theirs, values)


def timed(work: str, peer: str, pair: Pair) -> Row:
    ours, theirs = in_turn(*pair)
    return Row(work, ours, peer, theirs)


def real_leaf(name: str) -> Pair:
    """A reading of the last variable. As soft evidence on that, it must give the same answer."""
    plain = pgm.read(reference_data() / "networks" / f"{name}.bif.gz")
    cases, rng = workloads(plain)["same leaves"], np.random.default_rng(0)
    parent = plain.variables[cases[0][1][-1]]
    means = np.arange(parent.size, dtype=float)
    leaf = pgm.conditional(pgm.Real("reading"), pgm.LinearGaussian(means, None, 1), switch=[parent])
    hybrid = pgm.JunctionTree(pgm.Model(pgm.Graph([plain.graph, leaf]), plain.parameters))
    readings = [({**evidence, "reading": rng.normal()}, names) for evidence, names in cases]

    def ask(engine: pgm.JunctionTree, case: tuple) -> list[np.ndarray]:
        posterior = engine.query(case[0])
        return [posterior[name] for name in case[1]]

    engine = pgm.JunctionTree(plain)
    for (evidence, names), reading in zip(cases[:3], readings, strict=False):
        soft = {**evidence, parent.name: stats.norm.pdf(reading[0]["reading"], means)}
        found, expected = ask(hybrid, reading), ask(engine, (soft, names))
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-9)
    return rotating(partial(ask, hybrid), readings), rotating(partial(ask, engine), cases)


def poisson_plate(children: int) -> Pair:
    rng, prior = np.random.default_rng(0), np.array([0.5, 0.3, 0.2])
    rates = rng.gamma(4.0, size=(children, 1)) * rng.uniform(0.99, 1.01, (children, 3))
    z, counts = pgm.Discrete("z", 3), pgm.Plate(pgm.Count("y"), children)
    emission = pgm.conditional(counts, pgm.Poisson(rates[:, :, None]), switch=[z])
    engine = pgm.JunctionTree(
        pgm.Model(pgm.Graph([pgm.conditional(z, pgm.Table(prior)), emission]))
    )

    def formula(y: np.ndarray) -> np.ndarray:
        logs = np.log(prior) + stats.poisson.logpmf(y[:, None], rates).sum(axis=0)
        return np.exp(logs - logsumexp(logs))

    values = list(rng.poisson(rates[:, 0], (8, children)))
    return checked(lambda y: engine.query({"y": y})["z"], formula, values)


def plate_chain(nodes: int) -> Pair:
    """From declaring the graph to its answer, with nothing kept: each call has another length."""
    table = np.array([[0.99999, 0.00001], [0.00002, 0.99998]])

    def ours(count: int) -> np.ndarray:
        x = pgm.Plate(pgm.Discrete("x", 2), count)
        link = pgm.conditional(x[1:], pgm.Table(table), switch=[x[:-1]], shared=True)
        model = pgm.Model(pgm.Graph([pgm.conditional(x[0], pgm.Table([0.5, 0.5])), link]))
        return pgm.JunctionTree(model).query({"x[0]": 0})[f"x[{count - 1}]"]

    np.testing.assert_allclose(ours(nodes), np.linalg.matrix_power(table, nodes - 1)[0], rtol=1e-9)
    counts = list(range(nodes + 1, nodes + 100))
    return rotating(ours, counts), lambda: nx.minimum_spanning_tree(nx.path_graph(nodes))


def twins(kind: str, data: np.ndarray) -> tuple:
    """The peer's fitted estimator, and ours with the same parameters."""
    if kind == "HMM":
        theirs = GaussianHMM(2, "full", random_state=0, implementation="scaling").fit(data)
        ours, names = pgm_models.GaussianHMM(2, "full"), ["startprob_", "transmat_", "covars_"]
    else:
        theirs = GaussianMixture(2, random_state=0).fit(data)
        ours, names = pgm_models.GaussianMixture(2), ["weights_", "covariances_"]
    ours.fit(data)
    for name in [*names, "means_"]:
        setattr(ours, name, getattr(theirs, name))
    return ours, theirs


def fitted_methods(kind: str) -> dict[str, Pair]:
    data = pd.read_csv(reference_data() / "datasets" / "faithful.csv").to_numpy(float)[:, -2:]
    values = list(data + np.random.default_rng(0).normal(0, 0.01, (8, *data.shape)))
    ours, theirs = twins(kind, data)
    methods = ("score", "predict", "predict_proba")
    return {name: checked(getattr(ours, name), getattr(theirs, name), values) for name in methods}


def slow_chain(states: int, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """It stays with probability 0.999, and neighbouring means are half a deviation apart."""
    rng = np.random.default_rng(states)
    transitions = np.where(np.eye(states), 0.999, 0.001 / (states - 1))
    path = rng.integers(states, size=steps)[np.cumsum(rng.random(steps) < 0.001)]
    means = 0.5 * np.arange(states)[:, None]
    values = {"startprob_": np.ones(states) / states, "transmat_": transitions, "means_": means}
    return means[path] + rng.normal(size=(steps, 1)), {**values, "covars_": np.ones((states, 1))}


def chain_model(values: dict[str, np.ndarray]) -> pgm.Model:
    named = dict(
        zip(("start", "transitions", "means", "covariances"), values.values(), strict=True)
    )
    return pgm.Model(pgm_models.gaussian_hmm(len(named["means"]), **named))


def slow_em(states: int, steps: int) -> tuple[Callable, Callable]:
    y, values = slow_chain(states, steps)
    peer = hmmlearn_fit(y, "diag", **values)
    return our_fit(chain_model(values), {"y": y}, "y.mean"), lambda updates: peer(updates).means_


def best_path(states: int, steps: int) -> Pair:
    y, values = slow_chain(states, steps)
    ours, theirs = pgm_models.GaussianHMM(states), GaussianHMM(states)
    for (name, value), estimator in itertools.product(values.items(), (ours, theirs)):
        setattr(estimator, name, value)
    return checked(lambda y: ours.decode(y)[1], lambda y: theirs.decode(y)[1], [y, y[::-1].copy()])


def online_step(states: int = 4) -> Pair:
    y, values = slow_chain(states, 64)
    start, transitions, means, variances = values.values()
    online, belief, total = pgm.JunctionTree(chain_model(values)).online(), None, 0.0
    means, variances = means[:, 0], variances[:, 0]

    def plain(value: float) -> np.ndarray:
        nonlocal belief, total
        logs = -0.5 * ((value - means) ** 2 / variances + np.log(2 * np.pi * variances))
        top = logs.max()
        mass = (start if belief is None else belief @ transitions) * np.exp(logs - top)
        evidence = mass.sum()
        belief, total = mass / evidence, total + top + np.log(evidence)
        return belief

    return checked(lambda value: online.update({"y": value})["z"], plain, y[:, 0].tolist())


def countdown(longest: int, steps: int) -> Callable[[int], np.ndarray]:
    """A semi-Markov chain of three states, whose hidden clock runs down before each move."""
    rng, z, left = np.random.default_rng(0), pgm.Discrete("z", 3), pgm.Discrete("left", longest)
    moves = np.tile(np.eye(3)[:, None], (1, longest, 1))
    moves[:, 0] = (1 - np.eye(3)) / 2
    clock = np.tile(np.eye(longest, k=-1), (3, 1, 1))
    clock[:, 0] = rng.dirichlet(np.ones(longest), 3)
    factors = [
        pgm.conditional(z, pgm.Table(moves), switch=[z.prev, left.prev]),
        pgm.conditional(left, pgm.Table(clock), switch=[z, left.prev]),
        pgm.conditional(pgm.Real("y"), pgm.LinearGaussian([0, 2, 4], None, 1), switch=[z]),
    ]
    initial = [
        pgm.conditional(z, pgm.Table(np.ones(3) / 3)),
        pgm.conditional(left, pgm.Table(clock[:, 0]), switch=[z]),
    ]
    model = pgm.Model(pgm.Graph(factors, initial=initial))
    return our_fit(model, {"y": pgm.sample(model, steps=steps, rng=0)["y"]}, "y.mean")


def small_iteration(work: str, peer: str, ours: Callable, theirs: Callable) -> Row:
    np.testing.assert_allclose(ours(1), theirs(1), rtol=1e-7, atol=1e-9, err_msg=work)
    return Row(work, iteration(ours, 40), peer, iteration(theirs, 40))


def comparisons(quick: bool) -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    shrink, names = 20 if quick else 1, ("asia", "child", "alarm", "hepar2", "andes", "pigs")
    leaves = [timed(f"{n} plus a real leaf", "without it", real_leaf(n)) for n in names]
    yield from [*leaves, geometric_mean("a network plus a real leaf", leaves)]
    yield timed("20,000 Poisson children", "SciPy", poisson_plate(20_000))
    yield timed("first answer, chain of 50,000", "networkx", plate_chain(50_000 // shrink))
    yield small_iteration("EM, Gaussian HMM, 300 steps", "hmmlearn", *hmm(3, 300))
    yield small_iteration("EM, mixture, 272 rows", "scikit-learn", *mixture(272, 2, 2))
    for kind, peer in (("HMM", "hmmlearn"), ("mixture", "scikit-learn")):
        for method, pair in fitted_methods(kind).items():
            yield timed(f"{kind} `{method}`, 272 rows", peer, pair)
    yield timed("`online().update`, HMM", "NumPy", online_step())
    steps = 100_000 // shrink
    for states in (2, 4, 16):
        yield timed(f"best path, {states} states", "hmmlearn", best_path(states, steps))
    for states in (2, 4, 8, 16):
        ours, theirs = slow_em(states, steps)
        yield compare(f"EM, slow chain, {states} states", ours, "hmmlearn", theirs)
    short, long = (iteration(countdown(longest, 5000 // shrink)) for longest in (25, 100))
    yield Row("EM, countdown of 100 steps", long, "4 times that of 25", 4 * short)


if __name__ == "__main__":
    main(comparisons)
