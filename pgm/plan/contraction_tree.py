"""The clique tree in binary form: a tree of products of two tables each.

Within a clique, tables are multiplied pairwise, and each variable is eliminated as soon as no other
table holds it. So only messages are stored, never a whole clique.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.planning.contraction_tree import (
    KEPT,
    Forest,
    grow_tree,
    mark_upwards,
    order_products,
)
from pgm.plan.sum_product import SumProduct
from pgm.scopes import PAD, at, matched, ranges, selected, stacked
from pgm.structure.annealing import MAX_MEMORY, Annealer
from pgm.structure.ordering import Order

#: Below this many terms, or this many for each product, rotations have too little to save.
_MIN_TERMS, _MIN_MEAN_TERMS = 20_000, 24
#: Rotating gets about the time of one pass, but may take this many to make its fewest sweeps.
_MAX_PASSES = 400
_TERMS_PER_MOVE, _MIN_SWEEPS, _MAX_SWEEPS, _MAX_MOVES = 100, 100, 2000, 10_000_000
_TEMPERATURES = np.geomspace(0.1, 0.005, 25)
#: What a product costs before its first term, and what a stored entry costs, in terms.
_OVERHEAD, _STORAGE = 16.0, 1.5


@dataclass(frozen=True, eq=False)
class Tree:
    """Tensors by number: the leaves of `product`, then results and tables of ones.

    Attributes:
        sizes: Those of `product`, but 1 for a variable that is conditioned on.
        scopes: Every tensor's variables, padded.
        products: (result, left, right), children before parents. The last result is the root.
    """

    product: SumProduct
    sizes: IntArray
    scopes: IntArray
    products: IntArray

    @property
    def root(self) -> int:
        return int(self.products[-1, 0])

    @cached_property
    def makers(self) -> IntArray:
        """Each tensor's product, or -1 for a leaf."""
        makers = np.full(len(self.scopes), -1)
        makers[self.products[:, 0]] = np.arange(len(self.products))
        return makers

    @cached_property
    def entries(self) -> FloatArray:
        return _entries(self.sizes, self.scopes)

    @cached_property
    def eliminated(self) -> IntArray:
        """Each product's eliminated variables, padded. Both of its operands hold them."""
        result, left = self.scopes[self.products[:, 0]], self.scopes[self.products[:, 1]]
        return selected(left, (left != PAD) & (matched(left, result) == 0))

    @cached_property
    def chooses(self) -> BoolArray:
        """By product, whether it eliminates chosen variables."""
        return at(self.product.is_chosen, self.eliminated[:, -1], False)

    @cached_property
    def terms(self) -> FloatArray:
        """Each product's number of multiplications, zeros included."""
        return self.entries[self.products[:, 0]] * _entries(self.sizes, self.eliminated)

    def above(self, leaves: BoolArray) -> BoolArray:
        """By tensor, whether it is or depends on one of these leaves of `product`."""
        flags = np.zeros(len(self.scopes), dtype=bool)
        flags[: len(leaves)] = leaves
        mark_upwards(self.products, flags)
        return flags


def build_tree(product: SumProduct, order: Order) -> Tree:
    """The tree that eliminates variables in `order`, and is rotated unless that was given."""
    count, tables, leaves = len(product.sizes), len(product.scopes), len(product.leaves)
    room, variables = 2 * (leaves + 2 * count + 2), order.variables
    scopes = np.full((room, max(order.width, 0) + 2), PAD)
    # A table's variables of one state add nothing to it, however many they are.
    own = (product.shapes > 1) | (np.arange(leaves) >= tables)[:, None] & (product.leaves != PAD)
    scopes[:leaves][np.arange(scopes.shape[1]) < own.sum(axis=1)[:, None]] = product.leaves[own]
    stages, steps = np.full(count, KEPT), np.full(count, len(variables))
    chosen = product.is_chosen[variables]
    stages[variables] = np.cumsum(np.diff(chosen, prepend=chosen[:1]))
    if len(product.stages):
        stages[variables] = product.stages[variables]
    steps[variables] = np.arange(len(variables))
    holders = np.bincount(scopes[:tables].ravel() + 1, minlength=count + 1)[1:]
    indicators, gates = np.full(count, -1), np.full(tables, -1)
    indicators[product.watched] = tables + np.arange(len(product.watched))
    gates[product.gated] = np.arange(leaves - len(product.gated), leaves)
    forest = Forest(
        np.append(product.sizes, 1.0), stages, np.where(holders, holders, -1),
        np.zeros(count, int), scopes, np.full((room, 2), -1),
        np.append(product.entries, np.ones(room - leaves)), np.array([leaves]),
    )  # fmt: skip
    work = np.full((len(variables) + 1, 2), -1), np.full(room, -1), np.empty(room, int)
    root = grow_tree(forest, gates, indicators, variables, steps, *work)
    used = forest.used[0]
    scopes, children = scopes[:used], forest.children[:used]
    # A sum stays before a maximum, so nothing may be rotated then.
    if product.order is None and not len(product.summed):
        scopes, children = _rotated(product, product.sizes, scopes, children, 1.0)
    return _with_indicators(product, scopes, children, root, indicators)


