"""Strategies for models. Each shrinks to a model whose `repr` can be pasted into a test."""

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from pgm.errors import DataError
from pgm.families.gaussian import LinearGaussian
from pgm.families.table import Table
from pgm.graph.factors import Factor, conditional, potential
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Real, Variable
from pgm.strategies.arrays import (
    covariances,
    probability_tables,
    real_arrays,
    sometimes,
    weight_tables,
)
from pgm.strategies.graphs import subsets


def _counts(least: int, most: int, what: str, floor: int = 1) -> st.SearchStrategy[int]:
    if not floor <= least <= most:
        raise DataError(f"Need {floor} <= min_{what} <= max_{what}, not {least} and {most}.")
    return st.integers(least, most)


@st.composite
def _discrete(
    draw: st.DrawFn, name: str, least: int, most: int, constant: bool = False
) -> Discrete:
    size = draw(_counts(min(max(least, 2), most), most, "states"))
    if draw(_counts(least, most, "states")) == 1 and draw(sometimes):
        size = 1
    # Numerals out of order catch code that takes a state's name for its position.
    states = range(size)[::-1] if draw(sometimes) else range(size)
    return Discrete(name, states, constant=constant)


@st.composite
def _conditionals(
    draw: st.DrawFn, child: Variable, parents: Sequence[Variable], zeros: bool, extreme: bool
) -> Factor:
    """A table, or a linear Gaussian whose discrete parents are switches or regressors."""
    discrete = [parent for parent in parents if isinstance(parent, Discrete)]
    if isinstance(child, Discrete):
        shape = (*(parent.size for parent in discrete), child.size)
        table = draw(probability_tables(shape, zeros=zeros, extreme=extreme))
        return conditional(child, Table(table), switch=discrete)
    switches = [parent for parent in discrete if not draw(sometimes)]
    inputs = [parent for parent in parents if parent not in switches]
    sets, dim = tuple(switch.size for switch in switches), child.width
    width = sum(parent.width for parent in inputs)
    structure = draw(st.sampled_from(["full", "full", "diag", "spherical"]))
    covariance = draw(covariances(dim, sets=sets))
    variances = covariance.diagonal(0, -2, -1)
    family = LinearGaussian(
        draw(real_arrays((*sets, dim))),
        draw(real_arrays((*sets, dim, width), bound=1.0)) if width else None,
        {"full": covariance, "diag": variances, "spherical": variances[..., :1]}[structure],
        structure=structure,
    )
    return conditional(child, family, switch=switches, inputs=inputs)


@st.composite
def _directed_factors(
    draw: st.DrawFn, variables: Sequence[Variable], max_parents: int, zeros: bool, extreme: bool
) -> list[Factor]:
    """A conditional for each variable given some before it; discrete ones must come first."""
    factors = [
        draw(_conditionals(child, draw(subsets(variables[:at], max_parents)), zeros, extreme))
        for at, child in enumerate(variables)
    ]
    return draw(st.permutations(factors))


@st.composite
def bayesian_networks(
    draw: st.DrawFn,
    *,
    min_variables: int = 1,
    max_variables: int = 7,
    min_states: int = 1,
    max_states: int = 3,
    max_parents: int = 3,
    zeros: bool = True,
    extreme: bool = True,
) -> Model:
    """Discrete Bayesian networks on "x0", "x1", ..., declared in any order.

    They include one-state variables and unconnected parts. `zeros` allows impossible states and
    deterministic rows, and `extreme` allows probabilities down to 1e-300.
    """
    count = draw(_counts(min_variables, max_variables, "variables"))
    variables = [draw(_discrete(f"x{n}", min_states, max_states)) for n in range(count)]
    return Model(Graph(draw(_directed_factors(variables, max_parents, zeros, extreme))))


