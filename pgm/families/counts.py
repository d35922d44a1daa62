"""Bernoulli and Poisson conditionals, whose entries are independent given the switches."""

from collections.abc import Mapping
from typing import ClassVar, cast

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray, safe_log
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.families.on_states import On, OnOff
from pgm.families.priors import Beta, Gamma, StandardPrior
from pgm.graph.closed_form import Group, Maximizer, by_row, tie_numbers, tied_sums
from pgm.graph.conjugate import Conjugate
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.model import Model
from pgm.graph.parameters import Shape
from pgm.graph.scope import Scope
from pgm.graph.statistics import Batch, Counts, Rows, Statistics
from pgm.graph.variables import Count, Discrete


def _filled(y: Array) -> tuple[FloatArray, FloatArray]:
    """`y` as (n, dim) with zero in its gaps, and 1 where it has none."""
    values = np.asarray(y[:, None] if y.ndim == 1 else y, dtype=np.float64)
    if not (gaps := np.isnan(values)).any():
        return values, np.ones(values.shape)
    return np.where(gaps, 0.0, values), 1.0 - gaps


def _weighted(values: FloatArray, numbers: IntArray, weights: FloatArray) -> FloatArray:
    """(m, n) sums over entries of (sets, dim) `values` times (n, dim) `weights`."""
    if numbers.shape[1] == 1:
        return np.asarray(np.dot(values[numbers[:, 0]], weights.T))
    return np.asarray(np.einsum("mnd,nd->mn", values[numbers], weights))


def _log_powers(bases: FloatArray, numbers: IntArray, exponents: FloatArray) -> FloatArray:
    """(m, n) log prod(base ** exponents), where 0 ** 0 is 1."""
    if bases.all():
        return _weighted(np.log(bases), numbers, exponents)
    total = _weighted(np.log(np.where(bases > 0, bases, 1.0)), numbers, exponents)
    total[_weighted(1.0 * (bases == 0), numbers, exponents) > 0] = -np.inf
    return total


def _log_factorials(counts: FloatArray) -> FloatArray:
    from scipy.special import gammaln

    # Many small whole numbers are looked up, which is several times faster.
    top = counts.max(initial=0)
    if (
        0 <= counts.min(initial=0) <= top < counts.size / 4 - 64
        and (counts == np.rint(counts)).all()
    ):
        return np.asarray(gammaln(np.arange(1, top + 2)).take(counts.astype(np.intp)))
    return np.asarray(gammaln(counts + 1))


def _quotient(top: FloatArray, bottom: FloatArray, otherwise: FloatArray | float) -> FloatArray:
    return np.asarray(
        np.divide(top, bottom, out=np.full(top.shape, otherwise, float), where=bottom > 0)
    )


