"""Looks for the shortest word on which two automata differ, by growing a basis of forward vectors.

A word is extended if its pair of forward vectors is independent of those before it, which in
exact arithmetic finds every difference. Rounding would hide a state that starts rare and matters
later, so each state is measured against the largest share that it has had, and a word is also
extended while it raises such a share, or the ratio itself.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import qr

from pgm.arrays import FloatArray, IntArray
from pgm.reference.tables import log_sum
from pgm.verify.chains.automaton import Automaton

Word = tuple[int, ...]

#: The shortest new direction, and the least gain in a log share, that count.
_NEW, _GAIN = 1e-11, 1e-3
#: Limits on the multiplications, on the letters beyond one for each state, and on one array.
_MAX_WORK, _MAX_LETTERS, _CHUNK = 4e9, 2000, 1 << 20


class Search:
    """Words in order of length. `tried` counts those that have been weighed."""

    def __init__(self, a: Automaton, b: Automaton, letters: int) -> None:
        self._a, self._b, self._letters = a, b, letters
        self._kept = np.empty((0, a.size + b.size))
        self._peaks = np.full(a.size + b.size, -np.inf)
        self._extremes = np.zeros(2)
        self._work, self.tried = 0.0, 0

    def differences(self, allowed: Callable[[int], float], longest: int | None) -> Iterator[Word]:
        """Words whose log-ratio passes what is allowed at their length, shortest first."""
        size = len(self._peaks)
        words: list[Word] = [()]
        vectors, ratios = np.concatenate([self._a.start, self._b.start])[None], np.zeros(1)
        if size * self._letters > 16 * _CHUNK:
            return
        chunk = max(_CHUNK // (size * self._letters), 1)
        for length in range(1, min(longest or 1 << 62, size + _MAX_LETTERS) + 1):
            following: list[tuple[Word, FloatArray, float]] = []
            for first in range(0, len(words), chunk):
                run = slice(first, first + chunk)
                numbers, found, gaps = self._extended(vectors[run], ratios[run])
                parents, letters = np.divmod(numbers + first * self._letters, self._letters)
                if np.abs(gaps).max(initial=0.0) > allowed(length):
                    worst = np.abs(gaps).argmax()
                    yield (*words[parents[worst]], int(letters[worst]))
                following += [
                    ((*words[parents[at]], int(letters[at])), found[at].copy(), gaps[at])
                    for at in self._novel(found, gaps, allowed(1))
                ]
                if self._work > _MAX_WORK:
                    return
            if not following:
                return
            words = [word for word, _, _ in following]
            vectors, ratios = (np.array([item[at] for item in following]) for at in (1, 2))

    def lengthened(self, word: Word, steps: int) -> Word | None:
        """The word, continued by whichever letters most favour the automaton that it favours."""
        if steps * (self._a.edges + self._b.edges) > _MAX_WORK:
            return None
        vector, ratio = np.concatenate([self._a.start, self._b.start])[None], np.zeros(1)
        letters = list(word)
        for step in range(steps):
            numbers, found, gaps = self._extended(vector, np.nan_to_num(ratio))
            if not len(numbers):
                return None
            if step < len(word):
                best = np.searchsorted(numbers, word[step])
            else:
                best = (gaps * np.sign(ratio)).argmax()
                letters.append(int(numbers[best]))
            vector, ratio = found[best][None], gaps[best][None]
        return tuple(letters)

    def _extended(
        self, vectors: FloatArray, ratios: FloatArray
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """The extensions that either allows: their numbers, scaled vectors and log-ratios."""
        halves = zip((self._a, self._b), np.hsplit(vectors, [self._a.size]), strict=True)
        parts = [own.successors(half, self._letters).reshape(-1, own.size) for own, half in halves]
        numbers = np.flatnonzero(
            (parts[0].max(axis=1) > -np.inf) | (parts[1].max(axis=1) > -np.inf)
        )
        parts = [part[numbers] for part in parts]
        totals = [log_sum(part, axis=1, keepdims=True) for part in parts]
        scaled = [p - np.nan_to_num(t, neginf=0.0) for p, t in zip(parts, totals, strict=True)]
        self._work += len(vectors) * (
            self._a.edges + self._b.edges + 20 * self._letters * len(self._peaks)
        )
        self.tried += len(numbers)
        gaps = ratios[numbers // self._letters] + (totals[0] - totals[1])[:, 0]
        return numbers, np.hstack(scaled), gaps

    def _novel(self, vectors: FloatArray, ratios: FloatArray, least: float) -> list[int]:
        """The rows that are worth extending."""
        rows = np.flatnonzero(np.isfinite(ratios))
        if not len(rows):
            return []
        vectors, signed = vectors[rows], ratios[rows, None] * [1, -1]
        rising = vectors.max(axis=0) > self._peaks + _GAIN
        self._peaks[rising] = vectors.max(axis=0)[rising]
        wider = signed.max(axis=0) > self._extremes + max(least * 1e-3, 1e-14)
        self._extremes[wider] = signed.max(axis=0)[wider]
        chosen = {*vectors.argmax(axis=0)[rising], *signed.argmax(axis=0)[wider]}
        seen = self._peaks > -np.inf
        if len(self._kept) < seen.sum():
            old, new = (np.exp(v[:, seen] - self._peaks[seen]).T for v in (self._kept, vectors))
            basis = np.linalg.qr(old)[0]
            triangle, order = qr(new - basis @ (basis.T @ new), mode="r", pivoting=True)
            added = order[: np.count_nonzero(np.abs(triangle.diagonal()) > _NEW)]
            self._kept = np.vstack([self._kept, vectors[added]])
            self._work += len(old) * (old.shape[1] + len(added)) * (old.shape[1] + len(rows)) / 4
            chosen.update(added)
        return [int(rows[at]) for at in sorted(chosen)]
