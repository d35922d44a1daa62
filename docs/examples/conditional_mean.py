"""Least squares drives an MLP to the conditional mean, and leaves the noise as residual error."""

import matplotlib.pyplot as plt
import numpy as np

import pgm_models


def conditional_mean(x):
    return np.sin(2 * x) + x / 2


# The noise is uniform: the result does not need it to be Gaussian.
rng = np.random.default_rng(0)
x = rng.uniform(-3, 3, 200)
y = conditional_mean(x) + rng.uniform(-0.5, 0.5, 200)
noise_variance = 1 / 12

network = pgm_models.MLPRegressor((7,), alpha=0.01, random_state=0).fit(x[:, None], y)
grid = np.linspace(-3, 3, 200)
output = network.predict(grid[:, None])
from_mean = np.mean((output - conditional_mean(grid)) ** 2)
from_data = np.mean((network.predict(x[:, None]) - y) ** 2)
print(f"squared error: {from_mean:.4f} from the mean, {from_data:.4f} from the data")
assert from_mean < noise_variance / 5
assert np.isclose(from_data, noise_variance, rtol=0.2)

figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
ax.plot(x, y, ".", color="0.7", label="data")
ax.plot(grid, conditional_mean(grid), "k--", label="conditional mean")
ax.plot(grid, output, label="7 hidden units")
ax.set(xlabel="x", ylabel="y")
ax.legend()
figure.savefig("conditional-mean.svg")
