import numpy as np
import pytest

import pgm
from approximate_support import copies, random_machine, wide_net
from pgm.verify import Enumeration


@pytest.mark.parametrize(
    ("model", "evidence"),
    [
        (random_machine(10, np.random.default_rng(0), scale=1), {}),
        (wide_net("logistic", np.random.default_rng(0)), {"v": [1, 0, 1]}),
        (copies(5), {}),
    ],
)
def test_annealing_estimates_log_z_within_its_error(model, evidence):
    exact = Enumeration(model).log_evidence(evidence)
    found = [
        pgm.AnnealedImportance(model, 32, 200, seed).log_evidence(evidence) for seed in range(20)
    ]
    scores = np.array([(estimate.value - exact) / estimate.error for estimate in found])
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.7
