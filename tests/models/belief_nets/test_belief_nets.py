import numpy as np
import pytest

import pgm
import pgm_models
from pgm.verify import check_family

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


def test_noisy_or_is_a_sound_family():
    check_family(pgm.NoisyOr(), pgm.Discrete("y", 2), [pgm.Discrete("a", 2), pgm.Discrete("b", 3)])


@pytest.mark.parametrize(
    "estimator",
    [
        pgm_models.RestrictedBoltzmannMachine(6, max_iter=10, random_state=0),
        pgm_models.SigmoidBeliefNet((2, 8), max_iter=35, random_state=0),
        pgm_models.SigmoidBeliefNet((7,), method="mean-field", max_iter=3, random_state=0),
        pgm_models.SigmoidBeliefNet((7,), method="gibbs", max_iter=4, random_state=0),
    ],
    ids=["machine", "wake-sleep", "mean-field", "gibbs"],
)
def test_held_out_digits_beat_independent_pixels(reference_data, estimator):
    table = np.loadtxt(reference_data / "datasets" / "digits.csv", delimiter=",", skiprows=1)
    bits = (table[:, :64] >= 8).astype(int)
    train, test = bits[0:1200:3], bits[1:600:3]
    on = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    assert estimator.fit(train).score(test) > np.log(np.where(test, on, 1 - on)).sum(1).mean() + 1.5
    assert estimator.sample(3).shape == (3, 64)
    assert len(estimator.transform(test[:5])) == 5
