"""What the estimators share: checked input, a fit by `pgm.em`, and scores from the engine."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import exceptions
from sklearn.base import BaseEstimator, DensityMixin

import pgm
from pgm_models.common.fitted import Attribute, Kept, contents, sealing, with_columns
from pgm_models.common.inputs import checked_table, paired, reads_rows

Floats: TypeAlias = NDArray[np.float64]
Frame: TypeAlias = Mapping[str, Any]
RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"

MAX_ITER = 1000
TOL = 1e-7

# The engine does not import scikit-learn, whose users filter this warning by its class.
pgm.ConvergenceWarning.__bases__ = (pgm.PgmWarning, exceptions.ConvergenceWarning)


class NotFittedError(pgm.PgmError, exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator was used before `fit`."""


def generator(random_state: RandomState) -> np.random.Generator:
    """A generator from anything that scikit-learn or pgm takes as a seed."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise pgm.DataError(
            f"`random_state` is a whole number from 0 up or a generator, not {random_state!r}."
        ) from None


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """An argument that counts something, checked."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise pgm.DataError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def component_count(n_components: Any, rows: int, name: str = "n_components") -> int:
    """A checked number of components, for data with this many rows."""
    count = whole_number(name, n_components)
    if count > rows:
        raise pgm.DataError(
            f"`{name}` is {count}, but the data have only n_samples={rows} rows. Ask for fewer "
            "components, or give more rows."
        )
    return count


class Estimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose whole fitted state is a `pgm.Model`.

    A subclass lists its arguments in `__init__`, as scikit-learn requires. One that calls `_run_em`
    has `n_init`, `max_iter`, `tol` and `random_state` among them, and may have `n_jobs`.

    Attributes:
        model_: The fitted model.
        n_iter_: The number of updates in the best restart.
        converged_: Whether that restart met `tol`.
        history_: Its log-likelihood plus log prior after each update, from 0.
    """

    _kept: Kept | None = None
    _assigned: Mapping[str, Any] = {}
    #: The vector of `model_` whose entries are the columns of `X`.
    _observed = "y"
    _labels_in: list[Any] | None = None
    #: Whether NaN in `X` is a gap to be summed or integrated out, rather than an error.
    _allows_gaps = True
    #: Whether a sparse `X` is taken, and made dense, as where scikit-learn's counterpart takes it.
    _allows_sparse = False
    _has_sequences = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in dir(cls):
            if not name.startswith("_") and reads_rows(method := inspect.getattr_static(cls, name)):
                setattr(cls, name, paired(method))
        for name, own in list(vars(cls).items()):
            if name.endswith("_") and isinstance(own, property) and own.fset is None:
                setattr(cls, name, sealing(own))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_gaps
        tags.input_tags.sparse = self._allows_sparse
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._kept is not None

    def __getstate__(self) -> Any:
        if self._kept is not None:
            self._current()
        return super().__getstate__()

    def _current(self) -> Kept:
        """The fitted state, with any edit that was made in place."""
        kept = self._kept
        if kept is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        for attribute, (array, agreed) in tuple(kept.lent.items()) if kept.lent else ():
            if contents(array) != agreed:
                self._assign(attribute, array)
                kept = self._kept or kept
                kept.lent[attribute] = array, contents(array)
        return kept

    def _assign(self, attribute: Attribute, value: Any) -> None:
        if self._kept is None:
            raise NotFittedError(f"Call `fit` before you assign `{attribute.name}`.")
        self._replace(attribute, attribute.blocks(self, value))

    def _replace(self, attribute: Attribute, blocks: dict[str, Any]) -> None:
        """Change one attribute. The arrays of the others stay open to edits."""
        assert self._kept is not None
        kept = Kept(self._kept.model.with_parameters(blocks))
        kept.lent = {own: pair for own, pair in self._kept.lent.items() if own is not attribute}
        self._kept = kept

    @property
    def model_(self) -> pgm.Model:
        return self._current().model

    @model_.setter
    def model_(self, model: pgm.Model) -> None:
        columns = tuple(getattr(self, "feature_names_in_", ()))
        self._kept = Kept(with_columns(model, self._observed, columns) if columns else model)

    @property
    def _engine(self) -> "pgm.JunctionTree":
        return self._current().engine

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters. A model with a symmetry, such as rotation, lowers it."""
        return pgm.learn.count_parameters(self.model_.graph)

    def _table(self, X: Any, reset: bool) -> NDArray[Any] | dict[Any, Any]:
        """`reset` records the columns of `X`; otherwise they must be as recorded."""
        if not reset and self._kept is None:
            self._current()
        return checked_table(self, X, reset)

    def _columns(self, X: Any, *, reset: bool = False) -> dict[str, Any]:
        """The columns of `X`, each of its own type, by `_column_names`."""
        table = self._table(X, reset)
        columns = table.values() if isinstance(table, dict) else table.T
        return dict(zip(self._column_names, columns, strict=True))

    def _matrix(self, X: Any, *, reset: bool = False) -> Floats:
        """`X` as checked (rows, columns) floats."""
        is_ready = type(X) is np.ndarray and X.ndim == 2 and X.size and self._kept and not reset
        if is_ready and X.shape[1] == self.n_features_in_ and not self._labels_in:
            table = X
        else:
            table = self._table(X, reset)
        if isinstance(table, dict) or table.dtype.kind not in "fiub":
            values = pgm.data.matrix(table if isinstance(table, dict) else dict(enumerate(table.T)))
        else:
            values = table.astype(np.float64, copy=False)
        if math.isfinite(np.vdot(values, values)):
            return values
        if self._allows_gaps:
            self._refuse_cells(values, np.isinf(values), "Use a finite number, or NaN for a gap.")
            if reset and np.isnan(values[0]).any():
                for column in np.flatnonzero(np.isnan(values).all(axis=0)).tolist():
                    raise pgm.DataError(
                        f"Column {self._label(column)!r} is empty, so nothing can be learned of "
                        "it. Drop it."
                    )
        else:
            self._refuse_cells(values, ~np.isfinite(values), "No cell may be NaN or infinity.")
        return values

    def _refuse_cells(self, values: NDArray[Any], bad: NDArray[np.bool_], remedy: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0].tolist()
            raise pgm.DataError(
                f"Column {self._label(column)!r}, row {row}: {values[row, column]} is not "
                f"allowed. {remedy}"
            )

    def _label(self, column: int) -> int | str:
        return self._column_names[column] if hasattr(self, "feature_names_in_") else column

    @property
    def _column_names(self) -> list[str]:
        """The names of the columns seen by `fit`, or else x0, x1, ..."""
        numbered = (f"x{column}" for column in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def _by_label(self, name: str, given: Any, axes: str, **known: Any) -> Any:
        """An argument by position. Each letter is an axis: "f" is the columns of `X`."""
        names = getattr(self, "feature_names_in_", None)
        if given is None or isinstance(given, str):
            return given
        if "f" not in known:
            size = getattr(self, "n_features_in_", 0)
            known["f"] = pgm.data.Axis.unnamed(size) if names is None else pgm.data.Axis(names)
        # A symbol that no row has is not in a crosstab.
        fill = 0.0 if "s" in axes else None
        return pgm.data.by_label(name, given, [known[letter] for letter in axes], fill)

    def _run_em(self, start: pgm.Graph | pgm.Model, frame: Any, **options: Any) -> Self:
        """Fit by EM, in which `tol=0` asks for a set number of plain updates.

        `options` go to `pgm.em`. Ctrl-C leaves the estimator fitted to the last iteration.
        """
        with self._keeping_interrupted_fit():
            self._adopt(pgm.em(start, frame, **(self._em_settings | options)))
        return self

    @property
    def _em_settings(self) -> dict[str, Any]:
        return {
            "n_init": self.n_init,
            "max_iter": self._max_updates,
            "tol": self._least_gain,
            "rng": generator(self.random_state),
            "n_jobs": getattr(self, "n_jobs", None),
            "progress": bool(getattr(self, "verbose", False)),
        }

    @property
    def _max_updates(self) -> Any:
        return self.max_iter

    @property
    def _least_gain(self) -> Any:
        return self.tol

    @contextmanager
    def _keeping_interrupted_fit(self) -> Iterator[None]:
        try:
            yield
        except pgm.learn.Interrupted as interruption:
            self._adopt(interruption.fit)
            raise

    def _adopt(self, fit: pgm.Fit) -> None:
        self.model_ = fit.model
        self.n_iter_ = fit.n_iter
        self.converged_ = fit.converged
        self.history_ = fit.history
        self._fitted_log_likelihood, self._fitted_rows = fit.log_likelihood or 0.0, fit.rows

    def log_likelihood(self, X: Any, *args: Any, **kwargs: Any) -> float:
        """The total log-likelihood, on the arguments of `fit`."""
        raise NotImplementedError

    def aic(self, X: Any, *args: Any, **kwargs: Any) -> float:
        """Akaike's criterion, on the arguments of `fit`. Lower is better."""
        return 2 * self.n_parameters_ - 2 * self.log_likelihood(X, *args, **kwargs)

    def bic(self, X: Any, *args: Any, sample_weight: Any = None, **kwargs: Any) -> float:
        """The Bayesian information criterion, on the arguments of `fit`. Lower is better."""
        rows: float = (
            row_count(X)
            if isinstance(X, Mapping)
            else X.shape[0]
            if hasattr(X, "toarray")
            else len(X)
        )
        if sample_weight is not None:
            if "sample_weight" not in inspect.signature(self.log_likelihood).parameters:
                raise pgm.UnsupportedError(
                    f"{type(self).__name__} takes no `sample_weight`. Repeat the data instead."
                )
            rows = pgm.data.floats("sample_weight", sample_weight).sum()
            kwargs["sample_weight"] = sample_weight
        total = self.log_likelihood(X, *args, **kwargs)
        return float(self.n_parameters_ * np.log(rows) - 2 * total)


class TemplateEstimator(Estimator):
    """An estimator of the density of `X`. A subclass defines `_graph`, and perhaps `_frame`."""

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        """`X` as data for the graph: by default, the vector `y`."""
        return {"y": self._matrix(X, reset=reset)}

    def _graph(self, frame: Frame) -> pgm.Graph | pgm.Model:
        """What EM starts from."""
        raise NotImplementedError


class CaseEstimator(DensityMixin, TemplateEstimator):  # type: ignore[misc]
    """A density over independent rows."""

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) data with NaN for gaps. `y` is ignored."""
        frame = self._frame(X, reset=True)
        return self._run_em(self._graph(frame), frame, weights=sample_weight)

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row's observed cells."""
        return np.asarray(self._engine.log_likelihoods(self._frame(X)))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density of the rows."""
        scores = self.score_samples(X)
        return float(np.add.reduce(scores)) / len(scores)

    def log_likelihood(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The total log density of the rows."""
        data = pgm.encode(self.model_.graph, self._frame(X), weights=sample_weight)
        scores = self._engine.log_likelihoods(data)
        if data.weights is None:
            return float(scores.sum())
        return float(data.weights[data.weights > 0] @ scores[data.weights > 0])

    def _draws(self, n_samples: int, random_state: RandomState) -> Frame:
        seed = self.random_state if random_state is None else random_state
        return pgm.sample(self.model_, whole_number("n_samples", n_samples), rng=generator(seed))