class MeanFamily(Family):
    """A family with one block, the mean of each entry. A NaN entry of `y` is left out."""

    skips_gaps = True
    block: ClassVar[str]
    conjugate: ClassVar[type[StandardPrior]]
    highest: ClassVar[float]

    def __init_subclass__(cls) -> None:
        """A subclass that redefines `log_prob` is evaluated through it."""
        for name in ("log_probs", "log_table") if "log_prob" in vars(cls) else ():
            if name not in vars(cls):
                setattr(cls, name, getattr(Family, name))

    def _log_probs(self, means: FloatArray, numbers: IntArray, y: Array) -> FloatArray:
        raise NotImplementedError

    def log_probs(self, sets: Params, numbers: IntArray, y: Array, x: FloatArray) -> FloatArray:
        return self._log_probs(sets[self.block], numbers, y)

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        means = np.atleast_2d(params[self.block])
        return np.asarray(self._log_probs(means, np.arange(len(means))[None], y)[0])

    def pseudo_totals(self, prior: StandardPrior) -> tuple[FloatArray, FloatArray]:
        """What the conjugate prior adds to an entry's sum, and to its number of rows."""
        raise NotImplementedError

    def _counted(self, y: Array) -> Array:
        """What the block is the mean of. It is its own inverse."""
        return y

    def _totals(self, y: Array, weights: FloatArray) -> FloatArray:
        """(2, dim): the weighted sum of each entry, and the weight of the rows that have it."""
        values, seen = _filled(self._counted(y))
        return np.array([weights @ values, weights @ seen])

    def _checked(self, y: Array, name: str = "A variable") -> Array:
        if self.highest < np.inf and (y > self.highest).any():
            raise DataError(
                f"{name} is {type(self).__name__}, so it is 0 or 1, but its data hold "
                f"{np.nanmax(y):g}. Recode them, or use Poisson."
            )
        return y

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        sums, rows = self._totals(self._checked(y, repr(signature.child.name)), weights)
        return {self.block: (sums + rng.uniform(0.4, 0.6, len(sums))) / (rows + 1)}

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        sums, rows = self._totals(y, weights)
        return {self.block: _quotient(sums, rows, params[self.block]).clip(0, self.highest)}

    def maximizer(self, group: Group) -> Maximizer | None:
        (block,) = group.blocks()
        suitable = block.prior is None or isinstance(block.prior, self.conjugate)
        return _MeanMaximizer(self, group) if suitable else None

    def conjugates(self, group: Group) -> list[Conjugate]:
        from pgm.families.conjugate.counts import BetaChances, GammaRates

        (block,) = group.blocks()
        kind = BetaChances if self.conjugate is Beta else GammaRates
        return [kind(group, _set_totals)] if isinstance(block.prior, self.conjugate) else []

    def condensed(self, factor: Scope, rows: Rows) -> Rows:
        """For each set, a row that holds each entry's mean, with that entry's weight."""
        parts = []
        for number, (sums, weights) in enumerate(_set_totals(factor, rows)):
            levels = np.unique(weights[weights > 0])
            if len(levels):
                means = np.where(weights == levels[:, None], _quotient(sums, weights, 0.0), np.nan)
                y = self._counted(means.clip(0, self.highest))
                parts.append(Batch(number, y, np.empty((len(levels), 0)), levels))
        return Rows(tuple(parts))


def _set_totals(factor: Scope, statistics: Statistics) -> FloatArray:
    totals = np.zeros((factor.set_count, 2, factor.signature.child.width))
    family, last = cast(MeanFamily, factor.family), None
    if isinstance(statistics, Counts):
        counts = statistics.values * factor.applies[..., None]
        counts = counts.reshape(-1, 2)
        totals[:, 0, 0], totals[:, 1, 0] = counts @ family._counted(np.arange(2)), counts.sum(1)
        return totals
    assert isinstance(statistics, Rows)
    for number, y, _, weights in statistics.parts:
        # The parts for the states of a hidden switch have the same rows.
        if y is not last:
            last, both = y, np.hstack(_filled(family._counted(y)))
        if isinstance(number, np.ndarray):
            for total, column in zip(totals.reshape(len(totals), -1).T, both.T, strict=True):
                total += np.bincount(number, weights * column, len(total))
        else:
            totals[number] += np.dot(weights, both).reshape(2, -1)
    return totals


