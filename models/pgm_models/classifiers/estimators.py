"""Bayes classifiers: a prior for the class, and a density of the features for each class."""

import copy
import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin

import pgm
from pgm.errors import warn
from pgm_models import decisions
from pgm_models.classifiers.graphs import bayes_classifier
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    Floats,
    Frame,
    RandomState,
    generator,
    whole_number,
)
from pgm_models.common.supervised import Supervised, nonnegative_number, row_weights
from pgm_models.mixtures.graphs import Given, gaussian_mixture, gaussians


@dataclass(eq=False, repr=False, kw_only=True)
class _BayesClassifier(ClassifierMixin, Supervised):  # type: ignore[misc]
    """What the classifiers share. A subclass defines `_start`."""

    _allows_gaps = True
    _is_classifier = True

    priors: ArrayLike | None = None
    unlabelled: Any = None
    n_init: int | None = None
    max_iter: int = MAX_ITER
    tol: float = TOL
    random_state: RandomState = None

    def _start(self, frame: Frame, weights: Floats, priors: Given) -> pgm.Graph:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) features and their labels. NaN is a gap, as is a label of None."""
        self._kept = None
        rows = len(self._matrix(X, reset=True))
        weights, (gaps, labels) = row_weights(sample_weight, rows), self._labels(y, rows)
        if not weights[~gaps].any():
            raise pgm.DataError("`y` has no labelled row of any weight. Label rows of each class.")
        x, codes, _ = self._training_rows(X, labels, weights * ~gaps)
        codes = np.where(gaps, np.nan, codes)
        self._require_cells(x, codes, weights)
        priors = None
        if self.priors is not None:
            shares = decisions.class_priors(
                "priors", self.priors, len(self.classes_), self.classes_
            )
            for ruled_out in self.classes_[shares == 0].tolist():
                raise pgm.DataError(f"`priors` is 0 for {ruled_out!r}. Drop its rows instead.")
            priors = pgm.Parameter(shares, frozen=True)
        frame = {"x": x, "y": codes}
        return self._run_em(self._start(frame, weights, priors), frame, weights=weights)

    def _labels(self, y: Any, rows: int) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Which rows have no label, and the labels with another row's standing in for those."""
        # NumPy would turn NaN among text into text.
        cells = self._target_cells(np.array(y, object) if isinstance(y, list | tuple) else y, rows)
        gaps = np.array(
            [pgm.data.is_gap(cell) or cell in ("", self.unlabelled) for cell in cells.tolist()]
        )
        labels = cells[np.where(gaps, gaps.argmin(), np.arange(rows))]
        is_text = {isinstance(label, str) for label in labels} if labels.dtype == object else ()
        return gaps, np.array(labels.tolist()) if len(is_text) == 1 else labels

    def _codes(self, y: Any, rows: int) -> Floats:
        """Each row's position in `classes_`, or NaN."""
        gaps, labels = self._labels(y, rows)
        return np.where(gaps, np.nan, 0 if gaps.all() else self._known_targets(labels, rows))

    def _require_cells(self, x: Floats, codes: Floats, weights: Floats) -> None:
        """Refuse a class that has rows, but no value in some column to learn from."""
        seen = ~np.isnan(x)
        for code, label in enumerate(self.classes_.tolist()):
            rows = ((codes == code) | np.isnan(codes)) & (weights > 0)
            for column in np.flatnonzero(rows.any() & ~seen[rows].any(axis=0)).tolist():
                raise pgm.DataError(
                    f"Column {self._column_names[column]!r} is empty in every row of the class "
                    f"{label!r}. Give it a value there, or drop it."
                )

    @property
    def priors_(self) -> Floats:
        """(classes,) the probability of each class."""
        return self.model_.parameters["y.probabilities"]

    def with_priors(self, priors: ArrayLike) -> Self:
        """A copy for a population whose classes have the same densities but these shares."""
        model, changed = self.model_, copy.copy(self)
        shares = decisions.class_priors("priors", priors, len(self.classes_), self.classes_)
        changed.model_, changed.priors = model.with_parameters({"y.probabilities": shares}), priors
        return changed

    def discriminants(self, X: Any) -> Floats:
        """(rows, classes) log p(x | class) + log p(class), over each row's observed cells."""
        x, engine = self._inputs(X), self._engine
        codes = range(len(self.classes_))
        return np.column_stack(
            [engine.log_likelihoods({"x": x, "y": np.full(len(x), code)}) for code in codes]
        )

    def predict_proba(self, X: Any) -> Floats:
        """The (rows, classes) posteriors, in the order of `classes_`."""
        return self._response(X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Their logs, which stay finite where the posteriors round to zero."""
        scores = self.discriminants(X)
        for row in np.flatnonzero(np.isneginf(scores).all(axis=1)):
            raise pgm.ImpossibleEvidenceError(
                f"Row {row} has probability zero in every class. Check it, or smooth the fit."
            )
        return np.asarray(log_softmax(scores, axis=1))

    def decision_function(self, X: Any) -> Floats:
        """The (rows,) log odds of the second of two classes, and else the log posteriors."""
        scores = self.predict_log_proba(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label of each row."""
        positions = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[positions])

    def decide(
        self, X: Any, loss: ArrayLike | None = None, *, reject: float | None = None
    ) -> decisions.Decisions:
        """The labels of least expected loss, where `loss[truth, decision]` follows `classes_`."""
        return decisions.decide(self.predict_proba(X), loss, reject=reject, labels=self.classes_)

    def score_samples(self, X: Any) -> Floats:
        """Each row's log p(x), which is low for a row unlike every class."""
        return np.asarray(self._engine.log_likelihoods({"x": self._inputs(X)}))

    def log_likelihoods(self, X: Any, y: Any) -> Floats:
        """Each row's log p(x, y), or log p(x) if it has no label."""
        x = self._inputs(X)
        return np.asarray(self._engine.log_likelihoods({"x": x, "y": self._codes(y, len(x))}))

    def log_likelihood(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The total log p(x, y), which `fit` maximizes."""
        return super().log_likelihood(X, y, sample_weight)

    def conditional_log_likelihood(self, X: Any, y: Any) -> float:
        """The total log p(y | x), to compare with a `GLM` or an MLP."""
        scores = self.predict_log_proba(X)
        codes = self._codes(y, len(scores))
        rows = np.flatnonzero(~np.isnan(codes))
        return float(scores[rows, codes[rows].astype(np.intp)].sum())


class _GaussianClasses(_BayesClassifier):
    _allows_sparse = False

    @property
    def means_(self) -> Floats:
        return self._gaussians()[0]

    @property
    def covariances_(self) -> Floats:
        return self._gaussians()[2]

    def _gaussians(self) -> tuple[Floats, Floats, Floats]:
        last = len(self.model_.graph.factors) - 1
        return self.model_.graph.factors[last].family.linear_gaussian(self.model_.sets(last))


@dataclass(eq=False, repr=False)
class GaussianClassifier(_GaussianClasses):
    """A Gaussian for each class, by maximum likelihood.

    Args:
        covariance_type: "full" is quadratic discriminant analysis, "tied" is linear, and "diag" is
            naive Bayes. "spherical" gives each class one variance.
        priors: Fixed probabilities of the sorted classes. None learns them.
        unlabelled: A label that marks a row with no label, such as -1, as None and NaN always do.
        n_init, max_iter, tol, random_state: For EM, which only gaps need.

    Attributes:
        means_: (classes, columns).
        covariances_: (classes, columns, columns), whatever their type.
    """

    covariance_type: str = "full"

    def _start(self, frame: Frame, weights: Floats, priors: Given) -> pgm.Graph:
        family = gaussians(self.covariance_type)
        return bayes_classifier(len(self.classes_), self.n_features_in_, family, priors=priors)


@dataclass(eq=False, repr=False)
class MixtureClassifier(_GaussianClasses):
    """A mixture of `n_components` Gaussians for each class.

    Each class's mixture is the best of `n_init` on its own rows; EM then refines all together, with
    any unlabelled rows. A "tied" covariance is shared within a class. The other arguments are those
    of `GaussianClassifier`.

    Attributes:
        weights_: (classes, components).
        means_: (classes, components, columns).
        covariances_: (classes, components, columns, columns).
    """

    n_components: int = 2
    covariance_type: str = "full"

    def _start(self, frame: Frame, weights: Floats, priors: Given) -> pgm.Graph:
        count, classes = whole_number("n_components", self.n_components), len(self.classes_)
        graph = gaussian_mixture(count, self.n_features_in_, self.covariance_type)
        rng, fits = generator(self.random_state), []
        options: Any = {"n_init": self.n_init, "max_iter": self.max_iter, "tol": self.tol}
        for code, label in enumerate(self.classes_.tolist()):
            rows = (frame["y"] == code) & (weights > 0)
            if rows.sum() < count:
                raise pgm.DataError(
                    f"The class {label!r} has {rows.sum()} labelled rows, and `n_components` is "
                    f"{count}. Ask for fewer components, or give more rows."
                )
            own = {"y": frame["x"][rows]}
            # The joint fit warns of whatever lasts, in the classifier's own names.
            with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
                try:
                    fit = pgm.em(graph, own, weights=weights[rows], rng=rng, **options)
                except pgm.learn.Interrupted:
                    # One class's mixture is no iteration of the classifier.
                    raise KeyboardInterrupt from None
            fits.append(fit.model.parameters)
        shares, means, covariances = (
            np.stack([fit[key] for fit in fits])
            for key in ("z.probabilities", "y.mean", "y.covariance")
        )
        tied_by = [pgm.Discrete("y", classes)]
        family = gaussians(self.covariance_type, means, covariances, tied_by=tied_by)
        if priors is None:
            totals = [weights[frame["y"] == code].sum() for code in range(classes)]
            priors = np.divide(totals, sum(totals))
        return bayes_classifier(
            classes, self.n_features_in_, family, components=count, priors=priors, weights=shares
        )

    def _gaussians(self) -> tuple[Floats, Floats, Floats]:
        mean, slopes, covariance = (
            part.reshape(len(self.classes_), len(part) // len(self.classes_), *part.shape[1:])
            for part in super()._gaussians()
        )
        return mean, slopes, covariance

    @property
    def weights_(self) -> Floats:
        return self.model_.parameters.get("z.probabilities", np.ones((len(self.classes_), 1)))


@dataclass(eq=False, repr=False)
class BernoulliClassifier(_BayesClassifier):
    """Naive Bayes for binary features.

    Args:
        alpha: Added to each class's counts of ones and of zeros.
        binarize: A cell above this is a one. None requires zeros and ones.
        priors, unlabelled, n_init, max_iter, tol, random_state: As for `GaussianClassifier`.

    Attributes:
        probabilities_: (classes, columns) the chance of a one.
    """

    alpha: float = 1.0
    binarize: float | None = field(default=0.0, kw_only=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _inputs(self, X: Any, *, reset: bool = False) -> Floats:
        x, threshold = self._matrix(X, reset=reset), self.binarize
        if threshold is None:
            self._refuse_cells(x, np.abs(x * (x - 1)) > 0, "Give 0 or 1, or set `binarize`.")
            return x
        if not isinstance(threshold, int | float | np.number) or not np.isfinite(threshold):
            raise pgm.DataError(f"`binarize` is a finite number or None, not {threshold!r}.")
        if reset and not threshold:
            self._warn_of_lost_codes(x)
        return np.where(np.isnan(x), np.nan, x > threshold)

    def _warn_of_lost_codes(self, x: Floats) -> None:
        """A yes or no that is coded as 1 or 2 would be all ones."""
        low, high = np.nanmin(x, axis=0), np.nanmax(x, axis=0)
        for column in np.flatnonzero((low < high) & ((low > 0) == (high > 0))):
            if not ((low[column] < x[:, column]) & (x[:, column] < high[column])).any():
                warn(
                    f"Column {self._label(int(column))!r} has only {low[column]:g} and "
                    f"{high[column]:g}, which `binarize=0` does not tell apart, so it "
                    "says nothing of the class. Recode it, or set `binarize` between them."
                )
                return

    def _start(self, frame: Frame, weights: Floats, priors: Given) -> pgm.Graph:
        extra = nonnegative_number("alpha", self.alpha)
        family = pgm.Bernoulli(
            pgm.Parameter(prior=pgm.Beta(1 + extra, 1 + extra) if extra else None)
        )
        return bayes_classifier(len(self.classes_), self.n_features_in_, family, priors=priors)

    @property
    def probabilities_(self) -> Floats:
        return self.model_.sets(1)["probability"]
