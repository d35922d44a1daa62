"""All of a model's parameters as one flat vector."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray, read_only
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.scopes import bounds

_ONE = np.ones(1)


class ParameterLayout:
    """The blocks of a graph end to end, in their order, and then a one.

    Attributes:
        starts: By key.
    """

    def __init__(self, graph: Graph) -> None:
        self._blocks, self._bindings = graph.blocks, graph.bindings
        ends = bounds(np.array([math.prod(block.shape) for block in graph.blocks.values()]))
        self.starts: dict[str, int] = dict(zip(graph.blocks, ends.tolist(), strict=False))
        self.size = int(ends[-1])

    @classmethod
    def of(cls, graph: Graph) -> "ParameterLayout":
        layout: ParameterLayout = graph.kept.get(cls, lambda: cls(graph))
        return layout

    def vector(self, model: Model) -> FloatArray:
        def join() -> FloatArray:
            blocks = map(model.parameters.__getitem__, self.starts)
            return read_only(np.concatenate([*blocks, _ONE], axis=None))

        vector: FloatArray = model.kept.get(ParameterLayout, join)
        return vector

    def views(self, vector: FloatArray) -> list[tuple[str, FloatArray]]:
        """Each block of a vector that has entries, by key."""
        shapes = ((key, start, self._blocks[key].shape) for key, start in self.starts.items())
        return [
            (key, vector[start : start + math.prod(shape)].reshape(shape))
            for key, start, shape in shapes
            if 0 not in shape
        ]

    def places(self, factor: int, name: str) -> IntArray:
        """Where each entry of `model.sets(factor)[name]` is in the vector."""
        key, rows = self._bindings[factor][name]
        block = self._blocks[key]
        sets = math.prod(block.shape[: len(block.selectors)])
        places = np.arange(math.prod(block.shape)).reshape(sets, *block.set_shape)
        return (places if rows is None else places[rows]) + self.starts[key]
