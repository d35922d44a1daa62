"""The bnlearn networks, against answers from an independent bucket elimination."""

import json

import numpy as np
import pytest

import pgm

NETWORKS = """alarm andes asia barley cancer child diabetes earthquake hailfinder hepar2 insurance
link mildew munin munin1 munin2 munin3 munin4 pathfinder pigs sachs survey water win95pts"""


@pytest.mark.parametrize("name", NETWORKS.split())
def test_marginals_evidence_and_best_explanation(name, reference_data):
    folder = reference_data / "networks"
    cases = json.loads((folder / "cases.json").read_text())
    cases = [case for case in cases if case["file"] == f"{name}.bif.gz"]
    engine = pgm.JunctionTree(pgm.read(folder / f"{name}.bif.gz"), max_memory="8GiB")
    assert cases
    for case in cases:
        posterior = engine.query(case["evidence"])
        assert posterior.log_evidence == pytest.approx(case["log_evidence"], abs=1e-9)
        for variable, expected in case["marginals"].items():
            assert posterior[variable].to_dict() == pytest.approx(expected, abs=1e-9)
        if case.get("mpe_log_probability") is not None:
            best = engine.most_probable(case["evidence"])
            assert best.log_probability == pytest.approx(case["mpe_log_probability"], abs=1e-9)
            assert best.assignment.items() >= case["evidence"].items()
            attained = engine.log_likelihoods([best.assignment])
            np.testing.assert_allclose(attained, best.log_probability, rtol=0, atol=1e-9)
