"""The numbers of free parameters and of observations, for information criteria."""

import math
from collections import Counter
from collections.abc import Container
from itertools import combinations, product

import numpy as np

from pgm.arrays import BoolArray, FloatArray, any_entry
from pgm.data.encoded import Data
from pgm.graph.closed_form import by_row, free_entries, row_count, tie_numbers
from pgm.graph.graph import Graph
from pgm.graph.parameters import Block
from pgm.graph.variables import Plate


def learned_keys(graph: Graph) -> list[str]:
    """The blocks that have a free entry, and do not follow from others."""
    derived = {b.key for start in graph.derived for b in graph.bindings[start].values()}
    return [
        key
        for key, block in graph.blocks.items()
        if key not in derived and free_entries(block).any()
    ]


def count_parameters(graph: Graph) -> int:
    """The dimension of what learning can change.

    Tied entries count once. Frozen entries, structural zeros, stationary starts and sets that
    `when` rules out do not count, nor does one entry of each row that sums to one, nor the scale
    and overlap of whole tables of potentials. Any other symmetry of the likelihood,
    such as the rotation of factors, is not detected.
    """
    used = {key: np.zeros(row_count(graph.blocks[key]), dtype=bool) for key in learned_keys(graph)}
    for factor, bound in zip(graph.factors, graph.bindings, strict=True):
        applies = np.resize(factor.applies, factor.set_count)
        for key, rows in bound.values():
            if key in used:
                used[key][applies if rows is None else rows[applies]] = True
    tables = _whole_potentials(graph, used)
    for number in tables:
        for key, _ in graph.bindings[number].values():
            used.pop(key, None)
    others = sum(_dimension(graph.blocks[key], rows) for key, rows in used.items())
    return others + _interactions(graph, tables)


def _whole_potentials(graph: Graph, learned: Container[str]) -> list[int]:
    """Those whose every joint state has its own free weight, and its own slopes."""
    uses = Counter(binding.key for bound in graph.bindings for binding in bound.values())
    found = []
    for number, factor in enumerate(graph.factors):
        if factor.directed:
            continue
        states = factor.sizes[len(factor.members) - len(factor.children) :]
        blocks = [graph.blocks[key] for key, _ in graph.bindings[number].values()]
        blocks = [block for block in blocks if 0 not in block.shape]
        entries = factor.copies * math.prod(factor.switch_shape + states)
        sizes = [math.prod(block.shape) for block in blocks]
        if sum(sizes) == entries * (1 + factor.signature.width) and all(
            block.key in learned
            and uses[block.key] == 1
            and block.index is None
            and block.set_shape[: len(states)] == states
            and free_entries(block).all()
            for block in blocks
        ):
            found.append(number)
    return found


def _interactions(graph: Graph, potentials: list[int]) -> int:
    """The dimension of their log-linear model, in which tables that overlap share terms."""
    terms: dict[tuple[range, frozenset[tuple[int, int]]], int] = {}
    given = set(graph.covariates) if potentials else set()
    for number in potentials:
        factor = graph.factors[number]
        inputs = range(len(factor.switches), len(factor.switches) + len(factor.inputs))
        axes = [at for at, size in enumerate(factor.sizes) if size > 1 and at not in inputs]
        subsets = [s for count in range(len(axes) + 1) for s in combinations(axes, count)]
        subsets += [(*subset, at) for subset in subsets for at in inputs]
        for scope, subset in product(graph.scopes[number].tolist(), subsets):
            # A term in the inputs alone cancels against log Z.
            if any(factor.sizes[at] and scope[at] not in given for at in subset):
                slots = frozenset((scope[at], factor.scope[at].lag) for at in subset)
                terms[graph.spans[number], slots] = math.prod(
                    factor.scope[at].width for at in subset
                )
    return sum(terms.values())


def observed(data: Data, variable: int) -> BoolArray:
    """The rows in which anything is known of a variable."""
    if variable in data.values:
        return any_entry(~np.isnan(data.values[variable]))
    known = data.codes[variable] >= 0
    if variable in data.likelihoods:
        known |= np.ptp(data.likelihoods[variable], axis=1) > 0
    return np.asarray(known)


def ever_observed(data: Data) -> BoolArray:
    """(variables,) whether a row of positive weight has anything of each."""
    counted = np.ones(data.rows, dtype=bool) if data.weights is None else data.weights > 0
    seen = data.codes.max(axis=1, initial=-1, where=counted) >= 0
    for variable in {*data.values, *data.likelihoods}:
        seen[variable] = observed(data, variable)[counted].any()
    return np.asarray(seen)


def hidden_names(graph: Graph, seen: BoolArray) -> tuple[str, ...]:
    """The variables that are never seen. A plate that is wholly hidden has one name."""
    names: list[str] = []
    for group in graph.variables.groups if not seen.all() else ():
        members = graph.variables.plate(group.name) or [graph.variables.number(group.name)]
        hidden = [number for number in members if not seen[number]]
        whole = len(hidden) == len(members)
        names += [group.name] if whole else [graph.variables[number].name for number in hidden]
    return tuple(names)


def observations(graph: Graph, data: Data) -> FloatArray:
    """(rows,) how many each row counts as: one, or the observed members of a plate.

    That is the largest plate whose members share parameters. Members with parameters of their own
    are as separate variables, which a row informs once.
    """
    counts, shares = np.ones(data.rows), np.zeros(len(graph.variables), dtype=bool)
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True):
        if factor.shared:
            shares[scopes[:, len(factor.members) - len(factor.children) :]] = True
    for group in graph.variables.groups if shares.any() else ():
        members = graph.variables.plate(group.name) if isinstance(group, Plate) else None
        if members and shares[members.start : members.stop].any():
            counts = np.maximum(counts, sum(observed(data, number) for number in members))
    return counts


def _dimension(block: Block, used: BoolArray) -> int:
    free = by_row(block, free_entries(block))[used]
    if block.index is None and block.constraint != "covariance":
        sums = free.any(axis=-1).sum() if block.constraint == "simplex" else 0
        return int(free.sum() - sums)
    distinct, group = np.unique(by_row(block, tie_numbers(block))[used][free], return_inverse=True)
    if block.constraint != "simplex" or not len(distinct):
        return len(distinct)
    free = free.reshape(-1, free.shape[-1])
    members = np.zeros((len(free), len(distinct)))
    np.add.at(members, (np.nonzero(free)[0], group), 1)
    return len(distinct) - int(np.linalg.matrix_rank(members))
