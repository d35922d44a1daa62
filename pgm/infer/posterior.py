"""What engines return."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.containers.frames import columns_of
from pgm.data.rows import Rows
from pgm.display import Summarized, Summary
from pgm.errors import DataError, UnknownNameError, UnsupportedError, nearest_names
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Input, Variable
from pgm.infer import frames
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.mixtures import leaf_quantiles


class GroupPosterior(Mapping[Any, Any]):
    """One variable's belief in each of its groups, by label.

    Attributes:
        stacked: All of them, with a leading axis in the order of the labels.
    """

    def __init__(self, name: str, labels: Sequence[Any], stacked: Any) -> None:
        self._name, self.stacked = name, stacked
        self._numbers = {label: number for number, label in enumerate(labels)}

    def __getitem__(self, label: Any) -> Any:
        if label not in self._numbers:
            offer = nearest_names(str(label), list(map(str, self._numbers)))
            raise UnknownNameError(f"{self._name!r} has no group {label!r} in these data. {offer}")
        at, found = self._numbers[label], self.stacked
        if isinstance(found, RealMarginal):
            return RealMarginal(found.mean[at], found.covariance[at])
        return found[at]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def to_pandas(self, *level: float) -> Any:
        """A frame with a row for each label."""
        return self.stacked.to_pandas(*level).set_axis(list(self))

    def __repr__(self) -> str:
        return f"<Posterior of {self._name!r} in {len(self)} groups>"


Resolver = Callable[[tuple[int, ...]], Marginal | RealMarginal]
Lookup = dict[str, tuple[slice, tuple[Discrete, ...]]]
_LOOKUPS: WeakKeyDictionary[Graph, Lookup] = WeakKeyDictionary()
_slice: Any = np.ndarray.__getitem__


class Posterior(Summarized, Mapping[Any, Any]):
    """Beliefs by variable name: `post["a"]` is a marginal, and `post["a", "b"]` a joint.

    A discrete variable gives a `Marginal`, and a real one a `RealMarginal`. For cases or steps,
    each has a leading axis of rows.

    Attributes:
        log_evidence: log P(e), or log Z given e; an array with one entry a case for cases.
        exact: False for an approximation.
        method: The engine that gave it.
        impossible: After `impossible="blank"`, which rows had probability zero.
    """

    impossible: Any = np.False_
    rows: Rows | None = None
    #: For a forecast, the model whose leaves have their own quantiles.
    _predictor: Model | None = None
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
        self._probabilities = probabilities.view(Marginal)
        self._resolve = resolve
        # Rounding can carry a sum past 1. A single case with a kept lookup is normalized variable
        # by variable, and is too quick to spare the time.
        if lookup is None or probabilities.ndim > 1:
            np.minimum(probabilities, 1.0, out=probabilities)
        self._lookup = _LOOKUPS.setdefault(graph, {}) if lookup is None else lookup
        self._of_one_case = {} if probabilities.ndim > 1 else self._lookup

    def __getitem__(self, key: Any) -> Any:
        # This path is most of the cost of a query on a small network.
        try:
            states, variables = self._of_one_case[key]
        except (KeyError, TypeError):
            return self._known(key) if type(key) is str and key in self._lookup else self._find(key)
        marginal = _slice(self._probabilities, states)
        marginal.variables = variables
        return marginal

    def _known(self, name: str) -> Marginal:
        states, variables = self._lookup[name]
        marginal: Marginal = _slice(self._probabilities, states).T
        marginal.variables, marginal._rows = variables, self.rows
        return marginal

    def _find(self, key: Any) -> Any:
        variables, offsets = self.graph.variables, self.graph.state_offsets
        members = variables.plate(getattr(key, "name", key)) if not isinstance(key, list) else None
        if members is not None and variables.sizes[members.start]:
            table = np.asarray(self._probabilities)[
                offsets[members.start] : offsets[members.stop]
            ].T
            prototype = replace(variables[members.start], name=getattr(key, "name", key))
            return labelled(
                table.reshape(*table.shape[:-1], len(members), -1), [prototype], self.rows
            )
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
        return self._with_labels(self._resolve(numbers), numbers)

    def _with_labels(self, found: Any, numbers: tuple[int, ...]) -> Any:
        parts: tuple[Any, ...] = (
            (found.mean, found.covariance)
            if isinstance(found, RealMarginal)
            else (np.asarray(found),)
        )
        if self.impossible.ndim:
            parts = tuple(np.where(self.impossible, np.nan, part.T).T for part in parts)
        if not isinstance(found, RealMarginal):
            return labelled(parts[0], found.variables, self.rows)
        reals: list[Any] = [self.graph.variables[number] for number in numbers]
        names = tuple(name for real in reals for name in real.column_names)
        model = self._predictor if len(numbers) == 1 else None
        quantiles = partial(leaf_quantiles, model, self, numbers[0]) if model else found.quantiles
        return RealMarginal(parts[0], parts[1], names=names, rows=self.rows, quantiles=quantiles)

    def blank(self, rows: BoolArray, cases: BoolArray) -> None:
        """Mark these rows, which make up these cases or sequences, as having no answer."""
        self.impossible, np.asarray(self._probabilities)[:, rows] = rows, np.nan
        if np.ndim(self.log_evidence):
            self.log_evidence = np.where(cases, -np.inf, self.log_evidence)
        else:
            self.log_evidence = -np.inf
            self.log_evidences: Any = np.where(cases, -np.inf, self.log_evidences)

    def to_pandas(self, *names: str | Variable, level: float = 0.95) -> Any:
        """These variables' marginals, or all, under (variable, state). One case gives a Series."""
        variables = self.graph.variables
        chosen = [variables[n].name for n in variables.numbers_of(names)] if names else self
        return frames.side_by_side({name: self[name] for name in chosen}, level)

    def by_group(self, name: str | Variable) -> GroupPosterior:
        """For a long table, the beliefs about a variable that has `per`, by its groups' labels."""
        find = getattr(self._resolve, "by_group", None)
        if find is None:
            raise DataError("This posterior has no groups. Give `query_cases` a grouped table.")
        found: GroupPosterior = find(self.graph.variables.number(name))
        return found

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
        mark = ":" * any(state[-1:].isdigit() for state in belief.states)
        return variable.name, ", ".join(f"{state}{mark} {p:.4g}" for state, p in pairs)


