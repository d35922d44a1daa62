"""A network's factors, unrolled over the rows of some data. It holds no parameter."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, safe_log
from pgm.data.encoded import Data
from pgm.errors import ImpossibleEvidenceError, ModelError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics, pooled
from pgm.kernels.sites import SiteNetwork, Tables, Units
from pgm.plan.approximate.densities import coefficients, log_densities, unit_layout
from pgm.plan.approximate.instances import Form, Instances, entry_count, list_instances, network_for
from pgm.plan.approximate.site_scopes import Members, joined, make_scopes
from pgm.plan.approximate.sites import Sites
from pgm.plan.approximate.swamping import SWAMPING_LOG, refuse_swamped
from pgm.scopes import PAD, bounds


class _Unrolled(NamedTuple):
    """Tables of one arity: their (tables, arity) sites, and where each starts among the values."""

    sites: IntArray
    strides: IntArray
    offsets: IntArray
    case: IntArray
    needed: BoolArray


class Grounding:
    """The structure of a flat network.

    The values of its tables are `Network.log_tables`, then a table for each instance of a `tabled`
    group, and then the soft evidence.

    Args:
        widest: The most joint states of hidden inputs for which a linear predictor becomes a table.
        barren: What becomes of conditionals whose child has no observed descendant. "drop" leaves
            them out, "follow" lets them bear on their child alone, and "keep" treats them as any.
            Only with "drop" are the factors' statistics kept apart.
    """

    def __init__(self, graph: Graph, data: Data, widest: int, barren: str) -> None:
        self.graph, self.data, self._options = graph, data, (graph, widest, barren)
        self.sites = sites = Sites(graph, data, prune=barren != "keep")
        self.network, keep_barren = network_for(graph, widest), barren != "drop"
        self.free: BoolArray = sites.hidden if keep_barren else sites.hidden & sites.needed
        groups = list(list_instances(self.network, sites, widest, keep_barren))
        self.tabled, self.linear, self.opaque = ([g for g in groups if g.form is f] for f in Form)
        entries = np.array([len(group) * math.prod(group.shape) for group in self.tabled])
        self._starts = self.network.table_entries + bounds(entries)
        #: How many values the tables have, but for the soft evidence.
        self.entries = int(self._starts[-1])
        self._plan_tables([*self._listed_tables(keep_barren), *self._evidence_tables()])
        self.units = self._plan_units()

    @classmethod
    def of(
        cls, graph: Graph, data: Data, widest: int, barren: str, last: "Grounding | None"
    ) -> "Grounding":
        """The `last` with other values, if `data` observes the same sites, or else a new one."""
        sites = (
            last.sites.given(data) if last and last._options == (graph, widest, barren) else None
        )
        if last is None or sites is None:
            return cls(graph, data, widest, barren)
        other = copy.copy(last)
        other.data, other.sites = data, sites
        if (sites.codes != last.sites.codes).any():
            other.tables = last.tables._replace(base=other._bases())
        return other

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

    def _listed_tables(self, keep_barren: bool) -> Iterator[_Unrolled]:
        """The network's tables, in each row where they apply."""
        tables, sites, steps = self.network.tables, self.sites, self.data.steps[:, None]
        arities = (tables.scopes != PAD).sum(axis=1)
        for arity in np.unique(arities).tolist():
            like, axes = tables.take(arities == arity), slice(tables.scopes.shape[1] - arity, None)
            rows, own = np.nonzero((steps >= like.spans[:, 0]) & (steps < like.spans[:, 1]))
            needed = like.children[own] < 0
            needed[~needed] = sites.needed[sites.of(like.children[own[~needed]], rows[~needed])]
            # A barren child of one state is in no scope, and its table is all ones.
            kept = needed | (keep_barren & (like.children == like.scopes[:, -1])[own])
            rows, own = rows[kept], own[kept]
            members = sites.of(like.scopes[own, axes], rows[:, None] - like.lags[own, axes])
            strides, offsets = like.strides[own, axes], like.offsets[own]
            yield _Unrolled(members, strides, offsets, sites.case[rows], needed[kept])

    def _evidence_tables(self) -> Iterator[_Unrolled]:
        """Those whose values the data decide."""
        for group, start in zip(self.tabled, self._starts, strict=False):
            offsets = start + np.arange(len(group)) * math.prod(group.shape)
            yield _Unrolled(group.sites, group.strides, offsets, group.case, group.needed)
        sites, numbers = self.sites, np.fromiter(self.data.likelihoods, np.int64)
        soft = sites.of(numbers[:, None], np.arange(self.data.rows)).ravel()
        offsets, one = self._starts[-1] + bounds(sites.sizes[soft])[:-1], np.ones(1, np.int64)
        yield _Unrolled(soft[:, None], one, offsets, sites.case_of(soft), soft >= 0)

    def _plan_tables(self, parts: list[_Unrolled]) -> None:
        count, hidden, observed = len(self.free), [], []
        for members, strides, _, _, needed in parts:
            listed = self.sites.hidden[members]
            linked = listed.copy()
            linked[~needed, :-1] = False
            hidden.append(Members(members, strides, listed, linked))
            observed.append(Members(members, strides, ~listed & (strides > 0), linked))
        self._observed = make_scopes(count, observed)
        self._offsets, cases = joined(p.offsets for p in parts), joined(p.case for p in parts)
        self.tables = Tables(make_scopes(count, hidden), self._bases(), cases, np.empty(0))
        self._constants = np.flatnonzero(np.diff(self.tables.scopes.start) == 0)

    def _bases(self) -> IntArray:
        """Where each table starts, at the observed states."""
        seen = self._observed
        moves = bounds(self.sites.codes[seen.site] * seen.stride)[seen.start]
        return np.asarray(self._offsets + np.diff(moves))

    def _plan_units(self) -> Units:
        parts, bases, roles, dims, start = [], [], [], [], 0
        for group in self.linear:
            factor, members = group.factor, group.scalars
            role, strides, set_size = unit_layout(factor)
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
        sites, units, parts = self.sites, self.units, [self.network.log_tables(model)]
        parts += [log_densities(model, group, group.listed(sites)) for group in self.tabled]
        if self.data.likelihoods:
            parts.append(safe_log(self.data.all_likelihoods()))
        values = np.concatenate(parts)
        if not (values < np.inf).all():
            raise ModelError(
                f"The log density of {self._name(np.argmin(values < np.inf))} is NaN or infinite. "
                "Check its family's `log_prob`, and that the data are within its support."
            )
        for group, logs in zip(self.tabled, parts[1:], strict=False):
            if logs.min() < -SWAMPING_LOG:
                refuse_swamped(logs.reshape(len(group), -1)[group.needed], group.factor.name)
        if self.linear:
            kinds, own = zip(*(coefficients(model, group) for group in self.linear), strict=True)
            kind = np.repeat(kinds, [*map(len, self.linear)])
            units = units._replace(kind=kind, coefficients=np.concatenate(own, axis=None))
        return SiteNetwork(sites.sizes, sites.slot, self.tables._replace(values=values), units)

    def _name(self, entry: Any) -> str:
        """That of the factor which has this one of the tables' values."""
        if entry >= self._starts[-1]:
            return "the soft evidence"
        if (at := int(self._starts.searchsorted(entry, "right")) - 1) < 0:
            marks = self.network.by_factor(1.0 * (np.arange(self._starts[0]) == entry))
            number = next(number for number, counts in marks.items() if counts.values.any())
        else:
            group = self.tabled[at]
            own = group.copy[(entry - self._starts[at]) // math.prod(group.shape)]
            number = np.take(group.source.numbers, own, mode="clip")
        return self.graph.factors[number].name

    def check_findings(self, net: SiteNetwork) -> None:
        """Refuse evidence that a table with no hidden site excludes."""
        tables = net.tables
        for table in self._constants[tables.values[tables.base[self._constants]] == -np.inf][:1]:
            where = f" in case {tables.case[table]}" if self.cases > 1 else ""
            raise ImpossibleEvidenceError(
                f"The evidence is impossible{where}: {self._name(tables.base[table])} is zero "
                "there. Check the findings."
            )

    def impossible(self, site: int) -> ImpossibleEvidenceError:
        return ImpossibleEvidenceError(
            f"The evidence is impossible: it leaves {self.sites.label(site)} no state of positive "
            "probability. Check the findings; pgm.queries.conflict finds those that clash."
        )

    def table_statistics(self, counts: FloatArray) -> dict[int, Statistics]:
        """The statistics of tabled factors, from a weight for each of the tables' `values`."""
        spans = zip(self.tabled, self._starts, self._starts[1:], strict=False)
        rows = (g.statistics(g.listed(self.sites), counts[start:end]) for g, start, end in spans)
        return pooled(self.network.by_factor(counts), *rows)

    def drawn_statistics(
        self, groups: Iterable[Instances], codes: Array, reals: FloatArray
    ) -> dict[int, Statistics]:
        """The statistics of some groups, averaged over (draws, sites) states."""
        shares = np.tile(self.case_weights / len(codes), (len(codes), 1))
        parts = (g.statistics(g.at_states(codes, reals), shares[:, g.case].ravel()) for g in groups)
        return pooled(*parts)

    def refuse(self, groups: Sequence[Instances], engine: str, reason: str) -> None:
        """Refuse the first of some groups that an engine cannot handle, if there is any."""
        for group in groups[:1]:
            raise UnsupportedError(
                f"{engine} cannot handle {group.factor.name}, a "
                f"{group.factor.family.family_name()}: {reason}. Use pgm.Gibbs, or "
                "pgm.JunctionTree if the graph has an exact plan."
            )
