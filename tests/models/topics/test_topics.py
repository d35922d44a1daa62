import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

import pgm
from pgm_models import LatentDirichletAllocation, latent_dirichlet_allocation

RNG = np.random.default_rng(0)
TOPICS = RNG.dirichlet(np.full(100, 0.1), 3)
COUNTS = RNG.multinomial(60, RNG.dirichlet(np.full(3, 0.2), 120) @ TOPICS)
COUNTS[7] = 0


def distance(found):
    gaps = np.abs(found[:, None] / found.sum(axis=1)[:, None, None] - TOPICS).sum(axis=2) / 2
    return gaps[optimize.linear_sum_assignment(gaps)].max()


def test_it_finds_the_topics_and_scores_them_as_scikit_learn_does():
    ours = LatentDirichletAllocation(3, random_state=0).fit(sparse.csc_matrix(COUNTS))
    assert distance(ours.components_) < 0.1
    assert ours.components_.sum() == pytest.approx(COUNTS.sum() + 100)
    theirs = decomposition.LatentDirichletAllocation(3, random_state=0).fit(COUNTS)
    assert ours.bound_ <= theirs.bound_ * 1.001
    theirs.components_ = ours.components_
    theirs.exp_dirichlet_component_ = np.array(ours.exp_dirichlet_component_)
    np.testing.assert_allclose(ours.transform(COUNTS), theirs.transform(COUNTS), atol=2e-3)
    assert ours.score(COUNTS) == pytest.approx(theirs.score(COUNTS), rel=1e-6)
    assert ours.perplexity(COUNTS[:9], True) == pytest.approx(theirs.perplexity(COUNTS[:9], True))
    np.testing.assert_allclose(ours.transform(COUNTS[7:8]), 1 / 3)
    with pytest.raises(pgm.UnsupportedError, match="perplexity"):
        ours.aic(COUNTS)


def test_partial_fits_add_up():
    model = LatentDirichletAllocation(3, random_state=0)
    for part in np.split(COUNTS, 2):
        model.partial_fit(part)
    np.testing.assert_allclose(model.components_.sum(axis=0), COUNTS.sum(axis=0) + 1)
    assert distance(model.components_) < 0.1


def test_the_graph_learns_its_own_concentration():
    documents, words = COUNTS.nonzero()
    fit = pgm.variational_bayes(
        latent_dirichlet_allocation(120, 100, 3, doc_topic_prior=1.0),
        {"document": documents, "word": words},
        weights=COUNTS[documents, words],
        learn_priors="topic.probabilities",
        n_init=1,
        tol=1e-3,
        rng=0,
    )
    assert fit.priors["topic.probabilities"].concentration == pytest.approx(0.2, abs=0.06)
    assert np.diff(fit.history).min() > -1e-8


def test_a_bad_count_is_named():
    with pytest.raises(pgm.DataError, match="Column 1, row 2"):
        LatentDirichletAllocation(2).fit(sparse.csr_array([[1, 0], [0, 1], [1, -1]]))


@parametrize_with_checks([LatentDirichletAllocation(2, max_iter=1, max_doc_update_iter=5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
