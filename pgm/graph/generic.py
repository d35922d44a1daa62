"""Random values for a block, with no coincidence among them but those that it declares."""

import math

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.family import Signature
from pgm.graph.graph import Graph
from pgm.graph.parameters import Block
from pgm.graph.variables import Count


def generic_value(block: Block, spread: float, rng: np.random.Generator) -> FloatArray:
    """`spread` is the standard deviation of means and of log probabilities."""
    value = spread * rng.standard_normal(block.shape)
    match block.constraint:
        case "simplex":
            value = np.exp(value)
        case "nonnegative":
            value = np.exp(value / 2)
        case "probability":
            value = 1 / (1 + np.exp(-value))
        case "covariance":
            value = (np.eye(block.shape[-1]) + value @ value.mT / (2 * block.shape[-1])) / 2
        case "real" if len(block.set_shape) > 1:
            value /= 2 * math.sqrt(block.shape[-1] or 1)
        case "real" if block.factor is not None and block.factor.family.has("linear_gaussian"):
            # Many components need room, or they are all but dependent.
            value *= (value.size / block.shape[-1]) ** (1 / block.shape[-1])
    return constrained(block, value)


def generic_inputs(graph: Graph, rows: int, rng: np.random.Generator) -> dict[int, FloatArray]:
    """(rows, dim) values for the inputs that are read as variances, probabilities or rates."""
    values = {}
    for number, reader in graph.reading.items():
        children, inputs = graph.factors[number].signature
        shapes = reader.family.shapes(Signature(children, inputs[: reader.regressors]))
        sources = graph.scopes[number][:, len(graph.factors[number].switches) :]
        for read in reader.reads:
            (shape, constraint), dim = shapes[read.block], inputs[read.source].width
            sets = rows * max(dim // reader.size(read), 1)
            block = Block("", "", (sets,), shape, (sets, *shape), constraint)
            for source in sources[:, read.source].tolist() if constraint != "real" else ():
                value = generic_value(block, 1.0, rng).reshape(rows, -1)[:, :dim]
                # Numbers of trials are whole.
                is_count = constraint == "nonnegative" and isinstance(children[0], Count)
                values[source] = np.ceil(4 * value) if is_count else value
    return values


def constrained(block: Block, value: FloatArray) -> FloatArray:
    """A value with the block's frozen entries put in, and its tied ones made equal."""
    free = np.ones(block.shape, dtype=bool) if block.frozen is None else ~block.frozen
    fixed = np.where(free, 0.0, 0.0 if block.value is None else block.value)
    value = np.where(free, value, 0.0)
    if block.constraint == "covariance":
        # Heavy diagonals stay positive definite whichever other entries are zeroed or averaged.
        value += free * np.eye(block.shape[-1]) * np.abs(value).sum()
    # Rows are scaled and ties averaged in turn, until both hold.
    for _ in range(200 if block.constraint == "simplex" and block.index is not None else 1):
        if block.constraint == "simplex":
            room, total = 1 - fixed.sum(axis=-1, keepdims=True), value.sum(axis=-1, keepdims=True)
            value *= room.clip(0) / np.where(total > 0, total, 1.0)
        if block.index is not None:
            tied = (block.index >= 0) & free
            groups = np.unique(block.index[tied], return_inverse=True)[1]
            value[tied] = (np.bincount(groups, value[tied]) / np.bincount(groups))[groups]
    return np.asarray(fixed + value)
