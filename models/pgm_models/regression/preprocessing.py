"""Preprocessing that scikit-learn lacks: inputs with gaps, and virtual examples."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

import pgm
from pgm.errors import warn
from pgm_models.common.cases import fit_versions
from pgm_models.common.estimator import Estimator, Floats, RandomState, generator, whole_number
from pgm_models.common.supervised import row_weights
from pgm_models.mixtures.estimators import GaussianMixture


def virtual_examples(
    X: ArrayLike,
    y: ArrayLike,
    transform: Callable[[Floats, np.random.Generator], ArrayLike],
    copies: int = 1,
    *,
    random_state: RandomState = None,
) -> tuple[Floats, NDArray[Any], Floats]:
    """The rows, then `copies` transformed copies of them with the same targets.

    Args:
        transform: Takes a copy of `X` and a generator, and returns inputs of the same shape whose
            targets are unchanged, such as shifted images.

    Returns:
        `X`, `y` and `sample_weight` for `fit`. A row and its copies weigh one together, so they do
        not pass for more data. In this order, an estimator also holds them out together.
    """
    columns = pgm.data.columns_of(X)
    inputs = pgm.data.floats("X", X) if columns is None else pgm.data.matrix(columns)
    rng, targets = generator(random_state), np.asarray(y)
    if inputs.shape[:1] != targets.shape[:1]:
        raise pgm.DataError(
            f"`X` has shape {inputs.shape} and `y` {targets.shape}. Match their rows."
        )
    parts = [inputs]
    for _ in range(whole_number("copies", copies)):
        parts.append(np.asarray(transform(inputs.copy(), rng), dtype=np.float64))
        if parts[-1].shape != inputs.shape:
            raise pgm.DataError(
                f"`transform` returned shape {parts[-1].shape}. Return that of `X`: {inputs.shape}."
            )
    weights = np.full(len(parts) * len(inputs), 1 / len(parts))
    return np.concatenate(parts), np.concatenate([targets] * len(parts)), weights


@dataclass(eq=False, repr=False)
class MissingInputs(MetaEstimatorMixin, Estimator):  # type: ignore[misc]
    """Lets a GLM or MLP estimator take NaN inputs, by integrating them out under a density.

    The integral is by Monte Carlo, so results are approximate and improve with `n_draws`. Cells
    must be missing at random.

    Args:
        estimator: One with `sample_weight` in `fit`, and `log_likelihoods`.
        density: An estimator of the inputs' density. None is a single Gaussian.
        n_draws: The completions of each row that has a gap.
        n_rounds: How often to fit, each time weighing completions by how they explain the target.

    Attributes:
        estimator_, density_: The fitted copies. The first takes the completions for data, so with
            gaps a GLM has no standard errors, and an MLP's `posterior_` is too narrow. For error
            bars, refit to resamples of the rows.
    """

    estimator: Any
    density: Any = None
    _: KW_ONLY
    n_draws: int = 50
    n_rounds: int = 10
    random_state: RandomState = None

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self.estimator)
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the density to `X`, and then the estimator to its completions."""
        if not hasattr(self.estimator, "log_likelihoods"):
            raise pgm.DataError(
                f"{type(self.estimator).__name__} has no `log_likelihoods`. Use a GLM or an MLP."
            )
        x, rng = self._matrix(X, reset=True), generator(self.random_state)
        targets, weights = _one_for_each_row(y, len(x)), row_weights(sample_weight, len(x))
        self._seed = int(rng.integers(2**31))
        density = GaussianMixture(1) if self.density is None else self.density
        self.density_ = self._seeded(density).fit(x, sample_weight=weights)
        self.estimator_ = self._seeded(self.estimator)
        completions = self._complete(x)
        inputs, rows = completions.x, completions.rows

        def train(shares: Floats) -> Floats:
            fit_versions(self.estimator_, inputs, targets[rows], weights[rows] * shares, rows)
            return np.asarray(self.estimator_.log_likelihoods(inputs, targets[rows]))

        completions.learn(train, whole_number("n_rounds", self.n_rounds))
        self.model_, self.n_iter_ = self.estimator_.model_, self.estimator_.n_iter_
        if is_classifier(self.estimator):
            self.classes_ = self.estimator_.classes_
        return self

    def _seeded(self, estimator: Any) -> Any:
        copy = clone(estimator)
        unseeded = copy.get_params(deep=False).get("random_state", 0) is None
        return copy.set_params(random_state=self._seed) if unseeded else copy

    def _complete(self, x: Floats) -> "pgm.learn.Completions":
        draws = whole_number("n_draws", self.n_draws)
        return pgm.learn.complete_inputs(self.density_.model_, "y", x, draws=draws, rng=self._seed)

    def _averaged(self, method: str, X: Any) -> Floats:
        completions = self._complete(self._matrix(X))
        return completions.average(getattr(self.estimator_, method)(completions.x))

    @available_if(lambda self: is_classifier(self.estimator))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The class probabilities, given each row's observed inputs."""
        return self._averaged("predict_proba", X).clip(0, 1)

    def predict(self, X: Any) -> Any:
        """The mean target, or the most probable label, given each row's observed inputs."""
        if not is_classifier(self.estimator):
            return self._averaged("predict", X)
        positions = self.predict_proba(X).argmax(axis=1)
        return self.classes_[positions]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of a classifier, or the R squared of a regressor."""
        metric = accuracy_score if is_classifier(self.estimator) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def log_likelihood(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The total log p(y | the observed inputs). With gaps, a warning gives its error."""
        x = self._matrix(X)
        completions = self._complete(x)
        targets = _one_for_each_row(y, len(x))[completions.rows]
        logs = self.estimator_.log_likelihoods(completions.x, targets)
        terms, weights = completions.log_average(logs), row_weights(sample_weight, len(x))
        if len(logs) > len(x):
            variances = completions.log_average_variance(logs)
            error = np.hypot(np.sqrt(weights**2 @ variances), weights @ variances / 2)
            warn(
                f"With gaps, the likelihood is a Monte Carlo estimate. Its error is about "
                f"{error:.2g}, and twice that for AIC or BIC. Raise `n_draws` to lower it."
            )
        return float(weights @ terms)


def _one_for_each_row(y: Any, rows: int) -> NDArray[Any]:
    if y is None:
        raise pgm.DataError("MissingInputs requires y to be passed, but the target y is None.")
    targets = np.asarray(y)
    if targets.shape[:1] != (rows,):
        raise pgm.DataError(
            f"`y` has shape {targets.shape}. Give a target for each of {rows} rows."
        )
    return targets
