"""Inputs that are read as variances, tables or trials are tried only within their range."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm
from pgm import Input, LinearGaussian, conditional
from pgm.verify import assert_equivalent, equivalent, identifiable
from pgm_models import reductions

z, x = pgm.Discrete("z", 2), pgm.Real("x")


def reading(mean=0.0):
    return pgm.Model(pgm.Graph([
        conditional(z, pgm.Table([0.3, 0.7])),
        conditional(x, LinearGaussian([mean, 2.0], covariance=Input("v")), switch=[z]),
        conditional(pgm.Discrete("a", 3), pgm.Table(Input("p", 6)), switch=[z]),
        conditional(pgm.Count("k"), pgm.Binomial(Input("n"), bias=[[-1.0], [1.0]]), switch=[z]),
    ]))  # fmt: skip


@pytest.mark.parametrize("steps", [None, 2])
def test_equal_readers_cancel_and_others_are_refuted(steps):
    a, b, wrong = (m.unroll(steps) if steps else m for m in (reading(), reading(), reading(0.01)))
    assert_equivalent(a, b)
    example = equivalent(a, wrong, samples=20).counterexample
    expected = [pgm.JunctionTree(m).log_evidence(example.assignment) for m in (a, wrong)]
    assert example.log_probabilities == pytest.approx(expected)


def test_readers_of_different_blocks_do_not_cancel():
    families = LinearGaussian(Input("u"), None, 1.0), LinearGaussian(1.0, None, Input("u"))
    a, b = (pgm.Model(pgm.Graph([conditional(x, family)])) for family in families)
    assert not equivalent(a, b, samples=20)


def test_a_product_hmm_refuses_a_reader():
    moves = conditional(z, pgm.Table(np.eye(2)), switch=[z.prev])
    emission = conditional(x, LinearGaussian([0, 2], covariance=Input("v")), switch=[z])
    hmm = pgm.Model(pgm.Graph([moves, emission], initial=[conditional(z, pgm.Table([1, 0]))]))
    with pytest.raises(pgm.ModelError, match="reads a block from the data"):
        reductions.factorial_to_product_hmm(hmm)


def test_an_engine_is_not_blamed_for_what_enumeration_cannot_do():
    with pytest.raises(pgm.UnsupportedError, match=r"^Enumeration has no closed form"):
        pgm.verify.check_engine(pgm.JunctionTree, st.just(reading()), examples=1)


def test_identifiability():
    assert identifiable(reading(), ["x", "a", "k"])
    assert identifiable(reading(), ["x", "a"]).rank == 3


@settings(max_examples=5)
@given(st.data())
def test_drawn_data_are_possible(data):
    frame = data.draw(pgm.strategies.data_with_gaps(reading()))
    assert np.isfinite(pgm.JunctionTree(reading()).log_likelihoods(frame)).all()
