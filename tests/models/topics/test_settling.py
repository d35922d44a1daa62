"""Each new document stops at the same update as in scikit-learn, whatever the others do."""

import numpy as np
import pytest
from sklearn import decomposition

import pgm_models
from pgm_models.topics import estimators


@pytest.mark.parametrize("updates", [1, 2, 9, 100])
def test_documents_stop_where_scikit_learns_do(updates, monkeypatch):
    monkeypatch.setattr(estimators, "_SETTLED_COUNTS", 1)
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.dirichlet([0.3] * 3, 12) @ rng.gamma(0.5, 4, (3, 15)))
    counts[4] = 0
    options = {"max_iter": 1, "mean_change_tol": 0.03, "max_doc_update_iter": updates}
    ours = pgm_models.LatentDirichletAllocation(3, random_state=0, **options).fit(counts)
    peer = decomposition.LatentDirichletAllocation(3, random_state=0, **options).fit(counts)
    peer.exp_dirichlet_component_ = ours.exp_dirichlet_component_
    assert ours.transform(counts) == pytest.approx(peer.transform(counts), abs=1e-6)
