"""Mixtures of 1, 2 and 10 Gaussians, fitted to 100 points that came from two."""

import matplotlib.pyplot as plt
import numpy as np

import pgm
import pgm_models

truth = pgm.Model(
    pgm_models.gaussian_mixture(
        2, 1, "diag", weights=[0.4, 0.6], means=[[-2.0], [1.5]], covariances=[[0.5], [1.0]]
    )
)
train, test = (pgm.sample(truth, n, rng=n)["y"].reshape(-1, 1) for n in (100, 5000))
fits = {
    count: pgm_models.GaussianMixture(count, max_iter=20, tol=0, random_state=0).fit(train)
    for count in (1, 2, 10)
}
for count, fit in fits.items():
    print(f"{count:2} components: train {fit.score(train):.3f}, test {fit.score(test):.3f}")

# The training score always favours more components. New data and BIC favour the true number.
assert fits[1].score(train) < fits[2].score(train) < fits[10].score(train)
assert max(fits, key=lambda count: fits[count].score(test)) == 2
assert min(fits, key=lambda count: fits[count].bic(train)) == 2

grid = np.linspace(-5, 5, 300)[:, None]
density = np.exp(pgm.JunctionTree(truth).log_likelihoods({"y": grid}))
figure, axes = plt.subplots(1, 3, figsize=(8, 2.8), sharey=True, layout="constrained")
for ax, (count, fit) in zip(axes, fits.items(), strict=True):
    ax.plot(grid, density, "k--", label="truth")
    ax.plot(grid, np.exp(fit.score_samples(grid)), label="fit")
    ax.plot(train, np.zeros(len(train)), "k|", alpha=0.4)
    ax.set(title=f"M = {count}", xlabel="y")
axes[0].set_ylabel("density")
axes[0].legend()
figure.savefig("overfitting.svg")
