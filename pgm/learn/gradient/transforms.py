"""Unconstrained coordinates for the free entries of one block, by its kind of constraint."""

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.errors import UnsupportedError
from pgm.graph.closed_form import free_entries, tie_numbers
from pgm.graph.parameters import Block

#: Keeps exponentials, and their squares, within the range of a float.
_MAX_LOG = 300.0


class Transform:
    """Gives each entry of a block a coordinate.

    `slots` is that coordinate's number for each entry of the flattened block. Tied entries share
    one, and it is -1 where an entry stays at its value in `start`.
    """

    logarithmic = True

    def __init__(self, start: FloatArray, free: BoolArray, groups: IntArray) -> None:
        self.start = start
        self._free = np.flatnonzero(free)
        ties = groups.ravel()[self._free]
        if (ties[1:] > ties[:-1]).all():
            first = self._slots = np.arange(len(ties))
        else:
            _, first, self._slots = np.unique(ties, return_index=True, return_inverse=True)
        self.size = len(first)
        #: For each coordinate, the flat position of the first entry that has it.
        self.entries: IntArray = self._free[first]
        self.slots = np.full(start.size, -1)
        self.slots[self._free] = self._slots
        #: Which coordinates are logarithms, and so have no units.
        self.is_log: BoolArray = np.full(self.size, self.logarithmic)
        self._is_plain = self.size == start.size and bool((first[1:] > first[:-1]).all())

    def pack(self, value: FloatArray) -> FloatArray:
        raise NotImplementedError

    def unpack(self, vector: FloatArray) -> FloatArray:
        raise NotImplementedError

    def pull_back(self, value: FloatArray, gradient: FloatArray) -> FloatArray:
        """The derivative by each coordinate, from the derivative by each entry."""
        raise NotImplementedError

    def log_volume(self, value: FloatArray) -> tuple[float, FloatArray]:
        """The log of the volume of entries for each unit volume of coordinates; its gradient."""
        return 0.0, np.zeros(self.size)

    def spread(self, vector: FloatArray, elsewhere: FloatArray | float = 0.0) -> FloatArray:
        """A block with each entry's coordinate."""
        if self._is_plain:
            return vector.reshape(self.start.shape)
        block = np.full(self.start.shape, elsewhere)
        block.reshape(-1)[self._free] = vector[self._slots]
        return block

    def gather(self, block: FloatArray) -> FloatArray:
        """Each coordinate's sum over its entries."""
        if self._is_plain:
            return block.ravel()
        return np.asarray(np.bincount(self._slots, block.ravel()[self._free], self.size), float)


class ElementwiseTransform(Transform):
    """Each entry is a function of its own coordinate: here, the identity."""

    logarithmic = False

    def pack(self, value: FloatArray) -> FloatArray:
        return value.ravel()[self.entries]

    def unpack(self, vector: FloatArray) -> FloatArray:
        return self.spread(vector, self.start)

    def slope(self, value: FloatArray) -> FloatArray | float:
        """Each entry's derivative by its coordinate."""
        return 1.0

    def bend(self, value: FloatArray) -> FloatArray | float:
        """Each entry's second derivative by its coordinate."""
        return 0.0

    def pull_back(self, value: FloatArray, gradient: FloatArray) -> FloatArray:
        is_identity = type(self) is ElementwiseTransform
        return self.gather(gradient if is_identity else gradient * self.slope(value))


class LogTransform(ElementwiseTransform):
    """Positive entries, by their logs."""

    logarithmic = True

    def pack(self, value: FloatArray) -> FloatArray:
        return np.log(super().pack(value))

    def unpack(self, vector: FloatArray) -> FloatArray:
        return super().unpack(np.exp(vector.clip(-2 * _MAX_LOG, _MAX_LOG)))

    def slope(self, value: FloatArray) -> FloatArray:
        return value

    def bend(self, value: FloatArray) -> FloatArray:
        return value

    def log_volume(self, value: FloatArray) -> tuple[float, FloatArray]:
        return float(self.pack(value).sum()), np.ones(self.size)


class RootTransform(ElementwiseTransform):
    """Variances, by the roots of their excess over a floor, at which a maximum is then regular."""

    def __init__(
        self, start: FloatArray, free: BoolArray, groups: IntArray, floors: FloatArray
    ) -> None:
        super().__init__(start, free, groups)
        self._floors = np.minimum(floors, (1 - 1e-6) * start).ravel()[self.entries]

    def pack(self, value: FloatArray) -> FloatArray:
        return np.asarray(np.sqrt((super().pack(value) - self._floors).clip(0)))

    def unpack(self, vector: FloatArray) -> FloatArray:
        return super().unpack(self._floors + vector**2)

    def slope(self, value: FloatArray) -> FloatArray:
        return self.spread(2 * self.pack(value))


