"""A model's free parameters as one unconstrained vector."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import DataError, UnknownNameError, nearest_names
from pgm.graph.closed_form import free_entries, tie_numbers
from pgm.graph.differences import DIFFERENCE_STEP
from pgm.graph.model import Model
from pgm.learn.gradient.transforms import ElementwiseTransform, RootTransform, Transform, transform
from pgm.lower.parameters import ParameterLayout

#: Coordinates whose squares sum to less than this overflow in no transform.
_SAFE_SQUARES = 1e200


class Packing:
    """Maps the free entries of a model to an unconstrained vector, and back.

    Positive entries appear as logs, probabilities as log odds, rows that sum to one as log ratios
    to their last free entry, and covariances as Cholesky factors with a log diagonal. Tied entries
    share a coordinate. Frozen entries have none; nor have stationary starts, which follow their
    transition, or entries on the edge of their range, such as a probability of zero.

    Args:
        model: Supplies the graph, and the values of all that is not in the vector.
        keys: The blocks to include. None means all.
        least: A probability up to this counts as on the edge.
        floors: By key, the least values of variances that are to appear as roots, not as logs.

    Attributes:
        size: The length of the vector.
        slices: Each block's part of the vector, for the blocks that have one.
        layout: The flat parameters that the engines bind, of which these are coordinates.
    """

    def __init__(
        self,
        model: Model,
        keys: Iterable[str] | None = None,
        least: float = 0.0,
        floors: Mapping[str, FloatArray] | None = None,
    ) -> None:
        graph = model.graph
        self.model = model
        self.layout = ParameterLayout.of(graph)
        derived = {b.key for start in graph.derived for b in graph.bindings[start].values()}
        self.transforms: dict[str, Transform] = {}
        self.slices: dict[str, slice] = {}
        self.size = 0
        self.keys = checked_keys(model, keys)
        for key in self.keys:
            if key in derived or not model.parameters[key].size:
                continue
            block, value = graph.blocks[key], model.parameters[key]
            if floors and key in floors:
                free = free_entries(block) & (value > 0)
                coordinates: Transform = RootTransform(value, free, tie_numbers(block), floors[key])
            else:
                coordinates = transform(block, value, least)
            if coordinates.size:
                self.transforms[key] = coordinates
                self.slices[key] = slice(self.size, self.size + coordinates.size)
                self.size += coordinates.size

    @property
    def names(self) -> list[str]:
        """A label for each coordinate, such as `y.weights[0, 2]`."""
        return [
            f"{key}{[int(at) for at in np.unravel_index(entry, coordinates.start.shape)]}"
            for key, coordinates in self.transforms.items()
            for entry in coordinates.entries
        ]

    @property
    def is_log(self) -> BoolArray:
        """(size,) which coordinates are logarithms. The others have the units of their entries."""
        return np.concatenate([np.empty(0, bool), *(c.is_log for c in self.transforms.values())])

    def part(self, key: str) -> slice:
        """Where a block is in the flat parameters."""
        return slice(first := self.layout.starts[key], first + self.model.parameters[key].size)

    @cached_property
    def slots(self) -> IntArray:
        """The coordinate of each entry of the flat parameters, or -1 if it has none."""
        slots = np.full(self.layout.size, -1)
        for key, own in self.transforms.items():
            slots[self.part(key)] = np.where(own.slots < 0, -1, own.slots + self.slices[key].start)
        return slots

    def entries(self, model: Model) -> tuple[IntArray, FloatArray]:
        """`slots` where an entry is a function of its coordinate alone, and its derivative."""
        slots, slopes = self.slots.copy(), np.zeros(self.layout.size)
        for key, own in self.transforms.items():
            if isinstance(own, ElementwiseTransform):
                slopes[self.part(key)] = np.ravel(own.slope(model.parameters[key]))
            else:
                slots[self.part(key)] = -1
        return slots, slopes

    def places(self, factor: int) -> IntArray:
        """(sets, entries) where a factor's blocks are in the flat parameters, side by side."""
        parts = (self.layout.places(factor, name) for name in self.model.graph.bindings[factor])
        return np.hstack([part.reshape(len(part), -1) for part in parts if part.size])

    @cached_property
    def noiseless(self) -> list[int]:
        """The coordinates that move a Gaussian conditional where it has no noise.

        The E-step puts no mass off its line, so the expected gradient misses their slope.
        """
        graph, slots = self.model.graph, set[int]()
        for number in filter(self._keys_of, graph.gaussian_factors):
            if not graph.factors[number].family.has("linear_gaussian"):
                continue
            covariance = graph.factors[number].family.linear_gaussian(self.model.sets(number))[2]
            spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
            quiet, unit = spread == 0, np.where(spread > 0, spread, 1.0)
            eye = np.eye(dim := unit.shape[1])
            scaled = covariance / unit[:, None] / unit[..., None] + quiet[..., None] * eye
            is_askew = np.linalg.eigvalsh(scaled).min() < 1e-12
            for key in self._keys_of(number) if is_askew or quiet.any() else ():
                block, own = graph.blocks[key], self.slots[self.part(key)]
                if not is_askew:
                    by_entry = own.reshape(-1, block.set_shape[0], math.prod(block.set_shape[1:]))
                    is_line = block.constraint == "real" and by_entry.shape[1] == dim
                    own = by_entry[:, quiet.any(axis=0)] if is_line else own[:0]
                slots.update(own[own >= 0].tolist())
        return sorted(slots)

    @property
    def factors(self) -> list[int]:
        """The numbers of the factors that change with the vector."""
        graph = self.model.graph
        direct = [n for n in range(len(graph.factors)) if self._keys_of(n)]
        return direct + [start for start, source in graph.derived.items() if source in direct]

    def pack(self, model: Model) -> FloatArray:
        """The (size,) coordinates of a model of the same graph."""
        parts = [c.pack(model.parameters[key]) for key, c in self.transforms.items()]
        return np.concatenate([np.empty(0), *parts])

    def unpack(self, vector: ArrayLike) -> Model:
        """The model at these coordinates. Raises `ModelError` if there is none."""
        graph, blocks = self.model.graph, self.blocks(point := np.array(vector, dtype=np.float64))
        for key in self._unbounded if np.vdot(point, point) < _SAFE_SQUARES else blocks:
            graph.blocks[key].check(blocks[key])
        model = self.model.with_valid(blocks)
        return model.with_parameters({}) if graph.derived else model

    @cached_property
    def _unbounded(self) -> list[str]:
        """The blocks that finite coordinates can take out of their range."""
        blocks = self.model.graph.blocks
        plain = (k for k, own in self.transforms.items() if isinstance(own, ElementwiseTransform))
        return [key for key in plain if blocks[key].constraint == "covariance"]

    def blocks(self, vector: ArrayLike) -> dict[str, FloatArray]:
        """The unchecked values, at these coordinates, of the blocks that have any."""
        point = self.checked(vector)
        return {key: c.unpack(point[self.slices[key]]) for key, c in self.transforms.items()}

    def checked(self, vector: ArrayLike) -> FloatArray:
        """`vector` as an array, if it has the right length."""
        point = np.asarray(vector, dtype=np.float64)
        if point.shape != (self.size,):
            raise DataError(
                f"The vector has shape {point.shape}, but the model has {self.size} free "
                "parameters. Give one number for each."
            )
        return point

    def pull_back(self, model: Model, gradients: Mapping[str, FloatArray]) -> FloatArray:
        """The (size,) gradient by coordinate, from gradients by entry. An absent key gives 0."""
        vector = np.zeros(self.size)
        for key, coordinates in self.transforms.items():
            if key in gradients:
                value = model.parameters[key]
                vector[self.slices[key]] = coordinates.pull_back(value, gradients[key])
        derived, bindings = model.graph.derived, model.graph.bindings
        for transition in dict.fromkeys(derived.values()):
            # One difference moves all of a transition's starts.
            bound = (b for n in derived if derived[n] == transition for b in bindings[n].values())
            flows = {b.key: gradients[b.key] for b in bound if b.key in gradients}
            exact = _start_gradients(model, transition, flows)
            for key in dict.fromkeys(self._keys_of(transition) if flows else ()):
                vector[self.slices[key]] += (
                    self.transforms[key].pull_back(model.parameters[key], exact[key])
                    if exact
                    else self._through_start(model, key, flows)
                )
        return vector

    def _keys_of(self, factor: int) -> list[str]:
        return [
            b.key for b in self.model.graph.bindings[factor].values() if b.key in self.transforms
        ]

    def _through_start(self, model: Model, key: str, flows: Mapping[str, FloatArray]) -> FloatArray:
        """The gradient that reaches a transition's block through its stationary start."""
        coordinates, value = self.transforms[key], model.parameters[key]
        if model.graph.blocks[key].constraint == "simplex" and len(flows) == 1 and value.ndim == 2:
            # For a stochastic matrix, d start = start @ d matrix @ inverse(I - matrix + start).
            [(start_key, flow)] = flows.items()
            start = model.parameters[start_key]
            pull = np.linalg.lstsq(np.eye(len(start)) - value + start, flow)[0]
            return coordinates.pull_back(value, np.outer(start, pull))
        centre = coordinates.pack(value)

        def along_flows(step: FloatArray) -> float:
            moved = model.with_parameters({key: coordinates.unpack(centre + step)}).parameters
            return sum(float(np.vdot(flow, moved[name])) for name, flow in flows.items())

        steps = np.diag(DIFFERENCE_STEP * np.abs(centre).clip(1))
        return np.array([(along_flows(s) - along_flows(-s)) / (2 * s.sum()) for s in steps])


