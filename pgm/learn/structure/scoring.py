"""Complete data laid out for the scores of families."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.structure.regressions import PRIOR_SCATTER
from pgm.kernels.structure.scorer import MAX_ENTRIES, MAX_LARGE, MAX_PARENTS, Scorer
from pgm.kernels.structure.scores import family_scores

#: Each variable's parents, by number.
Parents: TypeAlias = list[tuple[int, ...]]

SCORES = ("bic", "aic", "bdeu", "bge")
_NONE = np.empty(0, dtype=np.int64)


@dataclass(frozen=True)
class Sample:
    """Rows with no gaps: a column of states or reals for each variable, whose size is 0 if real.

    The last `given` variables are earlier values, which are parents only.
    """

    sizes: IntArray
    columns: Sequence[Array]
    weights: FloatArray
    given: int = 0

    def rows(self, chosen: Array) -> "Sample":
        columns = [own[chosen] for own in self.columns]
        return replace(self, columns=columns, weights=self.weights[chosen])

    def resampled(self, rng: np.random.Generator) -> "Sample":
        """A bootstrap sample, in which a row of weight w counts as w rows."""
        total, rows = self.weights.sum(), len(self.weights)
        draws = max(round(total), 1)
        counts = rng.multinomial(draws, self.weights / total)
        if draws <= 2 * rows:
            return replace(self.rows(np.repeat(np.arange(rows), counts)), weights=np.ones(draws))
        return replace(self, weights=counts.astype(np.float64)).rows(counts > 0)


@dataclass(frozen=True)
class Score:
    """A score that sums over families, on the scale of a log-likelihood. Higher is better."""

    name: str = "bic"
    penalty: float = 1.0
    equivalent_sample_size: float = 1.0

    def of(self, sample: Sample) -> "Scores":
        return Scores(sample, self)


class Scores:
    """Scores families on one sample. It has its own room to work, so each thread needs its own."""

    def __init__(self, sample: Sample, score: Score) -> None:
        self.sample, self.score, self.count = sample, score, len(sample.sizes)
        weights, count = np.array(sample.weights, dtype=np.float64), self.count
        rows, total, words = len(weights), float(weights.sum()), -(-len(weights) // 64)
        sizes = np.append(sample.sizes, 1).astype(np.int64)
        first = np.cumsum(sizes) - sizes
        unit = float(weights[0]) if (weights == weights[0]).all() else 0.0
        codes, values = np.zeros((count + 1, rows), dtype=np.uint16), np.zeros((count + 1, rows))
        values[count] = 1.0
        bits = np.zeros((sizes.sum(), 8 * words), dtype=np.uint8)
        #: What turns a standardized variable's score into that of its own units.
        self.offsets = np.zeros(count)
        for number, column in enumerate([*sample.columns, codes[-1]]):
            if sizes[number]:
                codes[number] = column
                for state in range(sizes[number] if unit or number == count else 0):
                    having = np.packbits(column == state, bitorder="little")
                    bits[first[number] + state, : len(having)] = having
            else:
                centred = column - weights @ column / total
                scale = np.abs(centred).max() or 1.0
                sd = scale * math.sqrt(weights @ (centred / scale) ** 2 / total) or 1.0
                values[number], self.offsets[number] = centred / sd, -total * math.log(sd)
        is_bayesian, reals = score.name in ("bdeu", "bge"), np.flatnonzero(sizes == 0)
        scatter = np.eye(count) * (PRIOR_SCATTER if is_bayesian else 1e-12 * total)
        rooted = values[reals] * np.sqrt(weights)
        scatter[np.ix_(reals, reals)] += rooted @ rooted.T
        is_mixed = int(0 < len(reals) < count)
        amounts, room = np.arange(rows + 1) * unit, 1 << min(count + 2, 18)
        cost = {"bic": math.log(max(total, 1.0)) / 2, "aic": 1.0}.get(score.name, 0.0)
        self.scorer = Scorer(
            sizes, codes, values, weights, unit, bits.view(np.uint64), first,
            entropies=amounts * np.log(np.where(amounts > 0, amounts, 1.0)),
            scatter=scatter,
            total=total,
            cost=cost * score.penalty,
            prior=float(score.equivalent_sample_size) * is_bayesian,
            work=np.zeros(1, dtype=np.int64),
            keys=np.append(np.random.default_rng(0).integers(1 << 63, size=count), 0),
            known=np.zeros(room, dtype=np.int64),
            terms=np.empty(room),
            cell_bits=np.empty((2 * MAX_LARGE, words), dtype=np.uint64),
            cell_rows=np.empty(2 * MAX_LARGE, dtype=np.int64),
            cell_numbers=np.empty(2 * MAX_LARGE, dtype=np.int64),
            listed=np.empty(rows, dtype=np.uint32),
            cells=np.empty(rows, dtype=np.uint32),
            counts=np.zeros(MAX_ENTRIES),
            root=np.empty((MAX_PARENTS + 3, MAX_PARENTS + 3)),
            members=np.empty(2 * MAX_PARENTS + 4, dtype=np.int64),
            reals=np.empty(MAX_PARENTS + 3, dtype=np.int64),
            places=np.empty((MAX_PARENTS + 3, MAX_PARENTS + 3), dtype=np.int64),
            slots=np.zeros((is_mixed << 18, 2), dtype=np.int64),
            moments=np.empty(is_mixed * 16 * MAX_ENTRIES),
            used=np.zeros(2, dtype=np.int64),
        )  # fmt: skip

    def additions(
        self, child: int, parents: Sequence[int], others: IntArray = _NONE
    ) -> tuple[float, FloatArray]:
        """A family's score, and that with each of `others`. Minus infinity may mean no gain."""
        self.scorer.members[: len(parents)] = parents
        scores = np.empty(len(others))
        own = family_scores(self.scorer, child, len(parents), others, len(others), scores)
        return own, scores

    def family(self, child: int, parents: Sequence[int]) -> float:
        return self.additions(child, parents)[0]

    def total(self, parents: Parents) -> float:
        """A network's score, in the units of the data."""
        children = range(self.count - self.sample.given)
        return float(sum(self.family(c, parents[c]) + self.offsets[c] for c in children))
