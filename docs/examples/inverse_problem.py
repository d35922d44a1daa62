"""A function with no single inverse: the mean fails, and a mixture of experts does not."""

import matplotlib.pyplot as plt
import numpy as np

import pgm
import pgm_models


def forward(cause):
    return cause + 0.3 * np.sin(2 * np.pi * cause)


rng = np.random.default_rng(0)
cause = rng.uniform(0, 1, 300)
effect = (forward(cause) + rng.normal(0, 0.03, 300))[:, None]
experts = pgm_models.MixtureOfExperts((3,), n_init=3, tol=1e-2, random_state=0).fit(effect, cause)

# Three causes have the effect 0.5, and each has its expert.
gates, means, _ = experts.predict_components([[0.5]])
print("causes of 0.5:", means[0].round(2), "with probabilities", gates[0].round(2))
assert np.allclose(np.sort(means[0]), [0.21, 0.5, 0.79], atol=0.05)

# The mean of several answers is none of them. The likeliest expert's answer is one.
grid = np.linspace(0.05, 0.95, 150)
mean, branch = experts.predict(grid[:, None]), experts.predict_branch(grid[:, None])
assert np.abs(forward(branch) - grid).mean() < np.abs(forward(mean) - grid).mean() / 2

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
left.plot(effect, cause, ".", color="0.7")
left.plot(grid, mean, "--", label="mean")
left.plot(grid, branch, ".", markersize=4, label="likeliest expert")
left.set(xlabel="effect", ylabel="cause")
left.legend()
pgm.draw.expert_gates(grid, experts.gate_probabilities(grid[:, None]), ax=right)
right.set_xlabel("effect")
figure.savefig("inverse-problem.svg")
