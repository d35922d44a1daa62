"""The arcs whose direction is the same in all equivalent networks."""

from collections.abc import Iterable
from itertools import combinations

from pgm.learn.structure.scoring import Parents

Arc = tuple[int, int]


def compelled(parents: Parents, known: Iterable[Arc] = ()) -> set[Arc]:
    """The (parent, child) arcs of v-structures, `known`, and all that follow by Meek's rules."""
    arcs = {(parent, child) for child, own in enumerate(parents) for parent in own}
    near = [set(own) for own in parents]
    for parent, child in arcs:
        near[parent].add(child)
    fixed = set(known) | {
        (parent, child)
        for parent, child in arcs
        if any(other != parent and other not in near[parent] for other in parents[child])
    }

    def follows(a: int, b: int) -> bool:
        shared = near[a] & near[b]
        into = [c for c in shared if (c, b) in fixed]
        return (
            any((c, a) in fixed and c not in near[b] for c in parents[a])
            or any((a, c) in fixed for c in into)
            or any(
                d not in near[c] and not {c, d} <= {*parents[a]} for c, d in combinations(into, 2)
            )
            or any(
                (d, c) in fixed and d in near[a] and d not in near[b]
                for c in into
                for d in parents[c]
            )
        )

    while more := {arc for arc in arcs - fixed if follows(*arc)}:
        fixed |= more
    return fixed


def distance(first: Parents, second: Parents) -> int:
    """The structural Hamming distance between two networks' equivalence classes."""

    def marks(parents: Parents) -> dict[frozenset[int], Arc | None]:
        fixed = compelled(parents)
        arcs = ((parent, child) for child, own in enumerate(parents) for parent in own)
        return {frozenset(arc): arc if arc in fixed else None for arc in arcs}

    ours, theirs = marks(first), marks(second)
    return sum(ours.get(pair, ()) != theirs.get(pair, ()) for pair in ours.keys() | theirs.keys())
