import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pgm
from em_support import reference
from pgm_models import GLM, Committee, DecisionTree, GaussianClassifier, RBFNetwork
from pgm_models.common.supervised import child_variable
from pgm_models.radial_basis import RadialBasis

RNG = np.random.default_rng(0)
X, FRESH = RNG.uniform(-2, 2, (2, 400, 2)).astype(np.float32).astype(float)


def wave(x):
    return np.sin(2 * x[:, 0]) + np.cos(x[:, 1])


Y = wave(X) + RNG.normal(0, 0.3, 400)
LIMITS = [{"max_depth": 3}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.012}]


@pytest.mark.parametrize("limits", LIMITS)
def test_trees_equal_scikit_learns(limits):
    weights = np.random.default_rng(1).uniform(0.5, 2, 400)
    options, labels = {"min_samples_leaf": 8, **limits}, np.digitize(Y, [0, 1])
    ours, theirs = (k(**options).fit(X, Y, weights) for k in (DecisionTree, DecisionTreeRegressor))
    assert_allclose(ours.predict(FRESH), theirs.predict(FRESH))
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    ours = DecisionTree("softmax", **options).fit(X, labels, weights)
    theirs = DecisionTreeClassifier(criterion="entropy", **options).fit(X, labels, weights)
    assert_allclose(ours.predict_proba(FRESH), theirs.predict_proba(FRESH), atol=1e-12)


def test_cross_validation_prunes_to_the_true_steps():
    y = 2.0 * (X[:, 0] > 0) + 3.0 * ((X[:, 0] > 0) & (X[:, 1] > 1)) + Y - wave(X)
    fitted = DecisionTree(ccp_alpha="cv", random_state=0).fit(pd.DataFrame(X, columns=[*"ab"]), y)
    assert fitted.get_n_leaves() == 3 < 40 < DecisionTree().fit(X, y).get_n_leaves()
    tests = [line.rsplit(" ", 1)[0] for line in fitted.rules().splitlines() if " " in line.strip()]
    assert tests == ["a <=", "a >", "  b <=", "  b >"]


def test_a_tree_passes_through_a_split_that_gains_nothing():
    corners = np.array([*itertools.product([0, 1], repeat=2)])
    fitted = DecisionTree("bernoulli", min_samples_leaf=1).fit(corners, [*"abba"])
    assert fitted.predict(corners).tolist() == [*"abba"]


def test_a_tree_that_fits_exactly_says_so():
    close = np.array([[1.0], [np.nextafter(1, 2)], [np.nextafter(np.nextafter(1, 2), 2)]])
    with pytest.warns(pgm.PgmWarning, match="exactly"):
        fitted = DecisionTree(min_samples_leaf=1).fit(close, [1, 2, 4])
    assert fitted.predict(close).tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    ("distribution", "outputs"),
    [("gaussian", 2), ("bernoulli", 1), ("bernoulli", 2), ("softmax", 3), ("poisson", 1)],
)
def test_the_radial_basis_family_keeps_the_contract(distribution, outputs):
    child = child_variable(distribution, outputs)
    pgm.verify.check_family(RadialBasis(3, distribution), child, [pgm.Input("x", 2)])


def test_the_second_stage_is_ridge_regression_on_the_bases():
    fitted = RBFNetwork(25, alpha=0.01, random_state=0).fit(X, Y)
    distances = np.linalg.norm(X[:, None] - fitted.centers_, axis=2)
    design = np.column_stack([np.exp(-0.5 * (distances / fitted.widths_) ** 2), np.ones(400)])
    solution = np.linalg.solve(design.T @ design + np.diag([0.01] * 25 + [0]), design.T @ Y)
    assert_allclose(fitted.predict(X), design @ solution, atol=1e-7)
    assert fitted.score(FRESH, wave(FRESH)) > 0.97


def test_a_joint_fit_needs_fewer_bases():
    staged, joint = (RBFNetwork(5, joint=j, random_state=0).fit(X, Y) for j in (False, True))
    assert joint.log_likelihood(X, Y) > staged.log_likelihood(X, Y) + 50
    assert 1 - joint.score(FRESH, wave(FRESH)) < (1 - staged.score(FRESH, wave(FRESH))) / 2


def test_radial_bases_beat_a_linear_rule_on_ripleys_data(reference_data):
    expected, _, train = reference(reference_data, "synth_test_errors")
    test = pd.read_csv(reference_data / "datasets" / "synth_te.csv")
    fitted = RBFNetwork(6, "bernoulli", random_state=0).fit(train[["xs", "ys"]], train.yc)
    assert np.sum(fitted.predict(test[["xs", "ys"]]) != test.yc) < expected["test_errors"]["lda"]


def test_separable_classes_are_named():
    with pytest.warns(pgm.ConvergenceWarning, match="separable"):
        fitted = RBFNetwork(4, "bernoulli", alpha=0, random_state=0).fit(X[:, :1], X[:, 0] > 0)
    assert fitted.score(X[:, :1], X[:, 0] > 0) == 1


def test_a_committees_error_is_its_members_less_their_disagreement():
    fitted = Committee(DecisionTree(), random_state=0).fit(X, Y)
    split = fitted.error_split(FRESH, wave(FRESH))
    each = np.array([member.predict(FRESH) for member in fitted.members_])
    assert split.error == pytest.approx(np.mean((fitted.predict(FRESH) - wave(FRESH)) ** 2))
    assert split.member_error == pytest.approx(np.mean((each - wave(FRESH)) ** 2))
    assert split.disagreement == pytest.approx(each.var(axis=0).mean())
    assert split.error == pytest.approx(split.member_error - split.disagreement)
    assert split.error < 0.6 * split.member_error


def test_no_shares_beat_the_reweighted_ones():
    members = [GLM(), DecisionTree(), RBFNetwork(12)]
    fitted = Committee(members, bootstrap=False, random_state=0).fit(X, Y)
    best = fitted.reweighted(FRESH, wave(FRESH)).error_split(FRESH, wave(FRESH)).error
    each = np.array([member.predict(FRESH) for member in fitted.members_])
    shares = np.random.default_rng(0).dirichlet([0.3] * 3, 3000)
    assert best <= np.mean((shares @ each - wave(FRESH)) ** 2, axis=1).min() < 1.01 * best
    assert_allclose(fitted.weights_, 1 / 3)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (DecisionTree("poisson"), "`family`"),
        (DecisionTree(ccp_alpha="auto"), "`ccp_alpha`"),
        (DecisionTree(max_depth=-1), "`max_depth`"),
        (RBFNetwork(500), "`n_components` is 500"),
        (RBFNetwork(overlap=0), "`overlap`"),
        (Committee([]), "A member must be"),
        (Committee(GaussianClassifier()), "A member must be"),
        (Committee([GLM(), GLM("softmax")]), "mixes classifiers"),
        (Committee(n_members=0), "`n_members`"),
    ],
)
def test_bad_input_is_named(estimator, words):
    with pytest.raises(pgm.PgmError, match=words):
        estimator.fit(X, Y)


def test_a_committee_resamples_the_cases_of_a_table_of_counts():
    x, y = np.repeat(np.arange(4.0), 2)[:, None], np.tile([0, 1], 4)
    counts = np.array([900, 100, 600, 400, 400, 600, 100, 900])
    fitted = Committee(DecisionTree(family="bernoulli"), random_state=0).fit(x, y, counts)
    assert fitted.predict_proba(x[::2])[:, 1] == pytest.approx(counts[1::2] / 1000, abs=0.02)
    assert fitted.error_split(x, y, counts).disagreement > 0
