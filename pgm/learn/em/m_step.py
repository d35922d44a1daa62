"""The M-step of any directed graph, group by group of factors that share parameters."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from pgm.arrays import BoolArray, FloatArray, is_sparse
from pgm.errors import ModelError
from pgm.graph.closed_form import Collapse, Group, Maximizer, by_row, log_prior, row_label
from pgm.graph.family import Params
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Batch, Statistics
from pgm.learn.counting import learned_keys
from pgm.learn.em.spreads import Floored
from pgm.learn.gradient.generalized_m_step import ascend
from pgm.learn.gradient.weighted_rows import WeightedRows, merged_batches

_ASCENT_STEPS = 10


class MStep:
    """Raises the expected log-likelihood plus log prior. It is planned once for a graph.

    Each group takes the best method that is valid for it: its family's closed form, its family's
    `update` on pooled rows, or gradient ascent.

    Args:
        floors: The least variances, by variable number.
        keys: The blocks to learn. None means all that are free.
    """

    def __init__(
        self, graph: Graph, floors: Mapping[int, FloatArray], keys: Collection[str] | None = None
    ) -> None:
        for block in graph.blocks.values():
            if block.prior is not None:
                block.prior.check(block)
        learned = [key for key in learned_keys(graph) if keys is None or key in keys]
        self.groups = list(groups(graph, learned, floors))
        own = [closed_form(group) for group in self.groups]
        self._maximizers = list(map(_maximizer, self.groups, own))
        #: Those that are a family's own, for the starts to use too.
        self.closed_forms = {(g.factors, g.keys): m for g, m in zip(self.groups, own, strict=True)}
        self._pairs = list(zip(self.groups, self._maximizers, strict=True))
        #: Whether the gradient leads where it does. A family's `update` may keep limits of its own.
        self.is_smooth = not any(
            isinstance(m, _PooledUpdate) and group.factors[0] not in graph.reading
            for group, m in self._pairs
        )
        self.is_closed_form = all(m.is_closed_form for m in self._maximizers)
        self._is_trusted = self.is_closed_form and not graph.derived

    def __call__(
        self,
        model: Model,
        statistics: Mapping[int, Statistics],
        distant: Mapping[Group, WeightedRows] | None = None,
    ) -> Model:
        """`distant` stands in for the statistics of groups whose rows are not at hand."""
        values: dict[str, FloatArray] = {}
        for group, maximizer in self._pairs:
            if distant and group in distant:
                values |= _Ascent(group).ascended(model, distant[group])
            else:
                values |= maximizer.maximize(model, statistics)
        return model.with_valid(values) if self._is_trusted else model.with_parameters(values)

    def floors(self) -> dict[str, FloatArray]:
        return {key: own for m in self._maximizers for key, own in m.floors().items()}

    def allows(self, model: Model, moved: Model) -> bool:
        """Whether a move keeps each variance above its floor, or no further below it."""
        return all(
            (share := m.floor_share(moved)) > 0.999 or share > 0.999 * m.floor_share(model)
            for m in self._maximizers
        )

    def collapses(self, model: Model, statistics: Mapping[int, Statistics]) -> list[Collapse]:
        return [found for m in self._maximizers for found in m.collapses(model, statistics)]

    def flaws(self, model: Model, statistics: Mapping[int, Statistics]) -> list[str]:
        return [found for m in self._maximizers for found in m.flaws(model, statistics)]


def groups(
    graph: Graph, keys: Collection[str], floors: Mapping[int, FloatArray]
) -> Iterator[Group]:
    """The factors that use `keys`, split wherever they share none."""
    users: dict[str, list[int]] = {key: [] for key in keys}
    for number, bound in enumerate(graph.bindings):
        for key, _ in bound.values():
            if key in users:
                users[key].append(number)
    while users:
        own, factors = [next(iter(users))], set[int]()
        queued = set(own)
        for key in own:
            factors.update(found := users.pop(key))
            linked = (b.key for number in found for b in graph.bindings[number].values())
            fresh = [k for k in dict.fromkeys(linked) if k in users and k not in queued]
            own += fresh
            queued.update(fresh)
        yield Group(graph, tuple(sorted(factors)), tuple(own), floors)


def closed_form(group: Group) -> Maximizer | None:
    families = [group.graph.factors[number].family for number in group.factors]
    alike = len({type(family) for family in families}) == 1
    return families[0].maximizer(group) if alike else None


def needs_rows(group: Group) -> bool:
    """Whether a group's statistics grow with the data."""
    factors = (group.graph.factors[number] for number in group.factors)
    return not all(
        f.is_table or f.family.has("linear_gaussian") or f.family.has("condensed") for f in factors
    )


def _maximizer(group: Group, own: Maximizer | None) -> Maximizer:
    chosen = own or _PooledUpdate.if_valid(group) or _Ascent(group)
    starts = [start for start, source in group.graph.derived.items() if source in group.factors]
    return _WithStationaryStart(group, chosen, starts) if starts else chosen


