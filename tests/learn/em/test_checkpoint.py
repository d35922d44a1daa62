"""A checkpoint resumes its own fit, and no other."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pgm
import pgm_models

Y = np.sin(np.arange(200.0) ** 2) + np.repeat([0, 3], 100)
E_STEPS = {
    "exact": lambda: None,
    "mean_field": pgm.MeanField.e_step,
    "gibbs": lambda: pgm.Gibbs.e_step(rng=0),
}


def run(path, kind, graph, frame, max_iter=2, **options):
    e_step = E_STEPS[kind]()
    return pgm.em(
        graph, frame, checkpoint=path, e_step=e_step, max_iter=max_iter, tol=0, rng=0, **options
    )


def chain(prior=None):
    z, y = pgm.Discrete("z", 2), pgm.Real("y")
    transition = pgm.conditional(z, pgm.Table(pgm.Parameter(prior=prior)), switch=[z.prev])
    emission = pgm.conditional(y, pgm.LinearGaussian(), switch=[z])
    return pgm.Graph([transition, emission], initial=[pgm.conditional(z, pgm.Table())])


@pytest.mark.parametrize("kind", E_STEPS)
def test_any_change_is_refused_and_the_file_left_alone(tmp_path, kind):
    path, same = tmp_path / "fit.npz", {"graph": chain(), "frame": {"y": Y}, "lengths": [100, 100]}
    first, saved = run(path, kind, **same), path.read_bytes()
    swapped = Y.copy()
    swapped[[5, 105]] = Y[[105, 5]]
    changes = [
        {"frame": {"y": Y + 1e-9 * (np.arange(200) == 7)}},
        {"frame": {"y": swapped}},
        {"lengths": [99, 101]},
        {"weights": [1, 1.001]},
        {"graph": chain(pgm.Dirichlet(1.001))},
    ]
    for change in changes:
        with pytest.raises(pgm.DataError, match="other data"):
            run(path, kind, **same | change)
        assert path.read_bytes() == saved
    resumed = run(path, kind, **same | {"graph": chain(), "max_iter": 4})
    assert resumed.n_iter == 4
    assert (resumed.history[:2] == first.history[:2]).all()


def test_order_and_chunks_do_not_matter(tmp_path):
    path, graph = tmp_path / "fit.npz", pgm_models.gaussian_mixture(2, 1)
    first = run(path, "exact", graph, {"y": Y})
    resumed = run(path, "exact", graph, lambda: [{"y": Y[70:]}, {"y": Y[:70]}], max_iter=3)
    assert (resumed.history[:2] == first.history[:2]).all()


@pytest.mark.parametrize("kind", E_STEPS)
def test_a_file_with_no_fingerprint_resumes(tmp_path, kind):
    """The first release wrote these, after three updates."""
    path = shutil.copy(Path(__file__).parents[1] / "saved" / f"{kind}.npz", tmp_path)
    with np.load(path) as archive:
        assert "fingerprint" not in archive
        history = archive["0/history"]
    graph = pgm_models.gaussian_mixture(2, 1)
    with pytest.raises(pgm.DataError, match="other data"):
        run(path, kind, graph, {"y": Y + 2})
    resumed = run(path, kind, graph, {"y": Y}, max_iter=5)
    assert resumed.n_iter == 5
    assert (resumed.history[:3] == history[:3]).all()


def conditioned(name):
    """Graphs whose objective the first release normalized otherwise."""
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
    if name == "field":
        return pgm.Graph([pgm.potential([b], pgm.LogLinear(), inputs=[a])])
    step = pgm.conditional(a, pgm.Table(), switch=[a.prev])
    emission = pgm.conditional(b, pgm.Table(), switch=[a])
    return pgm.Graph([step, emission], initial=[pgm.diffuse(a)])


BITS = {"a": [None, 0, 0, 1, 1, 1, 0, 1, 1, 1], "b": [0, 0, 1, 1, 1, 0, 0, 1, 1, 1]}


@pytest.mark.parametrize("name", ["field", "diffuse"])
def test_a_file_with_another_normalizer_resumes(tmp_path, name):
    path = shutil.copy(Path(__file__).parents[1] / "saved" / f"{name}.npz", tmp_path)
    resumed = run(path, "exact", conditioned(name), BITS, max_iter=3)
    assert resumed.n_iter == 3
    assert (np.diff(resumed.history) > -1e-9).all()
    assert resumed.history[-1] == pytest.approx(resumed.log_likelihood)
