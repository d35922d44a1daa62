"""Ancestral sampling: each variable is drawn given its parents."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arguments import count_of, generator
from pgm.arrays import Array, IntArray, Seed, draw_states, split_by
from pgm.data.encoded import GAP, Data, by_block
from pgm.data.encoding import encode
from pgm.data.rows import Rows
from pgm.errors import DataError, UnsupportedError
from pgm.graph.arcs import arcs
from pgm.graph.decisions import require_no_decisions
from pgm.graph.graph import Graph, Instance
from pgm.graph.model import Model, one_set
from pgm.graph.variables import Count, Discrete, Input
from pgm.infer.frames import Columns
from pgm.lower.plates import Plates

#: A larger table that must be computed entry by entry is listed only for as many rows.
_SMALL_TABLE = 256


def sample(
    model: Model,
    n: int | None = None,
    *,
    rng: Seed = None,
    given: Any = None,
    steps: int | None = None,
) -> Columns:
    """Draw cases, or sequences laid end to end, as arrays by variable name.

    Args:
        model: A model. One with potentials is drawn exactly, through its junction tree.
        n: How many cases or sequences. The default is one, or as many as `given` holds.
        rng: A seed or generator.
        given: Data with the inputs. Any other values in it are set, as by an intervention; to
            condition on them, use `JunctionTree.sample`.
        steps: The length of each sequence of a slice graph.
    """
    graph, random = model.graph, generator(rng)
    for name, count in (("n", n), ("steps", steps)):
        if count is not None:
            count_of(name, count)
    if steps is not None and not graph.is_slice:
        raise DataError("`steps` is for slice graphs, and this graph names no earlier value.")
    if graph.views and (given is None or n not in (None, 1)):
        raise DataError("A grouped graph draws one table. Pass its groups' columns as `given`.")
    if given is None:
        if graph.is_slice and steps is None:
            raise DataError("Give `steps`, the length of each sequence to draw.")
        data = encode(graph, [{}] * (steps or 1))
        data = repeated(data, n or 1)
    else:
        data = encode(graph, given)
        if steps is not None:
            data = encode(graph, data, lengths=[steps] * (data.rows // steps))
        if n is not None and n != len(data.bounds) - 1:
            if len(data.bounds) != 2:
                raise DataError(f"`n` is {n}, but `given` holds {len(data.bounds) - 1} cases.")
            data = repeated(data, n)
    require_no_decisions(graph)
    if not all(factor.directed for factor in graph.factors):
        # Imported here, so that a directed model is drawn without loading the kernels.
        from pgm.infer.exact.passes import ExactPass

        data = ExactPass(graph, data).complete(model, 1, random)[1]
    drawn = decoded(graph, complete(model, data, random))
    drawn = Columns({**data.groups.columns(), **drawn}, graph.variables) if data.groups else drawn
    drawn.rows = Rows.of(given)
    return drawn


def repeated(data: Data, times: int) -> Data:
    return Data(
        np.tile(data.codes, times),
        by_block(data.values, lambda value: np.tile(value, (times, 1))),
        lengths=None if data.lengths is None else np.tile(data.lengths, times),
    )


def decoded(graph: Graph, data: Data) -> Columns:
    """The variables with no gaps: state names, (rows,) numbers for a scalar, else (rows, dim)."""
    columns = Columns((), graph.variables)
    for number, variable in enumerate(graph.variables):
        if isinstance(variable, Discrete):
            columns[variable.name] = np.array(variable.states, dtype=object)[data.codes[number]]
        elif number in data.values and not np.isnan(data.values[number]).any():
            value = data.values[number].astype(np.int64 if isinstance(variable, Count) else float)
            columns[variable.name] = value[:, 0] if variable.width == 1 else value
    return columns


def complete(model: Model, data: Data, rng: np.random.Generator) -> Data:
    """Fill every gap with a draw given its parents."""
    graph = model.graph
    if data.groups:
        return _complete_table(model, Plates(graph, data), rng)
    codes = data.codes.copy()
    values = {
        number: data.values[number].copy()
        if number in data.values
        else np.full((data.rows, graph.variables[number].width), np.nan)
        for number in np.flatnonzero(graph.variables.sizes == 0).tolist()
    }
    filler = _Filler(model, codes, values, rng)
    gaps = {v: filler.gaps(v, slice(None)) for v in graph.order.tolist()}
    waiting = [variable for variable, mask in gaps.items() if mask.any()]
    # Only what a later step depends on has to be drawn one step at a time.
    carried = _carried(graph)
    early = [variable for variable in waiting if variable in carried]
    if early and all(map(filler.is_tabular, early)):
        filler.draw_tables(early, codes, data.steps, rng)
        early = []
    late = [variable for variable in waiting if variable not in carried]
    for variables, steps in ((early, data.steps), (late, data.steps.clip(max=graph.lag + 1))):
        if not variables:
            continue
        open_rows = np.flatnonzero(np.any([gaps[variable] for variable in variables], axis=0))
        for rows in (open_rows[own] for own in split_by(steps[open_rows])):
            for variable in variables:
                filler.fill(variable, rows[gaps[variable][rows]], int(steps[rows[0]]))
    return replace(data, codes=codes, values=values)


def _complete_table(model: Model, plates: Plates, rng: np.random.Generator) -> Data:
    """As `complete`, with one draw for each group."""
    graph, codes, values = model.graph, plates.table.codes.copy(), {}
    filler = _Filler(model, codes, {}, rng)
    filler.columns = [plates.values(number).copy() for number in range(len(codes))]
    filler.named = {n: plates.copies(f) for n, f in enumerate(graph.factors) if f.directed}
    for number in graph.order.tolist():
        filler.fill(number, np.flatnonzero(filler.gaps(number, slice(None))), 0)
        column = filler.columns[number][plates.of_rows(graph.variables[number])]
        if column.ndim == 1:
            codes[number] = column
        else:
            values[number] = column
    return replace(plates.table, codes=codes, values=values)


def _carried(graph: Graph) -> set[int]:
    """The variables that a later step reads, and their ancestors."""
    if not graph.is_slice:
        return set()
    links = arcs(graph)
    carried = {*links[links[:, 2] > 0, 1].tolist()}
    carried |= {number for number, variable in enumerate(graph.variables) if variable.constant}
    rank = np.argsort(graph.order)
    for child, parent in links[np.argsort(-rank[links[:, 0]]), :2].tolist():
        if child in carried:
            carried.add(parent)
    return carried


class _Filler:
    def __init__(
        self,
        model: Model,
        codes: IntArray,
        values: Mapping[int, Array],
        rng: np.random.Generator,
    ) -> None:
        self.model, self.graph, self.rng = model, model.graph, rng
        self.columns = [values.get(number, column) for number, column in enumerate(codes)]
        self.conditionals: dict[int, list[Instance]] = defaultdict(list)
        for instance in self.graph.instances():
            if self.graph.factors[instance.factor].directed:
                self.conditionals[instance.variables[-1]].append(instance)
        self._tables: dict[int, Array] = {}
        self._last: tuple[object, list[Array], Any] = None, [], None
        #: In a long table, `Plates.copies` by factor.
        self.named: dict[int, list[IntArray]] = {}

    def gaps(self, variable: int, rows: Any) -> Array:
        column = self.columns[variable][rows]
        return np.asarray(column == GAP if column.ndim == 1 else np.isnan(column).any(axis=1))

    def is_tabular(self, variable: int) -> bool:
        """Whether plain tables give the variable at every step."""
        numbers = [instance.factor for instance in self.conditionals[variable]]
        return (
            not self.graph.variables[variable].constant
            and any(0 in self.graph.spans[number] for number in numbers)
            and all(
                self.graph.factors[n].is_table and not self.graph.factors[n].when for n in numbers
            )
        )

    def draw_tables(
        self, variables: list[int], codes: IntArray, steps: IntArray, rng: np.random.Generator
    ) -> None:
        from pgm.kernels.discrete.ancestral import draw_in_time

        rows, tables, offset = [], [], 0
        parents: list[tuple[int, int, int]] = []
        for instance in (each for variable in variables for each in self.conditionals[variable]):
            table, span = self._table(instance), self.graph.spans[instance.factor]
            strides = [math.prod(table.shape[axis + 1 :]) for axis in range(table.ndim - 1)]
            own = (len(parents), len(parents) + len(strides))
            rows.append(
                (instance.variables[-1], table.shape[-1], span.start, span.stop, offset, *own)
            )
            parents += zip(instance.variables, instance.lags, strides, strict=False)
            tables.append(table.ravel())
            offset += table.size
        links = np.array(parents, dtype=np.int64).reshape(-1, 3)
        draw_in_time(codes, steps, np.array(rows), links, np.concatenate(tables), rng)

    def _table(self, instance: Instance) -> Array:
        if instance.factor not in self._tables:
            self._tables[instance.factor] = np.exp(self.model.log_table(instance.factor))
        tables = self._tables[instance.factor]
        return np.asarray(tables[instance.copy % len(tables)])

    def fill(self, variable: int, rows: IntArray, step: int) -> None:
        if not len(rows):
            return
        variables, column = self.graph.variables, self.columns[variable]
        if step and variables[variable].constant:
            column[rows] = column[rows - 1]
            return
        active = [i for i in self.conditionals[variable] if step in self.graph.spans[i.factor]]
        for instance in active:
            self._draw(instance, rows)
        if active:
            return
        if isinstance(declared := variables[variable], Discrete):
            column[rows] = self.rng.integers(declared.size, size=len(rows))
        else:
            reason = "is an input" if isinstance(declared, Input) else "has no distribution there"
            raise UnsupportedError(
                f"Cannot fill {declared.name!r} in row {rows[0]}: it {reason}. Give its value."
            )

    def _draw(self, instance: Instance, rows: IntArray) -> None:
        factor, column = self.graph.factors[instance.factor], self.columns[instance.variables[-1]]
        is_small = math.prod(factor.sizes) <= max(len(rows), _SMALL_TABLE)
        is_listed = factor.is_table and (is_small or factor.family.has("log_table"))
        # The members of a plate often have the same parents.
        key = instance.factor, instance.variables[:-1], rows.tobytes()
        if key != self._last[0]:
            named = self.named.get(instance.factor)
            places = (own[rows] for own in named) if named else (rows - k for k in instance.lags)
            pairs = zip(instance.variables[:-1], places, strict=False)
            parents = [self.columns[variable][own] for variable, own in pairs]
            inputs = parents[len(factor.switches) :]
            self._last = key, parents, None if is_listed else factor.design(inputs, len(rows))
        _, parents, x = self._last
        switches, copy = parents[: len(factor.switches)], instance.copy % factor.parameter_copies
        applies = factor.applies[tuple(switches)] if factor.when else slice(None)
        if is_listed:
            table = self._table(instance)[tuple(parents)]
            weights = np.broadcast_to(table, (len(rows), factor.sizes[-1]))
            column[rows[applies]] = draw_states(weights[applies], self.rng)
            return
        shape = (factor.parameter_copies, *factor.switch_shape)
        numbers = np.ravel_multi_index([np.full(len(rows), copy), *switches], shape)
        sets = self.model.sets(instance.factor)
        for number in np.unique(numbers[applies]).tolist():
            chosen, params = numbers == number, one_set(sets, number)
            drawn = factor.family.sample(params, x[chosen], self.rng)
            old = column[rows[chosen]]
            drawn = np.reshape(drawn, old.shape)
            column[rows[chosen]] = drawn if old.ndim == 1 else np.where(np.isnan(old), drawn, old)
