import numpy as np
import pytest
from scipy.stats import entropy

import pgm
from pgm.queries import conflict, mutual_information
from queries_support import joint, random_evidence, random_model


@pytest.mark.parametrize("seed", range(20))
def test_a_conflict_is_impossible_and_minimal(seed):
    model = random_model(seed, zeros=0.4)
    table = joint(model)
    states = np.argwhere(table == 0)[np.random.default_rng(seed).integers((table == 0).sum())]
    evidence = dict(zip(model.variables.names, map(str, states), strict=True))
    found = conflict(model, evidence)
    assert found.items() <= evidence.items()
    assert not joint(model, found).any()
    for name in found:
        assert joint(model, {other: found[other] for other in found if other != name}).any()


def test_a_conflict_names_members_of_a_plate():
    chain = pgm.Plate(pgm.Discrete("x", ["off", "on"]), 4)
    model = pgm.Model(pgm.Graph([pgm.potential([chain[:-1], chain[1:]], np.eye(2), shared=True)]))
    assert conflict(model, {"x": ["on", None, "off", "off"]}) == {"x[0]": "on", "x[2]": "off"}


def test_soft_findings_can_conflict_and_possible_ones_are_refused():
    model = pgm.read("asia")
    evidence = {"smoke": "yes", "lung": [0.5, 0], "either": "no"}
    assert conflict(model, evidence) == {"lung": [0.5, 0], "either": "no"}
    with pytest.raises(pgm.DataError, match="is possible"):
        conflict(model, {"smoke": "yes"})


@pytest.mark.parametrize("seed", range(20))
def test_mutual_information_equals_a_sum_of_entropies(seed):
    model = random_model(seed)
    evidence = random_evidence(model, seed)
    table = joint(model, evidence)
    found = mutual_information(model, "v0", evidence)
    expected = {}
    for number in range(1, 6):
        if not isinstance(evidence.get(f"v{number}"), str):
            pair = np.einsum(table, range(6), [0, number])
            apart = entropy(pair.sum(axis=0)) + entropy(pair.sum(axis=1))
            expected[f"v{number}"] = apart - entropy(pair.ravel())
    assert dict(found) == pytest.approx(expected, abs=1e-12)
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert found.entropy == pytest.approx(entropy(np.einsum(table, range(6), [0])), abs=1e-12)
    assert "nats" in str(found)


def test_an_observed_target_is_refused():
    with pytest.raises(pgm.DataError, match="is observed"):
        mutual_information(pgm.read("asia"), "lung", {"lung": "yes"})
