"""Dense covariance algebra over one case or sequence, as a reference for the Gaussian terms."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

import pgm
from pgm import Discrete, Graph, Input, LinearGaussian, Real, Table, conditional
from pgm.infer.exact.gaussian import gaussian_terms
from pgm.infer.terms import Setting
from pgm.lower.evidence import relevant
from pgm.plan.budget import Budget

x, y, u, s = Real("x", 2), Real("y", 2), Input("u"), Discrete("s", 2)
level, group = Real("level", 2, constant=True), Discrete("group", 2, constant=True)


def gaussian(child, *inputs, switch=()):
    return conditional(child, LinearGaussian(), inputs=inputs, switch=switch)


SLICES = {
    "state space": Graph([gaussian(x, x.prev, u), gaussian(y, x, u)], initial=[gaussian(x)]),
    "longer lags": Graph(
        [gaussian(x, x.lagged(3), y.prev), gaussian(y, x, x.prev)],
        initial=[gaussian(x), gaussian(x, x.prev), gaussian(y, x)],
    ),
    "autoregression": Graph([gaussian(y, y.prev, y.lagged(2))], initial=[gaussian(y)]),
    "observed switch": Graph(
        [conditional(s, Table()), gaussian(x, x.prev, switch=[s]), gaussian(y, x, s)],
        initial=[gaussian(x)],
    ),
    "constants": Graph(
        [
            conditional(group, Table()),
            gaussian(level, switch=[group]),
            gaussian(x, x.prev, level, group),
            gaussian(y, x, switch=[group]),
        ],
        initial=[gaussian(x, level)],
    ),
    "random effect": Graph([gaussian(level), gaussian(y, level, u)]),
}


def setting_of(model, frame, lengths=None):
    data = pgm.encode(model.graph, frame, lengths=lengths)
    return Setting(
        model.graph,
        data,
        (data.codes >= 0).all(axis=1),
        relevant(model.graph, data),
        Budget.of(None),
    )


def terms_of(setting):
    return gaussian_terms(setting, slice(0, setting.data.rows))


def randomized(graph, rng):
    """A model with random values in every block that has none."""
    values = {}
    for key, block in graph.blocks.items():
        if block.value is not None:
            continue
        value = rng.normal(size=block.shape) * (0.4 if key.endswith("weights") else 1)
        if block.constraint == "covariance":
            value = value @ np.swapaxes(value, -1, -2) + 0.3 * np.eye(block.shape[-1])
        elif block.constraint != "real":
            value = np.exp(value)
        if block.constraint == "simplex":
            value /= value.sum(axis=-1, keepdims=True)
        values[key] = value
    return pgm.Model(graph, values)


def with_gaps(rng, shape, share):
    return np.where(rng.random(shape) < share, np.nan, rng.normal(size=shape))


class Dense(NamedTuple):
    """The posterior of all of a term's scalars. `uses` lists each conditional's [x, y] as a map."""

    log_likelihood: float
    mean: np.ndarray
    covariance: np.ndarray
    places: dict
    uses: list
    log_joint: float

    def moments(self, variables, row):
        at = np.concatenate([self.places[v, row] for v in variables])
        return self.mean[at], self.covariance[at[:, None], at]


def dense(model, setting, term, branch, rows, seen_until=None):
    graph, data = model.graph, setting.data
    sizes = [graph.variables.sizes[slot.variable] for slot in term.scope]
    states = dict(zip(term.scope, np.unravel_index(branch, sizes) if sizes else (), strict=True))
    places, size = {}, 0
    for v in term.variables:
        for row in rows:
            if graph.variables[v].constant and row > rows[0]:
                places[v, row] = places[v, rows[0]]
            else:
                places[v, row] = size + np.arange(graph.variables[v].dim)
                size += graph.variables[v].dim
    arcs, offsets, noise, uses = np.eye(size), np.zeros(size), np.zeros((size, size)), []
    identity, blocks, forms = np.eye(size), {}, {}
    instances = [i for i in graph.instances() if i.variables[-1] in term.variables]
    for instance, row in product(instances, rows):
        factor, child = graph.factors[instance.factor], instance.variables[-1]
        if int(data.steps[row]) not in graph.spans[instance.factor]:
            continue
        slots = list(zip(instance.variables, instance.lags, strict=True))
        codes = [states.get((v, lag), data.codes[v, row - lag]) for v, lag in slots]
        switches = tuple(codes[: len(factor.switches)])
        if not factor.applies[switches]:
            continue
        copy = 0 if factor.shared else instance.copy
        chosen = np.ravel_multi_index((copy, *switches), (factor.copies, *factor.switch_shape))
        picks, fixed = [], []
        for (v, lag), code in list(zip(slots, codes, strict=True))[len(switches) :]:
            width = graph.variables[v].width
            own = v in term.variables
            picks.append(identity[places[v, row - lag]] if own else np.zeros((width, size)))
            if graph.variables.sizes[v]:
                fixed.append(np.arange(1, width + 1) == code)
            else:
                fixed.append(np.zeros(width) if own else data.values[v][row - lag])
        picks, fixed = np.concatenate(picks), np.concatenate(fixed)
        if instance.factor not in forms:
            forms[instance.factor] = factor.family.linear_gaussian(model.sets(instance.factor))
        mean, weights, covariance = (block[chosen] for block in forms[instance.factor])
        at, width = places[child, row], weights.shape[1]
        arcs[at] -= weights @ picks[:width]
        offsets[at] = mean + weights @ fixed[:width]
        noise[at[:, None], at] = covariance
        blocks.setdefault((instance.factor, chosen), (covariance, []))[1].append(at)
        if setting.needed[child, row]:
            uses.append((instance.factor, chosen, picks, fixed))
    inverse = np.linalg.inv(arcs)
    mean, covariance = inverse @ offsets, inverse @ noise @ inverse.T
    cells = np.full(size, np.nan)
    for (v, row), at in places.items():
        if v in data.values and (seen_until is None or row <= seen_until):
            cells[at] = data.values[v][row]
    seen = ~np.isnan(cells)
    log_likelihood = 0.0
    if seen.any():
        root, gap = cho_factor(covariance[np.ix_(seen, seen)]), cells[seen] - mean[seen]
        log_likelihood = -np.log(np.sqrt(2 * np.pi) * root[0].diagonal()).sum()
        log_likelihood -= gap @ cho_solve(root, gap) / 2
        gain = cho_solve(root, covariance[seen]).T
        mean, covariance = (
            mean + gain @ (cells[seen] - mean[seen]),
            covariance - gain @ covariance[seen],
        )
    errors = arcs @ mean - offsets
    # The noises of different variables are independent, and so are those of different rows.
    log_joint = 0.0
    for block, ats in blocks.values():
        variances, axes = np.linalg.eigh(block)
        along, varies = errors[np.array(ats)] @ axes, variances > 2e-10 * variances[-1]
        assert (abs(along[:, ~varies]) <= 1e-9).all()
        spread = variances[varies]
        log_joint -= (along[:, varies] ** 2 / spread + np.log(2 * np.pi * spread)).sum() / 2
    return Dense(log_likelihood, mean, covariance, places, uses, log_joint)


def mixed(weights, parts):
    mean = sum(w * m for w, (m, _) in zip(weights, parts, strict=True))
    spreads = (c + np.outer(m - mean, m - mean) for m, c in parts)
    return mean, sum(w * spread for w, spread in zip(weights, spreads, strict=True))


def assert_matches_dense(model, frame, lengths=None, filtered=False, known=None):
    """Compare likelihoods, moments, modes and statistics, under arbitrary branch weights.

    `known` keeps the dense answers for other calls with this model and frame.
    """
    known = {} if known is None else known
    setting, rng = setting_of(model, frame, lengths), np.random.default_rng(0)
    bounds = setting.data.bounds
    cases = [range(first, end) for first, end in pairwise(bounds)]
    close = {"rtol": 1e-8, "atol": 1e-8}
    for term in terms_of(setting):
        bound = term.bind(model)
        branches = range(len(bound.log_table))
        if term.variables not in known:
            known[term.variables] = [
                [dense(model, setting, term, h, rows) for h in branches] for rows in cases
            ]
        answers = known[term.variables]
        expected = [[answer.log_likelihood for answer in case] for case in answers]
        np.testing.assert_allclose(
            np.add.reduceat(bound.log_table.T, bounds[:-1]), expected, **close
        )
        peaks = np.broadcast_to(bound.log_peaks(), bound.log_table.shape)
        expected = [
            [answer.log_joint - answer.log_likelihood for answer in case] for case in answers
        ]
        np.testing.assert_allclose(np.add.reduceat(peaks.T, bounds[:-1]), expected, **close)
        shares = rng.dirichlet(np.ones(len(branches)), len(cases))
        posterior = np.repeat(shares, np.diff(bounds), axis=0).T.copy()
        for variables in [*([v] for v in term.variables), term.variables[::-2]]:
            means, covariances = bound.moments(variables, posterior, False)
            for rows, case, share in zip(cases, answers, shares, strict=True):
                by_row = (mixed(share, [a.moments(variables, row) for a in case]) for row in rows)
                mean, covariance = zip(*by_row, strict=True)
                np.testing.assert_allclose(means[rows], mean, **close)
                np.testing.assert_allclose(covariances[rows], covariance, **close)
        if filtered:
            means, covariances = bound.moments(term.variables, posterior, True)
            for row in cases[-1]:
                if (key := (term.variables, row)) not in known:
                    known[key] = [dense(model, setting, term, h, cases[-1], row) for h in branches]
                case = known[key]
                mean, covariance = mixed(shares[-1], [a.moments(term.variables, row) for a in case])
                np.testing.assert_allclose(means[row], mean, **close)
                np.testing.assert_allclose(covariances[row], covariance, **close)
        picked = rng.integers(len(branches), size=len(cases))
        modes = bound.complete(np.repeat(picked, np.diff(bounds))[None], None)
        for rows, case, h in zip(cases, answers, picked, strict=True):
            for v in term.variables:
                expected = [case[h].moments([v], row)[0] for row in rows]
                np.testing.assert_allclose(modes[v][0, rows], expected, **close)
        _assert_statistics(model.graph, bound.statistics(posterior), answers, shares, close)


def _assert_statistics(graph, statistics, answers, shares, close):
    parts = {}
    for case, share in zip(answers, shares, strict=True):
        for answer, weight in zip(case, share, strict=True):
            for factor, chosen, picks, fixed in answer.uses:
                at = np.flatnonzero(picks.any(axis=0))
                spread = picks[:, at] @ answer.covariance[at[:, None], at] @ picks[:, at].T
                moments = picks @ answer.mean + fixed, spread
                parts.setdefault((factor, chosen), []).append((weight, moments))
    assert {factor for factor, _ in parts} <= set(statistics)
    for factor, found in statistics.items():
        spec = graph.factors[factor]
        diagonal = not spec.inputs and spec.family.structure != "full"
        for chosen in np.flatnonzero([(factor, s) in parts for s in range(spec.set_count)]):
            weights, moments = zip(*parts[factor, chosen], strict=True)
            mean, covariance = mixed(np.array(weights) / sum(weights), moments)
            covariance = np.diag(np.diag(covariance)) if diagonal else covariance
            np.testing.assert_allclose(found.weight[chosen], sum(weights), **close)
            np.testing.assert_allclose(found.mean[chosen], mean, **close)
            np.testing.assert_allclose(found.scatter[chosen], sum(weights) * covariance, **close)
        assert np.count_nonzero(found.weight) == sum(number == factor for number, _ in parts)