class SequenceEstimator(TemplateEstimator):
    """A density over sequences, laid end to end in `X` with their `lengths`.

    The second argument of its methods is scikit-learn's unused `y`, or hmmlearn's `lengths`.
    `lengths` may name a column of `X` that labels the sequences.
    """

    _has_sequences = True

    def _check_dates(self, index: Any, y: Any, lengths: ArrayLike | None) -> None:
        pgm.data.check_dates(index, given_lengths({"": index}, y, lengths))

    def fit(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Self:
        """Fit to (steps, columns) data with NaN for gaps."""
        frame = self._frame(X, reset=True)
        return self._run_em(self._graph(frame), frame, lengths=given_lengths(frame, y, lengths))

    def log_likelihood(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> float:
        """The total log density of the sequences."""
        frame = self._frame(X)
        scores = self._engine.log_likelihoods(frame, lengths=given_lengths(frame, y, lengths))
        return float(np.add.reduce(scores))

    def score(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> float:
        """The total log density, as in hmmlearn."""
        return self.log_likelihood(X, y, lengths=lengths)


def row_count(frame: Frame) -> int:
    return len(next(iter(frame.values())))


def given_lengths(frame: Frame, second: Any, lengths: ArrayLike | None) -> ArrayLike | None:
    """`lengths`, or else the second argument unless it has a label for each row, as `y` does.

    A one for each row is the lengths of one-step sequences.
    """
    if lengths is not None or second is None:
        return lengths
    candidate = np.atleast_1d(np.asarray(second))
    are_ones = candidate.ndim == 1 and candidate.dtype.kind in "iu" and (candidate == 1).all()
    return None if len(candidate) == row_count(frame) and not are_ones else candidate
