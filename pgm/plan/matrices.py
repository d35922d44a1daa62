"""Products that reuse their entries enough to be worth reshaping for BLAS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgm.arrays import FloatArray

MIN_TERMS = 1 << 19
#: Terms for each entry that must be moved.
_MIN_REUSE = 12

Axes = tuple[int, ...]


@dataclass(frozen=True)
class _Stack:
    """A tensor seen as a stack of matrices."""

    shape: tuple[int, ...]
    order: Axes
    grouped: tuple[int, int, int]

    @classmethod
    def of(cls, axes: Axes, groups: Sequence[list[int]], sizes: Sequence[int]) -> "_Stack":
        batch, rows, columns = (math.prod(sizes[v] for v in group) for group in groups)
        order = tuple(axes.index(variable) for group in groups for variable in group)
        return cls(tuple(sizes[v] for v in axes), order, (batch, rows, columns))

    def view(self, buffer: FloatArray, offset: int) -> FloatArray:
        flat = buffer[offset : offset + math.prod(self.shape)]
        return flat.reshape(self.shape).transpose(self.order)


@dataclass(frozen=True)
class MatrixProduct:
    """`target = sum of x * y` as a batched matrix product."""

    target: _Stack
    x: _Stack
    y: _Stack
    offsets: tuple[int, ...]

    @property
    def scratch(self) -> int:
        """At most how many entries its temporary copies have."""
        return sum(math.prod(stack.shape) for stack in (self.target, self.x, self.y))

    def run(self, buffer: FloatArray) -> None:
        stacks = (self.target, self.x, self.y)
        target, x, y = (s.view(buffer, at) for s, at in zip(stacks, self.offsets, strict=True))
        x, y = x.reshape(self.x.grouped), y.reshape(self.y.grouped)
        with np.errstate(all="ignore"):
            if target.flags.c_contiguous:
                np.matmul(x, y, out=target.reshape(self.target.grouped))
            else:
                target[...] = np.matmul(x, y).reshape(target.shape)


def matrix_product(
    axes: Sequence[Axes], offsets: Sequence[int], sizes: Sequence[int]
) -> MatrixProduct | None:
    """The BLAS form of a product with these (target, x, y) axes and offsets, if it would gain."""
    target, x, y = (tuple(v for v in tensor if sizes[v] > 1) for tensor in axes)
    offsets = list(offsets)
    if target and target[-1] not in y:
        x, y, offsets[1], offsets[2] = y, x, offsets[2], offsets[1]
    batch = [v for v in target if v in x and v in y]
    rows, columns = [v for v in target if v not in y], [v for v in target if v not in x]
    summed = [v for v in x if v not in target]
    product = MatrixProduct(
        _Stack.of(target, (batch, rows, columns), sizes),
        _Stack.of(x, (batch, rows, summed), sizes),
        _Stack.of(y, (batch, summed, columns), sizes),
        tuple(offsets),
    )
    terms = math.prod(sizes[v] for v in {*x, *y})
    return product if terms >= _MIN_REUSE * product.scratch else None
