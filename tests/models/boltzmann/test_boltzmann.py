import numpy as np
import pytest

import pgm
import pgm_models
from approximate_support import total_log_probability
from pgm.verify import Enumeration

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


def test_a_machine_scores_as_its_model_does():
    bits = np.random.default_rng(5).integers(2, size=(40, 3))
    machine = pgm_models.BoltzmannMachine(2, max_iter=5, random_state=0).fit(bits)
    rebuilt = pgm.Model(pgm_models.boltzmann_machine(machine.weights_, machine.biases_))
    frame = {f"s[{unit}]": bits[:, unit] for unit in range(3)}
    assert machine.log_likelihood(bits) == pytest.approx(total_log_probability(rebuilt, frame))


def test_hopfield_recall_is_the_classic_update():
    rng = np.random.default_rng(6)
    patterns = rng.choice([-1, 1], size=(5, 61))
    memory = pgm_models.Hopfield().fit(patterns)
    noisy = patterns * np.where(rng.random(patterns.shape) < 0.1, -1, 1)
    np.testing.assert_array_equal(memory.recall(noisy), patterns)
    cue = rng.choice([-1, 1], size=61)
    state = cue.copy()
    for unit in list(range(61)) * 30:
        state[unit] = np.sign(np.round(memory.weights_[unit] @ state, 9)) or state[unit]
    np.testing.assert_array_equal(memory.recall(cue), state)
    assert memory.energy([state]) == pytest.approx(-state @ memory.weights_ @ state / 2)


def test_a_potts_grid_of_two_states_is_an_ising_grid():
    potts = pgm.Model(pgm_models.potts_grid((3, 3), 2, 0.8, [0, 0.4], periodic=True))
    ising = pgm.Model(pgm_models.ising_grid(3, 0.8, 0.4, periodic=True, temperature=2))
    np.testing.assert_allclose(Enumeration(potts).query({})["s"], Enumeration(ising).query({})["s"])


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({"weights": [[0, 1], [2, 0]]}, "symmetric"),
        ({"weights": [[1, 0], [0, 0]]}, "diagonal"),
        ({"weights": 2, "temperature": -1}, "temperature"),
        ({"weights": 2, "links": [(0, 2)]}, "links"),
        ({"weights": 2, "coding": "ternary"}, "coding"),
    ],
)
def test_bad_machines_are_refused(options, mention):
    with pytest.raises(pgm.ModelError, match=mention):
        pgm_models.boltzmann_machine(**options)
