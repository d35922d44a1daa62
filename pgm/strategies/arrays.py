"""Strategies for parameter values.

An array is a few draws, not one for each entry: a seed fills it, and flags add its corners. Large
models then stay within Hypothesis's budget of choices, and shrink to tables of small whole ratios.
"""

import numpy as np
from hypothesis import strategies as st

from pgm.arrays import FloatArray

generators = st.integers(0, 2**16).map(np.random.default_rng)
#: True about one time in four, and False once shrunk.
sometimes = st.sampled_from([False, False, False, True])


@st.composite
def weight_tables(
    draw: st.DrawFn, shape: tuple[int, ...], *, zeros: bool = True, extreme: bool = True
) -> FloatArray:
    """Non-negative weights with a positive entry in each row of the last axis.

    Args:
        shape: The table's shape.
        zeros: Whether entries may be zero.
        extreme: Whether entries may range from 1e-150 to 1e150.
    """
    rng = draw(generators)
    table = np.array(rng.integers(1, 10, shape), dtype=np.float64)
    if draw(st.booleans()):
        table = np.array(table * rng.uniform(0.2, 1.0, shape))
    if extreme and draw(sometimes):
        table = np.array(table * 10.0 ** rng.choice([-150, -30, 0, 0, 30, 149], shape))
    if zeros and shape and draw(sometimes):
        lots = rng.random(shape)
        table[(lots < draw(st.sampled_from([0.4, 1.0]))) & (lots < lots.max(-1, keepdims=True))] = 0
    return table


def probability_tables(
    shape: tuple[int, ...], *, zeros: bool = True, extreme: bool = True
) -> st.SearchStrategy[FloatArray]:
    """Tables that sum to one on the last axis; extreme entries go down to 1e-300."""
    tables = weight_tables(shape, zeros=zeros, extreme=extreme)
    return tables.map(lambda table: table / table.sum(axis=-1, keepdims=True))


@st.composite
def real_arrays(draw: st.DrawFn, shape: tuple[int, ...], *, bound: float = 2.0) -> FloatArray:
    """Numbers within `bound` of zero. They shrink to multiples of a quarter of it."""
    values = draw(generators).uniform(-1, 1, shape)
    return np.asarray(bound * (values if draw(st.booleans()) else np.round(4 * values) / 4) + 0.0)


@st.composite
def covariances(draw: st.DrawFn, dim: int, *, sets: tuple[int, ...] = ()) -> FloatArray:
    """Well-conditioned covariance matrices, shape (*sets, dim, dim)."""
    root = draw(real_arrays((*sets, dim, dim), bound=1.0))
    return np.asarray(root @ root.mT + draw(st.sampled_from([1.0, 0.25, 0.0625])) * np.eye(dim))
