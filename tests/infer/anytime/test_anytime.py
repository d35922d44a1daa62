import functools
import itertools
import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp

import pgm
from pgm.infer.anytime import barren, exact, maximizing, neighbourhoods, progress, summing
from pgm.infer.anytime.branching import Dual, consistent, search
from pgm.infer.anytime.mini_buckets import MiniBuckets, split_buckets
from pgm.infer.anytime.problem import Problem
from pgm.plan.sum_product import SumProduct
from pgm.scopes import stacked
from pgm.structure.ordering import find_order

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


def random_tables(seed, count=9):
    """Sizes, scopes, log tables and the log of their product. Odd seeds have zeros."""
    rng = np.random.default_rng(seed)
    sizes, spread = rng.integers(2, 4, count), [0.3, 1.0, 30.0][seed % 3]
    scopes = [rng.choice(count, rng.integers(2, 4), replace=False) for _ in range(2 * count)]
    scopes += [np.array([variable]) for variable in range(count)]
    tables, joint = [], np.zeros(sizes)
    for scope in scopes:
        table = rng.normal(0, spread, sizes[scope])
        table[rng.random(table.shape) < 0.12 * (seed % 2) * (len(scope) > 1)] = -np.inf
        tables.append(table)
        joint = joint + table[tuple(np.indices(sizes)[scope])]
    return sizes, scopes, tables, joint


def model_of(sizes, scopes, tables):
    variables = [pgm.Discrete(f"v{number}", int(size)) for number, size in enumerate(sizes)]
    pairs = zip(scopes, tables, strict=True)
    return pgm.Model(
        pgm.Graph([pgm.potential([variables[v] for v in s], np.exp(t)) for s, t in pairs])
    )


def problem_of(sizes, scopes, tables):
    product = SumProduct(sizes, stacked([scope[None] for scope in scopes]))
    return Problem.of(product, np.concatenate(tables, axis=None), 0.0)


def clique(count, states, table):
    pairs = [*itertools.combinations(range(count), 2)]
    return model_of([states] * count, pairs, [table(pair) for pair in pairs])


@functools.cache
def glass(count=60):
    rng = np.random.default_rng(0)
    return clique(count, 2, lambda _: rng.normal(0, 0.1, (2, 2)))


def tick_when_read(monkeypatch, seconds):
    """A run is then the same on any machine, and waits for nothing."""

    def tick(clock):
        clock.ticks = getattr(clock, "ticks", 0) + 1
        return clock.ticks * seconds

    monkeypatch.setattr(progress.Clock, "seconds", property(tick))


@pytest.fixture
def no_exact_plans(monkeypatch):
    """Small graphs go the way of wide ones, by a clock that ticks whenever it is read."""
    monkeypatch.setattr(maximizing.Maximizing, "_solve", lambda *_: 1e-3)
    monkeypatch.setattr(summing, "planned", lambda *_, **__: None)
    monkeypatch.setattr(summing, "_STATES_PER_BATCH", 1 << 12)
    tick_when_read(monkeypatch, 1)


def check_history(history, truth):
    lower, upper = np.array([(each.lower_bound, each.upper_bound) for each in history]).T
    assert (lower <= truth + 1e-9).all()
    assert (upper >= truth - 1e-9).all()
    assert (lower[1:] >= lower[:-1]).all()
    assert (upper[1:] <= upper[:-1]).all()


@pytest.mark.parametrize("seed", range(12))
def test_the_best_assignment_is_found_and_proved(no_exact_plans, seed):
    *parts, joint = random_tables(seed)
    history = []
    engine = pgm.Anytime(model_of(*parts), max_time=1e4, max_memory=1, callback=history.append)
    if joint[1].max() == -np.inf:
        with pytest.raises(pgm.ImpossibleEvidenceError):
            engine.most_probable({"v0": 1})
        return
    best = engine.most_probable({"v0": 1})
    assert best.optimal
    assert best.upper_bound == best.log_probability == pytest.approx(joint[1].max())
    states = tuple(int(best.assignment[f"v{number}"]) for number in range(joint.ndim))
    assert joint[states] == joint[1].max()
    check_history(history, joint[1].max())


