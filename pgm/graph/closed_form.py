"""How a family offers EM one M-step for all the parameter sets of factors that share keys."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Block
from pgm.graph.statistics import Statistics

#: A covariance is suspect if it rests on fewer than this many rows for each dimension it spans,
_THIN_ROWS = 3
#: and is within this multiple of its floor in some direction.
_THIN_FLOORS = 1e5


@dataclass(frozen=True, eq=False)
class Group:
    """Factors that share keys, and so must be maximized together.

    Attributes:
        factors: Their numbers in `graph`.
        keys: The blocks to learn. Any others that the factors use stay as they are.
        floors: The least variance of each entry of an observed real variable, by its number.
    """

    graph: Graph
    factors: tuple[int, ...]
    keys: tuple[str, ...]
    floors: Mapping[int, FloatArray]

    def blocks(self) -> Iterator[Block]:
        return (self.graph.blocks[key] for key in self.keys)

    def key(self, factor: int, name: str) -> str:
        return self.graph.bindings[factor][name].key

    def rows(self, factor: int, name: str) -> IntArray:
        """For each of a factor's parameter sets, its row in the named block."""
        rows = self.graph.bindings[factor][name].rows
        return np.arange(self.graph.factors[factor].set_count) if rows is None else rows

    def free(self, key: str) -> BoolArray:
        """Which entries of a block are learned, shape (rows, *one set's shape)."""
        block = self.graph.blocks[key]
        return by_row(block, free_entries(block) & (key in self.keys))


class Collapse(NamedTuple):
    """A parameter set that has shrunk onto a few rows, or onto a flat subspace of them.

    `floored` counts the directions in which its variance is at the floor.
    """

    key: str
    row: int
    floored: int


def collapsed_sets(key: str, multiples: FloatArray, rows: FloatArray, span: int) -> list[Collapse]:
    """From each set's variances over their floors, its rows, and the dimensions that it spans."""
    thin = (rows < _THIN_ROWS * span) & (multiples.min(axis=1) < _THIN_FLOORS)
    at_floor = (multiples < 1.01).sum(axis=1)
    suspects = np.flatnonzero(thin | (at_floor > 0)).tolist()
    return [Collapse(key, row, int(at_floor[row])) for row in suspects]


class Maximizer:
    """A group's M-step, planned once."""

    #: Whether it returns new arrays that are in their blocks' shapes and ranges, and need no check.
    is_closed_form = False

    def maximize(self, model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
        """Blocks under which expected log-likelihood plus log prior is no lower."""
        raise NotImplementedError

    def floors(self) -> dict[str, FloatArray]:
        """The least value of each entry, for its blocks of separate variances."""
        return {}

    def floor_share(self, model: Model) -> float:
        """The least of its learned variances, as a multiple of its floor."""
        return math.inf

    def collapses(self, model: Model, statistics: Mapping[int, Statistics]) -> list[Collapse]:
        """The sets that owe their likelihood to a degenerate fit."""
        return []

    def flaws(self, model: Model, statistics: Mapping[int, Statistics]) -> list[str]:
        """A message for each set that the rows do not determine."""
        return []


def row_count(block: Block) -> int:
    """The number of parameter sets in a block."""
    return math.prod(block.shape[: len(block.selectors)])


def by_row(block: Block, value: ArrayLike) -> Array:
    """Anything that broadcasts to a block, as (rows, *one set's shape)."""
    return np.broadcast_to(value, block.shape).reshape(row_count(block), *block.set_shape)


def row_label(block: Block, row: int) -> str:
    sizes = block.shape[: len(block.selectors)]
    return block.label(np.unravel_index(row, sizes) if sizes else ())


def free_entries(block: Block) -> BoolArray:
    """Which entries learning may change. Freezing one of two tied entries freezes both."""
    if block.frozen is None:
        return np.ones(block.shape, dtype=bool)
    frozen = block.frozen
    if block.constraint == "covariance":
        frozen = frozen | np.swapaxes(frozen, -1, -2)
    if block.index is not None:
        ties = tie_numbers(block)
        frozen = np.isin(ties, ties[frozen])
    return ~frozen


def tie_numbers(block: Block) -> IntArray:
    """A number from 0 for each entry, equal where entries are tied by `index` or by symmetry."""
    numbers = np.arange(math.prod(block.shape)).reshape(block.shape)
    if block.index is not None:
        numbers = np.where(block.index >= 0, numbers.size + block.index, numbers)
    if block.constraint == "covariance":
        numbers = np.maximum(numbers, np.swapaxes(numbers, -1, -2))
    return np.unique(numbers, return_inverse=True)[1].reshape(block.shape)


def tied_sums(ties: IntArray, values: FloatArray) -> FloatArray:
    """For each entry, the sum of `values` over the entries with its tie number."""
    return np.bincount(ties.ravel(), values.ravel())[ties].reshape(values.shape).astype(np.float64)


def log_prior(model: Model) -> float:
    """The log density of all priors, at the entries that are learned."""
    total = 0.0
    for key, block in model.graph.blocks.items():
        if block.prior is not None:
            total += block.prior.log_prob_of_free(model.parameters[key], free_entries(block))
    return total
