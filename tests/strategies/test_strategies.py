import networkx as nx
import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import pgm
from pgm import strategies
from pgm.verify import Enumeration

plain_models = st.one_of(
    strategies.bayesian_networks(), strategies.markov_networks(), strategies.hybrid_networks()
)


def entries(model):
    return np.concatenate([[0.5], *(value.ravel() for value in model.parameters.values())])


@given(strategies.dags(), strategies.chordal_graphs())
def test_graphs_have_their_property(dag, chordal):
    assert nx.is_directed_acyclic_graph(dag)
    assert max(degree for _, degree in dag.in_degree) <= 3
    assert nx.is_chordal(chordal)
    assert max(map(len, nx.find_cliques(chordal))) <= 4


@given(plain_models | strategies.slice_graphs(max_real=2))
def test_repr_rebuilds_the_model(model):
    rebuilt = eval(repr(model), {"pgm": pgm})
    assert list(rebuilt.variables) == list(model.variables)
    assert rebuilt.graph.spans == model.graph.spans
    np.testing.assert_array_equal(entries(rebuilt), entries(model))


@given(plain_models, st.data())
def test_evidence_and_cases_are_possible(model, data):
    engine = Enumeration(model)
    assert np.isfinite(engine.log_evidence(data.draw(strategies.possible_evidence(model))))
    assert np.isfinite(
        engine.query_cases(data.draw(strategies.data_with_gaps(model))).log_evidence
    ).all()


@given(strategies.slice_graphs(max_real=1), st.data())
def test_sequences_are_possible_and_respect_hidden_and_observed(model, data):
    first, *rest = model.variables.names
    frames = strategies.data_with_gaps(model, max_rows=3, observed=[first], hidden=rest[:1])
    frame = data.draw(frames)
    assert list(frame) == [first, *rest[1:]]
    assert None not in frame[first]
    assert np.isfinite(Enumeration(model).query_sequence(frame).log_evidence)


@pytest.mark.parametrize("networks", [strategies.bayesian_networks, strategies.markov_networks])
@pytest.mark.parametrize(
    "corner",
    [
        lambda model: (entries(model) == 0).any(),
        lambda model: 0 < entries(model).min() < 1e-100,
        lambda model: (model.variables.sizes == 1).any(),
        lambda model: not nx.is_connected(pgm.structure.moralize(model)),
    ],
    ids=["zero", "extreme", "one state", "unconnected"],
)
def test_corners_are_reached_and_shrink(networks, corner):
    brief = settings(max_examples=100, phases=[Phase.generate, Phase.shrink])
    assert len(find(networks(), corner, settings=brief).variables) <= 2


@given(strategies.bayesian_networks(min_states=2, min_variables=3, zeros=False, extreme=False))
def test_corners_can_be_turned_off(model):
    assert entries(model).min() > 1e-3
    assert model.variables.sizes.min() >= 2
    assert len(model.variables) >= 3


@given(st.data())
def test_any_graph_is_filled_within_its_constraints(data):
    z, y = pgm.Discrete("z", 3), pgm.Real("y", 2)
    sticky = pgm.Parameter(zeros=np.eye(3, k=2), index=np.eye(3, dtype=int) - 1)
    graph = pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(sticky), switch=[z.prev]),
            pgm.conditional(y, pgm.LinearGaussian(covariance=2.0), switch=[z]),
        ],
        initial=[pgm.stationary(z)],
    )
    model = data.draw(strategies.models_of(graph, zeros=True))
    transitions = model.parameters["z.probabilities"]
    assert transitions[0, 2] == 0
    assert np.ptp(transitions.diagonal()) == 0
    assert (model.parameters["y.covariance"] == 2 * np.eye(2)).all()


@given(st.data())
def test_evidence_for_a_constrained_network_too_large_to_list(data):
    units = pgm.Plate(pgm.Discrete("s", 2), 40)
    unlike = pgm.potential([units[:-1], units[1:]], 1 - np.eye(2), shared=True)
    model = pgm.Model(pgm.Graph([unlike]))
    evidence = data.draw(strategies.possible_evidence(model))
    assert np.isfinite(pgm.JunctionTree(model).log_evidence(evidence))


@pytest.mark.parametrize(
    ("strategy", "source"),
    [
        (strategies.bayesian_networks(), "value=pgm.Model(pgm.Graph(["),
        (strategies.markov_networks(), "value=pgm.Model(pgm.Graph(["),
        (strategies.hybrid_networks(), "value=pgm.Model(pgm.Graph(["),
        (strategies.slice_graphs(), "value=pgm.Model(pgm.Graph(["),
        (strategies.dags(), "DiGraph({'x0': []})"),
    ],
)
def test_a_failure_is_shown_as_source(strategy, source):
    @settings(phases=[Phase.generate])
    @given(strategy)
    def fails(value):
        raise ValueError

    with pytest.raises(ValueError) as caught:
        fails()
    assert source in caught.value.__notes__[0]


def test_bad_bounds_are_refused():
    with pytest.raises(pgm.DataError, match="min_variables <= max_variables"):
        find(strategies.bayesian_networks(min_variables=5, max_variables=2), bool)


def test_a_strategy_a_graph_and_a_model_are_told_apart():
    asia = pgm.read("asia")
    for wrong in (
        strategies.possible_evidence(strategies.bayesian_networks()),
        strategies.data_with_gaps(asia.graph),
        strategies.models_of(asia),
    ):
        with pytest.raises(pgm.DataError, match="Pass a pgm"):
            find(wrong, lambda _: True)
    for check in (pgm.verify.check_engine, pgm.verify.check_sampler):
        with pytest.raises(pgm.DataError, match="sampled_from"):
            check(pgm.JunctionTree, [asia])


def test_one_hidden_variable_needs_no_list():
    asia = pgm.read("asia")
    frames = strategies.data_with_gaps(asia, hidden="lung")
    frame = find(frames, lambda _: True, settings=settings(phases=[Phase.generate]))
    assert set(asia.variables.names) - set(frame) == {"lung"}
