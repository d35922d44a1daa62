import numpy as np
import pytest
from statsmodels.datasets import co2

from pgm.learn.starts.clustering import principal_components
from pgm.learn.starts.subspace import predictive_states
from pgm_models import LinearDynamicalSystem


@pytest.mark.parametrize("length", [600, 60])
def test_a_faint_rotation_is_found_beside_loud_noise(length):
    rng, steps = np.random.default_rng(0), np.arange(600) % length
    angles = 0.4 * steps + rng.uniform(0, 6, 600 // length).repeat(length)
    state = np.column_stack([np.cos(angles), np.sin(angles)])
    seen = rng.normal(size=(600, 2)) * [0.2, 5] + state * [1, 0]
    scores = principal_components(predictive_states(seen, steps, 2, 1, rng), 2, rng)
    assert np.linalg.lstsq(scores, state)[1].sum() < 0.15 * (state**2).sum()


@pytest.mark.filterwarnings("ignore::pgm.PgmWarning")
def test_a_default_system_finds_the_season_of_co2():
    months = co2.load_pandas().data.resample("MS").mean().to_numpy()[:240]
    fitted = LinearDynamicalSystem(3, tol=1e-3, random_state=0).fit(months)
    period = 2 * np.pi / np.angle(np.linalg.eigvals(fitted.transition_)).max()
    assert period == pytest.approx(12, abs=0.05)
    # From principal components, every start ends near -229.
    assert fitted.history_[-1] > -198
