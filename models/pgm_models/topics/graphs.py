"""Latent Dirichlet allocation (Blei, Ng and Jordan, 2003)."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

import pgm
from pgm_models.mixtures.graphs import Given


def latent_dirichlet_allocation(
    documents: int | Iterable[Any],
    words: int | Iterable[Any],
    topics: int,
    *,
    doc_topic_prior: ArrayLike = 0.1,
    topic_word_prior: ArrayLike = 0.1,
    word_probabilities: Given = None,
) -> pgm.Graph:
    """document -> topic -> word. A row is a word in a document, and its weight is their count.

    Args:
        documents: Their number, or their labels; likewise `words`.
        doc_topic_prior: The Dirichlet concentration of each document's topics.
        topic_word_prior: That of each topic's words.
        word_probabilities: (topics, words) to start from, or a `pgm.Parameter` that replaces
            `topic_word_prior` too.
    """
    document, topic = pgm.Discrete("document", documents), pgm.Discrete("topic", topics)
    shares = pgm.Parameter(prior=pgm.Dirichlet(doc_topic_prior))
    if not isinstance(word_probabilities, pgm.Parameter):
        prior = pgm.Dirichlet(topic_word_prior)
        word_probabilities = pgm.Parameter(word_probabilities, prior=prior)
    word = pgm.Discrete("word", words)
    return pgm.Graph(
        [
            pgm.conditional(topic, pgm.Table(shares), switch=[document]),
            pgm.conditional(word, pgm.Table(word_probabilities), switch=[topic]),
        ]
    )
