"""Starting values, from the data, for the parameters that a graph leaves unset."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import encode
from pgm.errors import DataError, ModelError
from pgm.graph.closed_form import Group, Maximizer, free_entries, row_count
from pgm.graph.family import Params
from pgm.graph.graph import Graph
from pgm.graph.grouping import View
from pgm.graph.model import Model, one_set
from pgm.graph.parameters import Block
from pgm.graph.statistics import Batch, Rows
from pgm.graph.variables import Discrete, Real
from pgm.learn.counting import learned_keys
from pgm.learn.em.m_step import closed_form, groups
from pgm.learn.gradient.designs import EASY_CONDITION, MAX_PARAMETERS, design, has_design, nearest
from pgm.learn.gradient.packing import Packing
from pgm.learn.starts.constraints import conformed
from pgm.learn.starts.matching import best_labelling, distinguished
from pgm.learn.starts.seeding import Seeding
from pgm.learn.starts.subsample import sampled, variance_floors

VARIANCE_FLOOR = 1e-8
#: The weight of a row in which a gap was filled at random, against one that was observed.
_GUESS_WEIGHT = 1e-3
#: A set that fits its guessed rows exactly could never leave them, so it is mixed with a value for
#: all rows. That takes the share of this many rows, and at least `_LEAST_POOLING`.
_POOLED_ROWS, _LEAST_POOLING = 4, 0.1
_IMPOSSIBLE = -5.0


class _Proposal(NamedTuple):
    """A family's start for some sets of a factor, and the rows that it came from."""

    factor: int
    sets: slice
    rows: Batch
    params: Params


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
    return Model(graph, Starts(graph, floors).values(np.random.default_rng(rng), 0, sample)[0])


def unset_keys(graph: Graph) -> list[str]:
    return [key for key in learned_keys(graph) if not graph.blocks[key].is_set]