class LogitTransform(ElementwiseTransform):
    """Probabilities, by their log odds."""

    logarithmic = True

    def pack(self, value: FloatArray) -> FloatArray:
        chosen = super().pack(value)
        return np.log(chosen) - np.log1p(-chosen)

    def unpack(self, vector: FloatArray) -> FloatArray:
        # Past 36 the probability would round to 1, which has no coordinate.
        return super().unpack(1 / (1 + np.exp(-vector.clip(-2 * _MAX_LOG, 36.0))))

    def slope(self, value: FloatArray) -> FloatArray:
        return value * (1 - value)

    def bend(self, value: FloatArray) -> FloatArray:
        return value * (1 - value) * (1 - 2 * value)

    def log_volume(self, value: FloatArray) -> tuple[float, FloatArray]:
        chosen = value.ravel()[self.entries]
        return float(np.log(self.slope(chosen)).sum()), 1 - 2 * chosen


class SimplexTransform(Transform):
    """Rows that sum to one, by log ratios.

    A row's free mass is shared out in two steps: first among the entries that are tied to other
    rows and one remainder, then the remainder among the row's own entries. That keeps ties exact.
    """

    def __init__(self, block: Block, start: FloatArray, free: BoolArray, groups: IntArray) -> None:
        self._groups, self._is_tied = groups, block.index is not None
        self._common = np.zeros(free.shape, dtype=bool)
        if self._is_tied:
            rows = np.arange(start.size).reshape(start.shape) // start.shape[-1]
            pairs = np.unique(np.stack([groups[free], rows[free]]), axis=1)[0]
            self._common = free & np.isin(groups, pairs[1:][np.diff(pairs) == 0])
        self._own = free & ~self._common
        self._is_whole = bool(self._own.all())
        self._has_own = self._own.any(axis=-1, keepdims=True)
        self._mass = 1 - np.where(free, 0, start).sum(axis=-1, keepdims=True)
        # The last candidate of each row is its reference, whose log ratio is zero.
        candidates = np.where(self._has_own, self._own, free)
        self._reference = np.where(candidates, groups, -1).argmax(axis=-1, keepdims=True)
        fixed = np.take_along_axis(groups, self._reference, -1)[free.any(axis=-1, keepdims=True)]
        super().__init__(start, free & ~np.isin(groups, fixed), groups)
        if self._common.any():
            probe = self.unpack(np.sin(np.arange(1.0, self.size + 1)))
            _, first, group = np.unique(groups[free], return_index=True, return_inverse=True)
            if not np.allclose(probe[free], probe[free][first][group], rtol=1e-9, atol=0):
                raise UnsupportedError(
                    f"{block.owner} ties rows in a way that gradient learning cannot keep. Rows "
                    "that share a tied entry must share all that they tie to other rows."
                )

    def pack(self, value: FloatArray) -> FloatArray:
        reference = np.take_along_axis(value, self._reference, -1)
        remainder = np.where(self._own, value, 0).sum(axis=-1, keepdims=True)
        base = np.where(self._common & self._has_own, remainder, reference)
        return np.log(value.ravel()[self.entries]) - np.log(base.ravel()[self.entries])

    def unpack(self, vector: FloatArray) -> FloatArray:
        odds = np.exp(self.spread(vector.clip(-_MAX_LOG, _MAX_LOG)))
        if self._is_whole:
            return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
        common, own = odds * self._common, odds * self._own
        total = common.sum(axis=-1, keepdims=True) + self._has_own
        shares = common + own / (own.sum(axis=-1, keepdims=True) + ~self._has_own)
        moved = self._mass * shares / np.where(total > 0, total, 1.0)
        return np.where(self._common | self._own, moved, self.start)

    def pull_back(self, value: FloatArray, gradient: FloatArray) -> FloatArray:
        if self._is_whole:
            flow, share = value * gradient, value / value.sum(axis=-1, keepdims=True)
            return self.gather(flow - share * flow.sum(axis=-1, keepdims=True))

        def centred(among: BoolArray) -> FloatArray:
            mass = np.where(among, value, 0.0)
            flow = mass * np.where(among, gradient, 0.0)
            total = mass.sum(axis=-1, keepdims=True)
            share = mass / np.where(total > 0, total, 1.0)
            return np.asarray(flow - share * flow.sum(axis=-1, keepdims=True))

        return self.gather(
            np.where(self._own, centred(self._own), centred(self._common | self._own))
        )

    def log_volume(self, value: FloatArray) -> tuple[float, FloatArray]:
        # Tied entries count once. With ties the volume is right up to a constant.
        free = self._common | self._own
        copies = np.bincount(self._groups.ravel())[self._groups]
        powers, safe = free / copies, np.where(free, value, 1.0)
        # The remainder is one more entry, however many rows have it.
        remainder = np.where(self._own, value, 0).sum(axis=-1, keepdims=True) + ~self._has_own
        in_row = (
            (self._groups[..., None] == self._groups[..., None, :]).sum(-1) if self._is_tied else 1
        )
        spare = np.where(self._common, 1 - in_row / copies, 0).max(axis=-1, keepdims=True)
        mass = np.where(free.any(axis=-1, keepdims=True), self._mass, 1.0)
        total = (powers * np.log(safe)).sum() - (spare * np.log(remainder) + np.log(mass)).sum()
        return float(total), self.pull_back(value, powers / safe - self._own * spare / remainder)