@pytest.mark.parametrize("seed", range(6))
def test_marginal_map_is_found_and_proved(no_exact_plans, seed):
    *parts, joint = random_tables(seed)
    table, history = logsumexp(joint, axis=tuple(range(3, joint.ndim))), []
    engine = pgm.Anytime(model_of(*parts), max_time=1e4, rng=0, callback=history.append)
    best = pgm.queries.marginal_map(engine, ["v0", "v1", "v2"])
    assert best.optimal
    assert best.log_probability == pytest.approx(table.max())
    assert table[tuple(map(int, best.assignment.values()))] == table.max()
    check_history(history, table.max())


def test_a_sum_that_is_too_wide_proves_nothing(no_exact_plans, monkeypatch):
    for module in (maximizing, neighbourhoods):
        monkeypatch.setattr(module, "planned", lambda *_: None)
    *parts, joint = random_tables(0)
    table = logsumexp(joint, axis=tuple(range(1, joint.ndim)))
    best = pgm.Anytime(model_of(*parts), max_time=60, max_memory=1, rng=0).marginal_map("v0")
    assert (best.optimal, best.log_probability_kind) == (False, "lower bound")
    assert best.log_probability < table[int(best.assignment["v0"])] <= table.max()
    assert table.max() <= best.upper_bound


@pytest.mark.parametrize("seed", range(6))
def test_sums_are_bounded_and_estimated(no_exact_plans, seed):
    *parts, joint = random_tables(seed)
    model, log_z, history = model_of(*parts), logsumexp(joint), []
    brief = pgm.Anytime(model, max_time=20, max_memory="6kB", rng=0).query()
    post = pgm.Anytime(
        model, max_time=300, max_memory="6kB", rng=0, callback=history.append
    ).query()
    check_history(history, log_z)
    assert brief.lower_bound <= post.lower_bound <= post.upper_bound <= brief.upper_bound
    assert post.lower_bound <= post.probable_lower_bound <= log_z + 1e-9
    assert post.exact == (log_z - joint.max() < 1e-9)
    assert abs(post.log_evidence - log_z) < 5 * post.standard_error + 1e-4
    expected = np.exp(logsumexp(joint, axis=tuple(range(1, joint.ndim))) - log_z)
    np.testing.assert_allclose(post["v0"], expected, atol=0.03)


