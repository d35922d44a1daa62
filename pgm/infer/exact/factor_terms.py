"""Terms for factors whose real variables are observed, in any family, and for soft evidence."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, safe_log, split_by
from pgm.errors import BudgetError, ModelError, PgmError, UnsupportedError
from pgm.graph.model import Model, one_set
from pgm.graph.statistics import Batch, Rows, Statistics
from pgm.infer.terms import DiscreteTerm, Repeated, Setting, Term, less_tops
from pgm.lower.network import Network
from pgm.lower.step import Scopes, Slot
from pgm.scopes import distinct, row_major

#: A factor that is not a table is evaluated for at most this many joint hidden states.
_MAX_STATES = 1 << 20


class Group:
    """Copies of one factor that have hidden discrete variables at the same places in their scopes.

    Attributes:
        copies: Sorted so that those with the same hidden variables are neighbours.
        variables: (copies, arity).
        scope: Their different hidden variables.
        numbers: For each copy, its number among those.
        shape: The hidden variables' numbers of states.
    """

    def __init__(self, network: Network, number: int, copies: IntArray, hidden: list[int]) -> None:
        self.number, self.factor, self.hidden = number, network.graph.factors[number], hidden
        self.shape = tuple(self.factor.sizes[at] for at in hidden)
        self.states, self.lags = math.prod(self.shape), [v.lag for v in self.factor.scope]
        if self.states > _MAX_STATES:
            raise BudgetError(
                f"{self.factor.name} has {len(hidden)} hidden variables, too many for an exact "
                "table. Use pgm.Gibbs or pgm.MeanField, which never build one."
            )
        scopes, numbers = distinct(network.graph.scopes[number][copies][:, hidden])
        order = np.argsort(numbers, kind="stable")
        self.copies, self.numbers = copies[order], numbers[order]
        self.variables = network.graph.scopes[number][self.copies]
        self.scope = Scopes(scopes, np.array(self.lags, dtype=np.int64)[hidden] + 0 * scopes)
        self.firsts = np.flatnonzero(np.diff(self.numbers, prepend=-1))
        switches = len(self.factor.switches)
        self.strides = row_major(np.array([[1, *self.factor.switch_shape]]))[0]
        #: What the hidden switches add to the number of a parameter set, for each joint state.
        self.switched = np.zeros(1, dtype=np.int64)
        for at in (at for at in hidden if at < switches):
            steps = np.arange(self.factor.sizes[at]) * self.strides[at + 1]
            self.switched = np.add.outer(self.switched, steps).ravel()
        # Wide regressors are views of the data, and may be sparse.
        width = 64 if self.factor.is_wide else sum(v.width for v in self.factor.scope)
        self.entries = len(copies) * (self.states + width / 4)


def groups(network: Network, given: BoolArray) -> list[Group]:
    """Those of the factors that are neither tables nor linear-Gaussian."""

    def split() -> Iterator[Group]:
        for number in network.others:
            scopes = network.graph.scopes[number]
            patterns, numbers = distinct(((network.sizes > 0) & ~given)[scopes].astype(np.int64))
            for kind, hidden in enumerate(patterns):
                copies = np.flatnonzero(numbers == kind)
                yield Group(network, number, copies, np.flatnonzero(hidden).tolist())

    if not network.others:
        return []
    key = (Group, given[network.others_name].tobytes())
    found: list[Group] = network.kept.get(key, lambda: list(split()))
    return found


def soft_terms(
    soft: Mapping[int, FloatArray], sizes: IntArray, rows: slice, probe: tuple[int, ...]
) -> list[Term]:
    """The terms of soft evidence, and last that of any probe."""
    terms: list[Term] = [
        Likelihood((Slot(v),), likelihood[rows].T) for v, likelihood in soft.items()
    ]
    if probe:
        states = math.prod(sizes[list(probe)].tolist())
        ones = np.broadcast_to(1.0, (states, rows.stop - rows.start))
        terms.append(Likelihood(tuple(map(Slot, probe)), ones))
    return terms


def require_marginals(terms: Iterable[Term]) -> None:
    """Refuse a discrete child of a hidden real value, which only the likelihood can ignore."""
    for term in terms:
        if isinstance(term, FactorTerm) and term.blind is not None:
            raise term.hidden_parent(term.blind)


@dataclass(frozen=True, eq=False)
class Likelihood(DiscreteTerm):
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


class Cell(NamedTuple):
    """Some lines of a term, as a family takes them, under some joint states of its hidden switches.

    Attributes:
        states: The joint hidden states, as an index.
        sets: For each of those the parameter set: one for all the lines, or one for each.
    """

    states: Any
    lines: Any
    sets: IntArray
    y: Array
    x: FloatArray


class FactorTerm:
    """A group over a run of rows. A *line* is one copy in one row, the rows being the faster."""

    variables: tuple[int, ...] = ()

    def __init__(self, setting: Setting, group: Group, rows: slice) -> None:
        self.setting, self.group, self.rows, self.scope = setting, group, rows, group.scope
        self.factor = factor = group.factor
        data, self.count = setting.data, rows.stop - rows.start
        self.columns: dict[int, Array] = {
            at: data.lines(group.variables[:, at], group.lags[at], rows, 0 if size else v.width)
            for at, (v, size) in enumerate(zip(factor.scope, factor.sizes, strict=True))
            if at not in group.hidden
        }
        self.active = np.tile(
            data.during(setting.graph.spans[group.number], rows), len(group.copies)
        )
        self.counted = self.active
        if factor.directed:
            self.counted = self.active & setting.needed[group.variables[:, -1], rows].ravel()
        self.has_inputs = self._without_gaps()
        #: A hidden discrete child that is not needed still takes its table, for its marginal.
        self.evaluated = self.counted
        #: The lines where even that is impossible, since a real parent is hidden.
        self.blind: BoolArray | None = None
        if len(factor.sizes) - 1 in group.hidden and not self.counted.all():
            self.evaluated, blind = self.has_inputs, self.active & ~self.has_inputs
            self.blind = blind if blind.any() else None
        self.kept_cells: dict[int, list[Cell]] = {}

    def _without_gaps(self) -> BoolArray:
        """Refuse a needed line with a real gap. Returns the active ones with whole parents."""
        complete = self.active
        for at, column in self.columns.items():
            if self.factor.sizes[at] or not math.isnan(column.sum()):
                continue
            gaps = np.isnan(column)
            is_child = self.factor.directed and at == len(self.factor.sizes) - 1
            absent = (
                gaps.all(axis=1) if is_child and self.factor.family.skips_gaps else gaps.any(axis=1)
            )
            if (absent & self.counted).any():
                raise self.refusal(at, int(np.argmax(absent & self.counted)))
            complete = complete & (is_child | ~absent)
        return complete

    def row(self, line: int) -> int:
        return int(self.rows.start + line % self.count)

    def refusal(self, at: int, line: int) -> UnsupportedError:
        variable: Any = self.setting.graph.variables[self.group.variables[line // self.count, at]]
        name = variable.column_names[int(np.argmax(np.isnan(self.columns[at][line])))]
        return UnsupportedError(
            f"Column {name!r}, row {self.row(line) - self.group.lags[at]}, is hidden, "
            f"and {self.factor.name} ({self.factor.family.family_name()}) cannot integrate it out "
            "exactly. Supply the value, or use pgm.Quadrature, pgm.Gibbs or whichever pgm.engine "
            "chooses."
        )

    def hidden_parent(self, lines: BoolArray) -> UnsupportedError:
        """The refusal for the first of `lines`, in which a real parent is hidden."""
        line = int(np.argmax(lines))
        gaps = (at for at, column in self.columns.items() if np.isnan(column[line]).any())
        return self.refusal(next(gaps), line)

    def _by_set(self, mask: BoolArray, mixed: bool) -> Iterator[tuple[Any, IntArray]]:
        """The lines of `mask`, and their sets with the hidden switches in their first states."""
        group, factor = self.group, self.factor
        lines: Any = slice(None) if mask.all() else np.flatnonzero(mask)
        known = [at for at in range(len(factor.switches)) if at in self.columns]
        own = group.copies[: factor.parameter_copies] * (group.strides[0] * (not factor.shared))
        if not known and len(own) == 1:
            yield from [(lines, own)] * bool(mask.any())
            return
        sets = own.repeat(len(mask) // len(own))
        sets = sum((self.columns[at] * group.strides[at + 1] for at in known), sets)[lines]
        if mixed and not factor.when:
            yield from [(lines, sets)] * bool(len(sets))
            return
        lines = np.flatnonzero(mask)
        for part in split_by(sets):
            yield lines[part], sets[part[:1]]

    def cells(self, mask: BoolArray, mixed: bool) -> Iterator[Cell]:
        """Wherever the factor applies within `mask`. If `mixed`, sets may differ by line."""
        group, factor, switches = self.group, self.factor, len(self.factor.switches)
        others = [at for at in group.hidden if at >= switches]
        shape = [factor.sizes[at] for at in others]
        joint, first_child = math.prod(shape), switches + len(factor.inputs)
        for lines, bases in self._by_set(mask, mixed):
            sets, applies = group.switched[:, None] + bases, np.arange(len(group.switched))
            if factor.when:
                applies = applies[factor.applies.take(sets[:, 0], mode="wrap")]
                sets = sets[applies]
            values = {at: column[lines] for at, column in self.columns.items() if at >= switches}
            count, x = len(mask) if isinstance(lines, slice) else len(lines), None
            for number, states in enumerate(np.ndindex(*shape) if len(sets) else ()):
                values |= {at: np.full(count, s) for at, s in zip(others, states, strict=True)}
                line = [values[at] for at in range(switches, len(factor.sizes))]
                if x is None or others[0] < first_child:
                    x = factor.design(line[: len(factor.inputs)], count)
                y = factor.target(line[len(factor.inputs) :], count)
                index = applies * joint + number if factor.when else slice(number, None, joint)
                yield Cell(index, lines, sets, y, x)

    def lasting_cells(self, mask: BoolArray) -> Iterable[Cell]:
        """Those of `counted` or `evaluated`, which are kept unless designs hold hidden states."""
        mixed, first = self.factor.family.has("log_probs"), len(self.factor.switches)
        if any(first <= at < first + len(self.factor.inputs) for at in self.group.hidden):
            return self.cells(mask, mixed)
        if id(mask) not in self.kept_cells:
            self.kept_cells[id(mask)] = list(self.cells(mask, mixed))
        return self.kept_cells[id(mask)]

    def by_line(self, posterior: FloatArray) -> FloatArray:
        """(joint hidden states, lines) from the term's (entries, rows) posterior, as a copy."""
        group = self.group
        if len(group.copies) == 1:
            return posterior.copy()
        own = posterior.reshape(-1, group.states, self.count).transpose(1, 0, 2)
        return own.take(group.numbers, axis=1).reshape(group.states, -1)

    def bind(self, model: Model) -> "BoundFactor":
        return BoundFactor(self, model)


