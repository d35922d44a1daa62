"""Small jobs that between them call every kernel, with each of its kinds of argument."""

import sys
import warnings
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

import pgm
from pgm.kernels.jit.dispatch import compiling_at_once

_FINDINGS = {"smoke": "yes", "xray": "yes"}


def _table(child: pgm.Discrete, *parents: pgm.Discrete) -> pgm.Factor:
    shape = [parent.size for parent in parents]
    rows = np.random.default_rng(0).dirichlet(np.full(child.size, 4.0), shape)
    return pgm.conditional(child, pgm.Table(rows), switch=list(parents))


def _with_gaps(frame: Any) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {name: np.ma.array(c, mask=rng.random(c.shape) < 0.2) for name, c in frame.items()}


def _grid(side: int, states: int) -> pgm.Model:
    cells = [pgm.Discrete(f"s{number}", states) for number in range(side * side)]
    pairs = [(n, n + 1) for n in range(len(cells)) if (n + 1) % side]
    pairs += [(n, n + side) for n in range(len(cells) - side)]
    table = 1 + np.eye(states) / 2
    return pgm.Model(pgm.Graph([pgm.potential([cells[a], cells[b]], table) for a, b in pairs]))


def _mixture(covariance: Any = None) -> pgm.Graph:
    z, x = pgm.Discrete("z", 2), pgm.Real("x", 2)
    component = pgm.LinearGaussian([[0, 0], [3, 3]], covariance=covariance)
    return pgm.Graph([_table(z), pgm.conditional(x, component, switch=[z])])


def networks() -> None:
    model = pgm.read("asia")
    engine, frame = pgm.JunctionTree(model), _with_gaps(pgm.sample(model, 20, rng=0))
    for _ in range(3):
        engine.query(_FINDINGS)
    engine.most_probable(_FINDINGS)
    engine.sample(2, _FINDINGS, rng=0)
    engine.query_cases(frame)
    engine.expectations(frame)
    engine.log_likelihoods(pgm.sample(model, 20, rng=0))
    pgm.queries.k_most_probable(engine, 2, _FINDINGS)
    pgm.JunctionTree(_grid(7, 3)).log_evidence()


def sequences() -> None:
    a, b, y = pgm.Discrete("a", 2), pgm.Discrete("b", 2), pgm.Discrete("y", 3)
    single = pgm.Graph([_table(a, a.prev), _table(y, a)], initial=[_table(a)])
    # With `b` forgotten at each step, this is no transfer matrix.
    double = pgm.Graph([_table(a, a.prev), _table(b, a), _table(y, a, b)], initial=[_table(a)])
    for graph, steps in ((single, 20), (double, 20), (double, 4096)):
        model = pgm.Model(graph)
        engine, frame = pgm.JunctionTree(model), {"y": np.arange(steps) % 3}
        engine.expectations(frame)
        if steps < 100:
            engine.query_sequence(_with_gaps(frame))
            engine.most_probable_sequence(frame)
            engine.sample_sequence(frame, 2, rng=0)
            engine.forecast(frame, 2)
            engine.online().update({"y": 0})
            pgm.sample(model, 1, rng=0, steps=200)


def gaussian_networks() -> None:
    model = pgm.Model(_mixture([[[1, 0.5], [0.5, 1]]] * 2))
    engine, frame = pgm.JunctionTree(model), {"x": pgm.sample(model, 20, rng=0)["x"]}
    for data in (frame, _with_gaps(frame)):
        pgm.em(_mixture(), data, max_iter=2, tol=0, rng=0)
        engine.query_cases(data)["x"]
    engine.sample(2, rng=0)
    line = pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(), inputs=[pgm.Input("u")])
    pgm.em(pgm.Graph([line]), {"u": [0, 1, 2], "y": [1, 0, 2]}, rng=0)


