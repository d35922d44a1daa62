"""Lowers a graph and its data to one flat network: planned once, and bound for each model."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, safe_log
from pgm.data.encoded import Data
from pgm.errors import ModelError, UnsupportedError
from pgm.graph.factors import Factor
from pgm.graph.graph import Graph
from pgm.graph.model import Model, one_set
from pgm.graph.statistics import Batch, Counts, Rows, Statistics, pooled
from pgm.kernels import sites as flat
from pgm.kernels.sites import Scopes, SiteNetwork, Tables, Units
from pgm.plan.approximate.sites import Form, Instances, SetRows, Sites, entry_count, list_instances
from pgm.scopes import bounds, row_major

#: Noisy-OR hazards are multiples of this, so that running sums of them return to exactly zero.
_HAZARD_GRID = 2.0**-32
#: With more parameter sets than this, a row table is not evaluated set by set.
_FEW_SETS = 16


class Members(NamedTuple):
    """Like factors' (factors, entries) sites, which of them to list, and which to link back."""

    sites: IntArray
    strides: IntArray
    listed: BoolArray
    linked: BoolArray


def joined(arrays: Iterable[Array], dtype: type = np.int64) -> Array:
    return np.concatenate([np.empty(0, dtype=dtype), *arrays], dtype=dtype)


def make_scopes(site_count: int, parts: Sequence[Members]) -> Scopes:
    counts = joined(part.listed.sum(axis=1) for part in parts)
    site = joined(part.sites[part.listed] for part in parts)
    stride = joined(np.broadcast_to(p.strides, p.sites.shape)[p.listed] for p in parts)
    linked = joined((part.linked[part.listed] for part in parts), bool)
    return linked_scopes(site_count, counts, site, stride, linked)


def linked_scopes(
    site_count: int, counts: IntArray, site: IntArray, stride: IntArray, linked: BoolArray
) -> Scopes:
    entries = np.flatnonzero(linked)
    link = entries[np.argsort(site[entries], kind="stable")]
    link_start = bounds(np.bincount(site[entries], minlength=site_count))
    owner = np.repeat(np.arange(len(counts)), counts)
    return Scopes(bounds(counts), site, stride, owner, link_start, link)


def joined_scopes(first: Scopes, second: Scopes) -> Scopes:
    site = joined([first.site, second.site])
    linked = np.zeros(len(site), dtype=bool)
    linked[first.link] = linked[len(first.site) + second.link] = True
    counts = joined([np.diff(first.start), np.diff(second.start)])
    stride = joined([first.stride, second.stride])
    return linked_scopes(len(first.link_start) - 1, counts, site, stride, linked)


def with_tables(
    net: SiteNetwork, scopes: Scopes, base: IntArray, case: IntArray, values: FloatArray
) -> SiteNetwork:
    """A network with more tables after its own."""
    own = net.tables
    tables = Tables(
        joined_scopes(own.scopes, scopes),
        joined([own.base, base + len(own.values)]),
        joined([own.case, case]),
        np.concatenate([own.values, values]),
    )
    return net._replace(tables=tables)


