"""Latent Dirichlet allocation, with scikit-learn's names."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import digamma, gammaln, softmax
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

import pgm
from pgm_models.common.estimator import Estimator, Floats, RandomState, generator, whole_number
from pgm_models.common.supervised import nonnegative_number
from pgm_models.topics.graphs import latent_dirichlet_allocation

_SHARES, _WORDS = "topic.probabilities", "word.probabilities"
#: An update moves documents and topics once, where scikit-learn's iteration settles each document.
_UPDATES_PER_ITERATION = 5
#: A fit ends once an update gains less than this for each different word of a document.
_TOL = 1e-6
#: Starting afresh without the settled documents pays once they hold this share of the counts, and
#: this many.
_SETTLED_SHARE, _SETTLED_COUNTS = 0.5, 2000


def _expected_logs(concentrations: Floats) -> Floats:
    return np.asarray(digamma(concentrations) - digamma(concentrations.sum(axis=1, keepdims=True)))


def _variational(start: Any, counts: Any, **options: Any) -> "pgm.learn.VariationalFit":
    cells = counts.tocoo()
    # Rows of one document in a run would each wait for the last one's sum, so eight runs alternate.
    order = np.arange(cells.nnz + -cells.nnz % 8).reshape(8, -1).T.ravel()
    order = order[order < cells.nnz]
    frame = {"document": cells.row[order], "word": cells.col[order]}
    with warnings.catch_warnings():
        # As in scikit-learn, `max_iter` is the usual way for a fit to end.
        warnings.simplefilter("ignore", pgm.ConvergenceWarning)
        return pgm.variational_bayes(start, frame, weights=cells.data[order], n_init=1, **options)


@dataclass
class _Settling:
    """A callback that keeps each document's concentrations from the update at which they settle."""

    sizes: Any
    tol: float
    before: Floats
    latest: Floats
    moving: Any

    def __call__(self, fit: Any) -> bool:
        new = fit.posterior[_SHARES].parameters["concentration"]
        self.before, self.latest = self.latest, np.where(self.moving[:, None], new, self.latest)
        self.moving = self.moving & (np.abs(new - self.before).mean(axis=1) >= self.tol)
        enough = max(_SETTLED_SHARE * self.sizes.sum(), _SETTLED_COUNTS)
        return bool(self.sizes[~self.moving].sum() >= min(enough, self.sizes.sum()))


