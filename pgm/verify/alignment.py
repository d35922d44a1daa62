"""Matches the variables and states of two models."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pgm.arrays import IntArray
from pgm.errors import ModelError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Input, Variable
from pgm.reference.density import unrolled, unrolled_numbers
from pgm.reference.tables import Scope
from pgm.verify.pair import Pair, Side

Names: TypeAlias = Mapping[Any, str]
States: TypeAlias = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True, eq=False)
class _Named:
    """A model and its plain form. A plate's or a slice's name stands for several variables."""

    declared: Graph
    model: Model
    steps: int | None

    def numbers(self, name: Any) -> list[int]:
        name = str(getattr(name, "name", name))
        variables = self.declared.variables
        if self.steps is not None and (name in variables or variables.plate(name)):
            own = list(variables.plate(name) or [variables.number(name)])
            return list(dict.fromkeys(self._unrolled[:, own].ravel().tolist()))
        return list(self.model.variables.plate(name) or [self.model.variables.number(name)])

    def all_numbers(self, names: Iterable[Any]) -> list[int]:
        return list(dict.fromkeys(number for name in names for number in self.numbers(name)))

    @cached_property
    def covariates(self) -> set[int]:
        """A slice's discrete inputs: the parents that no factor models."""
        own = self.declared.covariates if self.declared.is_slice else []
        return set(own if self.steps is None else self._unrolled[:, own].ravel().tolist())

    def inputs(self) -> list[int]:
        variables = enumerate(self.model.variables)
        return [n for n, v in variables if isinstance(v, Input) or n in self.covariates]

    @cached_property
    def _unrolled(self) -> IntArray:
        return unrolled_numbers(self.declared, self.steps or 1)


def align(
    a: Model,
    b: Model,
    *,
    over: Any = None,
    given: Any = (),
    names: Names | None = None,
    states: States | None = None,
    steps: tuple[int | None, int | None] = (None, None),
) -> Pair:
    """Match the models' variables and states. The arguments are those of `equivalent`.

    `steps` says how far to unroll each model. Two that are not unrolled match step by step.
    """
    first, second = (
        _Named(model.graph, model if own is None else unrolled(model, own), own)
        for model, own in zip((a, b), steps, strict=True)
    )
    links = _links(first, second, names or {})
    models = _with_all_inputs(first, second, links)
    renamings = {v: table for name, table in (states or {}).items() for v in first.numbers(name)}
    conditions = set(first.all_numbers(given)) | _discrete_inputs(first, second, links)
    asked = None if over is None else {*first.all_numbers(over), *conditions}
    sizes, widths = models[0].variables.sizes.tolist(), [v.width for v in models[0].variables]
    ours, stands_for = list(models[0].variables), []
    orders: dict[int, IntArray] = {}
    for own, theirs in enumerate(models[1].variables):
        scope = links.get(own, ())
        is_input = isinstance(theirs, Input) or any(isinstance(ours[v], Input) for v in scope)
        try:
            if scope:
                order = _state_order([ours[v] for v in scope], theirs, renamings.get(scope[0], {}))
                orders |= {} if order == sorted(order) else {own: np.array(order)}
        except ModelError:
            if asked is None or asked.intersection(scope) or is_input:
                raise
            scope = ()
        if not scope:
            scope = (len(sizes),)
            sizes.append(int(models[1].variables.sizes[own]))
            widths.append(theirs.width)
        stands_for.append(scope)
    sides = (
        Side(models[0], [(variable,) for variable in range(len(ours))], sizes, widths),
        Side(models[1], stands_for, sizes, widths, orders),
    )
    linked = frozenset(v for scope in stands_for for v in scope if v < len(ours))
    conditions |= (sides[0].unmodelled | sides[1].unmodelled) & linked
    free = (linked if asked is None else asked) - conditions
    pair = Pair(*sides, linked, tuple(sorted(free)), tuple(sorted(conditions)))
    _check_question(pair)
    return pair


