import itertools

import numpy as np
import pytest

import pgm
from pgm.infer.exact import search
from pgm.queries import k_most_probable, marginal_map
from queries_support import hybrid_model, joint, random_evidence, random_model


def states(explanation, names):
    return tuple(int(explanation.assignment[name]) for name in names)


@pytest.fixture(params=[None, 1, 40], ids=["sums first", "loose bounds", "tight bounds"])
def method(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(search, "_BOUND_ENTRIES", request.param)
        monkeypatch.setattr(search, "_DIRECT_ENTRIES", 0)
        monkeypatch.setattr(search, "_DIRECT_RATIO", 0)


@pytest.mark.parametrize("seed", range(30))
def test_all_explanations_come_once_and_in_order(seed):
    model = random_model(seed)
    evidence = random_evidence(model, seed)
    table = joint(model, evidence)
    found = k_most_probable(model, table.size + 1, evidence)
    places = [states(explanation, model.variables.names) for explanation in found]
    assert len(set(places)) == len(places) == np.count_nonzero(table)
    logs = [explanation.log_probability for explanation in found]
    assert logs == sorted(logs, reverse=True)
    np.testing.assert_allclose(logs, np.log([table[at] for at in places]), rtol=0, atol=1e-12)
    assert k_most_probable(model, 3, evidence) == found[:3]


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("seed", range(30))
def test_marginal_map_equals_enumeration(seed):
    model = random_model(seed, count=8)
    evidence = random_evidence(model, seed)
    asked = np.random.default_rng(seed).permutation(8)[: 1 + seed % 6].tolist()
    names = [f"v{number}" for number in asked]
    table = np.einsum(joint(model, evidence), range(8), asked)
    best = marginal_map(model, names, evidence)
    assert list(best.assignment) == names
    assert best.log_probability == pytest.approx(np.log(table.max()), abs=1e-12)
    assert table[states(best, names)] == pytest.approx(table.max(), rel=1e-12)


def test_a_hub_is_searched_where_summing_first_is_impossible():
    rng = np.random.default_rng(0)
    hub, leaves = pgm.Discrete("hub", 3), pgm.Plate(pgm.Discrete("leaf", 2), 60)
    prior, tables = rng.dirichlet(np.ones(3)), rng.dirichlet([1, 1], (60, 3))
    factors = [
        pgm.conditional(hub, pgm.Table(prior)),
        pgm.conditional(leaves, pgm.Table(tables), switch=[hub]),
    ]
    model = pgm.Model(pgm.Graph(factors))
    best = marginal_map(model, leaves)
    # The hub's states disagree so widely that the best leaves are those of one of them.
    candidates = [tables[np.arange(60), :, own].prod(axis=0) @ prior for own in tables.argmax(2).T]
    assert best.log_probability == pytest.approx(np.log(max(candidates)), abs=1e-9)
    with pytest.raises(pgm.BudgetError, match="max_time"):
        marginal_map(pgm.JunctionTree(model, max_time=1e-4), leaves)


def test_both_methods_agree_on_alarm(reference_data, monkeypatch):
    engine = pgm.JunctionTree(pgm.read(reference_data / "networks" / "alarm.bif.gz"))
    evidence = {"BP": "LOW", "SAO2": "LOW", "HRBP": "HIGH"}
    names = [name for name in engine.model.variables.names if name not in evidence][::2]
    direct = marginal_map(engine, names, evidence)
    monkeypatch.setattr(search, "_DIRECT_ENTRIES", 0)
    monkeypatch.setattr(search, "_DIRECT_RATIO", 0)
    assert marginal_map(engine, names, evidence).assignment == direct.assignment
    assert direct.log_probability == pytest.approx(
        engine.log_evidence(evidence | direct.assignment)
    )


@pytest.mark.parametrize("evidence", [{"y": 0.7}, {"y": 2.0, "x": -0.3, "c": [0.2, 0.7]}, {}])
def test_real_variables_are_integrated_out(evidence):
    model = hybrid_model()
    posterior = pgm.verify.Enumeration(model).query(evidence)
    logs = np.log(posterior["a", "b", "c"]) + posterior.log_evidence
    found = k_most_probable(model, 12, evidence)
    listed = [states(e, "abc") for e in found]
    assert sorted(listed) == list(np.ndindex(2, 3, 2))
    np.testing.assert_allclose([e.log_probability for e in found], [logs[s] for s in listed])
    np.testing.assert_allclose([e.log_probability for e in found], np.sort(logs, None)[::-1])
    assert found[0].assignment.get("y") == evidence.get("y")
    best = marginal_map(model, ["a", "c"], evidence)
    assert best.log_probability == pytest.approx(np.log(np.exp(logs).sum(axis=1).max()))


def test_explanations_far_below_the_smallest_float_keep_their_order():
    chain = pgm.Plate(pgm.Discrete("x", 2), 3)
    model = pgm.Model(pgm.Graph([pgm.potential([chain], [1, 1e-300], shared=True)]))
    logs = [explanation.log_probability for explanation in k_most_probable(model, 8)]
    np.testing.assert_allclose(logs, np.log(1e-300) * np.array([0, 1, 1, 1, 2, 2, 2, 3]))


@pytest.mark.usefixtures("method")
def test_impossible_evidence_is_refused():
    model, evidence = pgm.read("asia"), {"tub": "yes", "either": "no"}
    with pytest.raises(pgm.ImpossibleEvidenceError):
        k_most_probable(model, 2, evidence)
    with pytest.raises(pgm.ImpossibleEvidenceError):
        marginal_map(model, "smoke", evidence)


def test_a_wide_graph_is_refused_before_any_table_is_made():
    variables = [pgm.Discrete(f"v{number}", 8) for number in range(15)]
    factors = [pgm.potential(pair, 1 + np.eye(8)) for pair in itertools.combinations(variables, 2)]
    with pytest.raises(pgm.BudgetError, match="entries"):
        k_most_probable(pgm.Model(pgm.Graph(factors)), 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: k_most_probable(model, 0), "from 1 up"),
        (lambda model: k_most_probable(model.graph, 1), "not a Graph"),
        (lambda model: marginal_map(model, []), "at least one"),
        (lambda model: marginal_map(model, "x"), "not discrete"),
        (lambda model: marginal_map(model, ["a", "z"]), "no variable 'z'"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(pgm.PgmError, match=message):
        call(hybrid_model())