def _start_gradients(
    model: Model, transition: int, flows: Mapping[str, FloatArray]
) -> dict[str, FloatArray]:
    """By entry, the gradient that reaches a transition through its starts, if its family has it."""
    graph = model.graph
    factor, totals = graph.factors[transition], dict[str, Any]()
    family: Any = factor.family
    if not family.has("start_gradient") or factor.set_count > 1:
        return totals
    by_step = {
        graph.factors[start].lag: {
            name: flows.get(key, np.zeros(graph.blocks[key].shape))
            for name, (key, _) in graph.bindings[start].items()
        }
        for start, source in graph.derived.items()
        if source == transition
    }
    parts = family.start_gradient(model.sets(transition), [v.lag for v in factor.inputs], by_step)
    for name, (key, _) in graph.bindings[transition].items():
        totals[key] = totals.get(key, 0.0) + parts[name].reshape(graph.blocks[key].shape)
    return totals


def checked_keys(model: Model, keys: Iterable[str] | None) -> list[str]:
    """The distinct keys, each of which must name a block. None means all."""
    blocks = model.graph.blocks
    if keys is None:
        return list(blocks)
    chosen = [keys] if isinstance(keys, str) else list(dict.fromkeys(keys))
    for key in chosen:
        if key not in blocks:
            raise UnknownNameError(
                f"No parameter has the key {key!r}. {nearest_names(key, blocks)}"
            )
    return chosen
