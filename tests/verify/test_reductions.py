from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import expit

import pgm
import pgm_models
from pgm.strategies import (
    bayesian_networks,
    chordal_graphs,
    data_with_gaps,
    markov_networks,
    models_of,
    slice_graphs,
)
from pgm.verify import Enumeration, assert_equivalent, equivalent, factor_tables
from pgm_models import reductions, strategies
from verify_support import EMISSIONS, TRANSITIONS, Y, Z, hmm, log_joint, model

networks = bayesian_networks(max_variables=5) | markov_networks(max_variables=5)


def assert_same_likelihood(a, b, frame):
    ours, theirs = (pgm.JunctionTree(m).log_likelihoods(frame).sum() for m in (a, b))
    assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-9)


@given(strategies.hmms(), st.data())
def test_an_hmm_is_a_boltzmann_chain(original, data):
    chain = reductions.hmm_to_boltzmann_chain(original)
    assert not any(factor.directed for factor in chain.graph.factors)
    assert_equivalent(original, chain)
    assert_equivalent(original, chain, steps=data.draw(st.integers(1, 6)))
    frame = data.draw(data_with_gaps(original, max_rows=20, hidden=["z"]))
    engines = pgm.JunctionTree(original), pgm.JunctionTree(chain)
    assert_same_likelihood(original, chain, frame)
    np.testing.assert_allclose(*(e.query_sequence(frame)["z"] for e in engines), atol=1e-12)
    best = [engine.most_probable_sequence(frame).log_probability for engine in engines]
    assert best[0] == pytest.approx(best[1])


@given(slice_graphs(max_real=1) | slice_graphs(), st.integers(1, 4))
def test_any_slice_graph_has_a_moral_network(original, steps):
    assert_equivalent(original, reductions.moral_network(original))
    assert_equivalent(original, reductions.moral_network(original), steps=steps)


def test_a_stationary_start_becomes_a_potential():
    original = pgm.Model(
        pgm_models.categorical_hmm(
            3, 2, start="stationary", transitions=TRANSITIONS, emissions=EMISSIONS
        )
    )
    assert_equivalent(original, reductions.hmm_to_boltzmann_chain(original))


@given(strategies.boltzmann_chains(), st.integers(1, 12))
def test_a_finite_chain_is_an_hmm(chain, steps):
    directed = reductions.boltzmann_chain_to_hmm(chain, steps)
    assert_equivalent(chain, directed, steps=steps)
    path = [f"z[{step}]" for step in range(steps)]
    arcs = {*pairwise(path), *((z, "y" + z[1:]) for z in path)}
    assert directed.graph.is_directed
    assert set(pgm.structure.to_networkx(directed).edges) <= arcs


def test_its_transitions_vary_with_time_and_a_long_chain_keeps_its_digits():
    chain = model(
        pgm.potential([Y, Z], 9 * EMISSIONS.T), pgm.potential([Z.prev, Z], TRANSITIONS**2 * 50)
    )
    directed = reductions.boltzmann_chain_to_hmm(chain, 500)
    early, late = (directed.parameters[f"z[{step}].probabilities"] for step in (1, 499))
    assert not np.allclose(early, late)
    assert assert_equivalent(chain, directed, steps=500).difference < 1e-10


@given(networks)
def test_moral_directed_and_pairwise_networks(network):
    names, expected = network.variables.names, log_joint(network, network.variables.names)
    moral, directed = reductions.moral_network(network), reductions.directed_network(network)
    pairwise_network = reductions.pairwise_network(network)
    assert nx.utils.edges_equal(*(pgm.structure.moralize(m).edges for m in (moral, network)))
    assert directed.graph.is_directed
    assert all(len(factor.scope) <= 2 for factor in pairwise_network.graph.factors)
    assert_equivalent(network, moral)
    assert_equivalent(network, pairwise_network)
    np.testing.assert_allclose(np.exp(log_joint(directed, names)), np.exp(expected), atol=1e-12)


@given(chordal_graphs(), st.data())
def test_a_triangulated_network_gains_no_edge(chordal, data):
    units = {name: pgm.Discrete(name, data.draw(st.integers(2, 3))) for name in chordal}
    potentials = [pgm.potential([units[a], units[b]]) for a, b in chordal.edges]
    network = data.draw(models_of(pgm.Graph(potentials, variables=units.values())))
    directed = reductions.directed_network(network)
    assert nx.utils.edges_equal(pgm.structure.moralize(directed).edges, chordal.edges)
    assert_equivalent(network, directed)


