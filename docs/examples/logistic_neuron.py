"""A Bayes classifier whose Gaussians share a covariance is one logistic neuron."""

import numpy as np

import pgm
import pgm_models

means, priors = np.array([[0.0, 1.0], [2.0, -1.0]]), [0.7, 0.3]
shared = np.array([[1.0, 0.3], [0.3, 2.0]])


def classifier(covariances):
    family = pgm.LinearGaussian(mean=means, covariance=covariances)
    return pgm.Model(pgm_models.bayes_classifier(2, 2, family, priors=priors))


# The terms in x squared cancel in the log odds, which leaves weights @ x + bias.
weights = np.linalg.solve(shared, means[1] - means[0])
bias = np.log(priors[1] / priors[0]) - weights @ means.mean(axis=0)
unit = pgm.Softmax(bias=[bias], weights=[weights])
neuron = pgm.Model(
    pgm.Graph([pgm.conditional(pgm.Discrete("y", 2), unit, inputs=[pgm.Input("x", 2)])])
)

report = pgm.verify.equivalent(classifier([shared, shared]), neuron, given=["x"])
print(report)
assert report

# With unequal covariances they do not cancel.
unequal = pgm.verify.equivalent(classifier([shared, 2 * shared]), neuron, given=["x"])
print(unequal)
assert unequal.verdict == "different"
