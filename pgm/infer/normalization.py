"""From log Z given a case to its log probability, given the inputs."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.data.encoded import GAP, Data, by_block
from pgm.errors import UnsupportedError
from pgm.graph.factors import Start
from pgm.graph.graph import Graph
from pgm.graph.timing import FOREVER
from pgm.lower.plates import Plates


def has_potentials(graph: Graph) -> bool:
    return not all(factor.directed for factor in graph.factors)


def normalized(graph: Graph, data: Data, log_z: Callable[[Data], FloatArray]) -> FloatArray:
    """log P(case | its inputs) for each case or sequence, from an engine's log Z given each."""
    if graph.kept.get(normalized, lambda: _sums_to_one(graph)):
        return log_z(data)
    if not has_potentials(graph):
        return log_z(data) - uniform_log_z(graph, data)
    inputs, positions = inputs_alone(graph, data)
    return log_ratio(log_z(data), log_z(inputs)[positions])


def log_ratio(clamped: FloatArray, free: FloatArray) -> FloatArray:
    """A case is impossible where its inputs are."""
    return np.asarray(clamped - np.where(clamped > -np.inf, free, 0.0))


def inputs_alone(graph: Graph, data: Data, given: Iterable[int] = ()) -> tuple[Data, IntArray]:
    """The cases with only their inputs and `given` observed, and each one's position among them.

    An input is any parent that no factor models. Cases that cannot differ merge, and their weights
    add up.
    """
    known = _unmodelled(graph) & (graph.variables.sizes == 0)
    known[[*graph.covariates, *given]] = True
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        reals = [] if factor.directed else scopes[:, np.equal(factor.sizes, 0)].ravel().tolist()
        for name in (graph.variables[number].name for number in reals if not known[number]):
            raise UnsupportedError(
                f"{name!r} is an input of {factor.name} and has a conditional too, so the graph "
                "cannot be normalized. Drop that conditional, or ask for `log_evidences`."
            )
    values = {number: value for number, value in data.values.items() if known[number]}
    soft = {number: value for number, value in data.likelihoods.items() if known[number]}
    if data.groups:
        codes = np.where(known[:, None], data.codes, GAP)
        return replace(data, codes=codes, values=values, likelihoods=soft), np.zeros(1, np.int64)
    lengths, seen = np.diff(data.bounds), data.codes[known & (graph.variables.sizes > 0)]
    firsts = positions = np.arange(len(lengths))
    if not (values or soft or (len(seen) and data.lengths is not None)):
        kinds = seen.T if len(seen) else lengths
        _, firsts, positions = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(positions, case_weights(data)).astype(np.float64)
    part = take_cases(Data(data.codes, values, soft, None, data.lengths), firsts)
    part.codes[~known] = GAP
    by_row = np.repeat(weights, lengths[firsts])
    return Data(part.codes, part.values, part.likelihoods, by_row, part.lengths), positions


def uniform_log_z(graph: Graph, data: Data) -> FloatArray:
    """Each case's log Z in a graph of conditionals, where some variables may have none.

    Such a variable is uniform, unless it is a parent and observed. So is a diffuse start.
    """
    if _sums_to_one(graph):
        return np.zeros(len(data.bounds) - 1)
    first = np.full(len(graph.variables), FOREVER)
    for scopes, span in zip(graph.scopes, graph.spans, strict=True):
        np.minimum.at(first, scopes[:, -1], span.start)
    rows, parents = np.zeros(data.rows), set(graph.covariates)
    for number in np.flatnonzero((first > 0) & (graph.variables.sizes > 1)).tolist():
        alone = first[number] == FOREVER and number not in parents
        if data.groups and data.rows:
            members = np.count_nonzero((Plates(graph, data).values(number) < 0) | alone)
            rows[0] += members * np.log(graph.variables.sizes[number])
            continue
        uniform = ((data.codes[number] < 0) | alone) & (data.steps < first[number])
        if graph.variables[number].constant:
            uniform &= data.steps == 0
        rows += uniform * np.log(graph.variables.sizes[number])
    return np.add.reduceat(rows, data.bounds[:-1]) if data.rows else rows


def _sums_to_one(graph: Graph) -> bool:
    diffuse = any(isinstance(start, Start) and start.rule == "diffuse" for start in graph.initial)
    return graph.is_directed and not diffuse


def _unmodelled(graph: Graph) -> BoolArray:
    unmodelled = np.ones(len(graph.variables), dtype=bool)
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        unmodelled[scopes[:, len(factor.members) - len(factor.children) :]] = False
    return unmodelled


def case_weights(data: Data) -> FloatArray:
    firsts = data.bounds[:-1]
    return np.ones(len(firsts)) if data.weights is None else data.weights[firsts]


def take_cases(data: Data, cases: IntArray) -> Data:
    """A copy of these cases or sequences."""
    lengths = np.diff(data.bounds)[cases]
    ends = np.cumsum(lengths)
    rows = np.arange(lengths.sum()) + np.repeat(data.bounds[cases] - (ends - lengths), lengths)
    return Data(
        np.ascontiguousarray(data.codes[:, rows]),
        by_block(data.values, lambda value: value[..., rows, :]),
        {number: value[rows] for number, value in data.likelihoods.items()},
        None if data.weights is None else data.weights[rows],
        None if data.lengths is None else lengths,
        data.groups and data.groups.take(rows),
    )
