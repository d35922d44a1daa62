"""Products of log tables over numbered variables: merged, evaluated, sliced and summed out."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray, safe_log
from pgm.errors import BudgetError
from pgm.graph.graph import Instance
from pgm.graph.model import Model

Scope = tuple[int, ...]


class LogTable(NamedTuple):
    """Log values with one axis for each variable of `scope`. Minus infinity is a zero."""

    scope: Scope
    values: FloatArray

    def on(self, scope: Scope) -> FloatArray:
        """The values, broadcastable to the axes of a scope that includes this one."""
        axes = [scope.index(variable) for variable in self.scope]
        shape = [1] * len(scope)
        for axis, size in zip(axes, self.values.shape, strict=True):
            shape[axis] = size
        return self.values.transpose(sorted(range(len(axes)), key=axes.__getitem__)).reshape(shape)

    def fixed(self, states: Mapping[int, int]) -> "LogTable":
        """The slice in which some variables have given states."""
        index = tuple(states.get(variable, slice(None)) for variable in self.scope)
        free = tuple(variable for variable in self.scope if variable not in states)
        return LogTable(free, np.asarray(self.values[index]))


def log_sum(logs: FloatArray, axis: int | None = None, keepdims: bool = False) -> FloatArray:
    """SciPy's `logsumexp`, whose checks cost many times the sum of a small table."""
    top = logs.max(axis, keepdims=True, initial=np.finfo(np.float64).min)
    total = top + safe_log(np.exp(logs - top).sum(axis, keepdims=True))
    return np.asarray(total if keepdims else total.squeeze(axis))


def log_tables(model: Model, instances: Iterable[Instance] | None = None) -> list[LogTable]:
    """Some of a plain model's discrete factors, by default all, without one-state axes."""
    graph, tables = model.graph, cache(model.log_table)
    sizes = graph.variables.sizes.tolist()
    return [
        LogTable(
            tuple(v for v in variables if sizes[v] > 1),
            tables(factor)[0 if graph.factors[factor].shared else copy].squeeze(),
        )
        for factor, copy, variables, _ in (graph.instances() if instances is None else instances)
    ]


def mapped(
    tables: Iterable[LogTable], change: Callable[[FloatArray], FloatArray]
) -> list[LogTable]:
    return [LogTable(scope, np.asarray(change(values))) for scope, values in tables]


def finite_part(values: FloatArray) -> FloatArray:
    return np.where(values > -np.inf, values, 0.0)


def support(values: FloatArray) -> FloatArray:
    """0 where a table is positive, and minus infinity elsewhere."""
    return np.where(values > -np.inf, 0.0, values)


def reciprocal(values: FloatArray) -> FloatArray:
    """One over a table, with zeros left as they are."""
    return np.where(values > -np.inf, -values, values)


def product(tables: Sequence[LogTable], sizes: Sequence[int], max_entries: float) -> LogTable:
    """One table over the union of the scopes, in increasing order."""
    scope = tuple(sorted({variable for table in tables for variable in table.scope}))
    shape = [sizes[variable] for variable in scope]
    if math.prod(shape) > max_entries:
        raise BudgetError(
            f"This needs a table of 10^{sum(map(math.log10, shape)):.1f} entries over "
            f"{len(scope)} variables, and the limit is {max_entries:,.0f}."
        )
    total = np.zeros(shape)
    for table in tables:
        total += table.on(scope)
    return LogTable(scope, total)


def merged(
    sizes: Sequence[int], *products: Sequence[LogTable]
) -> Iterator[tuple[Scope, FloatArray]]:
    """The products on common scopes, none within another: each scope, and (products, *states)."""
    scopes = dict.fromkeys(table.scope for tables in products for table in tables)
    hosts: list[Scope] = []
    containing: dict[int, list[int]] = defaultdict(list)
    host_of: dict[Scope, int] = {}
    for scope in sorted(scopes, key=len, reverse=True):
        members = set(scope)
        nearby = min((containing[v] for v in scope), key=len, default=range(len(hosts)))
        host_of[scope] = next((at for at in nearby if members.issubset(hosts[at])), len(hosts))
        if host_of[scope] == len(hosts):
            hosts.append(tuple(sorted(scope)))
            for variable in scope:
                containing[variable].append(host_of[scope])
    guests: list[list[tuple[int, LogTable]]] = [[] for _ in hosts]
    for number, tables in enumerate(products):
        for table in tables:
            guests[host_of[table.scope]].append((number, table))
    for host, hosted in zip(hosts, guests, strict=True):
        totals = np.zeros([len(products), *(sizes[variable] for variable in host)])
        for number, table in hosted:
            totals[number] += table.values if table.scope == host else table.on(host)
        yield host, totals


def summed_out(
    tables: Sequence[LogTable], variables: Collection[int], sizes: Sequence[int], max_entries: float
) -> list[LogTable]:
    """The product summed over `variables`, still as a product.

    A variable in no table would add only a constant, and is ignored.
    """
    if not variables:
        return list(tables)
    order = _smallest_first([table.scope for table in tables], variables, sizes)
    step_of = {variable: step for step, variable in enumerate(order)}
    buckets: list[list[LogTable]] = [[] for _ in range(len(order) + 1)]

    def file(table: LogTable) -> None:
        buckets[min((step_of[v] for v in table.scope if v in step_of), default=-1)].append(table)

    for table in tables:
        file(table)
    for variable, step in step_of.items():
        if buckets[step]:
            scope, values = product(buckets[step], sizes, max_entries)
            rest = tuple(other for other in scope if other != variable)
            file(LogTable(rest, log_sum(values, scope.index(variable))))
            buckets[step].clear()
    return buckets[-1]


def _smallest_first(
    scopes: Sequence[Sequence[int]], variables: Collection[int], sizes: Sequence[int]
) -> list[int]:
    """An elimination order that always takes the variable with the smallest product."""
    cliques = {variable: {variable} for variable in variables}
    for scope in scopes:
        for variable in cliques.keys() & scope:
            cliques[variable].update(scope)

    def rank(variable: int) -> tuple[int, int]:
        return math.prod(int(sizes[other]) for other in cliques[variable]), variable

    waiting, order = sorted(map(rank, cliques)), []
    while waiting:
        variable = (first := heapq.heappop(waiting))[1]
        if variable in cliques and first == rank(variable):
            order.append(variable)
            clique = cliques.pop(variable)
            for other in cliques.keys() & clique:
                cliques[other] = (cliques[other] | clique) - {variable}
                heapq.heappush(waiting, rank(other))
    return order
