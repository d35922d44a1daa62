"""One whole EM iteration, beside hmmlearn, scikit-learn and pyAgrum, and at ten times the size.

Both sides start from the same parameters. An iteration's time is the difference between a longer
and a shorter fit, so that neither side is charged for reading its data or planning.
"""

import itertools
import logging
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

from harness import Row, geometric_mean, in_turn, main, reference_data

import numpy as np
import pandas as pd
import pyagrum
from hmmlearn.hmm import GaussianHMM
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import pgm
import pgm_models

#: Runs this many iterations, and returns what the two sides compare.
Fitter = Callable[[int], np.ndarray]


def iteration(fit: Fitter, extra: int = 3) -> float:
    long, short = in_turn(partial(fit, 1 + extra), partial(fit, 1), budget=2)
    return (long - short) / extra


def compare(work: str, ours: Fitter, peer: str, theirs: Fitter, their_extra: int = 3) -> Row:
    np.testing.assert_allclose(ours(1), theirs(1), rtol=1e-7, atol=1e-9, err_msg=work)
    fits = [
        partial(ours, 11),
        partial(ours, 1),
        partial(theirs, 1 + their_extra),
        partial(theirs, 1),
    ]
    long, short, their_long, their_short = in_turn(*fits, budget=12)
    return Row(work, (long - short) / 10, peer, (their_long - their_short) / their_extra)


def our_fit(model: pgm.Model, frame: object, key: str) -> Fitter:
    return lambda updates: pgm.em(model, frame, max_iter=updates, tol=0).model.parameters[key]


