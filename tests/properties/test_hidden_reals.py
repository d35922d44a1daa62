"""Nodes, importance draws and particles share little, so they check each other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm
from pgm.strategies import nonlinear_models


@settings(max_examples=8)
@given(nonlinear_models() | nonlinear_models(slices=True, max_dim=1), st.integers(0, 99))
def test_the_three_agree_on_data_with_gaps(model, seed):
    rng, is_slice = np.random.default_rng(seed), model.graph.is_slice
    drawn = pgm.sample(model, rng=rng, **{"steps" if is_slice else "n": 4})
    data = {
        name: np.where(rng.random(4) < 0.3, None, own)
        for name, own in drawn.items()
        if name[0] == "y"
    }
    question = "query_sequence" if is_slice else "query_cases"
    nodes = getattr(pgm.Quadrature(model), question)(data)
    for kind in [pgm.ParticleFilter] + [pgm.GaussianApproximation] * ("z" not in model.variables):
        found = getattr(kind(model, 4000, rng=seed), question)(data)
        assert found.log_evidence == pytest.approx(nodes.log_evidence, abs=0.15)
        for name, belief in nodes.items():
            scale = belief.sd + 1e-9 if isinstance(belief, pgm.RealMarginal) else 0.3
            assert (abs(np.asarray(found[name]) - np.asarray(belief)) < 0.2 * scale).all()