class Grounding:
    """The structure of a flat network.

    Args:
        widest: The most joint states of hidden inputs for which a linear predictor becomes a table.
        barren: What becomes of conditionals whose child has no observed descendant. "drop" leaves
            them out, "follow" lets them bear on their child alone, and "keep" treats them as any.
            Only with "drop" are the factors' statistics kept apart.
    """

    def __init__(self, graph: Graph, data: Data, widest: int, barren: str) -> None:
        self.graph, self.data = graph, data
        self.sites = sites = Sites(graph, data, prune=barren != "keep")
        self._pruned, query = barren != "keep", barren != "drop"
        self.groups = list(list_instances(sites, widest, keep_barren=query, merge=query))
        self.free: BoolArray = sites.hidden & sites.needed if barren == "drop" else sites.hidden
        self.tabled = [g for g in self.groups if g.form in (Form.TABLE, Form.ROW_TABLE)]
        self.linear = [g for g in self.groups if g.form is Form.UNIT]
        self.opaque = [g for g in self.groups if g.form is Form.OPAQUE]
        self._starts = bounds(np.array([_table_count(g) * math.prod(g.shape) for g in self.tabled]))
        self.tables, self.units = self._plan_tables(), self._plan_units()

    def given(self, data: Data) -> "Grounding | None":
        """The same structure with other values, if `data` observes the same sites."""
        sites, old = Sites(self.graph, data, self._pruned), self.sites
        same = list(data.likelihoods) == list(self.data.likelihoods) and all(
            np.array_equal(getattr(sites, name), getattr(old, name))
            for name in ("hidden", "needed", "case")
        )
        if not same:
            return None
        other = copy.copy(self)
        other.data, other.sites = data, sites
        if not np.array_equal(sites.codes, old.codes):
            other.tables = self.tables._replace(base=other._bases())
        vars(other).pop("_listed", None)
        return other

    @cached_property
    def _listed(self) -> dict[Instances, tuple[IntArray, Array, FloatArray]]:
        return {g: g.listed(self.sites) for g in self.tabled if g.form is Form.ROW_TABLE}

    @cached_property
    def _soft(self) -> IntArray:
        """The sites that have soft evidence, by variable and then row."""
        numbers = np.fromiter(self.data.likelihoods, np.int64)
        return self.sites.of(numbers[:, None], np.arange(self.data.rows)).ravel()

    @property
    def cases(self) -> int:
        return len(self.data.bounds) - 1

    @property
    def case_weights(self) -> FloatArray:
        weights = self.data.weights
        return np.ones(self.cases) if weights is None else weights[self.data.bounds[:-1]]

    def entropies(
        self, probabilities: FloatArray, times: Any = 1, deviations: FloatArray | None = None
    ) -> FloatArray:
        """For each case, the sum of its free sites' entropies, each counted `times`.

        `probabilities` lists all states. A real site is a Gaussian with these `deviations`.
        """
        sizes, p = self.sites.sizes, probabilities
        owners = np.repeat(np.arange(len(sizes)), sizes)
        by_site = -np.bincount(owners, p * np.log(np.where(p > 0, p, 1)), len(sizes)).astype(float)
        real = np.flatnonzero(self.free & (sizes == 0))
        if deviations is not None:
            by_site[real] = np.log(np.sqrt(2 * np.pi * np.e) * deviations[real])
        cases = np.repeat(self.sites.case, self.sites.width)
        return np.bincount(cases, by_site * times * self.free, self.cases).astype(np.float64)

    def linked(self, group: Instances, members: IntArray) -> BoolArray:
        """Which `members` a group's instances bear on: all hidden ones, or a barren child."""
        hidden = self.sites.hidden[members]
        if not group.needed.all():
            hidden[~group.needed, : -entry_count(group.factor.scope[-1])] = False
        return hidden

    def _plan_tables(self) -> Tables:
        sites, parts = self.sites, []
        for group in self.tabled:
            linked = group.hidden.copy()
            linked[~group.needed, :-1] = False
            parts.append(Members(group.sites, _strides(group), group.hidden, linked))
        hidden = sites.hidden[self._soft, None]
        parts.append(Members(self._soft[:, None], np.ones(1, dtype=np.int64), hidden, hidden))
        cases = joined([*(group.case for group in self.tabled), sites.case_of(self._soft)])
        return Tables(make_scopes(len(sites.sizes), parts), self._bases(), cases, np.empty(0))

    def _bases(self) -> IntArray:
        """Where each table starts, at the observed states."""
        codes, bases = self.sites.codes, []
        for group, start in zip(self.tabled, self._starts, strict=False):
            table = group.copy if group.form is Form.TABLE else np.arange(len(group))
            bases.append(
                start + table * math.prod(group.shape) + codes[group.sites] @ _strides(group)
            )
        soft = self._starts[-1] + bounds(self.sites.sizes[self._soft])[:-1]
        return joined([*bases, soft + codes[self._soft]])

    def _plan_units(self) -> Units:
        parts, bases, roles, dims, start = [], [], [], [], 0
        for group in self.linear:
            factor, members = group.factor, group.scalars
            role, strides, set_size = _unit_layout(factor)
            listed = np.ones(members.shape, dtype=bool)
            parts.append(Members(members, strides, listed, self.linked(group, members)))
            bases.append(start + group.copy * math.prod(factor.switch_shape) * set_size)
            roles.append(np.tile(role, len(group)))
            dims.append(np.full(len(group), factor.scope[-1].width))
            start += group.set_count * set_size
        scopes = make_scopes(len(self.sites.sizes), parts)
        cases, first = joined(group.case for group in self.linear), bounds(joined(dims))
        return Units(scopes, joined(bases), cases, joined(roles), joined([]), first, np.empty(0))

    def bind(self, model: Model) -> SiteNetwork:
        """The network with a model's numbers."""
        tables = [self._log_values(model, group) for group in self.tabled]
        tables.append(safe_log(np.concatenate([[], *self.data.likelihoods.values()], axis=None)))
        linear = [_coefficients(model, group) for group in self.linear]
        kinds = (np.full(len(g), kind) for g, (kind, _) in zip(self.linear, linear, strict=True))
        coefficients = joined((values.ravel() for _, values in linear), np.float64)
        return SiteNetwork(
            self.sites.sizes,
            self.sites.slot,
            self.tables._replace(values=joined(tables, np.float64)),
            self.units._replace(kind=joined(kinds), coefficients=coefficients),
        )

    def _log_values(self, model: Model, group: Instances) -> FloatArray:
        if group.form is Form.TABLE:
            values: FloatArray = _kept(_log_tables, model, group)
        else:
            try:
                values = _row_values(model, group, *self._listed[group])
            except np.linalg.LinAlgError:
                raise _singular(group.factor) from None
        if not (values < np.inf).all():
            raise ModelError(
                f"The log density of {group.factor.name} is NaN or infinite. Check its family's "
                "`log_prob`, and that the data are within its support."
            )
        return values

    def table_statistics(self, counts: FloatArray) -> dict[int, Statistics]:
        """The statistics of tabled factors, from a weight for each of the tables' `values`."""
        parts: list[dict[int, Statistics]] = []
        for group, start, end in zip(self.tabled, self._starts, self._starts[1:], strict=False):
            own = counts[start:end]
            if group.form is Form.TABLE:
                tables = own.reshape(len(group.numbers), -1, *group.shape)
                parts.append(dict(zip(group.numbers, map(Counts, tables), strict=True)))
            else:
                rows = weighted_rows(group.by_set(*self._listed[group]), own)
                parts.append({group.number: rows})
        return pooled(*parts)

    def drawn_statistics(
        self, groups: Iterable[Instances], codes: Array, reals: FloatArray
    ) -> dict[int, Statistics]:
        """The statistics of some groups, averaged over (draws, sites) states."""
        shares = self.case_weights / len(codes)
        return pooled(
            *(
                {
                    g.number: weighted_rows(
                        g.at_states(codes, reals), np.tile(shares[g.case], len(codes))
                    )
                }
                for g in groups
            )
        )

    def refuse(self, groups: Sequence[Instances], engine: str, reason: str) -> None:
        """Refuse the first of some groups that an engine cannot handle, if there is any."""
        for group in groups[:1]:
            raise UnsupportedError(
                f"{engine} cannot handle {group.factor.name}, a "
                f"{type(group.factor.family).__name__}: {reason}. Use pgm.Gibbs, or "
                "pgm.JunctionTree if the graph has an exact plan."
            )