class CholeskyTransform(Transform):
    """Whole covariance matrices, by their Cholesky factors with the log of the diagonal."""

    def __init__(self, start: FloatArray, free: BoolArray, groups: IntArray) -> None:
        size = start.shape[-1]
        super().__init__(start, free & np.tri(size, dtype=bool), groups)
        self._moves = free.any(axis=(-2, -1), keepdims=True)
        self._eye = np.eye(size, dtype=bool)
        self.is_log = np.broadcast_to(self._eye, start.shape).ravel()[self.entries]

    def _root(self, value: FloatArray) -> FloatArray:
        value = np.where(self._moves, value, self._eye)
        try:
            return np.asarray(np.linalg.cholesky(value), float)
        except np.linalg.LinAlgError:
            # Rounding can leave a nearly singular product of roots indefinite.
            return np.asarray(np.linalg.cholesky(value * (1 + 1e-13 * self._eye)), float)

    def pack(self, value: FloatArray) -> FloatArray:
        vector = self._root(value).ravel()[self.entries]
        return np.asarray(np.log(vector, out=vector, where=self.is_log))

    def unpack(self, vector: FloatArray) -> FloatArray:
        grown = np.exp(vector.clip(-_MAX_LOG, _MAX_LOG))
        root = self.spread(np.where(self.is_log, grown, vector))
        return np.where(self._moves, root @ root.mT, self.start)

    def pull_back(self, value: FloatArray, gradient: FloatArray) -> FloatArray:
        # Rounding can leave a nearly singular product of roots indefinite.
        root = self._root(value * (1 + 1e-13 * self._eye))
        return self.gather((gradient + gradient.mT) @ root * np.where(self._eye, root, 1.0))

    def log_volume(self, value: FloatArray) -> tuple[float, FloatArray]:
        size = value.shape[-1]
        powers = self.is_log * (size + 1 - self.entries % size)
        constant = np.log(2) * self.is_log.sum()
        return float(powers @ self.pack(value) + constant), powers.astype(np.float64)


def transform(block: Block, value: FloatArray, least: float = 0.0) -> Transform:
    """Coordinates around `value`. An entry on the edge of its range has none, and stays there."""
    is_tied = block.index is not None or block.constraint == "covariance"
    groups = tie_numbers(block) if is_tied else np.arange(value.size).reshape(value.shape)
    free = free_entries(block)
    match block.constraint:
        case "nonnegative":
            return LogTransform(value, free & (value > 0), groups)
        case "probability":
            return LogitTransform(value, free & (value > least) & (value < 1 - least), groups)
        case "simplex":
            return SimplexTransform(block, value, free & (value > least), groups)
        case "covariance":
            return _covariance_transform(value, free, groups, block.index is not None)
        case _:
            return ElementwiseTransform(value, free & np.isfinite(value), groups)


def _covariance_transform(
    value: FloatArray, free: BoolArray, groups: IntArray, tied: bool
) -> Transform:
    """A matrix with a pattern has no Cholesky coordinates; its entries then move directly."""
    whole = free.all(axis=(-2, -1))
    if not tied and np.array_equal(whole, free.any(axis=(-2, -1))):
        try:
            np.linalg.cholesky(value[whole])
        except np.linalg.LinAlgError:
            pass
        else:
            return CholeskyTransform(value, free, groups)
    varies = np.diagonal(value, axis1=-2, axis2=-1) > 0
    free = free & varies[..., :, None] & varies[..., None, :]
    return ElementwiseTransform(value, free, groups)