def sticky_chain(
    states: int, steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A dense transition matrix that favours staying put, and a path of about that kind."""
    transitions = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.full(states, 5.0), states)
    return transitions, rng.integers(states, size=steps)[np.cumsum(rng.random(steps) < 0.2) % steps]


def hmmlearn_fit(y: np.ndarray, covariance_type: str, **values: np.ndarray) -> Callable:
    def fit(updates: int) -> GaussianHMM:
        peer = GaussianHMM(
            len(values["means_"]), covariance_type, covars_prior=0, n_iter=updates, tol=-np.inf,
            init_params="", implementation="scaling",
        )  # fmt: skip
        for name, value in values.items():
            setattr(peer, name, value.copy())
        return peer.fit(y)

    return fit


def hmm(states: int, steps: int) -> tuple[Fitter, Fitter]:
    rng = np.random.default_rng(states)
    transitions, path = sticky_chain(states, steps, rng)
    means, start = rng.normal(0, 2, (states, 3)), np.ones(states) / states
    y, variances = means[path] + rng.normal(size=(steps, 3)), np.full((states, 3), 1.5)
    graph = pgm_models.gaussian_hmm(
        states, 3, start=start, transitions=transitions, means=means, covariances=variances
    )
    peer = hmmlearn_fit(
        y, "diag", startprob_=start, transmat_=transitions, means_=means, covars_=variances
    )
    return our_fit(pgm.Model(graph), {"y": y}, "y.mean"), lambda updates: peer(updates).means_


def mixture(rows: int, columns: int, components: int) -> tuple[Fitter, Fitter]:
    rng = np.random.default_rng(columns)
    means = rng.normal(0, 4 / np.sqrt(columns), (components, columns))
    y = means[rng.integers(components, size=rows)] + rng.normal(size=(rows, columns))
    weights, identities = np.ones(components) / components, np.stack([np.eye(columns)] * components)
    graph = pgm_models.gaussian_mixture(
        components, columns, weights=weights, means=means, covariances=identities
    )

    def theirs(updates: int) -> np.ndarray:
        peer = GaussianMixture(
            components, max_iter=updates, tol=0, reg_covar=0,
            weights_init=weights, means_init=means, precisions_init=identities,
        )  # fmt: skip
        return peer.fit(y).covariances_

    return our_fit(pgm.Model(graph), {"y": y}, "y.covariance"), theirs


def factorial(chains: int, states: int, steps: int) -> tuple[Fitter, Fitter]:
    """The two M-steps differ, since the product has more freedom, so E-steps are compared."""
    rng, dim = np.random.default_rng(0), 3
    tables, paths = zip(*(sticky_chain(states, steps, rng) for _ in range(chains)), strict=True)
    effects = rng.normal(0, 1.5, (chains, states, dim)) * (np.arange(states) > 0)[:, None]
    y = sum(map(np.ndarray.__getitem__, effects, paths)) + rng.normal(size=(steps, dim))
    values = {"y.mean": 0.0, "y.weights": effects[:, 1:].reshape(-1, dim).T, "y.covariance": 1.0}
    for chain, table in enumerate(tables):
        values[f"z{chain}.probabilities"] = table
        values[f"z{chain}.start.probabilities"] = np.ones(states) / states
    model = pgm.Model(pgm_models.factorial_hmm(chains, states, dim), values)
    peer = hmmlearn_fit(
        y,
        "tied",
        startprob_=np.ones(states**chains) / states**chains,
        transmat_=reduce(np.kron, tables),
        means_=np.array([sum(parts) for parts in itertools.product(*effects)]),
        covars_=np.eye(dim),
    )
    return (
        lambda updates: pgm.em(model, {"y": y}, max_iter=updates, tol=0).history[0],
        lambda updates: peer(updates).monitor_.history[0],
    )


def alarm(rows: int, their_rows: int) -> Row:
    """pyAgrum's time is in proportion to the rows, so it gets fewer."""
    model = pgm.read(next((reference_data() / "networks").glob("alarm.bif*")))
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(pgm.sample(model, rows, rng=rng))
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    # Both sides smooth, because pyAgrum refuses a state of the parents that it never sees.
    factors = [
        replace(factor, parameters={"probabilities": pgm.Parameter(prior=pgm.Dirichlet(2))})
        for factor in model.graph.factors
    ]
    start = pgm.Model(
        pgm.Graph(factors),
        {key: 0.9 * value + 0.1 / value.shape[-1] for key, value in model.parameters.items()},
    )
    compared = next(factor for factor in factors if factor.scope[-1].name == "VENTTUBE")
    with tempfile.TemporaryDirectory() as folder:
        network_file, data_file = Path(folder, "alarm.bif"), Path(folder, "cases.csv")
        pgm.write(model.with_parameters(start.parameters), network_file)
        frame[:their_rows].to_csv(data_file, index=False, na_rep="?")
        network = pyagrum.loadBN(str(network_file))

        def theirs(updates: int) -> np.ndarray:
            learner = pyagrum.BNLearner(str(data_file), network, ["?"])
            learner.useEMWithDiffCriterion(1e-300, noise=0)
            learner.useSmoothingPrior(1)
            learner.EMsetMaxIter(updates)
            learner.setNumberOfThreads(1)
            # Named, because a table does not keep its network alive.
            fitted = learner.learnParameters(network, False)
            assert learner.EMnbrIterations() == updates
            axes = [variable.name for variable in compared.scope[::-1]]
            table = fitted.cpt("VENTTUBE").reorganize(axes)
            return table.toarray().copy()

        # pgm leaves out a gap with no observed descendant, and pyAgrum counts its prior, so their
        # first steps agree only on a table that has a descendant observed in every row.
        key = "VENTTUBE.probabilities"
        np.testing.assert_allclose(our_fit(start, frame[:their_rows], key)(1), theirs(1), atol=1e-6)
        ours = iteration(our_fit(start, frame, key), 10) / rows
        work = "EM on ALARM, 20% missing, for each row"
        return Row(work, ours, "pyAgrum", iteration(theirs, 1) / their_rows)


def peak_mebibytes(fit: Fitter) -> float:
    tracemalloc.start()
    fit(1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def growth(work: str, small: Fitter, large: Fitter) -> Iterator[Row]:
    """A ratio of 1 or more means growth in step with the data."""
    peer = "10 times the smaller fit"
    yield Row(f"{work}, time", iteration(large), peer, 10 * iteration(small, 10))
    yield Row(f"{work}, memory", peak_mebibytes(large), peer, 10 * peak_mebibytes(small), "MiB")


def comparisons(quick: bool) -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    shrink = 20 if quick else 1
    steps, rows = 100_000 // shrink, []
    for states in (2, 4, 16, 64):
        ours, theirs = hmm(states, steps)
        rows.append(compare(f"EM, Gaussian HMM, {states} states", ours, "hmmlearn", theirs))
        yield rows[-1]
    yield from [] if quick else [geometric_mean("EM, Gaussian HMM", rows)]
    rows = []
    for count, columns, components in [(200_000, 2, 4), (100_000, 8, 10), (20_000, 64, 10)]:
        ours, theirs = mixture(count // min(shrink, 5), columns, components)
        work = f"EM, Gaussian mixture, {count:,} by {columns}, {components} components"
        rows.append(compare(work, ours, "scikit-learn", theirs))
        yield rows[-1]
    yield from [] if quick else [geometric_mean("EM, Gaussian mixture", rows)]
    ours, theirs = factorial(4, 4, 20_000 // shrink)
    yield compare("EM, factorial HMM, 4 chains of 4", ours, "hmmlearn, 256 states", theirs, 1)
    yield alarm(20_000 // shrink, 100 if quick else 200)
    if not quick:
        yield from growth(
            "EM, 16-state HMM, 1,000,000 steps", hmm(16, steps)[0], hmm(16, 10 * steps)[0]
        )
        small, large = (mixture(count, 8, 10)[0] for count in (100_000, 1_000_000))
        yield from growth("EM, mixture, 1,000,000 by 8", small, large)


if __name__ == "__main__":
    main(comparisons)
