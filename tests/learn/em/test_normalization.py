"""Likelihoods under potentials, against sums over every assignment."""

from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy.special import logsumexp

import pgm

RNG = np.random.default_rng(0)
EMIT, LINK = RNG.uniform(0.2, 5, (3, 2)), RNG.uniform(0.2, 5, (2, 2))
tag, word = pgm.Discrete("tag", 2), pgm.Discrete("word", 3)
FIELD = pgm.Model(
    pgm.Graph([pgm.potential([tag], EMIT, switch=[word]), pgm.potential([tag.prev, tag], LINK)])
)
ROWS = {"word": [0, 2, 1, 1, 0, 2, 2, 1], "tag": [1, 0, None, 1, 1, 0, 0, 1]}
LENGTHS = [3, 1, 4]


def enumerated(words, tags):
    paths = np.array(list(product([0, 1], repeat=len(words))))
    logs = np.log(EMIT[words, paths]).sum(1) + np.log(LINK[paths[:, :-1], paths[:, 1:]]).sum(1)
    agree = [all(t in (None, s) for t, s in zip(tags, path, strict=True)) for path in paths]
    return logsumexp(logs[agree]) - logsumexp(logs)


EXPECTED = [enumerated(ROWS["word"][a:b], ROWS["tag"][a:b]) for a, b in [(0, 3), (3, 4), (4, 8)]]


def test_every_route_conditions_on_a_discrete_input():
    assert pgm.JunctionTree(FIELD).log_likelihoods(ROWS, lengths=LENGTHS) == approx(EXPECTED)
    weights = [2.0, 0.5, 1.0]
    total = approx(np.dot(weights, EXPECTED))
    objective = pgm.learn.Objective(FIELD, ROWS, lengths=LENGTHS, weights=weights)
    assert objective.log_likelihood(FIELD) == total
    assert objective.value(objective.vector) == total
    assert pgm.em(FIELD, ROWS, lengths=LENGTHS, weights=weights, max_iter=0).log_likelihood == total


def test_annealing_is_normalized_within_its_error():
    found = pgm.AnnealedImportance(FIELD, steps=100, rng=0).log_likelihoods(ROWS, LENGTHS)
    assert (np.abs(found.value - EXPECTED) < 4 * found.error + 1e-9).all()
    assert found.error.max() < 0.05


def test_cases_are_normalized_and_their_evidence_is_not():
    table = EMIT * [[1, 1], [1, 0], [0, 0]]
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph([pgm.potential([tag], table, switch=[word])])))
    rows = {"word": [0, 1, 0, 1, 2], "tag": [1, 0, None, 1, 0]}
    assert np.exp(engine.log_likelihoods(rows)) == approx(
        [table[0, 1] / table[0].sum(), 1, 1, 0, 0]
    )
    assert np.exp(engine.log_evidences(rows))[:2] == approx([table[0, 1], table[1, 0]])
    assert engine.log_likelihoods({"word": [], "tag": []}).shape == (0,)


def test_a_parent_with_no_conditional_is_uniform_in_its_gaps():
    table = EMIT / EMIT.sum(axis=1, keepdims=True)
    model = pgm.Model(pgm.Graph([pgm.conditional(tag, pgm.Table(table), switch=[word])]))
    rows, expected = {"word": [0, None], "tag": [1, 0]}, np.log([table[0, 1], table[:, 0].mean()])
    with pytest.warns(pgm.PgmWarning):
        assert pgm.JunctionTree(model).log_likelihoods(rows) == approx(expected)
    objective = pgm.learn.Objective(model, rows)
    assert objective.log_likelihood(model) == approx(expected.sum())
    assert objective.value(objective.vector) == approx(expected.sum())


def test_a_hidden_diffuse_start_is_uniform():
    step = pgm.conditional(tag, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[tag.prev])
    model = pgm.Model(pgm.Graph([step], initial=[pgm.diffuse(tag)]))
    rows, lengths, expected = (
        {"tag": [0, 0, None, 0, None, None]},
        [2, 2, 2],
        np.log([0.9, 0.55, 1]),
    )
    assert pgm.JunctionTree(model).log_likelihoods(rows, lengths=lengths) == approx(expected)
    assert pgm.em(model, rows, lengths=lengths, max_iter=0).log_likelihood == approx(expected.sum())


def test_a_real_input_that_is_modelled_too_is_refused():
    x = pgm.Real("x")
    field = pgm.potential([tag], pgm.LogLinear([0, 1], [[0], [2]]), inputs=[x])
    model = pgm.Model(pgm.Graph([field, pgm.conditional(x, pgm.LinearGaussian(0, covariance=1))]))
    with pytest.raises(pgm.UnsupportedError, match="cannot be normalized"):
        pgm.JunctionTree(model).log_likelihoods({"x": [0.0], "tag": [1]})
