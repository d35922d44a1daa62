"""Latent Dirichlet allocation and the Bayesian Gaussian mixture, beside scikit-learn."""

import time
import tracemalloc
import warnings
from collections.abc import Iterator

from harness import Row, in_turn, main

import numpy as np
from scipy import optimize, sparse
from sklearn import decomposition, exceptions, metrics, mixture

import pgm_models

TOPICS, LENGTH = 10, 100


def corpus(documents: int, words: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Counts, and the true topics, whose words have Zipf's frequencies."""
    rng = np.random.default_rng(0)
    common = 1 / np.arange(1, words + 1)
    topics = rng.dirichlet(0.1 * words * common / common.sum(), TOPICS)
    sizes = rng.multinomial(LENGTH, rng.dirichlet(np.full(TOPICS, 0.1), documents))
    rows = np.concatenate([np.repeat(np.arange(documents), size) for size in sizes.T])
    drawn = [rng.choice(words, n, p=topic) for n, topic in zip(sizes.sum(0), topics, strict=True)]
    cells = np.ones(len(rows)), (rows, np.concatenate(drawn))
    return sparse.csr_array(cells, shape=(documents, words)), topics


def topic_error(fitted: np.ndarray, true: np.ndarray) -> float:
    """The mean total variation between topics, matched one to one."""
    gaps = np.abs(fitted[:, None] / fitted.sum(axis=1)[:, None, None] - true).sum(axis=2) / 2
    return float(gaps[optimize.linear_sum_assignment(gaps)].mean())


def once(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def topic_models(documents: int, words: int) -> Iterator[Row]:
    """Both with their defaults. Theirs scores both sets of topics, on new documents."""
    counts, true = corpus(documents + documents // 5, words)
    train, new = counts[:documents], counts[documents:]
    ours = pgm_models.LatentDirichletAllocation(TOPICS, random_state=0).fit(train)
    theirs = decomposition.LatentDirichletAllocation(TOPICS, random_state=0)
    times = [once(lambda model=model: model.fit(train)) for model in (ours, theirs)]
    errors = [topic_error(model.components_, true) for model in (ours, theirs)]
    their_perplexity, transforming = theirs.perplexity(new), once(lambda: theirs.transform(train))
    theirs.components_ = ours.components_
    theirs.exp_dirichlet_component_ = ours.exp_dirichlet_component_
    our_perplexity = theirs.perplexity(new)
    assert np.isclose(ours.perplexity(new), our_perplexity, rtol=1e-3)
    assert our_perplexity <= their_perplexity, (our_perplexity, their_perplexity)
    assert errors[0] <= errors[1], errors
    yield Row(f"LDA, {documents * LENGTH:,} tokens", times[0], "scikit-learn", times[1])
    yield Row("LDA, transform", once(lambda: ours.transform(train)), "scikit-learn", transforming)
    yield Row("LDA, held-out perplexity", our_perplexity, "scikit-learn", their_perplexity, "")
    yield Row("LDA, distance from the true topics", errors[0], "scikit-learn", errors[1], "")


def growth(documents: int, words: int) -> Iterator[Row]:
    """For each non-zero count, at ten times the size. A ratio of 1 is growth in step."""
    found = []
    for size in (10 * documents, documents):
        counts = corpus(size, words)[0]
        model = pgm_models.LatentDirichletAllocation(TOPICS, max_iter=1, random_state=0)
        tracemalloc.start()
        elapsed = once(lambda counts=counts, model=model: model.fit(counts))
        found.append(np.array([elapsed, tracemalloc.get_traced_memory()[1]]) / counts.nnz)
        tracemalloc.stop()
    work = f"for each count of {10 * documents * LENGTH:,} tokens"
    yield Row(f"LDA, time {work}", found[0][0], "a tenth of them", found[1][0])
    yield Row(f"LDA, memory {work}", found[0][1], "a tenth of them", found[1][1], "bytes")


def mixtures(rows: int, dim: int) -> Iterator[Row]:
    """Ten components for five clusters. An iteration is what 20 more of them add to a fit."""
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=rows)
    x = rng.normal(size=(rows, dim)) + 6 * rng.normal(size=(5, dim))[labels]
    kinds = pgm_models.BayesianGaussianMixture, mixture.BayesianGaussianMixture

    def fit(kind, **options):
        return kind(n_components=10, random_state=0, **options).fit(x)

    ours, theirs = (metrics.adjusted_rand_score(labels, fit(kind).predict(x)) for kind in kinds)
    assert ours >= theirs - 0.01, (ours, theirs)
    works = [lambda k=k, n=n: fit(k, max_iter=n, tol=0) for k in kinds for n in (25, 5)]
    times = np.reshape(in_turn(*works), (2, 2))
    each, name = (times[:, 0] - times[:, 1]).clip(1e-9) / 20, f"Bayesian mixture, {rows:,} by {dim}"
    yield Row(f"{name}, an iteration", each[0], "scikit-learn", each[1])
    whole = [once(lambda kind=kind: fit(kind)) for kind in kinds]
    yield Row(f"{name}, a default fit", whole[0], "scikit-learn", whole[1])


def comparisons(quick: bool) -> Iterator[Row]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        rows = [*topic_models(*((300, 500) if quick else (5000, 5000)))]
        rows += growth(*((20, 200) if quick else (5000, 5000)))
        for shape in [(500, 2)] if quick else [(500, 2), (20_000, 10)]:
            rows += mixtures(*shape)
    yield from rows


if __name__ == "__main__":
    main(comparisons)
