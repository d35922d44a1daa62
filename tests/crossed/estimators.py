"""Rows that take a table and no graph."""

import functools

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

import pgm
import pgm_models
from cli_support import answer, command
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

OWN_GRAPH = NoMeaning("It builds its own graph. The rows for graphs cover this.")
NO_TIME = NoMeaning("Its rows have no order.")


def changed(array, where, value):
    array = np.array(array, float)
    array[where] = value
    return array


class Estimator:
    ties = frozen = plates = OWN_GRAPH
    slices = NO_TIME

    @functools.cached_property
    def fitted(self):
        return self.fit()

    def saving(self):
        found = pgm.JunctionTree(reloaded(self.fitted.model_)).log_likelihoods(self.frame)
        same(found.sum(), self.log_likelihood())

    def pickling(self):
        same(self.ask(unpickled(self.fitted)), self.ask(self.fitted))

    def threads(self):
        same_in_threads(functools.partial(self.ask, unpickled(self.fitted)))

    def shell(self):
        found = answer("predict", saved(self.fitted.model_), as_csv(self.frame), "--score")
        same(found["log_likelihood"], self.log_likelihood())


class Topics(Estimator):
    counts = np.random.default_rng(0).poisson(np.kron(np.eye(2), np.full((3, 3), 4)) + 0.3)

    def fit(self, counts=counts, **options):
        lda = pgm_models.LatentDirichletAllocation(2, max_iter=2, random_state=0, **options)
        return lda.fit(counts)

    def ask(self, fitted):
        return fitted.components_, fitted.transform(self.counts)

    gaps = refused(lambda self: self.fit(changed(self.counts, (1, 2), np.nan)), "row 1: nan")

    def weights(self):
        """Counts are the weights of words, and may be fractions."""
        same(self.fit(self.counts / 4).components_.sum(axis=0), 1 + self.counts.sum(axis=0) / 4)

    def saving(self):
        topics = self.fitted.components_ / self.fitted.components_.sum(axis=1, keepdims=True)
        same(reloaded(self.fitted.model_).parameters["word.probabilities"], topics)

    def threads(self):
        super().threads()
        same(self.ask(self.fit(n_jobs=2)), self.ask(self.fitted))

    def shell(self):
        found = answer("infer", saved(self.fitted.model_), "-e", "document=0")["marginals"]["word"]
        shares, topics = self.fitted.model_.parameters.values()
        same(list(found.values()), shares[0] @ topics)


class Mixture(Estimator):
    X = np.random.default_rng(0).normal(np.repeat([[0, 0], [9, 5]], 8, axis=0))
    frame = pd.DataFrame({"y[0]": X[:, 0], "y[1]": X[:, 1]})

    def fit(self, X=X, sample_weight=None, **options):
        mixture = pgm_models.BayesianGaussianMixture(2, random_state=0, **options)
        return mixture.fit(X, sample_weight=sample_weight)

    def ask(self, fitted):
        order = np.argsort(fitted.means_[:, 0])
        return fitted.means_[order], fitted.score_samples(self.X), fitted.lower_bound_

    def log_likelihood(self):
        return self.fitted.log_likelihood(self.X)

    def gaps(self):
        X = changed(self.X, (slice(0, None, 5), 1), np.nan)
        fit = self.fit(X)
        parts = zip(fit.weights_, fit.means_[:, 0], fit.covariances_[:, 0, 0], strict=True)
        density = sum(w * multivariate_normal.pdf(X[0, 0], mean, c) for w, mean, c in parts)
        same(fit.score_samples(X)[0], np.log(density))
        assert np.abs(self.ask(fit)[0] - self.ask(self.fit(X[~np.isnan(X[:, 1])]))[0]).max() > 1e-3

    def weights(self):
        repeats = np.arange(16) % 3
        repeated = self.fit(self.X.repeat(repeats, axis=0), tol=1e-9)
        same(self.ask(self.fit(sample_weight=repeats, tol=1e-9)), self.ask(repeated), 1e-4)

    def ties(self):
        assert self.fit(covariance_type="tied").covariances_.shape == (2, 2)

    def threads(self):
        super().threads()
        same(self.ask(self.fit(n_jobs=2)), self.ask(self.fitted))


class Mixed(Estimator):
    rng = np.random.default_rng(0)
    groups, X = np.arange(18) % 5, rng.normal(size=(18, 1))
    y = rng.normal(X[:, 0] + 2 * rng.normal(size=5)[groups])
    frame = pd.DataFrame({"group": groups, "x": X[:, 0], "y": y, "z_group": np.ones(18)})

    def fit(self, y=y):
        return pgm_models.MixedModel().fit(self.X, y, groups=self.groups)

    def ask(self, fitted):
        return fitted.standard_errors_, fitted.predict(self.X, groups=self.groups)

    def log_likelihood(self):
        fit, together = self.fitted, self.groups == self.groups[:, None]
        covariance = fit.covariances_["group"] * together + fit.noise_variance_ * np.eye(18)
        return multivariate_normal.logpdf(self.y, fit.intercept_ + self.X @ fit.coef_, covariance)

    def gaps(self):
        rest = pgm_models.MixedModel().fit(self.X[1:], self.y[1:], groups=self.groups[1:])
        same(self.ask(self.fit(changed(self.y, 0, np.nan))), self.ask(rest))

    weights = NoMeaning("A grouped table is one case, so `fit` takes no weights.")