def weighted_rows(rows: Iterable[SetRows], weights: FloatArray) -> Rows:
    def batches() -> Iterator[Batch]:
        for number, at, y, x in rows:
            seen = weights[at] > 0
            if seen.any():
                yield Batch(number, y[seen], x[seen], weights[at][seen])

    return Rows(tuple(batches()))


def _kept(make: Callable[[Model, Instances], Any], model: Model, group: Instances) -> Any:
    known, key = model.kept.get(Grounding, dict), (make, group.source)
    if key not in known:
        known[key] = make(model, group)
    return known[key]


def _log_tables(model: Model, instances: Instances) -> FloatArray:
    return instances.source.log_tables(model)


def _first_equal_sets(model: Model, group: Instances) -> IntArray:
    parts = [value.reshape(group.set_count, -1) for value in group.source.sets(model).values()]
    table = np.column_stack([np.resize(group.factor.applies, group.set_count), *parts])
    _, first, numbers = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return first[numbers.ravel()]


def _row_values(
    model: Model, group: Instances, numbers: IntArray, y: Array, x: FloatArray
) -> FloatArray:
    """The log density of each row under its parameter set."""
    family, sets, values = group.factor.family, group.source.sets(model), np.zeros(len(numbers))
    if group.set_count > _FEW_SETS:
        if family.has("linear_gaussian") and len(numbers) <= _FEW_SETS * group.set_count:
            matrix, constant = _kept(_whitened, model, group)
            terms = np.column_stack([np.ones(len(x)), x, y])
            squares = (np.einsum("rij,rj->ri", matrix[numbers], terms) ** 2).sum(axis=1)
            applies = np.resize(group.factor.applies, group.set_count)
            return np.where(applies[numbers], constant[numbers] - squares / 2, 0.0)
        numbers = _kept(_first_equal_sets, model, group)[numbers]
    for number, at, own_y, own_x in group.by_set(numbers, y, x):
        values[at] = family.log_prob(one_set(sets, number), own_y, own_x)
    return values


