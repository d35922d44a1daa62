"""Hidden reals under any family, beside hand-written NumPy and the `particles` package.

`particles` pins an old NumPy but runs on a new one: `pip install --no-deps particles`. Its rows are
left out if it is absent.
"""

import importlib.util
import time
import warnings

from harness import Row, in_turn, main

import numpy as np  # isort: skip
from scipy.special import expit

import pgm
import pgm_models

LEVEL, PERSISTENCE, NOISE = -1.0, 0.95, 0.04


def volatility(steps):
    graph = pgm_models.stochastic_volatility(level=LEVEL, persistence=PERSISTENCE, variance=NOISE)
    model = pgm.Model(graph)
    return model, {"y": pgm.sample(model, steps=steps, rng=0)["y"]}


def bootstrap(y, count, rng, start, move, log_density):
    """A vectorized filter that resamples systematically when half the effective size is lost."""
    state, logs, total = start(), np.full(count, -np.log(count)), 0.0
    for step, value in enumerate(y):
        state = move(state) if step else state
        logs = logs + log_density(state, value)
        top = logs.max()
        weights = np.exp(logs - top)
        mass = weights.sum()
        total += top + np.log(mass)
        weights /= mass
        logs -= top + np.log(mass)
        if weights @ weights > 2 / count:
            chosen = weights.cumsum().searchsorted((np.arange(count) + rng.random()) / count)
            state, logs = state[chosen.clip(max=count - 1)], np.full(count, -np.log(count))
    return total


def numpy_volatility(y, count):
    rng = np.random.default_rng(0)
    return bootstrap(
        y,
        count,
        rng,
        lambda: rng.normal(LEVEL, np.sqrt(NOISE / (1 - PERSISTENCE**2)), count),
        lambda h: LEVEL + PERSISTENCE * (h - LEVEL) + np.sqrt(NOISE) * rng.standard_normal(count),
        lambda h, y: -0.5 * (y * y * np.exp(-h) + h + np.log(2 * np.pi)),
    )


def package_volatility(y, count):
    import particles
    from particles import state_space_models as models

    model = models.StochVol(mu=LEVEL, rho=PERSISTENCE, sigma=np.sqrt(NOISE))
    run = particles.SMC(fk=models.Bootstrap(ssm=model, data=y), N=count, collect="off")
    run.run()
    return run.logLt


def filters(quick):
    model, data = volatility(100 if quick else 1000)
    truth = pgm.Quadrature(model).log_likelihoods(data)[0]
    peers = {"NumPy": numpy_volatility}
    if importlib.util.find_spec("particles"):
        peers["particles"] = package_volatility
    for count in (1000,) if quick else (100, 1000, 10_000):
        engine, bound = pgm.ParticleFilter(model, count, rng=0), 2 * np.sqrt(len(data["y"]) / count)
        assert abs(engine.log_likelihoods(data)[0] - truth) < bound
        for name, peer in peers.items():
            assert abs(peer(data["y"], count) - truth) < bound
            times = in_turn(lambda: engine.log_likelihoods(data), lambda: peer(data["y"], count))  # noqa: B023
            yield Row(f"volatility likelihood, {count:,} particles", times[0], name, times[1])


