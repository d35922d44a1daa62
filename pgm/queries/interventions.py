"""Interventions: models in which some variables are set, and no longer follow their causes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgm.arrays import BoolArray, FloatArray, non_counts
from pgm.data.columns import numbers
from pgm.data.encoding import Evidence, by_name, checked_evidence, soft_evidence
from pgm.errors import DataError, UnsupportedError
from pgm.families.gaussian import LinearGaussian
from pgm.families.table import Table
from pgm.graph.factors import Factor, Start, conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter
from pgm.graph.rewriting import keyed
from pgm.graph.variables import Count, Discrete, Input, Real, Variable
from pgm.queries.arguments import require_model
from pgm.queries.constants import FixedCount, WithConstants
from pgm.queries.rewriting import rebuilt, some_copies


def do(model: Model, settings: Evidence) -> Model:
    """The model in which each variable of `settings` is set, whatever its parents do.

    A discrete variable takes a state, or a probability for each state. A real or count variable
    takes a number or a vector. In a slice, the setting holds at every step. The other conditionals
    keep their parameters.
    """
    graph = require_model(model).graph
    named = by_name(graph, settings)
    for name, setting in checked_evidence(settings).items():
        # As evidence this is a gap, but here it would quietly cancel the intervention.
        if isinstance(setting, float | np.floating) and np.isnan(setting):
            raise DataError(f"{name!r} is set to NaN. Give it a value, or leave it out.")
    values = {graph.variables.number(n): _checked(graph, n, value) for n, value in named.items()}
    is_set = np.zeros(len(graph.variables), dtype=bool)
    is_set[list(values)] = True
    _require_causes(graph, is_set)

    repeated: list[Factor] = []
    initial: list[Factor | Start] = [
        start
        for start in graph.initial
        if isinstance(start, Start) and start.variable.name not in named
    ]
    for number in range(len(graph.factors) - len(graph.derived)):
        remains = _after(model, number, values, is_set)
        (repeated if number < len(graph.repeated) else initial).extend(remains)
    stays_slice = bool(initial) or any(factor.lag for factor in repeated)
    for number, value in values.items():
        variable = graph.variables[number]
        forced = _forced(variable, value)
        can_look_back = isinstance(variable, Discrete | Real) and not variable.constant
        if graph.is_slice and not stays_slice and can_look_back:
            initial.append(forced)
            forced, stays_slice = _with_idle_lag(variable, value), True
        repeated.append(forced)
    return Model(rebuilt(graph, repeated, initial))


def _checked(graph: Graph, name: str, setting: Any) -> FloatArray:
    """A discrete variable's probabilities, or another's value."""
    variable = graph.variables[name]
    if isinstance(variable, Input):
        raise DataError(f"The input {name!r} has no causes to cut. Give its value as evidence.")
    if isinstance(variable, Discrete):
        is_policy = isinstance(setting, Mapping) or np.ndim(setting)
        return soft_evidence(variable, setting if is_policy else {setting: 1.0})
    value = numbers(name, [setting]).ravel()
    if len(value) != variable.dim or not np.isfinite(value).all():
        raise DataError(f"Set {name!r} to {variable.dim} finite numbers, not {setting!r}.")
    if isinstance(variable, Count) and non_counts(value).any():
        raise DataError(f"Set the count {name!r} to whole numbers from 0 up, not {setting!r}.")
    return value


def _require_causes(graph: Graph, is_set: BoolArray) -> None:
    joined, caused = np.zeros((2, len(is_set)), dtype=bool)
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        if factor.directed:
            caused[scopes[:, -1]] = True
        else:
            joined[scopes] = True
    for number in np.flatnonzero(is_set & joined & ~caused):
        raise UnsupportedError(
            f"{graph.variables[number].name!r} has potentials but no conditional, so the graph "
            "does not say what causes it. Give it as evidence instead."
        )


def _forced(variable: Variable, value: FloatArray) -> Factor:
    frozen = Parameter(value, frozen=True)
    if isinstance(variable, Real):
        noise = Parameter(np.zeros((variable.dim, variable.dim)), frozen=True)
        return conditional(variable, LinearGaussian(frozen, covariance=noise))
    return conditional(
        variable, FixedCount(frozen) if isinstance(variable, Count) else Table(frozen)
    )


def _with_idle_lag(variable: Variable, value: FloatArray) -> Factor:
    """`_forced` with an arc of no effect from the previous step, so that a slice stays one."""
    if isinstance(variable, Discrete):
        table = Table(Parameter(value, by=[], frozen=True))
        return conditional(variable, table, switch=[variable.prev])
    zero = Parameter(np.zeros((len(value), len(value))), frozen=True)
    family = LinearGaussian(Parameter(value, frozen=True), zero, zero)
    return conditional(variable, family, inputs=[variable.prev])


def _after(
    model: Model, number: int, values: Mapping[int, FloatArray], is_set: BoolArray
) -> Iterator[Factor]:
    """What remains of a factor: the copies whose child is not set, with constants filled in."""
    factor, scopes = keyed(model.graph, number, model.parameters), model.graph.scopes[number]
    stays = ~is_set[scopes[:, -1]] if factor.directed else np.ones(len(scopes), dtype=bool)
    inputs = scopes[:, len(factor.switches) : len(factor.switches) + len(factor.inputs)]
    # A Gaussian can be the hidden parent of a Gaussian, even with no variance, but of nothing else.
    is_gaussian = any(map(factor.family.has, ("linear_gaussian", "linear_gaussian_rows")))
    must_go = [
        isinstance(parent, Count) or (isinstance(parent, Real) and not is_gaussian)
        for parent in factor.signature.inputs
    ]
    held = is_set[inputs] & np.array(must_go, dtype=bool)
    untouched = stays & ~held.any(axis=1)
    if untouched.any():
        yield some_copies(factor, np.flatnonzero(untouched))
    for copy in np.flatnonzero(stays & ~untouched):
        constants = {at: values[inputs[copy, at]] for at in np.flatnonzero(held[copy]).tolist()}
        yield _with_constants(some_copies(factor, np.array([copy])), constants)


def _with_constants(factor: Factor, constants: Mapping[int, FloatArray]) -> Factor:
    """A factor without the inputs at some positions, whose values its family now holds."""
    parents = factor.signature.inputs
    for at in constants:
        if parents[at].lag:
            raise UnsupportedError(
                f"{factor.name} reads an earlier value of {parents[at].name!r}, which cannot be "
                "set within one slice. Intervene on model.unroll(steps)."
            )
    columns = [constants.get(at, np.full(v.width, np.nan)) for at, v in enumerate(parents)]
    family = WithConstants(factor.family, np.concatenate(columns).tolist())
    inputs = tuple(member for at, member in enumerate(factor.inputs) if at not in constants)
    return replace(factor, family=family, inputs=inputs)
