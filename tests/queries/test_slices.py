"""Queries on a slice answer as they do on the unrolled graph, and as enumeration does."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import pgm
from pgm import queries

STEPS = 4


def chain(seed, zeros=False):
    rng = np.random.default_rng(seed)
    kind = pgm.Discrete("kind", 2, constant=True)
    z, w, y = pgm.Discrete("z", 3), pgm.Discrete("w", 2), pgm.Discrete("y", 2)

    def table(*shape):
        rows = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        if zeros and len(shape) == 3:
            rows[0, 0] = np.eye(shape[-1])[0]
        return pgm.Table(rows)

    factors = [
        pgm.conditional(z, table(2, 3, 3), switch=[kind, z.prev]),
        pgm.conditional(w, table(3, 2), switch=[z]),
        pgm.conditional(y, table(3, 2, 2), switch=[z, w]),
    ]
    initial = [pgm.conditional(z, table(3)), pgm.conditional(kind, table(2))]
    seen = [str(rng.integers(2)) if step != 2 else None for step in range(STEPS)]
    evidence = {f"y[{step}]": state for step, state in enumerate(seen) if state}
    return pgm.Model(pgm.Graph(factors, initial=initial)), {"y": seen}, evidence


@pytest.mark.parametrize("seed", range(3))
def test_best_paths(seed):
    model, frame, evidence = chain(seed, zeros=seed == 1)
    found = queries.k_most_probable(model, 6, frame)
    expected = queries.k_most_probable(model.unroll(STEPS), 6, evidence)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.log_probability == pytest.approx(theirs.log_probability, abs=1e-10)
        assert list(ours.assignment["z"]) == [theirs.assignment[f"z[{t}]"] for t in range(STEPS)]


@pytest.mark.parametrize("name", ["z", "w"])
@pytest.mark.parametrize("seed", range(2))
def test_marginal_map_is_the_best_of_all_paths(seed, name):
    model, frame, _ = chain(seed)
    engine, states = pgm.JunctionTree(model), model.variables[name].states
    paths = list(itertools.product(states, repeat=STEPS))
    every = {name: np.ravel(paths), "y": frame["y"] * len(paths)}
    logs = engine.log_likelihoods(every, lengths=[STEPS] * len(paths))
    found = queries.marginal_map(engine, name, frame)
    assert tuple(found.assignment[name]) == paths[logs.argmax()]
    assert found.log_probability == pytest.approx(logs.max(), abs=1e-10)


@pytest.mark.parametrize("target", ["z[1]", "kind"])
def test_mutual_information(target):
    model, frame, evidence = chain(0)
    found = queries.mutual_information(model, target, frame)
    expected = queries.mutual_information(model.unroll(STEPS), target, evidence)
    assert dict(found) == pytest.approx(dict(expected), abs=1e-12)


@pytest.mark.parametrize("zeros", [False, True])
def test_sensitivity(zeros):
    model, frame, evidence = chain(1, zeros)
    found = queries.sensitivity(model, "z[-1]", "1", frame)
    expected = queries.sensitivity(model.unroll(STEPS), "z[3]", "1", evidence)
    assert found.target == "z[3]"
    for key, slopes in expected.derivatives.items():
        np.testing.assert_allclose(found.derivatives[key], slopes, atol=1e-10, err_msg=key)


def test_conflict_names_the_steps():
    z = pgm.Discrete("z", ["well", "dead"])
    step = pgm.conditional(z, pgm.Table([[0.9, 0.1], [0, 1]]), switch=[z.prev])
    model = pgm.Model(pgm.Graph([step], initial=[pgm.conditional(z, pgm.Table([1, 0]))]))
    frame = {"z": ["well", None, "dead", None, "dead", "well"]}
    assert queries.conflict(model, frame) == {"z[2]": "dead", "z[5]": "well"}


def test_a_target_needs_its_step():
    model, frame, _ = chain(0)
    for target in ("z", "z[4]"):
        with pytest.raises(pgm.DataError, match="Name its step"):
            queries.mutual_information(model, target, frame)


def test_a_path_keeps_the_dates_of_its_frame():
    frame = pd.DataFrame({"y": [0, 1, 1, 0]}, index=pd.date_range("2020-01-01", periods=STEPS))
    model = chain(0)[0]
    best = pgm.JunctionTree(model).most_probable_sequence(frame).to_pandas()
    first = pickle.loads(pickle.dumps(queries.k_most_probable(model, 2, frame)[0]))
    pd.testing.assert_frame_equal(first.to_pandas(), best, check_like=True)
    assert queries.marginal_map(model, "z", frame).to_pandas().index.equals(frame.index)
