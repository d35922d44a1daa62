"""Posteriors over the rows of a table: Dirichlet, and stick-breaking."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, betaln, digamma, gammaln

from pgm.arrays import FloatArray, safe_log
from pgm.families.conjugate.entries import TINY, Entries, log_gammas, minka, ratio
from pgm.families.table.m_step import add_counts
from pgm.graph.closed_form import Group
from pgm.graph.conjugate import SHARP, Conjugate, Expected, Found, LogTable, State, setting_key

_TABLE = LogTable()


def _total(values: FloatArray) -> FloatArray:
    # Much quicker than a sum along a short last axis.
    return np.asarray(values @ np.ones(values.shape[-1]))[..., None]


class _Rows(Conjugate):
    def __init__(self, group: Group) -> None:
        super().__init__(group, *group.keys)
        self.key = self.block.key
        self.blocks[self.key] = replace(self.blocks[self.key], constraint="nonnegative")

    def counts(self, found: Found) -> FloatArray:
        total = np.zeros(self.block.shape)
        add_counts(total.reshape(-1, total.shape[-1]), self.group, found)
        return total

    def logs(self, state: State) -> FloatArray:
        """The expected logarithm of each entry."""
        raise NotImplementedError

    def expected(self, state: State) -> Mapping[int, Expected]:
        logs, bindings = self.logs(state), self.group.graph.bindings
        logs = logs.reshape(-1, logs.shape[-1])
        rows = {n: bindings[n]["probabilities"].rows for n in self.group.factors}
        return {
            number: Expected(_TABLE, {"logs": logs if own is None else logs[own]})
            for number, own in rows.items()
        }


class DirichletRows(_Rows):
    """The state is the concentrations. Free entries share what the frozen ones leave of a row."""

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self._entries = Entries(self.block)
        self._is_whole, self._free = self.block.frozen is None, self._entries.free
        self._spare = (1 - _total(self._entries.filled(np.zeros(self.block.shape)))).clip(0)
        self._last: tuple[Any, FloatArray] = None, self._spare

    def _masked(self, values: FloatArray, elsewhere: float = 0.0) -> FloatArray:
        return values if self._is_whole else np.where(self._free, values, elsewhere)

    def _sums(self, values: FloatArray) -> FloatArray:
        """By row, over the free entries; 1 if it has none."""
        if self._is_whole and values.ndim < 2:
            return np.array(values.mean() * self.block.shape[-1])
        sums = _total(self._masked(np.broadcast_to(values, self.block.shape)))
        return np.where(sums > 0, sums, 1.0)

    def sharp(self, values: State) -> State:
        return {self.key: SHARP * values[self.key]}

    def updated(self, state: State, found: Found) -> State:
        return {self.key: self._masked(self.counts(found) + self.setting(state, "concentration"))}

    def learned(self, state: State) -> State:
        if (name := setting_key(self.key, "concentration")) not in state:
            return {}
        counts = self._masked(state[self.key] - state[name]).clip(0)
        prior = minka(state[name], self._sums, counts, _total(counts), self._free)
        return {name: prior, self.key: self._masked(counts + prior)}

    def _log_shares(self, own: FloatArray) -> FloatArray:
        """The E-step and the bound ask in turn, and on a large table this is much of their work."""
        last = self._last
        if last[0] is not own:
            last = self._last = own, digamma(np.maximum(own, TINY)) - digamma(self._sums(own))
        return last[1]

    def logs(self, state: State) -> FloatArray:
        own = state[self.key]
        logs = self._log_shares(own)
        logs = logs if own.all() else np.where(own > 0, logs, -np.inf)
        if self._is_whole:
            return logs
        return np.where(
            self._free, logs + safe_log(self._spare), safe_log(self._entries.filled(own))
        )

    def divergence(self, state: State) -> float:
        own, prior = state[self.key], self.setting(state, "concentration")
        terms = (own - prior) * self._log_shares(own) - gammaln(self._masked(own, 1.0))
        rows = gammaln(self._sums(own)) - gammaln(self._sums(prior))
        return float(self._masked(terms + gammaln(prior)).sum() + rows.sum())

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        own, sums = self._masked(state[key]), self._sums(state[key])
        share, rest = own / sums, (sums - own).clip(0) / sums
        return self._entries.filled(self._spare * share), self._spare**2 * share * rest / (sums + 1)

    def point(self, state: State, key: str) -> FloatArray:
        return self._entries.filled(state[key] * (self._spare / self._sums(state[key])))

    def quantile(self, state: State, key: str, share: float) -> FloatArray:
        own = self._masked(state[key], 1.0)
        rest = self._sums(own) - own
        found = np.where(rest > 0, betaincinv(own, np.where(rest > 0, rest, 1.0), share), 1.0)
        return self._entries.filled(self._spare * found)

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        logs = self._masked(log_gammas(self._masked(state[self.key], 1.0), count, rng), -1 / TINY)
        weights = self._masked(np.exp(logs - logs.max(axis=-1, keepdims=True)) + TINY)
        return {self.key: self._entries.filled(self._spare * weights / _total(weights).clip(TINY))}

    def parameters(self, state: State, key: str) -> State:
        return {"concentration": state[key]}


def _later(values: FloatArray) -> FloatArray:
    """For each entry but the last, the sum of those after it."""
    return np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]


def _broken(taken: FloatArray, left: FloatArray) -> FloatArray:
    """The logs of the pieces, from the logs of the shares that each break takes and leaves."""
    none = np.zeros((*taken.shape[:-1], 1))
    before = np.concatenate([none, np.cumsum(left, -1)], -1)
    return np.asarray(before + np.concatenate([taken, none], -1))


class Sticks(_Rows):
    """Each state but the last takes a Beta(a, b) share of what is left.

    The state holds 1 + each count, and the b.
    """

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self._b = self.declare("b", (*self.block.shape[:-1], self.block.shape[-1] - 1))

    def _betas(self, state: State) -> tuple[FloatArray, FloatArray]:
        return state[self.key][..., :-1], state[self._b]

    def _log_shares(self, state: State) -> tuple[FloatArray, FloatArray]:
        a, b = self._betas(state)
        return digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)

    def sharp(self, values: State) -> State:
        own = SHARP * values[self.key] + 1
        return {self.key: own, self._b: _later(own)}

    def updated(self, state: State, found: Found) -> State:
        counts, prior = self.counts(found), self.setting(state, "concentration")
        return {self.key: 1 + counts, self._b: prior + _later(counts)}

    def learned(self, state: State) -> State:
        if (name := setting_key(self.key, "concentration")) not in state:
            return {}
        left = self._log_shares(state)[1]
        return {name: ratio(np.ones(left.shape), -left, state[name])}

    def logs(self, state: State) -> FloatArray:
        return _broken(*self._log_shares(state))

    def divergence(self, state: State) -> float:
        (a, b), (taken, left) = self._betas(state), self._log_shares(state)
        prior = self.setting(state, "concentration")
        return float(((a - 1) * taken + (b - prior) * left - betaln(a, b) - np.log(prior)).sum())

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        a, b = self._betas(state)
        first, second = (
            np.exp(_broken(np.log((a + n) / (a + b + n)), np.log((b + n) / (a + b + n))))
            for n in (0, 1)
        )
        return first, (first * (second - first)).clip(0)

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        a, b = (log_gammas(own, count, rng) for own in self._betas(state))
        both = np.logaddexp(a, b)
        return {self.key: np.exp(_broken(a - both, b - both)) + TINY}

    def parameters(self, state: State, key: str) -> State:
        return {"a": self._betas(state)[0], "b": state[self._b], "counts": state[key] - 1}
