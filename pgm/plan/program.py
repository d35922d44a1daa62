"""Lowers a tree to a program: flat instructions over one buffer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray, aligned
from pgm.kernels.discrete import instructions as op
from pgm.kernels.planning.dense import MAX_BLOCK_TERMS, write_dense
from pgm.kernels.planning.schedule import ALIGNED_FROM, CHOICE, RESULT
from pgm.kernels.planning.sparse import write_sparse
from pgm.plan import matrices
from pgm.plan.conditioning import MAX_TENSOR, Fitted
from pgm.plan.layout import Layout
from pgm.plan.panels import write_panels
from pgm.plan.schedule import Goal, schedule
from pgm.plan.sum_product import SumProduct
from pgm.scopes import PAD, at, bounds, entry_offsets, matched, ranges, row_major, stacked

#: Offset 0 stays zero. Next is the scale of every leaf, which never changes, then the products'.
NEUTRAL_SCALE = 1

# The positions in (result, left, right) of each role's target, x and y.
_OPERANDS = np.array([[0, 1, 2], [1, 0, 2], [2, 0, 1], [0, 1, 2]])


class Gather(NamedTuple):
    """Where a region of the buffer finds its entries in an input. -1 is the last unit.

    Attributes:
        places: When every cut variable is in state 0.
        owners: Each entry's row of `strides`.
        strides: (leaves, cut variables) how far a state moves a leaf's entries.
    """

    places: IntArray
    owners: IntArray
    strides: IntArray

    def of(self, states: tuple[int, ...]) -> IntArray:
        return self.places + (self.strides @ states)[self.owners] if states else self.places


@dataclass(frozen=True, eq=False)
class Program:
    """See `pgm.kernels.discrete.instructions` for the format.

    Attributes:
        size: The buffer's length.
        fixed, varying: The inputs' regions. With no cut, the varying one is its input as it is.
        scales: Where the products' scales are.
        terms: Each instruction's number of multiplications.
        matrices: By instruction, those that BLAS should run.
    """

    fitted: Fitted
    goal: Goal
    code: IntArray
    pool: IntArray
    header: IntArray
    size: int
    fixed: Gather
    varying: Gather
    scales: slice
    terms: IntArray
    matrices: dict[int, matrices.MatrixProduct]

    @property
    def product(self) -> SumProduct:
        return self.fitted.tree.product

    @cached_property
    def memory(self) -> int:
        scratch = max((product.scratch for product in self.matrices.values()), default=0)
        return 8 * (self.size + scratch) + self.pool.nbytes + self.code.nbytes

    @cached_property
    def work(self) -> int:
        """The multiplications of one run."""
        return int(self.terms.sum())

    @cached_property
    def is_simple(self) -> bool:
        """Whether kernels can run it alone: in one branch, with no recomputing and no BLAS."""
        return not (self.fitted.cut or self.fitted.frugal or self.matrices)

    def new_buffer(self) -> FloatArray:
        return aligned(self.size)

    def region(self, buffer: FloatArray, start: int, size: int) -> FloatArray:
        """The `size` entries at the offset that the header holds at `start`."""
        return buffer[self.header[start] : self.header[start] + size]


def _aligned(offset: int) -> int:
    return -(-offset // 8) * 8


def compile_program(
    fitted: Fitted, goal: Goal, memory: float, support: BoolArray | None = None, width: int = 1
) -> Program:
    """The program for `width` rows at a time, using spare `memory` where it helps.

    `support` says which entries of the fixed input may be non-zero. The others are dropped.
    """
    tree, product = fitted.tree, fitted.tree.product
    layout, header = Layout(tree, width), np.zeros(op.WIDTH + 1, dtype=np.int64)
    offsets, inputs = np.full((2, len(tree.scopes)), -1), np.flatnonzero(product.is_varying)
    # Choosing reads its operands by their strides, so none may be packed.
    offsets[0, layout.fixed], fixed = _place_fixed(
        layout, fitted, support, memory, pack=goal is not Goal.CHOICES
    )
    stored, wanted = layout.stored, np.flatnonzero(goal.wanted(product))
    ends = bounds(stored[inputs])
    offsets[0, inputs] = ends[:-1]
    scales = slice(NEUTRAL_SCALE + 1, NEUTRAL_SCALE + 1 + len(tree.products))
    learns, end = goal is Goal.COUNTS, scales.stop
    for field, size in (
        (op.FIXED, len(fixed.places)),
        (op.FIXED_ADJOINT, len(fixed.places) * learns),
        (op.SEED, stored[tree.root] * bool(len(wanted))),
        (op.VARYING_ADJOINT, ends[-1]),
        (op.VARYING, ends[-1]),
    ):
        header[field] = _aligned(end)
        end = _aligned(end) + int(size)
    regions = np.where(layout.varying[wanted], header[op.VARYING_ADJOINT], header[op.FIXED_ADJOINT])
    offsets[1, wanted], offsets[1, tree.root] = offsets[0, wanted] + regions, header[op.SEED]
    offsets[0, layout.fixed] += header[op.FIXED]
    offsets[0, inputs] += header[op.VARYING]
    steps, frame_end, size = schedule(tree, goal, stored, offsets, end, fitted.frugal)
    backward = len(tree.products)
    header[[op.FIXED_SIZE, op.ROOT_SIZE, op.WIDTH]] = len(fixed.places), stored[tree.root], width
    header[[op.ROOT, op.FRAME_END]] = steps[backward - 1, 2], frame_end
    header[op.BACKWARD], header[op.LEARNS] = backward, learns
    if goal is Goal.CHOICES:
        first = [(backward - 1, CHOICE, 0, header[op.ROOT], 0)]
        steps = np.concatenate([steps[:backward], first, steps[backward:]])
    code, tensors = _fill_fields(layout, steps, scales)
    pool = _write_pool(layout, steps, tensors, code)
    if width > 1 and size <= MAX_TENSOR:
        panels = write_panels(layout, steps, tensors, code, len(pool))
        pool = np.append(pool, np.array(panels, dtype=np.int32))
    terms = layout.terms[steps[:, 0]] * (steps[:, 1] != CHOICE)
    blas = {}
    if width == 1 and goal is not Goal.CHOICES:
        large = (terms >= matrices.MIN_TERMS) & ~layout.sparse[steps[:, 0]]
        for number in np.flatnonzero(large).tolist():
            axes = [layout.axes_of(tensor) for tensor in tensors[number]]
            found = matrices.matrix_product(axes, steps[number, 2:].tolist(), tree.sizes.tolist())
            if found and 8 * (size + found.scratch) <= memory:
                blas[number] = found
    places = layout.places(inputs) if fitted.cut else np.arange(ends[-1] // width)
    varying = Gather(places, inputs.repeat(layout.entries[inputs]), fixed.strides)
    return Program(fitted, goal, code, pool, header, size, fixed, varying, scales, terms, blas)


def _place_fixed(
    layout: Layout, fitted: Fitted, support: BoolArray | None, memory: float, pack: bool
) -> tuple[IntArray, Gather]:
    """The offsets of the fixed leaves within their region, and its entries' places."""
    product, leaves, sources = layout.tree.product, layout.fixed, layout.sources
    strides: IntArray = np.full((len(product.leaves), len(fitted.cut)), fitted.cut, dtype=np.int64)
    if fitted.cut:
        strides = matched(strides, product.leaves, row_major(product.shapes))
    if support is not None:
        if fitted.cut:
            # An entry stays if any branch needs it.
            tables = ~product.is_varying
            steps = row_major(product.shapes) * (at(layout.tree.sizes, product.leaves, 1) > 1)
            firsts = entry_offsets(product.shapes[tables], steps[tables], product.offsets[tables])
            support = np.bincount(np.append(firsts, len(firsts)), support) > 0
        sources = sources[layout.drop_zeros(support[sources], memory, pack)]
    counts = layout.stored[leaves]
    aligned = (counts >= ALIGNED_FROM) & ~layout.packed[leaves]
    order, offsets = np.argsort(~aligned, kind="stable"), np.empty(len(leaves), dtype=np.int64)
    ends = bounds(np.where(aligned, -(-counts // 8) * 8, counts)[order])
    offsets[order] = ends[:-1]
    places, owners = np.full((2, ends[-1]), -1)
    filled = ranges(offsets, counts)
    places[filled], owners[filled] = sources, np.minimum(leaves, len(strides)).repeat(counts)
    return offsets, Gather(
        places, owners, np.concatenate([strides, np.zeros((1, len(fitted.cut)), int)])
    )


def _fill_fields(layout: Layout, steps: IntArray, scales: slice) -> tuple[IntArray, IntArray]:
    """The fields that need no offsets, and each instruction's (target, x, y) tensors."""
    tree, products, roles = layout.tree, steps[:, 0], steps[:, 1]
    tensors = tree.products[products[:, None], _OPERANDS[roles]]
    targets = tensors[:, 0]
    code = np.zeros((len(steps), op.FIELDS), dtype=np.int64)
    code[:, op.TARGET : op.Y + 1] = steps[:, 2:]
    code[:, op.SIZE], code[:, op.CHOSEN] = layout.stored[targets], tree.chooses[products]
    scale = np.where(tree.makers < 0, NEUTRAL_SCALE, scales.start + tree.makers)
    scale[tree.root] = 0
    code[:, op.SCALE] = np.where(roles == RESULT, scale[targets], -scale[targets])
    # A fixed table's adjoint collects over rows.
    adds = ((tree.makers < 0) & ~layout.varying)[targets]
    gaps = (layout.live_counts < layout.entries) & ~layout.packed
    code[:, op.ADD], code[:, op.CLEAR] = adds, layout.sparse[products] & gaps[targets] & ~adds
    return code, tensors


def _write_pool(layout: Layout, steps: IntArray, tensors: IntArray, code: IntArray) -> IntArray:
    choosing = steps[:, 1] == CHOICE
    sparse = layout.sparse[steps[:, 0]] & ~choosing
    dense = ~sparse & ~choosing
    terms, arity = layout.terms[steps[:, 0]], layout.axes.shape[1]
    listed = np.where(sparse, terms, np.minimum(terms * layout.width, MAX_BLOCK_TERMS))
    choices = _write_choices(layout, steps, tensors, code) if choosing.any() else np.empty(0)
    pool = np.empty(len(choices) + int((5 * listed + 8 * arity + 16).sum()), dtype=np.int32)
    pool[: len(choices)] = choices
    rows = code[dense]
    shapes = layout.shapes(layout.width)
    end = write_dense(tensors[dense], *shapes, rows, pool, len(choices), layout.work, layout.loops)
    code[dense] = rows
    if sparse.any():
        rows, operands = code[sparse], tensors[sparse]
        target, x, y = (layout.widths[operands] > 1).T
        swap = y & ~x
        rows[swap, op.X], rows[swap, op.Y] = rows[swap, op.Y], rows[swap, op.X]
        operands[swap] = operands[swap][:, [0, 2, 1]]
        rows[:, op.RUN] = np.where(x | y, layout.width, 1)
        rows[:, op.KIND] = np.select(
            [~(x | y), ~target, x & y], [op.SCALAR, op.DOT, op.BOTH], op.BROADCAST
        )
        flags = (layout.live, layout.live_starts, layout.work, layout.loops[0], layout.packed)
        end = write_sparse(operands, *layout.shapes(1), *flags, layout.widths, rows, pool, end)
        code[sparse] = rows
    pool.resize(end, refcheck=False)
    return pool


def _write_choices(layout: Layout, steps: IntArray, tensors: IntArray, code: IntArray) -> IntArray:
    tree, numbers = layout.tree, np.flatnonzero(steps[:, 1] == CHOICE)
    kept, left, right = (layout.axes[column] for column in tensors[numbers].T)
    # The root's own variables are chosen first, as if it were multiplied by one.
    chosen = stacked([kept[:1], tree.eliminated[steps[numbers[1:], 0]]])
    left[0], kept[0], right[0] = kept[0], PAD, PAD
    variables = np.hstack([chosen, kept])
    x, y = (matched(variables, axes, row_major(at(tree.sizes, axes, 1))) for axes in (left, right))
    counts = (variables != PAD).sum(axis=1)
    code[numbers, op.KIND], code[numbers, op.LOOPS] = op.CHOOSE, 4 * bounds(counts)[:-1]
    code[numbers, op.SUMMED] = (chosen != PAD).sum(axis=1)
    code[numbers, op.KEPT] = counts - code[numbers, op.SUMMED]
    fields = np.stack([variables, at(tree.sizes, variables, 1), x, y], axis=-1)
    return np.asarray(fields[variables != PAD].ravel())
