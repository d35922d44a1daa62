"""The E-step against enumeration, and EM's guarantee."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm
from pgm.learn.gradient.generalized_m_step import expected_gradient
from pgm.strategies import bayesian_networks, data_with_gaps, hybrid_networks, markov_networks
from pgm.verify import Enumeration
from properties_support import plated_networks, sequences


def cases(models):
    return models.flatmap(
        lambda model: st.tuples(st.just(model), data_with_gaps(model, max_rows=8), st.none())
    )


def enumerated(model, frame, lengths):
    if lengths is None:
        return Enumeration(model).query_cases(frame).log_evidence.sum()
    return Enumeration(model).query_sequence(frame, lengths).log_evidence


def nudge(block, value, rng):
    """A direction that keeps a block in its range."""
    noise = rng.uniform(-1, 1, value.shape)
    if block.constraint == "simplex":
        return value * (noise - (value * noise).sum(axis=-1, keepdims=True))
    if block.constraint == "covariance":
        return noise + noise.mT
    return noise * (value if block.constraint == "nonnegative" else 1.0)


moderate = st.one_of(
    bayesian_networks(extreme=False),
    markov_networks(extreme=False),
    hybrid_networks(),
    plated_networks(),
)


@given(cases(moderate) | sequences(count=2, extreme=False))
def test_expected_statistics_give_the_gradient_of_the_likelihood(problem):
    """Fisher's identity, which holds only if every statistic is right."""
    model, frame, lengths = problem
    expectations = pgm.JunctionTree(model).expectations(frame, lengths=lengths)
    assert expectations.log_likelihood == pytest.approx(enumerated(*problem), 1e-9, 1e-9)
    gradient, rng = expected_gradient(model, expectations.statistics), np.random.default_rng(0)
    values = model.parameters
    direction = {key: nudge(model.graph.blocks[key], values[key], rng) for key in values}
    below, above = (
        enumerated(
            model.with_parameters({k: values[k] + h * direction[k] for k in values}), frame, lengths
        )
        for h in (-1e-6, 1e-6)
    )
    slope = sum((gradient[key] * direction[key]).sum() for key in gradient)
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-5)


@pytest.mark.filterwarnings("ignore::pgm.PgmWarning")
@given(
    cases(bayesian_networks() | markov_networks(max_variables=4, extreme=False))
    | sequences(count=2, real=False)
)
def test_em_never_lowers_the_likelihood_of_discrete_data(problem):
    model, frame, lengths = problem
    fit = pgm.em(model, frame, lengths=lengths, max_iter=3, tol=0)
    assert (np.diff(fit.history) >= -1e-8).all()
    rows = len(next(iter(frame.values())))
    normalizer = 0.0 if lengths else rows * Enumeration(fit.model).log_evidence()
    assert fit.history[-1] == pytest.approx(
        enumerated(fit.model, frame, lengths) - normalizer, 1e-8, 1e-8
    )


@pytest.mark.filterwarnings("ignore::pgm.PgmWarning")
@given(hybrid_networks(max_discrete=2, max_real=3), st.data())
def test_em_never_lowers_the_likelihood_of_hybrid_data(model, data):
    frame = data.draw(data_with_gaps(model, min_rows=40, max_rows=40))
    fit = pgm.em(model, frame, max_iter=3, tol=0)
    assert (np.diff(fit.history) >= -1e-7).all()
    assert fit.history[0] == pytest.approx(enumerated(model, frame, None), 1e-9, 1e-9)
