"""The evidence chooses a network's size and decay, and error bars widen away from the data."""

import matplotlib.pyplot as plt
import numpy as np

import pgm
import pgm_models

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, 40)
y = np.sin(2 * x) + rng.normal(0, 0.1, 40)
networks = {
    units: pgm_models.MLPRegressor((units,), alpha="evidence", random_state=0).fit(x[:, None], y)
    for units in (1, 4)
}
probabilities = pgm.learn.model_probabilities([each.posterior_ for each in networks.values()])
print("log evidence:", {units: round(each.log_evidence_, 1) for units, each in networks.items()})
assert probabilities[1] > 0.99  # One unit cannot bend twice. No rows were held out to learn that.

grid = np.linspace(-3.5, 3.5, 141)
prediction = networks[4].posterior_.predict(grid[:, None])
mean, error, sd = prediction.mean.ravel(), prediction.error.ravel(), prediction.sd.ravel()
inside = np.abs(grid) < 1.8
assert min(error[0], error[-1]) > 3 * error[inside].mean()
assert (np.abs(mean - np.sin(2 * grid)) < 2 * sd)[inside].all()

figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
pgm.draw.predictive_bands(grid, mean, sd, data=(x, y), ax=ax)
ax.set(xlabel="x", ylabel="y")
figure.savefig("error-bars.svg")
