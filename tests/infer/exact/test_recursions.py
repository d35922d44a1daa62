"""Every way through a sequence, against dense forward-backward on the joint states."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import pgm
import pgm_models
from pgm.infer.exact import workspace
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.recursions import forward_backward


def factorial(chains, states, stay, seed):
    """The model, and its start, matrix and means over joint states."""
    rng, variables = (
        np.random.default_rng(seed),
        [pgm.Discrete(f"z{n}", states) for n in range(chains)],
    )
    tables = stay * np.eye(states) + (1 - stay) * rng.dirichlet(np.ones(states), (chains, states))
    starts = rng.dirichlet(np.ones(states), chains)
    means = rng.normal(size=(states,) * chains)
    factors = [
        pgm.conditional(z, pgm.Table(t), switch=[z.prev])
        for z, t in zip(variables, tables, strict=True)
    ]
    emission = pgm.LinearGaussian(means[..., None], None, 1.0)
    factors.append(pgm.conditional(pgm.Real("y"), emission, switch=variables))
    initial = [pgm.conditional(z, pgm.Table(t)) for z, t in zip(variables, starts, strict=True)]
    start, matrix = np.ones(1), np.ones((1, 1))
    for first, table in zip(starts, tables, strict=True):
        start, matrix = np.kron(start, first), np.kron(matrix, table)
    return pgm.Model(pgm.Graph(factors, initial=initial)), start, matrix, means.ravel()


def dense(start, matrix, means, y):
    """log p(y), the posterior of each step and of all pairs of steps, and the best log p(z, y)."""
    emitted, moves = np.nan_to_num(stats.norm.logpdf(y[:, None], means)), np.log(matrix)
    forward, backward = np.zeros((2, *emitted.shape))
    best = forward[0] = np.log(start) + emitted[0]
    for t in range(1, len(y)):
        forward[t] = logsumexp(forward[t - 1, :, None] + moves, axis=0) + emitted[t]
        backward[-1 - t] = logsumexp(moves + emitted[-t] + backward[-t], axis=1)
        best = (best[:, None] + moves).max(axis=0) + emitted[t]
    total = logsumexp(forward[-1])
    pairs = np.exp(forward[:-1, :, None] + moves + (emitted + backward)[1:, None] - total)
    return total, np.exp(forward + backward - total), pairs.sum(axis=0), best.max()


@pytest.mark.parametrize("way", ["matrix", "program", "solver", "conditioned"])
@pytest.mark.parametrize(("chains", "states", "stay"), [(1, 2, 0.999), (1, 11, 0.5), (3, 3, 0.9)])
def test_each_recursion(way, chains, states, stay, monkeypatch):
    model, start, matrix, means = factorial(chains, states, stay, seed=states)
    if way != "matrix":
        monkeypatch.setattr(forward_backward.MatrixSteps, "of", lambda *_: None)
    if way != "program":
        monkeypatch.setattr(forward_backward.Steps, "of", classmethod(lambda *_: None))
    if way == "conditioned":
        monkeypatch.setattr("pgm.plan.conditioning._LEAST_ROOM", 1)
    engine = pgm.JunctionTree(model, max_memory=50 * len(start) if way == "conditioned" else None)
    y, lengths = np.random.default_rng(0).normal(size=12), [7, 1, 4]
    y[3] = np.nan
    totals, steps, pairs, best = zip(
        *(dense(start, matrix, means, part) for part in np.split(y, [7, 8])), strict=True
    )
    found = engine.query_sequence({"y": y}, lengths=lengths)
    np.testing.assert_allclose(found.log_evidences, totals, rtol=1e-12)
    first = np.concatenate(steps).reshape(12, states, -1).sum(axis=2)
    np.testing.assert_allclose(found["z0"], first, atol=1e-12)
    counts = engine.expectations({"y": y}, lengths=lengths).statistics[0].values[0]
    expected = sum(pairs).reshape(states, -1, states, len(start) // states).sum(axis=(1, 3))
    np.testing.assert_allclose(counts, expected, atol=1e-12)
    path = pgm.queries.k_most_probable(engine, 1, {"y": y}, lengths=lengths)[0]
    assert path.log_probability == pytest.approx(sum(best), abs=1e-10)
    chosen = np.ravel_multi_index(
        [path.state_numbers[f"z{n}"] for n in range(chains)], [states] * chains
    )
    own = np.where(np.isin(range(12), [0, 7, 8]), start[chosen], matrix[np.roll(chosen, 1), chosen])
    own = np.log(own).sum() + np.nansum(stats.norm.logpdf(y, means[chosen]))
    assert own == pytest.approx(sum(best), abs=1e-10)


def test_a_countdown_costs_work_in_step_with_its_length(monkeypatch):
    works, program = [], workspace.Workspace.program
    monkeypatch.setattr(
        workspace.Workspace, "program", lambda *given: works.append(program(*given)) or works[-1]
    )

    def work(longest):
        z, left = pgm.Discrete("z", 2), pgm.Discrete("left", longest)
        moves = np.tile(np.eye(2)[:, None], (1, longest, 1))
        moves[:, 0] = 1 - np.eye(2)
        clock = np.tile(np.eye(longest, k=-1), (2, 1, 1))
        clock[:, 0] = 1 / longest
        factors = [
            pgm.conditional(z, pgm.Table(moves), switch=[z.prev, left.prev]),
            pgm.conditional(left, pgm.Table(clock), switch=[z, left.prev]),
            pgm.conditional(pgm.Count("y"), pgm.Poisson([[1], [4]]), switch=[z]),
        ]
        initial = [
            pgm.conditional(z, pgm.Table([0.5, 0.5])),
            pgm.conditional(left, pgm.Table(clock[0, 0])),
        ]
        model = pgm.Model(pgm.Graph(factors, initial=initial))
        pgm.JunctionTree(model).expectations({"y": np.arange(20) % 5})
        return np.array([works[-1].work, works[-1].size])

    assert (work(160) < 6 * work(40)).all()  # a square would be 16


def test_a_plate_makes_no_object_for_each_member(monkeypatch):
    rng, count = np.random.default_rng(0), 300
    rates, y = rng.gamma(3, size=(count, 2)), rng.poisson(3, count).astype(float)
    y[5] = np.nan
    z, counts = pgm.Discrete("z", 2), pgm.Plate(pgm.Count("y"), count)
    emission = pgm.conditional(counts, pgm.Poisson(rates[:, :, None]), switch=[z])
    model = pgm.Model(pgm.Graph([pgm.conditional(z, pgm.Table([0.3, 0.7])), emission]))
    made, member = itertools.count(), pgm.Plate.member
    monkeypatch.setattr(pgm.Plate, "member", lambda *given: (next(made), member(*given))[1])
    logs = np.log([0.3, 0.7]) + np.nansum(stats.poisson.logpmf(y[:, None], rates), axis=0)
    engine = pgm.JunctionTree(model)
    assert engine.query({"y": y}).log_evidence == pytest.approx(logsumexp(logs), rel=1e-12)
    assert engine.log_likelihoods({"y": [y, y]})[1] == pytest.approx(logsumexp(logs), rel=1e-12)
    assert next(made) < 10


@pytest.mark.parametrize("seed", range(12))
def test_a_transfer_matrix_agrees_with_the_program_in_logarithms(seed, monkeypatch):
    """Long stays, zeros, outliers and early phases, in chunks that cut the sequences."""
    rng, lag = np.random.default_rng(seed), 1 + seed % 2
    states = [2, 3, 4, 5, 9, 17][seed // 2] if lag == 1 else 2 + seed // 4
    z, moves = pgm.Discrete("z", states), rng.dirichlet(np.ones(states), (states,) * lag)
    moves = moves * (rng.random(moves.shape) < 0.7) + 10.0 ** rng.integers(4) * np.eye(states)
    means = rng.normal(0, 2, (states, 1))
    factors = [
        pgm.conditional(
            z, pgm.Table(moves / moves.sum(-1, keepdims=True)), switch=[z.prev.prev, z.prev][-lag:]
        ),
        pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(means, None, 1), switch=[z]),
    ]
    initial = [pgm.conditional(z, pgm.Table(rng.dirichlet(np.ones(states))))]
    model, lengths = pgm.Model(pgm.Graph(factors, initial=initial)), [700, 1, 2, 497]
    frame = {"y": pgm.sample(model, steps=1200, rng=rng)["y"].ravel() + rng.standard_t(4, 1200)}
    monkeypatch.setattr(ExactPass, "_chunk_length", lambda *_: 104)

    def answers():
        engine = pgm.JunctionTree(model)
        best = pgm.queries.marginal_map(engine, "z", frame, lengths=lengths)
        steps = engine.query_sequence(frame, lengths=lengths)
        counts = engine.expectations(frame, lengths=lengths).statistics[0].values
        return (
            best.log_probability,
            best.state_numbers["z"],
            steps.log_evidences,
            steps["z"],
            counts,
        )

    found = answers()
    monkeypatch.setattr(forward_backward.MatrixSteps, "of", lambda *_: None)
    monkeypatch.setattr(forward_backward.Stretches, "of", lambda *_: None)
    for own, expected in zip(found, answers(), strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("states", [2, 9])
def test_a_state_that_is_lost_again_and_again_may_still_win(states):
    """Nothing moves, so the log odds add up. Each -705 underflows, and a floor must cover that."""
    rng, means = np.random.default_rng(0), np.append(1.0, np.zeros(states - 1))[:, None]
    start = np.append(0.5, np.full(states - 1, 0.5 / (states - 1)))
    graph = pgm_models.gaussian_hmm(
        states, start=start, transitions=np.eye(states), means=means, covariances=1 + 0 * means
    )
    engine = pgm.JunctionTree(pgm.Model(graph))
    for rises in [[93, 96, 114, 108], [98, 92, 103, 100], *rng.uniform(80, 115, (30, 4))]:
        odds = np.concatenate([[-705.0, *[rise] * 9] for rise in rises] + [[-705.0]])
        found = engine.query_sequence({"y": odds + 0.5})["z"][:, 0]
        np.testing.assert_allclose(found, expit(odds.sum()), atol=1e-9)
