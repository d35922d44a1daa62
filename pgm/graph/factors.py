"""Factors: a family joined to its variables."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from pgm.errors import ModelError
from pgm.graph.family import Family, Given, Weights
from pgm.graph.parameters import Parameter, empty_block
from pgm.graph.reading import as_declared, with_reads
from pgm.graph.scope import Member as Member
from pgm.graph.scope import Scope
from pgm.graph.variables import Discrete, Input, Plate, Selection, Variable

Declared: TypeAlias = Variable | Selection | Plate

#: A factor over discrete variables is handled as a table up to this many entries, and row by row
#: beyond, unless its family stores a table anyway.
MAX_DERIVED_TABLE = 1 << 16
#: A sparse input of up to this many entries is quicker when dense.
MAX_DENSE_WIDTH = 256


@dataclass(frozen=True, eq=False, repr=False)
class Factor(Scope):
    """One factor, or a plate of `copies` like ones. Build it with `conditional` or `potential`."""

    family: Family
    children: tuple[Member, ...]
    switches: tuple[Member, ...] = ()
    inputs: tuple[Member, ...] = ()
    #: Options by block name; `by` holds positions in `switches`.
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    #: The states under which it applies, by position in `switches`. Elsewhere its value is 1.
    when: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    shared: bool = False

    @cached_property
    def is_table(self) -> bool:
        """Whether it is all discrete, and small enough to be listed entry by entry."""
        entries = math.prod(self.sizes)
        return entries > 0 and (entries <= MAX_DERIVED_TABLE or self.family.has("log_table"))

    @cached_property
    def is_wide(self) -> bool:
        """Whether it has so many regressors that sparse ones are kept so."""
        return self.family.takes_sparse and self.signature.width > MAX_DENSE_WIDTH

    def __repr__(self) -> str:
        if self.family.has("source"):
            return self.family.source(self, self.parameters)
        family, inputs, parameters = as_declared(self.family, self.inputs, self.parameters)
        arguments = [f"{name}={value!r}" for name, value in family.settings().items()]
        arguments += [f"{name}={value!r}" for name, value in parameters.items()]
        kind = type(family)
        prefix = "pgm." if kind.__module__.startswith("pgm.") else ""
        parts = [
            repr(self.children[0] if self.directed else list(self.children)),
            f"{prefix}{kind.__name__}({', '.join(arguments)})",
        ]
        if self.switches:
            parts.append(f"switch={list(self.switches)!r}")
        if inputs:
            parts.append(f"inputs={list(inputs)!r}")
        if self.when:
            named: Any = self.scope
            when = {named[at]: [named[at].states[s] for s in on] for at, on in self.when.items()}
            parts.append(f"when={when!r}")
        if self.shared:
            parts.append("shared=True")
        return f"pgm.{'conditional' if self.directed else 'potential'}({', '.join(parts)})"


def conditional(
    child: Declared,
    family: Family,
    *,
    switch: Iterable[Declared] = (),
    inputs: Iterable[Declared] = (),
    when: Mapping[Discrete, Any] | None = None,
    shared: bool = False,
) -> Factor:
    """The distribution of `child` given its parents.

    Args:
        child: A variable, or members of a plate for one factor each.
        family: Its distribution, such as `Table([...])`.
        switch: Discrete parents whose states select a parameter set.
        inputs: Regressors. A discrete one is coded by an indicator for each state but its first,
            or in a family with on and off states, but its off state.
        when: A state, or several, for some discrete parents. The factor applies only there, and
            other factors of the same child must cover the rest.
        shared: Whether all copies in a plate use the same parameters.
    """
    if not isinstance(family, Family) or not family.directed:
        raise ModelError(
            f"The conditional of {getattr(child, 'name', child)!r} needs a normalized family, "
            f"such as pgm.Table(values), not {type(family).__name__}."
        )
    return _join(family, [child], switch, inputs, when or {}, shared)


def potential(
    variables: Iterable[Declared],
    values: Family | Given = None,
    *,
    switch: Iterable[Declared] = (),
    inputs: Iterable[Declared] = (),
    shared: bool = False,
) -> Factor:
    """An undirected factor over discrete `variables`.

    `values` is a table of non-negative weights with one axis for each variable, or an undirected
    family such as `LogLinear`. The other arguments are those of `conditional`.
    """
    family = values if isinstance(values, Family) else Weights(values)
    if family.directed:
        raise ModelError(
            f"{type(family).__name__} is a conditional family. Use pgm.conditional, or give "
            "pgm.potential a table of weights."
        )
    return _join(family, variables, switch, inputs, {}, shared)


def _members(declared: Iterable[Declared]) -> tuple[Member, ...]:
    if isinstance(declared, Variable | Selection | str):
        declared = [declared]
    members = tuple(item[...] if isinstance(item, Plate) else item for item in declared)
    for member in members:
        if isinstance(member, Factor):
            raise ModelError(
                f"{member.name} is a factor, not a variable. Pass its child; or if that is a "
                "utility, which can have no child, depend on its parents instead."
            )
        if not isinstance(member, Variable | Selection):
            raise ModelError(f"{member!r} is not a variable. Pass one such as pgm.Discrete(...).")
    return members


def _join(
    family: Family,
    children: Iterable[Declared],
    switch: Iterable[Declared],
    inputs: Iterable[Declared],
    when: Mapping[Discrete, Any],
    shared: bool,
) -> Factor:
    declared = _members(switch)
    switches = tuple(guard for guard in when if guard not in declared) + declared
    guards = len(switches) - len(declared)
    parameters = {
        name: _with_positions(given, switches, guards)
        for name, given in family.given.items()
        if given is not None
    }
    states = {switches.index(guard): _state_numbers(guard, on) for guard, on in when.items()}
    factor = Factor(
        family, _members(children), switches, _members(inputs), parameters, states, shared
    )
    if reading := with_reads(factor, family, parameters):
        factor = replace(factor, family=reading[0], inputs=reading[1], parameters=reading[2])
    if guards:
        unset = dict.fromkeys(
            factor.family.shapes(factor.signature), _with_positions(None, switches, guards)
        )
        factor = replace(factor, parameters={**unset, **factor.parameters})
    _check(factor)
    bound = factor.family.bound(factor.signature)
    return _without_labels(factor if bound is factor.family else replace(factor, family=bound))


def _without_labels(factor: Factor) -> Factor:
    """The factor with its labelled parameters read, while its variables have these names."""
    if not any(parameter.has_labels for parameter in factor.parameters.values()):
        return factor
    shapes = factor.family.shapes(factor.signature)
    parameters = {
        name: empty_block(factor, name, "", shapes[name], own).by_position(own)
        if name in shapes
        else own
        for name, own in factor.parameters.items()
    }
    return replace(factor, parameters=parameters)


def _state_numbers(guard: Discrete, states: Any) -> tuple[int, ...]:
    if not isinstance(guard, Discrete):
        raise ModelError(f"The keys of `when` are discrete variables, not {guard!r}.")
    several = isinstance(states, Iterable) and not isinstance(states, str)
    return tuple(map(guard.index, states if several else [states]))


def _with_positions(given: Given, switches: tuple[Member, ...], guards: int) -> Parameter:
    """The parameter with `by` as positions. A switch that only `when` names selects nothing."""
    parameter = given if isinstance(given, Parameter) else Parameter(given)
    if parameter.by is None:
        return replace(parameter, by=tuple(range(guards, len(switches)))) if guards else parameter
    for item in parameter.by:
        if item not in switches and item not in range(len(switches)):
            raise ModelError(f"`by` names {item!r}, which is not a switch. Add it to switch=[...].")
    by = tuple(item if isinstance(item, int) else switches.index(item) for item in parameter.by)
    return replace(parameter, by=by)


def _check(factor: Factor) -> None:
    for variable in factor.scope[: len(factor.switches)]:
        if not isinstance(variable, Discrete):
            raise ModelError(
                f"{variable.name!r} is not discrete, so it cannot be a switch of {factor.name}. "
                "Pass it as inputs=[...]."
            )
    for child in factor.signature.children:
        if factor.directed and (child.lag or isinstance(child, Input)):
            raise ModelError(
                f"{child.name!r} cannot be the child of {factor.name}: it is an Input or an "
                "earlier value. Model a Real, Count or Discrete variable at the current step."
            )
        if not factor.directed and not isinstance(child, Discrete):
            raise ModelError(f"{factor.name} joins discrete variables only, not {child.name!r}.")
    lengths = {len(m.positions) for m in factor.members if isinstance(m, Selection)}
    if len(lengths) > 1 or 0 in lengths:
        raise ModelError(
            f"{factor.name} selects {sorted(lengths)} members of its plates. Select the same "
            "number, at least one, from each."
        )


@dataclass(frozen=True)
class Start:
    """A rule for a variable's first values. Build it with `stationary` or `diffuse`."""

    variable: Variable
    rule: str

    def __repr__(self) -> str:
        return f"pgm.{self.rule}({self.variable!r})"


def stationary(variable: Variable) -> Start:
    """For `initial`: start from the distribution that the variable's transition preserves."""
    return Start(variable, "stationary")


def diffuse(variable: Variable) -> Start:
    """For `initial`: give the first values a flat density. Observed ones are conditioned on."""
    return Start(variable, "diffuse")
