"""Posteriors over the chances of coins and the rates of counts: Beta, and Gamma."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaincinv, betaln, digamma, expit, gammaincinv, gammaln

from pgm.arrays import Array, FloatArray, safe_log
from pgm.families.conjugate.entries import TINY, Entries, log_gammas, minka, peak, ratio
from pgm.graph.closed_form import Group, by_row
from pgm.graph.conjugate import SHARP, Conjugate, Expected, Found, LogTable, State, setting_key
from pgm.graph.family import Family, Params, Signature
from pgm.graph.parameters import Shape

#: Stands for the log of zero, where it may be multiplied by zero.
_NEVER = -1e200


class _Counts(Family):
    """Counts whose log density is y * `logs` + `rest`, and for coins (1 - y) * `rest` instead."""

    skips_gaps = True

    def __init__(self, coins: bool) -> None:
        super().__init__()
        self.coins = coins

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        return dict.fromkeys(("logs", "rest"), Shape((signature.dim,), "log"))

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        seen = ~np.isnan(y)
        y = np.where(seen, y, 0.0)
        total = y @ params["logs"] + (seen - y * self.coins) @ params["rest"]
        total = total if self.coins else total - gammaln(y + 1).sum(axis=1)
        return np.where(total < _NEVER / 1e100, -np.inf, total)


class _Means(Conjugate):
    """Two numbers for each entry, the first of which is under the block's own key."""

    names: ClassVar[tuple[str, str]]

    def __init__(self, group: Group, totals: Callable[..., FloatArray]) -> None:
        super().__init__(group, *group.keys)
        self._set_totals = totals
        self.key, self.entries = self.block.key, Entries(self.block)
        self.blocks[self.key] = replace(self.blocks[self.key], constraint="nonnegative")
        self.second = self.declare(self.names[1], self.block.shape)

    def _own(self, state: State) -> tuple[FloatArray, FloatArray]:
        return np.maximum(state[self.key], TINY), np.maximum(state[self.second], TINY)

    def _prior(self, state: State) -> list[FloatArray]:
        return [self.entries.tied(self.setting(state, name)) for name in self.names]

    def _totals(self, found: Found) -> tuple[FloatArray, FloatArray]:
        """Each entry's sum, and its number of rows."""
        totals = np.zeros((2, *by_row(self.block, 0.0).shape))
        for number in filter(found.__contains__, self.group.factors):
            factor = self.group.graph.factors[number]
            family: Any = factor.family
            own = self._set_totals(factor, found[number])
            np.add.at(totals.swapaxes(0, 1), self.group.rows(number, family.block), own)
        return self.entries.summed(totals[0]), self.entries.summed(totals[1])

    def _bound(self, logs: FloatArray, rest: FloatArray) -> Mapping[int, Expected]:
        found = {}
        for number in self.group.factors:
            factor = self.group.graph.factors[number]
            family: Any = factor.family
            rows = self.group.rows(number, family.block)
            on, off = (by_row(self.block, own)[rows] for own in (logs, rest))
            if factor.sizes[-1]:
                table = np.hstack([on, off] if factor.off_states[-1] else [off, on])
                found[number] = Expected(LogTable(), {"logs": table})
            else:
                sets = {"logs": on.clip(_NEVER), "rest": off.clip(_NEVER)}
                found[number] = Expected(_Counts(family.highest == 1), sets)
        return found

    def parameters(self, state: State, key: str) -> State:
        return dict(zip(self.names, self._own(state), strict=True))


