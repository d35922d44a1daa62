"""Digests by which a checkpoint knows its graph and its data."""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgm.arrays import Array, is_sparse
from pgm.data.encoded import Data
from pgm.graph.closed_form import free_entries
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.normalization import case_weights

Words = NDArray[np.uint64]


def graph_digest(start: Model | Graph) -> str:
    """Of all that decides the objective, which the starting values of free entries do not."""
    graph = start.graph if isinstance(start, Model) else start
    parts: list[Any] = [graph.variables.sizes, graph.scopes]
    for factor, span in zip(graph.factors, graph.spans, strict=True):
        roles = (
            len(factor.switches),
            len(factor.inputs),
            [(v.lag, v.constant) for v in factor.scope],
        )
        family = factor.family, factor.family.settings()
        parts.append([family, roles, factor.when, factor.shared, span.start, span.stop])
    for key, block in graph.blocks.items():
        value = start.parameters[key] if isinstance(start, Model) else block.value
        frozen = ~free_entries(block)
        held = None if value is None else value[frozen]
        prior = block.prior and (block.prior, block.prior.settings())
        parts.append([key, block.shape, np.flatnonzero(frozen), held, block.index, prior])
    if graph.views:
        parts.append([(v.per, v.via) for factor in graph.factors for v in factor.scope])
    text = json.dumps(parts, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(item: Any) -> Any:
    return item.tolist() if isinstance(item, np.ndarray | np.generic) else type(item).__name__


def data_digest(data: Data) -> int:
    """A sum over cases modulo 2**64, so that it ignores their order and how they are split."""
    if not data.rows:
        return 0
    rows = _mixed(data.steps.astype(np.uint64))
    for number, codes in enumerate(data.codes):
        rows += _cells(codes, codes >= 0, 0, number, 0)
    for kind, arrays in enumerate([data.values, data.likelihoods], 1):
        for number, array in arrays.items():
            if is_sparse(array):
                array = array @ np.random.default_rng(0).random((array.shape[1], 1))
            for entry, column in enumerate(array.T):
                rows += _cells(column, ~np.isnan(column), kind, number, entry)
    for number, own in enumerate(data.groups.numbers.values() if data.groups else ()):
        rows += _cells(own, own >= 0, 3, number, 1)
    weights = case_weights(data)
    cases = np.add.reduceat(_mixed(rows), data.bounds[:-1]) + _cells(weights, weights > 0, 3, 0, 0)
    return int(_mixed(cases)[weights > 0].sum())


def _cells(column: Array, seen: Array, kind: int, number: int, entry: int) -> Words:
    place = _mixed(np.array([(number << 32) + (entry << 2) + kind], dtype=np.uint64))
    # Adding zero makes -0 the same as 0.
    return np.where(seen, _mixed((column + 0.0).astype(np.float64).view(np.uint64) ^ place), 0)


def _mixed(words: Words) -> Words:
    """The output function of SplitMix64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> 31), dtype=np.uint64)
