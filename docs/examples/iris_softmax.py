"""Softmax regression on the petals of Iris, whose classes overlap."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

import pgm
import pgm_models

iris = load_iris()
petals, species = iris.data[:, 2:], iris.target_names[iris.target]

# A line separates setosa from the rest, so without a little decay its weights grow for ever.
softmax = pgm_models.GLM("softmax", alpha=0.1).fit(petals, species)
accuracy = cross_val_score(softmax, petals, species, cv=5).mean()
print(f"cross-validated accuracy: {accuracy:.3f}")
assert 0.94 < accuracy < 1

# The likelihood's gradient is (target - output) times the input, and it balances the decay.
outputs = softmax.predict_proba(petals)
targets = species[:, None] == softmax.classes_
assert np.allclose(outputs.sum(axis=1), 1)
assert np.allclose((targets - outputs).T @ petals, 0.1 * softmax.coef_, atol=1e-5)

figure, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
pgm.draw.decision_regions(softmax, petals, species, ax=ax)
ax.set(xlabel=iris.feature_names[2], ylabel=iris.feature_names[3])
figure.savefig("iris.svg")