class SequencePosterior(Posterior):
    """Beliefs with one row a step. `log_evidence` is the sum of each sequence's `log_evidences`."""

    def __init__(
        self, graph: Graph, probabilities: FloatArray, log_evidences: FloatArray, resolve: Resolver
    ) -> None:
        super().__init__(graph, probabilities, float(log_evidences.sum()), resolve)
        self.log_evidences = log_evidences

    def as_forecast(self, model: Model, frame: Any, past: int, inputs: Any) -> Self:
        """With the labels of the steps that follow the `past` rows of `frame`."""
        self.rows = Rows.of(frame).continued(past, self._probabilities.shape[1], inputs)
        given = set(map(str, columns_of(inputs) or ()))
        observed = (v for v in model.variables if given & {v.name, *getattr(v, "column_names", ())})
        self._predictor = model if all(isinstance(v, Input | Discrete) for v in observed) else None
        return self


def of_rows(resolve: Resolver, rows: int | slice) -> Resolver:
    """Narrow answers that have an axis of rows to one row, or to some."""
    return partial(_narrowed, resolve, rows)


def _narrowed_quantiles(quantiles: Any, rows: int | slice, levels: list[float]) -> list[FloatArray]:
    return [own[rows] for own in quantiles(levels)]


def _narrowed(
    resolve: Resolver, rows: int | slice, variables: tuple[int, ...]
) -> Marginal | RealMarginal:
    whole = resolve(variables)
    if isinstance(whole, RealMarginal):
        ends = whole.quantiles and partial(_narrowed_quantiles, whole.quantiles, rows)
        return RealMarginal(whole.mean[rows], whole.covariance[rows], quantiles=ends)
    return labelled(np.asarray(whole)[rows], whole.variables)


@dataclass(frozen=True, repr=False)
class Explanation(Summarized):
    """A value for each variable, evidence included, and log p(assignment).

    For a sequence, each value is an array with one entry a step. `pgm.queries` also gives the
    discrete ones as `state_numbers`.
    """

    assignment: dict[str, Any]
    log_probability: float
    state_numbers: dict[str, Any] | None = field(default=None, compare=False)

    def to_pandas(self) -> Any:
        """A Series; or for a path, a frame with the index and column types of the data."""
        own = self.assignment
        return (own if isinstance(own, frames.Columns) else frames.Columns(own, axes=0)).to_pandas()

    def summary(self) -> Summary:
        title = f"Explanation, log probability {self.log_probability:.6g}"
        return Summary(title, ["variable", "value"], self.assignment.items())
