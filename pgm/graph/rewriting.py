"""The factors of a graph, rewritten: with other values, other names, or unrolled in time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pgm.arrays import FloatArray
from pgm.errors import DataError
from pgm.graph.factor_graph import FactorGraph
from pgm.graph.factors import Factor, Member, Start
from pgm.graph.limits import MAX_UNROLLED, MAX_VARIABLES, too_large
from pgm.graph.parameters import Parameter
from pgm.graph.variables import Plate, Selection, Variable, Vector


def keyed(
    graph: FactorGraph,
    number: int,
    values: Mapping[str, FloatArray] | None = None,
    prefix: str = "",
) -> Factor:
    """A factor with its keys spelled out, so that copies of it stay tied, and with `values`."""
    factor = graph.factors[number]
    parameters = {}
    for name, binding in graph.bindings[number].items():
        parameter = factor.parameters.get(name) or Parameter()
        value = parameter.value if values is None else values[binding.key]
        parameters[name] = replace(parameter, key=prefix + binding.key, value=value)
    return replace(factor, parameters=parameters)


def with_members(factor: Factor, change: Callable[[Member], Member]) -> Factor:
    return replace(
        factor,
        children=tuple(map(change, factor.children)),
        switches=tuple(map(change, factor.switches)),
        inputs=tuple(map(change, factor.inputs)),
    )


def unrolled_parts(
    graph: FactorGraph, steps: int, values: Mapping[str, FloatArray] | None = None
) -> tuple[list[Factor], list[Variable | Plate]]:
    """The factors and variables of `steps` steps."""
    if steps < 1:
        raise DataError(f"Cannot unroll {steps} steps. Ask for at least 1.")
    for count, unit, limit in (
        (len(graph.variables), "variables", MAX_VARIABLES),
        (max(len(graph.variables.groups) + len(graph.repeated), 1), "parts", MAX_UNROLLED),
    ):
        if (total := int(steps) * count) > limit:
            remedy = "Unroll fewer, or keep the slice and query it as a sequence."
            raise too_large("Unrolled to so many steps, the graph", total, unit, limit, remedy)

    made: dict[tuple[Any, ...], Variable] = {}

    def at(step: int, variable: Variable) -> Variable:
        key = variable.name, variable.via, 0 if variable.constant else step - variable.lag
        return made.get(key) or made.setdefault(key, moved(step, variable))

    def moved(step: int, variable: Variable) -> Variable:
        if variable.constant:
            return replace(variable, constant=False)
        plate, bracket, position = variable.name.rpartition("[")
        in_plate = bracket and graph.variables.plate(plate) is not None
        time = f"[{step - variable.lag}]"
        name = f"{plate}{time}[{position}" if in_plate else variable.name + time
        unnamed: Any = {"columns": ()} if isinstance(variable, Vector) else {}
        return replace(variable, name=name, lag=0, **unnamed)

    def member_at(step: int, member: Member) -> Member:
        if isinstance(member, Selection):
            plate = Plate(at(step, member.prototype), member.plate.shape)
            return Selection(plate, member.positions)
        return at(step, member)

    tied = [keyed(graph, number, values) for number in range(len(graph.factors))]
    factors: list[Factor] = []
    variables: list[Variable | Plate] = []
    for step in range(steps):
        variables += [
            Plate(at(step, g.prototype), g.shape) if isinstance(g, Plate) else at(step, g)
            for g in graph.variables.groups
        ]
        factors += [
            with_members(factor, lambda member: member_at(step, member))  # noqa: B023
            for factor, span in zip(tied, graph.spans, strict=True)
            if step in span
        ]
    return factors, variables


def renamed_parts(
    graph: FactorGraph, names: Mapping[str, str], prefix: str
) -> tuple[list[Factor], list[Factor | Start], list[Variable | Plate], Callable[[str], str]]:
    """The repeated factors, starts and variables under new names, and the renaming itself."""
    for name in names:
        if graph.variables.plate(name) is None:
            graph.variables.number(name)

    def new(name: str) -> str:
        plate, bracket, position = name.rpartition("[")
        if graph.variables.plate(plate) is not None:
            return new(plate) + bracket + position
        return names.get(name, prefix + name)

    def variable(old: Variable) -> Variable:
        return replace(old, name=new(old.name))

    def plate(old: Plate) -> Plate:
        return Plate(variable(old.prototype), old.shape)

    def member(old: Member) -> Member:
        return replace(old, plate=plate(old.plate)) if isinstance(old, Selection) else variable(old)

    factors = [
        with_members(keyed(graph, number, prefix=prefix), member)
        for number in range(len(graph.factors) - len(graph.derived))
    ]
    starts = [Start(variable(s.variable), s.rule) for s in graph.initial if isinstance(s, Start)]
    groups = [plate(g) if isinstance(g, Plate) else variable(g) for g in graph.variables.groups]
    split = len(graph.repeated)
    return factors[:split], [*factors[split:], *starts], groups, new
