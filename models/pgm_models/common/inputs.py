"""How an estimator's arguments meet: `X` by its column names, and the others by its rows."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array

import pgm
from pgm.errors import warn

#: Arguments that have a row for each row of `X`.
_BESIDE_X = ("y", "sample_weight", "inputs")
_MAX_DENSE_CELLS = 1 << 28


def checked_table(estimator: Any, X: Any, reset: bool) -> NDArray[Any] | dict[Any, Any]:
    """A 2-D array, or a frame's columns in the order of `fit`. `reset` records that order."""
    if hasattr(X, "to_frame") and hasattr(X, "name"):
        X = X.to_frame()
    elif estimator._allows_sparse and issparse(X):
        if math.prod(X.shape) > _MAX_DENSE_CELLS:
            raise pgm.DataError(
                f"A sparse `X` is made dense, and its shape {X.shape} is over the limit of "
                f"{_MAX_DENSE_CELLS:,} cells. Keep fewer columns, or fewer rows at a time."
            )
        X = X.toarray()
    columns = None if type(X) is np.ndarray and X.ndim == 2 else pgm.data.columns_of(X)
    if columns is not None:
        index = pgm.data.row_labels(X)
        table: Any = {k: pgm.data.in_row_order(column, index) for k, column in columns.items()}
        shape = pgm.data.row_count(table), len(table)
        if any(np.ndim(column) > 1 for column in table.values() if hasattr(column, "ndim")):
            raise pgm.DataError("Each column of `X` must have one cell a row.")
    else:
        table = pgm.data.as_array(X, "X")
        shape = table.shape
    if len(shape) != 2 or 0 in shape:
        try:
            check_array(np.broadcast_to(0.0, shape))
        except (TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise pgm.DataError(
                f"{reason} `X` has shape {shape}, but needs rows and columns. Reshape your data, "
                "as with X.reshape(-1, 1) for one column."
            ) from None
    named = columns is not None and all(isinstance(name, str) for name in columns)
    if reset:
        estimator.n_features_in_, estimator._labels_in = shape[1], columns and list(columns)
        vars(estimator).pop("feature_names_in_", None)
        if named:
            estimator.feature_names_in_ = np.array(list(table), dtype=object)
        return table  # type: ignore[no-any-return]
    names, owner = getattr(estimator, "feature_names_in_", None), type(estimator).__name__
    known = getattr(estimator, "_labels_in", None) if names is None else names.tolist()
    if (
        columns is not None
        and known
        and (set(known) == set(columns) or (named and names is not None))
    ):
        return in_order("X", table, known)
    if shape[1] != estimator.n_features_in_:
        raise pgm.DataError(
            f"X has {shape[1]} features, but {owner} is expecting {estimator.n_features_in_} "
            "features as input."
        )
    if named != (names is not None):
        problem = (
            f"X has feature names, but {owner} was fitted without feature names"
            if named
            else f"X does not have valid feature names, but {owner} was fitted with feature names"
        )
        warn(f"{problem}, so its columns go by position.")
    return table  # type: ignore[no-any-return]


def in_order(argument: str, columns: dict[Any, Any], known: Sequence[Any]) -> dict[Any, Any]:
    """The columns in the order in which `fit` saw them."""
    if columns.keys() != set(known):
        unseen = sorted(columns.keys() - set(known), key=str)[:5]
        missing = [name for name in known if name not in columns][:5]
        raise pgm.UnknownNameError(
            f"The feature names should match those that were passed during fit. `{argument}` "
            + " and ".join(
                f"{verb} {names}" for verb, names in (("has", unseen), ("lacks", missing)) if names
            )
            + ". Give the same columns, in any order."
        )
    return {name: columns[name] for name in known}


def reads_rows(method: Any) -> bool:
    """Whether it takes `X` and something that goes with it, and is not yet `paired`."""
    if not inspect.isfunction(method):
        return False
    code = method.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return names[1:2] == ("X",) and any(name in (*_BESIDE_X, "lengths") for name in names)


def paired(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method, given plain arrays in the order of the rows of `X`, and lengths as numbers."""
    positional = method.__code__.co_varnames[1 : method.__code__.co_argcount]
    is_fit = method.__name__.startswith("fit")

    @functools.wraps(method)
    def read(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = args and type(args[0]) is np.ndarray and not is_fit
        if is_plain and all(part is None for part in (*args[1:], *kwargs.values())):
            return method(self, *args, **kwargs)
        given = dict(zip(positional, args, strict=False))
        if len(args) > len(given) or "X" not in {**given, **kwargs} or given.keys() & kwargs.keys():
            return method(self, *args, **kwargs)
        given.update(kwargs)
        X = given["X"]
        for name in ("lengths", "y") if self._has_sequences else ():
            if given.get(name) is not None:
                given["X"], given[name] = pgm.data.split_lengths(given["X"], given[name])
        if self._has_sequences and (index := pgm.data.row_labels(X)) is not None:
            self._check_dates(index, given.get("y"), given.get("lengths"))
        for name in _BESIDE_X:
            if is_fit:
                vars(self).pop(f"_labels_of_{name}", None)
            value = given.get(name)
            is_plain = type(value) is np.ndarray and value.dtype.kind != "T"
            if value is not None and not is_plain and not np.isscalar(value):
                given[name] = _beside(self, name, value, X, is_fit)
        return method(self, **given)

    return _all_or_nothing(read) if is_fit else read


def _all_or_nothing(fit: Callable[..., Any]) -> Callable[..., Any]:
    """A fit that fails leaves the last one as it was, and not its model under the new columns."""

    @functools.wraps(fit)
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException as error:
            if not isinstance(error, pgm.learn.Interrupted) or self._kept is before.get("_kept"):
                self.__dict__ = before
            raise

    return guarded


def _beside(estimator: Any, name: str, value: Any, X: Any, is_fit: bool) -> Any:
    index = pgm.data.row_labels(X)
    ordered = pgm.data.in_row_order(value, index)
    if ordered is not value and np.array_equal(index, np.arange(len(index))):
        raise pgm.DataError(
            f"The rows of `X` are 0, 1, 2, ..., and `{name}` has those labels in another order. "
            f"Pass {name}.sort_index() to pair them by label, or {name}.to_numpy() by position."
        )
    columns = pgm.data.columns_of(ordered)
    if columns is None:
        return (
            value if isinstance(value, list | tuple) else _typed(pgm.data.as_array(ordered, name))
        )
    if is_fit:
        setattr(estimator, f"_labels_of_{name}", list(columns))
    return stacked(estimator, name, columns)


def stacked(estimator: Any, name: str, columns: dict[Any, Any]) -> NDArray[Any]:
    """The columns of an argument other than `X`, in the order in which `fit` saw them."""
    known = getattr(estimator, f"_labels_of_{name}", ())
    if len(known) > 1 and all(isinstance(label, str) for label in (*known, *columns)):
        columns = in_order(name, columns, known)
    if len(columns) != 1:
        return pgm.data.matrix(columns)
    return _typed(pgm.data.as_array(*columns.values()))[:, None]


def _typed(cells: NDArray[Any]) -> NDArray[Any]:
    """Numbers as numbers, where a nullable or categorical column gave objects."""
    if cells.dtype == object and set(map(type, cells.flat)) <= {int, float, bool}:
        return np.array(cells.tolist())
    return cells
