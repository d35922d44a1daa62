"""Small models, and brute force that shares nothing with the code under test."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

import pgm
from pgm.verify import Enumeration

START = np.array([0.6, 0.4, 0.0])
TRANSITIONS = np.array([[0.7, 0.2, 0.1], [0.2, 0.5, 0.3], [0.1, 0.3, 0.6]])
EMISSIONS = np.array([[0.9, 0.1], [0.4, 0.6], [0.0, 1.0]])
Z, Y = pgm.Discrete("z", 3), pgm.Discrete("y", 2)


def model(*factors, **options):
    return pgm.Model(pgm.Graph(factors, **options))


def hmm(start=START, transitions=TRANSITIONS, emissions=EMISSIONS):
    z, y = pgm.Discrete("z", len(start)), pgm.Discrete("y", len(emissions[0]))
    return model(
        pgm.conditional(z, pgm.Table(transitions), switch=[z.prev]),
        pgm.conditional(y, pgm.Table(emissions), switch=[z]),
        initial=[pgm.conditional(z, pgm.Table(start))],
    )


def regauged_chain(transitions=TRANSITIONS):
    """The default HMM's distribution, from potentials of which none matches a conditional."""
    gauge = np.array([2.0, 0.3, 5.0])
    return model(
        pgm.potential([Z.prev, Z], 7 * transitions * gauge),
        pgm.potential([Z, Y], EMISSIONS / gauge[:, None]),
        initial=[pgm.potential([Z], START * gauge)],
    )


def log_joint(network, names):
    """The normalized log table over `names`, one assignment of all variables at a time."""
    variables, graph = list(network.variables), network.graph
    tables = [network.log_table(number) for number in range(len(graph.factors))]
    joint = np.zeros([variable.size for variable in variables])
    for states in itertools.product(*map(range, joint.shape)):
        for factor, copy, scope, _ in graph.instances():
            copy = 0 if graph.factors[factor].shared else copy
            joint[states] += tables[factor][(copy, *(states[v] for v in scope))]
    axes = [network.variables.number(name) for name in names]
    joint = np.moveaxis(joint, axes, range(len(axes))).reshape(*(joint.shape[a] for a in axes), -1)
    return logsumexp(joint, axis=-1) - logsumexp(joint)


def assert_true_counterexample(report, a, b, engine=Enumeration):
    assert report.verdict == "different"
    assert not report
    example = report.counterexample
    given = {name: example.assignment[name] for name in example.given}
    for network, claimed in zip((a, b), example.log_probabilities, strict=True):
        solver = engine(network)
        truth = solver.log_evidence(example.assignment) - solver.log_evidence(given)
        assert claimed == pytest.approx(truth, rel=1e-11, abs=1e-10)
    assert abs(example.log_probabilities[0] - example.log_probabilities[1]) > report.tol
