"""Noises from 1e-12 to 1e12, against exact rational arithmetic."""

import functools
import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

import pgm
from pgm import Discrete, Graph, LinearGaussian, Plate, Real, Table, conditional
from pgm.kernels.gaussian import cases

exact = np.vectorize(Fraction, otypes=[object])


class Rational:
    """The joint normal of a plain model, in which every switch is in the same state."""

    def __init__(self, model, state=0):
        graph, self.log_evidence = model.graph, 0.0
        reals = [variable for variable in model.variables if isinstance(variable, Real)]
        ends = np.cumsum([variable.dim for variable in reals]).tolist()
        self.at = {
            v.name: list(range(end - v.dim, end)) for v, end in zip(reals, ends, strict=True)
        }
        self.mean, self.covariance = exact(np.zeros(ends[-1])), exact(np.zeros((ends[-1],) * 2))
        order = graph.order.tolist()
        for instance in sorted(graph.instances(), key=lambda i: order.index(i.variables[-1])):
            factor = graph.factors[instance.factor]
            if factor.is_table:
                continue
            sets = factor.family.linear_gaussian(model.sets(instance.factor))
            mean, weights, noise = (exact(part[state * bool(factor.switches)]) for part in sets)
            *parents, own = (self.at.get(model.variables[v].name, []) for v in instance.variables)
            parents = [column for parent in parents for column in parent]
            self.mean[own] = mean + weights @ self.mean[parents]
            self.covariance[own] = weights @ self.covariance[parents]
            self.covariance[:, own] = self.covariance[own].T
            self.covariance[np.ix_(own, own)] = (
                weights @ self.covariance[np.ix_(parents, own)] + noise
            )

    def observe(self, evidence):
        for name, values in evidence.items():
            for at, value in zip(self.at[name], values, strict=True):
                if not np.isnan(value):
                    line, gap = self.covariance[at].copy(), Fraction(value) - self.mean[at]
                    self.log_evidence -= (math.log(2 * math.pi * line[at]) + gap**2 / line[at]) / 2
                    self.mean += line * (gap / line[at])
                    # Fractions are slow, so zeros are skipped and the triangle is mirrored.
                    slopes, live = line / line[at], np.flatnonzero(line)
                    i, j = live[np.array(np.triu_indices(len(live)))]
                    self.covariance[i, j] -= line[i] * slopes[j]
                    self.covariance[j, i] = self.covariance[i, j]
        return self

    def moments(self, *names):
        at = [column for name in names for column in self.at[name]]
        return self.mean[at].astype(float), self.covariance[np.ix_(at, at)].astype(float)


def assert_close(mean, covariance, expected):
    sd = np.sqrt(np.diag(expected[1]))
    assert (abs(covariance - expected[1]) <= 1e-6 * np.outer(sd, sd)).all()
    assert (abs(mean - expected[0]) <= 1e-6 * (abs(expected[0]) + sd)).all()


def extreme(rng, child, inputs=(), switch=()):
    """A conditional with extreme noise. Whole weights make exact cancellations common."""
    sets, dim, width = (2,) * len(switch), child.dim, sum(parent.dim for parent in inputs)
    powers = rng.choice([-12, -12, 0, 12, 12], (*sets, dim))
    sd = 10 ** ((powers if rng.random() < 0.5 else rng.uniform(-12, 12, powers.shape)) / 2)
    correlation = np.eye(dim) + rng.choice([0, 0.5]) * (1 - np.eye(dim))
    weights = rng.choice([-1.0, 0, 1, 1, 2], (*sets, dim, width))
    weights = weights if rng.random() < 0.5 else weights * rng.uniform(0.3, 1.2, weights.shape)
    noise = sd[..., None] * sd[..., None, :] * correlation
    family = LinearGaussian(rng.normal(size=sd.shape), weights if width else None, noise)
    return conditional(child, family, inputs=inputs, switch=switch)


