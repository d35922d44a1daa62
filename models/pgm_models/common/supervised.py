"""What the estimators of p(y | x) share: checked targets, and predictions by the engine."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

import pgm
from pgm_models.common.estimator import Estimator, Floats

Params = dict[str, Floats]


def child_variable(distribution: str, outputs: int, name: str = "y") -> pgm.Variable:
    """The variable of a distribution. `outputs` counts its entries, or the classes of a softmax."""
    if distribution == "softmax":
        return pgm.Discrete(name, outputs)
    if distribution == "bernoulli" and outputs == 1:
        return pgm.Discrete(name, 2)
    return (pgm.Count if distribution in ("bernoulli", "poisson") else pgm.Real)(name, outputs)


def sole_factor(model: pgm.Model) -> tuple[Any, Params]:
    """The family of a model's one factor, and its parameters."""
    return model.graph.factors[0].family, {name: v[0] for name, v in model.sets(0).items()}


def nonnegative_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise pgm.DataError(f"`{name}` must be a finite number from 0 up, not {value!r}.")
    return float(value)


def row_weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    """Checked weights, of which some are positive. A weight counts copies of its row."""
    if sample_weight is None:
        return np.ones(rows)
    weights = pgm.data.floats("sample_weight", sample_weight)
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (rows,):
        raise pgm.DataError(f"`sample_weight` has shape {weights.shape}. Give {rows} numbers.")
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(bad.argmax())
        raise pgm.DataError(
            f"`sample_weight`, row {row}: {weights[row]} is not finite and from 0 up."
        )
    if not weights.any():
        raise pgm.DataError("Every sample weight is zero. Give some rows a positive weight.")
    if weights.sum() < 1e-100:
        raise pgm.DataError("The sample weights are so small that they underflow. Scale them up.")
    return weights