class Structural(Estimator):
    y = np.random.default_rng(1).normal(size=(2, 16)).cumsum(axis=1)[0] + np.tile([1, -1], 8)
    frame = pd.DataFrame({"y": y})

    def fit(self, y=y, variances=None, **options):
        return pgm_models.StructuralTimeSeries("level", variances=variances).fit(y, **options)

    def ask(self, fitted):
        return list(fitted.variances_.values()), fitted.forecast(self.y, 2).upper

    def log_likelihood(self, fitted=None, y=y):
        """That of the differences between the steps that are seen."""
        variances, seen = (fitted or self.fitted).variances_, np.flatnonzero(~np.isnan(y))
        change = np.diff(np.eye(len(seen)), axis=0)
        covariance = (
            variances["level"] * np.diag(np.diff(seen)) + variances["y"] * change @ change.T
        )
        return multivariate_normal.logpdf(np.diff(y[seen]), cov=covariance)

    def gaps(self):
        y = changed(self.y, [0, 4, 5, 15], np.nan)
        fitted = self.fit(y)
        same(fitted.log_likelihood(y), self.log_likelihood(fitted, y))

    weights = NoMeaning("The steps of a series have no weights, so `fit` takes none.")

    def ties(self):
        fitted = self.fit(variances=dict.fromkeys(["level", "y"], pgm.Parameter(key="both")))
        assert fitted.variances_["level"] == fitted.variances_["y"]
        same(fitted.log_likelihood(self.y), self.log_likelihood(fitted))

    def frozen(self):
        found = self.fit(variances={"y": pgm.Parameter(0.3, frozen=True)}).variances_
        assert found["y"] == 0.3 and found["level"] > self.fitted.variances_["level"]

    def slices(self):
        twice = self.fit(np.r_[self.y, self.y + 50], lengths=[16, 16])
        same(self.ask(twice), self.ask(self.fitted), 1e-2)


class Network(Estimator):
    rng = np.random.default_rng(0)
    a = rng.random(60) < 0.5
    table = pd.DataFrame({"a": a, "b": a ^ (rng.random(60) < 0.1), "y": rng.normal(4 * a)})
    frame = table

    def fit(self, table=table, **options):
        # Unsmoothed, so that it does not matter which way an unoriented arc points.
        return pgm.learn_network(table, pseudo_count=0, rng=0, **options)

    def ask(self, fitted):
        return fitted.score, pgm.JunctionTree(fitted.model).log_likelihoods(self.table)

    def gaps(self):
        """With gaps in `b` alone, which follows `a`, every row still counts for `a` and `y`."""
        table = self.table.assign(b=self.table.b.astype(object).mask(np.arange(60) % 4 == 0))
        found = pgm.JunctionTree(self.fit(table).model)
        same(found.query()["a"]["True"], self.a.mean(), 1e-3)
        same(found.query({"a": True})["y"].mean, table.y[self.a].mean(), 1e-3)
        same(found.query({"a": True})["b"]["True"], table.b[self.a].mean(), 1e-3)

    def weights(self):
        repeats = np.arange(60) % 3
        repeated = self.fit(self.table.loc[self.table.index.repeat(repeats)])
        same(self.ask(self.fit(weights=repeats)), self.ask(repeated))

    def slices(self):
        steps = np.tile([0, 1, 1, 0], 10)  # Each pair is a sequence that flips.
        model = self.fit({"s": steps}, lags=1, lengths=[2] * 20).model
        same(model.parameters["s.probabilities"], [[0, 1], [1, 0]])

    def saving(self):
        binned = self.fit(bins=2).model
        found = [pgm.JunctionTree(m).query({"y": 3.3})["a"] for m in (binned, reloaded(binned))]
        same(*found)

    def pickling(self):
        super().pickling()
        assert unpickled(self.fitted).arcs.to_pandas().equals(self.fitted.arcs.to_pandas())

    def threads(self):
        same(self.ask(self.fit(n_jobs=2, exact=False)), self.ask(self.fitted))

    def shell(self):
        assert (
            command("learn", as_csv(self.table), "--pseudo-count", 0, "-o", "net.pgm").status == 0
        )
        found = pgm.JunctionTree(pgm.read("net.pgm")).log_likelihoods(self.table)
        same(found, self.ask(self.fitted)[1])


ROWS_OF_ESTIMATORS = {
    "LatentDirichletAllocation": Topics(),
    "BayesianGaussianMixture": Mixture(),
    "MixedModel": Mixed(),
    "StructuralTimeSeries": Structural(),
    "learn_network": Network(),
}