def network(rng, switch=()):
    reals = [Real(f"x{i}", int(rng.choice([1, 1, 2]))) for i in range(rng.integers(3, 9))]
    factors = [
        extreme(rng, x, [p for p in reals[:i] if rng.random() < 0.45], switch * (i % 2))
        for i, x in enumerate(reals)
    ]
    evidence = {x.name: with_gaps(rng, x.dim, 0.7) for x in reals}
    tables = [conditional(z, Table([0.5, 0.5])) for z in switch]
    return pgm.Model(Graph(tables + factors)), evidence


def with_gaps(rng, shape, share):
    return np.where(rng.random(shape) < share, np.nan, rng.normal(size=shape))


@pytest.mark.parametrize("seed", [*range(40), 287, 354, 370])
def test_networks(seed):
    model, evidence = network(np.random.default_rng(seed))
    engine, expected = pgm.JunctionTree(model), Rational(model).observe(evidence)
    posterior, best = engine.query(evidence), engine.most_probable(evidence).assignment
    assert posterior.log_evidence == pytest.approx(expected.log_evidence, rel=1e-6)
    for names in [*((name,) for name in evidence), tuple(evidence)[::2]]:
        found = posterior[names]
        assert_close(found.mean, found.covariance, expected.moments(*names))
        assert_close(
            np.hstack([best[n] for n in names]), found.covariance, expected.moments(*names)
        )
    for number, moments in engine.expectations([evidence]).statistics.items():
        if moments.weight[0]:
            names = [variable.name for variable in model.graph.factors[number].scope]
            assert_close(moments.mean[0], moments.scatter[0], expected.moments(*names))


@pytest.mark.parametrize("seed", range(20))
def test_hybrids(seed):
    model, evidence = network(np.random.default_rng(seed), [Discrete("z", 2)])
    posterior = pgm.JunctionTree(model).query(evidence)
    branches = [Rational(model, state).observe(evidence) for state in (0, 1)]
    total = np.logaddexp(*(branch.log_evidence for branch in branches)) - math.log(2)
    assert posterior.log_evidence == pytest.approx(total, rel=1e-6)
    shares = exact(np.asarray(posterior["z"]))
    shares, mixture = shares / shares.sum(), Rational(model)
    mixture.mean = shares @ np.array([branch.mean for branch in branches])
    mixture.covariance = sum(
        share * (branch.covariance + np.outer(*[branch.mean - mixture.mean] * 2))
        for share, branch in zip(shares, branches, strict=True)
    )
    for name in evidence:
        assert_close(posterior[name].mean, posterior[name].covariance, mixture.moments(name))


def chain(rng):
    x, y = Real("x", int(rng.integers(1, 4))), Real("y", int(rng.integers(1, 3)))
    factors = [extreme(rng, x, [x.prev]), extreme(rng, y, [x])]
    return pgm.Model(Graph(factors, initial=[extreme(rng, x)])), with_gaps(rng, (4, y.dim), 0.25)


@functools.cache
def chain_answers(seed):
    """Filtered moments, the posterior given all four steps, and that given the first two."""
    model, y = chain(np.random.default_rng(seed))
    expected = Rational(model.unroll(5))
    filtered = [expected.observe({f"y[{t}]": y[t]}).moments(f"x[{t}]") for t in range(4)]
    early = Rational(model.unroll(2)).observe({"y[0]": y[0], "y[1]": y[1]})
    return filtered, expected, early


