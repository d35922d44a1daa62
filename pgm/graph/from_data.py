"""A family whose blocks are read, wholly or in part, from inputs in each row."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from pgm.arrays import Array, FloatArray, split_by
from pgm.errors import DataError, ModelError
from pgm.graph.family import Family, Params, Signature
from pgm.graph.parameters import Block, Shape
from pgm.graph.variables import Input


class Read(NamedTuple):
    """A block, and the position of the input that holds it.

    With a `target`, that is only the part which multiplies the input at this position.
    """

    block: str
    source: int
    target: int | None = None


def offset_of(block: str) -> str:
    """Where an input holds several sets, the frozen block that says where each one starts."""
    return f"{block}_offset"


class FromData(Family):
    """`family`, with some blocks among its regressors. `conditional` and `potential` make it.

    What is read of a linear predictor is one more regressor, with a weight of one. Any other block
    goes to the family with an axis of rows or, failing that, one distinct row at a time.

    Args:
        regressors: How many of the inputs are the family's own. Those that are only read follow.

    Attributes:
        is_learned: By column of the family's own `x`, whether its weights are parameters.
    """

    def __init__(self, family: Family, regressors: int, reads: Sequence[Sequence[Any]]) -> None:
        super().__init__()
        self.family, self.regressors, self.reads = family, regressors, [Read(*r) for r in reads]
        self.directed, self.skips_gaps = family.directed, family.skips_gaps
        self._intercept, self._slopes = family.linear or ("", "")

    def settings(self) -> dict[str, Any]:
        reads = list(map(list, self.reads))
        return {"family": self.family, "regressors": self.regressors, "reads": reads}

    def family_name(self) -> str:
        return self.family.family_name()

    def _own(self, signature: Signature) -> Signature:
        return Signature(signature.children, signature.inputs[: self.regressors])

    def bound(self, signature: Signature, *, by_name: bool = True) -> Self:
        held, own = copy.copy(self), self._own(signature)
        held.family = self.family.bound(own, by_name=by_name)
        held._lay_out(signature, held.family.shapes(own))
        return held

    def _lay_out(self, signature: Signature, shapes: Mapping[str, Shape]) -> None:
        ends = np.cumsum([0, *(variable.width for variable in signature.inputs)]).tolist()
        self._whole, self._width, self._left = shapes, ends[self.regressors], dict(shapes)
        self._columns = [slice(*ends[at : at + 2]) for at in range(len(signature.inputs))]
        self.is_learned, self._shapes = np.ones(self._width, dtype=bool), {}
        for read in self.reads:
            source, owner = signature.inputs[read.source], signature.child.name
            if read.block not in shapes or (read.target is not None and read.block != self._slopes):
                raise ModelError(
                    f"{type(self.family).__name__} cannot read {read.block!r} of {owner!r} from "
                    f"{source.name!r}. Give an Input for a whole block among {list(shapes)}."
                )
            shape = shapes[read.block].shape
            if read.block == self._slopes:
                self.is_learned[self._targets(read)] = False
                self._left[read.block] = Shape((*shape[:-1], int(self.is_learned.sum())))
                shape = (*shape[:-1], len(self.is_learned[self._targets(read)]))
            else:
                del self._left[read.block]
            size, self._shapes[read] = math.prod(shape), shape
            if not isinstance(source, Input) or not size or (source.dim > 1 and source.dim % size):
                raise ModelError(
                    f"The block {read.block!r} of {owner!r} has shape {shape}, so it cannot be "
                    f"read from {source!r}. Use an Input with that many entries, or with one."
                    + " Weights need regressors: inputs=[...]."
                    * (not size)
                )
            if source.dim > size:
                self._left[offset_of(read.block)] = Shape((1,))
        self._linear = [read for read in self.reads if read.block in (self.family.linear or ())]
        self._others = [read for read in self.reads if read not in self._linear]

    def _targets(self, read: Read) -> slice:
        return slice(self._width) if read.target is None else self._columns[read.target]

    def size(self, read: Read) -> int:
        """The entries of one parameter set."""
        return math.prod(self._shapes[read])

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        return self._left

    def off_states(self, signature: Signature) -> list[int]:
        off, extra = self.family.off_states(self._own(signature)), len(self._columns)
        return [*off[: self.regressors], *[0] * (extra - self.regressors), *off[self.regressors :]]

    def has(self, ability: str) -> bool:
        is_gaussian = self.family.has("linear_gaussian")
        if ability == "linear_gaussian_rows":
            return is_gaussian
        if ability == "update":
            return is_gaussian and all(read.block == self._slopes for read in self.reads)
        return super().has(ability) and (ability == "gradient" or self.family.has(ability))

    def check(self, read: Read, name: str, cells: FloatArray, rows: Array) -> None:
        """Refuse, among some rows of an input, one that is outside its block's range."""
        constraint, shape = self._whole[read.block].constraint, self._shapes[read]
        if constraint in ("real", "log") or not len(rows):
            return
        sets = self._shaped(read, cells[rows].reshape(-1, min(cells.shape[1], self.size(read))))
        try:
            Block("", "", (len(sets),), shape, sets.shape, constraint).check(sets)
        except ModelError as error:
            fault, _, rest = str(error).partition(" for copy ")
            at, _, remedy = rest.partition(". ")
            row = rows[int(at) * len(rows) // len(sets)]
            raise DataError(
                f"Column {name!r}, row {row}, is read as {read.block!r} but{fault}. {remedy}"
            ) from None

    def _shaped(self, read: Read, cells: FloatArray) -> FloatArray:
        shape = self._shapes[read]
        if cells.shape[1] == self.size(read):
            return cells.reshape(len(cells), *shape)
        is_matrix = self._whole[read.block].constraint == "covariance"
        return np.multiply.outer(cells[:, 0], np.eye(shape[0]) if is_matrix else np.ones(shape))

    def _read(self, read: Read, params: Params, x: FloatArray) -> FloatArray:
        """(n, *shape). The offset may be one for all rows, or (n, 1)."""
        cells, size = x[:, self._columns[read.source]], self.size(read)
        if cells.shape[1] > size:
            first = params[offset_of(read.block)].astype(np.int64)
            if first.ndim == 1:
                cells = cells[:, first[0] : first[0] + size]
            else:
                cells = np.take_along_axis(cells, first + np.arange(size), axis=1)
        return self._shaped(read, cells)

    def loadings(self, position: int, inputs: Sequence[Array | None]) -> FloatArray | None:
        """The (any, entries) weights that the inputs' values give to one of them, if any do."""
        for read in self._linear:
            if read.block == self._slopes and read.target in (None, position):
                own = self._shaped(read, np.asarray(inputs[read.source])[:, : self.size(read)])
                own = own[..., self._columns[position]] if read.target is None else own
                return own.reshape(-1, own.shape[-1])
        return None

    def linear_gaussian_rows(
        self, params: Params, x: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """`linear_gaussian` with a set for each row. `params` has an axis of rows, or of one."""
        sets = {name: params[name] for name in self._whole if name in params}
        if not self.is_learned.all():
            sets[self._slopes] = np.empty((len(x), *self._whole[self._slopes].shape))
            sets[self._slopes][..., self.is_learned] = params[self._slopes]
        for read in self.reads:
            if read.block == self._slopes:
                sets[read.block][..., self._targets(read)] = self._read(read, params, x)
            else:
                sets[read.block] = self._read(read, params, x)
        return self.family.linear_gaussian(sets)

    def _shift(self, params: Params, x: FloatArray) -> FloatArray:
        """(n, outputs): what is read of the linear predictor."""
        total = np.zeros((len(x), *self._whole[self._intercept].shape))
        for read in self._linear:
            own = self._read(read, params, x)
            is_slope = read.block == self._slopes
            total += (
                np.einsum("n...w,nw->n...", own, x[:, self._targets(read)]) if is_slope else own
            )
        return total.reshape(len(x), math.prod(total.shape[1:]))

    def _parts(self, params: Params, x: FloatArray) -> Iterator[tuple[Any, Params, FloatArray]]:
        """Rows, with the parameters and regressors that the family takes for them."""
        own, design = {name: params[name] for name in self._whole if name in params}, x
        if self._linear:
            shift, shape = self._shift(params, x), self._whole[self._intercept].shape
            design = np.hstack([x[:, np.flatnonzero(self.is_learned)], shift])
            units = np.eye(shift.shape[1]).reshape(*shape, -1)
            own[self._slopes] = np.concatenate([own[self._slopes], units], axis=-1)
            own.setdefault(self._intercept, np.zeros(shape))
        else:
            design = x[:, : self._width]
        blocks = {read.block: self._read(read, params, x) for read in self._others}
        if blocks.keys() <= set(self.family.row_blocks):
            yield slice(None), own | blocks, design
            return
        cells = np.hstack([x[:, self._columns[read.source]] for read in self._others])
        for rows in split_by(np.unique(cells, axis=0, return_inverse=True)[1].ravel()):
            yield rows, own | {name: block[rows[0]] for name, block in blocks.items()}, design[rows]

    def _joined(self, count: int, parts: list[tuple[Any, Array]]) -> Array:
        if not parts:
            return np.empty(0)
        whole = np.empty((count, *parts[0][1].shape[1:]), parts[0][1].dtype)
        for rows, part in parts:
            whole[rows] = part
        return whole

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        parts = self._parts(params, x)
        return self._joined(len(x), [(r, self.family.log_prob(p, y[r], u)) for r, p, u in parts])

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        parts = self._parts(params, x)
        return self._joined(len(x), [(r, self.family.sample(p, u, rng)) for r, p, u in parts])

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        found = [(rows, self.family.moments(own, u)) for rows, own, u in self._parts(params, x)]
        mean, covariance = (self._joined(len(x), [(r, m[at]) for r, m in found]) for at in (0, 1))
        return mean, covariance

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        total = {name: np.zeros(value.shape) for name, value in params.items()}
        learned = [name for name in self._whole if name in total and total[name].size]
        for rows, own, design in self._parts(params, x) if learned else ():
            part = self.family.gradient(own, y[rows], design, weights[rows])
            for name in learned:
                cut: Any = (..., slice(self.is_learned.sum())) if name == self._slopes else ...
                total[name] += part[name][cut]
        return total

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        """A regression of what the weights that are read leave over."""
        design = x[:, np.flatnonzero(self.is_learned)]
        own = {name: params[name] for name in self._whole}
        return self.family.update(own, y - self._shift(params, x), design, weights)

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        own = zip(self._own(signature).inputs, self._columns, strict=False)
        inputs = tuple(variable for variable, at in own if self.is_learned[at].all())
        design = x[:, np.flatnonzero(self.is_learned)]
        if self.family.has("linear_gaussian"):
            for read in (read for read in self._linear if read.block == self._intercept):
                y = y - x[:, self._columns[read.source]][:, : y.shape[1]]
        found = self.family.init(Signature(signature.children, inputs), y, design, weights, rng)
        return {name: found.get(name, np.zeros(1)) for name in self._left}
