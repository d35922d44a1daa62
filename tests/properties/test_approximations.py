"""What each approximate engine promises, against enumeration."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pgm
from pgm.strategies import bayesian_networks, hybrid_networks, markov_networks, possible_evidence
from pgm.verify import Enumeration, check_sampler
from pgm.verify.checks.engines import require_same_posterior
from properties_support import plated_networks, sequences

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")
discrete = st.one_of(bayesian_networks(), markov_networks(), plated_networks())


def assert_within_support(found, expected):
    for variable in expected.graph.variables:
        if isinstance(variable, pgm.Discrete):
            belief = np.asarray(found[variable.name])
            np.testing.assert_allclose(belief.sum(axis=-1), 1)
            assert not belief[np.asarray(expected[variable.name]) == 0].any()


@given(bayesian_networks(max_parents=2) | markov_networks(max_scope=2), st.data())
def test_loopy_propagation_is_exact_on_trees(model, data):
    assume(nx.is_forest(pgm.structure.to_networkx(model, view="factor").to_undirected()))
    evidence = data.draw(possible_evidence(model))
    found, expected = (
        pgm.LoopyPropagation(model).query(evidence),
        Enumeration(model).query(evidence),
    )
    require_same_posterior(found, expected, 1e-8)
    assert found.log_evidence == pytest.approx(expected.log_evidence, 1e-8, 1e-8)


def test_loopy_propagation_converges_in_four_runs_of_five_and_always_gives_distributions():
    converged = []

    @given(discrete, st.data())
    def run(model, data):
        found = pgm.LoopyPropagation(model).query(data.draw(possible_evidence(model)), max_iter=50)
        assert not found.exact
        assert np.isfinite(found.log_evidence)
        for name in found:
            assert found[name].min() >= 0
            assert found[name].sum() == pytest.approx(1)
        converged.append(found.converged)

    run()
    assert np.mean(converged) >= 0.8


@given(discrete | hybrid_networks(max_discrete=0), st.data())
def test_mean_field_is_a_lower_bound(model, data):
    evidence = data.draw(possible_evidence(model))
    found, truth = pgm.MeanField(model).query(evidence), Enumeration(model).log_evidence(evidence)
    assert -np.inf < found.lower_bound <= truth + 1e-8 * (1 + abs(truth))


@given(discrete | hybrid_networks(), st.data())
def test_mean_field_is_exact_with_one_hidden_variable(model, data):
    hidden = data.draw(st.sampled_from(model.variables.names))
    assume(isinstance(model.variables[hidden], pgm.Discrete) or model.variables[hidden].dim == 1)
    best = Enumeration(model).most_probable(data.draw(possible_evidence(model, soft=False)))
    evidence = {name: value for name, value in best.assignment.items() if name != hidden}
    found, expected = pgm.MeanField(model).query(evidence), Enumeration(model).query(evidence)
    require_same_posterior(found, expected, 1e-7)
    assert found.lower_bound == pytest.approx(expected.log_evidence, 1e-7, 1e-7)


@given(sequences(count=2))
def test_mean_field_bounds_sequences(problem):
    model, frame, lengths = problem
    truth = Enumeration(model).query_sequence(frame, lengths).log_evidence
    bound = pgm.MeanField(model).query_sequence(frame, lengths).lower_bound
    assert -np.inf < np.sum(bound) <= truth + 1e-8 * (1 + abs(truth))


def test_gibbs_converges_in_four_runs_of_five_and_is_then_right():
    converged = []
    models = bayesian_networks(extreme=False) | markov_networks(extreme=False) | plated_networks()

    @given(models, st.data())
    def run(model, data):
        evidence = data.draw(possible_evidence(model))
        found = pgm.Gibbs(model, chains=8, rng=0).query(evidence, sweeps=3000)
        expected = Enumeration(model).query(evidence)
        assert_within_support(found, expected)
        converged.append(found.converged)
        if found.converged:
            require_same_posterior(found, expected, 0.08)

    run()
    assert np.mean(converged) >= 0.8


@pytest.mark.parametrize("blocks", [None, "auto"])
def test_a_gibbs_sweep_keeps_the_joint_distribution(blocks):
    def sweep(model, evidence, state, rng):
        engine = pgm.Gibbs(model, chains=1, blocks=blocks, rng=rng)
        draws = engine.query(evidence, sweeps=1, burn_in=0, start=state, keep_draws=True).draws
        variables = model.variables
        return {
            name: variables[name].states[draws[name].item()]
            if isinstance(old, str)
            else draws[name].ravel()
            for name, old in state.items()
        }

    models = markov_networks(max_variables=4) | hybrid_networks(max_discrete=2, max_real=2)
    check_sampler(sweep, models, draws=150, examples=settings().max_examples // 8)
