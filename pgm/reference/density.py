"""A model's factors evaluated directly, at a batch of assignments."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.graph.family import Params
from pgm.graph.graph import Graph, Instance
from pgm.graph.model import Model, one_set
from pgm.threads import Recent

#: By variable number: (rows,) states, or (rows, dim) numbers.
Values: TypeAlias = Mapping[int, Array]
_MAX_KEPT_VARIABLES = 256


def parameter_sets(
    model: Model, instance: Instance, values: Values, rows: int
) -> tuple[IntArray, BoolArray]:
    """The parameter set that each row selects, and whether the factor applies there."""
    factor = model.graph.factors[instance.factor]
    selected: IntArray = np.zeros(rows, dtype=np.int64)
    for size, variable in zip(factor.switch_shape, instance.variables, strict=False):
        selected = selected * size + values[variable]
    first = 0 if factor.shared else instance.copy * math.prod(factor.switch_shape)
    return first + selected, factor.applies.ravel()[selected]


def log_product(
    model: Model, values: Values, rows: int, instances: Iterable[Instance] | None = None
) -> FloatArray:
    """The (rows,) log of the product of some of a plain model's factors, by default all."""
    tables: dict[int, FloatArray] = {}
    sets: dict[int, Params] = {}
    total = np.zeros(rows)
    for instance in model.graph.instances() if instances is None else instances:
        factor = model.graph.factors[instance.factor]
        columns = [values[variable] for variable in instance.variables]
        if factor.is_table:
            if instance.factor not in tables:
                tables[instance.factor] = model.log_table(instance.factor)
            total += tables[instance.factor][(0 if factor.shared else instance.copy, *columns)]
            continue
        selected, applies = parameter_sets(model, instance, values, rows)
        first_child = len(columns) - len(factor.children)
        x = factor.design(columns[len(factor.switches) : first_child], rows)
        y = factor.target(columns[first_child:], rows)
        if instance.factor not in sets:
            sets[instance.factor] = model.sets(instance.factor)
        for number in np.unique(selected[applies]).tolist():
            at = selected == number
            params = one_set(sets[instance.factor], number)
            total[at] += factor.family.log_prob(params, y[at], x[at])
    return total


def conditionals(graph: Graph) -> dict[int, list[Instance]]:
    """Each variable's conditionals, parents first."""
    by_child: dict[int, list[Instance]] = {variable: [] for variable in graph.order.tolist()}
    for instance in graph.instances():
        if graph.factors[instance.factor].directed:
            by_child[instance.variables[-1]].append(instance)
    return by_child


def configurations(sizes: Mapping[int, int]) -> tuple[dict[int, Array], int]:
    """Every joint state of some variables in row-major order, and how many there are."""
    rows = stride = math.prod(sizes.values())
    states = {}
    for variable, size in sizes.items():
        stride //= size
        one_cycle = np.arange(size, dtype=np.min_scalar_type(-size)).repeat(stride)
        states[variable] = one_cycle[None].repeat(rows // len(one_cycle), axis=0).ravel()
    return states, rows


def unrolled(model: Model, steps: int) -> Model:
    """`model.unroll(steps)`. A check asks again and again, so the model keeps small ones."""
    if steps * len(model.variables) > _MAX_KEPT_VARIABLES:
        return model.unroll(steps)
    kept = model.kept.get(unrolled, lambda: Recent(4))
    return kept.get(steps, lambda: model.unroll(steps))  # type: ignore[no-any-return]


def unrolled_numbers(graph: Graph, steps: int) -> IntArray:
    """The (steps, variables) numbers that a slice's variables have in `graph.unroll(steps)`."""
    varies = np.array([not variable.constant for variable in graph.variables], dtype=bool)
    numbers = np.tile(np.arange(len(varies)), (steps, 1))
    later = np.arange((steps - 1) * varies.sum()).reshape(steps - 1, varies.sum())
    numbers[1:, varies] = len(varies) + later
    return numbers
