"""Assignments that a model allows, with rare states as likely as common ones."""

from collections import defaultdict

import numpy as np

from pgm.arrays import Array, draw_states
from pgm.errors import ImpossibleEvidenceError
from pgm.graph.data import GAP, Data
from pgm.graph.graph import Instance
from pgm.graph.model import Model, one_set
from pgm.graph.variables import Count, Discrete
from pgm.verify.cases import solve
from pgm.verify.density import log_product, parameter_sets


def possible_values(model: Model, rows: int, rng: np.random.Generator) -> dict[int, Array]:
    """`rows` assignments of positive probability under a plain model, by variable number.

    A discrete variable takes any state that its parents allow. A variable with no conditional,
    such as an input, is standard normal.
    """
    graph = model.graph
    if not all(factor.directed for factor in graph.factors):
        return _undirected_values(model, rows, rng)
    by_child: dict[int, list[Instance]] = defaultdict(list)
    for instance in graph.instances():
        by_child[instance.variables[-1]].append(instance)
    values: dict[int, Array] = {}
    for child in graph.order.tolist():
        variable = graph.variables[child]
        if isinstance(variable, Discrete):
            allowed = np.empty((rows, variable.size))
            for state in range(variable.size):
                values[child] = np.full(rows, state)
                allowed[:, state] = log_product(model, values, rows, by_child[child]) > -np.inf
            values[child] = draw_states(allowed, rng)
            continue
        values[child] = rng.standard_normal((rows, variable.width))
        if isinstance(variable, Count):
            values[child] = np.abs(values[child]).round()
        for instance in by_child[child]:
            _draw_child(model, instance, values, rows, rng)
    return values


def _draw_child(
    model: Model, instance: Instance, values: dict[int, Array], rows: int, rng: np.random.Generator
) -> None:
    factor, sets = model.graph.factors[instance.factor], model.sets(instance.factor)
    selected, applies = parameter_sets(model, instance, values, rows)
    x = factor.design([values[v] for v in instance.variables[len(factor.switches) : -1]], rows)
    for number in np.unique(selected[applies]).tolist():
        at = selected == number
        values[instance.variables[-1]][at] = factor.family.sample(one_set(sets, number), x[at], rng)


def _undirected_values(model: Model, rows: int, rng: np.random.Generator) -> dict[int, Array]:
    nothing = Data(np.full((len(model.variables), 1), GAP, dtype=np.int32))
    solved = solve(model, nothing, 1 << 22)
    if not len(solved.log_weights):
        raise ImpossibleEvidenceError("The model allows no assignment. Check its zeros.")
    chosen = rng.integers(len(solved.log_weights), size=rows)
    return {variable: states[chosen] for variable, states in solved.values.items()}
