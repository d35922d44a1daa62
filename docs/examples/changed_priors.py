"""A network's outputs are posteriors, so Bayes' theorem adapts them to new priors."""

import numpy as np

import pgm
import pgm_models
from pgm_models import decisions


def population(priors):
    family = pgm.LinearGaussian(mean=[[0, 0], [1.5, 1]], covariance=[np.eye(2), np.eye(2) / 2])
    return pgm.Model(pgm_models.bayes_classifier(2, 2, family, priors=priors))


# The study has as many rows of each class. In the field, the second is rare.
study, field = [0.5, 0.5], [0.95, 0.05]
train = pgm.sample(population(study), 1000, rng=0)
test = pgm.sample(population(field), 5000, rng=1)
network = pgm_models.MLPClassifier((3,), alpha=0.1, random_state=0).fit(train["x"], train["y"])

# Posteriors average to the priors, so the mean output reveals the change without any labels.
outputs = network.predict_proba(test["x"])
assert decisions.check_priors(network.predict_proba(train["x"]), study)
assert not decisions.check_priors(outputs, study)

adjusted = decisions.adjust_priors(outputs, old=study, new=field)
exact = pgm.JunctionTree(population(field)).query_cases({"x": test["x"]})["y"]
assert np.abs(adjusted - exact).mean() < 0.02 < np.abs(outputs - exact).mean()

before, after = (
    np.mean(decisions.decide(posteriors, labels=network.classes_).labels != test["y"])
    for posteriors in (outputs, adjusted)
)
print(f"error rate in the field: {before:.3f} as trained, {after:.3f} adjusted")
assert after < before / 2
