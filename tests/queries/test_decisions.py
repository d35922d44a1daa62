import json
import math

import numpy as np
import pytest
from hypothesis import given
from pytest import approx

import pgm
from decisions_support import Worlds, oil, pigs, random_diagram
from pgm.queries import best_policy, rank_tests, value_of_information
from pgm.queries.decisions import search


def check(model, evidence, remember):
    worlds, best = Worlds(model, evidence), best_policy(model, evidence, remember)
    assert best.optimal
    assert worlds.following(best) @ worlds.total == approx(best.expected_utility, abs=1e-11)
    known = set()
    for decision in worlds.made + worlds.open:
        known = {*worlds.observes[decision], *(known if remember else ()), decision}
        if decision in worlds.open:
            policy = best.policy[model.variables[decision]]
            assert set(map(model.variables.number, policy.variables)) <= known
    if remember:
        assert best.expected_utility == approx(worlds.best_with_memory(), abs=1e-11)
        return best
    if math.prod(sorted(worlds.policy_counts().values())[:-1]) <= 1024:
        assert best.expected_utility == approx(worlds.best_without_memory(), abs=1e-11)
    return best


@pytest.mark.parametrize("remember", [True, False])
@pytest.mark.parametrize("decisions", [2, 3])
def test_random_diagrams_equal_brute_force(remember, decisions):
    for seed in range(40):
        check(random_diagram(seed, remember or seed % 2, decisions), None, remember)


@pytest.mark.parametrize("remember", [True, False])
def test_evidence_on_the_first_nodes_equals_brute_force(remember):
    for seed in range(40):
        model, rng = random_diagram(seed, True, 3), np.random.default_rng(seed)
        names = sorted((v.name for v in model.variables if v.name[0] != "u"), key=lambda n: n[1:])
        case = pgm.sample(best_policy(model).model, 1, rng=seed)
        evidence = {}
        for name in names[: rng.integers(1, 5)]:
            if name[0] == "d" or rng.random() < 0.5:
                evidence[name] = case[name][0]
            elif rng.random() < 0.5:
                evidence[name] = rng.uniform(0.1, 1, model.variables[name].size).tolist()
        check(model, evidence, remember)


@pytest.mark.parametrize("bound", [0, 1 << 17])
def test_branching_alone_equals_brute_force(bound, monkeypatch):
    monkeypatch.setattr(search, "_BATCH_ENTRIES", 0)
    monkeypatch.setattr(search, "_BOUND_ENTRIES", bound)
    for model in (pigs(5), *(random_diagram(seed, False, 3) for seed in range(100, 125))):
        check(model, None, False)


@given(pgm.strategies.influence_diagrams())
def test_memory_never_hurts(model):
    forgetful = check(model, None, False).expected_utility
    assert check(model, None, True).expected_utility >= forgetful - 1e-11


@pytest.mark.parametrize("remember", [True, False])
def test_decisions_with_nothing_between_them_keep_their_order(remember):
    a, b, c = (pgm.Discrete(name, 3) for name in "abc")
    values = np.random.default_rng(0).normal(size=(3, 3, 3))
    for axes in ([a, b, c], [c, b, a]):
        factors = [pgm.decision(a), pgm.decision(b, [a]), pgm.decision(c, [a, b])]
        best = check(pgm.Model(pgm.Graph([*factors, pgm.utility("u", axes, values)])), {}, remember)
        assert [policy.ndim for policy in best.policy.values()] == [1, 2, 3]


def test_the_reference_diagrams(reference_data):
    cases = json.loads((reference_data / "decisions" / "references.json").read_text())
    cases["../tool-files/genie_pinball_influence_diagram.xdsl"] = {
        "order": ["BusinessDecision", "Location", "Setting"],
        "no_forgetting": 276.25,
        "limited_memory": 276.25,
    }
    for name, case in cases.items():
        model = pgm.read(reference_data / "decisions" / name)
        for remember, key in ((True, "no_forgetting"), (False, "limited_memory")):
            best = check(model, None, remember)
            assert best.expected_utility == approx(case[key], abs=1e-8), name
            assert list(best.policy) == case["order"]


