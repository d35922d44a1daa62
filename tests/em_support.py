"""What the tests of EM and of its templates share."""

import json

import numpy as np
import pandas as pd


def reference(folder, name):
    """A reference fit's values, tolerances and data."""
    entries = json.loads((folder / "datasets" / "references.json").read_text(encoding="utf-8"))
    entry = next(entry for entry in entries if entry["name"] == name)
    return entry["values"], entry["tolerance"], pd.read_csv(folder / "datasets" / entry["data"])


def assert_matches(found, expected, tolerance):
    absolute, relative = tolerance.get("parameters_abs", 0), tolerance.get("parameters_rel", 0)
    np.testing.assert_allclose(np.squeeze(found), expected, atol=absolute, rtol=relative)


def assert_rises(history):
    assert np.diff(history).min() >= -1e-9 * max(np.abs(history[1:]).max(), 1)


def blobs(rows=300, seed=0):
    """Three overlapping clusters in the plane."""
    rng = np.random.default_rng(seed)
    centres = np.array([[0.0, 0.0], [4.0, 1.0], [1.0, 5.0]])
    return centres[rng.integers(3, size=rows)] + rng.normal(size=(rows, 2)) @ [[1, 0.3], [0, 0.8]]


def regimes(steps=300, seed=0):
    """A sticky chain of two states, and a noisy reading of it in two columns."""
    rng = np.random.default_rng(seed)
    states = np.cumsum(rng.random(steps) < 0.1) % 2
    return states, states[:, None] * [3.0, -2.0] + rng.normal(size=(steps, 2))


def with_gaps(values, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(np.shape(values)) < share, np.nan, values)
