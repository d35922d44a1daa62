"""What reductions read from a model's graph."""

from typing import Any

import pgm


def checked_graph(model: pgm.Model, what: str, *, is_slice: bool) -> pgm.Graph:
    """The graph of a model that must be `what`, such as "an HMM"."""
    if not isinstance(model, pgm.Model):
        raise pgm.ModelError(
            f"This reduction takes {what} as a pgm.Model, not a {type(model).__name__}. Use "
            "pgm.Model(graph), or an estimator's model_."
        )
    if model.graph.views:
        raise pgm.ModelError(f"This reduction takes {what}, which has no variable with `per`.")
    if model.graph.is_slice != is_slice:
        kind = "a slice graph, with a factor that names an earlier step"
        raise pgm.ModelError(
            f"This reduction takes {what}, which is {'not ' * (not is_slice)}{kind}."
        )
    return model.graph


def carried(graph: pgm.Graph) -> list[Any]:
    """The variables whose earlier values some factor names, in order."""
    numbers = {
        variable
        for instance in graph.instances()
        for variable, lag in zip(instance.variables, instance.lags, strict=True)
        if lag
    }
    return [graph.variables[number] for number in sorted(numbers)]


def latent_root(graph: pgm.Graph, kind: type[pgm.Variable], what: str) -> int:
    """The number of the factor of the one variable that has children and no parent."""
    parents = {v.name for factor in graph.factors if factor.directed for v in factor.scope[:-1]}
    roots = [
        number
        for number, factor in enumerate(graph.factors)
        if factor.directed and len(factor.scope) == 1 and not factor.is_plate
        if isinstance(factor.scope[0], kind) and factor.scope[0].name in parents
    ]
    if len(roots) != 1:
        raise pgm.ModelError(
            f"This reduction takes {what}, which has one {kind.__name__} variable with children "
            f"and no parent. This model has {len(roots)}."
        )
    return roots[0]


def with_transition(model: pgm.Model, root: int, transition: pgm.Factor) -> pgm.Model:
    """A sequence that starts from the factor `root` and then follows `transition`."""
    factors = list(model.to_graph().factors)
    start, factors[root] = factors[root], transition
    return pgm.Model(pgm.Graph(factors, initial=[start], variables=model.variables.groups))
