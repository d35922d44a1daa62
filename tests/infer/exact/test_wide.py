"""UAI 2014 instances against the official answers. `benchmarks/wide.py` runs all of them."""

import numpy as np
import pytest

import pgm

INSTANCES = """Alchemy_11 CSP_13 DBN_11 Grids_11 Grids_13 ObjectDetection_11 Pedigree_11 Pedigree_13
Promedus_11 Promedus_13 Promedus_15 Promedus_21 Promedus_27 Promedus_29 Promedus_31 Promedus_33
Promedus_35 Promedus_37 Segmentation_11 Segmentation_13 Segmentation_15 linkage_21"""


def assert_official(path, **options):
    model = pgm.read(path)
    evidence = pgm.formats.read_evidence(f"{path}.evid", model)
    posterior = pgm.JunctionTree(model, **options).query(evidence)
    log_z = pgm.formats.read_result(f"{path}.PR", model)[1]
    assert posterior.log_evidence == pytest.approx(log_z, rel=1e-5)
    for name, expected in pgm.formats.read_result(f"{path}.MAR", model)[1].items():
        np.testing.assert_allclose(posterior[name], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", INSTANCES.split())
def test_official_answers(name, reference_data):
    assert_official(reference_data / "uai" / f"{name}.uai", max_memory="8GiB")


@pytest.mark.parametrize("name", ["Grids_11", "Segmentation_11"])
def test_official_answers_within_a_small_budget(name, reference_data):
    assert_official(reference_data / "uai" / f"{name}.uai", max_memory="4MB", n_jobs=2)


def test_a_hopeless_instance_is_refused(reference_data):
    engine = pgm.JunctionTree(pgm.read(reference_data / "edge-cases" / "uai_too_wide.uai"))
    with pytest.raises(pgm.BudgetError, match=r"table entries.*memory.*estimated time"):
        engine.query()
