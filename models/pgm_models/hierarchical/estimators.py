"""Linear mixed models."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

import pgm
from pgm_models.common.estimator import Floats
from pgm_models.common.inputs import stacked
from pgm_models.common.supervised import Supervised, row_weights
from pgm_models.hierarchical.designs import Table, condensed, whitening
from pgm_models.hierarchical.generalized import check_targets, generalized_maximum
from pgm_models.hierarchical.graphs import VAGUE, mixed_model
from pgm_models.hierarchical.maximum import ZERO, maximum


class MixedModel(RegressorMixin, Supervised):  # type: ignore[misc]
    """A linear regression whose intercept, and any `slopes`, vary at random from group to group.

    `groups` labels each row. A frame or dict of such columns gives crossed or nested effects, and
    `slopes` is then a dict by those columns' names. An intercept, fixed or random, is added unless
    the columns already make a constant. `X` may be None. A row with a gap in `y` adds nothing.

    Args:
        family: "gaussian"; "bernoulli" or "binomial" for a `y` of 0 and 1, or of two labels, with
            the logit link; or "poisson" or "negative-binomial" for counts with the log link.
        reml: Maximize the restricted likelihood, which `log_likelihood` then gives.
        nested: Whether labels count only within the groups of the columns before, as where each
            school has a class "A". Labels that are never used again nest by themselves.
        fit_intercept: False adds no fixed intercept.
        max_iter, tol: As for `pgm.learn.optimize`.

    Attributes:
        coef_, intercept_: The fixed effects. A column that earlier ones determine gets zero.
        standard_errors_, intercept_standard_error_: From the observed information of all
            parameters together; infinite for such a column.
        covariances_: By grouping, that of a group's effects, the intercept first. A lone array of
            labels is named "group".
        effects_: By grouping and then label, the posterior mean of a group's effects.
        noise_variance_: That of a row given its effects, or a negative binomial's dispersion.
        method_: "exact", or how the effects were integrated out.
        converged_: False too if that took draws, since the fit then ends within their noise.
        classes_: The two labels of `y`, if it has any, sorted. The odds are those of the second.
        model_: That of `mixed_model`. Its data need a column `z_<grouping>` for each grouping,
            which holds a one and then any slopes.
    """

    n_features_in_: int

    def __init__(
        self,
        *,
        family: str = "gaussian",
        reml: bool = False,
        nested: bool = False,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-8,
    ) -> None:
        self.family = family
        self.reml = reml
        self.nested = nested
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Any, y: Any, groups: Any, slopes: Any = None) -> Self:
        """Fit to (rows, columns) regressors, with a target, labels and any slopes for each row."""
        self._kept = None
        self.__dict__.pop("classes_", None)
        table, every = self._read(X, y, groups, slopes, reset=True)
        table, used = table.answered()
        labels = {name: [every[name][number] for number in own] for name, own in used.items()}
        if self._family == "gaussian":
            white, to_fixed, plain, unit = _standardized(table)
        elif self.reml:
            raise pgm.DataError('`reml` is for the "gaussian" family. Leave it out.')
        else:
            to_fixed, unit = whitening(table.x), 1.0
            white, plain = table._replace(x=table.x @ to_fixed), np.zeros(to_fixed.shape[1])
        to_random = {name: whitening(z) for name, z in table.z.items()}
        for name, turn in to_random.items():
            if len(turn) > turn.shape[1] or not 1 < len(labels[name]) < len(table.y):
                raise pgm.DataError(
                    f"The effects of {name!r} cannot be told apart: it needs two groups or more, "
                    "fewer groups than rows, and slopes that are not collinear or zero."
                )
        white = white._replace(z={name: z @ to_random[name] for name, z in table.z.items()})
        options: Any = {"max_iter": self.max_iter, "tol": self.tol}
        if self._family == "gaussian":
            restricted = bool(self.reml and len(plain))
            found = maximum(*condensed(white), restricted, len(table.y), **options)
        else:
            found = generalized_maximum(white, self._family, **options)
        self.n_iter_, self.converged_, self.method_ = found.n_iter, found.converged, found.method
        fixed = to_fixed @ (plain + unit * found.weights)
        errors = unit * np.sqrt(np.einsum("ij,jk,ik->i", to_fixed, found.spread, to_fixed))
        errors[~to_fixed.any(axis=1)] = np.inf
        first = int(self._adds["x"])
        self.coef_, self.standard_errors_ = fixed[first:], errors[first:]
        self.intercept_ = float(fixed[:first].sum())
        self.intercept_standard_error_ = float(errors[:first].sum())
        self.noise_variance_ = unit**2 * found.noise
        self.covariances_, self.effects_ = {}, {}
        for name, turn in to_random.items():
            covariance = unit**2 * turn @ found.covariances[name] @ turn.T
            self.covariances_[name] = (covariance + covariance.T) / 2
            self.effects_[name] = {label: np.zeros(len(turn)) for label in every[name]}
            self.effects_[name] |= zip(
                labels[name], unit * found.effects[name] @ turn.T, strict=True
            )
        self.model_ = self._model(len(self.coef_), self.coef_, self.intercept_, nested=self.nested)
        return self

    @property
    def _family(self) -> str:
        name = str(self.family).replace("_", "-")
        return "bernoulli" if name in ("binomial", "logistic") else name

    def _model(self, features: int, weights: Any, intercept: Any, **options: Any) -> pgm.Model:
        dims = {name: len(covariance) for name, covariance in self.covariances_.items()}
        intercept = intercept if self._adds["x"] else ZERO
        values = {f"b_{name}.covariance": own for name, own in self.covariances_.items()}
        graph = mixed_model(
            features,
            dims,
            family=self._family,
            intercept=intercept,
            noise=self.noise_variance_,
            **options,
        )
        return pgm.Model(graph, {**values, "y.weights": np.reshape(weights, (1, -1))})

    def _read(
        self, X: Any, y: Any, groups: Any, slopes: Any, reset: bool = False
    ) -> tuple[Table, dict[str, list[Any]]]:
        """The rows with their intercepts' columns, and each grouping's labels by number."""
        if reset:
            self._adds: dict[str, bool] = {}
        else:
            self._current()
        index, names = pgm.data.row_labels(X), None if reset else list(self.covariances_)
        columns = {} if groups is None and not reset else _groupings(groups, index, names)
        if X is not None:
            x = self._matrix(X, reset=reset)
        elif reset or not self.n_features_in_:
            self.n_features_in_ = 0
            self.__dict__.pop("feature_names_in_", None)
            x = np.empty((len(next(iter(columns.values()), [0])), 0))
        else:
            raise pgm.DataError(f"`X` is None, but `fit` had {self.n_features_in_} columns.")
        if not (isinstance(slopes, Mapping) and slopes.keys() <= columns.keys()):
            if slopes is not None and len(columns) > 1:
                raise pgm.DataError(f"Give `slopes` as a dict by grouping: {list(columns)}.")
            slopes = dict.fromkeys(columns, slopes)
        numbers, labels, z = {}, {}, {}
        for at, name in enumerate(columns):
            if len(columns[name]) != len(x):
                raise pgm.DataError(f"`groups` needs a label in each of the {len(x)} rows.")
            per = list(columns)[: at + 1] if self.nested else [name]
            numbers[name], labels[name] = pgm.data.group_numbers(columns, per)
            own = self._slopes(name, slopes.get(name), index, len(x), reset)
            z[name] = self._with_ones(f"z_{name}", own, True)
            if not reset and z[name].shape[1] != len(self.covariances_[name]):
                raise pgm.DataError(f"Give {name!r} the same columns of `slopes` as in `fit`.")
        targets = np.empty(0) if y is None and not reset else self._targets(y, len(x), reset)
        return Table(self._with_ones("x", x, self.fit_intercept), targets, numbers, z), labels

    def _targets(self, y: Any, rows: int, reset: bool) -> Floats:
        """Numbers, with NaN for gaps."""
        cells = self._target_cells(y, rows)
        if reset and self._family == "bernoulli":
            labels = pgm.data.categories("y", cells)
            words = [isinstance(label, str) for label in labels]
            if len(labels) == 2 and words[0] == words[1] and set(labels) != {0, 1}:
                self.classes_ = np.array(sorted(labels, key=str.casefold if words[0] else None))
        if hasattr(self, "classes_"):
            answer = pgm.conditional(pgm.Discrete("y", self.classes_.tolist()), pgm.Table())
            codes = pgm.encode(pgm.Graph([answer]), {"y": cells}).codes[0]
            return np.where(codes < 0, np.nan, codes)
        targets = pgm.data.floats("y", cells)
        for row in np.flatnonzero(np.isinf(targets))[:1]:
            raise pgm.DataError(f"`y`, row {row}, is infinite. Correct it, or leave it empty.")
        if self._family in ("bernoulli", "poisson", "negative-binomial"):
            check_targets(targets, self._family)
        return targets

    def _slopes(self, name: str, given: Any, index: Any, rows: int, reset: bool) -> Floats:
        if given is None:
            return np.empty((rows, 0))
        columns = pgm.data.columns_of(given := pgm.data.in_row_order(given, index))
        if reset:
            setattr(self, f"_labels_of_slopes of {name}", list(columns or ()))
        cells = stacked(self, f"slopes of {name}", columns) if columns else given
        values = pgm.data.numbers("slopes", cells)
        if len(values) != rows or not np.isfinite(values).all():
            raise pgm.DataError(f"`slopes` needs finite numbers in each of the {rows} rows.")
        return values

    def _with_ones(self, key: str, columns: Floats, wanted: bool) -> Floats:
        """`fit` decides whether a column of ones comes first."""
        if key not in self._adds:
            is_new = whitening(np.column_stack([columns, np.ones(len(columns))]))[-1].any()
            self._adds[key] = bool(wanted and is_new)
        return np.column_stack([np.ones(len(columns)), columns]) if self._adds[key] else columns

    def log_likelihood(self, X: Any, y: Any, groups: Any, slopes: Any = None) -> float:  # type: ignore[override]
        """log p(y | X), with the effects of these groups, old or new, integrated out."""
        table = self._read(X, y, groups, slopes)[0].answered()[0]
        turn, first = whitening(table.x), int(self._adds["x"])
        if not (self.reml and turn.size):
            return float(
                self._engine.log_likelihoods(table._replace(x=table.x[:, first:]).frame)[0]
            )
        white, turn, _, unit = _standardized(table)
        white = white._replace(x=white.x * unit, y=white.y * unit)
        model = self._model(turn.shape[1], [], 0.0, restricted=True)
        volume = np.linalg.slogdet(turn[turn.any(axis=1)] * unit * np.sqrt(2 * np.pi * VAGUE))[1]
        return float(pgm.JunctionTree(model).log_likelihoods(white.frame)[0] + volume)

    def bic(self, X: Any, y: Any, groups: Any, slopes: Any = None) -> float:  # type: ignore[override]
        """The Bayesian information criterion, which counts the rows that have a target."""
        rows = len(self._read(X, y, groups, slopes)[0].answered()[0].y)
        total = self.log_likelihood(X, y, groups, slopes)
        return float(self.n_parameters_ * np.log(rows) - 2 * total)

    def log_likelihoods(self, *args: Any, **options: Any) -> Floats:
        raise pgm.UnsupportedError(
            "Rows of one group have no likelihood of their own. Use `log_likelihood` with `groups`."
        )

    def predict(self, X: Any, groups: Any = None, slopes: Any = None) -> Floats:
        """The mean of each row in its groups or, with no `groups`, in one with no effects."""
        table, labels = self._read(X, None, groups, slopes)
        means = table.x[:, int(self._adds["x"]) :] @ self.coef_ + self.intercept_
        for name, z in table.z.items():
            known = self.effects_[name]
            for label in (label for label in labels[name] if label not in known):
                raise pgm.UnknownNameError(
                    f"`fit` saw no {name} {label!r}. For new groups, predict without `groups`."
                )
            effects = np.array([known[label] for label in labels[name]])
            means += (z * effects[table.groups[name]]).sum(axis=1)
        if self._family == "bernoulli":
            return np.asarray(np.exp(-np.logaddexp(0, -means)))
        return np.asarray(means if self._family == "gaussian" else np.exp(means))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R squared of `predict` with no `groups`, over the rows that have a target."""
        means = self.predict(X)
        targets, weights = self._targets(y, len(means), False), row_weights(sample_weight, len(y))
        seen = ~np.isnan(targets)
        return float(r2_score(targets[seen], means[seen], sample_weight=weights[seen]))


