"""Terms for factors whose real variables are observed, in any family, and for soft evidence."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, safe_log
from pgm.errors import BudgetError, ModelError, UnsupportedError
from pgm.graph.graph import Graph, Instance
from pgm.graph.model import Model, one_set
from pgm.graph.statistics import Batch, Counts, Rows, Statistics
from pgm.infer.terms import Setting, Slot, Term
from pgm.plan.rows import slots

#: A factor that is not a table is evaluated for at most this many joint hidden states.
_MAX_STATES = 1 << 20


def sort_factors(graph: Graph, given: BoolArray) -> tuple[list[Instance], list[Instance]]:
    """The factors that are one table in all rows, and the others that are not linear-Gaussian."""
    fixed, varying = [], []
    for instance in graph.instances():
        factor = graph.factors[instance.factor]
        if factor.is_table and not given[list(instance.variables)].any():
            fixed.append(instance)
        elif instance.factor not in graph.gaussian_factors:
            varying.append(instance)
    return fixed, varying


def factor_terms(
    setting: Setting, varying: Sequence[Instance], rows: slice, probe: tuple[int, ...]
) -> list[Term]:
    """The terms of those factors and of soft evidence, and last that of any probe."""
    terms: list[Term] = [FactorTerm(setting, instance, rows) for instance in varying]
    for variable, likelihood in setting.data.likelihoods.items():
        terms.append(Likelihood((Slot(variable),), likelihood[rows].T))
    if probe:
        states = math.prod(setting.graph.variables.sizes[list(probe)].tolist())
        ones = np.broadcast_to(1.0, (states, rows.stop - rows.start))
        terms.append(Likelihood(tuple(map(Slot, probe)), ones))
    return terms


def require_marginals(terms: Iterable[Term]) -> None:
    """Refuse a discrete child of a hidden real value, which only the likelihood can ignore."""
    for term in terms:
        if isinstance(term, FactorTerm) and term.blind.any():
            raise term.hidden_parent(term.blind)


class _Discrete:
    """What a bound term says when it has no real variables of its own."""

    def log_peaks(self) -> float:
        return 0.0

    def moments(
        self, variables: Sequence[int], posterior: FloatArray, filtered: bool
    ) -> tuple[FloatArray, FloatArray]:
        raise UnsupportedError("This term has no real variables.")

    def complete(self, states: IntArray, rng: np.random.Generator | None) -> dict[int, FloatArray]:
        return {}


@dataclass(frozen=True, eq=False)
class Likelihood(_Discrete):
    """Soft evidence, or with a table of ones a probe whose posterior is a joint."""

    scope: tuple[Slot, ...]
    weights: FloatArray
    variables: tuple[int, ...] = ()

    def bind(self, model: Model) -> "Likelihood":
        return self

    @property
    def log_table(self) -> FloatArray:
        return safe_log(self.weights)

    def statistics(self, weights: FloatArray) -> dict[int, Statistics]:
        return {}


class FactorTerm:
    """One factor over a run of rows, with its observed variables read from the data."""

    variables: tuple[int, ...] = ()

    def __init__(self, setting: Setting, instance: Instance, rows: slice) -> None:
        graph, data = setting.graph, setting.data
        self.setting, self.instance, self.rows = setting, instance, rows
        self.factor = factor = graph.factors[instance.factor]
        self.count = rows.stop - rows.start
        members = slots(instance)
        self.hidden = [
            at
            for at, slot in enumerate(members)
            if factor.sizes[at] and not setting.given[slot.variable]
        ]
        self.scope = tuple(members[at] for at in self.hidden)
        self.shape = tuple(factor.sizes[at] for at in self.hidden)
        if math.prod(self.shape) > _MAX_STATES and not factor.is_table:
            raise BudgetError(
                f"{factor.name} has {len(self.hidden)} hidden variables, too many for an exact "
                "table. Use pgm.Gibbs or pgm.MeanField, which never build one."
            )
        self.columns: dict[int, Array] = {
            at: data.column(variable, lag, rows)
            if factor.sizes[at] or variable in data.values
            else np.full((self.count, factor.scope[at].width), np.nan)
            for at, (variable, lag) in enumerate(members)
            if at not in self.hidden
        }
        self.active = data.during(graph.spans[instance.factor], rows)
        self.counted = self.active
        if factor.directed:
            self.counted = self.active & setting.needed[instance.variables[-1], rows]
        self.has_inputs = self.active & self._check_gaps()
        discrete_child = bool(factor.sizes[-1:] and factor.sizes[-1])
        #: A discrete child that is not needed still takes its table, for the sake of its marginal.
        self.evaluated = self.has_inputs if discrete_child else self.counted
        #: Rows where even that is impossible, since a real parent is hidden.
        self.blind = (
            self.active & ~self.has_inputs if discrete_child else np.zeros(self.count, bool)
        )
        self._designs: dict[Any, FloatArray] = {}
        self._groups: dict[int, list[tuple[Any, tuple[int, ...]]]] = {}

    def _check_gaps(self) -> BoolArray:
        """Refuse a needed row with a real gap, and return the rows whose parents have none."""
        complete = np.ones(self.count, dtype=bool)
        for at, column in self.columns.items():
            if self.factor.sizes[at] or not np.isnan(column.sum()):
                continue
            gaps = np.isnan(column)
            is_child = self.factor.directed and at == len(self.factor.sizes) - 1
            absent = (
                gaps.all(axis=1) if is_child and self.factor.family.skips_gaps else gaps.any(axis=1)
            )
            if (absent & self.counted).any():
                raise self.refusal(at, int(np.argmax(absent & self.counted)))
            complete &= is_child | ~absent
        return complete

    def refusal(self, at: int, row: int) -> UnsupportedError:
        variable: Any = self.setting.graph.variables[self.instance.variables[at]]
        name = variable.column_names[int(np.argmax(np.isnan(self.columns[at][row])))]
        return UnsupportedError(
            f"Column {name!r}, row {self.rows.start + row - self.instance.lags[at]}, is hidden, "
            f"and {self.factor.name} ({type(self.factor.family).__name__}) cannot integrate it out "
            "exactly. Supply the value, or use pgm.Gibbs."
        )

    def hidden_parent(self, rows: BoolArray) -> UnsupportedError:
        """The refusal for the first of `rows`, in which a real parent is hidden."""
        row = int(np.argmax(rows))
        gaps = (at for at, column in self.columns.items() if np.isnan(column[row]).any())
        return self.refusal(next(gaps), row)

    def groups(self, mask: BoolArray) -> list[tuple[Any, tuple[int, ...]]]:
        """The rows of `mask`, split by the states of the observed switches."""
        known = [self.columns[at] for at in range(len(self.factor.switches)) if at in self.columns]
        if not known:
            return [(slice(None) if mask.all() else np.flatnonzero(mask), ())] * bool(mask.any())
        rows = np.flatnonzero(mask)
        states, inverse = np.unique(np.stack(known)[:, rows], axis=1, return_inverse=True)
        split = np.split(
            rows[np.argsort(inverse, kind="stable")], np.cumsum(np.bincount(inverse))[:-1]
        )
        return list(zip(split, map(tuple, states.T.tolist()), strict=False))

    def cells(self, mask: BoolArray) -> Iterator[tuple[int, Any, int, Array, FloatArray]]:
        """(joint hidden state, rows, parameter set, y, x) wherever the factor applies."""
        factor, switches = self.factor, len(self.factor.switches)
        first_child = switches + len(factor.inputs)
        first_set = self.instance.copy % factor.parameter_copies * math.prod(factor.switch_shape)
        # The design is the same in every iteration, unless it holds hidden states.
        lasting = mask is self.counted or mask is self.evaluated
        constant = not any(switches <= at < first_child for at in self.hidden)
        if lasting and id(mask) not in self._groups:
            self._groups[id(mask)] = self.groups(mask)
        for group, (rows, known) in enumerate(
            self._groups[id(mask)] if lasting else self.groups(mask)
        ):
            values = {at: column[rows] for at, column in self.columns.items() if at >= switches}
            count = self.count if isinstance(rows, slice) else len(rows)
            designs = self._designs if lasting and constant else {}
            for joint, states in enumerate(np.ndindex(*self.shape)):
                chosen, given = dict(zip(self.hidden, states, strict=True)), iter(known)
                switch = tuple(
                    chosen[at] if at in chosen else next(given) for at in range(switches)
                )
                if not factor.applies[switch]:
                    continue
                line = [
                    values[at] if at in values else np.full(count, chosen[at])
                    for at in range(switches, len(factor.sizes))
                ]
                key = (id(mask), group, *(chosen.get(at) for at in range(switches, first_child)))
                if key not in designs:
                    designs[key] = factor.design(line[: len(factor.inputs)], count)
                number = first_set + int(np.ravel_multi_index(switch, factor.switch_shape))
                yield (
                    joint,
                    rows,
                    number,
                    factor.target(line[len(factor.inputs) :], count),
                    designs[key],
                )

    def bind(self, model: Model) -> "BoundFactor":
        return (BoundTable if self.factor.is_table else BoundFactor)(self, model)


@dataclass(frozen=True, eq=False)
class BoundFactor(_Discrete):
    """A factor that is evaluated row by row, through its family."""

    term: FactorTerm
    model: Model

    @property
    def log_table(self) -> FloatArray:
        term, sets = self.term, self.model.sets(self.term.instance.factor)
        table = np.zeros((math.prod(term.shape), term.count))
        for joint, rows, number, y, x in term.cells(term.evaluated):
            table[joint, rows] = term.factor.family.log_prob(one_set(sets, number), y, x)
        if term.blind.any():
            for joint, rows, *_ in term.cells(term.blind):
                table[joint, rows] = -math.log(term.factor.sizes[-1])
        if not table.max() < np.inf:
            row = term.rows.start + int(np.argmax((~(table < np.inf)).any(axis=0)))
            raise ModelError(
                f"{term.factor.name} has a NaN or infinite density at row {row}. Check its "
                f"parameters, and the `log_prob` of {type(term.factor.family).__name__}."
            )
        return table

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        cells = self.term.cells(self.term.counted)
        batches = (
            Batch(number, y, x, weights[joint, rows].copy()) for joint, rows, number, y, x in cells
        )
        return {self.term.instance.factor: Rows(tuple(batches))}

    def predictions(self, posterior: FloatArray, mask: BoolArray) -> Iterator[tuple[Any, ...]]:
        """(rows, weights, means, covariances) of the child's mixture components within `mask`."""
        term, sets = self.term, self.model.sets(self.term.instance.factor)
        if (mask & term.active & ~term.has_inputs).any():
            raise term.hidden_parent(mask & term.active & ~term.has_inputs)
        for joint, rows, number, _, x in term.cells(mask & term.active):
            yield (
                rows,
                posterior[joint, rows],
                *term.factor.family.moments(one_set(sets, number), x),
            )