@st.composite
def markov_networks(
    draw: st.DrawFn,
    *,
    min_variables: int = 1,
    max_variables: int = 7,
    min_states: int = 1,
    max_states: int = 3,
    max_scope: int = 3,
    zeros: bool = True,
    extreme: bool = True,
) -> Model:
    """Discrete Markov networks on "x0", "x1", ..., always with a positive partition function.

    They include repeated scopes, one-state variables and variables in no factor. `zeros` allows
    hard constraints, and `extreme` allows weights from 1e-150 to 1e150.
    """
    count = draw(_counts(min_variables, max_variables, "variables"))
    variables = [draw(_discrete(f"x{n}", min_states, max_states)) for n in range(count)]
    allowed = {variable: draw(st.integers(0, variable.size - 1)) for variable in variables}
    factors = []
    for _ in range(draw(st.integers(1, 2 * count))):
        scope = draw(subsets(variables, max_scope, least=1))
        table = draw(weight_tables(tuple(v.size for v in scope), zeros=zeros, extreme=extreme))
        cell = tuple(allowed[variable] for variable in scope)
        table[cell] = table[cell] or 1.0
        factors.append(potential(scope, table))
    return Model(Graph(factors, variables=variables))


@st.composite
def hybrid_networks(
    draw: st.DrawFn,
    *,
    max_discrete: int = 3,
    max_real: int = 4,
    max_states: int = 3,
    max_dim: int = 2,
    max_parents: int = 3,
    zeros: bool = True,
) -> Model:
    """Conditional linear-Gaussian networks: discrete "x0", ... and real "y0", ....

    No discrete variable has a real parent, so inference is exact. With `max_discrete=0` they are
    purely Gaussian.
    """
    variables: list[Variable] = [
        draw(_discrete(f"x{n}", 1, max_states))
        for n in range(draw(_counts(0, max_discrete, "discrete", 0)))
    ]
    variables += [
        Real(f"y{n}", draw(_counts(1, max_dim, "dim")))
        for n in range(draw(_counts(1, max_real, "real")))
    ]
    return Model(Graph(draw(_directed_factors(variables, max_parents, zeros, False))))


@st.composite
def slice_graphs(
    draw: st.DrawFn,
    *,
    max_discrete: int = 3,
    max_real: int = 0,
    max_states: int = 3,
    max_dim: int = 2,
    max_lag: int = 2,
    max_parents: int = 2,
    zeros: bool = True,
    extreme: bool = True,
) -> Model:
    """Directed models of sequences: discrete "x0", ... and real "y0", ....

    Parents lie up to `max_lag` steps back, and one discrete variable may be constant over a
    sequence. With both kinds of variable, real ones have exact inference only where their earlier
    values, or else their switches, are observed.
    """
    discrete = draw(_counts(0 if max_real else 1, max_discrete, "discrete", 0))
    real = draw(_counts(0 if discrete else 1, max_real, "real", 0))
    held = int(discrete > 1 and draw(sometimes))
    variables: list[Any] = [
        draw(_discrete(f"x{n}", 1, max_states, constant=n < held)) for n in range(discrete)
    ]
    variables += [Real(f"y{n}", draw(_counts(1, max_dim, "dim"))) for n in range(real)]
    lags = range(1, draw(_counts(1, max_lag, "lag")) + 1)
    factors, initial = [], []
    for at, child in enumerate(variables):
        sources = variables[held : discrete if at < discrete else None] if at >= held else []
        earlier = [source.lagged(lag) for lag in lags for source in sources]
        parents = draw(subsets([*earlier, *variables[:at]], max_parents))
        if at == held and not any(parent.lag for parent in parents):
            parents = [child.prev, *parents[1:]]
        factors.append(draw(_conditionals(child, parents, zeros, extreme)))
        if any(parent.lag for parent in parents):
            first = [parent for parent in parents if not parent.lag]
            initial.append(draw(_conditionals(child, first, zeros, extreme)))
    return Model(Graph(draw(st.permutations(factors)), initial=initial))
