"""Lowers a graph and its data to one flat network: planned once, and bound for each model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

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
from pgm.plan.sites import Form, Instances, SetRows, Sites, entry_count, list_instances

#: Noisy-OR hazards are multiples of this, so that running sums of them return to exactly zero.
_HAZARD_GRID = 2.0**-32
_LOG_TABLES: WeakKeyDictionary[Model, dict[int, FloatArray]] = WeakKeyDictionary()


class Members(NamedTuple):
    """Like factors' (factors, entries) sites, which of them to list, and which to link back."""

    sites: IntArray
    strides: IntArray
    listed: BoolArray
    linked: BoolArray


def joined(arrays: Iterable[Array], dtype: type = np.int64) -> Array:
    return np.concatenate([np.empty(0, dtype=dtype), *arrays], dtype=dtype)


def bounds_of(counts: Array) -> IntArray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def spans(starts: IntArray, lengths: IntArray) -> IntArray:
    """Runs of consecutive numbers, end to end."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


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
    link_start = bounds_of(np.bincount(site[entries], minlength=site_count))
    owner = np.repeat(np.arange(len(counts)), counts)
    return Scopes(bounds_of(counts), site, stride, owner, link_start, link)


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
    """

    def __init__(self, graph: Graph, data: Data, widest: int, barren: str) -> None:
        self.graph, self.data = graph, data
        self.sites = sites = Sites(graph, data, prune=barren != "keep")
        self.groups = list(list_instances(sites, widest, keep_barren=barren != "drop"))
        self.free: BoolArray = sites.hidden & sites.needed if barren == "drop" else sites.hidden
        self.tabled = [g for g in self.groups if g.form in (Form.TABLE, Form.ROW_TABLE)]
        self.linear = [g for g in self.groups if g.form is Form.UNIT]
        self.opaque = [g for g in self.groups if g.form is Form.OPAQUE]
        self._listed = {g: g.listed(sites) for g in self.tabled if g.form is Form.ROW_TABLE}
        self._starts = bounds_of(
            np.array([_table_count(g) * math.prod(g.shape) for g in self.tabled])
        )
        self.tables, self.units = self._plan_tables(), self._plan_units()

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
        sites, parts, bases = self.sites, [], []
        for group, start in zip(self.tabled, self._starts, strict=False):
            shape = np.array(group.shape, dtype=np.int64)
            strides = np.cumprod(shape[::-1])[::-1] // shape * (shape > 1)
            table = group.copy if group.form is Form.TABLE else np.arange(len(group))
            bases.append(
                start + table * math.prod(group.shape) + sites.codes[group.sites] @ strides
            )
            linked = group.hidden.copy()
            linked[~group.needed, :-1] = False
            parts.append(Members(group.sites, strides, group.hidden, linked))
        start, cases = self._starts[-1], [group.case for group in self.tabled]
        for number, likelihood in self.data.likelihoods.items():
            members, (rows, states) = sites.every(number), likelihood.shape
            hidden = sites.hidden[members]
            parts.append(Members(members, np.ones(1, dtype=np.int64), hidden, hidden))
            bases.append(start + np.arange(rows) * states + sites.codes[members[:, 0]])
            cases.append(sites.case)
            start += likelihood.size
        scopes = make_scopes(len(sites.sizes), parts)
        return Tables(scopes, joined(bases), joined(cases), np.empty(0))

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
            start += factor.set_count * set_size
        scopes = make_scopes(len(self.sites.sizes), parts)
        cases, first = joined(group.case for group in self.linear), bounds_of(joined(dims))
        return Units(scopes, joined(bases), cases, joined(roles), joined([]), first, np.empty(0))

    def bind(self, model: Model) -> SiteNetwork:
        """The network with a model's numbers."""
        tables = [self._log_values(model, group) for group in self.tabled]
        tables += [safe_log(value).ravel() for value in self.data.likelihoods.values()]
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
            known = _LOG_TABLES.setdefault(model, {})
            if group.number not in known:
                known[group.number] = _log_tables(model, group.numbers)
            values = known[group.number]
        else:
            values, sets = np.zeros(len(group) * math.prod(group.shape)), model.sets(group.number)
            for number, at, y, x in self._listed[group]:
                try:
                    values[at] = group.factor.family.log_prob(one_set(sets, number), y, x)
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
                rows = weighted_rows(self._listed[group], own)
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


def _log_tables(model: Model, numbers: Sequence[int]) -> FloatArray:
    """The log tables of like factors, end to end; in one call if they differ only in values."""
    graph, first = model.graph, model.graph.factors[numbers[0]]

    def alike(number: int) -> bool:
        factor = graph.factors[number]
        return (
            type(factor.family) is type(first.family)
            and len(factor.switches) == len(first.switches)
            and not (factor.when or factor.family.settings())
            and all(binding.rows is None for binding in graph.bindings[number].values())
        )

    if len(numbers) == 1 or not first.family.has("log_table") or not all(map(alike, numbers)):
        return joined((model.log_table(number).ravel() for number in numbers), np.float64)
    values, sets = model.parameters, {}
    for name, (key, _) in graph.bindings[numbers[0]].items():
        stacked = np.array([values[graph.bindings[number][name].key] for number in numbers])
        sets[name] = stacked.reshape(len(numbers) * first.set_count, *graph.blocks[key].set_shape)
    return first.family.log_table(sets, first).ravel()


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
    factor, sets = group.factor, model.sets(group.number)
    applies = np.resize(factor.applies.ravel(), factor.set_count)
    constant = np.zeros(factor.set_count)
    if factor.sizes[-1]:
        link, bias, weights = factor.family.linear_predictor(sets)
        kind = {"logit": flat.LOGIT, "noisy-or": flat.NOISY_OR}[link]
        matrix = np.concatenate([bias[..., None], weights], axis=2)
        if kind == flat.NOISY_OR:
            matrix = np.ceil(matrix.clip(max=-flat.FORBIDDEN) / _HAZARD_GRID) * _HAZARD_GRID
    else:
        mean, weights, covariance = factor.family.linear_gaussian(sets)
        kind, identity = flat.GAUSSIAN, np.eye(mean.shape[1])
        try:
            root = np.linalg.cholesky(np.where(applies[:, None, None], covariance, identity))
        except np.linalg.LinAlgError:
            raise _singular(factor) from None
        own = np.broadcast_to(identity, root.shape)
        matrix = np.linalg.solve(root, np.concatenate([-mean[..., None], -weights, own], axis=2))
        constant = -np.log(np.sqrt(2 * np.pi) * np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    inputs = factor.signature.inputs
    starts = 1 + bounds_of(np.array([variable.width for variable in inputs]))[:-1]
    discrete = np.array(factor.sizes[len(factor.switches) : -1], dtype=np.int64) > 0
    gaps = starts + np.array(factor.off_states[:-1], dtype=np.int64)
    columns = np.insert(matrix, gaps[discrete], 0.0, axis=2).transpose(0, 2, 1)
    table = np.column_stack([applies, constant, columns.reshape(factor.set_count, -1)])
    return kind, table * applies[:, None]


def _singular(factor: Factor) -> UnsupportedError:
    return UnsupportedError(
        f"{factor.name} has a singular covariance, so it has no density for an approximate engine "
        "to follow. Use pgm.JunctionTree, or give it a little noise."
    )
