"""Grouped tables, against the dense covariance of their rows."""

import numpy as np
from hypothesis import given

import pgm
from pgm.strategies import grouped_tables


@given(grouped_tables())
def test_the_posterior_of_every_effect(drawn):
    model, table = drawn
    values, y = model.parameters, table["y"]
    seen, weights = ~np.isnan(y), values["y.weights"].ravel()
    means = [values[f"u{at}.mean"].item() for at in range(len(weights))]
    effects = [
        values[f"u{at}.covariance"].item() * np.equal.outer(*[np.array(table[f"g{at}"])] * 2)
        for at in range(len(weights))
    ]
    joint = np.tensordot(weights**2, effects, 1) + values["y.covariance"].item() * np.eye(len(y))
    inverse, residuals = np.linalg.inv(joint[np.ix_(seen, seen)]), y[seen] - weights @ means
    found = pgm.JunctionTree(model).query_cases(table)
    expected = np.linalg.slogdet(inverse / (2 * np.pi))[1] - residuals @ inverse @ residuals
    np.testing.assert_allclose(found.log_evidence, expected / 2, atol=1e-9)
    for at, (weight, mean, own) in enumerate(zip(weights, means, effects, strict=True)):
        cross, belief = weight * own[:, seen], found[f"u{at}"]
        np.testing.assert_allclose(belief.mean[:, 0], mean + cross @ inverse @ residuals, atol=1e-9)
        variances = np.diag(own - cross @ inverse @ cross.T)
        np.testing.assert_allclose(belief.variance[:, 0], variances, atol=1e-9)
