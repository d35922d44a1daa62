"""A yes-or-no outcome may be coded by any two numbers."""

import numpy as np
from pytest import approx

import pgm_models


def test_one_and_two_fit_as_zero_and_one():
    groups, y = np.arange(4).repeat(5), np.array([*"00001", *"01111", *"00000", *"11110"], float)
    y[2] = np.nan
    model = pgm_models.MixedModel(family="bernoulli", tol=1e-3)
    chances = model.fit(None, y, groups).predict(None, groups)
    assert model.fit(None, y + 1, groups).classes_.tolist() == [1, 2]
    assert model.predict(None, groups) == approx(chances)
