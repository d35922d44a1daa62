"""Files that other tools saved, and the edge cases, give their known answers or refusals."""

import json
import math

import numpy as np
import pytest

import pgm
from formats_support import quietly


def cases(folder):
    listed = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    return listed["cases"] if isinstance(listed, dict) else listed


def answered(folder, case):
    model = quietly(pgm.read, folder / case["file"])
    evidence = case["evidence"]
    if "evidence_file" in case:
        evidence = pgm.formats.read_evidence(folder / case["evidence_file"], model)
        assert evidence == case["evidence"]
    return pgm.JunctionTree(model).query(evidence)


def check(posterior, expected, tolerance):
    for name, marginal in expected.get("marginals", {}).items():
        assert np.asarray(posterior[name]) == pytest.approx(list(marginal.values()), abs=tolerance)
    for name, moments in expected.get("moments", {}).items():
        assert np.ravel(posterior[name].mean) == pytest.approx([moments["mean"]], abs=tolerance)
        assert np.ravel(posterior[name].sd) == pytest.approx([moments["sd"]], abs=tolerance)
    if "log_evidence" in expected:
        assert posterior.log_evidence == pytest.approx(expected["log_evidence"], abs=tolerance)


@pytest.mark.parametrize("collection", ["edge-cases", "tool-files"])
def test_every_case(reference_data, collection):
    folder = reference_data / collection
    for case in cases(folder):
        if "error" in case:
            with pytest.raises(pgm.PgmError) as refusal:
                answered(folder, case)
            message = str(refusal.value).replace(str(folder / case["file"]), "")
            assert all(word in message for word in case["error"]["mentions"]), case["name"]
        else:
            check(answered(folder, case), case, case["tolerance"])


def test_the_waste_incinerator_has_its_published_moments(reference_data):
    folder = reference_data / "tool-files"
    (case,) = [case for case in cases(folder) if case["name"] == "hugin_waste_incinerator"]
    published = case["published"]
    for figures in (published["prior"], published["with_evidence"]):
        posterior = answered(folder, case | {"evidence": figures.get("evidence", {})})
        check(posterior, figures, published["tolerance"])


def test_noisy_max_equals_the_table_that_genie_made_of_it(reference_data):
    noisy, listed = (
        pgm.read(reference_data / "tool-files" / f"genie_cancer_noisyor{suffix}.xdsl")
        for suffix in ("", "_as_cpt")
    )
    assert any(isinstance(factor.family, pgm.NoisyMax) for factor in noisy.graph.factors)
    for ours, theirs in zip(noisy.tables(), listed.tables(), strict=True):
        np.testing.assert_allclose(ours.values, theirs.values, rtol=0, atol=1e-15)


def test_the_example_is_bnlearns_asia(reference_data):
    ours, theirs = pgm.read("asia"), pgm.read(reference_data / "networks" / "asia.bif.gz")
    assert list(ours.variables) == list(theirs.variables)
    assert pgm.verify.equivalent(ours, theirs, tol=1e-15)


def test_official_results_are_read(reference_data):
    stem = reference_data / "uai" / "CSP_11.uai"
    model = pgm.read(stem)
    task, log_z = pgm.formats.read_result(f"{stem}.PR", model)
    assert (task, log_z) == ("PR", pytest.approx(13.563 * math.log(10)))
    assert list(pgm.formats.read_result(f"{stem}.MAR", model)[1]["1"]) == [0.105636, 0.894364]
