"""Reductions between kinds of discrete network. Each keeps the variables' distribution."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import DataError, ModelError
from pgm.families.log_linear import LogLinear
from pgm.families.table import Table
from pgm.graph.factors import Factor, Start, conditional, potential
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.reference.tables import LogTable, log_sum, log_tables, product
from pgm.structure.ordering import find_order

_MAX_ENTRIES = 1 << 26


def factor_tables(model: Model) -> list[tuple[tuple[Discrete, ...], FloatArray]]:
    """A plain discrete model as (variables, table of log values) for every copy of every factor.

    Variables with one state are left out of the scopes.
    """
    return [(tuple(_variables(model, scope)), values) for scope, values in _tables(model)]


def moral_network(model: Model) -> Model:
    """The Markov network with a potential in place of each conditional, over the same variables.

    Its log weights are the log probabilities, so zeros become hard constraints. A slice graph stays
    one. A conditional that is no table, such as a Gaussian emission, stays as it is.
    """
    _require_model(model)
    graph, filled = model.graph, model.to_graph()
    listed = list(zip(graph.factors, graph.scopes, strict=True))
    kept = {v for factor, scopes in listed if not factor.is_table for v in scopes[:, -1].tolist()}
    repeated: list[Factor] = []
    initial: list[Factor | Start] = [
        start
        for start in graph.initial
        if isinstance(start, Start) and not isinstance(start.variable, Discrete)
    ]
    for number, (factor, scopes) in enumerate(listed):
        is_initial = number >= len(graph.repeated)
        if not factor.directed or kept.intersection(scopes[:, -1].tolist()):
            if number not in graph.derived:
                (initial if is_initial else repeated).append(filled.factors[number])
        elif is_initial:
            initial += [_undirected(model, number, step) for step in graph.spans[number]]
        else:
            repeated.append(_undirected(model, number, graph.spans[number].start))
    return _rebuilt(model, repeated, initial)


def _undirected(model: Model, number: int, first_step: int) -> Factor:
    """A conditional as a potential. That first applies at its longest lag, so it may need one."""
    factor, table = model.graph.factors[number], model.log_table(number)
    members = list(factor.members)
    if first_step > factor.lag:
        members.append(replace(members[-1], lag=first_step))
        table = np.repeat(table[..., None], factor.sizes[-1], axis=-1)
    return potential(members, LogLinear(table), shared=factor.shared)


def directed_network(model: Model, order: Sequence[str] | None = None) -> Model:
    """The Bayesian network with the distribution of a Markov network or any factor graph.

    Eliminating a variable leaves its conditional given its remaining neighbours. A triangulated
    graph gains no edge; any other is triangulated first. Impossible parent states get uniform rows.

    Args:
        model: A plain discrete model.
        order: Every variable's name, to have parents come before children in this order.
    """
    tables, sizes = _tables(model), model.variables.sizes.tolist()
    if order is None:
        steps = find_order(sizes, [table.scope for table in tables], effort=0).variables.tolist()
    else:
        steps = [model.variables.number(name) for name in reversed(order)]
        if sorted(steps) != list(range(len(sizes))):
            raise DataError(f"`order` must name each of the {len(sizes)} variables once.")
    step_of = {variable: step for step, variable in enumerate(steps)}
    buckets = [[LogTable((variable,), np.zeros(sizes[variable]))] for variable in steps] + [[]]

    def file(table: LogTable) -> None:
        buckets[min(map(step_of.__getitem__, table.scope), default=-1)].append(table)

    for table in tables:
        file(table)
    factors = []
    for variable, bucket in zip(steps, buckets, strict=False):
        scope, values = product(bucket, sizes, _MAX_ENTRIES)
        parents = tuple(other for other in scope if other != variable)
        values = np.moveaxis(values, scope.index(variable), -1)
        totals = log_sum(values, axis=-1)
        # Rescaled, so that messages along a long chain keep their digits.
        file(LogTable(parents, totals - totals.max() if totals.max() > -np.inf else totals))
        values[totals == -np.inf] = 0.0
        rows = np.exp(values - values.max(axis=-1, keepdims=True))
        family = Table(rows / rows.sum(axis=-1, keepdims=True))
        child = model.variables[variable]
        factors.append(conditional(child, family, switch=_variables(model, parents)))
    if any(values == -np.inf for _, values in buckets[-1]):
        raise ModelError("The model gives every assignment weight zero. Check its zeros.")
    return _rebuilt(model, factors[::-1])


def pairwise_network(model: Model) -> Model:
    """A Markov network with no factor over more than two variables.

    Each larger factor becomes a new variable, "factor0", "factor1", ..., with a state for each of
    its positive entries. That carries the entry's weight, and is constrained to agree with each
    variable of the scope.
    """
    factors = []
    for number, table in enumerate(_tables(model)):
        if len(table.scope) <= 2:
            factors.append(_potential(model, table))
            continue
        cells = np.argwhere(table.values > -np.inf)
        if not len(cells):
            raise ModelError("A factor is zero everywhere, so the model has no distribution.")
        name = f"factor{number}"
        while model.variables.find(name) is not None:
            name += "'"
        entry = Discrete(name, len(cells))
        factors.append(potential([entry], LogLinear(table.values[tuple(cells.T)])))
        for variable, states in zip(_variables(model, table.scope), cells.T, strict=True):
            factors.append(potential([entry, variable], np.eye(variable.size)[states]))
    return _rebuilt(model, factors)


def _require_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise ModelError(f"A reduction takes a pgm.Model, not a {type(model).__name__}.")


def _tables(model: Model) -> list[LogTable]:
    _require_model(model)
    if model.graph.is_slice:
        raise ModelError("This reduction takes a plain model. Use model.unroll(steps) first.")
    for variable in model.variables.prototypes:
        if variable.per is not None:
            raise ModelError(
                f"This reduction takes no groups, but {variable.name!r} has `per`. Declare a plate "
                "with a member for each group instead."
            )
        if not isinstance(variable, Discrete):
            raise ModelError(f"This reduction takes discrete variables, not {variable!r}.")
    return log_tables(model)


def _variables(model: Model, scope: Iterable[int]) -> list[Any]:
    return [model.variables[variable] for variable in scope]


def _potential(model: Model, table: LogTable) -> Factor:
    if not table.scope:
        first = model.variables[0]
        return potential([first], LogLinear(np.full(first.size, table.values)))
    return potential(_variables(model, table.scope), LogLinear(table.values))


def _rebuilt(model: Model, factors: list[Factor], initial: Sequence[Factor | Start] = ()) -> Model:
    old = model.graph
    graph = Graph(
        factors,
        initial=initial,
        variables=old.variables.groups,
        name=old.name,
        labels=old.labels,
        positions=old.positions,
    )
    return Model(graph)
