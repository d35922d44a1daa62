"""Lowers a tree to a program: flat instructions over one buffer."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels import instructions as op
from pgm.kernels.lowering import MAX_BLOCK_TERMS, write_dense
from pgm.kernels.sparsity import write_sparse
from pgm.plan import matrices
from pgm.plan.layout import Layout
from pgm.plan.panels import write_panels
from pgm.plan.schedule import ALIGNED_FROM, CHOICE, RESULT, Descent, Schedule, aligned
from pgm.plan.tree import Tree

#: Offsets within a tensor are 32-bit.
MAX_TENSOR = (1 << 31) - 1
#: Offset 0 stays zero. Next is the scale of every leaf, which never changes, then the products'.
NEUTRAL_SCALE = 1

# The positions in (result, left, right) of each role's target, x and y.
_OPERANDS = np.array([[0, 1, 2], [1, 0, 2], [2, 0, 1], [0, 1, 2]])


@dataclass(frozen=True, eq=False)
class Program:
    """See `pgm.kernels.instructions` for the format.

    Attributes:
        size: The buffer's length.
        gather: For each place of the fixed region, its entry in the fixed operands laid end to end
            and followed by a single one.
        scales: Where the products' scales are.
        terms: Each instruction's number of multiplications.
        matrices: By instruction, those that BLAS should run.
    """

    code: IntArray
    pool: IntArray
    header: IntArray
    size: int
    gather: IntArray
    scales: slice
    terms: IntArray
    matrices: dict[int, matrices.MatrixProduct]

    @property
    def memory(self) -> int:
        scratch = max((product.scratch for product in self.matrices.values()), default=0)
        return 8 * (self.size + scratch) + self.pool.nbytes + self.code.nbytes

    def new_buffer(self) -> FloatArray:
        spare = np.zeros(self.size + 8)
        start = -spare.ctypes.data % 64 // 8
        return spare[start : start + self.size]

    def region(self, buffer: FloatArray, start: int, size: int) -> FloatArray:
        """The `size` entries at the offset that the header holds at `start`."""
        return buffer[self.header[start] : self.header[start] + size]

    def scatter(self, fixed: FloatArray, entries: int) -> FloatArray:
        """The inverse of `gather` along the last axis, with zero for what was dropped."""
        flat = np.zeros((*fixed.shape[:-1], entries + 1))
        flat[..., self.gather] = fixed
        return flat[..., :-1]


def buffer_entries(tree: Tree, descent: Descent, frugal: bool) -> int:
    """About how long a program's buffer would be, without planning its instructions."""
    offsets = dict.fromkeys(tree.leaves, 0)
    wanted = {tensor: 0 for tensor, leaf in tree.leaves.items() if leaf.wanted}
    start = sum(tree.entries[tensor] for tensor in chain(offsets, wanted)) + len(tree.products)
    return Schedule(
        tree, descent, tree.entries, offsets, {**wanted, tree.root: 0}, start, frugal
    ).size


def compile_program(
    tree: Tree,
    descent: Descent,
    memory: float,
    *,
    width: int = 1,
    frugal: bool = False,
) -> Program:
    """The program of a tree, for `width` rows at a time, using spare `memory` where it helps."""
    layout = Layout(tree, width, memory)
    stored, header = layout.stored.tolist(), np.zeros(op.WIDTH + 1, dtype=np.int64)
    scales = slice(NEUTRAL_SCALE + 1, NEUTRAL_SCALE + 1 + len(tree.products))
    fixed, gather = _place_fixed(layout)
    varying, varying_size = {}, 0
    for tensor, leaf in tree.leaves.items():
        if leaf.varying:
            varying[tensor], varying_size = varying_size, varying_size + stored[tensor]
    learns = any(tree.leaves[tensor].wanted for tensor in fixed)
    end = scales.stop
    for field, size in (
        (op.FIXED, len(gather)),
        (op.FIXED_ADJOINT, len(gather) * learns),
        (op.SEED, stored[tree.root] * (descent is Descent.ADJOINTS)),
        (op.VARYING_ADJOINT, varying_size),
        (op.VARYING, varying_size),
    ):
        header[field] = aligned(end)
        end = aligned(end) + size
    at = header.tolist()
    values = {tensor: at[op.FIXED] + offset for tensor, offset in fixed.items()}
    values |= {tensor: at[op.VARYING] + offset for tensor, offset in varying.items()}
    adjoints = {t: at[op.FIXED_ADJOINT] + o for t, o in fixed.items() if tree.leaves[t].wanted}
    adjoints |= {t: at[op.VARYING_ADJOINT] + o for t, o in varying.items() if tree.leaves[t].wanted}
    adjoints[tree.root] = at[op.SEED]
    schedule = Schedule(tree, descent, stored, values, adjoints, end, frugal)
    header[[op.FIXED_SIZE, op.ROOT_SIZE, op.WIDTH]] = len(gather), stored[tree.root], width
    header[[op.ROOT, op.FRAME_END]] = schedule.root, schedule.frame_end
    header[op.BACKWARD], header[op.LEARNS] = schedule.backward, learns
    steps = np.array(schedule.steps, dtype=np.int64)
    if descent is Descent.CHOICES:
        opening = (len(tree.products) - 1, CHOICE, 0, schedule.root, 0)
        steps = np.insert(steps, schedule.backward, opening, axis=0)
    code, tensors = _fill_fields(layout, steps, scales)
    pool = _write_pool(layout, steps, tensors, code, schedule.backward)
    if width > 1 and schedule.size <= MAX_TENSOR:
        panels = write_panels(layout, steps, tensors, code, len(pool))
        pool = np.append(pool, np.array(panels, dtype=np.int32))
    terms = layout.terms[steps[:, 0]] * (steps[:, 1] != CHOICE)
    blas = {}
    if width == 1 and descent is not Descent.CHOICES:
        large = (terms >= matrices.MIN_TERMS) & ~layout.sparse[steps[:, 0]]
        for number in np.flatnonzero(large).tolist():
            axes = [layout.axes[tensor] for tensor in tensors[number]]
            product = matrices.matrix_product(axes, steps[number, 2:].tolist(), tree.network.sizes)
            if product and 8 * (schedule.size + product.scratch) <= memory:
                blas[number] = product
    return Program(code, pool, header, schedule.size, gather, scales, terms, blas)


