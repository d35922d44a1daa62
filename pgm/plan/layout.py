"""How each tensor of a tree is stored: the order of its axes, and which entries it keeps."""

import math

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.kernels.planning.dense import MAX_BLOCK_TERMS
from pgm.kernels.planning.sparse import find_live
from pgm.plan.axis_order import axis_order
from pgm.plan.contraction_tree import Tree
from pgm.scopes import PAD, at, bounds, entry_offsets, matched, ranges, row_major, selected

#: Zeros are followed through products of up to this many terms.
MAX_TRACKED = 1 << 23
#: A product lists its terms if at most this share can be non-zero. A listed term costs several
#: dense ones, except in a product too small for vectors.
_DENSITY, _SMALL_DENSITY, _SMALL = 0.15, 0.9, 256
#: Bytes for a listed term's offsets in three instructions, and for planning a tracked term.
_LISTED_BYTES, _WORK_BYTES = 36, 24


class Layout:
    """The storage of a tree's tensors.

    Axes follow `axis_order`. Varying tensors have `width` rows as one more, fastest axis.

    Attributes:
        axes: Each tensor's variables, slowest first, padded.
        fixed: The leaves that are the same in every row.
        sources: For each of their entries, its place in the fixed input; -1 is the last unit.
        sparse: For each product, whether it lists its live terms.
        terms: For each product, how many terms it runs.
        packed: For each tensor, whether it stores its live entries alone.
    """

    def __init__(self, tree: Tree, width: int) -> None:
        product, self.tree, self.width = tree.product, tree, width
        lane = len(tree.sizes)
        self._rank = np.argsort(np.append(axis_order(tree, width), lane))
        ranked = np.argsort(at(self._rank, tree.scopes, -1), axis=1)
        self.axes = np.take_along_axis(tree.scopes, ranked, axis=1)
        inputs = np.flatnonzero(product.is_varying)
        self.axes[inputs] = tree.scopes[inputs]
        self.varying = tree.above(product.is_varying)
        laned = np.column_stack([self.axes, np.where(self.varying, lane, PAD)])
        self._shape = bounds((laned != PAD).sum(axis=1)), laned[laned != PAD]
        self.widths = np.where(self.varying, width, 1)
        self.terms, self.entries = tree.terms.astype(np.int64), tree.entries.astype(np.int64)
        self.fixed = np.flatnonzero((tree.makers < 0) & ~self.varying)
        self.sources = self.places(self.fixed)
        self.sparse = np.zeros(len(self.terms), dtype=bool)
        self.packed = np.zeros(len(tree.scopes), dtype=bool)
        self.live_counts = self.entries
        self.work = np.empty((6, MAX_BLOCK_TERMS + 1), dtype=np.int32)
        self.loops = np.empty((2, 128, 5), dtype=np.int64)

    @property
    def stored(self) -> IntArray:
        """Each tensor's number of places."""
        return np.asarray(np.where(self.packed, self.live_counts, self.entries) * self.widths)

    def shapes(self, width: int) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """The kernels' starts, axes, sizes and rank."""
        return (*self._shape, np.append(self.tree.sizes, width), self._rank)

    def axes_of(self, tensor: int) -> tuple[int, ...]:
        return tuple(variable for variable in self.axes[tensor].tolist() if variable != PAD)

    def places(self, leaves: IntArray) -> IntArray:
        """For each stored entry of some leaves, its place in their input, cut states being 0."""
        product, axes = self.tree.product, self.axes[leaves]
        axes, given = selected(axes, axes != PAD), leaves < len(product.leaves)
        own, bases, strides = leaves[given], np.full(len(leaves), -1), 0 * axes
        bases[given] = product.offsets[own]
        strides[given] = matched(axes[given], product.leaves[own], row_major(product.shapes[own]))
        return entry_offsets(at(self.tree.sizes, axes, 1), strides, bases)

    def drop_zeros(self, support: BoolArray, memory: float, pack: bool) -> BoolArray:
        """Follow the zeros of the fixed leaves. Returns which of their entries are still stored."""
        tracked = self.terms <= min(MAX_TRACKED, memory / (4 * _WORK_BYTES))
        products, dense = self.tree.products[tracked], self.terms[tracked]
        followed, stays = np.zeros(len(self.entries), bool), np.ones(len(support), bool)
        followed[products] = True
        self.live_starts = bounds(self.entries * followed)
        if not tracked.any() or self.live_starts[-1] > memory / 4:
            return stays
        self.live, counts = np.ones(self.live_starts[-1], np.uint8), self.entries[self.fixed]
        inside = np.repeat(followed[self.fixed], counts)
        places = ranges(self.live_starts[self.fixed], counts)[inside]
        self.live[places] = support[inside]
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
        starts = self.live_starts[:-1][followed]
        self.live_counts[followed] = np.add.reduceat(self.live, starts, dtype=np.int32)
        self.packed[self.tree.products[self.sparse, 1:]] = pack
        self.packed[self.tree.products[~self.sparse, 0]] = False
        self.packed[np.flatnonzero(self.tree.product.is_varying)] = False
        stays[inside] = self.live[places]
        return np.asarray(stays | ~np.repeat(self.packed[self.fixed], counts))