class Starts:
    """The starts of one graph.

    Args:
        floors: The least variances, by variable number.
        model: Start all that is free in this model but its zeros, whatever the graph gives.
        known: An M-step's `closed_forms`, for the same floors.
    """

    def __init__(
        self,
        graph: Graph,
        floors: Mapping[int, FloatArray],
        model: Model | None = None,
        known: Mapping[Any, Maximizer | None] | None = None,
    ) -> None:
        self._graph, self._model = graph, model
        keys = unset_keys(graph) if model is None else learned_keys(graph)
        self._planned = [
            (group, (known or {}).get((group.factors, group.keys)) or closed_form(group))
            for group in groups(graph, keys, floors)
        ]
        self._blocks = {key: graph.blocks[key] for key in keys}
        for key, block in self._blocks.items() if model else ():
            value = np.asarray(model and model.parameters[key])
            is_zero = (value == 0) & (block.constraint != "real")
            given = np.where(free_entries(block) & ~is_zero, np.nan, value)
            self._blocks[key] = replace(block, value=given)
        self._distinguished = distinguished(graph)

    def values(
        self, rng: np.random.Generator, variant: int, sample: Data
    ) -> tuple[dict[str, FloatArray], bool]:
        """A start's blocks, and whether it still needs an E-step to agree with the given ones.

        Variants differ in method as well as by chance; 0 is the most careful.
        """
        if not sample.rows:
            raise DataError(
                "The data have no rows, or every weight is zero. Give at least one row."
            )
        if sample.weights is not None:
            sample = replace(sample, weights=sample.weights / sample.weights.mean())
        anchors = self._model is None and variant % 4 == 0
        seeding = Seeding(self._graph, sample, rng, variant, anchors)
        named = [own for name, own in seeding.clustered.items() if name in self._distinguished]
        if named and not any(view.via != view.per for view in self._graph.views):
            seed = rng.integers(1 << 62)

            def score() -> float:
                return _log_likelihood(self._fitted(seeding, np.random.default_rng(seed)), seeding)

            best_labelling(seeding.data.codes, named, self._graph.variables.sizes, score, variant)
        return dict(self._fitted(seeding, rng).parameters), seeding.anchored

    def _fitted(self, seeding: Seeding, rng: np.random.Generator) -> Model:
        """The model that suits the completed sample."""
        graph, rows, sets = self._graph, dict[int, Batch](), dict[int, Rows]()
        values: dict[str, FloatArray] = {}
        proposed: dict[Group, list[_Proposal]] = {}
        for group, maximizer in self._planned:
            for number in group.factors:
                _require_rows(graph, number, seeding)
                rows[number], sets[number] = _factor_rows(graph, number, seeding)
            proposed[group] = list(_proposals(group, rows, {} if maximizer else sets, rng))
            values |= _averaged(group, proposed[group])
        values = {key: conformed(self._blocks[key], value) for key, value in values.items()}
        model = self._model.with_parameters(values) if self._model else Model(graph, values)
        for group, maximizer in self._planned:
            if maximizer is not None:
                count = sum(len(rows[number].weights) for number in group.factors)
                share = max(_POOLED_ROWS / (_POOLED_ROWS + count), _LEAST_POOLING)
                values |= _mixed(maximizer.maximize(model, sets), model, share, self._blocks)
            else:
                lines = _with_same_predictors(model, group, proposed[group])
                values |= {key: conformed(self._blocks[key], own) for key, own in lines.items()}
        model = if_stationary(model, values)
        if graph.is_slice and seeding.data.rows > 2 and not graph.is_discrete:
            model = if_stationary(model, self._within_steps(model, seeding))
        return model

    def _within_steps(self, model: Model, seeding: Seeding) -> dict[str, FloatArray]:
        """Noises no larger than their children's steps, where given weights act on a hidden value.

        A guess need not obey those weights, and then leaves residuals of any size.
        """
        graph, values = self._graph, {}
        for number in graph.gaussian_factors:
            *parents, child = graph.scopes[number][0].tolist()
            reals = (p for p in parents if not graph.variables.sizes[p])
            blocks = [graph.blocks[key] for key, _ in graph.bindings[number].values()]
            is_given = all(
                b.is_set for b in blocks if len(b.set_shape) == 2 and b.constraint == "real"
            )
            is_given &= graph.factors[number].family.has("linear_gaussian")
            if not (is_given and seeding.is_hidden.intersection(reals)):
                continue
            noise = graph.factors[number].family.linear_gaussian(model.sets(number))[2]
            variances = np.diagonal(noise, axis1=1, axis2=2).max(axis=0)
            steps = np.diff(seeding.data.values[child], axis=0).var(axis=0)
            shares = np.divide(
                steps / 4, variances, out=np.ones(len(steps)), where=variances * steps > 0
            ).clip(max=1)
            for block in (b for b in blocks if b.key in self._blocks and b.constraint != "real"):
                scale = shares.min() if block.set_shape == (1,) else shares
                scale = np.sqrt(np.outer(shares, shares)) if len(block.set_shape) == 2 else scale
                values[block.key] = conformed(
                    self._blocks[block.key], model.parameters[block.key] * scale
                )
        return values


def _log_likelihood(model: Model, seeding: Seeding) -> float:
    """That of the completed sample, in which an impossible row is only very unlikely."""
    total = 0.0
    for number, factor in enumerate(model.graph.factors):
        sets = model.sets(number)
        with contextlib.suppress(ModelError):
            for at, y, x, weights in _factor_rows(model.graph, number, seeding)[1].parts:
                logs = factor.family.log_prob(one_set(sets, at), y, x)
                total += float(weights @ np.where(logs > -np.inf, logs, _IMPOSSIBLE))
    return total


def blended(fitted: Model, pooled: Model, keys: list[str]) -> Model:
    """`fitted`, with these blocks kept away from the edges of their range by some of `pooled`."""
    values = {key: fitted.parameters[key] for key in keys}
    return if_stationary(pooled, _mixed(values, pooled, _LEAST_POOLING, pooled.graph.blocks))


def _mixed(
    fitted: Mapping[str, FloatArray], pooled: Model, share: float, blocks: Mapping[str, Block]
) -> dict[str, FloatArray]:
    mixed = {}
    for key, value in fitted.items():
        if (block := blocks[key]).constraint not in ("real", "log"):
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


def if_stationary(model: Model, values: Mapping[str, FloatArray]) -> Model:
    """The model with new values, except for transitions if they would have no stationary start."""
    if not (graph := model.graph).derived:
        return model.with_parameters(values)
    risky = {b.key for source in graph.derived.values() for b in graph.bindings[source].values()}
    model = model.with_parameters({key: v for key, v in values.items() if key not in risky})
    with contextlib.suppress(ModelError):
        model = model.with_parameters({key: v for key, v in values.items() if key in risky})
    return model


