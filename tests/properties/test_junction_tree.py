"""The junction tree against enumeration, for one case at a time and for many."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm
from pgm.strategies import (
    bayesian_networks,
    data_with_gaps,
    hybrid_networks,
    markov_networks,
    models_of,
    possible_evidence,
)
from pgm.verify import Enumeration
from pgm.verify.checks.engines import require_best, require_same_posterior
from properties_support import assert_frequencies, plated_networks, some_names

TOL = 1e-9
discrete = st.one_of(bayesian_networks(), markov_networks(), plated_networks())
networks = discrete | hybrid_networks()


@given(discrete, st.data())
def test_one_engine_answers_many_queries(model, data):
    engine, reference = pgm.JunctionTree(model), Enumeration(model)
    for _ in range(3):
        evidence = data.draw(possible_evidence(model))
        expected = reference.query(evidence)
        keys = [*expected, data.draw(some_names(model))]
        require_same_posterior(engine.query(evidence), expected, TOL, keys)
        assert engine.log_evidence(evidence) == pytest.approx(expected.log_evidence, TOL, TOL)


@given(hybrid_networks(), st.data())
def test_hybrid_queries(model, data):
    evidence = data.draw(possible_evidence(model))
    expected = Enumeration(model).query(evidence)
    keys = [*expected, data.draw(some_names(model)), data.draw(some_names(model, real=True))]
    require_same_posterior(
        pgm.JunctionTree(model).query(evidence), expected, TOL, filter(None, keys)
    )


@given(discrete, st.data())
def test_any_evidence_is_answered_or_called_impossible(model, data):
    states = {variable.name: st.sampled_from(variable.states) for variable in model.variables}
    evidence = data.draw(st.fixed_dictionaries({}, optional=states))
    engine, expected = pgm.JunctionTree(model), Enumeration(model).log_evidence(evidence)
    assert engine.log_evidence(evidence) == pytest.approx(expected, TOL, TOL)
    if expected == -np.inf:
        for ask in (engine.query, engine.most_probable, lambda e: engine.sample(1, e)):
            with pytest.raises(pgm.ImpossibleEvidenceError):
                ask(evidence)


@given(networks, st.data())
def test_most_probable(model, data):
    evidence = data.draw(possible_evidence(model))
    require_best(pgm.JunctionTree(model).most_probable(evidence), Enumeration(model), evidence, TOL)


@given(networks, st.data())
def test_posterior_samples(model, data):
    evidence = data.draw(possible_evidence(model))
    draws = pgm.JunctionTree(model).sample(2000, evidence, rng=0)
    assert_frequencies(model, draws, Enumeration(model).query(evidence))


@given(bayesian_networks() | hybrid_networks())
def test_ancestral_samples(model):
    assert_frequencies(model, pgm.sample(model, 2000, rng=0), Enumeration(model).query())


@given(networks, st.data())
def test_cases_with_gaps(model, data):
    frame = data.draw(data_with_gaps(model, max_rows=10))
    engine, expected = pgm.JunctionTree(model), Enumeration(model).query_cases(frame)
    keys = filter(None, [*expected, data.draw(some_names(model))])
    require_same_posterior(engine.query_cases(frame), expected, TOL, keys)
    assert engine.log_evidences(frame) == pytest.approx(expected.log_evidence, TOL, TOL)


@given(discrete, st.data())
def test_any_elimination_order(model, data):
    order = data.draw(st.permutations(model.variables.names))
    evidence = data.draw(possible_evidence(model))
    posterior = pgm.JunctionTree(model, order=order).query(evidence)
    require_same_posterior(posterior, Enumeration(model).query(evidence), TOL)


UNITS = pgm.Plate(pgm.Discrete("s", 2), 13)
PAIRS = [UNITS[ends] for ends in np.triu_indices(13, 1)]


@settings(max_examples=settings().max_examples // 3)
@given(models_of(pgm.Graph([pgm.potential(PAIRS)])), st.sampled_from([0.6, 0.3]), st.data())
def test_a_tight_budget_changes_no_answer(model, share, data):
    evidence = dict(list(data.draw(possible_evidence(model)).items())[:2])
    budget = share * pgm.JunctionTree(model).plan(evidence).memory
    engine = pgm.JunctionTree(model, max_memory=budget)
    assert engine.plan(evidence).memory <= budget
    require_same_posterior(engine.query(evidence), Enumeration(model).query(evidence), TOL)
    require_best(engine.most_probable(evidence), Enumeration(model), evidence, TOL)


@given(discrete, st.data())
def test_factor_marginals(model, data):
    evidence = data.draw(possible_evidence(model))
    expected = Enumeration(model).query(evidence)
    _, found = pgm.JunctionTree(model).factor_marginals(evidence)
    totals = [np.zeros(table.shape) for table in found]
    for factor, copy, scope, _ in model.graph.instances():
        joint = expected[[model.variables[variable].name for variable in scope]]
        totals[factor][0 if model.graph.factors[factor].shared else copy] += joint
    for ours, truth in zip(found, totals, strict=True):
        np.testing.assert_allclose(ours, truth, atol=TOL)