@pytest.mark.parametrize("seed", [*range(24), 224])
@pytest.mark.usefixtures("either_filter")
def test_sequences(seed):
    model, y = chain(np.random.default_rng(seed))
    engine, (so_far, expected, early) = pgm.JunctionTree(model), chain_answers(seed)
    filtered, online = engine.filter_sequence({"y": y})["x"], engine.online()
    for t, moments in enumerate(so_far):
        assert_close(filtered.mean[t], filtered.covariance[t], moments)
        now = online.update({"y": y[t]})["x"]
        assert_close(now.mean, now.covariance, moments)
    posterior = engine.query_sequence({"y": y})
    assert posterior.log_evidence == pytest.approx(expected.log_evidence, rel=1e-6)
    assert online.log_evidence == pytest.approx(expected.log_evidence, rel=1e-6)
    both, ahead = posterior["x", "y"], engine.forecast({"y": y}, 1)["x", "y"]
    for t in range(4):
        assert_close(both.mean[t], both.covariance[t], expected.moments(f"x[{t}]", f"y[{t}]"))
    assert_close(ahead.mean[0], ahead.covariance[0], expected.moments("x[4]", "y[4]"))
    pair = engine.expectations({"y": y[:2]}, lengths=[2]).statistics[0]
    if pair.weight[0]:
        assert_close(pair.mean[0], pair.scatter[0], early.moments("x[0]", "x[1]"))


def flat_and_wide(factors, x, steps):
    """An engine in which `x` has a diffuse start, and an unrolled model in which it is wide."""
    wide = conditional(x, LinearGaussian(np.zeros(x.dim), covariance=1e60))
    flat, wide = (pgm.Model(Graph(factors, initial=[start])) for start in (pgm.diffuse(x), wide))
    return pgm.JunctionTree(flat), wide.unroll(steps)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_rounding_error_is_not_taken_for_a_flat_direction(unit):
    # Seeing y settles h, but only through a subtraction that loses four digits.
    x, h, y, rng = Real("x", 3), Real("h", 2), Real("y", 2), np.random.default_rng(0)
    weights = (rng.normal(size=3) + 1e-4 * rng.normal(size=(2, 3))) * [1, unit, 1]
    factors = [
        conditional(x, LinearGaussian(np.zeros(3), np.eye(3), 1), inputs=[x.prev]),
        conditional(h, LinearGaussian([0, 0], weights, 1), inputs=[x]),
        conditional(y, LinearGaussian([0, 0], rng.normal(size=(2, 2)), 1), inputs=[h]),
    ]
    (engine, wide), series = flat_and_wide(factors, x, 2), rng.normal(size=(2, 2))
    found, expected = engine.filter_sequence({"y": series}), Rational(wide)
    for t in range(2):
        expected.observe({f"y[{t}]": series[t]})
        assert_close(found["h"].mean[t], found["h"].covariance[t], expected.moments(f"h[{t}]"))
    assert np.isinf(found["x"].variance).all()


@pytest.mark.usefixtures("either_filter")
def test_a_gap_in_a_diffuse_start_is_flat_after_a_row_without_one():
    x, series = Real("x"), np.array([1, np.nan, 2, 3])
    step = conditional(x, LinearGaussian(0, 0.5, 1), inputs=[x.lagged(2)])
    found = pgm.JunctionTree(pgm.Model(Graph([step], initial=[pgm.diffuse(x)])))
    found = found.query_sequence({"x": series})["x"]
    # Only x[3] = x[1] / 2 + noise says anything of x[1].
    assert (found.mean[1].item(), found.variance[1].item()) == pytest.approx((6, 4))


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_constant_switch_has_odds_once_a_diffuse_start_is_settled(unit):
    x, y, z = Real("x", 2), Real("y"), Discrete("z", 2, constant=True)
    rng, units = np.random.default_rng(1), np.array([1, unit])
    move = rng.normal(size=(2, 2)) * units[:, None] / units
    sensors = LinearGaussian([0, 0], rng.normal(size=(2, 1, 2)) / units, [1, 2])
    factors = [
        conditional(z, Table([0.5, 0.5])),
        conditional(x, LinearGaussian([0, 0], move, np.diag(units**2.0)), inputs=[x.prev]),
        conditional(y, sensors, inputs=[x], switch=[z]),
    ]
    (engine, wide), series = flat_and_wide(factors, x, 3), rng.normal(size=3)
    found = np.asarray(engine.filter_sequence({"y": series})["z"])[-1]
    evidence = {f"y[{t}]": [value] for t, value in enumerate(series)}
    first, second = (Rational(wide, state).observe(evidence).log_evidence for state in (0, 1))
    assert math.log(found[0] / found[1]) == pytest.approx(first - second, abs=1e-9)