@pytest.mark.parametrize("unit", [1.0, 1e-30, 1e30])
def test_the_oil_wildcatter(unit):
    best = best_policy(oil(unit))
    assert best.expected_utility / unit == approx(22.5)
    assert [value / unit for value in best.options["test"].values()] == approx([22.5, 20])
    assert best.policy["test"].choice() == "yes"
    assert best.policy["drill"].choice({"test": "yes", "result": "diffuse"}) == "no"
    assert best.policy["drill"]["yes", "open", "yes"] == 1
    assert np.array([*best.distribution]) / unit == approx([-80, -10, 40, 190])
    assert [*best.distribution.values()] == approx([0.2, 0.41, 0.21, 0.18])
    assert pgm.JunctionTree(best.model).query()["drill"]["yes"] == approx(0.59)
    later = best_policy(oil(unit), {"test": "yes", "result": "closed"})
    assert list(later.policy) == ["drill"]
    assert [value / unit for value in later.options["drill"].values()] == approx([77.5, -10])


def test_options_and_the_distribution_equal_enumeration():
    for seed in range(15):
        model = random_diagram(seed, True)
        best, worlds = best_policy(model), Worlds(model)
        chances = worlds.following(best)
        assert sum(best.distribution.values()) == approx(1)
        for total, chance in best.distribution.items():
            assert chances[abs(worlds.total - total) < 1e-10].sum() == approx(chance)
        first = next(iter(best.policy))
        for option, value in best.options[first].items():
            assert value == approx(Worlds(model, {first: option}).best_with_memory())


@pytest.mark.parametrize("remember", [True, False])
@pytest.mark.parametrize("penalty", [1e9, 1e30, 1e300])
def test_a_vast_penalty_drowns_nothing(penalty, remember):
    model = pigs(4)
    twice = [model.variables["D0"], model.variables["D1"]]

    def solved(cost):
        forbidden = pgm.utility("forbidden", twice, [[0, 0], [-cost, 0]])
        return best_policy(pgm.Model(pgm.Graph([model.graph, forbidden])), None, remember)

    assert solved(penalty).optimal
    assert solved(penalty).expected_utility == approx(solved(1e4).expected_utility, rel=1e-11)


@pytest.mark.parametrize(
    ("chance", "vast", "value"), [(1e-12, [-1e15, -2e15, -1e14], -97), (0, [0, 0, 1e30], 3)]
)
def test_a_rare_vast_outcome_drowns_nothing(chance, vast, value):
    rare, act = pgm.Discrete("rare", 2), pgm.Discrete("act", 3)
    factors = [pgm.conditional(rare, pgm.Table([1 - chance, chance])), pgm.decision(act, [rare])]
    best = best_policy(
        pgm.Model(pgm.Graph([*factors, pgm.utility("u", [rare, act], [[1, 3, 2], vast])]))
    )
    assert best.expected_utility == approx(value, rel=1e-12)
    assert best.policy["act"].choice({"rare": 0}) == "1"


@pytest.mark.parametrize("remember", [True, False])
def test_random_diagrams_with_tiny_utilities_too(remember):
    for seed in range(25):
        graph = random_diagram(seed, remember, 3).graph
        check(pgm.Model(pgm.Graph([graph, pgm.utility("tiny", [], 1e-20)])), None, remember)


def test_a_long_chain_keeps_small_policies():
    """A hidden price scales every reward, which joins all decisions unless they are kept apart."""
    rng, price = np.random.default_rng(0), pgm.Discrete("price", 2)
    moves, rewards = rng.dirichlet(np.ones(4), (4, 3)), rng.normal(size=(4, 3, 2))
    x, d = pgm.Discrete("x", 4), pgm.Discrete("d", 3)
    for hidden, table in (([], rewards @ [0.3, 0.7]), ([price], rewards)):
        factors = [pgm.conditional(price, pgm.Table([0.3, 0.7]))]
        factors.append(pgm.conditional(state := pgm.Discrete("x0", 4), pgm.Table([1, 0, 0, 0])))
        value = np.zeros(4)
        for t in range(60):
            act, before = pgm.Discrete(f"d{t}", 3), state
            factors += [
                pgm.decision(act, [before]),
                pgm.utility(f"u{t}", [before, act, *hidden], table),
            ]
            state = pgm.Discrete(f"x{t + 1}", 4)
            factors.append(pgm.conditional(state, pgm.Table(moves), switch=[before, act]))
            value = (rewards @ [0.3, 0.7] + moves @ value).max(axis=1)
        best = best_policy(pgm.Model(pgm.Graph(factors)))
        assert best.expected_utility == approx(value[0], rel=1e-11)
        assert {policy.shape for policy in best.policy.values()} == {(4, 3)}
    steps = [
        pgm.conditional(x, pgm.Table(moves), switch=[x.prev, d.prev]),
        pgm.decision(d, [x]),
        pgm.utility("u", [x, d], rewards @ [0.3, 0.7]),
    ]
    model = pgm.Model(pgm.Graph(steps, initial=[pgm.conditional(x, pgm.Table([1, 0, 0, 0]))]))
    assert best_policy(model.unroll(60)).expected_utility == approx(value[0], rel=1e-11)
    with pytest.raises(pgm.UnsupportedError, match="unroll"):
        best_policy(model)


