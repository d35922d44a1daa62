import runpy
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm
from pgm_models import strategies


@pytest.mark.parametrize("name", strategies.__all__)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_the_engine_matches_enumeration_on_each_template(name, data):
    model = data.draw(getattr(strategies, name)())
    frame = data.draw(pgm.strategies.data_with_gaps(model, max_rows=3))
    reference = pgm.verify.Enumeration(model)
    ask = reference.query_sequence if model.graph.is_slice else reference.query_cases
    found = pgm.JunctionTree(model).log_evidences(frame)
    np.testing.assert_allclose(found, ask(frame).log_evidences, rtol=1e-9, atol=1e-9)


def test_without_hypothesis_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'pgm-engine\[test\]'"):
        runpy.run_path(strategies.__file__)
