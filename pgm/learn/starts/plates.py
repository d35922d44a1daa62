"""The members of a hidden plate as rows, each described by the children that it explains."""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.data.groups import Groups, Per
from pgm.graph.graph import Graph

#: A matrix of members by their partners has at most this many cells.
_MAX_CELLS = 1 << 25
_POWER_STEPS = 8


class Members(NamedTuple):
    """(rows, members, columns) centred features. If `relational`, rows cannot be compared."""

    features: FloatArray
    relational: bool


def pooled_plates(graph: Graph) -> IntArray:
    """For each variable its plate's first member, if the plate shares parameters; or else -1."""
    starts, first = np.array(graph.variables.starts), np.full(len(graph.variables), -1)
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        for column in scopes.T if factor.shared and factor.directed else ():
            if (column != column[0]).any():
                group = np.searchsorted(starts, column[0], side="right") - 1
                first[starts[group] : starts[group + 1]] = starts[group]
    return first


def member_features(
    graph: Graph,
    members: IntArray,
    hidden: BoolArray,
    nearest: IntArray,
    cells: Callable[[IntArray], FloatArray],
    rank: int,
    rng: np.random.Generator,
) -> Members | None:
    """The mean of each member's children in each factor; None if it has none that are observed.

    Where children have a second hidden parent, as the edges of a network do, a member is described
    by the leading `rank` components of its children with every partner.

    Args:
        nearest: For each variable, itself if it is observed, or else a descendant.
        cells: The (variables, rows, columns) features of some observed variables.
    """
    place = np.full(len(hidden), -1)
    place[members] = np.arange(len(members))
    parts: dict[bool, list[Members]] = {True: [], False: []}
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        own = [at for at in range(scopes.shape[1] - 1) if (place[scopes[:, at]] >= 0).any()]
        witnesses = nearest[scopes[:, -1]]
        used = ~hidden[witnesses]
        if not (factor.directed and own and used.any()):
            continue
        used &= _groups(graph, witnesses) == _groups(graph, witnesses[used][:1])
        scopes, values = scopes[used], cells(witnesses[used])
        means = np.zeros((len(members) + 1, *values.shape[1:]))
        for at in own:
            np.add.at(means, place[scopes[:, at]], values)
        counts = np.bincount(place[scopes[:, own]].ravel() % len(means), minlength=len(means))
        found = Members((means / counts.clip(1)[:, None, None])[:-1].transpose(1, 0, 2), False)
        others = [at for at in range(scopes.shape[1] - 1) if hidden[scopes[:, at]].all()]
        if pairs := [(a, b) for a in own for b in others if a != b]:
            ends = np.vstack([scopes[:, pair] for pair in pairs])
            partners, columns = np.unique(ends[:, 1], return_inverse=True)
            shape = (len(members) + 1, len(partners), *values.shape[1:])
            if (
                len(ends) > 3 * max(shape[:2])
                and len(partners) > 1
                and np.prod(shape) <= _MAX_CELLS
            ):
                matrix = np.zeros(shape)
                np.add.at(matrix, (place[ends[:, 0]], columns), np.tile(values, (len(pairs), 1, 1)))
                by_row = matrix[:-1].transpose(2, 0, 1, 3).reshape(shape[2], len(members), -1)
                found = Members(_components(by_row, rank, rng), True)
        parts[not hidden[scopes[:, -1]].all()].append(found)
    if not (chosen := parts[True] or parts[False]):
        return None
    features = np.concatenate([part.features for part in chosen], axis=2)
    return Members(features - features.mean(axis=(0, 1)), any(p.relational for p in chosen))


def group_means(groups: Groups, per: Per, rows: FloatArray) -> FloatArray:
    """(groups, columns) the mean of the rows that name each group in its own columns."""
    numbers, totals = groups.own(per), np.zeros((len(groups.labels[per]), rows.shape[1]))
    np.add.at(totals, numbers, rows)
    return np.asarray(totals / np.bincount(numbers, minlength=len(totals)).clip(1)[:, None])


def group_features(
    groups: Groups, per: Per, rows: FloatArray, rank: int, rng: np.random.Generator
) -> Members:
    """As `member_features`, with (groups, columns), from those of the rows of a long table."""
    ends = [own for view, own in groups.numbers.items() if view.per == per]
    shape = len(groups.labels[per]), len(groups.labels[per]), rows.shape[1]
    if len(ends) < 2 or not 0 < np.prod(shape) <= _MAX_CELLS:
        means = group_means(groups, per, rows)
        return Members(means - means.mean(axis=0), False)
    matrix = np.zeros(shape)
    for pair in permutations(ends, 2):
        np.add.at(matrix, pair, rows)
    return Members(_components(matrix.reshape(1, shape[0], -1), rank, rng)[0], True)


def _groups(graph: Graph, variables: IntArray) -> IntArray:
    return np.searchsorted(graph.variables.starts, variables, side="right")


def _components(matrices: FloatArray, rank: int, rng: np.random.Generator) -> FloatArray:
    """The rows' leading principal scores in each matrix, by subspace iteration."""
    matrices = matrices - matrices.mean(axis=1, keepdims=True)
    basis = rng.standard_normal((*matrices.shape[:2], rank + 4))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(matrices @ (matrices.mT @ basis))[0]
    left, lengths, _ = np.linalg.svd(basis.mT @ matrices, full_matrices=False)
    scores = (basis @ left * lengths[:, None])[..., :rank]
    return np.asarray(scores / (scores.std() or 1.0))
