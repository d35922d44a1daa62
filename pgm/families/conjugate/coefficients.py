"""The Gaussian posterior of means and weights that have normal priors."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.special import ndtri

from pgm.arrays import FloatArray, IntArray
from pgm.errors import BudgetError, ModelError
from pgm.families.conjugate.entries import Entries, ratio
from pgm.families.gaussian.regression import mean_residual, roots
from pgm.graph.closed_form import Group, by_row, tie_numbers
from pgm.graph.conjugate import Conjugate, Expected, Found, State, setting_key
from pgm.graph.statistics import Moments, as_moments

_MAX_ENTRIES = 1 << 27
#: A pivot of the scaled precision below this is rounding error.
_SINGULAR = 3e-8


class _Cells(NamedTuple):
    """A factor's coefficients [mean, weights], in cells that its likelihood does not join.

    A cell is a parameter set or, if the noise is diagonal, one entry of the child in a set.

    Attributes:
        columns: Those of [1, x] that have an unknown.
        unknowns: (cells, entries of the child in each, columns), or -1.
    """

    columns: IntArray
    unknowns: IntArray


def _products(moments: Moments, width: int) -> FloatArray:
    """(sets, 1 + width, 1 + width) the sums of products of [1, x]."""
    centre = np.insert(moments.mean[:, :width], 0, 1.0, axis=1)
    products = moments.weight[:, None, None] * centre[:, :, None] * centre[:, None]
    products[:, 1:, 1:] += moments.scatter[:, :width, :width]
    return products


class NormalCoefficients(Conjugate):
    """Unknowns that some cell joins are one *cluster*, with a full covariance.

    The state holds the means, and a triangular root of each cluster's covariance.
    """

    def __init__(self, group: Group, keys: list[str]) -> None:
        super().__init__(group, *keys)
        self._entries = {key: Entries(group.graph.blocks[key]) for key in keys}
        self._unknowns, self._count = dict[str, IntArray](), 0
        for key, entries in self._entries.items():
            ties = tie_numbers(group.graph.blocks[key])
            distinct, numbers = np.unique(ties[entries.free], return_inverse=True)
            self._unknowns[key] = np.full(ties.shape, -1)
            self._unknowns[key][entries.free] = self._count + numbers
            self._count += len(distinct)
        found = {number: self._cells_of(number) for number in group.factors}
        self._cells = {number: own for number, own in found.items() if len(own.columns)}
        self._cluster()
        self._root = self.declare("root", self._shape, "real")

    def _cells_of(self, number: int) -> _Cells:
        factor, blocks = self.group.graph.factors[number], self.group.graph.blocks
        unknowns = np.full((factor.set_count, factor.signature.dim, 1 + factor.signature.width), -1)
        for name, part in (("mean", unknowns[..., 0]), ("weights", unknowns[..., 1:])):
            if (key := self.group.key(number, name)) in self._unknowns:
                part[...] = by_row(blocks[key], self._unknowns[key])[self.group.rows(number, name)]
        columns = np.flatnonzero((unknowns >= 0).any(axis=(0, 1)))
        if blocks[self.group.key(number, "covariance")].constraint != "covariance":
            unknowns = unknowns.reshape(-1, 1, unknowns.shape[-1])
        return _Cells(columns, unknowns[..., columns])

    def _cluster(self) -> None:
        """Give each unknown its cluster and its slot there. Index -1 is a spare slot."""
        pairs = []
        for cells in self._cells.values():
            own = cells.unknowns.reshape(len(cells.unknowns), -1)
            pairs.append([own[own >= 0], np.broadcast_to(own.max(1)[:, None], own.shape)[own >= 0]])
        ends = np.hstack(pairs)
        links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (self._count, self._count))
        clusters = csgraph.connected_components(links, directed=False)[1].astype(np.int64)
        sizes, slots = np.bincount(clusters), np.empty(self._count, dtype=np.int64)
        slots[np.argsort(clusters, kind="stable")] = np.arange(self._count)
        slots -= (np.cumsum(sizes) - sizes)[clusters]
        size = int(sizes.max())
        if len(sizes) * size**2 > _MAX_ENTRIES:
            raise BudgetError(
                f"The posterior of {self.keys[0]!r} joins {size:,} coefficients, too many for one "
                "covariance. Use diagonal noise or pgm.NormalInverseWishart, or drop the prior."
            )
        self._shape, self._at = (len(sizes), size, size), (clusters, slots)
        self._clusters, self._slots = np.append(clusters, 0), np.append(slots, size)
        self._unused = np.arange(size) >= sizes[:, None]

    def _places(self, cells: _Cells) -> tuple[IntArray, IntArray, IntArray]:
        """Where each cell's square is among the clusters' squares."""
        own = cells.unknowns.reshape(len(cells.unknowns), -1)
        slots = self._slots[own]
        return self._clusters[own.max(axis=1)][:, None, None], slots[:, :, None], slots[:, None]

    def _gathered(self, state: State, name: str | None = None) -> FloatArray:
        """By unknown, its mean or a setting of its prior."""
        vector = np.empty(self._count)
        for key, entries in self._entries.items():
            own = entries.tied(self.setting(state, name, key) if name else state[key])
            vector[self._unknowns[key][entries.own]] = own[entries.own]
        return vector

    def _spread(self, vector: FloatArray, key: str) -> FloatArray:
        """From (..., unknowns) to a block's shape, with zero in its frozen entries."""
        return np.where(self._entries[key].free, vector[..., self._unknowns[key]], 0.0)

    def _variances(self, state: State) -> FloatArray:
        return np.asarray((state[self._root] ** 2).sum(axis=2)[self._at])

    def _precisions(self, state: State, number: int) -> FloatArray:
        """By cell, that of the noise."""
        noise, unknowns = self.sets(state, number)["covariance"], self._cells[number].unknowns
        if noise.ndim == 2:
            dim = self.group.graph.factors[number].signature.dim
            noise = np.broadcast_to(noise, (len(noise), dim)).reshape(-1, 1, 1)
        inverse = roots(noise)[1]
        if (~inverse.any(axis=1) & (unknowns >= 0).any(axis=2)).any():
            raise ModelError(
                f"{self.group.graph.factors[number].name} has no noise where its coefficients have "
                "a prior. Give it some variance there, or freeze those coefficients."
            )
        return np.asarray(inverse.mT @ inverse)

    def sharp(self, values: State) -> State:
        return {self._root: np.zeros(self._shape)}

    def updated(self, state: State, found: Found) -> State:
        count, size, _ = self._shape
        curvature, slope = np.zeros((count, size + 1, size + 1)), np.zeros((count, size + 1))
        for number in filter(found.__contains__, self._cells):
            factor, cells = self.group.graph.factors[number], self._cells[number]
            own, width = as_moments(factor, found[number]), factor.signature.width
            sets, precision = self.sets(state, number), self._precisions(state, number)
            products = _products(own, width)
            pull = mean_residual(own, sets["mean"], sets["weights"])[..., None] * products[:, :1]
            pull[..., 1:] += own.scatter[:, width:, :width]
            pull[..., 1:] -= sets["weights"] @ own.scatter[:, :width, :width]
            pull = precision @ pull[..., cells.columns].reshape(cells.unknowns.shape)
            products = products[:, cells.columns[:, None], cells.columns]
            products = products.repeat(len(precision) // len(products), axis=0)
            square = precision[:, :, None, :, None] * products[:, None, :, None, :]
            at = self._places(cells)
            np.add.at(curvature, at, square.reshape(len(square), pull[0].size, -1))
            np.add.at(slope, (at[0][:, 0], at[2][:, 0]), pull.reshape(len(pull), -1))
        mean, prior = self._gathered(state), 1 / self._gathered(state, "variance")
        curvature, slope, diagonal = curvature[:, :-1, :-1], slope[:, :-1], np.arange(size)
        curvature[(*self._at, self._at[1])] += prior
        curvature[:, diagonal, diagonal] += self._unused
        slope[self._at] += prior * (self._gathered(state, "mean") - mean)
        root = self._inverse_root(curvature)
        mean += (root @ (root.mT @ slope[..., None]))[..., 0][self._at]
        new = {key: own.filled(self._spread(mean, key)) for key, own in self._entries.items()}
        return {**new, self._root: root}

    def _inverse_root(self, curvature: FloatArray) -> FloatArray:
        scale = np.sqrt(np.diagonal(curvature, axis1=1, axis2=2))[..., None].clip(1e-150)
        unit = curvature / scale / scale.mT
        try:
            lower = np.linalg.cholesky(unit)
            if np.diagonal(lower, axis1=1, axis2=2).min() > _SINGULAR:
                return np.asarray(np.triu(np.linalg.inv(lower).mT) / scale)
        except np.linalg.LinAlgError:
            pass
        values, vectors = np.linalg.eigh(unit)
        worst = int(values[:, 0].argmin())
        place = np.abs(vectors[worst, :, 0]).argmax()
        unknown = np.argmax((self._at[0] == worst) & (self._at[1] == place))
        key = next(key for key, own in self._unknowns.items() if (own == unknown).any())
        entry = np.argwhere(self._unknowns[key] == unknown)[0].tolist()
        raise ModelError(
            f"The posterior of {key!r} is improper: neither the data nor the prior determine its "
            f"entry {entry}. Give the prior a finite, smaller variance, or centre the regressors."
        )

    def learned(self, state: State) -> State:
        new = dict[str, FloatArray]()
        for key, entries in self._entries.items():
            if (name := setting_key(key, "mean")) in state:
                weights = entries.own / self.setting(state, "variance", key)
                new[name] = ratio(weights * state[key], weights, state[name])
            if (name := setting_key(key, "variance")) in state:
                squares = (state[key] - self.setting({**state, **new}, "mean", key)) ** 2
                squares += self._spread(self._variances(state), key)
                new[name] = ratio(entries.own * squares, entries.own, state[name])
        return new

    def _covariances(self, state: State) -> Iterator[tuple[int, _Cells, FloatArray]]:
        """By factor, each cell's (entries, columns, entries, columns) covariance."""
        whole = np.pad(state[self._root] @ state[self._root].mT, ((0, 0), (0, 1), (0, 1)))
        for number, cells in self._cells.items():
            shape = cells.unknowns.shape
            yield number, cells, whole[self._places(cells)].reshape(*shape, *shape[1:])

    def widened(self, state: State, found: Found) -> Found:
        wider = dict(found)
        for number, cells, covariance in self._covariances(state):
            if number in found:
                factor = self.group.graph.factors[number]
                own, width = as_moments(factor, found[number]), factor.signature.width
                products = _products(own, width)[:, cells.columns[:, None], cells.columns]
                products = products.repeat(len(covariance) // len(products), axis=0)
                extra, scatter = (
                    np.einsum("caibj,cij->cab", covariance, products),
                    own.scatter.copy(),
                )
                if len(extra) > len(scatter):
                    extra = extra.reshape(len(scatter), -1, 1) * np.eye(factor.signature.dim)
                scatter[:, width:, width:] += extra
                wider[number] = Moments(own.weight, own.mean, scatter)
        return wider

    def expected(self, state: State) -> Mapping[int, Expected]:
        found = {}
        for number, cells, covariance in self._covariances(state):
            factor, used = self.group.graph.factors[number], len(cells.columns)
            square = np.einsum("caibj,cab->cij", covariance, self._precisions(state, number))
            square = square.reshape(factor.set_count, -1, used, used).sum(axis=1)
            if not cells.columns.any():
                found[number] = Expected(offset=-square[:, 0, 0] / 2)
                continue
            spread: Any = np.zeros((factor.set_count, *[1 + factor.signature.width] * 2))
            spread[:, :used, cells.columns] = roots(square)[0]
            found[number] = Expected(spread=spread)
        return found

    def divergence(self, state: State) -> float:
        """A flat prior has density one."""
        variance = self._gathered(state, "variance")
        squares = (self._gathered(state) - self._gathered(state, "mean")) ** 2
        cost = (squares + self._variances(state)) / variance + np.log(2 * np.pi * variance)
        pivots = np.abs(np.diagonal(state[self._root], axis1=1, axis2=2)[self._at])
        entropy = np.log(pivots).sum() + self._count / 2 * np.log(2 * np.pi * np.e)
        return float(cost.sum(where=np.isfinite(variance)) / 2 - entropy)

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        return state[key], self._spread(self._variances(state), key)

    def quantile(self, state: State, key: str, share: float) -> FloatArray:
        return np.asarray(state[key] + ndtri(share) * np.sqrt(self.moments(state, key)[1]))

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        noise = (state[self._root] @ rng.standard_normal((*self._shape[:2], count)))[self._at].T
        return {key: state[key] + self._spread(noise, key) for key in self.keys}

    def parameters(self, state: State, key: str) -> State:
        return dict(zip(("mean", "variance"), self.moments(state, key), strict=True))