def _links(first: _Named, second: _Named, names: Names) -> dict[int, Scope]:
    """For variables of the second model, those of the first that they stand for."""
    links: dict[int, Scope] = {}
    taken: set[int] = set()
    for ours, theirs in names.items():
        parts = [first.numbers(name) for name in (ours if isinstance(ours, tuple) else [ours])]
        targets = second.numbers(theirs)
        if len(targets) == 1:
            parts = [[variable] for part in parts for variable in part]
        if any(len(part) != len(targets) for part in parts):
            raise ModelError(
                f"`names` maps {ours!r} to {theirs!r}, but they stand for {len(parts[0])} and "
                f"{len(targets)} variables. Map like to like."
            )
        for target, scope in zip(targets, zip(*parts, strict=True), strict=True):
            if target in links or taken.intersection(scope) or len(set(scope)) < len(scope):
                raise ModelError(f"`names` uses {ours!r} or {theirs!r} twice. Map each once.")
            links[target] = scope
            taken.update(scope)
    for own, name in enumerate(second.model.variables.names):
        namesake = first.model.variables.find(name)
        if own not in links and namesake is not None and namesake not in taken:
            links[own] = (namesake,)
    return links


def _with_all_inputs(first: _Named, second: _Named, links: dict[int, Scope]) -> tuple[Model, Model]:
    """Give each model the inputs that only the other has, to ignore, and add them to `links`."""
    taken = {variable for scope in links.values() for variable in scope}
    ours = [number for number in first.inputs() if number not in taken]
    theirs = [number for number in second.inputs() if number not in links]
    a, b = first.model, second.model
    links |= {len(b.variables) + at: (number,) for at, number in enumerate(ours)}
    links |= {number: (len(a.variables) + at,) for at, number in enumerate(theirs)}

    def extended(model: Model, inputs: list[Variable]) -> Model:
        if not inputs:
            return model
        graph = model.to_graph()
        variables = [*model.variables.groups, *inputs]
        return Model(Graph(graph.repeated, initial=graph.initial, variables=variables))

    return (
        extended(a, [b.variables[number] for number in theirs]),
        extended(b, [a.variables[number] for number in ours]),
    )


def _discrete_inputs(first: _Named, second: _Named, links: dict[int, Scope]) -> set[int]:
    """The linked variables that one model, or both, take as inputs."""
    theirs = {variable for own in second.covariates for variable in links[own]}
    return first.covariates | theirs


def _state_order(ours: list[Any], theirs: Any, renaming: Mapping[str, str]) -> list[int]:
    """Their state for each of our joint states. Refuses variables that cannot be the same."""
    subject = " and ".join(repr(variable.name) for variable in ours[:4]) + " ..." * (len(ours) > 4)
    if not all(isinstance(variable, Discrete) for variable in [*ours, theirs]):
        kinds = {type(variable) for variable in [*ours, theirs]} - {Input}
        if len(kinds) > 1 or Discrete in kinds or sum(v.dim for v in ours) != theirs.dim:
            raise ModelError(
                f"{subject} is {', '.join(map(repr, ours[:4]))} in the first model, but "
                f"{theirs!r} in the second. Leave it out with over=[...], or correct `names`."
            )
        return []
    if len(ours) > 1:
        count = math.prod(variable.size for variable in ours)
        if count != theirs.size:
            raise ModelError(
                f"{subject} have {count} joint states, but {theirs.name!r} has {theirs.size}. "
                "Correct `names`."
            )
        return list(range(count))
    by_position = {ours[0].index(state): str(new) for state, new in renaming.items()}
    wanted = [by_position.get(at, state) for at, state in enumerate(ours[0].states)]
    if sorted(wanted) != sorted(theirs.states):
        raise ModelError(
            f"{subject} has the states {wanted} in the first model, but {list(theirs.states)} in "
            f"the second. Match them one to one with states={{{subject}: {{old: new}}}}."
        )
    return [theirs.index(state) for state in wanted]


def _check_question(pair: Pair) -> None:
    ours, compared = pair.first.model.variables, set(pair.compared)
    for variable in sorted(compared - pair.linked):
        raise ModelError(
            f"The second model has no variable {ours[variable].name!r}. Match it to one with "
            "names={...}, or leave it out."
        )
    if not pair.linked:
        listed = [", ".join(side.model.variables.names[:5]) for side in pair.sides]
        raise ModelError(
            f"The models share no variable: the first has {listed[0]}; the second has {listed[1]}. "
            "Match them with names={name in the first: name in the second}."
        )
    if not pair.free:
        raise ModelError(
            "The models share no variable but those that are given, so there is nothing to "
            "compare. Check `over`, `given` and `names`."
        )
    for scope in pair.second.stands_for:
        if len({(variable in compared, variable in pair.given) for variable in scope}) > 1:
            raise ModelError(
                f"{[ours[v].name for v in scope]} are one variable of the second model. Put all or "
                "none of them in `over` or `given`."
            )
