"""Rows that answer questions about rows of data."""

import functools

import numpy as np
import pandas as pd
from scipy.stats import norm, poisson

import pgm
from cli_support import answer, command
from crossed import worlds
from crossed.cells import (
    NoMeaning,
    as_csv,
    refused,
    reloaded,
    same,
    same_in_threads,
    saved,
    unpickled,
)
from crossed.learners import REPEATS
from crossed.worlds import ROWS, as_plate, rows, scattered, without

PAIRS = [2] * (ROWS // 2)


def mean(marginal):
    """Of a real variable, or of the number of a binary one's state."""
    return marginal.mean if isinstance(marginal, pgm.RealMarginal) else np.asarray(marginal)[..., 1]


class Engine:
    """Each form of the model gives the log-likelihoods and the cause's posterior of a reference.

    With `chain`, all forms are slices, and the data are sequences of two steps.
    """

    def __init__(self, world, make, tol=1e-8, chain=False):
        self.world, self.make, self.tol, self.chain = world, make, tol, chain
        self.cause = world.cause.name

    @property
    def frame(self):
        return without(self.world.frame, self.cause)

    def engine(self, **form):
        return self.make(self.world.model(**{"chain": self.chain} | form))

    def ask(self, engine, frame):
        if engine.model.graph.is_slice:
            found = engine.query_sequence(frame, lengths=PAIRS)
            return engine.log_likelihoods(frame, lengths=PAIRS), mean(found[self.cause])
        return engine.log_likelihoods(frame), mean(engine.query_cases(frame)[self.cause])

    def expected(self, items, chain):
        """By a plain grid or list of the cause's values, in NumPy."""
        causes, prior, move, emission = REFERENCES[self.world]
        seen = np.prod([emission(self.frame[name]) for name in items], axis=0)
        if chain:
            joint = (prior * seen[::2])[:, :, None] * move * seen[1::2, None]
            totals, seen = joint.sum((1, 2)), np.stack([joint.sum(2), joint.sum(1)], 1)
        else:
            totals, seen = seen @ prior, seen * prior
        return np.log(totals), seen @ causes / seen.sum(-1)

    def check(self, engine, frame, items="ab"):
        same(self.ask(engine, frame), self.expected(items, engine.model.graph.is_slice), self.tol)

    def gaps(self):
        self.check(self.engine(), scattered(self.frame), "a")

    def weights(self):
        weights = REPEATS[: ROWS // (1 + self.chain)]
        lengths = {"lengths": PAIRS} if self.chain else {}
        found = self.engine().expectations(self.frame, weights=weights, **lengths)
        same(found.log_likelihood, weights @ self.expected("ab", self.chain)[0], 4 * self.tol)

    def ties(self):
        self.check(self.engine(tied=True), self.frame)

    def frozen(self):
        self.check(self.engine(frozen=True), self.frame)

    def plates(self):
        self.check(self.engine(plate=True), as_plate(self.frame))

    def slices(self):
        self.check(self.engine(chain=True), self.frame)

    def saving(self):
        self.check(self.make(reloaded(self.world.model(chain=self.chain))), self.frame)

    def pickling(self):
        engine = self.engine()
        found = self.ask(engine, self.frame)
        same(self.ask(unpickled(engine), self.frame), found)
        query = (
            functools.partial(engine.query_sequence, lengths=PAIRS)
            if self.chain
            else engine.query_cases
        )
        same(mean(unpickled(query(self.frame))[self.cause]), found[-1])

    def threads(self):
        same_in_threads(functools.partial(self.ask, self.engine(), self.frame))

    shell = NoMeaning("The shell chooses among these engines as pgm.engine does.")


def _traits():
    x, step = np.linspace(-6, 6, 121, retstep=True)
    prior, move = norm.pdf(x, 0.2, 0.5**0.5), norm.pdf(x, 0.7 * x[:, None], 0.3**0.5)
    return x, prior * step, move * step, lambda y: poisson.pmf(y[:, None], np.exp(0.4 + 0.6 * x))


REFERENCES = {
    worlds.TRAITS: _traits(),
    worlds.CLASSES: (
        np.arange(2),
        np.array([0.6, 0.4]),
        np.array([[0.9, 0.1], [0.3, 0.7]]),
        lambda y: np.where(y[:, None] == "yes", [0.2, 0.7], [0.8, 0.3]),
    ),
}


class Chosen(Engine):
    def threads(self):
        super().threads()
        self.check(self.make(self.world.model(), n_jobs=2), self.frame)

    def shell(self):
        files = saved(self.world.model()), as_csv(self.frame)
        found = pd.DataFrame(command("predict", *files, "--log-evidence").rows)
        columns = tuple(found[name].astype(float) for name in ("log_evidence", "x:mean"))
        same(columns, self.expected("ab", False), self.tol)


class Anytime(Engine):
    slices = refused(Engine.slices, r"slice.*unroll")

    def ask(self, engine, frame):
        found = [engine.query(rows(frame, row)) for row in range(ROWS)]
        assert all(each.exact for each in found)
        return [each.upper_bound for each in found], [each["z"]["yes"] for each in found]

    def threads(self):
        super().threads()
        self.check(self.make(self.world.model(), n_jobs=2), self.frame)

    def shell(self):
        evidence = [f"-e{name}={column[0]}" for name, column in self.frame.items()]
        found = answer("infer", saved(self.world.model()), "--engine", "anytime", *evidence)
        expected = tuple(part[0] for part in self.expected("ab", False))
        same((found["lower_bound"], found["marginals"]["z"]["yes"]), expected)


class Labelled(Engine):
    def ask(self, engine, frame):
        frame = pd.DataFrame(frame, index=list("lkjihgfedcba"))
        if engine.model.graph.is_slice:
            posterior = engine.query_sequence(frame, lengths=PAIRS)
        else:
            posterior = engine.query_cases(frame)
        found = posterior["z"].to_pandas()
        assert found.index.equals(frame.index) and posterior.to_pandas()["z"].equals(found)
        return (found["yes"].to_numpy(),)

    def expected(self, items, chain):
        return super().expected(items, chain)[1:]

    def pickling(self):
        posterior = self.engine().query_cases(pd.DataFrame(self.frame, index=list("lkjihgfedcba")))
        assert unpickled(posterior).to_pandas().equals(posterior.to_pandas())
        assert unpickled(posterior["z"]).to_pandas().equals(posterior["z"].to_pandas())

    weights = NoMeaning("A row's answer does not depend on its weight.")

    def shell(self):
        found = command("predict", saved(self.world.model()), as_csv(self.frame)).rows
        same([float(row["z=yes"]) for row in found], self.expected("ab", False), 1e-6)


class Impute(Engine):
    """The cause is a column of gaps."""

    def ask(self, engine, frame):
        frame = pd.DataFrame(frame | {"x": np.nan}, index=list("lkjihgfedcba"))
        filled = engine.impute(frame, lengths=PAIRS if engine.model.graph.is_slice else None)
        assert filled.notna().all(axis=None) and ((filled == frame) | frame.isna()).all(axis=None)
        return (filled["x"].to_numpy(),)

    def expected(self, items, chain):
        return super().expected(items, chain)[1:]

    weights = Labelled.weights

    def shell(self):
        found = command("impute", saved(self.world.model()), as_csv(self.frame | {"x": None})).rows
        same([float(row["x"]) for row in found], self.expected("ab", False), self.tol)


chosen = functools.partial(pgm.engine, quiet=True)

ROWS_OF_ENGINES = {
    "Quadrature": Engine(worlds.TRAITS, pgm.Quadrature, 1e-4),
    "GaussianApproximation": Engine(
        worlds.TRAITS, functools.partial(pgm.GaussianApproximation, rng=0), 0.08
    ),
    "ParticleFilter": Engine(
        worlds.TRAITS, functools.partial(pgm.ParticleFilter, rng=0), 0.12, chain=True
    ),
    "pgm.engine": Chosen(worlds.TRAITS, chosen, 1e-4),
    "Anytime": Anytime(worlds.CLASSES, functools.partial(pgm.Anytime, rng=0)),
    "labelled answers": Labelled(worlds.CLASSES, pgm.JunctionTree),
    "impute": Impute(worlds.TRAITS, chosen, 1e-4),
}
