"""Kalman filters: smoothing, one step at a time, and small fits."""

from collections.abc import Iterator
from typing import NamedTuple

from harness import Row, in_turn, main

import numpy as np
from statsmodels.tsa.statespace import kalman_smoother

import pgm
from pgm_models import linear_dynamical_system


class Problem(NamedTuple):
    model: pgm.Model
    series: np.ndarray
    transition: np.ndarray
    drift: np.ndarray
    emission: np.ndarray
    noise: np.ndarray


def problem(steps: int, dim: int, missing: float = 0.0) -> Problem:
    rng = np.random.default_rng(dim)
    transition = 0.9 * np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    emission = rng.normal(size=(dim, dim))
    roots = rng.normal(size=(2, dim, dim))
    drift, noise = roots @ roots.transpose(0, 2, 1) / dim + 0.1 * np.eye(dim)
    model = pgm.Model(
        linear_dynamical_system(
            dim,
            dim,
            transition=transition,
            transition_covariance=drift,
            emission=emission,
            emission_covariance=noise,
            offset=np.zeros(dim),
            start=(np.zeros(dim), np.eye(dim)),
        )
    )
    series = pgm.sample(model, 1, rng=rng, steps=steps)["y"].reshape(steps, dim)
    series = np.where(rng.random(series.shape) < missing, np.nan, series)
    return Problem(model, series, transition, drift, emission, noise)


def smoothing(steps: int, dim: int, missing: float = 0.0) -> Row:
    model, series, transition, drift, emission, noise = problem(steps, dim, missing)
    # The peer is asked for no more than we give, and is set up outside the timing.
    peer = kalman_smoother.KalmanSmoother(
        dim,
        dim,
        design=emission,
        obs_cov=noise,
        transition=transition,
        selection=np.eye(dim),
        state_cov=drift,
        smoother_output=kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV,
    )
    peer.bind(series)
    peer.initialize_known(np.zeros(dim), np.eye(dim))

    def ours() -> tuple[float, pgm.RealMarginal]:
        posterior = pgm.JunctionTree(model).query_sequence({"y": series})
        return posterior.log_evidence, posterior["x"]

    (log_evidence, state), theirs = ours(), peer.smooth()
    np.testing.assert_allclose(log_evidence, theirs.llf, rtol=1e-8)
    np.testing.assert_allclose(state.mean, theirs.smoothed_state.T, atol=1e-6)
    np.testing.assert_allclose(state.covariance, theirs.smoothed_state_cov.T, atol=1e-6)
    del state, theirs
    work = f"smoothing {steps:,} steps, {dim} dimensions"
    work += f", {missing:.0%} of cells missing" * (missing > 0)
    own, other = in_turn(ours, peer.smooth)
    return Row(work, own, "statsmodels", other)


def online(dim: int, read: bool, steps: int = 300) -> Row:
    model, series, transition, drift, emission, noise = problem(steps, dim)
    engine, constant = pgm.JunctionTree(model), dim * np.log(2 * np.pi)

    def ours() -> tuple[float, np.ndarray, np.ndarray]:
        running = engine.online()
        for value in series:
            now = running.update({"y": value})
            if read:
                now["x"]
        return now.log_evidence, now["x"].mean, now["x"].covariance

    def plain() -> tuple[float, np.ndarray, np.ndarray]:
        total, mean, covariance = 0.0, np.zeros(dim), np.eye(dim)
        for step, value in enumerate(series):
            if step:
                mean, covariance = transition @ mean, transition @ covariance @ transition.T + drift
            cross, gap = covariance @ emission.T, value - emission @ mean
            spread = emission @ cross + noise
            inverse = np.linalg.inv(spread)
            total -= 0.5 * (constant + np.linalg.slogdet(spread)[1] + gap @ inverse @ gap)
            gain = cross @ inverse
            mean, covariance = mean + gain @ gap, covariance - gain @ (emission @ covariance)
        return total, mean, covariance

    for found, expected in zip(ours(), plain(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-8)
    own, other = in_turn(ours, plain)
    work = f"online().update, {dim} dimensions" + ", then its moments" * read
    return Row(work, own / steps, "NumPy", other / steps)


def fitting(steps: int, dim: int, iterations: int = 50) -> Row:
    frame, graph = {"y": problem(steps, dim).series}, linear_dynamical_system(dim, dim)

    def ours() -> pgm.Fit:
        return pgm.em(graph, frame, lengths=[steps], rng=0, max_iter=iterations, tol=0)

    history = ours().history
    assert (np.diff(history) > -1e-8).all()
    work = f"EM iteration, {steps} steps, {dim} dimensions"
    return Row(work, in_turn(ours)[0] / len(history))


def comparisons(quick: bool) -> Iterator[Row]:
    for missing in (0.0, 0.1):
        for dim in (2, 4, 16):
            yield smoothing(1000 if quick else 100_000, dim, missing)
        yield smoothing(300, 2, missing)
    for dim, read in ((2, False), (2, True), (16, False)):
        yield online(dim, read)
    yield fitting(300, 2)


if __name__ == "__main__":
    main(comparisons)
