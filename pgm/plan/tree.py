"""The clique tree in binary form: a tree of products of two tables each.

Within a clique, tables are multiplied pairwise, and each variable is summed out as soon as no other
table holds it. So only messages are stored, never a whole clique.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from pgm.plan.network import Network, Operand
from pgm.plan.rotation import rotated

Product = tuple[int, int, int]

#: Among this many tables or fewer, every pair is tried.
_MAX_PAIRED = 5


@dataclass(frozen=True, eq=False)
class Tree:
    """Tensors by number: the network's operands, the indicators, the gates, then the planner's own.

    Attributes:
        leaves: The tensors that are given, by number. Those of `ones` hold ones.
        scopes: Every tensor's variables.
        products: (result, left, right), children before parents. The last result is the root.
    """

    network: Network
    leaves: dict[int, Operand]
    ones: Sequence[int]
    scopes: Sequence[frozenset[int]]
    products: Sequence[Product]

    @property
    def root(self) -> int:
        return self.products[-1][0]

    def with_leaves(self, leaves: dict[int, Operand]) -> "Tree":
        """The same products of leaves that have other options."""
        tree = replace(self, leaves=leaves)
        vars(tree).update(entries=self.entries, terms=self.terms)
        return tree

    @cached_property
    def entries(self) -> list[int]:
        return [self.network.entries(scope) for scope in self.scopes]

    @cached_property
    def terms(self) -> list[int]:
        """Each product's number of multiplications, zeros included."""
        scopes = self.scopes
        return [self.network.entries(scopes[x] | scopes[y]) for _, x, y in self.products]


def build_tree(network: Network, order: Sequence[int], effort: float = 1.0) -> Tree:
    """The tree that eliminates variables in `order`, then improved by local rotations."""
    builder = _Builder(network)
    builder.start()
    first_free = len(builder.products)
    for variable in order:
        builder.join(list(builder.holders[variable]))
    builder.finish()
    free = builder.products[first_free:]
    builder.products[first_free:] = rotated(network.sizes, builder.scopes, free, effort)
    builder.attach_indicators()
    products = _depth_first(builder.products, builder.scopes, network)
    return Tree(network, builder.leaves, builder.ones, builder.scopes, products)


def resized(tree: Tree, sizes: Sequence[int], effort: float) -> Tree:
    """The tree for other numbers of states, rotated to suit them."""
    network, scopes = replace(tree.network, sizes=sizes), list(tree.scopes)
    products = rotated(sizes, scopes, list(tree.products), effort)
    return Tree(network, tree.leaves, tree.ones, scopes, _depth_first(products, scopes, network))