def switching(quick):
    """The variance of the log-likelihood, times the seconds of a run."""
    chain, moves = (
        np.array([[0.95, 0.05], [0.1, 0.9]]),
        np.array([[[0.9, 0.2], [0, 0.9]], [[0.6, -0.6], [0.6, 0.6]]]),
    )
    spreads, view = np.array([0.3, 1.0]), np.array([1.0, 0.5])
    graph = pgm_models.switching_linear_dynamical_system(
        2, 2, 1, switches=chain, drift=np.zeros((2, 2)), transition=moves, emission=view,
        transition_covariance=spreads[:, None, None] ** 2 * np.eye(2), emission_covariance=0.25,
    )  # fmt: skip
    model, rng, count = pgm.Model(graph), np.random.default_rng(0), 2000
    y = pgm.sample(model, steps=20 if quick else 200, rng=0)["y"]

    def move(state):
        z = (rng.random(count) < chain[state[:, 0].astype(int), 1]).astype(int)
        x = np.where(z[:, None], state[:, 1:] @ moves[1].T, state[:, 1:] @ moves[0].T)
        return np.column_stack([z, x + spreads[z, None] * rng.standard_normal((count, 2))])

    def plain():
        first = np.column_stack([rng.random(count) < 1 / 3, rng.standard_normal((count, 2))])
        return bootstrap(
            y, count, rng, lambda: first, move,
            lambda state, y: -2 * (y - state[:, 1:] @ view) ** 2 - np.log(np.pi / 2) / 2,
        )  # fmt: skip

    def ours():
        return pgm.ParticleFilter(model, 300, rng=rng).log_likelihoods({"y": y})[0]

    own, theirs = np.array([(ours(), plain()) for _ in range(8 if quick else 60)]).T
    assert abs(own.mean() - theirs.mean()) < 2 * theirs.std()
    times = in_turn(ours, plain)
    figures = own.var() * times[0], theirs.var() * times[1]
    yield Row(
        "switching model, variance at equal time",
        figures[0],
        "NumPy bootstrap",
        figures[1],
        "var·s",
    )


def numpy_items(answers, tol=1e-6):
    """Bock and Aitkin's EM on 61 fixed nodes, with one Newton step for each item an update."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)
    design, prior = np.stack([np.ones(61), nodes]), np.log(weights / weights.sum())
    values, last = np.tile([0.0, 1.0], (answers.shape[1], 1)), -np.inf
    while True:
        eta = values @ design
        logs = answers @ eta + (prior - np.logaddexp(0, eta).sum(axis=0))
        tops = logs.max(axis=1, keepdims=True)
        shares = np.exp(logs - tops)
        masses = shares.sum(axis=1, keepdims=True)
        if (total := (tops + np.log(masses)).sum()) - last < tol:
            return total
        shares /= masses
        people, right, chances, last = shares.sum(axis=0), answers.T @ shares, expit(eta), total
        bends = (people * chances * (1 - chances))[:, None] * design @ design.T
        values += np.linalg.solve(bends, ((right - people * chances) @ design.T)[..., None])[..., 0]


def items(quick):
    rng = np.random.default_rng(0)
    for people, count in [(300, 8)] if quick else [(1500, 12), (10_000, 30)]:
        eta = rng.normal(size=count) + rng.uniform(0.5, 2, count) * rng.normal(size=(people, 1))
        answers = (rng.random(eta.shape) < expit(eta)).astype(float)

        def ours(answers=answers):
            return pgm.em(pgm_models.item_response(answers.shape[1]), {"item": answers}, rng=0)

        assert abs(ours().log_likelihood - numpy_items(answers)) < 0.1
        times = in_turn(ours, lambda answers=answers: numpy_items(answers))
        yield Row(f"item response fit, {people:,} by {count}", times[0], "NumPy EM", times[1])


def mixing(quick):
    """Seconds for an effective draw. The importance sample's size is from 10 runs' scatter."""
    model, data = volatility(30 if quick else 300)
    truth = pgm.Quadrature(model).query_sequence(data)["h"]

    def cost(run, repeats):
        run(0)
        start = time.perf_counter()
        misses = np.array(
            [(run(seed)["h"].mean - truth.mean) / truth.sd for seed in range(repeats)]
        )
        assert abs(misses.mean(axis=0)).max() < 2
        return (time.perf_counter() - start) / repeats * np.median((misses**2).mean(axis=0))

    def gibbs(seed):
        with warnings.catch_warnings(action="ignore"):
            return pgm.Gibbs(model, rng=seed).query_sequence(data, sweeps=200 if quick else 1000)

    ours = cost(lambda seed: pgm.GaussianApproximation(model, rng=seed).query_sequence(data), 10)
    yield Row(
        "volatility, an effective draw of the path",
        ours,
        "pgm.Gibbs",
        cost(gibbs, 2 if quick else 4),
    )


if __name__ == "__main__":
    main(filters, switching, items, mixing)
