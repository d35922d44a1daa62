"""Starting values, from the data, for the parameters that a graph leaves unset."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import encode
from pgm.errors import DataError, ModelError
from pgm.graph.closed_form import Group, by_row, row_count, tie_numbers, tied_sums
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Block
from pgm.graph.statistics import Batch, Rows
from pgm.graph.variables import Discrete, Real
from pgm.learn.counting import learned_keys
from pgm.learn.em.m_step import closed_form, groups
from pgm.learn.starts.seeding import Seeding
from pgm.learn.starts.subsample import sampled, variance_floors

VARIANCE_FLOOR = 1e-8
#: The weight of a row in which a gap was filled at random, against one that was observed.
_GUESS_WEIGHT = 1e-3
#: A set that fits its guessed rows exactly could never leave them, so it is mixed with a value for
#: all rows. That takes the share of this many rows, and at least `_LEAST_POOLING`.
_POOLED_ROWS, _LEAST_POOLING = 4, 0.1
_MAX_REPAIRS = 2000


def initialize(
    graph: Graph,
    frame: Any,
    *,
    lengths: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    rng: Seed = None,
) -> Model:
    """The graph's own values, and a start from the data for all that it leaves unset."""
    if not unset_keys(graph):
        return Model(graph)
    data = encode(graph, frame, lengths=lengths, weights=weights)
    rows = data.rows if data.weights is None else int(np.count_nonzero(data.weights))
    sample = sampled(graph, data, 0, rows)
    floors = variance_floors(graph, sample, VARIANCE_FLOOR)
    return start(graph, sample, floors, np.random.default_rng(rng), 0)[0]


def unset_keys(graph: Graph) -> list[str]:
    return [key for key in learned_keys(graph) if not graph.blocks[key].is_set]


def start(
    graph: Graph,
    sample: Data,
    floors: Mapping[int, FloatArray],
    rng: np.random.Generator,
    variant: int,
) -> tuple[Model, bool]:
    """A start, and whether it still needs an E-step to agree with the given parameters."""
    if not sample.rows:
        raise DataError("The data have no rows, or every weight is zero. Give at least one row.")
    seeding = Seeding(graph, sample, rng, variant)
    planned = [(group, closed_form(group)) for group in groups(graph, unset_keys(graph), floors)]
    rows: dict[int, Batch] = {}
    sets: dict[int, Rows] = {}
    values: dict[str, FloatArray] = {}
    for group, maximizer in planned:
        for number in group.factors:
            _require_rows(graph, number, seeding)
            rows[number], sets[number] = _factor_rows(graph, number, seeding)
        values |= _from_families(group, rows, {} if maximizer else sets, rng)
    model = Model(graph, values)
    for group, maximizer in planned:
        if maximizer is not None:
            count = sum(len(rows[number].weights) for number in group.factors)
            share = max(_POOLED_ROWS / (_POOLED_ROWS + count), _LEAST_POOLING)
            values |= _mixed(maximizer.maximize(model, sets), model, share)
    return _if_stationary(model, values), seeding.anchored


def blended(fitted: Model, pooled: Model, keys: list[str]) -> Model:
    """`fitted`, with these blocks kept away from the edges of their range by some of `pooled`."""
    values = {key: fitted.parameters[key] for key in keys}
    return _if_stationary(pooled, _mixed(values, pooled, _LEAST_POOLING))


def _mixed(fitted: Mapping[str, FloatArray], pooled: Model, share: float) -> dict[str, FloatArray]:
    mixed = {}
    for key, value in fitted.items():
        block = pooled.graph.blocks[key]
        if block.constraint not in ("real", "log"):
            target = pooled.parameters[key]
            value = value + share * (target * _reach(block, value, share * target) - value)
        mixed[key] = conformed(block, value)
    return mixed


def _reach(block: Block, value: FloatArray, added: FloatArray) -> float:
    """The share of `added` that does not swamp every set, as an outlier's variance would."""
    if block.constraint == "covariance":
        value, added = (np.diagonal(part, axis1=-2, axis2=-1) for part in (value, added))
    elif block.constraint != "nonnegative":
        return 1.0
    return min(float((value[added > 0] / added[added > 0]).max(initial=0)), 1.0) or 1.0


def _if_stationary(model: Model, values: Mapping[str, FloatArray]) -> Model:
    """The model with new values, except for transitions if they would have no stationary start."""
    graph = model.graph
    risky = {b.key for source in graph.derived.values() for b in graph.bindings[source].values()}
    model = model.with_parameters({key: v for key, v in values.items() if key not in risky})
    with contextlib.suppress(ModelError):
        model = model.with_parameters({key: v for key, v in values.items() if key in risky})
    return model


def _require_rows(graph: Graph, number: int, seeding: Seeding) -> None:
    factor, rows = graph.factors[number], seeding.data.rows
    if not (factor.directed and isinstance(factor.signature.child, Real)):
        return
    for variable in graph.scopes[number][0, : len(factor.switches)].tolist():
        if (states := graph.variables.sizes[variable]) > rows and variable in seeding.is_hidden:
            raise DataError(
                f"The hidden {graph.variables[variable].name!r} has {states} states, but the data "
                f"have only {rows} rows. Use fewer states, or give the values of {factor.name}."
            )