class _Builder:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.kept = frozenset(network.kept)
        self.leaves: dict[int, Operand] = {}
        self.scopes: list[frozenset[int]] = []
        self.ones: list[int] = []
        self.products: list[Product] = []
        self.holders: list[set[int]] = [set() for _ in network.sizes]
        self.open: set[int] = set()
        self.indicators: dict[int, int] = {}

    def leaf(self, operand: Operand) -> int:
        self.leaves[len(self.scopes)] = operand
        self.scopes.append(frozenset(operand.scope))
        return len(self.scopes) - 1

    def unit(self, *scope: int) -> int:
        self.ones.append(self.leaf(Operand(scope)))
        return self.ones[-1]

    def enter(self, tensor: int) -> int:
        self.open.add(tensor)
        for variable in self.scopes[tensor]:
            self.holders[variable].add(tensor)
        return tensor

    def multiply(self, left: int, right: int) -> int:
        for tensor in (left, right):
            self.open.discard(tensor)
            for variable in self.scopes[tensor]:
                self.holders[variable].discard(tensor)
        first, second = self.scopes[left], self.scopes[right]
        summed = [v for v in first & second if not self.holders[v] and v not in self.kept]
        self.scopes.append((first | second).difference(summed))
        self.products.append((len(self.scopes) - 1, left, right))
        return self.enter(len(self.scopes) - 1)

    def start(self) -> None:
        """Enter the operands, and sum out each variable that only one of them holds."""
        operands = self.network.operands
        for operand in operands:
            self.enter(self.leaf(operand))
        for variable in self.network.watched:
            self.indicators[variable] = self.leaf(
                Operand((variable,), True, self.network.marginals)
            )
        gates = {n: self.leaf(Operand((), varying=True)) for n, o in enumerate(operands) if o.gated}
        for tensor, gate in gates.items():
            self.multiply(tensor, gate)
        for variable, holders in enumerate(self.holders):
            if not holders:
                self.enter(self.unit(variable))
            if len(holders) == 1 and variable not in self.kept:
                weights = self.indicators.pop(variable, None)
                self.multiply(min(holders), self.unit(variable) if weights is None else weights)

    def join(self, tensors: list[int]) -> None:
        """Multiply tensors together, the cheapest pair first."""
        entries, scopes = self.network.entries, self.scopes
        if len(tensors) == 2:
            self.multiply(*sorted(tensors))
            return
        heap = [(entries(scopes[tensor]), tensor) for tensor in tensors]
        heapq.heapify(heap)
        while len(heap) > _MAX_PAIRED:
            result = self.multiply(heapq.heappop(heap)[1], heapq.heappop(heap)[1])
            heapq.heappush(heap, (entries(scopes[result]), result))
        left = [tensor for _, tensor in sorted(heap)]
        while len(left) > 1:
            pair = min(combinations(left, 2), key=lambda p: entries(scopes[p[0]] | scopes[p[1]]))
            left = [tensor for tensor in left if tensor not in pair] + [self.multiply(*pair)]

    def finish(self) -> None:
        while len(self.open) < 2 and (not self.open or min(self.open) in self.leaves):
            self.enter(self.unit())
        self.join(sorted(self.open))

    def attach_indicators(self) -> None:
        """Multiply each remaining indicator into the smallest tensor that holds its variable."""
        cheapest: dict[int, tuple[float, int]] = {}
        parents = {child: n for n, product in enumerate(self.products) for child in product[1:]}
        (root,) = self.open
        for tensor in [*parents, root]:
            operand = self.leaves.get(tensor)
            if operand and operand.gated:
                continue
            # A fixed table would otherwise need no adjoint.
            extra = 1.4 if operand and not operand.wanted else 1.0
            cost = (self.network.entries(self.scopes[tensor]) * extra, tensor)
            for variable in self.scopes[tensor]:
                cheapest[variable] = min(cost, cheapest.get(variable, cost))
        latest: dict[int, int] = {}
        for variable, indicator in self.indicators.items():
            host = cheapest[variable][1]
            self.scopes.append(self.scopes[host])
            self.products.append((len(self.scopes) - 1, latest.get(host, host), indicator))
            latest[host] = len(self.scopes) - 1
        for number in {parents[host] for host in latest if host != root}:
            result, left, right = self.products[number]
            self.products[number] = (result, latest.get(left, left), latest.get(right, right))


def _depth_first(
    products: list[Product], scopes: list[frozenset[int]], network: Network
) -> list[Product]:
    """Order products so that a result is used soon after it is made, and few wait at once."""
    by_result = {product[0]: product for product in products}
    (root,) = by_result.keys() - {child for product in products for child in product[1:]}

    def walk(need: dict[int, int]) -> list[Product]:
        visited, stack = [], [root]
        while stack:
            product = by_result.get(stack.pop())
            if product:
                visited.append(product)
                _, left, right = product
                stack += (left, right) if need.get(left, 0) >= need.get(right, 0) else (right, left)
        return visited[::-1]

    need: dict[int, int] = {}
    for result, left, right in walk(need):
        need[result] = max(need.get(left, 0), need.get(right, 0), network.entries(scopes[result]))
    return walk(need)