def _groupings(groups: Any, index: Any, known: list[str] | None) -> dict[str, Any]:
    """The columns of labels by name, in the order of `fit` if that is `known`."""
    if groups is None or isinstance(groups, str):
        raise pgm.DataError(
            f"`groups` is a label for each row, or a frame of them, not {groups!r}."
        )
    groups = pgm.data.in_row_order(groups, index)
    columns = pgm.data.columns_of(groups)
    if columns is None:
        cells = pgm.data.as_array(groups, "groups")
        lone = "group" if known is None else known[0]
        columns = (
            {lone: groups} if cells.ndim < 2 else {f"group{k}": c for k, c in enumerate(cells.T)}
        )
    # The graph has variables of these two names.
    columns = {
        f"{k}{'_' * (k in ('x', 'y'))}": pgm.data.in_row_order(c, index) for k, c in columns.items()
    }
    if known is not None and columns.keys() != set(known):
        raise pgm.UnknownNameError(f"`groups` has {list(columns)}, but `fit` had {known}.")
    return {name: columns[name] for name in known or columns}


def _standardized(table: Table) -> tuple[Table, Floats, Floats, float]:
    """Orthogonal regressors and least-squares residuals of unit size, and the way back.

    That is the map to their coefficients, those of least squares, and the residuals' size.
    """
    turn = whitening(table.x)
    x = table.x @ turn
    plain: Any = np.linalg.lstsq(x, table.y)[0]
    residuals = table.y - x @ plain
    unit = float(np.abs(residuals).max())
    if unit <= 1e-14 * np.abs(table.y).max():
        raise pgm.DataError("The regressors fit `y` exactly. Drop some, or give more rows.")
    unit *= float((residuals / unit).std()) or 1.0
    return table._replace(x=x, y=residuals / unit), turn, plain, unit