class Supervised(Estimator):
    """An estimator whose `model_` is of `y` given the input `x`.

    Attributes:
        classes_: A classifier's sorted labels. The states of `y` are their positions.
    """

    _observed = "x"
    _allows_gaps = False
    _allows_sparse = True
    _is_classifier = False
    _allows_many_outputs = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = self._allows_many_outputs
        return tags

    def _inputs(self, X: Any, *, reset: bool = False) -> Floats:
        """The factor's regressors."""
        return self._matrix(X, reset=reset)

    def _training_rows(
        self, X: Any, y: Any, sample_weight: ArrayLike | None
    ) -> tuple[Floats, NDArray[Any], Floats]:
        """Checked inputs, targets and weights. It forgets any earlier fit."""
        self._kept = None
        x = self._inputs(X, reset=True)
        weights = row_weights(sample_weight, len(x))
        cells = self._target_cells(y, len(x))
        if not self._is_classifier:
            return x, self._numbers(cells), weights
        self.classes_, codes = _distinct_labels(cells)
        present = self.classes_[np.bincount(codes, weights) > 0].tolist()
        if len(present) < 2:
            raise pgm.DataError(
                f"`y` has only one class, {present[0]!r}, so there is nothing to tell apart. Give "
                "rows of at least two classes."
            )
        return x, codes, weights

    def _target_cells(self, y: Any, rows: int) -> NDArray[Any]:
        if y is None:
            raise pgm.DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        try:
            cells = np.asarray(y)
            if cells.dtype.kind == "U" and "nan" in cells and not isinstance(y, np.ndarray):
                # NumPy has spelled out a NaN among strings.
                cells = np.asarray(y, dtype=object)
            if cells.ndim != 1 and not (self._allows_many_outputs and cells.ndim == 2):
                cells = column_or_1d(cells, warn=True)
        except (TypeError, ValueError) as error:
            raise pgm.DataError(f"Give `y` one target for each row: {error}") from None
        if len(cells) != rows:
            raise pgm.DataError(f"`X` has {rows} rows and `y` has {len(cells)}. Make them equal.")
        return cells

    def _numbers(self, cells: NDArray[Any]) -> Floats:
        """Real targets as (rows, outputs)."""
        try:
            values = pgm.data.floats("y", cells).reshape(len(cells), -1)
        except pgm.DataError as error:
            raise type(error)(
                f"`y` must hold numbers; for labels, use a classifier. {error}"
            ) from None
        refuse_targets(values, ~np.isfinite(values), "No target may be NaN or infinity.")
        return values

    def _known_targets(self, y: Any, rows: int) -> NDArray[Any]:
        cells = self._target_cells(y, rows)
        if not self._is_classifier:
            values, dim = self._numbers(cells), self.model_.variables["y"].dim
            if values.shape[1] != dim:
                raise pgm.DataError(f"`y` has {values.shape[1]} columns. Give {dim}, as in `fit`.")
            return values
        labels, codes = _distinct_labels(cells)
        positions = {label: position for position, label in enumerate(self.classes_.tolist())}
        for number, label in enumerate(labels.tolist()):
            if label not in positions:
                raise pgm.UnknownNameError(
                    f"`y`, row {(codes == number).argmax()}: {label!r} is none of the classes seen "
                    f"by `fit`. Choose from {list(positions)}."
                )
        return np.array([positions[label] for label in labels.tolist()])[codes]

    @property
    def _factor(self) -> tuple[Any, Params]:
        return sole_factor(self.model_)

    def _response(self, X: Any) -> Floats:
        """The (rows, outputs) means or (rows, classes) probabilities."""
        return np.asarray(self._engine.query_cases({"x": self._inputs(X)})["y"])

    def log_likelihoods(self, X: Any, y: Any) -> Floats:
        """Each row's log p(y | x)."""
        x = self._inputs(X)
        frame = {"x": x, "y": self._known_targets(y, len(x))}
        return np.asarray(self._engine.log_likelihoods(frame))

    def log_likelihood(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The total log p(y | x), with all constants."""
        terms = self.log_likelihoods(X, y)
        weights = row_weights(sample_weight, len(terms))
        return float(weights[weights > 0] @ terms[weights > 0])


def distinct_rows(
    x: Floats, targets: NDArray[Any], weights: Floats
) -> tuple[Floats, NDArray[Any], Floats]:
    """Each row once, in sorted order, with the weight of all its copies.

    A random start then depends neither on the order of the rows nor on how copies are given.
    """
    first, (totals,) = merged_rows(x, targets, weights)
    return x[first], targets[first], totals


def merged_rows(
    x: Floats, targets: NDArray[Any], weights: Floats, *others: Floats
) -> tuple[NDArray[np.intp], list[Floats]]:
    """Where each of `distinct_rows` first occurs, and its totals of `weights` and of `others`."""
    kept = np.flatnonzero(weights)
    rows = np.column_stack([x, targets])[kept]
    _, first, copies = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    totals = (np.bincount(copies.ravel(), own[kept]) for own in (weights, *others))
    return kept[first], [total.astype(np.float64) for total in totals]


def center_and_spread(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each column's mean, and a positive scale that a few rare values cannot make tiny."""
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    center, extent = weights @ values / weights.sum(), np.ptp(values, axis=0)
    squares = np.square(values - center)
    spread = np.maximum(np.sqrt(weights @ squares / weights.sum()), extent / 8)
    return center, np.where(extent > 0, spread, 1.0)


def refuse_targets(values: Floats, bad: NDArray[np.bool_], remedy: str) -> None:
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise pgm.DataError(f"`y`, row {row}: {values[row, column]} is not allowed. {remedy}")


def _distinct_labels(cells: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted labels, and each row's position among them."""
    pgm.data.refuse_times("y", cells[:1])
    if cells.dtype.kind == "f":
        refuse_targets(
            cells[:, None], ~np.isfinite(cells[:, None]), "No label may be NaN or infinity."
        )
    elif cells.dtype == object:
        for row, cell in enumerate(cells):
            if pgm.data.is_gap(cell):
                raise pgm.DataError(f"`y`, row {row} has no label. Give it one, or drop the row.")
    try:
        labels = np.unique(cells)
    except TypeError:
        raise pgm.DataError("`y` mixes text and numbers. Make all labels of one type.") from None
    kind = "binary" if labels.dtype.kind in "biuU" else type_of_target(labels)
    if kind not in ("binary", "multiclass"):
        raise pgm.DataError(
            f"Unknown label type: {kind}. Labels are whole numbers, booleans or strings; for real "
            "targets, use a regressor."
        )
    return labels, np.searchsorted(labels, cells)
