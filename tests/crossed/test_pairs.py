"""Crossings of two of the grid's rows."""

import numpy as np
import pytest

import pgm
import pgm_models
from crossed import worlds
from crossed.cells import same


def test_impute_with_a_sparse_input():
    engine, frame = pgm.JunctionTree(worlds.SPARSE.model()), worlds.SPARSE.frame
    dense = engine.impute(frame | {"u": frame["u"].toarray()})
    assert list(engine.impute(frame)["z"]) == list(dense["z"])


def test_a_reader_is_shown_under_its_own_family():
    assert "FromData" not in str(worlds.INPUTS.graph())


def test_bic_refuses_weights_that_it_cannot_use():
    y = np.random.default_rng(0).normal(size=12).cumsum()
    with pytest.raises(pgm.PgmError, match="weight"):
        pgm_models.StructuralTimeSeries("level").fit(y).bic(y, sample_weight=np.ones(12))


def test_a_deterministic_plate():
    ys, copies = (pgm.Plate(worlds.answer(name), 2) for name in ("y", "copy"))
    factors = [worlds.CLASSES.graph(plate=True), pgm.deterministic(copies, lambda y: y, [ys])]
    posterior = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))).query()
    same(posterior["copy"], posterior["y"])
