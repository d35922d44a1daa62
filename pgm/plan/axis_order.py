"""The one order that all tensors keep their axes in, so that operands stream together."""

import numpy as np

from pgm.arrays import IntArray
from pgm.kernels.planning.axis_order import move_axes
from pgm.plan.contraction_tree import Tree
from pgm.scopes import PAD, at, bounds, matched, selected

#: A tree of fewer terms has too little to gain, and so has a product of fewer, or a smaller share.
_LEAST_TERMS, _LEAST_OWN_TERMS, _LEAST_SHARE = 20_000, 256, 1 / 3000
_MOVES_PER_VARIABLE = 150


def axis_order(tree: Tree, width: int) -> IntArray:
    """All variables, the slowest first: the eliminated ones, and then those that are kept.

    It is the order of elimination, adjusted to give long vectors unless rows side by side do.
    """
    eliminated, total = np.sort(tree.eliminated, axis=1), tree.terms.sum()
    order, kept = eliminated[eliminated != PAD], np.array(tree.product.kept, dtype=np.int64)
    large = tree.terms >= max(_LEAST_OWN_TERMS, _LEAST_SHARE * total)
    if width == 1 and total >= _LEAST_TERMS and large.any():
        keys = np.empty(len(tree.sizes))
        keys[order], keys[kept] = np.arange(len(order)), 1e9 + np.arange(len(kept))
        result, left, right = (tree.scopes[own] for own in tree.products[large].T)
        variables = np.hstack([left, np.where(matched(right, left), PAD, right)])
        variables = selected(variables, at(tree.sizes, variables, 1) > 1)
        holders = matched(variables, result) + matched(variables, left, 2)
        holders += matched(variables, right, 4)
        rows, columns = (at(keys, variables, 1e9) < 1e9).nonzero()
        members, rng = variables[rows, columns], np.random.default_rng(0)
        counts, by_variable = (
            np.bincount(members, minlength=len(keys)),
            members.argsort(kind="stable"),
        )
        starts, firsts = bounds(counts), bounds(np.bincount(rows, minlength=len(variables)))
        moved = rng.permutation(counts.nonzero()[0].repeat(_MOVES_PER_VARIABLE))
        shared = rows[by_variable][rng.integers(starts[moved], starts[moved + 1])]
        moves = np.column_stack([moved, members[rng.integers(firsts[shared], firsts[shared + 1])]])
        move_axes(
            variables, holders, tree.terms[large], starts, rows[by_variable], tree.sizes, moves,
            rng.random(moves.shape), keys,
        )  # fmt: skip
        order = order[keys[order].argsort(kind="stable")]
    return np.concatenate([order, kept])
