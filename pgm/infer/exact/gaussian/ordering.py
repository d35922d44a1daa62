"""The order in which a system's hidden columns are eliminated, and the triangle that it fills."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.infer.exact.gaussian.system import System
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, WIDTH, Equations, Triangle
from pgm.scopes import ranges
from pgm.structure.ordering import find_order


class Ordering(NamedTuple):
    """A plan of elimination.

    Attributes:
        ranks: (columns,) the rank of each, or -1.
        turns: The order of the conditionals, in which `table` and `branch_sets` are.
        root_size: How many numbers the roots of all cliques take.
        widest: The size of the largest clique.
    """

    ranks: IntArray
    turns: IntArray
    table: IntArray
    branch_sets: IntArray
    triangle: Triangle
    root_size: int
    widest: int


def find_ordering(system: System, unknown: BoolArray, joined: Sequence[int] = ()) -> Ordering:
    """Eliminate the `unknown` own columns, with the columns `joined` also sharing a clique."""
    columns = np.flatnonzero(unknown)
    firsts = np.flatnonzero(np.diff(system.owners[columns], prepend=-1))
    dims = np.diff(firsts, append=len(columns))
    # Each variable is one block. The negative columns, of indicators, are in none.
    blocks = np.full(system.width + system.codes.shape[1], -1)
    blocks[columns] = np.repeat(np.arange(len(dims)), dims)
    named = (*blocks[np.concatenate([system.columns, np.array(joined, dtype=np.int64)])].tolist(),)
    bounds = [*system.table[:, COLUMNS].tolist(), len(system.columns), len(named)]
    # The rows of a group all name the same blocks.
    known: dict[tuple[int, ...], int] = {}
    numbers = [known.setdefault(named[first:end], len(known)) for first, end in pairwise(bounds)]
    # Unlike lists, many tuples of numbers set off no full garbage collection.
    cliques = [tuple({*own} - {-1}) for own in known]
    order: IntArray = np.arange(len(dims))[::-1]
    if len(order) > 2 and max(map(len, cliques)) > 1:
        # A clique's cost grows with the sum of its dimensions, as a table's log size does.
        order = find_order(1 + dims, [c for c in cliques if len(c) > 1], effort=0).variables
    steps = np.argsort(order).tolist()
    cliques = [tuple(map(steps.__getitem__, clique)) for clique in cliques]
    ranks = np.full(system.width, -1)
    ranks[columns[ranges(firsts[order], dims[order])]] = np.arange(len(columns))
    # Taken in this order, each equation soon finds a free pivot or runs out of unknowns.
    turns = np.argsort(
        np.take([min(own, default=0) for own in cliques], numbers[:-1]), kind="stable"
    )
    starts, members = _fill_in(dims[order].tolist(), cliques)
    roots, size = _place_roots(starts, members)
    return Ordering(
        ranks,
        turns,
        system.table[turns],
        system.branch_sets[turns],
        Triangle(starts, members, roots),
        size,
        int(np.diff(starts).max(initial=0)),
    )


def localized(equations: Equations, values: FloatArray) -> tuple[Equations, FloatArray]:
    """The same equations and (columns, rows) values, with columns in the order of their use."""
    table = equations.table.copy()
    sizes = table[:, DIM] + table[:, WIDTH]
    named = equations.columns[ranges(table[:, COLUMNS], sizes)]
    table[:, COLUMNS] = np.cumsum(sizes) - sizes
    (uses,), numbers = (named >= 0).nonzero(), np.zeros(len(values), dtype=np.int64)
    columns = named[uses]
    # Of a column's uses, one stays. Which one does not matter.
    numbers[columns] = uses
    order = columns[numbers[columns] == uses]
    numbers[order] = np.arange(len(order))
    named[uses] = numbers[columns]
    ranks = equations.ranks.take(order, axis=1)
    return equations._replace(table=table, columns=named, ranks=ranks), values[order]


def _fill_in(dims: Sequence[int], cliques: Sequence[Sequence[int]]) -> tuple[IntArray, IntArray]:
    """The `starts` and `ranks` of a `Triangle`, from eliminating blocks of `dims` in turn."""
    neighbours: list[set[int]] = [set() for _ in dims]
    for clique in filter(None, cliques):
        neighbours[min(clique)].update(clique)
    firsts = np.cumsum([0, *dims]).tolist()
    starts, ranks = [0], []
    for block, later in enumerate(neighbours):
        later.discard(block)
        if later:
            neighbours[min(later)] |= later
        tail = [rank for other in sorted(later) for rank in range(*firsts[other : other + 2])]
        for rank in range(*firsts[block : block + 2]):
            ranks += [*range(rank, firsts[block + 1]), *tail]
            starts.append(len(ranks))
    return np.array(starts), np.array(ranks, dtype=np.int64)


def _place_roots(starts: IntArray, ranks: IntArray) -> tuple[IntArray, int]:
    """`Triangle.roots`, and the room that they need. Each clique's first row is at its start."""
    entries, sizes = np.arange(len(ranks)), np.diff(starts)
    first, size = np.repeat(starts[:-1], sizes), np.repeat(sizes, sizes)
    parent, member = ranks[first + (size > 1)], entries - first
    shared = (member > 0) & (sizes[parent] == size - 1)
    lengths = np.where(shared | (member == 0), 0, size - member)
    places = np.where(member == 0, first, len(ranks) + np.cumsum(lengths) - lengths)
    holder = np.where(shared, starts[parent] + member - 1, entries)
    while shared[holder].any():
        holder = holder[holder]
    return places[holder], len(ranks) + int(lengths.sum())
