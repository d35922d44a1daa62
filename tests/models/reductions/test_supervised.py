import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pgm
from pgm.strategies import models_of
from pgm.verify import Enumeration, assert_equivalent
from pgm_models import DecisionTree, bayes_classifier, mixture_of_experts, reductions
from pgm_models.mixtures.graphs import gaussians
from pgm_models.strategies import expert_trees

SIZES = st.integers(2, 3)
SEEDS = st.integers(0, 1000)


def filled(data, graph):
    return data.draw(models_of(graph, zeros=False))


@given(SIZES, SIZES, st.data())
def test_a_pooled_gaussian_classifier_is_a_softmax_on_the_raw_inputs(classes, dim, data):
    model = filled(data, bayes_classifier(classes, dim, gaussians("tied")))
    assert_equivalent(model, reductions.classifier_to_logistic(model), given=["x"], tol=1e-7)


@given(SIZES, SIZES, st.data())
def test_a_classifier_of_discrete_features_is_a_softmax(classes, states, data):
    y, colour, bit = pgm.Discrete("y", classes), pgm.Discrete("c", states), pgm.Discrete("b", 2)
    features = [(colour, pgm.Table()), (bit, pgm.Bernoulli())]
    factors = [pgm.conditional(feature, family, switch=[y]) for feature, family in features]
    model = filled(data, pgm.Graph([pgm.conditional(y, pgm.Table()), *factors]))
    assert_equivalent(model, reductions.classifier_to_logistic(model), given=["c", "b"])


@given(
    st.sampled_from([gaussians("full"), gaussians("diag"), pgm.Bernoulli(), pgm.Poisson()]),
    SIZES,
    SIZES,
    st.data(),
)
def test_other_exponential_families_keep_their_posterior(family, classes, dim, data):
    model = filled(data, bayes_classifier(classes, dim, family))
    x = pgm.sample(model, 12, rng=0)["x"]
    unit = reductions.classifier_to_logistic(model)
    inputs = {"x": x, "x_products": reductions.quadratic_features(x)}
    assert_allclose(
        pgm.JunctionTree(unit).query_cases(inputs)["y"],
        Enumeration(model).query_cases({"x": x})["y"],
        atol=1e-8,
    )


@given(expert_trees(), SEEDS)
def test_a_tree_of_experts_is_a_flat_mixture(tree, seed):
    flat, rng = reductions.experts_to_flat_mixture(tree), np.random.default_rng(seed)
    cases = {"x": rng.normal(size=(6, tree.variables["x"].dim)), "y": rng.normal(size=6)}
    assert len(flat.variables) <= 3
    assert_allclose(
        Enumeration(flat).query_cases(cases).log_evidence,
        Enumeration(tree).query_cases(cases).log_evidence,
    )


@given(st.sampled_from(["gaussian", "softmax"]), st.integers(2, 5), SEEDS)
def test_a_tree_of_experts_tends_to_its_decision_tree(family, leaves, seed):
    rng = np.random.default_rng(seed)
    # On a grid, no row is nearer than 1/2 to a threshold.
    x = rng.integers(6, size=(60, 2)).astype(float)
    y = rng.normal(size=60) if family == "gaussian" else rng.permutation(60) % 3
    tree = DecisionTree(family, max_leaf_nodes=leaves).fit(x, y)
    gaps = [
        np.abs(
            pgm.JunctionTree(
                reductions.decision_tree_to_experts(tree.model_, sharpness)
            ).log_likelihoods({"x": x, "y": y})
            - tree.log_likelihoods(x, y)
        ).max()
        for sharpness in (2, 20, 80)
    ]
    assert gaps[0] > gaps[1] >= gaps[2]
    assert gaps[2] < 1e-9


def test_models_of_another_kind_are_refused():
    certain = bayes_classifier(2, 1, pgm.Bernoulli([[0.0], [0.5]]), priors=[0.5, 0.5])
    with pytest.raises(pgm.ModelError, match="rules out"):
        reductions.classifier_to_logistic(pgm.Model(certain))
    mixed, cases = bayes_classifier(2, 1, components=2), {"x": np.arange(8.0), "y": [0, 1] * 4}
    with pytest.raises(pgm.ModelError, match="only switch"):
        reductions.classifier_to_logistic(pgm.learn.initialize(mixed, cases, rng=0))
    with pytest.raises(pgm.ModelError, match="not a tree of experts"):
        reductions.experts_to_flat_mixture(pgm.read("asia"))
    with pytest.raises(pgm.ModelError, match="decision tree"):
        reductions.decision_tree_to_experts(pgm.read("asia"), 1.0)
    with pytest.raises(pgm.ModelError, match="list of 2"):
        mixture_of_experts(1, expert=[pgm.GLM()])