class BetaChances(_Means):
    names = ("a", "b")

    def sharp(self, values: State) -> State:
        return {self.key: SHARP * values[self.key], self.second: SHARP * (1 - values[self.key])}

    def updated(self, state: State, found: Found) -> State:
        (a, b), (ones, rows) = self._prior(state), self._totals(found)
        return {self.key: a + ones, self.second: b + (rows - ones).clip(0)}

    def learned(self, state: State) -> State:
        keys, new = (self.key, self.second), dict[str, FloatArray]()
        counts = [(state[k] - own).clip(0) for k, own in zip(keys, self._prior(state), strict=True)]
        for side, name in enumerate(setting_key(self.key, own) for own in self.names):
            if name in state:
                total = partial(np.add, self._prior({**state, **new})[1 - side])
                rows = counts[0] + counts[1]
                new[name] = minka(state[name], total, counts[side], rows, self.entries.own)
                new[keys[side]] = counts[side] + self.entries.tied(new[name])
        return new

    def _logs(self, state: State) -> tuple[FloatArray, FloatArray]:
        a, b = self._own(state)
        return digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)

    def expected(self, state: State) -> Mapping[int, Expected]:
        (on, off), free = self._logs(state), self.entries.free
        given = self.entries.filled(np.zeros(free.shape))
        return self._bound(
            np.where(free, on, safe_log(given)), np.where(free, off, safe_log(1 - given))
        )

    def divergence(self, state: State) -> float:
        (a, b), (a0, b0), (on, off) = self._own(state), self._prior(state), self._logs(state)
        terms = (a - a0) * on + (b - b0) * off + betaln(a0, b0) - betaln(a, b)
        return float(np.sum(terms, where=self.entries.own))

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        a, b = self._own(state)
        variance = a * b / (a + b) ** 2 / (a + b + 1)
        return self.entries.filled(a / (a + b)), variance * self.entries.free

    def quantile(self, state: State, key: str, share: float) -> FloatArray:
        return self.entries.filled(betaincinv(*self._own(state), share))

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        a, b = (log_gammas(own, count, rng) for own in self._own(state))
        return {
            self.key: self.entries.filled(self.entries.tied(expit(a - b).clip(TINY, 1 - 1e-16)))
        }


class GammaRates(_Means):
    names = ("shape", "rate")

    def sharp(self, values: State) -> State:
        return {self.key: SHARP * values[self.key], self.second: np.full(self.block.shape, SHARP)}

    def updated(self, state: State, found: Found) -> State:
        (shape, rate), (sums, rows) = self._prior(state), self._totals(found)
        return {self.key: shape + sums, self.second: rate + rows}

    def learned(self, state: State) -> State:
        (shape, rate), own, new = self._own(state), self.entries.own, dict[str, FloatArray]()
        if (name := setting_key(self.key, "rate")) in state:
            new[name] = ratio(own * self._prior(state)[0], own * shape / rate, state[name])
        if (name := setting_key(self.key, "shape")) in state:
            logs = digamma(shape) + np.log(self._prior({**state, **new})[1] / rate)
            new[name] = peak(lambda at: np.where(own, logs - digamma(at), 0.0), state[name], 0.0)
        return new

    def expected(self, state: State) -> Mapping[int, Expected]:
        shape, rate = self._own(state)
        mean = self.entries.filled(shape / rate)
        logs = np.where(self.entries.free, digamma(shape) - np.log(rate), safe_log(mean))
        return self._bound(logs, -mean)

    def divergence(self, state: State) -> float:
        (a, b), (a0, b0) = self._own(state), self._prior(state)
        terms = (a - a0) * digamma(a) - gammaln(a) + gammaln(a0) + a0 * np.log(b / b0)
        return float(np.sum(terms + a * (b0 - b) / b, where=self.entries.own))

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        shape, rate = self._own(state)
        return self.entries.filled(shape / rate), shape / rate**2 * self.entries.free

    def quantile(self, state: State, key: str, share: float) -> FloatArray:
        shape, rate = self._own(state)
        return self.entries.filled(gammaincinv(shape, share) / rate)

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        shape, rate = self._own(state)
        drawn = np.exp(log_gammas(shape, count, rng)) / rate + TINY
        return {self.key: self.entries.filled(self.entries.tied(drawn))}
