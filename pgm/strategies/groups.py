"""A strategy for grouped models, with the long tables that go with them."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from pgm.families.gaussian import LinearGaussian
from pgm.graph.factors import conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Real
from pgm.strategies.arrays import built, generators
from pgm.strategies.graphs import bounded_lists


def grouped_tables(
    *, max_columns: int = 3, max_rows: int = 12
) -> st.SearchStrategy[tuple[Model, dict[str, Any]]]:
    """A model in which "y" adds up effects "u0", ..., each `per` a column "g0", ..., and a table.

    The groups are ragged, each column nests in the one before or crosses it, and "y" has gaps.
    """

    def build(parts: tuple[list[bool], list[bool], Any]) -> tuple[Model, dict[str, Any]]:
        nests, gaps, rng = parts
        labels, table = np.zeros(len(gaps), dtype=np.int64), dict[str, Any]()
        for at, is_nested in enumerate(nests):
            labels = 3 * labels * is_nested + rng.integers(3, size=len(gaps))
            table[f"g{at}"] = [f"group {label}" for label in labels]
        effects = [Real(f"u{at}", per=f"g{at}") for at in range(len(nests))]
        factors = [
            conditional(effect, LinearGaussian(rng.normal(), None, rng.uniform(0.2, 2)))
            for effect in effects
        ]
        total = LinearGaussian(0.0, rng.uniform(-2, 2, (1, len(effects))), rng.uniform(0.2, 2))
        factors.append(conditional(Real("y"), total, inputs=effects))
        table["y"] = np.where(gaps, np.nan, rng.normal(0, 2, len(gaps)))
        return Model(Graph(factors)), table

    nests = bounded_lists(st.booleans(), 1, max_columns, "columns")
    gaps = bounded_lists(st.booleans(), 1, max_rows, "rows")
    return built(st.tuples(nests, gaps, generators), build)
