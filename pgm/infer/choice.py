"""Which engine answers: the first of an ordered list that can."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from pgm.arrays import Seed
from pgm.errors import BudgetError
from pgm.graph.factors import Factor
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Count, Discrete, Input, Variable
from pgm.infer.exact.junction_tree import JunctionTree


class Candidate(NamedTuple):
    """An engine, why it may not suit a graph (empty if it does), and what it is."""

    make: Callable[..., Any]
    obstacle: Callable[[Graph], str]
    description: str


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
        elif number not in linear or not numbers <= gaussian:
            family = type(getattr(factor.family, "family", factor.family)).__name__
            return f"{factor.name} ({family}) has no exact integral over {parent.name!r}"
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


def _exact(model: Model, rng: Seed, **budget: Any) -> JunctionTree:
    return JunctionTree(model, **budget)


def _for_reals(name: str, model: Model, rng: Seed, max_memory: Any = None, **_: Any) -> Any:
    # Imported here, so that an exact model loads none of it.
    from pgm.infer.reals import engines

    options = {} if name == "Quadrature" else {"rng": rng}
    return getattr(engines, name)(model, max_memory=max_memory, **options)


CANDIDATES = [
    Candidate(_exact, _not_exact, "the junction tree, which is exact"),
    Candidate(partial(_for_reals, "Quadrature"), _not_for_nodes, "adaptive quadrature"),
    Candidate(
        partial(_for_reals, "GaussianApproximation"),
        _not_for_gaussian,
        "a Gaussian approximation with importance sampling",
    ),
    Candidate(partial(_for_reals, "ParticleFilter"), lambda graph: "", "a particle filter"),
]


def engine(model: Model, *, rng: Seed = 0, quiet: bool = False, **budget: Any) -> Any:
    """The exact engine if it serves whatever is hidden, or else the best approximate one.

    What is hidden shows only in the data. So an approximate engine from here hands each question
    to the first candidate that can vouch for its answer, the exact one included.

    Args:
        rng: Seeds the engines that draw.
        quiet: Do not print the choice and its reasons.
        budget: `max_memory`, `max_time` and `n_jobs`, as for `JunctionTree`.
    """
    exact, reasons = _exact(model, rng, **budget), []
    if _is_too_wide(exact):
        from pgm.infer.anytime.engine import Anytime

        if not quiet:
            print("pgm.engine chose the anytime engine, since no exact plan fits the budget.")
        limits = {key: budget[key] for key in ("max_memory", "max_time", "n_jobs") if key in budget}
        return Anytime(model, rng=rng, **limits)
    for at, candidate in enumerate(CANDIDATES):  # noqa: B007
        if not (obstacle := candidate.obstacle(model.graph)):
            break
        reasons.append(obstacle)
    if not quiet:
        why = f", an approximation, since {', and '.join(reasons)}" if reasons else ""
        print(f"pgm.engine chose {candidate.description}{why}.")
    if not at:
        return exact
    chosen = candidate.make(model, rng, **budget)
    chosen.candidates = [exact, *(own.make(model, rng, **budget) for own in CANDIDATES[1:])]
    return chosen
