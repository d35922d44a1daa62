"""What an E-step learns about each factor. All of it adds over chunks of data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pgm.arrays import Array, FloatArray, split_by
from pgm.graph.scope import Scope


class Batch(NamedTuple):
    """Weighted rows for one of a factor's parameter sets, as its family's methods take them.

    Among the `parts` of `Rows`, `set` may instead be an array with the set of each row.
    """

    set: Any
    y: Array
    x: FloatArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class Rows:
    """The statistics of any family. A set may have several batches, which may share arrays."""

    parts: tuple[Batch, ...]

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(self.parts + other.parts)

    def batches(self, factor: Scope) -> Iterator[Batch]:
        for part in self.parts:
            if isinstance(part.set, np.ndarray):
                for rows in split_by(part.set):
                    yield Batch(int(part.set[rows[0]]), *(array[rows] for array in part[1:]))
            else:
                yield part


@dataclass(eq=False, slots=True)
class Counts:
    """Expected counts of a factor that `is_table`, shape (parameter copies, *scope states).

    They cover states in which `when` fails, too; `batches` leaves those out.
    """

    values: FloatArray

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.values + other.values)

    def batches(self, factor: Scope) -> Iterator[Batch]:
        y, x = factor.table_rows()
        applies = factor.applies.ravel()
        for number, weights in enumerate(self.values.reshape(factor.set_count, -1)):
            seen = weights > 0
            if applies[number % len(applies)] and seen.any():
                yield Batch(number, y[seen], x[seen], weights[seen])


@dataclass(eq=False, slots=True)
class Moments:
    """Centred moments of [x, y] for each parameter set of a linear-Gaussian factor.

    Attributes:
        weight: (sets,) total weights; zero where `when` fails.
        mean: (sets, width + dim).
        scatter: (sets, width + dim, width + dim) weighted sums of expected centred products. With
            no regressors and a covariance block that is not a matrix, only the diagonal is filled.
    """

    weight: FloatArray
    mean: FloatArray
    scatter: FloatArray

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = np.divide(other.weight, weight, out=np.zeros_like(weight), where=weight > 0)
        gap = other.mean - self.mean
        between = (self.weight * share)[:, None, None] * gap[:, :, None] * gap[:, None, :]
        mean = np.where(share[:, None] == 1, other.mean, self.mean + share[:, None] * gap)
        return Moments(weight, mean, self.scatter + other.scatter + between)

    def batches(self, factor: Scope) -> Iterator[Batch]:
        """Rows with these very moments, which a Gaussian likelihood cannot tell from the data."""
        width, size = factor.signature.width, self.mean.shape[1]
        for number in np.flatnonzero(self.weight > 0).tolist():
            covariance = self.scatter[number] / self.weight[number]
            scale = np.sqrt(np.diag(covariance).clip(0))
            scale[scale == 0] = 1.0
            values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
            spread = (vectors * np.sqrt(size * values.clip(0))).T * scale
            points = self.mean[number] + np.concatenate([spread, -spread])
            weights = np.full(2 * size, self.weight[number] / (2 * size))
            yield Batch(number, points[:, width:], points[:, :width], weights)


Statistics: TypeAlias = Rows | Counts | Moments


def row_moments(y: FloatArray, x: FloatArray, weights: FloatArray) -> Moments:
    """The moments of weighted rows, as one parameter set."""
    points, total = np.concatenate([x, y], axis=1), weights.sum()
    # Measured from one of the rows, so that a large offset costs no precision.
    origin = points[np.argmax(weights)] if len(points) else np.zeros(points.shape[1])
    shift = weights @ (points - origin) / (total or 1.0)
    centred = points - origin - shift
    return Moments(
        np.array([total]), (origin + shift)[None], ((centred.T * weights) @ centred)[None]
    )


def as_moments(factor: Scope, statistics: Statistics) -> Moments:
    if isinstance(statistics, Moments):
        return statistics
    sets, size = factor.set_count, factor.signature.width + factor.signature.dim
    parts: dict[int, Moments] = {}
    for number, y, x, weights in statistics.batches(factor):
        part = row_moments(y, x, weights)
        parts[number] = parts[number] + part if number in parts else part
    total = Moments(np.zeros(sets), np.zeros((sets, size)), np.zeros((sets, size, size)))
    for number, part in parts.items():
        total.weight[number], total.mean[number] = part.weight[0], part.mean[0]
        total.scatter[number] = part.scatter[0]
    return total


@dataclass(eq=False, slots=True)
class Expectations:
    """The result of an E-step.

    Attributes:
        log_likelihood: The weighted sum over cases of log Z given the case. A model with potentials
            must still subtract its log Z.
        statistics: By factor number. A factor that no row reaches may be absent.
        kind: What `log_likelihood` is.
        method: If integrals were done numerically, how. They are then climbed as if exact.
        doubt: Why those should not be trusted, and a remedy.
        is_rough: Whether resampling makes `log_likelihood` jump as the parameters move.
        may_miss_modes: Whether a hidden switch may lead beyond the nodes of a quadrature.
    """

    log_likelihood: float
    statistics: Mapping[int, Statistics]
    kind: Literal["exact", "lower bound", "estimate"] = "exact"
    method: str = ""
    doubt: str = ""
    is_rough: bool = False
    may_miss_modes: bool = False

    def __add__(self, other: "Expectations") -> "Expectations":
        return Expectations(
            self.log_likelihood + other.log_likelihood,
            pooled(self.statistics, other.statistics),
            other.kind if self.kind == "exact" else self.kind,
            self.method or other.method,
            self.doubt or other.doubt,
            self.is_rough or other.is_rough,
            self.may_miss_modes or other.may_miss_modes,
        )


def pooled(*parts: Mapping[int, Statistics]) -> dict[int, Statistics]:
    """The factor-by-factor sum of several sets of statistics."""
    total: dict[int, Any] = {}
    for part in parts:
        for factor, statistics in part.items():
            total[factor] = total[factor] + statistics if factor in total else statistics
    return total