@dataclass(frozen=True, eq=False)
class BoundFactor(DiscreteTerm):
    """A factor that is evaluated line by line, through its family."""

    term: FactorTerm
    model: Model

    @cached_property
    def _sets(self) -> Mapping[str, FloatArray]:
        return self.model.sets(self.term.group.number)

    def _by_copy(self) -> FloatArray:
        """(joint hidden states, copies, rows) log-likelihoods."""
        term, group, family = self.term, self.term.group, self.term.factor.family
        table: FloatArray = np.zeros((group.states, len(term.active)))
        is_listed = len(term.factor.sizes) - 1 in group.hidden and family.has("state_log_probs")
        last = None
        for states, lines, sets, y, x in term.lasting_cells(term.evaluated):
            if not is_listed:
                table[_cross(states, lines)] = family.log_probs(self._sets, sets, y, x)
                continue
            # The cells of a hidden child's states follow each other, and share their `x`.
            if x is not last:
                each = (one_set(self._sets, number) for (number,) in sets)
                last, logs = x, np.array([family.state_log_probs(own, x) for own in each])
            table[_cross(states, lines)] = logs[:, y[0]]
        if term.blind is not None:
            for states, lines, *_ in term.cells(term.blind, mixed=True):
                table[_cross(states, lines)] = -math.log(term.factor.sizes[-1])
        if not table.max() < np.inf:
            row = term.row(int(np.argmax((~(table < np.inf)).any(axis=0))))
            raise ModelError(
                f"{term.factor.name} has a NaN or infinite density at row {row}. Check its "
                f"parameters, and the `log_prob` of {family.family_name()}."
            )
        return table.reshape(group.states, -1, term.count)

    @property
    def log_table(self) -> FloatArray:
        return self._summed(self._by_copy())

    def log_ratios(self, rows: IntArray, tops: IntArray) -> FloatArray:
        group = self.term.group
        states = tops[:: group.states][group.numbers] % group.states
        return self._summed(less_tops(self._by_copy()[..., rows], states[None]))

    def _summed(self, table: FloatArray) -> FloatArray:
        """The term's (entries, rows) table from one by copy."""
        group = self.term.group
        if len(group.firsts) == 1:
            return table[:, 0] if len(group.copies) == 1 else np.asarray(table.sum(axis=1))
        if len(group.firsts) < len(group.copies):
            table = np.add.reduceat(table, group.firsts, axis=1)
        return table.transpose(1, 0, 2).reshape(-1, table.shape[2])

    def repeated(self, table: FloatArray) -> Repeated | None:
        def fill() -> None:
            self.term.kept_cells.clear()
            try:
                table[:] = self.log_table
            except PgmError:  # The general pass raises it, with the right row.
                table.fill(np.nan)

        # The columns of a single copy are views of the data.
        return Repeated((), fill) if len(self.term.group.copies) == 1 else None

    def statistics(self, weights: FloatArray) -> Mapping[int, Statistics]:
        term, weights = self.term, self.term.by_line(weights)
        batches = (
            Batch(int(own[0]) if len(own) == 1 else own, y, x, line)
            for states, lines, sets, y, x in term.lasting_cells(term.counted)
            for own, line in zip(sets, weights[_cross(states, lines)], strict=True)
        )
        return {term.group.number: Rows(tuple(batches))}

    def predictions(
        self, variables: range, posterior: FloatArray, rows: BoolArray
    ) -> Iterator[tuple[Any, ...]]:
        """(rows, weights, means, covariances) of some children's mixture components.

        The children's rows lie end to end, and only `rows` among them are wanted.
        """
        term = self.term
        places = (term.group.variables[:, -1:] - variables.start) * term.count + np.arange(
            term.count
        )
        places = places.ravel()
        mask = (places >= 0) & (places < len(rows)) & rows.take(places, mode="clip") & term.active
        if not mask.any():
            return
        if (mask & ~term.has_inputs).any():
            raise term.hidden_parent(mask & ~term.has_inputs)
        weights = term.by_line(posterior)
        for states, lines, sets, _, x in term.cells(mask, mixed=False):
            at = places[lines]
            for (number,), line in zip(sets, weights[_cross(states, lines)], strict=True):
                yield at, line, *term.factor.family.moments(one_set(self._sets, number), x)


def _cross(states: Any, lines: Any) -> Any:
    """The index of some rows and some columns, each a slice or numbers."""
    both = isinstance(states, np.ndarray) and isinstance(lines, np.ndarray)
    return (states[:, None] if both else states), lines