@dataclass(eq=False, repr=False)
class LatentDirichletAllocation(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Topics of (documents, words) counts, sparse or dense, by `pgm.variational_bayes`.

    scikit-learn's keywords for online learning and for evaluation are taken, and change nothing.

    Args:
        doc_topic_prior: The Dirichlet concentration of each document's topics; by default
            1 / `n_components`, as is `topic_word_prior`.
        max_iter: Each iteration is five updates.
        mean_change_tol: `transform` ends for a document when its counts change by less than this.
        max_doc_update_iter: Or after this many updates.

    Attributes:
        components_: (topics, words) the concentrations of the topics' Dirichlet posteriors.
        bound_: The perplexity of the documents of the last `fit` or `partial_fit`.
    """

    n_components: int = 10
    _: KW_ONLY
    doc_topic_prior: float | None = None
    topic_word_prior: float | None = None
    learning_method: str = "batch"
    learning_decay: float = 0.7
    learning_offset: float = 10.0
    max_iter: int = 10
    batch_size: int = 128
    evaluate_every: int = -1
    total_samples: float = 1e6
    perp_tol: float = 0.1
    mean_change_tol: float = 1e-3
    max_doc_update_iter: int = 100
    n_jobs: int | None = None
    verbose: int = 0
    random_state: RandomState = None

    _allows_gaps, _allows_sparse = False, True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _counts(self, X: Any, *, reset: bool = False) -> Any:
        if sparse.issparse(X):
            # The columns are checked on a blank row, so that nothing is made dense.
            self._matrix(np.zeros((min(X.shape[0], 1), *X.shape[1:])), reset=reset)
        counts = sparse.csr_array(X if sparse.issparse(X) else self._matrix(X, reset=reset))
        counts = counts.astype(np.float64)
        for at in np.flatnonzero(~(np.isfinite(counts.data) & (counts.data >= 0)))[:1]:
            cells = counts.tocoo()
            raise pgm.DataError(
                f"Column {self._label(int(cells.col[at]))!r}, row {cells.row[at]}: "
                f"{cells.data[at]} is no count. Negative values in data, NaN and infinity are not "
                "allowed."
            )
        counts.eliminate_zeros()
        return counts

    def _prior(self, name: str) -> float:
        given = getattr(self, name)
        if given is not None and not nonnegative_number(name, given):
            raise pgm.DataError(f"`{name}` must be above 0, or the posterior is improper.")
        return 1 / whole_number("n_components", self.n_components) if given is None else given

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to (documents, words) counts. `y` is ignored."""
        return self._fit(self._counts(X, reset=True), None)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from more documents, with the topics so far as the prior (Broderick, 2013)."""
        known = self.components_ if self._kept else None
        return self._fit(self._counts(X, reset=known is None), known)

    def _fit(self, counts: Any, known: Floats | None) -> Self:
        if self.learning_method not in ("batch", "online"):
            raise pgm.DataError(
                f"`learning_method` is 'batch' or 'online', not {self.learning_method!r}."
            )
        if not counts.nnz:
            raise pgm.DataError("Every count in `X` is zero. Give at least one word.")
        self.doc_topic_prior_ = self._prior("doc_topic_prior")
        self.topic_word_prior_ = self._prior("topic_word_prior")
        rng, topics = generator(self.random_state), whole_number("n_components", self.n_components)
        start: Any = latent_dirichlet_allocation(
            counts.shape[0],
            counts.shape[1],
            topics,
            doc_topic_prior=self.doc_topic_prior_,
            topic_word_prior=self.topic_word_prior_ if known is None else known,
        )
        if known is not None:
            even = np.full((counts.shape[0], topics), 1 / topics)
            start = pgm.Model(start, {_SHARES: even, _WORDS: known / known.sum(1, keepdims=True)})
        updates = _UPDATES_PER_ITERATION * whole_number("max_iter", self.max_iter, 0)
        options = {"n_jobs": self.n_jobs, "progress": bool(self.verbose), "rng": rng}
        self._tokens = counts.sum()
        with self._keeping_interrupted_fit():
            tol = _TOL * counts.nnz
            self._adopt(_variational(start, counts, max_iter=updates, tol=tol, **options))
        return self

    def _adopt(self, fit: Any) -> None:
        super()._adopt(fit)
        self.components_ = fit.posterior[_WORDS].parameters["concentration"]
        self.n_iter_ = -(-fit.n_iter // _UPDATES_PER_ITERATION)
        self.n_batch_iter_ = self.n_iter_ + 1
        self.bound_ = float(np.exp(-fit.lower_bound / self._tokens))

    @property
    def exp_dirichlet_component_(self) -> Floats:
        """(topics, words) the exponential of each expected log probability."""
        self._current()
        return np.exp(_expected_logs(self.components_))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _documents(self, counts: Any, start: Floats, **options: Any) -> "pgm.learn.VariationalFit":
        """One update of documents alone from these concentrations, and then `max_iter` more."""
        self._current()
        used, own = np.flatnonzero(np.bincount(counts.indices)), self.components_
        known = np.exp(digamma(own[:, used]) - digamma(own.sum(axis=1))[:, None]).clip(1e-100)
        # One more word, which never occurs, takes what those leave.
        known = np.column_stack([known, (1 - known.sum(axis=1)).clip(0)])
        graph = latent_dirichlet_allocation(
            len(start),
            *known.shape[::-1],
            doc_topic_prior=self.doc_topic_prior_,
            word_probabilities=pgm.Parameter(known, frozen=True),
        )
        model = pgm.Model(graph, {_SHARES: softmax(digamma(start), axis=1)})
        return _variational(model, counts[:, used], tol=0, n_jobs=self.n_jobs, **options)

    def _concentrations(self, counts: Any) -> Floats:
        """Each document stops on its own, so that no answer depends on the other rows."""
        found = np.full((counts.shape[0], len(self.components_)), float(self.doc_topic_prior_))
        sizes, before = np.diff(counts.indptr), found.copy()
        rows = np.flatnonzero(sizes)
        left = whole_number("max_doc_update_iter", self.max_doc_update_iter) - 1
        while len(rows):
            # A fit's first update has no callback, so it repeats the last one of the fit before.
            own = _Settling(sizes[rows], self.mean_change_tol, before[rows], found[rows], rows >= 0)
            fit = self._documents(counts[rows], own.before, max_iter=left, callback=own)
            if not fit.n_iter:
                own(fit)
            before[rows], found[rows], left = own.before, own.latest, left - fit.n_iter
            rows = rows[own.moving & (left > 0)]
        return found

    def transform(self, X: Any, *, normalize: bool = True) -> Floats:
        """(documents, topics) each document's mean shares of topics, or its concentrations."""
        found = self._concentrations(self._counts(X))
        return found / found.sum(axis=1, keepdims=True) if normalize else found

    def fit_transform(self, X: Any, y: Any = None, *, normalize: bool = True) -> Floats:
        return self.fit(X).transform(X, normalize=normalize)

    def _bounds(self, counts: Any) -> tuple[float, float]:
        """The documents' part of the bound, and the topics'."""
        own, prior, documents = self.components_, self.topic_word_prior_, 0.0
        if counts.nnz:
            documents = self._documents(
                counts, self._concentrations(counts), max_iter=0
            ).lower_bound
        topics = ((prior - own) * _expected_logs(own) + gammaln(own) - gammaln(prior)).sum()
        return documents, topics + (gammaln(prior * own.shape[1]) - gammaln(own.sum(axis=1))).sum()

    def score(self, X: Any, y: Any = None) -> float:
        """The lower bound on the log evidence of these documents, with the topics as fitted."""
        return float(sum(self._bounds(self._counts(X))))

    def log_likelihood(self, X: Any, *args: Any, **kwargs: Any) -> float:
        raise pgm.UnsupportedError(
            "A topic model's likelihood is intractable. Compare fits by `score` or `perplexity`."
        )

    def perplexity(self, X: Any, sub_sampling: bool = False) -> float:
        """exp(-`score` / words). With `sub_sampling`, `X` stands for `total_samples` documents."""
        counts = self._counts(X)
        if not counts.nnz:
            raise pgm.DataError("Every count in `X` is zero, so it has no perplexity.")
        documents, topics = self._bounds(counts)
        share = counts.shape[0] / self.total_samples if sub_sampling else 1.0
        return float(np.exp(-(documents + share * topics) / counts.sum()))
