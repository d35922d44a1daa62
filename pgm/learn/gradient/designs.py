"""Linear predictors whose regressors are far from zero or nearly collinear, such as dates.

A search along the parameters' own axes stalls on them. Roots of the design matrices give better
axes, and unlike their squares keep a column's variation where that is a billionth of its size.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray, is_sparse
from pgm.data.encoded import Data
from pgm.graph.factors import Factor
from pgm.graph.family import Params
from pgm.graph.graph import Graph
from pgm.graph.model import one_set
from pgm.graph.statistics import Batch
from pgm.graph.variables import Discrete
from pgm.learn.gradient.packing import Packing

#: The work grows as the cube of the number of parameters.
MAX_PARAMETERS = 2000
#: Along the parameters' own axes, gradients alone cope with a condition number up to this.
EASY_CONDITION = 20.0
#: Columns of length one that come this near to collinear are so but for rounding.
_COLLINEAR = 1e-13
_ROWS_PER_COLUMN = 50


class Design(NamedTuple):
    """Some rows of one parameter set.

    Attributes:
        names: The blocks that multiply the columns: the bias, if it has one, and the weights.
            There are none if its family does not say how it uses them.
        root: (at most columns, columns), with the same products as the weighted columns.
    """

    factor: int
    set: int
    names: list[str]
    root: FloatArray
    weight: float

    @property
    def has_odd_units(self) -> bool:
        """Whether a column is far from the size of one, so that its slope is lost or swamps all."""
        sizes = np.linalg.norm(self.root, axis=0)
        return bool((np.abs(np.log10(sizes[sizes > 0] / np.sqrt(self.weight))) > 2).any())

    @property
    def is_easy(self) -> bool:
        """Whether gradients alone cope with it, along the parameters' own axes."""
        return self.condition <= EASY_CONDITION and not self.has_odd_units

    @property
    def condition(self) -> float:
        """That of its columns in any units, apart from those that are exactly collinear."""
        values = np.linalg.svd(self.root / _lengths(self.root), compute_uv=False)
        return float(1 / values.min(where=values > _COLLINEAR, initial=1.0))

    def coefficients(self, blocks: Mapping[str, Array]) -> Array:
        """A set's blocks as (entries of the predictor, columns)."""
        entries = blocks[self.names[-1]].size // blocks[self.names[-1]].shape[-1]
        return np.hstack([blocks[name].reshape(entries, -1) for name in self.names])

    def slots(self, packing: Packing) -> IntArray:
        """The coordinate of each of the `coefficients`, or -1."""
        places = {name: packing.layout.places(self.factor, name)[self.set] for name in self.names}
        return np.asarray(packing.slots[self.coefficients(places)])


def offsets(graph: Graph, factors: Iterable[int], data: Data) -> dict[str, float]:
    """By column, how many times its range each varying regressor of some factors lies from zero."""
    regressors = {v for factor in factors for v in graph.scopes[factor][:, :-1].ravel().tolist()}
    found: dict[str, float] = {}
    for number in sorted(regressors & data.values.keys()):
        spec, values = graph.variables[number], data.values[number]
        if not isinstance(spec, Discrete) and not is_sparse(values):
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            for at in np.flatnonzero(high > low).tolist():
                found[spec.column_names[at]] = float(abs(low[at]) / (high[at] - low[at]))
    return found


def has_design(factor: Factor) -> bool:
    """Whether it has a regressor that is more than an indicator."""
    return not all(isinstance(own, Discrete) for own in factor.signature.inputs)


def design(
    factor: Factor, number: int, params: Params, batch: Batch, sampled: bool = False
) -> Design | None:
    """That of a factor which `has_design`, unless the columns are sparse or have no weights."""
    bias, weights = getattr(factor.family, "family", factor.family).linear or ("", "")
    if is_sparse(batch.x) or (weights and not np.size(params.get(weights, ()))):
        return None
    # A network has a `center` and a `scale` of its own, and too many parameters for differences.
    if not weights and factor.family.has("fisher"):
        return None
    names = [name for name in (bias, weights) if name in params]
    stride = max(len(batch.x) // (_ROWS_PER_COLUMN * (1 + batch.x.shape[1])), 1) if sampled else 1
    x = batch.x[::stride]
    if (is_learned := getattr(factor.family, "is_learned", None)) is not None:
        x = x[:, np.flatnonzero(is_learned)]
    columns = np.hstack([np.ones((len(x), int(bias in params or not names))), x])
    shares = np.abs(batch.weights[::stride])
    root = _root(columns * np.sqrt(shares)[:, None])
    return Design(number, batch.set, names, root, shares.sum()) if np.isfinite(root).all() else None


def joint_root(size: int, parts: Iterable[tuple[FloatArray, IntArray]]) -> FloatArray:
    """One root over `size` coordinates, from roots and their columns' coordinates, or -1."""
    placed, rows = [np.zeros((1, size))], 0
    for root, slots in parts:
        placed.append(own := np.zeros((len(root), size)))
        np.add.at(own.T, slots[slots >= 0], root.T[slots >= 0])
        if (rows := rows + len(root)) > 2 * size + 100:
            placed, rows = [_root(np.vstack(placed))], 0
    return np.vstack(placed)


def even_axes(root: FloatArray) -> FloatArray:
    """Axes, as columns, along which a tall `root` changes by one. Where it is flat, short ones."""
    lengths = _lengths(root)
    _, values, turn = np.linalg.svd(root / lengths, full_matrices=False)
    axes = (turn.T / np.where(values > _COLLINEAR, values, 1.0)) @ turn
    return np.asarray(axes / lengths[:, None])


def nearest(packing: Packing, wanted: Iterable[tuple[Design, Params]]) -> FloatArray:
    """The vector whose predictors come nearest, in each design's rows, to those of its blocks."""
    parts = []
    for own, blocks in wanted:
        now = one_set(packing.model.sets(own.factor), own.set)
        changes = own.coefficients(blocks) - own.coefficients(now)
        for slots, change in zip(own.slots(packing), changes, strict=True):
            parts.append((np.c_[own.root, own.root @ change], np.append(slots, packing.size)))
    root = joint_root(packing.size + 1, parts)
    lengths = _lengths(root[:, :-1])
    step = np.linalg.lstsq(root[:, :-1] / lengths, root[:, -1], _COLLINEAR)[0] / lengths
    return np.asarray(packing.pack(packing.model) + step)


def _root(columns: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.qr(columns, "r"))


def _lengths(root: FloatArray) -> FloatArray:
    lengths = np.linalg.norm(root, axis=0)
    return np.where(lengths > 0, lengths, 1.0)