def _factor_rows(graph: Graph, number: int, seeding: Seeding) -> tuple[Batch, Rows]:
    """A factor's rows in the completed sample: all together, and by parameter set."""
    factor, data, scopes = graph.factors[number], seeding.data, graph.scopes[number]
    steps = np.flatnonzero(data.during(graph.spans[number], slice(0, data.rows)))
    if not len(steps):
        steps = np.arange(data.rows)
    count = len(scopes) * len(steps)
    weights = np.tile(
        np.ones(len(steps)) if data.weights is None else data.weights[steps], len(scopes)
    )
    columns, guessed = [], np.zeros(count, dtype=bool)
    for variable, copies in zip(factor.scope, scopes.T, strict=True):
        at = (steps - variable.lag).clip(0)
        guessed |= seeding.guessed[copies[:, None], at].ravel()
        if isinstance(variable, Discrete):
            columns.append(data.codes[copies[:, None], at].ravel())
        else:
            columns.append(np.concatenate([data.values[copy][at] for copy in copies]))
    weights = np.where(guessed & ~guessed.all(), _GUESS_WEIGHT * weights, weights)
    first_input, first_child = len(factor.switches), len(factor.switches) + len(factor.inputs)
    y, x = (
        factor.target(columns[first_child:], count),
        factor.design(columns[first_input:first_child], count),
    )
    sets = np.repeat(np.arange(len(scopes)) * (not factor.shared), len(steps))
    for states, codes in zip(factor.switch_shape, columns, strict=False):
        sets = sets * states + codes
    kept = np.flatnonzero(np.resize(factor.applies, factor.set_count)[sets])
    kept = kept[np.argsort(sets[kept], kind="stable")]
    runs = np.split(kept, np.flatnonzero(np.diff(sets[kept])) + 1) if len(kept) else []
    parts = tuple(Batch(int(sets[run[0]]), y[run], x[run], weights[run]) for run in runs)
    return Batch(0, y, x, weights), Rows(parts)


def _from_families(
    group: Group, rows: Mapping[int, Batch], sets: Mapping[int, Rows], rng: np.random.Generator
) -> dict[str, FloatArray]:
    """Each block from `init`: on its own rows for the factors in `sets`, and else on all rows."""
    graph = group.graph
    totals = {b.key: np.zeros((row_count(b), *b.set_shape)) for b in group.blocks()}
    counts = {key: np.zeros(len(total)) for key, total in totals.items()}
    for number in group.factors:
        factor = graph.factors[number]
        everything, targets = rows[number], [(slice(None), rows[number])]
        if number in sets:
            own = {batch.set: batch for batch in sets[number].parts}
            targets = [
                (slice(s, s + 1), _padded(own.get(s), everything, rng))
                for s in np.flatnonzero(np.resize(factor.applies, factor.set_count)).tolist()
            ]
        places = {name: group.rows(number, name) for name in graph.bindings[number]}
        for chosen, batch in targets:
            params = factor.family.init(factor.signature, *batch[1:], rng)
            for name, place in places.items():
                if (key := group.key(number, name)) in totals:
                    np.add.at(totals[key], place[chosen], params[name])
                    np.add.at(counts[key], place[chosen], 1)
    values = {}
    for block in group.blocks():
        total, count = totals[block.key], counts[block.key]
        total[count == 0], count[count == 0] = total[count.argmax()], count.max()
        values[block.key] = conformed(block, (total.T / count).T.reshape(block.shape))
    return values


def _padded(own: Batch | None, everything: Batch, rng: np.random.Generator) -> Batch:
    """A set's rows and, for the weight of one, a few from anywhere, so that none is degenerate."""
    if own is not None and len(own.weights) == len(everything.weights):
        return own
    extra = rng.integers(len(everything.weights), size=16)
    weights = np.full(len(extra), everything.weights.mean() / len(extra))
    parts = [Batch(0, everything.y[extra], everything.x[extra], weights), *([own] if own else [])]
    y, x, weights = (np.concatenate([batch[field] for batch in parts]) for field in (1, 2, 3))
    return Batch(0, y, x, weights)


def conformed(block: Block, value: FloatArray) -> FloatArray:
    """A value near this one that has the block's given entries and ties, and is in its range."""
    if block.value is None and block.index is None:
        return value
    given = np.full(block.shape, np.nan) if block.value is None else block.value
    ties = tie_numbers(block)
    spread = np.full(ties.max() + 1, np.nan)
    np.fmax.at(spread, ties, given)
    given = spread[ties]
    known, sizes = ~np.isnan(given), tied_sums(ties, np.ones(block.shape))
    value = np.where(known, given, tied_sums(ties, value) / sizes)
    for _ in range(_MAX_REPAIRS):
        if block.constraint == "simplex":
            spare = 1 - value.sum(axis=-1, keepdims=True, where=known)
            held = value.sum(axis=-1, keepdims=True, where=~known)
            if np.abs(held - spare).max() < 1e-14:
                break
            scaling = np.log(
                np.divide(spare, held, out=np.ones(held.shape), where=held > 0).clip(1e-300)
            )
            scaling = tied_sums(ties, np.broadcast_to(scaling, block.shape)) / sizes
            value = np.where(known, given, value * np.exp(scaling))
        elif block.constraint == "covariance":
            matrices = by_row(block, value)
            if np.linalg.eigvalsh(matrices).min() >= 0:
                break
            on_diagonal = np.eye(block.shape[-1], dtype=bool)
            value = np.where(known, given, value * np.where(on_diagonal, 1.25, 0.5))
        else:
            break
    return value
