"""A graph's linear-Gaussian conditionals as integer arrays, made once for each graph."""

from typing import Any

import numpy as np

from pgm.arrays import IntArray
from pgm.graph.graph import Graph
from pgm.graph.timing import FOREVER
from pgm.graph.variables import Input
from pgm.lower.network import Network
from pgm.scopes import ranges
from pgm.threads import Recent

#: How many patterns of observation keep their plans.
KEPT_PLANS = 32


def distinct(numbers: IntArray) -> IntArray:
    """Each number once, in order of first appearance."""
    return np.asarray(numbers[np.sort(np.unique(numbers, return_index=True)[1])])


class Conditionals:
    """Every copy of a linear-Gaussian factor, parents first, with an *edge* for each of its scope.

    A diffuse start is one more edge of its variable's first conditional, which applies until that
    does.

    Attributes:
        factor, copy, child, first_set, start, stop: By conditional; the last two are its steps.
        bounds: Where each conditional's edges start, then their number.
        owner, variable, lag: By edge.
        slot: By edge, `variable * lags + lag`.
        stride: By edge, what a switch's state counts for in the number of a parameter set, or 0.
        diffuse: By edge, whether it is a diffuse start.
        link: By edge, whether a hidden value there joins its row to others.
        during: (2, edges) the span of steps of each.
        widths, constant, modelled: By variable; the last is whether it is a child here.
        first_step: By variable, when its first conditional applies.
        places: By factor, where each of its blocks is in the `layout`.
        kept: The systems of each recent pattern of observation.
    """

    def __init__(self, graph: Graph) -> None:
        self.variables, self.factors, self.lags = graph.variables, graph.factors, graph.lag + 1
        self.scopes, self.reading = graph.scopes, graph.reading
        self.sizes, prototypes = graph.variables.sizes, graph.variables.prototypes
        counts = np.diff(graph.variables.starts)
        self.widths = np.repeat(np.array([v.width for v in prototypes], dtype=np.int64), counts)
        self.constant = np.repeat(np.array([v.constant for v in prototypes], dtype=bool), counts)
        self.kept: Recent[Any] = Recent(KEPT_PLANS)
        self.layout = layout = Network.of(graph).parameters
        self.places = {
            number: {name: layout.places(number, name) for name in graph.bindings[number]}
            for number in graph.gaussian_factors
        }
        #: By factor: its dim, its width, whether all its scatter is needed, and its sets.
        self.shapes = np.zeros((len(graph.factors), 4), dtype=np.int64)
        places: list[tuple[int, int]] = []
        scopes: list[IntArray] = [np.empty(0, dtype=np.int64)]
        facts = []
        for number in sorted(graph.gaussian_factors):
            factor, span, scope = graph.factors[number], graph.spans[number], graph.scopes[number]
            reads, members = number in graph.reading, factor.scope
            if reads:
                # Its inputs are in the parameters of each row; see `RowSystem`.
                scope = scope[:, [not isinstance(v, Input) for v in members]]
                members = tuple(v for v in members if not isinstance(v, Input))
            width = sum(v.width for v in members[len(factor.switches) : -1])
            noise = graph.bindings[number].get("covariance")
            full = reads or width > 0 or noise is None or len(graph.blocks[noise.key].set_shape) > 1
            self.shapes[number] = factor.signature.dim, width, full, factor.set_count
            strides = [1]
            for size in factor.switch_shape[::-1]:
                strides.insert(0, size * strides[0])
            per_copy = 0 if factor.shared or reads else strides[0]
            facts.append((number, span.start, span.stop, per_copy, len(places), *scope.shape))
            strides += [0] * scope.shape[1]
            places += zip((v.lag for v in members), strides[1:], strict=False)
            scopes.append(scope.ravel())
        by_factor = np.array(facts, dtype=np.int64).reshape(-1, 7)
        copies, named = by_factor[:, 5], np.concatenate(scopes)
        copy, fields = ranges(0 * copies, copies), np.repeat(by_factor, copies, axis=0).T
        ends = np.cumsum(fields[6])
        order = np.argsort(np.argsort(graph.order)[named[ends - 1]], kind="stable")
        self.factor, self.start, self.stop, per_copy, place, _, arity = fields[:, order]
        self.child, self.copy = named[ends[order] - 1], copy[order]
        self.first_set = per_copy * self.copy

        self.first_step = np.full(len(self.sizes), FOREVER)
        np.minimum.at(self.first_step, self.child, self.start)
        self.modelled = self.first_step < FOREVER
        flat = (self.first_step[self.child] > 0) & (np.diff(self.child, prepend=-1) != 0)
        self.bounds = np.concatenate([[0], np.cumsum(arity + flat)])
        self.owner = np.repeat(np.arange(len(order)), arity + flat)
        position = np.arange(self.bounds[-1]) - self.bounds[self.owner]
        self.diffuse = position == arity[self.owner]
        position -= self.diffuse
        self.variable = named[(ends[order] - arity)[self.owner] + position]
        by_place = np.array(places, dtype=np.int64).reshape(-1, 2)
        self.lag, self.stride = by_place[place[self.owner] + position].T
        self.slot = self.variable * self.lags + self.lag
        self.during = np.stack([self.start, self.stop])[:, self.owner]
        self.during[0, self.diffuse] = 0
        self.during[1, self.diffuse] = self.first_step[self.variable[self.diffuse]]
        self.link = (self.lag > 0) | self.constant[self.variable] | self.diffuse
        self.link &= self.modelled[self.variable]
        self.real = self.sizes[self.variable] == 0

    @classmethod
    def of(cls, graph: Graph) -> "Conditionals":
        table: Conditionals = graph.kept.get(cls, lambda: cls(graph))
        return table

    def edges(self, members: IntArray) -> IntArray:
        """The edges of some conditionals."""
        return ranges(self.bounds[members], self.bounds[members + 1] - self.bounds[members])

    def name(self, member: int) -> str:
        """The name of a conditional's factor."""
        return self.factors[int(self.factor[member])].name