@pytest.mark.usefixtures("either_filter")
def test_a_flat_direction_that_fades_away_reaches_nothing_else():
    # The first entry starts flat and shrinks past the least float. Nothing depends on it.
    x, y, series = Real("x", 2), Real("y"), 1e6 * np.random.default_rng(0).normal(size=90)
    noise = [[1, 5e5], [5e5, 1e12]]
    factors = [
        conditional(x, LinearGaussian([0, 0], np.diag([0.01, 0]), noise), inputs=[x.prev]),
        conditional(y, LinearGaussian(0, [0, 1], 1e12), inputs=[x]),
    ]
    engine = pgm.JunctionTree(pgm.Model(Graph(factors, initial=[pgm.diffuse(x)])))
    found = engine.filter_sequence({"y": series})["x"]
    np.testing.assert_allclose(found.mean[1:, 1], series[1:] / 2)
    np.testing.assert_allclose(found.variance[1:, 1], 1e12 / 2)


def assert_standard(draws, expected):
    sd = np.sqrt(np.diag(expected[1]))
    # A draw is a float, so a spread below the rounding of its mean cannot show.
    shown = sd > 1e-13 * abs(expected[0])
    white = (draws.reshape(len(draws), -1) - expected[0])[:, shown] / sd[shown]
    assert abs(white.mean(axis=0)).max(initial=0) < 0.1
    assert abs(white.std(axis=0) - 1).max(initial=0) < 0.07


@pytest.mark.parametrize("seed", range(8))
def test_draws(seed):
    model, evidence = network(rng := np.random.default_rng(seed))
    expected = Rational(model).observe(evidence)
    for name, draws in pgm.JunctionTree(model).sample(3000, evidence, rng=rng).items():
        assert_standard(draws, expected.moments(name))
    model, y = chain(rng)
    expected = Rational(model.unroll(4)).observe({f"y[{t}]": y[t] for t in range(4)})
    paths = pgm.JunctionTree(model).sample_sequence({"y": y}, 3000, rng=rng)["x"]
    for t in range(4):
        assert_standard(paths[:, t], expected.moments(f"x[{t}]"))


@pytest.mark.parametrize(("vague", "tight"), [(1e8, 1e-8), (1e12, 1e-6), (1e12, 1e-12)])
def test_a_small_variance_beside_a_vague_prior(vague, tight):
    a, b, c = map(Real, "abc")
    factors = [
        conditional(a, LinearGaussian(0, covariance=vague)),
        conditional(b, LinearGaussian(0, covariance=tight)),
        conditional(c, LinearGaussian(0, [1, 1], tight), inputs=[a, b]),
    ]
    found = pgm.JunctionTree(pgm.Model(Graph(factors))).query()["b"].covariance.item()
    assert found == pytest.approx(tight, rel=1e-6, abs=0)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("date", [1.0, 1.7e9])
def test_agreement_is_judged_in_units_of_rounding(date, timed):
    sent, logged, kind = Real("sent"), Real("logged"), Discrete("kind", 2, constant=timed)
    clock, other = Real("clock"), Real("other")
    start = conditional(clock, LinearGaussian(0, covariance=1e20))
    factors = [
        conditional(kind, Table([0.5, 0.5])),
        conditional(sent, LinearGaussian(0.1, 1, 0), inputs=[clock]),
        conditional(
            logged, LinearGaussian([0.3, 0.3], [1, 1], [0, 1]), switch=[kind], inputs=[clock]
        ),
        conditional(other, LinearGaussian(1e15, covariance=1)),
        conditional(clock, LinearGaussian(0, 1, 1), inputs=[clock.prev]) if timed else start,
    ]
    engine = pgm.JunctionTree(pgm.Model(Graph(factors, initial=[start] * timed)))
    times = date + np.arange(3) / 7
    for error, copied in [(0, 1), (1e-12 * date, 0)]:
        rows = {"sent": times + 0.1, "logged": times + 0.3 + error, "other": np.full(3, 1e15)}
        posterior = engine.query_sequence(rows) if timed else engine.query_cases(rows)
        assert np.asarray(posterior["kind"])[:, 0].tolist() == [copied] * 3