class _MeanMaximizer(Maximizer):
    is_closed_form = True

    def __init__(self, family: MeanFamily, group: Group) -> None:
        (self._block,) = group.blocks()
        self._family, self._group = family, group
        self._free = group.free(self._block.key)
        self._ties = by_row(self._block, tie_numbers(self._block))
        self._pseudo = np.zeros((len(self._free), 2, self._free.shape[1]))
        if isinstance(self._block.prior, StandardPrior):
            parts = family.pseudo_totals(self._block.prior)
            self._pseudo = np.stack([by_row(self._block, part) for part in parts], axis=1)

    def maximize(self, model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
        group, block, totals = self._group, self._block, self._pseudo.copy()
        for factor in group.factors:
            if factor in statistics:
                own = _set_totals(group.graph.factors[factor], statistics[factor])
                if (places := group.graph.bindings[factor][self._family.block].rows) is None:
                    totals += own
                else:
                    np.add.at(totals, places, own)
        sums, rows = totals[:, 0], totals[:, 1]
        if block.index is not None:
            sums, rows = tied_sums(self._ties, sums), tied_sums(self._ties, rows)
        new = _quotient(sums, rows * self._free, model.parameters[block.key].reshape(sums.shape))
        return {
            block.key: np.minimum(np.maximum(new, 0), self._family.highest).reshape(block.shape)
        }


class Bernoulli(OnOff, MeanFamily):
    """Independent coins: a `Count` vector of zeros and ones, or a `Discrete` with two states.

    Args:
        probability: (dim,) for each parameter set: the chance of a one, or of the on state.
        on: The on state. By default names such as "yes" and "no" decide, or else it is the second.
    """

    block, conjugate, highest = "probability", Beta, 1.0
    row_blocks, uniform_prior = (block,), Beta()

    def __init__(self, probability: Given = None, *, on: On = None) -> None:
        super().__init__(probability=probability)
        self.on = on

    def _counted(self, y: Array) -> Array:
        return 1 - y if self._reversed else y

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Count, Discrete, inputs=False)
        if isinstance(signature.child, Discrete) and signature.dim != 2:
            raise ModelError(
                f"Bernoulli needs two states, but {signature.child.name!r} has {signature.dim}. "
                "Use Table."
            )
        return {"probability": Shape((signature.child.width,), "probability")}

    def pseudo_totals(self, prior: StandardPrior) -> tuple[FloatArray, FloatArray]:
        a, b = prior.arguments()
        return a - 1, a + b - 2

    def _log_probs(self, means: FloatArray, numbers: IntArray, y: Array) -> FloatArray:
        ones, seen = _filled(self._counted(self._checked(y)))
        return _log_powers(means, numbers, ones) + _log_powers(1 - means, numbers, seen - ones)

    def log_table(self, sets: Params, factor: Scope) -> FloatArray:
        if not factor.sizes[-1]:
            raise UnsupportedError(f"{factor.name} has no table, as its child is not Discrete.")
        chance = sets["probability"]
        return safe_log(np.hstack([chance, 1 - chance] if self._reversed else [1 - chance, chance]))

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        """(n, dim) zeros and ones; (n,) if dim is 1, which suits either kind of child."""
        chance = params["probability"]
        drawn = np.asarray(rng.random((len(x), chance.shape[-1])) < chance, dtype=np.int64)
        return self._counted(drawn if chance.shape[-1] > 1 else drawn[:, 0])

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        chance = params["probability"]
        return _independent_moments(self._counted(chance), chance * (1 - chance), len(x))

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        chance, (ones, rows) = params["probability"], self._totals(y, weights)
        return {"probability": _quotient(ones, chance, 0) - _quotient(rows - ones, 1 - chance, 0)}


class Poisson(MeanFamily):
    """Independent Poisson counts. For a rate that depends on regressors, use `GLM`.

    Args:
        rate: (dim,) for each parameter set.
    """

    block, conjugate, highest = "rate", Gamma, np.inf
    row_blocks = (block,)

    def __init__(self, rate: Given = None) -> None:
        super().__init__(rate=rate)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Count, inputs=False)
        return {"rate": Shape((signature.dim,), "nonnegative")}

    def pseudo_totals(self, prior: StandardPrior) -> tuple[FloatArray, FloatArray]:
        shape, rate = prior.arguments()
        return shape - 1, rate

    def _log_probs(self, means: FloatArray, numbers: IntArray, y: Array) -> FloatArray:
        counts, seen = _filled(y)
        table = _log_powers(means, numbers, counts)
        table -= _weighted(means, numbers, seen)
        table -= _log_factorials(counts).sum(axis=1)
        return table

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        return rng.poisson(params["rate"], (len(x), params["rate"].shape[-1])).astype(np.float64)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        return _independent_moments(params["rate"], params["rate"], len(x))

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        sums, rows = self._totals(y, weights)
        return {"rate": _quotient(sums, params["rate"], 0) - rows}


def _independent_moments(
    mean: FloatArray, variance: FloatArray, rows: int
) -> tuple[FloatArray, FloatArray]:
    dim = mean.shape[-1]
    covariance = variance[..., None] * np.eye(dim)
    return np.broadcast_to(mean, (rows, dim)), np.broadcast_to(covariance, (rows, dim, dim))
