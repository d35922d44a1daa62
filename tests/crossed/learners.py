"""Rows that fit a graph to data."""

import functools
import warnings

import numpy as np

import pgm
from cli_support import answer
from crossed import worlds
from crossed.cells import NO_COMMAND, NoMeaning, as_csv, refused, reloaded, same, saved, unpickled
from crossed.worlds import ROWS, as_plate, rows, scattered, unrolled, without

REPEATS = np.arange(ROWS) % 4


class Learner:
    """Two plain updates of EM from the world's values, unless `fit` is replaced."""

    def __init__(self, world, tol=1e-7):
        self.world, self.tol = world, tol

    def fit(self, graph, frame, **options):
        return pgm.em(graph, frame, max_iter=2, tol=0, rng=0, **options)

    def blocks(self, fit, keys=("cause", "a", "b")):
        return tuple(fit.model.parameters[key] for key in keys)

    def learned(self, graph, frame, keys=("cause", "a", "b"), **options):
        return self.blocks(self.fit(graph, frame, **options), keys)

    @functools.cached_property
    def plain(self):
        return self.fit(self.world.graph(), self.world.frame)

    def gaps(self):
        world, keys = self.world, ["cause", "a"]
        found = self.learned(world.graph(tied=True), scattered(world.frame), keys)
        same(found, self.learned(world.graph("a"), without(world.frame, "b"), keys), self.tol)

    def weights(self):
        graph, frame = self.world.graph(), self.world.frame
        repeated = rows(frame, np.repeat(np.arange(ROWS), REPEATS))
        same(self.learned(graph, frame, weights=REPEATS), self.learned(graph, repeated), self.tol)

    def ties(self):
        """The tied block is the same whichever item each value came from, and hears from both."""
        graph, frame, odd = self.world.graph(tied=True), self.world.frame, np.arange(ROWS) % 2
        a, b = (np.choose(pick, [frame["a"], frame["b"]]) for pick in (odd, 1 - odd))
        found = self.learned(graph, frame, ["a"])
        same(found, self.learned(graph, frame | {"a": a, "b": b}, ["a"]), self.tol)
        assert all(np.abs(found[0] - own).max() > 1e-3 for own in self.blocks(self.plain, "ab"))

    def frozen(self):
        cause, a = self.learned(self.world.graph(frozen=True), self.world.frame, ["cause", "a"])
        start = self.world.model().parameters
        same(a.flat[0], start["a"].flat[0], 1e-14)
        assert abs(self.blocks(self.plain, "a")[0].flat[0] - a.flat[0]) > 1e-3
        assert not np.allclose(cause, start["cause"])

    def plates(self):
        found = self.learned(
            self.world.graph(plate=True), as_plate(self.world.frame), ["cause", "y"]
        )
        same(found, self.blocks(self.plain), self.tol)

    def slices(self):
        graph, frame = self.world.graph(chain=True), self.world.frame
        found = self.learned(graph, frame, lengths=[2] * (ROWS // 2))
        same(found, self.learned(graph.unroll(2), unrolled(frame)), self.tol)

    def saving(self):
        fit = self.fit(reloaded(self.world.graph()), self.world.frame)
        same(self.blocks(fit), self.blocks(self.plain))
        same(reloaded(fit.model).parameters["a"], fit.model.parameters["a"], 0)

    def pickling(self):
        fit = self.fit(unpickled(self.world.graph()), self.world.frame)
        same(self.blocks(unpickled(fit)), self.blocks(self.plain))

    def threads(self):
        same(self.learned(self.world.graph(), self.world.frame, n_jobs=2), self.blocks(self.plain))

    def shell(self):
        files = saved(self.world.model()), as_csv(self.world.frame)
        answer("fit", *files, "--max-iter", 2, "--tol", 0, "--seed", 0, "-o", "fitted.pgm")
        found = pgm.read("fitted.pgm").parameters
        same(tuple(found[key] for key in ("cause", "a", "b")), self.blocks(self.plain))


class DefaultEM(Learner):
    """Accelerated, to the maximum."""

    def fit(self, graph, frame, **options):
        return pgm.em(graph, frame, rng=0, **options)

    def shell(self):
        files = saved(self.world.model()), as_csv(self.world.frame)
        answer("fit", *files, "--fresh", "--seed", 0, "-o", "fitted.pgm")
        same(pgm.read("fitted.pgm").parameters["a"], self.blocks(self.plain, "a"), self.tol)


class Variational(Learner):
    def fit(self, graph, frame, **options):
        return pgm.variational_bayes(graph, frame, max_iter=2, tol=0, rng=0, **options)

    def blocks(self, fit, keys=("cause", "a", "b")):
        return tuple(part for k in keys for part in (fit.posterior[k].mean, fit.posterior[k].sd))

    def frozen(self):
        found = self.fit(self.world.graph(frozen=True), self.world.frame).posterior["a"]
        same((found.mean[0], found.sd[0]), ([0.8, 0.2], [0, 0]))
        assert found.sd[1].min() > 0.05

    def plates(self):
        found = self.fit(self.world.graph(plate=True), as_plate(self.world.frame))
        same(found.posterior["y"].sd, [self.plain.posterior[key].sd for key in "ab"])
        same(found.lower_bound, self.plain.lower_bound)

    shell = NO_COMMAND


class Sampler(Learner):
    def fit(self, graph, frame, **options):
        # So few draws may warn. The means are held to a tolerance instead.
        with warnings.catch_warnings(action="ignore", category=pgm.ConvergenceWarning):
            return pgm.sample_parameters(
                graph, frame, draws=60, burn_in=5, chains=2, rng=0, **options
            )

    def blocks(self, draws, keys=("cause", "a", "b")):
        return tuple(draws[key].mean(axis=(0, 1)) for key in keys)

    def saving(self):
        same(self.learned(reloaded(self.world.graph()), self.world.frame), self.blocks(self.plain))

    shell = NO_COMMAND


class Groups(Learner):
    weights = refused(Learner.weights, "all one case")
    slices = refused(Learner.slices, "has `per`, but the graph is a slice")


class Sparse(Learner):
    shell = NoMeaning("A data file holds no sparse matrix.")


class Nonlinear(Learner):
    def plates(self):
        """A named parameter is one set's, so the members share it."""
        world, members = self.world, pgm.Plate(pgm.Real("y"), 2)
        family = pgm.NonlinearGaussian(worlds.swing, worlds.one, pull=pgm.Parameter(0.3, key="a"))
        items = pgm.conditional(members, family, inputs=[world.cause], shared=True)
        found = self.learned(pgm.Graph([world.graph(""), items]), as_plate(world.frame), "a")
        same(found, self.learned(world.graph(tied=True), world.frame, "a"), self.tol)

    saving = refused(Learner.saving, "function")
    shell = NoMeaning("The shell reads models from files, which hold no functions.")


ROWS_OF_LEARNERS = {
    "default em": DefaultEM(worlds.CLASSES, 2e-3),
    "variational_bayes": Variational(worlds.CLASSES),
    "sample_parameters": Sampler(worlds.CLASSES, 0.06),
    "Input blocks": Learner(worlds.INPUTS),
    "sparse inputs": Sparse(worlds.SPARSE, 1e-5),
    "grouped graphs": Groups(worlds.GROUPS),
    "em with hidden reals": Learner(worlds.TRAITS, 1e-4),
    "StudentT": Learner(worlds.STUDENT, 1e-5),
    "NegativeBinomial": Learner(worlds.OVERDISPERSED, 1e-5),
    "Binomial": Learner(worlds.BINOMIAL, 1e-5),
    "OrderedLogit": Learner(worlds.ORDERED, 1e-5),
    "NoisyMax": Learner(worlds.NOISY_MAX, 1e-5),
    "NonlinearGaussian": Nonlinear(worlds.NONLINEAR, 1e-4),
}
