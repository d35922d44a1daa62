"""What engines return."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pgm.arrays import FloatArray
from pgm.display import Summarized, Summary
from pgm.errors import DataError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.variables import Discrete, Variable


class Marginal(np.ndarray[Any, np.dtype[np.float64]]):
    """Probabilities with one axis for each variable, after any axis of cases or steps.

    It is a NumPy array that also takes state names, as in `marginal["yes"]`. Arithmetic and
    slicing give plain arrays.
    """

    __slots__ = ("variables",)
    variables: tuple[Discrete, ...]

    @property
    def states(self) -> tuple[str, ...]:
        """The states along the last axis."""
        return self.variables[-1].states

    def __getitem__(self, key: Any) -> Any:
        names = key if isinstance(key, tuple) else (key,)
        if names and all(isinstance(name, str) for name in names):
            if len(names) != len(self.variables):
                raise DataError(f"Name a state for each of {[v.name for v in self.variables]}.")
            key = (..., *map(Discrete.index, self.variables, names))
            return np.asarray(self)[key][()]
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Any:
        return labelled, (np.asarray(self), getattr(self, "variables", ()))

    def to_dict(self) -> dict[Any, Any]:
        """Probabilities by state, or by tuple of states for a joint."""
        table = np.asarray(self)
        result = {}
        for at in np.ndindex(*table.shape[-len(self.variables) :]):
            names = tuple(v.states[s] for v, s in zip(self.variables, at, strict=True))
            result[names if len(names) > 1 else names[0]] = table[(..., *at)].tolist()
        return result

    def __repr__(self) -> str:
        variables = getattr(self, "variables", ())
        if self.ndim == 2 and len(variables) == 1:
            title, lines = (
                f"Marginal of {self.variables[0].name!r} in {len(self)} rows",
                np.asarray(self),
            )
            return Summary(
                title, ["row", *self.states], ((n, *p) for n, p in enumerate(lines))
            ).text()
        if self.ndim != len(variables) or not variables:
            return repr(np.asarray(self))
        rows = (
            (*(v.states[s] for v, s in zip(variables, at, strict=True)), float(p))
            for at, p in np.ndenumerate(np.asarray(self))
        )
        return Summary("Marginal", [*(v.name for v in variables), "probability"], rows).text()

    __str__ = __repr__


def labelled(table: FloatArray, variables: Sequence[Discrete]) -> Marginal:
    marginal = np.minimum(table, 1.0).view(Marginal)
    marginal.variables = tuple(variables)
    return marginal


@dataclass(frozen=True, eq=False)
class RealMarginal:
    """The posterior mean (dim,) and covariance (dim, dim), after any axis of cases or steps.

    As an array it is the mean. With hidden discrete parents these are the moments of a mixture.
    """

    mean: FloatArray
    covariance: FloatArray

    @property
    def variance(self) -> FloatArray:
        return np.diagonal(self.covariance, axis1=-2, axis2=-1).clip(0)

    @property
    def sd(self) -> FloatArray:
        return np.sqrt(self.variance)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self.mean, dtype=dtype, copy=copy)


Resolver = Callable[[tuple[int, ...]], Marginal | RealMarginal]
Lookup = dict[str, tuple[slice, tuple[Discrete, ...]]]
_LOOKUPS: WeakKeyDictionary[Graph, Lookup] = WeakKeyDictionary()


class Posterior(Summarized, Mapping[Any, Any]):
    """Beliefs by variable name: `post["a"]` is a marginal, and `post["a", "b"]` a joint.

    A discrete variable gives a `Marginal`, and a real one a `RealMarginal`. For cases or steps,
    each has a leading axis of rows.

    Attributes:
        log_evidence: log P(e), or log Z given e; an array with one entry a case for cases.
        exact: False for an approximation.
        method: The engine that gave it.
    """

    exact = True
    method = "junction tree"

    def __init__(
        self,
        graph: Graph,
        probabilities: FloatArray,
        log_evidence: Any,
        resolve: Resolver | None = None,
        lookup: Lookup | None = None,
    ) -> None:
        """`probabilities` is (all states,) or (all states, rows), by `graph.state_offsets`.

        `resolve` answers, on demand, for real variables and for several variables at once.
        """
        self.graph = graph
        self.log_evidence = log_evidence
        # Rounding can carry a sum past 1. A single case with a kept lookup is normalized variable
        # by variable, and is too quick to spare the time.
        if lookup is None or probabilities.ndim > 1:
            np.minimum(probabilities, 1.0, out=probabilities)
        self._probabilities = probabilities.view(Marginal)
        self._resolve = resolve
        self._lookup = _LOOKUPS.setdefault(graph, {}) if lookup is None else lookup

    def __getitem__(self, key: Any, _slice: Any = np.ndarray.__getitem__) -> Any:
        # This path is most of the cost of a query on a small network.
        try:
            states, variables = self._lookup[key]
        except (KeyError, TypeError):
            return self._find(key)
        marginal = _slice(self._probabilities, states)
        if marginal.ndim > 1:
            marginal = marginal.T
        marginal.variables = variables
        return marginal

    def _find(self, key: Any) -> Any:
        variables, offsets = self.graph.variables, self.graph.state_offsets
        members = variables.plate(getattr(key, "name", key)) if not isinstance(key, list) else None
        if members is not None and variables.sizes[members.start]:
            table = np.asarray(self._probabilities)[
                offsets[members.start] : offsets[members.stop]
            ].T
            return table.reshape(*table.shape[:-1], len(members), -1)
        numbers = tuple(map(variables.number, key if isinstance(key, tuple | list) else [key]))
        if len(numbers) == 1 and variables.sizes[numbers[0]]:
            variable = variables[numbers[0]]
            states = slice(int(offsets[numbers[0]]), int(offsets[numbers[0] + 1]))
            self._lookup[variable.name] = (states, (variable,))
            return self[variable.name]
        if not numbers or len(set(numbers)) < len(numbers):
            raise DataError(f"Name at least one variable, and each once, not {key!r}.")
        if len({bool(size) for size in variables.sizes[list(numbers)]}) > 1:
            raise UnsupportedError(
                f"{key!r} mixes discrete and real variables. Ask for each kind on its own, or give "
                "the discrete ones as evidence."
            )
        if self._resolve is None:
            raise UnsupportedError(f"The {self.method} posterior has no answer for {key!r}.")
        return self._resolve(numbers)

    def __iter__(self) -> Iterator[str]:
        return iter(self.graph.variables.names)

    def __len__(self) -> int:
        return len(self.graph.variables)

    def __contains__(self, key: object) -> bool:
        return key in self.graph.variables

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def summary(self) -> Summary:
        kind = f"{'Exact' if self.exact else 'Approximate'} posterior ({self.method})"
        if self._probabilities.ndim > 1:
            title = f"{kind} for {self._probabilities.shape[1]} rows"
            shown = self.graph.variables if self._probabilities.shape[1] else ()
            return Summary(
                title, ["variable", "belief in the first row"], map(self._describe, shown)
            )
        title = f"{kind}, log evidence {self.log_evidence:.6g}" if self.exact else kind
        return Summary(title, ["variable", "belief"], map(self._describe, self.graph.variables))

    def _describe(self, variable: Variable) -> tuple[str, str]:
        try:
            belief = self[variable.name]
        except UnsupportedError:
            return variable.name, "not available"
        if isinstance(belief, RealMarginal):
            pairs = zip(np.atleast_2d(belief.mean)[0], np.atleast_2d(belief.sd)[0], strict=True)
            return variable.name, ", ".join(f"{mean:.4g} (sd {sd:.4g})" for mean, sd in pairs)
        pairs = zip(belief.states, np.atleast_2d(belief)[0], strict=True)
        return variable.name, ", ".join(f"{state} {p:.4g}" for state, p in pairs)


class SequencePosterior(Posterior):
    """Beliefs with one row a step. `log_evidence` is the sum of each sequence's `log_evidences`."""

    def __init__(
        self, graph: Graph, probabilities: FloatArray, log_evidences: FloatArray, resolve: Resolver
    ) -> None:
        super().__init__(graph, probabilities, float(log_evidences.sum()), resolve)
        self.log_evidences = log_evidences


def of_rows(resolve: Resolver, rows: int | slice) -> Resolver:
    """Narrow answers that have an axis of rows to one row, or to some."""
    return partial(_narrowed, resolve, rows)


def _narrowed(
    resolve: Resolver, rows: int | slice, variables: tuple[int, ...]
) -> Marginal | RealMarginal:
    whole = resolve(variables)
    if isinstance(whole, RealMarginal):
        return RealMarginal(whole.mean[rows], whole.covariance[rows])
    return labelled(whole[rows], whole.variables)


@dataclass(frozen=True, repr=False)
class Explanation(Summarized):
    """A value for each variable, evidence included, and log p(assignment).

    For a sequence, each value is an array with one entry a step.
    """

    assignment: dict[str, Any]
    log_probability: float

    def summary(self) -> Summary:
        title = f"Explanation, log probability {self.log_probability:.6g}"
        return Summary(title, ["variable", "value"], self.assignment.items())