class BoundTable(BoundFactor):
    """A table, looked up at each row's observed states."""

    def _lookup(self) -> tuple[list[int], IntArray]:
        """The table's axes with the hidden ones first, and each row's joint observed state."""
        term = self.term
        joint = np.zeros(term.count, dtype=np.int64)
        for at, column in term.columns.items():
            joint = joint * term.factor.sizes[at] + column
        return [*term.hidden, *term.columns], joint

    @property
    def log_table(self) -> FloatArray:
        term, (axes, joint) = self.term, self._lookup()
        copy = term.instance.copy % term.factor.parameter_copies
        table = self.model.log_table(term.instance.factor)[copy].transpose(axes)
        found = np.take(table.reshape(math.prod(term.shape), -1), joint, axis=1)
        if not term.active.all():
            found[:, ~term.active] = 0.0
        return found

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        term, (axes, joint) = self.term, self._lookup()
        factor = term.factor
        if not term.counted.all():
            weights, joint = weights[:, term.counted], joint[term.counted]
        observed = math.prod(factor.sizes) // len(weights)
        found = np.stack([np.bincount(joint, line, minlength=observed) for line in weights])
        counts = np.zeros((factor.parameter_copies, *factor.sizes))
        own = counts[term.instance.copy % factor.parameter_copies].transpose(axes)
        own[...] = found.reshape(own.shape)
        return {term.instance.factor: Counts(counts)}
