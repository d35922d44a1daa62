"""Strategies for evidence and data that a given model allows."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from hypothesis import strategies as st

from pgm.arrays import Array
from pgm.errors import DataError
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Input
from pgm.reference.density import unrolled, unrolled_numbers
from pgm.strategies.arrays import generators, sometimes, weight_tables
from pgm.strategies.graphs import subsets
from pgm.strategies.support import possible_values

_GAP_RATES = st.sampled_from([0.0, 1.0, 0.3, 0.7])
# Hypothesis takes longer to check a new strategy than to draw from it.
_subsets, _weight_tables = lru_cache(64)(subsets), lru_cache(64)(weight_tables)


@st.composite
def possible_evidence(draw: st.DrawFn, model: Model, *, soft: bool = True) -> dict[str, Any]:
    """Evidence of positive probability, however small, on any of a plain model's variables.

    Inputs are always given. With `soft`, some findings are a likelihood for each state.
    """
    _require_model(model)
    if model.graph.is_slice:
        raise DataError("A slice graph has data, not evidence. Use data_with_gaps, or unroll it.")
    values = possible_values(model, 1, draw(generators))
    inputs = [number for number, v in enumerate(model.variables) if isinstance(v, Input)]
    evidence: dict[str, Any] = {}
    for number in [*inputs, *draw(_subsets(range(len(model.variables))))]:
        variable, value = model.variables[number], values[number][0]
        if not isinstance(variable, Discrete):
            evidence[variable.name] = value.item() if variable.width == 1 else value.tolist()
        elif soft and draw(sometimes):
            likelihood = draw(_weight_tables((variable.size,), extreme=False))
            likelihood[value] = likelihood[value] or 1.0
            evidence[variable.name] = likelihood.tolist()
        else:
            evidence[variable.name] = variable.states[value]
    return evidence


@st.composite
def data_with_gaps(
    draw: st.DrawFn,
    model: Model,
    *,
    min_rows: int = 1,
    max_rows: int = 6,
    hidden: Sequence[str] = (),
    observed: Sequence[str] = (),
) -> dict[str, list[Any]]:
    """Possible cases, or one possible sequence of a slice graph, as a dict of columns.

    A gap is None among states and NaN among numbers. A column may be full, patchy or empty.

    Args:
        model: Every row has positive probability under it.
        min_rows: The fewest cases or steps.
        max_rows: The most.
        hidden: Variables that get no column.
        observed: Variables that have no gaps, like inputs.
    """
    _require_model(model)
    if model.graph.views:
        raise DataError("A model with `per` needs a table's groups. Use pgm.sample(given=table).")
    variables = model.variables
    left_out, complete = (
        set(map(variables.number, [names] if isinstance(names, str) else names))
        for names in (hidden, observed)
    )
    rows, rng = draw(st.integers(min_rows, max_rows)), draw(generators)
    if model.graph.is_slice:
        steps = possible_values(unrolled(model, rows), 1, rng)
        numbers = unrolled_numbers(model.graph, rows).T.tolist()
        values = {v: np.concatenate([steps[n] for n in own]) for v, own in enumerate(numbers)}
    else:
        values = possible_values(model, rows, rng)
    frame = {}
    for number, variable in enumerate(variables):
        if number not in left_out:
            is_full = number in complete or isinstance(variable, Input)
            rate = 0.0 if is_full else draw(_GAP_RATES)
            gaps = rng.random(values[number].shape) < rate
            frame[variable.name] = _column(variable, values[number], gaps)
    return frame


def _require_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise DataError(
            f"Pass a pgm.Model, not a {type(model).__name__}. Draw one first, as with "
            "data.draw(pgm.strategies.models_of(graph))."
        )


def _column(variable: Any, values: Array, gaps: Array) -> list[Any]:
    if isinstance(variable, Discrete):
        return [None if gap else variable.states[s] for s, gap in zip(values, gaps, strict=True)]
    cells = np.where(gaps, np.nan, values)
    return list((cells[:, 0] if variable.dim == 1 else cells).tolist())
