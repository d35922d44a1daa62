"""Which engine answers: the first of an ordered list that can."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from pgm.arrays import Seed
from pgm.errors import BudgetError
from pgm.graph.factors import Factor
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Count, Discrete, Input, Variable
from pgm.infer.exact.junction_tree import JunctionTree


def _parents(graph: Graph) -> Iterator[tuple[int, Factor, Variable, set[int]]]:
    """Each parent that may be hidden, after its factor's number and factor, and its numbers."""
    for number, (factor, scopes) in enumerate(zip(graph.factors, graph.scopes, strict=True)):
        for at, variable in enumerate(factor.scope[: len(factor.scope) - factor.directed]):
            if not isinstance(variable, Input):
                yield number, factor, variable, set(scopes[:, at].tolist())


def _not_exact(graph: Graph) -> str:
    if graph.is_discrete:
        return ""
    linear, switch, link = graph.gaussian_factors, "", ""
    gaussian = {child for number in linear for child in graph.scopes[number][:, -1].tolist()}
    for number, factor, parent, numbers in _parents(graph):
        if isinstance(parent, Discrete):
            is_varying = not parent.constant and not numbers.issubset(graph.covariates)
            switch = switch or parent.name * (number in linear and is_varying)
        elif number not in linear:
            family = type(getattr(factor.family, "family", factor.family)).__name__
            return f"{factor.name} ({family}) has no exact integral over {parent.name!r}"
        elif not numbers <= gaussian:
            return f"the parent {parent.name!r} is not linear-Gaussian"
        elif parent.lag or parent.constant:
            link = parent.name
    return f"{switch!r} switches the chain of {link!r}" * bool(switch and link)


def _not_for_nodes(graph: Graph) -> str:
    dims = dict.fromkeys(range(len(graph.factors)), 0)
    for number, factor, parent, _ in _parents(graph):
        if isinstance(parent, Count):
            return f"{parent.name!r} is a count"
        dims[number] += parent.width * (1 + bool(parent.lag)) * (not isinstance(parent, Discrete))
        if dims[number] > 3:
            return f"{factor.name} spans more than three real dimensions"
    return ""


def _not_for_gaussian(graph: Graph) -> str:
    for _, _, parent, numbers in _parents(graph):
        if isinstance(parent, Discrete | Count) and not numbers.issubset(graph.covariates):
            return f"{parent.name!r} is not real"
    return ""


def _is_too_wide(exact: JunctionTree) -> bool:
    graph = exact.model.graph
    if not graph.is_discrete or graph.is_slice or graph.views:
        return False
    try:
        return not exact.plan({graph.variables[v].name: 0 for v in graph.covariates}).fits
    except BudgetError:  # A single factor is too large to list.
        return False


def engine(model: Model, *, rng: Seed = 0, quiet: bool = False, **budget: Any) -> Any:
    """The exact engine if it serves whatever is hidden, or else the best approximate one.

    What is hidden shows only in the data. So an approximate engine from here hands each question
    to the first candidate that can vouch for its answer, the exact one included.

    Args:
        rng: Seeds the engines that draw.
        quiet: Do not print why the choice is not the exact engine.
        budget: `max_memory`, `max_time` and `n_jobs`, as for `JunctionTree`.
    """
    exact = JunctionTree(model, **budget)
    graph = model.graph
    chosen: Any
    # The others are imported here, so that an exact model loads none of them.
    if _is_too_wide(exact):
        from pgm.infer.anytime.engine import Anytime

        limits = {key: budget[key] for key in ("max_memory", "max_time", "n_jobs") if key in budget}
        chosen = Anytime(model, rng=rng, **limits)
        why = "the anytime engine, since no exact plan fits the budget"
    elif obstacle := _not_exact(graph):
        from pgm.infer.reals.engines import GaussianApproximation, ParticleFilter, Quadrature

        memory = budget.get("max_memory")
        engines = {
            "adaptive quadrature": Quadrature(model, max_memory=memory),
            "a Gaussian approximation with importance sampling": GaussianApproximation(
                model, rng=rng, max_memory=memory
            ),
            "a particle filter": ParticleFilter(model, rng=rng, max_memory=memory),
        }
        reasons = [*takewhile(bool, [obstacle, _not_for_nodes(graph), _not_for_gaussian(graph)])]
        name, chosen = list(engines.items())[len(reasons) - 1]
        chosen.candidates = [exact, *engines.values()]
        why = f"{name}, an approximation, since {', and '.join(reasons)}"
    else:
        return exact
    if not quiet:
        print(f"pgm.engine chose {why}.")
    return chosen
