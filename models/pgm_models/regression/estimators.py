"""Generalized linear models: the template, and the estimator with standard errors."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

import pgm
from pgm.errors import warn
from pgm_models.common.cases import has_versions
from pgm_models.common.estimator import Floats, RandomState, whole_number
from pgm_models.common.fitted import Attribute
from pgm_models.common.responses import ByFamily
from pgm_models.common.supervised import nonnegative_number
from pgm_models.regression.fitting import fit_glm

#: Weights that were scaled to a total miss it by less than this share.
_ROUNDING = 1e-9


@dataclass(eq=False, repr=False)
class GLM(ByFamily):
    """A generalized linear model, fitted by iteratively reweighted least squares.

    It is a classifier for the families "bernoulli" and "softmax", and else a regressor.

    It halves a step that does not gain. With many rows it takes its start and its curvature from a
    sample, so most steps cost one pass, and `X` is not copied. The curvature is a square matrix
    over all coefficients; with many thousands, use `pgm.learn.optimize` on `glm(...)`.

    Args:
        family: "gaussian", "bernoulli", "softmax", "poisson" or "gamma".
        link: One of those of `pgm.GLM`. None is "identity", "logit", "logit", "log" and "log".
        alpha: Adds `alpha * sum(coef_**2)` to the deviance.
        basis: Fixed basis functions: a function from `X` to their (rows, features) values, or a
            scikit-learn transformer.
        fit_intercept: False keeps the intercept at zero.
        max_iter: The most Newton steps.
        tol: Stop when a step promises less than this share of the deviance.
        n_init, random_state: As in other estimators, but the fit has no random part.

    Attributes:
        coef_: (features,), or (classes, features) for a softmax, whose first row is then zero
            unless `alpha` is positive.
        intercept_: A number, or (classes,) for a softmax.
        standard_errors_, intercept_standard_error_: From the expected information, scaled by
            `dispersion_`. They are infinite for coefficients that the data do not determine.
            There are none if several rows are versions of one case, as under `MissingInputs`.
        deviance_: Twice the log-likelihood short of a perfect fit, at a dispersion of 1.
        dispersion_: Pearson's estimate for "gaussian" and "gamma", and else 1. `model_` and
            `log_likelihood` use the maximum-likelihood one.
    """

    _allows_many_outputs = False

    def _reported(self, block: Floats) -> Any:
        """A block's one row, or a row for every class of a softmax."""
        if self.family != "softmax":
            return block[0]
        return np.concatenate(
            [np.zeros((len(self.classes_) - len(block), *block.shape[1:])), block]
        )

    def _unreported(self, value: ArrayLike) -> Floats:
        values = pgm.data.floats("coefficients", value)
        assert self._kept is not None
        has_baseline = self.family == "softmax" and self._kept.model.graph.factors[
            0
        ].family.settings().get("baseline", True)
        return values[1:] - values[0] if has_baseline and values.ndim else values

    coef_ = Attribute("y.weights", _reported, _unreported)
    intercept_ = Attribute("y.bias", _reported, _unreported)

    @property
    def _observed(self) -> str:  # type: ignore[override]
        return "x" if self.basis is None else ""

    family: str = "gaussian"
    link: str | None = None
    _: KW_ONLY
    alpha: float = 0.0
    basis: Any = None
    fit_intercept: bool = True
    max_iter: int = 100
    tol: float = 1e-11
    n_init: int = 1
    random_state: RandomState = None

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) inputs and one target for each row."""
        decay, tol = nonnegative_number("alpha", self.alpha), nonnegative_number("tol", self.tol)
        max_iter, intercept = whole_number("max_iter", self.max_iter), bool(self.fit_intercept)
        # Decay must treat all classes alike, so then none is the baseline.
        baseline = not (decay and self.family == "softmax")
        bias = None if intercept else pgm.Parameter(zeros=True)
        family = pgm.GLM(self.family, self.link, bias=bias, baseline=baseline)
        x, targets, weights = rows = self._training_rows(X, y, sample_weight)
        child = self._child(targets)
        self.model_, fit, self.deviance_ = fit_glm(child, family, rows, decay, max_iter, tol)
        self.n_iter_, self.converged_ = fit.n_iter, fit.converged
        options: dict[str, Any] = {"decay": decay, "intercept": intercept}
        errors, rank = family.standard_errors(self._factor[1], x, weights, **options)
        self.dispersion_ = self._pearson_dispersion(x, targets, weights, rank)
        scale = np.sqrt(max(self.dispersion_, np.finfo(float).tiny))
        self.standard_errors_ = self._reported(scale * errors["weights"])
        self.intercept_standard_error_ = self._reported(scale * errors["bias"])
        if has_versions(self):
            # The information of these rows takes no account of which version is the true one.
            del self.standard_errors_, self.intercept_standard_error_
        undetermined = np.isinf(errors["weights"]).any(axis=0)
        self._warn(fit.stop_reason == "diverged", self._is_on_edge(x, weights), undetermined)
        return self

    def _inputs(self, X: Any, *, reset: bool = False) -> Floats:
        values = self._matrix(X, reset=reset)
        if self.basis is None:
            return values
        if not (callable(self.basis) or hasattr(self.basis, "transform")):
            raise pgm.DataError(f"`basis` is a function or a transformer, not {self.basis!r}.")
        if reset:
            self.basis_ = self.basis if callable(self.basis) else clone(self.basis).fit(values)
        features = np.asarray(getattr(self.basis_, "transform", self.basis_)(values), np.float64)
        if (
            features.shape[:1] != (len(values),)
            or not features.size
            or not np.isfinite(features).all()
        ):
            raise pgm.DataError(
                f"`basis` must give finite numbers of shape ({len(values)}, features). It gave "
                f"shape {features.shape}, with {np.sum(~np.isfinite(features))} that are not."
            )
        return features.reshape(len(values), -1)

    def _pearson_dispersion(self, x: Floats, targets: Floats, weights: Floats, rank: int) -> float:
        family, params = self._factor
        if "dispersion" not in params:
            return 1.0
        chi_square = self.deviance_
        if self.family != "gaussian":
            x, targets, weights = (part[weights > 0] for part in (x, targets, weights))
            mean, variance = family.moments(params | {"dispersion": np.ones(1)}, x)
            chi_square = weights @ ((targets - mean)[:, 0] ** 2 / variance[:, 0, 0])
        spare = weights.sum() - rank
        if spare > _ROUNDING * rank:
            return float(chi_square / spare)
        remedy = (
            "A `sample_weight` counts copies of its row, so scale the weights to a mean of 1."
            if np.count_nonzero(weights) > rank
            else "Give more rows, or fewer columns."
        )
        warn(
            f"The rows count as {weights.sum():.3g}, which leaves none over the {rank} "
            f"coefficients, so `dispersion_` and the standard errors are infinite. {remedy}"
        )
        return np.inf

    def _is_on_edge(self, x: Floats, weights: Floats) -> bool:
        """Whether a link that needs a positive predictor has been driven to zero in some row."""
        if self.family != "poisson" or self.link in (None, "log"):
            return False
        predictor = (x @ self.coef_ + self.intercept_)[weights > 0]
        return bool(predictor.min() < 1e-6 * predictor.max())

    def _warn(self, diverges: bool, on_edge: bool, undetermined: Any) -> None:
        kind: type[Warning] = pgm.ConvergenceWarning
        if on_edge:
            self.converged_ = False
            message = (
                f"The {self.link} link has driven some row's mean to zero, so the fit may be short "
                "of the maximum and its standard errors are unreliable. Use the log link."
            )
        elif diverges:
            cause = "The classes are" if self._is_classifier else "Some zero counts are"
            message = (
                f"{cause} separable, wholly or in part, so the likelihood has no maximum and some "
                "coefficients are arbitrarily large. Set `alpha` above 0."
            )
        elif undetermined.any():
            labels = self._column_names if self.basis is None else range(len(undetermined))
            names = [label for label, bad in zip(labels, undetermined, strict=True) if bad]
            message = (
                f"The columns {names[:10]}{' and more' * (len(names) > 10)} are collinear or "
                "constant, so the data do not determine their coefficients. Drop some, or set "
                "`alpha` above 0."
            )
            kind = pgm.PgmWarning
        elif not self.converged_ and self.tol:
            message = f"The fit had not converged after {self.n_iter_} steps. Raise `max_iter`."
        else:
            return
        warn(message, kind)

    @available_if(lambda self: self._is_classifier)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Floats:
        """The linear predictor: (rows,) for two classes, and else (rows, classes)."""
        scores = self._inputs(X) @ self.coef_.T + self.intercept_
        return np.asarray(np.diff(scores)[:, 0] if scores.shape[1:] == (2,) else scores)