class _Ascent(Floored):
    def maximize(self, model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
        return self.ascended(model, WeightedRows(model.graph, statistics, self._group.factors))

    def ascended(self, model: Model, rows: WeightedRows) -> dict[str, FloatArray]:
        moved = ascend(model, self._group.keys, rows, _ASCENT_STEPS, self.least(model))
        return {key: moved.parameters[key] for key in self._group.keys}


class _WithStationaryStart(Maximizer):
    """A transition also sets its start, so its own maximum is only a proposal to ascend from."""

    def __init__(self, group: Group, inner: Maximizer, starts: list[int]) -> None:
        self._group, self._inner, self._factors = group, inner, [*group.factors, *starts]

    def maximize(self, model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
        rows, values = WeightedRows(model.graph, statistics, self._factors), None
        try:
            values = self._inner.maximize(model, statistics)
            proposal = model.with_parameters(values)
            if rows.value(proposal) + log_prior(proposal) >= rows.value(model) + log_prior(model):
                model = proposal
        except ModelError:
            # The proposal has no stationary distribution; anything earlier is a real fault.
            if values is None:
                raise
        return _Ascent(self._group).ascended(model, rows)

    def collapses(self, model: Model, statistics: Mapping[int, Statistics]) -> list[Collapse]:
        return self._inner.collapses(model, statistics)

    def floors(self) -> dict[str, FloatArray]:
        return self._inner.floors()

    def floor_share(self, model: Model) -> float:
        return self._inner.floor_share(model)


class _PooledUpdate(Floored):
    """The family's `update` for each parameter set, on the rows of all the factors that use it."""

    def __init__(self, group: Group, keys: Mapping[str, str], free: BoolArray) -> None:
        super().__init__(group)
        self._free = free
        self._family = group.graph.factors[group.factors[0]].family
        self._blocks = {name: group.graph.blocks[key] for name, key in keys.items()}
        self._leading = next(name for name, key in keys.items() if key in group.keys)

    @classmethod
    def if_valid(cls, group: Group) -> "_PooledUpdate | None":
        """`update` knows of no prior or tie, and needs each set to be wholly free or frozen."""
        graph, first = group.graph, group.factors[0]
        family, names = graph.factors[first].family, list(graph.bindings[first])
        keys = {n: group.key(first, n) for n in names}
        filled = [name for name in names if 0 not in graph.blocks[keys[name]].shape]

        def is_like_first(number: int) -> bool:
            other = graph.factors[number].family
            if type(other) is not type(family) or repr(other.settings()) != repr(family.settings()):
                return False
            if list(graph.bindings[number]) != names:
                return False
            rows = group.rows(number, filled[0])
            return all(
                group.key(number, n) == keys[n] and np.array_equal(group.rows(number, n), rows)
                for n in filled
            )

        plain = all(block.prior is None and block.index is None for block in group.blocks())
        if not (family.has("update") and plain and all(map(is_like_first, group.factors))):
            return None
        masks = [group.free(keys[name]) for name in filled]
        free = np.concatenate([mask.reshape(len(mask), -1) for mask in masks], axis=1)
        whole = (free == free[:, :1]).all() and len({keys[n] for n in filled}) == len(filled)
        return cls(group, keys, free[:, 0]) if whole else None

    def _pooled(self, statistics: Mapping[int, Statistics]) -> dict[int, list[Batch]]:
        """The batches of each free set that has rows."""
        group, pooled = self._group, dict[int, list[Batch]]()
        for number in filter(statistics.__contains__, group.factors):
            rows = group.rows(number, self._leading)
            for batch in merged_batches(group.graph.factors[number], statistics[number]):
                if self._free[rows[batch.set]] and batch.weights.any():
                    pooled.setdefault(int(rows[batch.set]), []).append(batch)
        return pooled

    def _is_sparse(self, statistics: Mapping[int, Statistics]) -> bool:
        """`update` may take the square of the width, and so is not given sparse rows."""
        parts = (getattr(statistics.get(number), "parts", ()) for number in self._group.factors)
        return any(is_sparse(batch.x) for own in parts for batch in own[:1])

    def _sets(self, model: Model) -> Params:
        return {name: by_row(b, model.parameters[b.key]).copy() for name, b in self._blocks.items()}

    def maximize(self, model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
        if self._is_sparse(statistics):
            return _Ascent(self._group).maximize(model, statistics)
        sets, blocks = self._sets(model), self._blocks
        pooled = self._pooled(statistics)
        found = self._family.updates(
            [_one(sets, r) for r in pooled], [*map(_joined, pooled.values())]
        )
        for row, params in zip(pooled, found, strict=True):
            for name, value in params.items():
                if sets[name].size:
                    sets[name][row] = value
        new = {b.key: sets[name].reshape(b.shape) for name, b in blocks.items() if sets[name].size}
        return new | {key: np.maximum(new[key], own) for key, own in self.least(model).items()}

    def flaws(self, model: Model, statistics: Mapping[int, Statistics]) -> list[str]:
        if not self._family.has("flaw") or self._is_sparse(statistics):
            return []
        sets, name = self._sets(model), model.graph.factors[self._group.factors[0]].name
        return [
            f"In {name}{row_label(self._blocks[self._leading], row)}, {flaw}"
            for row, batches in self._pooled(statistics).items()
            if (flaw := self._family.flaw(_one(sets, row), *_joined(batches)))
        ]


def _one(sets: Params, row: int) -> Params:
    return {name: value[row if value.size else 0].copy() for name, value in sets.items()}


def _joined(batches: list[Batch]) -> tuple[np.ndarray, FloatArray, FloatArray]:
    """`y`, `x` and `weights` of all the batches. Hard targets among soft ones are made soft."""
    if len(batches) == 1:
        return batches[0][1:]
    widest = max((batch.y for batch in batches), key=np.ndim)
    targets = [b.y if b.y.ndim == widest.ndim else np.eye(widest.shape[1])[b.y] for b in batches]
    x, weights = (np.concatenate([batch[part] for batch in batches]) for part in (2, 3))
    return np.concatenate(targets), x, weights
