"""The letters that two slices emit: compared states, and the distributions of what is no table.

Distinct Gaussians, or Poissons, are linearly independent, so each can stand as a letter. For any
family, equal weights for all words of such letters imply equal densities.
"""

from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.graph.graph import Instance
from pgm.reference.density import configurations, parameter_sets
from pgm.verify.forms import LAST_DIGITS, by_value, gaussian_form
from pgm.verify.pair import Pair, Side


class _Kind(NamedTuple):
    """Distributions of one form over the same variables: their parameters, and their numbers."""

    form: Any
    rows: list[FloatArray]
    numbers: list[int]


class Alphabet:
    """Numbers the letters of both models alike.

    A *slot* is a model's variable at some lag, numbered `variable + lag * len(variables)`.

    Attributes:
        discrete: The compared discrete variables.
        letters: Each letter's number, by those variables' states and then its distributions.
        examples: For each model and letter, states of its slots that emit it.
        gap: The largest whitened difference between Gaussians that share a letter.
    """

    def __init__(self, pair: Pair, near: float) -> None:
        self._pair, self._near = pair, near
        self.discrete = [variable for variable in pair.compared if pair.sizes[variable]]
        self.letters: dict[tuple[int, ...], int] = {}
        self.examples: tuple[dict[int, dict[int, int]], ...] = ({}, {})
        self.gap = 0.0
        self._kinds: list[_Kind] = []
        self._count = 0
        self._numbers: dict[tuple[Side, Instance], Array] = {}

    def __len__(self) -> int:
        return len(self.letters)

    def projection(self) -> IntArray:
        """For each letter, a number for the states that it gives to the given variables."""
        given = [at for at, variable in enumerate(self.discrete) if variable in self._pair.given]
        seen: dict[tuple[int, ...], int] = {}
        keys = (tuple(key[at] for at in given) for key in self.letters)
        return np.array([seen.setdefault(key, len(seen)) for key in keys], dtype=np.int64)

    def spell(
        self, side: Side, emissions: list[Instance], states: dict[int, Array], rows: int
    ) -> IntArray:
        """The letter for each row of states, by slot."""
        common = side.common_values({own: states[own] for own in side.own(self.discrete)})
        numbers = [
            self._distributions(side, instance)[tuple(states[s] for s in selectors(side, instance))]
            for instance in emissions
        ]
        seen = np.array([common[v] for v in self.discrete], dtype=np.int64).reshape(-1, rows)
        drawn = np.array([np.broadcast_to(n, rows) for n in numbers], np.int64).reshape(-1, rows)
        keys = np.vstack([seen, np.sort(drawn, axis=0)]).T.tolist()
        examples, letters = self.examples[self._pair.sides.index(side)], []
        for row, key in enumerate(keys):
            letters.append(self.letters.setdefault(tuple(k for k in key if k >= 0), len(self)))
            if emissions and letters[-1] not in examples:
                examples[letters[-1]] = {slot: int(own[row]) for slot, own in states.items()}
        return np.array(letters, dtype=np.int64)

    def _distributions(self, side: Side, instance: Instance) -> Array:
        """By the states of its discrete members, a number for the factor, or -1 if it is off."""
        if (side, instance) not in self._numbers:
            factor = side.model.graph.factors[instance.factor]
            sizes = {at: size for at, size in enumerate(factor.sizes) if size}
            states, rows = configurations(sizes)
            by_position = instance._replace(variables=tuple(range(len(factor.sizes))))
            selected, applies = parameter_sets(side.model, by_position, states, rows)
            describe = _gaussian if factor.family.has("linear_gaussian") else _any_family
            form, parameters, dim = describe(side, instance, states, selected)
            kind = next((kind for kind in self._kinds if kind.form == form), _Kind(form, [], []))
            self._kinds += [] if kind.rows else [kind]
            distinct, which = np.unique(parameters[applies], axis=0, return_inverse=True)
            numbers = np.full(rows, -1)
            found = np.array([self._number(kind, row, dim) for row in distinct], dtype=np.int64)
            numbers[applies] = found[which.ravel()]
            self._numbers[side, instance] = numbers.reshape(tuple(sizes.values()))
        return self._numbers[side, instance]

    def _number(self, kind: _Kind, row: FloatArray, dim: int) -> int:
        known = np.reshape(kind.rows, (len(kind.rows), len(row)))
        close = np.isclose(known, row, rtol=LAST_DIGITS, atol=0)
        gaps = np.where(close.all(axis=1), 0.0, np.inf)
        if dim and gaps.all():
            moments = dim + dim * dim
            same_slopes = close[:, moments:].all(axis=1)
            gaps[same_slopes] = _whitened_gaps(known[same_slopes, :moments], row[:moments], dim)
        if gaps.min(initial=np.inf) <= self._near:
            self.gap = max(self.gap, float(gaps.min()))
            return kind.numbers[gaps.argmin()]
        kind.rows.append(row)
        kind.numbers.append(self._count)
        self._count += 1
        return kind.numbers[-1]


def slots(side: Side, instance: Instance) -> list[int]:
    count = len(side.model.variables)
    return [v + lag * count for v, lag in zip(instance.variables, instance.lags, strict=True)]


def selectors(side: Side, instance: Instance) -> list[int]:
    """The slots of a factor's discrete members."""
    sizes = side.model.graph.factors[instance.factor].sizes
    return [slot for slot, size in zip(slots(side, instance), sizes, strict=True) if size]


def _gaussian(
    side: Side, instance: Instance, states: dict[int, Array], selected: IntArray
) -> tuple[Any, FloatArray, int]:
    """Its form, rows of mean, covariance and slopes, and dim."""
    mean, covariance, slopes = gaussian_form(side, instance, states, selected)
    parents = sorted(slopes)
    blocks = [mean, covariance, *(slopes[parent] for parent in parents)]
    form = side.stands_for[instance.variables[-1]], parents
    return form, np.hstack([block.reshape(len(mean), -1) for block in blocks]), mean.shape[1]


def _any_family(
    side: Side, instance: Instance, states: dict[int, Array], selected: IntArray
) -> tuple[Any, FloatArray, int]:
    """Its form, and rows of its parameters and of the states that it sees."""
    factor, rows = side.model.graph.factors[instance.factor], len(selected)
    seen = range(len(factor.switches), len(factor.sizes))
    layout = [
        factor.sizes[at] or (side.stands_for[instance.variables[at]], instance.lags[at])
        for at in seen
    ]
    blocks = [block[selected] for _, block in sorted(side.model.sets(instance.factor).items())]
    blocks += [states[at] for at in seen if at in states]
    flat = np.hstack([np.zeros((rows, 1)), *(b.reshape(rows, b.size // rows) for b in blocks)])
    return (by_value(factor.family), layout, len(factor.inputs), flat.shape[1]), flat, 0


def _whitened_gaps(known: FloatArray, row: FloatArray, dim: int) -> FloatArray:
    try:
        whiten = np.linalg.inv(np.linalg.cholesky(row[dim:].reshape(dim, dim)))
    except np.linalg.LinAlgError:
        return np.full(len(known), np.inf)
    means = (known - row)[:, :dim] @ whiten.T
    covariances = whiten @ (known - row)[:, dim:].reshape(-1, dim, dim) @ whiten.T
    return np.asarray(np.maximum(np.abs(means).max(axis=1), np.abs(covariances).max(axis=(1, 2))))
