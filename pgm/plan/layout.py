"""How each tensor of a tree is stored: the order of its axes, and which entries it keeps."""

import math
from itertools import chain

import numpy as np

from pgm.arrays import Array, IntArray
from pgm.kernels.lowering import MAX_BLOCK_TERMS
from pgm.kernels.sparsity import find_live
from pgm.plan.tree import Tree

#: Zeros are followed through products of up to this many terms.
MAX_TRACKED = 1 << 23
#: A product lists its terms if at most this share can be non-zero. A listed term costs several
#: dense ones, except in a product too small for vectors.
_DENSITY, _SMALL_DENSITY, _SMALL = 0.15, 0.9, 256
#: Bytes for a listed term's offsets in three instructions, and for planning a tracked term.
_LISTED_BYTES, _WORK_BYTES = 36, 24


class Layout:
    """The storage of a tree's tensors.

    Axes follow the order in which variables are summed out, so that all operands of a product
    stream through memory together. Varying tensors have `width` rows as one more, fastest axis.

    Attributes:
        axes: Each tensor's variables, slowest first.
        sparse: For each product, whether it lists its live terms.
        terms: For each product, how many terms it runs.
        packed: For each tensor, whether it stores its live entries alone.
        stored: Each tensor's number of places.
    """

    def __init__(self, tree: Tree, width: int, memory: float) -> None:
        network, self.tree, self.width = tree.network, tree, width
        lane = len(network.sizes)
        rank = self._rank()
        self.varying = np.zeros(len(tree.scopes), dtype=bool)
        self.varying[[tensor for tensor, leaf in tree.leaves.items() if leaf.varying]] = True
        self.axes = [tuple(sorted(scope, key=rank.__getitem__)) for scope in tree.scopes]
        for tensor in np.flatnonzero(self.varying).tolist():
            self.axes[tensor] = tree.leaves[tensor].scope
        varying = self.varying.tolist()
        for result, left, right in tree.products:
            varying[result] = varying[left] or varying[right]
        self.varying[:] = varying
        laned = [(*axes, lane) if v else axes for axes, v in zip(self.axes, varying, strict=True)]
        self.products = np.array(tree.products, dtype=np.int64)
        self.widths = np.where(self.varying, width, 1)
        self._shape = (
            np.cumsum([0, *map(len, laned)]),
            np.fromiter(chain.from_iterable(laned), dtype=np.int64),
        )
        self._order = np.array([*rank, lane])
        self.terms = np.array(tree.terms, dtype=np.int64)
        self.sparse = np.zeros(len(self.terms), dtype=bool)
        self.packed = np.zeros(len(tree.scopes), dtype=bool)
        self.entries = np.array(tree.entries, dtype=np.int64)
        self.live_counts = self.entries
        self.work = np.empty((6, MAX_BLOCK_TERMS + 1), dtype=np.int32)
        self.loops = np.empty((2, 128, 5), dtype=np.int64)
        if any(leaf.support is not None for leaf in tree.leaves.values()):
            self._drop_zeros(memory)
        self.stored = np.where(self.packed, self.live_counts, self.entries) * self.widths

    def shapes(self, width: int) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """The kernels' starts, axes, sizes and rank."""
        return (*self._shape, np.array([*self.tree.network.sizes, width]), self._order)

    def _rank(self) -> list[int]:
        scopes = self.tree.scopes
        summed = (sorted(scopes[x] - scopes[result]) for result, x, _ in self.tree.products)
        order = [*chain.from_iterable(summed), *self.tree.network.kept]
        ranks: list[int] = np.argsort(np.array(order, dtype=np.int64)).tolist()
        return ranks

    def arranged(self, tensor: int, table: Array) -> Array:
        """A leaf's table, flat, in the order of its stored axes."""
        scope = self.tree.leaves[tensor].scope
        if scope == self.axes[tensor]:
            return table.ravel()
        shape = [self.tree.network.sizes[variable] for variable in scope]
        return table.reshape(shape).transpose([scope.index(v) for v in self.axes[tensor]]).ravel()

    def live_entries(self, tensor: int) -> Array:
        return self.live[self.live_starts[tensor] : self.live_starts[tensor + 1]].view(bool)

    def _drop_zeros(self, memory: float) -> None:
        tracked = self.terms <= min(MAX_TRACKED, memory / (4 * _WORK_BYTES))
        products, dense = self.products[tracked], self.terms[tracked]
        followed = np.zeros(len(self.entries), dtype=bool)
        followed[products] = True
        self.live_starts = np.cumsum([0, *(self.entries * followed)])
        if not tracked.any() or self.live_starts[-1] > memory / 4:
            return
        self.live = np.ones(self.live_starts[-1], dtype=np.uint8)
        for tensor, leaf in self.tree.leaves.items():
            if leaf.support is not None and followed[tensor]:
                self.live_entries(tensor)[:] = self.arranged(tensor, leaf.support)
        self.work = np.empty((6, max(dense.max(), MAX_BLOCK_TERMS) + 1), dtype=np.int32)
        terms = np.empty(len(products), dtype=np.int64)
        flags = (self.live, self.live_starts, self.work, self.loops[0])
        find_live(products, *self.shapes(1), *flags, terms)
        listed = terms <= dense * np.where(
            (dense <= _SMALL) | (self.width > 1), _SMALL_DENSITY, _DENSITY
        )
        cheapest = np.argsort(np.where(listed, terms, math.inf), kind="stable")
        listed[cheapest] &= np.cumsum(terms[cheapest]) * _LISTED_BYTES <= memory / 4
        self.sparse[tracked] = listed
        self.terms[self.sparse] = terms[listed]
        self.live_counts = self.entries.copy()
        self.live_counts[followed] = [
            np.count_nonzero(self.live_entries(tensor))
            for tensor in np.flatnonzero(followed).tolist()
        ]
        self.packed[self.products[self.sparse, 1:]] = True
        self.packed[self.products[~self.sparse, 0]] = False
        self.packed[[tensor for tensor, leaf in self.tree.leaves.items() if leaf.varying]] = False
