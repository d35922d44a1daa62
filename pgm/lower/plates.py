"""A grouped graph laid over its long table.

Each variable becomes a plate with a member for each of its groups, or for each row. Each factor
becomes copies that share its parameters. The table is then one case of a plain graph, whose factors
and parameter keys are numbered and named as the grouped graph's are.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.data.encoded import GAP, Data, Values
from pgm.data.groups import Groups
from pgm.errors import DataError, UnsupportedError
from pgm.graph.factors import Factor
from pgm.graph.graph import Graph
from pgm.graph.grouping import View
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter
from pgm.graph.statistics import Counts, Expectations, as_moments
from pgm.graph.variables import Discrete, Plate, Selection, Variable
from pgm.scopes import bounds, distinct

EStep = Callable[[Model], Expectations]


class Plates:
    """The members that a table gives to each variable of a grouped graph.

    Attributes:
        counts: By variable, how many members it has.
        firsts: By variable, the number of its first member in `graph`.
    """

    def __init__(self, grouped: Graph, table: Data) -> None:
        if table.groups is None:
            raise DataError("These data were encoded without their groups. Pass the frame itself.")
        self.grouped, self.table = grouped, table
        self.groups: Groups = table.groups
        variables = grouped.variables
        starts = np.array(variables.starts)
        own = [self._count(prototype) for prototype in variables.prototypes]
        self.counts: IntArray = np.repeat(np.array(own, dtype=np.int64), np.diff(starts))
        # Parents come first, which spares the plain graph a sort.
        self._order = np.argsort(np.argsort(grouped.order)[starts[:-1]])
        totals = (np.diff(starts) * own)[self._order]
        self._plate = np.repeat(np.arange(len(own)), np.diff(starts))
        self._member = np.arange(len(variables)) - starts[self._plate]
        self._bases = bounds(totals)[np.argsort(self._order)]
        self.firsts: IntArray = self._bases[self._plate] + self._member * self.counts

    def _count(self, variable: Variable) -> int:
        return self.table.rows if variable.per is None else len(self.groups.labels[variable.per])

    def of_rows(self, variable: Variable) -> IntArray:
        """(rows,) the member that each row names."""
        view = View.of(variable)
        return np.arange(self.table.rows) if view is None else self.groups.numbers[view]

    def copies(self, factor: Factor) -> list[IntArray]:
        """Along a factor's scope, the member that each of its copies names.

        A conditional has one for each member of its child. A potential has one for each different
        combination of members that a row names.
        """
        scope = factor.scope
        named = [self.of_rows(variable) for variable in scope]
        for (a, ours), (b, theirs) in combinations(zip(scope, named, strict=True), 2):
            is_twice = a.name == b.name and a.via != b.via
            for row in np.flatnonzero(ours == theirs)[:1] if is_twice else ():
                raise DataError(
                    f"Row {row} names {self.groups.describe(a.per, ours[row])} twice in "
                    f"{factor.name}, as an edge from a node to itself does. Drop that row."
                )
        if factor.directed and scope[-1].per is not None:
            return [self._containing(scope[-1], parent, factor) for parent in scope]
        if not scope or any(variable.per is None for variable in scope):
            return named
        if len(set(map(View.of, scope))) == 1 and not scope[0].via:
            return [np.arange(self._count(scope[0]))] * len(scope)
        return list(distinct(np.stack(named, axis=1))[0].T)

    def _containing(self, child: Variable, parent: Variable, factor: Factor) -> IntArray:
        """For each member of the child, that of the parent."""
        assert child.per is not None and parent.per is not None
        count, describe = self._count(child), self.groups.describe
        if View.of(child) == View.of(parent) or not parent.per:
            return np.arange(count) * bool(parent.per)
        inner, outer, found = self.of_rows(child), self.of_rows(parent), np.full(count, GAP)
        found[inner] = outer
        for row in np.flatnonzero(found[inner] != outer)[:1]:
            both = [*dict.fromkeys([*parent.per, *child.per])]
            raise DataError(
                f"Row {row}: {factor.name} needs {describe(child.per, inner[row])} to lie in one "
                f"group, but it is in {describe(parent.per, outer[row])} and in "
                f"{describe(parent.per, found[inner[row]])}. If labels are used again in each, "
                f"declare {child.name!r} with per={both}."
            )
        for group in np.flatnonzero(found == GAP)[:1]:
            raise DataError(
                f"{factor.name} needs the group of {describe(child.per, group)}, but no row has "
                f"that label in {', '.join(map(repr, child.per))}. Add one."
            )
        return found

    def values(self, number: int) -> Array:
        """A variable's (members,) codes, or its (members, dim) values with NaN for gaps."""
        variable, table = self.grouped.variables[number], self.table
        if isinstance(variable, Discrete):
            own: Array = table.codes[number]
            if variable.per is None:
                return own
            found = self.groups.gathered(variable, np.where(own < 0, np.nan, own)[:, None])
            return np.nan_to_num(found[:, 0], nan=GAP).astype(np.int32)
        if number not in table.values:
            return np.full((self.counts[number], variable.width), np.nan)
        own = table.values[number]
        return own if variable.per is None else self.groups.gathered(variable, own)

    @cached_property
    def graph(self) -> Graph:
        """The plain graph."""
        variables, plates = self.grouped.variables, []
        for prototype, members in zip(variables.prototypes, np.diff(variables.starts), strict=True):
            plates.append(
                Plate(replace(prototype, per=None), int(members) * self._count(prototype))
            )
        factors = [self._factor(number, plates) for number in range(len(self.grouped.factors))]
        graph = Graph(factors, variables=[plates[at] for at in self._order])
        vars(graph)["gaussian_factors"] = self._gaussian_factors()
        return graph

    def _factor(self, number: int, plates: list[Plate]) -> Factor:
        factor, scopes = self.grouped.factors[number], self.grouped.scopes[number]
        copies = self.copies(factor)
        members = [
            Selection(plates[self._plate[own[0]]], np.add.outer(self._place(own), named).ravel())
            for own, named in zip(scopes.T, copies, strict=True)
        ]
        # Where copies have parameters of their own, an observed switch tells them apart.
        extra = int(factor.is_plate and not factor.shared)
        if extra:
            which = Plate(Discrete(f"copy of factor {number}", len(scopes)), len(scopes))
            members.insert(0, Selection(which, np.arange(len(scopes)).repeat(len(copies[0]))))
        parameters = {}
        for name, (key, _) in self.grouped.bindings[number].items():
            by: Any = factor.parameters.get(name, Parameter()).by
            by = by if by is None else (*range(extra), *(at + extra for at in by))
            parameters[name] = Parameter(key=key, by=by)
        first, end = len(factor.switches) + extra, len(members) - len(factor.children)
        parts = tuple(members[end:]), tuple(members[:first]), tuple(members[first:end])
        when = {at + extra: states for at, states in factor.when.items()}
        return Factor(factor.family, *parts, parameters, when, shared=True)

    def _place(self, variables: IntArray) -> IntArray:
        """Where the members of each start within their plate."""
        return np.asarray(self._member[variables] * self.counts[variables])

    def _gaussian_factors(self) -> frozenset[int]:
        """Less the mixtures with nothing to integrate, which are quicker as plain densities."""
        graph, data = self.grouped, self.table
        is_real, gaps = graph.variables.sizes == 0, np.asarray((data.codes < 0).any(axis=1))
        ragged, is_parent = np.zeros((2, len(gaps)), dtype=bool)
        for number, value in data.values.items():
            cells = np.isnan(value)
            gaps[number], ragged[number] = cells.any(), (cells != cells[:, :1]).any()
        for scopes in graph.scopes:
            is_parent[scopes[:, :-1]] = True
        switched, integrated = np.zeros(len(gaps), dtype=bool), ragged | (gaps & is_parent)
        for scopes in (graph.scopes[number] for number in graph.gaussian_factors):
            switched[scopes[:, -1]] |= (gaps & ~is_real)[scopes[:, :-1]].any()
            integrated[scopes[:, -1]] |= (gaps & is_real)[scopes[:, :-1]].any()
        plain = switched & ~integrated
        return frozenset(
            n for n in graph.gaussian_factors if not plain[graph.scopes[n][:, -1]].all()
        )

    @cached_property
    def data(self) -> Data:
        """The table as one case of `graph`."""
        table, variables, plain = self.table, self.grouped.variables, self.graph.variables
        codes = np.full((len(plain), 1), GAP, dtype=np.int32)
        for number in np.flatnonzero(variables.sizes).tolist():
            codes[self.members(number), 0] = self.values(number)
        for first, end in zip(
            plain.starts[len(self._order) : -1], plain.starts[len(self._order) + 1 :], strict=True
        ):
            codes[first:end, 0] = np.arange(end - first)
        blocks = {}
        for plate in np.unique(self._plate[list(table.values)]).tolist():
            parts = [self.values(n) for n in range(*variables.starts[plate : plate + 2])]
            blocks[int(self._bases[plate])] = np.concatenate(parts)[:, None]
        likelihoods: dict[int, FloatArray] = {}
        for number, own in table.likelihoods.items():
            if variables[number].per is not None:
                said = np.where((own == 1).all(axis=1, keepdims=True), np.nan, own)
                own = np.nan_to_num(self.groups.gathered(variables[number], said), nan=1.0)
            likelihoods.update(enumerate(own[:, None], int(self.firsts[number])))
        weights = None if table.weights is None else table.weights[:1]
        return Data(codes, Values(blocks), likelihoods, weights)

    def members(self, number: int) -> slice:
        """The numbers in `graph` of a variable's members."""
        return slice(int(self.firsts[number]), int(self.firsts[number] + self.counts[number]))

    def expectations(self, found: Expectations) -> Expectations:
        """An E-step of `graph`, as one of the grouped graph."""
        statistics = dict(found.statistics)
        for number, own in statistics.items():
            factor = self.grouped.factors[number]
            if isinstance(own, Counts):
                statistics[number] = Counts(own.values.reshape(-1, *factor.sizes))
            elif number in self.grouped.gaussian_factors and number not in self.grouped.reading:
                # They are rows or moments as the gaps fall, but must add up over chunks.
                statistics[number] = as_moments(factor, own)
        return replace(found, statistics=statistics)

    def tables(self, cases: Data) -> Data:
        """Cases of `graph` as long tables, end to end."""
        codes, values = np.full((len(self.counts), cases.rows * self.table.rows), GAP, np.int32), {}
        for number, variable in enumerate(self.grouped.variables):
            named, own = (
                self.of_rows(variable),
                np.arange(self.counts[number]) + self.firsts[number],
            )
            if isinstance(variable, Discrete):
                codes[number] = cases.codes[own[named]].T.ravel()
            elif own[0] in cases.values:
                lines = cases.lines(own, 0, slice(0, cases.rows), variable.width)
                lines = lines.reshape(len(own), cases.rows, -1)[named].transpose(1, 0, 2)
                values[number] = lines.reshape(-1, variable.width)
        has_gaps = len(values) < np.count_nonzero(self.grouped.variables.sizes == 0)
        if has_gaps or any(np.isnan(value).any() for value in values.values()):
            self._require_own_rows()
        return Data(codes, values, groups=Groups.joined([self.groups] * cases.rows))

    def _require_own_rows(self) -> None:
        """A table holds a group's value only in rows of its own."""
        for per, labels in self.groups.labels.items():
            for group in np.setdiff1d(np.arange(len(labels)), self.groups.own(per))[:1]:
                raise UnsupportedError(
                    f"The gaps cannot be filled, because {self.groups.describe(per, group)} is "
                    f"only named through `.at`. Add a row that has it in {per[0]!r}."
                )


def on_plates(prepare: Callable[[Graph, Data], EStep], graph: Graph, data: Data) -> EStep:
    """Any engine's E-step, for a graph that may have groups."""
    if not graph.views:
        return prepare(graph, data)
    plates = Plates(graph, data)
    e_step = prepare(plates.graph, plates.data)
    return lambda model: plates.expectations(e_step(model.on(plates.graph)))