def _require_rows(graph: Graph, number: int, seeding: Seeding) -> None:
    factor = graph.factors[number]
    rows = seeding.data.rows * factor.copies // factor.parameter_copies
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
    weights = np.ones(len(steps)) if data.weights is None else data.weights[steps]
    weights = np.concatenate([weights] * len(scopes))
    columns, guessed = [], np.zeros(count, dtype=bool)
    for variable, copies in zip(factor.scope, scopes.T, strict=True):
        at = np.maximum(steps - variable.lag, 0) if variable.lag else steps
        guessed |= seeding.guessed[copies].take(at, axis=1).ravel()
        if data.groups and variable.via and copies[0] in seeding.by_group:
            named = data.groups.numbers[View(variable.per, variable.via)]
            columns.append(np.concatenate([seeding.by_group[copy][named] for copy in copies]))
        elif isinstance(variable, Discrete):
            columns.append(data.codes[copies].take(at, axis=1).ravel())
        else:
            columns.append(np.concatenate([data.values[copy][at] for copy in copies]))
    if 0 < np.count_nonzero(guessed) < count:
        weights = np.where(guessed, _GUESS_WEIGHT * weights, weights)
    first_input, first_child = len(factor.switches), len(factor.switches) + len(factor.inputs)
    y, x = (
        factor.target(columns[first_child:], count),
        factor.design(columns[first_input:first_child], count),
    )
    sets = (np.arange(len(scopes)) * (not factor.shared)).repeat(len(steps))
    for states, codes in zip(factor.switch_shape, columns, strict=False):
        sets = sets * states + codes
    order, ends = sets.argsort(kind="stable"), [0, *np.bincount(sets).cumsum().tolist()]
    parts = (
        Batch(own, y[run := order[first:end]], x[run], weights[run])
        for own, (first, end) in enumerate(pairwise(ends))
        if end > first and factor.applies.flat[own % factor.applies.size]
    )
    return Batch(0, y, x, weights), Rows(tuple(parts))


def _proposals(
    group: Group, rows: Mapping[int, Batch], sets: Mapping[int, Rows], rng: np.random.Generator
) -> Iterator[_Proposal]:
    """From `init`: on each set's own rows for the factors in `sets`, and else on all rows."""
    graph = group.graph
    for number in group.factors:
        factor = graph.factors[number]
        everything, targets = rows[number], [(slice(None), rows[number])]
        if number in sets:
            own = {batch.set: batch for batch in sets[number].parts}
            targets = [
                (slice(s, s + 1), _padded(own.get(s), everything, rng))
                for s in np.flatnonzero(np.resize(factor.applies, factor.set_count)).tolist()
            ]
        for chosen, batch in targets:
            params = factor.family.init(factor.signature, *batch[1:], rng)
            yield _Proposal(number, chosen, batch, params)


def _with_same_predictors(
    model: Model, group: Group, proposals: list[_Proposal]
) -> dict[str, FloatArray]:
    """Biases and weights that predict as the proposals did, before sharing and given entries.

    Beside a regressor that is far from zero, a bias suits only the weights that it came with.
    """
    graph, wanted = model.graph, []
    for number, chosen, batch, params in proposals:
        factor, batch = graph.factors[number], batch._replace(set=chosen.start)
        if has_design(factor) and (own := design(factor, number, params, batch)) and own.names:
            wanted.append((own, params))
    if not any(own.condition > EASY_CONDITION for own, _ in wanted):
        return {}
    keys = {group.key(own.factor, name) for own, _ in wanted for name in own.names}
    packing = Packing(model, [key for key in group.keys if key in keys])
    return packing.blocks(nearest(packing, wanted)) if 0 < packing.size <= MAX_PARAMETERS else {}


def _averaged(group: Group, proposals: list[_Proposal]) -> dict[str, FloatArray]:
    """Each block, from the proposals for the sets that use it."""
    totals = {b.key: np.zeros((row_count(b), *b.set_shape)) for b in group.blocks()}
    counts = {key: np.zeros(len(total)) for key, total in totals.items()}
    for number, chosen, _, params in proposals:
        for name in group.graph.bindings[number]:
            if (key := group.key(number, name)) in totals:
                place = group.rows(number, name)[chosen]
                np.add.at(totals[key], place, params[name])
                np.add.at(counts[key], place, 1)
    values = {}
    for block in group.blocks():
        total, count = totals[block.key], counts[block.key]
        total[count == 0], count[count == 0] = total[count.argmax()], count.max()
        values[block.key] = (total.T / count).T.reshape(block.shape)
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