def conditioned(tree: Tree, variable: int) -> Tree:
    """The tree in which a variable has one state, rotated to suit that."""
    sizes, children = tree.sizes.copy(), np.full((len(tree.scopes), 2), -1)
    sizes[variable], children[tree.products[:, 0]] = 1, tree.products[:, 1:]
    scopes, children = _rotated(tree.product, sizes, tree.scopes, children, 0.1)
    return _depth_first(tree.product, sizes, scopes, children, tree.root)


def _entries(sizes: IntArray, scopes: IntArray) -> FloatArray:
    return np.asarray(at(sizes.astype(float), scopes, 1).prod(axis=1))


def _rotated(
    product: SumProduct, sizes: IntArray, scopes: IntArray, children: IntArray, effort: float
) -> tuple[IntArray, IntArray]:
    """Cheaper scopes and children for the same leaves and root, if there is enough to save."""
    movable = children[:, 0] >= 0
    # A gate stays with its table, and a sum stays before a maximum.
    first_gate = len(product.leaves) - len(product.gated)
    movable &= (children[:, 1] < first_gate) | (children[:, 1] >= len(product.leaves))
    nodes = np.flatnonzero(movable)[::-1].copy()
    left, right = scopes[children[nodes, 0]], scopes[children[nodes, 1]]
    others = np.where(matched(right, left), PAD, right)
    terms = float(_entries(sizes, left) @ _entries(sizes, others))
    if len(product.summed) or not max(_MIN_TERMS, _MIN_MEAN_TERMS * len(nodes)) <= terms < 1e30:
        return scopes, children
    annealer = Annealer(sizes)
    least_work = _MIN_SWEEPS * len(nodes) * annealer.move_work
    if 8 * len(scopes) * annealer.words > MAX_MEMORY or least_work > _MAX_PASSES * terms:
        return scopes, children
    moves = effort * min(terms / _TERMS_PER_MOVE, _MAX_MOVES)
    sweeps = min(max(_MIN_SWEEPS, int(moves / len(nodes))), _MAX_SWEEPS)
    sets, moved = annealer.packed(scopes), np.where(movable[:, None], children, -1)
    costs = {"storage": _STORAGE, "overhead": _OVERHEAD}
    rng = np.random.default_rng(0)
    if annealer.anneal(moved, nodes, sets, _TEMPERATURES, sweeps, rng, **costs) <= 1:
        return scopes, children
    rows, variables = annealer.members(sets[nodes])
    counts = np.bincount(rows, minlength=len(nodes))
    scopes = stacked([scopes, np.empty((0, counts.max()), int)])
    scopes[nodes] = PAD
    scopes[nodes[rows], ranges(0 * counts, counts)] = variables
    return scopes, np.where(movable[:, None], moved, children)


def _with_indicators(
    product: SumProduct, scopes: IntArray, children: IntArray, root: int, indicators: IntArray
) -> Tree:
    """Multiply each indicator that is left into the smallest tensor that holds its variable."""
    if not len(product.watched):
        return _depth_first(product, product.sizes, scopes, children, root)
    cost = _entries(product.sizes, scopes)
    # A fixed table would otherwise need no adjoint.
    cost[children[:, 0] < 0] *= 1.4
    cost[product.gated] = cost[len(product.scopes) : len(product.leaves)] = np.inf
    tensors, columns = (at(indicators, scopes, -1) >= 0).nonzero()
    variables = scopes[tensors, columns]
    ranked = np.lexsort((cost[tensors], variables))
    cheapest = ranked[np.diff(variables[ranked], prepend=-1) > 0]
    cheapest = cheapest[np.argsort(tensors[cheapest], kind="stable")]
    hosts, results = tensors[cheapest], len(scopes) + np.arange(len(cheapest))
    operands = np.where(np.diff(hosts, prepend=-1) > 0, hosts, results - 1)
    latest = np.arange(len(scopes))
    np.maximum.at(latest, hosts, results)
    added = np.stack([operands, indicators[variables[cheapest]]], axis=1)
    children = np.concatenate([at(latest, children, -1), added])
    scopes = np.concatenate([scopes, scopes[hosts]])
    return _depth_first(product, product.sizes, scopes, children, latest[root])


def _depth_first(
    product: SumProduct, sizes: IntArray, scopes: IntArray, children: IntArray, root: int
) -> Tree:
    count, results = len(scopes), np.empty(np.count_nonzero(children[:, 0] >= 0), dtype=np.int64)
    order_products(
        children, _entries(sizes, scopes), np.zeros(count), np.full(count, root), results
    )
    products = np.column_stack([results, children[results]])
    return Tree(product, sizes, selected(scopes, scopes != PAD), products)
