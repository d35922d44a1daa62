"""Parameter sets that no row reaches, of which the data say nothing."""

from collections.abc import Collection, Mapping

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.graph.closed_form import by_row, row_count, row_label
from pgm.graph.factors import Factor
from pgm.graph.model import Model
from pgm.graph.parameters import Block
from pgm.graph.statistics import Counts, Moments, Statistics
from pgm.learn.starts.constraints import conformed

#: Of each block, this many sets are named.
_NAMED = 100


def neutralized(
    model: Model,
    statistics: Mapping[int, Statistics],
    keys: Collection[str],
    unset: Collection[str],
    seen: BoolArray,
) -> tuple[Model, tuple[str, ...]]:
    """The model with neutral values in the unreached sets of `unset`, and those of all `keys`."""
    graph, values, phrases = model.graph, {}, list[str]()
    weights = {key: np.zeros((2, row_count(graph.blocks[key]))) for key in keys}
    # A hidden state that no row takes, and a stationary start, depend on the very values.
    neutral = set(unset)
    for number, factor in enumerate(graph.factors):
        own = set_weights(factor, statistics.get(number))
        switches = graph.scopes[number][:, : len(factor.switches)]
        for key, rows in graph.bindings[number].values():
            if key in weights:
                for total, part in zip(weights[key], (own, np.ones(len(own))), strict=True):
                    part = part * np.resize(factor.applies, len(own)) if factor.when else part
                    total += part if rows is None else np.bincount(rows, part, len(total))
                if not seen[switches].all() or number in graph.derived.values():
                    neutral.discard(key)
    for key, (weight, uses) in weights.items():
        block, rows = graph.blocks[key], np.flatnonzero((weight == 0) & (uses > 0))
        if not len(rows) or block.index is not None:
            continue
        phrases += [f"{key!r}{row_label(block, row)}" for row in rows[:_NAMED].tolist()]
        phrases += [f"{len(rows) - _NAMED} more sets of {key!r}"] * (len(rows) > _NAMED)
        if key in neutral and block.prior is None:
            value = by_row(block, model.parameters[key]).copy()
            value[rows] = _neutral(block, value, weight)
            value[rows] = by_row(block, conformed(block, value.reshape(block.shape)))[rows]
            values[key] = value.reshape(block.shape)
    return model.with_parameters(values) if values else model, tuple(phrases)


def _neutral(block: Block, sets: FloatArray, weights: FloatArray) -> FloatArray | float:
    """Equal chances; and for other parameters the average of the sets that rows do reach."""
    if block.constraint in ("simplex", "probability"):
        return 1 / block.shape[-1] if block.constraint == "simplex" else 0.5
    if not (reached := weights > 0).any():
        return (
            np.eye(block.shape[-1])
            if block.constraint == "covariance"
            else float(block.constraint == "nonnegative")
        )
    return np.asarray(np.average(sets[reached], axis=0, weights=weights[reached]))


def set_weights(factor: Factor, statistics: Statistics | None) -> FloatArray:
    if isinstance(statistics, Moments):
        return statistics.weight
    if isinstance(statistics, Counts):
        return np.asarray(statistics.values.reshape(factor.set_count, -1).sum(axis=1))
    totals = np.zeros(factor.set_count)
    for part in statistics.parts if statistics else ():
        np.add.at(totals, part.set, part.weights if np.ndim(part.set) else part.weights.sum())
    return totals
