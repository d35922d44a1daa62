"""At which steps of a sequence each factor of a slice graph applies."""

from collections import defaultdict
from collections.abc import Sequence

from pgm.errors import ModelError
from pgm.graph.factors import Factor, Start, conditional
from pgm.graph.variables import Selection, Variable

FOREVER = 1 << 62


def stationary_factors(variable: Variable, factors: Sequence[Factor]) -> tuple[list[Factor], int]:
    """A stationary variable's factor for each early step, and the number of its transition."""
    for number, factor in enumerate(factors):
        if not factor.directed or factor.children != (variable,):
            continue
        family, past = factor.family, [variable.lagged(k) for k in range(1, factor.lag + 1)]
        if factor.members == (variable.prev, variable) and family.has("stationary"):
            return [conditional(variable, type(family)())], number
        is_own = past and not factor.switches and all(parent in past for parent in factor.inputs)
        if is_own and family.has("autoregressive_start"):
            early = range(factor.lag)
            return [conditional(variable, type(family)(), inputs=past[:k]) for k in early], number
    raise ModelError(
        f"{variable.name!r} can start as stationary only if it has a table whose one parent is its "
        "own previous value, or a linear-Gaussian transition on its own past alone. Give it a "
        "conditional in `initial`."
    )


def factor_spans(
    repeated: Sequence[Factor], initial: Sequence[Factor], starts: Sequence[Start]
) -> list[range]:
    """The steps of each repeated factor, then of each initial one.

    A repeated factor applies once all that it names exists. Until then, its child takes the
    initial factor with the longest lag that does. An initial potential applies once.
    """
    handover: dict[str, int] = defaultdict(int)
    for factor in repeated:
        for child in _child_names(factor):
            handover[child] = max(handover[child], factor.lag)
    early_lags: dict[str, set[int]] = defaultdict(set)
    for factor in initial:
        for child in _child_names(factor):
            early_lags[child].add(factor.lag)
    flat = {start.variable.name for start in starts if start.rule == "diffuse"}
    for child, lag in handover.items():
        if lag and 0 not in early_lags[child] and not {child, child.rpartition("[")[0]} & flat:
            raise ModelError(
                f"{child!r} depends on an earlier step, so it needs a start. Add a conditional "
                "for it, pgm.stationary(...) or pgm.diffuse(...) to initial=[...]."
            )

    def repeated_span(factor: Factor) -> range:
        if _concerns_constants(factor):
            return range(1)
        return range(max([factor.lag, *(handover[c] for c in _child_names(factor))]), FOREVER)

    def initial_span(factor: Factor) -> range:
        if not factor.directed or _concerns_constants(factor):
            return range(factor.lag, factor.lag + 1)
        child = _child_names(factor)[0]
        end = min([handover[child], *(lag for lag in early_lags[child] if lag > factor.lag)])
        if end <= factor.lag:
            raise ModelError(
                f"The initial factor {factor.name} would never apply, because {child!r} has no "
                "factor that looks further back. Move it to the main list of factors."
            )
        return range(factor.lag, end)

    return [*map(repeated_span, repeated), *map(initial_span, initial)]


def _child_names(factor: Factor) -> list[str]:
    if not factor.directed:
        return []
    child = factor.children[0]
    if isinstance(child, Selection):
        return [child.member(copy).name for copy in range(factor.copies)]
    return [child.name]


def _concerns_constants(factor: Factor) -> bool:
    children = factor.signature.children
    if not children or not all(child.constant for child in children):
        return False
    varying = [variable.name for variable in factor.scope if not variable.constant]
    if varying and factor.directed:
        raise ModelError(
            f"{children[0].name!r} is constant over a sequence, so it cannot depend on "
            f"{varying[0]!r}. Declare that constant too."
        )
    return not varying