@pytest.mark.parametrize("seed", range(30))
def test_each_bound_and_search_alone(seed):
    *parts, joint = random_tables(seed, 8)
    if (problem := consistent(problem_of(*parts))) is None or not len(problem.sizes):
        assert joint.max() == (-np.inf if problem is None else pytest.approx(problem.constant))
        return
    rng, count = np.random.default_rng(seed), len(problem.sizes)
    for first_maximized in (0, count // 2, count):
        summed = np.arange(count) < first_maximized
        truth = logsumexp(joint, axis=tuple(problem.variables[summed])).max()
        for limit in (1, 30, 1e9):
            buckets = MiniBuckets(problem, split_buckets(problem, np.arange(count), limit), summed)
            for step in (buckets.ascend, buckets.tighten, buckets.tighten):
                list(step())
                assert buckets.bound >= truth - 1e-9
                if buckets.bound == -np.inf:
                    break
        assert buckets.bound == pytest.approx(truth)
    if (target := joint.max() + 1e-3) > -np.inf:
        contest = progress.Contest(problem, progress.Clock(1e9), 1e9, 1, rng)
        list(search(contest, Dual(problem), target=target))
        assert joint.max() <= contest.upper < target + 1e-6
    for method in ("cost shifting", "mini-buckets"):
        contest = progress.Contest(problem, progress.Clock(1e9), 1e9, 1, rng)
        summed = np.zeros(count, dtype=bool)
        if method == "cost shifting":
            list(search(contest, Dual(problem)))
        else:
            buckets = MiniBuckets(problem, split_buckets(problem, np.arange(count), 1), summed)
            list(buckets.ascend())
            list(maximizing.Maximizing(contest, np.zeros(8, dtype=bool))._search(buckets))
        assert contest.closed
        assert contest.lower == pytest.approx(joint.max())


@pytest.mark.parametrize(
    "evidence", [{}, {"xray": "yes", "smoke": [0.2, 0.9]}, {"either": "no", "tub": "no"}]
)
def test_a_narrow_graph_is_exact(evidence):
    model = pgm.read("asia")
    engine, truth = pgm.Anytime(model), pgm.verify.Enumeration(model)
    post, expected = engine.query(evidence), truth.query(evidence)
    assert post.exact
    assert post.lower_bound == post.upper_bound == pytest.approx(expected.log_evidence, abs=1e-12)
    assert engine.log_evidence(evidence) == pytest.approx(expected.log_evidence, abs=1e-12)
    for name in model.variables.names:
        np.testing.assert_allclose(post[name], expected[name], atol=1e-12)
    np.testing.assert_allclose(post["lung", "bronc"], expected["lung", "bronc"], atol=1e-12)
    assert engine.most_probable(evidence).assignment == truth.most_probable(evidence).assignment


def test_everything_observed_and_impossible_evidence():
    model = pgm.read("asia")
    engine, best = pgm.Anytime(model), pgm.JunctionTree(model).most_probable()
    assert engine.query(best.assignment).log_evidence == pytest.approx(best.log_probability)
    assert engine.most_probable(best.assignment).optimal
    assert engine.log_evidence({"either": "no", "tub": "yes"}) == -math.inf
    with pytest.raises(pgm.ImpossibleEvidenceError, match="tub=yes"):
        engine.query({"either": "no", "tub": "yes"})


def test_real_variables_must_be_observed():
    z, x = pgm.Discrete("z", 2), pgm.Real("x")
    noisy = pgm.conditional(x, pgm.LinearGaussian([[0], [4]], covariance=1), switch=[z])
    model = pgm.Model(pgm.Graph([pgm.conditional(z, pgm.Table([0.5, 0.5])), noisy]))
    best = pgm.Anytime(model).most_probable({"x": 3.0})
    assert best.assignment == {"z": "1", "x": 3.0}
    assert best.log_probability == pytest.approx(-0.5 - math.log(2 * math.sqrt(2 * math.pi)))
    with pytest.raises(pgm.UnsupportedError, match="'x' is hidden"):
        pgm.Anytime(model).query()


@pytest.mark.parametrize("question", ["most_probable", "query"])
def test_finding_nothing_is_not_a_proof(question):
    pigeons = clique(15, 14, lambda _: np.where(np.eye(14), -np.inf, 0.0))
    with pytest.raises(pgm.BudgetError, match="No possible assignment was found"):
        getattr(pgm.Anytime(pigeons, max_time=0.05), question)()


@pytest.mark.parametrize("question", ["most_probable", "query"])
def test_a_callback_or_ctrl_c_returns_the_best_so_far(question):
    def interrupt(_):
        raise KeyboardInterrupt

    for callback in (interrupt, lambda _: True):
        engine = pgm.Anytime(glass(), max_time=600, n_jobs=2, callback=callback)
        found = getattr(engine, question)()
        assert -math.inf < found.lower_bound < found.upper_bound < math.inf
        assert found.diagnostics["seconds"] < 300


@pytest.mark.parametrize("limit", [2.0, 2.7, 3.4])
@pytest.mark.parametrize("question", ["most_probable", "query", "marginal_map"])
def test_no_long_step_is_begun_past_the_limit(monkeypatch, question, limit):
    """By a clock on which orders and layouts are slow, as they are on a large graph."""
    now = [0.0]

    def slowed(call, seconds):
        def run(*arguments, **options):
            now[0] += seconds
            return call(*arguments, **options)

        return run

    monkeypatch.setattr(progress.Clock, "seconds", property(slowed(lambda _: now[0], 2e-3)))
    monkeypatch.setattr(
        exact, "find_order", slowed(lambda *a, effort: find_order(*a, effort=0), 0.3)
    )
    monkeypatch.setattr(MiniBuckets, "__init__", slowed(MiniBuckets.__init__, 0.25))
    monkeypatch.setattr(neighbourhoods, "narrow_order", slowed(neighbourhoods.narrow_order, 0.25))
    model = glass(40)
    asked = [model.variables.names[5:]] * (question == "marginal_map")
    getattr(pgm.Anytime(model, max_time=limit, max_memory="1MB", rng=0), question)(*asked)
    assert limit / 2 < now[0] < limit + 0.05


def test_members_of_plates_are_named():
    z, n = pgm.Plate(pgm.Discrete("z", ["low", "high"]), 2), pgm.Plate(pgm.Count("n"), 2)
    counts = pgm.conditional(n, pgm.Poisson([1, 9]), switch=[z], shared=True)
    model = pgm.Model(pgm.Graph([pgm.conditional(z, pgm.Table([0.5, 0.5]), shared=True), counts]))
    found = pgm.Anytime(model).most_probable({"n": [8, 0]}).assignment
    assert found == {"z[0]": "high", "z[1]": "low", "n[0]": 8, "n[1]": 0}


def test_memory_stays_within_the_budget(monkeypatch):
    engine = pgm.Anytime(glass(40), max_time=0.01, max_memory="4MB", rng=0)
    engine.query()
    # Enough for the largest mini-buckets that fit, and then nearly 200 batches of draws.
    engine.max_time = 1.5
    tick_when_read(monkeypatch, 3e-3)
    tracemalloc.start()
    engine.query()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6


def test_it_is_named_by_the_refusal_and_chosen_for_a_wide_graph():
    with pytest.raises(pgm.BudgetError, match=r"pgm\.Anytime"):
        pgm.JunctionTree(model := glass(48)).query()
    assert isinstance(pgm.engine(pgm.read("asia"), quiet=True), pgm.JunctionTree)
    engine, case = pgm.engine(model, quiet=True), dict.fromkeys(model.variables.names, 0)
    assert isinstance(engine, pgm.Anytime)
    assert engine.log_evidences([case])[0] == pytest.approx(engine.log_evidence(case))


@pytest.mark.parametrize("evidence", [{}, {"x6": 0, "x8": [0.3, 0.9]}])
@pytest.mark.parametrize("is_narrow", [True, False])
def test_unobserved_descendants_loosen_no_bound(monkeypatch, evidence, is_narrow):
    rng, variables = np.random.default_rng(0), [pgm.Discrete(f"x{n}", 2) for n in range(14)]
    factors = []
    for number, child in enumerate(variables):
        parents = [variables[n] for n in rng.permutation(number)[:3]]
        table = pgm.Table(rng.dirichlet([0.5, 0.5], [2] * len(parents)))
        factors.append(pgm.conditional(child, table, switch=parents))
    model = pgm.Model(pgm.Graph(factors))
    monkeypatch.setattr(summing.Summing, "try_exact", lambda _: False)
    monkeypatch.setattr(barren, "_MAX_DRAWS", 1)
    if not is_narrow:
        monkeypatch.setattr(summing, "planned", lambda *_, **__: None)
    tick_when_read(monkeypatch, 0.05)
    ticks = itertools.count()
    engine = pgm.Anytime(model, max_time=600, rng=0, callback=lambda _: next(ticks) > 5)
    post, truth = engine.query(evidence), pgm.verify.Enumeration(model).query(evidence)
    assert not post.exact
    assert post.lower_bound - 1e-9 <= truth.log_evidence <= post.upper_bound + 1e-9
    assert post.upper_bound == pytest.approx(truth.log_evidence, abs=1e-6)
    for name in model.variables.names:
        np.testing.assert_allclose(post[name], truth[name], atol=0.02)