def kalman_filters() -> None:
    x, y = pgm.Real("x", 2), pgm.Real("y")
    drift = pgm.LinearGaussian([0, 0], [[1, 1], [0, 1]], np.eye(2))
    for noise in (1.0, 0.0):
        factors = [
            pgm.conditional(x, drift, inputs=[x.prev]),
            pgm.conditional(y, pgm.LinearGaussian(0, [1, 0], noise), inputs=[x]),
        ]
        engine = pgm.JunctionTree(pgm.Model(pgm.Graph(factors, initial=[pgm.diffuse(x)])))
        frame = {"y": [1.0, 2.2, np.nan, 3.9, 5.3]}
        engine.query_sequence(frame)["x"]
        engine.filter_sequence(frame)["x"]
        engine.expectations(frame)
        engine.sample_sequence(frame, 2, rng=0)
        engine.online().update({"y": 1.0})


def large_kalman_filters() -> None:
    """Large work has code of its own."""
    x, y = pgm.Real("x", 16), pgm.Real("y", 16)
    noisy = pgm.LinearGaussian(0, 0.5 * np.eye(16), 1)
    factors = [pgm.conditional(x, noisy, inputs=[x.prev]), pgm.conditional(y, noisy, inputs=[x])]
    model = pgm.Model(pgm.Graph(factors, initial=[pgm.stationary(x)]))
    pgm.JunctionTree(model).query_sequence({"y": np.ones((50, 16))})["x"]


def samplers() -> None:
    asia = pgm.read("asia")
    pgm.Gibbs(asia, rng=0).query(_FINDINGS, 8, 2)
    pgm.Gibbs(_grid(12, 4), rng=0, blocks=None).query(sweeps=500, burn_in=0)
    pgm.AnnealedImportance(asia, runs=2, steps=4, rng=0).log_evidence(_FINDINGS)
    frame = _with_gaps(pgm.sample(asia, 4, rng=0))
    pgm.Gibbs.e_step(2, 2, rng=0)(asia.graph, pgm.encode(asia.graph, frame))(asia)
    x, n = pgm.Real("x", 2), pgm.Count("n")
    mixture = _mixture([np.eye(2)] * 2)
    counts = pgm.conditional(n, pgm.GLM("poisson", bias=[0.0], weights=[[0.1, 0.1]]), inputs=[x])
    reading = pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(0, [1, 1], 1), inputs=[x])
    pgm.Gibbs(pgm.Model(pgm.Graph([*mixture.factors, reading])), rng=0).query({"y": 1}, 100, 2)
    pgm.Gibbs(pgm.Model(pgm.Graph([*mixture.factors, counts])), rng=0).query({"n": 1}, 8, 2)


def variational_methods() -> None:
    for model in (_grid(2, 2), _grid(8, 2)):
        pgm.MeanField(model).query(max_iter=2)
        pgm.LoopyPropagation(model).query(max_iter=2)


def anytime_search() -> None:
    """Both answers become exact, so the clock does not decide which kernels run."""
    cells, rng = [pgm.Discrete(f"s{number}", 2) for number in range(24)], np.random.default_rng(0)
    factors = [pgm.potential(pair, 1 + rng.random((2, 2))) for pair in combinations(cells, 2)]
    factors.append(pgm.potential(cells[:3], np.arange(8.0).reshape(2, 2, 2)))
    engine = pgm.Anytime(pgm.Model(pgm.Graph(factors)), max_time=60, max_memory="1MB", rng=0)
    engine.most_probable()
    engine.query()


def structure_search() -> None:
    frame = pgm.sample(pgm.read("asia"), 50, rng=0)
    columns = {name: frame[name] for name in ("smoke", "bronc", "dysp")}
    pgm.learn_network(columns, exact=True, rng=0)
    pgm.learn_network(columns, exact=False, start=[("smoke", "bronc")], rng=0)


JOBS: dict[str, Callable[[], None]] = {
    "discrete networks": networks,
    "sequences": sequences,
    "Gaussian networks": gaussian_networks,
    "Kalman filters": kalman_filters,
    "large Kalman filters": large_kalman_filters,
    "samplers": samplers,
    "variational methods": variational_methods,
    "anytime search": anytime_search,
    "structure search": structure_search,
}


def run(title: str) -> None:
    """Do one job, with compiled code alone."""
    with warnings.catch_warnings(), compiling_at_once():
        # The jobs are too brief to converge.
        warnings.simplefilter("ignore", pgm.PgmWarning)
        JOBS[title]()


if __name__ == "__main__":
    for each in sys.argv[1:]:
        run(each)