POSITIVE = {"max_states": 2, "max_variables": 5, "zeros": False, "extreme": False}


@given(bayesian_networks(**POSITIVE) | markov_networks(**POSITIVE, max_scope=5))
def test_a_positive_binary_model_is_a_boltzmann_machine(network):
    machine = reductions.binary_boltzmann_machine(network)
    assert machine.variables.sizes.max() <= 2
    for scope, table in factor_tables(machine):
        assert len(scope) <= 2
        assert np.isfinite(table).all()
        assert not table.ravel()[:-1].any()
    if all(len(factor.scope) <= 2 for factor in network.graph.factors):
        assert len(machine.variables) == len(network.variables)
    assert_equivalent(network, machine)


@given(strategies.gaussian_mixtures(), st.data())
def test_a_mixture_is_an_hmm_with_equal_rows(mixture, data):
    sequence = reductions.mixture_to_hmm(mixture)
    assert_equivalent(mixture, sequence)
    assert_equivalent(mixture.unroll(3), sequence, steps=3)
    assert_same_likelihood(mixture, sequence, data.draw(data_with_gaps(mixture, hidden=["z"])))


coupled_hmms = models_of(pgm_models.coupled_hmm(2, 2), zeros=True)


@given(strategies.factorial_hmms() | coupled_hmms, st.data())
def test_a_factorial_hmm_is_a_product_hmm(factorial, data):
    chains = tuple(name for name in factorial.variables.names if name.startswith("z"))
    joined = reductions.factorial_to_product_hmm(factorial)
    assert_equivalent(factorial, joined, names={chains: "z"})
    assert_equivalent(factorial, joined, steps=3, names={chains: "z"})
    assert_same_likelihood(factorial, joined, data.draw(data_with_gaps(factorial, hidden=chains)))


@given(st.data())
def test_product_hmms_of_other_emissions(data):
    chains = pgm_models.factorial_hmm(2, 2)
    zs = [chains.variables["z1"], chains.variables["z0"]]
    emissions = [
        pgm.conditional(pgm.Count("n"), pgm.Poisson(), switch=zs),
        pgm.conditional(pgm.Discrete("c", 3), pgm.Softmax(), inputs=zs),
    ]
    factorial = data.draw(models_of(pgm.Graph([chains, *emissions])))
    joined = reductions.factorial_to_product_hmm(factorial)
    assert_equivalent(factorial, joined, steps=3, names={("z0", "z1"): "z"})
    assert not equivalent(factorial, joined, steps=3, names={("z1", "z0"): "z"}, samples=20)


@given(strategies.linear_dynamical_systems(), st.integers(1, 6), st.data())
def test_a_linear_dynamical_system_is_one_gaussian(lds, steps, data):
    whole = reductions.joint_gaussian(lds, ["x", "y"], steps=steps)
    assert_equivalent(lds, whole, steps=steps, names={("x", "y"): "joint"})
    frame = data.draw(data_with_gaps(lds, min_rows=steps, max_rows=steps, hidden=["x"]))
    stacked = Enumeration(reductions.joint_gaussian(lds, "y", steps=steps))
    expected = stacked.log_evidence({"joint": np.ravel(frame["y"])})
    assert pgm.JunctionTree(lds).query_sequence(frame).log_evidence == pytest.approx(
        expected, abs=1e-8
    )


def test_members_of_a_plate_are_not_taken_for_steps():
    x, ys = pgm.Real("x"), pgm.Plate(pgm.Real("y"), 2)
    factors = [
        pgm.conditional(x, pgm.LinearGaussian(1.0, 1.0, 1.0), inputs=[x.prev]),
        pgm.conditional(ys, pgm.LinearGaussian([[10], [20]], 1.0, 1.0), inputs=[x]),
    ]
    start = pgm.conditional(x, pgm.LinearGaussian(0.0, None, 1.0))
    lds = pgm.Model(pgm.Graph(factors, initial=[start]))
    for name, means in [("y[1]", [20, 21]), ("y", [10, 20, 11, 21])]:
        whole = reductions.joint_gaussian(lds, name, steps=2)
        assert whole.parameters["joint.mean"] == pytest.approx(means)
    assert_equivalent(lds, whole, steps=2, names={"y": "joint"})


@given(strategies.linear_dynamical_systems(), strategies.factor_analysers())
def test_factor_analysis_is_one_step(lds, analyser):
    first_step = reductions.lds_to_factor_analysis(lds)
    assert_equivalent(lds, first_step, steps=1, over="y")
    factors = Enumeration(first_step).query()["x"]
    np.testing.assert_allclose(factors.covariance, np.eye(len(factors.mean)))
    assert_equivalent(reductions.factor_analysis_to_lds(analyser), analyser)