def test_a_search_that_runs_out_of_time_says_so():
    exact = check(pigs(5), None, False)
    with pytest.warns(pgm.ConvergenceWarning, match="max_time"):
        hurried = best_policy(pigs(5), remember=False, max_time=1e-9)
    assert not hurried.optimal and "not proved" in str(hurried)
    assert hurried.expected_utility <= exact.expected_utility + 1e-9 < hurried.upper_bound
    worlds = Worlds(pigs(5))
    assert worlds.following(hurried) @ worlds.total == approx(hurried.expected_utility)


def test_the_value_of_information():
    assert value_of_information(oil(), "oil", before="drill") == approx(55 - 22.5)
    assert value_of_information(oil(), "result", "drill") == approx(0, abs=1e-12)
    ranking = rank_tests(oil(), {"result": 1, "oil": 40}, {"test": "no"}, before="drill")
    assert list(ranking) == ["result", "oil"] and ranking["oil"] == approx(35 - 40)
    with pytest.raises(pgm.DataError, match="'result' lies after the decision 'test'"):
        value_of_information(oil(), "result", "test")


def test_tests_are_ranked_against_faults():
    asia, evidence = pgm.read("asia"), {"smoke": "yes"}
    alone = rank_tests(asia, ["dysp", "xray"], evidence, faults="lung")
    assert alone["xray"] == approx(pgm.queries.mutual_information(asia, "lung", evidence)["xray"])
    # The X-ray depends on the two diseases through `either` alone.
    both = rank_tests(asia, {"xray": 0.5, "dysp": 0, "smoke": 0}, evidence, faults=["lung", "tub"])
    assert both["xray"] + 0.5 == approx(
        pgm.queries.mutual_information(asia, "either", evidence)["xray"]
    )
    assert list(both) == ["dysp", "smoke", "xray"]


def test_faulty_diagrams_are_refused_by_name():
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
    gain = pgm.utility("gain", [a, b], [[1, 0], [0, 2]])
    unordered = pgm.Model(pgm.Graph([pgm.decision(a), pgm.decision(b), gain]))
    with pytest.raises(pgm.ModelError, match=r"'a' and 'b' have no order.*remember=False"):
        best_policy(unordered)
    assert best_policy(unordered, remember=False).expected_utility == approx(2)
    tax = pgm.conditional(pgm.Real("tax"), pgm.LinearGaussian(0, 1, 1), inputs=[pgm.Real("gain")])
    with pytest.raises(pgm.ModelError, match="'tax' depends on the utility 'gain'"):
        pgm.Graph([unordered.graph, tax])
    with pytest.raises(pgm.ModelError, match="'a' depends on the utility 'gain'"):
        pgm.decision(a, observes=[gain])
    with pytest.raises(pgm.DataError, match="'result' lies after the open decision 'test'"):
        best_policy(oil(), {"result": "open"})
    with pytest.raises(pgm.ImpossibleEvidenceError):
        best_policy(oil().with_parameters({"oil.probabilities": [1, 0, 0]}), {"oil": "wet"})
    with pytest.raises(pgm.BudgetError, match="remember=False"):
        best_policy(pigs(40))


@pytest.mark.parametrize(
    "use",
    [
        pgm.JunctionTree,
        pgm.sample,
        lambda m: pgm.Gibbs(m).query(),
        lambda m: pgm.em(m.graph, {"oil": ["dry"]}),
    ],
)
def test_an_open_decision_has_no_distribution(use):
    with pytest.raises(
        pgm.UnsupportedError, match=r"'test', 'drill'.*'cost', 'profit'.*best_policy"
    ):
        use(oil())


def test_with_its_decisions_set_a_diagram_is_a_plain_model():
    model = pgm.queries.do(eval(repr(oil())), {"test": "no", "drill": "yes"})
    assert pgm.JunctionTree(model).query()["profit"].mean == approx([20])
    assert best_policy(model).expected_utility == approx(20)
