"""Assignments that a model allows, with rare states as likely as common ones."""

import numpy as np

from pgm.arrays import Array, FloatArray, draw_states
from pgm.errors import BudgetError, ImpossibleEvidenceError
from pgm.graph.generic import generic_inputs
from pgm.graph.graph import Instance
from pgm.graph.model import Model, one_set
from pgm.graph.variables import Count, Discrete
from pgm.reference.density import Values, conditionals, log_product, parameter_sets
from pgm.reference.tables import LogTable, log_tables, mapped, product, support

_MAX_LISTED = 1 << 16


def possible_values(
    model: Model, rows: int, rng: np.random.Generator, max_memory: int | None = None
) -> dict[int, Array]:
    """`rows` assignments of positive probability under a plain model, by variable number."""
    return completed(model, _constrained_states(model, rows, rng, max_memory), rows, rng)


def completed(model: Model, start: Values, rows: int, rng: np.random.Generator) -> dict[int, Array]:
    """`start`, with values that their conditionals allow for the rest. Potentials are ignored.

    A discrete variable takes any state that its parents allow. A variable with no conditional,
    such as an input, is standard normal unless it is read as a block that has a range.
    """
    graph = model.graph
    values = generic_inputs(graph, rows, rng) | dict(start)
    for child, instances in conditionals(graph).items():
        if child in values:
            continue
        variable = graph.variables[child]
        if isinstance(variable, Discrete):
            values[child] = draw_states(_allowed(model, child, instances, values, rows), rng)
            continue
        values[child] = rng.standard_normal((rows, variable.width))
        if isinstance(variable, Count):
            values[child] = np.abs(values[child]).round()
        for instance in instances:
            _draw_child(model, instance, values, rows, rng)
    return values


def _allowed(
    model: Model, child: int, instances: list[Instance], values: Values, rows: int
) -> FloatArray:
    """(rows, states): one where the child's conditionals allow the state, and else zero."""
    logs = np.zeros((rows, model.variables.sizes[child]))
    for instance in instances:
        number, copy, variables, _ = instance
        if (factor := model.graph.factors[number]).is_table:
            parents = [values[parent] for parent in variables[:-1]]
            logs += model.log_table(number)[(0 if factor.shared else copy, *parents)]
            continue
        given = {parent: values[parent] for parent in variables[:-1]}
        for state, column in enumerate(logs.T):
            column += log_product(model, given | {child: np.full(rows, state)}, rows, [instance])
    return np.where(logs > -np.inf, 1.0, 0.0)


def _draw_child(
    model: Model, instance: Instance, values: dict[int, Array], rows: int, rng: np.random.Generator
) -> None:
    factor, sets = model.graph.factors[instance.factor], model.sets(instance.factor)
    selected, applies = parameter_sets(model, instance, values, rows)
    x = factor.design([values[v] for v in instance.variables[len(factor.switches) : -1]], rows)
    for number in np.unique(selected[applies]).tolist():
        at = selected == number
        values[instance.variables[-1]][at] = factor.family.sample(one_set(sets, number), x[at], rng)


def _constrained_states(
    model: Model, rows: int, rng: np.random.Generator, max_memory: int | None
) -> dict[int, Array]:
    """States for the variables of all tables, if potentials' zeros tie them together."""
    graph, sizes = model.graph, model.variables.sizes.tolist()
    instances = [i for i in graph.instances() if graph.factors[i.factor].is_table]
    potentials = [i for i in instances if not graph.factors[i.factor].directed]
    if all(np.isfinite(values).all() for _, values in log_tables(model, potentials)):
        return {}
    tables = mapped(log_tables(model, instances), support)
    try:
        scope, allowed = product(tables, sizes, _MAX_LISTED)
    except BudgetError:
        return _sampled_states(tables, sizes, rows, rng, max_memory)
    cells = np.argwhere(allowed == 0)
    if not len(cells):
        raise ImpossibleEvidenceError("The model allows no assignment. Check its zeros.")
    return dict(zip(scope, cells[rng.integers(len(cells), size=rows)].T, strict=True))


def _sampled_states(
    tables: list[LogTable],
    sizes: list[int],
    rows: int,
    rng: np.random.Generator,
    max_memory: int | None,
) -> dict[int, Array]:
    # Imported here, so that drawing small models loads no engine.
    from pgm.infer.exact.products import Products

    constraints = [table for table in tables if table.scope and table.values.any()]
    passes = Products([table.scope for table in constraints], sizes, max_memory)
    states = passes.sample(passes.stacked([table.values for table in constraints]), rows, rng)
    return {variable: states[variable] for table in constraints for variable in table.scope}