def _whitened(model: Model, group: Instances) -> tuple[FloatArray, FloatArray]:
    """For each Gaussian set, the map from [1, x, y] to its white residual, and its log constant."""
    mean, weights, covariance = group.factor.family.linear_gaussian(group.source.sets(model))
    applies, identity = np.resize(group.factor.applies, group.set_count), np.eye(mean.shape[1])
    try:
        root = np.linalg.cholesky(np.where(applies[:, None, None], covariance, identity))
    except np.linalg.LinAlgError:
        raise _singular(group.factor) from None
    own = np.broadcast_to(identity, root.shape)
    matrix = np.linalg.solve(root, np.concatenate([-mean[..., None], -weights, own], axis=2))
    return matrix, -np.log(np.sqrt(2 * np.pi) * np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)


def _strides(group: Instances) -> IntArray:
    shape = np.array(group.shape, dtype=np.int64)
    return np.asarray(row_major(shape[None])[0] * (shape > 1))


def _table_count(group: Instances) -> int:
    own = group.factor.parameter_copies * len(group.numbers)
    return own if group.form is Form.TABLE else len(group)


def _unit_layout(factor: Factor) -> tuple[IntArray, IntArray, int]:
    """The role and stride of each site of a unit, and the size of one set of coefficients."""
    dim, switches = factor.scope[-1].width, len(factor.switches)
    roles: list[int] = []
    strides: list[int] = []
    end = flat.BIAS + dim
    for variable, size in zip(factor.scope[switches:-1], factor.sizes[switches:], strict=False):
        roles += [flat.STATE_INPUT] if size else [flat.REAL_INPUT] * variable.width
        strides += [end] if size else range(end, end + variable.width * dim, dim)
        end += (size or variable.width) * dim
    if factor.sizes[-1]:
        roles, strides = [*roles, flat.STATE_CHILD], [*strides, factor.off_states[-1]]
    else:
        roles, strides = roles + [flat.REAL_CHILD] * dim, [*strides, *range(end, end + dim**2, dim)]
        end += dim**2
    steps = [end * math.prod(factor.switch_shape[axis + 1 :]) for axis in range(switches)]
    return np.array([flat.SWITCH] * switches + roles), np.array(steps + strides), end


def _coefficients(model: Model, group: Instances) -> tuple[int, FloatArray]:
    """A unit's link, and its (sets, coefficients). A discrete input's off state gets zeros."""
    factor, sets = group.factor, group.source.sets(model)
    applies = np.resize(factor.applies.ravel(), group.set_count)
    constant = np.zeros(group.set_count)
    if factor.sizes[-1]:
        family = factor.family
        kind = flat.NOISY_OR if family.has("hazard") else flat.LOGIT
        bias, weights = family.hazard(sets) if kind == flat.NOISY_OR else family.log_odds(sets)
        matrix = np.concatenate([bias[..., None], weights], axis=2)
        if kind == flat.NOISY_OR:
            matrix = np.ceil(matrix.clip(max=-flat.FORBIDDEN) / _HAZARD_GRID) * _HAZARD_GRID
    else:
        kind, (matrix, constant) = flat.GAUSSIAN, _whitened(model, group)
    inputs = factor.signature.inputs
    starts = 1 + bounds(np.array([variable.width for variable in inputs]))[:-1]
    discrete = np.array(factor.sizes[len(factor.switches) : -1], dtype=np.int64) > 0
    gaps = starts + np.array(factor.off_states[:-1], dtype=np.int64)
    columns = np.insert(matrix, gaps[discrete], 0.0, axis=2).transpose(0, 2, 1)
    table = np.column_stack([applies, constant, columns.reshape(group.set_count, -1)])
    return kind, table * applies[:, None]


def _singular(factor: Factor) -> UnsupportedError:
    return UnsupportedError(
        f"{factor.name} has a singular covariance, so it has no density for an approximate engine "
        "to follow. Use pgm.JunctionTree, or give it a little noise."
    )
