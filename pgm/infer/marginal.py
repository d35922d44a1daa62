"""The posterior of one variable, or of a few."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.rows import Rows
from pgm.display import Summary
from pgm.errors import DataError, UnknownNameError, nearest_names
from pgm.graph.variables import Discrete
from pgm.infer import frames


class Marginal(np.ndarray[Any, np.dtype[np.float64]]):
    """Probabilities with one axis for each variable, after any axis of cases or steps.

    It is a NumPy array that also takes states, as in `marginal["yes"]`. A whole number is a
    position, unless the states are numbered otherwise, such as 1, 2, 3; then it is a state, as in
    evidence. Arithmetic, and slices of the states, give plain arrays.
    """

    __slots__ = ("_rows", "variables")
    _rows: Rows | None
    variables: tuple[Discrete, ...]

    @property
    def states(self) -> tuple[str, ...]:
        """The states along the last axis."""
        return self.variables[-1].states

    def __getitem__(self, key: Any) -> Any:
        table: Any = np.asarray(self)
        variables = getattr(self, "variables", ())
        if type(key) is str and table.ndim == 1 and variables:
            return table[variables[0].index(key)]
        parts = key if isinstance(key, tuple) else (key,)
        if variables and parts and all(isinstance(part, str) for part in parts):
            if len(parts) != len(variables):
                raise DataError(f"Name a state for each of {[v.name for v in variables]}.")
            return table[(..., *map(Discrete.index, variables, parts))][()]
        # A tuple of one position is how NumPy's own helpers walk an array.
        is_walk = isinstance(key, tuple) and len(key) == 1 == table.ndim
        if not variables or is_walk or any(part is None or np.ndim(part) > 1 for part in parts):
            return table[key]
        leading = table.ndim - len(variables)
        if isinstance(key, float | bool | np.floating | np.bool_) and leading:
            parts = (..., key)
        skip = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        rest = parts[skip + 1 :]
        index = [*parts[:skip], *[_ALL] * (table.ndim - skip - len(rest)), *rest]
        if len(index) != table.ndim:
            return table[key]
        kept = [v for v, part in zip(variables, index[leading:], strict=True) if _is_all(part)]
        index[leading:] = map(_position, variables, index[leading:])
        found = table[tuple(index)]
        is_whole = all(_is_all(part) or np.isscalar(part) for part in index[leading:])
        return labelled(found, kept) if kept and is_whole else found

    def __iter__(self) -> Iterator[Any]:
        table: Any = np.asarray(self)
        variables = getattr(self, "variables", ())
        if table.ndim < 2 or not variables:
            return iter(np.asarray(self))
        return (labelled(part, variables[1 - table.ndim :]) for part in table)

    def argmax(self, *args: Any, **kwargs: Any) -> Any:
        return _marked(np.asarray(self).argmax(*args, **kwargs))

    def argmin(self, *args: Any, **kwargs: Any) -> Any:
        return _marked(np.asarray(self).argmin(*args, **kwargs))

    def __reversed__(self) -> Iterator[Any]:
        return iter([*self][::-1])

    def copy(self, order: Any = "C") -> "Marginal":
        return labelled(np.asarray(self).copy(order), *self._labels)

    def __copy__(self) -> "Marginal":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "Marginal":
        return self.copy()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Any:
        return labelled, (np.asarray(self), *self._labels)

    @property
    def _labels(self) -> tuple[tuple[Discrete, ...], Rows | None]:
        return getattr(self, "variables", ()), getattr(self, "_rows", None)

    def to_pandas(self) -> Any:
        """A Series by state; or for rows, a frame with their index and a column for each state."""
        return frames.probabilities(np.asarray(self), *self._labels)

    def to_dict(self) -> dict[Any, Any]:
        """Probabilities by state, or by tuple of states for a joint."""
        table = np.asarray(self)
        result = {}
        for at in np.ndindex(*table.shape[-len(self.variables) :]):
            names = tuple(v.states[s] for v, s in zip(self.variables, at, strict=True))
            result[names if len(names) > 1 else names[0]] = table[(..., *at)].tolist()
        return result

    def _summary(self) -> Summary | None:
        """None where it has lost its labels, or has too many axes for a table."""
        table, (variables, rows) = np.asarray(self), self._labels
        if table.ndim == 2 and len(variables) == 1:
            title = f"Marginal of {variables[0].name!r} in {len(table)} rows"
            return _by_row(title, self.states, table, rows)
        if table.ndim != len(variables) or not variables:
            return None
        lines = (
            (*(v.states[s] for v, s in zip(variables, at, strict=True)), float(p))
            for at, p in np.ndenumerate(table)
        )
        return Summary("Marginal", [*(v.name for v in variables), "probability"], lines)

    def _repr_html_(self) -> str | None:
        return summary.html() if (summary := self._summary()) else None

    def __repr__(self) -> str:
        return summary.text() if (summary := self._summary()) else repr(np.asarray(self))

    __str__ = __repr__


_ALL = slice(None)


def _by_row(title: str, columns: Sequence[str], table: FloatArray, rows: Rows | None) -> Summary:
    rows = rows or Rows()
    has_index = rows.index is not None and len(rows.index) == len(table)
    labels = rows.index if has_index else range(rows.first, rows.first + len(table))
    return Summary(title, ["row", *columns], ((n, *p) for n, p in zip(labels, table, strict=True)))


class _Position(np.intp):
    """A number that is known to be no state, so that `m[m.argmax()]` is the largest entry."""


def _marked(found: Any) -> Any:
    return found if found.ndim else _Position(found)


def _is_all(part: Any) -> bool:
    return isinstance(part, slice) and part == _ALL


def _position(variable: Discrete, part: Any) -> Any:
    """One axis of an index, with any states turned into their positions."""
    if isinstance(part, slice | _Position):
        return part
    if isinstance(part, list | np.ndarray) and np.ndim(part):
        kind = np.asarray(part).dtype.kind
        # Arrays of integers come from NumPy's own sorts and searches.
        are_states = isinstance(part, list) and variable.is_renumbered
        if kind == "b" or (kind in "iu" and not are_states):
            return part
        return np.array([variable.index(state) for state in part], np.intp)
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        if not variable.is_renumbered:
            return part
        if variable.find(part) is None:
            raise UnknownNameError(
                f"{variable.name!r} has no state {part}. "
                f"{nearest_names(str(part), variable.states)} To go by position, "
                "index np.asarray(marginal)."
            )
    return variable.index(part)


def labelled(
    table: FloatArray, variables: Sequence[Discrete], rows: Rows | None = None
) -> Marginal:
    marginal = np.minimum(table, 1.0).view(Marginal)
    marginal.variables, marginal._rows = tuple(variables), rows
    return marginal


@dataclass(frozen=True, eq=False)
class RealMarginal:
    """The posterior mean (dim,) and covariance (dim, dim), after any axis of cases or steps.

    As an array it is the mean. With hidden discrete parents these are the moments of a mixture.
    """

    mean: FloatArray
    covariance: FloatArray
    _: KW_ONLY
    names: tuple[str, ...] = field(default=(), repr=False)
    rows: Rows | None = field(default=None, repr=False)
    #: Gives the quantiles at some levels, where they are known not to be a Gaussian's.
    quantiles: Callable[[list[float]], list[FloatArray] | None] | None = field(
        default=None, repr=False
    )

    def to_pandas(self, level: float = 0.95) -> Any:
        """`mean`, `sd`, and the ends `lower` and `upper` of a central interval.

        The interval is that of a Gaussian with these moments, except in the forecast of a
        variable that hidden states alone decide, such as an HMM's emission, and where an engine
        for hidden reals has draws.
        """
        return frames.moments(self, level)

    @property
    def variance(self) -> FloatArray:
        return np.diagonal(self.covariance, axis1=-2, axis2=-1).clip(0)

    @property
    def sd(self) -> FloatArray:
        return np.sqrt(self.variance)

    def interval(self, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """The ends of the central interval that `to_pandas` gives, shaped as `mean`."""
        from statistics import NormalDist

        if not 0 < level < 1:
            raise DataError(f"`level` lies between 0 and 1, not {level!r}.")
        levels = [(1 - level) / 2, (1 + level) / 2]
        ends = self.quantiles(levels) if self.quantiles else None
        lower, upper = ends or (self.mean + NormalDist().inv_cdf(p) * self.sd for p in levels)
        return lower, upper

    def _repr_html_(self) -> str | None:
        names = self.names or tuple(map(str, range(self.mean.shape[-1])))
        if self.mean.ndim == 1:
            lines = zip(names, self.mean, self.sd, strict=True)
            return Summary("Marginal", ["variable", "mean", "sd"], lines).html()
        if self.mean.ndim > 2:
            return None
        columns = [f"{name} {moment}" for moment in ("mean", "sd") for name in names]
        title, table = f"Marginal in {len(self.mean)} rows", np.hstack([self.mean, self.sd])
        return _by_row(title, columns, table, self.rows).html()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self.mean, dtype=dtype, copy=copy)