def _place_fixed(layout: Layout) -> tuple[dict[int, int], IntArray]:
    tree = layout.tree
    offsets, pieces, end, source = {}, [np.empty(0, dtype=np.int64)], 0, 0
    for tensor, leaf in tree.leaves.items():
        if leaf.varying:
            continue
        entries = tree.entries[tensor]
        if tensor < len(tree.network.operands):
            piece = layout.arranged(tensor, np.arange(source, source + entries))
            source += entries
        else:
            piece = np.full(entries, -1)
        if layout.packed[tensor]:
            piece = piece[layout.live_entries(tensor)]
        elif entries >= ALIGNED_FROM and end % 8:
            pieces.append(np.full(aligned(end) - end, -1))
            end = aligned(end)
        offsets[tensor], end = end, end + len(piece)
        pieces.append(piece)
    return offsets, np.concatenate(pieces)


def _fill_fields(layout: Layout, steps: IntArray, scales: slice) -> tuple[IntArray, IntArray]:
    """The fields that need no offsets, and each instruction's (target, x, y) tensors."""
    products, roles = steps[:, 0], steps[:, 1]
    tensors = np.take_along_axis(layout.products[products], _OPERANDS[roles], axis=1)
    targets = tensors[:, 0]
    code = np.zeros((len(steps), op.FIELDS), dtype=np.int64)
    code[:, [op.TARGET, op.X, op.Y]] = steps[:, 2:]
    code[:, op.SIZE] = layout.stored[targets]
    scale = np.full(len(layout.stored), NEUTRAL_SCALE)
    scale[layout.products[:, 0]] = np.arange(scales.start, scales.stop)
    scale[layout.tree.root] = 0
    code[:, op.SCALE] = np.where(roles == RESULT, scale[targets], -scale[targets])
    # A fixed table's adjoint collects over rows.
    adds = np.isin(targets, [t for t, leaf in layout.tree.leaves.items() if not leaf.varying])
    gaps = (layout.live_counts < layout.entries) & ~layout.packed
    code[:, op.ADD], code[:, op.CLEAR] = adds, layout.sparse[products] & gaps[targets] & ~adds
    return code, tensors


def _write_pool(
    layout: Layout, steps: IntArray, tensors: IntArray, code: IntArray, backward: int
) -> IntArray:
    choosing = steps[:, 1] == CHOICE
    sparse = layout.sparse[steps[:, 0]] & ~choosing
    dense = ~sparse & ~choosing
    terms, arity = layout.terms[steps[:, 0]], max(map(len, layout.axes))
    listed = np.where(sparse, terms, np.minimum(terms * layout.width, MAX_BLOCK_TERMS))
    choices = _write_choices(layout, tensors, code, np.flatnonzero(choosing).tolist(), backward)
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


def _write_choices(
    layout: Layout, tensors: IntArray, code: IntArray, numbers: list[int], backward: int
) -> list[int]:
    sizes, pool = layout.tree.network.sizes, list[int]()

    def strides(axes: tuple[int, ...]) -> dict[int, int]:
        found, stride = {}, 1
        for variable in reversed(axes):
            found[variable], stride = stride, stride * sizes[variable]
        return found

    for number, operands in zip(numbers, tensors[numbers].tolist(), strict=True):
        kept, left, right = (layout.axes[tensor] for tensor in operands)
        if number == backward:
            # The root's own variables are chosen first, as if it were multiplied by one.
            kept, left, right = (), kept, ()
        summed, x, y = [v for v in left if v not in kept], strides(left), strides(right)
        fields = [op.KIND, op.LOOPS, op.SUMMED, op.KEPT]
        code[number, fields] = op.CHOOSE, len(pool), len(summed), len(kept)
        for variable in (*summed, *kept):
            pool += (variable, sizes[variable], x.get(variable, 0), y.get(variable, 0))
    return pool