def test_rounding_may_add_up_along_a_noiseless_sequence():
    x, y, turn = Real("x", 2), Real("y"), [[0.8, -0.6], [0.6, 0.8]]
    factors = [
        conditional(x, LinearGaussian([0.1, 0], turn, np.zeros((2, 2))), inputs=[x.prev]),
        conditional(y, LinearGaussian(0, [1, 0.3], 0), inputs=[x]),
    ]
    model = pgm.Model(
        Graph(factors, initial=[conditional(x, LinearGaussian([0, 0], covariance=1))])
    )
    engine, series = pgm.JunctionTree(model), pgm.sample(model, 1, steps=500, rng=0)["y"].ravel()
    first = engine.query_sequence({"y": series[:2]}).log_evidence
    assert engine.query_sequence({"y": series}).log_evidence == pytest.approx(first)
    online = engine.online()
    assert [online.update({"y": value}) for value in series][-1].log_evidence == pytest.approx(
        first
    )
    series[-1] += 1e-9
    assert engine.log_likelihoods({"y": series}, lengths=[500])[0] == -np.inf


@pytest.mark.usefixtures("either_filter")
def test_an_explosive_forecast_blames_no_diffuse_start():
    x = Real("x")
    step = conditional(x, LinearGaussian(0, 1e30, 1), inputs=[x.prev])
    model = pgm.Model(Graph([step], initial=[conditional(x, LinearGaussian(0, covariance=1))]))
    ahead = pgm.JunctionTree(model).forecast({"x": [0.0]}, 5)["x"]
    assert ahead.variance[-1].item() == pytest.approx(1e240)
    with pytest.raises(pgm.UnsupportedError, match="overflow"):
        pgm.JunctionTree(model).forecast({"x": [0.0]}, 20)["x"]


def test_a_plate_of_independent_members_is_one_term():
    from gaussian_support import setting_of, terms_of

    xs, ys = Plate(Real("x"), 300), Plate(Real("y"), 300)
    factors = [
        conditional(xs, LinearGaussian(0, covariance=3), shared=True),
        conditional(ys, LinearGaussian(0, 1, 1), inputs=[xs], shared=True),
    ]
    model, y = pgm.Model(Graph(factors)), np.linspace(-1, 1, 300)
    (term,), (again,) = (terms_of(setting_of(model, {"y": k * y[None]})) for k in (1, 2))
    assert again.ordering is term.ordering
    posterior = pgm.JunctionTree(model).query({"y": y})
    np.testing.assert_allclose([posterior[x.name].mean.item() for x in xs], 0.75 * y)


def test_all_marginals_of_a_chain_take_one_pass(monkeypatch):
    xs, passes = [Real(f"x{i}") for i in range(200)], []
    factors = [conditional(b, LinearGaussian(0, 1, 1), inputs=[a]) for a, b in pairwise(xs)]
    model = pgm.Model(Graph([conditional(xs[0], LinearGaussian(0, covariance=1)), *factors]))
    mix = cases.mix_moments
    monkeypatch.setattr(cases, "mix_moments", lambda *arguments: passes.append(mix(*arguments)))
    posterior, steps = pgm.JunctionTree(model).query({"x199": 0.0}), np.arange(1, 201)
    found = [posterior[x.name].variance.item() for x in xs]
    np.testing.assert_allclose(found, steps * (200 - steps) / 200)
    assert len(passes) == 1
