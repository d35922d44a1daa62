"""Like factors as one group, with an array of scopes and one of places among the parameters."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.graph.family import Params
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.lower.parameters import ParameterLayout


class Group:
    """The copies of one factor, or lone factors that differ only in variables and values.

    Attributes:
        factor: The first of them, which stands for all.
        scopes: (copies, arity) variable numbers.
    """

    def __init__(self, graph: Graph, numbers: list[int]) -> None:
        self._parameters = ParameterLayout.of(graph)
        self.numbers, self._names = tuple(numbers), tuple(graph.bindings[numbers[0]])
        self.factor, self.span = graph.factors[numbers[0]], graph.spans[numbers[0]]
        self.scopes: IntArray = np.concatenate([graph.scopes[number] for number in numbers])

    @cached_property
    def _places(self) -> dict[str, IntArray]:
        return {
            name: np.concatenate([self._parameters.places(n, name) for n in self.numbers])
            for name in self._names
        }

    def sets(self, model: Model) -> Params:
        """`Model.sets` of each factor, end to end."""
        if len(self.numbers) == 1:
            return model.sets(self.numbers[0])
        vector = self._parameters.vector(model)
        return {name: vector[places] for name, places in self._places.items()}

    def log_tables(self, model: Model) -> FloatArray:
        """`Model.log_table` of each factor, flat and end to end."""
        factor = self.factor
        if len(self.numbers) == 1:
            return model.log_table(self.numbers[0]).ravel()
        if factor.family.has("log_table") and not factor.when:
            return factor.family.log_table(self.sets(model), factor).ravel()
        return np.concatenate([model.log_table(number) for number in self.numbers], axis=None)


def groups(graph: Graph, numbers: Iterable[int], merge: bool = True) -> list[Group]:
    """Some factors. If `merge`, like lone ones are one group."""
    alike: dict[object, list[int]] = defaultdict(list)
    for number in numbers:
        joins = merge and not graph.factors[number].is_plate
        alike[_likeness(graph, number) if joins else number].append(number)
    return [Group(graph, own) for own in alike.values()]


def _likeness(graph: Graph, number: int) -> object:
    factor = graph.factors[number]
    settings = _as_key({k: v for k, v in vars(factor.family).items() if k != "given"})
    blocks = tuple(
        (name, graph.blocks[b.key].set_shape) for name, b in graph.bindings[number].items()
    )
    scope = tuple((type(variable), variable.width, variable.lag) for variable in factor.scope)
    roles = len(factor.switches), len(factor.inputs), factor.directed, _as_key(dict(factor.when))
    return type(factor.family), settings, blocks, scope, roles, graph.spans[number]


def _as_key(setting: object) -> object:
    """A plain value or an array stands for itself; anything else is like only itself."""
    if isinstance(setting, np.ndarray):
        return setting.shape, setting.dtype, setting.tobytes()
    if isinstance(setting, tuple | list):
        return tuple(map(_as_key, setting))
    if isinstance(setting, dict):
        return _as_key(list(setting.items()))
    return setting if isinstance(setting, str | int | float | None) else (object, id(setting))
