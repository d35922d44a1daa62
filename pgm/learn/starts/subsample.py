"""A bounded sample of the data, however they are split, and the variance floors that it sets."""

from collections.abc import Sequence

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.data.groups import Groups
from pgm.errors import DataError
from pgm.graph.graph import Graph
from pgm.graph.variables import Real
from pgm.learn.starts.clustering import median
from pgm.learn.starts.plates import pooled_plates

SAMPLE_ROWS = 8192
#: Sequences are sampled in windows of this many steps, beyond the graph's lag.
_WINDOW = 64
#: A sample of grouped rows is this many times larger, since it thins out every group.
_GROUPED_GROWTH = 64
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SPREAD_POINTS = 256
_LARGEST = 1e145
#: A standard deviation below this share of the values' size is rounding error.
_ROUNDING = 4 * np.finfo(np.float64).eps


def sampled(graph: Graph, data: Data, first: int, total: int) -> Data:
    """The share of the sample in a partition of the data.

    It starts at `first` among the `total` rows that have weight. Choosing by that position
    alone gives the same sample wherever the partitions are cut.
    """
    rows = np.arange(data.rows) if data.weights is None else np.flatnonzero(data.weights)
    most = SAMPLE_ROWS * (_GROUPED_GROWTH if graph.views else 1)
    if total > most:
        window = _WINDOW + graph.lag if graph.is_slice else 1
        # Multiples of the golden ratio are spread evenly, yet fall in step with no period.
        place = (first + np.arange(len(rows))) // window * _GOLDEN_RATIO % 1
        rows = rows[place < most / total]
    lengths = None
    if data.lengths is not None:
        opens = (np.diff(rows, prepend=-2) > 1) | (data.steps[rows] == 0)
        lengths = np.diff(np.flatnonzero(opens), append=len(rows))
    return Data(
        data.codes[:, rows],
        {variable: value[rows] for variable, value in data.values.items()},
        {variable: value[rows] for variable, value in data.likelihoods.items()},
        np.ones(len(rows)) if data.weights is None else data.weights[rows],
        lengths,
        data.groups and data.groups.take(rows),
    )


def joined(parts: Sequence[Data]) -> Data:
    """The partitions of a sample, end to end."""

    def stacked(field: str, gap: float) -> dict[int, FloatArray]:
        widths = {v: a.shape[1] for part in parts for v, a in getattr(part, field).items()}
        return {
            variable: np.concatenate(
                [
                    getattr(p, field).get(variable, np.broadcast_to(gap, (p.rows, width)))
                    for p in parts
                ]
            )
            for variable, width in widths.items()
        }

    lengths = [part.lengths for part in parts if part.lengths is not None]
    return Data(
        np.concatenate([part.codes for part in parts], axis=1),
        stacked("values", np.nan),
        stacked("likelihoods", 1.0),
        np.concatenate([part.weights for part in parts if part.weights is not None]),
        np.concatenate(lengths) if lengths else None,
        parts[0].groups and Groups.joined([part.groups for part in parts if part.groups]),
    )


def variance_floors(graph: Graph, sample: Data, share: float) -> dict[int, FloatArray]:
    """For each observed real variable, `share` of the squared spread of each of its entries.

    A constant entry borrows the typical spread of the others.
    """
    observed = {
        number: values
        for number, values in sample.values.items()
        if isinstance(graph.variables[number], Real) and not np.isnan(values).all()
    }
    weights = np.ones(sample.rows) if sample.weights is None else sample.weights
    # The members of a plate that share parameters count as rows.
    plates, members = pooled_plates(graph), dict[int, list[int]]()
    for number in observed:
        members.setdefault(number if plates[number] < 0 else int(plates[number]), []).append(number)
    observed = {own[0]: np.concatenate([observed[n] for n in own]) for own in members.values()}
    spreads = {}
    for number, values in observed.items():
        shares = np.concatenate([weights] * (len(values) // len(weights)))
        spreads[number] = np.array([_spread(column, shares) for column in values.T])
    varying = [spread for own in spreads.values() for spread in own if spread > 0]
    typical = median(np.array(varying)) if varying else 1.0
    floors = {}
    for number, own in spreads.items():
        _require_range(graph.variables[number], observed[number], own)
        size = np.fmax(np.fmin.reduce(np.abs(observed[number]), axis=0), 0.0)
        relative = share * np.where(own > 0, own, typical) ** 2
        floors[number] = np.maximum(relative, (_ROUNDING * size) ** 2)
    return {number: floors[own[0]] for own in members.values() for number in own}


def _require_range(variable: Real, values: FloatArray, spreads: FloatArray) -> None:
    large = np.fmax.reduce(np.abs(values), axis=0) > _LARGEST
    for entry in np.flatnonzero(large | ((spreads > 0) & (spreads < 1 / _LARGEST))):
        extreme = "large" if large[entry] else "small"
        raise DataError(
            f"Column {variable.column_names[entry]!r} is on too {extreme} "
            "a scale for its variance to be a floating-point number. Rescale it."
        )


def _spread(column: FloatArray, weights: FloatArray) -> float:
    """The standard deviation, unless outliers or gaps between clusters have inflated it.

    The number of distinct values times the median step between them ignores both.
    """
    known = ~np.isnan(column)
    seen, shares = column[known], weights[known]
    ordered = np.sort(seen)
    if not len(seen) or ordered[0] == ordered[-1]:
        return 0.0
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    distinct = distinct[:: max(len(distinct) // _SPREAD_POINTS, 1)]
    span = distinct[-1] - distinct[0]
    scaled = (seen - seen[0]) / span
    scaled -= (scaled * shares).sum() / (total := shares.sum())
    deviation = span * np.sqrt((scaled**2 * shares).sum() / total)
    return float(min(deviation, len(distinct) * median(distinct[1:] - distinct[:-1])))
