"""Smoothing a long linear dynamical system, from the data to each step's mean and covariance."""

from collections.abc import Iterator

from harness import Row, main, seconds

import numpy as np
from statsmodels.tsa.statespace import kalman_smoother

import pgm
from pgm_models import linear_dynamical_system


def compare(steps: int, dim: int) -> Row:
    rng = np.random.default_rng(dim)
    transition = 0.9 * np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    emission = rng.normal(size=(dim, dim))
    roots = rng.normal(size=(2, dim, dim))
    drift, noise = roots @ roots.transpose(0, 2, 1) / dim + 0.1 * np.eye(dim)
    start = np.zeros(dim), np.eye(dim)
    model = pgm.Model(
        linear_dynamical_system(
            dim,
            dim,
            transition=transition,
            transition_covariance=drift,
            emission=emission,
            emission_covariance=noise,
            offset=np.zeros(dim),
            start=start,
        )
    )
    series = pgm.sample(model, 1, rng=rng, steps=steps)["y"].reshape(steps, dim)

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
    peer.initialize_known(*start)

    def ours() -> tuple[float, pgm.RealMarginal]:
        posterior = pgm.JunctionTree(model).query_sequence({"y": series})
        return posterior.log_evidence, posterior["x"]

    (log_evidence, state), theirs = ours(), peer.smooth()
    np.testing.assert_allclose(log_evidence, theirs.llf, rtol=1e-8)
    np.testing.assert_allclose(state.mean, theirs.smoothed_state.T, atol=1e-6)
    np.testing.assert_allclose(state.covariance, theirs.smoothed_state_cov.T, atol=1e-6)
    del state, theirs
    work = f"smoothing {steps:,} steps, {dim} dimensions"
    return Row(work, seconds(ours), "statsmodels", seconds(peer.smooth))


def comparisons(quick: bool) -> Iterator[Row]:
    for dim in (2, 4, 16):
        yield compare(3000 if quick else 100_000, dim)


if __name__ == "__main__":
    main(comparisons)
