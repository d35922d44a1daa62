"""Collects what a reader finds in a Bayesian network's file, checks it, and makes the model."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, cast

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.errors import FormatError, ModelError, nearest_names
from pgm.families.table import Table
from pgm.formats import unread
from pgm.formats.networks import names
from pgm.formats.networks.tables import MAX_ROUNDING, oversize, with_axes, without_negative_rounding
from pgm.formats.source import Source, excerpt
from pgm.graph.decisions import Decision, Utility, with_a_child
from pgm.graph.factors import Factor, conditional
from pgm.graph.family import Family
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter
from pgm.graph.variables import Discrete, Real, Variable

#: A row further than this from summing to one is reported.
_QUIET_ROUNDING = 1e-3 + 1e-12
#: A row this near is left alone, so that writing and reading changes no bit.
_FLOAT_ROUNDING = 1e-14


class NetworkBuilder:
    """A network under construction. Variables go by the names that the file uses for them.

    Args:
        source: The file. Every `at` is an offset into it.
        weighted: Whether rows may be weights such as `10 90`, and not only rounded probabilities.

    Attributes:
        states: For each discrete variable, its states' numbers by name.
        kinds: For each node of an influence diagram, "decision" or "utility".
        reversed: The variables whose states are the file's in reverse.
        unread: The kinds of text in the file that the model does not hold.
    """

    def __init__(self, source: Source, *, weighted: bool = False) -> None:
        self.source = source
        self.name = ""
        self.variables: dict[str, Variable] = {}
        self.states: dict[str, dict[str, int]] = {}
        self.kinds: dict[str, str] = {}
        self.unread: list[str] = []
        self.reversed: set[str] = set()
        self._weighted = weighted
        self._declared_at: dict[str, int] = {}
        self._factors: dict[str, tuple[Factor, int]] = {}
        self._labels: dict[str, str] = {}
        self._positions: dict[str, tuple[float, float]] = {}
        self._entries = 0
        self._bare: list[tuple[str, int]] = []
        self._rescaled: list[tuple[int, str]] = []
        self._unseen: list[tuple[int, str]] = []

    def declare(
        self,
        name: str,
        states: Sequence[str] | None,
        notes: Mapping[str, str],
        at: int,
        kind: str = "",
    ) -> None:
        """Add a variable: a real one if `states` is None. `notes` are its properties by key."""
        if kind in ("decision", "utility"):
            self.kinds[name], states = kind, None if kind == "utility" else states or ()
        own_name, *own_states = written = [name, *(states or ())]
        if names.ORIGINALS in notes:
            own_name, *own_states = names.restored(written, notes[names.ORIGINALS])
        if names.REVERSED in notes:
            own_states.reverse()
            self.reversed.add(name)
        if name in self.variables or own_name in self._declared_at:
            raise self.source.error(at, f"{name!r} is declared twice. Rename or remove one.")
        try:
            variable = Real(own_name) if states is None else Discrete(own_name, own_states)
        except ModelError as error:
            raise self.source.error(at, str(error)) from None
        self.variables[name] = variable
        self._declared_at[own_name] = at
        if states is not None:
            self.states[name] = {state: number for number, state in enumerate(states)}
        if (label := names.noted_label(notes)) not in ("", own_name):
            self._labels[own_name] = label
        if position := names.noted_position(notes):
            self._positions[own_name] = position
        held = ("", name, own_name, label)
        self.skip({key: text for key, text in notes.items() if text not in held}, names.NOTES)

    def skip(self, notes: Mapping[str, str], known: Container[str] = ()) -> None:
        """Record the properties that are not read."""
        self.unread += [unread.attribute(k) for k, text in notes.items() if text and k not in known]

    def variable(self, name: str, at: int) -> Variable:
        if name not in self.variables:
            hint = nearest_names(name, self.variables) if self.variables else "Declare it."
            raise self.source.error(at, f"No variable {excerpt(name)} is declared. {hint}")
        return self.variables[name]

    def unknown_kind(self, name: str, kind: str, at: int) -> FormatError:
        return self.source.error(
            at,
            f"{name!r} is a node of kind {excerpt(kind)}, which is not read. Make it a chance, "
            "decision or utility node, or remove it.",
        )

    def state_number(self, name: str, state: str, at: int) -> int:
        states = self.states[name]
        if state not in states:
            raise self.source.error(
                at, f"{name!r} has no state {excerpt(state)}. {nearest_names(state, states)}"
            )
        return states[state]

    def row_index(
        self, child: str, parents: Sequence[str], states: Sequence[str], at: int
    ) -> tuple[int | slice, ...]:
        """The row that has these states of the parents. `*` stands for all of a parent's."""
        if len(states) != len(parents):
            raise self.source.error(
                at,
                f"A row of {child!r} names {len(states)} states, but it has {len(parents)} "
                "parents. Name one state of each.",
            )
        index = {
            parent: slice(None)
            if state == "*" and state not in self.states[parent]
            else self.state_number(parent, state, at)
            for parent, state in zip(parents, states, strict=True)
        }
        return tuple(index[parent] for parent in self.axes([*parents, child])[:-1])

    def axes(self, scope: Sequence[str]) -> list[str]:
        """The discrete variables that have an axis in their table."""
        return with_axes(scope, lambda name: len(self.states[name]))

    def require_rows(self, child: str, parents: Sequence[str], given: BoolArray, at: int) -> None:
        if not given.all():
            missing = self._given(parents, int(given.argmin()))
            raise self.source.error(at, f"There is no row for {child!r}{missing}. Add one.")

    def reserve(self, child: str, shape: Sequence[int], at: int) -> None:
        """Count a table against the limit for the whole file."""
        if problem := oversize(shape, self._entries):
            raise self.source.error(at, f"The table of {child!r} {problem}")
        self._entries += math.prod(shape)

    def shape(self, scope: Sequence[str], at: int) -> tuple[int, ...]:
        """The shape of a table over discrete variables, which is refused if over the limits."""
        for name in scope:
            if name not in self.states:
                self._require_no_utility(scope[-1], [name], at)
                raise self.source.error(
                    at,
                    f"{self.variable(name, at).name!r} is continuous, so it cannot be a parent of "
                    f"the discrete {scope[-1]!r}. Remove that arc.",
                )
        shape = tuple(len(self.states[name]) for name in self.axes(scope))
        if problem := oversize(shape, self._entries):
            raise self.source.error(at, f"The table of {scope[-1]!r} {problem}")
        return shape

    def _require_no_utility(self, child: str, parents: Sequence[str], at: int) -> None:
        for parent in parents:
            if self.kinds.get(parent) == "utility":
                raise self.source.error(at, with_a_child(parent, repr(child)))

    def _switches(self, child: str, parents: Sequence[str], at: int) -> tuple[int, ...]:
        """The numbers of states of a decision's or a utility's parents."""
        self._require_no_utility(child, parents, at)
        for parent in parents:
            if not isinstance(self.variable(parent, at), Discrete):
                raise self.source.error(
                    at,
                    f"{parent!r} is continuous, so it cannot be a parent of the "
                    f"{self.kinds[child]} {child!r}. Remove that arc.",
                )
        return tuple(len(self.states[parent]) for parent in parents)

    def add_decision(self, child: str, parents: Sequence[str], at: int) -> None:
        self._switches(child, parents, at)
        self.add(child, Decision(), parents, (), at)

    def add_utility(self, child: str, parents: Sequence[str], values: FloatArray, at: int) -> None:
        """Add a utility whose last parent varies fastest."""
        shape = self._switches(child, parents, at)
        self.reserve(child, shape, at)
        if values.size != math.prod(shape) or not np.isfinite(values).all():
            raise self.source.error(
                at,
                f"The utility {child!r} needs {math.prod(shape)} finite values, one for each joint "
                f"state of its parents, but has {np.isfinite(values).sum()}. Correct them.",
            )
        turned = tuple(axis for axis, name in enumerate(parents) if name in self.reversed)
        self.add(child, Utility(np.flip(values.reshape(shape), turned)), parents, (), at)

    def shaped(self, values: FloatArray, scope: Sequence[str], child: str, at: int) -> FloatArray:
        """Flat values with an axis for each variable of `scope`, the last varying fastest."""
        shape = self.shape(scope, at)
        if scope[-1] != child:
            *parents, states = self.shape([*scope[1:], child], at)
            shape = (states, *parents)
        if values.size != math.prod(shape):
            sizes = " x ".join(f"{len(self.states[name])} of {name!r}" for name in scope)
            raise self.source.error(
                at,
                f"The table of {child!r} has {values.size} values, but needs {math.prod(shape)}, "
                f"from the numbers of states: {sizes}. Correct the table or the states.",
            )
        return values.reshape(shape)

    def _given(self, parents: Sequence[str], row: int) -> str:
        """The parents' states in a row of a table, as words to follow a child's name."""
        parents = self.axes(parents)
        position = np.unravel_index(row, [len(self.states[parent]) for parent in parents] or 1)
        states = [f"{p}={list(self.states[p])[s]}" for p, s in zip(parents, position, strict=False)]
        return f" given {', '.join(states)}" if states else ""

    def add_table(
        self,
        child: str,
        parents: Sequence[str],
        values: FloatArray,
        at: int,
        row_at: Callable[[int], int] | None = None,
        *,
        frozen: bool = False,
    ) -> None:
        """Add a conditional whose child varies fastest. `row_at` gives a row's own offset."""
        table = self.shaped(values, [*parents, child], child, at)
        rows = self.normalized(
            table.reshape(-1, table.shape[-1]),
            lambda row: (row_at(row) if row_at else at, f"{child!r}{self._given(parents, row)}"),
        )
        self.reserve(child, table.shape, at)
        turned = [
            at for at, name in enumerate(self.axes([*parents, child])) if name in self.reversed
        ]
        family = Table(Parameter(np.flip(rows.reshape(table.shape), tuple(turned)), frozen=frozen))
        self.add(child, family, self.axes([*parents, child])[:-1], (), at)

    def add_arcs(self, child: str, parents: Sequence[str], at: int) -> None:
        """Add a conditional that has no numbers, which a file may do only for all."""
        self.reserve(child, self.shape([*parents, child], at), at)
        self.add(child, Table(), self.axes([*parents, child])[:-1], (), at)
        self._bare.append((child, at))

    def normalized(self, rows: FloatArray, where: Callable[[int], tuple[int, str]]) -> FloatArray:
        """Rows that sum to one. `where` gives a row's offset and its name in messages."""
        rows = without_negative_rounding(rows)
        if not (rows.min() >= 0 and rows.max() < 1e300):
            row, column = np.argwhere(~((rows >= 0) & (rows < 1e300)))[0]
            at, owner = where(int(row))
            raise self.source.error(
                at,
                f"The row of {owner} holds {rows[row, column]:g}. A probability cannot be "
                "negative, infinite or NaN.",
            )
        totals = rows.sum(axis=1)
        if self._weighted and totals.any() and not totals.all():
            # A network learned from counts has no weights for parents' states that never occurred.
            self._unseen.append((0, "") if self._unseen else where(int(totals.argmin())))
            rows = np.where(totals[:, None] > 0, rows, 1 / rows.shape[1])
            totals = rows.sum(axis=1)
        misses = np.abs(totals - 1)
        worst = misses.max()
        if worst <= _FLOAT_ROUNDING:
            return rows
        refused = totals == 0 if self._weighted else misses > MAX_ROUNDING
        if worst > _QUIET_ROUNDING:
            row = int(refused.argmax() if refused.any() else misses.argmax())
            # Finding a row's place takes time, and only the first rescaled table is reported.
            at, owner = where(row) if refused[row] or not self._rescaled else (0, "")
            problem = f"The row of {owner} sums to {totals[row]:.6g}, not 1."
            if refused[row]:
                raise self.source.error(at, f"{problem} Look for a slipped or missing digit.")
            self._rescaled.append((at, problem))
        return np.asarray(rows / np.where(misses > _FLOAT_ROUNDING, totals, 1.0)[:, None])

    def add(
        self, child: str, family: Family, switches: Sequence[str], inputs: Sequence[str], at: int
    ) -> None:
        if child in self._factors:
            raise self.source.error(at, f"{child!r} is given two distributions. Remove one.")
        parents = [*switches, *inputs]
        self._require_no_utility(child, inputs, at)
        if child in parents:
            raise self.source.error(at, f"{child!r} is its own parent: a cycle. Remove that arc.")
        if len(set(parents)) < len(parents):
            raise self.source.error(at, f"{child!r} lists a parent twice. List each once.")
        factor = conditional(
            self.variables[child],
            family,
            switch=[self.variables[name] for name in switches],
            inputs=[self.variables[name] for name in inputs],
        )
        self._factors[child] = factor, at

    def model(self) -> Model:
        """The model; or its graph, if the file has arcs and no numbers."""
        if not self.variables:
            raise self.source.error(
                len(self.source.text), "The file declares no variables. Check its format."
            )
        is_bare = len(self._bare) == len(self._factors) and any(
            factor.switches for factor, _ in self._factors.values()
        )
        for name, at in () if is_bare else self._bare:
            raise self.source.error(at, f"{name!r} has no probabilities. Add them, or remove all.")
        for name, variable in self.variables.items():
            if name not in self._factors and self.kinds.get(name) == "decision":
                self.add_decision(name, (), self._declared_at[variable.name])
            if name not in self._factors and is_bare:
                self.add_arcs(name, [], self._declared_at[variable.name])
            if name not in self._factors:
                lacking = "values" if name in self.kinds else "probabilities"
                raise self.source.error(
                    self._declared_at[variable.name],
                    f"{name!r} has no {lacking}. Add them; the file may be cut short.",
                )
        factors, offsets = zip(*(self._factors[name] for name in self.variables), strict=True)
        model = assemble(
            self.source,
            factors,
            offsets.__getitem__,
            is_bare,
            variables=self.variables.values(),
            name=self.name,
            labels=self._labels,
            positions=self._positions,
        )
        if self._rescaled:
            (at, problem), *others = self._rescaled
            more = f", as were rows of {len(others)} more tables" if others else ""
            self.source.warn(at, f"{problem} It was rescaled{more}.")
        if self._unseen:
            (at, owner), *others = self._unseen
            more = f", and in {len(others)} more tables" if others else ""
            self.source.warn(
                at,
                f"The row of {owner} is all zeros, as for parents' states that no case had. Such "
                f"rows were made uniform here{more}.",
            )
        unread.record(cast(Graph, model) if is_bare else model.graph, self.source, self.unread)
        return model


def assemble(
    source: Source,
    factors: Sequence[Factor],
    offset: Callable[[int], int],
    is_bare: bool = False,
    **options: Any,
) -> Model:
    """The model of checked factors. A cycle is refused at the `offset` of a factor on it."""
    try:
        graph = Graph(factors, **options)
        return cast(Model, graph) if is_bare else Model(graph)
    except ModelError as error:
        numbers = {f.scope[-1]: number for number, f in enumerate(factors) if f.directed}
        at = 0
        try:
            TopologicalSorter({v: factors[n].scope[:-1] for v, n in numbers.items()}).prepare()
        except CycleError as cycle:
            at = offset(numbers[cycle.args[1][0]])
        raise source.error(at, str(error)) from None
