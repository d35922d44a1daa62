"""Strategies for parameter values.

An array is one choice, not one for each entry: a recipe seeds it and names its corners. Large
models then stay within Hypothesis's budget of choices, and shrink to ratios of small numbers.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from hypothesis import strategies as st

from pgm.arrays import FloatArray, safe_log
from pgm.graph.parameters import Constraint

Built = TypeVar("Built")

generators = st.integers(0, 1023).map(np.random.default_rng)
#: True about one time in four, and False once shrunk.
sometimes = st.sampled_from([False, False, False, True])


@st.composite
def built(draw: st.DrawFn, parts: st.SearchStrategy[Any], build: Callable[[Any], Built]) -> Built:
    """Like `parts.map(build)`, but a failure shows the result's `repr`, not the call."""
    return build(draw(parts))


class Recipe(NamedTuple):
    """How to fill arrays of any shape, so that it survives the shrinking of what sets the shape."""

    seed: int
    is_rough: bool
    is_extreme: bool
    zero_rate: float

    def weights(self, shape: tuple[int, ...]) -> FloatArray:
        rng = np.random.default_rng(self.seed)
        whole, fine, lots = (
            rng.integers(1, 10, shape),
            rng.uniform(0.2, 1, shape),
            rng.random(shape),
        )
        table = np.array(whole * (fine if self.is_rough else 1.0))
        if self.is_extreme:
            table *= 10.0 ** rng.choice([-150, -30, 0, 0, 30, 149], shape)
        if shape and self.zero_rate:
            table[(lots < self.zero_rate) & (lots < lots.max(axis=-1, keepdims=True))] = 0.0
        return table

    def probabilities(self, shape: tuple[int, ...]) -> FloatArray:
        table = self.weights(shape)
        return np.asarray(table / table.sum(axis=-1, keepdims=True))

    def reals(self, shape: tuple[int, ...], bound: float = 1.0) -> FloatArray:
        values = np.random.default_rng([self.seed, *shape]).uniform(-1, 1, shape)
        return np.asarray(bound * (values if self.is_rough else np.round(4 * values) / 4) + 0.0)

    def covariances(self, shape: tuple[int, ...]) -> FloatArray:
        root = self.reals((*shape, 1))[..., 0]
        return np.asarray(root @ root.mT + np.eye(shape[-1]) / 4 ** (self.seed % 3))


@cache
def recipes(zeros: bool = False, extreme: bool = False) -> st.SearchStrategy[Recipe]:
    """One choice each, simplest first. Each corner is in about one recipe in four."""
    rates = [0.0, 0.0, 0.0, 0.0, 0.0, 0.4, 1.0] if zeros else [0.0]
    kinds = sorted(product(rates, [False, False, False, extreme], [False, True]))

    def recipe(number: int) -> Recipe:
        zero_rate, is_extreme, is_rough = kinds[number % len(kinds)]
        return Recipe(number, is_rough, is_extreme, zero_rate)

    return st.integers(0, 2047).map(recipe)


def weight_tables(
    shape: tuple[int, ...], *, zeros: bool = True, extreme: bool = True
) -> st.SearchStrategy[FloatArray]:
    """Non-negative weights with a positive entry in each row of the last axis.

    Args:
        shape: The table's shape.
        zeros: Whether entries may be zero.
        extreme: Whether entries may range from 1e-150 to 1e150.
    """
    return built(recipes(zeros, extreme), lambda recipe: recipe.weights(shape))


def probability_tables(
    shape: tuple[int, ...], *, zeros: bool = True, extreme: bool = True
) -> st.SearchStrategy[FloatArray]:
    """Tables that sum to one on the last axis; extreme entries go down to 1e-300."""
    return built(recipes(zeros, extreme), lambda recipe: recipe.probabilities(shape))


def real_arrays(shape: tuple[int, ...], *, bound: float = 2.0) -> st.SearchStrategy[FloatArray]:
    """Numbers within `bound` of zero. They shrink to multiples of a quarter of it."""
    return built(recipes(), lambda recipe: recipe.reals(shape, bound))


def covariances(dim: int, *, sets: tuple[int, ...] = ()) -> st.SearchStrategy[FloatArray]:
    """Well-conditioned covariance matrices, shape (*sets, dim, dim)."""
    return built(recipes(), lambda recipe: recipe.covariances((*sets, dim, dim)))


# Hypothesis takes longer to check a new strategy than to draw from it.
@lru_cache(256)
def parameter_values(
    shape: tuple[int, ...], constraint: Constraint, *, zeros: bool = False
) -> st.SearchStrategy[FloatArray]:
    """Moderate values in a block's range. With `zeros`, tables may forbid some states."""
    if constraint == "simplex":
        return probability_tables(shape, zeros=zeros, extreme=False)
    if constraint == "log" and zeros:
        return weight_tables(shape, extreme=False).map(safe_log)
    if constraint == "covariance":
        return covariances(shape[-1], sets=shape[:-2])
    if constraint == "probability":
        return real_arrays(shape, bound=0.4).map(lambda offset: np.asarray(0.5 + offset))
    if constraint == "nonnegative":
        return real_arrays(shape, bound=1.0).map(lambda power: np.asarray(2.0**power))
    return real_arrays(shape, bound=1.0)
