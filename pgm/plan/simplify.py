"""Makes a wide product narrower, by what its evidence and its zeros rule out."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.plan.sum_product import SumProduct
from pgm.scopes import NONE, PAD, stacked

Scope = tuple[int, ...]


class Simplified(NamedTuple):
    """An equivalent product over the states that remain possible.

    Attributes:
        logs: Its fixed input, from which `shift` has been subtracted.
        loosened: How much larger the log of a partial sum may now be.
        varying: For each entry of its varying input, the place in the original one.
        fixed: The same for the fixed input, if no table was split.
        domains: Each variable's states that remain.
    """

    product: SumProduct
    logs: FloatArray
    shift: float
    loosened: float
    varying: IntArray
    fixed: IntArray
    domains: list[IntArray]


def simplified(
    product: SumProduct, logs: FloatArray, allowed: BoolArray, split: bool
) -> Simplified | None:
    """Remove the states that have no support and, if `split`, factor tables where they allow it.

    `allowed` says which entries of the indicators are positive. Returns None if nothing is
    possible.
    """
    scopes = [tuple(v for v in row if v != PAD) for row in product.leaves.tolist()]
    places = [
        np.arange(start, start + size).reshape([product.sizes[v] for v in scope])
        for scope, start, size in zip(scopes, product.offsets, product.entries, strict=True)
    ]
    fixed = range(product.varying, len(product.scopes))
    domains = [np.arange(size) for size in product.sizes.tolist()]
    for variable, own in zip(product.watched, places[fixed.stop :], strict=False):
        domains[variable] = np.flatnonzero(allowed[own - product.states[0]])
    if not _narrow(domains, [(scopes[n], logs[places[n]] > -np.inf) for n in fixed]):
        return None
    places = [
        np.ravel(own[np.ix_(*(domains[v] for v in scope))])
        for scope, own in zip(scopes, places, strict=True)
    ]
    new_scopes, tables, shifts, loosened = scopes[: fixed.start], [], [], 0.0
    for number in fixed:
        scope = tuple(variable for variable in scopes[number] if len(domains[variable]) > 1)
        table = logs[places[number]].reshape([len(domains[variable]) for variable in scope])
        parts = _split(scope, table) if split else [(scope, table)]
        for part_scope, part in parts:
            shifts.append(float(part.max()) if len(parts) > 1 else 0.0)
            new_scopes.append(part_scope)
            tables.append(part - shifts[-1])
        loosened += math.log(table.shape[-1]) if len(parts) > 1 else 0.0
    smaller = replace(
        product,
        sizes=np.array([*map(len, domains)], dtype=np.int64),
        scopes=stacked([np.array([scope], dtype=np.int64) for scope in new_scopes]),
    )
    return Simplified(
        smaller, np.concatenate([*tables, [0.0]], axis=None), math.fsum(shifts), loosened,
        np.concatenate([NONE, *places[: fixed.start], *places[fixed.stop :]]),
        np.concatenate([NONE, *places[fixed.start : fixed.stop]]), domains,
    )  # fmt: skip


def _narrow(domains: list[IntArray], tables: list[tuple[Scope, BoolArray]]) -> bool:
    """Arc consistency: remove states until each has a positive entry in every table."""
    pending = {number for number, (_, support) in enumerate(tables) if not support.all()}
    holders: list[list[int]] = [[] for _ in domains]
    for number in pending:
        for variable in tables[number][0]:
            holders[variable].append(number)
    while pending:
        number = pending.pop()
        scope, support = tables[number]
        support = support[np.ix_(*(domains[variable] for variable in scope))]
        if not support.any():
            return False
        for axis, variable in enumerate(scope):
            possible = support.any(axis=tuple(a for a in range(len(scope)) if a != axis))
            if not possible.all():
                domains[variable] = domains[variable][possible]
                pending.update(other for other in holders[variable] if other != number)
    return all(map(len, domains))


def _split(scope: Scope, table: FloatArray) -> list[tuple[Scope, FloatArray]]:
    """Factor out each variable on which the table depends only through a term of its own."""
    parts: list[tuple[Scope, FloatArray]] = []
    for variable in scope:
        if len(scope) == 1:
            break
        slices = np.moveaxis(table, scope.index(variable), 0)
        finite = slices > -np.inf
        if not (finite == finite[0]).all():
            continue
        live = slices[:, finite[0]]
        gaps = live - live[0]
        # Within rounding, which the logs themselves have already suffered.
        if (np.abs(gaps - gaps[:, :1]) <= 1e-15 * (1 + np.abs(live) + np.abs(live[0]))).all():
            parts.append(((variable,), gaps[:, 0]))
            scope, table = tuple(v for v in scope if v != variable), slices[0]
    return [*parts, (scope, table)]