@given(models_of(pgm_models.probabilistic_pca(2, 4)), pgm.strategies.real_arrays((4,)))
def test_pca_is_the_limit_of_probabilistic_pca(ppca, y):
    smallest = np.linalg.svd(ppca.parameters["y.weights"], compute_uv=False).min()
    assume(smallest > 0.1)
    limit = Enumeration(reductions.ppca_to_pca(ppca)).query({"y": y})["x"]
    assert not limit.covariance.any()
    for noise in (1e-2, 1e-5, 1e-8):
        posterior = pgm.JunctionTree(ppca.with_parameters({"y.covariance": noise})).query({"y": y})
        rate = 1.01 * noise / smallest**2
        assert (
            np.linalg.norm(posterior["x"].mean - limit.mean)
            <= rate * np.linalg.norm(limit.mean) + 1e-9
        )
        assert posterior["x"].variance.max() <= rate


@given(markov_networks(max_variables=4, extreme=False) | strategies.boltzmann_machines(max_units=4))
def test_a_gibbs_update_keeps_the_distribution(network):
    names = network.variables.names
    sweep = reductions.gibbs_update(network).unroll(2)
    joint = np.asarray(Enumeration(sweep).query()[sweep.variables.names])
    target = np.exp(log_joint(network, names)).ravel()
    np.testing.assert_allclose(
        target @ joint.reshape(len(target), -1) * len(target), target, atol=1e-12
    )


@given(
    pgm.strategies.real_arrays((4, 4)), st.lists(st.sampled_from([-1, 1]), min_size=4, max_size=4)
)
def test_hopfields_update_is_the_limit_of_the_gibbs_update(values, spins):
    weights, biases = np.triu(values, 1) + np.triu(values, 1).T, values.diagonal() + 0.1
    machine = pgm.Model(pgm_models.boltzmann_machine(weights, biases, coding="spin"))
    updated = np.array(spins)
    for unit in range(4):
        field = weights[unit] @ updated + biases[unit]
        assume(abs(field) > 0.01)
        updated[unit] = np.sign(field)

    def chance(update):
        engine = Enumeration(update)
        return np.exp(engine.query_sequence({"s": np.array([spins, updated])}).log_evidence) * 16

    chances = [chance(reductions.gibbs_update(machine, t)) for t in (1.0, 0.1, 0.01, 1e-4)]
    assert chances == sorted(chances)
    assert chances[-1] == pytest.approx(chance(reductions.hopfield_update(machine))) == 1


@given(strategies.belief_nets(max_layers=2))
def test_a_one_layer_belief_net_is_logistic_regressions(net):
    regressions = reductions.belief_net_to_regressions(net)
    assert_equivalent(net, regressions, given="h0")
    causes = {net.variables[number].name: "1" for number in net.variables.plate("h0")}
    logit = regressions.parameters["v[0].bias"] + regressions.parameters["v[0].weights"].sum()
    assert Enumeration(net).query(causes)["v[0]"]["1"] == pytest.approx(expit(logit.item()))


GAUSSIAN = model(pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(0.0, None, 1.0)))


@pytest.mark.parametrize(
    ("reduction", "argument", "words"),
    [
        (reductions.hmm_to_boltzmann_chain, GAUSSIAN, "slice graph"),
        (reductions.hmm_to_boltzmann_chain, hmm().graph, "not a Graph"),
        (reductions.directed_network, hmm(), "unroll"),
        (reductions.pairwise_network, GAUSSIAN, "discrete"),
        (
            reductions.directed_network,
            model(pgm.potential([Y], [1, 0]), pgm.potential([Y], [0, 1])),
            "zero",
        ),
        (reductions.binary_boltzmann_machine, hmm().unroll(1), "3 states"),
        (reductions.binary_boltzmann_machine, model(pgm.potential([Y], [1, 0])), "has a zero"),
        (reductions.mixture_to_hmm, GAUSSIAN, "a mixture"),
        (reductions.joint_gaussian, hmm().unroll(1), "not linear-Gaussian"),
        (reductions.lds_to_factor_analysis, hmm(), "linear Gaussian"),
        (reductions.ppca_to_pca, GAUSSIAN, "probabilistic PCA"),
        (reductions.belief_net_to_regressions, hmm().unroll(1), "logistic"),
    ],
)
def test_the_wrong_kind_of_model_is_refused(reduction, argument, words):
    with pytest.raises(pgm.ModelError, match=words):
        reduction(argument)
