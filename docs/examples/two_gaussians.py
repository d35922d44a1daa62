"""Two Gaussian classes with means 1.5 and 3 and variance 0.25: posteriors, boundary and error."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize, stats

import pgm
import pgm_models

densities = pgm.LinearGaussian(mean=[[1.5], [3.0]], covariance=pgm.Parameter(0.25, by=[]))
model = pgm.Model(pgm_models.bayes_classifier(["C1", "C2"], 1, densities, priors=[0.5, 0.5]))
engine = pgm.JunctionTree(model)

boundary = optimize.brentq(lambda x: engine.query({"x": x})["y"]["C1"] - 0.5, 1.5, 3.0)
assert np.isclose(boundary, 2.25)

# Each class has 1.5 standard deviations to go before the boundary. No rule errs less often.
bayes = pgm_models.decisions.bayes_error(model, rng=0)
print(f"The boundary is at {boundary:.2f}.", bayes)
assert abs(bayes.value - stats.norm.sf(1.5)) < 4 * bayes.error

grid = np.linspace(0, 4.5, 181)
cases = engine.query_cases({"x": grid})
posteriors = np.asarray(cases["y"])
joints = posteriors * np.exp(cases.log_evidence)[:, None]

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
for ax, curves, label in [(left, joints, "p(x, class)"), (right, posteriors, "p(class | x)")]:
    ax.plot(grid, curves[:, 0], label="C1")
    ax.plot(grid, curves[:, 1], "--", label="C2")
    ax.axvline(boundary, color="k", linestyle=":")
    ax.set(xlabel="x", ylabel=label)
left.fill_between(grid, joints.min(axis=1), color="0.8", label="error")
figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=3)
figure.savefig("two-gaussians.svg")
