"""Like factors as one group, with an array of scopes and one of places among the parameters."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.graph.family import Params
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.lower.network import Network


class Group:
    """The copies of one factor, or lone factors that differ only in variables and values.

    Attributes:
        factor: The first of them, which stands for all.
        scopes: (copies, arity) variable numbers.
    """

    def __init__(self, network: Network, numbers: list[int]) -> None:
        graph, self._parameters = network.graph, network.parameters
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
        if len(self.numbers) > 1 and factor.family.has("log_table") and not factor.when:
            return factor.family.log_table(self.sets(model), factor).ravel()
        return np.concatenate([model.log_table(number) for number in self.numbers], axis=None)


def groups(network: Network, merge: bool) -> list[Group]:
    """All factors. Like lone tables are one group, and if `merge`, any like lone factors."""

    def gather() -> list[Group]:
        graph = network.graph
        alike: dict[object, list[int]] = defaultdict(list)
        for number, factor in enumerate(graph.factors):
            joins = not factor.is_plate and (merge or (factor.is_table and not factor.inputs))
            alike[_likeness(graph, number) if joins else number].append(number)
        return [Group(network, numbers) for numbers in alike.values()]

    found: list[Group] = network.kept.get((Group, merge), gather)
    return found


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
